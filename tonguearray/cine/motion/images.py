"""Small operations on a speaker's images. Lengths are in units of the field of view, never in mm."""

import numpy as np
from numpy import float32

from tonguearray.grid import Grid
from tonguearray.registration.pyramid import finest_side, grid_at, levels, typical_size

_UNITS_ACROSS = 68


def unit_of(grid: Grid) -> float:
    """Return the length in mm that settings are given in. It is about 3 mm for a view of the whole head."""
    return typical_size(grid) * finest_side(grid) / _UNITS_ACROSS


def sides_of(grid: Grid) -> list[float]:
    """Return the voxel sizes at which frames are compared, finest first. Finer ones would only add noise."""
    ladder = levels(grid)
    return [level.side for level in ladder[sum(level.rank == 0 for level in ladder) - 1 :]]


def affordable(grid: Grid, sides: list[float], most: int) -> list[float]:
    """Return those of the ``sides`` at which the grid has at ``most`` so many voxels, or else the last."""
    return [side for side in sides if grid_at(grid, side).size.prod() <= most] or sides[-1:]


def inner(shape: tuple[int, ...]) -> np.ndarray:
    """Return 0 on the rim of an image and 1 within.

    Scanners write counters into the outermost voxels, and tissue passes in and out of view there.
    """
    rims = [2 * (size > 16) for size in shape]
    return np.pad(np.ones(np.subtract(shape, 2 * np.array(rims)), float32), np.c_[rims, rims])


def slopes_of(values: np.ndarray) -> np.ndarray:
    """Return the change per voxel along x, y and z. It is 0 beside a gap."""
    slopes = np.zeros((3, *values.shape), float32)
    for axis in np.flatnonzero(np.array(values.shape) > 1):
        slopes[2 - axis] = np.gradient(values, axis=axis)
    slopes[np.isnan(slopes)] = 0
    return slopes


def mean_and_variance(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's mean and variance over the frames in which it was measured, or else NaN."""
    gaps = np.isnan(frames)
    known = np.where(gaps, 0, frames) if gaps.any() else frames
    count = np.subtract(len(frames), gaps.sum(axis=0, dtype=np.int32), dtype=float32)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = known.sum(axis=0) / count
        squares = np.einsum("f...,f...->...", known, known) - count * mean**2
        return mean, squares.clip(0) / np.maximum(count - 1, 1)
