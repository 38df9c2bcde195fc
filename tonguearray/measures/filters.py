"""Zero-phase low-pass filtering of an unbroken stretch of a recording, and the noise that it leaves."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

CUTOFF = 20.0  # Hz
_ORDER = 5
_QUIET = 0.03  # of the highest speeds: with less noise than this, no further smoothing is tried
_LOWER_CUTOFFS = (16.0, 13.0, 11.0)  # Hz; a still lower one would blunt the gestures themselves


class Noise(NamedTuple):
    """White noise of up to ``band`` Hz, whose SD in the position is ``position`` mm."""

    position: float
    band: float

    @property
    def speed(self) -> float:
        """Its SD in the velocity, in mm/s."""
        return 2 * np.pi / np.sqrt(3) * self.band * self.position


def evenly(values: np.ndarray, time: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The values, their times and their rate, with each lost sample put halfway between its neighbours."""
    if len(lost := np.flatnonzero(np.diff(time) > 1.5 * step)):
        values, time = (np.insert(a, lost + 1, (a[lost] + a[lost + 1]) / 2, 0) for a in (values, time))
    return values.astype(float), time, (len(time) - 1) / (time[-1] - time[0])


def filtered(values: np.ndarray, rate: float, cutoff: float) -> np.ndarray:
    """Run a Butterworth filter forwards and back along the first axis. ``rate`` and ``cutoff`` are in Hz."""
    if cutoff >= 0.49 * rate:
        return values
    # Without its trend, and reflected at both ends, a stretch has no jump or corner to set the filter off.
    trend = np.linspace(values[0], values[-1], len(values))
    padding = min(round(ringing(rate, cutoff)), len(values) - 1)
    return trend + signal.sosfiltfilt(_design(round(cutoff / rate, 6)), values - trend, 0, padlen=padding)


def ringing(rate: float, cutoff: float) -> float:
    """For how many samples the filter is disturbed by the end of its data."""
    return 8 * rate / min(cutoff, rate / 2 - cutoff) if cutoff < 0.49 * rate else 1


def velocity(values: np.ndarray, rate: float) -> np.ndarray:
    """The rate of change along the first axis, by central differences."""
    return np.gradient(values, 1 / rate, axis=0, edge_order=2)


def noise_in(values: np.ndarray, rate: float, cutoff: float) -> Noise:
    """The white noise that a filter at ``cutoff`` has left, judged by what is too fast to be movement."""
    edge = min(cutoff, 0.45 * rate)
    fast = np.abs(values - filtered(values, rate, edge))
    # The lower quartile passes over the fastest movements; 0.32 is that quartile for Gaussian noise.
    level = np.sort(fast)[len(fast) // 4] / 0.32
    return Noise(level / _removed(round(edge / rate, 6), cutoff < 0.49 * rate), min(cutoff, rate / 2))


def denoised(values: np.ndarray, rate: float, noise: Noise, axis: int) -> tuple[np.ndarray, Noise]:
    """Smooth a noisy stretch further, if that takes more noise than movement from ``axis``."""
    closing = velocity(values[:, axis], rate)
    best, least, fast = (values, noise), 0.0, np.sort(np.abs(closing))[int(0.98 * (len(closing) - 1))]
    if not noise.speed > _QUIET * fast > 0:
        return best
    moving = ndimage.maximum_filter1d(np.abs(closing), 1 + int(0.1 * rate)) > fast / 2
    for band in (each for each in _LOWER_CUTOFFS if each < noise.band):
        smoother = filtered(values, rate, band)
        left = Noise(noise.position * (band / noise.band) ** 0.5, band)
        taken = np.mean((closing - velocity(smoother[:, axis], rate))[moving] ** 2)
        # Stein's estimate of the change in squared error has 2 in place of 1.6, which errs towards sharpness.
        if (change := taken - 1.6 * (noise.speed**2 - left.speed**2)) < least:
            best, least = (smoother, left), change
    return best


@lru_cache(256)
def _design(cutoff: float) -> np.ndarray:
    return signal.butter(_ORDER, cutoff, fs=1, output="sos")


@lru_cache(256)
def _removed(cutoff: float, is_filtered: bool) -> float:
    """The share of the SD of white noise that the filter removes, perhaps after it has passed once."""
    passed = np.abs(signal.sosfreqz(_design(cutoff), 4000)[1]) ** 2  # the gain, forwards and back
    left = passed if is_filtered else np.ones_like(passed)
    return float(np.linalg.norm(left * (1 - passed)) / np.linalg.norm(left))
