"""Voxel-to-world geometry: arrays are ``(z, y, x)``, and affines take ``(x, y, z, 1)`` to LPS mm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tonguearray.errors import InputError

AXES = ("z", "y", "x")


@dataclass(frozen=True, eq=False)
class Grid:
    """A box of voxels: ``shape`` is ``(z, y, x)``, and ``affine`` takes array positions to LPS mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    # Equal grids share what is cached for them, also when each task brings its own copy.
    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._key == other._key

    @cached_property
    def _key(self) -> tuple:
        return *self.shape, self.affine.astype(float).tobytes()

    @cached_property
    def spacing(self) -> np.ndarray:
        """Distance between voxels along x, y and z, in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def size(self) -> np.ndarray:
        """Number of voxels along x, y and z."""
        return np.array(self.shape[::-1])

    @cached_property
    def centre(self) -> np.ndarray:
        """The middle of the box, in LPS mm."""
        return self.to_world((self.size - 1) / 2)

    @cached_property
    def inverse(self) -> np.ndarray:
        """The matrix from LPS mm to array positions."""
        return np.linalg.inv(self.affine)

    def to_world(self, index: ArrayLike) -> np.ndarray:
        """LPS mm of ``(..., 3)`` positions ``(x, y, z)`` in the array."""
        return apply_affine(self.affine, index)

    def to_index(self, points: ArrayLike) -> np.ndarray:
        """Fractional positions ``(x, y, z)`` in the array of ``(..., 3)`` LPS points."""
        return apply_affine(self.inverse, points)

    def points(self) -> np.ndarray:
        """LPS mm of every voxel, as ``(z, y, x, 3)``."""
        return self.to_world(np.stack([*np.indices(self.shape)[::-1]], axis=-1))

    def coarsened(self, factors: ArrayLike) -> Grid:
        """The grid of blocks of ``factors`` voxels along x, y and z. A last, partial block counts."""
        factors = np.broadcast_to(factors, 3)
        blocks = scaling(factors, (factors - 1) / 2)
        return Grid(tuple(int(n) for n in -(-self.size // factors)[::-1]), self.affine @ blocks)

    def matches(self, other: Grid) -> bool:
        """Whether the two grids have the same voxels, to a hundredth of a voxel."""
        corners = np.stack([*np.indices((2, 2, 2))], axis=-1) * (self.size - 1)
        moved = other.to_index(self.to_world(corners)) - corners
        return tuple(self.shape) == tuple(other.shape) and bool(np.abs(moved).max() < 0.01)


def transposed(grid: Grid, order: Sequence[int]) -> Grid:
    """The grid of ``array.transpose(order)``: the same voxels in the same places."""
    columns = [2 - axis for axis in reversed(order)]
    return Grid(tuple(grid.shape[axis] for axis in order), grid.affine[:, [*columns, 3]])


def apply_affine(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Map ``(..., 3)`` points by a 4 x 4 matrix."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


def scaling(factors: ArrayLike, shift: ArrayLike = 0.0) -> np.ndarray:
    """The 4 x 4 matrix of ``factors * point + shift``."""
    matrix = np.diag([*np.broadcast_to(factors, 3), 1.0])
    matrix[:3, 3] = shift
    return matrix


def rotation(turns: ArrayLike) -> np.ndarray:
    """The 3 x 3 matrices of ``(..., 3)`` rotation vectors, whose lengths are angles in radians."""
    matrices = Rotation.from_rotvec(np.reshape(turns, (-1, 3))).as_matrix()
    return matrices.reshape(*np.shape(turns), 3)


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """The rotation that differs least from a 3 x 3 matrix."""
    left, _, right = np.linalg.svd(matrix)
    return left * [1, 1, np.sign(np.linalg.det(left @ right))] @ right


def grid_of(data: xr.DataArray | xr.Dataset) -> Grid:
    """The grid of a volume, or of a dataset with one ``affine``, after any cropping or striding."""
    affine = data.get("affine") if isinstance(data, xr.Dataset) else data.attrs.get("affine")
    coords = data.coords.variables
    if affine is None or np.shape(affine) not in ((4, 4), (16,)) or any(axis not in coords for axis in AXES):
        raise InputError(
            "This array has no geometry. Read it with ta.io.read_volume(path), or take it from a store "
            "with ta.volume(dataset.sel(subject=..., frame=...))."
        )
    matrix = np.asarray(affine, dtype=float).reshape(4, 4)  # netCDF takes only flat attributes
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
        raise InputError(f"The affine must be finite and invertible, but is {matrix.tolist()}.")
    values = [np.atleast_1d(coords[axis].values) for axis in AXES[::-1]]
    steps = [list(set((along[1:] - along[:-1]).tolist())) or [1] for along in values]
    if any(along.size == 0 for along in values) or any(len(step) > 1 or step[0] == 0 for step in steps):
        raise InputError("The z, y and x coordinates must be evenly spaced, and not empty. Select by slices.")
    selection = scaling([step[0] for step in steps], [along[0] for along in values])
    return Grid(tuple(along.size for along in values[::-1]), matrix @ selection)


def on_grid(values: np.ndarray, grid: Grid, name: str | None = None) -> xr.DataArray:
    """Label a ``(z, y, x)`` array as a volume that carries its geometry."""
    coords = {axis: np.arange(size) for axis, size in zip(AXES, grid.shape, strict=True)}
    return xr.DataArray(values, dims=AXES, coords=coords, name=name, attrs={"affine": grid.affine.copy()})


def voxels(image: xr.DataArray) -> np.ndarray:
    """The values of a volume as ``(z, y, x)``, with any axis that was selected away put back."""
    extra = [str(dim) for dim in image.dims if dim not in AXES]
    if extra:
        raise InputError(f"Expected one volume (z, y, x), but it also has {', '.join(extra)}. Select one.")
    return image.values if image.dims == AXES else image.variable.set_dims(AXES).values.copy()


def volume(dataset: xr.Dataset, name: str = "image") -> xr.DataArray:
    """Take one volume, with its geometry, from a cine or atlas dataset.

    Parameters
    ----------
    dataset
        One frame, such as ``cine.sel(subject="F1", frame=0)`` or ``atlas.sel(frame=3)``.
    name
        The variable: ``"image"``, ``"mask"`` and so on.

    Returns
    -------
    xarray.DataArray
        ``(z, y, x)``, with ``attrs["affine"]`` from ``(x, y, z, 1)`` to LPS mm.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12))
    >>> ta.volume(cine.sel(subject="S00", frame=1), "mask").dims
    ('z', 'y', 'x')
    """
    return on_grid(voxels(dataset[name]), grid_of(dataset), name)
