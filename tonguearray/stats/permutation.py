"""The largest t over all places under every relabelling, and the p-values and band that follow from it.

See Nichols and Holmes, "Nonparametric permutation tests for functional neuroimaging", and Winkler et al.,
"Permutation inference for the general linear model".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tonguearray.stats.relabelling import Linear, Relabellings, Test

ALPHA = 0.05
FEW = 12  # with fewer degrees of freedom than this, the variance is pooled over neighbours
_ENOUGH_UNITS = 20
_BATCH, _PLACES_AT_A_TIME = 128, 1024  # so that a batch of relabellings stays in the processor's cache
_TIE = 1 - 1e-5
_TINY = 1e-30


class Pools(NamedTuple):
    """For each tested place, the places that share in its variance, itself first.

    ``places`` are ``(member, pool)`` positions, and ``weights`` add up to 1; padding has position -1 and no
    weight. ``floor`` is added to every squared value, so that a variance near zero makes no large t.
    """

    places: np.ndarray
    weights: np.ndarray
    floor: float


def testable(values: np.ndarray) -> np.ndarray:
    """Mark the places that half the units have. Testing the others would widen the band everywhere."""
    return np.isfinite(values).sum(axis=0) >= max(2, min(len(values) / 2, _ENOUGH_UNITS))


def pools(tested: np.ndarray, axes: list[int], floor: float = 0.0) -> Pools:
    """Pool each tested place with its neighbours along ``axes``, the nearer ones with more weight."""
    numbers = np.where(tested, np.arange(tested.size).reshape(tested.shape), -1)
    members, weights = [numbers], [3.0]
    for axis in axes:
        size = tested.shape[axis]
        for step in (-2, -1, 1, 2) if size > 2 else ():
            members.append(_take(numbers, np.arange(size) + step * max(size // 16, 1), axis))
            weights.append(3 - abs(step))
    places = np.stack(members).reshape(len(members), -1)[:, tested.ravel()]
    shares = np.array(weights)[:, None] * (places >= 0)
    return Pools(places, (shares / shares.sum(axis=0)).astype(np.float32), floor)


def _take(numbers: np.ndarray, where: np.ndarray, axis: int) -> np.ndarray:
    """Positions along an axis, with -1 for those beyond its ends."""
    beyond = np.full_like(numbers.take([0], axis), -1)
    inside = (where >= 0) & (where < numbers.shape[axis])
    return np.concatenate([numbers, beyond], axis).take(np.where(inside, where, -1), axis)


def standard_error(test: Test, values: np.ndarray, pooled: Pools) -> np.ndarray:
    """The standard error at each place under the true labels. NaN where it is not tested."""
    x, squares, seen = _members(values, pooled, np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = test.moments(test.labels[None], *map(_flat, (x, squares, seen)))[1].reshape(x.shape[1:])
    errors = np.sqrt(np.maximum((np.nan_to_num(variance) * pooled.weights).sum(axis=0), _TINY))
    result = np.full(values.shape[1], np.nan)
    result[pooled.places[0]] = np.where(np.isnan(variance[0]), np.nan, errors)
    return result


def largest_t(test: Test, values: np.ndarray, pooled: Pools, relabellings: Relabellings) -> np.ndarray:
    """The largest |t| over the places, for each relabelling."""
    step = max(_PLACES_AT_A_TIME // len(pooled.places), 64)
    pieces = [
        _Piece(values, Pools(pooled.places[:, n : n + step], pooled.weights[:, n : n + step], pooled.floor))
        for n in range(0, pooled.places.shape[1], step)
    ]
    result, batch = [], _BATCH * max(_PLACES_AT_A_TIME // max(pooled.places.size, 1), 1)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for labels in relabellings.batches(batch):
            linear, largest = test.linear(labels), np.zeros(len(labels), np.float32)
            if linear:
                squares = np.asarray(linear.squares, np.float32)
                linear = Linear(np.asarray(linear.weights, np.float32), squares, float(linear.share))
            for piece in pieces:
                own = piece.quick(linear) if linear and piece.complete else piece.full(test, labels)
                np.fmax(largest, own, largest)
            result.append(largest)
    return np.sqrt(np.concatenate(result))


class _Piece:
    """A few pools' values, and their largest t² for a batch of relabellings."""

    def __init__(self, values: np.ndarray, pooled: Pools) -> None:
        x, squares, seen = _members(values, pooled, np.float32)
        self.pooled, self.complete = pooled, bool(seen.all())
        self.squares = np.einsum("ump,mp->up", squares, pooled.weights)
        # t does not depend on a pool's scale. With its squares adding up to 1, most designs need no division.
        scale = 1 / np.maximum(self.squares.sum(axis=0), _TINY)
        self.squares *= scale
        self.x = _flat(x * np.sqrt(scale))
        self.rest = _flat(squares * scale), _flat(seen)

    def full(self, test: Test, labels: np.ndarray) -> np.ndarray:
        estimate, variance = test.moments(labels, self.x, *self.rest)
        absent = np.isnan(variance)
        estimate[absent] = variance[absent] = 0
        return self._largest(np.square(estimate, estimate), self._pool(variance))

    def quick(self, linear: Linear) -> np.ndarray:
        estimate, alone = linear.weights @ self.x, len(self.pooled.places) == 1
        squares = linear.squares @ self.squares if np.ndim(linear.squares) else linear.squares
        np.square(estimate, estimate)
        if not alone:
            return self._largest(estimate, squares - linear.share * self._pool(estimate))
        # Unpooled, t² rises with estimate² / squares, so only the largest of those is needed.
        ratio = np.fmax.reduce(estimate / squares, 1) if np.ndim(squares) else estimate.max(axis=1) / squares
        return ratio / np.maximum(1 - linear.share * ratio, _TINY)

    def _pool(self, values: np.ndarray) -> np.ndarray:
        weights = self.pooled.weights
        return np.einsum("bmp,mp->bp", values.reshape(-1, *weights.shape), weights)

    def _largest(self, squared: np.ndarray, variance: np.ndarray) -> np.ndarray:
        squared = squared.reshape(-1, *self.pooled.weights.shape)[:, 0]
        return (squared / np.maximum(variance, _TINY)).max(axis=1)


