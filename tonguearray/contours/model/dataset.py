"""Hold a contour model as plain arrays, and convert it to and from its dataset."""

import hashlib
from dataclasses import dataclass, field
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
    sources: tuple[Source, ...] = ()  # whom it was fitted or adapted to
    # Only a model that was read from its dataset has the rest.
    frames: float = np.inf  # how many it learnt from
    points: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # their labels
    credit: dict[str, str] = field(default_factory=dict)  # of the training data, with its limits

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
            roof = np.interp(x, self.palate[:, 0], self.palate[:, 1], left=np.inf, right=np.inf)
            np.minimum(y, roof, out=y)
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
    contours, space = network(inputs), len(centre) // len(landmarks)
    contours[:, columns(landmarks, space)] = inputs
    mean = contours.mean(axis=0).reshape(-1, space)
    covariance = np.cov(contours.T) + error + resolution(mean) * np.eye(mean.size)
    mixture, variance = Mixture(np.ones(1), mean.reshape(1, -1), covariance[None]), np.diag(error).clip(0)
    return ContourModel(landmarks, network, mean, covariance, mixture, variance, 2.0 * len(centre))


def to_dataset(model: ContourModel, points: np.ndarray, attrs: dict, **more: np.ndarray) -> xr.Dataset:
    """Return the model's dataset, with ``more`` of the kind's variables that only describe it."""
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
    optional: dict = {"centres": network.centres, "width": network.width, "sensor": list(model.sensors)}
    optional["source_subject"], optional["source_session"] = np.array(model.sources, object).reshape(-1, 2).T
    arrays |= {name: values for name, values in (optional | more).items() if len(values)}
    coords = {"point": points, "space": list("xyz"[: shape[1]])}
    if model.speakers:
        arrays |= {"subject_mean": model.speakers.means, "subject_pose": model.speakers.poses}
        coords["subject"] = list(model.speakers.names)
    if model.palate is not None:
        arrays["palate"] = model.palate
    variables = {name: (KINDS[KIND].variables[name].dims, values) for name, values in arrays.items()}
    return xr.Dataset(variables, coords, {"kind": KIND, **attrs})


def from_dataset(dataset: xr.Dataset) -> ContourModel:
    if not isinstance(dataset, xr.Dataset):
        raise InputError(
            f"the first argument must be a model from fit or adapt, not a {type(dataset).__name__}"
        )
    declared, loaded = KINDS[KIND].variables, validate(dataset, KIND).compute(scheduler="synchronous")
    arrays = {key: loaded[key].transpose(*declared[key].dims).values for key in declared if key in loaded}
    mean, weights, origin = arrays["mean_contour"], arrays["weights"], arrays["origin"]
    centres, width = arrays.get("centres", np.empty((0, len(origin)))), arrays.get("width", np.empty(0))
    if not len(width) == len(centres) == len(weights) - 1 - len(origin):
        raise InputError("the model has lost its centres or their width: use a whole copy of it")
    speakers = None
    if "subject_mean" in arrays:
        speakers = Speakers(tuple(arrays["subject"]), arrays["subject_mean"], arrays["subject_pose"], mean)
    subjects = arrays.get("source_subject", arrays.get("subject", ()))
    return ContourModel(
        loaded.get_index("point").get_indexer(arrays["landmarks"]),
        Network(origin, arrays["metric"], centres, width, weights.reshape(len(weights), -1)),
        mean,
        arrays["covariance"],
        Mixture(arrays["component_share"], arrays["component_mean"], arrays["component_scatter"]),
        arrays["variance"].ravel(),
        float(arrays["steadiness"]),
        speakers,
        tuple(arrays.get("sensor", ())),
        arrays.get("palate"),
        tuple(zip(subjects, arrays.get("source_session", [""] * len(subjects)), strict=True)),
        dataset.attrs.get("frames_used", np.inf),
        loaded["point"].values,
        {name: dataset.attrs[name] for name in ("credit", "limits") if name in dataset.attrs},
    )
