"""Running a design over the places of an array, a block of them in each task."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from tonguearray.blocks import Box
from tonguearray.stats import rotation
from tonguearray.stats.averages import run, shape_of
from tonguearray.stats.estimates import Cells, Estimate
from tonguearray.stats.stages import Stages
from tonguearray.tasks import delayed, inside, task

Arrays = dict[str, Any]
Means = tuple[np.ndarray, np.ndarray]  # of each cell at each place, and how many tokens each is made of

FAMILIES = (
    "",
    "simple_",
)  # what the names of the differences start with, and those at an interaction's levels
_KEPT_VALUES = 16 << 20  # up to this many, the speakers' own values are held in memory
_BLOCKS_AT_A_TIME = 64  # whose results are held until they are put in their places
_ROUNDING = 1e-6  # of the values' size


@dataclass(frozen=True, eq=False)
class Job:
    """What a task needs besides its block. ``floors`` are added to each family's variances."""

    stages: Stages
    draws: rotation.Draws
    floors: tuple[Any, ...] = (0.0, 0.0)

    def variances(self, wanted: np.ndarray, means: Means) -> list[np.ndarray]:
        """Return the sum and the number of the tested places' variances, for each family and difference."""
        cells = Cells(self.stages, *means)
        return [
            np.array([(each.variance[tested].sum(), tested.sum()) for each, tested, _ in family]).T
            for family in self._estimates(cells, wanted)
        ]

    def compare(
        self, wanted: np.ndarray, means: Means, *, described: bool = True, keep: bool = True
    ) -> Arrays:
        """Return a block's estimates with their errors, and its largest scores in each draw."""
        cells = Cells(self.stages, *means)
        result: Arrays = {}
        for prefix, family, floors in zip(
            FAMILIES, self._estimates(cells, wanted), self.floors, strict=False
        ):
            found, tested, least = map(list, zip(*family, strict=True))
            floors = np.broadcast_to(floors, len(found))
            errors = np.sqrt([each.variance for each in found])
            arrays = {
                "difference": [each.difference for each in found],
                "se": np.where(np.isnan(least), np.nan, errors),
                "df": np.where(np.isnan(least), np.nan, [each.freedom for each in found]),
                "nominal": [each.nominal[cells.pattern] for each in found],
                "least": [each.least[cells.pattern] for each in found],
                "error": np.where(tested, np.fmax(np.hypot(errors, np.sqrt(floors)[:, None]), least), np.nan),
            }
            result |= {prefix + name: np.array(each) for name, each in arrays.items()}
            jobs = zip(found, tested, floors, strict=True)
            null = [rotation.null_scores(e, cells.pattern, t, floor, self.draws) for e, t, floor in jobs]
            result[prefix + "null"] = np.max(null, axis=0)
            if described and not prefix:
                result |= self._described(cells, found, keep)
        return result

    def own_differences(self, shape: tuple[int, ...], means: Means) -> np.ndarray:
        """Return a block of each speaker's own difference."""
        cells = Cells(self.stages, *means)
        own = self._own([*map(cells.estimate, self.stages.tested[0])])
        return own.reshape(own.shape[:-1] + shape).astype(np.float32)

    def _estimates(
        self, cells: Cells, wanted: np.ndarray
    ) -> Iterator[list[tuple[Estimate, np.ndarray, np.ndarray]]]:
        """Yield each family's estimates, where each varies, and its rounding error, or NaN if untested."""
        size = np.abs(cells.values).max(axis=0)
        size = _ROUNDING * np.maximum(size, _ROUNDING * size.max())  # zero, too, may be off by rounding
        for family in self.stages.tested:
            found = []
            for estimand in family:
                each = cells.estimate(estimand)
                least = size * np.abs(estimand.within).max() * np.abs(estimand.across).max()
                least = np.where(wanted.ravel() & each.testable[cells.pattern], least, np.nan)
                found.append(
                    (each, np.maximum(np.abs(each.difference), np.sqrt(each.variance)) > least, least / 100)
                )
            yield found

    def _own(self, found: list[Estimate]) -> np.ndarray:
        """Return ``(speaker, pair, place)`` differences. Between groups, they are from the other's mean."""
        design = self.stages.design
        if design.alone:
            return np.array([[each.difference for each in found]])
        own = np.stack([each.own if design.paired else each.shows for each in found], axis=1)
        return own * np.nan if design.tokens.by.numeric and not design.paired else own

    def _described(self, cells: Cells, found: list[Estimate], keep: bool) -> Arrays:
        stages, design = self.stages, self.stages.design
        level_mean, own = (np.array(each) for each in zip(*map(cells.mean, stages.means), strict=True))
        shows = np.array([each.shows * each.difference for each in found])
        across = any(
            f.numeric and not inner for f, inner in zip(design.tokens.factors, design.inner, strict=True)
        )
        result = {
            "level_mean": level_mean,
            "speakers": np.isfinite(shows).sum(axis=1, dtype=np.int32),
            "agreeing": (shows > 0).sum(axis=1, dtype=np.int32) * np.int32(not across),
        }
        if design.alone:
            result["speakers"] = result["agreeing"] = result["speakers"].clip(max=1)
        if not keep:
            return result
        if not design.paired:  # a speaker has one level, or lies on a line with the common slope
            by, unit = design.tokens.by, design.unit
            share = np.bincount(unit, by.values) / np.bincount(unit)
            ends = np.arange(len(own))[:, None]
            if by.numeric:
                own = own + (ends - (share - share.min()) / np.ptp(share))[..., None] * np.diff(
                    level_mean, axis=0
                )
            else:
                own = np.where((ends == share.round())[..., None], own, np.nan)
        return result | {
            "speaker_mean": level_mean[None] if design.alone else own.swapaxes(0, 1),
            "speaker_difference": self._own(found),
        }


def sides(stages: Stages, pair: int, means: Means) -> np.ndarray:
    """Return 1 for each unit that goes with the difference at one place, -1 if against it, and else 0."""
    found = Cells(stages, *means).estimate(stages.tested[0][pair])
    return np.nan_to_num(np.sign(found.shows * found.difference))[:, 0].astype(np.int8)


def judged(arrays: Arrays) -> Arrays:
    """Turn the errors and null scores of all blocks into t, the band and p-values."""
    for prefix in [each for each in FAMILIES if f"{each}difference" in arrays]:
        varies = np.isfinite(arrays[prefix + "error"])
        error, nominal, least = (arrays.pop(prefix + name)[varies] for name in ("error", "nominal", "least"))
        difference, se, df = (arrays[prefix + name] for name in ("difference", "se", "df"))
        null, t = arrays.pop(prefix + "null"), 0 * se  # t is 0 where no unit shows any difference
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
    return replace(job, floors=tuple(total / np.maximum(count, 1) for total, count in totals))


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
                    arrays[name] = np.maximum(arrays.get(name, 0), each)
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
