"""Find what cannot be a measurement: codes for "missing", lost decimal points and unplugged sensors."""

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.traces.base import measured, quartiles
from tonguearray.io.traces.parts import Part

_PAIR_CODES = (0, -1, -99, 999, 9999, 99999)  # written for both x and y
_LONE_CODES = (-999, -999.9, -9999, -99999)
_HUGE = 1e7  # in no unit is this within a head
_REACH = {False: 120.0, True: 200.0}  # mm from the middle of a contour, and from a sensor's usual place
_MOST_WRONG = 0.2  # of a file's points or a sensor's samples. Slips are rarer than this
_SAMPLE = 200  # frames that are enough for a median


def drop_impossible(part: Part, *, sensors: bool = False) -> None:
    """Make impossible points missing, and count them. A sensor that has many was in no mouth."""
    values, mm_per_unit = part.values, part.mm_per_unit()
    for track in part.markers.values():
        track[impossible_points(track[:, None], _REACH[True] / mm_per_unit, sensors=True)[:, 0]] = np.nan
    wrong = impossible_points(values, _REACH[sensors] / mm_per_unit, sensors=sensors)
    if not wrong.any():
        return
    axis, seen = 0 if sensors else None, measured(values) & ~is_code(values)
    lost = (wrong & seen).sum(axis) > np.maximum(_MOST_WRONG * seen.sum(axis), 2)
    shown = f"({', '.join(f'{value:.7g}' for value in values[wrong & seen if lost.any() else wrong][0])})"
    if lost.any() and np.all(lost | ~seen.any(axis)):
        raise InputError(
            f"{part.path}: {(wrong & seen).sum():,} points, such as {shown}, lie too far from the rest to be "
            "in one mouth. Give the right --units, or look for lost decimal points and mixed units."
        )
    if lost.any():
        names = ", ".join(np.array(part.names)[lost])
        part.notes.append(f"no position is kept of {names}, which must be unplugged, to leap about so far")
    part.impossible = int(wrong.sum()), shown
    values[wrong | lost] = np.nan


def impossible_points(values: np.ndarray, reach: float, *, sensors: bool = False) -> np.ndarray:
    """Mark the ``(frame, point)`` that hold a code for "missing", or lie beyond ``reach`` of the others."""
    if (code := is_code(values)).any():
        code &= ~_is_real(values, code, sensors=sensors)
        values = np.where(code[..., None], np.nan, values)
    pooled = values if sensors else values[:: 1 + len(values) // _SAMPLE].reshape(-1, 1, values.shape[2])
    low, centre, high = quartiles(pooled, len(pooled) if not sensors else _SAMPLE)
    reach = reach if sensors else np.fmax(reach, 3 * (high - low).max())  # the units may be wrong
    far = np.any(
        [abs(values[..., axis] - centre[:, axis]) > reach for axis in range(values.shape[2])], axis=0
    )
    if not sensors and far.any():  # a whole contour may lie elsewhere, as after the probe's origin was moved
        own = values[frames := far.any(axis=1)]
        middle = quartiles(own.swapaxes(0, 1))[1][:, None]
        far[frames] &= ~((abs(own - middle) <= reach) & (abs(middle - centre) < 4 * reach)).all(axis=2)
    return code | far


def is_code(values: np.ndarray) -> np.ndarray:
    """Mark the points that look like a code for "missing", such as (0, 0) or -999."""
    code = np.zeros(values.shape[:-1], bool)
    if values.shape[-1] > 1 and (same := values[..., 0] == values[..., 1]).any():
        points = values[same]
        code[same] = (points[:, 0] == points[:, -1]) & np.isin(points[:, 0], _PAIR_CODES)
    if values.size and max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) >= 999:
        code |= (np.isin(values, _LONE_CODES) | (abs(values) > _HUGE)).any(axis=-1)
    return code


def _is_real(values: np.ndarray, code: np.ndarray, *, sensors: bool) -> np.ndarray:
    """A point may truly be at (0, 0): if the origin was put on it, or if whole numbers pass there."""
    chain = np.where(code[..., None], np.nan, values)
    chain = chain.swapaxes(0, 1) if sensors else chain  # a sensor's neighbours are in time
    steps = np.linalg.norm(np.diff(chain[:: 1 + len(chain) // _SAMPLE], axis=1), axis=2)
    usual = np.nanmedian(steps) if np.isfinite(steps).any() else 0.0
    near, places = np.zeros_like(code), np.nonzero(code)
    row, place = places[::-1] if sensors else places
    for side in (-1, 1):
        neighbour = chain[row, (place + side).clip(0, chain.shape[1] - 1)]
        near[places] |= abs(neighbour - values[places]).max(axis=1) <= 2.5 * usual
    always = (code | ~measured(values)).all(axis=0)
    if sensors:
        return near | (always & (values[..., 0] == 0))
    return near & (always | (not np.nan_to_num(chain[:: 1 + len(chain) // _SAMPLE] % 0.5).any()))
