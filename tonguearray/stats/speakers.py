"""Each speaker alone: their own test of the same question, and the precision of their own means."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tonguearray.errors import InputError
from tonguearray.stats import engine
from tonguearray.stats.columns import Tokens
from tonguearray.stats.design import Design, find_design
from tonguearray.stats.groups import combinations, inverse, means_by, one_of_each, sums
from tonguearray.stats.observations import Observations
from tonguearray.stats.rotation import Draws
from tonguearray.stats.stages import Stages
from tonguearray.stats.traces import Frame, are_traces
from tonguearray.stats.variables import image_dims
from tonguearray.tasks import inside, task

_MOST_DRAWS = 500  # for each speaker, whose p-value needs fewer digits than the study's
_AT_PEAK = ("difference", "t", "se", "df")
OWN_TEST = ["speaker_p", *(f"speaker_peak_{name}" for name in (*_AT_PEAK, "p"))]


def each_speaker(
    seen: Observations, design: Design, frame: Frame, peak: dict[str, int], draws: Draws, blocks: bool | None
) -> dict[str, Any]:
    """Return the result's variables that rest on each speaker's own tokens.

    Images are tested only at the study's peak, which saves reading them all again.
    """
    places, tokens, pair = seen.places, design.tokens, peak.get("pair", 0)
    jobs: dict[str, Callable] = {}
    box, at = None, tuple(peak[str(dim)] for dim in places.dims)
    place = int(np.ravel_multi_index(at, places.shape)) if at else 0
    if image_dims(places):
        box, place = tuple(slice(n, n + 1) for n in at), 0
    if not all(design.inner):  # each speaker has just one level of the interaction, and so one difference
        count = len(tokens.factors[-1].labels or "ab")
        tokens, pair = replace(tokens, factors=tokens.factors[:1]), pair // (count * (count - 1) // 2)
    if design.paired and design.units == "speakers" and len(tokens) > 2 * (design.unit.max() + 1):
        jobs["test"] = partial(
            _own_test, (pair, place), Draws(min(draws.size, _MOST_DRAWS), draws.seed), blocks
        )
    if are_traces(places) and design.of_speakers:
        jobs["radius"] = partial(_radius, places.shape)
    speaker, tasks = combinations(tokens.speaker.values), []
    for own in (tokens.take(speaker == n) for n in range(speaker.max() + 1) if jobs):
        tasks.append(task(_alone, jobs, own, frame, inside(seen.sums(own, np.arange(len(own)), box))))
    found = seen.run(tasks, "Testing each speaker")
    result: dict[str, Any] = {}
    if "test" in jobs:
        result = {name: ("speaker", [own["test"][n] for own in found]) for n, name in enumerate(OWN_TEST)}
    if "radius" in jobs:
        radii = np.array([own["radius"] for own in found])
        result["speaker_radius"] = ("speaker", "level", *places.dims[:-1]), radii, {"units": "mm"}
    return result


def _alone(jobs: dict[str, Callable], tokens: Tokens, frame: Frame, found: np.ndarray) -> dict[str, Any]:
    values = frame.means(found, tokens.session)[0]
    return {name: job(tokens, values) for name, job in jobs.items()}


def _own_test(
    peak: tuple[int, int], draws: Draws, blocks: bool | None, tokens: Tokens, values: np.ndarray
) -> list[float]:
    """Return a speaker's p-value for any difference in these words, and their t-test at the study's peak."""
    try:
        stages = Stages(find_design(replace(tokens, number=np.arange(len(tokens)), word=None), blocks))
    except InputError:  # too few tokens for a test of their own
        return [np.nan] * len(OWN_TEST)
    values = values[stages.design.tokens.number]
    means = means_by(values, stages.cell), sums(np.isfinite(values), stages.cell)
    found = engine.compare_whole(stages, draws, means)
    difference, t, se, df = (found[name][peak] for name in _AT_PEAK)
    return [
        np.fmin.reduce(found["p_value"], axis=None),
        difference,
        t,
        se,
        df,
        2 * special.stdtr(df, -abs(t)),
    ]


def _radius(shape: tuple[int, ...], tokens: Tokens, values: np.ndarray) -> np.ndarray:
    """Return the 95% error of a speaker's mean at each level as a distance, from how their tokens scatter."""
    if tokens.by.labels is None:
        return np.full((2, *shape[:-1]), np.nan)
    sets, levels = combinations(tokens.by.values, tokens.session, *tokens.strata), len(tokens.by.labels)
    level, counts = tokens.by.values[one_of_each(sets)], sums(np.isfinite(values), sets)
    squares = sums(np.nan_to_num(values - means_by(values, sets)[sets]) ** 2, tokens.by.values, levels)
    freedom, strata = (sums(each, level, levels) for each in (np.maximum(counts - 1, 0), counts > 0))
    variance = squares * inverse(freedom) * sums(inverse(counts), level, levels) * inverse(strata) ** 2
    known, at = np.unique(freedom, return_inverse=True)
    return np.sqrt((special.stdtrit(known, 0.975)[at] ** 2 * variance).reshape(levels, *shape).sum(axis=-1))
