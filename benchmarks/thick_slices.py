"""Cutting a volume into the stacks that a scanner would record, and scoring what is made of them.

All of it is SciPy's, and shares no code with the reconstruction.
"""

import numpy as np
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from tonguearray.grid import AXES, Grid, grid_of, on_grid, scaling

THICKNESS = 6.0


def cut(
    truth: xr.DataArray,
    *,
    noise: float = 0.03,
    distortion: tuple[float, ...] = (0, 0, 0),
    gains: tuple[float, ...] = (1, 1.3, 0.8),
    banding: float = 0.0,
    gap: float = 0.0,
    square: bool = False,
    seed: int = 0,
) -> list[xr.Dataset]:
    """Sagittal, coronal and axial stacks of 6 mm slices.

    ``noise`` is an SD as a share of tissue's intensity, ``distortion`` each stack's RMS displacement in mm,
    and ``banding`` the SD of a gain for each slice. The profile is Gaussian unless ``square``.
    """
    rng, grid = np.random.default_rng(seed), grid_of(truth)
    values, spacing = truth.values, grid.spacing[::-1]
    level = values[values > 0.1 * np.percentile(values, 99)].mean()
    stacks = []
    for axis, gain, rms in zip((2, 1, 0), gains, distortion, strict=True):
        field = ndimage.gaussian_filter(rng.normal(size=(3, *values.shape)), (0, *18 / spacing), mode="wrap")
        field *= rms / np.sqrt(3 * np.mean(field**2)) / spacing[:, None, None, None]
        warped = (
            ndimage.map_coordinates(values, np.indices(values.shape) + field, mode="nearest")
            if rms
            else values
        )
        centres = np.arange(1, values.shape[axis] - 1, (THICKNESS + gap) / spacing[axis])
        away = np.abs(np.arange(values.shape[axis]) - centres[:, None]) * spacing[axis]
        profile = (
            np.clip((THICKNESS / 2 - away) / spacing[axis] + 0.5, 0, 1)
            if square
            else 0.5 ** (2 * away / THICKNESS) ** 2
        )
        profile *= (1 + banding * rng.normal(size=(len(centres), 1))) / profile.sum(axis=1, keepdims=True)
        slices = np.moveaxis(np.tensordot(profile, warped, (1, axis)), 0, axis)
        slices = gain * (slices + noise * level * rng.normal(size=slices.shape))
        across = np.arange(3) == 2 - axis
        affine = grid.affine @ scaling(np.where(across, centres[1] - centres[0], 1), across)
        stacks.append(as_cine(on_grid(slices.astype(np.float32), Grid(slices.shape, affine))))
    return stacks


def as_cine(volume: xr.DataArray, thickness: float = THICKNESS) -> xr.Dataset:
    """A cine dataset of one subject and one frame."""
    return xr.Dataset(
        {
            "image": (("subject", "frame", *AXES), volume.values[None, None]),
            "affine": (("subject", "row", "column"), grid_of(volume).affine[None]),
            "extent": (("subject", "axis"), [volume.shape]),
            "length": ("subject", [1]),
            "slice_thickness": ("subject", [thickness]),
        },
        coords={"subject": np.array(["A"], object), "frame": [0], "time": (("subject", "frame"), [[0.0]])}
        | {axis: np.arange(size) for axis, size in zip(AXES, volume.shape, strict=True)},
        attrs={"kind": "cine"},
    )


def sample(cine: xr.Dataset, points: np.ndarray, frame: int = 0, mode: str = "nearest") -> np.ndarray:
    """The first subject's image at ``(..., 3)`` LPS points, by linear interpolation."""
    volume = ta.volume(cine.isel(subject=0, frame=frame))
    index = np.moveaxis(grid_of(volume).to_index(points), -1, 0)[::-1]
    return ndimage.map_coordinates(volume.values, index, order=1, mode=mode, cval=np.nan)


def psnr(values: np.ndarray, truth: np.ndarray) -> float:
    """Peak signal-to-noise ratio in dB, after the one gain that suits ``values`` best."""
    values, truth = values.ravel().astype(float), truth.ravel()
    error = values * (values @ truth) / (values @ values) - truth
    return float(10 * np.log10(truth.max() ** 2 / np.mean(error**2)))


def gain_over_mean(
    result: xr.Dataset, stacks: list[xr.Dataset], truth: xr.DataArray, frame: int = 0
) -> float:
    """By how many dB the result beats the mean of the interpolated stacks, three voxels in from the edge."""
    inner = np.s_[3:-3, 3:-3, 3:-3]
    points, values = grid_of(truth).points()[inner], truth.values[inner]
    mean = np.mean([sample(stack, points, frame) for stack in stacks], axis=0)
    return psnr(sample(result, points, frame), values) - psnr(mean, values)
