"""Small image files and cine datasets with known contents."""

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def oblique(spacing=(1.5, 2.0, 4.0), degrees=(8, -5, 12), origin=(10, -20, 30)):
    """An affine to LPS that is near enough to it for no axis to be permuted."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = origin
    return affine


def noise(shape=(3, 4, 5, 6), seed=0, dtype=np.int16):
    return np.random.default_rng(seed).integers(1, 200, shape).astype(dtype)


def save_nifti(path, values, affine=None, *, step=0.04, unit="sec", kind=nibabel.Nifti1Image):
    """Save ``(frame, z, y, x)`` or ``(z, y, x)`` values with an affine to LPS."""
    image = kind(values.T, RAS @ (oblique() if affine is None else affine), dtype=values.dtype)
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4] = step
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path
