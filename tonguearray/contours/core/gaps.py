"""The paper's two patterns of missing data, and the two imputations that it compares itself with."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from tonguearray.curves import bridged, mean_shape
from tonguearray.errors import InputError

RUN = 8


def hide(
    contour: np.ndarray, pattern: str, share: float, keep: Sequence[int], random: np.random.Generator
) -> np.ndarray:
    """A copy of ``(frame, point, space)`` contours with gaps, except at the positions ``keep``.

    ``"random"`` hides each point with probability ``share``. ``"runs"`` hides 8 neighbours in every frame.
    """
    frames, points, _ = contour.shape
    if pattern == "random":
        hidden = random.random((frames, points)) < share
    elif pattern == "runs":
        # At the front, middle or back. Runs may slide off the ends, or the end points would seldom be lost.
        start = random.integers(-RUN // 2, points - RUN // 2 + 1, (frames, 1)).clip(0, max(points - RUN, 0))
        hidden = (np.arange(points) >= start) & (np.arange(points) < start + RUN)
    else:
        raise InputError(f"gaps must be 'random' or 'runs', not {pattern!r}")
    hidden[:, list(keep)] = False
    return np.where(hidden[..., None], np.nan, contour)


def mean_imputed(contour: np.ndarray) -> np.ndarray:
    """Every missing point put at that point's mean."""
    return np.where(np.isnan(contour), bridged(mean_shape(contour)), contour)


def spline_imputed(contour: np.ndarray) -> np.ndarray:
    """Each frame's gaps filled by a cubic spline over the point number, as if points were equidistant."""
    filled = contour.copy()
    patterns, pattern_of = np.unique(np.isfinite(contour[..., 0]), axis=0, return_inverse=True)
    for number, seen in enumerate(patterns):
        if seen.sum() > 1:
            frames = pattern_of == number
            spline = CubicSpline(np.flatnonzero(seen), contour[frames][:, seen], axis=1)
            filled[np.ix_(frames, ~seen)] = spline(np.flatnonzero(~seen))
    return filled
