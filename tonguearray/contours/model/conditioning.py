"""One Gaussian over contours with gaps: fill the gaps, and test each traced point."""

from typing import NamedTuple

import numpy as np

from tonguearray.jit import kernel


class Conditional(NamedTuple):
    """Each row's conditional mean and variance, and the squared Mahalanobis distance of its present values.

    ``scatter`` is the sum of the rows' conditional covariances, which expectation-maximisation needs.
    """

    filled: np.ndarray
    variance: np.ndarray
    distance: np.ndarray
    scatter: np.ndarray


def by_gaps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows so that those with the same gaps follow one another, and give each group's bounds."""
    gaps = np.packbits(np.isnan(values), axis=1)
    order = np.lexsort(gaps.T)
    starts = np.flatnonzero(np.diff(gaps[order], axis=0, prepend=~gaps[order[:1]]).any(axis=1))
    return order, np.append(starts, len(values))


def condition(values: np.ndarray, mean: np.ndarray | float, covariance: np.ndarray) -> Conditional:
    """Condition a Gaussian on the values that are present in each row."""
    precision = np.linalg.inv(covariance)
    offsets, blocks, group, scatter = _sweep(
        np.ascontiguousarray(values - mean), *by_gaps(values), precision, 1
    )
    distance = np.einsum("ri,ri->r", offsets @ precision, offsets)
    return Conditional(offsets + mean, blocks[group, :, 0, 0] * np.isnan(values), distance, scatter)


def leave_out(offsets: np.ndarray, precision: np.ndarray, space: int) -> tuple[np.ndarray, np.ndarray]:
    """Compare each point of each row with where the row's other points put it, under a zero-mean Gaussian.

    The leave-one-out residual is the point's block of the precision, inverted, times its part of the gradient
    (Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 5.4.2).

    Gives the squared distance in mm² and the squared Mahalanobis distance. Both are 0 for a missing point.
    """
    filled, blocks, group, _ = _sweep(offsets, *by_gaps(offsets), precision, space)
    gradient = (filled @ precision * np.isfinite(offsets)).reshape(len(offsets), -1, space)
    residual = np.einsum("rpij,rpj->rpi", np.linalg.inv(blocks)[group], gradient)
    return np.einsum("rpi,rpi->rp", residual, residual), np.einsum("rpi,rpi->rp", residual, gradient)


@kernel
def _sweep(
    offsets: np.ndarray, order: np.ndarray, bounds: np.ndarray, precision: np.ndarray, space: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sweep the gaps out of the precision, once for each group of rows that have the same gaps.

    Gives the filled rows, each group's blocks, each row's group, and the summed conditional covariance. There
    is a block for every point: its conditional covariance if it is missing, and otherwise its precision.
    """
    size, groups = len(precision), len(bounds) - 1
    filled, group_of = offsets.copy(), np.empty(len(offsets), np.int64)
    blocks, scatter = np.empty((groups, size // space, space, space)), np.zeros((size, size))
    for group in range(groups):
        rows = order[bounds[group] : bounds[group + 1]]
        missing = np.isnan(offsets[rows[0]])
        gap = np.flatnonzero(missing)
        factor = _factor(precision, gap)
        # Within the gap this is the covariance, between it and the rest the slopes with their sign turned,
        # and within the rest the precision that the gap takes away.
        swept = factor.T @ factor
        for i in range(size):
            for j in range(i - i % space, i - i % space + space):
                own = swept[i, j] if missing[i] else precision[i, j] - swept[i, j]
                blocks[group, i // space, i % space, j % space] = own
        for lost in gap:
            for other in gap:
                scatter[lost, other] += len(rows) * swept[lost, other]
        for row in rows:
            group_of[row] = group
            for lost in gap:
                total = 0.0
                for j in range(size):
                    total -= swept[lost, j] * (0.0 if missing[j] else offsets[row, j])
                filled[row, lost] = total
    return filled, blocks, group_of, scatter


@kernel
def _factor(precision: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Return L⁻¹ in the gap's columns, and L⁻¹ precision[gap] in the rest, where LLᵀ is the gap's block."""
    factor = precision[gap]
    for i, column in enumerate(gap):
        new, pivot = factor[i], precision[column, column]
        for j in range(i + 1):
            new[gap[j]] = 1.0 if j == i else 0.0
        for j in range(i):
            weight, factor[j, column], old = factor[j, column], 0.0, factor[j]
            pivot -= weight * weight
            for k in range(len(new)):
                new[k] -= weight * old[k]
        for k in range(len(new)):
            new[k] /= np.sqrt(pivot)
    return factor
