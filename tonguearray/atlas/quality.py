"""The two measures of an atlas's sharpness (Woo et al., Table 2). Better alignment raises both."""

import numpy as np
import xarray as xr

from tonguearray.grid import Grid, grid_of, voxels


def sharpness(volume: xr.DataArray) -> tuple[float, float]:
    """Return intensity variance and gradient energy. Both rise with better alignment.

    Parameters
    ----------
    volume
        One ``(z, y, x)`` image. An atlas already holds both figures for every frame.

    Returns
    -------
    intensity_variance : float
        M1: the variance of the intensities over their squared mean.
    gradient_energy : float
        M2: the mean squared difference between neighbours per mm², summed over the axes, over the same.

    Examples
    --------
    >>> variance, energy = ta.atlas.sharpness(ta.phantom.Speaker(shape=(24, 24, 1)).image(0))
    >>> variance > 0.1
    True
    """
    variance, energy = sharpness_of(voxels(volume)[None], grid_of(volume))[0].tolist()
    return variance, energy


def sharpness_of(stack: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the ``(frame, 2)`` `sharpness` of a stack of plain voxels."""

    def mean(some: np.ndarray) -> np.ndarray:
        seen = np.isfinite(some)
        count = np.count_nonzero(seen, axis=(1, 2, 3))
        return np.where(seen, some, 0).sum(axis=(1, 2, 3), dtype=float) / np.maximum(count, 1)

    level = mean(stack)
    relative = stack / np.where(level == 0, np.nan, level).astype(np.float32)[:, None, None, None]
    energy = sum(
        mean(np.diff(relative, axis=axis) ** 2) / side**2 for axis, side in enumerate(grid.spacing[::-1], 1)
    )
    return np.where(level[:, None] == 0, np.nan, np.c_[mean((relative - 1) ** 2), energy])
