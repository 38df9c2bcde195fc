"""Each speaker alone: their own test of the same question, and the precision of their own means."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from tonguearray.errors import InputError
from tonguearray.stats import averages, engine
from tonguearray.stats.columns import Tokens, combinations, one_of_each
from tonguearray.stats.design import Design, find_design
from tonguearray.stats.observations import Observations
from tonguearray.stats.regression import inverse, sums
from tonguearray.stats.rotation import Draws
from tonguearray.stats.stages import set_up
from tonguearray.stats.traces import Frame, are_traces
from tonguearray.stats.variables import image_dims
from tonguearray.tasks import inside, task

_MOST_DRAWS = 500  # for each speaker, whose p-value needs fewer digits than the study's
_AT_PEAK = ("difference", "t", "se", "df", "p")


def each_speaker(
    seen: Observations, design: Design, frame: Frame, peak: dict[str, int], draws: Draws, blocks: bool | None
) -> dict[str, Any]:
    """Return the result's variables that rest on each speaker's own tokens.

    Images are tested only at the study's peak, which saves reading them all again.
    """
    places, tokens = seen.places, design.tokens
    tested = design.paired and design.units == "speakers" and len(tokens) > 2 * (design.unit.max() + 1)
    drawn = are_traces(places) and (design.alone or design.units == "speakers")
    if not (tested or drawn):
        return {}
    at, box, shape = tuple(peak[str(dim)] for dim in places.dims), None, places.shape
    if image_dims(places):
        box = tuple(slice(n, n + 1) for n in at)
        at, shape = (), ()
    pair = peak.get("pair", 0)
    if not all(
        design.inner
    ):  # each speaker has just one level of the interaction, and so their own difference
        count = len(tokens.factors[-1].labels or "ab")
        tokens, pair = replace(tokens, factors=tokens.factors[:1]), pair // (count * (count - 1) // 2)
    test = (
        (pair, int(np.ravel_multi_index(at, shape)) if shape else 0),
        Draws(min(draws.size, _MOST_DRAWS), draws.seed),
        blocks,
    )
    speaker, tasks = combinations(tokens.speaker.values), []
    for own in (tokens.take(speaker == n) for n in range(speaker.max() + 1)):
        found = inside(seen.sums(own, np.arange(len(own)), box))
        tasks.append(task(_alone, own, found, frame, shape, test if tested else None, drawn))
    tests, radii = zip(*averages.run(tasks, "Testing each speaker"), strict=True)
    result: dict[str, Any] = {}
    if tested:
        names = ["speaker_p", *(f"speaker_peak_{name}" for name in _AT_PEAK)]
        result |= {name: ("speaker", each) for name, each in zip(names, np.transpose(tests), strict=True)}
    if drawn:
        result["speaker_radius"] = xr.Variable(
            ("speaker", "level", *places.dims[:-1]), np.array(radii), {"units": "mm"}
        )
    return result


def _alone(
    tokens: Tokens, found: np.ndarray, frame: Frame, shape: tuple[int, ...], test: Any, drawn: bool
) -> tuple:
    values = frame.means(found, tokens.session, shape)[0]
    return test and _own_test(tokens, values, *test), _radius(tokens, values, shape) if drawn else None


def _own_test(
    tokens: Tokens, values: np.ndarray, peak: tuple[int, int], draws: Draws, blocks: bool | None
) -> np.ndarray:
    """Return a speaker's p-value for any difference in these words, and their t-test at the study's peak."""
    tokens = replace(tokens, number=np.arange(len(tokens)), word=None)
    try:
        stages = set_up(find_design(tokens, blocks), with_means=False)
    except InputError:  # too few tokens for a test of their own
        return np.full(1 + len(_AT_PEAK), np.nan)
    values = values[stages.design.tokens.number]
    counts = sums(np.isfinite(values), stages.cell)
    means = averages.mean_of(np.stack([sums(np.nan_to_num(values), stages.cell), counts]))
    found = engine.judged(
        engine.Job(stages, draws).compare(np.ones(values.shape[1], bool), (means, counts), described=False)
    )
    difference, t, se, df = (found[name][peak] for name in _AT_PEAK[:-1])
    return np.array(
        [np.fmin.reduce(found["p_value"], axis=None), difference, t, se, df, 2 * special.stdtr(df, -abs(t))]
    )


def _radius(tokens: Tokens, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the 95% error of a speaker's mean at each level as a distance, from how their tokens scatter."""
    if tokens.by.labels is None:
        return np.full((2, *shape[:-1]), np.nan)
    sets, levels = combinations(tokens.by.values, tokens.session, *tokens.strata), len(tokens.by.labels)
    level, counts = tokens.by.values[one_of_each(sets)], sums(np.isfinite(values), sets)
    squares = sums(
        np.nan_to_num(values - averages.group_mean(values, sets)[sets]) ** 2, tokens.by.values, levels
    )
    freedom, strata = (sums(each, level, levels) for each in (np.maximum(counts - 1, 0), counts > 0))
    variance = squares * inverse(freedom) * sums(inverse(counts), level, levels) * inverse(strata) ** 2
    known, at = np.unique(freedom, return_inverse=True)
    return np.sqrt((special.stdtrit(known, 0.975)[at] ** 2 * variance).reshape(levels, *shape).sum(axis=-1))
