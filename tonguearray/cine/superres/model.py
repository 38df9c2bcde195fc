"""The maximum a posteriori volume under an edge-preserving Markov random field (Woo et al., section 3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.superres import kernels
from tonguearray.cine.superres.scanner import Scanner, Stack
from tonguearray.grid import Grid

EDGE = 0.05  # δ: differences between neighbours above this are edges. Tissue has an intensity of about 1
ITERATIONS = 12  # within 0.2 dB of convergence


@dataclass(frozen=True, eq=False)
class StackView:
    """A stack, and how its samples relate to the volume."""

    stack: Stack
    gain: np.ndarray  # of each slice, shaped to broadcast against the samples
    warp: np.ndarray  # as Scanner takes it
    noise: float  # SD, in the volume's units

    def samples(self, image: np.ndarray) -> np.ndarray:
        """Return the image in the volume's units, with 0 where it was not measured."""
        return np.where(np.isfinite(image), image / self.gain, float32(0))


class ImagingModel:
    """How all of a subject's stacks sample one volume. It turns any frame's slices into that volume."""

    def __init__(self, views: Sequence[StackView], grid: Grid) -> None:
        self.views, self.grid = views, grid
        self.scanners = [Scanner(view.stack, grid, view.warp) for view in views]

    def solve(
        self,
        images: Sequence[np.ndarray],
        *,
        prior: float = 1.0,
        iterations: int = ITERATIONS,
        start: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Minimise ``Σ weight (scan(volume) - sample)² / 2 + strength δ² Σ sqrt(1 + (d/δ)²)``.

        ``d`` is the size of a voxel's differences from its neighbours, and ``prior`` scales the strength
        that the noise calls for. The method is Kim and Fessler's optimised gradient descent, with a
        diagonal preconditioner. Return the volume, and which voxels any sample covers.
        """
        noise = np.mean([view.noise**-2 for view in self.views]) ** -0.5
        strength = float(prior * 0.48 * noise**1.3 / EDGE)  # the best on real anatomy, from 1% to 10% noise
        terms = [
            (scanner, view.samples(image), np.isfinite(image) * float32((noise / view.noise) ** 2))
            for scanner, view, image in zip(self.scanners, self.views, images, strict=True)
        ]
        density, best, gradient, scratch = (np.zeros(self.grid.shape, float32) for _ in range(4))
        for scanner, samples, weight in terms:
            scanner.spread(weight, density)
            if start is None:
                scanner.spread(weight * samples, best)
        best[...] = best / np.maximum(density, float32(1e-20)) if start is None else start
        inside = (density > 0).astype(float32)
        # Each voxel's step is the inverse of a bound on the curvature there, so no line search is needed.
        rate = np.divide(inside, density + float32(12 * strength), out=density)
        ahead, pace = best.copy(), 1.0
        for _ in range(iterations):
            kernels.prior_gradient(ahead, inside, strength, EDGE, scratch, gradient)
            for scanner, samples, weight in terms:
                scanner.spread(weight * (scanner.scan(ahead) - samples), gradient)
            earlier, pace = pace, (1 + (1 + 4 * pace**2) ** 0.5) / 2
            gradient *= rate
            ahead -= gradient
            best, ahead = ahead, ahead + (earlier - 1) / pace * (ahead - best) - earlier / pace * gradient
        return best, inside > 0
