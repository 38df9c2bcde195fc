"""Read and write one array's files. Zarr does both, a file at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from tonguearray.blocks import Box, Source, fill_of, filled_lengths, size_of
from tonguearray.errors import InputError, StoreError
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, file_name
from tonguearray.store.manifest import FORMAT_VERSION, Manifest, blaming, read_file
from tonguearray.store.seal import Entry, Sealed, describe
from tonguearray.store.sources import StoreLocation
from tonguearray.tasks import Piece

_CACHED_BYTES = 4 << 20  # of one file, whatever a store declares
_MOST_RATIO = 255  # by which LZ4 packs, which is all that bounds the length of text


@dataclass(frozen=True, eq=False)
class StoredArray(Source):
    """An array in a store, with the manifest's entries for its files. One without an entry is padding."""

    source: StoreLocation
    folder: str
    layout: Layout
    entries: dict[Index, Entry]
    version: int

    @property
    def shape(self) -> Index:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    @property
    def cost(self) -> int:
        """The most bytes that reading the whole array takes."""
        return max(self.layout.nbytes, len(self.entries) * math.prod(self.layout.shard) * self.dtype.itemsize)

    @property
    def exact(self) -> bool:
        return all(entry.filled for entry in self.entries.values())

    @cached_property
    def reach(self) -> np.ndarray:
        (rows, run, *_), reach = self.layout.shard, np.zeros(self.shape[0], int)
        for index, entry in self.entries.items():
            filled = np.array([*map(int, entry.filled.split())] or [run] * rows, int)[
                : len(reach) - index[0] * rows
            ]
            own = reach[index[0] * rows :][: len(filled)]
            own[:] = np.maximum(own, np.where(filled, index[1] * run + filled, 0))
        return np.minimum(reach, self.shape[1])

    def piece(self, box: Box) -> Piece:
        # A task carries the entries of its own files alone, so it does not grow with the cohort.
        own = replace(self, entries={index: self.entries[index] for index in self._files(box)})
        return Piece(partial(own.read, box), math.prod(size_of(box)) * self.dtype.itemsize)

    def file(self, layout: Layout, index: Index) -> tuple[Piece, Entry] | None:
        """Return the content and the entry of a file, if an array of that layout would have the same one."""
        own = self.layout
        rows_agree = own.shape == layout.shape or (
            own.shard[:1] == (1,) and own.shape[2:] == layout.shape[2:]
        )
        agree = self.version == FORMAT_VERSION and rows_agree and replace(own, shape=layout.shape) == layout
        if not (agree and (entry := self.entries.get(index))):
            return None
        return Piece(partial(_content, self.source, file_name(self.folder, index), entry), entry.size), entry

    def read_all(self, limit: int) -> np.ndarray:
        """Read every value, unless that takes over ``limit`` bytes."""
        self._check_size(max(self.cost, *self.shape, 0), limit)
        return self.read(tuple(slice(0, size) for size in self.shape), limit)

    def read(self, box: Box, text_limit: int = MAX_FILE_BYTES) -> np.ndarray:
        """Read the values in a box. Only the chunks that hold them are fetched."""
        layout, result = self.layout, None
        shared = not layout.image and len(box) > 1 and size_of(box)[0] == 1 < layout.shard[0]
        for index in self._files(box):
            edges = zip(box, own := _box_of(index, layout), strict=True)
            part = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in edges)
            file = self.source, file_name(self.folder, index), (entry := self.entries[index]), layout
            unpacked = _MOST_RATIO * entry.size if self.dtype.kind == "O" else layout.chunk_bytes
            if shared and unpacked <= _CACHED_BYTES:
                values = _whole(*file, index)[_within(part, own)].copy()
            else:
                values = _values(*file, part)
            if self.dtype.kind == "O":  # the length of text is not declared
                text_limit -= sum(map(len, set(values.flat)))
                self._check_size(0, text_limit)
            if part == box:
                return values
            result = self._padding(box) if result is None else result
            result[_within(part, box)] = values
        return self._padding(box) if result is None else result

    def _padding(self, box: Box) -> np.ndarray:
        return np.full(size_of(box), fill_of(self.dtype), self.dtype)

    def _files(self, box: Box) -> Iterator[Index]:
        along = (range(a.start // n, -(-a.stop // n)) for a, n in zip(box, self.layout.shard, strict=True))
        return filter(self.entries.__contains__, itertools.product(*along))

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise StoreError(f"{self.source.url} is refused: {self.folder} takes it over the size limit.")


def stored_array(manifest: Manifest, folder: str) -> StoredArray:
    layout = manifest.arrays[folder][0]
    return StoredArray(manifest.source, folder, layout, manifest.entries[folder], manifest.version)


def encode(values: np.ndarray, layout: Layout) -> Any:
    """Return the file that starts with these values and is padded after them. Pure padding has no bytes."""
    if layout.dtype.kind == "O" and sum(map(len, values.flat)) > MAX_FILE_BYTES // 4:
        raise InputError(f"A text variable holds over {MAX_FILE_BYTES >> 22} MiB in one chunk. Shorten it.")
    files: dict[str, Any] = {}
    _opened(MemoryStore(files), layout)[tuple(map(slice, values.shape))] = values
    return files.popitem()[1].as_numpy_array().data if files else b""  # a view, as a copy costs a sixth more


def entry_of(content: bytes, layout: Layout, index: Index, values: np.ndarray | None = None) -> Entry:
    """Describe a file for the manifest. Without its ``values`` it is decoded, and so checked."""
    entry = describe(content, layout)
    if values is None:
        store = Sealed(lambda start, stop: content[start:stop], entry, layout, box := _box_of(index, layout))
        values = np.asarray(_opened(store, layout)[box])
    if layout.dims[:1] != ("subject",) or values.ndim < 2:
        return entry
    return entry._replace(filled=" ".join(map(str, filled_lengths(values))))


def _values(source: StoreLocation, name: str, entry: Entry, layout: Layout, part: Box) -> np.ndarray:
    with blaming(source, name):
        store = Sealed(partial(source.read, name, size=entry.size), entry, layout, part)
        values = np.asarray(_opened(store, layout)[part])
    return _as_objects(values) if layout.dtype.kind == "O" else values


@lru_cache(maxsize=64)
def _whole(source: StoreLocation, name: str, entry: Entry, layout: Layout, index: Index) -> np.ndarray:
    """Read a table's file that several subjects share. It is kept, as they are read one after another."""
    return _values(source, name, entry, layout, _box_of(index, layout))


def _box_of(index: Index, layout: Layout) -> Box:
    edges = zip(index, layout.shard, layout.shape, strict=True)
    return tuple(slice(i * n, min((i + 1) * n, size)) for i, n, size in edges)


def _within(part: Box, box: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True))


def _opened(store: Any, layout: Layout) -> zarr.Array:
    config: Any = {"order": "C", "write_empty_chunks": False}
    return zarr.Array(zarr.AsyncArray(_metadata(layout), StorePath(store), config))


@lru_cache(maxsize=256)
def _metadata(layout: Layout) -> Any:
    return zarr.Array.from_dict(StorePath(MemoryStore()), layout.metadata({})).metadata


def _content(source: StoreLocation, name: str, entry: Entry) -> bytes:
    with blaming(source, name):
        return read_file(source, name, entry)


def _as_objects(text: np.ndarray) -> np.ndarray:
    """Convert text to Python's, with one string for each run, as a recording's name is on all its frames."""
    flat = text.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]][: flat.size])
    return np.repeat(flat[starts].astype(object), np.diff(starts, append=flat.size)).reshape(text.shape)
