"""`gestures`: find each token's gesture in a sensor's or a measure's movement."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.selection import TOKENS, Pattern, Tokens, select
from tonguearray.annotations.tiers import own_intervals
from tonguearray.curves import spline
from tonguearray.errors import InputError
from tonguearray.io.speech.labels import tier_parts
from tonguearray.measures.filters import CUTOFF, denoised, evenly, filtered, noise_in, velocity
from tonguearray.measures.landmarks import STEPS, Movement, described, find_gestures
from tonguearray.measures.pipeline import measure
from tonguearray.measures.signals import Signal, signal_of, signal_places, signals_of, usual_signals
from tonguearray.recordings import Recording, by_subject, gathered, recordings
from tonguearray.schema import validate
from tonguearray.schema.gestures import CURVES, GESTURE
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute, task

_PIECE, _MARGIN = 60.0, 2.0  # s. A long recording is searched in pieces, with this much more on each side
_TASK_FRAMES = 2**15
_FINEST, _MOST_PLACES = 0.001, 64  # the signal is interpolated to this many s, or to so many places a sample


class _Smoothing(NamedTuple):
    """The ``cutoff`` in Hz, whether it is ``done`` already, and whether noise may lower it."""

    cutoff: float
    done: bool
    adaptive: bool


class _Job(NamedTuple):
    """The tokens of one signal in one piece of a recording: their ``rows`` in the table, and their times."""

    recording: Recording
    signal: Signal
    rows: np.ndarray
    start: np.ndarray
    end: np.ndarray


def gestures(
    data: xr.Dataset,
    *,
    signal: str | None = None,
    tier: str | None = None,
    match: Pattern = None,
    previous: Pattern = None,
    following: Pattern = None,
    direction: str | None = None,
    threshold: float = 0.2,
    tangential: bool = False,
    cutoff: float | None = None,
) -> xr.Dataset:
    """Find when each token's articulator sets off, arrives, leaves and comes to rest.

    Parameters
    ----------
    data
        The result of `measure`, anything that it takes, such as EMA, or an atlas's components.
    signal
        A sensor such as "TT", or a measure such as "lip_aperture". By default each consonant's own: the
        lips for /p/, the tongue's tip for /t/ and its back for /k/.
    tier, match, previous, following
        Which tokens, as for ``ta.annotations.tokens``. By default the signal's consonants or, if there are
        no such labels, each whole recording.
    direction
        Which way the signal goes to its target: "up", "down", "forward" or "back". By default gaps and the
        upper lip go down, and all else goes up.
    threshold
        The share of the peak speed at which a movement starts and ends.
    tangential
        Use a sensor's speed along its path. By default only its movement in ``direction`` counts, since a
        tongue that travels in loops never slows along its path.
    cutoff
        The low-pass filter's cutoff in Hz. By default that given to `measure`, or else 20 Hz, or as little as
        11 Hz in a noisy recording.

    Returns
    -------
    xarray.Dataset
        Of kind ``gestures``, on ``(subject, token)``. In seconds on the recording's clock: ``onset``,
        ``peak_speed_time``, ``target``, ``greatest_constriction``, ``release``, ``release_peak_speed_time``
        and ``offset``. Also ``amplitude``, ``peak_speed``, ``gesture_duration`` and the other sizes in
        docs/gestures.md. A token with no clear gesture is NaN, and counts in ``attrs["without_gesture"]``.
        ``shared`` marks the tokens that have one movement between them, as /n/ and /d/ often do in "and".

    Examples
    --------
    >>> study = ta.phantom.voicing_study(1, repeats=1)
    >>> found = ta.measures.gestures(study, signal="root_advancement", match="d")
    >>> found["onset"].dims
    ('subject', 'token')
    """
    if not 0 < threshold < 1:
        raise InputError(f"The threshold is a share of the peak speed, such as 0.2, not {threshold}.")
    data = validate(data)
    kind = data.attrs["kind"]
    measured = kind in ("measures", "components")
    measures = data if measured else measure(data, cutoff=cutoff if kind == "ema" else None)
    smoothing, names, found = _smoothing(measures, cutoff), [*signal_places(measures)], recordings(measures)
    intervals = own_intervals(measures, found)
    phones = _phones(intervals)
    if tier is match is previous is following is None:
        tier, match = _consonants(phones, names, signal)
    settings: dict[str, Any] = {"tier": tier, "match": match, "previous": previous, "following": following}
    tokens = select(measures, **settings, found=found, intervals=intervals)
    if not any(each.timed and each.step for each, _ in tokens.by_recording()):
        raise InputError(
            "The frames have no times, or were picked one by one, so they have no speed. Import whole "
            "recordings, with their frame rate."
        )
    chosen = signals_of(tokens.table["label"].to_numpy(), {*phones["label"]}, names, signal)
    signals = {name: signal_of(measures, name, direction, tangential) for name in set(chosen) - {""}}
    values = _searched(measures, tokens, chosen, signals, smoothing, threshold)
    values |= {"signal": chosen, "found": np.isfinite(values["onset"])}
    values["shared"] = _shared(
        tokens.table.assign(signal=chosen, target=values["target"], release=values["release"])
    )
    covariates = {name: each for name, each in measures.items() if each.dims == ("subject",)}
    result = tokens.described.drop_vars(list(values), errors="ignore").assign(covariates)
    result = result.assign_coords(step=np.linspace(0, 1, STEPS)).assign(
        {name: ((*TOKENS, "step")[: a.ndim + 1], by_subject(a, tokens.counts)) for name, a in values.items()}
    )
    if (units := {each.units for each in signals.values()}) != {"mm"}:
        unit = units.pop() if len(units) == 1 else ""
        for name, spec in (GESTURE | CURVES).items():
            result[name].attrs["units"] = spec.units.replace("mm", unit or "1")
    settings |= {"signal": signal, "direction": direction, "threshold": threshold, "tangential": tangential}
    result.attrs = {
        **measures.attrs,
        **result.attrs,
        **provenance(settings | {"cutoff": cutoff if cutoff != np.inf else "inf"}, fingerprint(data)),
        "kind": "gestures",
        "without_gesture": int((~values["found"]).sum()),
    }
    return validate(result)


def _smoothing(measures: xr.Dataset, cutoff: float | None) -> _Smoothing:
    if cutoff is not None and not cutoff > 0:
        raise InputError(f"The cutoff must be above 0 Hz, not {cutoff}. For no filtering, give inf.")
    if measures.attrs.get("source_kind") != "ema":
        return _Smoothing(cutoff or CUTOFF, False, cutoff is None)
    earlier = measures.attrs.get("settings", {}).get("cutoff") or np.inf
    if cutoff is None:
        return _Smoothing(earlier, True, earlier == CUTOFF and not measures.attrs.get("cutoff_given"))
    if cutoff > earlier:
        raise InputError(f"These tracks are already filtered at {earlier:g} Hz. Give the EMA itself.")
    return _Smoothing(cutoff, cutoff == earlier, False)


def _phones(table: pd.DataFrame) -> pd.DataFrame:
    """Return the intervals of the subjects' own phones, or the frames' own labels if there are no tiers."""
    roles = [name for name in table["role"].unique() if tier_parts(name)[1] in ("phones", "label")]
    return table[table["role"].isin(roles) & ~table["other"]] if roles else table[table["imported"]]


def _consonants(phones: pd.DataFrame, names: list[str], signal: str | None) -> tuple[str | None, Pattern]:
    """Return the labels of the phones that suit the signal, and their tier unless the import chose it."""
    suited = names if signal is None else [name for name in names if name.casefold() == signal.casefold()]
    labels = sorted(label for label, own in usual_signals({*phones["label"]}, suited).items() if own)
    own = phones[phones["label"].isin(labels)]
    named = len(own) and not own["imported"].any() and own["role"].nunique() == 1
    return own["role"].iloc[0] if named else None, labels or None


def _searched(
    measures: xr.Dataset,
    tokens: Tokens,
    chosen: np.ndarray,
    signals: dict[str, Signal],
    smoothing: _Smoothing,
    threshold: float,
) -> dict[str, np.ndarray]:
    """Search all recordings, and return each token's values. Short recordings share a task."""
    start, end = tokens.table["start"].to_numpy(), tokens.table["end"].to_numpy()
    batches = defaultdict(list)
    for each, rows in tokens.by_recording():
        pieces = np.where(chosen[rows] == "", np.nan, (start[rows] - start[rows.start]) // _PIECE)
        for number in np.unique(pieces[np.isfinite(pieces) & each.timed]):
            own = rows.start + np.flatnonzero(pieces == number)
            part = each.part(*each.time.searchsorted([start[own].min() - _MARGIN, end[own].max() + _MARGIN]))
            for name in set(chosen[own]) if len(part.frames) else ():
                its = own[chosen[own] == name]
                job = _Job(part, signals[name], its, start[its], end[its])
                batches[each.subject, part.frames[0] // _TASK_FRAMES].append(job)
    tasks, variables = [], {signal.variable for signal in signals.values()}
    for (subject, _), jobs in batches.items():
        frames = np.unique(np.concatenate([job.recording.frames for job in jobs]))
        tracks = {name: gathered(measures.variables[name], subject, frames) for name in variables}
        tasks.append(task(_of_batch, tracks, frames, jobs, smoothing, threshold))
    values: dict[str, np.ndarray] = {name: np.full(len(chosen), np.nan) for name in (*GESTURE, "cutoff")}
    values |= {name: np.full((len(chosen), STEPS), np.nan, np.float32) for name in CURVES}
    for name, where, found in chain(*compute(tasks, label="Finding gestures")):
        values[name][where] = found
    return values


def _of_batch(
    tracks: dict[str, np.ndarray],
    frames: np.ndarray,
    jobs: list[_Job],
    smoothing: _Smoothing,
    threshold: float,
) -> list[tuple[str, Any, Any]]:
    """Return what was found in the ``tracks`` of these frames: each value's name, its places, and itself."""
    values: list[tuple[str, Any, Any]] = []
    for recording, signal, rows, start, end in jobs:
        track = tracks[signal.variable][:, *signal.columns][frames.searchsorted(recording.frames)]
        steps, course = np.linspace(start, end, STEPS, axis=1), np.full((len(rows), STEPS), np.nan)
        for movement in _movements(track, recording, signal, smoothing):
            near = (start <= movement.time[-1]) & (end >= movement.time[0])
            found, marks = find_gestures(movement, start[near], end[near], threshold, signal.units)
            gesture = described(movement, marks) | {"cutoff": np.array(movement.noise.band)}
            gesture["movement"] *= signal.sign
            values += [(name, rows[near][found], each) for name, each in gesture.items()]
            course = np.fmax(course, np.interp(steps, movement.time, movement.closure, np.nan, np.nan))
        values.append(("token_movement", rows, signal.sign * course))
    return values


def _movements(
    track: np.ndarray, recording: Recording, signal: Signal, smoothing: _Smoothing
) -> Iterator[Movement]:
    """Yield each unbroken stretch of a signal, smoothed, and interpolated on a cubic spline."""
    track = track if np.isfinite(track[:, 2:]).any() else track[:, :2]
    for run in recording.stretches(np.isfinite(track).all(axis=1)):
        if run.stop - run.start < 7:
            continue
        values, time, rate = evenly(track[run], recording.time[run], recording.step)
        values = values if smoothing.done else filtered(values, rate, smoothing.cutoff)
        noise = noise_in(values[:, signal.axis], rate, smoothing.cutoff)
        if smoothing.adaptive:
            values, noise = denoised(values, rate, noise, signal.axis)
        factor = min(int(np.ceil(1 / (rate * _FINEST) - 0.01)), _MOST_PLACES) or 1
        before, share = np.divmod(np.arange((len(time) - 1) * factor + 1), factor)
        fine = spline(np.hstack([values, velocity(values, rate)]), np.diff(time), before, share / factor)
        position, rates = np.hsplit(fine, 2)
        closure, closing = (signal.sign * each[:, signal.axis] for each in (position, rates))
        time = np.interp(before + share / factor, np.arange(len(time)), time)
        yield Movement(time, position, np.linalg.norm(rates, axis=1), closure, closing, noise)


def _shared(tokens: pd.DataFrame) -> np.ndarray:
    """Mark the tokens whose plateau is also that of the one before or after it in the same signal."""
    found = tokens.dropna(subset="target")
    groups = found.groupby(["owner", "signal"])
    shared = (found["target"] <= groups["release"].shift(1)) | (
        groups["target"].shift(-1) <= found["release"]
    )
    return shared.reindex(tokens.index, fill_value=False).to_numpy()
