"""Bringing ultrasound sessions into one frame of reference, by their palates or by their tongues' shapes.

Curves are ``(session, point, 2)`` in mm, with NaN for gaps. A pose turns and shifts, and never scales.
"""

import numpy as np

from tonguearray.curves import Pose, at_places, mean_shape, nearest, present, procrustes, resample

_CLOSE = 0.5  # mm; points that fit better than this count alike
_EXACT = 0.05  # mm; no trace is more exact
_STARTS = np.linspace(-0.3, 0.3, 9)  # shares of a curve by which another trace of it may begin later
_SLIDE = 10.0  # mm by which a trace's points may be expected to lie along the curve from another's
_ROUNDS = 12
_PALATE_POINTS = 32
_FINE = 4  # points on a target's spline for each of its own


def by_palates(palates: np.ndarray, speaker: np.ndarray) -> tuple[Pose, Pose] | None:
    """Return the poses that `lay_over` gives the sessions' palates, or None if a session has none."""
    traced = [each[present(each), :2].astype(float) for each in palates]
    if min(map(len, traced)) < 3:
        return None
    return lay_over(
        np.concatenate([resample(each[None], _PALATE_POINTS) for each in traced]), speaker, sliding=True
    )


def lay_over(
    curves: np.ndarray, speaker: np.ndarray, *, sliding: bool, turn: bool = True
) -> tuple[Pose, Pose]:
    """Return each session's pose onto its speaker's first, and its pose onto the mean of all speakers.

    With ``sliding``, the curves' points are no fleshpoints, and may lie anywhere along them.
    """
    first, speaker = np.unique(speaker, return_index=True, return_inverse=True)[1:]
    own, later = procrustes(curves, curves, turn=False), first[speaker] != np.arange(len(curves))
    if later.any():
        pair = curves[later], curves[first[speaker][later]]
        own.matrix[later], own.shift[later] = _searched(*pair) if sliding else _fitted(*pair, turn=turn)
    curves, mean = curves[first], joint_shape(curves[first])
    for _ in range(3 if turn else 0):
        mean = joint_shape(procrustes(curves, mean)(curves))
    common = _fitted(curves, mean, turn=turn)
    if sliding and len(curves) > 1:
        common = _slid(curves, np.broadcast_to(mean, curves.shape), common)[0]
    return own, then(own, picked(common, speaker))


def then(first: Pose, second: Pose) -> Pose:
    """Return the pose that does one and then the other."""
    return Pose(first.matrix @ second.matrix, second(first.shift[..., None, :])[..., 0, :])


def picked(poses: Pose, index: np.ndarray) -> Pose:
    """Return some of many poses."""
    return Pose(poses.matrix[index], poses.shift[index])


def joint_shape(curves: np.ndarray) -> np.ndarray:
    """Return the mean curve. Each curve's own offset is fitted, so the mean has no jump where one ends."""
    offsets = np.zeros((len(curves), 1, 2))
    for _ in range(1 if present(curves).all() else _ROUNDS):
        mean = mean_shape(curves - offsets)
        offsets = np.nan_to_num(mean_shape((curves - mean).swapaxes(0, 1)))[:, None]
        offsets -= offsets.mean(axis=0)
    return mean


