"""Displacement fields in units of their own nodes: linear between nodes, and constant past the edges."""

import numpy as np
from numpy import float32, int32, uint64

from tonguearray.jit import kernel


@kernel
def advance(
    forces: np.ndarray,
    damping: float32,
    rate: np.ndarray,
    momentum: float32,
    limit: float32,
    gain: np.ndarray,
    velocity: np.ndarray,
) -> None:
    """Add a damped Gauss-Newton step to ``velocity``, and cap its length.

    The step is scaled by ``rate`` and by ``gain`` along each axis. The gain, at most 1, falls while steps
    run against the velocity: clean images would otherwise swing about the answer for ever. ``forces`` is
    overwritten.
    """
    f, v = forces.reshape(4, -1), velocity.reshape(3, -1)
    hessian, total = f[3], float32(0)
    for i in range(hessian.size):
        total += hessian[i]
    ridge = damping * total / float32(hessian.size) + float32(1e-20)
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
            old[i] = momentum * old[i] + scale * step[i]
    vx, vy, vz = v[0], v[1], v[2]
    for i in range(vx.size):
        cap = limit / np.sqrt(vx[i] * vx[i] + vy[i] * vy[i] + vz[i] * vz[i] + limit * limit)
        vx[i], vy[i], vz[i] = vx[i] * cap, vy[i] * cap, vz[i] * cap


@kernel
def compose(inners: np.ndarray, sign: float32, outers: np.ndarray, outs: np.ndarray) -> None:
    """Write to ``outs``, which is not ``outers``, the moves by ``sign * inner`` and then by ``outer``."""
    _, _, nz, ny, nx = outers.shape
    size = ny * nx
    sizes, strides = (nx, ny, nz), (1, nx, size)
    dx, dy, dz = uint64(min(nx - 1, 1)), uint64(min(ny - 1, 1) * nx), uint64(min(nz - 1, 1) * size)
    ramps, fraction = np.empty((3, size), float32), np.zeros((3, size), float32)
    offset, result = np.empty(size, np.uint32), np.empty(size, float32)
    fx, fy, fz = fraction[0], fraction[1], fraction[2]
    for y in range(ny):
        for x in range(nx):
            ramps[0, y * nx + x], ramps[1, y * nx + x] = x, y
    axes = 3 if nz > 1 else 2
    for plane in range(len(outs) * nz):
        item, z = plane // nz, plane % nz
        inner, outer, out = inners[item % len(inners)], outers[item % len(outers)], outs[item]
        for i in range(size):
            offset[i], ramps[2, i] = 0, z
        for axis in range(axes):
            step, ramp, part = inner[axis, z].reshape(-1), ramps[axis], fraction[axis]
            last, last_cell, stride = (
                float32(sizes[axis] - 1),
                float32(max(sizes[axis] - 2, 0)),
                strides[axis],
            )
            for i in range(size):
                at = ramp[i] + sign * step[i]
                at = at if at > float32(0) else float32(0)
                at = at if at < last else last
                cell = np.floor(at if at < last_cell else last_cell)
                offset[i] += np.uint32(int32(cell)) * np.uint32(stride)
                part[i] = at - cell
        for axis in range(3):
            flat, step, target = outer[axis].reshape(-1), inner[axis, z].reshape(-1), out[axis, z].reshape(-1)
            for i in range(size if axis < axes else 0):
                o = uint64(offset[i])
                p = o + dz
                a = flat[o] + fx[i] * (flat[o + dx] - flat[o])
                b = flat[o + dy] + fx[i] * (flat[o + dy + dx] - flat[o + dy])
                c = flat[p] + fx[i] * (flat[p + dx] - flat[p])
                d = flat[p + dy] + fx[i] * (flat[p + dy + dx] - flat[p + dy])
                a += fy[i] * (b - a)
                result[i] = a + fz[i] * (c + fy[i] * (d - c) - a)
            for i in range(size):
                target[i] = result[i] + sign * step[i] if axis < axes else float32(0)


@kernel
def least_jacobians(fields: np.ndarray, outs: np.ndarray) -> None:
    """Write the smallest Jacobian determinant at each node, over the eight cells that meet there.

    Cells past the edges count, so the map is checked everywhere.
    """
    _, _, nz, ny, nx = fields.shape
    size, one = ny * nx, float32(1)
    sides = np.zeros((3, 2, 3, size), float32)  # along which axis, behind or ahead, which component
    spare = np.empty(size, float32)
    for number in range(len(outs) * nz):
        field, out, z = fields[number // nz], outs[number // nz], number % nz
        for component in range(3):
            plane = field[component, z].reshape(-1)
            for axis, stride in ((0, 1), (1, nx)):
                behind, ahead, shifted = (
                    sides[axis, 0, component, stride:],
                    sides[axis, 1, component],
                    plane[stride:],
                )
                for i in range(size - stride):
                    behind[i] = ahead[i] = shifted[i] - plane[i]
            for row in range(0, size, nx):
                sides[0, 0, component, row] = sides[0, 1, component, row + nx - 1] = 0
            under, over = (
                field[component, max(z - 1, 0)].reshape(-1),
                field[component, min(z + 1, nz - 1)].reshape(-1),
            )
            behind, ahead = sides[2, 0, component], sides[2, 1, component]
            for i in range(size):
                behind[i], ahead[i] = plane[i] - under[i], over[i] - plane[i]
        for corner in range(8 if nz > 1 else 4):
            # From one row to the other, ending in the result: in place it would compile to masked stores.
            least, before = (out[z].reshape(-1), spare) if corner & 1 else (spare, out[z].reshape(-1))
            a, b, c = sides[0, corner & 1], sides[1, corner >> 1 & 1], sides[2, corner >> 2]
            for i in range(size):
                ax, by, cz = a[0, i] + one, b[1, i] + one, c[2, i] + one
                volume = (
                    ax * (by * cz - b[2, i] * c[1, i])
                    - a[1, i] * (b[0, i] * cz - b[2, i] * c[0, i])
                    + a[2, i] * (b[0, i] * c[1, i] - by * c[0, i])
                )
                known = before[i]
                least[i] = volume if (corner == 0) | (volume < known) else known
