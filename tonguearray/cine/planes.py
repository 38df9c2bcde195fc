"""Cut volumes as radiologists view them: the face to the left or top, and the speaker's right on the left."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage.measure import find_contours

from tonguearray.blocks import piece, spans
from tonguearray.grid import Grid, grid_of, scaling
from tonguearray.tasks import compute, task

MOST_SIDE = 256
MOST_LABELS = 24
# Outlines lie on dark images, so theirs are light.
MASK_COLOURS = ("#FFD21F", "#FF7F50", "#7CFC9A", "#FFFFFF")
MUSCLE_COLOURS = ("#38B6FF", "#E879F9", "#4ADE80", "#FB7185", "#FB923C", "#A5B4FC", "#2DD4BF", "#D9F99D")
LAYERS = {"mask": MASK_COLOURS, "muscles": MUSCLE_COLOURS}
# The LPS axes that run across and down each view, and the letters at its left, right, top and bottom.
_VIEWS = {"sagittal": (1, 2, "APSI"), "coronal": (0, 2, "RLSI"), "axial": (0, 1, "RLAP")}
_ON_SCREEN = np.array([1, 1, -1])  # superior is up, against the order of rows


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice of the acquired voxels, never resampled. ``grid`` is (1, row, column), from the top left."""

    name: str
    sides: str
    grid: Grid
    index: tuple[int | slice, ...]
    turned: bool

    @property
    def mm(self) -> tuple[float, float]:
        """The width and the height."""
        width, height = (self.grid.size * self.grid.spacing)[:2].tolist()
        return width, height

    def cut(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., row, column)`` of ``(..., z, y, x)`` values, as a copy."""
        cut = values[(..., *self.index)]
        return np.array(cut.swapaxes(-1, -2) if self.turned else cut, order="C")


@dataclass(frozen=True, eq=False)
class Stack:
    """A whole volume as sagittal slices, from right to left. ``grid`` is (slice, row, column)."""

    grid: Grid
    index: tuple[Any, ...]  # a slice along each axis
    order: tuple[int, ...]

    def cut(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., slice, row, column)`` of ``(..., z, y, x)`` values, as a view."""
        return np.moveaxis(values[(..., *self.index)], [-1 - axis for axis in self.order], [-1, -2, -3])


def stack_of(grid: Grid) -> Stack:
    """Turn a grid so that its axes run backwards, downwards and to the speaker's left."""
    own, steps, first = _screen_axes(grid)
    order = own[[1, 2, 0]]
    shape = (-(-grid.size // np.abs(steps)))[order[::-1]].tolist()
    placed = Grid(tuple(shape), (grid.affine @ scaling(steps, first))[:, [*order, 3]])
    return Stack(placed, tuple(slice(None, None, step) for step in steps[::-1]), tuple(order.tolist()))


def planes_of(grid: Grid, through: np.ndarray) -> list[Plane]:
    """Return the sagittal, coronal and axial planes through an LPS point. A slice has only its own."""
    own, steps, first = _screen_axes(grid)
    at = np.rint(grid.to_index(through)).astype(int).clip(0, grid.size - 1)
    planes = []
    for name, (across, down, sides) in _VIEWS.items():
        order = own[[across, down, 3 - across - down]]
        within = np.arange(3) != order[2]
        index = [slice(None, None, steps[axis]) if within[axis] else int(at[axis]) for axis in range(3)]
        columns, rows = (-(-grid.size // np.abs(steps)))[order[:2]].tolist()
        affine = grid.affine @ scaling(np.where(within, steps, 1), np.where(within, first, at))
        placed = Grid((1, rows, columns), affine[:, [*order, 3]])
        planes.append(Plane(name, sides, placed, tuple(index[::-1]), bool(order[0] > order[1])))
    return [plane for plane in planes if min(plane.grid.shape[1:]) > 1] or planes[:1]


def _screen_axes(grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the voxel axis of each LPS axis, and each voxel axis's step and first voxel on the screen."""
    cosines = np.abs(grid.affine[:3, :3] / grid.spacing)
    own = np.array(max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum()))
    forwards = np.empty(3, bool)
    forwards[own] = grid.affine[range(3), own] * _ON_SCREEN > 0
    return own, -(-grid.size // MOST_SIDE) * np.where(forwards, 1, -1), np.where(forwards, 0, grid.size - 1)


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


def read_planes(
    movie: xr.Dataset, planes: Sequence[Plane], names: Iterable[str] = ("image", *LAYERS)
) -> list[dict[str, np.ndarray]]:
    """Return the named variables in each plane as ``(frame, row, column)``, reading a block at a time."""
    found: list[dict[str, np.ndarray]] = [{} for _ in planes]
    for name in (name for name in names if name in movie):
        cuts = by_block(partial(_cuts, planes), movie[name])
        for layers, parts in zip(found, zip(*cuts, strict=True), strict=True):
            layers[name] = np.concatenate(parts)
    return found


def by_block(function: Callable[[np.ndarray], Any], movie: xr.DataArray) -> list[Any]:
    """Return the function's result for each run of whole frames, in order."""
    if not movie.chunks:
        return [function(movie.values)]
    runs = spans([len(movie)], movie.data[None])
    return compute([task(function, piece(movie, run.frames)) for run in runs])


def _cuts(planes: Sequence[Plane], block: np.ndarray) -> list[np.ndarray]:
    return [plane.cut(block) for plane in planes]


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
