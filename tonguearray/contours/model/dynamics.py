"""How a contour changes from frame to frame, so that neighbouring frames help to fill a frame's gaps.

The contour is split into modes that vary independently, each of which forgets its past at its own rate
(a first-order autoregression). The rates are learnt from the frames at hand, so any model can use them.
The frames then form a Gaussian Markov random field with a block-tridiagonal precision Q, and the missing
values minimise xᵀQx given the traced ones (Rue and Held, "Gaussian Markov Random Fields").
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from tonguearray.contours.model.conditioning import condition
from tonguearray.jit import kernel

_PAIRS, _EM_STEPS = 1000, 3
_SOLVED_VALUES, _MARGIN = 2_000_000, 16  # a run of frames is solved with this many more on each side


@dataclass(frozen=True)
class Dynamics:
    """``offsets @ modes`` have unit variance, and each keeps the share ``memory`` of itself over one step.

    ``lags`` below are the steps since the frame before, and 0 where there is none.
    """

    modes: np.ndarray
    memory: np.ndarray
    longest: int = 0

    @classmethod
    def still(cls, covariance: np.ndarray) -> "Dynamics":
        """Return the dynamics of independent frames. The modes are the principal components."""
        variances, axes = np.linalg.eigh(covariance)
        return cls(axes / np.sqrt(variances), np.zeros(len(axes)))

    @classmethod
    def learn(cls, covariance: np.ndarray, offsets: np.ndarray, lags: np.ndarray) -> "Dynamics":
        """Learn from frames in time order, given as their offsets from the mean."""
        still, after = cls.still(covariance), np.flatnonzero(lags == 1)
        after = after[np.isfinite(offsets[after] - offsets[after - 1]).any(axis=1)]
        after = after[:: 1 + len(after) // _PAIRS]
        if len(after) < 2:
            return still
        # The start, which counts as a few frames, has a rate for each principal component. Medians keep
        # mistracked points out of it, and Student's t weights keep them out of the rest.
        now, before = (condition(offsets[after - lag], 0.0, covariance).filled for lag in (0, 1))
        moves, seen = np.median(np.square([now - before, now] @ still.modes), axis=1) / 0.455
        back = np.linalg.inv(still.modes)
        start = back.T * (moves / seen.clip(1e-9, 1)).clip(0.02, 2) @ back
        steps, step_covariance, weight = offsets[after] - offsets[after - 1], start, len(start)
        for _ in range(_EM_STEPS):
            whole, _, distance, doubt = condition(steps, 0.0, step_covariance)
            shares = np.minimum(1, 2 * np.isfinite(steps).sum(axis=1) / distance.clip(1e-9))
            step_covariance = (whole.T * shares @ whole + doubt + weight * start) / (len(steps) + weight)
        rates, modes = eigh(step_covariance, covariance)
        return cls(modes, (1 - rates / 2).clip(0, 0.995), int(lags.max()))

    @cached_property
    def _kept(self) -> np.ndarray:
        """For each lag and mode, the correlation of two frames."""
        lags = np.arange(self.longest + 1)[:, None]
        return self.memory**lags * (lags > 0)

    def sides(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's lag to the frame before and to the frame after."""
        lags = np.where(lags <= self.longest, lags, 0)
        return np.append(0, lags[1:]), np.append(lags[1:], 0)

    def precision(self, before: np.ndarray | int, after: np.ndarray | int) -> np.ndarray:
        """Return the precision of each mode of a frame whose neighbours, at these lags, are known."""
        gain = 1 / (1 - self._kept**2)
        return gain[before] + gain[after] - 1

    def information(self, scores: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Return each mode's precision times its conditional mean, given the frames on either side."""
        before, link = self.sides(lags)[0], self._kept / (1 - self._kept**2)
        weights, total = link[before[1:]], np.zeros(scores.shape)
        total[1:] = weights * scores[:-1]
        total[:-1] += weights * scores[1:]
        return total

    def complete(self, offsets: np.ndarray, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of every missing value, given all the values that are there."""
        own, link = (
            (self.modes * table[:, None]) @ self.modes.T
            for table in (1 / (1 - self._kept**2) - 0.5, -self._kept / (1 - self._kept**2))
        )
        filled, variance = offsets.copy(), np.zeros(offsets.shape)
        size = max(_SOLVED_VALUES // len(self.modes) ** 2, 2 * _MARGIN)
        for start in range(0, len(offsets), size):
            first = max(start - _MARGIN, 0)
            wide, inner = slice(first, start + size + _MARGIN), slice(start - first, start - first + size)
            missing = np.isnan(offsets[wide])
            if missing.any():
                known, (before, after) = np.where(missing, 0, offsets[wide]), self.sides(lags[wide])
                scores = known @ self.modes
                descent = self.information(scores, lags[wide]) - self.precision(before, after) * scores
                frame, column = (index.copy() for index in np.nonzero(missing))
                spread = np.zeros(known.shape)
                known[missing], spread[missing] = _solve(
                    frame, column, (descent @ self.modes.T)[missing], before, after, own, link
                )
                filled[start : start + size], variance[start : start + size] = known[inner], spread[inner]
        return filled, variance


@kernel
def _solve(
    frame: np.ndarray,
    column: np.ndarray,
    right_side: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    own: np.ndarray,
    link: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the missing values, each of which is tied only to its own frame's and the next frame's.

    This is a banded LDLᵀ factorisation. Takahashi's recursion then turns the band into the inverse's.
    """
    count = len(frame)
    reach, last, widest = np.empty(count, np.int64), 0, 0
    for i in range(count):
        while last < count and frame[last] <= frame[i] + (after[frame[i]] > 0):
            last += 1
        reach[i], widest = last - i, max(widest, last - i)
    band, mean, work = np.empty((count, widest)), right_side.copy(), np.empty(widest)
    for i in range(count):
        left, right = own[before[frame[i]], column[i]], own[after[frame[i]], column[i]]
        across = link[after[frame[i]], column[i]]
        for j in range(reach[i]):
            other = column[i + j]
            band[i, j] = left[other] + right[other] if frame[i + j] == frame[i] else across[other]
    for i in range(count):
        for j in range(1, reach[i]):
            weight, target, source = band[i, j] / band[i, 0], band[i + j], band[i, j:]
            for k in range(reach[i] - j):
                target[k] -= weight * source[k]
            mean[i + j] -= weight * mean[i]
            band[i, j] = weight
    for i in range(count - 1, -1, -1):
        mean[i] /= band[i, 0]
        variance = 1 / band[i, 0]
        work[: reach[i]] = 0.0
        for j in range(1, reach[i]):
            weight, inverse, source, target = band[i, j], band[i + j], band[i, j:], work[j:]
            mean[i] -= weight * mean[i + j]
            total = -inverse[0] * weight
            for k in range(reach[i] - j):
                total += inverse[k] * source[k]
                target[k] -= weight * inverse[k]
            target[0] -= total
        for j in range(1, reach[i]):
            variance -= band[i, j] * work[j]
            band[i, j] = work[j]
        band[i, 0] = variance
    return mean, band[:, 0].copy()
