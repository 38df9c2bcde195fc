"""The compiled kernel that fills a contour's gaps under all of a mixture's components at once.

It works from precision matrices, so its cost grows with the size of the gap and not of the contour. The
components are the last axis of every array, which lets the processor treat several in one instruction.
"""

import numpy as np

from tonguearray.jit import kernel

_FREEDOM = 5.0  # of Student's t, so that one stray point does not choose the component
_TEMPERATURE = 2.0  # components overlap, so several are blended rather than the best one taken


@kernel
def blend(
    values: np.ndarray, gradient: np.ndarray, means: np.ndarray, precisions: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each row's missing values, and zero elsewhere.

    They are the components' conditional moments, averaged by tempered responsibilities. ``gradient`` is each
    precision times the row's offset from that component, with missing values taken as zero. Rows that have
    the same gaps should follow one another, as they then share a factorisation.
    """
    rows, size, count = gradient.shape
    filled, variance = np.zeros((rows, size)), np.zeros((rows, size))
    root, spread, moves = np.empty((size, size, count)), np.empty((size, count)), np.empty((size, count))
    volume, distance, weights = np.empty(count), np.empty(count), np.empty(count)
    gap, gaps = np.zeros(size, np.int64), 0
    for row in range(rows):
        changed, found = row == 0, 0
        distance[:] = 0.0
        for i in range(size):
            value = values[row, i]
            if np.isnan(value):
                changed |= gap[found] != i
                gap[found], found, value = i, found + 1, 0.0
            for c in range(count):
                distance[c] += (value - means[i, c]) * gradient[row, i, c]
        if changed or found != gaps:
            gaps = found
            _invert(precisions, gap[:gaps], root, spread, volume)
        moves[:gaps] = 0.0
        for i in range(gaps):
            weights[:] = 0.0
            for j in range(i + 1):
                for c in range(count):
                    weights[c] += root[i, j, c] * gradient[row, gap[j], c]
            for c in range(count):
                distance[c] -= weights[c] ** 2
            for j in range(i + 1):
                for c in range(count):
                    moves[j, c] -= root[i, j, c] * weights[c]
        known, best, total = max(size - gaps, 1), -np.inf, 0.0
        for c in range(count):
            misfit = (_FREEDOM + known) * np.log1p(max(distance[c], 0.0) / _FREEDOM)
            weights[c] = scores[c] - (volume[c] + misfit) / 2
            best = max(best, weights[c])
        for c in range(count):
            weights[c] = np.exp(max((weights[c] - best) / _TEMPERATURE, -60.0))
            total += weights[c]
        for i in range(gaps):
            mean = square = 0.0
            for c in range(count):
                mean += weights[c] * moves[i, c] / total
            for c in range(count):
                # A frame that is odd where it is seen is likely to be odd in its gaps too.
                own = spread[i, c] * (1 + distance[c] / known) / 1.6
                square += weights[c] * (own + (moves[i, c] - mean) ** 2)
            filled[row, gap[i]], variance[row, gap[i]] = mean, square / total
    return filled, variance


@kernel
def _invert(
    precisions: np.ndarray, gap: np.ndarray, root: np.ndarray, spread: np.ndarray, volume: np.ndarray
) -> None:
    """For the gap's block of each precision: its inverse Cholesky factor, variances and log determinant."""
    count = len(volume)
    weight, pivot = np.empty(count), np.empty(count)
    volume[:] = 0.0
    for i in range(len(gap)):
        new, block = root[i], precisions[gap[i]]
        for c in range(count):
            pivot[c], new[i, c] = block[gap[i], c], 1.0
        for j in range(i):
            old, last = root[j], gap[j]
            for c in range(count):
                weight[c], new[j, c] = old[j, c] * block[last, c], 0.0
            for k in range(j):
                column = np.uint64(gap[k])  # unsigned, so that the loop below needs no test of its sign
                for c in range(count):
                    weight[c] += old[k, c] * block[column, c]
            for c in range(count):
                pivot[c] -= weight[c] ** 2
            for k in range(j + 1):
                for c in range(count):
                    new[k, c] -= weight[c] * old[k, c]
        for c in range(count):
            weight[c], spread[i, c] = 1.0 / np.sqrt(pivot[c]), 0.0
            volume[c] += np.log(pivot[c])
        for k in range(i + 1):
            for c in range(count):
                new[k, c] *= weight[c]
                spread[k, c] += new[k, c] ** 2
