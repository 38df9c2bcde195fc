"""Solve for the Gauss-Newton step of the motion u, under penalties on bending and on volume change.

The objective is ``data(u) + Σ bending |∇²(u - rest)|² + Σ firmness (J - 1)² + anchor |u - rest|²``, where J
is the Jacobian determinant. Both penalties are made robust by iterative reweighting. The aim is that of Xing
et al., "Phase vector incompressible registration algorithm for motion estimation from tagged magnetic
resonance images", but volume is kept by a penalty and not by a projection.

Everything here is in units of the nodes, with components and axes in the order x, y, z. A slice has two.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy import float32

from tonguearray.jit import kernel
from tonguearray.linear import conjugate_gradients
from tonguearray.registration.kernels import filters
from tonguearray.registration.pyramid import gaussian
from tonguearray.tagged.strain import axes_of, cofactors, deformation_gradient, turned

_ITERATIONS = 8
_AIR = float32(0.2)  # how much air resists bending, as a share of tissue
_ANCHOR = float32(0.02)  # holds nodes that nothing else does
_SWELLING = float32(0.1)  # the change of volume beyond which a node is taken for a gap


@dataclass(frozen=True, eq=False)
class DataTerm:
    """A quadratic model of the images' misfit, which is least where ``hessian @ step = descent``."""

    descent: np.ndarray  # minus the gradient, as (axis, z, y, x)
    hessian: np.ndarray  # (axis, axis, z, y, x)

    def __add__(self, other: "DataTerm") -> "DataTerm":
        return DataTerm(self.descent + other.descent, self.hessian + other.hessian)


class Tissue:
    """The prior: a penalty on bending and, in a volume, on change of volume. Air counts for less."""

    def __init__(self, solid: np.ndarray) -> None:
        self.shape, self.axes = solid.shape, axes_of(solid.shape)
        self.strides = np.array([1, solid.shape[2], solid[0].size][: self.axes])
        padded = np.pad(solid.astype(float32), 1, constant_values=np.nan)

        def shifted(offset: np.ndarray) -> np.ndarray:
            return np.roll(padded, -offset[::-1], (0, 1, 2))[1:-1, 1:-1, 1:-1]

        unit, pairs = np.eye(3, dtype=int), list(combinations_with_replacement(range(self.axes), 2))
        # A bend is a difference along one axis of differences along another. It counts if all is tissue.
        self.bends = np.array([(self.strides[a], self.strides[b]) for a, b in pairs])
        held = [shifted(-unit[a]) * solid * shifted(unit[b] - unit[a]) * shifted(unit[b]) for a, b in pairs]
        twice = np.array([1 + (a != b) for a, b in pairs], float32)[:, None]
        self.held = twice * np.nan_to_num(np.reshape(held, (len(pairs), -1)) + _AIR)
        inner = solid * np.prod([shifted(way * unit[a]) for a in range(3) for way in (-1, 1)], axis=0)
        self.inner = np.nan_to_num(inner).reshape(-1)

    def loosened(self, steps: np.ndarray, most: float) -> np.ndarray:
        """Return the bends' weights, lowered where tissue slides and so bends by more than ``most``."""
        flat, total = steps[: self.axes].reshape(self.axes, -1), np.zeros(self.inner.size, float32)
        for (a, b), held in zip(self.bends, self.held, strict=True):
            slope = flat[:, a:] - flat[:, :-a]
            total[a:-b] += held[a:-b] * np.square(slope[:, b:] - slope[:, :-b]).sum(axis=0)
        return self.held / np.sqrt(1 + total / float32(most**2))

    def step(
        self, steps: np.ndarray, rest: np.ndarray, data: DataTerm, bending: np.ndarray, firmness: float
    ) -> np.ndarray:
        """Return the nodes' steps after one Gauss-Newton iteration.

        ``data`` is linearised on the tissue as it lay in the first frame. ``bending`` weighs departures from
        the steps ``rest``, and ``firmness`` changes of volume.
        """
        axes = self.axes
        slopes, volume = cofactors(deformation_gradient(steps).reshape(axes, axes, -1))
        # The chain rule brings in the deformation gradient's inverse transpose, bounded in crushed tissue.
        turn = slopes / np.maximum(volume, np.abs(slopes).max(axis=(0, 1)) / 3 + float32(1e-3))
        slack = (rest - steps)[:axes].reshape(axes, -1)
        descent = np.einsum("ijn,jn->in", turn, data.descent.reshape(axes, -1)) + _ANCHOR * slack
        hessian = turned(data.hessian.reshape(axes, axes, -1), turn, turn)
        for axis in range(axes):
            hessian[axis, axis] += _ANCHOR
        # A gap that is too narrow to be seen may open or close, so a large change of volume is let go.
        firm = float32(firmness) * self.inner / (1 + np.square((volume - 1) / _SWELLING))
        model, nothing = (self.bends, bending, self.strides, slopes), np.zeros_like(firm)
        _add_penalties(slack, *model, nothing, firm * (1 - volume), descent)

        def product(vector: np.ndarray) -> np.ndarray:
            result = np.einsum("ijn,jn->in", hessian, vector)
            _add_penalties(vector, *model, firm, nothing, result)
            return result

        # Two levels precondition: the diagonal for single nodes, and a smoothed one for long waves.
        held, bent = np.einsum("iin->n", hessian) / axes, bending.sum(axis=0)
        fine, coarse = 1 / (held + 5 * bent + firm / 2), held + bent / 20
        taps = [gaussian(1.2 * (size > 1)) for size in self.shape[::-1]]
        filters.smooth(coarse.reshape(1, *self.shape), *taps)
        coarse = np.sqrt(5 / coarse)

        def precondition(residual: np.ndarray) -> np.ndarray:
            long_waves = coarse * residual
            filters.smooth(long_waves.reshape(axes, *self.shape), *taps)
            return coarse * long_waves + fine * residual

        found = conjugate_gradients(product, descent, precondition, iterations=_ITERATIONS)
        result = steps.copy()
        result[:axes] += found.reshape(axes, *self.shape)
        return result


