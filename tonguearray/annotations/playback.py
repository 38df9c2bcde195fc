"""A subject's recordings, each with the clock, tiers and sound that playing it needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.io.speech.recording import interval_table, takes

UNTIMED_RATE = 10  # frames a second at which to play a recording that has no times
_LONG, _SEARCH, _RUN = 1_000_000, 20_000, 250  # frames

Tier = list[tuple[float, float, str]]  # each interval's start, end and label


@dataclass(frozen=True, eq=False)
class Recording:
    """A run of one subject's frames. ``times`` rise, and are made up unless ``timed``."""

    name: str
    prompt: str
    span: slice
    times: np.ndarray
    timed: bool
    tiers: dict[str, Tier]
    audio: xr.DataArray | None

    @property
    def end(self) -> float:
        """The time at which the last frame ends."""
        return _end(self.times)

    def sound(self, rate: float, seconds: float = np.inf) -> np.ndarray:
        """Return up to ``seconds`` of sound from the first frame on, between -1 and 1, at ``rate`` Hz."""
        if self.audio is None:
            return np.empty(0)
        own, seconds = self.audio.attrs["rate"], min(seconds, self.end - self.times[0])
        first, samples = (
            round((self.times[0] - self.audio.attrs["start"]) * own),
            np.zeros(round(seconds * own)),
        )
        start, stop = max(first, 0), min(first + len(samples), self.audio.size)
        if start >= stop or seconds * rate < 2:
            return np.empty(0)
        samples[start - first : stop - first] = self.audio[start:stop].values / 2**15
        return np.fft.irfft(np.fft.rfft(samples), round(seconds * rate)) * rate / own


def recordings_of(own: xr.Dataset) -> list[Recording]:
    """Split one subject's frames into recordings. If most have a single frame, they are played as one."""
    names, prompts = (_text(own, name) for name in ("recording", "prompt"))
    spans = _runs(names)
    if len(spans) > 1 and np.median([span.stop - span.start for span in spans]) < 2:
        times = np.arange(len(names)) / UNTIMED_RATE
        tiers = _frame_tiers({name: _text(own, name) for name in ("recording", "prompt", "label")}, times)
        return [Recording("", "", slice(0, len(names)), times, False, tiers, None)]
    speech = own[[name for name in own.data_vars if str(name).startswith(("interval_", "audio"))]]
    speech = speech.drop_vars("subject", errors="ignore").expand_dims(subject=[""])
    intervals: dict[str, dict[str, Tier]] = {}
    for row in interval_table(speech).itertuples():
        intervals.setdefault(row.recording, {}).setdefault(row.tier, []).append(
            (row.start, row.end, row.label)
        )
    sounds = {recording: samples for _, recording, samples in takes(speech)}
    clock = own["time"].values if "time" in own.coords else np.full(len(names), np.nan)
    labels, found = _text(own, "label"), []
    for span in spans:
        name, rising = names[span.start], _rising(clock[span])
        timed = rising is not None
        if rising is not None:
            times, tiers, audio = rising, intervals.get(name, {}), sounds.get(name)
        else:
            times, tiers, audio = np.arange(span.stop - span.start) / UNTIMED_RATE, {}, None
        tiers = tiers or _frame_tiers({"label": labels[span]}, times)
        if timed and "event_time" in own and (events := own["event_time"].to_series().dropna()).size:
            tiers = tiers | {"events": [(time, time, str(event)) for event, time in events.items()]}
        found.append(Recording(name, prompts[span.start], span, times, timed, tiers, audio))
    return found


def own_traces(dataset: xr.Dataset, subject: int) -> xr.Dataset:
    """Return one subject of contours, EMA or measures, without the padding."""
    own = dataset.isel(subject=subject)
    main = next((name for name in ("contour", "position", "time") if name in own.variables), None)
    if main is None:
        return own
    own = own.isel(frame=slice(_length_of(own[main].variable)))
    # A choice of recordings blanks the other frames. A long store's names are read only if it starts blank.
    if "recording" in own.coords and (own.sizes["frame"] < _LONG or own["recording"][0].values == ""):
        blank = own["recording"].values == ""
        if blank.any() and not blank[-1] and own[main][blank].isnull().all():
            return own.isel(frame=~blank)
    return own


def side_view(positions: xr.DataArray) -> np.ndarray:
    """Return how far forward and how high positions are, along the last axis."""
    return positions.transpose(..., "space").values[..., :2]


def _length_of(values: xr.Variable) -> int:
    """Count one subject's frames before its padding. A long store is bisected, not read whole."""
    low, high = 0, len(values)
    if high > _SEARCH and values[-_RUN:].notnull().values.any():
        return high
    while high - low > _SEARCH:
        middle = (low + high) // 2
        seen = values[middle : middle + _SEARCH // 4].notnull().values.any()
        low, high = (middle, high) if seen else (low, middle)
    seen = np.isfinite(values[low:high].values).reshape(high - low, -1).any(axis=1)
    return low + int(np.flatnonzero(seen).max(initial=0)) + 1


def _text(own: xr.Dataset, name: str) -> np.ndarray:
    if name not in own.coords:
        return np.full(own.sizes["frame"], "", object)
    return np.broadcast_to(own[name].values, own.sizes["frame"]).astype(object)


def _runs(values: np.ndarray) -> list[slice]:
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(values)], strict=True)]


def _rising(times: np.ndarray) -> np.ndarray | None:
    """Return the times with any gaps filled, or None if they are no clock."""
    if np.isnan(times).any():
        times = pd.Series(times).interpolate(limit_direction="both").to_numpy()
    rises = np.isfinite(times).all() and (np.diff(times) >= 0).all()
    return times if rises and (len(times) == 1 or times[-1] > times[0]) else None


def _end(times: np.ndarray) -> float:
    return float(times[-1] + (np.median(np.diff(times)) if len(times) > 1 else 1 / UNTIMED_RATE))


def _frame_tiers(columns: dict[str, np.ndarray], times: np.ndarray) -> dict[str, Tier]:
    """Make a tier of each column of text that the frames carry."""
    edges = [*times.tolist(), _end(times)]
    return {
        name: [(edges[run.start], edges[run.stop], text[run.start]) for run in _runs(text) if text[run.start]]
        for name, text in columns.items()
        if any(text)
    }
