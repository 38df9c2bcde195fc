"""Complete one run of a speaker's frames: from landmarks alone, or from every traced point and from time."""

from dataclasses import dataclass

import numpy as np

from tonguearray.contours.core import checks, inputs
from tonguearray.contours.core.geometry import radius, resolution
from tonguearray.contours.core.runs import Run
from tonguearray.contours.core.timeline import Timeline, bridge_dropouts
from tonguearray.contours.model.conditioning import condition
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.contours.model.dynamics import Dynamics
from tonguearray.contours.model.outliers import screen
from tonguearray.contours.model.strangers import widening
from tonguearray.errors import InputError

_ROWS = 1024  # frames at a time: their features stay in the processor's cache
_REACH = 10.0  # frames: a point that was not traced so recently gains nothing from time
_CAUTION = 0.6  # real tracings gain less from time than the model expects, so the band narrows by this power


@dataclass(frozen=True)
class Completion:
    """A model, with the options of ``predict`` and ``fill``.

    ``points`` are the positions of those of the input's points that it reads, which are sensors if ``ema``.
    """

    model: ContourModel
    points: list[int]
    ema: bool
    use_time: bool
    repair: bool = False

    def predict(self, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return ``contour``, ``sd`` and ``filled`` for a run of landmarks."""
        model, landmarks = self.model, self._positions(run)
        traced, doubt = np.isfinite(landmarks[..., 0]), np.zeros(landmarks.shape)
        if self.use_time and not traced.all():
            timeline = Timeline(run.time, run.recording)
            for point in range(landmarks.shape[1]):
                track = timeline.order, point
                landmarks[track], doubt[track] = bridge_dropouts(landmarks[track], timeline)
        speaker, (factor, extra) = self._recognise(run, landmarks)
        contour, sd = np.full((2, len(landmarks), *model.mean.shape), np.nan)
        contour[:, model.landmarks] = landmarks
        for rows in (slice(start, start + _ROWS) for start in range(0, len(landmarks), _ROWS)):
            mean, variance = model.complete(model.to_common(contour[rows], speaker))
            variance = variance * factor[rows] + extra[rows] + doubt[rows].max(axis=1, keepdims=True)
            contour[rows], variance = model.from_common(mean, variance, speaker)
            sd[rows] = np.sqrt(variance)
        given, own = np.isfinite(landmarks), np.s_[:, model.landmarks]
        contour[own] = np.where(given, landmarks, contour[own])
        sd[own] = np.where(given, np.sqrt(doubt + resolution(model.mean)), sd[own])
        filled = np.isfinite(contour[..., 0])
        filled[own] &= ~traced
        return contour, sd, filled

    def fill(self, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return ``contour``, ``sd``, ``filled`` and ``surprise`` for a run of traced contours."""
        model, traced = self.model, self._positions(run)
        speaker, (factor, extra) = self._recognise(run, traced[:, model.landmarks])
        timeline = Timeline(run.time if self.use_time else run.time * np.nan, run.recording)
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
        contour = np.where(kept, traced, mean)
        sd = np.sqrt(np.where(kept, 0, variance) + resolution(model.mean))
        return contour, sd, (np.isfinite(contour) & ~kept)[..., 0], surprise

    def _positions(self, run: Run) -> np.ndarray:
        return inputs.measured(run.values[:, self.points, : self.model.mean.shape[1]])

    def _recognise(self, run: Run, landmarks: np.ndarray) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
        """Return which of a pooled model's speakers this is, and how far the error band must widen."""
        model, sample, speaker = self.model, checks.complete_frames(landmarks), 0
        if len(sample) and len(model.landmarks) > 1:
            self._check(sample)
        if model.speakers and run.subject in model.speakers.names:
            speaker = model.speakers.names.index(run.subject)
        elif model.speakers:
            some = landmarks[:: 1 + len(landmarks) // 256]
            speaker = model.speakers.likeliest(some, model.landmarks, model.covariance)
        common = model.speakers.to_common(sample, speaker, model.landmarks) if model.speakers else sample
        return speaker, widening(model, common, run.subject, run.session)

    def _check(self, sample: np.ndarray) -> None:
        """Refuse frames whose typical landmarks cannot be the model's. It runs in the task, to stay lazy."""
        model, expected = self.model, self.model.mean[self.model.landmarks]
        checks.check_units(sample, float(radius(expected)))
        names = list(model.sensors) or [f"point {label}" for label in model.points[model.landmarks]]
        checks.check_order(sample, expected, names)
        away = np.linalg.norm(np.median(sample, axis=0) - expected, axis=1).mean()
        if model.sensors:
            checks.check_row(sample, model.sensors)
        elif self.ema and away > 0.4 * radius(model.mean):
            raise InputError(
                "the sensors are not where this model's landmarks are: first adapt the model to named "
                "sensors, with `tonguearray contours adapt MODEL EMA --sensors TT,TB,TD`"
            )


def _in_time(
    model: ContourModel, contour: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, variance and surprise of frames in time order. Mistracked points count as missing."""
    mean, unseen, space = model.mean.ravel(), np.isnan(model.variance), contour.shape[2]
    offsets = np.where(unseen, np.nan, contour.reshape(len(contour), -1) - mean)
    found = screen(offsets, lags, Dynamics.learn(model.covariance, offsets, lags), space)
    completed = model.complete((found.kept + mean).reshape(contour.shape))
    filled, variance = (part.reshape(offsets.shape) for part in completed)
    empty = np.isnan(filled) & ~unseen
    if lags.any():
        # The mixture knows more of a lone frame than one Gaussian does. That counts as far as time leaves
        # the point in doubt.
        alone = condition(found.kept + mean, mean, model.covariance)
        left = np.minimum(found.variance / alone.variance.clip(1e-12), 1)
        trust = _nearness(np.isfinite(found.kept[:, ::space]), lags).repeat(space, axis=1)
        filled += trust * (mean + found.filled + left * (filled - alone.filled) - filled)
        variance *= 1 - trust * (1 - left**_CAUTION)
    filled, variance = np.where(empty, mean + found.filled, filled), np.where(empty, found.variance, variance)
    return model.under_palate(filled.reshape(contour.shape)), variance.reshape(contour.shape), found.surprise


def _nearness(seen: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return 1 where a point was traced in the frame before or after, and less the further off that is."""
    clock = np.where(lags > 0, lags, 10 * _REACH).cumsum()[:, None]
    since = clock - np.maximum.accumulate(np.where(seen, clock, -np.inf), axis=0)
    until = np.minimum.accumulate(np.where(seen, clock, np.inf)[::-1], axis=0)[::-1] - clock
    return (1 - ((np.minimum(since, until) - 1) / _REACH) ** 2).clip(0)