@kernel
def _add_penalties(
    steps: np.ndarray,
    bends: np.ndarray,
    bending: np.ndarray,
    strides: np.ndarray,
    slopes: np.ndarray,
    firm: np.ndarray,
    pressure: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to ``out`` the penalties' Hessian times flat ``steps``, and J's gradient times ``pressure``."""
    axes, size = steps.shape
    margin, half = 2 * strides[-1], float32(0.5)
    padded = np.zeros(size + 2 * margin, float32)
    load = padded[margin:]
    for k in range(len(bends)):
        a, b = bends[k, 0], bends[k, 1]
        for axis in range(axes):
            p, q, r, s = steps[axis], steps[axis, a:], steps[axis, b:], steps[axis, a + b :]
            weight, target = bending[k, a:], out[axis]
            for i in range(size - a - b):
                load[i] = weight[i] * (p[i] - q[i] - r[i] + s[i])
            for i in range(size - a - b, size):
                load[i] = 0
            q, r, s = padded[margin - a :], padded[margin - b :], padded[margin - a - b :]
            for i in range(size):
                target[i] += load[i] - q[i] - r[i] + s[i]
    if axes == 2:
        return
    swelling = np.zeros(size, float32)
    for axis in range(3):
        for along in range(3):
            a = strides[along]
            p, q, slope, target = steps[axis], steps[axis, 2 * a :], slopes[axis, along, a:], swelling[a:]
            for i in range(size - 2 * a):
                target[i] += half * slope[i] * (q[i] - p[i])
    for i in range(size):
        swelling[i] = half * (firm[i] * swelling[i] + pressure[i])
    for axis in range(3):
        for along in range(3):
            slope, target = slopes[axis, along], out[axis]
            for i in range(size):
                load[i] = slope[i] * swelling[i]
            p, q = padded[margin - strides[along] :], padded[margin + strides[along] :]
            for i in range(size):
                target[i] += p[i] - q[i]
