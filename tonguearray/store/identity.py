"""What a result was made from."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

import tonguearray
from tonguearray.blocks import piece
from tonguearray.schema.records import jsonable, with_records
from tonguearray.store.inputs import note_opened
from tonguearray.store.variables import arrays_of, conformed, encode_files
from tonguearray.tasks import compute


def fingerprint(dataset: xr.Dataset | xr.DataArray) -> str:
    """Return a SHA-256 checksum of a dataset's names, dimensions, types and values.

    A selection or any arithmetic counts, while chunking, the place where it is stored and attributes other
    than a volume's ``affine`` do not. A large variable counts by the checksums of the files that it would
    have in a store, so one that comes from a store is not read.
    """
    note_opened(dataset.encoding.get("source"))
    arrays = arrays_of(dataset.to_dataset(name="values") if isinstance(dataset, xr.DataArray) else dataset)
    large = {name: array for name, array in arrays.items() if not array.layout.small}
    files = {name: file.entry for array in large.values() for name, file in array.kept().items()}
    files |= encode_files(large, "Reading the input", files, None)
    headings = [
        (name, a.layout.dims, a.layout.shape, a.layout.dtype.name, a.attrs.get("affine"))
        for name, a in arrays.items()
    ]
    tables = {name: array.values for name, array in arrays.items() if name not in large}
    lazy = {name: piece(values) for name, values in tables.items() if not isinstance(values, np.ndarray)}
    tables |= zip(lazy, compute([*lazy.values()]), strict=True)
    tables = {name: _digest_of(conformed(values, arrays[name].layout)) for name, values in tables.items()}
    return digest([headings, tables, {name: entry.sha256 for name, entry in files.items()}])


def provenance(settings: dict[str, Any], inputs: str) -> dict[str, Any]:
    """Return the attributes that say how a result was made: settings, version and inputs' checksum."""
    return with_records(
        {"settings": settings, "tonguearray_version": tonguearray.__version__, "inputs": inputs}
    )


def digest(document: Any) -> str:
    """Return a SHA-256 checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=jsonable).encode()).hexdigest()


def _digest_of(values: np.ndarray) -> str:
    return (
        digest(values.tolist()) if values.dtype.kind == "O" else hashlib.sha256(values.tobytes()).hexdigest()
    )
