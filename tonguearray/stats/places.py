"""Naming a contrast's places and directions as a speech scientist would."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from tonguearray.names import listed

_SPACE = {"x": ("back", "forward"), "y": ("down", "up"), "z": ("towards -z", "towards +z")}
_LPS = (("to the right", "to the left"), ("forward", "back"), ("down", "up"))


def largest(values: np.ndarray, dims: Sequence[Hashable]) -> dict[str, int]:
    """The position of the largest value along each of its dimensions."""
    return dict(zip(map(str, dims), map(int, np.unravel_index(values.argmax(), values.shape)), strict=True))


def vector_dims(result: xr.Dataset) -> tuple[str, ...]:
    """The dimension along which the values are the parts of a step in space, if there is one."""
    dims = result["difference"].dims
    if "space" in dims and set(result["space"].values) <= set(_SPACE):
        return ("space",)
    lps = "component" in dims and [*result["component"].values] in ([*"xyz"], [0, 1, 2])
    return ("component",) if lps and "along" not in dims else ()


def axis_names(result: xr.Dataset, index: dict[str, int]) -> tuple[str, ...]:
    """What less and more mean for one part of a step in space, such as back and forward."""
    for dim in vector_dims(result):
        return _SPACE[result["space"].values[index[dim]]] if dim == "space" else _LPS[index[dim]]
    return ()


def direction(result: xr.Dataset, index: dict[str, int], value: float) -> str:
    """Name the way that a step of this sign goes, or nothing if the values are no steps in space."""
    return (axis_names(result, index) or ("", ""))[int(value > 0)]


def place_name(result: xr.Dataset, dim: str, positions: np.ndarray | list[int]) -> str:
    """Positions along a dimension, as runs of its labels."""
    runs = np.split(np.asarray(positions), np.flatnonzero(np.diff(positions) > 1) + 1)

    def spans(values: np.ndarray, form: str = "") -> str:
        ends = [dict.fromkeys(format(values[n], form) for n in (run[0], run[-1])) for run in runs]
        return listed([" to ".join(each) for each in ends], 4)

    labels = result[dim].values
    if dim == "step":
        return f"{spans(labels, '.0%')} of the token"
    if dim in ("pair", "measure") or labels.dtype.kind not in "iuf":
        return spans(labels)
    if dim == "muscle" and "muscle_name" in result.coords:
        return spans(result["muscle_name"].values)
    text = f"{dim}{'s' * (len(positions) > 1 and dim in ('point', 'frame'))} "
    text += spans(labels, ".3g" if labels.dtype.kind == "f" else "")
    if dim == "frame" and "time" in result.coords:
        return f"{text} ({spans(result['time'].values, '.2f')} s)"
    if dim == "point" and "point_name" in result.coords and all(result["point_name"].values):
        return f"{text} ({spans(result['point_name'].values)})"
    if dim == "point" and result.attrs["settings"]["variable"] == "contour":
        thirds = np.array(["front", "middle", "back"])[np.arange(len(labels)) * 3 // len(labels)]
        parts = " and ".join(dict.fromkeys(thirds[positions]))
        return text if parts.count("and") == 2 else f"{text} ({parts} of the contour)"
    return text
