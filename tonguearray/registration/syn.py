"""Symmetric diffeomorphic registration (Woo et al., eq. 3-5)."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from tonguearray.registration.field import Field, placement
from tonguearray.registration.kernels import fields, filters, warp
from tonguearray.registration.pyramid import Image, Level, gaussians
from tonguearray.registration.similarity import Comparison

P = dict(
    fluid=1.5,
    elastic=0.3,
    rate=3.0,
    damping=0.5,
    momentum=0.6,
    limit=0.25,
    effort=5000.0,
    most=30,
    coarse=1.0,
)


def schedule(ladder: Sequence[Level]) -> list[tuple[Level, int]]:
    """Iterations for each level, finest first. A level of few voxels affords more of them."""
    return [
        (level, int(np.clip(P["effort"] / np.sqrt(np.prod(level.voxels.shape)), 3, P["most"])))
        for level in ladder
    ]


def deform(
    fixed: Image,
    moving: Image,
    matrix: np.ndarray,
    plan: Sequence[tuple[Level, int]],
    *,
    start: Field | None = None,
    metric: str = "cc",
    smoothness: float = 1.0,
) -> tuple[Field, float]:
    """Find the field with ``moving(matrix @ field(p)) ≈ fixed(p)``, and the similarity that it reaches.

    Both images are drawn towards a space half-way between them, by equal and opposite steps. So no map
    is inverted until the end. ``plan`` is iterations for each level, finest first.
    """
    to_fixed = Field.zero(plan[-1][0].nodes)
    to_moving = to_fixed if start is None else start
    for level, iterations in reversed(plan):
        images = fixed.at(level.side), moving.at(level.side)
        halves = to_fixed.on(level.nodes), to_moving.on(level.nodes)
        to_fixed, to_moving, similarity = _descend(
            Comparison(level, metric), images, matrix, halves, iterations, smoothness
        )
    return to_fixed.inverted().then(to_moving).unfolded(), similarity


def _descend(
    pair: Comparison,
    images: tuple[Image, Image],
    matrix: np.ndarray,
    halves: tuple[Field, Field],
    iterations: int,
    smoothness: float,
) -> tuple[Field, Field, float]:
    """Improve both half-way maps on one level, by smoothed Gauss-Newton steps with momentum."""
    level, nodes = pair.level, pair.level.nodes
    places = [
        placement(image.grid, level.voxels, m, nodes) for image, m in zip(images, (None, matrix), strict=True)
    ]
    steps = [half.steps.copy() for half in halves]
    velocity, spare = np.zeros_like(steps[0]), np.empty_like(steps[0])
    fluid, elastic = gaussians(nodes, P["fluid"] * smoothness), gaussians(nodes, P["elastic"] * smoothness)
    rate = (P["rate"] / 2 / level.block).astype(float32)
    signs = float32(-1), float32(1)
    settings = float32(P["damping"]), rate, float32(P["momentum"]), float32(P["limit"])
    for _ in range(iterations):
        for side, out in enumerate((pair.first, pair.second)):
            warp.warp(images[side].values, places[side][0], steps[side], places[side][1], level.block, out)
        similarity = pair.similarity()
        forces = pair.forces()
        filters.smooth(forces, *fluid)
        fields.advance(forces, *settings, velocity)
        for side in (0, 1):
            fields.compose(velocity, signs[side], steps[side], spare)
            steps[side], spare = spare, steps[side]
            filters.smooth(steps[side], *elastic)
    return Field(steps[0], nodes), Field(steps[1], nodes), similarity
