"""Zero-phase low-pass filtering of the unbroken stretches of a recording.

The filter's gain is applied by FFT, because scipy.signal takes longer to import than a study takes to filter.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

CUTOFF = 20.0  # Hz
_ORDER = 5
_QUIET = 0.03  # of the highest speeds: with less noise than this, no further smoothing is tried
_LOWER_CUTOFFS = (16.0, 13.0, 11.0)  # Hz; a still lower one would blunt the gestures themselves

Motion = tuple[np.ndarray, np.ndarray]  # position and velocity, each (sample, axis)


class Noise(NamedTuple):
    """White noise of up to ``band`` Hz, whose SD in the position is ``position`` mm."""

    position: float
    band: float

    @property
    def speed(self) -> float:
        """Its SD in the velocity, in mm/s."""
        return 2 * np.pi / np.sqrt(3) * self.band * self.position


def filtered(values: np.ndarray, time: np.ndarray, cutoff: float) -> Motion:
    """Position and velocity along one unbroken run."""
    steps = np.diff(time)
    if (
        lost := np.flatnonzero(steps > 1.5 * np.median(steps))
    ).size:  # the filter needs evenly spaced samples
        even = np.insert(time, lost + 1, time[lost] + steps[lost] / 2)
        whole = filtered(
            np.insert(values, lost + 1, (values[lost] + values[lost + 1]) / 2, axis=0), even, cutoff
        )
        return whole[0][even.searchsorted(time)], whole[1][even.searchsorted(time)]
    rate, values = (len(time) - 1) / (time[-1] - time[0]), values.astype(float)
    if cutoff < 0.49 * rate:
        # Without its trend, and reflected at both ends, a run has no jump or corner to set the filter off.
        trend, count = np.linspace(values[0], values[-1], len(values)), len(values)
        ringing = 4 * rate / min(cutoff, rate / 2 - cutoff)  # samples
        before = min(round(ringing), 10 * count)
        size = fft.next_fast_len(count + 2 * before, real=True)
        padding = [(0, 0)] * (values.ndim - 1) + [(before, size - count - before)]
        spectrum = fft.rfft(np.pad((values - trend).T, padding, "reflect", reflect_type="odd"))
        spectrum *= butterworth(fft.rfftfreq(size), cutoff / rate)
        values = trend + fft.irfft(spectrum, size).T[before : before + count]
    return values, np.gradient(values, 1 / rate, axis=0, edge_order=2)


def denoised(motion: Motion, time: np.ndarray, cutoff: float, axis: int) -> tuple[Motion, Noise]:
    """Smooth a noisy run further, if that takes more noise than movement from ``axis``."""
    from scipy.ndimage import maximum_filter1d

    rate, closing = (len(time) - 1) / (time[-1] - time[0]), motion[1][:, axis]
    noise = Noise(_noise_in(motion[0][:, axis], time, cutoff), min(cutoff, rate / 2))
    best, least, fast = (motion, noise), 0.0, np.quantile(np.abs(closing), 0.98)
    if cutoff != CUTOFF or not noise.speed > _QUIET * fast > 0:
        return best
    moving = maximum_filter1d(np.abs(closing), 1 + int(0.1 * rate)) > fast / 2
    for band in (each for each in _LOWER_CUTOFFS if each < noise.band):
        smoother, left = (
            filtered(motion[0], time, band),
            Noise(noise.position * (band / noise.band) ** 0.5, band),
        )
        # Stein's estimate of the change in squared error has 2 in place of 1.6, which errs towards sharpness.
        change = np.mean((closing - smoother[1][:, axis])[moving] ** 2) - 1.6 * (
            noise.speed**2 - left.speed**2
        )
        if change < least:
            best, least = (smoother, left), change
    return best


def _noise_in(values: np.ndarray, time: np.ndarray, cutoff: float) -> float:
    """The SD of the white noise that `filtered` has left, judged by what is too fast to be movement."""
    rate = (len(time) - 1) / (time[-1] - time[0])
    edge = min(cutoff, 0.45 * rate)
    fast = values - filtered(values, time, edge)[0]
    passed = butterworth(np.linspace(0, 0.5, 4000, endpoint=False), edge / rate)
    left = passed if cutoff < 0.49 * rate else np.ones_like(passed)
    share = np.linalg.norm(left * (1 - passed)) / np.linalg.norm(left)
    # The lower quartile passes over the fastest movements; 0.32 is that quartile for Gaussian noise.
    return float(np.quantile(np.abs(fast), 0.25) / 0.32 / share)


def butterworth(frequencies: np.ndarray, cutoff: float) -> np.ndarray:
    """The gain of a Butterworth filter that is run forwards and back. Both are in cycles a sample."""
    return 1 / (1 + (np.tan(np.pi * frequencies) / np.tan(np.pi * cutoff)) ** (2 * _ORDER))
