"""Results as a store's variables, with the dimensions that the schema gives their names."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.grid import AXES
from tonguearray.schema import KINDS
from tonguearray.schema.atlas import NODES
from tonguearray.store.layout import plan

VARIABLES = {**KINDS["atlas"].variables, **KINDS["comparison"].variables}


def described(**values: Any) -> xr.Dataset:
    """Return a dataset of these variables of an atlas or a comparison."""
    return xr.Dataset({name: (VARIABLES[name].dims, each) for name, each in values.items()})


def lazily(name: str, read: Callable[..., np.ndarray], space: Space, **sizes: int) -> da.Array:
    """Return a large variable's values, in blocks that follow the files that it will have in the store.

    ``read`` takes one ``subject`` and a range of ``frames``, as far as the variable has those dimensions.
    """
    sizes |= dict(zip((*AXES, "along", *NODES), (*space.grid.shape, 3, 3, *space.nodes.shape), strict=True))
    spec, key = VARIABLES[name], f"{name}-{uuid4().hex}"
    shard = plan(spec.dims, tuple(sizes[dim] for dim in spec.dims), np.dtype(spec.dtype), spec.run).shard
    cuts = []
    for dim, step in zip(spec.dims, shard, strict=True):
        step = step if dim in ("subject", "frame") else sizes[dim]
        cuts.append([range(sizes[dim])[start : start + step] for start in range(0, sizes[dim], step)])
    graph = {
        (key, *index): (partial(_block, read, dict(zip(spec.dims, ranges, strict=True))),)
        for index, ranges in zip(np.ndindex(*map(len, cuts)), product(*cuts), strict=True)
    }
    chunks = tuple(tuple(map(len, cut)) for cut in cuts)
    return da.Array(graph, key, chunks, meta=np.empty((0,) * len(cuts), spec.dtype))


def _block(read: Callable[..., np.ndarray], ranges: dict[str, range]) -> np.ndarray:
    read = partial(read, frames=ranges["frame"]) if "frame" in ranges else read
    return np.stack([read(subject=n) for n in ranges["subject"]]) if "subject" in ranges else read()
