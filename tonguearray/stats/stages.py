"""A design as two regressions: one within each unit, and one across the units.

Tokens that the columns describe alike are first averaged into a *cell*. A factor has two or more levels,
which for a number are its lowest and highest value. A *condition* is a level of each of a stage's factors,
and all that is estimated is a weighted sum of the conditions' means.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tonguearray.errors import InputError
from tonguearray.names import listed
from tonguearray.stats.columns import Column
from tonguearray.stats.design import SPEAKER_VARIANCE, Design
from tonguearray.stats.groups import combinations, distinct, inverse, is_steady, means_by, one_of_each, sums
from tonguearray.stats.regression import Fit, Model

Estimand = Sequence[np.ndarray]  # a weight on each level of each factor

_ADVICE = {
    "speakers": "To compare one speaker's sessions, name that speaker in a column speaker. To set one "
    "person's MRI against a norm, use `atlas compare`.",
    "tokens": "The frames of one recording are one token. If each is a repetition of its own, say so in "
    'a column named repetition: in Python, data.assign_coords(repetition=data["frame"]).',
}


class Weights(NamedTuple):
    """An estimate as weights, for each pattern of gaps.

    The ``cells`` have them in their unit's own estimate, if it is ``able`` to give one. The units have their
    ``shares`` in the fit ``across`` them, if the estimate is ``known``.
    """

    cells: np.ndarray
    able: np.ndarray
    across: Fit
    shares: np.ndarray
    known: np.ndarray


class Words(NamedTuple):
    """Each cell's ``word``, its ``saying`` (that word in one set of one unit), and a fit of ``all`` words.

    Words are ``numbered`` if the slope is on a number of theirs, such as their frequency.
    """

    word: np.ndarray
    saying: np.ndarray
    all: Fit
    numbered: bool


class Stages:
    """The models of a design, which is refused if they cannot answer its question.

    Each token has its ``cell``. ``model`` is that of the cells within units, and ``units`` that across them,
    which is also fitted to the cells' ``shared`` covariates. ``mixes`` serve where some means lack a word or
    a vowel that others have. ``tested`` holds the differences, and then those at each level of an
    interaction, each with its weights where there are no gaps. ``labels`` names the levels and their pairs.
    """

    def __init__(self, design: Design) -> None:
        self.design, unit = design, design.unit
        factors = [
            each._replace(values=means_by(each.values, unit)[unit]) if each.numeric and not inner else each
            for each, inner in zip(design.tokens.factors, design.inner, strict=True)
        ]
        self.labels, estimands = _questions(factors)
        factors = [f._replace(values=_scaled(f.values - f.values.min())) if f.numeric else f for f in factors]
        numbers = [_scaled(each.values - each.values.mean()) for each in design.tokens.covariates]
        self._within_units(factors, numbers)
        self.units = _across_units(design, factors, numbers)
        whole = self.fit(np.bincount(self.cell)[:, None] * 1.0)
        self.tested = [(each, self.weights(each, whole, self.shared)) for each in estimands]
        _check_estimable(design, [weights for _, weights in self.tested], len(self.labels["pair"]))

    def fit(self, counts: np.ndarray) -> Fit:
        """Fit within units, given each cell's number of tokens. Where words vary, they count alike."""
        if self.words:
            counts = counts * inverse(sums(counts, self.words.saying))[self.words.saying]
        return Fit(self.model, counts)

    def conditions(self, estimand: Estimand, *, inner: bool) -> np.ndarray:
        """Turn the weights on the factors' levels into weights on one stage's conditions."""
        own = [each for each, side in zip(estimand, self.design.inner, strict=True) if side == inner]
        return np.prod([*itertools.product(*own)], axis=1)

    def weights(self, estimand: Estimand, within: Fit, shared: list[np.ndarray]) -> Weights:
        """Fit both stages. What each unit estimates is also taken of its ``shared`` covariates."""
        cells, able = within.weights(self.conditions(estimand, inner=True))
        own = [sums(cells * x, self.model.owner) for x in shared]
        across = Fit(replace(self.units, covariates=self.units.covariates + own), able * 1.0)
        shares, (known,) = across.weights(self.conditions(estimand, inner=False))
        return Weights(cells, able, across, shares, known)

    def _within_units(self, factors: list[Column], numbers: list[np.ndarray]) -> None:
        """Sort the tokens into cells, and model those."""
        design, tokens, unit = self.design, self.design.tokens, self.design.unit
        inner = [*itertools.compress(factors, design.inner)]
        strata = [each for each in design.strata if not is_steady(each, unit)]
        family = combinations(unit, *strata, *(each.codes for each in inner[design.paired :]))
        is_own = [design.paired and _slope_is_inner(x, unit, family, factors[0]) for x in numbers]
        own, word = [*itertools.compress(numbers, is_own)], None
        self.cell = combinations(family, tokens.session, *(each.values for each in inner), *numbers)
        if tokens.word and design.new_words and design.units != "words":
            word = combinations(tokens.word.values)
            self.cell = combinations(self.cell, word)
        one = one_of_each(self.cell)
        self.model = _model(one, unit, family, inner, [x - means_by(x, unit)[unit] for x in own])
        self.shared = [x[one, None] for x, done in zip(numbers, is_own, strict=True) if not done]
        self.words = None if word is None else _words(design, self.model, one, word, factors, own)
        self.mixes = _mixes(design, self.model, one, word)


