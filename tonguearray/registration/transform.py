"""A map between the spaces of two images."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, apply_affine, grid_of, on_grid
from tonguearray.registration import warp_files
from tonguearray.registration.field import Field, moved, resample
from tonguearray.registration.pyramid import Image, block_of, working_grid, working_order


@dataclass(frozen=True)
class Undo:
    """The exact inverse of a field, solved at each point that is asked for."""

    field: Field


Step = np.ndarray | Field | Undo


@dataclass(frozen=True, eq=False)
class Transform:
    """A chain of affines and fields that takes LPS points of the fixed image to the moving image.

    Outside a field the displacement is that of its edge, so every point maps somewhere.

    Attributes
    ----------
    steps
        4 x 4 matrices and fields, in the order in which a point meets them.
    fixed, moving
        Volumes on the grids of the two images, where those are known. Their values do not matter.
    similarity
        How well the images agreed in the end, from 0 to 1, if a registration found this map.
    """

    steps: tuple[Step, ...]
    fixed: xr.DataArray | None = None
    moving: xr.DataArray | None = None
    similarity: float = np.nan

    def __repr__(self) -> str:
        names = ("affine" if isinstance(step, np.ndarray) else "field" for step in self.steps)
        return f"<Transform: {', then '.join(names)}>"

    @property
    def inverse(self) -> Transform:
        """The map from moving to fixed."""
        steps = tuple(_undone(step) for step in reversed(self.steps))
        return Transform(steps, self.moving, self.fixed, self.similarity)

    def then(self, other: Transform) -> Transform:
        """Return the map that moves points by this one, and then by ``other``."""
        return Transform(self.steps + other.steps, self.fixed, other.moving)

    def map_points(self, xyz: ArrayLike) -> np.ndarray:
        """Take ``(..., 3)`` LPS points, in mm, from the fixed space to the moving space."""
        given = np.asarray(xyz, dtype=float)
        if given.shape[-1:] != (3,):
            raise InputError(f"Expected points of shape (n, 3) in LPS mm, but got shape {given.shape}.")
        points, pending = given.reshape(-1, 3), np.eye(4)
        for step in self.steps:
            if isinstance(step, np.ndarray):
                pending = step @ pending
                continue
            field = step.field if isinstance(step, Undo) else step
            places = apply_affine(field.grid.inverse @ pending, points)
            points = moved(field.steps, places, backwards=isinstance(step, Undo))
            pending = field.grid.affine
        return apply_affine(pending, points).reshape(given.shape)

    def resample(
        self, volume: xr.DataArray, *, labels: bool = False, onto: xr.DataArray | None = None
    ) -> xr.DataArray:
        """Bring a volume of the moving space into the fixed space: ``volume(map_points(p))``.

        Parameters
        ----------
        volume
            ``(z, y, x)`` on any grid, or a series of such.
        labels
            Give each voxel the label that covers most of it, in place of linear interpolation.
        onto
            A volume on the grid that is wanted. By default the fixed image.

        Returns
        -------
        xarray.DataArray
            NaN where the volume has no data; 0 there for labels.
        """
        like = self._target(onto)
        grid, source = grid_of(like), grid_of(volume)
        series = volume.expand_dims([axis for axis in AXES if axis not in volume.dims]).transpose(..., *AXES)
        sample = self.sampler(grid, labels=labels)
        values = np.stack([sample(frame, source) for frame in series.values.reshape(-1, *source.shape)])
        values = values.reshape(*series.shape[:-3], *grid.shape).astype(
            volume.dtype if labels else np.float32, copy=False
        )
        coords = dict(series.drop_vars(AXES).coords) | dict(like.coords)
        return xr.DataArray(values, dims=series.dims, coords=coords, name=volume.name, attrs=like.attrs)

    def sampler(self, onto: Grid, *, labels: bool = False) -> Callable[[np.ndarray, Grid], np.ndarray]:
        """Return a function that does what `resample` does, to plain voxels and their grid."""
        working, back = working_grid(onto), np.argsort(working_order(onto))
        (matrix, field), sample = self._as_one_field(onto), _resample_labels if labels else resample
        return lambda values, grid: sample(Image.of(values, grid), working, matrix, field).transpose(back)

    def jacobian(self) -> xr.DataArray:
        """Return the volume in the moving space per volume in the fixed space, at each fixed voxel.

        The affine part is included. Above 1 the moving anatomy is the larger, whatever the headers.
        """
        like = self._target(None)
        grid = grid_of(like)
        thick = Grid(tuple(max(size, 2) for size in grid.shape), grid.affine)
        mapped = (self.map_points(thick.points()) - self.map_points(grid.centre)).astype(np.float32)
        along_z, along_y, along_x = np.gradient(mapped, axis=(0, 1, 2))
        volumes = np.einsum("...i,...i", along_x, np.cross(along_y, along_z))
        volumes /= np.linalg.det(grid.affine)
        return like.copy(data=volumes[tuple(slice(size) for size in grid.shape)]).rename("jacobian")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one ITK displacement field on the fixed grid, the affine part included.

        ANTs and SimpleITK apply it as `resample` does. For the other direction, save `inverse`.
        """
        grid = grid_of(self._target(None))
        warp_files.write_warp(self._displacement(grid), grid, path, overwrite=overwrite)

    def _target(self, onto: xr.DataArray | None) -> xr.DataArray:
        """Return a blank ``(z, y, x)`` volume like ``onto`` or the fixed image, with no other coordinates."""
        like = self.fixed if onto is None else onto
        if like is None:
            raise InputError("This transform has no grid. Give read_transform the fixed and moving volumes.")
        nothing = np.broadcast_to(np.float32(0), grid_of(like).shape)
        coords = {axis: np.atleast_1d(like[axis].values) for axis in AXES}
        return xr.DataArray(nothing, coords, AXES, attrs={"affine": np.array(like.attrs["affine"])})

    def _displacement(self, grid: Grid) -> np.ndarray:
        points = grid.points()
        return np.moveaxis(self.map_points(points) - points, -1, 0)

    def _as_one_field(self, grid: Grid) -> tuple[np.ndarray | None, Field | None]:
        """Reduce the chain to what the warp kernel takes: one field on blocks of voxels, then an affine."""
        match self.steps:
            case (np.ndarray() as matrix,):
                return matrix, None
            case (Field() as field, np.ndarray() as matrix):
                working = working_grid(grid)
                if working.coarsened(block_of(field.grid, working).clip(1)).matches(field.grid):
                    return matrix, field
        return None, Field.from_mm(self._displacement(grid), grid)


