"""Write a dataset's files into the folder of a run."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.schema.records import jsonable
from tonguearray.store import shards
from tonguearray.store.blocks import Array, arrays_of, map_blocks
from tonguearray.store.layout import Layout, file_name, indices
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
    files = {name: put(run, store / name, content) for name, content in documents.items()}
    jobs = {}
    for folder, array in arrays.items():
        for index in indices(array.layout.files):
            name = file_name(folder, index)
            lazy = not isinstance(array.values, np.ndarray)
            if trusted and lazy and (entry := _finished(store / name, array.layout)):
                files[name] = entry
            else:
                jobs[name] = (array, index, partial(_write_block, run, store / name, array.layout))
    files |= zip(jobs, map_blocks(jobs.values(), "Writing"), strict=True)
    put(run, store / MANIFEST, _within_limit(manifest_bytes(files, sorted(map(str, dataset.coords)))))
    if resumed:
        prune(store, {*files, MANIFEST})
    return store


def put(run: Path, path: Path, content: bytes, layout: Layout | None = None) -> shards.Entry:
    """Write a file, unless an interrupted run already wrote these very bytes."""
    if not _holds(path, content):
        write_whole(run, path, [content])
    return shards.describe(content, layout)


def prune(store: Path, keep: set[str]) -> None:
    """Remove what an interrupted run of other data left in the folder."""
    for path in sorted(store.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
        elif path.is_file() and path.relative_to(store).as_posix() not in keep:
            path.unlink()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _write_block(run: Path, path: Path, layout: Layout, block: np.ndarray) -> shards.Entry:
    return put(run, path, shards.encode(block, layout), layout)


def _finished(path: Path, layout: Layout) -> shards.Entry | None:
    content = path.read_bytes() if path.is_file() else b""
    return shards.describe(content, layout) if shards.is_whole(content, layout) else None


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
