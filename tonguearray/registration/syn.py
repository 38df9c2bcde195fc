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
from tonguearray.registration.pyramid import Image, Level, gaussians, typical_size
from tonguearray.registration.similarity import FLOOR, Comparison

_DAMPING = float32(0.75)  # Levenberg's, over the mean Hessian, so that flat regions take small steps
_MOMENTUM = float32(0.65)
_LONGEST_STEP = float32(0.23)  # nodes, for each half-way map: too short to fold a cell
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

Plan = Sequence[tuple[Level, int]]


def schedule(ladder: Sequence[Level], effort: Sequence[float] = (1,)) -> Plan:
    """Return each level with its number of iterations, finest first.

    ``effort`` multiplies the usual number, with one factor for each rank. Its last serves all coarser ranks.
    """
    plan: list[tuple[Level, int]] = []
    for level in ladder:
        affordable = max(_EFFORT / math.sqrt(math.prod(level.voxels.shape)), 6 if plan else 3)
        usual = min(_TUNINGS[min(level.rank, 2)].iterations, affordable)
        plan.append((level, round(usual * effort[min(level.rank, len(effort) - 1)])))
    return plan


def deform(
    fixed: Image,
    moving: Image,
    matrix: np.ndarray,
    plan: Plan,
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
    """
    finest, active = plan[0][0], [(level, iterations) for level, iterations in plan if iterations]
    # Smoothing follows the field of view, so that finer voxels of the same anatomy are held as stiffly.
    width = smoothness * min(max(typical_size(finest.voxels) / _USUAL_SIZE, 0.25), 1.25) ** 0.75
    to_fixed = Field.zero((active or plan)[-1][0].nodes)
    to_moving = start or to_fixed
    for level, iterations in reversed(active):
        images = fixed.at(level.side), moving.at(level.side)
        halves = to_fixed.on(level.nodes), to_moving.on(level.nodes)
        after = base and base.on(level.nodes)
        pair = Comparison(level, metric, same_anatomy=same_anatomy or base is not None, floor=floor)
        to_fixed, to_moving = _descend(pair, images, matrix, after, halves, iterations, width)
    return to_fixed.inverted().then(to_moving).on(finest.nodes).unfolded()


def _descend(
    pair: Comparison,
    images: tuple[Image, Image],
    matrix: np.ndarray,
    base: Field | None,
    halves: tuple[Field, Field],
    iterations: int,
    width: float,
) -> tuple[Field, Field]:
    """Improve both half-way maps on one level, by smoothed Gauss-Newton steps with momentum."""
    level, nodes = pair.level, pair.level.nodes
    first, to_first = images[0].values[None], placement(images[0].grid, level.voxels, None, nodes)
    second, to_second = images[1].values[None], placement(images[1].grid, level.voxels, matrix, nodes)
    steps = [half.steps[None].copy() for half in halves]
    velocity, spare = np.zeros_like(steps[0]), np.empty_like(steps[0])
    fluid, elastic, rate = _filters(level, width)
    signs = float32(-1), float32(1)
    settings = _DAMPING, rate, _MOMENTUM, _LONGEST_STEP, np.ones(3, float32)
    for _ in range(iterations):
        if base:
            fields.compose(steps[1], signs[1], base.steps[None], spare)
        warp.warp(first, to_first, steps[0], level.block, pair.first[None])
        warp.warp(second, to_second, spare if base else steps[1], level.block, pair.second[None])
        pair.similarity()
        forces = pair.forces()
        filters.smooth(forces, *fluid)
        fields.advance(forces, *settings, velocity)
        for side in (0, 1):
            fields.compose(velocity, signs[side], steps[side], spare)
            steps[side], spare = spare, steps[side]
            filters.smooth(steps[side][0], *elastic)
    return Field(steps[0][0], nodes), Field(steps[1][0], nodes)


@lru_cache(maxsize=64)
def _filters(level: Level, width: float) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return the taps that smooth each step and the whole field, and the size of a half-way map's step."""
    tuning, nodes = _TUNINGS[min(level.rank, 2)], level.nodes
    elastic = []
    for taps, side in zip(gaussians(nodes, tuning.elastic * width), nodes.spacing, strict=True):
        if taps.size > 1:
            # Penalising bending removes ripples while it leaves smooth motion whole, as a Gaussian does not.
            bend = min(0.8 * (width * level.side * 2 / side) ** 4, 1) / 16
            stiffener = [-bend, 4 * bend, 1 - 6 * bend, 4 * bend, -bend]
            taps = np.convolve(np.concatenate([taps[:0:-1], taps]), stiffener)[taps.size + 1 :]
        elastic.append(taps.astype(float32))
    elastic[0] *= 1 - tuning.shrink
    # Across thick slices the images are too coarsely sampled to be followed as closely.
    rate = tuning.rate / 2 / level.block * level.metric**0.75
    return gaussians(nodes, tuning.fluid * width), elastic, rate.astype(float32)
