"""The gestures in one stretch of movement, and their landmarks. docs/gestures.md defines each one.

The landmarks and sizes are those of Tiede's findgest in MVIEW, which looks near a click. Here every
constriction of the stretch is found once, and each token then takes one of them.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal

from tonguearray.jit import kernel
from tonguearray.measures.filters import Noise
from tonguearray.schema.gestures import LANDMARKS

STEPS = 41
_LEAST = 1.0  # mm: a smaller movement is no gesture
_NOISE_SDS = 6.0  # nor is one of fewer standard deviations of the noise
_NEAR = 0.05  # s by which a gesture's plateau may miss its token
_SLACK = 0.03  # s. Along a curved path the speed is least up to this long before or after a trough
_NO_PAUSE = 0.75  # a movement that does not slow to this share of its peak speed has no clear end
_TOP = 0.85  # a parabola is fitted to the speeds above this share of the peak


class Movement(NamedTuple):
    """A finely sampled stretch. ``closure`` rises towards a constriction, at the rate ``closing``."""

    time: np.ndarray
    position: np.ndarray
    speed: np.ndarray
    closure: np.ndarray
    closing: np.ndarray
    noise: Noise


def find_gestures(
    movement: Movement, start: np.ndarray, end: np.ndarray, threshold: float, units: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return which tokens have a clear gesture, and its seven landmarks as places among the samples.

    A token's gesture is the tightest constriction whose plateau overlaps it, or failing that the nearest one.
    """
    time, closure, noise = movement.time, movement.closure, movement.noise
    rate = (len(time) - 1) / (time[-1] - time[0])
    least = max(_LEAST if units == "mm" else 1e-6, _NOISE_SDS * noise.position)
    # The faint slope breaks ties, or a closure that is flat at 0 mm would count as several.
    peaks = signal.find_peaks(closure + 1e-9 * np.arange(len(time)), prominence=least)[0]
    if not len(peaks):
        return np.zeros(len(start), bool), np.zeros((0, len(LANDMARKS)))
    slack, still = int(_SLACK * rate), 3 * noise.speed + 1e-6
    marks, clear = _landmarks(movement.speed, closure, movement.closing, peaks, threshold, slack, still)
    target, release = _at(marks[:, [2, 4]], time).T
    miss = np.maximum(target - end[:, None], start[:, None] - release).clip(0)
    nearest = miss.min(axis=1)
    chosen = np.where(miss == nearest[:, None], closure[peaks], -np.inf).argmax(axis=1)
    found = clear[chosen] & (nearest <= _NEAR)
    return found, marks[chosen[found]]


def described(movement: Movement, marks: np.ndarray) -> dict[str, np.ndarray]:
    """The gestures' times and sizes, under the names that the ``gestures`` kind gives them."""
    times, speed = _at(marks, movement.time), _at(marks, movement.speed)
    position = np.stack([_at(marks, axis) for axis in movement.position.T], axis=-1)
    path = _at(marks, np.append(0, np.linalg.norm(np.diff(movement.position, axis=0), axis=1).cumsum()))
    steps = np.linspace(marks[:, 0], marks[:, 6], STEPS, axis=1)
    return dict(zip(LANDMARKS, times.T, strict=True)) | {
        "peak_speed": speed[:, 1],
        "release_peak_speed": speed[:, 5],
        "amplitude": np.linalg.norm(position[:, 0] - position[:, 3], axis=1),
        "release_amplitude": np.linalg.norm(position[:, 6] - position[:, 3], axis=1),
        "gesture_duration": times[:, 6] - times[:, 0],
        "closing_duration": times[:, 2] - times[:, 0],
        "plateau_duration": times[:, 4] - times[:, 2],
        "stiffness": speed[:, 1] / (path[:, 3] - path[:, 0]),
        "movement": _at(steps, movement.closure),
        "speed": _at(steps, movement.speed),
    }


