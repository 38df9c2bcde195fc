"""The page of tokens: each one played as its source would be, and how many there are of each label."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.annotations.playback import study_columns
from tonguearray.cine.movies import evenly
from tonguearray.errors import InputError
from tonguearray.recordings import columns, spread
from tonguearray.report.pages.cine import movie_clip
from tonguearray.report.pages.measures import measure_clip, title
from tonguearray.report.pages.section import Section
from tonguearray.report.pages.traces import trace_clip
from tonguearray.report.style import BLUE, GREY, MOST_PANELS, MOST_POINTS, left_out, panels, plain
from tonguearray.report.viewer.clips import Json, each_subject
from tonguearray.schema import KINDS, validate

_IN_SECONDS = {name: f"{name} (s)" for name in ("start", "end", "duration", "time")}
_MOST_LEVELS, _MOST_NUMBERS = 40, 6  # of a column of text, or of numbers, that is taken for a condition
_NO_CONDITIONS = ("speaker", "previous", "following")


def token_sections(tokens: xr.Dataset) -> Iterator[Section]:
    """Yield each token's data, the counts by condition and speaker, and the list of tokens."""
    table, source = token_table(tokens), tokens.attrs.get("source_kind")
    if len(table) and source != "gestures" and any("token" in each.dims for each in tokens.values()):
        note = "Each token is shown at the moments that were taken from it."
        yield Section(
            "Tokens", note, viewer=partial(each_subject, tokens, _token_clip), personal="image" in tokens
        )
    if len(table) and _numbers(tokens):
        note = "Grey dots are tokens. Blue marks each label's median, and the middle half of its tokens."
        note += " In brackets is the number of tokens that have a value."
        yield Section(
            "Coordination" if source == "gestures" else "Values", note, partial(token_values, tokens)
        )
    conditions = _conditions(tokens, table)
    note = f"How many tokens each has. A column with over {_MOST_LEVELS} values is not counted."
    yield Section("Conditions", note, table=partial(_by_condition, conditions))
    note = "How many tokens each has in each condition."
    yield Section("Speakers", note, table=partial(_by_speaker, conditions))
    yield Section("List", table=table.copy)


def token_values(tokens: xr.Dataset) -> Figure:
    """Draw each number that tokens have, such as the lags between gestures, label by label.

    Parameters
    ----------
    tokens
        The result of ``ta.measures.coordination``, or tokens of measures at one moment. The 20 commonest
        labels are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> measures = ta.measures.measure(ta.phantom.voicing_study(1, repeats=1))
    >>> ta.report.token_values(ta.annotations.tokens(measures, match="[td]")).savefig("values.pdf")
    """
    tokens = validate(tokens, "tokens")
    if not (names := _numbers(tokens)):
        raise InputError("These tokens have no single numbers. Take tokens of measures, at one moment.")
    table = token_table(tokens).reindex(columns=["label", *names])
    table["label"] = table["label"].astype(object).fillna("")
    counts = table["label"].value_counts()
    labels = sorted(counts.index[:20])
    figure, found = panels(min(len(names), MOST_PANELS), columns=3, height=1.3 + 0.25 * len(labels))
    for axes, name in zip(found, names, strict=False):
        measured = [table[name][table["label"] == label].dropna().to_numpy(float) for label in labels]
        for row, values in enumerate(measured):
            some = values[evenly(len(values), MOST_POINTS)]
            axes.plot(some, np.linspace(-0.3, -0.1, len(some)) - row, ".", color=GREY, markersize=4)
            if len(values):
                axes.plot(np.percentile(values, [25, 50, 75]), [-row] * 3, "o-", color=BLUE, markevery=[1])
        ticks = [f"{plain(label or 'all', 14)} ({len(n)})" for label, n in zip(labels, measured, strict=True)]
        axes.set_yticks(-np.arange(len(labels)), ticks)
        axes.set(xlabel=plain(name, 40), ylim=(0.4 - len(labels), 0.5))
    left_out(figure, len(found), len(names), "variables", "The list of tokens has all.")
    return left_out(figure, len(labels), len(counts), "labels", "For others, make tokens of just those.")


def _numbers(tokens: xr.Dataset) -> list[str]:
    """Return the titles of the variables that have one number for each token."""
    own = [each for each in tokens.values() if each.dims == ("subject", "token") and each.dtype.kind == "f"]
    return [title(each) for each in own]


