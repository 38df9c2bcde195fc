"""A dataset as the arrays that a store holds, and a task for each of their files."""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Box, filled_boxes, piece, size_of, source_of
from tonguearray.errors import InputError
from tonguearray.schema import KINDS
from tonguearray.schema.records import jsonable
from tonguearray.schema.validation import as_text
from tonguearray.store.layout import Index, Layout, plan
from tonguearray.tasks import compute, task

File = tuple[str, Index]
Job = Callable[[Layout, File, np.ndarray], Any]


@dataclass(frozen=True, eq=False)
class Array:
    """One variable, with the type and layout that it has in a store."""

    layout: Layout
    values: Any  # of NumPy or Dask
    attrs: dict[str, Any]

    def files(self) -> Iterator[Index]:
        """Yield the files that may hold more than padding."""
        return (_index(box, self.layout) for box in filled_boxes(self.values, self.layout.shard))


def arrays_of(dataset: xr.Dataset) -> dict[str, Array]:
    """Give every variable the type and layout that it has in a store. Any ``encoding`` is ignored."""
    kind = KINDS.get(dataset.attrs.get("kind", ""))
    arrays = {}
    for name, variable in dataset.variables.items():
        if not all(isinstance(word, str) and word for word in (name, *variable.dims)):
            raise InputError(f"The variable {name!r} cannot be stored: names must be text. Rename it.")
        values: Any = variable.data if variable.chunks and variable.size else _plain(variable.values)
        dtype = np.dtype(object) if values.dtype.kind in "OUST" else values.dtype.newbyteorder("=")
        spec = kind.variables.get(str(name)) if kind else None
        layout = plan(tuple(map(str, variable.dims)), variable.shape, dtype, spec.run if spec else "frame")
        arrays[str(name)] = Array(layout, values, jsonable(variable.attrs))
    return arrays


def map_files(
    job: Job, arrays: Mapping[str, Array], label: str, done: Container[File] = ()
) -> dict[File, Any]:
    """Call ``job(layout, file, values)`` for each file that is not done, and is not known to be padding.

    The values may stop after the last chunk that holds any. Dask runs the jobs of lazy arrays.
    """
    results, tasks = [], []
    for name, array in arrays.items():
        layout, values, size = array.layout, array.values, list(array.layout.shard)
        on_box = partial(_on_box, job, name, layout)
        source = source_of(values, waiting=True)
        if isinstance(values, da.Array) and not source:
            # One graph for the array, as a graph for each file would grow by the square of their number.
            mapped = values.rechunk(layout.shard, method="tasks").map_blocks(
                partial(_on_block, on_box), name=f"files-{uuid4().hex}", meta=np.empty((0,) * values.ndim)
            )
            blocks = mapped.to_delayed(optimize_graph=False)
            tasks += [blocks[index] for index in array.files() if (name, index) not in done]
            continue
        if source and values.ndim > 1:  # so that no block of it is made many times
            size[1] *= -(-source.run // size[1])
        for box in filled_boxes(values, size, step=layout.chunk[1] if values.ndim > 1 else 1):
            if all((name, _index(part, layout)) in done for part in boxes_in(box, layout.shard)):
                continue
            if source:
                tasks.append(task(on_box, box, piece(values, box)))
            else:
                results.append(on_box(box, array.values[*box, ...]))
    return {file: found for own in results + compute(tasks, label=label) for file, found in own.items()}


def boxes_in(box: Box, size: Index) -> Iterator[Box]:
    """Cut a box into smaller ones of this size, from its first corner."""
    along = zip(box, size, strict=True)
    return itertools.product(
        *([slice(i, min(i + n, a.stop)) for i in range(a.start, a.stop, n)] for a, n in along)
    )


def _index(box: Box, layout: Layout) -> Index:
    return tuple(part.start // size for part, size in zip(box, layout.shard, strict=True))


def _on_block(on_box: Callable[[Box, Any], Any], block: Any, block_info: Any = None) -> Any:
    return on_box(tuple(slice(*ends) for ends in block_info[0]["array-location"]), block)


def _on_box(job: Job, name: str, layout: Layout, box: Box, block: Any) -> dict[File, Any]:
    block = as_text(block) if layout.dtype.kind == "O" else np.asarray(block, layout.dtype)
    if block.shape != size_of(box):
        raise InputError(
            f"A lazy array gave a block of shape {block.shape} where it promised {size_of(box)}."
        )
    files = [(name, _index(part, layout)) for part in boxes_in(box, layout.shard)]
    inner = boxes_in(tuple(slice(0, size) for size in block.shape), layout.shard)
    return {file: job(layout, file, block[*part, ...]) for file, part in zip(files, inner, strict=True)}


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
