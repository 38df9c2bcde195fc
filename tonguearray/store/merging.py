"""Join the subjects of several stores."""

import itertools
import math
import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Row, fill_of, padded, source_of, stacked
from tonguearray.errors import InputError, TongueArrayWarning
from tonguearray.grid import AXES, scaling
from tonguearray.schema import KINDS, validate
from tonguearray.schema.measures import ALIGNED
from tonguearray.schema.validation import as_text
from tonguearray.store.layout import EAGER_BYTES
from tonguearray.store.reading import open_store
from tonguearray.store.sources import Url
from tonguearray.store.stage import staging

# The kinds in which each subject's values are their own, so that subjects can be added and left out.
COHORT_KINDS = ("cine", "contours", "ema", "tokens", "measures", "gestures", "tagged")

# Where a store does not say, each subject is a speaker of its own, and each mask was traced.
_STAND_INS: dict[Hashable, str] = {"speaker": "subject", "traced": "has_mask"}
_SAME_IN_ALL = ("point", "space", "step", "along", "harmonic")  # but sensors are matched by name


def merge(sources: Sequence[Url | xr.Dataset], destination: Url, *, overwrite: bool = False) -> xr.Dataset:
    """Write one store with the subjects of several, in the order given.

    Parameters
    ----------
    sources
        Stores or datasets of one kind: cine, contours, ema, tokens, measures, gestures or tagged. No
        subject's name may occur twice. Smaller grids and shorter recordings are padded, and what a source
        lacks is marked as not measured. Images on one grid, and long recordings, are copied without decoding.
    destination
        A folder, a ``.zip`` file or an ``s3://`` address.
    overwrite
        Replace an earlier store, which may be one of the sources, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The merged store, opened.

    Examples
    --------
    >>> ours = ta.phantom.contour_cohort(2, frames=5).assign_coords(subject=["ann", "bob"])
    >>> theirs = ta.phantom.contour_cohort(1, frames=8).assign_coords(subject=["cyd"])
    >>> ta.store.merge([ours, theirs], "both.zarr").subject.values.tolist()
    ['ann', 'bob', 'cyd']
    """
    parts = [each if isinstance(each, xr.Dataset) else open_store(each) for each in sources]
    names = [f"dataset {n}" if isinstance(each, xr.Dataset) else str(each) for n, each in enumerate(sources)]
    merged = joined(parts, names)
    with staging(destination, overwrite=overwrite, kind=merged.attrs["kind"], inputs=parts) as stage:
        return stage.seal(merged)


def joined(datasets: Sequence[xr.Dataset], called: Sequence[str] = ()) -> xr.Dataset:
    """Return one dataset with the subjects of several, as `merge` writes it. Large variables are lazy."""
    parts = [validate(dataset, any_axes=True) for dataset in datasets]
    called = list(called) or [f"dataset {n}" for n in range(len(parts))]
    _check(parts, called)
    if parts[0].attrs["kind"] in ("tokens", "measures", "gestures"):
        _check_recipes(parts, called)
    attrs, apart = _common(parts), []
    if len(parts) > 1 and "inputs" not in attrs:  # so they are not parts of one result
        apart = [name for name in ALIGNED if any(name in part for part in parts)]
    if apart:
        attrs["not_merged"] = f"{', '.join(apart)}, as each source laid its own sessions over each other"
    parts = [_from_zero(part.drop_vars(apart, errors="ignore")) for part in parts]
    labels = {
        dim: pd.unique(np.concatenate([part[dim].values for part in parts if dim in part.indexes]))
        for dim in dict.fromkeys(dim for part in parts for dim in part.indexes)
    }
    dims = {dim for part in parts for dim in part.dims}
    sizes = {
        dim: len(labels[dim]) if dim in labels else max(p.sizes.get(dim, 0) for p in parts) for dim in dims
    }
    names = dict.fromkeys(name for part in parts for name in part.variables if name not in labels)
    data = {name: _join(name, parts, labels, sizes) for name in names}
    coords = {name: data.pop(name) for name in names if any(name in part.coords for part in parts)}
    return xr.Dataset(data, labels | coords, attrs)


