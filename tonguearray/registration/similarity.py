"""The three measures of how well two images agree. Each prepares what the shared force kernel needs."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.registration.kernels import filters, forces
from tonguearray.registration.pyramid import Image, Level, levels

FLOOR = 3e-4  # added to each window's variance, so that faint noise is not magnified
_BINS = 32
_NO_TABLE = np.empty((2, 0, 0), float32)


class Comparison:
    """Two images on a level's voxels, which the caller fills, and scratch space to compare them."""

    def __init__(
        self, level: Level, metric: str, *, same_anatomy: bool = False, floor: float = FLOOR
    ) -> None:
        self.floor = float32(floor)
        self.level, self.window, self._measure = level, level.window(same_anatomy), METRICS[metric]
        self.first, self.second = np.empty((2, *level.voxels.shape), float32)
        self.local = np.empty((6, *level.nodes.shape), float32)
        self._forces = np.empty((4, *level.nodes.shape), float32)
        self._slopes = _NO_TABLE

    def similarity(self) -> float:
        """Return how well the images agree, from 0 to about 1. Voxels that either lacks count as 0."""
        total, self._slopes = self._measure(self)
        return total / self.first.size

    def forces(self) -> np.ndarray:
        """Return the nodes' gradient (x, y, z) and scalar Hessian, where `similarity` was last taken."""
        level = self.level
        forces.forces(
            self.first, self.second, self.local[1:4], self._slopes, level.block, level.metric, self._forces
        )
        return self._forces


def agreement(fixed: Image, warped: np.ndarray, metric: str) -> float:
    """Return how well a warped image agrees with the fixed one where both are measured, from 0 to 1.

    An overlap under a quarter of the fixed image lowers it in proportion.
    """
    return float(agreements(Image(fixed.values[None], fixed.grid), [warped[None]], metric)[0, 0])


def agreements(fixed: Image, warped: Iterable[np.ndarray], metric: str) -> np.ndarray:
    """Return the `agreement` of each frame of a stack with that frame of each warped stack."""
    pair, found = Comparison(levels(fixed.grid)[0], metric), []
    own = tuple(map(slice, fixed.grid.shape))  # the rest only fills whole blocks
    pair.first[:] = pair.second[:] = np.nan
    least = np.maximum(np.isfinite(fixed.values).sum(axis=(1, 2, 3)) / 4, 1)
    for stack in warped:
        for pair.first[own], pair.second[own], fewest in zip(fixed.values, stack, least, strict=True):
            total = pair.similarity() * pair.first.size
            found.append(total / max(pair.local[0].sum(dtype=float), fewest))
    return np.reshape(found, (-1, len(fixed)))


def _local_correlation(pair: Comparison) -> tuple[float, np.ndarray]:
    forces.moments(pair.first, pair.second, pair.level.block, pair.local)
    filters.smooth(pair.local, *pair.window)
    return forces.standardise(pair.local, pair.floor), _NO_TABLE


def _squared_differences(pair: Comparison) -> tuple[float, np.ndarray]:
    forces.moments(pair.first, pair.second, pair.level.block, pair.local)
    count, a, b, aa, bb, ab = pair.local.sum(axis=(1, 2, 3), dtype=float)
    spread = aa + bb - (a + b) ** 2 / (2 * max(count, 1))
    _uniform(pair, gain=1.0)
    return count * max(1 - (aa + bb - 2 * ab) / max(spread, 1e-12), 0), _NO_TABLE


def _mutual_information(pair: Comparison) -> tuple[float, np.ndarray]:
    counts = np.zeros((_BINS, _BINS))
    for image in (pair.first, pair.second):
        image.clip(0, 1, out=image)
    forces.joint_histogram(pair.first, pair.second, counts)
    joint = ndimage.gaussian_filter(counts + 1e-2, 1.0)
    joint /= joint.sum()
    pointwise = np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
    slopes = np.stack(np.gradient(pointwise, 1 / (_BINS - 1)))
    # The slopes' mean square is the Fisher information, which stands in for the curvature.
    _uniform(pair, gain=np.sqrt((joint * slopes**2).sum() / 2))
    pair.local[0] = counts.sum() / pair.local[0].size
    return counts.sum() * (1 - np.exp(-2 * (joint * pointwise).sum())), slopes.astype(float32)


def _uniform(pair: Comparison, gain: float) -> None:
    """Give every block the same gains, and no offset."""
    pair.local[1:3], pair.local[3] = gain, 0


METRICS: dict[str, Callable[[Comparison], tuple[float, np.ndarray]]] = {
    "cc": _local_correlation,
    "mi": _mutual_information,
    "ssd": _squared_differences,
}
