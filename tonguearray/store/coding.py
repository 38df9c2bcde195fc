"""From values to the bytes of one file, and back. Zarr does both, in memory, as an array of one file."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore, StorePath

from tonguearray.blocks import Box, filled_lengths
from tonguearray.errors import InputError
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, within
from tonguearray.store.seal import Entry, checked, describe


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
    return zarr.Array.from_dict(StorePath(MemoryStore()), layout.metadata({})).metadata


def _as_objects(text: np.ndarray) -> np.ndarray:
    """Convert text to Python's, with one string for each run, as a recording's name is on all its frames."""
    flat = text.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]][: flat.size])
    return np.repeat(flat[starts].astype(object), np.diff(starts, append=flat.size)).reshape(text.shape)
