"""Running a design over the places of an array, a block of them in each Dask task."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from tonguearray.stats import permutation
from tonguearray.stats.averages import Box, joined, shape_of
from tonguearray.stats.design import Design, Estimates
from tonguearray.stats.permutation import Pools
from tonguearray.stats.relabelling import Relabellings, Test
from tonguearray.tasks import compute, one_thread

Means = np.ndarray | Delayed  # of each cell, in one block of places
_KEPT_VALUES = 16 << 20  # up to this many, the speakers' own values are held in memory
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Job:
    """What a task needs besides its block. The variance is pooled along ``axes``, and has a ``floor``."""

    design: Design
    relabellings: Relabellings
    axes: list[int]
    floor: float = 0.0

    def squares(self, wanted: np.ndarray, cells: np.ndarray) -> tuple[float, int]:
        """The sum and the number of a block's squared values, which no relabelling changes."""
        tested = self._tests(self.design.estimate(cells), wanted)
        values = np.concatenate([each[:, pooled.places[0]].ravel() for _, each, pooled, _ in tested])
        return float(np.nansum(np.square(values), dtype=float)), int(np.isfinite(values).sum())

    def first_pass(self, wanted: np.ndarray, keep: bool, cells: np.ndarray) -> dict[str, Any]:
        """A block's estimates with their errors, and its largest t under each relabelling."""
        estimates = self.design.estimate(cells)
        errors, null = [], []
        for test, values, pooled, same in self._tests(estimates, wanted):
            errors.append(np.where(same, np.inf, permutation.standard_error(test, values, pooled)))
            null.append(permutation.largest_t(test, values, pooled, self.relabellings))
        own = estimates.speaker_difference
        across = self.design.by_token or (self.design.numeric and not self.design.paired)
        counted = np.isfinite(estimates.units.swapaxes(0, 1) if across else own)
        arrays = {
            "difference": estimates.difference.astype(cells.dtype),
            "error": np.array(errors, cells.dtype),
            "level_mean": estimates.level_mean.astype(cells.dtype),
            "speakers": counted.sum(axis=0, dtype=np.int32).clip(max=len(own)),
            "agreeing": (own * estimates.difference > 0).sum(axis=0, dtype=np.int32),
        }
        arrays |= {"speaker_difference": own, "speaker_mean": estimates.speaker_mean} if keep else {}
        return {
            "arrays": {name: each.reshape(each.shape[:-1] + wanted.shape) for name, each in arrays.items()},
            "null": np.max(null, axis=0),
            "digest": hashlib.sha256(np.ascontiguousarray(cells).data).hexdigest(),
        }

    def second_pass(self, wanted: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A block's largest t under each relabelling, once the effect has been taken out."""
        null = [
            permutation.largest_t(test, _inflation(test) * test.residuals(values), pooled, self.relabellings)
            for test, values, pooled, _ in self._tests(self.design.estimate(cells), wanted)
        ]
        return np.max(null, axis=0)

    def own_differences(self, shape: tuple[int, ...], cells: np.ndarray) -> np.ndarray:
        """A block of each speaker's own difference."""
        own = self.design.estimate(cells).speaker_difference
        return own.reshape(own.shape[:-1] + shape).astype(np.float32)

    def _tests(
        self, estimates: Estimates, wanted: np.ndarray
    ) -> Iterator[tuple[Test, np.ndarray, Pools, np.ndarray]]:
        """For each pair: its test, centred values and pools, and the places where all units are the same."""
        size = np.fmax.reduce(np.abs(estimates.level_mean), axis=0)
        size = np.fmax(size, _ROUNDING * np.fmax.reduce(size))  # zero, too, may be off by rounding
        if self.design.numeric and self.design.paired:
            size = size / np.ptp(self.design.level)
        for test, units in zip(self.design.tests, estimates.units, strict=True):
            values = test.centred(units)
            tested = permutation.testable(values) & wanted.ravel()
            same = tested & (np.fmax.reduce(np.abs(values), axis=0) <= _ROUNDING * size)
            pooled = permutation.pools((tested & ~same).reshape(wanted.shape), self.axes, self.floor)
            yield test, values, pooled, same


def _inflation(test: Test) -> float:
    """Return the factor that scales residuals up to the size of true errors.

    Residuals scatter less than errors do. A plain t does not depend on the scale, but one with a floor does.
    """
    return (len(test.labels) / max(test.freedom - 1, 1)) ** 0.5


def _each_block(tasks: Sequence[tuple[Callable[[np.ndarray], Any], Means]], label: str) -> list[Any]:
    """Call each function on its block's means. Means that are at hand already need no scheduler."""
    if len(tasks) == 1 and isinstance(tasks[0][1], np.ndarray):
        with one_thread():
            return [tasks[0][0](tasks[0][1])]
    return compute([dask.delayed(function)(means) for function, means in tasks], label=label)


def with_floor(job: Job, grid: np.ndarray, means_in: Callable[[Box], Means], wanted: np.ndarray) -> Job:
    """Add the mean square over all places to each place's variance.

    Among the thousands of places of an image, the largest plain t is nearly always one whose variance happens
    to be tiny, and that hides real differences. The floor is blind to the labels, so the test stays exact.
    """
    tasks = [(partial(job.squares, wanted[*box, ...]), means_in(box)) for box in grid.flat]
    total, count = np.sum(_each_block(tasks, "Measuring the variation"), axis=0)
    return replace(job, floor=float(total / max(count, 1)))


def run(
    job: Job, grid: np.ndarray, means_in: Callable[[Box], Means], wanted: np.ndarray
) -> tuple[dict[str, Any], np.ndarray, Callable[[], np.ndarray], list[str]]:
    """Test the ``wanted`` places, given the cells' means in each box of ``grid``.

    Returns the estimates as arrays, the largest t under each relabelling, a function that gives the same
    without the effect, and digests of what was compared.
    """
    design = job.design
    keep = len(design.speakers) * (len(design.pairs) + len(design.levels)) * wanted.size <= _KEPT_VALUES
    blocks = {index: (wanted[*box, ...], means_in(box)) for index, box in np.ndenumerate(grid)}
    tasks = [(partial(job.first_pass, own, keep), means) for own, means in blocks.values()]
    done = dict(zip(blocks, _each_block(tasks, "Comparing"), strict=True))

    def without_effect() -> np.ndarray:
        tasks = [(partial(job.second_pass, own), means) for own, means in blocks.values()]
        return np.max(_each_block(tasks, "Finding the band"), axis=0)

    def lazy_differences(index: tuple[int, ...]) -> da.Array:
        shape = shape_of(grid[index])
        call = dask.delayed(partial(job.own_differences, shape))(blocks[index][1])
        whole = (len(design.speakers), len(design.pairs), *shape)
        return da.from_delayed(call, whole, meta=np.empty((0,) * len(whole), np.float32))

    names = list(next(iter(done.values()))["arrays"])
    arrays = {name: joined(grid, lambda at, name=name: done[at]["arrays"].pop(name)) for name in names}  # type: ignore[misc]
    if not keep:
        arrays["speaker_difference"] = joined(grid, lazy_differences)
    null = np.max([each["null"] for each in done.values()], axis=0)
    return arrays, null, without_effect, [each["digest"] for each in done.values()]
