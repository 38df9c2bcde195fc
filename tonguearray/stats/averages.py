"""Means that leave gaps out, and the blocks in which a large array is averaged."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonguearray.blocks import Box, piece
from tonguearray.stats.kernels import measured_sums
from tonguearray.tasks import Call, Task, compute, task

BLOCK_VALUES = 1 << 19


def group_mean(values: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return the mean of each group's rows. NaN where a group has no value."""
    count = int(groups.max()) + 1 if count is None else count
    return mean_of(_add(groups, np.ones(len(groups)), count, values, None)).reshape(count, *values.shape[1:])


def mean_of(sums: np.ndarray) -> np.ndarray:
    """Return weighted sums over their weights."""
    with np.errstate(invalid="ignore"):
        return sums[0] / sums[1]


def boxes(shape: tuple[int, ...], most: int) -> np.ndarray:
    """Return an array of boxes that cover ``shape``, each with at most ``most`` values."""
    cuts: list[list[slice]] = []
    for size in reversed(shape):
        step = math.ceil(size / math.ceil(size / max(most, 1)))
        cuts.insert(0, [slice(start, min(start + step, size)) for start in range(0, size, step)])
        most //= size
    result = np.full([len(cut) for cut in cuts], None)
    for index, box in zip(np.ndindex(result.shape), itertools.product(*cuts), strict=True):
        result[index] = box
    return result


def shape_of(box: Box) -> tuple[int, ...]:
    """Return the size of a box along each axis."""
    return tuple(part.stop - part.start for part in box)


def cell_sums(values: Any, cells: np.ndarray, weights: np.ndarray, box: Box) -> Task:
    """Return the task that gives the weighted sums and the weights of each cell's rows, in a box of places.

    ``cells`` and ``weights`` span the leading axes of ``values``, with -1 for rows that are left out. Rows
    are added block by block in a fixed order, so memory does not grow with their number.
    """
    count, total = int(cells.max()) + 1, None
    for rows in boxes(cells.shape, 4 * BLOCK_VALUES // math.prod(shape_of(box))).flat:
        if (used := np.argwhere(cells[rows] >= 0)).size:
            ends = zip(rows, used.min(axis=0).tolist(), used.max(axis=0).tolist(), strict=True)
            rows = tuple(slice(part.start + low, part.start + high + 1) for part, low, high in ends)
            total = task(
                _add,
                cells[rows].flatten(),
                weights[rows].flatten(),
                count,
                piece(values, (*rows, *box)),
                total,
            )
    assert total is not None
    return total


def _add(cells: np.ndarray, weights: np.ndarray, count: int, block: np.ndarray, total: Any) -> np.ndarray:
    rows = np.require(block, np.float32 if block.dtype == np.float32 else float, ("C", "W")).reshape(
        len(cells), -1
    )
    sums = measured_sums(rows, cells, weights, count)
    return sums if total is None else sums + total


def run(tasks: Sequence[Task], label: str) -> list[Any]:
    """Run tasks. Those that read less than a block between them need no scheduler."""
    calls = [each for each in tasks if isinstance(each, Call)]
    if len(calls) == len(tasks) and sum(each.nbytes for each in calls) <= 4 * BLOCK_VALUES:
        return [each() for each in calls]
    return compute(tasks, label=label)
