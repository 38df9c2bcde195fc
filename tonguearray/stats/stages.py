"""A design as two regressions: one within each unit, and one across the units.

Tokens that the columns describe alike are first averaged into a *cell*. A factor has two or more levels,
which for a number are its lowest and highest value. A *condition* is a level of each of a stage's factors,
and all that is estimated is a weighted sum of the conditions' means.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tonguearray.errors import InputError
from tonguearray.names import listed
from tonguearray.stats.columns import Column, combinations, distinct, is_steady, means_by, one_of_each
from tonguearray.stats.design import SPEAKER_VARIANCE, Design
from tonguearray.stats.regression import Fit, Model, inverse, sums

_ADVICE = {
    "speakers": "To compare one speaker's sessions, name that speaker in a column speaker. To set one "
    "person's MRI against a norm, use `atlas compare`.",
    "tokens": "The frames of one recording are one token. If each is a repetition of its own, say so in "
    'a column named repetition: in Python, data.assign_coords(repetition=data["frame"]).',
}


class Estimand(NamedTuple):
    """Weights on the conditions ``within`` units and ``across`` them, and the model across units.

    Where there are no gaps, these units are ``able`` to give their own estimate, and have these ``shares``.
    """

    within: np.ndarray
    across: np.ndarray
    model: Model
    able: np.ndarray
    shares: np.ndarray


class Words(NamedTuple):
    """Each cell's ``word``, its ``saying`` (that word in one set of one unit), and a model of the words.

    Words are ``numbered`` if the slope is on a number of theirs, such as their frequency.
    """

    word: np.ndarray
    saying: np.ndarray
    model: Model
    numbered: bool


@dataclass(frozen=True, eq=False)
class Stages:
    """Each token's ``cell``, the ``model`` of the cells within units, and what is to be estimated.

    ``tested`` holds the differences, and then those at each level of an interaction: two families, each
    with its own correction and its ``pairs``' names. ``means`` are the levels'. ``mixes`` serve
    where some means lack a word or a vowel that others have.
    ``shared`` are the cells' values of the covariates that are fitted across units.
    """

    design: Design
    cell: np.ndarray
    model: Model
    words: Words | None
    mixes: tuple[np.ndarray, np.ndarray] | None
    shared: list[np.ndarray]
    levels: list[list[str]]
    pairs: list[list[str]]
    tested: list[list[Estimand]]
    means: list[Estimand]

    def fit(self, counts: np.ndarray) -> Fit:
        """Fit within units, given each cell's number of tokens. Where words vary, they count alike."""
        if self.words:
            counts = counts * inverse(sums(counts, self.words.saying))[self.words.saying]
        return Fit(self.model, counts)


def set_up(design: Design, *, with_means: bool = True) -> Stages:
    """Make the models of a design, or refuse it if they cannot answer its question."""
    unit, inner = design.unit, design.inner
    factors = [
        each._replace(values=means_by(each.values, unit)[unit]) if each.numeric and not own else each
        for each, own in zip(design.tokens.factors, inner, strict=True)
    ]
    levels = [f.labels or [f"{end:g}" for end in (f.values.min(), f.values.max())] for f in factors]
    names, differences = zip(*map(_differences, factors, levels), strict=True)
    typical = np.eye(len(levels[-1]))
    if factors[1:] and (other := factors[1]).numeric:  # the difference is given one SD each side of its mean
        ends = other.values.mean() + other.values.std() * np.array([-1, 1])
        levels[1], shares = [f"{end:.4g}" for end in ends], (ends - other.values.min()) / np.ptp(other.values)
        typical = np.column_stack([1 - shares, shares])
    factors = [f._replace(values=_scaled(f.values - f.values.min())) if f.numeric else f for f in factors]
    numbers = [_scaled(each.values - each.values.mean()) for each in design.tokens.covariates]
    stages = _within_units(design, factors, numbers, levels)
    estimand = partial(
        _estimand,
        design,
        stages.fit(np.bincount(stages.cell)[:, None] * 1.0),
        *_across_units(design, factors, numbers),
        stages.shared,
    )

    tested = [[*map(estimand, itertools.product(*differences))]]
    if factors[1:]:
        tested.append([*map(estimand, itertools.product(differences[0], typical))])
    evenly = [np.full(len(each), 1 / len(each)) for each in levels[1:]]
    means = [estimand([level, *evenly], tested=False) for level in np.eye(len(levels[0])) if with_means]
    if not (used := np.any([each.able for each in tested[0]], axis=0)).all():
        unable = listed(design.tokens.take(~used[unit]).speakers)
        unable = f"{(~used).sum():,} {design.units}" if design.alone else unable
        design.notes.append(f"Left out, as their tokens cannot show this difference: {unable}.")
    pairs = [[", ".join(each) for each in itertools.product(*names)], names[0]]
    return replace(stages, pairs=pairs, tested=tested, means=means)


