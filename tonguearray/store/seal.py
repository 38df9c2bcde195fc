"""What Zarr does not check: that a file is there, is the one that was sealed, and unpacks to its size.

Zarr takes a lost file, or a hole in a shard, for NaN, and unpacks whatever a chunk declares. So it reads
through `Sealed`, which holds each file to its entry in the manifest.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import blosc
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

from tonguearray.blocks import Box
from tonguearray.store.layout import MAX_FILE_BYTES, Layout

NO_CHUNK = "-" * 8  # in an entry, in place of a checksum; format 1 had zeros
_ABSENT = 2**64 - 1  # in a shard's index


class Entry(NamedTuple):
    """What the manifest knows of a file.

    ``crc32c`` has eight hex digits for each chunk in it. ``filled`` has a number for each subject in it: how
    many of the file's positions along the second dimension come before that subject's padding.
    """

    size: int
    sha256: str
    crc32c: str = ""
    filled: str = ""


def describe(content: bytes, layout: Layout | None = None) -> Entry:
    """Make a file's entry in the manifest. Give ``layout`` for a file of chunks."""
    places = _places(content[-_index_bytes(layout) :], len(content), layout) if layout else []
    checksums = "".join(content[place.stop - 4 : place.stop].hex() or NO_CHUNK for place in places)
    return Entry(len(content), hashlib.sha256(content).hexdigest(), checksums)


class Sealed(Store):
    """The chunks of one file that hold a box, as a Zarr store. Raises ValueError if they are not as sealed.

    It wraps no store of Zarr's own, as those follow links, and some of their methods would bypass the checks.
    """

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, read: Callable[[int, int], bytes], entry: Entry, layout: Layout, box: Box) -> None:
        super().__init__(read_only=True)
        self._read, self._size = read, entry.size
        edges = zip(box, layout.chunk, layout.shard, strict=True)
        touched = tuple(slice(a.start % n // step, (a.stop - 1) % n // step + 1) for a, step, n in edges)
        wanted = np.arange(len(entry.crc32c) // 8).reshape(layout.chunks_in_file)[touched].ravel().tolist()
        # At most two requests: the index, and all that lies from the first chunk to the last.
        start = 0 if 8 * len(wanted) == len(entry.crc32c) else max(entry.size - _index_bytes(layout), 0)
        self._held = [(start, read(start, entry.size))]
        places = _places(self._held[0][1][-_index_bytes(layout) :], entry.size, layout)
        if start and (present := [places[number] for number in wanted if places[number]]):
            start = min(place.start for place in present)
            self._held.append((start, read(start, max(place.stop for place in present))))
        for number in wanted:
            place, checksum = places[number], entry.crc32c[8 * number : 8 * number + 8]
            if place or checksum not in (NO_CHUNK, "0" * 8):
                _check_chunk(self._bytes(place.start, place.stop), checksum, layout)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start, stop = 0, self._size
        if isinstance(byte_range, SuffixByteRequest):
            start = max(stop - byte_range.suffix, 0)
        elif isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, byte_range.end
        return prototype.buffer.from_bytes(self._bytes(start, stop))

    def _bytes(self, start: int, stop: int) -> memoryview:
        for origin, content in self._held:
            if origin <= start and stop <= origin + len(content):
                return memoryview(content)[start - origin : stop - origin]
        return memoryview(self._read(start, stop) if stop > start else b"")

    def _unsupported(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unsupported
    __eq__, __hash__ = object.__eq__, object.__hash__


def _index_bytes(layout: Layout) -> int:
    return 16 * math.prod(layout.chunks_in_file) + 4


def _places(index: bytes, size: int, layout: Layout) -> list[range]:
    """List where each chunk lies in a file. The range of an absent one is empty."""
    if not layout.image:
        return [range(size)]
    checksum = google_crc32c.value(bytes(index[:-4])).to_bytes(4, "little")
    if len(index) != _index_bytes(layout) or index[-4:] != checksum:
        raise ValueError("its checksum is wrong")
    table = np.frombuffer(index[:-4], "<u8").reshape(-1, 2).tolist()
    places = [range(0) if start == _ABSENT else range(start, start + count) for start, count in table]
    if any(place.stop > size - len(index) for place in places):
        raise ValueError("its index points outside it")
    return places


def _check_chunk(chunk: memoryview, checksum: str, layout: Layout) -> None:
    """Check a chunk's checksum, which Zarr then holds its bytes to, and the sizes that its codecs trust."""
    if chunk[-4:].hex() != checksum:
        raise ValueError("it is not the file that was sealed")
    unpacked, _, packed = np.frombuffer(chunk[4:16], "<u4").tolist()
    text = layout.dtype.kind == "O"
    fits = packed == len(chunk) - 4 and (
        unpacked <= MAX_FILE_BYTES if text else unpacked == layout.chunk_bytes
    )
    if fits and text:  # which starts with the number of its items
        fits = int.from_bytes(blosc.decompress(chunk[:-4])[:4], "little") == math.prod(layout.chunk)
    if not fits:
        raise ValueError("a chunk has the wrong size")
