"""The distribution of whole contours, which completes a contour from whichever points it has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tonguearray.contours.core.geometry import resolution, smooth_covariance
from tonguearray.contours.model.blending import blend
from tonguearray.contours.model.conditioning import by_gaps, condition
from tonguearray.contours.model.network import k_means, squared_distances
from tonguearray.curves import bridged, mean_curve, mean_shape

_COMPONENTS, _FRAMES_A_COMPONENT = 16, 50
_EM_FRAMES, _EM_STEPS = 2000, 10


@dataclass(frozen=True)
class Mixture:
    """Student-t components over flat contours."""

    share: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """Return what `blend` needs of the components."""
        precisions = np.linalg.inv(self.scatters)
        products = np.einsum("cij,cj->ic", precisions, self.means, order="C")
        scores = np.log(self.share) - np.linalg.slogdet(self.scatters)[1] / 2
        return self.means.T.copy(), precisions.T.copy(), products, scores

    def complete(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each row, given the values that it has."""
        return blend(values, *by_gaps(values), *self._tables)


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
    gappy, covariance = np.isnan(values).any(), prior + floor
    step = -(-len(values) // _EM_FRAMES) if gappy else 1
    values, weight = values[::step], weight[::step]
    for _ in range(_EM_STEPS if gappy else 1):
        found = condition(values, mean, covariance)
        mean, scatter = _weighted_moments(found.filled, weight / weight.mean())
        covariance = (scatter + found.scatter + prior) / len(values) + floor
    return mean, covariance


def fit_mixture(contour: np.ndarray, weight: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> Mixture:
    """Fit one component to each of several overlapping groups of similar contours."""
    count = min(_COMPONENTS, len(contour) // _FRAMES_A_COMPONENT)
    if count < 2:
        return Mixture(np.ones(1), mean[None], covariance[None])
    filled, _, _, doubt = condition(contour.reshape(len(contour), -1), mean, covariance)
    floor = doubt / len(filled) + resolution(mean.reshape(contour.shape[1:])) * np.eye(len(mean))
    variances, axes = np.linalg.eigh(covariance)
    scores = (filled - mean) @ axes[:, -10:] * variances[-10:] ** -0.25
    reach = max(0.1, _FRAMES_A_COMPONENT / len(filled))
    components = []
    for distance in squared_distances(k_means(scores, count), scores):
        width = max(np.quantile(distance, reach), 1e-9)
        near = weight / weight.mean() * np.exp(-1.5 * distance.clip(0) / width)
        centre, scatter = _weighted_moments(filled, near)
        components.append((near.sum(), centre, (scatter + 2 * covariance) / (near.sum() + 2) + floor))
    share, means, scatters = map(np.array, zip(*components, strict=True))
    return Mixture(share / share.sum(), means, scatters)


def _weighted_moments(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weight @ rows / weight.sum()
    scaled = (rows - mean) * np.sqrt(weight)[:, None]
    return mean, scaled.T @ scaled
