"""Weighted least squares for many owners and patterns of gaps at once.

For each owner it minimises Σ w (y - mean of the row's set - x·β)². The sets' means are swept out, so only
the slopes β need a solve (Frisch, Waugh and Lovell). Every estimate is returned as weights on the rows, from
which its variance follows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tonguearray.stats.groups import combinations, inverse, one_of_each, sums

_SINGULAR = 1e-10  # an eigenvalue of covariates that are scaled to about 1

Patterns = np.ndarray | slice  # each place's pattern of gaps, or a slice if there is only one


@dataclass(frozen=True, eq=False)
class Model:
    """Each row's ``owner``, ``category`` and ``family``, and terms that are ``(row,)`` or ``(row, pattern)``.

    A family is a stratum of an owner, and a set is its rows of one category. A family counts only where all
    of its sets have data. Each *condition* that can be estimated has one of the ``categories``, and lies at
    0 of the ``covariates``. If a factor is a number, each condition also has a term in ``basis``, which is 1
    there and 0 at the others.
    """

    owner: np.ndarray
    category: np.ndarray
    family: np.ndarray
    categories: np.ndarray
    basis: list[np.ndarray]
    covariates: list[np.ndarray]

    @cached_property
    def sets(self) -> np.ndarray:
        """Each row's set."""
        return combinations(self.category, self.family)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """How many owners and categories there are."""
        return int(self.owner.max()) + 1, int(self.categories.max()) + 1

    @property
    def terms(self) -> list[np.ndarray]:
        """All that has a slope."""
        return self.basis + self.covariates


class Fit:
    """A model with the rows' ``(row, pattern)`` weights, which are 0 in the gaps."""

    def __init__(self, model: Model, weight: np.ndarray) -> None:
        one, (owners, categories) = one_of_each(model.sets), model.sizes
        totals = sums(weight, model.sets)
        if not totals.all():
            whole = (sums(totals == 0, model.family[one]) == 0)[model.family]
            weight, totals = weight * whole, totals * whole[one]
        self.model, self.weight, self._in_set = model, weight, weight * inverse(totals)[model.sets]
        own = model.owner * categories + model.category
        strata = sums(totals > 0, own[one], owners * categories)
        self._lacking = strata.reshape(owners, categories, -1) == 0
        self._balanced = self._in_set * inverse(strata)[own]
        if model.terms:
            self._x = x = np.stack(np.broadcast_arrays(*(t.reshape(len(t), -1) for t in model.terms)), -1)
            self._centred = x - sums(self._in_set[..., None] * x, model.sets)[model.sets]
            weighted = self._centred * weight[..., None]
            scatter = np.stack([sums(weighted * c[..., None], model.owner) for c in self._centred.T.mT], -1)
            values, vectors = np.linalg.eigh(scatter)
            self._unseen = vectors * (values <= _SINGULAR)[..., None, :]
            solved = (vectors * inverse(values * (values > _SINGULAR))[..., None, :]) @ vectors.mT
            self._to_slopes = np.einsum("rpij,rpj->rpi", solved[model.owner], weighted)

    def weights(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' weights in a sum of the conditions' means, and which owners can estimate it."""
        model = self.model
        weights = self._balanced * np.bincount(model.categories, target)[model.category, None]
        able = ~self._lacking[:, model.categories[target != 0]].any(axis=1)
        if model.terms:
            aim = np.append(target[: len(model.basis)], np.zeros(len(model.covariates)))
            short = aim - sums(weights[..., None] * self._x, model.owner)
            weights = weights + np.einsum("rpi,rpi->rp", self._to_slopes, short[model.owner])
            unreached = np.abs(short[..., None, :] @ self._unseen).sum(axis=(-2, -1))
            able &= unreached < 1e-6 * np.abs(target).max()
        return weights * able[model.owner], able

    def residuals(self, values: np.ndarray, at: Patterns = slice(None)) -> np.ndarray:
        """Return ``(row, place)`` values less their fit, with 0 in the gaps."""
        model = self.model
        left = values - sums(self._in_set[:, at] * values, model.sets)[model.sets]
        if model.terms:
            slopes = sums(self._to_slopes[:, at] * left[..., None], model.owner)
            left -= (self._centred[:, at] * slopes[model.owner]).sum(axis=-1)
        return left * (self.weight > 0)[:, at]

    def leverage(self, groups: np.ndarray) -> np.ndarray:
        """Return the share of each group's own value in its fit, for groups that lie within one set each."""
        own = sums(self._in_set, groups)
        if not self.model.terms:
            return own
        means = sums(self._centred * self._in_set[..., None], groups) * inverse(own)[..., None]
        return own + (sums(self._to_slopes, groups) * means).sum(axis=-1)

    @cached_property
    def freedom(self) -> np.ndarray:
        """The degrees of freedom of each category's residuals, if all weights are 0 or 1."""
        free = self.weight - self.leverage(np.arange(len(self.weight)))
        return sums(free, self.model.category, self.model.sizes[1]).round(6)
