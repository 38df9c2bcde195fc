"""The distribution of whole contours, which completes a contour from whichever points it has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tonguearray.contours.core.gaps import bridged, mean_shape
from tonguearray.contours.core.geometry import resolution, smooth_covariance
from tonguearray.contours.model.blending import blend
from tonguearray.contours.model.conditioning import condition, pattern_order
from tonguearray.contours.model.network import k_means, squared_distances
from tonguearray.curves import mean_curve

_ROWS = 256  # frames at a time, so that their products with every component stay in the cache
_COMPONENTS, _FRAMES_A_COMPONENT = 16, 50
_EM_FRAMES, _EM_STEPS = 2000, 10


@dataclass(frozen=True)
class Mixture:
    """Student-t components over flat contours."""

    share: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def single(cls, mean: np.ndarray, covariance: np.ndarray) -> "Mixture":
        return cls(np.ones(1), mean[None], covariance[None])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the overall mean, and the tables of the components that `blend` needs."""
        centre, precisions = self.share @ self.means, np.linalg.inv(self.scatters)
        offsets = self.means - centre
        scores = np.log(self.share) - np.linalg.slogdet(self.scatters)[1] / 2
        by_value = precisions.transpose(1, 2, 0).copy()
        products = np.vstack([by_value, -np.einsum("cij,cj->ic", precisions, offsets)[None]])
        return centre, offsets.T.copy(), by_value, products.reshape(len(products), -1), scores

    def complete(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each row, given the values that it has."""
        centre, offsets, precisions, products, scores = self._tables
        filled, variance = np.array(values, dtype=float), np.zeros(values.shape)
        order = pattern_order(values)
        order = order[np.isnan(values).any(axis=1)[order]]
        for start in range(0, len(order), _ROWS):
            rows = order[start : start + _ROWS]
            shifted = values[rows] - centre
            known = np.column_stack([np.where(np.isnan(shifted), 0, shifted), np.ones(len(rows))])
            gradient = (known @ products).reshape(len(rows), *offsets.shape)
            moves, variance[rows] = blend(shifted, gradient, offsets, precisions, scores)
            filled[rows] = np.where(np.isnan(shifted), centre + moves, values[rows])
        return filled, variance


def moments(contour: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and covariance of ``(frame, point, space)`` contours with gaps, by expectation-maximisation.

    It raises the Gaussian likelihood of the values that are present (Little and Rubin, "Statistical Analysis
    with Missing Data"). One frame's worth of smooth variation is added as a prior, so that points never
    seen together still covary.
    """
    # A seldom-seen point is seen in odd frames, so its plain mean would put a kink in the contour.
    steps, counts = mean_curve(contour), np.isfinite(contour[..., 0]).sum(axis=0)
    shape = steps + np.average(bridged(mean_shape(contour)) - steps, axis=0, weights=counts**2)
    values, mean = contour.reshape(len(contour), -1), shape.ravel()
    prior = np.nanmean((values - mean) ** 2) * smooth_covariance(shape)
    floor = resolution(shape) * np.eye(len(mean))
    gappy = bool(np.isnan(values).any())
    if gappy:
        step = -(-len(values) // _EM_FRAMES)
        values, weight = np.ascontiguousarray(values[::step]), weight[::step]
    covariance, order = prior + floor, pattern_order(values)
    for _ in range(_EM_STEPS if gappy else 1):
        filled, doubt = values, 0.0
        if gappy:
            filled, *_, doubt = condition(values, order, mean, covariance)
        mean, scatter = _weighted_moments(filled, weight / weight.mean())
        covariance = (scatter + doubt + prior) / len(values) + floor
    return mean, covariance


def fit_mixture(contour: np.ndarray, weight: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> Mixture:
    """Fit one component to each of several overlapping groups of similar contours."""
    count = min(_COMPONENTS, len(contour) // _FRAMES_A_COMPONENT)
    if count < 2:
        return Mixture.single(mean, covariance)
    filled, doubt = contour.reshape(len(contour), -1), np.zeros_like(covariance)
    if np.isnan(filled).any():
        filled, *_, doubt = condition(np.ascontiguousarray(filled), pattern_order(filled), mean, covariance)
    floor = doubt / len(filled) + resolution(mean.reshape(contour.shape[1:])) * np.eye(len(mean))
    variances, axes = np.linalg.eigh(covariance)
    scores = (filled - mean) @ axes[:, -10:] * variances[-10:] ** -0.25
    reach = max(0.1, _FRAMES_A_COMPONENT / len(filled))
    components = []
    for distance in squared_distances(k_means(scores, count), scores):
        near = (
            weight / weight.mean() * np.exp(-1.5 * distance.clip(0) / max(np.quantile(distance, reach), 1e-9))
        )
        centre, scatter = _weighted_moments(filled, near)
        components.append((near.sum(), centre, (scatter + 2 * covariance) / (near.sum() + 2) + floor))
    share, means, scatters = map(np.array, zip(*components, strict=True))
    return Mixture(share / share.sum(), means, scatters)


def _weighted_moments(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weight @ rows / weight.sum()
    scaled = (rows - mean) * np.sqrt(weight)[:, None]
    return mean, scaled.T @ scaled
