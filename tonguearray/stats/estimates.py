"""A difference at each place, and the sources of its variance: the units of each group, and the words.

Each unit's own estimate is fitted across units, with a variance for each group as in Welch's test. What
speakers share by saying the same words is not in their scatter. It is estimated as in two-way clustering
(Cameron, Gelbach and Miller, "Robust inference with multiway clustering"): the words' scatter, less the part
of it that is each speaker's own.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tonguearray.stats.columns import combinations, one_of_each
from tonguearray.stats.regression import Fit, Model, Patterns, inverse, sums
from tonguearray.stats.stages import Estimand, Stages, Words

_ENOUGH_UNITS = 20  # a place that has this many is tested, though it may lack most of a large cohort
_ROUNDS, _SETTLED = 100, 1e-7  # of backfitting
_NOTHING = 1e-9
_ROUNDING = 1e-6  # of the values' size


class Sources(NamedTuple):
    """The rows of a ``model``, with a source of variance for each of its categories.

    ``rows`` are residuals, scaled so that each source's sum of squares is its ``variance`` times its
    degrees of ``freedom``. ``seen`` and ``freedom`` are for each pattern of gaps, the others for each place.
    ``shares`` are the rows' weights in the estimate, up to a factor for each source. Rows are
    ``signed`` if each is one unit's own error, which could as well have had the other sign.
    """

    model: Model
    rows: np.ndarray
    variance: np.ndarray
    seen: np.ndarray
    freedom: np.ndarray
    shares: np.ndarray
    signed: bool = False


class Estimate(NamedTuple):
    """A ``difference``, each unit's ``own`` estimate, and the difference as each unit alone ``shows`` it.

    ``freedom`` is Satterthwaite's. The ``nominal`` degrees of freedom, and the ``least`` of any source, are
    for each pattern of gaps. A ``testable`` place has enough units, and ``varies`` if any shows a difference.
    """

    difference: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray
    own: np.ndarray
    shows: np.ndarray
    sources: list[Sources]
    nominal: np.ndarray
    least: np.ndarray
    testable: np.ndarray
    varies: np.ndarray


class Cells:
    """The ``(cell, place)`` means of a block of places, fitted within units. Some are ``wanted`` tested."""

    def __init__(self, stages: Stages, means: np.ndarray, counts: np.ndarray, wanted: Any = True) -> None:
        gaps = np.isnan(means)
        counts = np.where(gaps, 0.0, counts)
        one, self.pattern = _patterns(counts)
        self.at: Patterns = self.pattern if len(one) > 1 else slice(None)
        self.stages, self.fit = stages, stages.fit(counts[:, one])
        values = np.where(gaps, 0.0, means)
        size = np.abs(values).max(axis=0)
        self.rounding = _ROUNDING * np.maximum(size, _ROUNDING * size.max())  # zero, too, may be off
        self.wanted = np.ravel(wanted)
        self.even = self._evened(values, self.at)
        self.shared = [self._evened(np.outer(x, np.ones(len(one))), slice(None)) for x in stages.shared]

    def _evened(self, values: np.ndarray, at: Patterns) -> np.ndarray:
        mixes = self.stages.mixes
        return values - _mix_effects(values, self.fit.weight, at, *mixes) if mixes else values

    def mean(self, estimand: Estimand) -> tuple[np.ndarray, np.ndarray]:
        """Return an estimate without its variance, and each unit's own."""
        _, able, own, _, shares, known = self._fitted(estimand)
        mean = np.where(known[0, self.at], (shares[:, self.at] * own).sum(axis=0), np.nan)
        return mean, np.where(able[:, self.at], own, np.nan)

    def estimate(self, estimand: Estimand) -> Estimate:
        """Return an estimate with its variance."""
        at, model = self.at, estimand.model
        weights, able, own, across, shares, known = self._fitted(estimand)
        difference = np.where(known[0, at], (shares[:, at] * own).sum(axis=0), np.nan)
        group, groups = model.category, model.sizes[1]
        # A group's residuals enter with the sign of its mean, which matters where pairs share a group.
        signs = np.sign(estimand.across[one_of_each(model.categories)])
        sign = (signs + (signs == 0))[group]
        left = across.residuals(own, at) * sign[:, None]
        scale = sums(shares**2, group, groups)
        scale *= scale > _NOTHING * scale.max(axis=0)
        freedom = sums(across.weight - across.leverage(), group, groups).round(6) * (scale > 0)
        rows = left * np.sqrt(scale)[group][:, at]
        variance = sums(rows**2, group, groups) * inverse(freedom)[:, at]
        signed = not model.covariates.size
        sources = [Sources(model, rows, variance, across.weight > 0, freedom, estimand.shares * sign, signed)]
        counts, sizes = sums(across.weight, group, groups), np.bincount(group, minlength=groups)[:, None]
        enough = (counts >= np.clip(sizes / 2, np.minimum(sizes, 3), _ENOUGH_UNITS)) & (freedom > 0.5)
        testable = known[0] & (enough | (scale == 0)).all(axis=0)
        nominal = _satterthwaite(scale, freedom).clip(1)
        if self.stages.words:
            sources = self._with_words(sources[0], self.stages.words, weights, across, shares)
            testable &= sources[1].freedom.any(axis=0)
        parts = np.concatenate([each.variance for each in sources])
        freedom = np.concatenate([each.freedom for each in sources])
        found = _satterthwaite(parts, freedom[:, at])
        counted = ((across.weight > 0) & (signs != 0)[group, None])[:, at]
        rounding = self.rounding * np.abs(estimand.within).max() * np.abs(estimand.across).max()
        variance, testable = parts.sum(axis=0), testable[self.pattern] & self.wanted
        return Estimate(
            difference,
            np.maximum(variance, (rounding / 100) ** 2),  # so that t is finite where all units agree exactly
            np.where(found > 0, found, nominal[at]),
            np.where(able[:, at], own, np.nan),
            np.where(counted, difference + left, np.nan),
            sources,
            nominal,
            np.where(freedom > 0, freedom, np.inf).min(axis=0),
            testable,
            testable & (np.maximum(np.abs(difference), np.sqrt(variance)) > rounding),
        )

    def _fitted(
        self, estimand: Estimand
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Fit, np.ndarray, np.ndarray]:
        weights, able = self.fit.weights(estimand.within)
        own = sums(weights[:, self.at] * self.even, self.stages.model.owner, len(able))
        across = Fit(
            estimand.model, able * 1.0, [sums(weights * x, self.stages.model.owner) for x in self.shared]
        )
        return weights, able, own, across, *across.weights(estimand.across)

    @cached_property
    def _left(self) -> np.ndarray:
        return self.fit.residuals(self.even, self.at)

    def _with_words(
        self, units: Sources, words: Words, weights: np.ndarray, across: Fit, shares: np.ndarray
    ) -> list[Sources]:
        """Add the variance that comes from having chosen these words, and not others."""
        at, one = self.at, one_of_each(words.saying)
        word, unit = words.word[one], self.stages.model.owner[one]
        if words.numbered:  # a word far from the mean number weighs more, but tells no more of the scatter
            sets = self.stages.model.sets
            size = sums(sums(weights, words.saying) ** 2, sets[one]) * inverse(sums(self.fit.weight, sets))
            weights = self.fit.weight * np.sqrt(size)[sets]
        # A residual is smaller than its error, by the root of what its own fit leaves free.
        free = 1 - self.fit.leverage(words.saying)
        growth = np.sqrt(inverse(free * (free > _NOTHING)))
        parts = sums(weights[:, at] * self._left, words.saying) * growth[:, at]
        # A word that is alone in its set shows no scatter, and is taken to vary as the others do.
        counts = (sums(np.abs(weights), words.saying) * shares[unit]) ** 2
        everything = (counts.sum(axis=0) * inverse((counts * (growth > 0)).sum(axis=0)))[at]

        fit, level = Fit(words.model, (sums(counts * growth, word) > 0) * 1.0), words.model.category
        freedom = sums(fit.weight - fit.leverage(), level, words.model.sizes[1]).round(6)
        freedom *= freedom > 0.5
        scores = sums(parts * shares[unit][:, at], word) * (freedom > 0)[level][:, at]
        variance = sums(scores**2, level, len(freedom))
        both = np.minimum(_counted_twice(parts, word, unit, across, shares, at), variance.sum(axis=0))
        # What both have counted is in the total once. Where the words are the fewer, it is no
        # surer than their scatter, so half of it counts as theirs.
        fewer = freedom.sum(axis=0) < units.freedom.sum(axis=0)
        moved = np.minimum(both * everything, units.variance.sum(axis=0)) * fewer[at] / 2
        kept = 1 - moved * inverse(units.variance.sum(axis=0))
        shrink = everything + (moved - both * everything) * inverse(variance.sum(axis=0))
        shrink = shrink.clip(0)  # against rounding
        rows = scores * np.sqrt(shrink * freedom[level][:, at])
        return [
            units._replace(rows=units.rows * np.sqrt(kept), variance=units.variance * kept),
            Sources(words.model, rows, variance * shrink, fit.weight > 0, freedom, np.ones(len(rows))),
        ]


def _counted_twice(
    parts: np.ndarray, word: np.ndarray, unit: np.ndarray, across: Fit, shares: np.ndarray, at: Patterns
) -> np.ndarray:
    """Return the variance that each word's ``parts`` have among the units, with 0 where it is unsaid."""
    model, pair = across.model, combinations(unit, word)
    word, unit = word[one_of_each(pair)], unit[one_of_each(pair)]
    parts, sets = sums(parts, pair) * (across.weight > 0)[unit][:, at], model.sets[unit]
    sizes, together = sums(across.weight, model.sets), combinations(sets, word)
    free = sums(np.maximum(sizes - 1, 0), model.category[model.members], model.sizes[1])
    factor = (sums(shares**2, model.category, len(free)) * inverse(free))[model.category[unit]]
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
