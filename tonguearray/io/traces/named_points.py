"""Contours whose points have names: which of them are on the tongue, in what order, and in which files."""

import re
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import name_key
from tonguearray.io.traces.base import OtherTable, Traces, quartiles
from tonguearray.io.traces.parts import Part

_TONGUE = re.compile("tongue|vallecula|root|body|dors|blade|tip|apex", re.IGNORECASE)
_NOT_TONGUE = re.compile(
    "hyoid|mandib|tendon|lip|inner|outer|mouth|jaw|chin|nose|teeth|tooth|incisor|palate|velum|uvula|laryn|"
    "pharyn|thyroid",
    re.IGNORECASE,
)
_MOST_ORDERED = 100  # names beyond this many are numbers in all but form


def is_off_tongue(name: str) -> bool:
    """Return whether a point or spline is named after something else than the tongue, such as a lip."""
    return bool(_NOT_TONGUE.search(name)) and "tongue" not in name.lower()


def set_markers_apart(traces: Traces, path: Path) -> None:
    """Move the points that are not on the tongue's surface, such as the hyoid, to ``markers``."""
    names = traces.names
    on_tongue = [i for i, name in enumerate(names) if not is_off_tongue(name)]
    # Beside a whole contour of parts that are named as the tongue's, any other name is of something else.
    if 2 * sum("tongue" in names[i].lower() for i in on_tongue) > len(on_tongue):
        on_tongue = [i for i in on_tongue if _TONGUE.search(names[i])]
    if len(on_tongue) < 2:
        raise OtherTable(f"{path} has no tongue contour; its points are {', '.join(names[:20])}.")
    traces.markers = {name: traces.values[:, i].copy() for i, name in enumerate(names) if i not in on_tongue}
    if traces.markers:
        traces.take_points(np.array(on_tongue))


def put_in_order(traces: Traces) -> None:
    """Order the points along the tongue, since tables list names as they were added, or by the alphabet."""
    places = quartiles(traces.values)[1]
    seen = np.flatnonzero(np.isfinite(places).all(axis=1))
    if 2 < len(seen) <= _MOST_ORDERED:
        distances = np.linalg.norm(places[seen, None] - places[seen], axis=2)
        paths = [_nearest_first(distances, start) for start in range(len(seen))]
        best = min(paths, key=lambda path: distances[path[:-1], path[1:]].sum())
        if distances[best[:-1], best[1:]].sum() < 0.95 * np.diagonal(distances, 1).sum():
            order = np.arange(len(places))
            order[seen] = seen[best]
            traces.take_points(order)
            traces.notes.append("named points are put in their order along the tongue")
    ends = [traces.names[end].lower() for end in (0, -1)]
    front = [bool(re.search("tip|apex", end)) - bool(re.search("vallecula|root", end)) for end in ends]
    if front[0] != front[1]:
        traces.tip = 0 if front[0] > front[1] else -1


def match_names(parts: list[Part]) -> list[str]:
    """Give all files the points of the one that has most, matched by name, and return those names."""
    model = max(parts, key=lambda part: len(part.names))
    names, keys, everywhere = model.names, [*map(name_key, model.names)], True
    for part in parts:
        if set(keys).isdisjoint(map(name_key, part.names)):
            everywhere = False
        elif extra := [name for name in part.names if name_key(name) not in keys]:
            raise InputError(
                f"{part.path} has the point {extra[0]!r}, which {model.path} lacks. "
                "Name the points alike, or add --points 24 to resample all contours by arc length."
            )
        elif part.names != names:
            with part.opened():
                part.take_named(keys)
    return names if everywhere else []


def _nearest_first(distances: np.ndarray, start: int) -> list[int]:
    path, left = [start], distances.copy()
    for _ in distances[1:]:
        left[:, path[-1]] = np.inf
        path.append(int(left[path[-1]].argmin()))
    return path
