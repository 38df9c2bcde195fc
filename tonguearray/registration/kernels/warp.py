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
    """Fill ``out`` (3, y, x) with ``ramp @ (x, y, u_x, u_y, u_z)``, from one plane of nodes."""
    _, _, rows, columns = field.shape
    _, ny, nx = out.shape
    left, right, share = np.empty(nx, uint32), np.empty(nx, uint32), np.empty(nx, float32)
    for x in range(nx):
        left[x], right[x], share[x] = _between(x, block[0], columns)
    nodes, wide = np.empty(rows * columns, float32), np.empty((rows, nx), float32)
    ux, uy, uz = field[0, z].reshape(-1), field[1, z].reshape(-1), field[2, z].reshape(-1)
    for axis in range(3):
        per_x, per_y, a, b, c = ramp[axis, 0], ramp[axis, 1], ramp[axis, 2], ramp[axis, 3], ramp[axis, 4]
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
def warp(
    image: np.ndarray,
    matrix: np.ndarray,
    field: np.ndarray,
    basis: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out[p] = image[matrix @ p + basis @ field(p)]``, where one node of the field serves ``block`` voxels.

    Interpolation is linear. The result is NaN where the nearest voxel is NaN or lies outside the image.
    """
    nz, ny, nx = out.shape
    size = ny * nx
    sizes = (image.shape[2], image.shape[1], image.shape[0])
    strides = (1, image.shape[2], image.shape[2] * image.shape[1])
    dx, dy, dz = uint64(min(sizes[0] - 1, 1)), uint64(min(sizes[1] - 1, 1)), uint64(min(sizes[2] - 1, 1))
    dy, dz = dy * uint64(strides[1]), dz * uint64(strides[2])
    flat = image.reshape(-1)
    ramp = np.empty((3, 5), float32)
    for axis in range(3):
        for k in range(5):
            ramp[axis, k] = matrix[axis, k] if k < 2 else basis[axis, k - 2]
    planes, held = np.zeros((2, 3, ny, nx), float32), np.full(2, -1)
    offset, fraction = np.empty(size, uint32), np.zeros((3, size), float32)
    result, nan, half = np.empty(size, float32), float32(np.nan), float32(0.5)
    fx, fy, fz = fraction[0], fraction[1], fraction[2]

    for z in range(nz):
        below, above, weight = _between(z, block[2], field.shape[1])
        for node in (below, above):
            if held[node % 2] != node:
                _node_plane(field, node, ramp, block, planes[node % 2])
                held[node % 2] = node
        for i in range(size):
            offset[i] = 0
        for axis in range(3):
            low, high = planes[below % 2, axis].reshape(-1), planes[above % 2, axis].reshape(-1)
            shift = float32(matrix[axis, 2] * z + matrix[axis, 3])
            last, last_cell = float32(sizes[axis] - 1), float32(max(sizes[axis] - 2, 0))
            stride, part = uint32(strides[axis]), fraction[axis]
            for i in range(size):
                at = low[i] + weight * (high[i] - low[i]) + shift
                inside = at if at > float32(0) else float32(0)
                inside = inside if inside < last else last
                cell = np.floor(inside if inside < last_cell else last_cell)
                offset[i] += uint32(int32(cell)) * stride
                part[i] = inside - cell if abs(at - inside) <= half else nan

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
        target, pending = out[z].reshape(-1), int32(0)
        for i in range(size):
            target[i] = result[i]
            pending |= np.isnan(result[i]) & (not np.isnan(fx[i] + fy[i] + fz[i]))
        if pending:
            for i in range(size):
                if np.isnan(result[i]) and not np.isnan(fx[i] + fy[i] + fz[i]):
                    step = (
                        dx * uint64(fx[i] >= half) + dy * uint64(fy[i] >= half) + dz * uint64(fz[i] >= half)
                    )
                    target[i] = flat[offset[i] + step]