def _resample_labels(labels: Image, onto: Grid, matrix: np.ndarray | None, field: Field | None) -> np.ndarray:
    """Resample labels as `field.resample` does an image. Each voxel gets the label that covers most of it."""
    result, largest = np.zeros((2, *onto.shape), np.float32)
    for label in np.unique(np.nan_to_num(labels.values)):
        share = resample(Image((labels.values == label).astype(np.float32), labels.grid), onto, matrix, field)
        result[share > largest] = label
        largest = np.fmax(largest, share)
    return result


def blank(volume: xr.DataArray) -> xr.DataArray:
    """Return a volume of zeros with the same geometry, which takes no memory."""
    result = volume.copy(deep=False, data=np.broadcast_to(np.float32(0), volume.shape))
    result.attrs["affine"] = np.array(volume.attrs["affine"])
    return result


def _undone(step: Step) -> Step:
    if isinstance(step, np.ndarray):
        return np.linalg.inv(step)
    return step.field if isinstance(step, Undo) else Undo(step)


def read_transform(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    fixed: xr.DataArray | None = None,
    moving: xr.DataArray | None = None,
) -> Transform:
    """Read warps and affines written by ANTs, ITK, greedy's ``-o`` or `Transform.save`.

    Parameters
    ----------
    paths
        One file, or several in the order of ``antsApplyTransforms -t``: the warp, then the affine.
    fixed, moving
        Volumes on whose grids the transform and its inverse resample. A first warp implies the fixed grid.

    Returns
    -------
    Transform
        From LPS points of the fixed image to those of the moving image.

    Examples
    --------
    >>> image = ta.phantom.Speaker(shape=(32, 32, 1)).image(0)
    >>> ta.registration.register(image, image).save("warp.nii.gz")
    >>> ta.registration.read_transform("warp.nii.gz").resample(image).shape
    (32, 32, 1)
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else paths
    read = [step for path in files for step in warp_files.read_steps(path)]
    if fixed is None and read and isinstance(first := read[0], tuple):
        fixed = on_grid(first[0][0], first[1])
    steps = tuple(Field.from_mm(*step) if isinstance(step, tuple) else step for step in read)
    fixed, moving = (None if volume is None else blank(volume) for volume in (fixed, moving))
    return Transform(steps, fixed, moving)
