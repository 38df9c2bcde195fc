"""Read small parts of a store without Dask, whose slicing costs as much as a whole cohort's padding."""

import math
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing  # as xarray's guide to writing a backend has it

from tonguearray.blocks import Source, power_of_two, source_of

_RUN_BYTES = 1 << 20  # about a chunk


def direct(dataset: xr.Dataset) -> xr.Dataset:
    """Return a dataset whose stored variables read only what is selected from them, in the calling thread.

    Select first: anything else, such as arithmetic or a function of `blocks`, reads the whole variable.
    """
    view = dataset.copy()
    for variable in view.variables.values():
        if variable.chunks and variable.ndim > 1 and (source := source_of(variable)):
            variable.data = indexing.LazilyIndexedArray(_Stored(source))
    return view


class _Stored(BackendArray):
    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        first, frames, *rest = key.tuple
        if not (isinstance(key, indexing.OuterIndexer) and np.ndim(frames)):
            return self._box(key)
        # Scattered frames are read run by run, without all that lies between them.
        run = power_of_two(_RUN_BYTES // (math.prod(self.shape[2:]) * self.dtype.itemsize))
        runs = np.split(frames, np.flatnonzero(np.diff(frames // run)) + 1)
        parts = [self._box(indexing.OuterIndexer((first, own, *rest))) for own in runs]
        return np.concatenate(parts, axis=0 if isinstance(first, int) else 1)

    def _box(self, key: Any) -> np.ndarray:
        slices = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, slices, self.source.__getitem__)
