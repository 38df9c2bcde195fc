"""One subject's movie, without the padding that gives all subjects of a cine dataset one shape.

`movies_of` passes over a dataset once. It learns which frames are measured and traced, and copies them to a
stage's parts, from which any task can then `Movie.read` any of them.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tonguearray.blocks import lengths, piece, power_of_two, spans
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.registration.pyramid import Image, working_grid, working_order
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import BLOCK_BYTES, compute, task

_RUN_BYTES, _LONGEST_RUN = 4 << 20, 64  # a run is read whole, even for one of its frames
_SAMPLE = 12  # frames that stand for a movie when it is matched to another speaker's


@dataclass(frozen=True, eq=False)
class Movie:
    """One subject's frames, which are counted by position. It holds no voxels, so tasks can carry it.

    ``frames`` and ``times`` are the dataset's coordinates. ``measured[frame]`` says whether the image shows
    anything, and ``labels[frame, label]`` which labels are traced. The voxels lie in the parts of a
    ``folder``, which hold so many ``runs`` of ``run`` frames each. They begin at row ``start``, and all is
    padding from ``length`` on.
    """

    name: str
    grid: Grid
    working: Grid  # the same voxels, in the kernels' order of axes
    box: tuple[slice, ...]
    frames: np.ndarray
    times: np.ndarray
    measured: np.ndarray
    labels: np.ndarray
    length: int
    run: int
    runs: int
    parts: Parts
    folder: str
    start: int = 0

    @property
    def traced(self) -> np.ndarray:
        """The frames that have both an image and a mask."""
        return np.flatnonzero(self.measured & self.labels.any(axis=1))

    @property
    def sample(self) -> np.ndarray:
        """A few measured frames, spread over the movie."""
        return self.spread(_SAMPLE)

    def spread(self, most: int) -> np.ndarray:
        """Return up to so many measured frames, from the first to the last."""
        frames = np.flatnonzero(self.measured)
        return frames[evenly(len(frames), most)]

    def during(self, frames: slice) -> "Movie":
        """Return a run of frames as a movie of their own, whose positions count from the first of them."""
        own = {name: getattr(self, name)[frames] for name in ("frames", "times", "measured", "labels")}
        length = min(self.length - frames.start, len(own["frames"]))
        return replace(self, start=self.start + frames.start, length=length, **own)

    def derived(self, folder: str, run: int) -> "Movie":
        """Return the movie whose `rows` are what was found in this one, and saved a ``run`` to a part."""
        return replace(self, folder=folder, run=run, runs=1, start=0)

    def rows(self, positions: ArrayLike, name: str) -> np.ndarray:
        """Return these frames of one of the parts' arrays. Images and masks are on the ``working`` grid."""

        @lru_cache(1)
        def load(run: int) -> np.ndarray:
            key = _key(name, run % self.runs)
            return self.parts.load(f"{self.folder}/{run // self.runs}", key)[key]

        blank, positions = np.uint8(0) if name == "mask" else np.float32("nan"), np.asarray(positions)
        places = zip(positions < self.length, *np.divmod(positions + self.start, self.run), strict=True)
        rows = (load(run)[row] if saved else blank for saved, run, row in places)
        return np.stack([row if row.ndim else np.broadcast_to(row, self.working.shape) for row in rows])

    def read(self, positions: ArrayLike, name: str = "image") -> np.ndarray:
        """Return ``(frame, z, y, x)`` values: the float32 "image", NaN where unmeasured, or the "mask"."""
        values = self.rows(positions, name).transpose(0, *np.argsort(working_order(self.grid)) + 1)
        return np.ascontiguousarray(values)

    def stack(self, positions: ArrayLike, name: str = "image") -> Image:
        """Return what `read` does, as the kernels take it."""
        return Image(np.require(self.rows(positions, name), np.float32, "C"), self.working)


