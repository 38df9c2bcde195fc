"""Matching frames to their speaker's own template, as closely as the noise allows.

For a frame ``I`` and the template ``T``, the field ``u`` minimises

    Σ w (I(x + u) - T(x) - shading)² + uᵀ (ridge + L + bending L²) u

by Gauss-Newton steps, from coarse to fine. ``w`` is a trust over the noise's variance, ``L`` is the grid's
Laplacian, and the ridge grows outside the moving region. That is Horn and Schunck's "Determining optical
flow" with a bending term, and with the template's gradient for the frame's, so that the Hessian is constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.motion import kernels
from tonguearray.cine.motion.images import mean_and_variance, slopes_of
from tonguearray.grid import Grid
from tonguearray.registration import pyramid
from tonguearray.registration.field import Field, placement
from tonguearray.registration.kernels import filters, warp
from tonguearray.registration.pyramid import Image, block_means, blur

# The prior's weights against moving at all and against bending, where that against stretching is 1.
_RIDGE, _BENDING = 0.01, 4.0
_MISFIT = 0.01  # what interpolation leaves unexplained even without noise, where the brightest tissue is 1
_ALIASING = 0.15  # voxels: however faint the noise, a sharp edge cannot be placed more exactly
_SHADING = 3.0  # units: brightness that varies more slowly than this is not taken for motion
_ITERATIONS, _SOLVER_STEPS = 3, 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Tracker:
    """A ``template`` on the voxels of ``box``, and all else that matching frames to it needs.

    ``variance`` is what the template leaves unexplained, ``trust`` weighs each voxel, and ``distance``
    counts the units, of ``unit`` mm, from the moving region.
    """

    box: Grid
    unit: float
    template: np.ndarray
    variance: float
    trust: np.ndarray
    distance: np.ndarray

    @staticmethod
    def of(posed: Image, unit: float, near: np.ndarray, distance: np.ndarray, distrust: float) -> "Tracker":
        """Make it from frames in their mean posture. The variance is a typical voxel's ``near`` the motion.

        A voxel's trust falls with its own variance beyond that, to the power of ``distrust``.
        """
        box, (mean, variance) = posed.grid, mean_and_variance(posed.values)
        spread = np.nan_to_num(blur(variance, box, unit), nan=1.0) + _MISFIT**2
        trust = np.maximum(spread / np.median(spread[near]), 1) ** -distrust
        typical = float(np.nanmedian(variance[near]))
        return Tracker(box=box, unit=unit, template=mean, variance=typical, trust=trust, distance=distance)

    def match(self, frames: Image, heads: np.ndarray, fields: Field, sides: Sequence[float]) -> Field:
        """Improve each frame's field, for which ``frame(head @ field(p))`` is the template at ``p``.

        ``sides`` are the voxel sizes in mm at which to do so, finest first.
        """
        for side in reversed(sides):
            fields = self._on_level(frames.at(side), heads, fields, side)
        return fields

    def _on_level(self, frames: Image, heads: np.ndarray, starts: Field, side: float) -> Field:
        template, nodes = Image(self.template, self.box).at(side), pyramid.grid_at(self.box, 2 * side)
        grid, block = template.grid, pyramid.block_of(nodes, template.grid)
        slopes, hessian = self._data_term(template, side, nodes)
        edges, ridge, diagonal, bending = _prior(Image(self.distance, self.box).at(2 * side), self.unit)
        system = hessian, edges, ridge, 1 / (hessian[range(3), range(3)] + diagonal), bending
        taps = pyramid.gaussians(nodes, max(_SHADING * self.unit, 1.5 * pyramid.finest_side(nodes)))
        # The field is solved for in units, so that all directions count alike whatever the voxels' shape.
        sizes = (nodes.spacing / self.unit).astype(float32)[:, None, None, None]
        fields, placements = starts.on(nodes).steps * sizes, placement(frames.grid, grid, heads, nodes)
        placements[..., 3:6] /= sizes.ravel()
        for some in pyramid.runs_of(len(frames), pyramid.per_stack(grid.shape)):
            residuals = np.empty((some.stop - some.start, *grid.shape), float32)
            for _ in range(_ITERATIONS):
                warp.warp(frames.values[some], placements[some], fields[some], block, residuals)
                residuals -= template.values
                # Brightness varies smoothly between frames, with inflow and with the distance to the coil.
                shading = block_means(residuals, block, nodes)
                shading[np.isnan(shading)] = 0
                filters.smooth(shading, *taps)
                descents = kernels.gradient(residuals, shading, slopes, block)
                kernels.step(fields[some], descents, *system, _SOLVER_STEPS)
        return Field(fields / sizes, nodes)

    def _data_term(self, template: Image, side: float, nodes: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted negative slopes of a level's template per unit, and the nodes' Hessian."""
        grid, used, slopes = template.grid, template.grid.size > 1, slopes_of(template.values)
        steepness = blur(np.square(slopes).sum(axis=0), grid, self.unit)
        weight = Image(self.trust, self.box).at(side).values / (
            self.variance + _MISFIT**2 + _ALIASING**2 * steepness
        )
        weight *= float32(np.prod(grid.spacing[used] / self.box.spacing[used]))
        slopes *= (self.unit / grid.spacing).astype(float32)[:, None, None, None]
        weighted, block = weight * slopes, pyramid.block_of(nodes, grid)
        hessian = np.zeros((3, 3, *nodes.shape), float32)
        for a, b in zip(*np.tril_indices(used.sum()), strict=True):
            hessian[a, b] = hessian[b, a] = block_means(weighted[a] * slopes[b], block, nodes)
        return -weighted, hessian.reshape(3, 3, -1) * float32(block.prod())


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
