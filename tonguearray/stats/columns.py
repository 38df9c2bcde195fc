"""The columns that describe each token, as numbers that a design can be worked out from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tonguearray.errors import InputError
from tonguearray.names import as_label, choose, listed, plain

_MOSTLY_NUMBERS = 5  # with one word among this many values, a column of numbers was mistyped
_MAX_LEVELS = 30


class Column(NamedTuple):
    """Each token's position among ``labels``, or -1. A number has no labels, and is NaN where missing."""

    name: str
    values: np.ndarray
    labels: list[str] | None = None

    @property
    def numeric(self) -> bool:
        return self.labels is None

    @property
    def known(self) -> np.ndarray:
        """Whether each token has a value."""
        return np.isfinite(self.values) if self.numeric else self.values >= 0

    @property
    def codes(self) -> np.ndarray:
        """Each token's category. A number is all one category."""
        return np.zeros(len(self.values), int) if self.numeric else self.values

    def take(self, index: np.ndarray) -> "Column":
        return Column(self.name, self.values[index], self.labels)


@dataclass(frozen=True, eq=False)
class Tokens:
    """What is known of each token. ``number`` is its place among all tokens, and ``order`` that in time.

    ``factors`` are the column to compare by, and then that of an interaction if there is one.
    """

    number: np.ndarray
    order: np.ndarray
    speaker: Column
    session: np.ndarray
    factors: list[Column]
    within: list[Column]
    covariates: list[Column]
    word: Column | None

    def __len__(self) -> int:
        return len(self.number)

    @property
    def by(self) -> Column:
        return self.factors[0]

    @property
    def strata(self) -> list[np.ndarray]:
        """The categories within which the levels of `by` are compared."""
        return [each.codes for each in (*self.factors[1:], *self.within)]

    @property
    def speakers(self) -> list[str]:
        """The names of those who have tokens."""
        return [(self.speaker.labels or [])[n] for n in np.flatnonzero(np.bincount(self.speaker.values))]

    def take(self, kept: np.ndarray) -> "Tokens":
        """Return the tokens that are marked."""
        index = np.flatnonzero(kept)

        def taken(each: Any) -> Any:
            return (
                [*map(taken, each)] if isinstance(each, list) else None if each is None else each.take(index)
            )

        return self if kept.all() else Tokens(*map(taken, vars(self).values()))


def as_categories(column: Column) -> Column:
    """Take a column's numbers as the names of categories."""
    if not column.numeric:
        return column
    known = np.unique(column.values[column.known])
    codes = np.where(column.known, known.searchsorted(column.values), -1)
    return Column(column.name, codes, [*map(as_label, known.tolist())])


def as_number(column: Column) -> np.ndarray:
    """Take a column as numbers. Two categories, such as the sexes, become 0 and 1."""
    if column.labels and len(column.labels) > 2:
        _refuse_mistyped(column)
        raise InputError(
            f"adjust_for takes numbers, but {column.name} holds {listed(column.labels)}. To balance "
            "categories, give the column as within."
        )
    return np.where(column.known, column.values, np.nan)


def as_factor(column: Column, levels: Sequence[object] | None = None) -> Column:
    """Keep the levels to compare, in their order. More than two numbers stay numbers, unless named."""
    if levels is None and column.numeric and len(np.unique(column.values[column.known])) > 2:
        return column
    name, codes, labels = as_categories(column)
    assert labels is not None
    if levels is None:
        names = [labels[n] for n in np.unique(codes[codes >= 0])]
        _refuse_mistyped(Column(name, codes, names))
    else:
        given = [levels] if isinstance(levels, str) else levels
        names = [choose(as_label(each), labels, f"{name} level") for each in given]
    if len(set(names)) < max(len(names), 2):
        raise InputError(
            f"A contrast needs two different levels of {name}, but got: {listed(names) or 'none'}."
        )
    if len(names) > _MAX_LEVELS:
        raise InputError(f"{name} has {len(names):,} levels. Name at most {_MAX_LEVELS} of them to compare.")
    positions = [names.index(label) if label in names else -1 for label in labels]
    return Column(name, np.array([*positions, -1])[codes], names)


def _refuse_mistyped(column: Column) -> None:
    labels = column.labels or []
    words = [label for label in labels if not label.lstrip("+-").replace(".", "", 1).isdigit()]
    if words and len(labels) >= _MOSTLY_NUMBERS * len(words):
        raise InputError(
            f"{column.name} holds numbers, but also {listed(words)}. Mend that in your table to get a slope, "
            "or name the levels to compare."
        )


def about_spelling(column: Column, used: Sequence[str] | None = None) -> list[str]:
    """Say which of the labels that are ``used`` differ from another only in letter case or spaces."""
    spellings: dict[str, list[int]] = {}
    for code, label in enumerate(labels := column.labels or []):
        spellings.setdefault(plain(label).casefold(), []).append(code)
    counts = np.bincount(column.codes + 1, minlength=len(labels) + 1)[1:]
    return [
        f"{column.name} has {' and '.join(f'{labels[n]!r} ({counts[n]:,} tokens)' for n in alike)}, which "
        "differ only in letter case or spaces, and count as different. If they are one, mend your table."
        for alike in spellings.values()
        if len(alike) > 1 and counts[alike].all() and (used is None or {labels[n] for n in alike} & {*used})
    ][:3]
