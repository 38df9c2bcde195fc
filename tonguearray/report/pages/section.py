"""A part of a page, and the sentences that several pages share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.report.style import some_of

SIDES = "Letters mark anterior, posterior, superior, inferior, and the speaker's right and left."


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. Nothing is drawn until it is called for."""

    title: str
    note: str = ""
    figure: Callable[[], Figure] | None = None
    table: Callable[[], pd.DataFrame] | None = None
    viewer: Callable[[], dict[str, Any]] | None = None
    finding: str = ""
    personal: bool = False  # whether it shows one person's own images


def some_subjects(shown: int, count: int) -> str:
    """Return a note on how to reach the subjects that are not shown, or nothing if all are."""
    note = some_of(shown, count, "subjects")
    return note and f"{note} To see others, make the report again with --subjects NAME,NAME."


def more_frames(note: str) -> str:
    """Add to a note on frames that were left out how to reach them."""
    return note and f"{note} To see more, make the report again with --subjects NAME --frames FIRST-LAST."


def covariates(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the columns of the cohort table that are stored with the subjects."""
    coords = dataset.coords.items()
    return {
        str(name): each.values for name, each in coords if each.dims == ("subject",) and name != "subject"
    }
