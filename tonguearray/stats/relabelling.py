"""The three ways to relabel independent units, and the estimate and variance that each relabelling gives.

A unit is a speaker, or a token if there is one speaker. Values are ``(unit, place)``, with 0 in the gaps and
``seen`` saying where those are. Labels are ``(relabelling, unit)``, so every sum is a matrix product.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tonguearray.annotations.recordings import split_by
from tonguearray.stats.averages import group_mean

_LABELS_AT_A_TIME = 1 << 18
Moments = tuple[np.ndarray, np.ndarray]


class Linear(NamedTuple):
    """Without gaps, the estimate is ``weights @ x`` and its variance ``squares @ x² - share * estimate²``.

    ``squares`` is one number if it is the same for every unit and relabelling.
    """

    weights: np.ndarray
    squares: np.ndarray | float
    share: float


@dataclass(frozen=True, eq=False)
class Test(ABC):
    """The units' true ``labels``, which may be exchanged only within ``strata``."""

    labels: np.ndarray
    strata: np.ndarray

    @cached_property
    def arrangements(self) -> int:
        """How many distinct relabellings there are."""
        count = 1
        for own in split_by(self.strata, self.labels):
            count *= math.factorial(len(own)) // math.prod(map(math.factorial, Counter(own).values()))
        return count

    @property
    def mirrors(self) -> int:
        """How many relabellings always give the same statistic as the true labels."""
        return 1

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the variance."""
        return len(self.labels) - int(self.strata.max()) - 2

    def shuffled(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Random relabellings."""
        labels = np.tile(self.labels, (count, 1))
        for units in split_by(self.strata, np.arange(len(self.labels))):
            labels[:, units] = random.permuted(labels[:, units], axis=1)
        return labels

    def every(self, random: np.random.Generator) -> np.ndarray:
        """Return all relabellings, the true one first. They are drawn at random until none is missing."""
        found, count = {self.labels.tobytes(): self.labels}, self.arrangements
        while len(found) < count:
            found |= {row.tobytes(): row for row in self.shuffled(random, min(4 * count, _LABELS_AT_A_TIME))}
        return np.array([*found.values()])

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Subtract each stratum's mean from its values, since the labels cannot explain that."""
        return values - group_mean(values, self.strata)[self.strata]

    @abstractmethod
    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Centred values, NaN in the gaps, less the effect of the true labels."""

    @abstractmethod
    def moments(self, labels: np.ndarray, x: np.ndarray, squares: np.ndarray, seen: np.ndarray) -> Moments:
        """The estimate and its variance for each relabelling and place. NaN where there are too few units."""

    @abstractmethod
    def linear(self, labels: np.ndarray) -> Linear | None:
        """A quicker form of `moments` for values without gaps, if there is one."""


class Signs(Test):
    """Each speaker's own difference or slope, which could as well have had the other sign."""

    @property
    def arrangements(self) -> int:
        return 2 ** (len(self.labels) - 1)  # turning all signs changes nothing, so the first stays

    @property
    def freedom(self) -> int:
        return len(self.labels) - 1

    def shuffled(self, random: np.random.Generator, count: int) -> np.ndarray:
        signs = random.integers(2, size=(count, len(self.labels)), dtype=np.int8) * 2 - 1
        return (signs * signs[:, :1]).astype(np.float32)

    def every(self, random: np.random.Generator) -> np.ndarray:
        bits = np.arange(self.arrangements)[:, None] >> np.arange(len(self.labels))[::-1] & 1
        return (1 - 2 * bits).astype(np.float32)

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return super().centred(values)

    def moments(self, labels: np.ndarray, x: np.ndarray, squares: np.ndarray, seen: np.ndarray) -> Moments:
        return _mean_and_variance(labels.astype(x.dtype) @ x, squares.sum(axis=0), seen.sum(axis=0))

    def linear(self, labels: np.ndarray) -> Linear:
        count = len(self.labels)
        return Linear(labels / count, 1 / (count * (count - 1)), 1 / (count - 1))


