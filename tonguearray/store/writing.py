"""Write a dataset's files into the folder of a run."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import source_of
from tonguearray.errors import InputError
from tonguearray.schema.records import jsonable
from tonguearray.store.arrays import encode, entry_of
from tonguearray.store.layout import Index, Layout, file_name
from tonguearray.store.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_JSON_BYTES,
    MAX_VARIABLES,
    ROOT,
    folder_names,
    manifest_bytes,
    to_json,
)
from tonguearray.store.parts import write_whole
from tonguearray.store.seal import Entry, describe
from tonguearray.store.variables import Array, File, arrays_of, map_files
from tonguearray.tasks import compute, task


def write_files(dataset: xr.Dataset, run: Path, *, trusted: bool) -> Path:
    """Write a whole store, as a folder inside ``run``, and give its path.

    If ``trusted``, the files already there come from the same recipe, and whole ones are not computed again.
    """
    folders = folder_names(map(str, dataset.variables))
    arrays = {folders[name]: array for name, array in arrays_of(dataset).items()}
    documents = _metadata(dataset, arrays, folders)
    store = run / "store"
    resumed = store.exists()
    trusted = trusted and _holds(store / ROOT, documents[ROOT])
    if not trusted and (store / ROOT).exists() and not _holds(store / ROOT, documents[ROOT]):
        prune(store, set())
    for name, content in documents.items():
        put(run, store / name, content)
    files = {name: describe(content) for name, content in documents.items()}
    done: dict[File, Entry | None] = {}
    copies = []
    for folder, array in arrays.items():
        source = source_of(array.values, waiting=True)
        for index in () if isinstance(array.values, np.ndarray) else array.files():
            path = store / file_name(folder, index)
            if source and (same := source.file(array.layout, index)):
                content, done[folder, index] = same
                copies.append(task(put, run, path, content))
            elif trusted and (entry := _finished(path, array.layout, index)):
                done[folder, index] = entry
    done |= map_files(partial(_write, run, store), arrays, "Writing", done)
    compute(copies, label="Copying")
    files |= {file_name(*file): entry for file, entry in done.items() if entry}
    put(run, store / MANIFEST, _within_limit(manifest_bytes(files, sorted(map(str, dataset.coords)))))
    if resumed:
        prune(store, {*files, MANIFEST})
    return store


def put(run: Path, path: Path, content: bytes) -> None:
    """Write a file, unless an interrupted run already wrote these very bytes."""
    if not _holds(path, content):
        write_whole(run, path, [content])


def prune(store: Path, keep: set[str]) -> None:
    """Remove what an interrupted run of other data left in the folder."""
    for path in sorted(store.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
        elif path.is_file() and path.relative_to(store).as_posix() not in keep:
            path.unlink()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == bytes(content)


def _write(run: Path, store: Path, layout: Layout, file: File, values: np.ndarray) -> Entry | None:
    content = encode(values, layout)
    if not content:
        return None
    put(run, store / file_name(*file), content)
    return entry_of(content, layout, file[1], values)


def _finished(path: Path, layout: Layout, index: Index) -> Entry | None:
    try:
        return entry_of(path.read_bytes(), layout, index)
    except (OSError, ValueError, RuntimeError):
        return None


def _metadata(dataset: xr.Dataset, arrays: dict[str, Array], folders: dict[str, str]) -> dict[str, bytes]:
    """Make each array's ``zarr.json``, and last the root's, which repeats them for readers over HTTP."""
    if len(arrays) > MAX_VARIABLES:
        raise InputError(f"A store holds at most {MAX_VARIABLES:,} variables, but this has {len(arrays):,}.")
    listed = {folder: array.layout.metadata(array.attrs) for folder, array in sorted(arrays.items())}
    attrs: dict[str, Any] = jsonable(dataset.attrs) | {"format_version": FORMAT_VERSION}
    # This is how xarray learns which variables are coordinates.
    attrs["coordinates"] = " ".join(sorted(folders[str(n)] for n in dataset.coords if n not in dataset.dims))
    consolidated = {"kind": "inline", "must_understand": False, "metadata": listed}
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attrs,
        "consolidated_metadata": consolidated,
    }
    documents = {f"{folder}/{ROOT}": to_json(metadata) for folder, metadata in listed.items()}
    return documents | {ROOT: _within_limit(to_json(root))}


def _within_limit(content: bytes) -> bytes:
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"The store's metadata would be over {MAX_JSON_BYTES >> 20} MiB. Split the dataset.")
    return content
