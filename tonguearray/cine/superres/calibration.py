"""What stays the same through a subject's frames: each stack's gains, distortion, slice profile and noise.

A volume is fitted to the stacks with next to no prior. What it leaves unexplained is then disagreement
between the stacks, which Gauss-Newton steps reduce. A real prior would bias them, towards a smoother volume.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import float32

from tonguearray.cine.superres import distortion
from tonguearray.cine.superres.model import Model, View
from tonguearray.cine.superres.scanner import Stack
from tonguearray.grid import Grid

ROUNDS = 4
_UNEXPLAINED = 0.6  # at most this share of the noise's SD is left by a fit; the volume absorbs the rest

Images = Sequence[np.ndarray]


def calibrate(
    stacks: Sequence[Stack], means: Images, frame: Images, grid: Grid, *, correct: bool
) -> list[View]:
    """The views that explain the stacks' ``means`` over time, with the noise of one ``frame``."""
    model = Model([_first_view(stack, mean) for stack, mean in zip(stacks, means, strict=True)], grid)
    overlaps = _overlaps(model, means)
    views = _Fit.of(model, means, overlaps).with_gains()
    fit = _Fit.of(Model(views, grid), means, overlaps)
    if correct:
        warps = distortion.registered(
            stacks, [mean / view.gain for mean, view in zip(means, views, strict=True)]
        )
        trial = _Fit.of(Model(_warped(views, warps), grid), means, overlaps)
        fit = (
            trial if sum(trial.misfits()) < 0.95 * sum(fit.misfits()) else fit
        )  # or else it only added error
        del trial
    for _ in range(ROUNDS - 1):
        fit = _Fit.of(Model(fit.improved(correct), grid), means, overlaps, start=fit.volume)
    views = fit.improved(correct)
    tissue = tissue_points(stacks[0], np.where(overlaps[0] > 0.5, means[0], np.nan))
    views = _warped(views, distortion.recentred(stacks, [view.warp for view in views], tissue))
    # The misfit also shows noise that the scanner has smoothed, and movement that no one warp corrects.
    misfits = _Fit.of(Model(views, grid), frame, overlaps).misfits()
    return [
        replace(view, noise=max(_noise(image / view.gain, view.stack.across), misfit / _UNEXPLAINED, 0.005))
        for view, image, misfit in zip(views, frame, misfits, strict=True)
    ]


