"""Check a dataset against its kind, and bring it to the kind's types and order of dimensions."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import with_source
from tonguearray.errors import InputError
from tonguearray.schema.kinds import KINDS
from tonguearray.schema.records import with_records
from tonguearray.schema.spec import FRAMES, VOLUME, Variable

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)

_AXES = {"space": 2, "component": 3, "along": 3}  # how many of x, y and z each needs
_FEWER_AXES = {"ema": 1, "measures": 0, "tokens": 0, "contrast": 0}  # which may have one direction
_SPOILT = (
    "A dataset's `where` and `xarray.concat` can do this, as they change every variable. Mask just one, as "
    "in data.assign(position=data.position.where(...)), select with `sel`, and join with `ta.store.merge`."
)


def validate(dataset: xr.Dataset, kind: str | None = None, *, any_axes: bool = False) -> xr.Dataset:
    """Check a dataset against its kind. Lazy variables stay lazy.

    Parameters
    ----------
    dataset
        Any selection of a dataset. Variables that the kind does not declare are left as they are.
    kind
        The kind that it must be. By default, the one in its ``kind`` attribute.
    any_axes
        Leave the labels x, y and z as they are, as a store does. Otherwise they are put in that order, and a
        selection that lacks one is refused, so that a step may take them by position.

    Returns
    -------
    xarray.Dataset
        The same values with the declared types, units and order of dimensions. A dimension that was
        selected away, as by ``sel(subject="F1")``, is back with length 1.
    """
    if not isinstance(dataset, xr.Dataset):
        raise InputError(f"Expected a whole dataset (xarray.Dataset), but got a {type(dataset).__name__}.")
    kind = _kind_of(dataset, kind)
    declared = KINDS[kind].variables
    if missing := [
        name for name, spec in declared.items() if spec.required and name not in dataset.variables
    ]:
        present = ", ".join(map(str, dataset.variables)) or "attributes"
        raise InputError(f"A {kind} dataset needs {', '.join(missing)}, but has only {present}.")
    labels = [name for name, spec in declared.items() if spec.dims == (name,) and name in dataset.variables]
    # Extra variables of a lone subject describe that subject, so they get its dimension back as well.
    lone = {name for name in labels if name not in dataset.dims}
    coords: dict[Hashable, xr.Variable] = {}
    data: dict[Hashable, xr.Variable] = {}
    for name, variable in dataset.variables.items():
        spec = declared.get(str(name))
        if variable.ndim > 3 and variable.encoding and not variable.chunks:
            variable = variable.chunk("auto")  # opened by xarray without Dask, and perhaps larger than memory
        if spec:
            variable = _conform(str(name), variable, spec, lone)
        elif "subject" in lone and "subject" not in variable.dims and _is_of_subject(name, dataset):
            variable = variable.to_base_variable().set_dims(("subject", *variable.dims))
        (coords if name in dataset.coords or (spec and spec.coordinate) else data)[name] = variable
    result = xr.Dataset(data, coords, with_records({**dataset.attrs, "kind": kind}))
    result.encoding = {key: value for key, value in dataset.encoding.items() if key == "source"}
    _check_labels(result, labels)
    for variable in result.variables.values():  # or a selection of subjects would cost its padding too
        if variable.chunks and variable.size and variable.ndim > 1 and variable.dims[0] == "subject":
            variable.data = with_source(variable, result.get_index("subject"))
    return result if any_axes else with_axes_in_order(result, _FEWER_AXES.get(kind))


def with_axes_in_order(data: Labelled, needed: int | None = None) -> Labelled:
    """Put the dimensions that are labelled x, y and z in that order. The first ``needed`` must be there."""
    for dim, usual in _AXES.items():
        labels = np.ravel(data.coords[dim]).tolist() if dim in data.coords else []
        if labels and set(labels) <= set("xyz"):
            wanted = "xyz"[: max(usual if needed is None else needed, len(labels))]
            if needed != 0 and sorted(labels) != list(wanted):
                raise InputError(
                    f"This needs the axes {', '.join(wanted)} along {dim}, but has {', '.join(labels)}. "
                    "Select them afterwards, or rename them with assign_coords."
                )
            data = data if labels == sorted(labels) else data.sortby(dim)
    return data


def require(dataset: xr.Dataset, *names: str) -> None:
    """Refuse a dataset that lacks optional variables which a step needs, and say how to get them."""
    if missing := [name for name in names if name not in dataset.variables]:
        kind = dataset.attrs.get("kind", "dataset")
        remedy = "Use the atlas as it was built" if kind == "atlas" else "Use a result that has them"
        raise InputError(f"This needs the {kind}'s {', '.join(missing)}, which it lacks. {remedy}.")


def _is_of_subject(name: Hashable, dataset: xr.Dataset) -> bool:
    """Tell whether a variable that the kind does not declare had a subject before that was selected away."""
    source, dims = KINDS.get(dataset.attrs.get("source_kind", "")), set(dataset.variables[name].dims)
    if source and name in source.variables:
        return "subject" in source.variables[str(name)].dims
    if not dims:
        return name in dataset.coords
    return bool(dims & {"frame", "token"}) and dataset.attrs.get("kind") not in ("atlas", "comparison")


def _kind_of(dataset: xr.Dataset, wanted: str | None) -> str:
    kind = dataset.attrs.get("kind", wanted)
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(
            f'The dataset\'s attrs["kind"] is {kind!r}. It must be one of {", ".join(KINDS)}. '
            "Set it with assign_attrs(kind=...)."
        )
    if wanted not in (None, kind):
        raise InputError(f"Expected a dataset of kind {wanted}, but this one is of kind {kind}.")
    return kind


def _conform(name: str, variable: xr.Variable, spec: Variable, lone: set[str]) -> xr.Variable:
    variable = variable.to_base_variable()
    if not set(spec.dims) - lone <= set(variable.dims) <= set(spec.dims):
        remedy = _SPOILT if set(variable.dims) > set(spec.dims) else "Keep them, if only with length 1."
        raise InputError(f"{name} must have the dimensions {spec.dims}, but has {variable.dims}. {remedy}")
    if variable.dims != spec.dims:
        variable = variable.set_dims(spec.dims)
    dtype = _stored_type(name, variable.dtype, spec.dtype)
    values: Any = variable.data if variable.chunks else variable.values
    if spec.dtype == "text" and not variable.chunks:
        values = as_text(values)
    elif values.dtype != dtype and variable.chunks:
        values = values.map_blocks(_cast, dtype, name, meta=np.empty((0,) * values.ndim, dtype))
    elif values.dtype != dtype:
        values = _cast(values, dtype, name)
    attrs = ({"units": spec.units} if spec.units else {}) | variable.attrs
    return xr.Variable(spec.dims, values, attrs, fastpath=True)  # or pandas would copy every piece of text


def as_text(values: np.ndarray) -> np.ndarray:
    """Convert values to an object array of ``str``, in which a missing value is empty."""
    values = np.asarray(values)
    if values.dtype.kind in "US":
        return values.astype(str).astype(object)
    if pd.api.types.infer_dtype(values.ravel(), skipna=False) in ("string", "empty"):
        return values.astype(object, copy=False)
    return np.where(pd.isna(values), "", values.astype(str)).astype(object)


def _stored_type(name: str, actual: np.dtype, declared: str) -> np.dtype:
    if declared == "text":
        return np.dtype(object)
    if actual.kind not in "biuf":
        raise InputError(f"{name} must hold numbers ({declared}), but holds {actual}. {_SPOILT}")
    return np.result_type(actual, np.float32) if declared == "float" else np.dtype(declared)


def _cast(values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype)
    if dtype.kind != "f" and (result != values).any():
        odd = values[result != values].flat[0]
        remedy = _SPOILT if np.isnan(odd) else "Round or scale it first."
        raise InputError(f"{name} must fit {dtype}, but holds {odd}. {remedy}")
    return result


def _check_labels(dataset: xr.Dataset, dims: list[str]) -> None:
    for dim in dims:
        if (labels := dataset.get_index(dim)).has_duplicates:
            raise InputError(
                f"Duplicate {dim} {labels[labels.duplicated()].tolist()[0]!r}: each may occur only once. "
                "Label them afresh with assign_coords."
            )
        if labels.empty and dim in (*FRAMES, *VOLUME):
            raise InputError(f"The dataset has no {dim} left. Check the selection.")
