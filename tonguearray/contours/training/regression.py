"""Equation 2: one ridge regression a point, over the frames that have it, and its cross-validation.

Each point's weights W minimise ``Σ weight |y - Wᵀφ(x)|² + λ tr(WᵀΦ(μ)W)``, where Φ(μ) holds the Gaussians at
their own centres (Farhadloo and Carreira-Perpiñán, "Learning and adaptation of a tongue shape model with
missing data"). The normal equations are solved by Cholesky factorisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv

from tonguearray.contours.core.inputs import shared
from tonguearray.contours.model.network import gaussians, whitener
from tonguearray.tasks import Task, compute, task

PENALTIES = [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]
_SCORED_POINTS = 5  # when points differ in their gaps, so many stand for the rest in the search

Equations = list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # points, their Gram matrix, right-hand sides


@dataclass(frozen=True)
class Basis:
    """The Gaussians of one width. ``turn`` recombines them so that the paper's penalty is a plain ridge."""

    centres: np.ndarray
    width: float
    turn: np.ndarray
    linear: int  # inputs in the linear term: all, or none as in the paper

    @classmethod
    def of(cls, centres: np.ndarray, width: float, linear: bool) -> "Basis":
        return cls(centres, width, whitener(centres, width), centres.shape[1] * linear)

    def design(self, inputs: np.ndarray) -> np.ndarray:
        radial = gaussians(inputs, self.centres, self.width) @ self.turn
        return np.column_stack([np.ones(len(inputs)), inputs[:, : self.linear], radial])

    def solve(self, gram: np.ndarray, moment: np.ndarray, penalty: float) -> np.ndarray:
        """Solve one ridge regression. The bias is not penalised, and the linear term only a little."""
        ridge = np.full(len(gram), penalty)
        ridge[0], ridge[1 : 1 + self.linear] = 1e-9, 0.01 * penalty + 1 / max(gram[0, 0], 1)
        matrix = gram + np.diag(ridge)
        _, solution, failed = dposv(matrix.T, moment, lower=True)  # SciPy's `solve` checks take longer
        return np.linalg.lstsq(matrix, moment)[0] if failed else solution

    def weights(self, equations: Equations, penalty: float) -> np.ndarray:
        """Weights ``(feature, point, space)`` on the columns of ``design``."""
        solved = [
            self.solve(gram, moment, penalty).reshape(len(gram), len(points), -1)
            for points, gram, moment in equations
        ]
        order = np.argsort(np.concatenate([points for points, *_ in equations]))
        return np.concatenate(solved, axis=1)[:, order]

    def network_weights(self, equations: Equations, penalty: float) -> np.ndarray:
        """Return the weights in the form that a ``Network`` stores."""
        solved = self.weights(equations, penalty).reshape(1 + self.linear + self.turn.shape[1], -1)
        unused = np.zeros((self.centres.shape[1] - self.linear, solved.shape[1]))
        return np.vstack([solved[: 1 + self.linear], unused, self.turn @ solved[1 + self.linear :]])


def same_gaps(target: np.ndarray) -> list[np.ndarray]:
    """The points, grouped by the frames that have them. A group shares one matrix."""
    groups: dict[bytes, list[int]] = {}
    for point, column in enumerate(np.isnan(target[..., 0]).T):
        groups.setdefault(column.tobytes(), []).append(point)
    return [np.array(points) for points in groups.values()]


def normal_equations(
    design: np.ndarray, target: np.ndarray, weight: np.ndarray, groups: list[np.ndarray] | None = None
) -> Equations:
    """The sums of equation 2 for each group of points, by default those of ``same_gaps``."""
    root = np.sqrt(weight)[:, None]
    design = design * root
    whole = design.T @ design
    moment = np.tensordot(design, np.nan_to_num(target) * root[..., None], (0, 0))
    equations = []
    for points in groups or same_gaps(target):
        absent = np.isnan(target[:, points[0], 0])
        mostly_seen = absent.mean() < 0.5  # then it is cheaper to take the absent frames away
        rows = design[absent if mostly_seen else ~absent]
        gram = whole if not absent.any() else whole - rows.T @ rows if mostly_seen else rows.T @ rows
        equations.append((points, gram, moment[:, points].reshape(len(whole), -1)))
    return equations


def statistics(design: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's Gram matrix and right-hand sides. They can be summed over blocks of frames."""
    size, (_, count, space) = design.shape[1], target.shape
    grams, moments = np.empty((count, size, size)), np.empty((count, size, space))
    for points, gram, moment in normal_equations(design, target, weight):
        grams[points], moments[points] = gram, moment.reshape(size, -1, space).swapaxes(0, 1)
    return grams, moments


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
        self.equations = normal_equations(self.design, rows.target, rows.weight)

    def held_out(self, test: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
        """One fold's residuals ``(penalty, frame, point, space)`` on the ``test`` frames."""
        design, target = self.design[test], self.rows.target[test]
        groups = [points for points, *_ in self.equations]
        own = normal_equations(design, target, self.rows.weight[test], groups)
        rest = [(a[0], a[1] - b[1], a[2] - b[2]) for a, b in zip(self.equations, own, strict=True)]
        predicted = [np.tensordot(design, self.basis.weights(rest, penalty), 1) for penalty in penalties]
        return np.where(self.rows.traced[test, :, None], target, np.nan) - predicted

    def fold_error(self, test: np.ndarray) -> np.ndarray:
        """The weighted sum of held-out distances, for each of ``PENALTIES``."""
        squares = self.held_out(test, PENALTIES) ** 2
        distance = np.sqrt(sum(np.moveaxis(squares, -1, 0)))
        return np.nansum(distance, axis=2) @ self.rows.weight[test]

    def residuals(self, folds: list[np.ndarray], penalty: float) -> np.ndarray:
        """Every frame's residual ``(frame, point, space)`` under the model that did not see its fold."""
        problem, residual = shared(self), np.empty_like(self.rows.target)
        parts = compute([task(Problem.held_out, problem, test, [penalty]) for test in folds])
        for test, part in zip(folds, parts, strict=True):
            residual[test] = part[0]
        return residual


def cross_validate(bases: Sequence[Task], rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """Mean held-out distance ``(width, penalty)``. Each fold of each basis is a task."""
    if len(same_gaps(rows.target)) > _SCORED_POINTS:
        seen = rows.traced.sum(axis=0).cumsum()
        rows = rows.at(np.searchsorted(seen, (np.arange(_SCORED_POINTS) + 0.5) / _SCORED_POINTS * seen[-1]))
    problems = [task(Problem, basis, rows) for basis in bases]
    tasks = [task(Problem.fold_error, problem, test) for problem in problems for test in folds]
    errors = np.reshape(compute(tasks, label="Cross-validating"), (len(bases), len(folds), -1)).sum(axis=1)
    return errors / max((rows.weight @ rows.traced).sum(), 1e-9)
