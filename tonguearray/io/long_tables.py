"""Contours, fleshpoints, tokens, measures and contour models as long tables, with a row for each value."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import filled_lengths, lengths, spans
from tonguearray.errors import InputError
from tonguearray.schema import validate
from tonguearray.store.direct import direct

Table: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame]  # a long one comes in blocks of rows

_ROWS_A_BLOCK = 100_000
_POSITIONS = ("contour", "position")  # their columns are plain x, y and z
_NOT_IN_ROWS = {"x", "node_x", "row", "axis", "interval", "take", "audio_sample", "palate_point"}
_TITLES = {
    "subject": "subjects",
    "step": "steps",
    "harmonic": "fourier",
    "zone": "zones",
    "event": "events",
    "marker": "markers",
}


def long_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Turn contours or EMA into a table with a row for each point. The readers take it back from CSV.

    Parameters
    ----------
    dataset
        Contours or EMA, or any selection of them.

    Returns
    -------
    pandas.DataFrame
        ``subject``, ``frame`` and all that is known of them; then ``point``, ``x``, ``y`` (and ``z``) in mm,
        and any ``sd_x``, ``sd_y``, ``confidence``, ``radius`` and ``angle``. A missing point has NaN.

    Examples
    --------
    >>> table = ta.io.long_table(ta.phantom.contour_cohort(1, frames=5, points=10))
    >>> table[["subject", "frame", "point", "x", "y"]].shape
    (50, 5)
    """
    dataset = validate(dataset)
    if (kind := dataset.attrs["kind"]) not in ("contours", "ema"):
        raise InputError(f"Expected contours or EMA, but got {kind}. ta.export.tables takes every kind.")
    return pd.concat(tables_of(dataset)[kind], ignore_index=True)


def tables_of(dataset: xr.Dataset) -> dict[str, Table]:
    """Return the named tables of contours, EMA, tokens, measures, gestures, a model or an evaluation.

    The main table comes first. Variables that have the same dimensions share a table.
    """
    dataset = validate(dataset)
    kind = dataset.attrs["kind"]
    if kind == "contour-evaluation":
        errors = _rows(dataset[["error"]], tuple(map(str, dataset["error"].dims)))
        return {"errors": errors.dropna(subset="error")}
    if kind == "contour-model":
        return _model_tables(dataset)
    counts = filled_lengths(dataset["start"]) if "token" in dataset.dims else lengths(dataset)
    if kind in ("contours", "ema"):
        if "recording" in dataset.coords:  # a last frame may have neither a time nor a point
            counts = np.maximum(counts, filled_lengths(dataset["recording"]))
        names = [name for name, array in dataset.items() if {"subject", "frame"} <= set(array.dims)]
        tables: dict[str, Table] = {kind: _blocks(dataset[names], ("subject", "frame", "point"), counts)}
    else:
        tables = _grouped(dataset, counts)
    if kind == "contours" and "marker_position" in dataset:
        tables["markers"] = _blocks(dataset[["marker_position"]], ("subject", "frame", "marker"), counts)
    if "palate" in dataset:
        palate = dataset["palate"].reset_coords(drop=True).rename(palate_point="point").to_dataset()
        rows = _rows(palate, ("subject", "point"), "palate")
        tables["palate"] = rows.dropna(subset=dataset["space"].values[0])
    return tables


def _model_tables(model: xr.Dataset) -> dict[str, Table]:
    points = xr.Dataset(
        {
            "mean": model["mean_contour"],
            "sd": np.sqrt(model["variance"]),
            "landmark": model["point"].isin(model["landmarks"].values),
        }
    )
    tables: dict[str, Table] = {"points": _rows(points, ("point",), "mean")}
    if "cv_error" in model:
        errors = _rows(model[["cv_error"]], ("cv_width", "cv_penalty"))
        tables["cross-validation"] = errors.rename(columns=lambda name: name.removeprefix("cv_"))
    return tables


def _grouped(dataset: xr.Dataset, counts: np.ndarray) -> dict[str, Table]:
    """Make a table for each set of dimensions. Images have none, and intervals and sound have their own."""
    kind = dataset.attrs["kind"]
    each = ("subject", "token" if "token" in dataset.dims else "frame")
    groups: dict[tuple[str, ...], list[str]] = {each: []}
    for name, array in dataset.items():
        if "subject" in array.dims and _NOT_IN_ROWS.isdisjoint(array.dims):
            dims = tuple(str(dim) for dim in array.transpose("subject", ...).dims if dim != "space")
            groups.setdefault(dims, []).append(str(name))
    tables: dict[str, Table] = {}
    for dims, names in sorted(groups.items(), key=lambda group: kind != "tokens" or _rank(*group)):
        title = kind if dims == each else _TITLES.get(dims[-1], names[0])
        title = names[0] if title in tables else title
        others = [name for name in dataset.data_vars if name not in names]
        part = dataset.drop_vars(others).drop_dims({*dataset.dims} - {*dims, "space"}, errors="ignore")
        tables[title] = _blocks(part, dims, counts) if dims[:2] == each else _rows(part, dims)
    return tables


def _rank(dims: tuple[str, ...], names: list[str]) -> int:
    """Put first the table that most users of tokens want: the positions, or else the values over time."""
    return 0 if {*names} & {*_POSITIONS} else 1 if dims[2:] == ("step",) else 2


def _blocks(dataset: xr.Dataset, dims: tuple[str, ...], counts: np.ndarray) -> Iterator[pd.DataFrame]:
    """Yield each subject's frames or tokens in blocks of rows, so that a store of any size can be written."""
    along, main = dims[1], next((name for name in _POSITIONS if name in dataset), "")
    step = max(_ROWS_A_BLOCK // math.prod(dataset.sizes[dim] for dim in dims[2:]), 1)
    view = direct(dataset)
    for subject, start, stop in spans(counts.clip(min=np.arange(len(counts)) == 0), most=step):
        block = view.isel({"subject": slice(subject, subject + 1), along: slice(start, stop)}).compute()
        yield _rows(block.isel({along: _is_real(block, along, main)}), dims, main)


def _is_real(block: xr.Dataset, along: str, main: str) -> np.ndarray:
    """Tell one subject's frames or tokens from the padding after them."""
    if along == "token":
        return block["start"].notnull().values.ravel()
    real = block["recording"].values.ravel() != "" if "recording" in block.coords else False
    for name in [main] if main else {"time", *block.data_vars} & {*block.variables}:
        real = real | block[name].notnull().any({*block[name].dims} - {along}).values
    return np.broadcast_to(real, block.sizes[along])


def _rows(dataset: xr.Dataset, dims: tuple[str, ...], main: str = "") -> pd.DataFrame:
    """Make a row for each place along ``dims``. ``main`` becomes x, y, z, and others NAME_x and so on."""
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    outer = [name for name, array in dataset.coords.items() if dims[-1] not in array.dims and name != "space"]
    columns = {}
    order = [*dims[:-1], *outer, dims[-1], *dataset.coords, *filter(None, [main]), *dataset.data_vars]
    for name in dict.fromkeys(order):
        variable = dataset[name].variable
        if name != "space" and "space" in variable.dims:
            for place, axis in enumerate(dataset["space"].values):
                columns[axis if name == main else f"{name}_{axis}"] = variable.isel(space=place)
        else:
            columns[name] = variable
    kept = {name: variable for name, variable in columns.items() if set(variable.dims) <= set(dims)}
    flat = {name: variable.compute().set_dims(sizes).values.ravel() for name, variable in kept.items()}
    return pd.DataFrame({name: pd.Series(values, dtype=values.dtype) for name, values in flat.items()})
