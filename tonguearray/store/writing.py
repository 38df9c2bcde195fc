"""Write a dataset's files into the folder of a run."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
from dask import is_dask_collection

from tonguearray.errors import InputError
from tonguearray.schema.records import jsonable
from tonguearray.store.coding import entry_of
from tonguearray.store.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_JSON_BYTES,
    MAX_VARIABLES,
    ROOT,
    manifest_bytes,
    to_json,
)
from tonguearray.store.parts import write_whole
from tonguearray.store.seal import SealedFile, describe
from tonguearray.store.variables import Array, arrays_of, encode_files
from tonguearray.tasks import Piece, compute

STORE = "store"  # the folder in a run that becomes the store


def write_files(dataset: xr.Dataset, run: Path, *, trusted: bool) -> None:
    """Write a whole store inside ``run``.

    If ``trusted``, the files already there come from the same recipe, and whole ones are not computed again.
    """
    arrays, store = arrays_of(dataset), run / STORE
    documents = _metadata(dataset, arrays)
    if not (resumed := _holds(store / ROOT, documents[ROOT])):
        shutil.rmtree(store, ignore_errors=True)
    for name, content in documents.items():
        put(run, name, content)
    files = {name: describe(content) for name, content in documents.items()}
    kept = {name: file for array in arrays.values() for name, file in array.kept().items()}
    files |= {name: file.entry for name, file in kept.items()}
    for array in arrays.values():
        if trusted and resumed and is_dask_collection(array.values):
            for name in array.files.keys() - kept.keys():
                with suppress(OSError, ValueError, RuntimeError):
                    files[name] = entry_of((store / name).read_bytes(), array.layout, array.files[name])
    files |= encode_files(arrays, "Writing", files, partial(put, run))
    copy_files(run, kept)
    put(run, MANIFEST, _within_limit(manifest_bytes(files, sorted(map(str, dataset.coords)))))
    for path in store.rglob("*") if resumed else ():  # the interrupted run may have had other values
        if path.is_file() and path.relative_to(store).as_posix() not in files and path != store / MANIFEST:
            path.unlink()


def copy_files(run: Path, files: dict[str, SealedFile]) -> None:
    """Copy files into a run's store under these names, but for those that have arrived already."""
    copies = [Piece(partial(_copy, run, name, file), file.entry.size) for name, file in files.items()]
    compute(copies, label="Copying")


def put(run: Path, name: str, content: bytes) -> None:
    """Write a file of a run's store, unless an interrupted run already wrote these very bytes."""
    if not _holds(run / STORE / name, content):
        write_whole(run, run / STORE / name, [content])


def _copy(run: Path, name: str, file: SealedFile) -> None:
    path = run / STORE / name
    if not path.is_file() or describe(path.read_bytes()).sha256 != file.entry.sha256:
        write_whole(run, path, [file.read()])


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == bytes(content)


def _metadata(dataset: xr.Dataset, arrays: dict[str, Array]) -> dict[str, bytes]:
    """Make each array's ``zarr.json``, and last the root's, which repeats them for readers over HTTP."""
    if len(arrays) > MAX_VARIABLES:
        raise InputError(f"A store holds at most {MAX_VARIABLES:,} variables, but this has {len(arrays):,}.")
    listed = {array.folder: array.layout.metadata(array.attrs) for array in arrays.values()}
    attrs: dict[str, Any] = jsonable(dataset.attrs) | {"format_version": FORMAT_VERSION}
    # This is how xarray learns which variables are coordinates.
    attrs["coordinates"] = " ".join(
        sorted(arrays[str(n)].folder for n in dataset.coords if n not in dataset.dims)
    )
    root: dict[str, Any] = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": listed}
    documents = {f"{folder}/{ROOT}": to_json(metadata) for folder, metadata in listed.items()}
    return documents | {ROOT: _within_limit(to_json(root))}


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"The store's metadata would be over {MAX_JSON_BYTES >> 20} MiB. Split the dataset.")
    return content
