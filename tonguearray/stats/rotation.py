"""The largest t that chance gives over all places, and the p-values and the band that follow from it.

This is a rotation test (Langsrud, "Rotation tests"). Each source of variance has a row for each residual,
and one more for its share of the estimate. If there is no effect, any rotation of those rows is as likely as
the data, so a random one gives a null estimate and its variance, with the data's own correlation between
places. A true effect makes the places where it lies seem more alike than their errors are. So the residuals
are also rotated without the estimate, and a place must stand out under both.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tonguearray.stats.estimates import Estimate
from tonguearray.stats.kernels import largest_scores
from tonguearray.stats.regression import Fit, inverse

ALPHA = 0.05
_NUMBERS_AT_A_TIME = 1 << 21


class Draws(NamedTuple):
    """How many rotations to draw, and which."""

    size: int
    seed: int


def null_scores(
    found: Estimate, pattern: np.ndarray, tested: np.ndarray, floor: float, draws: Draws
) -> np.ndarray:
    """Return the largest score of the ``tested`` places in each draw, with the estimate and without it."""
    places = np.flatnonzero(tested)
    places = places[np.lexsort((pattern[places], found.nominal[pattern[places]]))]
    if not len(places):
        return np.zeros((2, draws.size))
    models = [each.model for each in found.sources]
    orders = [np.argsort(model.sets, kind="stable") for model in models]
    set_sizes = np.concatenate([np.bincount(model.sets) for model in models])
    source_sizes = np.concatenate([np.bincount(m.category[m.members], minlength=m.sizes[1]) for m in models])
    variance = found.variance[places]
    error = np.sqrt(variance + floor)
    rows = np.concatenate(
        [each.rows[:, places][order] for each, order in zip(found.sources, orders, strict=True)]
    )
    shares = np.concatenate([each.variance[:, places] for each in found.sources]) * inverse(variance)
    single = [
        np.ascontiguousarray(each.T, np.float32)
        for each in (
            rows * inverse(error),
            shares * (found.difference[places] * inverse(error)).clip(-1e6, 1e6),
            floor * inverse(error) ** 2,
        )
    ]
    seen = np.concatenate(
        [each.seen[order] for each, order in zip(found.sources, orders, strict=True)]
    ).T.copy()
    freedom = np.ascontiguousarray(np.concatenate([each.freedom for each in found.sources]).T, np.float32)
    bounds = [np.append(0, np.cumsum(sizes)) for sizes in (set_sizes, source_sizes)]

    random, count, result = np.random.default_rng(draws.seed), len(rows) + len(shares), []
    step = max(_NUMBERS_AT_A_TIME // count, 256)
    for start in range(0, draws.size, step):
        normal = random.standard_normal((count, min(step, draws.size - start)), np.float32)
        for model, order, own in zip(
            models, orders, np.split(normal, np.cumsum([*map(len, orders)])), strict=False
        ):
            if model.covariates.size:  # residuals have no part along the covariates, so neither has a draw
                own[:] = Fit(model, np.ones((len(own), 1))).residuals(own, slice(None))[order]
            elif len(own):
                own[:] = own[order]
        result.append(largest_scores(*single, pattern[places], seen, freedom, found.nominal, *bounds, normal))
    return np.concatenate(result, axis=1)


class Verdict(NamedTuple):
    """Each place's p-value, and half the width of its band."""

    p_value: np.ndarray
    reach: np.ndarray


def verdict(difference: np.ndarray, error: np.ndarray, nominal: np.ndarray, null: np.ndarray) -> Verdict:
    """Judge each difference against the largest by chance. The band leaves out 0 just where p ≤ 0.05.

    Places with gaps have fewer degrees of freedom, so t is first brought to a score that is near a normal
    deviate's square (Wallace, "Bounds on normal approximations to Student's and the chi-square distributions").
    """
    with np.errstate(invalid="ignore", over="ignore"):
        score = (nominal - 0.5) * np.log1p((difference / error) ** 2 / nominal)
        null, count = np.sort(null, axis=1), null.shape[1] + 1
        p_value = (count - np.minimum(*(each.searchsorted(score) for each in null))) / count
        highest = null[:, -int(ALPHA * count)].max()
        reach = error * np.sqrt(nominal * np.expm1(float(highest) / (nominal - 0.5)))
    return Verdict(np.where(np.isnan(score), np.nan, p_value), reach)


def single_verdict(difference: np.ndarray, error: np.ndarray, freedom: np.ndarray) -> Verdict:
    """Judge one number, which needs no correction, by Student's t."""
    p_value = 2 * special.stdtr(freedom, -np.abs(difference / error))
    return Verdict(p_value, error * special.stdtrit(freedom, 1 - ALPHA / 2))
