"""Images made ready for the kernels, and the ladder of grids on which they are compared.

Every size here is relative to the finest voxel side, so scaling all spacings changes nothing.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from tonguearray.grid import Grid, transposed
from tonguearray.registration.kernels import filters

_COARSEST = 14  # voxels along a typical side of the coarsest level
_FINE = 60  # voxels along a typical side, from which on a level shows the anatomy's detail
_THIN = 16
_STACK_BYTES = 512 << 10  # frames that are worked on together still fit the processor's cache


@lru_cache(maxsize=256)
def finest_side(grid: Grid) -> float:
    """Return the smallest spacing, in mm, along an axis with more than one voxel."""
    return float(grid.spacing[grid.size > 1].min())


@lru_cache(maxsize=256)
def typical_size(grid: Grid) -> float:
    """Return the width of the field of view, averaged over the axes, in units of `finest_side`."""
    return float(np.exp(np.log((grid.size * grid.spacing)[grid.size > 1]).mean()) / finest_side(grid))


@lru_cache(maxsize=256)  # a movie asks the same of every frame
def grid_at(grid: Grid, side: float) -> Grid:
    """Return the grid of an image that is averaged down to voxels of about ``side`` mm.

    Each axis is coarsened by a power of two, and a thin one keeps three voxels.
    """
    halvings = np.minimum(np.floor(np.log2(side / grid.spacing) + 0.5), np.floor(np.log2(grid.size / 2.5)))
    return grid.coarsened(2 ** halvings.clip(0).astype(int))


@lru_cache(maxsize=256)
def block_of(nodes: Grid, voxels: Grid) -> np.ndarray:
    """Return how many voxels along x, y and z make up one of a coarser grid."""
    return np.rint(nodes.spacing / voxels.spacing).astype(np.int64)


@lru_cache(maxsize=64)
def working_order(grid: Grid) -> tuple[int, ...]:
    """Return the kernels' order of array axes. They are quick on wide planes, so a thin axis goes first."""
    thinnest = int(np.argmin(grid.shape))
    first = thinnest if grid.shape[thinnest] < _THIN else 0
    return (first, *(axis for axis in range(3) if axis != first))


@lru_cache(maxsize=64)
def working_grid(grid: Grid) -> Grid:
    """Return the same voxels in `working_order`."""
    return transposed(grid, working_order(grid))


@lru_cache(maxsize=256)
def gaussian(sigma: float) -> np.ndarray:
    """Return the weights of a Gaussian for `filters.smooth`, with ``sigma`` in voxels."""
    if sigma < 0.6:  # a sampled bell this narrow has too little variance
        return np.array([1 - sigma**2, sigma**2 / 2] if sigma > 0.05 else [1], np.float32)
    taps = np.exp(-0.5 * (np.arange(int(2.5 * sigma + 0.5) + 1) / sigma) ** 2)
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)


def gaussians(grid: Grid, sigma: ArrayLike) -> list[np.ndarray]:
    """Return the weights of a Gaussian along x, y and z, with ``sigma`` in mm."""
    return [gaussian(along) for along in np.divide(sigma, grid.spacing) * (grid.size > 1)]


def blur(values: np.ndarray, grid: Grid, sigma: ArrayLike) -> np.ndarray:
    """Return a float32 copy of ``(..., z, y, x)`` values, smoothed by a Gaussian. The edges repeat.

    ``sigma`` is its SD in mm: one number, or one for each of the grid's x, y and z. NaN stays NaN, and
    neither spreads nor darkens its surroundings (normalised convolution).
    """
    result, taps = np.array(values, np.float32, order="C"), gaussians(grid, sigma)
    if not (gaps := np.isnan(result)).any():
        filters.smooth(stacked(result), *taps)
        return result
    both = np.stack([np.where(gaps, 0, result), ~gaps], dtype=np.float32)
    filters.smooth(stacked(both), *taps)
    both[1][gaps] = np.nan
    return both[0] / both[1]