def _within_units(
    design: Design, factors: list[Column], numbers: list[np.ndarray], levels: list[list[str]]
) -> Stages:
    """Sort the tokens into cells, and model those."""
    tokens, unit, inner = design.tokens, design.unit, [*itertools.compress(factors, design.inner)]
    strata = [each for each in design.strata if not is_steady(each, unit)]
    family = combinations(unit, *strata, *(each.codes for each in inner[design.paired :]))
    is_own = [design.paired and _slope_is_inner(x, unit, family, factors[0]) for x in numbers]
    own, word = [*itertools.compress(numbers, is_own)], None
    cell = combinations(family, tokens.session, *(each.values for each in inner), *numbers)
    if tokens.word and design.new_words and design.units != "words":
        word = combinations(tokens.word.values)
        cell = combinations(cell, word)
    model = _model(one_of_each(cell), unit, family, inner, [x - means_by(x, unit)[unit] for x in own])
    shared = [means_by(x, cell) for x, done in zip(numbers, is_own, strict=True) if not done]
    stages = Stages(design, cell, model, None, None, shared, levels, [], [], [])
    return replace(stages, words=_words(stages, word, factors, own), mixes=_mixes(stages, word))


def _across_units(
    design: Design, factors: list[Column], numbers: list[np.ndarray]
) -> tuple[Model, list[np.ndarray]]:
    """Model the units. If their own differences are compared, also return their means of the covariates."""
    unit, outer = design.unit, [each for each, inner in zip(factors, design.inner, strict=True) if not inner]
    _check_groups(design, outer, one := one_of_each(unit))
    strata = [] if design.paired else [each for each in design.strata if is_steady(each, unit)]
    family = combinations(0 * unit, *strata, *(each.codes for each in outer[not design.paired :]))
    means = [means_by(x, unit) for x in numbers if outer and any(design.inner)]
    return _model(one, 0 * unit, family, outer, []), means


def _estimand(
    design: Design,
    cells: Fit,
    model: Model,
    means: list[np.ndarray],
    shared: list[np.ndarray],
    weights: Sequence[np.ndarray],
    *,
    tested: bool = True,
) -> Estimand:
    """Turn weights on each factor's levels into weights on each stage's conditions.

    What is estimated in each unit is also taken of the ``shared`` covariates, and then adjusted for that.
    """
    sides: dict[bool, np.ndarray] = {True: np.ones(1), False: np.ones(1)}
    for each, inner in zip(weights, design.inner, strict=True):
        sides[inner] = np.outer(sides[inner], each).ravel()
    within, across = sides.values()
    shares, able = cells.weights(within)
    own = [sums(shares[:, 0] * x, cells.model.owner) for x in shared]
    fit = Fit(_with_covariates(model, [*means, *own]), able * 1.0)
    shares, known = fit.weights(across)
    if tested:
        _check_estimable(design, fit, known=bool(known.all()))
    return Estimand(within, across, fit.model, able[:, 0], shares[:, 0])


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (np.ptp(values) or 1)


def _differences(factor: Column, levels: list[str]) -> tuple[list[str], list[np.ndarray]]:
    """Name each pair of levels, and give its weights. Those of a number give its slope."""
    pairs = list(itertools.combinations(range(len(levels)), 2))
    each = np.eye(len(levels)) / (np.ptp(factor.values) if factor.numeric else 1)
    return [f"{levels[b]} - {levels[a]}" for a, b in pairs], [each[b] - each[a] for a, b in pairs]


def _slope_is_inner(x: np.ndarray, unit: np.ndarray, family: np.ndarray, by: Column) -> bool:
    """Tell whether each unit's own tokens show a covariate's slope better than the units' differences do."""
    sets = combinations(family, by.codes)
    one = one_of_each(combinations(sets, x))
    means = means_by(x, sets)[sets]
    within = np.median(np.bincount(unit[one], (x - means)[one] ** 2))
    between = means - means_by(means, family)[family]
    return bool(SPEAKER_VARIANCE * within > max(between.var(), 1e-10))


