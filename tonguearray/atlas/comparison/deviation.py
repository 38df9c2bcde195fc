"""How far one speaker's motion is from a group's, at each place and time.

Anatomy shifts a speaker's displacement alike in all frames, so motion is what is left without the mean over
time. The group's leading patterns, such as speaking with more or less effort, are normal and are taken off
too. What remains is measured in the standard deviations that the group shows at that place and time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.grid import Grid
from tonguearray.registration.pyramid import block_means, block_of, blur
from tonguearray.registration.transform import Transform

_CELL, _BLUR = 6.5, 4.5  # mm: a cell's side, and the blur of motion
_BLUR_FRAMES = 0.7
_AIR = 0.12  # on an atlas's scale, on which the brightest tissue is about 1
_POOLED = 0.3  # a variance from few speakers is mixed this much with its mean over time, and then over all


def coarser(values: np.ndarray, grid: Grid, onto: Grid) -> np.ndarray:
    """Return the means of the measured ``(..., z, y, x)`` values in the blocks of a coarsened grid."""
    return block_means(np.require(values, float32, ["C", "W"]), block_of(onto, grid), onto)


def cells_of(nodes: Grid) -> Grid:
    """The grid on which motion is compared. Registration resolves nothing finer."""
    return nodes.coarsened(np.rint(_CELL / nodes.spacing).clip(1, (nodes.size // 8).clip(1)).astype(int))


def _blurred(values: np.ndarray, cells: Grid) -> np.ndarray:
    return blur(values, cells, np.clip(_BLUR, cells.spacing / 2, 4 * cells.spacing))


def change_of(images: np.ndarray, cells: Grid) -> np.ndarray:
    """Return how much an atlas's ``(frame, z, y, x)`` images change around each cell."""
    # The square root evens out the coil's gain, and the offset keeps it from magnifying the noise in air.
    return _blurred(np.sqrt(np.nan_to_num(images).clip(0) + _AIR).std(axis=0), cells)


@dataclass(frozen=True, eq=False)
class Region:
    """The cells that are compared, in an atlas with these voxels and nodes."""

    grid: Grid
    nodes: Grid
    inside: np.ndarray

    @cached_property
    def cells(self) -> Grid:
        """The grid of ``inside``."""
        return cells_of(self.nodes)

    def sampled(self, displacement: np.ndarray, measured: np.ndarray | None = None) -> np.ndarray:
        """Return displacements as ``(frame, component, cell)``; NaN where a node was not ``measured``."""
        values = _blurred(coarser(displacement, self.nodes, self.cells), self.cells)
        if measured is not None:
            np.copyto(values, np.nan, where=coarser(measured, self.nodes, self.cells)[:, None] < 1)
        return values[..., self.inside]

    def spread(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """``(..., cell)`` values on the whole grid of cells."""
        whole = np.full((*values.shape[:-1], *self.inside.shape), fill, float32)
        whole[..., self.inside] = values
        return whole

    def on_voxels(self, values: np.ndarray) -> np.ndarray:
        """``(cell,)`` values interpolated to the atlas's voxels; NaN where there is none."""
        sample, whole = Transform((np.eye(4),)).sampler(self.grid), self.spread(values)
        known = np.isfinite(whole)
        total, share = sample(np.where(known, whole, 0), self.cells), sample(known, self.cells)
        return total / np.where(share >= 0.5, share, float32("nan"))

    def steadied(self, variance: np.ndarray) -> np.ndarray:
        """A ``(frame, cell)`` variance that borrows from other frames and cells, and so is never near 0."""
        variance = variance + _POOLED * (variance.mean(axis=0) - variance)
        variance = _blurred(self.spread(variance), self.cells)[:, self.inside]
        return (variance + _POOLED * (variance.mean() - variance)).clip(1e-8)


def motion_of(values: np.ndarray) -> np.ndarray:
    """A speaker's ``(frame, component, cell)`` motion, from its `Region.sampled` displacements."""
    seen = np.isfinite(values)
    values = np.where(seen, values - _mean(values), 0)
    total, share = (
        ndimage.gaussian_filter1d(each, _BLUR_FRAMES, 0, output=float32, mode="nearest")
        for each in (values, seen * float32(1))
    )
    return total / np.where(seen, share, float32("nan"))


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the frames that were measured; NaN if fewer than half were."""
    count = np.isfinite(values).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(2 * count >= len(values), count, np.nan).astype(float32)


@dataclass(frozen=True, eq=False)
class Norm:
    """A group's ``(pattern, frame, component, cell)`` mean and patterns, and ``(frame, cell)`` variance."""

    motion: np.ndarray
    variance: np.ndarray

    def deviation(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A speaker's ``(frame, cell)`` deviation, and its root mean square over frames."""
        rest, patterns = motion - self.motion[0], self.motion[1:]
        seen = np.isfinite(rest)
        gram = np.einsum("pfcv,qfcv->pq", patterns * seen, patterns, dtype=float)
        along = np.einsum("pfcv,fcv->p", patterns, np.where(seen, rest, 0), dtype=float)
        # No more of a pattern passes for normal than normal speakers show.
        scores = (np.linalg.pinv(gram) @ along).clip(-3, 3).astype(float32)
        squares = np.square(rest - np.einsum("p,p...->...", scores, patterns)).sum(axis=1) / self.variance
        return np.sqrt(squares), np.sqrt(_mean(squares))
