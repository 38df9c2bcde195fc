"""Many speakers in one frame of reference, so that one model can be learnt from them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tonguearray.contours.core.geometry import columns, radius, similarity
from tonguearray.contours.model.conditioning import condition
from tonguearray.curves import bridged, mean_shape
from tonguearray.errors import InputError


@dataclass(frozen=True)
class Speakers:
    """Each speaker's mean contour, and the similarity that turns their movements into the common frame.

    Taking out the mean as well as the pose leaves what speakers share: how a tongue moves.
    """

    names: tuple[str, ...]
    means: np.ndarray
    poses: np.ndarray
    common: np.ndarray

    def to_common(
        self, contour: np.ndarray, speaker: np.ndarray | int, points: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        return (contour - self.means[:, points][speaker]) @ self.poses[speaker] + self.common[points]

    def from_common(
        self, contour: np.ndarray, variance: np.ndarray, speaker: int
    ) -> tuple[np.ndarray, np.ndarray]:
        back = np.linalg.inv(self.poses[speaker])
        return (contour - self.common) @ back + self.means[speaker], variance @ back**2

    def likeliest(self, landmarks: np.ndarray, points: np.ndarray, covariance: np.ndarray) -> int:
        """Return the speaker for whom these frames of the given points are least surprising."""
        given, scores = columns(points, landmarks.shape[2]), []
        for speaker in range(len(self.names)):
            values = self.to_common(landmarks, speaker, points).reshape(len(landmarks), -1)
            found = condition(values, self.common[points].ravel(), covariance[np.ix_(given, given)])
            scores.append(np.log1p(found.distance).sum())
        return int(np.argmin(scores))


def align_speakers(names: Sequence[str], contours: Sequence[np.ndarray]) -> Speakers:
    """Generalised Procrustes analysis of the speakers' mean contours, posed like the best seen of them."""
    means = np.stack([mean_shape(contour) for contour in contours])
    seen = np.isfinite(means[..., 0])
    best = seen.sum(axis=1).argmax()
    for name, shared in zip(names, (seen & seen[best]).sum(axis=1), strict=True):
        if shared < 3:
            raise InputError(
                f"subject {name} shares only {shared} points with {names[int(best)]}: give all the same "
                "points with `tonguearray contours prepare --points N`, or leave the subject out"
            )
    common = bridged(means[best])
    size = np.median([radius(mean[own]) for mean, own in zip(means, seen, strict=True)])
    for _ in range(4):
        common = bridged(mean_shape(np.stack([similarity(mean, common)(mean) for mean in means])))
        common = common.mean(axis=0) + (common - common.mean(axis=0)) * size / radius(common)
    poses = [similarity(common, mean) for mean in means]
    means = np.where(seen[..., None], means, [pose(common) for pose in poses])
    return Speakers(tuple(names), means, np.linalg.inv([pose.matrix for pose in poses]), common)
