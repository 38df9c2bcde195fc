"""Fisher-Rao alignment of vector-valued signals in time (Woo et al., section 3.4.1).

A warp maximises the inner product of square-root velocities, less a penalty on its distance from even time,
by dynamic programming (Srivastava et al., "Registration of functional data using Fisher-Rao metric").
Three additions make that hold up on speech:
the signals' values are compared as well, since one syllable's velocity looks like the next one's; each
speaker's channels are mixed a little towards the others', since no two articulate alike; and a speaker is
matched to the mean of the others only, since a mean that holds the speaker's own error confirms it.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy import float32, uint64
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from tonguearray.curves import spline
from tonguearray.errors import InputError
from tonguearray.jit import kernel
from tonguearray.tasks import compute

PENALTY = 0.2
MOST_FRAMES = 20_000

_STEEPEST = 5  # the most that a warp speeds a signal up, beyond its overall rate
_ROUNDS, _PLAIN_ROUNDS = 8, 2  # channels are mixed only once the timing is roughly right
_RIDGE = 0.25
_REACH = 150  # frames that a warp may move in one round, so that time and memory grow only with the length
_STARTS, _SEARCH_EFFORT = 4, 400_000  # further starts, while starts x subjects x frames² stays within this


def align(
    signals: Sequence[ArrayLike], frames: int, *, weights: ArrayLike | None = None, penalty: float = PENALTY
) -> tuple[np.ndarray, np.ndarray]:
    """Align signals to their Karcher mean. Their order, offsets and overall scales do not matter.

    Parameters
    ----------
    signals
        One ``(frame, channel)`` or ``(frame,)`` array a subject, of any lengths. NaN frames are bridged.
    frames
        Length of the common time axis.
    weights
        Each subject's say in the mean. By default equal.
    penalty
        Cost of a warp's Fisher-Rao distance from even time. It keeps noise from being aligned.

    Returns
    -------
    warps : numpy.ndarray
        ``(subject, frame)``: the subject's own fractional frame at each common frame. Non-decreasing from
        its first frame to its last. As fractions of the lengths, their weighted mean is even time.
    mean : numpy.ndarray
        ``(frame, channel)``: the weighted mean of the aligned signals, for `align_to`.
    """
    clean = _checked(signals)
    shares = np.ones(len(clean)) if weights is None else np.asarray(weights, dtype=float)
    if frames < 1 or shares.shape != (len(clean),) or not (shares > 0).all():
        raise InputError("Alignment needs at least one frame, and one positive weight for each signal.")
    shares = shares / shares.sum()
    nodes = max(int(np.median([len(signal) for signal in clean])), 2)
    found = _best_warps([_curve(signal, nodes) for signal in clean], shares, nodes, penalty)
    fractions = _at(found.T, np.linspace(0, 1, frames)).T
    aligned = [_at(signal, warp) for signal, warp in zip(clean, fractions, strict=True)]
    lengths = np.array([len(signal) for signal in clean])
    return fractions * (lengths[:, None] - 1), np.average(aligned, axis=0, weights=shares)


def align_to(signal: ArrayLike, mean: ArrayLike, *, penalty: float = PENALTY) -> np.ndarray:
    """The signal's own fractional frame at each frame of a ``mean`` that `align` gave."""
    own, target = _checked([signal, mean])
    return _towards(own, target, penalty)[1][: len(target)] * (len(own) - 1)


