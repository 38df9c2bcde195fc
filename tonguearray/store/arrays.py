"""An array in a store, of which any task can read any part."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tonguearray.blocks import Box, Source, fill_of, size_of
from tonguearray.errors import StoreError
from tonguearray.store.coding import decode
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, file_name, within
from tonguearray.store.seal import Entry, SealedFile
from tonguearray.store.sources import StoreLocation
from tonguearray.tasks import Piece

_CACHED_BYTES = 4 << 20  # of one file, whatever a store declares
_MOST_RATIO = 255  # by which LZ4 packs, which is all that bounds the length of text


@dataclass(frozen=True, eq=False)
class StoredArray(Source):
    """An array with the manifest's entries for its files. A file without an entry is padding."""

    source: StoreLocation
    folder: str
    layout: Layout
    attrs: dict[str, Any]
    entries: dict[Index, Entry]
    version: int

    @property
    def shape(self) -> Index:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    @cached_property
    def exact(self) -> bool:
        return all(entry.filled for entry in self.entries.values())

    @cached_property
    def reach(self) -> np.ndarray:
        reach = np.zeros(self.shape[0], int)
        for index, entry in self.entries.items():
            rows, run, *_ = self.layout.box(index)
            for row, filled in zip(range(rows.start, rows.stop), _filled(entry, run), strict=False):
                reach[row] = max(reach[row], filled and min(run.start + filled, run.stop))
        return reach

    def piece(self, box: Box) -> Piece:
        # A task carries the entries of its own files alone, so it does not grow with the cohort.
        entries = {index: self.entries[index] for index in self._files(box)}
        own = StoredArray(self.source, self.folder, self.layout, {}, entries, self.version)
        return Piece(partial(own.read, box), math.prod(size_of(box)) * self.dtype.itemsize)

    def file(self, layout: Layout, index: Index) -> SealedFile | None:
        """Return a file, if an array of that layout would have the same one. Format 1 pads with zeros."""
        own = self.layout
        rows_agree = own.shape == layout.shape or (
            own.shard[:1] == (1,) and own.shape[2:] == layout.shape[2:]
        )
        agree = self.version > 1 and rows_agree and replace(own, shape=layout.shape) == layout
        return self._file(index) if agree and index in self.entries else None

    def read(self, box: Box, room: int = MAX_FILE_BYTES) -> np.ndarray:
        """Read the values in a box, fetching only their chunks. Any text among them must fit ``room``."""
        layout, result = self.layout, np.empty(0)
        shared = not layout.image and len(box) > 1 and size_of(box)[0] == 1 < layout.shard[0]
        for index in self._files(box):
            file, own = self._file(index), layout.box(index)
            part = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, own, strict=True)
            )
            unpacked = _MOST_RATIO * file.entry.size if self.dtype.kind == "O" else layout.chunk_bytes
            if shared and unpacked <= _CACHED_BYTES:
                values = _whole(file, layout)[within(part, own)].copy()
            else:
                values = _values(file, layout, within(part, own))
            if self.dtype.kind == "O":
                room = self.left_of(room, sum(map(len, set(values.flat))))
            if part == box:
                return values
            result = result if result.size else self._padding(box)
            result[within(part, box)] = values
        return result if result.size else self._padding(box)

    def left_of(self, room: int, needed: int) -> int:
        """Return the bytes that are left of ``room``, or refuse the store."""
        if needed > room:
            raise StoreError(f"{self.source.url} is refused: {self.folder} takes it over the size limit.")
        return room - needed

    def _padding(self, box: Box) -> np.ndarray:
        return np.full(size_of(box), fill_of(self.dtype), self.dtype)

    def _file(self, index: Index) -> SealedFile:
        return SealedFile(self.source, file_name(self.folder, index), self.entries[index])

    def _files(self, box: Box) -> Iterator[Index]:
        along = (range(a.start // n, -(-a.stop // n)) for a, n in zip(box, self.layout.shard, strict=True))
        return filter(self.entries.__contains__, itertools.product(*along))


def _filled(entry: Entry, run: slice) -> Iterator[int]:
    """Yield each subject's positions in a file before its padding. Format 1 does not say, so all count."""
    return map(int, entry.filled.split()) if entry.filled else itertools.repeat(run.stop)


def _values(file: SealedFile, layout: Layout, box: Box) -> np.ndarray:
    source, name, entry = file
    with source.blaming(name):
        return decode(partial(source.read, name, size=entry.size), entry, layout, box)


@lru_cache(maxsize=64)
def _whole(file: SealedFile, layout: Layout) -> np.ndarray:
    """Read a table's file that several subjects share. It is kept, as they are read one after another."""
    return _values(file, layout, tuple(slice(0, size) for size in layout.shard))