def _at(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(places, np.arange(len(values)), values)


@kernel
def _landmarks(
    speed: np.ndarray,
    closure: np.ndarray,
    closing: np.ndarray,
    peaks: np.ndarray,
    threshold: float,
    slack: int,
    still: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks around each peak of the closure, and whether they are all clear."""
    marks, clear, last = np.empty((len(peaks), 7)), np.empty(len(peaks), np.bool_), len(speed) - 1
    for n, peak in enumerate(peaks):
        before = _lowest(closure, peak, peaks[n - 1] if n else 0)
        after = _lowest(closure, peak, peaks[n + 1] if n + 1 < len(peaks) else last)
        closes, opens = _fastest(speed, closing, peak, before), _fastest(speed, closing, peak, after)
        slowest = _lowest(speed, closes, opens)
        onset, starts = _slowed(speed, closes, max(before - slack, 0), threshold)
        target, arrives = _slowed(speed, closes, slowest, threshold)
        release, leaves = _slowed(speed, opens, slowest, threshold)
        offset, ends = _slowed(speed, opens, min(after + slack, last), threshold)
        # Within the noise, a plateau is equally still throughout, so its middle stands for it.
        first, final = _within(speed, slowest, target, release, -1.0, speed[slowest] + still)
        marks[n, 0], marks[n, 1], marks[n, 2] = onset, _vertex(speed, closes, onset, target), target
        marks[n, 3] = (first + final) / 2
        marks[n, 4], marks[n, 5], marks[n, 6] = release, _vertex(speed, opens, release, offset), offset
        clear[n] = starts and arrives and leaves and ends
    return marks, clear


@kernel
def _lowest(values: np.ndarray, start: int, stop: int) -> int:
    """The place of the least value from ``start`` to ``stop``, which may come first."""
    way, best = 1 if stop >= start else -1, start
    for place in range(start, stop + way, way):
        best = place if values[place] < values[best] else best
    return best


@kernel
def _fastest(speed: np.ndarray, closing: np.ndarray, peak: int, trough: int) -> int:
    """The fastest sample of the first large movement from a constriction towards a trough beside it."""
    way, most, best = 1 if trough >= peak else -1, 0.0, -1
    for place in range(peak, trough + way, way):
        most = max(most, -way * closing[place])
    for place in range(peak, trough + way, way):
        if -way * closing[place] >= most / 2:
            best = place if best < 0 or speed[place] > speed[best] else best
        elif best >= 0:
            break
    return best if best >= 0 else peak


@kernel
def _slowed(speed: np.ndarray, top: int, limit: int, threshold: float) -> tuple[float, bool]:
    """Where the speed falls through the threshold on its way to ``limit``, and whether that is clear."""
    way, lowest, place = 1 if limit >= top else -1, _lowest(speed, top, limit), top
    rest = speed[lowest]
    level = rest + threshold * (speed[top] - rest)
    while speed[place] > level:
        place += way
    past = (level - speed[place]) / (speed[place - way] - speed[place]) if place != top else 0.0
    cut_off = (lowest == 0 or lowest == len(speed) - 1) and rest > threshold / 2 * speed[top]
    return place - way * past, not cut_off and rest < _NO_PAUSE * speed[top]


@kernel
def _within(
    values: np.ndarray, place: int, start: float, stop: float, low: float, high: float
) -> tuple[int, int]:
    """The ends of the run of values from ``low`` to ``high`` around a place, within given bounds."""
    first = last = place
    while first - 1 >= start and low <= values[first - 1] <= high:
        first -= 1
    while last + 1 <= stop and low <= values[last + 1] <= high:
        last += 1
    return first, last


@kernel
def _vertex(speed: np.ndarray, peak: int, start: float, stop: float) -> float:
    """Where a parabola through the top of a peak is highest. Noise moves that less than it moves the peak."""
    first, last = _within(speed, peak, start, stop, _TOP * speed[peak], np.inf)
    count, middle, slope, bend = last - first + 1, (first + last) / 2, 0.0, 0.0
    for place in range(first, last + 1):  # least squares, by orthogonal polynomials
        slope += speed[place] * (place - middle)
        bend += speed[place] * ((place - middle) ** 2 - (count**2 - 1) / 12)
    vertex = middle - slope * (count**2 - 4) / (30 * bend) if count > 4 and bend < 0 else -1.0
    return vertex if first <= vertex <= last else float(peak)