def tissue_points(stack: Stack, image: np.ndarray) -> np.ndarray:
    """A few thousand LPS points in the brighter part of a stack."""
    bright = np.argwhere(image >= _level(image) / 2)
    return stack.grid.to_world(bright[:: len(bright) // 4000 + 1, ::-1])


@dataclass(frozen=True, eq=False)
class _Fit:
    """A volume fitted to images. ``overlaps`` weigh the samples that can disagree with another stack."""

    model: Model
    images: Images
    overlaps: Images
    volume: np.ndarray

    @staticmethod
    def of(model: Model, images: Images, overlaps: Images, start: np.ndarray | None = None) -> "_Fit":
        return _Fit(model, images, overlaps, model.solve(images, prior=0.1, iterations=4, start=start)[0])

    def misfits(self) -> list[float]:
        """The root mean square of each stack's residual."""
        return [
            _rms(self._residual(s, scanner.scan(self.volume)), self.overlaps[s])
            for s, scanner in enumerate(self.model.scanners)
        ]

    def with_gains(self) -> list[View]:
        """A cautious step on the gains alone: where tissue begins or ends, a shift looks like a gain."""
        views = []
        for s, (view, scanner) in enumerate(zip(self.model.views, self.model.scanners, strict=True)):
            seen = scanner.scan(self.volume)
            change = _gain_change(
                self._residual(s, seen), seen * self.overlaps[s], view.stack.across, caution=4
            )
            views.append(replace(view, gain=view.gain * np.exp(change)))
        return views

    def improved(self, correct: bool) -> list[View]:
        """One step on the gains, the warps of all stacks but the first, and the slices' thickness.

        Steps are lengthened, since the volume has absorbed a part of each error.
        """
        views, pull, curvature = [], 0.0, 1e-9
        for s, (view, scanner) in enumerate(zip(self.model.views, self.model.scanners, strict=True)):
            seen, slopes, widening = scanner.derivatives(self.volume)
            residual, overlap = self._residual(s, seen), self.overlaps[s]
            change = _gain_change(residual, seen * overlap, view.stack.across, caution=0)
            residual -= change * seen
            scale = overlap / float32(max(_rms(residual, overlap), view.noise))
            residual, widening = residual * scale, widening * scale
            warp = (
                distortion.refined(view.stack, view.warp, slopes * scale, 1.2 * residual)
                if correct and s
                else view.warp
            )
            pull, curvature = pull + np.vdot(widening, residual), curvature + np.vdot(widening, widening)
            views.append(replace(view, gain=view.gain * np.exp(change), warp=warp))
        # Profiles range from Gaussian to square, and a square one blurs a third less than its width says.
        factor = float(np.exp(np.clip(2.5 * pull / curvature, -0.15, 0.05)))
        return [
            replace(view, stack=replace(view.stack, thickness=view.stack.thickness * factor))
            for view in views
        ]

    def _residual(self, s: int, seen: np.ndarray) -> np.ndarray:
        return (self.model.views[s].samples(self.images[s]) - seen) * np.isfinite(self.images[s])


def _first_view(stack: Stack, image: np.ndarray) -> View:
    level = _level(image)
    gain = np.full(
        [size if axis == stack.across else 1 for axis, size in enumerate(image.shape)], level, float32
    )
    return View(stack, gain, distortion.no_warp(stack), max(_noise(image, stack.across) / level, 0.01))


def _warped(views: Sequence[View], warps: Sequence[np.ndarray]) -> list[View]:
    return [replace(view, warp=warp) for view, warp in zip(views, warps, strict=True)]


def _level(image: np.ndarray) -> float:
    """The typical intensity of tissue: the mean weighted by intensity, which air does not dilute."""
    values = np.abs(image[np.isfinite(image)], dtype=float)
    return float(values @ values / values.sum()) if values.any() else 1.0


def _noise(image: np.ndarray, across: int) -> float:
    """The SD of white noise in tissue, from a filter within slices that passes little anatomy."""
    planes = np.moveaxis(image, across, 0)
    fine = np.abs(np.diff(np.diff(planes, 2, axis=1), 2, axis=2))  # which has six times that SD
    fine = fine[(fine > 0) & (planes[:, 1:-1, 1:-1] >= _level(image) / 2)]
    return float(np.median(fine[:: fine.size // 50_000 + 1])) / (6 * 0.6745) if fine.size else 0.0


def _overlaps(model: Model, images: Images) -> list[np.ndarray]:
    """For each sample, 1 where another stack sees the same tissue, falling to 0 where none does."""
    pairs = [
        (scanner, np.isfinite(image).astype(float32))
        for scanner, image in zip(model.scanners, images, strict=True)
    ]
    total = np.full(model.grid.shape, 1e-9, float32)
    for scanner, known in pairs:
        scanner.spread(known, total)
    shares = (scanner.scan(scanner.spread(known, np.zeros_like(total)) / total) for scanner, known in pairs)
    return [known * (4 * (0.99 - share)).clip(0, 1) for (_, known), share in zip(pairs, shares, strict=True)]


def _gain_change(residual: np.ndarray, seen: np.ndarray, across: int, caution: float) -> np.ndarray:
    """The log of a factor for each slice. One that is dark, or that no other stack sees, follows the rest."""
    within = tuple(axis for axis in range(3) if axis != across)
    cross, power = (np.sum(part * seen, axis=within, keepdims=True) for part in (residual, seen))
    power += float32(1e-6)
    overall = cross.sum() / power.sum()
    damping = 0.02 * power.mean() + caution * np.abs(np.gradient(power, axis=across))
    return (overall + 1.3 * (cross - overall * power) / (power + damping)).clip(-1, 1)


def _rms(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(values * weights, values) / (weights.sum() + 1e-9)))