def _questions(factors: list[Column]) -> tuple[dict[str, list[str]], list[Estimand]]:
    """Return the names along the result's dimensions, and the differences that are to be tested."""
    levels = [f.labels or [f"{end:g}" for end in (f.values.min(), f.values.max())] for f in factors]
    names, differences = zip(*map(_differences, factors, levels), strict=True)
    labels = {"level": levels[0], "pair": [", ".join(each) for each in itertools.product(*names)]}
    estimands: list[Estimand] = [*itertools.product(*differences)]
    for other in factors[1:]:
        typical = np.eye(len(levels[1]))
        if other.numeric:  # the difference is given one SD each side of its mean
            ends = other.values.mean() + other.values.std() * np.array([-1, 1])
            shares = (ends - other.values.min()) / np.ptp(other.values)
            levels[1], typical = [f"{end:.4g}" for end in ends], np.column_stack([1 - shares, shares])
        labels |= {"interaction_level": levels[1], "simple_pair": names[0]}
        estimands += itertools.product(differences[0], typical)
    return labels, estimands


def _differences(factor: Column, levels: list[str]) -> tuple[list[str], list[np.ndarray]]:
    """Name each pair of levels, and give its weights. Those of a number give its slope."""
    pairs = list(itertools.combinations(range(len(levels)), 2))
    each = np.eye(len(levels)) / (np.ptp(factor.values) if factor.numeric else 1)
    return [f"{levels[b]} - {levels[a]}" for a, b in pairs], [each[b] - each[a] for a, b in pairs]


def _across_units(design: Design, factors: list[Column], numbers: list[np.ndarray]) -> Model:
    """Model the units. If their own differences are compared, that is at equal means of the covariates."""
    unit, outer = design.unit, [each for each, inner in zip(factors, design.inner, strict=True) if not inner]
    one, units = one_of_each(unit), design.units
    for name, values, labels in outer:
        if labels and (sizes := np.bincount(values[one], minlength=len(labels))).min() < 2:
            few = f"only one {units[:-1]}" if sizes.min() else f"no {units}"
            raise InputError(
                f"{name} {labels[sizes.argmin()]!r} has {few}, so its effect cannot be told from how {units} "
                f"differ anyway. Each group needs at least two {units}. {_ADVICE.get(units, '')}".strip()
            )
    strata = [] if design.paired else [each for each in design.strata if is_steady(each, unit)]
    family = combinations(0 * unit, *strata, *(each.codes for each in outer[not design.paired :]))
    means = [means_by(x, unit)[unit] for x in numbers if outer and any(design.inner)]
    return _model(one, 0 * unit, family, outer, means)


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (np.ptp(values) or 1)


