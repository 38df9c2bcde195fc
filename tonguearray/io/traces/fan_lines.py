"""Find which fan line each row of a long table lies on, when absent rows are the only sign of a gap."""

import numpy as np

from tonguearray.io.traces.base import rows_by


def from_angles(angle: np.ndarray, curve: np.ndarray, subject: np.ndarray) -> np.ndarray | None:
    """Return each row's line, if the angles are evenly spaced in the whole file or for each subject."""
    point = _lines(angle, curve)
    if point is None and subject.any():
        point = np.zeros(len(angle), int)
        for rows in rows_by(subject).values():
            if (own := _lines(angle[rows], curve[rows])) is None:
                return None
            point[rows] = own
    return point


def from_points(values: np.ndarray, curve: np.ndarray, subject: np.ndarray) -> np.ndarray | None:
    """Do the same for ``(row, 2)`` Cartesian points, if each subject's lie on the rays of some fan."""
    if values.shape[1] != 2 or np.isnan(values).any():
        return None
    angle = np.empty(len(values))
    for rows in rows_by(subject).values():
        angle[rows] = _angles(values[rows] @ [1, 1j], curve[rows])
    return from_angles(angle, curve, subject)


def _angles(points: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Return the angles about the origin from which neighbouring points look most evenly spaced."""
    from scipy.optimize import least_squares  # slow to import, and seldom needed

    order = np.argsort(curve, kind="stable")[:3000]
    sample, neighbours = points[order] - points.mean(), np.diff(curve[order]) == 0
    if neighbours.sum() < 10 or not sample.any():
        return np.full(len(points), np.nan)

    def unevenness(origin: np.ndarray) -> np.ndarray:
        rays = sample - complex(*origin)
        steps = np.abs(np.angle(rays[1:] * rays[:-1].conj()))[neighbours]
        return steps / max(np.median(steps), 1e-12) - 1

    starts = ([0, side * 2.5 * sample.std()] for side in (-1, 1))  # y may grow up or down
    fits = (least_squares(unevenness, start, loss="cauchy", f_scale=0.02, max_nfev=60) for start in starts)
    origin = complex(*min(fits, key=lambda fit: fit.cost).x)
    return np.angle((points - points.mean() - origin) / -origin) * np.sign(origin.imag)


def _lines(angle: np.ndarray, curve: np.ndarray) -> np.ndarray | None:
    order = np.lexsort((angle, curve))
    steps = np.diff(angle[order])[np.diff(curve[order]) == 0]
    if not (steps > 0).any() or not (abs(angle) <= 720).all():
        return None
    distinct = np.unique(angle)
    if len(distinct) > 4 and np.diff(distinct).max() > np.ptp(distinct) / 2:  # a stray angle, and no line
        return None
    step = np.ptp(distinct) / max(np.round(np.diff(distinct) / np.median(steps[steps > 0])).sum(), 1)
    place = (distinct[-1] - angle) / step
    even = np.abs(place - place.round()).max() < 0.15 and step < 2 * np.median(steps[steps > 0])
    return place.round().astype(int) if even else None
