"""A difference at each place, and the sources of its variance: the units of each group, and the words.

Each unit's own estimate is fitted across units, with a variance for each group as in Welch's test. What
speakers share by saying the same words is not in their scatter. It is estimated as in two-way clustering
(Cameron, Gelbach and Miller, "Robust inference with multiway clustering"): the words' scatter, less the part
of it that is each speaker's own.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tonguearray.stats.groups import combinations, inverse, one_of_each, sums
from tonguearray.stats.regression import Fit, Patterns
from tonguearray.stats.stages import Estimand, Stages, Weights, Words

_ENOUGH_UNITS = 20  # a place that has this many is tested, though it may lack most of a large cohort
_ROUNDS, _SETTLED = 100, 1e-7  # of backfitting
_ALIKE = 2  # degrees of freedom. A level with this many takes half of its words' variance from all levels
_NOTHING = 1e-9
_ROUNDING = 1e-6  # of the values' size


class Sources(NamedTuple):
    """The rows of a model, as it is fitted ``whole``, with a source of variance for each of its categories.

    ``rows`` are residuals, scaled so that each source's sum of squares is its ``variance`` times its
    degrees of ``freedom``. ``seen`` and ``freedom`` are for each pattern of gaps, the others for each place.
    ``shares`` are the rows' weights in the estimate, up to a factor for each source.
    """

    whole: Fit
    rows: np.ndarray
    variance: np.ndarray
    seen: np.ndarray
    freedom: np.ndarray
    shares: np.ndarray


class Estimate(NamedTuple):
    """A ``difference``, each unit's ``own`` estimate, and the difference as each unit alone ``shows`` it.

    A place with too few units has no ``se``, and one that has it ``varies`` if any shows a difference.
    ``df`` is Satterthwaite's. The ``nominal`` degrees of freedom follow from the design and the place's
    ``pattern`` of gaps alone, as do the ``least`` of any source. However the units and words had fallen, the
    variance would have been no less than ``lowest``.
    """

    difference: np.ndarray
    se: np.ndarray
    df: np.ndarray
    nominal: np.ndarray
    least: np.ndarray
    lowest: np.ndarray
    varies: np.ndarray
    pattern: np.ndarray
    own: np.ndarray
    shows: np.ndarray
    sources: list[Sources]


class Cells:
    """The ``(cell, place)`` means of a block of places, fitted within units. Some are ``wanted`` tested."""

    def __init__(self, stages: Stages, means: np.ndarray, counts: np.ndarray, wanted: Any = True) -> None:
        gaps = np.isnan(means)
        counts = np.where(gaps, 0.0, counts)
        one, self.pattern = _patterns(counts)
        self.at: Patterns = self.pattern if len(one) > 1 else slice(None)
        self.stages, self.wanted, self.fit = stages, wanted, stages.fit(counts[:, one])
        values = np.where(gaps, 0.0, means)
        size = np.abs(values).max(axis=0)
        self.rounding = _ROUNDING * np.maximum(size, _ROUNDING * size.max())  # zero, too, may be off
        self.even = self._evened(values, self.at)
        self.shared = [self._evened(x * np.ones(len(one)), slice(None)) for x in stages.shared]

    def _evened(self, values: np.ndarray, at: Patterns) -> np.ndarray:
        mixes = self.stages.mixes
        return values - _mix_effects(values, self.fit.weight, at, *mixes) if mixes else values

    def mean(self, estimand: Estimand) -> tuple[np.ndarray, np.ndarray, Weights]:
        """Return an estimate without its variance, each unit's own, and the weights that gave them."""
        weights, at = self.stages.weights(estimand, self.fit, self.shared), self.at
        own = sums(weights.cells[:, at] * self.even, self.stages.model.owner)
        mean = np.where(weights.known[at], (weights.shares[:, at] * own).sum(axis=0), np.nan)
        return mean, np.where(weights.able[:, at], own, np.nan), weights

    def estimate(self, estimand: Estimand, whole: Weights) -> Estimate:
        """Return an estimate with its variance, given its weights where there are no gaps."""
        at, (difference, own, weights) = self.at, self.mean(estimand)
        within, between = (self.stages.conditions(estimand, inner=side) for side in (True, False))
        across, model = weights.across, weights.across.model
        group, groups, seen = model.category, model.sizes[1], across.weight > 0
        # A group's residuals enter with the sign of its (last) mean, as pairs may share a group.
        signs = np.sign(between[::-1][one_of_each(model.categories[::-1])])[group]
        sign = signs + (signs == 0)
        left = across.residuals(np.where(seen[:, at], own, 0), at) * sign[:, None]
        scale = sums(weights.shares**2, group, groups)
        scale *= scale > _NOTHING * scale.max(axis=0)
        freedom, rows = across.freedom * (scale > 0), left * np.sqrt(scale)[group][:, at]
        variance = sums(rows**2, group, groups) * inverse(freedom)[:, at]
        sources = [Sources(whole.across, rows, variance, seen, freedom, whole.shares[:, 0] * sign)]
        counts, sizes = sums(seen, group, groups), np.bincount(group, minlength=groups)[:, None]
        enough = (counts >= np.clip(sizes / 2, np.minimum(sizes, 3), _ENOUGH_UNITS)) & (freedom > 0.5)
        testable = weights.known & (enough | (scale == 0)).all(axis=0)
        nominal, lowest = _satterthwaite(scale, freedom).clip(1)[self.pattern], np.zeros(len(difference))
        if self.stages.words:
            sources, lowest = self._with_words(sources[0], self.stages.words, weights)
            testable &= sources[1].freedom.any(axis=0)
        parts = np.concatenate([each.variance for each in sources])
        freedom = np.concatenate([each.freedom for each in sources])
        df, testable = _satterthwaite(parts, freedom[:, at]), testable[self.pattern] & self.wanted
        se, rounding = np.sqrt(parts.sum(axis=0)), self.rounding * abs(within).max() * abs(between).max()
        return Estimate(
            difference,
            np.where(testable, np.maximum(se, rounding / 100), np.nan),  # t is finite if all agree exactly
            np.where(testable, np.where(df > 0, df, nominal), np.nan),
            nominal,
            np.where(freedom > 0, freedom, np.inf).min(axis=0)[self.pattern],
            lowest,
            testable & (np.maximum(np.abs(difference), se) > rounding),
            self.pattern,
            own,
            np.where((seen & (signs != 0)[:, None])[:, at], difference + left, np.nan),
            sources,
        )

    @cached_property
    def _left(self) -> np.ndarray:
        return self.fit.residuals(self.even, self.at)

    def _with_words(self, units: Sources, words: Words, weights: Weights) -> tuple[list[Sources], np.ndarray]:
        """Add the variance that comes from having chosen these words, and return the lowest variance too."""
        at, one, cells = self.at, one_of_each(words.saying), weights.cells
        word, unit = words.word[one], self.stages.model.owner[one]
        if words.numbered:  # a word far from the mean number weighs more, but tells no more of the scatter
            sets = self.stages.model.sets
            size = sums(sums(cells, words.saying) ** 2, sets[one]) * inverse(sums(self.fit.weight, sets))
            cells = self.fit.weight * np.sqrt(size)[sets]
        # A residual is smaller than its error, by the root of what its own fit leaves free.
        free = 1 - self.fit.leverage(words.saying)
        growth = np.sqrt(inverse(free * (free > _NOTHING)))
        parts = sums(cells[:, at] * self._left, words.saying) * growth[:, at]
        # A word that is alone in its set shows no scatter, and is taken to vary as the others do.
        counts = (sums(np.abs(cells), words.saying) * weights.shares[unit]) ** 2
        everything = (counts.sum(axis=0) * inverse((counts * (growth > 0)).sum(axis=0)))[at]

        fit = Fit(words.all.model, (sums(counts * growth, word) > 0) * 1.0)
        freedom, level = fit.freedom * (fit.freedom > 0.5), fit.model.category
        scores = sums(parts * weights.shares[unit][:, at], word)
        # A level's few words tell little of their scatter, so its variance is moderated by that of all words
        # (Smyth, "Linear models and empirical Bayes methods for assessing differential expression").
        plain = sums(sums(np.sqrt(counts), word) ** 2, level, len(freedom)) * (freedom > 0)
        own = plain * freedom / (freedom + _ALIKE)
        scale = own + (plain - own).sum(axis=0) * freedom * inverse(freedom.sum(axis=0))
        variance = sums(scores**2, level, len(freedom)) * (scale * inverse(plain))[:, at]
        # Units and words both count the noise. It is in the total once, as unsure as the scatter of the fewer
        # of them. As in a mixed model, neither adds less than nothing to it, so it is the lowest variance.
        noise = _counted_twice(parts, word, unit, weights, at).clip(0) * everything
        fewer = (freedom.sum(axis=0) < units.freedom.sum(axis=0))[at]
        by_units, by_words = units.variance.sum(axis=0), variance.sum(axis=0)
        kept = ((by_units - noise).clip(0) + noise * ~fewer) * inverse(by_units)
        variance *= ((by_words * everything - noise).clip(0) + noise * fewer) * inverse(by_words)
        rows = fit.residuals(scores, at)
        rows *= np.sqrt(variance * freedom[:, at] * inverse(sums(rows**2, level, len(freedom))))[level]
        of_units = units._replace(rows=units.rows * np.sqrt(kept), variance=units.variance * kept)
        of_words = Sources(words.all, rows, variance, fit.weight > 0, freedom, np.ones(len(rows)))
        return [of_units, of_words], noise


