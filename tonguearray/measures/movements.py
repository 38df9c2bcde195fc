"""`gestures`: find each token's gesture in a sensor's or a measure's movement."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.selection import TOKENS, Pattern, Token, select
from tonguearray.annotations.tiers import intervals
from tonguearray.curves import spline
from tonguearray.errors import InputError
from tonguearray.io.speech.labels import PHONES
from tonguearray.measures.filters import CUTOFF, denoised, filtered
from tonguearray.measures.landmarks import STEPS, Movement, described, find_gesture
from tonguearray.measures.pipeline import measure
from tonguearray.measures.signals import closing_direction, signal_names, signals_of, usual_signals
from tonguearray.recordings import Recording
from tonguearray.schema import validate
from tonguearray.schema.gestures import GESTURE
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute

_MARGIN = 0.8  # s on either side of a token within which its gesture must lie
_FINEST = 0.001  # s; landmarks are placed to this, but to between 1/64 and 1/8 of a sample

Found = dict[tuple[int, int], dict[str, float | np.ndarray]]


class _Signal(NamedTuple):
    """One subject's ``values`` (frame, axis), which close along ``axis`` in the direction of ``sign``."""

    values: np.ndarray
    axis: int
    sign: int
    cutoff: float
    is_filtered: bool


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
    tangential: bool = True,
) -> xr.Dataset:
    """Find when each token's articulator sets off, arrives, leaves and comes to rest.

    Parameters
    ----------
    data
        The result of `measure`, or anything that it takes, such as EMA.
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
        Use a sensor's speed along its path. If false, only its movement in ``direction`` counts.

    Returns
    -------
    xarray.Dataset
        Of kind ``gestures``, on ``(subject, token)``. In seconds on the recording's clock: ``onset``,
        ``peak_speed_time``, ``target``, ``greatest_constriction``, ``release``, ``release_peak_speed_time``
        and ``offset``. Also ``amplitude``, ``peak_speed``, ``gesture_duration`` and the other sizes in
        docs/measures.md. A token with no clear gesture is NaN, and counts in ``attrs["without_gesture"]``.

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
    measures = data if data.attrs["kind"] == "measures" else measure(data)
    names, phones = signal_names(measures), _phones(measures)
    if tier is match is previous is following is None:
        tier, match = _consonants(phones, names, signal)
    described, tokens = select(measures, tier=tier, match=match, previous=previous, following=following)
    if not any(token.recording.timed for token in tokens):
        raise InputError("The frames have no times, so they have no speed. Import them with a frame rate.")
    real = described["start"].notnull().values
    signals = np.where(real, signals_of(described["label"].values, {*phones["label"]}, names, signal), "")
    groups = defaultdict(list)
    for token in tokens:
        groups[signals[token.recording.subject, token.number], token.recording.subject].append(token)
    tasks = [
        dask.delayed(
            partial(_of_subject, own, _signal(measures, name, subject, direction, tangential), threshold)
        )()
        for (name, subject), own in groups.items()
        if name
    ]
    values = {name: np.full(real.shape, np.nan) for name in (*GESTURE, "cutoff")}
    values |= {name: np.full((*real.shape, STEPS), np.nan, np.float32) for name in ("movement", "speed")}
    for found in compute(tasks, label="Finding gestures"):
        for place, gesture in found.items():
            for name, value in gesture.items():
                values[name][place] = value
    values["found"] = np.isfinite(values["onset"])
    covariates = {name: each for name, each in measures.items() if each.dims == ("subject",)}
    result = described.drop_vars([*values, "signal"], errors="ignore").assign(covariates)
    result = result.assign({name: ((*TOKENS, "step")[: each.ndim], each) for name, each in values.items()})
    result = result.assign_coords(signal=(TOKENS, signals), step=np.linspace(0, 1, STEPS))
    settings = {"signal": signal, "tier": tier, "match": match, "previous": previous, "following": following}
    result.attrs |= provenance(
        settings | {"direction": direction, "threshold": threshold, "tangential": tangential},
        fingerprint(measures),
    )
    result.attrs |= {
        "rests_on": measures.attrs.get("rests_on", ""),
        "without_gesture": int((real & ~values["found"]).sum()),
    }
    return validate(result, "gestures")


def _phones(measures: xr.Dataset) -> pd.DataFrame:
    """Return the intervals of the tiers of phones, or the frames' own labels if there are no tiers."""
    table = intervals(measures)
    return table[table["tier"].isin([each for each in set(table["tier"]) if PHONES.search(each)] + ["label"])]


