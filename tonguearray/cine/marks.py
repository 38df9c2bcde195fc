"""The points that a user may mark along the vocal tract."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tonguearray.errors import InputError

MARKS = ("lips", "tip", "body", "root", "larynx")


def checked_marks(marks: pd.DataFrame, *needed: str, subjects: Sequence[str] = ()) -> pd.DataFrame:
    """Return the table with its points' names in lower case. Each must be a known point with a position.

    ``needed`` names any further columns that the table must have. Given ``subjects``, only theirs are kept.
    """
    if absent := {"subject", "point", "x", "y", "z", *needed} - set(marks):
        raise InputError(
            f"The marks lack the column {min(absent)!r}. Give subject, frame, point, x, y and z."
        )
    marks = marks.astype({"subject": str}).assign(point=marks["point"].astype(str).str.strip().str.lower())
    if unknown := set(marks["point"]) - set(MARKS):
        raise InputError(f"No mark is called {min(unknown)!r}. The marks are {', '.join(MARKS)}.")
    if not np.isfinite(marks[["x", "y", "z"]].to_numpy(float)).all():
        raise InputError("A mark has no position. Give each one x, y and z in LPS mm.")
    if subjects and not marks["subject"].isin(subjects).any():
        raise InputError(f"The marks name none of the subjects, such as {subjects[0]}. Check them.")
    return marks[marks["subject"].isin(subjects)] if subjects else marks
