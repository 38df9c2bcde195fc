"""Running a design over the places of an array, a block of them in each task."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from tonguearray.blocks import Box
from tonguearray.stats import rotation
from tonguearray.stats.averages import run, shape_of
from tonguearray.stats.columns import means_by, one_of_each
from tonguearray.stats.estimates import Cells, Estimate
from tonguearray.stats.regression import sums
from tonguearray.stats.stages import Stages
from tonguearray.tasks import delayed, inside, task

Arrays = dict[str, Any]
Means = tuple[np.ndarray, np.ndarray]  # of each cell at each place, and how many tokens each is made of

_FAMILIES = ("", "simple_")  # how the names of each family of differences start
_KEPT_VALUES = 16 << 20  # up to this many, the speakers' own values are held in memory
_BLOCKS_AT_A_TIME = 64  # whose results are held until they are put in their places


@dataclass(frozen=True, eq=False)
class Job:
    """What a task needs besides its block. ``floors`` are added to each family's variances, for images."""

    stages: Stages
    draws: rotation.Draws
    floors: list[np.ndarray] | None = None

    def variances(self, wanted: np.ndarray, means: Means) -> list[np.ndarray]:
        """Return the sum and the number of the tested places' variances, for each family and difference."""
        cells = Cells(self.stages, *means, wanted)
        families = [map(cells.estimate, family) for family in self.stages.tested]
        return [np.array([(e.variance[e.varies].sum(), e.varies.sum()) for e in each]).T for each in families]

    def compare(
        self, wanted: np.ndarray, means: Means, *, described: bool = True, keep: bool = True
    ) -> Arrays:
        """Return a block's estimates with their errors, and its largest scores in each draw."""
        cells, families = Cells(self.stages, *means, wanted), []
        result: Arrays = {}
        for number, family in enumerate(self.stages.tested):
            families.append([*map(cells.estimate, family)])
            floors = self.floors[number] if self.floors else np.zeros(len(family))
            found = [
                self._tested(each, cells.pattern, floor)
                for each, floor in zip(families[-1], floors, strict=True)
            ]
            result |= {
                _FAMILIES[number] + name: np.array([each[name] for each in found]) for name in found[0]
            }
        if described and not self.floors:  # an image's gaps lie at the edge of the scanner's view
            level = self.stages.design.tokens.by.codes[one_of_each(self.stages.cell)]
            result["counts"] = sums(means[1] * np.isfinite(means[0]), level)
        return result | (self._described(cells, families[0], keep) if described else {})

    def own_differences(self, shape: tuple[int, ...], means: Means) -> np.ndarray:
        """Return a block of each speaker's own difference."""
        own = self._own([*map(Cells(self.stages, *means).estimate, self.stages.tested[0])])
        return own.reshape(own.shape[:-1] + shape).astype(np.float32)

    def _tested(self, found: Estimate, pattern: np.ndarray, floor: float) -> Arrays:
        return {
            "difference": found.difference,
            "se": np.where(found.testable, np.sqrt(found.variance), np.nan),
            "df": np.where(found.testable, found.freedom, np.nan),
            "nominal": found.nominal[pattern],
            "least": found.least[pattern],
            "error": np.where(found.varies, np.sqrt(found.variance + floor), np.nan),
            "null": rotation.null_scores(found, pattern, floor, self.draws),
        }

    def _own(self, found: list[Estimate]) -> np.ndarray:
        """Return ``(speaker, pair, place)`` differences. Between groups, they are from the other's mean."""
        design = self.stages.design
        if design.alone:
            return np.array([[each.difference for each in found]])
        own = np.stack([each.own if design.paired else each.shows for each in found], axis=1)
        return own * np.nan if design.tokens.by.numeric and not design.paired else own

    def _described(self, cells: Cells, found: list[Estimate], keep: bool) -> Arrays:
        design, by = self.stages.design, self.stages.design.tokens.by
        level_mean, own = map(np.array, zip(*map(cells.mean, self.stages.means), strict=True))
        shows = np.array([each.shows * each.difference for each in found])
        agreeing = (shows > 0) & (not any(each.numeric for each in design.outer))
        result = {"level_mean": level_mean, "speakers": np.isfinite(shows).sum(axis=1, dtype=np.int32)}
        result["agreeing"] = agreeing.sum(axis=1, dtype=np.int32)
        if design.alone:
            result["speakers"] = result["agreeing"] = np.isfinite([e.difference for e in found]).astype(
                np.int32
            )
        if not keep:
            return result
        level, ends = means_by(by.values, design.unit), np.arange(len(own))[:, None]
        if by.numeric and not design.paired:  # each speaker lies on a line with the common slope
            shares = ends - (level - level.min()) / np.ptp(level)
            own = own + shares[..., None] * np.diff(level_mean, axis=0)
        elif not design.paired:
            own = np.where((ends == level.round())[..., None], own, np.nan)
        result["speaker_mean"] = level_mean[None] if design.alone else own.swapaxes(0, 1)
        return result | {"speaker_difference": self._own(found)}


