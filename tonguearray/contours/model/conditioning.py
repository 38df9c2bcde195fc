"""Compiled kernels for one Gaussian over contours with gaps: fill the gaps, and test each traced point."""

import numpy as np

from tonguearray.jit import kernel


def pattern_order(values: np.ndarray) -> np.ndarray:
    """Order the rows so that those with the same gaps follow one another."""
    return np.lexsort(np.packbits(np.isnan(values), axis=1).T)


@kernel
def condition(
    values: np.ndarray, order: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Condition one Gaussian on the values present in each row.

    This is a Cholesky elimination that stops after the present values, so what is left is the conditional
    covariance. It is redone only where the gaps change from one row of ``order`` to the next.

    Gives for each row the conditional mean and variance, the squared Mahalanobis distance of its present
    values and the log determinant of their covariance; and the sum of the conditional covariances.
    """
    rows, size = values.shape
    filled, variance = np.empty((rows, size)), np.empty((rows, size))
    distance, volume = np.zeros(rows), np.zeros(rows)
    left, factor, total = np.empty((size, size)), np.empty((size, size)), np.zeros((size, size))
    present = np.zeros(size, np.bool_)
    log_determinant = 0.0
    for position in range(rows):
        row = order[position]
        changed = position == 0
        for i in range(size):
            seen = not np.isnan(values[row, i])
            changed |= seen != present[i]
            present[i] = seen
            filled[row, i] = mean[i]
        if changed:
            log_determinant = _eliminate(covariance, present, left, factor)
        for i in range(size):
            if present[i]:
                surprise = (values[row, i] - filled[row, i]) / factor[i, i]
                distance[row] += surprise * surprise
                for j in range(size):
                    filled[row, j] += surprise * factor[i, j]
        volume[row] = log_determinant
        for i in range(size):
            variance[row, i] = 0.0 if present[i] else left[i, i]
            if not present[i]:
                for j in range(size):
                    total[i, j] += left[i, j]
    return filled, variance, distance, volume, total


@kernel
def leave_out(
    offsets: np.ndarray, order: np.ndarray, precision: np.ndarray, space: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compare each point of each row with where the row's other points put it, under a zero-mean Gaussian.

    The leave-one-out residual is the point's block of the precision, inverted, times its part of the gradient
    (Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 5.4.2).

    Gives the squared distance in mm² and the squared Mahalanobis distance. Both are 0 for a missing point.
    """
    rows, size = offsets.shape
    squared, distance = np.zeros((rows, size // space)), np.zeros((rows, size // space))
    factor, gap, gaps = np.empty((size, size)), np.zeros(size, np.int64), 0
    known, gradient, blocks = np.empty(size), np.empty(size), np.zeros((space, size))
    system = np.empty((space, space + 1))
    for position in range(rows):
        row, changed, found = order[position], position == 0, 0
        for i in range(size):
            known[i] = offsets[row, i]
            if np.isnan(known[i]):
                changed |= gap[found] != i
                gap[found], found, known[i] = i, found + 1, 0.0
        if changed or found != gaps:
            gaps = found
            _without_gap(precision, gap[:gaps], factor, blocks)
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += precision[i, j] * known[j]
            gradient[i] = total
        for i in range(gaps):
            total = 0.0
            for j in range(size):
                total += factor[i, j] * known[j]
            for j in range(size):
                gradient[j] -= total * factor[i, j]
        for point in range(size // space):
            first = point * space
            if np.isnan(offsets[row, first]):
                continue
            for i in range(space):
                for j in range(space):
                    system[i, j] = blocks[abs(i - j), first + min(i, j)]
                system[i, space] = gradient[first + i]
            for i in range(space):
                distance[row, point] += system[i, space] ** 2 / system[i, i]
                for j in range(space):
                    weight = system[j, i] / system[i, i] if j != i else 0.0
                    for k in range(space + 1):
                        system[j, k] -= weight * system[i, k]
            for i in range(space):
                squared[row, point] += (system[i, space] / system[i, i]) ** 2
    return squared, distance


@kernel
def _without_gap(precision: np.ndarray, gap: np.ndarray, factor: np.ndarray, bands: np.ndarray) -> None:
    """The precision of the present values is ``precision - factor.T @ factor``. Fill in its first bands."""
    size = len(precision)
    for band in range(len(bands)):
        for k in range(size - band):
            bands[band, k] = precision[k, k + band]
    for i in range(len(gap)):
        new, source = factor[i], precision[gap[i]]
        for k in range(size):
            new[k] = source[k]
        for j in range(i):
            old, weight = factor[j], factor[j, gap[i]]
            for k in range(size):
                new[k] -= weight * old[k]
        scale = 1.0 / np.sqrt(new[gap[i]])
        for k in range(size):
            new[k] *= scale
        for band in range(len(bands)):
            target, shifted = bands[band], new[band:]
            for k in range(size - band):
                target[k] -= new[k] * shifted[k]


@kernel
def _eliminate(covariance: np.ndarray, present: np.ndarray, left: np.ndarray, factor: np.ndarray) -> float:
    size = len(present)
    for i in range(size):
        for j in range(size):
            left[i, j] = covariance[i, j]
    log_determinant = 0.0
    for i in range(size):
        if present[i]:
            log_determinant += np.log(left[i, i])
            scale = 1.0 / np.sqrt(left[i, i])
            for j in range(size):
                factor[i, j] = left[i, j] * scale
            for j in range(size):
                if j > i or not present[j]:
                    weight, target, source = factor[i, j], left[j], factor[i]
                    for k in range(size):
                        target[k] -= weight * source[k]
    return log_determinant
