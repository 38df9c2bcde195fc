"""Closed surfaces of labelled regions."""

from pathlib import Path

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage.measure import marching_cubes

from tonguearray.errors import InputError
from tonguearray.grid import grid_of, voxels

_PLY = """\
ply
format binary_little_endian 1.0
comment SPACE=LPS
comment Millimetres: x to the left, y to the back, z up
element vertex {}
property float x
property float y
property float z
element face {}
property list uchar int vertex_indices
end_header
"""


def surface(labels: xr.DataArray, label: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the surface of a labelled region as triangles. It is closed, also at the volume's edge.

    Parameters
    ----------
    labels
        A ``(z, y, x)`` volume of whole numbers with its geometry, as `tonguearray.volume` gives it.
    label
        The region's value.

    Returns
    -------
    vertices : numpy.ndarray
        ``(vertex, 3)`` in LPS mm.
    triangles : numpy.ndarray
        ``(triangle, 3)`` numbers of vertices, counter-clockwise from outside.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12))
    >>> vertices, triangles = ta.export.surface(ta.volume(cine.isel(subject=0, frame=0), "mask"))
    >>> vertices.shape[1], triangles.shape[1]
    (3, 3)
    """
    inside = voxels(labels) == label
    if not inside.any():
        raise InputError(f"No voxel has the label {label}. Choose one of {np.unique(labels).tolist()}.")
    box = tuple(
        slice(max(s.start - 3, 0), s.stop + 3) for s in ndimage.find_objects(inside.view(np.uint8))[0]
    )
    # The blur takes out the voxels' steps. No voxel may change sides, or thin muscles would vanish.
    share = ndimage.gaussian_filter(inside[box].astype(np.float32), 0.7, mode="nearest")
    share = np.where(inside[box], share.clip(0.55), share.clip(0, 0.45))
    places, triangles = marching_cubes(np.pad(share, 1), 0.5, method="lorensen")[:2]
    vertices = grid_of(labels).to_world((places - 1 + [along.start for along in box])[:, ::-1])
    outward = np.linalg.det((vertices - vertices.mean(axis=0))[triangles]).sum() > 0
    return vertices, triangles if outward else triangles[:, ::-1]


def write_ply(vertices: np.ndarray, triangles: np.ndarray, path: Path) -> None:
    """Write a surface, with the comment from which 3D Slicer learns its coordinate system."""
    faces = np.zeros(len(triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, triangles
    header = _PLY.format(len(vertices), len(faces)).encode()
    path.write_bytes(header + vertices.astype("<f4").tobytes() + faces.tobytes())
