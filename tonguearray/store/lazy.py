"""A stored array as a Dask array that reads only what is selected from it."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from tonguearray.store.arrays import Selection, StoredArray
from tonguearray.store.identity import digest
from tonguearray.store.layout import SHARD_BYTES

_FRAME_WORTH_A_TASK = 512 << 10  # bytes; smaller frames share the task of their shard


class _SameAsArray(type):
    """Up to 2026.9, xarray refuses lazy arrays together unless the set of their types has one member."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is da.Array

    def __hash__(cls) -> int:
        return hash(da.Array)


class _Selectable(da.Array, metaclass=_SameAsArray):
    """Positions, slices and new blocks of this array make new reading tasks.

    Dask would read each block whole and then cut it, so one small frame would fetch all of its shard.
    """

    origin: tuple[str, StoredArray, str, Selection]

    def __getitem__(self, key: Any) -> da.Array:
        name, array, token, selection = self.origin
        parts = _as_slices(da.slicing.normalize_index(key, self.shape))
        if parts is None or name != self.name:  # the name changes if values are assigned to
            return super().__getitem__(key)
        remaining = iter(parts)
        narrowed = [chosen[next(remaining)] if isinstance(chosen, range) else chosen for chosen in selection]
        empty = any(isinstance(chosen, range) and not chosen for chosen in narrowed)
        return super().__getitem__(key) if empty else _select(array, token, narrowed)

    def rechunk(self, *args: Any, **kwargs: Any) -> da.Array:
        """Rechunk as Dask does, but read a block of whole stored chunks directly, in one task."""
        name, array, token, selection = self.origin
        result = super().rechunk(*args, **kwargs)
        if name != self.name or result.chunks == self.chunks:
            return result
        sizes = iter(result.chunks)
        pieces = [
            _cut_as(chosen, next(sizes)) if isinstance(chosen, range) else [chosen] for chosen in selection
        ]
        splits = any(len(cut) > 1 and step > 1 for cut, step in zip(pieces, array.layout.chunk, strict=True))
        return (
            result if splits or not all(map(all, result.chunks)) else _reading(da.Array, array, token, pieces)
        )


def lazy_array(array: StoredArray) -> da.Array:
    """Wrap a stored array, which must not be empty, as a Dask array."""
    token = digest([array.source.url, array.folder, str(array.layout), list(array.entries.values())])
    return _select(array, token, [range(size) for size in array.layout.shape])


def frame_readers(movies: Mapping[str, Any]) -> dict[str, Callable[[int, int], np.ndarray]]:
    """Return for each movie a function that gives ``movie[start:stop]`` inside a task.

    The result is empty unless all are plain selections from a store in a folder, and some have large frames.
    Any other movie is quicker to read from a copy.
    """
    readers, largest = {}, 0
    for key, movie in movies.items():
        if not isinstance(movie, _Selectable) or movie.origin[0] != movie.name:
            return {}
        _, array, _, selection = movie.origin
        if not Path(array.source.url).is_dir():
            return {}
        files = itertools.product(*map(_files, selection, array.layout.shard))
        own = replace(array, entries={index: array.entries[index] for index in files})
        readers[key], largest = partial(_frames, own, selection), max(largest, array.layout.chunk_bytes)
    return dict(readers) if largest >= _FRAME_WORTH_A_TASK else {}


def _frames(array: StoredArray, selection: Selection, start: int, stop: int) -> np.ndarray:
    axis, frames = next((n, chosen) for n, chosen in enumerate(selection) if isinstance(chosen, range))
    return array.read([*selection[:axis], frames[start:stop], *selection[axis + 1 :]])


def _as_slices(key: tuple[Any, ...]) -> list[int | slice] | None:
    """Rewrite an index as positions and slices, or return None if it needs more than those."""
    lists = [part for part in key if not isinstance(part, int | np.integer | slice)]
    if len(lists) > 1 or not all(isinstance(part, np.ndarray) and part.shape == (1,) for part in lists):
        return None
    return [slice(part[0], part[0] + 1) if isinstance(part, np.ndarray) else part for part in key]


def _select(array: StoredArray, token: str, selection: Selection) -> da.Array:
    layout = array.layout
    few = math.prod(layout.chunks_in_file) <= SHARD_BYTES // _FRAME_WORTH_A_TASK  # whatever a store declares
    box = layout.chunk if few and layout.chunk_bytes >= _FRAME_WORTH_A_TASK else layout.shard
    result = _reading(_Selectable, array, token, [_cut(*pair) for pair in zip(selection, box, strict=True)])
    result.origin = (result.name, array, token, selection)
    return result


def _reading(make: type[da.Array], array: StoredArray, token: str, pieces: list[list[Any]]) -> Any:
    """Make an array with one reading task for each combination of the dimensions' ``pieces``."""
    chunks = tuple(tuple(map(len, cut)) for cut in pieces if isinstance(cut[0], range))
    name = "read-" + digest([token, str(pieces)])[:32]
    files = [
        [_files(chosen, step) for chosen in cut] for cut, step in zip(pieces, array.layout.shard, strict=True)
    ]
    blocks = itertools.product(*(range(len(sizes)) for sizes in chunks))
    graph = {}
    for block, piece, touched in zip(
        blocks, itertools.product(*pieces), itertools.product(*files), strict=True
    ):
        # A task carries the entries of its own files alone, so it does not grow with the cohort.
        own = replace(array, entries={index: array.entries[index] for index in itertools.product(*touched)})
        graph[name, *block] = (partial(own.read, piece),)
    return make(graph, name, chunks, meta=np.empty((0,) * len(chunks), array.layout.dtype))


def _files(chosen: int | range, step: int) -> range:
    low, high = sorted((chosen[0], chosen[-1])) if isinstance(chosen, range) else (chosen, chosen)
    return range(low // step, high // step + 1)


def _cut_as(chosen: range, sizes: tuple[int, ...]) -> list[range]:
    return [chosen[start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _cut(chosen: int | range, step: int) -> list[Any]:
    """Split a range wherever it passes from one box of ``step`` positions to the next."""
    if isinstance(chosen, int):
        return [chosen]
    pieces = []
    while chosen:
        room = step - 1 - chosen[0] % step if chosen.step > 0 else chosen[0] % step
        count = room // abs(chosen.step) + 1
        pieces.append(chosen[:count])
        chosen = chosen[count:]
    return pieces