def movies_of(cine: xr.Dataset, stage: Stage | None = None, folder: str = "frames") -> list[Movie]:
    """Return each subject's movie in a validated dataset. Two datasets in one stage need two folders.

    Without a stage nothing is copied, and the movies cannot be read.
    """
    size = 4 * np.prod(cine.image.shape[2:])
    run, most = power_of_two(min(_RUN_BYTES // size, _LONGEST_RUN)), power_of_two(BLOCK_BYTES // size)
    counts, names = lengths(cine), [name for name in ("image", "mask") if name in cine]
    boxes = [own_box(cine, n) for n in range(len(counts))]
    grids = [own_grid(cine, n) for n in range(len(counts))]
    blocks, tasks = spans(counts, most=most), {}
    for n, start, stop in blocks:
        pieces = (piece(cine.variables[name], (n, slice(start, stop), *boxes[n])) for name in names)
        tasks[f"{folder}/{n}/{start // most}"] = task(_part, grids[n], run if stage else 0, *pieces)
    label = "Reading frames"
    saved = stage.run(label, tasks, keep=["contents"]) if stage else compute([*tasks.values()], label=label)
    found = [part["contents"] for part in saved]
    contents = np.zeros((*cine.image.shape[:2], max((own.shape[1] for own in found), default=1)), bool)
    for span, own in zip(blocks, found, strict=True):
        contents[span.subject, span.frames, : own.shape[1]] = own
    measured, labels = contents[..., 0].copy(), contents & np.asarray(cine.get("has_mask", True))[..., None]
    labels[..., 0] = False
    numbers, parts = cine.frame.values, stage.parts if stage else Parts(Path())
    return [
        Movie(
            *(str(name), grids[n], working_grid(grids[n]), boxes[n], numbers, times, measured[n], labels[n]),
            length=int(counts[n]),
            run=run,
            runs=most // run,
            parts=parts,
            folder=f"{folder}/{n}",
        )
        for n, (name, times) in enumerate(zip(cine.subject.values, cine.time.values, strict=True))
    ]


def own_box(cine: xr.Dataset, subject: int) -> tuple[slice, ...]:
    """Return the part of ``(z, y, x)`` that holds the voxels of the subject at this position."""
    sizes = zip(AXES, cine.variables["extent"].values[subject], strict=True)
    inside = [np.flatnonzero(cine.variables[axis].values < size) for axis, size in sizes]
    if not all(map(len, inside)):
        raise InputError(
            f"The selection leaves no voxel of subject {cine.subject.values[subject]}. Widen it."
        )
    return tuple(slice(along[0], along[-1] + 1) for along in inside)


def own_grid(cine: xr.Dataset, subject: int) -> Grid:
    """Return the grid of the voxels in `own_box`."""
    box = zip(AXES, own_box(cine, subject), strict=True)
    coords = {axis: cine.variables[axis].values[along] for axis, along in box}
    affine = ("row", "column"), cine.variables["affine"].values[subject]
    return grid_of(xr.Dataset({"affine": affine}, xr.Coordinates(coords, indexes={})))


def own_movie(cine: xr.Dataset, subject: int) -> xr.Dataset:
    """Return one subject of a cine dataset, without its padding."""
    box = dict(zip(AXES, own_box(cine, subject), strict=True))
    frames = np.flatnonzero(cine["frame"].values < cine["length"].values[subject])
    return cine.isel(box).isel(subject=subject, frame=frames if len(frames) else [0])


def evenly(count: int, most: int) -> np.ndarray:
    """Return from one to ``most`` positions, spread over ``count`` from the first to the last."""
    return np.linspace(0, count - 1, min(count, max(most, 1))).round().astype(int)


def traced_frames(movie: xr.Dataset) -> np.ndarray:
    """Return the positions of the frames whose masks were given, unless that is all of them."""
    for name in ("traced", "has_mask"):
        if name in movie and not movie[name].values.all():
            return np.flatnonzero(movie[name].values)
    return np.empty(0, int)


def _key(name: str, run: int) -> str:
    return f"{name}/{run}" if run else name


def _part(grid: Grid, run: int, images: np.ndarray, masks: np.ndarray | None = None) -> Arrays:
    """Return the "contents", which say if each frame shows anything, and then if each label occurs.

    Unless ``run`` is 0, the voxels follow in runs of that length. A blank frame is padding, whether it is NaN
    or was filled with one value. If none of the frames is traced, one 0 stands for each mask.
    """
    order = (0, *np.add(working_order(grid), 1))
    masks = np.zeros((len(images), 1), np.uint8) if masks is None else masks
    images = np.array(images.transpose(order), np.float32, order="C")
    np.copyto(images, np.nan, where=np.isinf(images))
    contents = np.zeros((len(images), int(masks.max()) + 1), bool)
    for own, mask in zip(contents, masks, strict=True):
        own[mask[mask > 0]] = True
    contents[:, 0] = np.fmin.reduce(images, axis=(1, 2, 3)) < np.fmax.reduce(images, axis=(1, 2, 3))
    images[~contents[:, 0]] = np.nan
    masks = masks.transpose(order) if contents[:, 1:].any() else np.zeros(len(images), masks.dtype)
    part = {"contents": contents}
    for n, start in enumerate(range(0, len(images), run) if run else ()):
        part[_key("image", n)], part[_key("mask", n)] = (
            images[start : start + run],
            masks[start : start + run],
        )
    return part
