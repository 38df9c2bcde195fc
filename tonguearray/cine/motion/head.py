"""The head's rigid movement, from the tissue that speech leaves still.

A pose is six numbers in mm: a shift, and a rotation vector times a quarter of the field of view. Its matrix
takes a point of the head in its mean position to the scanner's position of that point in one frame.

The pose minimises the weighted squared difference from a template, by Gauss-Newton steps with the template's
gradient (Baker and Matthews, "Lucas-Kanade 20 years on"). Smooth changes of brightness are projected out.
"""

import numpy as np
from numpy import float32

from tonguearray.cine.motion.images import slopes_of, unit_of
from tonguearray.grid import Grid, rotation
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, blur, finest_side

_LEVER = 17  # units from the centre at which a rotation is counted as a distance
_SETTLED = 0.1  # of a voxel
_REACH, _ALIKE = 4.0, 2.5  # frames, and multiples of the jitter, within which poses are averaged
_DOUBT = 1.6  # multiples of the jitter


def matrices_of(poses: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the 4 x 4 matrices of ``(frame, 6)`` poses, which turn about the middle of the grid."""
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3] = rotation(poses[:, 3:] / (_LEVER * unit_of(grid)))
    matrices[:, :3, 3] = poses[:, :3] + grid.centre - matrices[:, :3, :3] @ grid.centre
    return matrices


def find_poses(
    frames: Image, template: Image, weight: Image, poses: np.ndarray, sides: list[float], whole: Grid
) -> np.ndarray:
    """Improve the poses by weighted least squares against a template, on voxels of each of the ``sides``.

    ``whole`` is the movie's own grid.
    """
    poses = poses.copy()
    for side in reversed(sides):
        image = template.at(side)
        solver, voxel = _solver(image, weight.at(side).values, whole), finest_side(image.grid)
        for _ in range(6):
            residual = resample(frames.at(side), image.grid, matrices_of(poses, whole))
            residual -= image.values
            np.copyto(residual, 0, where=np.isnan(residual))
            change = (residual.reshape(len(frames), -1) @ solver.T).clip(-voxel, voxel)
            poses -= change
            if np.abs(change).max() < _SETTLED * voxel:
                break
    return poses


def _solver(template: Image, weight: np.ndarray, whole: Grid) -> np.ndarray:
    """Return the ``(6, voxel)`` matrix that turns a frame's residual into the error of its pose."""
    grid, freedom = template.grid, _freedom(template.grid)
    weight = np.where(np.isfinite(template.values) & (weight > 0), weight, 0).reshape(-1)
    values = np.nan_to_num(template.values).reshape(-1)
    gradient = grid.inverse[:3, :3].T.astype(float32) @ slopes_of(template.values).reshape(3, -1)
    to_lever = grid.affine[:3] - np.outer(whole.centre, [0, 0, 0, 1])
    to_lever = (to_lever / (_LEVER * unit_of(whole))).astype(float32)
    levers = to_lever[:, :3] @ np.indices(grid.shape, float32)[::-1].reshape(3, -1) + to_lever[:, 3:]
    jacobian = freedom.T.astype(float32) @ np.vstack([gradient, np.cross(levers, gradient, axis=0)])
    # The last rows let a frame's brightness differ, also by place: the coil does not move with the head.
    design = np.vstack([jacobian, values, np.ones_like(values), values * levers])
    weighted = design * weight
    normal = (design @ weighted.T).astype(float)
    normal += np.diag(1e-3 * np.diag(normal) + 1e-9)
    return (freedom @ np.linalg.inv(normal)[: len(jacobian)]).astype(float32) @ weighted


def _freedom(grid: Grid) -> np.ndarray:
    """Return the poses that the images can show, as columns. A single slice shows only those in its plane."""
    if grid.shape[0] > 1:
        return np.eye(6)
    along, across = grid.affine[:3, :2].T / grid.spacing[:2, None]
    normal = np.cross(along, across)
    return np.array([[*along, 0, 0, 0], [*across, 0, 0, 0], [0, 0, 0, *normal]]).T


def stillness(variance: np.ndarray, change: np.ndarray, grid: Grid, unit: float) -> np.ndarray:
    """Return weights for each voxel's noise, which are small where it changes more than noise does."""
    variance = blur(variance, grid, 1.5 * unit)
    return np.nan_to_num(1 / (variance + 0.3 * np.nanmean(variance) + 1e-5) / (1 + (change / 1.2) ** 6))


def jitter_of(poses: np.ndarray) -> float:
    """Return how far poses scatter by noise, in mm. A drift or a single jolt hardly adds to it."""
    if len(poses) < 5:
        return 0.0
    return float(np.median(np.linalg.norm(poses[4:] - 2 * poses[2:-2] + poses[:-4], axis=1)) / 2)


def steadied(poses: np.ndarray, jitter: float, spread: float) -> np.ndarray:
    """Return the poses of consecutive frames without their noise. A drift and a jolt both stay.

    ``spread`` is the root mean square of the poses over the whole movie.
    """
    smooth = _smoothed(poses, jitter + 1e-6)
    # Shading and soft tissue shift edges slowly too, so movement near the noise is not taken for the head's.
    size = np.maximum(np.linalg.norm(smooth, axis=1, keepdims=True), spread + 1e-9)
    return smooth * (1 - (_DOUBT * jitter / size) ** 2).clip(0)


def _smoothed(poses: np.ndarray, noise: float) -> np.ndarray:
    frames = np.arange(len(poses))
    apart = np.linalg.norm(poses[:, None] - poses, axis=-1) / (_ALIKE * noise)
    lag = (frames - frames[:, None]) / _REACH
    weights = np.exp(-0.5 * (lag**2 + apart**2))
    # A straight line is fitted about each frame, since a plain mean would lag behind a drift at its ends.
    total, first, second = ((weights * lag**power).sum(axis=1, keepdims=True) for power in range(3))
    second += 0.05 * total
    return (weights * (second - first * lag) / (total * second - first**2)) @ poses
