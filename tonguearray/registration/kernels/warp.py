"""Resampling an image through a displacement field that may be coarser than the result."""

import numpy as np
from numpy import float32, int32, uint32, uint64

from tonguearray.jit import kernel


@kernel
def _between(position: int, block: int, nodes: int) -> tuple[int, int, float32]:
    """The two nodes around a voxel, and the weight of the second. Nodes lie in the middle of blocks."""
    at = min(max((position + 0.5) / block - 0.5, 0.0), nodes - 1.0)
    below = int(at)
    return below, min(below + 1, nodes - 1), float32(at - below)


@kernel
def _node_plane(field: np.ndarray, z: int, ramp: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` (3, y, x) with ``ramp @ (x, y, 0, u_x, u_y, u_z, 0)``, from one plane of nodes."""
    _, _, rows, columns = field.shape
    _, ny, nx = out.shape
    left, right, share = np.empty(nx, uint32), np.empty(nx, uint32), np.empty(nx, float32)
    for x in range(nx):
        left[x], right[x], share[x] = _between(x, block[0], columns)
    nodes, wide = np.empty(rows * columns, float32), np.empty((rows, nx), float32)
    ux, uy, uz = field[0, z].reshape(-1), field[1, z].reshape(-1), field[2, z].reshape(-1)
    for axis in range(3):
        per_x, per_y = float32(ramp[axis, 0]), float32(ramp[axis, 1])
        a, b, c = float32(ramp[axis, 3]), float32(ramp[axis, 4]), float32(ramp[axis, 5])
        for i in range(nodes.size):
            nodes[i] = a * ux[i] + b * uy[i] + c * uz[i]
        for row in range(rows):
            start = uint64(row * columns)
            for x in range(nx):
                first = nodes[start + left[x]]
                wide[row, x] = (
                    first + share[x] * (nodes[start + right[x]] - first) + per_x * float32(int32(x))
                )
        for y in range(ny):
            below, above, weight = _between(y, block[1], rows)
            low, high, shift = uint64(below), uint64(above), per_y * float32(y)
            for x in range(nx):
                out[axis, y, x] = wide[low, x] + weight * (wide[high, x] - wide[low, x]) + shift


@kernel
def _cell(at: float32, last: float32) -> tuple[int32, float32]:
    """The voxel before a position, and the share of the next; NaN over half a voxel outside."""
    zero = float32(0)
    inside = at if at > zero else zero
    inside = inside if inside < last else last
    cell = np.floor(inside if inside < last else last - float32(1))
    cell = cell if cell > zero else zero
    return int32(cell), inside - cell if abs(at - inside) <= float32(0.5) else float32(np.nan)


@kernel
def warp(
    images: np.ndarray, placements: np.ndarray, fields: np.ndarray, block: np.ndarray, outs: np.ndarray
) -> None:
    """``out[p] = image[placement @ (p, field(p), 1)]``, where one node of the field serves ``block`` voxels.

    Interpolation is linear. The result is NaN where the nearest voxel is NaN or lies outside the image.
    """
    _, nz, ny, nx = outs.shape
    size = ny * nx
    _, depth, height, width = images.shape
    last_x, last_y, last_z = float32(width - 1), float32(height - 1), float32(depth - 1)
    row, slab = int32(width), int32(width * height)
    dx, dy, dz = uint64(width > 1), uint64(row * (height > 1)), uint64(slab * (depth > 1))
    planes, held = np.empty((2, 3, ny, nx), float32), np.empty(2, np.int64)
    offset, fraction = np.empty(size, uint32), np.empty((3, size), float32)
    fx, fy, fz, half = fraction[0], fraction[1], fraction[2], float32(0.5)

    for plane in range(len(outs) * nz):
        item, z = plane // nz, plane % nz
        flat, field = images[item % len(images)].reshape(-1), fields[item % len(fields)]
        ramp = placements[item % len(placements)]
        if z == 0:
            held[0] = held[1] = -1
        below, above, weight = _between(z, block[2], field.shape[1])
        for node in (below, above):
            if held[node % 2] != node:
                _node_plane(field, node, ramp, block, planes[node % 2])
                held[node % 2] = node
        low, high = planes[below % 2].reshape(3, -1), planes[above % 2].reshape(3, -1)
        sx, sy = float32(ramp[0, 2] * z + ramp[0, 6]), float32(ramp[1, 2] * z + ramp[1, 6])
        sz = float32(ramp[2, 2] * z + ramp[2, 6])
        for i in range(size):
            x, fx[i] = _cell(low[0, i] + weight * (high[0, i] - low[0, i]) + sx, last_x)
            y, fy[i] = _cell(low[1, i] + weight * (high[1, i] - low[1, i]) + sy, last_y)
            k, fz[i] = _cell(low[2, i] + weight * (high[2, i] - low[2, i]) + sz, last_z)
            offset[i] = x + y * row + k * slab

        result = outs[item, z].reshape(-1)
        if dz == 0:
            for i in range(size):
                o = uint64(offset[i])
                a = flat[o] + fx[i] * (flat[o + dx] - flat[o])
                b = flat[o + dy] + fx[i] * (flat[o + dy + dx] - flat[o + dy])
                result[i] = a + fy[i] * (b - a) + fz[i]
        else:
            for i in range(size):
                o = uint64(offset[i])
                p = o + dz
                a = flat[o] + fx[i] * (flat[o + dx] - flat[o])
                b = flat[o + dy] + fx[i] * (flat[o + dy + dx] - flat[o + dy])
                c = flat[p] + fx[i] * (flat[p + dx] - flat[p])
                d = flat[p + dy] + fx[i] * (flat[p + dy + dx] - flat[p + dy])
                a += fy[i] * (b - a)
                result[i] = a + fz[i] * (c + fy[i] * (d - c) - a)

        # Beside a gap the nearest voxel stands in, or gaps would grow with every resampling.
        pending = False
        for i in range(size):
            pending |= np.isnan(result[i]) & (not np.isnan(fx[i] + fy[i] + fz[i]))
        if pending:
            for i in range(size):
                if np.isnan(result[i]) and not np.isnan(fx[i] + fy[i] + fz[i]):
                    step = (
                        dx * uint64(fx[i] >= half) + dy * uint64(fy[i] >= half) + dz * uint64(fz[i] >= half)
                    )
                    result[i] = flat[offset[i] + step]
