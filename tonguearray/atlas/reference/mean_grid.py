"""The atlas's own space: the cohort's mean pose, size and grid."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import polar
from scipy.optimize import linear_sum_assignment

from tonguearray.atlas.core.cohort import near_median
from tonguearray.cine.motion.images import unit_of
from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine, nearest_rotation, rotation, scaling

_MARGIN = 6  # voxels around the masks, so that windows see both sides of an outline


def mean_space(
    matrices: np.ndarray, grids: Sequence[Grid], weights: np.ndarray, old: Grid
) -> tuple[np.ndarray, Grid]:
    """Move the space of ``old`` to the mean pose and size of the subjects that ``matrices`` lead to.

    Returns the matrices from the new space, and a grid with the mean orientation and the usual voxel size and
    field of view of the subjects' ``grids``, its axes nearest to LPS.
    """
    # A head of a very different size has the wrong voxel size in its file.
    flat = old.size == 1
    weights = weights * near_median(np.abs(np.linalg.det(matrices)) ** (1 / (~flat).sum()), weights > 0)
    weights = weights * near_median([unit_of(grid) for grid in grids], weights > 0, 2)
    weights = weights / weights.sum()
    shift = np.eye(4)  # from the old space to the new
    for _ in range(4):
        parts = [polar(matrix[:3, :3]) for matrix in matrices @ np.linalg.inv(shift)]
        turn, stretch = np.average(parts, axis=0, weights=weights)
        shift[:3, :3] = nearest_rotation(turn) @ stretch @ shift[:3, :3]
    shift[:3, 3] = weights @ (matrices @ [*old.centre, 1])[:, :3] - shift[:3, :3] @ old.centre
    matrices = matrices @ np.linalg.inv(shift)

    used = [grid for grid, weight in zip(grids, weights, strict=True) if weight]
    like = shift[:3, :3] @ old.affine[:3, :3]
    axes, spacings, sizes = zip(*(_matched(grid, like, flat) for grid in used), strict=True)
    directions = polar(np.average(axes, axis=0, weights=weights[weights > 0]))[0]
    if flat.any():  # the grid must stay in the plane that the matrices take to the subjects' slices
        normal, own = np.cross(*like.T[~flat]), directions.T[flat][0]
        axis = np.cross(own, normal * np.sign(normal @ own)) / np.linalg.norm(normal)  # as long as the sine
        directions = rotation(axis / np.sinc(np.arcsin(np.linalg.norm(axis)) / np.pi)) @ directions
    spacing = np.median(spacings, axis=0)
    size = np.floor(np.median(np.multiply(sizes, spacings), axis=0) / spacing + 0.501).astype(int)
    size = np.where(flat, 1, size.clip(2))
    centres = [
        apply_affine(np.linalg.inv(matrix), grid.centre) for matrix, grid in zip(matrices, grids, strict=True)
    ]
    order, signs = _nearest(directions, np.eye(3))
    affine = np.eye(4)
    affine[:3, :3] = (directions * spacing)[:, order] * signs
    affine[:3, 3] = weights @ centres - affine[:3, :3] @ (size[order] - 1) / 2
    return matrices, Grid(tuple(size[order][::-1].tolist()), affine)


def _matched(grid: Grid, like: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid's directions, spacing and size, with its axes in the order and sense of ``like``."""
    directions = grid.affine[:3, :3] / grid.spacing
    order, signs = _nearest(
        directions, like / np.linalg.norm(like, axis=0), 10 * np.outer(flat, grid.size == 1)
    )
    return directions[:, order] * signs, grid.spacing[order], grid.size[order]


def _nearest(
    directions: np.ndarray, wanted: np.ndarray, bonus: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The order and signs that bring three column directions nearest to the wanted ones."""
    cosines = wanted.T @ directions
    order = linear_sum_assignment(np.abs(cosines) + bonus, maximize=True)[1]
    return order, np.where(cosines[range(3), order] < 0, -1, 1)


def around_masks(grid: Grid, corners: np.ndarray) -> Grid:
    """The part of a grid that holds these points, with a margin."""
    index = grid.to_index(corners)
    margin = _MARGIN * grid.spacing.min() / grid.spacing
    return _cropped(grid, index.min(axis=0) - margin, index.max(axis=0) + margin)


def within_box(grid: Grid, box: Sequence[float]) -> Grid:
    """The part of a grid that holds ``(x0, x1, y0, y1, z0, z1)``, in LPS mm."""
    index = grid.to_index(np.stack(np.meshgrid(*np.reshape(box, (3, 2))), axis=-1).reshape(-1, 3))
    return _cropped(grid, index.min(axis=0), index.max(axis=0))


def _cropped(grid: Grid, low: np.ndarray, high: np.ndarray) -> Grid:
    first, last = np.maximum(np.floor(low), 0), np.minimum(np.ceil(high), grid.size - 1)
    first, last = first * (grid.size > 1), last * (grid.size > 1)
    if (last - first < np.minimum(grid.size, 6) - 1).any():
        ends = grid.to_world([(0, 0, 0), grid.size - 1]).round()
        raise InputError(
            f"The region of interest leaves under 6 voxels of the atlas along an axis. The atlas runs from "
            f"{ends[0].tolist()} to {ends[1].tolist()} in LPS mm."
        )
    return Grid(tuple((last - first + 1).astype(int)[::-1].tolist()), grid.affine @ scaling(1, first))
