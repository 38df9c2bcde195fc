"""The inner loops of `tracking`, on stacks: the data term's gradient, and the Gauss-Newton step."""

import numpy as np
from numpy import float32, uint64

from tonguearray.jit import kernel


@kernel
def gradient(
    residuals: np.ndarray, shadings: np.ndarray, slopes: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Return each block's sum of ``slopes`` (3, z, y, x) times the residual, less the block's shading."""
    count, nz, ny, nx = residuals.shape
    totals = np.zeros((count, 3, *shadings.shape[1:]), float32)
    offset, sums, shift = np.empty(nx, float32), np.empty(nx, float32), uint64(block[0] - 1)
    for item, k, j in np.ndindex(shadings.shape[:3]):
        for x in range(uint64(nx)):
            offset[x] = shadings[item, k, j, x >> shift]
        for axis in range(3 if nz > 1 else 2):
            sums[:] = 0
            for z in range(k * block[2], min((k + 1) * block[2], nz)):
                for y in range(j * block[1], min((j + 1) * block[1], ny)):
                    values, slope = residuals[item, z, y], slopes[axis, z, y]
                    for x in range(nx):
                        term = slope[x] * (values[x] - offset[x])
                        sums[x] += term if term == term else float32(0)
            for x in range(uint64(nx)):
                totals[item, axis, k, j, x >> shift] += sums[x]
    return totals


@kernel
def _laplacian(values: np.ndarray, edges: np.ndarray, row: int, plane: int, out: np.ndarray) -> None:
    """Apply the Laplacian with these edge weights. Arrays are flat, with ``plane`` zeros at both ends."""
    here, result = values[plane:], out[plane:]
    x0, x1, y0, y1 = values[plane - 1 :], values[plane + 1 :], values[plane - row :], values[plane + row :]
    left, right = edges[0, plane - 1 :], edges[0, plane:]
    up, down = edges[1, plane - row :], edges[1, plane:]
    size = len(values) - 2 * plane
    for i in range(size):
        v = here[i]
        across = left[i] * (v - x0[i]) + right[i] * (v - x1[i])
        result[i] = across + up[i] * (v - y0[i]) + down[i] * (v - y1[i])
    z1, under, over = values[2 * plane :], edges[2], edges[2, plane:]
    for i in range(size if size > plane else 0):
        result[i] += under[i] * (here[i] - values[i]) + over[i] * (here[i] - z1[i])


@kernel
def step(
    fields: np.ndarray,
    descents: np.ndarray,
    hessian: np.ndarray,
    edges: np.ndarray,
    ridge: np.ndarray,
    preconditioner: np.ndarray,
    bending: float32,
    iterations: int,
) -> None:
    """Add one Gauss-Newton step to each of the ``fields``, by Jacobi-preconditioned conjugate gradients.

    ``descents`` are the data term's negative gradients, and ``hessian`` (3, 3, node) is its Hessian. The
    prior's is ``diag(ridge) + L + bending L²``, where ``edges`` are the weights of the Laplacian ``L``.
    ``preconditioner`` (3, node) is one over the diagonal of their sum.
    """
    _, _, nz, ny, nx = fields.shape
    plane, size, axes = ny * nx, nz * ny * nx, 3 if nz > 1 else 2
    direction, product = np.zeros((3, size + 2 * plane), float32), np.empty((3, size), float32)
    once, twice = np.zeros_like(direction[0]), np.zeros_like(direction[0])
    first, second = once[plane:], twice[plane:]
    for item in range(len(fields)):
        steps, residual, before = fields[item].reshape(3, -1), descents[item].reshape(3, -1), float32(1)
        direction[:, plane:-plane] = steps
        # The first iteration only subtracts the prior's gradient at the present field.
        for iteration in range(iterations + 1):
            curvature = float32(0)
            for axis in range(axes):
                _laplacian(direction[axis], edges, nx, plane, once)
                _laplacian(once, edges, nx, plane, twice)
                along, out = direction[axis, plane:], product[axis]
                for i in range(size):
                    out[i] = ridge[i] * along[i] + first[i] + bending * second[i]
                for other in range(axes if iteration else 0):
                    across, entry = direction[other, plane:], hessian[axis, other]
                    for i in range(size):
                        out[i] += entry[i] * across[i]
                for i in range(size):
                    curvature += out[i] * along[i]
            length = before / (curvature + float32(1e-20)) if iteration else float32(1)
            move, after = length if iteration else float32(0), float32(0)
            for axis in range(axes):
                along = direction[axis, plane:]
                for i in range(size):
                    steps[axis, i] += move * along[i]
                    residual[axis, i] -= length * product[axis, i]
                    after += residual[axis, i] ** 2 * preconditioner[axis, i]
            kept, before = after / (before + float32(1e-20)) if iteration else float32(0), after
            for axis in range(axes):
                along = direction[axis, plane:]
                for i in range(size):
                    along[i] = residual[axis, i] * preconditioner[axis, i] + kept * along[i]
