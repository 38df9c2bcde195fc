"""Running a design over the places of an array, a block of them in each task."""

import hashlib
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.blocks import Box, size_of
from tonguearray.errors import InputError
from tonguearray.stats.estimates import Cells, Estimate
from tonguearray.stats.groups import means_by, one_of_each, sums
from tonguearray.stats.observations import Observations
from tonguearray.stats.rotation import Draws, judged, null_scores
from tonguearray.stats.stages import Stages
from tonguearray.stats.variables import image_dims
from tonguearray.tasks import delayed, inside, task

Arrays = dict[str, Any]
Means = tuple[np.ndarray, np.ndarray]  # of each cell at each place, and how many tokens each is made of

_TESTED = ("difference", "se", "df", "nominal", "least", "varies")
_KEPT_VALUES = 16 << 20  # up to this many, the speakers' own values are held in memory
_BLOCKS_AT_A_TIME = 32  # whose results are held until they are put in their places


def compare(
    seen: Observations,
    stages: Stages,
    draws: Draws,
    grid: np.ndarray,
    means_in: Callable[[Box], Any],
    *,
    own: bool,
) -> tuple[Arrays, list[str]]:
    """Test the places, given the cells' means in each box of ``grid``.

    Returns arrays that end with the places, with the speakers' ``own`` if asked, and digests of what was
    compared. Among the thousands of places of an image, the largest plain t is nearly always one whose
    variance happens to be tiny, and that hides real differences. So there the mean variance over all places
    is added to each place's own, as a floor.
    """
    places = seen.places
    wanted = places.coords.variables.get("tested", xr.Variable((), True)).set_dims(places.sizes).values

    def tasks(function: Callable[..., Any], boxes: Any, *args: Any) -> list:
        return [
            task(function, stages, inside(means_in(box)), wanted[*box, ...].ravel(), *args) for box in boxes
        ]

    floors, dtype = np.zeros(len(stages.tested)), np.result_type(places.dtype, np.float32)
    if image_dims(places):
        total, count = np.sum(seen.run(tasks(_variances, grid.flat), "Measuring the variation"), axis=0)
        floors, dtype = total / np.maximum(count, 1), np.dtype(np.float32)
    sizes = (1 if stages.design.alone else stages.model.sizes[0], len(stages.labels["pair"]))
    keep = own and sizes[0] * (sizes[1] + len(stages.labels["level"])) * wanted.size <= _KEPT_VALUES
    arrays: Arrays = {}
    nulls, digests, done = 0, [], slice(0)
    for some in np.array_split(grid.ravel(), -(-grid.size // _BLOCKS_AT_A_TIME)):
        for found, scores, digest in seen.run(tasks(_block, some, floors, draws, dtype, keep), "Comparing"):
            nulls, done = np.maximum(nulls, scores), slice(done.stop, done.stop + found["se"].shape[1])
            digests.append(digest)
            for name, each in found.items():
                if name not in arrays:
                    arrays[name] = np.empty((*each.shape[:-1], wanted.size), each.dtype)
                arrays[name][..., done] = each
    arrays = _by_family(arrays, sizes[1], floors, nulls)
    if np.isnan(arrays["p_value"]).all():
        raise InputError(
            f"At no place do enough {stages.design.units} have every level for this comparison. Check the "
            "data for gaps, or adjust for fewer columns, since each takes a degree of freedom."
        )
    if own and not keep:
        parts = np.full(grid.shape, None)
        for index, box in np.ndenumerate(grid):
            (made,) = tasks(_own_differences, [box], shape := (*sizes, *size_of(box)))
            parts[index] = da.from_delayed(delayed(made), shape, np.float32)
        arrays["speaker_difference"] = da.block(parts.tolist())
    return arrays, digests


def compare_whole(stages: Stages, draws: Draws, means: Means) -> Arrays:
    """Test places that are few enough to be one block, and describe nothing."""
    floors = np.zeros(len(stages.tested))
    arrays, nulls = _tested(_estimates(Cells(stages, *means)), floors, draws)
    return _by_family(arrays, len(stages.labels["pair"]), floors, nulls)


def _by_family(arrays: Arrays, pairs: int, floors: np.ndarray, nulls: Any) -> Arrays:
    """Judge the differences, and apart from them those at each level of an interaction."""
    tested = {name: arrays.pop(name) for name in _TESTED}
    for prefix, own in {"": slice(pairs), "simple_": slice(pairs, None)}.items():
        if len(floors[own]):
            family = {name: each[own] for name, each in tested.items()}
            arrays |= {prefix + n: a for n, a in judged(family, floors[own], nulls[own].max(0)).items()}
    return arrays


def _estimates(cells: Cells) -> list[Estimate]:
    return [cells.estimate(*each) for each in cells.stages.tested]


def _tested(found: list[Estimate], floors: np.ndarray, draws: Draws) -> tuple[Arrays, np.ndarray]:
    nulls = [null_scores(each, floor, draws) for each, floor in zip(found, floors, strict=True)]
    return {name: np.array([getattr(each, name) for each in found]) for name in _TESTED}, np.array(nulls)


def _variances(stages: Stages, means: Means, wanted: np.ndarray) -> np.ndarray:
    """Return the sum and the number of the tested places' variances, for each difference."""
    if not wanted.any():
        return np.zeros((2, len(stages.tested)))
    found = _estimates(Cells(stages, *(each.compress(wanted, axis=1) for each in means)))
    return np.array([((each.se[each.varies] ** 2).sum(), each.varies.sum()) for each in found]).T


def _block(
    stages: Stages,
    means: Means,
    wanted: np.ndarray,
    floors: np.ndarray,
    draws: Draws,
    dtype: Any,
    keep: bool,
) -> tuple[Arrays, np.ndarray, str]:
    """Return a block's estimates and means, its largest scores in each draw, and its digest."""
    found = _estimates(cells := Cells(stages, *means, wanted))
    arrays, nulls = _tested(found, floors, draws)
    arrays |= _described(cells, found[: len(stages.labels["pair"])], keep)
    if not floors.any():  # an image's gaps lie at the edge of the scanner's view
        level = stages.design.tokens.by.codes[one_of_each(stages.cell)]
        arrays["counts"] = sums(means[1] * np.isfinite(means[0]), level)
    arrays |= {name: each.astype(dtype) for name, each in arrays.items() if each.dtype == float}
    return arrays, nulls, hashlib.sha256(np.ascontiguousarray(means[0]).data).hexdigest()


def _described(cells: Cells, found: list[Estimate], keep: bool) -> Arrays:
    """Return the levels' means, how many speakers agree and, if they are to be kept, the speakers' own."""
    design, labels, by = cells.stages.design, cells.stages.labels, cells.stages.design.tokens.by
    evenly = [np.full(len(each), 1 / len(each)) for each in [labels.get("interaction_level")] if each]
    means = (cells.mean([level, *evenly])[:2] for level in np.eye(len(labels["level"])))
    level_mean, own = map(np.array, zip(*means, strict=True))
    shows = np.array([each.difference * (np.ones((1, 1)) if design.alone else each.shows) for each in found])
    counted = np.isfinite(shows)
    agreeing = counted if design.alone else (shows > 0) & (not any(each.numeric for each in design.outer))
    result = {
        "speakers": counted.sum(axis=1, dtype=np.int32),
        "agreeing": agreeing.sum(axis=1, dtype=np.int32),
    }
    if keep:
        level, ends = means_by(by.values, design.unit), np.arange(len(own))[:, None]
        if by.numeric and not design.paired:  # each speaker lies on a line with the common slope
            own = own + (ends - (level - level.min()) / np.ptp(level))[..., None] * np.diff(
                level_mean, axis=0
            )
        elif not design.paired:
            own = np.where((ends == level.round())[..., None], own, np.nan)
        result["speaker_mean"] = level_mean[None] if design.alone else own.swapaxes(0, 1)
        result["speaker_difference"] = _own(cells.stages, found)
    return result | {"level_mean": level_mean}


def _own(stages: Stages, found: list[Estimate]) -> np.ndarray:
    """Return ``(speaker, pair, place)`` differences. Between groups, they are from the other's mean."""
    design = stages.design
    if design.alone:
        return np.array([[each.difference for each in found]])
    own = np.stack([each.own if design.paired else each.shows for each in found], axis=1)
    return own * np.nan if design.tokens.by.numeric and not design.paired else own


def _own_differences(stages: Stages, means: Means, wanted: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    found = _estimates(Cells(stages, *means, wanted))[: shape[1]]
    return _own(stages, found).reshape(shape).astype(np.float32)


def sides(stages: Stages, pair: int, means: Means) -> np.ndarray:
    """Return 1 for each unit that goes with the difference at one place, -1 if against it, and else 0."""
    found = Cells(stages, *means).estimate(*stages.tested[pair])
    return np.nan_to_num(np.sign(found.shows * found.difference))[:, 0].astype(np.int8)
