"""Bringing ultrasound sessions into one frame of reference, by their palates or by their tongues' shapes.

Curves are ``(session, point, 2)`` in mm, with NaN for gaps. A pose turns and shifts, and never scales.
"""

import numpy as np

from tonguearray.curves import Pose, at_places, nearest, present, procrustes, resample

_CLOSE = 0.5  # mm; points that fit better than this count alike
_SLIDE = 5.0  # mm by which a trace's points may be expected to lie along the curve from another's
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
    own = procrustes(curves, curves, turn=False)
    if len(first) < len(curves):
        own = _fitted(curves, curves[first[speaker]], sliding, turn)
    mean = mean_shape(curves[first])
    for _ in range(3 if turn and len(first) > 1 else 0):
        mean = mean_shape(procrustes(curves[first], mean)(curves[first]))
    common = _fitted(curves[first], np.broadcast_to(mean, curves[first].shape), sliding, turn)
    return own, then(own, Pose(common.matrix[speaker], common.shift[speaker]))


def then(first: Pose, second: Pose) -> Pose:
    """Return the pose that does one and then the other."""
    return Pose(first.matrix @ second.matrix, second(first.shift[..., None, :])[..., 0, :])


def mean_shape(curves: np.ndarray) -> np.ndarray:
    """Return the mean curve. Each curve's own offset is fitted, so the mean has no jump where one ends."""
    seen, offsets = present(curves)[..., None], np.zeros((len(curves), 1, 2))
    with np.errstate(invalid="ignore"):
        for _ in range(1 if seen.all() else _ROUNDS):
            mean = (curves - offsets).sum(axis=0, where=seen) / seen.sum(axis=0)
            offsets = np.nan_to_num((curves - mean).sum(axis=1, where=seen) / seen.sum(axis=1))[:, None]
            offsets -= offsets.mean(axis=0)
    return mean


def across(curves: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each curve passes each point of a ``target``, and what then is left along the target.

    The first are fractional point numbers. The second are offsets, which are NaN past a curve's ends.
    """
    places, offsets = nearest(_finer(curves), target)
    tangents = _tangents(target)
    along = (offsets * tangents).sum(axis=-1, keepdims=True)
    spacing = np.nanmedian(np.linalg.norm(np.diff(target, axis=1), axis=-1))
    return (places / _FINE).round(6), np.where(np.abs(along) <= spacing / 2, along * tangents, np.nan)


def _fitted(curves: np.ndarray, targets: np.ndarray, sliding: bool, turn: bool) -> Pose:
    """Minimise the sum of distances, not of their squares, so that a local difference stays local."""
    pose = procrustes(curves, targets, turn=turn)
    for _ in range(_ROUNDS):
        misses = np.nan_to_num(np.linalg.norm(pose(curves) - targets, axis=-1))
        pose = procrustes(curves, targets, 1 / np.maximum(misses, _CLOSE), turn=turn)
    return _slid(curves, targets, pose) if sliding and turn else pose


def _slid(curves: np.ndarray, targets: np.ndarray, pose: Pose) -> Pose:
    """Refine poses by Gauss-Newton steps on the distances across the targets.

    This is point-to-line ICP (Chen and Medioni, "Object modelling by registration of multiple range
    images"). An arc could slide round its own circle, so a Gaussian prior holds the points near their start.
    """
    fine, start, sessions = _finer(targets), pose(curves), np.arange(len(curves))[:, None]
    normals = _tangents(fine)[..., ::-1] * (-1, 1)
    inner = present(normals) & np.pad(present(fine[:, 2:] + fine[:, :-2]), ((0, 0), (1, 1)))
    for _ in range(_ROUNDS):
        moved = pose(curves)
        places, offsets = nearest(fine, moved)
        at, seen = (sessions, places.round().astype(int)), present(moved)
        normal, used = np.nan_to_num(normals[at]), inner[at] & present(offsets)
        misses = np.where(used, (offsets * normal).sum(axis=-1), 0)
        weights = used * _CLOSE / np.maximum(np.abs(misses), _CLOSE)
        prior = (
            seen
            * ((weights * misses**2).sum(axis=1) / weights.sum(axis=1).clip(1e-9) / _SLIDE**2 + 1e-6)[:, None]
        )
        # How each point moves with a turn about the origin, and with a shift along x and y.
        moves = np.concatenate(
            [np.nan_to_num(moved)[..., ::-1, None] * [[-1], [1]], np.zeros((*moved.shape, 1)) + np.eye(2)],
            axis=-1,
        )
        crossing = np.einsum("spa,spak->spk", normal, moves)
        hessian = np.einsum("sp,spk,spl->skl", weights, crossing, crossing) + np.einsum(
            "sp,spak,spal->skl", prior, moves, moves
        )
        gradient = np.einsum("sp,spk->sk", weights * misses, crossing) + np.einsum(
            "sp,spa,spak->sk", prior, np.nan_to_num(moved - start), moves
        )
        step = -(np.linalg.pinv(hessian) @ gradient[..., None])[..., 0]
        cos, sin = np.cos(step[:, 0]), np.sin(step[:, 0])
        pose = then(pose, Pose(np.moveaxis([[cos, sin], [-sin, cos]], -1, 0), step[:, 1:]))
    return pose


def _finer(curves: np.ndarray) -> np.ndarray:
    places = np.arange(_FINE * (curves.shape[1] - 1) + 1) / _FINE
    return at_places(curves, np.tile(places, (len(curves), 1)), smooth=True)


def _tangents(curves: np.ndarray) -> np.ndarray:
    steps = np.nan_to_num(np.pad(np.diff(curves, axis=1), ((0, 0), (1, 1), (0, 0))))
    both = steps[:, 1:] + steps[:, :-1]
    with np.errstate(invalid="ignore"):
        return both / np.linalg.norm(both, axis=-1, keepdims=True)
