"""Cutting labelled stretches out of long recordings, as recordings of their own."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.selection import TOUCHING, Pattern, Tokens, select
from tonguearray.annotations.tiers import all_intervals, with_frames
from tonguearray.blocks import assembled, piece, spans
from tonguearray.errors import InputError
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.io.speech.sound import Sound
from tonguearray.recordings import FRAMES, Recording, by_subject, gathered, values_in
from tonguearray.schema import validate
from tonguearray.schema.speech import AUDIO
from tonguearray.store import provenance

_ROUNDING = 1e-6  # s


class _Stretch(NamedTuple):
    """The ``part`` of the recording ``owner`` that lies from ``start`` to ``end``."""

    part: Recording
    owner: int
    label: str
    start: float
    end: float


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
    stretches = _stretches(tokens, margin)
    # A movie, and whatever was measured in it, has no names of recordings: each subject is one.
    apart = "recording" not in data.coords or "frame" not in data["recording"].dims
    apart &= data.attrs.get("kind") not in ("contours", "ema")
    subjects = data["subject"].values
    origins = [str(subjects[each.part.subject]) if apart else each.part.name for each in stretches]
    names = _numbered(origins, [-1 if apart else each.part.subject for each in stretches])
    groups = defaultdict(list)
    for number, each in enumerate(stretches):
        groups[number if apart else each.part.subject].append(number)
    sources = [stretches[own[0]].part.subject for own in groups.values()]
    result = data.drop_dims(["frame", "interval", "take", "audio_sample"], errors="ignore")
    speakers = result["speaker"] if "speaker" in result.variables else result["subject"]
    result = result.assign_coords(speaker=("subject", speakers.values)).isel(subject=sources)
    result = result.assign_coords(subject=np.array(names, object)) if apart else result
    result = _with_frames(result, data, [[stretches[n] for n in own] for own in groups.values()])
    described: dict[str, list] = {"said": [each.label for each in stretches], "cut_from": origins}
    described |= {"cut_start": [each.start for each in stretches]} | ({} if apart else {"recording": names})
    result = result.assign_coords(_columns(described, stretches, groups, apart))
    speech = _speech(data, tokens.found, stretches, margin)
    result = result.assign(
        speech_variables([{"" if apart else names[n]: speech[n] for n in own} for own in groups.values()])
    )
    result = _with_events(result, stretches) if "event_time" in result else result
    result.attrs = data.attrs | provenance(options | {"margin": margin}, data.attrs.get("inputs", ""))
    result.attrs["without_stretch"] = np.delete(subjects, sources).tolist()
    missed = tokens.described.attrs["tokens_without_frames"] + len(tokens.table) - len(stretches)
    result = result.assign_attrs(tokens_without_frames=missed)
    return validate(result) if "kind" in result.attrs else result


def _stretches(tokens: Tokens, margin: float) -> list[_Stretch]:
    found = []
    for owner, label, start, end in tokens.table[["owner", "label", "start", "end"]].itertuples(index=False):
        each, ends = tokens.found[owner], np.array([start - margin, end + margin])
        first, stop = each.time.searchsorted(ends - _ROUNDING)
        if each.timed and stop - first > 1:
            found.append(_Stretch(each.part(first, stop), owner, label, *ends))
    if not found:
        raise InputError(
            "None of these intervals holds two frames with times. Cut longer ones, or add a margin."
        )
    return found


def _numbered(names: list[str], owners: list[int]) -> list[str]:
    """The names as they are if none comes twice in one owner, and otherwise each with its turn."""
    seen: Counter = Counter()
    numbered = []
    for key in zip(owners, names, strict=True):
        seen[key] += 1
        numbered.append(f"{key[1]}_{seen[key]}".lstrip("_"))
    return names if max(seen.values()) == 1 and all(names) else numbered


def _with_frames(result: xr.Dataset, data: xr.Dataset, groups: list[list[_Stretch]]) -> xr.Dataset:
    """Add every variable that has frames, with each new subject's stretches end to end."""
    stretches = [each for own in groups for each in own]
    frames = [np.concatenate([each.part.frames for each in own]) for own in groups]
    counts = np.array([*map(len, frames)])
    variables: dict[Any, xr.Variable] = {}
    for name, variable in data.variables.items():
        if "frame" not in variable.dims or name in ("frame", "time"):
            continue
        if set(variable.dims) <= set(FRAMES):
            rows = np.concatenate([*values_in(data, str(name), [each.part for each in stretches])])
            variables[name] = xr.Variable(FRAMES, by_subject(rows, counts), variable.attrs)
            continue
        variable = variable.transpose(*FRAMES, ...)
        blocks = {
            span: gathered(variable, groups[span.subject][0].part.subject, frames[span.subject][span.frames])
            for span in spans(counts, variable)
        }
        values = assembled((len(counts), counts.max(), *variable.shape[2:]), variable.dtype, blocks)
        values = values if variable.chunks else piece(values).read()
        variables[name] = xr.Variable(variable.dims, values, variable.attrs)
    time = np.concatenate([each.part.time - each.start for each in stretches]).round(9).clip(0)
    result = result.assign(variables).set_coords([name for name in variables if name in data.coords])
    result = result.assign_coords(frame=np.arange(counts.max()), time=(FRAMES, by_subject(time, counts)))
    return result.assign(length=("subject", counts)) if "extent" in result else result