def across(curves: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each curve passes each point of its ``target``, and the target's direction there.

    The first are fractional point numbers. The second are unit vectors, and NaN past a curve's ends.
    """
    places, offsets = nearest(_finer(curves), target)
    tangents = _tangents(target)
    along = np.abs((offsets * tangents).sum(axis=-1, keepdims=True))
    spacing = np.nanmedian(np.linalg.norm(np.diff(target, axis=1), axis=-1))
    return (places / _FINE).round(6), np.where(along <= spacing / 2, tangents, np.nan)


def _fitted(curves: np.ndarray, targets: np.ndarray, *, turn: bool = True) -> Pose:
    """Minimise the sum of the points' distances, not of squares, so that a local difference stays local."""
    pose = procrustes(curves, targets, turn=turn)
    for _ in range(_ROUNDS):
        misses = np.nan_to_num(np.linalg.norm(pose(curves) - targets, axis=-1))
        pose = procrustes(curves, targets, 1 / np.maximum(misses, _CLOSE), turn=turn)
    return pose


def _searched(curves: np.ndarray, targets: np.ndarray) -> Pose:
    """Fit other traces of the same curves, which may start and end elsewhere, from several starts."""
    count, points = curves.shape[:2]
    lags = np.round(_STARTS * present(targets).sum(axis=1)[:, None]).astype(int)
    padded = np.pad(targets, ((0, 0), (points, points), (0, 0)), constant_values=np.nan)
    shifted = padded[np.arange(count)[:, None, None], points + lags[..., None] + np.arange(points)]
    curves, targets = (np.repeat(each, len(_STARTS), axis=0) for each in (curves, targets))
    pose, cost = _slid(curves, targets, procrustes(curves, shifted.reshape(curves.shape)))
    best = cost.reshape(count, -1).argmin(axis=1) + len(_STARTS) * np.arange(count)
    return picked(pose, best)


def _slid(curves: np.ndarray, targets: np.ndarray, pose: Pose) -> tuple[Pose, np.ndarray]:
    """Refine poses by Gauss-Newton steps on the distances across the targets, and return their misfit too.

    This is point-to-line ICP (Chen and Medioni, "Object modelling by registration of multiple range
    images"). An arc could slide round its own circle, so a Gaussian prior holds the points near their start.
    The misfit is the mean distance over the share of the points that overlap, as any short piece fits well.
    """
    fine, start, seen = _finer(targets), pose(curves), present(curves)
    normals = _tangents(fine)[..., ::-1] * (-1, 1)
    inner = present(normals) & np.pad(present(fine[:, 2:] + fine[:, :-2]), ((0, 0), (1, 1)))
    for _ in range(_ROUNDS):
        moved = pose(curves)
        places, offsets = nearest(fine, moved)
        at = np.arange(len(curves))[:, None], places.round().astype(int)
        normal, used = np.nan_to_num(normals[at]), inner[at] & present(offsets)
        misses = np.where(used, (offsets * normal).sum(axis=-1), 0)
        weights = used * _CLOSE / np.maximum(np.abs(misses), _CLOSE)
        variance = (weights * misses**2).sum(axis=1) / weights.sum(axis=1).clip(1e-9)
        prior = seen * (variance / _SLIDE**2 + 1e-6)[:, None]
        # Each point has three equations, across the target and along x and y, in a turn and two shifts.
        moves = np.zeros((*moved.shape, 3)) + np.eye(2, 3, 1)
        moves[..., 0] = np.nan_to_num(moved[..., ::-1]) * (-1, 1)
        jacobian = np.concatenate([normal[..., None, :] @ moves, moves], axis=-2)
        weighted = (jacobian * np.stack([weights, prior, prior], axis=-1)[..., None]).mT
        errors = np.concatenate([misses[..., None], np.nan_to_num(moved - start)], axis=-1)
        hessian, gradient = (weighted @ jacobian).sum(axis=1), (weighted @ errors[..., None]).sum(axis=1)
        step = -(np.linalg.pinv(hessian) @ gradient)[..., 0]
        cos, sin = np.cos(step[:, 0]), np.sin(step[:, 0])
        pose = then(pose, Pose(np.array([[cos, -sin], [sin, cos]]).T, step[:, 1:]))
    overlap = used.sum(axis=1).clip(1e-9)
    return pose, (np.abs(misses).sum(axis=1) / overlap + _EXACT) / overlap


def _finer(curves: np.ndarray) -> np.ndarray:
    places = np.arange(_FINE * (curves.shape[1] - 1) + 1) / _FINE
    return at_places(curves, np.tile(places, (len(curves), 1)), smooth=True)


def _tangents(curves: np.ndarray) -> np.ndarray:
    steps = np.nan_to_num(np.pad(np.diff(curves, axis=1), ((0, 0), (1, 1), (0, 0))))
    both = steps[:, 1:] + steps[:, :-1]
    with np.errstate(invalid="ignore"):
        return both / np.linalg.norm(both, axis=-1, keepdims=True)
