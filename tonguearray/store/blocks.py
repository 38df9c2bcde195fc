"""A dataset as the arrays that a store holds, cut into one block for each file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from tonguearray.errors import InputError
from tonguearray.schema import KINDS
from tonguearray.schema.records import jsonable
from tonguearray.schema.validation import as_text
from tonguearray.store.layout import Index, Layout, plan, region
from tonguearray.tasks import Task, call, compute, maker_of

Job = tuple["Array", Index, Callable[[np.ndarray], Any]]


@dataclass(frozen=True, eq=False)
class Array:
    """One variable. If it is lazy, its Dask blocks are its files."""

    layout: Layout
    values: np.ndarray | da.Array
    attrs: dict[str, Any]


def arrays_of(dataset: xr.Dataset) -> dict[str, Array]:
    """Give every variable the type and layout that it has in a store. Any ``encoding`` is ignored."""
    kind = KINDS.get(dataset.attrs.get("kind", ""))
    arrays = {}
    for name, variable in dataset.variables.items():
        if not all(isinstance(word, str) and word for word in (name, *variable.dims)):
            raise InputError(f"The variable {name!r} cannot be stored: names must be text. Rename it.")
        values: Any = variable.data if variable.chunks else _plain(variable.values)
        dtype = np.dtype(object) if values.dtype.kind in "OUST" else values.dtype.newbyteorder("=")
        spec = kind.variables.get(str(name)) if kind else None
        layout = plan(tuple(map(str, variable.dims)), variable.shape, dtype, spec.run if spec else "frame")
        if variable.chunks and variable.size:
            values = values.rechunk(layout.shard, method="tasks")
        arrays[str(name)] = Array(layout, values, jsonable(variable.attrs))
    return arrays


def map_blocks(jobs: Iterable[Job], label: str) -> list[Any]:
    """Call each ``(array, index, function)`` on that block of the array. Dask runs the lazy ones."""
    name = f"block-{uuid4().hex}"
    results: dict[int, Any] = {}
    tasks: dict[int, Task] = {}
    layer: dict[Any, Any] = {}
    lazy: dict[str, Any] = {}
    for number, (array, index, function) in enumerate(jobs):
        values, checked = array.values, partial(_on_block, function, array.layout, index)
        if not isinstance(values, da.Array):
            results[number] = checked(values[region(index, array.layout.shard)])
        elif maker_of(block := Delayed((values.name, *index), values.dask, layer=values.name)):
            tasks[number] = call(checked, block)
        else:  # these share one graph, as a graph for each would take memory by the square of their number
            layer[name, number], lazy[values.name] = (checked, block.key), values
    graph = HighLevelGraph.from_collections(name, layer, list(lazy.values()))
    tasks |= {key[1]: Delayed(key, graph, layer=name) for key in layer}
    results |= zip(tasks, compute(list(tasks.values()), label=label), strict=True)
    return [results[number] for number in range(len(results))]


def _on_block(function: Callable[[np.ndarray], Any], layout: Layout, index: Index, block: Any) -> Any:
    block = as_text(block) if layout.dtype.kind == "O" else np.asarray(block, layout.dtype)
    expected = tuple(
        min(n, size - i * n) for i, n, size in zip(index, layout.shard, layout.shape, strict=True)
    )
    if block.shape != expected:
        raise InputError(f"A lazy array gave a block of shape {block.shape} where it promised {expected}.")
    return function(block)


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
