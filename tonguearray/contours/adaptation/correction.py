"""The default adaptation: a pose, an offset for each point, and a Gaussian-process correction.

The correction's linear term contains every small change of the paper's local affine maps. Its prior, like
the errors, is smooth along the contour, so a point that a frame lacks is informed by its neighbours.
The result is the posterior mean: it minimises the errors' Mahalanobis norm plus the correction's prior norm
(Rasmussen and Williams, "Gaussian Processes for Machine Learning", chapters 2 and 5).
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tonguearray.contours.core.geometry import columns, flat_matrix, regress, similarity, smooth_covariance
from tonguearray.contours.model.conditioning import condition
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.contours.model.network import Network, k_means
from tonguearray.contours.training.regression import Basis, Equations
from tonguearray.curves import mean_shape
from tonguearray.linear import conjugate_gradients

_WIDTH, _CENTRES = 0.8, 100
_OFFSET = 15.0  # prior variance of a point's offset, in units of the error's


class Strengths(NamedTuple):
    """Prior variances of the correction's terms, in units of the error's; and the weight of the reference.

    ``trust`` is the share of the first guess that comes from the reference's own network. The rest comes
    from a linear mapping, which has less of that speaker's habits.
    """

    linear: float = 0.4
    radial: float = 1.5
    trust: float = 0.3


class Correction:
    """One speaker's ``(frame, point, space)`` contours, set against a reference model in its own frame."""

    def __init__(self, reference: ContourModel, contour: np.ndarray) -> None:
        self.reference, given = reference, reference.given
        self.pose = similarity(mean_shape(contour), reference.mean)
        self.offset, self.contour = _centred(reference, self.pose(contour))
        landmarks, network = self.contour.reshape(len(contour), -1)[:, given], reference.network
        inputs = network.inputs(landmarks)
        self.basis = Basis(k_means(inputs, _CENTRES if len(network.centres) else 0), _WIDTH)
        self.design = self.basis.design(inputs)
        self.plain = _plain_weights(reference)
        self.means = np.stack([self.design[:, : len(self.plain)] @ self.plain, network(landmarks)])
        self.others = np.delete(np.arange(len(reference.mean)), reference.landmarks)
        self.error = error_shape(reference)

    def _residual(self, trust: float) -> np.ndarray:
        prior = (1 - trust) * self.means[0] + trust * self.means[1]
        return (self.contour - prior.reshape(self.contour.shape))[:, self.others]

    def strengths(self) -> Strengths:
        """Estimate the strengths: their posterior mean, under each point's own marginal likelihood.

        Neighbouring points say much the same, so the whole contour counts as two independent coordinates.
        """
        usual, trusts = Strengths(), np.linspace(0, 1, 4)
        scale = np.diag(self.error).reshape(self.reference.mean.shape)[self.others].sum(axis=1, keepdims=True)
        residual = np.concatenate([self._residual(trust) / np.sqrt(scale) for trust in trusts], axis=2)
        residual = residual[:, :: -(-len(self.others) // 24)]  # closer points would add only time
        seen = np.isfinite(residual[..., 0]).sum()
        if seen == 0:
            return usual
        sums = Equations.of(self.design, residual, np.ones(len(residual)), np.arange(residual.shape[1]))
        moments = sums.moments.swapaxes(0, 1)
        squares, trials = np.nansum(residual**2, axis=(0, 1)), []
        for linear, radial in product(np.linspace(-3, 3, 5), repeat=2):
            prior = self.basis.each_term(_OFFSET, usual.linear * 2**linear, usual.radial * 2**radial)
            precision = sums.grams + np.diag(1 / prior)
            left = squares - (moments * np.linalg.solve(precision, moments)).sum(axis=(0, 1))
            volume = (np.linalg.slogdet(precision)[1] + np.log(prior).sum()).sum()
            misfits = seen * np.log(left.reshape(len(trusts), -1).sum(axis=1).clip(1e-12)) + volume
            costs = misfits / residual.shape[1] + (linear**2 + radial**2) / 4 + 2 * trusts
            trials += [(cost, linear, radial, trust) for cost, trust in zip(costs, trusts, strict=True)]
        table = np.array(trials)
        posterior = np.exp(table[:, 0].min() - table[:, 0])
        linear, radial, trust = np.average(table[:, 1:], axis=0, weights=posterior).tolist()
        return Strengths(usual.linear * 2**linear, usual.radial * 2**radial, trust)

    def network(self, strengths: Strengths) -> Network:
        """Return the corrected network, which works in the new speaker's own coordinates."""
        reference, old = self.reference, self.reference.network
        free = columns(self.others, reference.mean.shape[1])
        error, offset = self.error[np.ix_(free, free)], _OFFSET * _smooth_error(reference)[np.ix_(free, free)]
        design = self.design[:, 1:]
        prior = self.basis.each_term(_OFFSET, strengths.linear, strengths.radial)[1:, None]
        residual = self._residual(strengths.trust).reshape(len(design), -1)
        dual = _solve((design @ (prior * design.T)), error, offset, residual)

        learnt, linear = np.zeros((self.design.shape[1], reference.mean.size)), len(self.plain)
        learnt[:, free] = np.vstack([dual.sum(axis=0) @ offset, prior * (design.T @ dual @ error)])
        learnt[:linear] += (1 - strengths.trust) * self.plain
        new = self.basis.network(old, learnt)
        weights = np.vstack([strengths.trust * old.weights, new.weights[linear:]])
        weights[:linear] += new.weights[:linear]
        centres, width = np.vstack([old.centres, new.centres]), np.append(old.width, new.width)
        network = replace(old, centres=centres, width=width, weights=weights)
        shift = np.tile(self.pose.shift, len(reference.mean)) - self.offset
        inward = flat_matrix(self.pose, len(reference.landmarks))
        outward = np.linalg.inv(flat_matrix(self.pose, len(reference.mean)))
        return network.between(inward, shift[reference.given], outward, -shift @ outward)


def error_shape(reference: ContourModel) -> np.ndarray:
    """Return how errors covary along the contour: the mean of the reference's pattern and a smooth one."""
    own = _unit(regress(reference.covariance, reference.given)[1])
    rough = 1e-3 * np.isin(np.arange(len(own)), reference.given, invert=True)
    return (own + _smooth_error(reference)) / 2 + np.diag(rough)


def _smooth_error(reference: ContourModel) -> np.ndarray:
    return _unit(regress(smooth_covariance(reference.mean), reference.given)[1])


def _unit(covariance: np.ndarray) -> np.ndarray:
    return covariance / np.diag(covariance).mean()


def _centred(reference: ContourModel, contour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the speaker's offset from the reference, and the contours without it, landmarks filled in."""
    given, mean, smooth = reference.given, reference.mean.ravel(), smooth_covariance(reference.mean)
    values = contour.reshape(len(contour), -1) - mean
    count = np.isfinite(values).sum(axis=0)

    def smoothed_mean(rows: np.ndarray) -> np.ndarray:
        doubt = np.diag(0.02 / (count + 1e-9))
        return smooth @ np.linalg.solve(smooth + doubt, np.nan_to_num(mean_shape(rows)))

    loose = reference.covariance + 0.3 * np.diag(reference.covariance).mean() * smooth
    values[:, given] = condition(values, smoothed_mean(values), loose).filled[:, given]
    movement = (values[:, given] - values[:, given].mean(axis=0)) @ regress(reference.covariance, given)[0]
    offset = smoothed_mean(values - movement)
    offset[given] = values[:, given].mean(axis=0)
    return offset, (values - offset + mean).reshape(contour.shape)


def _plain_weights(reference: ContourModel) -> np.ndarray:
    """Bias and linear weights half-way between the reference's linear regression and smooth interpolation."""
    network, mean, given = reference.network, reference.mean.ravel(), reference.given
    slopes = sum(regress(c, given)[0] for c in (reference.covariance, smooth_covariance(reference.mean))) / 2
    bias = mean + (network.origin - mean[given]) @ slopes
    return np.vstack([bias, np.linalg.solve(network.metric, slopes)])


def _solve(kernel: np.ndarray, error: np.ndarray, offset: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Solve ``((kernel + I) ⊗ error + 11ᵀ ⊗ offset) dual = residual`` over the present values.

    Conjugate gradients need only products of the small factors. Each frame's own block preconditions.
    """
    present = np.isfinite(residual)
    inverses = np.linalg.inv(np.where(present[:, :, None] & present[:, None], error, np.eye(len(error))))

    def product_with(dual: np.ndarray) -> np.ndarray:
        return ((kernel @ dual + dual) @ error + dual.sum(axis=0) @ offset) * present

    def precondition(rows: np.ndarray) -> np.ndarray:
        return (inverses @ rows[..., None])[..., 0]

    return conjugate_gradients(product_with, np.nan_to_num(residual), precondition, iterations=2000)