def _counted_twice(
    parts: np.ndarray, word: np.ndarray, unit: np.ndarray, weights: Weights, at: Patterns
) -> np.ndarray:
    """Return the variance that each word's ``parts`` have among the units, with 0 where it is unsaid."""
    model, seen, pair = weights.across.model, weights.across.weight, combinations(unit, word)
    word, unit = word[one_of_each(pair)], unit[one_of_each(pair)]
    parts, sets = sums(parts, pair) * seen[unit][:, at], model.sets[unit]
    sizes, together = sums(seen, model.sets), combinations(sets, word)
    free = sums(np.maximum(sizes - 1, 0), model.category[one_of_each(model.sets)])
    factor = (sums(weights.shares**2, model.category) * inverse(free))[model.category[unit]]
    common = sums(parts, together) ** 2 * (factor * inverse(sizes)[sets])[one_of_each(together)][:, at]
    return (parts**2 * factor[:, at]).sum(axis=0) - common.sum(axis=0)


def _satterthwaite(variances: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    shares = variances * inverse(variances.sum(axis=0))
    return inverse((shares**2 * inverse(freedom)).sum(axis=0))


def _patterns(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a place for each different pattern of gaps, and each place's pattern."""
    if (counts == counts[:, :1]).all():
        return np.zeros(1, int), np.zeros(counts.shape[1], int)
    keys = sums(counts * np.random.default_rng(0).random((len(counts), 1)), np.zeros(len(counts), int))[0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _mix_effects(
    values: np.ndarray, weight: np.ndarray, at: Patterns, unit: np.ndarray, kind: np.ndarray
) -> np.ndarray:
    """Return the effect of each cell's kind, such as its vowel, if some units lack some kinds.

    It minimises Σ (y - unit's mean - kind's effect)² by backfitting, with each unit's kinds counting alike.
    """
    pair = combinations(unit, kind)
    totals, one = sums(weight, pair), one_of_each(pair)
    means, seen = sums(values * weight[:, at], pair) * inverse(totals)[:, at], (totals > 0) * 1.0
    by_unit, by_kind = ((seen * inverse(sums(seen, each))[each])[:, at] for each in (unit[one], kind[one]))
    effects, size = np.zeros((kind.max() + 1, values.shape[1])), np.abs(means).max(axis=0)
    for _ in range(_ROUNDS):
        own = sums(by_unit * (means - effects[kind[one]]), unit[one])
        before, effects = effects, sums(by_kind * (means - own[unit[one]]), kind[one])
        if (np.abs(effects - before) <= _SETTLED * size).all():
            break
    return (effects - effects.sum(axis=0) * inverse((sums(seen, kind[one]) > 0).sum(axis=0) * 1.0)[at])[kind]
