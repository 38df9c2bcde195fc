"""The direction of a structural atlas's muscle fibres, brought into a 4D atlas."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from tonguearray.atlas.muscles.figures import gradients_at
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.io.images.volume import open_image, read_volume
from tonguearray.registration.transform import Transform


def read_fibres(path: str | os.PathLike[str], *, axes: str) -> xr.DataArray:
    """Read an image of fibre directions, for `label`.

    Parameters
    ----------
    path
        A file of three volumes, such as the first eigenvector of a diffusion tensor.
    axes
        The axes along which the three components are measured, which no file records. It depends on the
        program that wrote it: ``"voxel"`` for ANTs, which uses the file's own axes, ``"fsl"`` for FSL,
        ``"ras"`` for MRtrix, or ``"lps"`` for the axes of the scanner as ITK and DICOM count them.

    Returns
    -------
    xarray.DataArray
        LPS vectors ``(component, z, y, x)``.

    Examples
    --------
    >>> fibres = ta.phantom.fibres(ta.phantom.structural_atlas(shape=(24, 24, 16)))
    >>> _ = ta.io.write_volume(fibres.rename(component="frame"), "V1.nii.gz")
    >>> ta.atlas.read_fibres("V1.nii.gz", axes="lps").shape
    (3, 24, 24, 16)
    """
    path, axes = Path(path), axes.lower()
    if axes not in ("voxel", "fsl", "ras", "lps"):
        raise InputError(
            "Say along which axes the fibres count, with --fibre-axes: voxel for ANTs, fsl for FSL, ras for "
            "MRtrix, or lps for the scanner's."
        )
    if (file := open_image(path)).length != 3:
        raise InputError(f"{path} holds {file.length} volumes, but fibre directions need three.")
    vectors = xr.concat([read_volume(path, frame=n) for n in range(3)], "component")
    own = file.stored.affine[:3, :3] / file.stored.spacing
    mirrored = own * (-np.sign(np.linalg.det(own)), 1, 1)  # FSL reverses a right-handed grid's first axis
    to_lps = {"voxel": own, "fsl": mirrored, "ras": np.diag([-1.0, -1, 1]), "lps": np.eye(3)}[axes]
    return vectors.copy(data=np.einsum("ij,j...->i...", to_lps, vectors.values))


def checked_fibres(fibres: xr.DataArray) -> tuple[np.ndarray, Grid]:
    """Return an image of directions as ``(3, z, y, x)``, and its grid."""
    grid, others = grid_of(fibres), [dim for dim in fibres.dims if dim not in AXES]
    if [fibres.sizes[dim] for dim in others] != [3] or fibres.ndim != 4:
        raise InputError(
            f"The fibres need three components at each voxel, but their sizes are {dict(fibres.sizes)}. "
            "Give an image of directions, such as the first eigenvector of a diffusion tensor."
        )
    return np.nan_to_num(fibres.transpose(*others, *AXES).values), grid


def carried_fibres(
    fibres: np.ndarray, own: Grid, to_structure: Transform, muscles: np.ndarray, grid: Grid
) -> np.ndarray:
    """Return unit vectors ``(3, z, y, x)`` in the atlas's muscles, and NaN where there is no direction.

    A direction has no sign, so it is taken from the nearest voxel and never interpolated.
    """
    points = grid.points()[muscles > 0]
    index = np.rint(own.to_index(to_structure.map_points(points))).astype(int)
    x, y, z = index.clip(0, own.size - 1).T
    there = fibres[:, z, y, x].T * ((index >= 0) & (index < own.size)).all(axis=1)[:, None]
    here = np.linalg.solve(gradients_at(to_structure, points), there[..., None])[..., 0]
    length = np.linalg.norm(here, axis=1)
    if not length.any():
        raise InputError("The fibres have no direction in any muscle. Give files of one structural atlas.")
    result = np.full((3, *grid.shape), np.nan, np.float32)
    result[:, muscles > 0] = here.T / np.where(length > 0, length, np.nan)
    return result
