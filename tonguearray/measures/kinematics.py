"""Filtered tracks of EMA sensors, with their speeds and the distances between them."""

from collections.abc import Sequence
from functools import partial

import dask
import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.measures.filters import filtered
from tonguearray.names import choose
from tonguearray.recordings import Recording, recordings
from tonguearray.sensors import site_of
from tonguearray.tasks import blocks_of, compute


def measure_ema(ema: xr.Dataset, cutoff: float, lips: Sequence[str] | None) -> list[dict[str, np.ndarray]]:
    """Return each subject's measures."""
    if not cutoff > 0:
        raise InputError(f"The cutoff must be above 0 Hz, not {cutoff}. For no filtering, give inf.")
    pair, found = _lip_sensors(ema["point"].values.tolist(), lips), recordings(ema)
    palates = blocks_of(ema["palate"], subject=1) if "palate" in ema and ema.sizes["space"] > 1 else None
    tasks = []
    for n, position in enumerate(blocks_of(ema["position"], subject=1)):
        job = partial(_of_subject, [each for each in found if each.subject == n], cutoff, pair)
        tasks.append(dask.delayed(job)(position[0], None if palates is None else palates[n][0]))
    return compute(tasks, label="Filtering sensors")


def _lip_sensors(names: list[str], lips: Sequence[str] | None) -> list[int]:
    if lips is None:
        sites, both = [*map(site_of, names)], ("upper lip", "lower lip")
        return [*map(sites.index, both)] if set(both) <= set(sites) else []
    if isinstance(lips, str) or len(set(lips)) != 2:
        raise InputError(f"The lips must be the names of two sensors, such as UL and LL, not {lips!r}.")
    return [names.index(choose(name, names, "sensor")) for name in lips]


def _of_subject(
    own: list[Recording], cutoff: float, lips: list[int], raw: np.ndarray, palate: np.ndarray | None
) -> dict[str, np.ndarray]:
    position, velocity = np.array(raw, np.float32), np.full(raw.shape, np.nan, np.float32)
    measured = np.isfinite(raw[..., :2]).all(axis=2)
    for recording in (each for each in own if each.timed):
        together: dict[bytes, list[int]] = {}  # sensors with the same gaps are filtered in one call
        for sensor, seen in enumerate(measured[recording.frames].T):
            together.setdefault(seen.tobytes(), []).append(sensor)
        for sensors in together.values():
            for run in recording.stretches(measured[recording.frames, sensors[0]]):
                if run.stop - run.start > 2:
                    here = np.ix_(recording.frames[run], sensors)
                    position[here], velocity[here] = filtered(raw[here], recording.time[run], cutoff)
    found = {"position": position, "velocity": velocity, "speed": _length(velocity)}
    if lips:
        found["lip_aperture"] = _length(position[:, lips[0]] - position[:, lips[1]])
    if palate is not None:
        from tonguearray.measures.palate import to_palate

        distance = to_palate(position[..., :2].reshape(-1, 1, 2).transpose(2, 0, 1), palate)[0]
        found["palate_distance"] = distance.reshape(measured.shape)
    return found


def _length(vectors: np.ndarray) -> np.ndarray:
    """The length in three dimensions, or in the midsagittal plane where z was not recorded."""
    squares = np.square(vectors)
    return np.sqrt(squares[..., :2].sum(axis=-1) + np.nansum(squares[..., 2:], axis=-1))