def sides(stages: Stages, pair: int, means: Means) -> np.ndarray:
    """Return 1 for each unit that goes with the difference at one place, -1 if against it, and else 0."""
    found = Cells(stages, *means).estimate(stages.tested[0][pair])
    return np.nan_to_num(np.sign(found.shows * found.difference))[:, 0].astype(np.int8)


def judged(arrays: Arrays) -> Arrays:
    """Turn the errors and null scores of all blocks into t, the band and p-values."""
    for prefix in [each for each in _FAMILIES if f"{each}difference" in arrays]:
        varies = np.isfinite(arrays[prefix + "error"])
        error, nominal, least = (arrays.pop(prefix + name)[varies] for name in ("error", "nominal", "least"))
        difference, se, df = (arrays[prefix + name] for name in ("difference", "se", "df"))
        null, t = arrays.pop(prefix + "null").max(axis=0), 0 * se  # t is 0 where no unit shows any difference
        p_value, reach = 1 + t, t.copy()
        with np.errstate(divide="ignore"):
            t[varies] = difference[varies] / se[varies]
        if len(error) > 1:
            p_value[varies], reach[varies] = rotation.verdict(difference[varies], error, nominal, least, null)
        else:
            p_value[varies], reach[varies] = rotation.single_verdict(t[varies], se[varies], df[varies])
        found = {"t": t, "low": difference - reach, "high": difference + reach, "p_value": p_value}
        arrays |= {prefix + name: each for name, each in found.items()}
    return arrays


def with_floors(job: Job, grid: np.ndarray, means_in: Callable[[Box], Any], wanted: np.ndarray) -> Job:
    """Add the mean variance over all places to each place's own.

    Among the thousands of places of an image, the largest plain t is nearly always one whose variance happens
    to be tiny, and that hides real differences.
    """
    tasks = [task(job.variances, wanted[*box, ...], inside(means_in(box))) for box in grid.flat]
    totals = [np.sum(family, axis=0) for family in zip(*run(tasks, "Measuring the variation"), strict=True)]
    return replace(job, floors=[total / np.maximum(count, 1) for total, count in totals])


def over_blocks(
    job: Job,
    grid: np.ndarray,
    means_in: Callable[[Box], Any],
    wanted: np.ndarray,
    dtype: Any,
    *,
    speakers: bool,
) -> tuple[Arrays, list[str]]:
    """Test the ``wanted`` places, given the cells' means in each box of ``grid``.

    Returns arrays whose last axes are the places, with the ``speakers``' own if asked, and digests of what
    was compared.
    """
    stages = job.stages
    own = (1 if stages.design.alone else stages.model.sizes[0], len(stages.tested[0]))
    keep = speakers and own[0] * (own[1] + len(stages.means)) * wanted.size <= _KEPT_VALUES
    arrays: Arrays = {}
    digests = []
    for some in np.array_split(grid.ravel(), -(-grid.size // _BLOCKS_AT_A_TIME)):
        tasks = [task(_block, job, wanted[*box, ...], dtype, keep, inside(means_in(box))) for box in some]
        for box, found in zip(some, run(tasks, "Comparing"), strict=True):
            digests.append(found.pop("digest"))
            for name, each in found.items():
                if name.endswith("null"):
                    arrays[name] = np.maximum(arrays.get(name, 0), each.max(axis=0, keepdims=True))
                    continue
                if name not in arrays:
                    arrays[name] = np.empty(each.shape[:-1] + wanted.shape, each.dtype)
                arrays[name][..., *box] = each.reshape(each.shape[:-1] + shape_of(box))
    if speakers and not keep:
        parts = np.full(grid.shape, None)
        for index, box in np.ndenumerate(grid):
            made = task(job.own_differences, shape_of(box), inside(means_in(box)))
            parts[index] = da.from_delayed(delayed(made), (*own, *shape_of(box)), np.float32)
        arrays["speaker_difference"] = da.block(parts.tolist())
    return judged(arrays), digests


def _block(job: Job, wanted: np.ndarray, dtype: Any, keep: bool, means: Means) -> Arrays:
    found = job.compare(wanted, means, keep=keep)
    found |= {n: each.astype(dtype) for n, each in found.items() if each.dtype == float and "null" not in n}
    return found | {"digest": hashlib.sha256(np.ascontiguousarray(means[0]).data).hexdigest()}
