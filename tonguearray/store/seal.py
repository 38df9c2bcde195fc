"""What Zarr does not check: that a file is there, is the one that was sealed, and unpacks to its size.

Zarr takes a lost file, or a hole in a shard, for NaN, and unpacks whatever a chunk declares. So it reads
through `Sealed`, which holds each file to its entry in the manifest.
"""

import asyncio
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import google_crc32c
from numcodecs import blosc
from numpy import frombuffer
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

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

    @property
    def chunks(self) -> list[str]:
        return [self.crc32c[start : start + 8] for start in range(0, len(self.crc32c), 8)]


def describe(content: bytes, layout: Layout | None = None) -> Entry:
    """Make a file's entry in the manifest. Give ``layout`` for a file of chunks."""
    places = _places(content[-_index_bytes(layout) :], len(content), layout) if layout else []
    checksums = "".join(content[place.stop - 4 : place.stop].hex() or NO_CHUNK for place in places)
    return Entry(len(content), hashlib.sha256(content).hexdigest(), checksums)


class Sealed(Store):
    """One file of chunks, as a Zarr store that raises ValueError where it differs from its entry.

    It wraps no store of Zarr's own, as those follow links, and some of their methods would bypass the checks.
    """

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, read: Callable[[int, int], bytes], entry: Entry, layout: Layout) -> None:
        super().__init__(read_only=True)
        self._read, self._entry, self._layout = read, entry, layout
        self._places: list[range] = []

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start, stop = 0, self._entry.size
        if isinstance(byte_range, SuffixByteRequest):
            start = max(stop - byte_range.suffix, 0)
        elif isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, byte_range.end
        return prototype.buffer.from_bytes(await asyncio.to_thread(self._checked, start, stop))

    def _checked(self, start: int, stop: int) -> bytes:
        content, layout = self._read(start, stop), self._layout
        # Zarr asks first for a shard's index or for the whole file, and both end in the index.
        self._places = self._places or _places(content[-_index_bytes(layout) :], self._entry.size, layout)
        for place, checksum in zip(self._places, self._entry.chunks, strict=True):
            if not place and checksum not in (NO_CHUNK, "0" * 8):
                raise ValueError("it is not the file that was sealed")
            if place and start <= place.start and place.stop <= stop:
                _check_chunk(memoryview(content)[place.start - start : place.stop - start], checksum, layout)
        return content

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
    checksum = google_crc32c.value(index[:-4]).to_bytes(4, "little")
    if len(index) != _index_bytes(layout) or index[-4:] != checksum:
        raise ValueError("its checksum is wrong")
    table = frombuffer(index[:-4], "<u8").reshape(-1, 2).tolist()
    places = [range(0) if start == _ABSENT else range(start, start + count) for start, count in table]
    if any(place.stop > size - len(index) for place in places):
        raise ValueError("its index points outside it")
    return places


def _check_chunk(chunk: memoryview, checksum: str, layout: Layout) -> None:
    """Check a chunk's checksum, which Zarr then holds its bytes to, and the sizes that its codecs trust."""
    if chunk[-4:].hex() != checksum:
        raise ValueError("it is not the file that was sealed")
    unpacked, _, packed = frombuffer(chunk[4:16], "<u4").tolist()
    text = layout.dtype.kind == "O"
    fits = packed == len(chunk) - 4 and (
        unpacked <= MAX_FILE_BYTES if text else unpacked == layout.chunk_bytes
    )
    if fits and text:  # which starts with the number of its items
        fits = int.from_bytes(blosc.decompress(chunk[:-4])[:4], "little") == math.prod(layout.chunk)
    if not fits:
        raise ValueError("a chunk has the wrong size")
