"""The page of tokens: each one played as its source would be, and how many there are of each label."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.cine.movies import evenly
from tonguearray.report.pages.cine import movie_clip
from tonguearray.report.pages.measures import measure_clip
from tonguearray.report.pages.section import Section, some_subjects
from tonguearray.report.pages.traces import trace_clip
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, viewer


def token_sections(tokens: xr.Dataset) -> Iterator[Section]:
    """Yield each token's data, the counts of labels, and the list of tokens."""
    note = "Each token is shown at the moments that were taken from it."
    note += some_subjects(MOST_CLIPS, tokens.sizes["subject"])
    if tokens.sizes["token"] and any("token" in each.dims for each in tokens.values()):
        yield Section("Tokens", note, viewer=partial(_tokens, tokens), personal="image" in tokens)
    table = token_table(tokens)
    yield Section("Labels", "How many tokens each label has.", table=partial(_labels, table))
    yield Section("List", table=partial(filled_columns, table))


def token_table(tokens: xr.Dataset) -> pd.DataFrame:
    """Return a row for each token, with every column that describes it."""
    dims = ("subject", "token")
    names = [name for name, each in tokens.variables.items() if each.dims == dims]
    columns = xr.Dataset(
        {name: tokens[name].variable for name in names}, {dim: tokens[dim].values for dim in dims}
    )
    table = columns.to_dataframe(dims).dropna(subset="start").reset_index()
    first = [*dims, "recording", "label", "start", "end", "duration"]
    table = table[first + [name for name in table if name not in first]]
    return table.rename(columns={name: f"{name} (s)" for name in ("start", "end", "duration")})


def filled_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table without its empty columns."""
    return table.loc[:, (table.notna() & (table != "")).any()]


def _labels(table: pd.DataFrame) -> pd.DataFrame:
    groups = table.assign(label=table["label"].replace("", "(none)")).groupby("label")
    summary = {
        "tokens": groups.size(),
        "subjects": groups["subject"].nunique(),
        "median duration (ms)": 1000 * groups["duration (s)"].median(),
    }
    return pd.DataFrame(summary).sort_values("tokens", ascending=False, kind="stable").reset_index()


def _tokens(tokens: xr.Dataset) -> Json:
    present = np.flatnonzero(np.isfinite(tokens["start"].values).any(axis=1))
    subjects, clips = present[evenly(len(present), MOST_CLIPS)], []
    for subject in subjects:
        own = as_frames(tokens.isel(subject=subject))
        describe = {"cine": movie_clip, "measures": measure_clip}.get(
            tokens.attrs.get("source_kind", ""), trace_clip
        )
        clips.append(
            describe(own, len(subjects)) | {"unit": "step" if tokens.sizes.get("step", 1) > 1 else "token"}
        )
    return viewer(clips, recordings="Token")


def as_frames(own: xr.Dataset) -> xr.Dataset:
    """Lay one subject's tokens end to end as frames, so that each token is a recording of its steps."""
    own = own.isel(token=np.flatnonzero(np.isfinite(own["start"].values)))
    sizes = {"token": own.sizes["token"], "step": own.sizes.get("step", 1)}
    described = zip(*(own[name].values for name in ("token", "label", "recording")), strict=True)
    names = np.array([f"{number}: {' in '.join(filter(None, texts))}" for number, *texts in described])
    own = own.assign_coords(recording=("token", names))
    variables = {}
    for name, variable in own.drop_vars([*sizes, "prompt"], errors="ignore").variables.items():
        if "token" in variable.dims:
            variable = variable.set_dims(sizes | dict(variable.sizes))
            values = variable.data.reshape(-1, *variable.shape[2:])
            variable = xr.Variable(("frame", *variable.dims[2:]), values, variable.attrs)
        variables[name] = variable
    frames = xr.Dataset(variables, attrs=own.attrs).set_coords(
        [name for name in own.coords if name in variables]
    )
    return frames.assign_coords(frame=np.arange(frames.sizes["frame"]))
