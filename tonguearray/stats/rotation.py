"""The largest t that chance gives over all places, and the p-values and the band that follow from it.

This is a rotation test (Langsrud, "Rotation tests"). Each source of variance has a row for each residual,
and a top row for its share of the estimate. If there is no effect, any rotation of those rows is as likely as
the data, so a random direction gives a null estimate and its variance, with the data's own correlation
between places. A true effect distorts those values. So once one is found, places are judged against a second
null, whose top row is a stand-in for the estimate's unknown error.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tonguearray.stats.estimates import Estimate, Sources
from tonguearray.stats.kernels import largest_scores
from tonguearray.stats.regression import Fit, inverse, sums

ALPHA = 0.05
_NUMBERS_AT_A_TIME = 1 << 21
_FEW_SIGNS = 16  # arrangements of a source's signs, at which its draws are half signs and half noise
_TAILS = 3  # degrees of freedom of the Student's t that real speakers' errors are taken to follow


class Draws(NamedTuple):
    """How many rotations to draw, and which."""

    size: int
    seed: int


def null_scores(found: Estimate, pattern: np.ndarray, floor: float, draws: Draws) -> np.ndarray:
    """Return the largest score of the places that vary in each draw, with the estimate and without it."""
    places = np.flatnonzero(found.varies)
    places = places[np.lexsort((pattern[places], found.nominal[pattern[places]]))]
    if not len(places):
        return np.zeros((2, draws.size))
    models, scale = [each.model for each in found.sources], inverse(np.sqrt(found.variance[places] + floor))
    set_sizes = np.concatenate([np.bincount(model.sets) for model in models])
    source_sizes = np.concatenate([np.bincount(m.category[m.members], minlength=m.sizes[1]) for m in models])
    order = np.lexsort(
        [
            np.concatenate(each)
            for each in zip(*((m.sets, 0 * m.sets + n) for n, m in enumerate(models)), strict=True)
        ]
    )
    tops = np.concatenate([_tops(each, found, places, pattern[places], floor) for each in found.sources])
    tops[:, :, 0] = (tops[:, :, 0] * scale).clip(-1e6, 1e6)
    rows = np.concatenate([each.rows[:, places] for each in found.sources])[order] * scale
    freedom = np.concatenate([each.freedom for each in found.sources])
    rows, tops, floors, freedom = (
        np.ascontiguousarray(np.moveaxis(each, -1, 0), np.float32)
        for each in (rows, tops, floor * scale**2, freedom)
    )
    seen = np.concatenate([each.seen for each in found.sources])[order].T.copy()
    layout = (
        pattern[places],
        seen,
        freedom,
        found.nominal,
        *(np.append(0, np.cumsum(sizes)) for sizes in (set_sizes, source_sizes)),
    )

    random, step, result = np.random.default_rng(draws.seed), max(_NUMBERS_AT_A_TIME // len(order), 256), []
    for start in range(0, draws.size, step):
        count = min(step, draws.size - start)
        drawn, leads = zip(*(_directions(each, random, count) for each in found.sources), strict=True)
        both = np.concatenate([np.concatenate(drawn)[order], *leads], dtype=np.float32)
        result.append(largest_scores(rows, tops, floors, *layout, both))
    return np.concatenate(result, axis=1)


def _blur(sources: Sources) -> np.ndarray:
    """Return the size of the noise in each source's draws, beside signs of size 1."""
    sizes = np.bincount(sources.model.category, minlength=sources.model.sizes[1])
    return _FEW_SIGNS * 0.5 ** sizes.clip(max=60)


