"""The small variables of a dataset as tidy tables: a row for each observation."""

import re
from collections.abc import Iterable
from itertools import combinations_with_replacement

import pandas as pd
import xarray as xr

from tonguearray.io.long_tables import tables_of
from tonguearray.schema import validate

TABLE_KINDS = ("contours", "ema", "contour-model", "contour-evaluation")
# A table holds every variable that has just these dimensions.
_TABLES = {
    "subjects": ("subject",),
    "frames": ("frame",),
    "timings": ("subject", "frame"),
    "events": ("subject", "event"),
    "mean-events": ("event",),
    "scores": ("subject", "frame", "mode"),
    "explained-variance": ("frame", "mode"),
    "strains": ("frame", "muscle"),
    "subject-strains": ("subject", "frame", "muscle"),
}


def tables(dataset: xr.Dataset) -> dict[str, pd.DataFrame | Iterable[pd.DataFrame]]:
    """The named tables of a dataset of any kind. The long tables of contours and EMA come in blocks of rows.

    Columns have the variables' names and units. Vectors and tensors have one for each LPS component, and the
    subjects' covariates stand beside them in every row.
    """
    dataset = validate(dataset)
    if dataset.attrs["kind"] in TABLE_KINDS:
        return tables_of(dataset)
    dataset, found = _by_component(dataset), {}
    for title, dims in _TABLES.items():
        names = [name for name, array in dataset.items() if array.dims == dims]
        if names or (len(dims) == 1 and title != "mean-events" and dims[0] in dataset.coords):
            coords = [name for name, array in dataset.coords.items() if set(array.dims) <= set(dims)]
            table = dataset[[*coords, *names]].to_dataframe(dims).reset_index()
            short = {name: re.sub("^(subject_)?muscle_", "", str(name)) for name in names}
            found[title] = table[list(dict.fromkeys([*dims, *coords, *names]))].rename(columns=short)
    if "length" in dataset and "timings" in found:  # a cine's shorter movies are padded
        lengths = found["timings"]["subject"].map(dataset["length"].to_series())
        found["timings"] = found["timings"][found["timings"]["frame"] < lengths]
    return {**found}


def _by_component(dataset: xr.Dataset) -> xr.Dataset:
    """With a further variable for each component of the vectors and of the symmetric tensors."""
    columns = {}
    for name, array in dataset.items():
        if array.dims[-2:] == ("component", "along"):
            for i, j in combinations_with_replacement(range(3), 2):
                columns[f"{name}_{'xyz'[i]}{'xyz'[j]}"] = array.variable[..., i, j]
        elif array.dims[-1:] in (("component",), ("principal",)):
            suffixes = "xyz" if array.dims[-1] == "component" else "123"
            columns |= {f"{name}_{suffixes[n]}": array.variable[..., n] for n in range(array.shape[-1])}
    return dataset.assign(columns)
