"""A dataset as the arrays that a store holds, and a task to encode each of their files."""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Box, filled_boxes, piece, size_of, source_of
from tonguearray.errors import InputError
from tonguearray.schema import KINDS
from tonguearray.schema.records import jsonable
from tonguearray.schema.validation import as_text
from tonguearray.store.coding import sealed
from tonguearray.store.layout import Index, Layout, file_name, plan, within
from tonguearray.store.manifest import folder_names
from tonguearray.store.seal import Entry, SealedFile
from tonguearray.tasks import compute, task

_CLUSTER = "dask.distributed"  # the scheduler while a client is current

Save = Callable[[str, bytes], None] | None  # takes a file's name and content


@dataclass(frozen=True, eq=False)
class Array:
    """One variable, with the folder, type and layout that it has in a store."""

    folder: str
    layout: Layout
    values: Any  # of NumPy or Dask
    attrs: dict[str, Any]

    @cached_property
    def files(self) -> dict[str, Index]:
        """The files that may hold more than padding."""
        indices = map(self.layout.index, filled_boxes(self.values, self.layout.shard))
        return {file_name(self.folder, index): index for index in indices}

    def kept(self) -> dict[str, SealedFile]:
        """List the files that the store from which the values come has just as they would be encoded."""
        source = source_of(self.values, waiting=True)
        files = {name: source.file(self.layout, index) for name, index in self.files.items() if source}
        return {name: file for name, file in files.items() if file}


def arrays_of(dataset: xr.Dataset) -> dict[str, Array]:
    """Give every variable the type and layout that it has in a store. Any ``encoding`` is ignored."""
    kind, folders = KINDS.get(dataset.attrs.get("kind", "")), folder_names(map(str, dataset.variables))
    arrays = {}
    for name, variable in dataset.variables.items():
        if not all(isinstance(word, str) and word for word in (name, *variable.dims)):
            raise InputError(f"The variable {name!r} cannot be stored: names must be text. Rename it.")
        values: Any = variable.data if variable.chunks and variable.size else _plain(variable.values)
        dtype = np.dtype(object) if values.dtype.kind in "OUST" else values.dtype.newbyteorder("=")
        spec = kind.variables.get(str(name)) if kind else None
        layout = plan(tuple(map(str, variable.dims)), variable.shape, dtype, spec.run if spec else "frame")
        arrays[str(name)] = Array(folders[str(name)], layout, values, jsonable(variable.attrs))
    return dict(sorted(arrays.items()))


def encode_files(
    arrays: Mapping[str, Array], label: str, done: Container[str], save: Save
) -> dict[str, Entry]:
    """Encode and save each file that is neither done nor padding, and return their entries.

    Values in memory are encoded on this machine, since sending them to a cluster would cost as much.
    """
    here: list[Any] = []
    tasks: list[Any] = []
    for array in arrays.values():
        layout, values, size = array.layout, array.values, list(array.layout.shard)
        todo = {index for name, index in array.files.items() if name not in done}
        job = partial(_encode_box, array.folder, layout, save)
        source = source_of(values, waiting=True)
        if isinstance(values, da.Array) and not source:
            # One graph for the array, as a graph for each file would grow by the square of their number.
            mapped = values.rechunk(layout.shard, method="tasks").map_blocks(
                partial(_on_block, job), name=f"files-{uuid4().hex}", meta=np.empty((0,) * values.ndim)
            )
            blocks = mapped.to_delayed(optimize_graph=False)
            tasks += [blocks[index] for index in sorted(todo)]
            continue
        if source and values.ndim > 1:  # so that no block of it is made many times
            size[1] *= -(-source.run // size[1])
        for box in filled_boxes(values, size, step=layout.chunk[1] if values.ndim > 1 else 1):
            if not todo.isdisjoint(map(layout.index, _files_in(box, layout))):
                (tasks if source else here).append(task(job, box, piece(values, box)))
    with dask.config.set({"scheduler": "threads"} if dask.config.get("scheduler", None) == _CLUSTER else {}):
        results = compute(here)
    return {name: entry for own in results + compute(tasks, label=label) for name, entry in own.items()}


def conformed(values: Any, layout: Layout) -> np.ndarray:
    """Return values with the type that they have in a store."""
    return as_text(values) if layout.dtype.kind == "O" else np.asarray(values, layout.dtype)


def _files_in(box: Box, layout: Layout) -> Iterator[Box]:
    along = zip(box, layout.shard, strict=True)
    return itertools.product(
        *([slice(i, min(i + n, a.stop)) for i in range(a.start, a.stop, n)] for a, n in along)
    )


def _on_block(job: Callable[[Box, Any], Any], block: Any, block_info: Any = None) -> Any:
    return job(tuple(slice(*ends) for ends in block_info[0]["array-location"]), block)


def _encode_box(folder: str, layout: Layout, save: Save, box: Box, block: Any) -> dict[str, Entry]:
    block, entries = conformed(block, layout), {}
    if block.shape != size_of(box):
        raise InputError(
            f"A lazy array gave a block of shape {block.shape} where it promised {size_of(box)}."
        )
    for part in _files_in(box, layout):
        if made := sealed(block[*within(part, box), ...], layout):
            name = file_name(folder, layout.index(part))
            content, entries[name] = made
            if save:
                save(name, content)
    return entries


def _plain(values: np.ndarray) -> np.ndarray:
    """Turn Python objects that are all numbers, as from a table, into an array of numbers."""
    if values.dtype.kind != "O" or not values.size:
        return values
    inferred = pd.api.types.infer_dtype(values.ravel())
    if inferred in ("integer", "floating", "mixed-integer-float", "boolean"):
        return pd.to_numeric(values.ravel()).reshape(values.shape)
    if not all(map(pd.api.types.is_scalar, values.flat if inferred != "string" else ())):
        raise InputError(
            "A variable holds Python objects, which cannot be stored. Use numbers, text or dates."
        )
    return values
