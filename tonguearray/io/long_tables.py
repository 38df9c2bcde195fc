"""Contours, fleshpoints, contour models and their evaluations as long tables."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.schema import validate

_ROWS_A_BLOCK = 200_000


def long_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Contours or fleshpoints with a row a point, which `read_contours` or `read_ema` reads back from CSV.

    The columns are ``subject``, ``frame``, all that is known of them, ``point``, ``x``, ``y`` (and ``z``) in
    mm, and any ``sd_x``, ``sd_y``, ``confidence``, ``radius`` and ``angle``. A missing point is a row of NaN.
    """
    return pd.concat(_blocks(validate(dataset)), ignore_index=True)


def tables_of(dataset: xr.Dataset) -> dict[str, pd.DataFrame | Iterable[pd.DataFrame]]:
    """The named tables of contours, fleshpoints, a contour model or an evaluation, for `write_tables`."""
    dataset = validate(dataset)
    if dataset.attrs["kind"] == "contour-evaluation":
        errors = _rows(dataset[["error"]], tuple(map(str, dataset["error"].dims)))
        return {"errors": errors.dropna(subset="error")}
    if dataset.attrs["kind"] == "contour-model":
        return _model_tables(dataset)
    tables: dict[str, pd.DataFrame | Iterable[pd.DataFrame]] = {dataset.attrs["kind"]: _blocks(dataset)}
    if "palate" in dataset:
        palate = dataset["palate"].reset_coords(drop=True).rename(palate_point="point").to_dataset()
        tables["palate"] = _rows(palate, ("subject", "point"), "palate").dropna(subset="x")
    return tables


def _model_tables(model: xr.Dataset) -> dict[str, pd.DataFrame | Iterable[pd.DataFrame]]:
    points = xr.Dataset(
        {
            "mean": model["mean_contour"],
            "sd": np.sqrt(model["variance"]),
            "landmark": model["point"].isin(model["landmarks"].values),
        }
    )
    tables: dict[str, pd.DataFrame | Iterable[pd.DataFrame]] = {"points": _rows(points, ("point",), "mean")}
    if "cv_error" in model:
        errors = _rows(model[["cv_error"]], ("cv_width", "cv_penalty"))
        tables["cross-validation"] = errors.rename(columns=lambda name: name.removeprefix("cv_"))
    return tables


def _blocks(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """`long_table` in blocks of rows, so that a store of any size can be written."""
    main = "contour" if "contour" in dataset else "position"
    of_subjects = [name for name, array in dataset.items() if not {"subject", "frame"} <= set(array.dims)]
    dataset = dataset.drop_vars(of_subjects)
    step = max(_ROWS_A_BLOCK // dataset.sizes["point"], 1)
    for subject in range(dataset.sizes["subject"]):
        for start in range(0, dataset.sizes["frame"], step):
            block = dataset.isel(subject=[subject], frame=slice(start, start + step)).compute()
            real = block[main].notnull().any(["point", "space"])  # the rest is padding, unless it has a name
            real |= block["recording"] != "" if "recording" in block.coords else False
            yield _rows(block.isel(frame=real.values.ravel()), ("subject", "frame", "point"), main)


def _rows(dataset: xr.Dataset, dims: tuple[str, ...], main: str = "") -> pd.DataFrame:
    """A row for each place along ``dims``. ``main`` becomes x, y, z, and others along ``space`` NAME_x..."""
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    outer = [name for name, array in dataset.coords.items() if dims[-1] not in array.dims and name != "space"]
    columns = {}
    for name in dict.fromkeys([*dims[:-1], *outer, dims[-1], *filter(None, [main]), *dataset.variables]):
        variable = dataset[name].variable
        if name != "space" and "space" in variable.dims:
            for place, axis in enumerate(dataset["space"].values):
                columns[axis if name == main else f"{name}_{axis}"] = variable.isel(space=place)
        else:
            columns[name] = variable
    kept = {name: variable for name, variable in columns.items() if set(variable.dims) <= set(dims)}
    flat = {name: variable.compute().set_dims(sizes).values.ravel() for name, variable in kept.items()}
    return pd.DataFrame({name: pd.Series(values, dtype=values.dtype) for name, values in flat.items()})
