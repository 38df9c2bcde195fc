"""A subject's recordings, each with the clock, tiers and sound that playing it needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import lengths, source_of
from tonguearray.recordings import Recording, recordings, spread
from tonguearray.store.direct import direct

UNTIMED_RATE = 10  # frames a second at which to play a recording that has no times
OPENING = 8  # s of a recording, beyond which a figure could not tell single movements apart
_MOST_SEARCHED, _MOST_UNTIMED = 20_000, 800  # frames, for such an opening
# Coordinates that the package makes. Any other is one of the study's own columns.
_BUILT_IN = {"subject", "frame", "time", "recording", "prompt", "file_frame", "start", "end", "duration"}
_RANKS = {"word": -2, "words": -2, "label": -1, "previous": 1, "following": 1, "parent": 1}  # among columns
_PLAYED = ("contours", "ema", "cine")  # the kinds whose tokens are chosen by name, even with one frame each

Tier = list[tuple[float, float, str]]  # each interval's start, end and label


@dataclass(frozen=True, eq=False)
class Playable:
    """A run of one subject's frames. ``times`` rise, and are made up unless ``timed``.

    ``columns`` are those of the study's own that stay the same throughout, such as the word.
    """

    name: str
    prompt: str
    span: slice
    times: np.ndarray
    timed: bool
    tiers: dict[str, Tier]
    audio: xr.Variable | None  # with the attributes ``rate`` and ``start``
    columns: dict[str, str]

    @cached_property
    def end(self) -> float:
        """The time at which the last frame ends."""
        return _end(self.times)

    def sound(self, rate: float, seconds: float = np.inf) -> np.ndarray:
        """Return up to ``seconds`` of sound from the first frame on, between -1 and 1, at ``rate`` Hz."""
        if self.audio is None:
            return np.empty(0)
        own, seconds = self.audio.attrs["rate"], min(seconds, self.end - self.times[0])
        first = round((self.times[0] - self.audio.attrs["start"]) * own)
        samples = np.zeros(round(seconds * own), np.float32)
        start, stop = max(first, 0), min(first + len(samples), self.audio.size)
        if start >= stop or seconds * rate < 2:
            return np.empty(0)
        samples[start - first : stop - first] = self.audio[start:stop].values / 2**15
        return np.fft.irfft(np.fft.rfft(samples), round(seconds * rate)) * rate / own


def recordings_of(own: xr.Dataset) -> list[Playable]:
    """Split one subject's frames into recordings. If most have a single frame, they are played as one."""
    names, prompts = (spread(own, name, ("frame",)) for name in ("recording", "prompt"))
    starts = sorted({0, *(int(each.frames.min()) for each in _split(own))})
    spans, columns = [slice(*ends) for ends in pairwise([*starts, len(names)])], study_columns(own, "frame")
    by_name = own.attrs.get("kind") == "tokens" and own.attrs.get("source_kind") in _PLAYED
    if len(spans) > 1 and np.median([span.stop - span.start for span in spans]) < 2 and not by_name:
        times = np.arange(len(names)) / UNTIMED_RATE
        tiers = _frame_tiers({"recording": names, "prompt": prompts} | columns, times)
        return [Playable("", "", slice(0, len(names)), times, False, tiers, None, {})]
    intervals, sounds = _intervals(own, names[starts]), _takes(own)
    clock, found = own["time"].values if "time" in own.coords else np.full(len(names), np.nan), []
    for span in spans:
        name, rising = names[span.start], _rising(clock[span])
        times = np.arange(span.stop - span.start) / UNTIMED_RATE if rising is None else rising
        timed = rising is not None
        tiers, audio = (intervals[name], sounds.get(name)) if timed else ({}, None)
        here = {title: values[span] for title, values in columns.items() if not (tiers and title == "label")}
        same = {title: str(each[0]) for title, each in here.items() if (each == each[0]).all()}
        tiers = (
            _frame_tiers({title: each for title, each in here.items() if title not in same}, times) | tiers
        )
        if timed and "event_time" in own and (events := own["event_time"].to_series().dropna()).size:
            tiers = tiers | {"events": [(time, time, str(event)) for event, time in events.items()]}
        found.append(Playable(name, prompts[span.start], span, times, timed, tiers, audio, same))
    return found


def opening(own: xr.Dataset) -> tuple[xr.Dataset, Playable]:
    """Load the first seconds of a subject's first recording: their frames, and their clock and labels."""
    found = _split(own.isel(frame=slice(_MOST_SEARCHED)))
    first = next((each for each in found if len(each.frames) > 1), found[0])
    if np.median([len(each.frames) for each in found]) < 2:
        frames = np.concatenate([each.frames for each in found])[:_MOST_UNTIMED]
    else:
        frames = first.frames[first.time - first.time[0] <= (OPENING if first.timed else _MOST_UNTIMED - 1)]
    return (own := with_frames(own, frames)), recordings_of(own)[0]


