"""A dataset of any kind as tidy tables: a row for each observation."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial.transform import Rotation

import tonguearray as ta
from tonguearray.blocks import lengths
from tonguearray.export.sources import by_component, own_part, recordings_in
from tonguearray.grid import AXES, grid_of
from tonguearray.io.long_tables import Table, tables_of
from tonguearray.io.speech.recording import interval_table
from tonguearray.recordings import FRAMES, unpadded
from tonguearray.schema import validate
from tonguearray.schema.atlas import RELIABLE
from tonguearray.schema.gestures import GESTURE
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


def tables(dataset: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Turn a dataset of any kind into tidy tables, as `write_files` writes them.

    Parameters
    ----------
    dataset
        Of any kind, or any selection of one.

    Returns
    -------
    dict
        A pandas DataFrame for each table, the main one first. Columns have the variables' names and units,
        with one for each component of a vector or tensor. They are held in memory, so give a very large
        store to `write_files`, which writes a block at a time.

    Examples
    --------
    >>> found = ta.export.tables(ta.phantom.cohort(2, frames=2, shape=(16, 16, 12)))
    >>> found["timings"][["subject", "frame"]].values.tolist()
    [['S00', 0], ['S00', 1], ['S01', 0], ['S01', 1]]
    """
    found = table_blocks(validate(dataset)).items()
    return {
        name: each if isinstance(each, pd.DataFrame) else pd.concat(each, ignore_index=True)
        for name, each in found
    }


def table_blocks(dataset: xr.Dataset) -> dict[str, Table]:
    """Return a validated dataset's tables, those that can be very long as blocks of rows."""
    kind = dataset.attrs["kind"]
    if kind == "contrast":
        return ta.stats.tables(dataset)
    if kind == "gestures":  # a store lists its variables by name, and landmarks belong in order of time
        dataset = dataset[list(dict.fromkeys(name for name in (*GESTURE, *dataset) if name in dataset))]
    found = _small_tables(dataset) if kind in IMAGE_KINDS else tables_of(dataset)
    if kind == "components":
        sizes = dataset[["explained_variance", "reliability"]].to_dataframe().reset_index()
        found = {"scores": found["score"], "components": sizes}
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
    coordinates = {each.dims for each in dataset.coords.values()}
    counts = lengths(dataset) if "length" in dataset else None
    for title, dims in _TABLES.items():
        names = [name for name, array in dataset.items() if array.dims == dims]
        if names or (title in ("subjects", "frames", "timings") and dims in coordinates):
            coords = [name for name, array in dataset.coords.items() if set(array.dims) <= set(dims)]
            table = _rows(dataset[[*coords, *names]], dims, counts)
            short = {name: re.sub("^(subject_)?muscle_", "", str(name)) for name in names}
            found[title] = table[list(dict.fromkeys([*dims, *coords, *names]))].rename(columns=short)
    if {"artefact", "own_frame_number"} <= set(dataset) and dataset["artefact"].values.any():
        at = np.nonzero(dataset["artefact"].values)
        frames = dataset["own_frame_number"].values[at]
        found["artefacts"] = pd.DataFrame(
            {"subject": dataset["subject"].values[at[0]], "source_frame": frames}
        )
    return found


def _rows(dataset: xr.Dataset, dims: tuple[str, ...], counts: np.ndarray | None) -> pd.DataFrame:
    """Make a row for each place along ``dims``. Of padded movies, only ``counts`` frames each are read."""
    if counts is None or dims != FRAMES:
        return dataset.to_dataframe(dims).reset_index()
    sizes, columns = {dim: dataset.sizes[dim] for dim in dims}, dataset.variables.items()
    return pd.DataFrame(
        {name: unpadded(v if v.dims == dims else v.set_dims(sizes), counts) for name, v in columns}
    )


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
