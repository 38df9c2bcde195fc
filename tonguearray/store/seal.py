"""What Zarr does not check: that a file is there, is the one that was sealed, and unpacks to its size.

Zarr takes a lost file, or a hole in a shard, for NaN, and unpacks whatever a chunk declares. So it is handed
only bytes that have been held to their file's entry in the manifest.
"""

import hashlib
import math
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import blosc

from tonguearray.blocks import Box
from tonguearray.store.layout import MAX_FILE_BYTES, Layout
from tonguearray.store.sources import StoreLocation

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


class SealedFile(NamedTuple):
    """A file of a store, with its entry in the manifest."""

    source: StoreLocation
    name: str
    entry: Entry

    def read(self) -> bytes:
        """Read the whole file. Raise `StoreError` unless it is the one that was sealed."""
        with self.source.blaming(self.name):
            return self._content()

    def fault(self) -> str:
        """Say what is wrong with the file, if anything."""
        try:
            self._content()
        except FileNotFoundError:
            return "missing"
        except (ValueError, OSError) as error:
            return f"damaged, as {error}"
        return ""

    def _content(self) -> bytes:
        content = self.source.read(self.name, 0, self.entry.size + 1, self.entry.size)
        if describe(content).sha256 != self.entry.sha256:
            raise ValueError("its checksum is wrong")
        return content


def describe(content: Any, layout: Layout | None = None, filled: Iterable[int] = ()) -> Entry:
    """Make a file's entry in the manifest. Give ``layout`` for a file of chunks."""
    places = _places(content, layout).tolist() if layout else []
    checksums = "".join(content[stop - 4 : stop].hex() or NO_CHUNK for _, stop in places)
    return Entry(len(content), hashlib.sha256(content).hexdigest(), checksums, " ".join(map(str, filled)))


def checked(read: Callable[[int, int], bytes], entry: Entry, layout: Layout, box: Box) -> np.ndarray:
    """Return a file's bytes, of which only the index and the chunks that hold a box of it are fetched.

    That takes at most two calls of ``read(start, stop)``. Raises ValueError if they are not as sealed.
    """
    touched = tuple(slice(a.start // n, -(-a.stop // n)) for a, n in zip(box, layout.chunk, strict=True))
    wanted = np.arange(len(entry.crc32c) // 8).reshape(layout.chunks_in_file)[touched].ravel()
    content = np.empty(entry.size, np.uint8)  # Zarr looks at nothing but what is fetched
    first = max(entry.size - _index_bytes(layout), 0) if layout.image else 0
    content.data[first:] = read(first, entry.size)
    places = _places(content, layout)[wanted]
    if first and len(present := places[places[:, 1] > 0]):
        start, stop = int(present.min()), int(present.max())
        content.data[start:stop] = read(start, stop)
    for number, (start, stop) in zip(wanted.tolist(), places.tolist(), strict=True):
        checksum = entry.crc32c[8 * number : 8 * number + 8]
        if stop or checksum not in (NO_CHUNK, "0" * 8):
            _check_chunk(content[start:stop], checksum, layout)
    return content


def _index_bytes(layout: Layout) -> int:
    return 16 * math.prod(layout.chunks_in_file) + 4


def _places(content: Any, layout: Layout) -> np.ndarray:
    """Tell where each chunk starts and stops in a file. An absent one has 0 for both."""
    if not layout.image:
        return np.array([[0, len(content)]])
    index = bytes(content[-_index_bytes(layout) :])
    if len(index) != _index_bytes(layout) or crc(index[:-4]) != index[-4:]:
        raise ValueError("its checksum is wrong")
    table = np.frombuffer(index[:-4], "<u8").reshape(-1, 2)
    table = np.where((table == _ABSENT).all(axis=1, keepdims=True), 0, table)
    places = table.cumsum(axis=1)
    if max(table.max(), places.max()) > len(content) - len(index):
        raise ValueError("its index points outside it")
    return places


def _check_chunk(chunk: np.ndarray, checksum: str, layout: Layout) -> None:
    """Check a chunk against its checksum in the manifest, and the sizes that its codecs trust."""
    if len(chunk) < 20 or chunk[-4:].tobytes().hex() != checksum:
        raise ValueError("it is not the file that was sealed")
    if crc(chunk[:-4]).hex() != checksum:
        raise ValueError("its checksum is wrong")
    unpacked, _, packed = struct.unpack_from("<3I", chunk.data, 4)  # Blosc's header
    if layout.dtype.kind != "O":
        fits = packed == len(chunk) - 4 and unpacked == layout.chunk_bytes
    elif fits := packed == len(chunk) - 4 and unpacked <= MAX_FILE_BYTES:  # text starts with its item count
        fits = int.from_bytes(blosc.decompress(chunk[:-4])[:4], "little") == math.prod(layout.chunk)
    if not fits:
        raise ValueError("a chunk has the wrong size")


def crc(content: Any) -> bytes:
    """Return the four bytes that Zarr puts after a chunk or an index."""
    return google_crc32c.value(content).to_bytes(4, "little")
