"""A contrast as tidy tables: a row for each observation, as R and pandas expect."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.grid import apply_affine
from tonguearray.schema import require, validate
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.speakers import OWN_TEST
from tonguearray.stats.variables import affine_name, image_dims

_TESTED = ["difference", "low", "high", "p_value", "speakers", "agreeing", "t", "se", "df"]
_MEANS = {"level_mean": "means", "speaker_difference": "speaker-differences", "speaker_mean": "speaker-means"}


def tables(dataset: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Turn a contrast into tidy tables, which `export` writes as files.

    Parameters
    ----------
    dataset
        A result of `contrast`.

    Returns
    -------
    dict
        The tables "differences", "overall", "means", "speaker-differences" and "speaker-means", then
        "speakers" if they have tests of their own, and "simple-differences" at each level of an interaction.
        For images and fields there are no means, and only the significant places have a row.

    Examples
    --------
    >>> result = ta.stats.contrast(ta.phantom.voicing_study(), by="voicing")
    >>> list(ta.stats.tables(result)["differences"])
    ['point', 'space', 'difference', 'low', 'high', 'p_value', 'speakers', 'agreeing', 't', 'se', 'df']
    """
    dataset = validate(dataset, "contrast")
    require(dataset, "difference", "p_value")
    overall = {"design": dataset.attrs["design"]}
    overall |= {n: dataset[n].item() for n in ("overall_p", "smallest_p", "peak_frame") if n in dataset}
    if "peak_position" in dataset:
        overall |= dict(zip(("peak_x", "peak_y", "peak_z"), dataset["peak_position"].values, strict=True))
    images = image_dims(dataset["difference"])
    rows_of = _significant if images else lambda result: _rows(result[[n for n in _TESTED if n in result]])
    found = {"differences": rows_of(dataset), "overall": pd.DataFrame([overall])}
    if "speaker_p" in dataset:
        found["speakers"] = _rows(dataset[OWN_TEST]).rename(
            columns=lambda name: name.removeprefix("speaker_")
        )
    if "simple_difference" in dataset:
        found["simple-differences"] = rows_of(simple(dataset))
    for name, title in _MEANS.items():
        if name in dataset and not images:
            found[title] = _rows(dataset[[name]]).dropna(subset=name)
    return found


def simple(result: xr.Dataset) -> xr.Dataset:
    """Return the differences at each level of an interaction, under the names of a contrast's own."""
    names = {n: n.removeprefix("simple_") for n in map(str, result.variables) if n.startswith("simple_")}
    return result.drop_dims("pair", errors="ignore").drop_vars(_TESTED, errors="ignore").rename(names)


def _rows(dataset: xr.Dataset) -> pd.DataFrame:
    """A row for each place of variables that have the same dimensions, with their coordinates first."""
    dims = next(iter(dataset.values())).dims
    if not dims:
        return pd.DataFrame([{name: each.item() for name, each in dataset.items()}])
    table = dataset.to_dataframe(dims).reset_index()
    return table[list(dict.fromkeys([*dims, *dataset.coords, *dataset]))]


def _significant(result: xr.Dataset) -> pd.DataFrame:
    dims, found = result["p_value"].dims, np.nonzero(result["p_value"].values <= ALPHA)
    table = pd.DataFrame({dim: result[dim].values[at] for dim, at in zip(dims, found, strict=True)})
    if (affine := affine_name(result["p_value"])) in result:
        voxels = table[[*image_dims(result["p_value"])[::-1]]].to_numpy()
        table[["lps_x", "lps_y", "lps_z"]] = apply_affine(result[affine].values, voxels)
    return table.assign(**{name: result[name].values[found] for name in _TESTED if name in result})