def _directions(sources: Sources, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw directions, and return their parts along the residual rows and along each source's top row.

    Where units' plain means are compared, a direction turns each one's sign, as in the wild bootstrap. That
    is right even if some scatter far more than others. Few units have too few signs, so noise blurs them.
    """
    model, source, blur = sources.model, sources.model.category, _blur(sources)
    along = (sources.shares / np.sqrt(np.bincount(source, sources.shares**2).clip(1e-300))[source])[:, None]
    drawn, noise = np.zeros((len(source), count), np.float32), np.ones((len(source), 1))
    if sources.signed:
        drawn += (random.integers(2, size=drawn.shape, dtype=np.int8) * 2 - 1) * along.astype(np.float32)
        noise = (blur[source] / np.sqrt(np.bincount(source)[source]))[:, None]
    if noise.max() > 1e-4:
        drawn += random.standard_normal(drawn.shape, np.float32) * noise.astype(np.float32)
    leads = (along.T * (source == np.arange(len(blur))[:, None])).astype(np.float32) @ drawn
    if model.covariates.size:  # residuals have no part along the covariates, so neither has a draw
        drawn = Fit(model, np.ones((len(source), 1))).residuals(drawn, slice(None))
    return drawn, leads


def _tops(
    sources: Sources, found: Estimate, places: np.ndarray, pattern: np.ndarray, floor: float
) -> np.ndarray:
    """Return ``(source, null, 2, place)``: each top row, and a factor that keeps the rows' mean square.

    The estimate's error is taken to be its distance from a robust estimate, one step of that for Student's
    t. Few residuals give too few directions to tell distant places apart, so there a ramp is added.
    """
    source, count = sources.model.category, sources.model.sizes[1]
    rows, variance = sources.rows[:, places], sources.variance[:, places]
    own = variance * inverse(found.variance[places]) * found.difference[places]
    along = sources.shares[:, None] * sources.seen[:, pattern]
    weighted = along * inverse(rows**2 + _TAILS * variance[source])
    error = -sums(weighted * rows, source, count) * inverse(sums(weighted * along, source, count))
    error *= np.sqrt(sums(along**2, source, count))
    if not floor:
        error += np.sqrt(variance) * np.outer(_blur(sources).clip(max=2), places / len(found.variance) - 0.5)
    squares = variance * sources.freedom[:, pattern]
    factor = np.sqrt((squares + variance) * inverse(squares + error**2))
    return np.moveaxis(np.array([(own, np.ones(own.shape)), (error, factor)]), 2, 0)


class Verdict(NamedTuple):
    """Each place's p-value, and half the width of its band."""

    p_value: np.ndarray
    reach: np.ndarray


def verdict(
    difference: np.ndarray, error: np.ndarray, nominal: np.ndarray, least: np.ndarray, nulls: np.ndarray
) -> Verdict:
    """Judge each difference against the largest by chance. The band leaves out 0 just where p ≤ 0.05.

    Places with gaps have fewer ``nominal`` degrees of freedom, so t is first brought to a score that is near
    a normal deviate's square (Wallace, "Bounds on normal approximations to Student's and the chi-square
    distributions"). The draws cannot tell how rare a very clear difference is. There Bonferroni's bound
    serves, with the ``least`` degrees of freedom of any source.
    """
    t = np.abs(difference) / error
    score = (nominal - 0.5) * np.log1p(t * t / nominal)
    (null, without), count = np.sort(nulls, axis=1), nulls.shape[1] + 1
    best, rank = score.max(), int(ALPHA * count)
    overall = (count - null.searchsorted(best)) / count
    null = without if best > max(null[-rank], without[-rank]) else null
    p_value = np.maximum((count - null.searchsorted(score)) / count, overall)
    clear = p_value <= ALPHA
    p_value[clear] = np.fmin(
        p_value[clear], (2 * len(t) * special.stdtr(least[clear], -t[clear])).clip(1e-30)
    )
    return Verdict(p_value, error * np.sqrt(nominal * np.expm1(null[-rank] / (nominal - 0.5))))


def single_verdict(t: np.ndarray, error: np.ndarray, freedom: np.ndarray) -> Verdict:
    """Judge one number, which needs no correction, by Student's t."""
    p_value = 2 * special.stdtr(freedom, -np.abs(t))
    return Verdict(p_value.clip(1e-30), error * special.stdtrit(freedom, 1 - ALPHA / 2))