def token_table(tokens: xr.Dataset, order: Iterable[str] = ()) -> pd.DataFrame:
    """Return a row for each token, with every filled column that describes it. Variables are in ``order``."""
    dims = ("subject", "token")
    real = np.nonzero(tokens["start"].notnull().values)
    own = [*study_columns(tokens, *dims), *study_columns(tokens, "subject")]
    first = ["subject", "token", *own, "recording", "start", "end", "duration", *order]
    names = [
        name for name in dict.fromkeys([*first, *map(str, tokens.variables)]) if name in columns(tokens, dims)
    ]
    titles = {name: title(tokens[name]) for name in names if name in tokens.data_vars} | _IN_SECONDS
    table = pd.DataFrame({titles.get(name, name): spread(tokens, name, dims)[real] for name in names})
    return table.loc[:, (table.notna() & (table != "")).any()] if len(table) else table


def _conditions(tokens: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each token and each of its conditions. Columns with few levels come first."""
    own = [*study_columns(tokens, "subject", "token"), *study_columns(tokens, "subject")]
    levels = table[[name for name in own if name in table and name not in _NO_CONDITIONS]].nunique()
    most = [_MOST_NUMBERS if table[name].dtype.kind in "iuf" else _MOST_LEVELS for name in levels.index]
    names = (
        levels[(levels > 1) & (levels <= most) | (levels.index == "label")].sort_values(kind="stable").index
    )
    known = {
        "speaker": table.get("speaker", table["subject"]),
        "ms": 1000 * table.get("duration (s)", np.nan),
    }
    parts = [pd.DataFrame(known | {"condition": "all tokens"})]
    for name in names:
        rows = pd.DataFrame(known | {"condition": f"{name}: " + table[name].astype(str)})
        parts.append(rows[table[name].notna() & (table[name] != "")].sort_values("condition"))
    return pd.concat(parts, ignore_index=True)


def _by_condition(conditions: pd.DataFrame) -> pd.DataFrame:
    summary = {
        "tokens": ("speaker", "size"),
        "speakers": ("speaker", "nunique"),
        "median duration (ms)": ("ms", "median"),
    }
    return conditions.groupby("condition", sort=False).agg(**summary).dropna(axis=1, how="all").reset_index()


def _by_speaker(conditions: pd.DataFrame) -> pd.DataFrame:
    counts = pd.crosstab(conditions["speaker"], conditions["condition"])
    return counts[conditions["condition"].unique()].reset_index()


def _token_clip(own: xr.Dataset, among: int) -> Json:
    describe = {"cine": movie_clip, "contours": trace_clip, "ema": trace_clip}
    return describe.get(own.attrs.get("source_kind", ""), measure_clip)(as_frames(own), among)


def as_frames(own: xr.Dataset) -> xr.Dataset:
    """Lay one subject's tokens end to end as frames, so that each token is a recording of its steps."""
    sizes = {"token": own.sizes["token"], "step": own.sizes.get("step", 1)}
    described = zip(*(own[name].values for name in ("token", "label", "recording")), strict=True)
    names = np.array([f"{number}: {' in '.join(filter(None, texts))}" for number, *texts in described])
    own = own.assign_coords(recording=("token", names))
    variables, source = {}, KINDS.get(own.attrs.get("source_kind", ""))
    for name, variable in own.drop_vars([*sizes, "prompt"], errors="ignore").variables.items():
        if "token" in variable.dims:
            variable = variable.set_dims(sizes | dict(variable.sizes))
            values = variable.data.reshape(-1, *variable.shape[2:])
            variable = xr.Variable(("frame", *variable.dims[2:]), values, variable.attrs)
        if source and (spec := source.variables.get(str(name))):  # a point or an axis may be selected away
            dims = [d for d in spec.dims if d in variable.dims or (d != "subject" and d in own.coords)]
            variable = variable.to_base_variable().set_dims(dims) if len(dims) > variable.ndim else variable
        variables[name] = variable
    frames = xr.Dataset(variables, attrs=own.attrs | {"unit": "step" if sizes["step"] > 1 else "token"})
    frames = frames.set_coords([name for name in own.coords if name in variables])
    return frames.assign_coords(frame=np.arange(frames.sizes["frame"]))
