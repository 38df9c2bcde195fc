"""Other stores that help to explain an atlas: the whole of a selection, and the speakers' own movies."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr

from tonguearray.atlas.core.probes import check_same_movies
from tonguearray.cine.movies import own_grid
from tonguearray.errors import InputError, TongueArrayError
from tonguearray.grid import Grid
from tonguearray.schema import validate
from tonguearray.store import fingerprint, open_store

_MOST_BYTES = 8 << 30  # of a cine store that is read through to check that it is the right one


def whole_store(selection: xr.Dataset) -> xr.Dataset:
    """Return the same frames for all subjects of the store that a selection was read from, if it is there."""
    if source := _local_source(selection):
        with suppress(TongueArrayError, KeyError):
            whole = open_store(source)
            if whole.attrs == selection.attrs:
                return whole.sel(frame=selection["frame"].values)
    return selection


def cine_beside(result: xr.Dataset) -> xr.Dataset | None:
    """Return the cine store that an atlas or comparison was made from, if it lies in the same folder.

    Its content is checked, as another utterance by the same speakers would look right in every other way.
    """
    if "subject" not in result.coords or not (source := _local_source(result)):
        return None
    whole = whole_store(result)
    for path in sorted([*source.parent.glob("*.zarr"), *source.parent.glob("*.zip")]):
        with suppress(TongueArrayError, OSError, KeyError):  # it is another store, or is damaged
            cine = open_store(path, kind="cine")
            if _was_used(whole, cine):
                return cine
    return None


def checked_cine(result: xr.Dataset, cine: xr.Dataset) -> xr.Dataset:
    """Return a cine dataset that a user has named, or refuse it if the result cannot have come from it."""
    cine = validate(cine, "cine")
    if "subject" not in result.coords:
        raise InputError(
            "This atlas holds nothing of any one speaker, and nor does its page. Leave out --cine."
        )
    if not (shared := sorted(set(result["subject"].values) & set(cine["subject"].values))):
        raise InputError(f"The cine store has none of this {result.attrs['kind']}'s subjects. Check --cine.")
    if names := _misplaced(result, cine):
        raise InputError(
            f"Subject {names[0]} has other voxels in the cine store than in the {result.attrs['kind']}. "
            "Give --cine the store that it was made from."
        )
    check_same_movies(result.sel(subject=shared), cine.sel(subject=shared))
    return cine


def _was_used(result: xr.Dataset, cine: xr.Dataset) -> bool:
    if not np.array_equal(result["subject"].values, cine["subject"].values):
        cine = cine.sel(subject=result["subject"].values)
    if _misplaced(result, cine):
        return False
    if "probe_value" in result:
        check_same_movies(result, cine)
        return True
    # A result of version 0.1.0 has only the fingerprint of its whole input.
    return cine.nbytes <= _MOST_BYTES and fingerprint(cine) == result.attrs.get("inputs")


def _local_source(dataset: xr.Dataset) -> Path | None:
    source = str(dataset.encoding.get("source", ""))
    return Path(source) if source and "://" not in source else None


def _misplaced(result: xr.Dataset, cine: xr.Dataset) -> list[str]:
    """Return the subjects whose voxels in the cine are not those that the result has maps to."""
    if not {"scanner_affine", "scanner_shape"} <= set(result):
        return []
    recorded = zip(result["scanner_shape"].values.tolist(), result["scanner_affine"].values, strict=True)
    grids = dict(zip(result["subject"].values, (Grid(*each) for each in recorded), strict=True))
    own = enumerate(cine["subject"].values)
    return [name for n, name in own if name in grids and not own_grid(cine, n).matches(grids[name])]