def _intervals(own: xr.Dataset, names: np.ndarray) -> dict[str, dict[str, Tier]]:
    """Return the tiers of the recordings that have these names."""
    found: dict[str, dict[str, Tier]] = {name: {} for name in names}
    if "interval_start" in own:
        columns = [own[f"interval_{name}"].values for name in ("recording", "tier", "start", "end", "label")]
        wanted = pd.Index(columns[0], object).isin(found) & np.isfinite(columns[2])
        for name, tier, *interval in zip(*(each[wanted].tolist() for each in columns), strict=True):
            found[name].setdefault(tier, []).append(tuple(interval))
    return found


def _takes(own: xr.Dataset) -> dict[str, xr.Variable]:
    """Return each recording's sound, unread."""
    found, end = {}, 0
    if "audio" in own:
        columns = (own[f"audio_{name}"].values.tolist() for name in ("recording", "count", "rate", "start"))
        for name, count, rate, start in zip(*columns, strict=True):
            if count:
                found[name] = own.variables["audio"][end : (end := end + count)]
                found[name].attrs = {"rate": rate, "start": start}
    return found


def study_columns(own: xr.Dataset, *dims: str) -> dict[str, np.ndarray]:
    """Return the study's own columns that have just these dimensions: word and label first, numbers last."""
    found = {str(name): each for name, each in own.coords.variables.items() if each.dims == dims}
    names = [name for name in found if name not in _BUILT_IN]
    names.sort(key=lambda name: _RANKS.get(name, 2 if found[name].dtype.kind in "iuf" else 0))
    return {name: found[name].values for name in names}


def in_order(own: xr.Dataset) -> xr.Dataset:
    """Put each of a subject's recordings in one run of frames, in order of time."""
    order = np.concatenate([each.frames for each in _split(own)])
    return own if np.array_equal(order, np.arange(own.sizes["frame"])) else own.isel(frame=order)


def _split(own: xr.Dataset) -> list[Recording]:
    columns = {name: each.variable for name, each in own.coords.items() if each.dims == ("frame",)}
    return recordings(xr.Dataset(coords=columns | {"subject": [""]}))


def own_traces(dataset: xr.Dataset, subjects: Iterable[int]) -> list[xr.Dataset]:
    """Return the subjects at these positions of contours, EMA or measures, without the padding."""
    main = next((name for name in ("contour", "position", "time") if name in dataset.variables), None)
    counts, view, found = lengths(dataset), direct(dataset), []
    named = "frame" in dataset.get("recording", xr.DataArray()).dims
    # A choice of recordings blanks the other frames. A store's names are read only if it may start blank.
    chosen = bool(main and named) and bool(
        not source_of(dataset[main]) or view.get("time", view[main]).isel(frame=0).isnull().any()
    )
    for subject in subjects:
        own = view.isel(subject=subject, frame=slice(max(counts[subject], 1)))
        if chosen:
            blank = own["recording"].values == ""
            if blank.any() and not blank[-1] and own[main][blank].isnull().all():
                own = own.isel(frame=~blank)
        found.append(own)
    return found


def with_frames(own: xr.Dataset, frames: slice | np.ndarray) -> xr.Dataset:
    """Take the frames at these positions and load them in one go, but leave the sound where it is."""
    own = own.isel(frame=frames)
    sound = {name: own.variables[name] for name in own if name == "audio"}
    return own.drop_vars(sound).compute().assign(sound)


def side_view(positions: xr.DataArray) -> np.ndarray:
    """Return how far forward and how high positions are, along the last axis."""
    return positions.transpose(..., "space").values[..., :2]


def _runs(values: np.ndarray) -> list[slice]:
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return [slice(*ends) for ends in pairwise([*starts, len(values)])]


def _rising(times: np.ndarray) -> np.ndarray | None:
    """Return the times with any gaps filled, or None if they are no clock."""
    if np.isnan(times).any():
        times = pd.Series(times).interpolate(limit_direction="both").to_numpy()
    rises = np.isfinite(times).all() and (np.diff(times) >= 0).all()
    return times if rises and (len(times) == 1 or times[-1] > times[0]) else None


def _end(times: np.ndarray) -> float:
    return float(times[-1] + (np.median(np.diff(times)) if len(times) > 1 else 1 / UNTIMED_RATE))


def _frame_tiers(columns: dict[str, np.ndarray], times: np.ndarray) -> dict[str, Tier]:
    """Make a tier of each column of text that frames carry. A label reaches half way to the next frame."""
    half = (_end(times) - times[-1]) / 2
    edges = [times[0] - half, *((times[1:] + times[:-1]) / 2).tolist(), times[-1] + half]
    return {
        name: [(edges[run.start], edges[run.stop], text[run.start]) for run in _runs(text) if text[run.start]]
        for name, text in columns.items()
        if text.dtype.kind in "OUT" and any(text)
    }
