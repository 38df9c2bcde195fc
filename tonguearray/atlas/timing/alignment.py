"""The third and fourth steps: which of each subject's frames each atlas frame shows."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from tonguearray import elastic
from tonguearray.atlas.core.cohort import near_median
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.core.variables import described
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing import signals as features
from tonguearray.atlas.timing.labels import Said
from tonguearray.blocks import padded
from tonguearray.errors import InputError
from tonguearray.store.identity import digest
from tonguearray.store.stage import Stage
from tonguearray.tasks import compute

_FAILED_WEIGHT = 1e-9  # a subject that failed is still aligned, but has no say
_SLOWEST = 1.6  # times the median duration


def find_timing(
    stage: Stage,
    subjects: Sequence[Subject],
    reference: xr.Dataset,
    cine: xr.Dataset,
    said: Sequence[Said],
    settings: Settings,
) -> xr.Dataset:
    """Align the subjects in time to their own mean. Return ``source_frame``, and the signals and events.

    If all who count have the same phones, their boundaries anchor the default timing.
    """
    weights, lengths = _weights(reference), np.array([each.length for each in subjects])
    frames, counted = settings.frames or int(np.median(lengths) + 0.5), reference.weight.values > 0
    warps, signals = np.linspace(0, lengths - 1, max(frames, 2), axis=1), []
    extras: dict[str, Any] = {}
    if settings.timing == "events":
        warps = _anchored(warps, _needed_events(cine, subjects), subjects, weights, frames)
    elif settings.timing != "linear" and min(frames, *lengths) > 2:
        basis = features.shape_basis(stage, subjects, counted) if settings.timing == "scores" else None
        signals = _signals(stage, subjects, reference, settings, basis)
        warps = _aligned(stage, settings.timing, signals, weights)
        if basis is not None:
            extras["timing_basis"] = subjects[0].space.stored(basis)
    phones = {own.phones for own in compress(said, counted)}
    if settings.timing == "scores" and len(phones) == 1 and all(phones):
        extras["phones"] = phones.pop()
        marks = _boundaries(subjects, said, extras["phones"])
        warps = _anchored(warps, marks, subjects, weights, frames)
    positions = _sampled(warps.T, np.linspace(0, warps.shape[1] - 1, frames)).T
    if signals:
        aligned = list(map(_sampled, signals, positions))
        extras["timing_mean"] = np.average(aligned, axis=0, weights=weights)
        extras["timing_signal"] = padded(signals)
    return _described(positions, subjects, weights, cine).assign(described(**extras))


def _anchored(
    warps: np.ndarray,
    marks: np.ndarray,
    subjects: Sequence[Subject],
    weights: np.ndarray,
    frames: int,
    places: np.ndarray | None = None,
) -> np.ndarray:
    """Return the warps, stretched between the ``(subject, mark)`` positions that are known.

    Each mark then falls on its place, which is a share of the whole time: by default, the subjects' mean.
    """
    even, moments = np.linspace(0, 1, warps.shape[1]), np.tile(np.linspace(0, 1, frames), (len(warps), 1))
    falls = np.array([np.interp(own, warp, even) for own, warp in zip(marks, warps, strict=True)])
    places = _known_mean(falls, weights) if places is None else places
    for at, own, each in zip(moments, falls, subjects, strict=True):
        known = [n for n in np.argsort(places, stable=True) if np.isfinite(own[n])]
        if (np.diff(own[known]) < 0).any():
            raise InputError(
                f"The events of {each.name} come in another order than the others'. Check their times."
            )
        at[1:-1] = np.interp(at[1:-1], [0, *places[known], 1], [0, *own[known], 1])
    return np.array([np.interp(at, even, warp) for at, warp in zip(moments, warps, strict=True)])


def _boundaries(subjects: Sequence[Subject], said: Sequence[Said], phones: str) -> np.ndarray:
    """Return the positions of the phones' boundaries, and NaN for a subject who has other phones."""
    times = (np.sort(own.boundaries if own.phones == phones else []) for own in said)
    return padded(
        [np.interp(own, each.times, range(each.length)) for own, each in zip(times, subjects, strict=True)]
    )