def _check(parts: list[xr.Dataset], names: list[str]) -> None:
    kinds = sorted({part.attrs["kind"] for part in parts})
    if len(kinds) != 1 or kinds[0] not in COHORT_KINDS:
        raise InputError(
            f"Merging needs stores of one kind, among {', '.join(COHORT_KINDS)}, but got {kinds}."
        )
    if len(made_of := sorted({part.attrs.get("source_kind", "") for part in parts} - {""})) > 1:
        raise InputError(
            f"These {kinds[0]} were made from different kinds, {made_of}, so they cannot be merged."
        )
    owners: dict[str, str] = {}
    for part, name in zip(parts, names, strict=True):
        for subject in part.subject.values:
            if subject in owners:
                raise InputError(
                    f"Duplicate subject {subject!r}: it is in {owners[subject]} and in {name}. Leave one out "
                    "with `tonguearray copy --subjects`, or rename it with assign_coords in Python."
                )
            owners[subject] = name
    for dim in _SAME_IN_ALL:
        given = zip(names, parts, strict=True)
        labels = [(name, np.ravel(part[dim])) for name, part in given if dim in part.coords]
        for (name, one), (other_name, other) in itertools.pairwise(labels):
            if set(one) != set(other) and (dim != "point" or one.dtype.kind != "O"):
                remedy = "`tonguearray contours prepare`" if dim == "point" else "the same options"
                raise InputError(
                    f"{name} and {other_name} differ in {dim} ({one.size} and {other.size} values). Make "
                    f"them agree first, with {remedy}."
                )


def numeric_settings(dataset: xr.Dataset) -> dict[str, float]:
    """Return the settings that are numbers or switches. Unlike text, they name no person and no label."""
    settings = dataset.attrs.get("settings")
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: value for key, value in items if isinstance(value, int | float)}


def _check_recipes(parts: list[xr.Dataset], names: list[str]) -> None:
    """Results that were made in different ways would pass for a difference between their subjects."""
    made: dict[str, dict[Any, str]] = {}  # for each setting, its values, and a source that has each
    for part, name in zip(parts, names, strict=True):
        general = {key: part.attrs[key] for key in ("template", "tonguearray_version") if key in part.attrs}
        for key, value in (general | numeric_settings(part)).items():
            made.setdefault(key, {}).setdefault(value, name)
    for key, values in made.items():
        if len(values) > 1:
            which = " and ".join(f"{value!s:.12} in {name}" for value, name in values.items())
            message = f"These were not made alike: {key!r} is {which}. Make them again in one way."
            if key in ("at", "template"):
                raise InputError(message)
            warnings.warn(message, TongueArrayWarning, stacklevel=4)


def _from_zero(part: xr.Dataset) -> xr.Dataset:
    """Number a selection's frames and voxels from 0 again, keeping their places, so padding goes last."""
    if "extent" in part:
        indices = [part[axis].values for axis in AXES[::-1]]
        if any(len(set(np.diff(index))) > 1 for index in indices):
            raise InputError("The z, y and x coordinates must be evenly spaced. Select by slices.")
        steps = [index[1] - index[0] if index.size > 1 else 1 for index in indices]
        extent = [_filled(part[axis].values, part.extent.values[:, i]) for i, axis in enumerate(AXES)]
        part = part.assign(
            affine=part.affine.copy(
                data=part.affine.values @ scaling(steps, [index[0] for index in indices])
            ),
            extent=part.extent.copy(data=np.stack(extent, axis=1)),
        )
    if "length" in part and "extent" in part and "frame" in part.dims:
        part = part.assign(length=part.length.copy(data=_filled(part.frame.values, part.length.values)))
    return part.assign_coords(
        {dim: np.arange(part.sizes[dim]) for dim in ("frame", "token", *AXES) if dim in part.dims}
    )


