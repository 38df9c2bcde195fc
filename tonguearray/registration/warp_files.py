"""ITK's transform files, which ANTs shares. They take LPS points of the fixed image to the moving image."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.outputs import writing
from tonguearray.suffixes import IMAGES, NIFTI, has_suffix

Warp = tuple[np.ndarray, Grid]  # displacements (3, z, y, x) in LPS mm


def write_warp(
    displacement: np.ndarray, grid: Grid, path: str | os.PathLike[str], *, overwrite: bool
) -> None:
    """Write a displacement field as ITK does: shape (X, Y, Z, 1, 3), and the intent "vector"."""
    import nibabel  # slow to import

    path = Path(path)
    if not has_suffix(path, NIFTI):
        raise InputError(f"{path} must end in .nii or .nii.gz: a warp is written as NIfTI.")
    affine = scaling([-1, -1, 1]) @ grid.affine  # the header is RAS, while the vectors stay LPS
    image = nibabel.Nifti1Image(displacement.T[:, :, :, None].astype(np.float32), affine)
    image.set_sform(affine, code="scanner")
    image.set_qform(affine, code="scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("vector")
    with writing(path, overwrite=overwrite) as scratch:
        nibabel.save(image, scratch)


def read_steps(path: str | os.PathLike[str]) -> list[np.ndarray | Warp]:
    """Read a file's 4 x 4 matrices and displacement fields, in the order in which a point meets them."""
    import SimpleITK  # slow to import

    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        if has_suffix(path, IMAGES):
            return [_warp(SimpleITK.ReadImage(path), path)]
        chain = SimpleITK.CompositeTransform(SimpleITK.ReadTransform(path))
    except RuntimeError as error:
        raise InputError(
            f"{path} is not an ITK transform or displacement field: {str(error).splitlines()[-1]}"
        ) from None
    chain.FlattenTransform()
    return [
        _step(chain.GetNthTransform(n).Downcast(), path)
        for n in reversed(range(chain.GetNumberOfTransforms()))
    ]


def _step(transform: Any, path: Path) -> np.ndarray | Warp:
    if hasattr(transform, "GetDisplacementField"):
        return _warp(transform.GetDisplacementField(), path)
    if not transform.IsLinear():
        raise InputError(f"{path} holds a {transform.GetName()}. Convert it to a displacement field first.")
    axes = transform.GetDimension()
    origin = np.array(transform.TransformPoint([0.0] * axes))
    return _matrix(np.array([transform.TransformPoint(unit) - origin for unit in np.eye(axes)]).T, origin)


def _warp(image: Any, path: Path) -> Warp:
    import SimpleITK

    axes = image.GetDimension()
    if axes > 3 or image.GetNumberOfComponentsPerPixel() != axes:
        raise InputError(
            f'{path} is an image, not a warp. A warp has a vector a voxel, and in NIfTI the intent "vector".'
        )
    vectors = SimpleITK.GetArrayFromImage(image)
    if not np.isfinite(vectors).all():
        raise InputError(
            f"{path} has displacements that are not finite. Write it again with the program that made it."
        )
    if axes == 2:
        vectors = np.pad(vectors[None], [(0, 0)] * 3 + [(0, 1)])
    linear = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    return np.moveaxis(vectors, -1, 0), Grid(vectors.shape[:3], _matrix(linear, np.array(image.GetOrigin())))


def _matrix(linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return a 2D or 3D affine as a 4 x 4 matrix."""
    matrix, axes = np.eye(4), len(shift)
    matrix[:axes, :axes], matrix[:axes, 3] = linear, shift
    return matrix
