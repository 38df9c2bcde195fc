"""Equation 2: one ridge regression a point, over the frames that have it, and its cross-validation."""

from dataclasses import dataclass

import dask
import numpy as np
from scipy.linalg.lapack import dposv

from tonguearray.contours.network import gaussians, whitener
from tonguearray.tasks import compute

PENALTIES = 10.0 ** np.arange(-4, 2)
_SCORED_POINTS = 5  # when points differ in their gaps, so many stand for the rest in the search


@dataclass(frozen=True)
class Basis:
    """The features of one width, turned so that the paper's penalty is a ridge on them."""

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
        """The bias is free. The linear term nearly is, but for points that few frames have."""
        slack = 0.01 * penalty + 1 / max(gram[0, 0], 1)
        ridge = np.repeat([1e-9, slack, penalty], [1, self.linear, self.turn.shape[1]])
        matrix = gram.copy()
        matrix.flat[:: len(matrix) + 1] += ridge
        _, solution, failed = dposv(matrix.T, moment, lower=True, overwrite_a=True)  # no copy, no checks
        return np.linalg.lstsq(gram + np.diag(ridge), moment, rcond=None)[0] if failed else solution

    def network_weights(self, grams: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
        """From the sums of ``statistics`` to weights on a network's features."""
        solved = np.hstack([self.solve(*pair, penalty) for pair in zip(grams, moments, strict=True)])
        unused = np.zeros((self.centres.shape[1] - self.linear, solved.shape[1]))
        return np.vstack([solved[: 1 + self.linear], unused, self.turn @ solved[1 + self.linear :]])


def same_gaps(target: np.ndarray) -> list[np.ndarray]:
    """The points, grouped by the frames that have them. A group shares one matrix."""
    groups: dict[bytes, list[int]] = {}
    for point, column in enumerate(np.isnan(target[..., 0]).T):
        groups.setdefault(column.tobytes(), []).append(point)
    return [np.array(points) for points in groups.values()]


def normal_equations(
    design: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each group of points: the points, the Gram matrix of their frames, and the right-hand sides."""
    root = np.sqrt(weight)[:, None]
    design = design * root
    whole = design.T @ design
    moment = np.tensordot(design, np.nan_to_num(target) * root[..., None], (0, 0))
    equations = []
    for points in same_gaps(target):
        absent = np.isnan(target[:, points[0], 0])
        mostly_seen = absent.mean() < 0.5  # then it is cheaper to take the absent frames away
        rows = design[absent if mostly_seen else ~absent]
        gram = whole - rows.T @ rows if mostly_seen else rows.T @ rows
        equations.append((points, gram, moment[:, points].reshape(len(whole), -1)))
    return equations


def statistics(design: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gram matrix and right-hand sides for each point. Those of blocks of frames add up."""
    size, (_, count, space) = design.shape[1], target.shape
    grams, moments = np.empty((count, size, size)), np.empty((count, size, space))
    for points, gram, moment in normal_equations(design, target, weight):
        grams[points], moments[points] = gram, moment.reshape(size, -1, space).swapaxes(0, 1)
    return grams, moments


def held_out(
    basis: Basis,
    design: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    test: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray:
    """One fold's residuals ``(frame, point, penalty, space)`` on the ``test`` frames."""
    residual = np.repeat(target[test][:, :, None], len(penalties), axis=2)
    for points, gram, moment in normal_equations(design[~test], target[~test], weight[~test]):
        predicted = design[test] @ np.hstack([basis.solve(gram, moment, penalty) for penalty in penalties])
        residual[:, points] -= predicted.reshape(len(residual), len(penalties), len(points), -1).swapaxes(
            1, 2
        )
    return residual


def cross_validate(
    bases: list, inputs: np.ndarray, target: np.ndarray, weight: np.ndarray, folds: list[np.ndarray]
) -> np.ndarray:
    """Mean held-out distance ``(width, penalty)``. Each fold of each (delayed) basis is a task."""
    if len(same_gaps(target)) > _SCORED_POINTS:
        seen = np.isfinite(target[..., 0]).sum(axis=0).cumsum()
        target = target[
            :, np.searchsorted(seen, (np.arange(_SCORED_POINTS) + 0.5) / _SCORED_POINTS * seen[-1])
        ]
    shared = [dask.delayed(array, pure=False) for array in (inputs, target, weight)]
    tasks = []
    for basis in bases:
        design = basis.design(shared[0])
        tasks += [dask.delayed(_fold_error)(basis, design, *shared[1:], test) for test in folds]
    errors = np.reshape(compute(tasks, label="Cross-validating"), (len(bases), len(folds), -1)).sum(axis=1)
    return errors / max((weight @ np.isfinite(target[..., 0])).sum(), 1e-9)


def _fold_error(
    basis: Basis, design: np.ndarray, target: np.ndarray, weight: np.ndarray, test: np.ndarray
) -> np.ndarray:
    residual = held_out(basis, design, target, weight, test, PENALTIES)
    return weight[test] @ np.nansum(np.sqrt(np.einsum("...i,...i", residual, residual)), axis=1)
