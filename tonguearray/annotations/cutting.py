"""Cutting labelled stretches out of long recordings, as recordings of their own."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.selection import TOUCHING, Pattern, Tokens, select
from tonguearray.annotations.tiers import all_intervals, with_frames
from tonguearray.blocks import assembled, piece, spans
from tonguearray.errors import InputError
from tonguearray.io.speech.recording import packed
from tonguearray.io.speech.sound import Sound
from tonguearray.recordings import FRAMES, Recording, as_column, by_subject, gathered, values_in
from tonguearray.schema import validate
from tonguearray.schema.speech import AUDIO
from tonguearray.store import provenance

_ROUNDING = 1e-6  # s


def cut(
    data: xr.Dataset,
    *,
    tier: str | None = None,
    match: Pattern = None,
    previous: Pattern = None,
    following: Pattern = None,
    margin: float = 0.0,
) -> xr.Dataset:
    """Make each matching stretch a recording of its own, with its frames, labels and sound.

    Parameters
    ----------
    data
        Cine, contours or EMA, or their measures.
    tier, match, previous, following
        Which stretches, as for `tokens`. A phrase such as ``"the birch canoe"`` matches those words in a row.
    margin
        Seconds to keep before and after each stretch.

    Returns
    -------
    xarray.Dataset
        Of the same kind, and lazy if the data is. Frames are never interpolated, and each clock starts with
        its stretch. In a cine each stretch is a subject, numbered if anyone has several, so ``atlas.build``
        takes them. ``speaker``, ``said``, ``cut_from`` and ``cut_start`` say where each came from.
        ``attrs["without_stretch"]`` names the subjects who have none, and are left out.

    Examples
    --------
    >>> words = ta.annotations.cut(ta.phantom.voicing_study(2), tier="words", match="ata")
    >>> set(ta.annotations.intervals(words)["label"]) == {"ata", "a", "t"}
    True
    """
    if tier is match is previous is following is None:
        raise InputError("Say what to cut: give the labels to match, or a tier to take all of its intervals.")
    if not 0 <= margin < np.inf:
        raise InputError(f"The margin must be a number of seconds, 0 or more, not {margin}.")
    data = with_frames(data)
    options: dict[str, Any] = {"tier": tier, "match": match, "previous": previous, "following": following}
    tokens = select(data, **options)
    table, subjects = _stretches(tokens, margin), data["subject"].values
    # A movie, and whatever was measured in it, has no names of recordings: each subject is one.
    apart = "recording" not in data.coords or "frame" not in data["recording"].dims
    apart &= data.attrs.get("kind") not in ("contours", "ema")
    table["subject"] = table.index if apart else pd.factorize(table["source"])[0]
    table["cut_from"] = [str(subjects[part.subject]) if apart else part.name for part in table["part"]]
    names = _numbered(table)
    table["recording"] = "" if apart else names
    sources = table.groupby("subject")["source"].first().to_numpy()
    result = data.drop_dims(["frame", "interval", "take", "audio_sample"], errors="ignore")
    speakers = result.get("speaker", result["subject"]).values
    result = result.assign_coords(speaker=("subject", speakers)).isel(subject=sources)
    columns = ["said", "cut_from", "cut_start"]
    if apart:
        result = result.assign_coords({name: ("subject", as_column(table[name])) for name in columns})
        result = result.assign_coords(subject=as_column(names))
    result = _with_frames(result, data, table, sources, [] if apart else [*columns, "recording"])
    result = result.assign(packed(_intervals(data, tokens.found, table, margin), _sounds(data, table)))
    result = _with_events(result, table) if "event_time" in result else result
    result.attrs = data.attrs | provenance(options | {"margin": margin}, data.attrs.get("inputs", ""))
    result.attrs["without_stretch"] = np.delete(subjects, sources).tolist()
    missed = tokens.described.attrs["tokens_without_frames"] + len(tokens.table) - len(table)
    result = result.assign_attrs(tokens_without_frames=missed)
    return validate(result) if "kind" in result.attrs else result


def _stretches(tokens: Tokens, margin: float) -> pd.DataFrame:
    """A row for each stretch, which is a ``part`` of the recording ``owner`` of the subject ``source``."""
    rows = []
    for owner, label, start, end in tokens.table[["owner", "label", "start", "end"]].itertuples(index=False):
        each, ends = tokens.found[owner], np.array([start - margin, end + margin])
        first, stop = each.time.searchsorted(ends - _ROUNDING)
        if each.timed and stop - first > 1:
            rows.append((each.part(first, stop), owner, each.subject, label, *ends))
    if not rows:
        raise InputError("No interval holds two frames with times. Cut longer ones, or add a margin.")
    return pd.DataFrame(rows, columns=["part", "owner", "source", "said", "cut_start", "cut_end"])


def _numbered(table: pd.DataFrame) -> pd.Series:
    """The names as they are if none comes twice in one subject, and otherwise each with its turn."""
    names, turns = table["cut_from"], table.groupby(["source", "cut_from"]).cumcount() + 1
    return names if turns.max() == 1 and all(names) else (names + "_" + turns.astype(str)).str.lstrip("_")


def _with_frames(
    result: xr.Dataset, data: xr.Dataset, table: pd.DataFrame, sources: np.ndarray, columns: list[str]
) -> xr.Dataset:
    """Add these columns and every variable that has frames, with each new subject's stretches end to end."""
    parts = table["part"].tolist()
    sizes = [len(part.frames) for part in parts]
    counts = np.bincount(table["subject"].repeat(sizes))
    frames = np.split(np.concatenate([part.frames for part in parts]), counts.cumsum())
    variables: dict[Any, xr.Variable] = {}
    for name, variable in data.variables.items():
        if "frame" not in variable.dims or name in ("frame", "time"):
            continue
        if set(variable.dims) <= set(FRAMES):
            rows = np.concatenate([*values_in(data, str(name), parts)])
            variables[name] = xr.Variable(FRAMES, by_subject(rows, counts), variable.attrs)
            continue
        variable = variable.transpose(*FRAMES, ...)
        blocks = {
            span: gathered(variable, int(sources[span.subject]), frames[span.subject][span.frames])
            for span in spans(counts, variable)
        }
        values = assembled((len(counts), counts.max(), *variable.shape[2:]), variable.dtype, blocks)
        values = values if variable.chunks else piece(values).read()
        variables[name] = xr.Variable(variable.dims, values, variable.attrs)
    own = {name: as_column(table[name]).repeat(sizes) for name in ("cut_start", *columns)}
    own["time"] = (np.concatenate([part.time for part in parts]) - own["cut_start"]).round(9).clip(0)
    result = result.assign(variables).set_coords([name for name in variables if name in data.coords])
    result = result.assign_coords(
        {name: (FRAMES, by_subject(own[name], counts)) for name in ("time", *columns)}
    )
    result = result.assign_coords(frame=np.arange(counts.max()))
    return result.assign(length=("subject", counts)) if "extent" in result else result