def _consonants(phones: pd.DataFrame, names: list[str], signal: str | None) -> tuple[str | None, Pattern]:
    """Return the tier of phones and those of its labels that suit the signal, or None if there are none."""
    suited = names if signal is None else [name for name in names if name.casefold() == signal.casefold()]
    labels = sorted(label for label, own in usual_signals({*phones["label"]}, suited).items() if own)
    return (phones["tier"][phones["label"].isin(labels)].mode()[0], labels) if labels else (None, None)


def _signal(
    measures: xr.Dataset, name: str, subject: int, direction: str | None, tangential: bool
) -> _Signal:
    is_sensor = "position" in measures and name in measures["point"].values
    own = (measures["position"].sel(point=name) if is_sensor else measures[name]).variable[subject].values
    values = own.reshape(len(own), -1).astype(float)
    values[:, 2:] = values[:, 2:] if np.isfinite(values[:, 2:]).any() else 0
    is_filtered = measures.attrs.get("source_kind") == "ema"
    cutoff = (measures.attrs.get("settings", {}).get("cutoff") or np.inf) if is_filtered else CUTOFF
    axis, sign = closing_direction(name, is_sensor, direction)
    axis = min(axis, values.shape[1] - 1)  # a table may give one coordinate alone
    values, axis = (values, axis) if tangential else (values[:, [axis]], 0)
    return _Signal(values, axis, sign, cutoff, is_filtered)


def _of_subject(tokens: list[Token], signal: _Signal, threshold: float) -> Found:
    by_recording = defaultdict(list)
    for token in tokens:
        by_recording[token.recording].append(token)
    found: Found = {}
    for recording, own in by_recording.items():
        if recording.timed:
            found.update(_of_recording(recording, own, signal, threshold))
    return found


def _interpolated(values: np.ndarray, time: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """The values at the times ``fine``, on a cubic spline through the samples around those."""
    place = np.interp(fine, time, np.arange(len(time)))
    near = slice(max(int(place[0]) - 10, 0), int(place[-1]) + 10)  # further samples have no effect
    return spline(values[near], np.diff(time[near]), place.astype(int) - near.start, place % 1)


def _of_recording(
    recording: Recording, tokens: list[Token], signal: _Signal, threshold: float
) -> Iterator[tuple[tuple[int, int], dict[str, float | np.ndarray]]]:
    values = signal.values[recording.frames]
    for run in recording.stretches(np.isfinite(values).all(axis=1)):
        time = recording.time[run]
        own = [token for token in tokens if token.start <= time[-1] and token.end >= time[0]]
        if not own or len(time) < 7:
            continue
        motion = filtered(values[run], time, np.inf if signal.is_filtered else signal.cutoff)
        motion, noise = denoised(motion, time, signal.cutoff, signal.axis)
        knots = np.hstack(motion)
        for token in own:
            first, last = max(token.start - _MARGIN, time[0]), min(token.end + _MARGIN, time[-1])
            fine = np.arange(first, last, np.clip(_FINEST, recording.step / 64, recording.step / 8))
            place, rate = np.hsplit(_interpolated(knots, time, fine), 2)
            closure, closing = (signal.sign * each[:, signal.axis] for each in (place, rate))
            speed = np.linalg.norm(rate, axis=1)
            movement = Movement(fine, place, speed, closure, closing, noise.position, noise.speed)
            if (marks := find_gesture(movement, token.start, token.end, threshold)) is not None:
                gesture = described(movement, marks) | {"cutoff": noise.band}
                yield (
                    (recording.subject, token.number),
                    gesture | {"movement": signal.sign * gesture["movement"]},
                )
