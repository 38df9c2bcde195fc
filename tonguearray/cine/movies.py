"""Take each subject's movie out of a cine dataset, without the padding that gives all subjects one shape."""

from dataclasses import dataclass
from functools import partial

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.tasks import blocks_of, compute

_BLOCK_BYTES = 8 << 20
_LONGEST_RUN = 64
_SAMPLE = 12  # frames that stand for a movie when it is matched to another speaker's

Frame = tuple[np.ndarray, np.ndarray]  # an image and its mask, or a run of each


@dataclass(frozen=True, eq=False)
class Movie:
    """One subject without its padding. Frames are counted by position.

    ``blocks`` are tasks that give ``(images, masks)`` for ``run`` frames each. ``labels[frame, label]`` says
    which labels are traced, and ``measured[frame]`` whether the image shows anything.
    """

    name: str
    grid: Grid
    box: tuple[slice, ...]
    run: int
    blocks: list[Delayed]
    measured: np.ndarray
    labels: np.ndarray

    @property
    def traced(self) -> np.ndarray:
        """The frames that have both an image and a mask."""
        return np.flatnonzero(self.measured & self.labels.any(axis=1))

    @property
    def sample(self) -> np.ndarray:
        """A few measured frames, spread over the movie."""
        frames = np.flatnonzero(self.measured)
        return frames[evenly(len(frames), _SAMPLE)]

    def frame(self, position: int) -> Delayed:
        """Return a task that gives one frame's ``(image, mask)``."""
        return dask.delayed(_one_frame)(self.blocks[position // self.run], int(position % self.run))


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


def survey(cine: xr.Dataset) -> list[Movie]:
    """Read a validated dataset once, to learn which frames are measured and traced. Some must be."""
    untraced = InputError("No frame is traced. Trace one, and import the movies again with its mask.")
    if "mask" not in cine:
        raise untraced
    run = int(np.clip(_BLOCK_BYTES // (4 * np.prod(cine.image.shape[2:])), 1, _LONGEST_RUN))
    images, masks = (blocks_of(cine[name], subject=1, frame=run) for name in ("image", "mask"))
    blocks = [
        list(map(dask.delayed(partial(unpadded, own_box(cine, n))), images[n], masks[n]))
        for n in range(len(images))
    ]
    found = compute(
        [dask.delayed(contents_of)(block) for own in blocks for block in own], label="Reading masks"
    )
    contents = np.concatenate(found).reshape(*cine.image.shape[:2], -1)
    measured, labels = contents[..., 0].copy(), contents & cine.has_mask.values[..., None]
    labels[..., 0] = False
    if not (measured & labels.any(axis=2)).any():
        raise untraced
    return [
        Movie(str(name), own_grid(cine, n), own_box(cine, n), run, blocks[n], measured[n], labels[n])
        for n, name in enumerate(cine.subject.values)
    ]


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
