"""Distances to a traced palate."""

import numpy as np

from tonguearray.curves import present
from tonguearray.jit import kernel


def to_palate(xy: np.ndarray, palate: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of points (2, row, point): the least distance, its place on the palate, and its point.

    Whatever lies beyond the palate touches it, so its distance is 0. A subject with no palate gets NaN.
    """
    wall = np.ascontiguousarray(palate[present(palate), :2], float)
    found = np.empty((3, xy.shape[1]), np.float32)
    _nearest_wall(np.ascontiguousarray(xy, np.float32), wall, found)
    return np.maximum(found[0], 0), found[1], found[2].astype(int)


@kernel
def _nearest_wall(xy: np.ndarray, wall: np.ndarray, found: np.ndarray) -> None:
    """For each row of ``xy`` (2, row, point), find the point that comes nearest to the polyline ``wall``.

    ``found`` (3, row) receives its distance, which is negative beyond the wall, the arc length along the
    wall at which that is reached, and the point's number.
    """
    segments, nearest = len(wall) - 1, 0
    along, arcs = np.empty((max(segments, 0), 3)), np.zeros(len(wall) + 1)
    for segment in range(segments):
        dx, dy = wall[segment + 1, 0] - wall[segment, 0], wall[segment + 1, 1] - wall[segment, 1]
        along[segment, 0], along[segment, 1], along[segment, 2] = dx, dy, 1 / (dx * dx + dy * dy + 1e-12)
        arcs[segment + 1] = arcs[segment] + np.sqrt(dx * dx + dy * dy)
    for row in range(xy.shape[1]):
        least, place, first = np.inf, np.nan, nearest
        clear, from_x, from_y = 0.0, 0.0, 0.0
        # The last row's nearest point is likely to be near again, and then most others can be passed over.
        for turn in range(xy.shape[2]):
            point = first + turn - (xy.shape[2] if first + turn >= xy.shape[2] else 0)
            x, y = xy[0, row, point], xy[1, row, point]
            # A point cannot be nearer to the wall than an earlier one was, less the way between them.
            if np.isnan(x + y) or clear - np.sqrt((x - from_x) ** 2 + (y - from_y) ** 2) > least:
                continue
            squared, best, part, over, under = np.inf, 0, 0.0, 0, 0
            for segment in range(segments):
                px, py = x - wall[segment, 0], y - wall[segment, 1]
                dx, dy = along[segment, 0], along[segment, 1]
                t = min(max((px * dx + py * dy) * along[segment, 2], 0.0), 1.0)
                own = (px - t * dx) ** 2 + (py - t * dy) ** 2
                if own < squared:
                    squared, best, part = own, segment, t
                if (x < wall[segment, 0]) != (x < wall[segment + 1, 0]):
                    passes_over = px * dy / dx > py
                    over += passes_over
                    under += not passes_over
            beyond = under % 2 == 1 and over % 2 == 0
            clear, from_x, from_y = np.sqrt(squared) * (-1.0 if beyond else 1.0), x, y
            if clear < least:
                least, place, nearest = clear, arcs[best] + part * (arcs[best + 1] - arcs[best]), point
        found[0, row], found[1, row], found[2, row] = least if least < np.inf else np.nan, place, nearest
