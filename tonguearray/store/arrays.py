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

from tonguearray.blocks import Box, Source, fill_of, size_of
from tonguearray.errors import InputError, StoreError
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, file_name
from tonguearray.store.manifest import FORMAT_VERSION, Manifest, blaming, read_file
from tonguearray.store.seal import NO_CHUNK, Entry, Sealed
from tonguearray.store.sources import StoreLocation
from tonguearray.tasks import Piece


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

    @cached_property
    def reach(self) -> np.ndarray:
        layout, reach = self.layout, np.zeros(self.shape[0], int)
        for index, entry in self.entries.items():
            held = [number for number, checksum in enumerate(entry.chunks) if checksum != NO_CHUNK]
            last = np.unravel_index(held or [0], layout.chunks_in_file)[1].max()
            own = reach[index[0] * layout.shard[0] :][: layout.shard[0]]
            own[:] = np.maximum(own, index[1] * layout.shard[1] + (last + 1) * layout.chunk[1])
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
        result = None
        for index in self._files(box):
            edges = zip(box, index, self.layout.shard, strict=True)
            part = tuple(slice(max(own.start, i * n), min(own.stop, (i + 1) * n)) for own, i, n in edges)
            name, entry = file_name(self.folder, index), self.entries[index]
            with blaming(self.source, name):
                store = Sealed(partial(self.source.read, name, size=entry.size), entry, self.layout)
                values = np.asarray(_opened(store, self.layout)[part])
            if self.dtype.kind == "O":  # the length of text is not declared
                text_limit -= int(np.strings.str_len(values).sum())
                self._check_size(0, text_limit)
                values = _as_objects(values)
            if part == box:
                return values
            result = self._padding(box) if result is None else result
            result[*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True))] = (
                values
            )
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


def encode(values: np.ndarray, layout: Layout) -> bytes:
    """Return the file that starts with these values and is padded after them. Pure padding has no bytes."""
    if layout.dtype.kind == "O" and sum(map(len, values.flat)) > MAX_FILE_BYTES // 4:
        raise InputError(f"A text variable holds over {MAX_FILE_BYTES >> 22} MiB in one chunk. Shorten it.")
    files: dict[str, Any] = {}
    _opened(MemoryStore(files), layout)[tuple(map(slice, values.shape))] = values
    return b"".join(content.to_bytes() for content in files.values())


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
