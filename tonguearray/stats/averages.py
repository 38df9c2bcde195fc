"""The blocks in which a large array's rows are averaged into cells, with the gaps left out."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse

from tonguearray.blocks import Box, piece, size_of
from tonguearray.tasks import Task, task

BLOCK_VALUES = 1 << 19


def boxes(shape: tuple[int, ...], most: int) -> np.ndarray:
    """Return an array of boxes that cover ``shape``, each a run of at most ``most`` values, in order."""
    cuts: list[list[slice]] = []
    for size in reversed(shape):
        step = math.ceil(size / math.ceil(size / max(most, 1)))
        cuts.insert(0, [slice(start, min(start + step, size)) for start in range(0, size, step)])
        most //= size
    return np.fromiter(itertools.product(*cuts), object).reshape([*map(len, cuts)])


def cell_sums(values: Any, cells: np.ndarray, weights: np.ndarray, box: Box) -> Task:
    """Return the task that gives the weighted sums and the weights of each cell's rows, in a box of places.

    ``cells`` and ``weights`` span the leading axes of ``values``, with -1 for rows that are left out. Rows
    are added block by block in a fixed order, so memory does not grow with their number.
    """
    count = int(cells.max()) + 1
    total: Any = 0
    for rows in boxes(cells.shape, 4 * BLOCK_VALUES // math.prod(size_of(box))).flat:
        if (used := np.argwhere(cells[rows] >= 0)).size:
            ends = zip(rows, used.min(axis=0).tolist(), used.max(axis=0).tolist(), strict=True)
            rows = tuple(slice(part.start + low, part.start + high + 1) for part, low, high in ends)
            block = piece(values, (*rows, *box))
            total = task(_add, cells[rows].flatten(), weights[rows].flatten(), count, block, total)
    return total


def _add(cells: np.ndarray, weights: np.ndarray, count: int, block: np.ndarray, total: Any) -> np.ndarray:
    adding = sparse.csc_array((weights, cells + 1, np.arange(len(cells) + 1)), (count + 1, len(cells)))
    seen = np.isfinite(block := block.reshape(len(cells), -1))
    return total + np.array([adding @ np.where(seen, block, 0), adding @ seen])[:, 1:]