def _towards(own: np.ndarray, target: np.ndarray, penalty: float) -> tuple[np.ndarray, ...]:
    """Return a signal's curve, its warp to a target in fractions of its length, and that target's values."""
    warp = np.linspace(0, 1, max(len(target), 2))
    curve, values = _curve(own, len(warp)), _unit(_at(target, warp) - target.mean(axis=0))
    velocity = _unit(_root_velocity(values))
    for turn in range(_ROUNDS // 2):
        mixed = _mixed(curve, warp, values) if turn else curve
        warp = _match(mixed, _integral(mixed), values, velocity, warp, penalty)
    return curve, warp, values


def means_of_others(signals: Sequence[ArrayLike], warps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each subject the weighted mean of the other signals, under the ``warps`` from `align`."""
    pairs = zip(_checked(signals), warps, strict=True)
    aligned = [_at(_unit(own - own.mean(axis=0)), warp / max(len(own) - 1, 1)) for own, warp in pairs]
    return _others(aligned, weights / weights.sum())


def agreement(signal: ArrayLike, mean: np.ndarray) -> float:
    """Return a signal's correlation with a mean, once it is aligned and its channels are mixed towards it."""
    own, mean = _checked([signal, mean])
    curve, warp, values = _towards(own, mean, PENALTY)
    return float(np.vdot(_unit(_at(_mixed(curve, warp, values), warp)), values)) / len(values)


def without_slow_changes(signal: ArrayLike) -> np.ndarray:
    """Return a signal less its blur over a fifth of its length."""
    (own,) = _checked([signal])
    return own - gaussian_filter1d(own, len(own) / 5, axis=0, mode="nearest")


def _checked(signals: Sequence[ArrayLike]) -> list[np.ndarray]:
    """The signals as ``(frame, channel)``, with a straight line across any frames that were not measured."""
    clean = []
    for number, given in enumerate(signals):
        signal = np.asarray(given, dtype=float)
        signal = signal[:, None] if signal.ndim == 1 else signal
        if signal.ndim != 2 or not (seen := np.flatnonzero(np.isfinite(signal).all(axis=1))).size:
            raise InputError(f"Signal {number} must be (frame, channel), with at least one measured frame.")
        if len(signal) > MOST_FRAMES:
            raise InputError(f"Cannot align {len(signal)} frames. Select at most {MOST_FRAMES}.")
        clean.append(np.stack([np.interp(np.arange(len(signal)), seen, c[seen]) for c in signal.T], axis=1))
    if len({signal.shape[1] for signal in clean}) != 1:
        raise InputError("Alignment needs at least one signal, and the same channels in all.")
    return clean


def _best_warps(curves: list[np.ndarray], shares: np.ndarray, nodes: int, penalty: float) -> np.ndarray:
    """Centred warps ``(subject, node)``, as fractions of each subject's length.

    In a sentence the mean can settle a syllable out. So besides even time, the most typical subjects each
    serve as a first target, and the result that agrees best is kept.
    """
    even = np.linspace(0, 1, nodes)
    if len(curves) == 1:
        return even[None]
    plain = np.array([_at(curve, even) for curve in curves])
    typical = np.argsort(-(plain * np.average(plain, axis=0, weights=shares)).sum(axis=(1, 2)))
    targets = plain[typical[: min(_STARTS, _SEARCH_EFFORT // (len(curves) * nodes**2)) * (len(curves) > 2)]]
    if not len(targets):  # the signals are long, so each match is worth a task
        return _karcher_warps(curves, shares, np.tile(even, (len(curves), 1)), penalty, compute)
    found = compute([partial(_from_start, curves, shares, even, each, penalty) for each in (None, *targets)])
    return max(found, key=lambda each: each[0])[1]


def _from_start(
    curves: list[np.ndarray], shares: np.ndarray, even: np.ndarray, target: np.ndarray | None, penalty: float
) -> tuple[float, np.ndarray]:
    """Return how well the signals agree in the end, and their warps, from a first target or even time."""
    warps = np.tile(even, (len(curves), 1))
    if target is not None:
        velocity = _unit(_root_velocity(target))
        warps = np.array([_match(c, _integral(c), target, velocity, even, penalty) for c in curves])
    warps = _karcher_warps(curves, shares, warps, penalty, lambda matches: [match() for match in matches])
    mixed = list(map(_mixed, curves, warps, _others(list(map(_at, curves, warps)), shares)))
    terms = list(map(_at, mixed, warps)), list(map(_warped_velocity, map(_integral, mixed), warps))
    stretch = shares @ np.square(1 - np.sqrt(np.diff(warps).clip(0) * (len(even) - 1))).mean(axis=1)
    return sum(_size(np.average(term, axis=0, weights=shares)) for term in terms) - penalty * stretch, warps


def _karcher_warps(
    curves: list[np.ndarray],
    shares: np.ndarray,
    warps: np.ndarray,
    penalty: float,
    run: Callable[[list[partial]], list[np.ndarray]],
) -> np.ndarray:
    """Improve the warps in turn with the mean. ``run`` makes each round's matches."""
    even = np.linspace(0, 1, warps.shape[1])
    for turn in range(_ROUNDS):
        values = _others([_at(*pair) for pair in zip(curves, warps, strict=True)], shares)
        mixed = curves if turn < _PLAIN_ROUNDS else list(map(_mixed, curves, warps, values))
        integrals = [_integral(curve) for curve in mixed]
        velocities = _others(list(map(_warped_velocity, integrals, warps)), shares)
        each = zip(mixed, integrals, values, velocities, warps, strict=True)
        # The others come a subject's way too, so it stops short of them by its own share.
        warps = warps + (1 - shares[:, None]) * (
            run([partial(_match, *own, penalty) for own in each]) - warps
        )
        centre = shares @ warps
        warps = np.array([np.interp(even, centre, warp) for warp in warps])
        warps[:, 0], warps[:, -1] = 0, 1
    return warps


def _others(arrays: list[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """For each subject, the weighted mean of all the others."""
    weighted = np.array(arrays) * shares[:, None, None]
    return (weighted.sum(axis=0) - weighted) / (1 - shares[:, None, None])


def _at(samples: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Rows interpolated linearly, at fractions of the way from the first to the last."""
    position = fractions * (len(samples) - 1)
    before = position.astype(int)
    after = np.minimum(before + 1, len(samples) - 1)
    return samples[before] + (position - before)[:, None] * (samples[after] - samples[before])


def _unit(samples: np.ndarray) -> np.ndarray:
    return samples / (_size(samples) or 1)


def _size(samples: np.ndarray) -> float:
    return math.sqrt(np.vdot(samples, samples) / len(samples))


def _curve(signal: np.ndarray, nodes: int) -> np.ndarray:
    """The signal, centred and of unit size, at every position that a warp may choose."""
    positions = np.linspace(0, 1, (nodes - 1) * int(np.clip(400 // nodes, 4, 16)) + 1)
    if not np.ptp(signal, axis=0).any():
        return np.zeros((len(positions), signal.shape[1]))
    before, share = np.divmod(positions * (len(signal) - 1), 1)
    return _unit(spline(signal - signal.mean(axis=0), np.ones(len(signal) - 1), before.astype(int), share))


def _root_velocity(samples: np.ndarray) -> np.ndarray:
    steps = np.diff(samples, axis=0)
    return steps / np.sqrt(np.sqrt(np.einsum("nc,nc->n", steps, steps)) + 1e-12)[:, None]


def _integral(curve: np.ndarray) -> np.ndarray:
    """The running integral of the unit square-root velocity, over a time from 0 to 1."""
    velocity = _unit(_root_velocity(curve))
    return np.concatenate([np.zeros_like(curve[:1]), np.cumsum(velocity, axis=0) / len(velocity)])


def _warped_velocity(integral: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """The mean of ``q(γ) √γ'`` between each two nodes."""
    return np.diff(_at(integral, warp), axis=0) / np.sqrt(np.diff(warp) / (len(warp) - 1) + 1e-12)[:, None]


def _mixed(curve: np.ndarray, warp: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The curve after a ridge regression towards the target, which also frees its offset and gain."""
    own = _at(curve, warp)
    centre, channels = own.mean(axis=0), own.shape[1]
    own, wanted = own - centre, _unit(target - target.mean(axis=0))
    gram = own.T @ own + _RIDGE * len(own) / channels * np.eye(channels)
    mixing = np.eye(channels) + np.linalg.solve(gram, own.T @ (wanted - own))
    return (curve - centre) @ mixing / (_size(own @ mixing) or 1) + target.mean(axis=0) / (_size(target) or 1)


def _match(
    curve: np.ndarray,
    integral: np.ndarray,
    values: np.ndarray,
    velocity: np.ndarray,
    near: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """Return the best warp ``near`` the last one. Where the others do not agree, the penalty prevails."""
    segments, agreement = len(velocity), _size(velocity)
    if not (agreement and curve.any()):
        return np.linspace(0, 1, segments + 1)
    fineness = (len(curve) - 1) // segments
    # Minus half the squared distance to the target's value, less a constant, is this inner product.
    lifted = np.vstack([curve.T, -0.5 * np.einsum("nc,nc->n", curve, curve)])
    wanted = agreement * np.hstack([_unit(values), np.ones((len(values), 1))])
    arrays = integral.T, velocity, lifted, wanted, *_steps(segments, fineness, penalty)
    width = min(2 * _REACH * fineness, len(curve))
    starts = (near * (len(curve) - 1) - width // 2).clip(0, len(curve) - width).astype(np.int64)
    path = _programme(*(np.ascontiguousarray(array, float32) for array in arrays), starts, width)
    return path / (len(curve) - 1)


@lru_cache(maxsize=8)
def _steps(segments: int, fineness: int, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain and the cost of each step that a warp may take from one node to the next."""
    slopes = np.arange(_STEEPEST * fineness + 1) / fineness
    return np.r_[0, segments / np.sqrt(slopes[1:])], penalty * (1 - np.sqrt(slopes)) ** 2


@kernel
def _project(weights: np.ndarray, rows: np.ndarray, start: int, total: np.ndarray) -> None:
    for row in range(len(weights)):
        weight, values = weights[row], rows[row, start:]
        for j in range(len(total)):
            total[j] += weight * values[j]


@kernel
def _programme(
    integral: np.ndarray,
    velocity: np.ndarray,
    lifted: np.ndarray,
    wanted: np.ndarray,
    gains: np.ndarray,
    costs: np.ndarray,
    starts: np.ndarray,
    width: int,
) -> np.ndarray:
    """Return each node's position, among the ``width`` from its start, by dynamic programming.

    A segment's inner product is a difference of the running integral.
    """
    segments, steps = len(velocity), len(gains)
    best = np.full((segments + 1, width), -1e30, float32)
    best[0, 0] = 0
    whole = (width + 31) // 32 * 32  # a loop of this length has no slow remainder
    # Maxima go from one row to the other. In place they would compile to masked stores, which are slow.
    rows = np.empty((2, whole), float32)
    for node in range(segments):
        # Margins that no path can come from let every step take the same loop.
        shift = starts[node + 1] - starts[node]
        before = np.full(steps + shift + whole, -1e30, float32)
        along = np.zeros_like(before)
        _project(velocity[node], integral, starts[node], along[steps : steps + shift + width])
        for j in range(uint64(width)):
            before[uint64(steps) + j], rows[0, j] = best[node, j], -1e30
        here = uint64(steps + shift)
        for step in range(steps):
            back, gain, cost = here - uint64(step), gains[step], costs[step]
            old, new = uint64(step & 1), uint64(~step & 1)
            for j in range(uint64(whole)):
                offer = before[back + j] + (along[here + j] - along[back + j]) * gain - cost
                rows[new, j] = offer if offer > rows[old, j] else rows[old, j]
        for j in range(width):
            best[node + 1, j] = rows[steps & 1, j]
        _project(wanted[node + 1], lifted, starts[node + 1], best[node + 1])
    # Finding each step again on the way back lets the loop above keep maxima only, which vectorises.
    path = np.full(segments + 1, integral.shape[1] - 1)
    for node in range(segments - 1, -1, -1):
        end, most = path[node + 1] - starts[node], -np.inf
        along = np.zeros(end + 1, float32)
        _project(velocity[node], integral, starts[node], along)
        path[node] = starts[node] + min(end, width - 1)
        for step in range(max(end - width + 1, 0), min(len(gains), end + 1)):
            offer = best[node, end - step] + (along[end] - along[end - step]) * gains[step] - costs[step]
            if offer > most:
                most, path[node] = offer, path[node + 1] - step
    return path