def _with_events(result: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
    """Put the events on each stretch's clock, and drop those that lie in none."""
    start, end = (xr.Variable("subject", table[name].to_numpy()) for name in ("cut_start", "cut_end"))
    times = result["event_time"]
    result = result.assign(event_time=(times - start).where((start <= times) & (times <= end)))
    kept = result["event_time"].notnull().any("subject").values
    return result.isel(event=kept) if kept.any() else result.drop_dims("event")


def _intervals(data: xr.Dataset, found: list[Recording], table: pd.DataFrame, margin: float) -> list[list]:
    """For each new subject, each stretch's share of every tier, on its own clock."""
    result: list[list] = [[] for _ in table["subject"].unique()]
    if "interval_start" not in data:
        return result
    said = all_intervals(data, found)
    owned, names = said.groupby("owner").indices, said[["tier", "label"]].to_numpy(object)
    times = said[["start", "end"]].to_numpy()
    for row in table[table["owner"].isin(owned)].itertuples():
        start, end, own = row.cut_start, row.cut_end, owned[row.owner]
        ends = times[own]
        # A sound of which a margin holds only a part would pass for a shorter token.
        inside = np.diff(ends.clip(start + margin, end - margin))[:, 0] > TOUCHING
        inside |= (ends[:, 0] > start - _ROUNDING) & (ends[:, 1] < end + _ROUNDING)
        moved = zip(names[own[inside]], (ends[inside].clip(start, end) - start).round(9), strict=True)
        result[row.subject] += [(row.recording, *name, *time) for name, time in moved]
    return result


def _sounds(data: xr.Dataset, table: pd.DataFrame) -> list[dict[str, Sound]]:
    """For each new subject, each stretch's share of the sound, on its own clock."""
    takes, result = {}, [dict[str, Sound]() for _ in table["subject"].unique()]
    if "audio" not in data:
        return result
    names, counts, rates, starts = (data[name].values for name in list(AUDIO)[1:])
    firsts = counts.cumsum(axis=1) - counts
    for at in zip(*np.nonzero(counts), strict=True):
        takes[at[0], names[at]] = firsts[at], counts[at], rates[at], starts[at]
    for row in table.itertuples():
        if take := takes.get((row.source, row.part.name)) or takes.get((row.source, "")):
            (first, count, rate, begins), ends = take, np.array([row.cut_start, row.cut_end])
            low, high = np.clip(np.rint((ends - begins) * rate), 0, count).astype(int)
            samples = piece(data.variables["audio"], (row.source, slice(first + low, first + high)))
            result[row.subject][row.recording] = Sound(
                samples, high - low, rate, begins + low / rate - ends[0]
            )
    return result
