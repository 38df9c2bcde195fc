"""Tracings that are added to movies which are already imported."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from tonguearray.blocks import assembled, lengths, piece, spans
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid, grid_of, voxels
from tonguearray.io.images.masks import placed_mask
from tonguearray.io.images.movie import MovieFile
from tonguearray.io.images.volume import open_image
from tonguearray.tasks import task

Tracing = xr.DataArray | str | os.PathLike


def read_tracing(tracing: Tracing, grid: Grid, count: int, position: int | None) -> dict[int, np.ndarray]:
    """Return the traced frames by position, from one volume or from all ``count`` frames of a movie."""
    if isinstance(tracing, xr.DataArray):
        file = _as_file("given", grid_of(tracing), voxels(tracing)[None])
    else:
        file = open_image(Path(tracing))
    if file.length not in (1, count):
        raise InputError(f"The tracing has {file.length} frames. It needs one, or all {count} of the movie.")
    if file.length < count and position is None:
        raise InputError("Say which frame was traced (--frame), counting from 0.")
    blank = _as_file("of the movie", grid, np.broadcast_to(np.uint8(0), (count, *grid.shape)))
    mask, traced = placed_mask([(range(count) if file.length == count else [position or 0], file)], blank)
    if position is not None and not traced[position]:
        raise InputError(f"Frame {position} of the tracing is empty, but frame {traced.argmax()} is not.")
    return {n: mask.read(n, n + 1)[0] for n in np.flatnonzero(traced).tolist()}


def with_tracings(cine: xr.Dataset, tracings: Mapping[tuple[str, int], Tracing]) -> xr.Dataset:
    """Return the movies with these tracings, each given by its subject and frame, as traced masks."""
    subjects, frames, counts = cine["subject"].values.tolist(), cine["frame"].values.tolist(), lengths(cine)
    masks: dict[int, dict[int, np.ndarray]] = {}
    for (name, frame), tracing in tracings.items():
        if name not in subjects:
            raise InputError(f"No subject is called {name!r}. Give one such as {subjects[0]}.")
        n = subjects.index(name)
        if frame not in frames[: counts[n]]:
            raise InputError(f"Subject {name} has no frame {frame}. Its last is {frames[counts[n] - 1]}.")
        masks.setdefault(n, {}).update(
            read_tracing(tracing, own_grid(cine, n), counts[n], frames.index(frame))
        )
    return with_masks(cine, masks, traced=True)


def with_masks(
    cine: xr.Dataset, masks: Mapping[int, Mapping[int, np.ndarray]], *, traced: bool
) -> xr.Dataset:
    """Return the movies with further masks, by the positions of their subjects and frames."""
    image, blocks = cine["image"], {}
    new = xr.DataArray(np.zeros(image.shape[:2], bool), dims=image.dims[:2])
    for span in spans(lengths(cine), image):
        own = {
            n - span.start: mask
            for n, mask in masks.get(span.subject, {}).items()
            if span.start <= n < span.stop
        }
        new.values[span.subject, span.frames][[*own]] = True
        before = piece(cine["mask"], span) if "mask" in cine else None
        if own:
            shape = (span.stop - span.start, *image.shape[2:])
            blocks[span] = task(_painted, shape, before, own_box(cine, span.subject), own)
        elif before is not None:
            blocks[span] = before
    had = cine.get("has_mask", False)
    return cine.assign(
        mask=(image.dims, assembled(image.shape, np.uint8, blocks)),
        has_mask=new | had,
        traced=xr.where(new, traced, cine.get("traced", had)),
    )


def _painted(
    shape: tuple[int, ...], before: np.ndarray | None, box: tuple[slice, ...], masks: dict
) -> np.ndarray:
    block = np.zeros(shape, np.uint8) if before is None else before.copy()
    for position, mask in masks.items():
        block[position][box] = mask
    return block


def _as_file(name: str, grid: Grid, values: np.ndarray) -> MovieFile:
    return MovieFile(name, grid, len(values), values.dtype, lambda start, stop: values[start:stop], str)
