"""Open a store. Small tables are read at once, and the rest only when it is used."""

import hashlib
import math

import dask.array as da
import xarray as xr

from tonguearray.blocks import power_of_two
from tonguearray.errors import InputError, StoreError
from tonguearray.schema import validate
from tonguearray.store.arrays import StoredArray
from tonguearray.store.inputs import note_opened
from tonguearray.store.layout import CHUNK_BYTES, count
from tonguearray.store.manifest import ROOT, Manifest, read_manifest
from tonguearray.store.seal import SealedFile
from tonguearray.store.sources import StoreLocation, Url, is_remote, locate

MAX_OPEN_BYTES = 256 << 20
_FEW_BLOCKS = 1 << 15


def open_store(url: Url, *, kind: str | tuple[str, ...] | None = None) -> xr.Dataset:
    """Open a sealed store, reading no image data.

    Parameters
    ----------
    url
        A folder, a ``.zip`` file, or an ``s3://`` or ``http(s)://`` address.
    kind
        The kind or kinds to accept. By default, any.

    Returns
    -------
    xarray.Dataset
        Validated, with images and contours as Dask arrays. Reading a part that is missing or damaged
        raises `StoreError`.

    Examples
    --------
    >>> _ = ta.write_store(ta.phantom.contour_cohort(1, frames=5), "contours.zarr")
    >>> ta.open_store("contours.zarr", kind="contours")["contour"].dims
    ('subject', 'frame', 'point', 'space')
    """
    manifest = read_manifest(StoreLocation(locate(url)))
    accepted = (kind,) if isinstance(kind, str) else kind
    if accepted and manifest.attrs.get("kind") not in accepted:
        raise InputError(
            f"{url} is a store of kind {manifest.attrs.get('kind')}, but {' or '.join(accepted)} is needed "
            "here. `tonguearray info` shows what a store holds."
        )
    note_opened(manifest.source.url)
    return dataset_of(manifest)


def dataset_of(manifest: Manifest) -> xr.Dataset:
    """Return the validated dataset that a store holds."""
    source, variables, room = manifest.source, {}, MAX_OPEN_BYTES
    for name, array in manifest.arrays.items():
        layout, own, text = array.layout, f"{array.folder}/{ROOT}", array.dtype.kind == "O"
        if not is_remote(source.url):  # the root repeats it, so it is not worth a request
            SealedFile(source, own, manifest.files[own]).read()
        if not (layout.small or layout.dims == (name,)):
            variables[name] = xr.Variable(layout.dims, lazy(array), array.attrs)
            continue
        decoded = len(array.entries) * math.prod(layout.shard) * layout.dtype.itemsize
        room = array.left_of(room, max(layout.nbytes, decoded, *layout.shape))
        values = array.read(tuple(slice(0, size) for size in layout.shape), room)
        room -= sum(map(len, set(values.flat))) if text else 0
        variables[name] = xr.Variable(layout.dims, values, array.attrs, fastpath=text)
    try:
        coords = {name: variables.pop(name) for name in manifest.coordinates}
        dataset = validate(xr.Dataset(variables, coords, manifest.attrs), any_axes=True)
    except (ValueError, KeyError) as error:
        raise StoreError(f"{source.url} is not a valid store: {error}") from error
    dataset.encoding["source"] = source.url  # as xarray has it; selections keep it
    return dataset


def lazy(array: StoredArray) -> da.Array:
    """Give Dask blocks of about a chunk, so that any selection fetches little, unless they are too many."""
    layout = array.layout
    crowding = math.prod(count(layout.shape, layout.chunk)) // _FEW_BLOCKS
    more = power_of_two(max(CHUNK_BYTES // layout.chunk_bytes, crowding))
    sizes = zip(layout.dims, layout.chunk, layout.shard, strict=True)
    block = tuple(
        min(chunk * more, shard) if dim in ("frame", "token") else chunk for dim, chunk, shard in sizes
    )
    content = repr([array.source.url, array.folder, layout, array.entries])
    return array.lazy(block, f"read-{hashlib.sha256(content.encode()).hexdigest()[:32]}")
