"""The compiled kernel that fills a contour's gaps under all of a mixture's components at once.

The components are the last axis of every array, which lets the processor treat several in one instruction.
That makes it two to four times as fast as conditioning each component in turn.
"""

import numpy as np

from tonguearray.jit import kernel

_FREEDOM = 5.0  # of Student's t, so that one stray point does not choose the component
_TEMPERATURE = 2.0  # components overlap, so several are blended rather than the best one taken


@kernel
def blend(
    values: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    products: np.ndarray,
    scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row with its gaps filled, and their variance. Each group of `by_gaps` is factorised once.

    These are the components' conditional moments, averaged by tempered responsibilities. ``products`` is each
    precision times its mean, and ``scores`` the log of each share over the root of the scatter's determinant.
    """
    size, count = means.shape
    filled, variance = values.copy(), np.zeros(values.shape)
    moves, distance, step = np.empty((size, count)), np.empty(count), np.empty(count)
    for group in range(len(bounds) - 1):
        gap = np.flatnonzero(np.isnan(values[order[bounds[group]]]))
        (root, spread, volume), known = _invert(precisions, gap), max(size - len(gap), 1)
        for row in order[bounds[group] : bounds[group + 1]]:
            point = filled[row]
            for column in gap:
                point[column] = 0.0
            gradient = (point @ precisions.reshape(size, -1)).reshape(size, count) - products
            distance[:] = moves[:] = 0.0
            for i in range(size):
                for c in range(count):
                    distance[c] += (point[i] - means[i, c]) * gradient[i, c]
            for i in range(len(gap)):
                step[:] = 0.0
                for j in range(i + 1):
                    for c in range(count):
                        step[c] += root[i, j, c] * gradient[gap[j], c]
                for c in range(count):
                    distance[c] -= step[c] ** 2
                for j in range(i + 1):
                    for c in range(count):
                        moves[j, c] -= root[i, j, c] * step[c]
            fit = scores - (volume + (_FREEDOM + known) * np.log1p(np.abs(distance) / _FREEDOM)) / 2
            share = np.exp(np.maximum((fit - fit.max()) / _TEMPERATURE, -60.0))
            share /= share.sum()
            for i, column in enumerate(gap):
                for c in range(count):
                    point[column] += share[c] * moves[i, c]
                for c in range(count):
                    # A frame that is odd where it is seen is likely to be odd in its gaps too.
                    own = spread[i, c] * (1 + distance[c] / known) / 1.6
                    variance[row, column] += share[c] * (own + (moves[i, c] - point[column]) ** 2)
    return filled, variance


@kernel
def _invert(precisions: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the gap's block of each precision: its inverse Cholesky factor, variances and log determinant."""
    count = precisions.shape[2]
    root, spread, volume = np.empty((len(gap), len(gap), count)), np.zeros((len(gap), count)), np.zeros(count)
    weight, pivot = np.empty(count), np.empty(count)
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
            weight[c] = 1.0 / np.sqrt(pivot[c])
            volume[c] += np.log(pivot[c])
        for k in range(i + 1):
            for c in range(count):
                new[k, c] *= weight[c]
                spread[k, c] += new[k, c] ** 2
    return root, spread, volume
