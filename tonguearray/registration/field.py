"""A displacement field on a grid of nodes, and what can be done with one."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy import float32

from tonguearray.grid import Grid, transposed
from tonguearray.registration.kernels import fields, points, warp
from tonguearray.registration.pyramid import (
    Image,
    block_means,
    block_of,
    blur,
    finest_side,
    stacked,
    working_order,
)

LEAST_JACOBIAN = 0.05
_STILL = np.zeros((1, 3, 1, 1, 1), float32)


@dataclass(frozen=True, eq=False)
class Field:
    """The map ``p -> p + steps(p)``: linear between nodes, and constant past the edges.

    ``steps`` is float32 ``(3, z, y, x)`` and counts nodes along the grid's own x, y and z. With one
    more axis in front it is a stack of fields, which can be indexed.
    """

    steps: np.ndarray
    grid: Grid

    def __getitem__(self, frames: int | slice | np.ndarray) -> "Field":
        return Field(self.steps[frames], self.grid)

    @staticmethod
    def zero(grid: Grid, *frames: int) -> "Field":
        """Return the field that moves nothing, or a stack of so many."""
        return Field(np.zeros((*frames, 3, *grid.shape), float32), grid)

    @staticmethod
    def from_mm(displacement: np.ndarray, grid: Grid, like: Grid | None = None) -> "Field":
        """Make a field from ``(3, z, y, x)`` steps in LPS mm, with its axes ordered as for ``like``."""
        order = working_order(like or grid)
        working = transposed(grid, order)
        turned = np.moveaxis(displacement, np.subtract(order, 3).tolist(), (-3, -2, -1))
        return Field(_mixed(working.inverse, turned), working)

    def to_mm(self) -> np.ndarray:
        """Return the displacements ``(3, z, y, x)`` in LPS mm."""
        return _mixed(self.grid.affine, self.steps)

    def then(self, other: "Field") -> "Field":
        """Return this map followed by another on the same grid."""
        steps = np.empty(max(self.steps.shape, other.steps.shape, key=len), float32)
        warp.compose(stacked(self.steps, 4), float32(1), stacked(other.steps, 4), stacked(steps, 4))
        return Field(steps, self.grid)

    def inverted(self) -> "Field":
        """Return the inverse at the nodes, by fixed-point iteration. It is meant for gentle fields."""
        own = stacked(self.steps, 4)
        steps, miss, rates = -own, np.empty_like(own), np.ones((len(own), 1, 1, 1, 1), float32)
        for attempt in range(20):
            warp.compose(steps, float32(1), own, miss)
            if attempt == 2:  # full steps overshoot where the field stretches
                rates *= 0.6
            steps -= rates * miss
            rates *= np.abs(miss, out=miss).max(axis=(1, 2, 3, 4), keepdims=True) >= 0.03
            if not rates.any():
                break
        return Field(steps.reshape(self.steps.shape), self.grid)

    def on(self, grid: Grid) -> "Field":
        """Return the same map on a finer or coarser grid over the same box."""
        if grid.shape == self.grid.shape:
            return self
        ratio = (self.grid.spacing / grid.spacing).astype(float32)
        if ratio.max() < 1.5:
            steps = block_means(self.steps, block_of(grid, self.grid), grid)
        else:
            steps = resample(Image(self.steps, self.grid), grid)
        steps *= ratio[:, None, None, None]
        return Field(steps, grid)

    def least_jacobians(self) -> np.ndarray:
        """Return the smallest volume ratio of the cells around each node. Below 0 the map folds."""
        least = np.empty((*self.steps.shape[:-4], *self.grid.shape), float32)
        fields.least_jacobians(stacked(self.steps, 4), stacked(least))
        return least

    @cached_property
    def least_jacobian(self) -> np.ndarray:
        """The smallest of `least_jacobians` in the field, or in each field of a stack."""
        return self.least_jacobians().min(axis=(-3, -2, -1))

    def unfolded(self) -> "Field":
        """Return this field, smoothed wherever it would crush or fold a cell."""
        crushed = np.flatnonzero(self.least_jacobian < LEAST_JACOBIAN)
        if not crushed.size:
            return self
        result = Field(self.steps.copy(), self.grid)
        for number in crushed:
            _relax(Field(stacked(result.steps, 4)[number], self.grid))
        return result


def moved(steps: np.ndarray, places: np.ndarray, *, backwards: bool = False) -> np.ndarray:
    """Return where a field's steps take ``(..., point, 3)`` places among its nodes, or whence they came."""
    result = np.empty((*(steps.shape[:-4] or places.shape[:-2]), *places.shape[-2:]))
    result[:] = places
    if result.size:
        points.move(stacked(steps, 4), stacked(result, 2), backwards)
    return result


def _relax(field: Field) -> None:
    """Smooth one field in place, around the cells that it crushes, until it crushes none."""
    steps = field.steps
    for attempt in range(1000):
        crushed = field.least_jacobians() < LEAST_JACOBIAN
        if not crushed.any():
            break
        both = blur(np.concatenate([steps, crushed[None]]), field.grid, finest_side(field.grid))
        steps += np.minimum(10 * both[3], 1) * (both[:3] - steps)
        if attempt >= 30:  # smoothing leaves a linear fold as it is
            steps *= 0.95


def _mixed(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply ``(..., 3, z, y, x)`` vectors by an affine's linear part. BLAS would round by its threads."""
    flat = np.require(vectors, float32, "C").reshape(*vectors.shape[:-3], -1)
    return np.einsum("ij,...jv->...iv", matrix[:3, :3].astype(float32), flat).reshape(vectors.shape)


def placement(image: Grid, onto: Grid, matrix: np.ndarray | None, nodes: Grid) -> np.ndarray:
    """Return the stack of 3 x 7 matrices from a voxel of ``onto``, a step of ``nodes`` and 1 to the image."""
    to_image = image.inverse if matrix is None else image.inverse @ matrix
    return stacked(to_image[..., :3, :] @ _side_by_side(onto, nodes), 2)


@lru_cache(maxsize=256)
def _side_by_side(voxels: Grid, nodes: Grid) -> np.ndarray:
    return np.hstack([voxels.affine[:, :3], nodes.affine[:, :3], voxels.affine[:, 3:]])


def resample(
    image: Image,
    onto: Grid,
    matrix: np.ndarray | None = None,
    field: Field | None = None,
    *,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Return the image at ``matrix @ field(p)`` for each voxel ``p`` of ``onto``, or NaN outside it.

    Each of the field's nodes must stand for a whole block of those voxels. For a stack of frames, the matrix
    and the field may be stacks too.
    """
    out = np.empty((*image.values.shape[:-3], *onto.shape), float32) if out is None else out
    steps, nodes = (_STILL, onto) if field is None else (stacked(field.steps, 4), field.grid)
    places = placement(image.grid, onto, matrix, nodes)
    warp.warp(stacked(image.values), places, steps, block_of(nodes, onto), stacked(out))
    return out
