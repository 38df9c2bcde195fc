"""Open a store. Small tables are read at once, and the rest only when it is used."""

import math

import dask.array as da
import xarray as xr

from tonguearray.blocks import power_of_two
from tonguearray.errors import InputError, StoreError
from tonguearray.schema import validate
from tonguearray.store.arrays import StoredArray, stored_array
from tonguearray.store.identity import digest
from tonguearray.store.inputs import note_opened
from tonguearray.store.layout import CHUNK_BYTES, count
from tonguearray.store.manifest import ROOT, Manifest, blaming, read_file, read_manifest, variable_name
from tonguearray.store.sources import StoreLocation, Url, is_remote, locate

EAGER_BYTES = 4 << 20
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
    variables = _variables(manifest)
    try:
        coords = {name: variables.pop(name) for name in manifest.coordinates}
        dataset = validate(xr.Dataset(variables, coords, manifest.attrs), any_axes=True)
    except (ValueError, KeyError) as error:
        raise StoreError(f"{url} is not a valid store: {error}") from error
    note_opened(manifest.source.url)
    dataset.encoding["source"] = manifest.source.url  # as xarray has it; selections keep it
    return dataset


def _variables(manifest: Manifest) -> dict[str, xr.Variable]:
    variables, held = {}, 0
    for folder, (layout, attrs) in manifest.arrays.items():
        name = variable_name(folder)
        if not is_remote(manifest.source.url):  # the root repeats it, so it is not worth a request
            with blaming(manifest.source, f"{folder}/{ROOT}"):
                read_file(manifest.source, f"{folder}/{ROOT}", manifest.files[f"{folder}/{ROOT}"])
        array = stored_array(manifest, folder)
        small = not layout.image and len(layout.dims) <= 3 and layout.nbytes <= EAGER_BYTES
        if small or layout.dims == (name,) or not layout.nbytes:
            values = array.read_all(MAX_OPEN_BYTES - held)
            held += array.cost + (sum(map(len, values.flat)) if layout.dtype.kind == "O" else 0)
            variables[name] = xr.Variable(layout.dims, values, attrs, fastpath=layout.dtype.kind == "O")
        else:
            variables[name] = xr.Variable(layout.dims, _lazy(array), attrs)
    return variables


def _lazy(array: StoredArray) -> da.Array:
    """Give Dask blocks of about a chunk, so that any selection fetches little, unless they are too many."""
    layout = array.layout
    crowding = math.prod(count(layout.shape, layout.chunk)) // _FEW_BLOCKS
    more = power_of_two(max(CHUNK_BYTES // layout.chunk_bytes, crowding))
    sizes = zip(layout.dims, layout.chunk, layout.shard, strict=True)
    block = tuple(
        min(chunk * more, shard) if dim in ("frame", "token") else chunk for dim, chunk, shard in sizes
    )
    name = digest([array.source.url, array.folder, str(layout), sorted(array.entries.items())])
    return array.lazy(block, f"read-{name[:32]}")
