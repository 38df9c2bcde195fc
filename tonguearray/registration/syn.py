"""Greedy symmetric diffeomorphic registration (SyN; Woo et al., eq. 3-5).

It maximises ``similarity(fixed ∘ φ1, moving ∘ φ2)`` over two half-way maps, after Avants et al., "Symmetric
diffeomorphic image registration with cross-correlation". Each step is the gradient over a scalar Gauss-Newton
Hessian. Smoothing the step (fluid) and the whole field (elastic) regularises it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy import float32

from tonguearray.registration.field import Field, placement
from tonguearray.registration.kernels import fields, filters, warp
from tonguearray.registration.pyramid import Image, Level, finest_side, gaussians, levels, typical_size
from tonguearray.registration.similarity import FLOOR, Comparison

_EFFORT = 4000  # iterations times the square root of a level's voxels


@dataclass(frozen=True)
class _Tuning:
    """The solver's settings on one level. Widths are in nodes, for an image `_USUAL_SIZE` voxels across."""

    iterations: int
    rate: float  # multiples of the Gauss-Newton step, which noise and the aperture problem make too short
    fluid: float  # width of the Gaussian on each step
    elastic: float  # width of the Gaussian on the whole field after each step
    shrink: float  # share of the field given up at each step, so that unmatched regions do not wander


# By rank; the last serves all coarser levels. Those see too little to be trusted with bold steps.
_TUNINGS = [
    _Tuning(20, 6.5, 2.3, 0.45, 0),
    _Tuning(14, 5.0, 2.0, 0.23, 0.02),
    _Tuning(9, 2.2, 2.0, 0.38, 0.035),
]
_USUAL_SIZE = 84


def deform(
    fixed: Image,
    moving: Image,
    matrix: np.ndarray,
    effort: Sequence[float] = (1,),
    *,
    start: Field | None = None,
    base: Field | None = None,
    metric: str = "cc",
    smoothness: float = 1.0,
    same_anatomy: bool = False,
    floor: float = FLOOR,
) -> Field:
    """Find the field with ``moving(matrix @ base(field(p))) ≈ fixed(p)``, on the finest level's nodes.

    Both images are drawn towards a space half-way between them, by equal and opposite steps. So no map
    is inverted until the end. ``same_anatomy`` says that only motion is left, as it is after a ``base``.
    ``effort`` multiplies the usual iterations, by a factor for each rank. Its last serves all coarser ranks.
    """
    ladder, halves = levels(fixed.grid), None
    # Smoothing follows the field of view, so that finer voxels of the same anatomy are held as stiffly.
    width = smoothness * min(max(typical_size(ladder[0].voxels) / _USUAL_SIZE, 0.25), 1.25) ** 0.75
    for level in reversed(ladder):
        affordable = max(_EFFORT / math.sqrt(math.prod(level.voxels.shape)), 3 if level is ladder[0] else 6)
        usual = min(_TUNINGS[min(level.rank, 2)].iterations, affordable)
        if iterations := round(usual * effort[min(level.rank, len(effort) - 1)]):
            rest, after = Field.zero(level.nodes), base and base.on(level.nodes)
            steps = [half.on(level.nodes).steps[None].copy() for half in halves or (rest, start or rest)]
            pair = Comparison(level, metric, same_anatomy=same_anatomy or base is not None, floor=floor)
            halves = _descend(pair, fixed, moving, matrix, after, steps, iterations, width)
    found = halves[0].inverted().then(halves[1]) if halves else start or Field.zero(ladder[0].nodes)
    return found.on(ladder[0].nodes).unfolded()


def _descend(
    pair: Comparison,
    fixed: Image,
    moving: Image,
    matrix: np.ndarray,
    base: Field | None,
    steps: list[np.ndarray],
    iterations: int,
    width: float,
) -> list[Field]:
    """Improve the steps of both half-way maps on one level, by smoothed Gauss-Newton steps with momentum."""
    level, nodes = pair.level, pair.level.nodes
    first, second = fixed.at(level.side), moving.at(level.side)
    to_first = placement(first.grid, level.voxels, None, nodes)
    to_second = placement(second.grid, level.voxels, matrix, nodes)
    velocity, spare, gain = np.zeros_like(steps[0]), np.empty_like(steps[0]), np.ones(3, float32)
    fluid, elastic, rate = _filters(level, width)
    signs = float32(-1), float32(1)
    for _ in range(iterations):
        if base:
            warp.compose(steps[1], signs[1], base.steps[None], spare)
        warp.warp(first.values[None], to_first, steps[0], level.block, pair.first[None])
        warp.warp(second.values[None], to_second, spare if base else steps[1], level.block, pair.second[None])
        pair.similarity()
        forces = pair.forces()
        filters.smooth(forces, *fluid)
        fields.advance(forces, rate, gain, velocity)
        for side in (0, 1):
            warp.compose(velocity, signs[side], steps[side], spare)
            steps[side], spare = spare, steps[side]
            filters.smooth(steps[side][0], *elastic)
    return [Field(half[0], nodes) for half in steps]


@lru_cache(maxsize=64)
def _filters(level: Level, width: float) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return the taps that smooth each step and the whole field, and the size of a half-way map's step."""
    tuning, nodes = _TUNINGS[min(level.rank, 2)], level.nodes
    elastic, unit = [], width * finest_side(nodes)
    for taps, side in zip(gaussians(nodes, tuning.elastic * unit), nodes.spacing, strict=True):
        if taps.size > 1:
            # Penalising bending removes ripples while it leaves smooth motion whole, as a Gaussian does not.
            bend = min(0.8 * (width * level.side * 2 / side) ** 4, 1) / 16
            stiffener = [-bend, 4 * bend, 1 - 6 * bend, 4 * bend, -bend]
            taps = np.convolve(np.concatenate([taps[:0:-1], taps]), stiffener)[taps.size + 1 :]
        elastic.append(taps.astype(float32))
    elastic[0] *= 1 - tuning.shrink
    # Across thick slices the images are too coarsely sampled to be followed as closely.
    rate = tuning.rate / 2 / level.block * level.metric**0.75
    return gaussians(nodes, tuning.fluid * unit), elastic, rate.astype(float32)
