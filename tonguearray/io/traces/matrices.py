"""Read bare arrays: MATLAB, NumPy and text matrices, and the ``.con`` files of EdgeTrak and SLURP."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tonguearray import curves
from tonguearray.errors import InputError
from tonguearray.io.file_names import readable
from tonguearray.io.options import Options
from tonguearray.io.table_files import check_file
from tonguearray.io.tables import to_numbers
from tonguearray.io.traces.base import Traces, choose_curve
from tonguearray.io.traces.columns import pairs

SUFFIXES = (".mat", ".npy", ".npz")


def load(path: Path) -> dict[str, Any]:
    """Load the variables of a MATLAB or NumPy file, by name."""
    import scipy.io  # slow to import

    check_file(path)
    damage = (TypeError, LookupError, MemoryError, scipy.io.matlab.MatReadError, zipfile.BadZipFile)
    remedy = "save plain numbers again, with save(..., '-v7') in MATLAB or numpy.save in Python"
    with readable(path, *damage, remedy=remedy), path.open("rb") as file:
        if path.suffix.lower() == ".mat":
            variables = scipy.io.loadmat(file, simplify_cells=True)
            return {name: value for name, value in variables.items() if not name.startswith("__")}
        loaded = np.load(file)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def read_array(variables: dict[str, Any], path: Path, options: Options) -> Traces:
    """Read rows of x1, y1, x2..., or a ``(frame, point, space)`` or ``(point, 2, frame)`` array."""
    arrays = {name: curves for name, value in variables.items() if (curves := _as_curves(value)) is not None}
    if not arrays:
        shapes = ", ".join(
            f"{name} {getattr(value, 'shape', '')}".strip() for name, value in variables.items()
        )
        raise InputError(f"{path} holds no matrix with a row a frame, x1, y1, x2, y2...; it holds: {shapes}.")
    matrices = [name for name in arrays if variables[name].ndim > 1 or options.spline]
    values = arrays[choose_curve(matrices or list(arrays), options, path, "variable")].astype(float)
    return Traces("matrix", np.where(np.isfinite(values), values, np.nan), unit="", up="")


def read_text(cells: pd.DataFrame, path: Path) -> Traces:
    """Read rows of x1, y1, x2..., or one curve as rows of x, y and perhaps z."""
    if cells.shape[1] in (2, 3):
        return Traces("table of one curve", to_numbers(cells, path)[None], unit="")
    return Traces("matrix", pairs(cells, path), unit="", up="")


def as_contours(traces: Traces) -> Traces:
    """Swap frames and points if the tongue runs down the matrix's columns, with a pair of them a contour.

    A tongue is far longer from end to end than the way that one of its points moves between two frames.
    """

    def length(values: np.ndarray) -> float:
        chords = np.linalg.norm(np.subtract(*curves.ends(values[:: 1 + len(values) // 200])), axis=1)
        return float(np.nanmedian(chords)) if np.isfinite(chords).any() else 0.0

    swapped = traces.values.swapaxes(0, 1)
    if traces.values.size and len(traces.values) > 4 and length(swapped) > 2 * length(traces.values):
        traces.values, traces.freehand = swapped, True
        traces.notes.append("each row is a point, and each pair of columns a contour")
    return traces


def read_con(cells: pd.DataFrame, path: Path) -> Traces:
    """Read rows that are points, and pairs of columns that are frames."""
    values = pairs(cells.loc[:, : cells.columns[(cells != "").any()][-1]], path).swapaxes(0, 1)
    values[(values <= 0).all(axis=-1)] = np.nan  # no pixel lies there: the frame was not tracked
    return Traces("EdgeTrak or SLURP", values, "px", up="-y", freehand=True)


def _as_curves(value: Any) -> np.ndarray | None:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu" or value.size < 4:
        return None
    if value.ndim == 3 and value.shape[2] in (2, 3):
        return value
    if value.ndim == 3 and value.shape[1] == 2:
        return value.transpose(2, 0, 1)
    if value.ndim == 2 and value.shape[1] == 2:
        return value[None]
    return value.reshape(-1, value.shape[-1] // 2, 2) if value.ndim < 3 and value.shape[-1] % 2 == 0 else None
