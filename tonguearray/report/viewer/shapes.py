"""Scenes of contours and sensors, seen from the side. ``shapes.js`` draws them."""

from collections.abc import Sequence

import numpy as np

from tonguearray.curves import bounds
from tonguearray.report.style import BLUE, colour_at
from tonguearray.report.viewer.clips import Json
from tonguearray.report.viewer.packing import pack_bytes, pack_numbers

_STEP = 0.02  # mm


def contour_series(
    name: str,
    points: np.ndarray,
    *,
    colour: str = BLUE,
    sd: np.ndarray | None = None,
    dots: Sequence[tuple[str, str, np.ndarray]] = (),
) -> Json:
    """Describe a ``(frame, point, 2)`` contour, with a band of twice ``sd``.

    Each of ``dots`` is a name, a colour, and whether each point of each frame has such a dot.
    """
    return {
        "name": name,
        "colour": colour,
        "count": points.shape[1],
        "points": pack_numbers(points, _STEP),
        "sd": None if sd is None else pack_numbers(sd, _STEP),
        "dots": [
            {"name": title, "colour": dot, "flags": pack_bytes(flags)}
            for title, dot, flags in dots
            if flags.any()
        ],
    }


def sensor_series(names: np.ndarray, points: np.ndarray) -> Json:
    """Describe ``(frame, sensor, 2)`` positions. The viewer also draws their tracks on the timeline."""
    return {
        "sensors": [[colour_at(n), str(name)] for n, name in enumerate(names)],
        "count": len(names),
        "points": pack_numbers(points, _STEP),
    }


def shapes_scene(series: Sequence[Json], points: np.ndarray, palate: np.ndarray | None = None) -> Json:
    """Describe series under a palate, in a box that holds all of ``points`` but a few stray ones."""
    palate = palate if palate is not None and np.isfinite(palate).any() else None
    return {
        "type": "shapes",
        "series": list(series),
        "box": bounds(points, palate).tolist(),
        "palate": None if palate is None else pack_numbers(palate, _STEP),
    }
