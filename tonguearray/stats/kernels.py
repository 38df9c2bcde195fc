"""The loops of a contrast that NumPy cannot do quickly: grouping, sums by group, and the rotations."""

import numpy as np

from tonguearray.jit import kernel

_DRAWS = 256  # at a time, so that their rows stay in the processor's cache


@kernel
def paired_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the pairs of whole numbers from 0, in sorted order. The first are never negative."""
    if not len(first):
        return first
    low = second.min()
    keys = first * (second.max() - low + 1) + (second - low)
    if keys.max() > 16 * len(keys):
        return np.searchsorted(np.unique(keys), keys)
    ranks = np.zeros(keys.max() + 1, np.int64)  # few enough to count without sorting
    ranks[keys] = 1
    return (np.cumsum(ranks) - 1)[keys]


@kernel
def group_sum(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Add up the ``(row, place)`` values of each of ``count`` groups of rows."""
    sums = np.zeros((count, values.shape[1]))
    for row in range(len(values)):
        total, own = sums[groups[row]], values[row]
        for place in range(len(own)):
            total[place] += own[place]
    return sums


@kernel
def measured_sums(values: np.ndarray, groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return each group's weighted sum and its weight, without the gaps and the rows of group -1."""
    sums = np.zeros((2, count, values.shape[1]))
    for row in range(len(values)):
        if groups[row] >= 0:
            total, weight, own = sums[0, groups[row]], sums[1, groups[row]], values[row]
            for place in range(len(own)):
                seen = abs(own[place]) < np.inf
                total[place] += weights[row] * own[place] if seen else 0.0
                weight[place] += weights[row] if seen else 0.0
    return sums


@kernel
def largest_scores(
    rows: np.ndarray,
    tops: np.ndarray,
    floor: np.ndarray,
    pattern: np.ndarray,
    seen: np.ndarray,
    freedom: np.ndarray,
    nominal: np.ndarray,
    set_bounds: np.ndarray,
    source_bounds: np.ndarray,
    drawn: np.ndarray,
) -> np.ndarray:
    """Return the largest score over the places, for each of some nulls and each draw.

    Each place has residual ``rows``, a ``floor``, a ``pattern`` of gaps, and in ``tops`` for each source and
    null a top row and a factor for all rows. Each pattern says which rows are ``seen``, each source's degrees
    of ``freedom``, and the ``nominal`` ones of the score. Rows are sorted into sets, and sets into sources,
    at the given bounds. ``drawn`` has each draw's part along each row, and then along each top row.
    """
    sources, nulls, tiny = tops.shape[1], tops.shape[2], np.float32(1e-12)
    result = np.zeros((nulls, drawn.shape[1]))
    for start in range(0, drawn.shape[1], _DRAWS):
        z = drawn[:, start : start + _DRAWS].copy()
        size = z.shape[1]
        scales, dot = np.zeros((sources, size), np.float32), np.zeros(size, np.float32)
        estimates, variances = np.zeros((nulls, size), np.float32), np.zeros((nulls, size), np.float32)
        largest = np.zeros((nulls, size), np.float32)
        for place in range(len(rows)):
            own = pattern[place]
            if place == 0 or own != pattern[place - 1]:
                _inverse_lengths(z, seen[own], set_bounds, source_bounds, scales)
            for source in range(sources):
                if freedom[own, source] > 0:
                    first, last = set_bounds[source_bounds[source]], set_bounds[source_bounds[source + 1]]
                    squares = _project(rows[place], z, first, last, dot)
                    share = np.float32(1) / freedom[own, source]
                    lead, scale = z[rows.shape[1] + source], scales[source]
                    for null in range(nulls):
                        top, factor = tops[place, source, null, 0], tops[place, source, null, 1]
                        estimate, variance = estimates[null], variances[null]
                        total = (squares + top * top) * factor * factor
                        for draw in range(size):
                            part = (dot[draw] + top * lead[draw]) * scale[draw] * factor
                            estimate[draw] += part
                            variance[draw] += (total - part * part) * share
            for null in range(nulls):
                estimate, variance, best, least = (
                    estimates[null],
                    variances[null],
                    largest[null],
                    floor[place],
                )
                for draw in range(size):
                    best[draw] = max(best[draw], estimate[draw] ** 2 / max(variance[draw] + least, tiny))
                    estimate[draw] = variance[draw] = 0
            if place + 1 == len(rows) or nominal[pattern[place + 1]] != nominal[own]:
                for null in range(nulls):
                    for draw in range(size):
                        found = (nominal[own] - 0.5) * np.log1p(largest[null, draw] / nominal[own])
                        result[null, start + draw] = max(result[null, start + draw], found)
                largest[:] = 0
    return result


@kernel
def _project(values: np.ndarray, z: np.ndarray, first: int, last: int, dot: np.ndarray) -> np.float32:
    """Set ``dot`` to ``values @ z`` over these rows, and return the values' sum of squares."""
    squares = np.float32(0)
    for row in range(first, last):
        squares += values[row] * values[row]
    dot[:] = 0
    rest = first + (last - first) % 4
    for row in range(first, rest):
        a, za = values[row], z[row]
        for draw in range(len(dot)):
            dot[draw] += a * za[draw]
    for row in range(rest, last, 4):
        a, b, c, d = values[row], values[row + 1], values[row + 2], values[row + 3]
        za, zb, zc, zd = z[row], z[row + 1], z[row + 2], z[row + 3]
        for draw in range(len(dot)):
            dot[draw] += a * za[draw] + b * zb[draw] + c * zc[draw] + d * zd[draw]
    return squares


@kernel
def _inverse_lengths(
    z: np.ndarray, seen: np.ndarray, set_bounds: np.ndarray, source_bounds: np.ndarray, scales: np.ndarray
) -> None:
    """Find what scales each source's part of each draw to a unit vector in the space of its residuals."""
    total = np.zeros(z.shape[1], np.float32)
    for source in range(len(scales)):
        squares, lead = scales[source], z[len(seen) + source]
        for draw in range(len(total)):
            squares[draw] = lead[draw] * lead[draw]
        for each in range(source_bounds[source], source_bounds[source + 1]):
            total[:], count = 0, 0
            for row in range(set_bounds[each], set_bounds[each + 1]):
                if seen[row]:
                    own, count = z[row], count + 1
                    for draw in range(len(total)):
                        total[draw] += own[draw]
                        squares[draw] += own[draw] * own[draw]
            share = np.float32(1 / max(count, 1))
            for draw in range(len(total)):
                squares[draw] -= total[draw] * total[draw] * share
        for draw in range(len(total)):
            squares[draw] = np.float32(1) / np.sqrt(max(squares[draw], np.float32(1e-12)))