def _slope_is_inner(x: np.ndarray, unit: np.ndarray, family: np.ndarray, by: Column) -> bool:
    """Tell whether each unit's own tokens show a covariate's slope better than the units' differences do."""
    sets = combinations(family, by.codes)
    one = one_of_each(combinations(sets, x))
    means = means_by(x, sets)[sets]
    within = np.median(np.bincount(unit[one], (x - means)[one] ** 2))
    between = means - means_by(means, family)[family]
    return bool(SPEAKER_VARIANCE * within > max(between.var(), 1e-10))


def _model(
    rows: np.ndarray, owner: np.ndarray, family: np.ndarray, factors: list[Column], numbers: list[np.ndarray]
) -> Model:
    """Make the model of the tokens at ``rows``, with a mean for each condition and slopes on numbers."""
    category, categories = np.zeros(len(rows), int), np.zeros(1, int)
    basis = [np.ones(len(rows))] if any(each.numeric for each in factors) else []
    for each in factors:
        values, size = each.values[rows], len(each.labels or "-")
        category = category * size + each.codes[rows]
        categories = np.add.outer(categories * size, [0, 0] if each.numeric else range(size)).ravel()
        shares = [1 - values, values] if each.numeric else [values == level for level in range(size)]
        basis = [term * share for term in basis for share in shares]
    return Model(owner[rows], category, family[rows], categories, basis, [x[rows] for x in numbers])


def _words(
    design: Design,
    cells: Model,
    one: np.ndarray,
    word: np.ndarray,
    factors: list[Column],
    numbers: list[np.ndarray],
) -> Words:
    """Model the words by whatever is the same throughout each. Those of each level are a source apart."""
    lasting = [each for each in factors if is_steady(each.values, word)]
    strata = [each for each in design.strata if is_steady(each, word)]
    family = combinations(0 * word, *strata, *(each.codes for each in lasting))
    model = _model(one_of_each(word), 0 * word, family, lasting, [x for x in numbers if is_steady(x, word)])
    numbered = factors[0].numeric and is_steady(factors[0].values, word)
    fit = Fit(model, np.ones((word.max() + 1, 1)))
    return Words(word[one], combinations(cells.sets, word[one]), fit, numbered)


def _mixes(
    design: Design, cells: Model, one: np.ndarray, word: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return what each cell is averaged into, and its kind, whose own effect is to be taken out first."""
    by, others = design.tokens.by, [each.codes for each in design.tokens.factors[1:]]
    kinds = [] if design.paired else [each for each in design.strata if not is_steady(each, design.unit)]
    if word is not None:  # a word that some level lacks cannot be told from the level's own effect
        own = combinations(word, *others)
        kinds.append((word + 1) * (distinct(by.codes, own) > by.codes.max())[own])
    if cells.terms or not any(each.any() for each in kinds):
        return None
    averaged = cells.sets if design.paired else combinations(cells.owner, cells.category)
    return averaged, combinations(*others, *kinds)[one]


def _check_estimable(design: Design, tested: list[Weights], pairs: int) -> None:
    """Refuse what cannot be estimated or tested, and name the units that have no part in the ``pairs``."""
    tokens, units = design.tokens, design.units
    what = " by ".join(each.name for each in tokens.factors)
    for weights in tested:
        if not weights.known.all():
            others = " and ".join(each.name for each in (*tokens.covariates, *tokens.within))
            raise InputError(
                f"The effect of {what} cannot be told"
                + (f" apart from that of {others}." if others else ":")
                + f" Each comparison needs {units} with all of its levels. Name fewer levels or columns."
            )
        if weights.across.freedom.sum() < 0.5:
            count = int(weights.across.weight.sum())
            raise InputError(f"Too few {units} ({count}) show the effect of {what} to test it.")
    if (idle := ~np.any([each.able[:, 0] for each in tested[:pairs]], axis=0)).any():
        who = f"{idle.sum():,} {units}" if design.alone else listed(tokens.take(idle[design.unit]).speakers)
        design.notes.append(f"Left out, as their tokens cannot show this difference: {who}.")