def _filled(index: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Count, for each subject, the positions up to the last one that is not padding."""
    return ((index < sizes[:, None]) * np.arange(1, index.size + 1)).max(axis=1)


def _join(name: Hashable, parts: list[xr.Dataset], labels: dict, sizes: dict) -> xr.Variable:
    present = [part.variables[name] for part in parts if name in part.variables]
    first = present[0]
    units = {str(variable.attrs["units"]) for variable in present if "units" in variable.attrs}
    if any(set(variable.dims) != set(first.dims) for variable in present) or len(units) > 1:
        raise InputError(
            f"{name} has different dimensions or units in the stores. Make them agree, or drop it."
        )
    dtype, dims = _common_type(name, parts, sizes), first.dims
    shape = [sizes[dim] for dim in dims]
    given = [(_aligned(name, part, dims, dtype, labels), part.sizes["subject"]) for part in parts]
    if dims[:1] == ("subject",) and len(dims) > 1 and math.prod(shape) * dtype.itemsize > EAGER_BYTES:
        rows = [Row(values, subject) for values, count in given for subject in range(count)]
        return xr.Variable(dims, stacked(shape, dtype, rows), first.attrs)
    pieces = []
    for values, count in given:
        own = [count if dim == "subject" else sizes[dim] for dim in dims]
        values = source[()] if (source := source_of(values)) else values
        pieces.append(padded([fill_of(dtype) if values is None else values], own, dtype)[0, ...])
    if "subject" in dims:
        return xr.Variable(dims, np.concatenate(pieces, dims.index("subject")), first.attrs)
    if not all(xr.Variable(dims, each).equals(xr.Variable(dims, pieces[0])) for each in pieces):
        raise InputError(
            f"{name} belongs to no subject and differs between the stores. Make it agree, or drop it."
        )
    return xr.Variable(dims, pieces[0], first.attrs)


def _common_type(name: Hashable, parts: list[xr.Dataset], sizes: dict) -> np.dtype:
    present = [part.variables[name] for part in parts if name in part.variables]
    kinds = {"n" if variable.dtype.kind in "biufc" else variable.dtype.kind for variable in present}
    if len(kinds) > 1 or kinds & set("OUS"):
        return np.dtype(object)
    dtype = np.result_type(*(variable.dtype for variable in present))
    short = any(v.sizes[dim] < sizes[dim] for v in present for dim in v.dims if dim != "subject")
    kinds = {parts[0].attrs["kind"], parts[0].attrs.get("source_kind", "")}
    declared = any(name in KINDS[kind].variables for kind in kinds & KINDS.keys())
    if dtype.kind in "biu" and not declared and (short or len(present) < len(parts)):
        return np.result_type(dtype, np.float32)  # an unknown age is NaN, not 0
    return dtype


def _aligned(name: Hashable, part: xr.Dataset, dims: tuple, dtype: np.dtype, labels: dict) -> Any:
    """Return one source's values, with labels such as sensors where the merged store has them, or None."""
    name = name if name in part.variables else _STAND_INS.get(name)
    if name not in part.variables:
        return None
    variable = part.variables[name].transpose(*dims)
    if variable.dtype.kind != dtype.kind:  # before padding, which differs between kinds of value
        convert: Any = as_text if dtype.kind == "O" else partial(np.asarray, dtype=dtype)
        variable = xr.apply_ufunc(convert, variable, dask="parallelized", output_dtypes=[dtype])
    for dim in set(dims) & set(part.indexes) - {"subject"}:
        places = part.indexes[dim].get_indexer(labels[dim])
        if (places[: part.sizes[dim]] != np.arange(part.sizes[dim])).any():
            known = xr.Variable(dim, places >= 0)
            variable = variable.isel({dim: places}).where(known, fill_of(variable.dtype))
    return variable.data


def _common(parts: list[xr.Dataset]) -> dict[Any, Any]:
    """Return the attributes on which the sources agree, and all their notes of what was assumed."""
    first = parts[0].attrs
    attrs = {
        key: value
        for key, value in first.items()
        if all(np.array_equal(p.attrs.get(key, []), value) for p in parts)
    }
    assumed = list(dict.fromkeys(note for part in parts for note in part.attrs.get("assumed", [])))
    return attrs | ({"assumed": assumed} if assumed else {})
