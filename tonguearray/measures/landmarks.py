"""The landmarks of one gesture, in one stretch of movement. docs/measures.md defines each one."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

STEPS = 41
_LEAST = 1.0  # mm: a smaller movement is no gesture
_NOISE_SDS = 6.0  # nor is one of fewer standard deviations of the noise
_RIPPLE = 0.12  # nor one of a smaller share of the range of the movements around it
_NEAR = 0.05  # s by which a gesture's plateau may miss its token
_NO_PAUSE = 0.75  # a movement that does not slow to this share of its peak speed has no clear end
_TOP = 0.85  # a parabola is fitted to the speeds above this share of the peak


class Movement(NamedTuple):
    """A finely sampled stretch. ``closure`` rises towards a constriction, at the rate ``closing``."""

    time: np.ndarray
    position: np.ndarray
    speed: np.ndarray
    closure: np.ndarray
    closing: np.ndarray
    noise: float
    speed_noise: float


def find_gesture(movement: Movement, start: float, end: float, threshold: float) -> np.ndarray | None:
    """The seven landmarks, as places among the samples, of the gesture that belongs to ``start`` to ``end``.

    That is the tightest constriction whose plateau overlaps the token, or failing that the nearest one.
    """
    time, closure = movement.time, movement.closure
    around = closure[(time > start - 0.2) & (time < end + 0.2)]
    least = max(_LEAST, _NOISE_SDS * movement.noise, _RIPPLE * np.ptp(around))
    # The faint slope breaks ties, or a closure that is flat at 0 mm would count as several.
    peaks = _peaks(closure + 1e-9 * np.arange(len(time)), least)
    bounds = [0, *peaks, len(time) - 1]
    troughs = [a + int(closure[a : b + 1].argmin()) for a, b in pairwise(bounds)]
    candidates: list[tuple[float, float, int, np.ndarray | None]] = []
    for before, peak, after in zip(troughs, peaks, troughs[1:], strict=False):
        if time[after] >= start - _NEAR and time[before] <= end + _NEAR:
            marks, clear = _landmarks(movement, before, peak, after, threshold)
            miss = max(time[marks[2]] - end, start - time[marks[4]], 0)
            candidates.append((miss, -closure[peak], len(candidates), marks if clear else None))
    miss, _, _, best = min(candidates, default=(np.inf, 0, 0, None))
    return best if miss <= _NEAR else None


def _peaks(values: np.ndarray, least: float) -> list[int]:
    """The places of the maxima from which the values fall by ``least`` on both sides before passing them."""
    turns = np.flatnonzero(np.diff(np.diff(values) > 0)) + 1
    peaks, extreme, sign = [], 0, -1  # the search starts by following the values down to a trough
    for turn in [*turns.tolist(), len(values) - 1]:
        if (further := sign * (values[turn] - values[extreme])) > 0:
            extreme = turn
        elif further <= -least:
            peaks += [extreme] * (sign > 0)
            extreme, sign = turn, -sign
    return peaks


def _landmarks(
    movement: Movement, before: int, peak: int, after: int, threshold: float
) -> tuple[np.ndarray, bool]:
    """The landmarks around a peak of the closure between two troughs, and whether they are all clear."""
    speed, closing = movement.speed, movement.closing
    closes = peak - _fastest(speed[before : peak + 1][::-1], closing[before : peak + 1][::-1])
    opens = peak + _fastest(speed[peak : after + 1], -closing[peak : after + 1])
    slowest = closes + int(speed[closes : opens + 1].argmin())
    # Along a curved path the speed is least a little before or after the trough.
    slack = int(0.03 / (movement.time[1] - movement.time[0]))
    limits = max(before - slack, 0), slowest, slowest, min(after + slack, len(speed) - 1)
    places, clear = [], True
    for top, limit in zip((closes, closes, opens, opens), limits, strict=True):
        way = np.arange(top, limit + 1) if limit >= top else np.arange(top, limit - 1, -1)
        rest = speed[way].min()
        cut_off = way[speed[way].argmin()] in (0, len(speed) - 1) and rest > threshold / 2 * speed[top]
        clear &= not cut_off and rest < _NO_PAUSE * speed[top]
        places.append(way[(speed[way] <= rest + threshold * (speed[top] - rest)).argmax()])
    onset, target, release, offset = places
    # Within the noise, a plateau is equally still throughout, so its middle stands for it.
    quiet = speed[target : release + 1] <= speed[slowest] + 3 * movement.speed_noise + 1e-6
    still = target + sum(_stretch(quiet, slowest - target)) // 2
    closes, opens = _vertex(speed, closes, onset, target), _vertex(speed, opens, release, offset)
    return np.array([onset, closes, target, still, release, opens, offset]), clear


def _fastest(speed: np.ndarray, away: np.ndarray) -> int:
    """Find the fastest sample of the first large movement away from a constriction."""
    large = away >= away.max() / 2
    first, last = _stretch(large, int(large.argmax()))
    return first + int(speed[first : last + 1].argmax())


def _stretch(flags: np.ndarray, place: int) -> tuple[int, int]:
    """The first and last of the run of true flags that holds this place."""
    breaks = np.flatnonzero(~np.pad(flags, 1)) - 1
    following = breaks.searchsorted(place)
    return int(breaks[following - 1]) + 1, int(breaks[following]) - 1


def _vertex(speed: np.ndarray, peak: int, low: int, high: int) -> int:
    """Where a parabola through the top of a peak is highest. Noise moves that less than it moves the peak."""
    first, last = (low + each for each in _stretch(speed[low : high + 1] >= _TOP * speed[peak], peak - low))
    if last - first < 4:
        return peak
    bend, slope, _ = np.polyfit(np.arange(first - peak, last + 1 - peak), speed[first : last + 1], 2)
    vertex = peak + round(-slope / (2 * bend)) if bend < 0 else peak
    return vertex if first <= vertex <= last else peak


def described(movement: Movement, marks: np.ndarray) -> dict[str, float | np.ndarray]:
    """A gesture's times and sizes, under the names that the ``gestures`` kind gives them."""
    onset, closes, target, still, release, opens, offset = movement.time[marks]
    amplitude, back = np.linalg.norm(movement.position[marks[[0, 6]]] - movement.position[marks[3]], axis=1)
    steps = np.linspace(onset, offset, STEPS)
    return {
        "onset": onset,
        "peak_speed_time": closes,
        "target": target,
        "greatest_constriction": still,
        "release": release,
        "release_peak_speed_time": opens,
        "offset": offset,
        "peak_speed": movement.speed[marks[1]],
        "release_peak_speed": movement.speed[marks[5]],
        "amplitude": amplitude,
        "release_amplitude": back,
        "gesture_duration": offset - onset,
        "closing_duration": target - onset,
        "plateau_duration": release - target,
        "stiffness": movement.speed[marks[1]] / amplitude if amplitude else np.nan,
        "movement": np.interp(steps, movement.time, movement.closure),
        "speed": np.interp(steps, movement.time, movement.speed),
    }
