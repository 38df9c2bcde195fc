"""Matching frames to their speaker's own template, as closely as the noise allows.

This is least squares with a prior. Each voxel pulls by its edge's strength over its noise, so noise alone
pulls little. The prior fills in uniform tissue smoothly, and holds whatever lies outside the moving region.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.motion import kernels
from tonguearray.cine.motion.images import slopes_of
from tonguearray.grid import Grid
from tonguearray.registration.field import Field, placement
from tonguearray.registration.kernels import filters, warp
from tonguearray.registration.pyramid import (
    Image,
    block_means,
    blur,
    finest_side,
    gaussians,
    per_stack,
    runs_of,
)

# The prior's weights against moving at all and against bending, where that against stretching is 1.
_HOLD, _BENDING = 0.01, 4.0
_MISFIT = 0.01  # what interpolation leaves unexplained even without noise, where the brightest tissue is 1
_ALIASING = 0.15  # voxels: however faint the noise, a sharp edge cannot be placed more exactly
_OUTLIER = 3.0  # standard deviations
_SHADING = 3.0  # units: brightness that varies more slowly than this is not taken for motion
_SOLVER_STEPS = 16


@dataclass(frozen=True, eq=False)
class Tracker:
    """All that matching needs on one level of detail and that does not depend on the frame."""

    side: float
    template: Image
    nodes: Grid
    block: np.ndarray
    slopes: np.ndarray
    limit: np.ndarray
    shading: list[np.ndarray]
    system: tuple
    sizes: np.ndarray

    @staticmethod
    def of(template: Image, variance: Image, distance: Image, side: float, unit: float) -> "Tracker":
        """Prepare the level with voxels of ``side`` mm.

        ``variance`` is what the template leaves unexplained, and ``distance`` counts the units from the
        moving region.
        """
        image, nodes = template.at(side), template.at(2 * side).grid
        grid = image.grid
        block = np.rint(nodes.spacing / grid.spacing).astype(np.int64)
        used = grid.size > 1
        spread = np.nan_to_num(blur(variance.at(side).values, grid, unit), nan=1.0) + _MISFIT**2
        usual = np.median(spread)
        # Where frames fit badly they mostly move a lot, so such places are trusted only somewhat less.
        weight = (np.maximum(spread / usual, 1) ** -0.25 / usual).astype(float32)
        slopes = slopes_of(image.values)
        weight /= 1 + _ALIASING**2 * blur(np.square(slopes).sum(axis=0), grid, unit) / usual
        weight *= np.prod(grid.spacing[used] / template.grid.spacing[used])
        # The field is solved for in units, so that all directions count alike whatever the voxels' shape.
        slopes *= (unit / grid.spacing).astype(float32)[:, None, None, None]
        stiffness = np.zeros((3, 3, *nodes.shape), float32)
        for a in range(used.sum()):
            for b in range(a + 1):
                stiffness[a, b] = stiffness[b, a] = block_means(weight * slopes[a] * slopes[b], block, nodes)
        stiffness *= block.prod()
        stiffness = stiffness.reshape(3, 3, -1)
        springs, hold, diagonal, bending = _prior(distance.at(2 * side), unit)
        scaling = 1 / (stiffness[range(3), range(3)] + diagonal)
        return Tracker(
            side,
            image,
            nodes,
            block,
            -weight * slopes,
            (_OUTLIER * np.sqrt(spread)).astype(float32),
            gaussians(nodes, max(_SHADING * unit / finest_side(nodes), 1.5)),
            (stiffness, springs, hold, scaling, bending),
            (nodes.spacing / unit).astype(float32)[:, None, None, None],
        )

    def match(self, frames: Image, heads: np.ndarray, starts: Field, iterations: int) -> Field:
        """Improve each frame's field, for which ``frame(head @ field(p))`` is the template at ``p``."""
        images, grid = frames.at(self.side), self.template.grid
        placements = placement(images.grid, grid, heads, self.nodes)
        placements[..., 3:6] /= self.sizes.ravel()
        fields = starts.on(self.nodes).steps * self.sizes
        for some in runs_of(len(frames), per_stack(grid.shape)):
            residuals = np.empty((some.stop - some.start, *grid.shape), float32)
            for _ in range(iterations):
                warp.warp(images.values[some], placements[some], fields[some], self.block, residuals)
                residuals -= self.template.values
                # Brightness varies smoothly between frames, with inflow and with the distance to the coil.
                shading = block_means(residuals, self.block, self.nodes)
                shading[np.isnan(shading)] = 0
                filters.smooth(shading, *self.shading)
                forces = kernels.pull(residuals, shading, self.slopes, self.limit, self.block)
                kernels.step(fields[some], forces, *self.system, _SOLVER_STEPS)
        return Field(fields / self.sizes, self.nodes)


def _prior(distance: Image, unit: float) -> tuple:
    """Return the springs, hold, diagonal and bending of `kernels.step` on the nodes of ``distance``."""
    nodes = distance.grid
    used, spacing = nodes.size > 1, nodes.spacing / (2 * unit)
    volume, plane = spacing[used].prod(), nodes.shape[1] * nodes.shape[2]
    strengths, springs = volume / spacing**2 * used, np.zeros((3, *nodes.shape), float32)
    for axis, strength in enumerate(strengths):
        springs[axis].swapaxes(0, 2 - axis)[:-1] = strength
    hold = (_HOLD * volume * (1 + 2.5 * distance.values**3)).astype(float32).ravel()
    bending, around = _BENDING / volume, 2 * strengths.sum()
    diagonal = hold + float32(around + bending * (around**2 + 2 * strengths @ strengths))
    return np.pad(springs.reshape(3, -1), [(0, 0), (plane, plane)]), hold, diagonal, float32(bending)
