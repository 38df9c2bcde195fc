"""Hold a contour model as plain arrays, and convert it to and from its dataset."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.contours.core.geometry import columns, resolution
from tonguearray.contours.model.mixture import Mixture
from tonguearray.contours.model.network import Network
from tonguearray.contours.model.pooling import Speakers
from tonguearray.errors import InputError
from tonguearray.schema import KINDS, validate

KIND = "contour-model"
Source = tuple[str, str]  # the names of a subject and of a session, or empty text


@dataclass(frozen=True)
class ContourModel:
    """See the ``contour-model`` kind. ``landmarks`` are positions here, and point labels in the dataset."""

    landmarks: np.ndarray
    network: Network
    mean: np.ndarray  # (point, space)
    covariance: np.ndarray
    mixture: Mixture
    variance: np.ndarray  # flat
    steadiness: float
    speakers: Speakers | None = None
    sensors: tuple[str, ...] = ()
    palate: np.ndarray | None = None
    seen: np.ndarray | None = None  # the share of training frames that had each point
    sensor_error: np.ndarray | None = None
    frames: float = np.inf  # how many it learnt from
    sources: tuple[Source, ...] = ()  # whom it was fitted or adapted to

    @property
    def given(self) -> np.ndarray:
        """The landmarks' columns in a flat contour, which is a row x0, y0, x1, y1 and so on."""
        return columns(self.landmarks, self.mean.shape[1])

    def digest(self) -> str:
        """Return a hash that identifies the model in the provenance of its results."""
        return hashlib.sha256(self.network.weights.tobytes() + self.covariance.tobytes()).hexdigest()

    def novelty(self, landmarks: np.ndarray) -> np.ndarray:
        """Return how unlike the training frames each row of landmarks is (squared Mahalanobis distance)."""
        offset = landmarks - self.mean.ravel()[self.given]
        return (offset @ np.linalg.inv(self.covariance[np.ix_(self.given, self.given)]) * offset).sum(axis=1)

    def complete(self, contour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance of ``(frame, point, space)`` contours, given the points that they have.

        The network serves frames that have exactly the landmarks, and the mixture all others.
        """
        values = contour.reshape(len(contour), -1)
        present = np.isfinite(values)
        known = present.sum(axis=1)
        plain = present[:, self.given].all(axis=1) & (known == len(self.given))
        other = ~plain & (known > 0) & (known < values.shape[1])
        mean, variance = np.full(values.shape, np.nan), np.full(values.shape, np.nan)
        landmarks = values[:, self.given][plain]
        mean[plain] = self.network(landmarks)
        variance[plain] = growth(self.novelty(landmarks), self.steadiness, len(self.given)) * self.variance
        if other.any():
            mean[other], variance[other] = self.mixture.complete(values[other])
        unseen = np.isnan(self.variance)
        mean[:, unseen] = variance[:, unseen] = np.nan
        self.under_palate(mean.reshape(contour.shape))
        np.copyto(mean, values, where=present)
        np.copyto(variance, 0.0, where=present)
        return mean.reshape(contour.shape), variance.reshape(contour.shape) + resolution(self.mean)

    def under_palate(self, contour: np.ndarray) -> np.ndarray:
        """Lower the points that lie above the palate, in place."""
        if self.palate is not None:
            x, y = contour[..., 0], contour[..., 1]
            np.minimum(
                y, np.interp(x, self.palate[:, 0], self.palate[:, 1], left=np.inf, right=np.inf), out=y
            )
        return contour

    def to_common(self, contour: np.ndarray, speaker: int) -> np.ndarray:
        """Move one of a pooled model's speakers to the model's coordinates. Other models need no move."""
        return self.speakers.to_common(contour, speaker) if self.speakers else contour

    def from_common(
        self, contour: np.ndarray, variance: np.ndarray, speaker: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.speakers.from_common(contour, variance, speaker) if self.speakers else (contour, variance)


def growth(novelty: np.ndarray, steadiness: float, inputs: int) -> np.ndarray:
    """Return the factor by which each frame's variance grows with its novelty. It averages 1 in training."""
    return ((steadiness + novelty) / (steadiness + inputs))[:, None]


def from_network(
    network: Network, landmarks: np.ndarray, centre: np.ndarray, spread: np.ndarray, error: np.ndarray
) -> ContourModel:
    """Build a whole model around a network, for a speaker with too few contours to show how they vary.

    It follows from the network, the flat landmarks' mean and covariance, and the covariance of the error.
    """
    draws = np.random.default_rng(0).normal(size=(256, len(centre)))
    inputs = centre + np.vstack([draws, -draws]) @ np.linalg.cholesky(spread).T
    given, contours = columns(landmarks, len(centre) // len(landmarks)), network(inputs)
    contours[:, given] = inputs
    mean = contours.mean(axis=0).reshape(-1, len(centre) // len(landmarks))
    covariance = np.cov(contours.T) + error + resolution(mean) * np.eye(mean.size)
    mixture = Mixture.single(mean.ravel(), covariance)
    return ContourModel(
        landmarks, network, mean, covariance, mixture, np.diag(error).clip(0), 2.0 * len(centre)
    )


def credit_of(model: xr.Dataset) -> dict[str, str]:
    """Return the credit and limits of a model's training data, which go with whatever is made from it."""
    return {name: model.attrs[name] for name in ("credit", "limits") if name in model.attrs}


def to_dataset(model: ContourModel, points: np.ndarray, attrs: dict[str, Any]) -> xr.Dataset:
    network, shape = model.network, model.mean.shape
    arrays: dict[str, Any] = {
        "landmarks": points[model.landmarks],
        "origin": network.origin,
        "metric": network.metric,
        "weights": network.weights.reshape(-1, *shape),
        "variance": model.variance.reshape(shape),
        "steadiness": float(model.steadiness),
        "mean_contour": model.mean,
        "covariance": model.covariance,
        "component_share": model.mixture.share,
        "component_mean": model.mixture.means,
        "component_scatter": model.mixture.scatters,
    }
    coords = {"point": points, "space": list("xyz"[: shape[1]])}
    if len(network.centres):
        arrays |= {"centres": network.centres, "width": network.width}
    if model.speakers:
        arrays |= {"subject_mean": model.speakers.means, "subject_pose": model.speakers.poses}
        coords["subject"] = list(model.speakers.names)
    if model.sensors:
        arrays["sensor"] = list(model.sensors)
    if model.sources:
        arrays["source_subject"], arrays["source_session"] = np.array(model.sources, object).T
    optional = {"palate": model.palate, "point_seen": model.seen, "sensor_error": model.sensor_error}
    arrays |= {name: values for name, values in optional.items() if values is not None}
    declared = KINDS[KIND].variables
    variables = {name: (declared[name].dims, values) for name, values in arrays.items()}
    return xr.Dataset(variables, coords, {"kind": KIND, **attrs})


def from_dataset(dataset: xr.Dataset) -> ContourModel:
    if not isinstance(dataset, xr.Dataset):
        raise InputError(
            f"the first argument must be a model from fit or adapt, not a {type(dataset).__name__}"
        )
    declared = KINDS[KIND].variables
    loaded = validate(dataset, KIND).compute(scheduler="synchronous")
    arrays = {
        name: loaded[name].transpose(*declared[name].dims).values for name in declared if name in loaded
    }
    mean, weights = arrays["mean_contour"], arrays["weights"]
    network = Network(
        arrays["origin"],
        arrays["metric"],
        arrays.get("centres", np.empty((0, len(arrays["origin"])))),
        arrays.get("width", np.empty(0)),
        weights.reshape(len(weights), -1),
    )
    if not len(network.width) == len(network.centres) == len(weights) - 1 - len(network.origin):
        raise InputError("the model has lost its centres or their width: use a whole copy of it")
    speakers = None
    if "subject_mean" in arrays:
        speakers = Speakers(tuple(arrays["subject"]), arrays["subject_mean"], arrays["subject_pose"], mean)
    subjects = arrays.get("source_subject", arrays.get("subject", ()))
    return ContourModel(
        loaded.get_index("point").get_indexer(arrays["landmarks"]),
        network,
        mean,
        arrays["covariance"],
        Mixture(arrays["component_share"], arrays["component_mean"], arrays["component_scatter"]),
        arrays["variance"].ravel(),
        float(arrays["steadiness"]),
        speakers,
        tuple(arrays.get("sensor", ())),
        arrays.get("palate"),
        arrays.get("point_seen"),
        arrays.get("sensor_error"),
        dataset.attrs.get("frames_used", np.inf),
        tuple(zip(subjects, arrays.get("source_session", [""] * len(subjects)), strict=True)),
    )
