"""What stays the same through a subject's frames: each stack's gains, distortion, slice profile and noise.

A volume is fitted to the stacks with next to no prior. What it leaves unexplained is then disagreement
between the stacks, which Gauss-Newton steps reduce. A real prior would bias them, towards a smoother volume.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import float32

from tonguearray.cine.superres import distortion
from tonguearray.cine.superres.model import ImagingModel, StackView
from tonguearray.cine.superres.scanner import Stack
from tonguearray.grid import Grid

ROUNDS = 4

Images = Sequence[np.ndarray]


def calibrate(
    stacks: Sequence[Stack], means: Images, frame: Images, grid: Grid, *, correct: bool, keep_first: bool
) -> list[StackView]:
    """Fit each stack's gains and warp to its mean over time, and measure its noise in one ``frame``."""
    fit, noise = _first_fit(stacks, means, grid)
    overlaps = fit.overlaps
    if correct:
        fit = _registered(fit)
    for _ in range(ROUNDS - 1):
        fit = fit.again(fit.improved(noise, correct), start=fit.volume)
    views = fit.improved(noise, correct)
    del fit  # which holds several times the memory of a volume
    if not keep_first:
        tissue = tissue_points(stacks[0], np.where(overlaps[0] > 0.5, means[0], np.nan))
        views = _warped(views, distortion.recentred(stacks, [view.warp for view in views], tissue))
    # Fine texture adds to a filter's estimate of noise, and the scanner's smoothing hides noise from it.
    # The misfit is fooled by neither, but grows with any movement that is left.
    misfits = _Fit.of(ImagingModel(views, grid), frame, overlaps).misfits()
    for s, view in enumerate(views):
        sd = _noise(frame[s] / view.gain, view.stack.across)
        if misfits[s] and noise.left[s] > 0.1:
            sd = np.clip(sd, 0.8 * misfits[s] / noise.left[s], misfits[s] / noise.left[s])
        views[s] = replace(view, noise=max(sd, 0.005))
    return views


