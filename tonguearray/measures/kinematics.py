"""Filtered tracks of EMA sensors, with their speeds and the distances between them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, lengths, spans
from tonguearray.errors import InputError
from tonguearray.measures.filters import evenly, filtered, ringing, velocity
from tonguearray.measures.palate import to_palate
from tonguearray.names import choose
from tonguearray.recordings import Recording, gathered, recordings
from tonguearray.sensors import site_of
from tonguearray.tasks import task


def kinematics(ema: xr.Dataset, cutoff: float, lips: Sequence[str] | None) -> dict[Span, dict[str, Any]]:
    """Return a task for each measure of each run of frames, so that each is filtered only when it is read."""
    if not cutoff > 0:
        raise InputError(f"The cutoff must be above 0 Hz, not {cutoff}. For no filtering, give inf.")
    raw, pair = ema["position"].variable, _lip_sensors(ema["point"].values.tolist(), lips)
    palates = ema["palate"].values if "palate" in ema and ema.sizes["space"] > 1 else None
    names = ["position", "velocity", "speed"]
    names += (["lip_aperture"] if pair else []) + ([] if palates is None else ["palate_distance"])
    found = [each for each in recordings(ema) if each.timed and len(each.frames) > 2 and each.step]
    blocks = {}
    for span, parts in _parts(found, spans(lengths(ema).clip(1), raw), cutoff).items():
        frames = np.concatenate([np.arange(span.start, span.stop), *(each.frames for each in parts)])
        values = gathered(raw, span.subject, frames)
        palate = None if palates is None else palates[span.subject]
        blocks[span] = {
            name: task(_measured, name, values, span, parts, cutoff, pair, palate) for name in names
        }
    return blocks


def _parts(found: list[Recording], blocks: list[Span], cutoff: float) -> dict[Span, list[Recording]]:
    """The parts of recordings that each block needs: its own frames, and enough more to settle the filter."""
    own, parts = defaultdict(list), {span: list[Recording]() for span in blocks}
    for span in blocks:
        own[span.subject].append(span)
    for each in found:
        margin = round(2 * ringing(1 / each.step, cutoff))
        numbers = each.frames // own[each.subject][0].stop
        for number in np.unique(numbers):
            inside = np.flatnonzero(numbers == number)
            parts[own[each.subject][number]].append(each.part(inside[0] - margin, inside[-1] + 1 + margin))
    return parts


def _lip_sensors(names: list[str], lips: Sequence[str] | None) -> list[int]:
    if lips is None:
        sites, both = [*map(site_of, names)], ("upper lip", "lower lip")
        return [*map(sites.index, both)] if set(both) <= set(sites) else []
    if isinstance(lips, str) or len(set(lips)) != 2:
        raise InputError(f"The lips must be the names of two sensors, such as UL and LL, not {lips!r}.")
    return [names.index(choose(name, names, "sensor")) for name in lips]


def _measured(
    name: str,
    raw: np.ndarray,
    span: Span,
    parts: list[Recording],
    cutoff: float,
    lips: list[int],
    palate: np.ndarray,
) -> np.ndarray:
    """One measure in a block. ``raw`` holds the block's frames, and then those of each part."""
    ends = np.cumsum([span.stop - span.start, *(len(each.frames) for each in parts)])
    own, *tracks = np.split(raw[:, lips] if name == "lip_aperture" else raw, ends[:-1])
    moving = name in ("velocity", "speed")
    result = np.full(own.shape, np.nan, np.float32) if moving else own.astype(np.float32)
    for part, track in zip(parts, tracks, strict=True):
        inside = (span.start <= part.frames) & (part.frames < span.stop)
        result[part.frames[inside] - span.start] = _smoothed(track, part, cutoff, moving)[inside]
    if name == "palate_distance":
        points = result[..., :2].reshape(-1, 1, 2).transpose(2, 0, 1)
        return to_palate(points, palate)[0].reshape(own.shape[:2])
    if name == "lip_aperture":
        return _length(result[:, 0] - result[:, 1])
    return _length(result) if name == "speed" else result


def _smoothed(track: np.ndarray, recording: Recording, cutoff: float, moving: bool) -> np.ndarray:
    """The filtered position, or its velocity, along each unbroken stretch of three samples or more."""
    result = np.full(track.shape, np.nan) if moving else track.astype(float)
    measured = np.isfinite(track[..., :2]).all(axis=2)
    together: dict[bytes, list[int]] = {}  # sensors with the same gaps are filtered in one call
    for sensor, seen in enumerate(measured.T):
        together.setdefault(seen.tobytes(), []).append(sensor)
    for sensors in together.values():
        for run in recording.stretches(measured[:, sensors[0]]):
            if run.stop - run.start > 2:
                values, time, rate = evenly(track[run, sensors], recording.time[run], recording.step)
                values = filtered(values, rate, cutoff)
                values = velocity(values, rate) if moving else values
                result[run, sensors] = values[time.searchsorted(recording.time[run])]
    return result


def _length(vectors: np.ndarray) -> np.ndarray:
    """The length in three dimensions, or in the midsagittal plane where z was not recorded."""
    squares = np.square(vectors)
    return np.sqrt(squares[..., :2].sum(axis=-1) + np.nansum(squares[..., 2:], axis=-1))
