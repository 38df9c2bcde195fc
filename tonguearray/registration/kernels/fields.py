"""SyN's step of a displacement field, and the field's Jacobians. Both are in units of its own nodes."""

import numpy as np
from numpy import float32, uint64

from tonguearray.jit import kernel

_DAMPING = float32(0.75)  # Levenberg's, over the mean Hessian, so that flat regions take small steps
_MOMENTUM = float32(0.65)
_LONGEST = float32(0.23)  # nodes, for each half-way map's step: too short to fold a cell


@kernel
def advance(forces: np.ndarray, rate: np.ndarray, gain: np.ndarray, velocity: np.ndarray) -> None:
    """Add a damped Gauss-Newton step to ``velocity``, and cap its length.

    The step is scaled by ``rate`` and by ``gain`` along each axis. The gain, at most 1, falls while steps
    run against the velocity: clean images would otherwise swing about the answer for ever. ``forces`` is
    overwritten.
    """
    f, v = forces.reshape(4, -1), velocity.reshape(3, -1)
    hessian, ridge = f[3], _DAMPING * f[3].sum() / float32(f[3].size) + float32(1e-20)
    for axis in range(3):
        step, old = f[axis], v[axis]
        along = new_size = old_size = float32(0)
        for i in range(step.size):
            step[i] /= hessian[i] + ridge
            along += step[i] * old[i]
            new_size += step[i] * step[i]
            old_size += old[i] * old[i]
        cosine = along / (np.sqrt(new_size) * np.sqrt(old_size) + float32(1e-20))
        gain[axis] = min(gain[axis] * (1 + 0.6 * (cosine + 0.3)), 1)
        scale = rate[axis] * gain[axis]
        for i in range(step.size):
            old[i] = _MOMENTUM * old[i] + scale * step[i]
    vx, vy, vz = v[0], v[1], v[2]
    for i in range(vx.size):
        cap = _LONGEST / np.sqrt(vx[i] * vx[i] + vy[i] * vy[i] + vz[i] * vz[i] + _LONGEST * _LONGEST)
        vx[i], vy[i], vz[i] = vx[i] * cap, vy[i] * cap, vz[i] * cap


@kernel
def least_jacobians(fields: np.ndarray, outs: np.ndarray) -> None:
    """Write the smallest Jacobian determinant at each node, over the eight cells that meet there.

    Cells past the edges count, so the map is checked everywhere.
    """
    _, _, nz, ny, nx = fields.shape
    plane, size, counts, strides = ny * nx, nz * ny * nx, (nx, ny, nz), (1, nx, ny * nx)
    # Along which axis, and which component: the edge from each node to the next, after a plane of padding.
    edges, spare = np.zeros((3, 3, plane + size), float32), np.empty(size, float32)
    for item in range(len(fields)):
        field, out = fields[item].reshape(3, -1), outs[item].reshape(-1)
        for axis, component in np.ndindex(3, 3):
            here, edge = field[component], edges[axis, component, plane:]
            ahead = here[strides[axis] :]
            for n in range(ahead.size):
                edge[n] = ahead[n] - here[n]
            edge.reshape(-1, counts[axis], strides[axis])[:, -1] = 0
        a, b, c = edges[0], edges[1], edges[2]
        for corner in range(8 if nz > 1 else 4):
            # From one row to the other, ending in the result: in place it would compile to masked stores.
            least, before = (out, spare) if corner & 1 else (spare, out)
            x, y = uint64(plane - (corner & 1)), uint64(plane - nx * (corner >> 1 & 1))
            z = uint64(plane - plane * (corner >> 2))
            for n in range(uint64(size)):
                i, j, k, known = x + n, y + n, z + n, before[n]
                ax, by, cz = a[0, i] + float32(1), b[1, j] + float32(1), c[2, k] + float32(1)
                volume = (
                    ax * (by * cz - b[2, j] * c[1, k])
                    - a[1, i] * (b[0, j] * cz - b[2, j] * c[0, k])
                    + a[2, i] * (b[0, j] * c[1, k] - by * c[0, k])
                )
                least[n] = volume if (corner == 0) | (volume < known) else known