def tissue_points(stack: Stack, image: np.ndarray) -> np.ndarray:
    """Return a few thousand LPS points in the brighter part of a stack."""
    bright = np.argwhere(image >= _level(image) / 2)
    return stack.grid.to_world(bright[:: len(bright) // 4000 + 1, ::-1])


@dataclass(frozen=True)
class _Noise:
    """How a fit responds to pure noise, so that this can be allowed for in a fit to images."""

    left: np.ndarray  # the share of each stack's SD that the volume does not absorb
    gradient: float  # in the slices' thickness: thinner slices explain noise better


@dataclass(frozen=True, eq=False)
class _Fit:
    """A volume fitted to images. ``overlaps`` weigh the samples that can disagree with another stack."""

    model: ImagingModel
    images: Images
    overlaps: Images
    volume: np.ndarray

    @staticmethod
    def of(model: ImagingModel, images: Images, overlaps: Images, start: np.ndarray | None = None) -> "_Fit":
        return _Fit(model, images, overlaps, model.solve(images, prior=0.1, iterations=4, start=start)[0])

    def again(self, views: Sequence[StackView], start: np.ndarray | None = None) -> "_Fit":
        return _Fit.of(ImagingModel(views, self.model.grid), self.images, self.overlaps, start)

    def misfits(self) -> np.ndarray:
        """Return the root mean square of each stack's residual."""
        seen = (scanner.scan(self.volume) for scanner in self.model.scanners)
        return np.array([rms(self._residual(s, one)[0], self.overlaps[s]) for s, one in enumerate(seen)])

    def with_gains(self) -> list[StackView]:
        """Improve only the gains, cautiously: where tissue begins or ends, a shift looks like a gain."""
        return [
            replace(view, gain=view.gain * np.exp(self._residual(s, scanner.scan(self.volume), caution=4)[1]))
            for s, (view, scanner) in enumerate(zip(self.model.views, self.model.scanners, strict=True))
        ]

    def improved(self, noise: _Noise, correct: bool) -> list[StackView]:
        """Improve the gains, the warps of all stacks but the first, and the slices' thickness.

        Steps are lengthened, since the volume has absorbed a part of each error.
        """
        views, gradient, curvature = self.steps(correct)
        # Profiles range from Gaussian to square, and a square one blurs a third less than its width says.
        factor = float(np.exp(np.clip(2.5 * (gradient - noise.gradient) / curvature, -0.15, 0.05)))
        return [
            replace(one, stack=replace(one.stack, thickness=one.stack.thickness * factor)) for one in views
        ]

    def steps(self, correct: bool) -> tuple[list[StackView], float, float]:
        """Return views with new gains and warps, and the fit's slope and curvature in the log thickness."""
        views, gradient, curvature = [], 0.0, 1e-9
        for s, (view, scanner) in enumerate(zip(self.model.views, self.model.scanners, strict=True)):
            seen, slopes, widening = scanner.derivatives(self.volume)
            residual, change = self._residual(s, seen)
            misfit, warp = rms(residual, self.overlaps[s]), view.warp
            if correct and s:
                scale = self.overlaps[s] / float32(max(misfit, view.noise))
                warp = distortion.refined(view.stack, warp, slopes * scale, 1.2 * residual * scale)
            scaled = widening * self.overlaps[s] / float32(misfit**2 + 1e-9)
            gradient, curvature = gradient + np.vdot(scaled, residual), curvature + np.vdot(scaled, widening)
            views.append(replace(view, gain=view.gain * np.exp(change), warp=warp))
        return views, gradient, curvature

    def _residual(self, s: int, seen: np.ndarray, caution: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return a stack's residual after the best change of its gains, and the log of that change."""
        view, image = self.model.views[s], self.images[s]
        seen = seen * np.isfinite(image)
        residual = view.samples(image) - seen
        change = _gain_change(residual, seen * self.overlaps[s], view.stack.across, caution)
        return residual - change * seen, change


def _first_fit(stacks: Sequence[Stack], images: Images, grid: Grid) -> tuple[_Fit, _Noise]:
    """Return a fit with rough gains and no warps, and how such a fit responds to noise."""
    model = ImagingModel(
        [_first_view(stack, image) for stack, image in zip(stacks, images, strict=True)], grid
    )
    overlaps, rng = overlaps_of(model, images), np.random.default_rng(0)
    blanks = [
        np.where(
            np.isfinite(image),
            view.gain * (1 + view.noise * rng.standard_normal(image.shape, float32)),
            np.nan,
        )
        for view, image in zip(model.views, images, strict=True)
    ]
    fit = _Fit.of(model, blanks, overlaps)
    noise = _Noise(fit.misfits() / [view.noise for view in model.views], fit.steps(False)[1])
    fit = _Fit.of(model, images, overlaps)
    return fit.again(fit.with_gains()), noise


def _registered(fit: _Fit) -> _Fit:
    """Register the stacks and fit again, but keep the old fit unless they then agree better."""
    views = fit.model.views
    even = [image / view.gain for image, view in zip(fit.images, fit.with_gains(), strict=True)]
    trial = fit.again(_warped(views, distortion.registered([view.stack for view in views], even)))
    return trial if trial.misfits().sum() < 0.95 * fit.misfits().sum() else fit


def _first_view(stack: Stack, image: np.ndarray) -> StackView:
    level = _level(image)
    gain = np.full(
        [size if axis == stack.across else 1 for axis, size in enumerate(image.shape)], level, float32
    )
    return StackView(stack, gain, distortion.no_warp(stack), max(_noise(image, stack.across) / level, 0.01))


def _warped(views: Sequence[StackView], warps: Sequence[np.ndarray]) -> list[StackView]:
    return [replace(view, warp=warp) for view, warp in zip(views, warps, strict=True)]


def _level(image: np.ndarray) -> float:
    """Return the typical intensity of tissue: the mean weighted by intensity, which air does not dilute."""
    values = np.abs(image[np.isfinite(image)], dtype=float)
    return float(values @ values / values.sum()) if values.any() else 1.0


def _noise(image: np.ndarray, across: int) -> float:
    """Estimate the SD of white noise in tissue, with a filter within slices that passes little anatomy."""
    planes = np.moveaxis(image, across, 0)
    fine = np.abs(np.diff(np.diff(planes, 2, axis=1), 2, axis=2))  # which has six times that SD
    fine = fine[(fine > 0) & (planes[:, 1:-1, 1:-1] >= _level(image) / 2)]
    return float(np.median(fine[:: fine.size // 50_000 + 1])) / (6 * 0.6745) if fine.size else 0.0


def overlaps_of(model: ImagingModel, images: Images) -> list[np.ndarray]:
    """Return 1 for a sample where another stack sees the same tissue, falling to 0 where none does."""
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
    """Return the log change of each slice's gain. A dark or unshared slice follows the others."""
    within = tuple(axis for axis in range(3) if axis != across)
    cross, power = (np.sum(part * seen, axis=within, keepdims=True) for part in (residual, seen))
    power += float32(1e-6)
    overall = cross.sum() / power.sum()
    damping = 0.02 * power.mean() + caution * np.abs(np.gradient(power, axis=across))
    return (overall + 1.3 * (cross - overall * power) / (power + damping)).clip(-1, 1)


def rms(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted root mean square."""
    return float(np.sqrt(np.vdot(values * weights, values) / (weights.sum() + 1e-9)))
