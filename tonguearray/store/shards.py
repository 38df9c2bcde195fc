"""The bytes of one file: Blosc chunks with CRC-32C, and for images Zarr's shard index.

The general Zarr library costs more for each chunk than a small frame takes to decode, takes a hole in a
shard for fill values, and runs whichever codec a store names. So the format's one pipeline is spelt out.
"""

import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, blosc

from tonguearray.errors import InputError
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, indices, region

blosc.use_threads = False  # one thread a task; with more, the order of blocks in a chunk also varies

_ABSENT = 2**64 - 1

Buffer = bytes | np.ndarray


class Entry(NamedTuple):
    """What the manifest knows of a file. ``crc32c`` has eight hex digits for each chunk in it."""

    size: int
    sha256: str
    crc32c: str = ""


def describe(content: bytes, layout: Layout | None = None) -> Entry:
    """Make a file's entry in the manifest. Give ``layout`` for a file of chunks."""
    checksums = ""
    if layout:
        spans = _spans(lambda start, stop: content[start:stop], len(content), layout)
        checksums = "".join(content[stop - 4 : stop].hex() or "0" * 8 for _, stop in spans)
    return Entry(len(content), hashlib.sha256(content).hexdigest(), checksums)


def is_whole(content: bytes, layout: Layout) -> bool:
    """Return whether every checksum inside a file of chunks is right."""
    try:
        for start, stop in _spans(lambda start, stop: content[start:stop], len(content), layout):
            if stop or not layout.image:
                _checked(content[start:stop])
    except ValueError:
        return False
    return True


def encode(block: np.ndarray, layout: Layout) -> bytes:
    """Return the file that holds one shard's values. At the array's edge, ``block`` may be smaller."""
    if not layout.image:
        return b"".join(_encode_chunk(block, layout))
    pieces: list[bytes] = []
    table = np.full((math.prod(layout.chunks_in_file), 2), _ABSENT, "<u8")
    offset = 0
    for row, index in zip(table, indices(layout.chunks_in_file), strict=True):
        values = block[region(index, layout.chunk)]
        if values.size:
            pieces += _encode_chunk(values, layout)
            row[:] = offset, len(pieces[-2]) + 4
            offset += len(pieces[-2]) + 4
    return b"".join([*pieces, table.tobytes(), _crc(table.tobytes())])


def decode(
    read: Callable[[int, int], bytes], entry: Entry, layout: Layout, wanted: dict[Index, np.ndarray]
) -> None:
    """Decode some chunks of one file into the contiguous arrays given for them.

    ``read(start, stop)`` gives bytes of the file. Raises ValueError if they are not those of ``entry``.
    """
    spans = _spans(read, entry.size, layout)
    numbers = [int(np.ravel_multi_index(index, layout.chunks_in_file)) if index else 0 for index in wanted]
    first, last = min(spans[n][0] for n in numbers), max(spans[n][1] for n in numbers)
    content = np.frombuffer(read(first, last), np.uint8)  # slices of bytes would be copies
    for number, out in zip(numbers, wanted.values(), strict=True):
        chunk = content[spans[number][0] - first : spans[number][1] - first]
        if chunk[-4:].tobytes().hex() != entry.crc32c[8 * number : 8 * number + 8]:
            raise ValueError("it is not the file that was sealed")
        _decode_chunk(_checked(chunk), layout, out)


def _crc(content: Buffer) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def _checked(content: Buffer) -> Buffer:
    body = content[:-4]
    if not len(body) or _crc(body) != bytes(content[-4:]):
        raise ValueError("its checksum is wrong")
    return body


def _spans(read: Callable[[int, int], bytes], size: int, layout: Layout) -> list[tuple[int, int]]:
    """List where each chunk starts and stops in a file. One beyond the array's edge has (0, 0)."""
    if not layout.image:
        return [(0, size)]
    length = 16 * math.prod(layout.chunks_in_file) + 4
    table = np.frombuffer(_checked(read(max(size - length, 0), size)), "<u8").reshape(-1, 2).tolist()
    spans = [(0, 0) if start == _ABSENT else (start, start + count) for start, count in table]
    if size < length or any(stop > size for _, stop in spans):
        raise ValueError("its index points outside it")
    return spans


def _encode_chunk(values: np.ndarray, layout: Layout) -> list[bytes]:
    text = layout.dtype.kind == "O"
    if values.shape != layout.chunk:
        padded = np.full(layout.chunk, "", object) if text else np.zeros(layout.chunk, layout.dtype)
        padded[region((0,) * values.ndim, values.shape)] = values
        values = padded
    flat = np.ascontiguousarray(values, layout.dtype).reshape(-1)
    raw = VLenUTF8().encode(flat) if text else flat.view(f"V{flat.itemsize}")
    if text and len(raw) > MAX_FILE_BYTES:
        raise InputError(f"A text variable holds over {MAX_FILE_BYTES >> 20} MiB in one chunk. Shorten it.")
    packed = blosc.compress(raw, b"lz4", 5, blosc.SHUFFLE)
    return [packed, _crc(packed)]


def _decode_chunk(packed: Buffer, layout: Layout, out: np.ndarray) -> None:
    text = layout.dtype.kind == "O"
    size, _, stored = np.frombuffer(packed[4:16], "<u4").tolist()  # Blosc trusts its header, so check it
    if stored != len(packed) or (size > MAX_FILE_BYTES if text else size != out.nbytes):
        raise ValueError("a chunk has the wrong size")
    try:
        if not text:
            blosc.decompress(packed, out.reshape(-1).view(np.uint8))
            return
        raw = blosc.decompress(packed)
    except RuntimeError as error:
        raise ValueError("a chunk does not decompress") from error
    if int.from_bytes(raw[:4], "little") != out.size:
        raise ValueError("a chunk has the wrong size")
    out[...] = VLenUTF8().decode(raw).reshape(out.shape)
