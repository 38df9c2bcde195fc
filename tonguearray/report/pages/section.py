"""A part of a page, and the sentences that several pages share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.cine.movies import traced_frames
from tonguearray.report.viewer.clips import Json, curve

SIDES = "Letters mark anterior, posterior, superior, inferior, and the speaker's right and left."
BORROWED = "This speaker has no traced frame, so the masks come from another speaker's tracing."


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


def confidence_of(own: xr.Dataset) -> tuple[list[Json], dict[str, np.ndarray]]:
    """Return the curve of how far one subject's masks can be trusted, and the frames to mark with it."""
    marks = {"traced": own["frame"].values[traced_frames(own)]}
    if "trace_next" in own:
        marks["worth tracing"] = own["frame"].values[own["trace_next"].values.astype(bool)]
    title = "confidence (0 to 1)"
    return [curve(title, {"": own["confidence"].values})] if "confidence" in own else [], marks
