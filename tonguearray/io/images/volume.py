"""Single image files: NIfTI, NRRD and MetaImage."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.grid import AXES, grid_of, on_grid, voxels
from tonguearray.io.images.movie import MovieFile, lossless
from tonguearray.io.images.nifti import open_nifti, write_nifti
from tonguearray.outputs import writing
from tonguearray.suffixes import IMAGES, NIFTI, has_suffix


def open_image(path: Path) -> MovieFile:
    """Read the header of an image file."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    _check_suffix(path)
    if has_suffix(path, NIFTI):
        return open_nifti(path)
    from tonguearray.io.images.itk import open_itk  # SimpleITK is slow to import

    return open_itk(path)


def read_volume(path: str | os.PathLike, *, frame: int | None = None) -> xr.DataArray:
    """Read one volume from a NIfTI, NRRD or MetaImage file.

    Parameters
    ----------
    path
        The file.
    frame
        Which frame, from 0, if the file holds several.

    Returns
    -------
    xarray.DataArray
        ``(z, y, x)``, with ``attrs["affine"]`` from ``(x, y, z, 1)`` to LPS mm. Axes are permuted and
        flipped to lie nearest to LPS, never resampled. Values are float32, or float64 if they need it.

    Examples
    --------
    >>> one = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12)).sel(subject="S00")
    >>> ta.io.write_volume(one.image.assign_attrs(affine=one.affine.values), "movie.nii")
    >>> ta.io.read_volume("movie.nii", frame=1).dims
    ('z', 'y', 'x')
    """
    movie = open_image(Path(path))
    if frame is None and movie.length == 1:
        frame = 0
    if frame is None or not 0 <= frame < movie.length:
        raise InputError(
            f"{path} holds {movie.length} frames, and one volume is needed. Choose a frame from 0 to "
            f"{movie.length - 1}, or read them all as a cine."
        )
    return on_grid(np.array(movie.read(frame, frame + 1)[0], lossless(movie.dtype), order="C"), movie.grid)


def write_volume(volume: xr.DataArray, path: str | os.PathLike) -> None:
    """Write a volume or a movie as NIfTI, NRRD or MetaImage, according to the suffix.

    Parameters
    ----------
    volume
        ``(z, y, x)`` or ``(frame, z, y, x)``, with ``attrs["affine"]`` from ``(x, y, z, 1)`` to LPS mm.
        A ``time`` coordinate, in seconds, gives the step between frames.
    path
        The file. One that exists is replaced, once the new one is whole.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12))
    >>> ta.io.write_volume(ta.volume(cine.sel(subject="S00", frame=0)), "first.nii.gz")
    """
    path = Path(path)
    _check_suffix(path)
    if has_suffix(path, NIFTI):
        write = write_nifti
    else:
        from tonguearray.io.images.itk import write_itk as write  # type: ignore[no-redef]

        volume = volume.compute()
    steps = np.diff(np.atleast_1d(volume.coords.get("time", 0.0)))
    step = float(steps[steps > 0].mean()) if (steps > 0).any() else 1.0
    with writing(path, overwrite=True) as scratch:
        write(_storable(volume), grid_of(volume), step, scratch)


def _check_suffix(path: Path) -> None:
    if not has_suffix(path, IMAGES):
        raise InputError(f"{path} is not named as an image file. Its suffix must be {', '.join(IMAGES)}.")


def _storable(volume: xr.DataArray) -> Any:
    """Return the values in a type that viewers read. A lazy movie stays lazy."""
    if "frame" not in volume.dims:
        values = voxels(volume)
    else:
        voxels(volume.isel(frame=0))  # which refuses any further dimension
        values = volume.variable.set_dims(("frame", *AXES)).data
    if values.dtype == np.int64 and np.abs(values).max() < 2**31:
        return values.astype(np.int32)
    name = values.dtype.name
    return values.astype({"bool": "uint8", "float16": "float32"}.get(name, name), copy=False)