def intensity_range(values: np.ndarray) -> tuple[float, float]:
    """Return the dark and bright ends of the intensities, outliers aside. They are equal if it is blank."""
    sample = values.reshape(-1)[:: values.size // 20_000 | 1]
    if (sample := np.sort(sample[np.isfinite(sample)])).size:  # np.percentile takes several times as long
        dark, bright = np.interp(np.array([0.01, 0.99]) * (sample.size - 1), np.arange(sample.size), sample)
        if bright > dark:
            return float(dark), float(bright)
    some = values[np.isfinite(values)]  # a small object may not show in the percentiles
    return (float(some.min()), float(some.max())) if some.size else (0.0, 0.0)


def per_stack(shape: tuple[int, ...]) -> int:
    """Return how many frames of this shape are best handed to a kernel together."""
    return max(_STACK_BYTES // (4 * math.prod(shape)), 1)


def runs_of(count: int, most: int) -> list[slice]:
    """Split ``count`` items into the fewest runs of at most ``most``, all but the last of one length."""
    step = -(-count // -(-count // most)) if count else 1
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def stacked(array: np.ndarray, dims: int = 3) -> np.ndarray:
    """Return a view with one axis before the last ``dims``, as the kernels take it."""
    return array.reshape(-1, *array.shape[-dims:])


def block_means(values: np.ndarray, block: np.ndarray, onto: Grid) -> np.ndarray:
    """Return the means of the measured ``(..., z, y, x)`` values in the blocks that make up ``onto``."""
    means = np.empty((*values.shape[:-3], *onto.shape), np.float32)
    filters.block_means(stacked(values), block, stacked(means))
    return means


@dataclass(frozen=True, eq=False)
class Image:
    """Contiguous float32 voxels, with NaN for gaps, on a grid in working order.

    With one more axis in front it is a stack of frames, which can be indexed.
    """

    values: np.ndarray
    grid: Grid
    _coarser: dict[tuple[int, ...], "Image"] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(values: np.ndarray, grid: Grid) -> "Image":
        """Make an image from ``(z, y, x)`` voxels of any type, and put its axes in working order."""
        turned = values.transpose(working_order(grid))
        return Image(np.require(turned, np.float32, ["C", "W"]), working_grid(grid))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, frames: int | slice | np.ndarray) -> "Image":
        return Image(self.values[frames], self.grid, {key: own[frames] for key, own in self._coarser.items()})

    def normalised(self) -> "Image":
        """Return the image with its intensities scaled from 0 to 1, which the solver expects."""
        dark, bright = intensity_range(self.values)
        return Image((self.values - np.float32(dark)) / np.float32(bright - dark or 1), self.grid)

    def at(self, side: float) -> "Image":
        """Return the image averaged down to voxels of about ``side`` mm."""
        grid = grid_at(self.grid, side)
        if grid.shape == self.grid.shape:
            return self
        if grid.shape not in self._coarser:
            finer = self.at(side / 2)
            self._coarser[grid.shape] = Image(
                block_means(finer.values, block_of(grid, finer.grid), grid), grid
            )
        return self._coarser[grid.shape]


@dataclass(frozen=True, eq=False)
class Level:
    """One level of detail: voxels of about ``side`` mm, in blocks that share a node of the field.

    ``rank`` is 0 for levels that show the anatomy's detail, and counts up through the coarser ones.
    """

    rank: int
    side: float
    voxels: Grid
    nodes: Grid
    block: np.ndarray

    @cached_property
    def metric(self) -> np.ndarray:
        """1 / spacing² along x, y and z, relative to the finest side."""
        return ((finest_side(self.voxels) / self.voxels.spacing) ** 2).astype(np.float32)

    def window(self, same_anatomy: bool) -> list[np.ndarray]:
        """Return the weights of the blocks that make up a window of local correlation.

        To tell one person's anatomy from another's, a single slice needs as many voxels in it as a volume
        has. Its coarse levels are too small for that, and motion is followed better by a narrow one.
        """
        reach = 3 if self.voxels.shape[0] == 1 and self.rank == 0 and not same_anatomy else 1
        box, alone = np.full(reach + 1, 1 / (2 * reach + 1), np.float32), np.ones(1, np.float32)
        return [box if size > 1 else alone for size in self.nodes.size]


@lru_cache(maxsize=32)
def levels(grid: Grid) -> list[Level]:
    """Return a working grid's levels, finest first. Each one's nodes are the next one's voxels."""
    ladder: list[Level] = []
    side, voxels = finest_side(grid), grid
    while True:
        nodes = grid_at(grid, 2 * side)
        block = block_of(nodes, voxels)
        whole_blocks = tuple(int(n) for n in nodes.shape * block[::-1])
        rank = ladder[-1].rank + 1 if ladder and typical_size(voxels) < _FINE else 0
        ladder.append(Level(rank, side, Grid(whole_blocks, voxels.affine), nodes, block))
        side, voxels = 2 * side, nodes
        if np.sqrt(np.sort(nodes.size)[1:].prod()) < _COARSEST or block.max() == 1:
            return ladder
