"""From values to the bytes of one file, and back. Zarr does both, in memory, as an array of one file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from numcodecs import blosc
from zarr.abc.codec import ArrayBytesCodec
from zarr.buffer.cpu import Buffer, NDBuffer
from zarr.codecs import ShardingCodec
from zarr.registry import get_pipeline_class
from zarr.storage import MemoryStore, StorePath

from tonguearray.blocks import Box, filled_lengths
from tonguearray.errors import InputError
from tonguearray.store.layout import MAX_FILE_BYTES, MAX_SHARD_CHUNKS, Index, Layout, within
from tonguearray.store.seal import Entry, checked, crc, describe

_SMALL_BYTES = 256 << 10  # a chunk that takes less time to pack than Zarr's own codecs take to schedule that


def encode(values: np.ndarray, layout: Layout) -> Any:
    """Return the file that starts with these values and is padded after them. Pure padding has no bytes."""
    if layout.dtype.kind == "O" and sum(map(len, values.flat)) > MAX_FILE_BYTES // 4:
        raise InputError(f"A text variable holds over {MAX_FILE_BYTES >> 22} MiB in one chunk. Shorten it.")
    files: dict[str, Any] = {}
    _array(files, layout).set_basic_selection(tuple(map(slice, values.shape)), values)
    return files.popitem()[1].as_numpy_array().data if files else b""  # a view, as a copy costs a sixth more


def decode(read: Callable[[int, int], bytes], entry: Entry, layout: Layout, box: Box) -> np.ndarray:
    """Return a box of a file's values. ``read(start, stop)`` gives its bytes, which are held to ``entry``."""
    files = {"c" + "/0" * len(box): Buffer(checked(read, entry, layout, box))}
    values = np.asarray(_array(files, layout).get_basic_selection(box))
    return _as_objects(values) if layout.dtype.kind == "O" else values


def sealed(values: np.ndarray, layout: Layout) -> tuple[Any, Entry] | None:
    """Return the content and the entry of the file with these values, unless they are all padding."""
    filled = _filled(values, layout)
    values = values[:, : max(filled)] if filled else values  # Zarr is slow to notice padding
    content = encode(values, layout) if values.size else b""
    return (content, describe(content, layout, filled)) if content else None


def entry_of(content: bytes, layout: Layout, index: Index) -> Entry:
    """Describe a file that an interrupted run has left. It is decoded, and so checked."""
    box = within(layout.box(index), layout.box(index))
    values = decode(lambda start, stop: content[start:stop], describe(content, layout), layout, box)
    return describe(content, layout, _filled(values, layout))


def _filled(values: np.ndarray, layout: Layout) -> list[int]:
    return filled_lengths(values).tolist() if layout.dims[:1] == ("subject",) and values.ndim > 1 else []


def _array(files: dict[str, Any], layout: Layout) -> zarr.Array:
    metadata = _metadata(replace(layout, shape=layout.shard))
    config: Any = {"order": "C", "write_empty_chunks": False}
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(MemoryStore(files)), config))


@lru_cache(maxsize=256)
def _metadata(layout: Layout) -> Any:
    document = layout.metadata({})
    if layout.dtype.kind != "O" and layout.chunk_bytes < _SMALL_BYTES:
        codecs = [_SmallChunks(layout.dtype.newbyteorder("<"))]
        document["codecs"] = [_Batched(chunk_shape=layout.chunk, codecs=codecs)] if layout.image else codecs
    return zarr.Array.from_dict(StorePath(MemoryStore()), document).metadata


@dataclass(frozen=True)
class _SmallChunks(ArrayBytesCodec):
    """Does what the format's codecs do to numbers, without a thread and three tasks for each chunk."""

    dtype: np.dtype
    is_fixed_size = False

    async def encode(self, chunks_and_specs: Any) -> list[Any]:
        def packed(chunk: NDBuffer) -> Buffer:
            items = np.ascontiguousarray(chunk.as_numpy_array(), self.dtype).view(f"V{self.dtype.itemsize}")
            content = blosc.compress(items, b"lz4", 5, blosc.SHUFFLE)
            return Buffer.from_bytes(content + crc(content))

        return [None if chunk is None else packed(chunk) for chunk, _ in chunks_and_specs]

    async def decode(self, chunks_and_specs: Any) -> list[Any]:
        def values(chunk: Buffer, shape: Index) -> NDBuffer:
            unpacked = blosc.decompress(chunk.as_numpy_array()[:-4])  # the seal has checked the rest
            return NDBuffer.from_numpy_array(np.ndarray(shape, self.dtype, unpacked))

        return [chunk and values(chunk, spec.shape) for chunk, spec in chunks_and_specs]

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError


class _Batched(ShardingCodec):
    """Hands a shard's chunks to their codec all at once. Zarr's setting for that is the whole process's."""

    @property
    def codec_pipeline(self) -> Any:
        pipeline: Any = get_pipeline_class()
        return pipeline.from_codecs(self.codecs, batch_size=MAX_SHARD_CHUNKS)


def _as_objects(text: np.ndarray) -> np.ndarray:
    """Convert text to Python's, with one string for each run, as a recording's name is on all its frames."""
    flat = text.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]][: flat.size])
    return np.repeat(flat[starts].astype(object), np.diff(starts, append=flat.size)).reshape(text.shape)
