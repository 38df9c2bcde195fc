"""Find which of an EMA file's axes point forward and up, from where its sensors lie and how they move.

Each laboratory corrects head movement to its own axes, and so do corpora that share a format.
"""

from itertools import product

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import grouped
from tonguearray.io.traces.base import MM_PER_UNIT, axis_vector, quartiles
from tonguearray.io.traces.parts import Part
from tonguearray.sensors import TONGUE, site_of

_GROUPS = {
    "tip": ["tip"],
    "tongue": TONGUE[1:],
    "upper": ["upper lip", "upper teeth"],
    "lip": ["lower lip"],
    "jaw": ["jaw"],
}
_AHEAD = [("tip", "tongue"), ("upper", "tongue"), ("lip", "tongue"), ("jaw", "tongue"), ("upper", "tip")]
_ABOVE = [("upper", "lip"), ("upper", "jaw")]
_WEAKLY_ABOVE = [("tip", "jaw"), ("tongue", "jaw"), ("tip", "lip"), ("tongue", "lip")]
_MARGIN = 0.55  # by which other axes must fit better than the format's. A reversed axis differs by up to 2
_FILES, _FRAMES = 20, 500  # of a subject, and of each of its files, that are enough to go by
_MOST_MOVEMENT = 50.0  # mm between a glued sensor's quartiles
_HEAD = 250.0  # mm from the middle of the other sensors

_Axes = tuple[str, str]  # forward and up


def face_from_references(part: Part) -> str:
    """Return the forward axis if there are references behind the ears: all other sensors lie before them."""
    places, up = _quartiles(part.values, part.unit)[1], part.options.up or part.up
    places = places[np.isfinite(places).all(axis=1)]
    if part.values.shape[2] < 3 or len(places) < 4:
        return ""
    offsets = places - np.median(places, axis=0)
    level = [axis for axis in range(3) if "xyz"[axis] != up[1]]
    for ahead, across in (level, level[::-1]):
        ears = offsets[[offsets[:, across].argmin(), offsets[:, across].argmax()]]
        apart = (ears[:, across] * [-1, 1] > 35).all()
        if apart and ((ears[:, ahead] > 50).all() or (ears[:, ahead] < -50).all()):
            return "+-"[bool(ears[0, ahead] > 0)] + "xyz"[ahead]
    return ""


def settle_axes(parts: list[Part]) -> None:
    """Set ``forward`` and ``up``, together for a subject's files of one format, sensors and options."""

    def setup(part: Part) -> tuple:
        form = part.format, part.unit, part.forward, part.values.shape[2], *part.names
        return part.subject, part.path.parent, part.options.forward, part.options.up, form

    for group in grouped(parts, setup).values():
        first = group[0]
        assumed = first.options.forward or first.forward, first.options.up or first.up
        axes, note = _checked(group, assumed) if first.values.shape[2] > 1 else (assumed, "")
        for part in group:
            part.forward, part.up = axes
            part.notes += [note] if note else []


