"""Resampling through a displacement field, which is linear between its nodes and constant past the edges."""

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
def _cell(at: float32, size: int, reach: float32) -> tuple[int32, float32]:
    """The voxel before a position, and the share of the next; NaN further than ``reach`` outside."""
    zero, last = float32(0), float32(size - 1)
    inside = at if at > zero else zero
    inside = inside if inside < last else last
    cell = np.floor(inside if inside < last else last - float32(1))
    cell = cell if cell > zero else zero
    return int32(cell), inside - cell if abs(at - inside) <= reach else float32(np.nan)


@kernel
def _strides(image: np.ndarray) -> tuple[uint64, uint64, uint64]:
    """The flat distance to the next voxel along x, y and z. It is 0 where there is no other."""
    depth, height, width = image.shape
    return uint64(width > 1), uint64(width * (height > 1)), uint64(width * height * (depth > 1))


@kernel
def _interpolate(image: np.ndarray, offset: np.ndarray, fraction: np.ndarray, out: np.ndarray) -> None:
    """Interpolate linearly in the cells at these flat offsets, at each one's fractions along x, y and z."""
    flat, (dx, dy, dz) = image.reshape(-1), _strides(image)
    fx, fy, fz = fraction[0], fraction[1], fraction[2]
    for i in range(out.size):
        o = uint64(offset[i])
        a = flat[o] + fx[i] * (flat[o + dx] - flat[o])
        b = flat[o + dy] + fx[i] * (flat[o + dy + dx] - flat[o + dy])
        near = far = a + fy[i] * (b - a)
        if dz:
            o += dz
            a = flat[o] + fx[i] * (flat[o + dx] - flat[o])
            b = flat[o + dy] + fx[i] * (flat[o + dy + dx] - flat[o + dy])
            far = a + fy[i] * (b - a)
        out[i] = near + fz[i] * (far - near)


@kernel
def compose(inners: np.ndarray, sign: float32, outers: np.ndarray, outs: np.ndarray) -> None:
    """Write to ``outs``, which is not ``outers``, the moves by ``sign * inner`` and then by ``outer``."""
    _, _, nz, ny, nx = outers.shape
    size, anywhere = ny * nx, float32(np.inf)
    columns, rows, result = np.empty(size, float32), np.empty(size, float32), np.empty(size, float32)
    offset, fraction = np.empty(size, uint32), np.empty((3, size), float32)
    for y, x in np.ndindex(ny, nx):
        columns[y * nx + x], rows[y * nx + x] = x, y
    for item, z in np.ndindex(len(outs), nz):
        inner, out = inners[item % len(inners)].reshape(3, nz, -1), outs[item].reshape(3, nz, -1)
        for i in range(size):
            x, fraction[0, i] = _cell(columns[i] + sign * inner[0, z, i], nx, anywhere)
            y, fraction[1, i] = _cell(rows[i] + sign * inner[1, z, i], ny, anywhere)
            k, fraction[2, i] = _cell(float32(z) + sign * inner[2, z, i], nz, anywhere)
            offset[i], out[2, z, i] = x + y * int32(nx) + k * int32(size), 0
        for axis in range(3 if nz > 1 else 2):
            _interpolate(outers[item % len(outers), axis], offset, fraction, result)
            for i in range(size):
                out[axis, z, i] = result[i] + sign * inner[axis, z, i]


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
    planes, held = np.empty((2, 3, ny, nx), float32), np.empty(2, np.int64)
    offset, fraction = np.empty(size, uint32), np.empty((3, size), float32)
    fx, fy, fz, half = fraction[0], fraction[1], fraction[2], float32(0.5)

    for item, z in np.ndindex(len(outs), nz):
        image, field = images[item % len(images)], fields[item % len(fields)]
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
            x, fx[i] = _cell(low[0, i] + weight * (high[0, i] - low[0, i]) + sx, width, half)
            y, fy[i] = _cell(low[1, i] + weight * (high[1, i] - low[1, i]) + sy, height, half)
            k, fz[i] = _cell(low[2, i] + weight * (high[2, i] - low[2, i]) + sz, depth, half)
            offset[i] = x + y * int32(width) + k * int32(width * height)

        result = outs[item, z].reshape(-1)
        _interpolate(image, offset, fraction, result)

        # Beside a gap the nearest voxel stands in, or gaps would grow with every resampling.
        pending = False
        for i in range(size):
            pending |= np.isnan(result[i]) & (not np.isnan(fx[i] + fy[i] + fz[i]))
        if pending:
            flat, (dx, dy, dz) = image.reshape(-1), _strides(image)
            for i in range(size):
                if np.isnan(result[i]) and not np.isnan(fx[i] + fy[i] + fz[i]):
                    step = dx * (fx[i] >= half) + dy * (fy[i] >= half) + dz * (fz[i] >= half)
                    result[i] = flat[offset[i] + step]
