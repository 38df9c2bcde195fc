"""What a whole movie tells about each voxel: how bright air and tissue are there, and whether it changes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from tonguearray.grid import Grid
from tonguearray.registration.kernels import filters
from tonguearray.registration.pyramid import finest_side, gaussians

TISSUE = 0.45  # the fullness above which a voxel is taken for tissue, whoever traces it
_AIR = 0.25  # and that below which it is plainly air
_UNIT = 2.7  # mm. Widths below are in this unit, or in voxels where those are larger
_SHADING, _NOISE_WINDOW = 3.0, 13
_DENOISING = 0.35  # voxels
_EXTREMES = (8, 92)  # percentiles over time that stand for a voxel at its darkest and at its brightest
_LEAST_CONTRAST = 0.12  # of bright tissue, so that the noise far from any tissue is not stretched


@dataclass(frozen=True, eq=False)
class Scene:
    """Statistics of one movie. Each is a volume on ``grid``, which is in the kernels' working order.

    Attributes
    ----------
    air, contrast
        The intensity of air, and how much brighter the nearby tissue is. Both follow the coil's shading.
    usual, darkest
        A voxel's mean and low `fullness` over time.
    change
        The SD over time of its fullness, once that is limited to the range between air and tissue.
    activity
        The SD over time of its intensity, in multiples of `noise`.
    noise
        The SD over time of the quiet voxels nearby, in units of fullness.
    """

    grid: Grid
    air: np.ndarray
    contrast: np.ndarray
    usual: np.ndarray
    darkest: np.ndarray
    change: np.ndarray
    activity: np.ndarray
    noise: np.ndarray

    @staticmethod
    def of(frames: np.ndarray, grid: Grid) -> "Scene":
        """Learn the scene from ``(frame, z, y, x)`` intensities that are spread over the movie."""
        frames = smoothed(_without_gaps(frames), grid, _DENOISING)
        frames -= min(frames.min(), 0)
        ordered = np.sort(frames, axis=0)
        low, high = (ordered[round(share / 100 * (len(frames) - 1))] for share in _EXTREMES)
        bright = np.percentile(high, 90) or high.max() or 1
        width = _SHADING * unit(grid)
        tissue = local_mean(high, high / bright + 0.01, grid, width)
        air = local_mean(low, (bright / (low + 0.05 * tissue + 0.01 * bright)) ** 2, grid, 1.5 * width)
        contrast = np.maximum(tissue - air, np.float32(_LEAST_CONTRAST * bright))
        spread = frames.std(axis=0)
        noise = np.maximum(_quiet_level(spread, grid) / contrast, 0.01)
        fullness = (frames - air) / contrast
        usual, change = fullness.clip(0, 1).mean(axis=0), fullness.clip(0, 0.8).std(axis=0)
        return Scene(
            grid, air, contrast, usual, (low - air) / contrast, change, spread / contrast / noise, noise
        )

    @cached_property
    def always_tissue(self) -> np.ndarray:
        """Where no air ever comes near."""
        return (self.darkest > TISSUE) & (ndimage.minimum_filter(self.darkest, 3) > _AIR)

    @cached_property
    def near_motion(self) -> np.ndarray:
        """Where tissue may move unseen, because something within a few centimetres plainly does."""
        return smoothed(self.activity > 2.5, self.grid, 5 * unit(self.grid)) > 0.02

    def fullness(self, image: np.ndarray) -> np.ndarray:
        """Return a frame on a scale from 0 for air to about 1 for tissue, whatever the shading."""
        image = np.where(np.isnan(image), self.air + self.usual * self.contrast, image)
        return (smoothed(image, self.grid, _DENOISING) - self.air) / self.contrast


def unit(grid: Grid) -> float:
    """Return how many of the finest voxel sides make the unit in which anatomy is measured here."""
    return float(np.clip(_UNIT / finest_side(grid), 1, 6))


def smoothed(values: np.ndarray, grid: Grid, width: float) -> np.ndarray:
    """Blur a volume, or each of several, by a Gaussian whose SD is ``width`` finest voxel sides.

    A gap spreads to its surroundings, so that a fit beside it is not trusted.
    """
    result = np.array(values, np.float32, order="C")
    filters.smooth(result.reshape(-1, *grid.shape), *gaussians(grid, width))
    return result


def local_mean(values: np.ndarray, weights: np.ndarray, grid: Grid, width: float) -> np.ndarray:
    """Return the weighted mean of the values around each voxel."""
    total, weight = smoothed(np.array([values * weights, weights]), grid, width)
    return total / np.maximum(weight, 1e-12)


def _without_gaps(frames: np.ndarray) -> np.ndarray:
    """Give a voxel that is not measured its mean over the other frames, or else 0."""
    seen = np.isfinite(frames)
    return np.where(seen, frames, np.nansum(frames, axis=0) / np.maximum(seen.sum(axis=0), 1))


def _quiet_level(spread: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the lower quartile around each voxel. Moving edges fill too little of a window to raise it."""
    window = _NOISE_WINDOW * unit(grid) * finest_side(grid) / grid.spacing[::-1]
    strides = np.maximum(window // 6, 1).astype(int)
    coarse = spread[tuple(slice(None, None, stride) for stride in strides)]
    size = np.minimum(window // strides, coarse.shape).astype(int) | 1
    quiet = ndimage.percentile_filter(coarse, 25, size)
    nearest = np.ix_(*(np.arange(n) // stride for n, stride in zip(spread.shape, strides, strict=True)))
    return smoothed(quiet[nearest], grid, 2 * unit(grid))