def _with_events(result: xr.Dataset, stretches: list[_Stretch]) -> xr.Dataset:
    """Put the events on each stretch's clock, and drop those that lie in none."""
    start, end = (xr.Variable("subject", own) for own in np.array([(e.start, e.end) for e in stretches]).T)
    times = result["event_time"]
    result = result.assign(event_time=(times - start).where((start <= times) & (times <= end)))
    kept = result["event_time"].notnull().any("subject").values
    return result.isel(event=kept) if kept.any() else result.drop_dims("event")


def _columns(values: dict[str, list], stretches: list[_Stretch], groups: dict, apart: bool) -> dict:
    """Each stretch's values, as columns of the subjects if these are ``apart``, or else of the frames."""
    sizes = np.array([len(each.part.frames) for each in stretches])
    counts = np.array([sizes[own].sum() for own in groups.values()])
    arrays = {
        name: np.array(own, object if isinstance(own[0], str) else float) for name, own in values.items()
    }
    return {
        name: ("subject", own) if apart else (FRAMES, by_subject(own.repeat(sizes), counts))
        for name, own in arrays.items()
    }


def _speech(
    data: xr.Dataset, found: list[Recording], stretches: list[_Stretch], margin: float
) -> list[Speech]:
    """Each stretch's share of every tier and of the sound, on its own clock."""
    table = all_intervals(data, found) if "interval_start" in data else pd.DataFrame(columns=["owner"])
    rows, takes, result = table.groupby("owner").indices, {}, []
    if "audio" in data:
        names, counts, rates, starts = (data[name].values for name in list(AUDIO)[1:])
        firsts = counts.cumsum(axis=1) - counts
        for at in zip(*np.nonzero(counts), strict=True):
            takes[at[0], names[at]] = firsts[at], counts[at], rates[at], starts[at]
    for part, owner, _, start, end in stretches:
        speech = Speech()
        if owner in rows:
            own = table.iloc[rows[owner]]
            ends = own[["start", "end"]].to_numpy()
            kept = ends.clip(start, end)
            # A sound of which a margin holds only a part would pass for a shorter token.
            inside = np.diff(ends.clip(start + margin, end - margin))[:, 0] > TOUCHING
            inside |= (np.abs(kept - ends) < _ROUNDING).all(axis=1)
            own = pd.DataFrame((kept - start).round(9), own.index, ["start", "end"]).assign(
                label=own["label"]
            )[inside]
            speech.tiers = dict(list(own.groupby(table["tier"], sort=False)))
        if take := takes.get((part.subject, part.name)) or takes.get((part.subject, "")):
            first, count, rate, begins = take
            low, high = np.clip(np.rint((np.array([start, end]) - begins) * rate), 0, count).astype(int)
            samples = piece(data["audio"], (part.subject, slice(first + low, first + high)))
            speech.sound = Sound(samples, high - low, rate, begins + low / rate - start)
        result.append(speech)
    return result
