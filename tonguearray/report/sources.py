"""Other stores that help to explain an atlas: the whole of a selection, and the speakers' own movies."""

from contextlib import suppress

import xarray as xr

from tonguearray.atlas.core.probes import check_same_movies
from tonguearray.cine.movies import own_grid
from tonguearray.errors import InputError, TongueArrayError
from tonguearray.grid import Grid
from tonguearray.schema import validate
from tonguearray.store import open_store


def whole_store(selection: xr.Dataset) -> xr.Dataset:
    """Return the same frames for all subjects of the store that a selection was read from, if it is there."""
    if (source := str(selection.encoding.get("source", ""))) and "://" not in source:
        with suppress(TongueArrayError, KeyError):
            whole = open_store(source)
            if whole.attrs == selection.attrs:
                return whole.sel(frame=selection["frame"].values)
    return selection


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


def _misplaced(result: xr.Dataset, cine: xr.Dataset) -> list[str]:
    """Return the subjects whose voxels in the cine are not those that the result has maps to."""
    if not {"scanner_affine", "scanner_shape"} <= set(result):
        return []
    recorded = zip(result["scanner_shape"].values.tolist(), result["scanner_affine"].values, strict=True)
    grids = dict(zip(result["subject"].values, (Grid(*each) for each in recorded), strict=True))
    own = enumerate(cine["subject"].values)
    return [name for n, name in own if name in grids and not own_grid(cine, n).matches(grids[name])]
