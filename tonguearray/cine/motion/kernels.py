"""The inner loops of tracking, on stacks: the pull of a frame on its field, and the step that answers it."""

import numpy as np
from numpy import float32, uint64

from tonguearray.jit import kernel


@kernel
def pull(
    residuals: np.ndarray, shadings: np.ndarray, slopes: np.ndarray, limit: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Return each block's sum of ``slopes`` (3, z, y, x) times the residual, less the block's ``shading``.

    A residual counts up to its voxel's ``limit``, so that tissue with no match cannot drag its surroundings.
    """
    count, nz, ny, nx = residuals.shape
    forces = np.zeros((count, 3, *shadings.shape[1:]), float32)
    row, shift = np.empty(nx, float32), uint64(block[0] - 1)
    for plane in range(count * nz):
        item, z = plane // nz, plane % nz
        residual, shading, sums = residuals[item], shadings[item], forces[item]
        for y in range(ny):
            k, j = z // block[2], y // block[1]
            values, offset, most = residual[z, y], shading[k, j], limit[z, y]
            for x in range(uint64(nx)):
                value = values[x] - offset[x >> shift]
                row[x] = min(max(value, -most[x]), most[x]) if value == value else float32(0)
            for axis in range(3 if nz > 1 else 2):
                slope, total = slopes[axis, z, y], sums[axis, k, j]
                for x in range(uint64(nx)):
                    total[x >> shift] += slope[x] * row[x]
    return forces


@kernel
def _tension(values: np.ndarray, springs: np.ndarray, row: int, plane: int, out: np.ndarray) -> None:
    """Sum the pull of each node's six springs. All arrays are flat, with ``plane`` zeros at both ends."""
    here, result = values[plane:], out[plane:]
    x0, x1, y0, y1 = values[plane - 1 :], values[plane + 1 :], values[plane - row :], values[plane + row :]
    left, right, up, down = (
        springs[0, plane - 1 :],
        springs[0, plane:],
        springs[1, plane - row :],
        springs[1, plane:],
    )
    size = len(values) - 2 * plane
    for i in range(size):
        v = here[i]
        result[i] = (
            left[i] * (v - x0[i]) + right[i] * (v - x1[i]) + up[i] * (v - y0[i]) + down[i] * (v - y1[i])
        )
    z1, under, over = values[2 * plane :], springs[2], springs[2, plane:]
    for i in range(size if size > plane else 0):
        result[i] += under[i] * (here[i] - values[i]) + over[i] * (here[i] - z1[i])


@kernel
def step(
    fields: np.ndarray,
    forces: np.ndarray,
    stiffness: np.ndarray,
    springs: np.ndarray,
    hold: np.ndarray,
    scaling: np.ndarray,
    bending: float32,
    iterations: int,
) -> None:
    """Add one Gauss-Newton step to each of the ``fields``, found by conjugate gradients.

    The image resists a step with ``stiffness`` (3, 3, node). The prior resists the whole field: ``hold`` ties
    each node to its place, ``springs`` tie it to its neighbours, and ``bending`` weighs their tension again.
    ``scaling`` (3, node) is one over the diagonal of all that.
    """
    _, _, nz, ny, nx = fields.shape
    plane, size, axes = ny * nx, nz * ny * nx, 3 if nz > 1 else 2
    way, once, twice = (
        np.zeros((3, size + 2 * plane), float32),
        np.zeros(size + 2 * plane, float32),
        np.zeros(size + 2 * plane, float32),
    )
    answer = np.empty((3, size), float32)
    for item in range(len(fields)):
        steps, rest, before = fields[item].reshape(3, -1), forces[item].reshape(3, -1), float32(1)
        for axis in range(axes):
            start, own = way[axis, plane:], steps[axis]
            for i in range(size):
                start[i] = own[i]
        # The first turn only takes the prior's pull on the present field off the forces.
        for turn in range(iterations + 1):
            curvature = float32(0)
            for axis in range(axes):
                _tension(way[axis], springs, nx, plane, once)
                _tension(once, springs, nx, plane, twice)
                along, first, second, out = way[axis, plane:], once[plane:], twice[plane:], answer[axis]
                for i in range(size):
                    out[i] = hold[i] * along[i] + first[i] + bending * second[i]
                for other in range(axes if turn else 0):
                    across, resistance = way[other, plane:], stiffness[axis, other]
                    for i in range(size):
                        out[i] += resistance[i] * across[i]
                for i in range(size):
                    curvature += out[i] * along[i]
            length = before / (curvature + float32(1e-20)) if turn else float32(1)
            move, after = length if turn else float32(0), float32(0)
            for axis in range(axes):
                own, left, along, out, scale = (
                    steps[axis],
                    rest[axis],
                    way[axis, plane:],
                    answer[axis],
                    scaling[axis],
                )
                for i in range(size):
                    own[i] += move * along[i]
                for i in range(size):
                    left[i] -= length * out[i]
                    after += left[i] * left[i] * scale[i]
            kept = after / (before + float32(1e-20)) if turn else float32(0)
            before = after
            for axis in range(axes):
                along, left, scale = way[axis, plane:], rest[axis], scaling[axis]
                for i in range(size):
                    along[i] = left[i] * scale[i] + kept * along[i]
