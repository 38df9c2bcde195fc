"""Cut volumes as radiologists view them: the face to the left or top, and the speaker's right on the left."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, permutations
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage.measure import find_contours

from tonguearray.grid import Grid, grid_of, scaling

MOST_SIDE = 256
MOST_LABELS = 24
SMALL = 8_000_000  # voxels that are read at once
# Outlines lie on dark images, so theirs are light.
MASK_COLOURS = ("#FFD21F", "#FF7F50", "#7CFC9A", "#FFFFFF")
MUSCLE_COLOURS = ("#38B6FF", "#E879F9", "#4ADE80", "#FB7185", "#FB923C", "#A5B4FC", "#2DD4BF", "#D9F99D")
LAYERS = {"mask": MASK_COLOURS, "muscles": MUSCLE_COLOURS}
# The LPS axes that run across and down each view, and the letters at its left, right, top and bottom.
_VIEWS = {"sagittal": (1, 2, "APSI"), "coronal": (0, 2, "RLSI"), "axial": (0, 1, "RLAP")}
_ON_SCREEN = np.array([1, 1, -1])  # superior is up, against the order of rows


@dataclass(frozen=True, eq=False)
class Plane:
    """Slices of the acquired voxels, never resampled. ``grid`` is (slice, row, column), from the top left."""

    name: str
    sides: str
    grid: Grid
    index: tuple[Any, ...]  # a slice along each axis
    order: tuple[int, ...]

    @property
    def mm(self) -> np.ndarray:
        """The width and the height."""
        return (self.grid.size * self.grid.spacing)[:2]

    def stack(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., slice, row, column)`` of ``(..., z, y, x)`` values, as a view."""
        return np.moveaxis(values[(..., *self.index)], [-1 - axis for axis in self.order], [-1, -2, -3])

    def cut(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., row, column)`` in the first slice, as a copy."""
        return self.stack(values)[..., 0, :, :].copy()


def plane_of(grid: Grid, name: str, through: np.ndarray | None = None) -> Plane:
    """Return the sagittal, coronal or axial slice through an LPS point, or without one all such slices."""
    cosines = np.abs(grid.affine[:3, :3] / grid.spacing)
    own = np.array(max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum()))
    forwards = (grid.affine[range(3), own] * _ON_SCREEN > 0)[own.argsort()]
    steps, first = (
        -(-grid.size // MOST_SIDE) * np.where(forwards, 1, -1),
        np.where(forwards, 0, grid.size - 1),
    )
    across, down, sides = _VIEWS[name]
    order, index = own[[across, down, 3 - across - down]], [slice(None, None, step) for step in steps]
    size, normal = -(-grid.size // np.abs(steps)), order[2]
    if through is not None:
        at = np.rint(grid.to_index(through)).astype(int).clip(0, grid.size - 1)[normal]
        index[normal], first[normal], size[normal] = slice(at, at + 1), at, 1
    placed = Grid(tuple(size[order[::-1]].tolist()), (grid.affine @ scaling(steps, first))[:, [*order, 3]])
    return Plane(name, sides, placed, tuple(index[::-1]), tuple(order.tolist()))


def planes_of(grid: Grid, through: np.ndarray) -> list[Plane]:
    """Return the sagittal, coronal and axial planes through an LPS point. A slice has only its own."""
    planes = [plane_of(grid, name, through) for name in _VIEWS]
    return [plane for plane in planes if min(plane.grid.shape[1:]) > 1] or planes[:1]


def nearest_voxels(values: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return ``(..., z, y, x)`` values at the voxels nearest to LPS points, or NaN outside the grid."""
    index = np.rint(grid.to_index(points))
    inside = ((index >= 0) & (index < grid.size)).all(axis=-1)
    x, y, z = np.moveaxis(np.where(inside[..., None], index, 0).astype(int), -1, 0)
    return np.where(inside, values[..., z, y, x], np.nan)


def centre_of(movie: xr.Dataset) -> np.ndarray:
    """Return the middle of the tongue where it is traced, or else of the head, in LPS mm."""
    first = movie.isel(frame=movie["has_mask"].values.argmax() if "has_mask" in movie else 0)
    for name in (*LAYERS, "image"):
        if name in first:
            values = np.nan_to_num(first[name].values)
            inside = values > (values.mean() if name == "image" else 0)
            if inside.any():
                return grid_of(movie).to_world([along.mean() for along in np.nonzero(inside)[::-1]])
    return grid_of(movie).centre


def in_blocks(movie: xr.DataArray) -> Iterator[np.ndarray]:
    """Yield a movie's values in runs of whole frames, so that it is never in memory all at once."""
    run = max(SMALL * len(movie) // movie.size, 1)
    return (movie.variable[start : start + run].values for start in range(0, len(movie), run))


def cut_frames(movie: xr.Dataset, planes: Sequence[Plane]) -> Iterator[list[dict[str, np.ndarray]]]:
    """Yield for each frame its image and labels in each plane, as ``(row, column)``."""
    names = [name for name in ("image", *LAYERS) if name in movie]
    for volumes in zip(*(chain.from_iterable(in_blocks(movie[name])) for name in names), strict=True):
        yield [dict(zip(names, map(plane.cut, volumes), strict=True)) for plane in planes]


def window(images: Iterable[np.ndarray]) -> tuple[float, float]:
    """Return the intensities to show as black and white."""
    values = np.concatenate([image.ravel()[:: image.size // 100_000 + 1] for image in images])
    values = values[np.isfinite(values)]
    dark, bright = np.percentile(values, [0.5, 99.7]).tolist() if values.size else (0, 1)
    return dark, bright if bright > dark else float(values.max()) + (values.max() == dark)


def grey_levels(image: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Return grey levels from 0 to 255. What was not measured is black."""
    scaled = np.fmax(image, limits[0])  # which also replaces NaN
    np.minimum(scaled, limits[1], out=scaled)
    scaled -= limits[0]
    scaled *= 255 / (limits[1] - limits[0])
    return np.rint(scaled, out=scaled).astype(np.uint8)


def outlines(layers: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """Return the colour and the ``(point, 2)`` columns and rows of each loop around a slice's labels."""
    loops = []
    for name in layers.keys() & LAYERS.keys():
        for label in np.unique(layers[name][layers[name] > 0])[:MOST_LABELS]:
            share = ndimage.gaussian_filter((layers[name] == label).astype(float), 0.6, mode="nearest")
            loops += [
                (colour_of(name, label), loop[:, ::-1] - 1) for loop in find_contours(np.pad(share, 1), 0.5)
            ]
    return sorted(loops, key=lambda loop: loop[0] in MASK_COLOURS)


def colour_of(layer: str, label: int) -> str:
    """Return the colour of a label of the mask or the muscles."""
    return LAYERS[layer][(int(label) - 1) % len(LAYERS[layer])]
