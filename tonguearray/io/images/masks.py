"""Masks of a movie: checked against it, and placed at their frames."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.images.movie import MovieFile, describe
from tonguearray.io.images.sources import Subject, frame_number
from tonguearray.io.images.volume import open_image

Mask = tuple[MovieFile, np.ndarray]  # uint8 labels for all frames of a movie, and which frames are traced
_Placed = list[tuple[Sequence[int], MovieFile]]  # files, each with the movie's frames that its own show


def open_mask(source: Subject) -> Mask:
    """Open a subject's mask files, and find which of the image's frames they show."""
    files = {path: open_image(path) for path in source.mask}
    return placed_mask([(_frames(path, file, source), file) for path, file in files.items()], source.movie)


def placed_mask(placed: _Placed, image: MovieFile) -> Mask:
    """Put masks on the voxels and frames of ``image``. This reads them once, to check them."""
    pieces = [(frames, _corner(file, image), file) for frames, file in placed]
    traced, digest = np.zeros(image.length, bool), hashlib.sha256()
    for frame, labels in _shown(pieces, image.grid.shape, 0, image.length):
        traced[frame] = labels.any()
        digest.update(labels.data)
    if not traced.any():
        raise InputError(
            f"The mask {placed[0][1].source} is empty in every frame. Trace a frame, or leave it out."
        )
    mask = replace(
        image,
        stored=image.grid,
        dtype=np.dtype(np.uint8),
        load=partial(_load, pieces, image.grid.shape),
        digest=partial(str, digest.hexdigest()),
        seekable=all(file.seekable or file.length == 1 for _, file in placed),
        assumed=tuple(note for _, file in placed for note in file.assumed if not note.startswith("a frame ")),
    )
    return mask, traced


def _corner(mask: MovieFile, image: MovieFile) -> np.ndarray:
    """Find the image's voxel (z, y, x) at the mask's first one. 3D Slicer crops masks to what is traced.

    The voxels need to agree only to a tenth of one, since tracing programs square up a slightly sheared grid.
    """
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (mask.grid.size - 1)
    shifts = image.grid.to_index(mask.grid.to_world(corners)) - corners
    off = np.abs(shifts - np.rint(shifts[0])).max() >= 0.1 and mask.grid.size.prod() > 1  # 1 means empty
    # Another size at the same origin is likelier another subject's mask than a crop, unless it is Slicer's.
    resized = mask.grid.shape != image.grid.shape and not mask.source.lower().endswith(".nrrd")
    if off or (resized and np.allclose(mask.stored.affine[:, 3], image.stored.affine[:, 3])):
        raise InputError(
            f"The mask {mask.source} does not match its image {image.source}: it has {describe(mask.grid)}, "
            f"and the image {describe(image.grid)}. Check the pairing and the orientation, or save the mask "
            "on the image's grid."
        )
    return np.rint(shifts[0]).astype(int)[::-1]


def _frames(path: Path, file: MovieFile, source: Subject) -> Sequence[int]:
    """Find which frames of the image a mask file shows."""
    image = source.movie
    if file.length == image.length and len(source.mask) == 1:
        return range(file.length)
    if file.index is not None and source.options.mask_frame is None:  # a sequence of the traced frames
        index = np.arange(image.length) if image.index is None else image.index
        found, frames = np.nonzero(np.isclose(file.index[:, None], index, rtol=0, atol=1e-4))
        if np.array_equal(found, np.arange(file.length)):
            return frames.tolist()
    frame = source.options.mask_frame if len(source.mask) == 1 else None
    if frame is None and len(source.image) == image.length > 1 and any(map(str.isdigit, path.name)):
        numbers = sorted(map(frame_number, source.image))
        frame = numbers.index(frame_number(path)) if frame_number(path) in numbers else None
    if file.length > 1 or frame is None or frame not in range(image.length):
        _corner(file, image)  # another subject's mask is better told by its voxels
        raise InputError(
            f"The mask {path} does not match its image {image.source}: it has {file.length} of "
            f"{image.length} frames. Save it with all frames, empty where untraced. For a single volume, say "
            f"which frame it shows (0 to {image.length - 1}) with --mask-frame or a mask_frame column."
        )
    return [int(frame)]


def _load(pieces: list[tuple], shape: tuple[int, ...], start: int, stop: int) -> np.ndarray:
    block = np.zeros((stop - start, *shape), np.uint8)
    for frame, labels in _shown(pieces, shape, start, stop):
        block[frame - start] = labels
    return block


def _shown(pieces: list[tuple], shape: tuple, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the frames from ``start`` to ``stop`` that files show, with labels on the image's voxels."""
    for frames, corner, file in pieces:
        first, last = np.searchsorted(frames, [start, stop]).tolist()
        low, high = np.clip(corner, 0, shape), np.clip(corner + file.grid.shape, 0, shape)
        for n, values in enumerate(file.read(first, last) if first < last else (), first):
            values = _as_labels(values, file.source)
            inside = values[*map(slice, low - corner, high - corner)]
            if inside.size < values.size and np.count_nonzero(inside) < np.count_nonzero(values):
                raise InputError(
                    f"The mask {file.source} does not match its image: some of its labels lie outside it. "
                    "Check the pairing, or save the mask on the image's grid."
                )
            labels = np.zeros(shape, np.uint8)
            labels[*map(slice, low, high)] = inside
            yield frames[n], labels


def _as_labels(values: np.ndarray, source: str) -> np.ndarray:
    if values.dtype in (np.uint8, bool):
        return values
    values = np.where(np.isnan(values), 0, values)
    labels = np.rint(values).clip(0, 255)
    if (wrong := np.abs(values - labels) > 0.01).any():
        raise InputError(
            f"The mask {source} holds the value {values[wrong][0]:g}, but labels are whole numbers from 0 to "
            "255. Check that it is a mask, and threshold or renumber it."
        )
    return labels
