"""A dataset of any kind as tidy tables: a row for each observation."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial.transform import Rotation

import tonguearray as ta
from tonguearray.export.sources import by_component, own_part, recordings_in
from tonguearray.grid import AXES, grid_of
from tonguearray.io.long_tables import Table, tables_of
from tonguearray.io.speech.recording import interval_table
from tonguearray.schema import validate
from tonguearray.schema.atlas import RELIABLE
from tonguearray.schema.muscles import MEASURES, measured

IMAGE_KINDS = ("cine", "reference", "atlas", "comparison", "tagged")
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
    "tags": ("subject", "tag"),
}


def tables(dataset: xr.Dataset) -> dict[str, Table]:
    """Turn a dataset of any kind into tidy tables, as `write_files` writes them.

    Parameters
    ----------
    dataset
        Of any kind, or any selection of one.

    Returns
    -------
    dict
        The tables by name, the main one first. Columns have the variables' names and units, with one for
        each component of a vector or tensor, and the subjects' covariates stand in every row. A table that
        can be very long, such as that of contours, comes as blocks of rows: join them with ``pandas.concat``.

    Examples
    --------
    >>> found = ta.export.tables(ta.phantom.cohort(2, frames=2, shape=(16, 16, 12)))
    >>> found["timings"][["subject", "frame"]].values.tolist()
    [['S00', 0], ['S00', 1], ['S01', 0], ['S01', 1]]
    """
    dataset = validate(dataset)
    kind = dataset.attrs["kind"]
    if kind == "contrast":
        return ta.stats.tables(dataset)
    found = _small_tables(dataset) if kind in IMAGE_KINDS else tables_of(dataset)
    if kind == "tagged":
        found["motion"] = _tissue(dataset)
    if "interval_start" in dataset:
        table = interval_table(dataset)
        kept = pd.MultiIndex.from_frame(table[["subject", "recording"]]).isin(recordings_in(dataset))
        found |= {"intervals": table[kept]} if kept.any() else {}
    return found


def _small_tables(dataset: xr.Dataset) -> dict[str, Table]:
    untrusted = [
        own + name
        for own in ("", "subject_")
        for name in MEASURES.keys() - measured({*map(str, dataset)}, own)
    ]
    dataset = _with_head_motion(dataset.drop_vars(untrusted, errors="ignore"))
    if "mode_reliability" in dataset:  # as coordinates, they stand beside the scores too
        dataset = dataset.set_coords("mode_reliability")
        dataset.coords["reliable"] = dataset["mode_reliability"].variable >= RELIABLE
    small = [name for name, array in dataset.items() if not {"x", "node_x"} & set(array.dims)]
    dataset = dataset.assign({key: v for name in small for key, v in by_component(dataset[name]).items()})
    found: dict[str, Table] = {}
    for title, dims in _TABLES.items():
        names = [name for name, array in dataset.items() if array.dims == dims]
        if names or (title in ("subjects", "frames") and dims[0] in dataset.coords):
            coords = [name for name, array in dataset.coords.items() if set(array.dims) <= set(dims)]
            table = dataset[[*coords, *names]].to_dataframe(dims).reset_index()
            if "length" in dataset and dims[:2] == ("subject", "frame"):  # shorter movies are padded
                table = table[table["frame"] < table["subject"].map(dataset["length"].to_series())]
            short = {name: re.sub("^(subject_)?muscle_", "", str(name)) for name in names}
            found[title] = table[list(dict.fromkeys([*dims, *coords, *names]))].rename(columns=short)
    if {"artefact", "own_frame_number"} <= set(dataset) and dataset["artefact"].values.any():
        at = np.nonzero(dataset["artefact"].values)
        frames = dataset["own_frame_number"].values[at]
        found["artefacts"] = pd.DataFrame(
            {"subject": dataset["subject"].values[at[0]], "source_frame": frames}
        )
    if "timings" not in found and "length" in dataset:
        table = dataset["time"].reset_coords(drop=True).to_dataframe().reset_index()
        found["timings"] = table.dropna(subset="time")
    return found


def _with_head_motion(atlas: xr.Dataset) -> xr.Dataset:
    """Add the head's rigid motion as a rotation vector in degrees, and the shift that follows it in mm."""
    if "head_motion" not in atlas:
        return atlas
    matrices = atlas["head_motion"].values
    known, turns = np.isfinite(matrices).all(axis=(2, 3)), np.full((*matrices.shape[:2], 3), np.nan)
    turns[known] = Rotation.from_matrix(matrices[known, :3, :3]).as_rotvec(degrees=True)
    dims = ("subject", "frame", "component")
    return atlas.assign(head_rotation=(dims, turns), head_shift=(dims, matrices[..., :3, 3]))


def _tissue(tagged: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield a row for each piece of tissue whose tags can be read, with its LPS place in the first frame."""
    names = ["displacement", "strain", "principal_strain", "volume_change"]
    for subject in range(tagged.sizes["subject"]):
        own = own_part(tagged, subject)
        places = grid_of(own).points().round(3)
        for frame in range(own.sizes["frame"]):
            one = own[names].isel(frame=frame).drop_vars(AXES).compute()
            read = np.isfinite(one["volume_change"].values)
            columns = {name: array.item() for name, array in one.coords.items() if not array.dims}
            columns = {"subject": columns["subject"], "frame": columns["frame"]} | columns
            columns |= dict(zip("xyz", places[read].T, strict=True))
            for name in names:
                columns |= {key: values.values[read] for key, values in by_component(one[name]).items()}
            yield pd.DataFrame(columns)
