"""Complete one run of a speaker's frames: from landmarks alone, or from every traced point and from time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tonguearray.contours.core import checks, inputs
from tonguearray.contours.core.geometry import resolution
from tonguearray.contours.core.runs import Run
from tonguearray.contours.core.timeline import Timeline, bridge_dropouts
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.contours.model.dynamics import Dynamics
from tonguearray.contours.model.outliers import screen
from tonguearray.contours.model.strangers import widening

_ROWS = 1024  # frames at a time: their features stay in the processor's cache
_REACH = 10.0  # frames: a point that was not traced so recently gains nothing from time
_CAUTION = 0.6  # real tracings gain less from time than the model expects, so the band narrows by this power


@dataclass(frozen=True)
class Completion:
    """A model, with the check of its landmarks and the options of ``predict`` and ``fill``.

    ``points`` are the positions of those of the input's points that it reads.
    """

    model: ContourModel
    points: list[int]
    check: Callable[[np.ndarray], None]
    dtype: np.dtype
    use_time: bool
    repair: bool = False

    def predict(self, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return ``contour``, ``sd`` and ``filled`` for a run of landmarks."""
        model, landmarks = self.model, self._positions(run)
        traced, doubt = np.isfinite(landmarks[..., 0]), np.zeros(landmarks.shape)
        if self.use_time and not traced.all():
            timeline = Timeline.of(run.time, run.recording)
            for point in range(landmarks.shape[1]):
                track = timeline.order, point
                landmarks[track], doubt[track] = bridge_dropouts(landmarks[track], timeline)
        speaker, (factor, extra) = self._recognise(run, landmarks)
        contour, sd = (np.empty((len(landmarks), *model.mean.shape), self.dtype) for _ in range(2))
        for start in range(0, len(landmarks), _ROWS):
            rows = slice(start, start + _ROWS)
            known = np.full(contour[rows].shape, np.nan)
            known[:, model.landmarks] = landmarks[rows]
            mean, variance = model.complete(model.to_common(known, speaker))
            variance = variance * factor[rows] + extra[rows] + doubt[rows].max(axis=1, keepdims=True)
            contour[rows], variance = model.from_common(mean, variance, speaker)
            sd[rows] = np.sqrt(variance)
        given = np.isfinite(landmarks)
        contour[:, model.landmarks] = np.where(given, landmarks, contour[:, model.landmarks])
        sd[:, model.landmarks] = np.where(
            given, np.sqrt(doubt + resolution(model.mean)), sd[:, model.landmarks]
        )
        filled = np.isfinite(contour[..., 0])
        filled[:, model.landmarks] &= ~traced
        return contour, sd, filled

    def fill(self, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return ``contour``, ``sd``, ``filled`` and ``surprise`` for a run of traced contours."""
        model, traced = self.model, self._positions(run)
        speaker, (factor, extra) = self._recognise(run, traced[:, model.landmarks])
        timeline = Timeline.of(run.time if self.use_time else run.time * np.nan, run.recording)
        used = np.isfinite(traced[..., 0]).any(axis=1)[timeline.order]
        used[timeline.dropouts(used)[0]] = True
        mean, variance, surprise = (np.full(a.shape, np.nan) for a in (traced, traced, traced[..., 0]))
        if used.any():
            frames = timeline.order[used]
            mean[frames], variance[frames], surprise[frames] = _in_time(
                model, model.to_common(traced[frames], speaker), timeline.lags(used)
            )
        mean, variance = model.from_common(mean, variance * factor + extra, speaker)
        kept = np.isfinite(traced) & ~(self.repair & (surprise > 1))[..., None]
        contour = np.where(kept, traced, mean).astype(self.dtype)
        sd = np.sqrt(np.where(kept, 0, variance) + resolution(model.mean)).astype(self.dtype)
        return contour, sd, (np.isfinite(contour) & ~kept)[..., 0], surprise.astype(np.float32)

    def _positions(self, run: Run) -> np.ndarray:
        return inputs.measured(run.values[:, self.points, : self.model.mean.shape[1]])

    def _recognise(self, run: Run, landmarks: np.ndarray) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
        """Return which of a pooled model's speakers this is, and how far the error band must widen."""
        model, sample, speaker = self.model, checks.complete_frames(landmarks), 0
        if len(sample):
            self.check(sample)
        if model.speakers and run.subject in model.speakers.names:
            speaker = model.speakers.names.index(run.subject)
        elif model.speakers:
            some = landmarks[:: 1 + len(landmarks) // 256]
            speaker = model.speakers.likeliest(some, model.landmarks, model.covariance)
        common = model.speakers.to_common(sample, speaker, model.landmarks) if model.speakers else sample
        return speaker, widening(model, common, run.subject, run.session)


def _in_time(
    model: ContourModel, contour: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, variance and surprise of frames in time order. Mistracked points count as missing."""
    mean, unseen = model.mean.ravel(), np.isnan(model.variance)
    offsets = np.where(unseen, np.nan, contour.reshape(len(contour), -1) - mean)
    dynamics = Dynamics.still(model.covariance)
    if timed := bool(lags.any()):
        alone, doubt = dynamics.complete(offsets, lags)
        dynamics = Dynamics.learn(model.covariance, offsets, alone, lags)
    found = screen(offsets, lags, dynamics, contour.shape[2])
    filled, variance = (
        part.reshape(offsets.shape) for part in model.complete((found.kept + mean).reshape(contour.shape))
    )
    empty = np.isnan(filled) & ~unseen
    if timed:
        changed = (np.isnan(found.kept) != np.isnan(offsets)).any(axis=1)
        alone[changed], doubt[changed] = dynamics.complete(found.kept[changed], 0 * lags[changed])
        # The mixture knows more of a lone frame than one Gaussian does. That counts as far as time leaves
        # the point in doubt.
        left = np.minimum(found.variance / doubt.clip(1e-12), 1)
        trust = _nearness(np.isfinite(found.kept[:, :: contour.shape[2]]), lags).repeat(
            contour.shape[2], axis=1
        )
        filled += trust * (mean + found.filled + left * (filled - mean - alone) - filled)
        variance *= 1 - trust * (1 - left**_CAUTION)
    filled, variance = np.where(empty, mean + found.filled, filled), np.where(empty, found.variance, variance)
    return model.under_palate(filled.reshape(contour.shape)), variance.reshape(contour.shape), found.surprise


def _nearness(seen: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return 1 where a point was traced in the frame before or after, and less the further off that is."""
    clock = np.where(lags > 0, lags, 10 * _REACH).cumsum()[:, None]
    since = clock - np.maximum.accumulate(np.where(seen, clock, -np.inf), axis=0)
    until = np.minimum.accumulate(np.where(seen, clock, np.inf)[::-1], axis=0)[::-1] - clock
    return (1 - ((np.minimum(since, until) - 1) / _REACH) ** 2).clip(0)