def _model(
    rows: np.ndarray,
    owner: np.ndarray,
    family: np.ndarray,
    factors: list[Column],
    numbers: Sequence[np.ndarray],
) -> Model:
    """Make the model of the tokens at ``rows``, with a mean for each condition and slopes on numbers."""
    category, categories, basis = np.zeros(len(rows), int), np.zeros(1, int), np.ones((len(rows), 1))
    slopes = any(each.numeric for each in factors)
    for each in factors:
        values, size = each.values[rows], len(each.labels or "-")
        category = category * size + each.codes[rows]
        categories = np.add.outer(categories * size, [0, 0] if each.numeric else range(size)).ravel()
        if slopes:
            shares = np.column_stack([1 - values, values]) if each.numeric else np.eye(size)[values]
            basis = (basis[:, :, None] * shares[:, None]).reshape(len(rows), -1)
    terms = len(categories) if slopes else 0
    model = Model(
        owner[rows], category, family[rows], basis[:, :terms], categories, np.eye(len(categories), terms)
    )
    return _with_covariates(model, [x[rows] for x in numbers])


def _with_covariates(model: Model, columns: Sequence[np.ndarray]) -> Model:
    """Add covariates, which every condition is estimated at 0 of."""
    if not len(columns):
        return model
    points = np.pad(model.points, ((0, 0), (0, len(columns))))
    return replace(model, covariates=np.column_stack([model.covariates, *columns]), points=points)


def _words(
    stages: Stages, word: np.ndarray | None, factors: list[Column], numbers: list[np.ndarray]
) -> Words | None:
    """Model the words by whatever is the same throughout each. Those of each level are a source apart."""
    if word is None:
        return None
    lasting = [each for each in factors if is_steady(each.values, word)]
    family = combinations(0 * word, *(each for each in stages.design.strata if is_steady(each, word)))
    numbers = [x for x in numbers if is_steady(x, word)]
    model = _model(
        one_of_each(word), 0 * word, combinations(family, *(f.codes for f in lasting)), lasting, numbers
    )
    own = word[one_of_each(stages.cell)]
    return Words(
        own,
        combinations(stages.model.sets, own),
        model,
        factors[0].numeric and is_steady(factors[0].values, word),
    )


def _mixes(stages: Stages, word: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Return what each cell is averaged into, and its kind, whose own effect is to be taken out first."""
    design, model, one = stages.design, stages.model, one_of_each(stages.cell)
    by, others = design.tokens.by, [each.codes for each in design.tokens.factors[1:]]
    kinds = [] if design.paired else [each for each in design.strata if not is_steady(each, design.unit)]
    if word is not None:  # a word that some level lacks cannot be told from the level's own effect
        own = combinations(word, *others)
        kinds.append((word + 1) * (distinct(by.codes, own) > by.codes.max())[own])
    if model.covariates.size or not any(each.any() for each in kinds):
        return None
    averaged = model.sets if design.paired else combinations(model.owner, model.category)
    return averaged, combinations(*others, *kinds)[one]


def _check_groups(design: Design, outer: list[Column], one: np.ndarray) -> None:
    units = design.units
    for name, values, labels in outer:
        if labels and (sizes := np.bincount(values[one], minlength=len(labels))).min() < 2:
            few = f"only one {units[:-1]}" if sizes.min() else f"no {units}"
            raise InputError(
                f"{name} {labels[sizes.argmin()]!r} has {few}, so its effect cannot be told from how {units} "
                f"differ anyway. Each group needs at least two {units}. {_ADVICE.get(units, '')}".strip()
            )


def _check_estimable(design: Design, fit: Fit, *, known: bool) -> None:
    tokens = design.tokens
    what = " by ".join(each.name for each in tokens.factors)
    if not known:
        others = " and ".join(each.name for each in (*tokens.covariates, *tokens.within))
        raise InputError(
            f"The effect of {what} cannot be told"
            + (f" apart from that of {others}." if others else ":")
            + f" Each comparison needs {design.units} with all of its levels. Name fewer levels or columns."
        )
    if (fit.weight - fit.leverage()).sum() < 0.5:
        raise InputError(
            f"Too few {design.units} ({int(fit.weight.sum())}) show the effect of {what} to test it."
        )
