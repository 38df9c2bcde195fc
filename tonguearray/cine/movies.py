"""One subject's movie, without the padding that gives all subjects of a cine dataset one shape.

`movies_of` passes over a dataset once. It learns which frames are measured and traced, and copies them to a
stage's parts, from which any task can then `Movie.read` any of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import ArrayLike

from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of, transposed
from tonguearray.registration.pyramid import Image, working_order
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import blocks_of, call, compute

_RUN_BYTES, _LONGEST_RUN = 4 << 20, 64  # a part is read whole, even for one of its frames
_SAMPLE = 12  # frames that stand for a movie when it is matched to another speaker's

Frame = tuple[np.ndarray, np.ndarray]  # an image and its mask, or a run of each


@dataclass(frozen=True, eq=False)
class Movie:
    """One subject's frames, which are counted by position. It holds no voxels, so tasks can carry it.

    ``frames`` and ``times`` are the dataset's coordinates. ``measured[frame]`` says whether the image shows
    anything, and ``labels[frame, label]`` which labels are traced. The voxels lie ``run`` frames to a part in
    a ``folder``, from row ``start`` on. Only a `survey` has ``blocks`` instead: tasks that give each run.
    """

    name: str
    grid: Grid
    box: tuple[slice, ...]
    frames: np.ndarray
    times: np.ndarray
    measured: np.ndarray
    labels: np.ndarray
    run: int
    parts: Parts
    folder: str
    start: int = 0
    blocks: Sequence[Delayed] = ()

    @property
    def traced(self) -> np.ndarray:
        """The frames that have both an image and a mask."""
        return np.flatnonzero(self.measured & self.labels.any(axis=1))

    @property
    def sample(self) -> np.ndarray:
        """A few measured frames, spread over the movie."""
        return self.spread(_SAMPLE)

    @property
    def working(self) -> Grid:
        """The grid in the kernels' order of axes."""
        return transposed(self.grid, working_order(self.grid))

    def spread(self, most: int) -> np.ndarray:
        """Return up to so many measured frames, from the first to the last."""
        frames = np.flatnonzero(self.measured)
        return frames[evenly(len(frames), most)]

    def read(self, positions: ArrayLike, name: str = "image") -> np.ndarray:
        """Return ``(frame, z, y, x)`` values: the float32 "image", NaN where unmeasured, or the "mask"."""
        load = lru_cache(1)(lambda run: self.parts.load(f"{self.folder}/{run}", name)[name])
        rows = (
            load(run)[row]
            for run, row in zip(*np.divmod(np.add(positions, self.start), self.run), strict=True)
        )
        return np.stack([row if row.ndim else np.broadcast_to(row, self.grid.shape) for row in rows])

    def stack(self, positions: ArrayLike, name: str = "image") -> Image:
        """Return what `read` does, as the kernels take it."""
        values = self.read(positions, name).transpose(0, *np.add(working_order(self.grid), 1))
        return Image(np.require(values, np.float32, "C"), self.working)

    def frame(self, position: int) -> Delayed:
        """Return a task that gives one frame's ``(image, mask)``, from the ``blocks``."""
        return dask.delayed(_one_frame)(self.blocks[position // self.run], int(position % self.run))


def movies_of(cine: xr.Dataset, stage: Stage, folder: str = "frames") -> list[Movie]:
    """Return each subject's movie in a validated dataset. Two datasets in one stage need two folders."""
    tasks = {
        f"{folder}/{n}/{run}": call(partial(_copied, own_box(cine, n)), *block)
        for n, blocks in enumerate(_blocks(cine))
        for run, block in enumerate(blocks)
    }
    stage.run("Reading frames", tasks)
    contents = [stage.parts.load(name, "contents")["contents"] for name in tasks]
    return _movies(cine, contents, stage.parts, folder, [()] * cine.sizes["subject"])


def survey(cine: xr.Dataset) -> list[Movie]:
    """Return movies with ``blocks``, for work that has no stage to copy them to. Some must be traced."""
    untraced = InputError("No frame is traced. Trace one, and import the movies again with its mask.")
    if "mask" not in cine:
        raise untraced
    blocks = [
        [dask.delayed(partial(unpadded, own_box(cine, n)))(*block) for block in own]
        for n, own in enumerate(_blocks(cine))
    ]
    tasks = [dask.delayed(contents_of)(block) for own in blocks for block in own]
    movies = _movies(cine, compute(tasks, label="Reading masks"), Parts(Path()), "", blocks)
    if not any(movie.traced.size for movie in movies):
        raise untraced
    return movies


def own_box(cine: xr.Dataset, subject: int) -> tuple[slice, ...]:
    """Return the part of ``(z, y, x)`` that holds the voxels of the subject at this position."""
    extent = cine.extent.values[subject]
    inside = [np.flatnonzero(cine[axis].values < size) for axis, size in zip(AXES, extent, strict=True)]
    if not all(map(len, inside)):
        raise InputError(
            f"The selection leaves no voxel of subject {cine.subject.values[subject]}. Widen it."
        )
    return tuple(slice(along[0], along[-1] + 1) for along in inside)


def own_grid(cine: xr.Dataset, subject: int) -> Grid:
    """Return the grid of the voxels in `own_box`."""
    coords = {axis: cine[axis].values[box] for axis, box in zip(AXES, own_box(cine, subject), strict=True)}
    return grid_of(xr.Dataset({"affine": (("row", "column"), cine.affine.values[subject])}, coords))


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


def _run(cine: xr.Dataset) -> int:
    return int(np.clip(_RUN_BYTES // (4 * np.prod(cine.image.shape[2:])), 1, _LONGEST_RUN))


def _blocks(cine: xr.Dataset) -> np.ndarray:
    """Return ``(subject, run, variable)`` tasks that give the padded images, and masks if there are any."""
    names = [name for name in ("image", "mask") if name in cine]
    return np.stack([blocks_of(cine[name], subject=1, frame=_run(cine)) for name in names], axis=-1)


def _movies(
    cine: xr.Dataset, runs: list[np.ndarray], parts: Parts, folder: str, blocks: Sequence[Sequence[Delayed]]
) -> list[Movie]:
    contents, numbers = np.concatenate(runs).reshape(*cine.image.shape[:2], -1), cine.frame.values
    measured, labels = contents[..., 0].copy(), contents & np.asarray(cine.get("has_mask", True))[..., None]
    labels[..., 0] = False
    return [
        Movie(
            *(str(name), own_grid(cine, n), own_box(cine, n), numbers, times, measured[n], labels[n]),
            *(_run(cine), parts, f"{folder}/{n}", 0, blocks[n]),
        )
        for n, (name, times) in enumerate(zip(cine.subject.values, cine.time.values, strict=True))
    ]


def _copied(box: tuple[slice, ...], *block: np.ndarray) -> dict[str, np.ndarray]:
    """Return a run's part. If all its frames are blank or untraced, one number a frame stands for them."""
    images, masks = run = unpadded(box, *block)
    contents = contents_of(run)
    images[~contents[:, 0]] = np.nan
    return {
        "image": images if contents[:, 0].any() else images[:, 0, 0, 0],
        "mask": masks if contents[:, 1:].any() else masks[:, 0, 0, 0],
        "contents": contents,
    }


def unpadded(box: tuple[slice, ...], images: np.ndarray, masks: np.ndarray | None = None) -> Frame:
    """Return one subject's block of frames without its padding. Without masks, those are all 0."""
    own = images[0][:, *box]
    traced = np.broadcast_to(np.uint8(0), own.shape) if masks is None else masks[0][:, *box]
    return np.where(np.isinf(own), np.nan, own).astype(np.float32, copy=False), traced


def _one_frame(block: Frame, position: int) -> Frame:
    return block[0][position].copy(), block[1][position].copy()


def contents_of(block: Frame) -> np.ndarray:
    """Return ``(frame, 256)``: whether the image shows anything, and then whether each label occurs.

    A blank frame is padding, whether it is NaN or was filled with one value.
    """
    images, masks = block
    contents = np.array([np.bincount(mask[mask > 0], minlength=256) > 0 for mask in masks])
    contents[:, 0] = np.fmin.reduce(images, axis=(1, 2, 3)) < np.fmax.reduce(images, axis=(1, 2, 3))
    return contents