@dataclass(frozen=True, eq=False)
class Groups(Test):
    """The difference between a ``pair`` of groups, each with its own variance, as in Welch's test."""

    pair: tuple[int, int]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The number of units in each ``(stratum, level)``."""
        sizes = np.zeros((self.strata.max() + 1, self.labels.max() + 1))
        np.add.at(sizes, (self.strata, self.labels), 1)
        return sizes

    @cached_property
    def _weights(self) -> np.ndarray:
        """``(unit, level)`` weights that count strata alike, and add up to a group's effective size."""
        return (len(self._sizes) / (1 / self._sizes).sum(axis=0) / self._sizes)[self.strata]

    @property
    def mirrors(self) -> int:
        return math.prod(map(math.factorial, Counter(map(tuple, self._sizes.T)).values()))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return self.centred(values - group_mean(values, self.labels)[self.labels])

    def moments(self, labels: np.ndarray, x: np.ndarray, squares: np.ndarray, seen: np.ndarray) -> Moments:
        members = [((labels == level) * self._weights[:, level]).astype(x.dtype) for level in self.pair]
        first, second = (_mean_and_variance(own @ x, own @ squares, own @ seen) for own in members)
        return second[0] - first[0], first[1] + second[1]

    def linear(self, labels: np.ndarray) -> Linear | None:
        if self._sizes.shape[1] > 2 or np.ptp(self._sizes, axis=0).any():
            return None
        sizes = self._sizes.sum(axis=0)
        squares = 1 / (sizes * (sizes - 1))
        share = (sizes[::-1] ** 2 / (sizes - 1)).sum() / sizes.sum() ** 2
        return Linear(([-1, 1] / sizes)[labels], squares[labels] if np.ptp(sizes) else squares[0], share)


class Slope(Test):
    """The slope on a number, by least squares. The labels are that number less its stratum's mean."""

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return self.centred(values - np.outer(self.labels, slope(self.labels, values, self.strata)[0]))

    def moments(self, labels: np.ndarray, x: np.ndarray, squares: np.ndarray, seen: np.ndarray) -> Moments:
        labels, count = labels.astype(x.dtype), seen.sum(axis=0)
        scatter = (labels * labels) @ seen - (labels @ seen) ** 2 / count
        estimate = labels @ x / np.where(scatter > 1e-6 * (self.labels @ self.labels), scatter, np.nan)
        freedom = count - (len(self.labels) - self.freedom)
        freedom = np.where(freedom > 0, freedom, np.nan)
        return estimate, (squares.sum(axis=0) / scatter - estimate**2) / freedom

    def linear(self, labels: np.ndarray) -> Linear:
        scatter = self.labels @ self.labels
        return Linear(labels / scatter, 1 / (scatter * self.freedom), 1 / self.freedom)


def slope(
    number: np.ndarray, values: np.ndarray, strata: np.ndarray, owners: np.ndarray | None = None
) -> np.ndarray:
    """Each owner's least-squares slope of ``(row, place)`` values on a number, within strata."""
    owners = np.zeros(len(number), int) if owners is None else owners
    offsets = np.where(np.isnan(values), np.nan, number[:, None])
    offsets -= group_mean(offsets, strata)[strata]
    scatter = group_mean(offsets**2, owners)
    along = group_mean(offsets * (values - group_mean(values, strata)[strata]), owners)
    return along / np.where(scatter > 1e-12 * number.var(), scatter, np.nan)


def _mean_and_variance(
    total: np.ndarray, squares: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    share = 1 / np.where(count > 1.001, count, np.nan)
    mean = total * share
    return mean, (squares * share - mean * mean) * (share / (1 - share))


@dataclass(frozen=True, eq=False)
class Relabellings:
    """The true labels and then others: all of them if there are at most ``most``, or else a seeded sample."""

    test: Test
    most: int
    seed: int

    @cached_property
    def count(self) -> int:
        """How many there are."""
        return min(self.test.arrangements, self.most)

    @cached_property
    def smallest_p(self) -> float:
        """The lowest p-value that they can give."""
        return max(self.test.mirrors / self.test.arrangements, 1 / self.count)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """The same relabellings in every task, at most ``size`` at a time."""
        few = self.count * len(self.test.labels) <= _LABELS_AT_A_TIME
        for labels in self._kept if few else self._drawn():
            yield from np.split(labels, range(size, len(labels), size))

    @cached_property
    def _kept(self) -> list[np.ndarray]:
        return list(self._drawn())

    def _drawn(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng(self.seed)
        if self.count == self.test.arrangements:
            yield self.test.every(random)
            return
        step = max(_LABELS_AT_A_TIME // len(self.test.labels), 128)
        for start in range(0, self.count, step):
            labels = self.test.shuffled(random, min(step, self.count - start))
            if start == 0:
                labels[0] = self.test.labels
            yield labels