def _members(values: np.ndarray, pooled: Pools, dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ``(unit, member, pool)`` values and their squares with 0 in the gaps, and 1 where they are seen."""
    x: np.ndarray = values.take(pooled.places, axis=1).astype(dtype, copy=False)
    x[:, pooled.places < 0] = 0
    gaps = np.isnan(x)
    x[gaps] = 0
    seen: np.ndarray = (~gaps).astype(dtype)
    return x, x * x + pooled.floor * seen, seen


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


class Verdict(NamedTuple):
    """The p-value of any difference, that of each place, and the band's half width in standard errors."""

    overall_p: float
    p_value: np.ndarray
    width: float


def verdict(
    t: np.ndarray, null: np.ndarray, relabellings: Relabellings, without_effect: Callable[[], np.ndarray]
) -> Verdict:
    """Judge each |t| against the largest ones under relabelling. The band leaves out 0 just where p ≤ 0.05.

    A true effect distorts the relabelled values, and a band taken from them would miss the truth too often.
    So once there is an effect, places are judged against ``without_effect()``: the residuals relabelled.
    """
    largest = float(np.nanmax(t))
    null = np.sort(np.append(null[1:], largest))  # the first relabelling is the true one
    overall = max(float(_share_above(null, np.array(largest))), relabellings.smallest_p)
    if relabellings.smallest_p > ALPHA:  # too few units for any 95% band by relabelling
        from scipy.special import stdtrit

        width = float(stdtrit(relabellings.test.freedom, 1 - ALPHA / 2 / max((t > 0).sum(), 1)))
    else:
        if overall <= ALPHA and largest > _width(residual := np.sort(without_effect())):
            null = residual
        width = _width(null)
    p_value = np.where(np.isnan(t), np.nan, np.maximum(_share_above(null, t), overall))
    return Verdict(overall, p_value, width)


def _share_above(null: np.ndarray, t: np.ndarray) -> np.ndarray:
    return (len(null) - null.searchsorted(t * _TIE)) / len(null)


def _width(null: np.ndarray) -> float:
    return float(null[-1 - math.floor(ALPHA * len(null))]) / _TIE
