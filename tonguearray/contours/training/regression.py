"""Equation 2: one ridge regression a point, over the frames that have it, and its cross-validation.

Each point's weights W minimise ``Σ weight |y - Wᵀφ(x)|² + λ tr(WᵀΦ(μ)W)``, where Φ(μ) holds the Gaussians at
their own centres (Farhadloo and Carreira-Perpiñán, "Learning and adaptation of a tongue shape model with
missing data"). The normal equations are solved by Cholesky factorisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv

from tonguearray.contours.model.network import Network, gaussians, whitener
from tonguearray.tasks import Task, compute, task

PENALTIES = [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]
_SCORED_POINTS = 5  # when points differ in their gaps, so many stand for the rest in the search


@dataclass(frozen=True)
class Equations:
    """The sums of equation 2, which add up over frames. The points of one ``group`` share a Gram matrix."""

    group: np.ndarray  # (point)
    grams: np.ndarray  # (group, feature, feature)
    moments: np.ndarray  # (feature, point, space)

    @classmethod
    def of(cls, design: np.ndarray, target: np.ndarray, weight: np.ndarray, group: np.ndarray) -> "Equations":
        root = np.sqrt(weight)[:, None]
        design, grams = design * root, np.empty((group.max() + 1, design.shape[1], design.shape[1]))
        whole = design.T @ design
        for number, point in enumerate(np.unique(group, return_index=True)[1]):
            absent = np.isnan(target[:, point, 0])
            mostly_seen = 2 * absent.sum() < len(absent)  # then it is cheaper to take the absent frames away
            rows = design[absent if mostly_seen else ~absent]
            grams[number] = whole - rows.T @ rows if mostly_seen else rows.T @ rows
        return cls(group, grams, np.tensordot(design, np.nan_to_num(target) * root[..., None], (0, 0)))

    def __add__(self, other: "Equations") -> "Equations":
        return Equations(self.group, self.grams + other.grams, self.moments + other.moments)

    def __sub__(self, other: "Equations") -> "Equations":
        return Equations(self.group, self.grams - other.grams, self.moments - other.moments)


def same_gaps(target: np.ndarray) -> np.ndarray:
    """Number the points so that those which the same frames have get the same number."""
    groups: dict[bytes, int] = {}
    return np.array([groups.setdefault(gaps.tobytes(), len(groups)) for gaps in np.isnan(target[..., 0]).T])


class Basis:
    """A bias, the Gaussians of one width and, except in the paper's method, a ``linear`` term.

    ``turn`` recombines the Gaussians so that the paper's penalty is a plain ridge.
    """

    def __init__(self, centres: np.ndarray, width: float, linear: bool = True) -> None:
        self.centres, self.width, self.linear, self.turn = centres, width, linear, whitener(centres, width)

    def design(self, inputs: np.ndarray) -> np.ndarray:
        radial = gaussians(inputs, self.centres, self.width) @ self.turn
        return np.column_stack([np.ones(len(inputs)), inputs * self.linear, radial])

    def each_term(self, bias: float, linear: float, radial: float) -> np.ndarray:
        """Return, for each column of the design, the value of its term."""
        return np.repeat([bias, linear, radial], [1, self.centres.shape[1], self.turn.shape[1]])

    def solve(self, equations: Equations, penalty: float) -> np.ndarray:
        """Return weights ``(feature, point, space)``. The penalty spares the bias, and most of the linear."""
        weights = np.empty(equations.moments.shape)
        for number, gram in enumerate(equations.grams):
            matrix = gram + np.diag(self.each_term(1e-9, 0.01 * penalty + 1 / max(gram[0, 0], 1), penalty))
            own = equations.group == number
            moments = equations.moments[:, own].reshape(len(gram), -1)
            _, solution, failed = dposv(matrix.T, moments, lower=True)  # SciPy's `solve` checks take longer
            solution = np.linalg.lstsq(matrix, moments)[0] if failed else solution
            weights[:, own] = solution.reshape(len(gram), own.sum(), -1)
        return weights

    def network(self, like: Network, weights: np.ndarray) -> Network:
        """Return the network that has the inputs of another, and these weights on the design's columns."""
        plain, radial = np.split(weights.reshape(len(weights), -1), [1 + self.centres.shape[1]])
        width, weights = np.full(len(self.centres), self.width), np.vstack([plain, self.turn @ radial])
        return replace(like, centres=self.centres, width=width, weights=weights)


@dataclass(frozen=True)
class Rows:
    """A regression's data. ``target`` may hold inferred values too; only ``traced`` ones are ever scored."""

    inputs: np.ndarray
    target: np.ndarray
    traced: np.ndarray
    weight: np.ndarray

    def at(self, points: np.ndarray) -> "Rows":
        return replace(self, target=self.target[:, points], traced=self.traced[:, points])


class Problem:
    """The regression on one basis. Its sums are made once, and each fold subtracts those of its frames."""

    def __init__(self, basis: Basis, rows: Rows) -> None:
        self.basis, self.rows, self.design = basis, rows, basis.design(rows.inputs)
        self.equations = Equations.of(self.design, rows.target, rows.weight, same_gaps(rows.target))

    def held_out(self, test: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
        """One fold's residuals ``(penalty, frame, point, space)`` on the ``test`` frames."""
        design, target = self.design[test], self.rows.target[test]
        rest = self.equations - Equations.of(design, target, self.rows.weight[test], self.equations.group)
        predicted = [np.tensordot(design, self.basis.solve(rest, penalty), 1) for penalty in penalties]
        return np.where(self.rows.traced[test, :, None], target, np.nan) - predicted

    def fold_error(self, test: np.ndarray) -> np.ndarray:
        """The weighted sum of held-out distances, for each of ``PENALTIES``."""
        residual = self.held_out(test, PENALTIES)
        return np.nansum(np.sqrt(np.einsum("...i,...i", residual, residual)), axis=2) @ self.rows.weight[test]


def cross_validate(bases: Sequence[Task], rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """Mean held-out distance ``(width, penalty)``. Each fold of each basis is a task."""
    if same_gaps(rows.target).max() >= _SCORED_POINTS:
        seen = rows.traced.sum(axis=0).cumsum()
        rows = rows.at(np.searchsorted(seen, (np.arange(_SCORED_POINTS) + 0.5) / _SCORED_POINTS * seen[-1]))
    problems = [task(Problem, basis, rows) for basis in bases]
    tasks = [task(Problem.fold_error, problem, test) for problem in problems for test in folds]
    errors = np.reshape(compute(tasks, label="Cross-validating"), (len(bases), len(folds), -1)).sum(axis=1)
    return errors / max((rows.weight @ rows.traced).sum(), 1e-9)