def _sampled(signal: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return a ``(frame, feature)`` signal at fractional positions, with a straight line across its gaps."""
    known = np.flatnonzero(np.isfinite(signal).all(axis=1))
    return np.stack([np.interp(positions, known, values) for values in signal[known].T], axis=1)


def timing_in(
    stage: Stage, subjects: Sequence[Subject], atlas: xr.Dataset, cine: xr.Dataset, settings: Settings
) -> xr.Dataset:
    """As `find_timing`, but align new speakers to the mean of a finished atlas."""
    weights, lengths = np.ones(len(subjects)), np.array([each.length for each in subjects])
    positions = np.linspace(0, lengths - 1, atlas.sizes["frame"], axis=1)
    if settings.timing == "events":
        usual = atlas.mean_event_frame.dropna("event")
        events = _needed_events(cine[["event_time"]].reindex(event=usual.event), subjects)
        places = np.interp(usual, atlas.frame[[0, -1]], [0, 1])
        positions = _anchored(positions, events, subjects, weights, atlas.sizes["frame"], places)
    elif "timing_mean" in atlas:
        signals, mean = _signals(stage, subjects, atlas, settings, basis_of(atlas)), atlas.timing_mean.values
        tasks = [partial(elastic.align_to, signals[n], mean) for n in np.flatnonzero(lengths > 2)]
        positions[lengths > 2] = np.reshape(compute(tasks, label="Aligning time"), (-1, len(mean)))
    return _described(positions, subjects, weights, cine)


def basis_of(atlas: xr.Dataset) -> np.ndarray | None:
    """Return the basis of an atlas's shape scores, if they made its timing."""
    return space_of(atlas).in_working_order(atlas.timing_basis.values) if "timing_basis" in atlas else None


def positions_of(subjects: Sequence[Subject], source_frame: np.ndarray) -> np.ndarray:
    """Return the positions in the subjects' movies of ``(subject, frame)`` fractional frame numbers."""
    pairs = zip(subjects, source_frame, strict=True)
    return np.stack([np.interp(own, each.frames, range(each.length)) for each, own in pairs])


def with_others(
    stage: Stage, subjects: Sequence[Subject], reference: xr.Dataset
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each subject's shape scores, with the aligned mean of those of the others who count."""
    weights, basis = _weights(reference), features.shape_basis(stage, subjects, reference.weight.values > 0)
    signals = features.shape_scores(stage, subjects, basis)
    means = elastic.means_of_others(signals, _aligned(stage, "scores", signals, weights), weights)
    return list(zip(signals, means, strict=True))


def _weights(reference: xr.Dataset) -> np.ndarray:
    return reference.weight.values.clip(_FAILED_WEIGHT)


def _aligned(stage: Stage, timing: str, signals: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the warps of `elastic.align`, which are found once for screening and timing."""
    name, frames = f"timing/{digest(weights)[:12]}/{timing}", int(np.median([*map(len, signals)]) + 0.5)
    if not stage.parts.has(name):
        stage.parts.save(name, {"warps": elastic.align(signals, frames, weights=weights)[0]})
    return stage.parts.load(name)["warps"]


def _signals(
    stage: Stage,
    subjects: Sequence[Subject],
    reference: xr.Dataset,
    settings: Settings,
    basis: np.ndarray | None,
) -> list[np.ndarray]:
    """Return each subject's ``(frame, feature)`` signal: its scores on the basis, or the paper's features."""
    if basis is not None:
        return features.shape_scores(stage, subjects, basis)
    if settings.timing == "fourier":
        return features.fourier_descriptor(stage, subjects, reference)
    column = ["deformation", "lipschitz"].index(settings.timing)
    return [signal[:, [column]] for signal in features.deformation(stage, subjects, settings)]


def given_timing(
    source_frame: xr.DataArray, subjects: Sequence[Subject], weights: np.ndarray, cine: xr.Dataset
) -> xr.Dataset:
    """As `find_timing`, from the caller's own ``source_frame(subject, frame)``."""
    names = [each.name for each in subjects]
    if set(source_frame.dims) != {"subject", "frame"} or set(names) - set(source_frame["subject"].values):
        raise InputError("A given timing must be source_frame(subject, frame), with every subject by name.")
    values = source_frame.sel(subject=names).transpose("subject", "frame").values
    for own, each in zip(values, subjects, strict=True):
        if not (np.diff(own, prepend=each.frames[0], append=each.frames[-1]) >= -1e-9).all():
            raise InputError(
                f"source_frame of {each.name} must not decrease, and must lie within its frames "
                f"{each.frames[0]} to {each.frames[-1]}."
            )
    return _described(positions_of(subjects, values), subjects, weights, cine)


def _described(
    positions: np.ndarray, subjects: Sequence[Subject], weights: np.ndarray, cine: xr.Dataset
) -> xr.Dataset:
    """Label ``(subject, frame)`` positions with frame numbers, times, and where the events fall."""

    def along(values: Sequence[np.ndarray], at: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(own, np.arange(len(v)), v) for own, v in zip(at, values, strict=True)])

    numbers, frames = [each.frames for each in subjects], np.arange(positions.shape[1])
    elapsed = along([each.times - each.times[0] for each in subjects], positions)
    # A duration far from the others' is most often a wrong frame time, so it has no say in the atlas's clock.
    timed = (weights > _FAILED_WEIGHT) & np.isfinite(elapsed[:, -1])
    usual = near_median(np.nan_to_num(elapsed[:, -1]), timed, _SLOWEST) if timed.any() else True
    time = _known_mean(elapsed, weights * usual)
    result = described(source_frame=along(numbers, positions), source_time=elapsed)
    result = result.assign_coords(subject=cine.subject.values, frame=frames, time=("frame", time))
    if "event_time" not in cine:
        return result
    events = _event_positions(cine, subjects)
    falls = [np.interp(at, own, frames, np.nan, np.nan) for at, own in zip(events, positions, strict=True)]
    return result.assign(
        described(event=cine.event.values, event_frame=falls, event_source_frame=along(numbers, events))
    )


def _event_positions(cine: xr.Dataset, subjects: Sequence[Subject]) -> np.ndarray:
    """``(subject, event)``; NaN where an event is unknown or lies outside the recording."""
    positions = np.full(cine.event_time.shape, np.nan)
    for own, times, each in zip(positions, cine.event_time.values, subjects, strict=True):
        if (timed := np.flatnonzero(np.isfinite(each.times))).size:
            own[:] = np.interp(times, each.times[timed], timed, np.nan, np.nan)
    return positions


def _needed_events(cine: xr.Dataset, subjects: Sequence[Subject]) -> np.ndarray:
    """As `_event_positions`, where every subject must have some."""
    events = _event_positions(cine, subjects)
    if lacking := [each.name for each, own in zip(subjects, events, strict=True) if np.isnan(own).all()]:
        raise InputError(
            f"No event falls within the frames of {', '.join(lacking)}. Check their event times."
        )
    return events


def _known_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean over the subjects that have a value."""
    return xr.DataArray(values).weighted(xr.DataArray(weights)).mean("dim_0").values
