"""Which frames and speakers are most worth tracing next."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.cine.speakers import speakers_of
from tonguearray.names import listed

_TO_TRACE, _APART = 3, 0.5  # frames that are named for a speaker, and the seconds between them


def worth_tracing(confidence: np.ndarray, times: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Mark each speaker's least confident frames, but none that is a near copy of one before."""
    chosen = np.zeros(confidence.shape, bool)
    for rows in pd.Series(speakers).groupby(speakers).indices.values():
        left = np.nan_to_num(confidence[rows], nan=np.inf, copy=False)
        for _ in range(_TO_TRACE):
            row, frame = np.unravel_index(left.argmin(), left.shape)
            chosen[rows[row], frame] |= np.isfinite(left[row, frame])
            left[row, ~(np.abs(times[rows[row]] - times[rows[row], frame]) >= _APART)] = np.inf
    return chosen


def advice(result: xr.Dataset, *, frames: bool = False) -> list[str]:
    """Say in words whom to trace, and which frames.

    Parameters
    ----------
    result
        The result of `segment`, or its measures.
    frames
        Also name the ten least confident of the frames that are marked in ``trace_next``.

    Returns
    -------
    list of str
        Lines to print. There are none if nothing is to be done.

    Examples
    --------
    >>> cine = ta.phantom.cohort(2, frames=3, shape=(48, 48, 1)).load()
    >>> cine.has_mask[1] = False
    >>> ta.cine.advice(ta.cine.segment(cine, "borrowed.zarr"))[0]
    "Trace a frame of S01. Until then, they borrow other speakers' tracings, and the velum and root are NaN."
    """
    lines = []
    if "borrowed" in result and result["borrowed"].any():
        whom = listed([*dict.fromkeys(speakers_of(result)[result["borrowed"].values].tolist())], 20)
        lines.append(
            f"Trace a frame of {whom}. Until then, they borrow other speakers' tracings, and the velum and "
            "root are NaN."
        )
    if frames and "trace_next" in result and result["trace_next"].any():
        rows, columns = np.nonzero(result["trace_next"].values)
        confidence = result["confidence"].values[rows, columns]
        lines.append("Most worth checking, and tracing with --add SUBJECT FRAME FILE:")
        for n in confidence.argsort(kind="stable")[:10]:
            subject, frame = result["subject"].values[rows[n]], result["frame"].values[columns[n]]
            lines.append(f"  {subject} {frame} (confidence {confidence[n]:.2f})")
    return lines
