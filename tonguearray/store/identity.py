"""What a result was made from."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

import tonguearray
from tonguearray.schema.records import Record, jsonable
from tonguearray.store.blocks import arrays_of, map_blocks
from tonguearray.store.inputs import note_opened
from tonguearray.store.layout import indices


def fingerprint(dataset: xr.Dataset | xr.DataArray) -> str:
    """Return a SHA-256 checksum of a dataset's names, dimensions, types and values.

    Lazy values are read through the dataset's own Dask blocks, so a selection or any arithmetic counts,
    while chunking, the place where it is stored and attributes other than a volume's ``affine`` do not.
    """
    note_opened(dataset.encoding.get("source"))
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name="values")
    arrays = dict(sorted(arrays_of(dataset).items()))
    jobs = [(array, index, _digest) for array in arrays.values() for index in indices(array.layout.files)]
    headings = [
        (name, a.layout.dims, a.layout.shape, a.layout.dtype.name, a.attrs.get("affine"))
        for name, a in arrays.items()
    ]
    return digest([headings, map_blocks(jobs, "Reading the input")])


def provenance(settings: dict[str, Any], inputs: str) -> dict[str, Any]:
    """Return the attributes that say how a result was made: settings, version and inputs' checksum."""
    return {"settings": Record.of(settings), "tonguearray_version": tonguearray.__version__, "inputs": inputs}


def digest(document: Any) -> str:
    """Return a SHA-256 checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=jsonable).encode()).hexdigest()


def _digest(block: np.ndarray) -> str:
    if block.dtype.kind == "O":
        return digest(block.tolist())
    return hashlib.sha256(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data).hexdigest()
