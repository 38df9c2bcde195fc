"""Weighted least squares for many owners and patterns of gaps at once.

For each owner it minimises Σ w (y - mean of the row's set - x·β)². The sets' means are swept out, so only
the slopes β need a solve (Frisch, Waugh and Lovell). Every estimate is returned as weights on the rows, from
which its variance follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tonguearray.stats.columns import combinations, one_of_each
from tonguearray.stats.kernels import group_sum

_SINGULAR = 1e-10  # an eigenvalue of covariates that are scaled to about 1

Patterns = np.ndarray | slice  # each place's pattern of gaps, or a slice if there is only one


@dataclass(frozen=True, eq=False)
class Model:
    """Each row's ``owner``, ``category``, ``family`` and ``(row, term)`` ``covariates``.

    A family is a stratum of an owner, and a set is its rows of one category. A family counts only where all
    of its sets have data. Each *condition* that can be estimated has one of the ``categories`` and a row of
    ``points``, its values of the covariates.
    """

    owner: np.ndarray
    category: np.ndarray
    family: np.ndarray
    covariates: np.ndarray
    categories: np.ndarray
    points: np.ndarray

    @cached_property
    def sets(self) -> np.ndarray:
        """Each row's set. Those of one category have consecutive numbers."""
        return combinations(self.category, self.family)

    @cached_property
    def members(self) -> np.ndarray:
        """A row of each set."""
        return one_of_each(self.sets)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """How many owners and categories there are."""
        return int(self.owner.max()) + 1, int(self.categories.max()) + 1


def sums(values: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """Add up the rows of each group."""
    flat = np.ascontiguousarray(values, float).reshape(len(values), -1)
    return group_sum(flat, groups, int(groups.max()) + 1 if count is None else count).reshape(
        -1, *values.shape[1:]
    )


def inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 over each value, or 0 where there is nothing to divide by."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


class Fit:
    """A model with the rows' ``(row, pattern)`` weights, which are 0 in the gaps.

    ``varying`` are ``(row, pattern)`` values that take the place of the model's last covariates.
    """

    def __init__(self, model: Model, weight: np.ndarray, varying: Sequence[np.ndarray] = ()) -> None:
        self.model, one, (owners, categories) = model, model.members, model.sizes
        totals = sums(weight, model.sets, len(one))
        if not totals.all():
            whole = (sums(totals == 0, model.family[one]) == 0)[model.family]
            weight, totals = weight * whole, totals * whole[one]
        self.weight, self._in_set = weight, weight * inverse(totals)[model.sets]
        own = model.owner * categories + model.category
        strata = sums(totals > 0, own[one], owners * categories)
        self._lacking = strata.reshape(owners, categories, -1) == 0
        self._balanced = self._in_set * inverse(strata)[own]
        self._centred = None
        if model.covariates.size:
            self._x = x = np.repeat(model.covariates[:, None], weight.shape[1] if varying else 1, axis=1)
            for term, values in enumerate(varying, -len(varying)):
                x[..., term] = values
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
        if self._centred is not None:
            short = target @ model.points - sums(weights[..., None] * self._x, model.owner)
            weights = weights + np.einsum("rpi,rpi->rp", self._to_slopes, short[model.owner])
            able &= (
                np.abs(short[..., None, :] @ self._unseen).sum(axis=(-2, -1)) < 1e-6 * np.abs(target).max()
            )
        return weights * able[model.owner], able

    def residuals(self, values: np.ndarray, at: Patterns) -> np.ndarray:
        """Return ``(row, place)`` values less their fit, with 0 in the gaps."""
        model = self.model
        left = values - sums(self._in_set[:, at] * values, model.sets, len(model.members))[model.sets]
        if self._centred is not None:
            slopes = sums(self._to_slopes[:, at] * left[..., None], model.owner)
            left -= (self._centred[:, at] * slopes[model.owner]).sum(axis=-1)
        return left * (self.weight > 0)[:, at]

    def leverage(self, groups: np.ndarray | None = None) -> np.ndarray:
        """Return the share of each row's own value in its fit, or that of each group of one set's rows."""
        gather = (lambda values: values) if groups is None else (lambda values: sums(values, groups))
        own = gather(self._in_set)
        if self._centred is None:
            return own
        means = gather(self._centred * self._in_set[..., None]) * inverse(own)[..., None]
        return own + (gather(self._to_slopes) * means).sum(axis=-1)
