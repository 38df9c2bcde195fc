"""Opening a store: small tables are read at once, and the rest lazily, a frame at a time if need be."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, Task

from tonguearray.errors import InputError, StoreError
from tonguearray.schema import validate
from tonguearray.store import shards
from tonguearray.store.layout import Index, Layout, file_name, indices
from tonguearray.store.manifest import Manifest, blaming, read_manifest, variable_name
from tonguearray.store.sources import Source, Url, locate

EAGER_BYTES = 4 << 20
MAX_OPEN_BYTES = 256 << 20
_FRAME_WORTH_A_TASK = 512 << 10


def open_store(url: Url, *, kind: str | tuple[str, ...] | None = None) -> xr.Dataset:
    """Open a sealed store, reading no image data.

    Parameters
    ----------
    url
        A folder, a ``.zip`` file, or an ``s3://`` or ``http(s)://`` address.
    kind
        The kind or kinds to accept. By default, any.

    Returns
    -------
    xarray.Dataset
        Validated, with images and contours as Dask arrays. Reading a part that is missing or damaged
        raises `StoreError`.
    """
    manifest = read_manifest(Source(locate(url)))
    accepted = (kind,) if isinstance(kind, str) else kind
    if accepted and manifest.attrs.get("kind") not in accepted:
        raise InputError(
            f"{url} is a store of kind {manifest.attrs.get('kind')}, but {' or '.join(accepted)} is needed "
            "here. `tonguearray info` shows what a store holds."
        )
    variables = _variables(manifest)
    try:
        coords = {name: variables.pop(name) for name in manifest.coordinates}
        return validate(xr.Dataset(variables, coords, manifest.attrs))
    except (ValueError, KeyError) as error:
        raise StoreError(f"{url} is not a valid store: {error}") from error


def _variables(manifest: Manifest) -> dict[str, xr.Variable]:
    variables, held = {}, 0
    for folder, (layout, attrs) in manifest.arrays.items():
        name = variable_name(folder)
        entries = {index: manifest.files[file_name(folder, index)] for index in indices(layout.files)}
        array = StoredArray(manifest.source, folder, layout, entries)
        small = not layout.image and len(layout.dims) <= 3 and layout.nbytes <= EAGER_BYTES
        if small or layout.dims == (name,) or not entries:
            held += max(layout.nbytes, len(entries) * layout.chunk_bytes)
            if held > MAX_OPEN_BYTES:
                raise StoreError(
                    f"{manifest.source.url} is refused: its labels and small tables are over the limit of "
                    f"{MAX_OPEN_BYTES >> 20} MiB."
                )
            values = array[(slice(None),) * len(layout.dims)]
            held += sum(map(len, values.flat)) if layout.dtype.kind == "O" else 0
        else:
            values = array.lazy()
        variables[name] = xr.Variable(layout.dims, values, attrs)
    return variables


@dataclass(frozen=True)
class StoredArray:
    """An array in a store. Indexing it fetches, checks and decodes only the chunks that it touches."""

    source: Source
    folder: str
    layout: Layout
    entries: dict[Index, shards.Entry]

    def lazy(self) -> da.Array:
        """As a Dask array. Small frames share a task, and Dask passes a selection down into it."""
        layout = self.layout
        box = layout.chunk if layout.chunk_bytes >= _FRAME_WORTH_A_TASK else layout.shard
        chunks = da.core.normalize_chunks(box, layout.shape)
        name = "read-" + tokenize(self.source.url, self.folder, str(list(self.entries.values())))
        # Each task carries the entry of its own file alone, so it does not grow with the cohort.
        alone = {
            index: StoredArray(self.source, self.folder, layout, {index: entry})
            for index, entry in self.entries.items()
        }
        graph = {}
        for block, key in zip(
            indices(tuple(map(len, chunks))), da.core.slices_from_chunks(chunks), strict=True
        ):
            index = tuple(part.start // step for part, step in zip(key, layout.shard, strict=True))
            graph[name, *block] = Task((name, *block), da.core.getter, DataNode(None, alone[index]), key)
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), layout.dtype))

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        layout = self.layout
        spans, rest = _split(key, layout)
        buffer = np.empty(
            [len(span) * step for span, step in zip(spans, layout.chunk, strict=True)], layout.dtype
        )
        by_file: dict[Index, dict[Index, np.ndarray]] = defaultdict(dict)
        per_file = layout.chunks_in_file
        for chunk in itertools.product(*spans):
            place = (
                slice((i - s.start) * n, (i - s.start + 1) * n)
                for i, s, n in zip(chunk, spans, layout.chunk, strict=True)
            )
            index = tuple(i // n for i, n in zip(chunk, per_file, strict=True))
            by_file[index][tuple(i % n for i, n in zip(chunk, per_file, strict=True))] = buffer[*place, ...]
        for index, places in by_file.items():
            self._fill(index, places)
        return buffer[*rest, ...]

    def _fill(self, index: Index, places: dict[Index, np.ndarray]) -> None:
        name, entry = file_name(self.folder, index), self.entries[index]
        read = partial(self.source.read, name, size=entry.size)
        wanted = {i: place if place.flags.c_contiguous else place.copy() for i, place in places.items()}
        with blaming(self.source, name):
            if len(places) == math.prod(self.layout.chunks_in_file):  # one request serves index and chunks
                content = read(0, entry.size)
                shards.decode(lambda start, stop: content[start:stop], entry, self.layout, wanted)
            else:
                shards.decode(read, entry, self.layout, wanted)
        for i, place in places.items():
            if wanted[i] is not place:
                place[...] = wanted[i]


def _split(key: tuple[Any, ...], layout: Layout) -> tuple[list[range], list[Any]]:
    """The chunks that ``key`` touches along each dimension, and the key into just those chunks."""
    spans: list[range] = []
    rest: list[Any] = []
    parts = [*key, *[slice(None)] * (len(layout.shape) - len(key))]
    for part, size, step in zip(parts, layout.shape, layout.chunk, strict=True):
        chosen = np.arange(*part.indices(size)) if isinstance(part, slice) else np.asarray(part) % size
        spans.append(range(chosen.min() // step, chosen.max() // step + 1) if chosen.size else range(0))
        chosen = chosen - spans[-1].start * step
        if isinstance(part, slice) and chosen.size:
            stop = chosen[-1] + np.sign(part.step or 1)
            rest.append(slice(chosen[0], stop if stop >= 0 else None, part.step))
        else:
            rest.append(slice(0) if isinstance(part, slice) else chosen.tolist())
    return spans, rest
