"""Geometric distortion between stacks: found by registration, then refined against the slice model.

A warp is a sum of cosines. It minimises the stack's squared residual, in SDs of the noise, plus a Gaussian
prior on the amplitudes, whose strength maximises the evidence (MacKay, "Bayesian interpolation").
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import xarray as xr
from numpy import float32

from tonguearray.cine.superres.scanner import FWHM, SHORTEST_WAVE, Stack, separable, volume_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid, on_grid
from tonguearray.linear import conjugate_gradients
from tonguearray.registration import Transform, register
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import blur

_CORRELATION_LENGTH = 8.0  # mm: the prior's power falls off for waves shorter than 2π times this
_IDENTITY = Transform(())


def no_warp(stack: Stack) -> np.ndarray:
    """Return the cosines' amplitudes for a stack that is not distorted."""
    return np.zeros((3, *map(len, stack.waves())), float32)


def as_transform(stack: Stack, warp: np.ndarray) -> Transform:
    """Return the map from LPS points of the stack to those of the volume."""
    if not warp.any():
        return _IDENTITY
    factors = np.maximum(np.rint(SHORTEST_WAVE / 6 / stack.grid.spacing), 1)
    nodes = stack.grid.coarsened(factors)
    lines = [
        (np.arange(n) + 0.5) * factor - 0.5 for n, factor in zip(nodes.shape, factors[::-1], strict=True)
    ]
    return Transform((Field.from_mm(separable(stack.cosines(lines), warp), nodes).unfolded(),))


def resampled(
    values: np.ndarray, stack: Stack, grid: Grid, warp: np.ndarray | None = None, *, labels: bool = False
) -> np.ndarray:
    """Resample a stack's values onto another grid, moved by its warp."""
    back = _IDENTITY
    if warp is not None and warp.any():  # inverted only at nodes, which is far cheaper than at each voxel
        nodes = grid.coarsened(3)
        moved = as_transform(stack, warp).inverse.map_points(nodes.points()) - nodes.points()
        back = Transform((Field.from_mm(np.moveaxis(moved, -1, 0), nodes), np.eye(4)))
    return back.sampler(grid, labels=labels)(values, stack.grid)


def registered(stacks: Sequence[Stack], images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Register each stack to the first. Both are blurred by the other's slices, so that they look alike."""
    warps = [no_warp(stacks[0])]
    for stack, image in zip(stacks[1:], images[1:], strict=True):
        fixed, moving = _blurred(stack, image, stacks[0]), _blurred(stacks[0], images[0], stack)
        try:
            warps.append(_fitted(stack, [register(fixed, moving, affine=False, smoothness=1.3)]))
        except InputError:  # too small, or they do not meet: refinement starts from the headers
            warps.append(no_warp(stack))
    return warps


def _blurred(stack: Stack, image: np.ndarray, other: Stack) -> xr.DataArray:
    grid = volume_grid([stack], max(0.6 * stack.thickness, 0.6 * other.thickness, stack.grid.spacing.min()))
    # Interpolation between the other's slices blurs too.
    width = np.hypot(other.thickness / FWHM, other.grid.spacing[2 - other.across] / 6**0.5)
    sigma = np.hypot(
        width * other.normal @ stack.grid.affine[:3, :3] / stack.grid.spacing, grid.spacing[0] / 3
    )
    smooth = blur(image, stack.grid, sigma * (np.arange(3) != 2 - stack.across))
    return on_grid(resampled(smooth, stack, grid), grid)


def refined(stack: Stack, warp: np.ndarray, slopes: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Improve a warp by a Gauss-Newton step. The slopes per mm and the residual are in SDs of the noise."""
    forward = stack.cosines()
    backward = [np.ascontiguousarray(matrix.T) for matrix in forward]
    information = np.einsum("izyx,izyx->i", slopes, slopes)[:, None, None, None] + float32(1e-6)
    descent = separable(backward, slopes * residual)
    prior = _prior(stack, warp + descent / information, information)

    def product(direction: np.ndarray) -> np.ndarray:
        effect = np.einsum("izyx,izyx->zyx", slopes, separable(forward, direction))
        return separable(backward, slopes * effect) + prior * direction

    return warp + conjugate_gradients(
        product, descent - prior * warp, lambda left: left / (information + prior), iterations=8
    )


def _prior(stack: Stack, amplitudes: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return a penalty for each cosine that favours long waves, and shrinks a warp of mere noise to 0."""
    z, y, x = np.ix_(*stack.waves())
    roughness, scale = (1 + _CORRELATION_LENGTH**2 * (z**2 + y**2 + x**2)) ** 3, 1.0
    for _ in range(10):  # MacKay's fixed point
        trust = information / (information + scale * roughness)
        scale = min(trust.sum() / (np.sum((trust * amplitudes) ** 2 * roughness) + 1e-30), 1e9)
    return (scale * roughness).astype(float32)


def recentred(stacks: Sequence[Stack], warps: Sequence[np.ndarray], points: np.ndarray) -> list[np.ndarray]:
    """Turn warps to the first stack into warps to the geometry that is most likely the true one.

    What the other stacks' departures from a stack have in common, at ``points``, is that stack's own
    distortion (the three-cornered hat). The result follows the stacks with little, or else the mean of all.
    """
    if len(stacks) < 3 or not len(points):
        return list(warps)
    back = [as_transform(stack, warp).inverse for stack, warp in zip(stacks, warps, strict=True)]
    shapes = [_shape(one, points) for one in back]
    variances = np.zeros(len(stacks))
    for s, own in enumerate(shapes):
        departures = [shape - own for t, shape in enumerate(shapes) if t != s]
        variances[s] = np.mean([first @ second for first, second in combinations(departures, 2)])
    # In doubt the first is kept. In a small field of view, smooth fields have much in common by chance.
    chance = 0.7 * (12**3 / (points.std(axis=0).prod() + 1)) ** 0.5
    if variances[0] <= (0.55 + chance) * variances.mean():
        return list(warps)
    trusted = [one for one, own in zip(back, variances, strict=True) if own < 0.3 * variances.max()] or back
    return [
        _fitted(stack, [own.inverse.then(one) for one in trusted])
        for stack, own in zip(stacks, back, strict=True)
    ]


def _shape(transform: Transform, points: np.ndarray) -> np.ndarray:
    """Describe a map mostly by its local differences, which agree by chance less than its values do."""
    steps = SHORTEST_WAVE / 4 * np.eye(3)[:, None]
    ahead, behind = transform.map_points(points + steps), transform.map_points(points - steps)
    return np.concatenate([(ahead - behind).ravel(), ahead.mean(axis=0).ravel() / 4])


def _fitted(stack: Stack, maps: Sequence[Transform]) -> np.ndarray:
    """Return the amplitudes of the stack's cosines that give the mean of these maps."""
    counts = no_warp(stack).shape[1:]
    lines = [(np.arange(n) + 0.5) * size / n - 0.5 for n, size in zip(counts, stack.grid.shape, strict=True)]
    points = stack.grid.to_world(np.stack(np.meshgrid(*lines, indexing="ij")[::-1], axis=-1))
    moved = np.mean([one.map_points(points) for one in maps], axis=0) - points
    inverses = [matrix.T / len(matrix) for matrix in stack.cosines(lines)]
    return separable(inverses, np.moveaxis(moved, -1, 0).astype(float32))
