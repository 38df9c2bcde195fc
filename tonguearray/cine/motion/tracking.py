"""Matching frames to their speaker's own template, as closely as the noise allows.

For a frame ``I`` and the template ``T``, the field ``u`` minimises

    Σ w (I(x + u) - T(x) - shading)² + uᵀ (ridge + L + bending L²) u

by Gauss-Newton steps, from coarse to fine. ``w`` is a trust over the noise's variance, ``L`` is the grid's
Laplacian, and the ridge grows outside the moving region. That is Horn and Schunck's "Determining optical
flow" with a bending term, and with the template's gradient for the frame's, so that the Hessian is constant.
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
_RIDGE, _BENDING = 0.01, 4.0
MISFIT = 0.01  # what interpolation leaves unexplained even without noise, where the brightest tissue is 1
_ALIASING = 0.15  # voxels: however faint the noise, a sharp edge cannot be placed more exactly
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
    shading: list[np.ndarray]
    system: tuple
    sizes: np.ndarray

    @staticmethod
    def of(
        template: Image, variance: float, trust: Image, distance: Image, side: float, unit: float
    ) -> "Tracker":
        """Prepare the level with voxels of ``side`` mm.

        ``variance`` is what the template leaves unexplained, and ``distance`` counts the units from the
        moving region.
        """
        image, nodes = template.at(side), template.at(2 * side).grid
        grid = image.grid
        block = np.rint(nodes.spacing / grid.spacing).astype(np.int64)
        used = grid.size > 1
        slopes = slopes_of(image.values)
        weight = 1 / (variance + MISFIT**2 + _ALIASING**2 * blur(np.square(slopes).sum(axis=0), grid, unit))
        weight *= trust.at(side).values * np.prod(grid.spacing[used] / template.grid.spacing[used])
        # The field is solved for in units, so that all directions count alike whatever the voxels' shape.
        slopes *= (unit / grid.spacing).astype(float32)[:, None, None, None]
        hessian = np.zeros((3, 3, *nodes.shape), float32)
        for a in range(used.sum()):
            for b in range(a + 1):
                hessian[a, b] = hessian[b, a] = block_means(weight * slopes[a] * slopes[b], block, nodes)
        hessian *= block.prod()
        hessian = hessian.reshape(3, 3, -1)
        edges, ridge, diagonal, bending = _prior(distance.at(2 * side), unit)
        preconditioner = 1 / (hessian[range(3), range(3)] + diagonal)
        return Tracker(
            side,
            image,
            nodes,
            block,
            -weight * slopes,
            gaussians(nodes, max(_SHADING * unit, 1.5 * finest_side(nodes))),
            (hessian, edges, ridge, preconditioner, bending),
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
                descents = kernels.gradient(residuals, shading, self.slopes, self.block)
                kernels.step(fields[some], descents, *self.system, _SOLVER_STEPS)
        return Field(fields / self.sizes, self.nodes)


def _prior(distance: Image, unit: float) -> tuple:
    """Return the edges, ridge, diagonal and bending of `kernels.step` on the nodes of ``distance``."""
    nodes = distance.grid
    used, spacing = nodes.size > 1, nodes.spacing / (2 * unit)
    volume, plane = spacing[used].prod(), nodes.shape[1] * nodes.shape[2]
    strengths, edges = volume / spacing**2 * used, np.zeros((3, *nodes.shape), float32)
    for axis, strength in enumerate(strengths):
        edges[axis].swapaxes(0, 2 - axis)[:-1] = strength
    ridge = (_RIDGE * volume * (1 + 2.5 * distance.values**3)).astype(float32).ravel()
    bending, around = _BENDING / volume, 2 * strengths.sum()
    diagonal = ridge + float32(around + bending * (around**2 + 2 * strengths @ strengths))
    return np.pad(edges.reshape(3, -1), [(0, 0), (plane, plane)]), ridge, diagonal, float32(bending)