def _checked(parts: list[Part], assumed: _Axes) -> tuple[_Axes, str]:
    """Return the assumed axes unless others fit the sensors clearly better, and what to tell the user."""
    names, options = parts[0].names, parts[0].options
    some = parts[:: 1 + len(parts) // _FILES]
    sample = np.concatenate([part.whole().values[:: 1 + part.count // _FRAMES].copy() for part in some])
    low, places, high = _quartiles(sample, parts[0].unit)
    ahead, above = _directions(places, names, _AHEAD), _directions(places, names, _ABOVE)
    upward = above if len(above) else _directions(places, names, _WEAKLY_ABOVE)
    moving = _movement(high - low) * (sum(part.count for part in parts) >= 30)
    fits = _fits(ahead, upward, moving, assumed)
    allowed = [pair for pair in fits if options.forward in (None, pair[0]) and options.up in (None, pair[1])]
    best = max(allowed, key=fits.__getitem__, default=assumed)
    front, top = (axis_vector(axis)[: places.shape[1]] for axis in best)
    is_mouth = (ahead @ front > 0.3).all() and (above @ top > 0.3).all()
    axes, note = assumed, ""
    if is_mouth and fits.get(best, -np.inf) > fits.get(assumed, -np.inf if len(upward) else np.inf) + _MARGIN:
        axes, note = best, "the axes follow the sensors, which do not fit the format's usual ones"
    elif max(fits.values()) > fits.get(assumed, np.inf) + _MARGIN and len(ahead) + len(upward):
        note = "the sensors do not lie as their names suggest: check the names and the axes"
    elif not ((len(ahead) and len(upward)) or (options.forward and options.up)):
        note = "the axes could not be checked in full, for want of sensors named like TT, TB, UL and LL"
    if not (len(ahead) or options.forward) and places.shape[1] == 3:
        _check_forward(parts[0], places, axes, changed=axes[0] != assumed[0])
    return axes, note


def _quartiles(values: np.ndarray, unit: str) -> np.ndarray:
    """Return each sensor's quartiles in mm, as ``(3, sensor, space)``. One that is on no head has none."""
    found = quartiles(values, 4 * _FRAMES) * MM_PER_UNIT[unit]
    found[:, np.abs(found[2] - found[0]).max(axis=1) > _MOST_MOVEMENT] = np.nan
    found[:, np.abs(found[1] - quartiles(found[1][:, None])[1]).max(axis=1) > _HEAD] = np.nan
    return found


def _directions(places: np.ndarray, names: list[str], pairs: list[tuple[str, str]]) -> np.ndarray:
    """Return a unit vector from the second group to the first, for each pair that the sensors have."""
    known, sites = np.isfinite(places).all(axis=1), [*map(site_of, names)]
    groups = {group: places[known & np.isin(sites, own)] for group, own in _GROUPS.items()}
    vectors = [
        groups[a].mean(axis=0) - groups[b].mean(axis=0) for a, b in pairs if groups[a].size and groups[b].size
    ]
    units = [vector / length for vector in vectors if (length := np.linalg.norm(vector)) > 5]
    return np.reshape(units, (-1, places.shape[1]))


def _movement(ranges: np.ndarray) -> np.ndarray:
    """Return each axis's share in the movement of the sensors that move."""
    squares = ranges[np.linalg.norm(ranges, axis=1) > 1] ** 2
    return (squares / squares.sum(axis=1, keepdims=True)).sum(axis=0) / max(len(squares), 1)


def _fits(ahead: np.ndarray, above: np.ndarray, moving: np.ndarray, assumed: _Axes) -> dict[_Axes, float]:
    """Score each choice of forward and up. Speech has little sideways movement. Ties go to what is usual."""
    size, fits = len(moving), {}
    ahead, above = (vectors.sum(axis=0) / max(len(vectors), 1) for vectors in (ahead, above))
    for forward, up in product([sign + axis for sign in "+-" for axis in "xyz"[:size]], repeat=2):
        if forward[1] != up[1]:
            front, top = axis_vector(forward)[:size], axis_vector(up)[:size]
            usual = 0.02 * (forward == assumed[0]) + 0.02 * (up == assumed[1]) + 0.01 * (up[0] == "+")
            fits[forward, up] = ahead @ front + above @ top - 2 * moving @ (1 - np.abs(front + top)) + usual
    return fits


def _check_forward(part: Part, places: np.ndarray, axes: _Axes, *, changed: bool) -> None:
    """Refuse sensors that lie along another axis than the assumed one, with no sign of where the face is."""
    places = places[np.isfinite(places).all(axis=1)]
    spread = np.median(np.abs(places - np.median(places, axis=0)), axis=0) if len(places) > 3 else np.zeros(3)
    front, top = np.abs(axis_vector(axes[0])), np.abs(axis_vector(axes[1]))
    if changed or spread @ (1 - front - top) > max(3 * spread @ front, 8):
        raise InputError(
            f"{part.path}: the sensors do not lie along {part.forward[1]}, and nothing shows "
            "where the face is. Give --forward and --up, or name the sensors as in --sensors TT=1,TD=3."
        )
