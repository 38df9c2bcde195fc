"""Rows in numbered groups: making the groups, and counting, adding and averaging within them.

The engine calls these thousands of times on small arrays, where pandas would spend its time on getting ready.
"""

import numpy as np

from tonguearray.jit import kernel


def combinations(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Number the combinations of the columns' values from 0, in sorted order."""
    codes = np.zeros(len(first), int)
    for column in (first, *others) if len(first) else ():
        own = np.unique(column, return_inverse=True)[1] if column.dtype.kind == "f" else column
        codes = _paired(codes, own.astype(int, copy=False))
    return codes


def one_of_each(groups: np.ndarray) -> np.ndarray:
    """Return the position of each group's first member. Rows of group -1 belong to none."""
    found = np.zeros(groups.max() + 2, int)
    found[groups[::-1]] = np.arange(len(groups))[::-1]
    return found[:-1]


def distinct(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Count the different values in each group."""
    return np.bincount(groups[one_of_each(combinations(groups, values))])


def is_steady(values: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether the values are the same throughout each group."""
    return bool((values == values[one_of_each(groups)][groups]).all())


def sums(values: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """Add up the rows of each group."""
    flat = np.ascontiguousarray(values, float).reshape(len(values), -1)
    return _added(flat, groups, count or int(groups.max()) + 1).reshape(-1, *values.shape[1:])


def means_by(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of each group's rows without the gaps, or NaN where it has no value."""
    seen = np.isfinite(values)
    return over(sums(np.where(seen, values, 0), groups), sums(seen, groups))


def over(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the totals over their counts, or NaN where there is nothing to divide by."""
    return totals / np.where(counts > 0, counts, np.nan)


def inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 over each value, or 0 where there is nothing to divide by."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


@kernel
def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the pairs of whole numbers from 0, in sorted order. The first are never negative."""
    low = second.min()
    keys = first * (second.max() - low + 1) + (second - low)
    if keys.max() > 16 * len(keys):
        return np.searchsorted(np.unique(keys), keys)
    ranks = np.zeros(keys.max() + 1, np.int64)  # few enough to count without sorting
    ranks[keys] = 1
    return (np.cumsum(ranks) - 1)[keys]


@kernel
def _added(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros((count, values.shape[1]))
    for row in range(len(values)):
        total, own = totals[groups[row]], values[row]
        for place in range(len(own)):
            total[place] += own[place]
    return totals
