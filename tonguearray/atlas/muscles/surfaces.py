"""Registering two tongues by their surfaces alone (Woo et al., section 3.4.2)."""

import numpy as np
import xarray as xr
from scipy import ndimage

from tonguearray.cine import midsagittal
from tonguearray.errors import InputError
from tonguearray.grid import Grid, grid_of, on_grid, scaling, voxels
from tonguearray.registration import Transform, register
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, blur, finest_side

_ACROSS = 56  # voxels along each side of the box in which the surfaces are compared
_BOX = 3.8  # that side, in radii of a ball as large as the tongue
_REACH = 0.2  # width of the step across the surface, in the same radii
_SMOOTHNESS = 2.0  # stiff, since the inside must follow the surface


def inside(mask: xr.DataArray) -> np.ndarray:
    """Return 1 where a mask has any label and 0 elsewhere, as ``(z, y, x)`` uint8."""
    return (np.nan_to_num(voxels(mask)) != 0).view(np.uint8)


def match_surfaces(fixed: xr.DataArray, moving: xr.DataArray) -> Transform:
    """Return the map from the tongue mask ``fixed`` to ``moving``. Their places, sizes and grids may differ.

    If only ``fixed`` is a single slice, it is matched to the midsagittal section of ``moving``.
    """
    flat = [min(grid_of(each).shape) == 1 for each in (fixed, moving)]
    if flat == [False, True]:
        raise InputError("The structural atlas is a single slice, but the atlas is a volume. Give a volume.")
    first, second = (_depth(inside(each), grid_of(each)) for each in (fixed, moving))
    if flat == [True, False]:
        plane = midsagittal.find_plane(second + 1)
        second = _depth(midsagittal.section(second.values, grid_of(second), plane)[..., None] > 0, plane)
    return register(first, second, metric="ssd", smoothness=_SMOOTHNESS)


def _depth(tongue: np.ndarray, native: Grid) -> xr.DataArray:
    """Return an image that rises smoothly from -1 outside the tongue to 1 inside, on a box around it."""
    mask = Image.of(tongue, native)
    grid, wide = mask.grid, mask.grid.size > 1
    where = np.argwhere(mask.values > 0.5)[:, ::-1]
    size = len(where) * grid.spacing[wide].prod()
    radius = np.cbrt(size / (4 / 3 * np.pi)) if wide.all() else np.sqrt(size / np.pi)
    centre = where.mean(axis=0)
    side = max(_BOX * radius, 2.3 * (np.abs(where - centre) * grid.spacing).max()) / _ACROSS
    steps, count = np.where(wide, side / grid.spacing, 1), np.where(wide, _ACROSS, 1)
    box = Grid(tuple(count[::-1].tolist()), grid.affine @ scaling(steps, centre - steps * (count - 1) / 2))
    # A little blur first, so that the surface is not made of the voxels' steps.
    soft = blur(mask.values, grid, max(0.6 * finest_side(grid), side / 2))
    within = resample(Image(soft, grid), box) > 0.5
    depth = ndimage.distance_transform_edt(within) - ndimage.distance_transform_edt(~within) - (within - 0.5)
    return on_grid(np.tanh(depth * side / (_REACH * radius)).astype(np.float32), box)
