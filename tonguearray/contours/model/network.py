"""The mapping f from landmarks to a contour: a bias, a linear term and Gaussian basis functions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri


@dataclass(frozen=True)
class Network:
    """``f(x) = [1, u, φ(u)] @ weights`` with ``u = (x - origin) @ metric``; x and f(x) are flat rows.

    An adaptation's landmark maps fold into ``origin`` and ``metric`` and its contour maps into ``weights``,
    so an adapted model is a network like any other. A linear model has no centres.
    """

    origin: np.ndarray
    metric: np.ndarray
    centres: np.ndarray
    width: np.ndarray  # one a centre
    weights: np.ndarray

    def inputs(self, landmarks: np.ndarray) -> np.ndarray:
        return (landmarks - self.origin) @ self.metric

    def __call__(self, landmarks: np.ndarray) -> np.ndarray:
        inputs = self.inputs(landmarks)
        bias, linear, radial = np.split(self.weights, [1, 1 + len(self.origin)])
        return gaussians(inputs, self.centres, self.width) @ radial + (inputs @ linear + bias)

    def between(self, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> "Network":
        """Return the network that computes ``f(x @ a + b) @ c + d``. This is how an adaptation is stored."""
        weights = self.weights @ c
        weights[0] += d
        origin = np.linalg.lstsq(a.T, self.origin - b, rcond=None)[0]
        return replace(self, origin=origin, metric=a @ self.metric, weights=weights)

    def backpropagate(self, landmarks: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Convert a gradient with respect to the contour into one with respect to the landmarks."""
        inputs = self.inputs(landmarks)
        _, linear, radial = np.split(gradient @ self.weights.T, [1, 1 + len(self.origin)], axis=1)
        radial = radial * gaussians(inputs, self.centres, self.width) / self.width**2
        return (linear + radial @ self.centres - radial.sum(axis=1, keepdims=True) * inputs) @ self.metric.T


def squared_distances(rows: np.ndarray, centres: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the squared distance from each row to each centre, times that centre's ``factor``."""
    left = np.column_stack([rows, (rows**2).sum(axis=1), np.ones(len(rows))])
    right = np.column_stack([-2 * centres, np.ones(len(centres)), (centres**2).sum(axis=1)])
    return left @ (right.T * factor)


def gaussians(inputs: np.ndarray, centres: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    values = squared_distances(inputs, centres, -0.5 / width**2)
    return np.exp(np.maximum(values, -60, out=values), out=values)  # denormal numbers are very slow


def whitener(centres: np.ndarray, width: float) -> np.ndarray:
    """The inverse Cholesky factor of ``Φ(μ)``. After it, the paper's penalty ``λ Φ(μ)`` is a plain ridge.

    Pivoting drops the centres that the others already span, which wide Gaussians have many of.
    """
    if len(centres) == 0:
        return np.empty((0, 0))
    factor, pivots, rank, _ = dpstrf(gaussians(centres, centres, width), tol=1e-7)
    turn = np.zeros((len(centres), rank))
    turn[pivots[:rank] - 1] = np.triu(dtrtri(factor[:rank, :rank])[0])
    return turn


def k_means(rows: np.ndarray, count: int) -> np.ndarray:
    """Find at most ``count`` cluster centres, by a few steps of k-means from a fixed random start."""
    if count == 0:
        return rows[:0]
    distinct = np.unique(rows, axis=0)
    centres = distinct[np.random.default_rng(0).permutation(len(distinct))[:count]]
    for _ in range(5):
        nearest = squared_distances(rows, centres).argmin(axis=1)
        members = np.bincount(nearest)
        sums = np.stack([np.bincount(nearest, column) for column in rows.T], axis=1)
        centres = sums[members > 0] / members[members > 0, None]
    return centres
