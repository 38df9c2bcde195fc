"""Carrying a speaker's own motion, which was measured in the scanner, into the reference space."""

from collections.abc import Mapping

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.cine.motion.speaker import MARGIN, SpeakerModel, moving_share
from tonguearray.curves import procrustes
from tonguearray.grid import apply_affine
from tonguearray.registration.field import Field, moved
from tonguearray.registration.kernels import filters
from tonguearray.registration.pyramid import stacked
from tonguearray.registration.transform import Transform

# The field is interpolated between nodes twice on its way into the atlas. These taps undo the blur of that.
_SHARPEN = np.array([4 / 3, -1 / 6], float32)

LINK = "steps", "posture", "inside", "nodes", "own_points", "back"  # what `carried` reads


def link(
    model: SpeakerModel, base: Field, matrix: np.ndarray, remainder: Field | None, weight: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return all that `carried` needs of a speaker, whose map to the scanner is ``base`` and then ``matrix``.

    If that map was learnt on another image, the ``remainder`` before it leads to this movie's mean posture.
    Its rigid part, judged on still tissue of this ``weight`` at each node, is the head's ``offset``.
    """
    nodes, offset, posture = base.grid, np.eye(4), Field.zero(base.grid)
    points = nodes.points().reshape(-1, 3)
    placed = apply_affine(matrix, points + base.to_mm().reshape(3, -1).T)
    if remainder is not None and weight is not None:
        found = Transform((remainder, base, matrix)).map_points(points)
        share = moving_share(_distance(model, found))
        offset = rigid(placed, found, weight.ravel() * (1.001 - share))
        rest = Transform((base, offset @ matrix)).inverse.map_points(found) - points
        steps = (share[:, None] * rest @ nodes.inverse[:3, :3].T).T.reshape(posture.steps.shape)
        posture = Field(np.ascontiguousarray(steps, float32), nodes).unfolded()
        placed = Transform((posture, base, offset @ matrix)).map_points(points)
    distance = _distance(model, placed)
    inside = np.flatnonzero(distance < MARGIN)
    return {
        "steps": base.steps,
        "offset": offset,
        "posture": posture.steps if remainder else np.empty(0),
        "moving": (distance == 0).reshape(nodes.shape),
        "inside": inside,
        "nodes": np.stack(np.unravel_index(inside, nodes.shape)[::-1]).astype(float32),
        "own_points": model.nodes.to_index(placed[inside]),
        "back": nodes.inverse @ np.linalg.inv(offset @ matrix) @ model.nodes.affine,
    }


def carried(own_steps: np.ndarray, linked: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the stack of steps in the reference space that move the same tissue as a speaker's own do."""
    sharpened, base = own_steps.copy(), linked["steps"]
    filters.smooth(stacked(sharpened), _SHARPEN, _SHARPEN, _SHARPEN)
    points = apply_affine(linked["back"], moved(sharpened, linked["own_points"]))
    points = moved(base, points, backwards=True)
    steps = np.empty((len(own_steps), *base.shape), float32)
    steps[:] = linked["posture"] if linked["posture"].size else 0
    steps.reshape(len(steps), 3, -1)[..., linked["inside"]] = points.mT - linked["nodes"]
    steps[:, 2] *= base.shape[1] > 1
    return steps


def whole_map(field: Field, base: Field | None) -> Field:
    """Return a frame's field followed by the subject's reference field, as one field that does not fold."""
    return field if base is None else field.then(base).unfolded()


def _distance(model: SpeakerModel, points: np.ndarray) -> np.ndarray:
    """Return how far scanner points lie from the speaker's moving region, up to its margin."""
    index = model.box.to_index(points)
    within = (np.abs(index - (model.box.size - 1) / 2) <= model.box.size / 2 + 1).all(axis=1)
    distance = np.full(len(points), MARGIN, float32)
    distance[within] = ndimage.map_coordinates(model.distance, index[within].T[::-1], order=1, mode="nearest")
    return distance


def rigid(start: np.ndarray, end: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the rigid 4 x 4 matrix that best takes weighted points to others."""
    pose = procrustes(start, end, weight)
    return np.block([[pose.matrix.T, pose.shift[:, None]], [0, 0, 0, 1]])
