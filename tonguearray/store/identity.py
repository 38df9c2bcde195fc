"""What a result was made from."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

import tonguearray
from tonguearray.blocks import is_filled
from tonguearray.schema.records import jsonable, with_records
from tonguearray.store.inputs import note_opened
from tonguearray.store.layout import Layout
from tonguearray.store.variables import File, arrays_of, boxes_in, map_files


def fingerprint(dataset: xr.Dataset | xr.DataArray) -> str:
    """Return a SHA-256 checksum of a dataset's names, dimensions, types and values.

    A selection or any arithmetic counts, while chunking, the place where it is stored and attributes other
    than a volume's ``affine`` do not.
    """
    note_opened(dataset.encoding.get("source"))
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name="values")
    arrays = dict(sorted(arrays_of(dataset).items()))
    headings = [
        (name, a.layout.dims, a.layout.shape, a.layout.dtype.name, a.attrs.get("affine"))
        for name, a in arrays.items()
    ]
    files = map_files(_digests, arrays, "Reading the input")
    return digest([headings, sorted((file, chunks) for file, chunks in files.items() if chunks)])


def provenance(settings: dict[str, Any], inputs: str) -> dict[str, Any]:
    """Return the attributes that say how a result was made: settings, version and inputs' checksum."""
    return with_records(
        {"settings": settings, "tonguearray_version": tonguearray.__version__, "inputs": inputs}
    )


def digest(document: Any) -> str:
    """Return a SHA-256 checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=jsonable).encode()).hexdigest()


def _digests(layout: Layout, file: File, values: Any) -> list[tuple[list[int], str]]:
    """Return the corner and the checksum of each chunk that holds more than padding."""
    boxes = boxes_in(tuple(slice(0, size) for size in values.shape), layout.chunk)
    chunks = (([part.start for part in box], values[*box, ...]) for box in boxes)
    return [(corner, _digest(chunk)) for corner, chunk in chunks if is_filled(chunk).any()]


def _digest(block: np.ndarray) -> str:
    if block.dtype.kind == "O":
        return digest(block.tolist())
    return hashlib.sha256(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data).hexdigest()
