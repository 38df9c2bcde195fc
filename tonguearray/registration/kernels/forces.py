"""How two images on one grid agree, and the gradient of that agreement, which SyN calls the force.

Sums are kept per block of voxels, one block to a node of the field. So the windows of local correlation
slide over an eighth as many places as there are voxels, and the force arrives on the field's own grid.
A block is 1 or 2 voxels along each axis, and the images hold whole blocks.
"""

import numpy as np
from numpy import float32, int32, uint64

from tonguearray.jit import kernel


@kernel
def _pool(planes: np.ndarray, z: int, block: np.ndarray, out: np.ndarray) -> None:
    """Move the block sums of flat ``planes`` (channel, y * x) into ``out[:, z]``, and clear the planes."""
    _, _, ny, nx = out.shape
    pairs = np.empty(planes.shape[1] // block[0], float32)
    for channel in range(len(planes)):
        plane, target = planes[channel], out[channel, z].reshape(-1)
        if block[0] == 2:
            for i in range(pairs.size):
                pairs[i] = plane[2 * i] + plane[2 * i + 1]
        else:
            for i in range(pairs.size):
                pairs[i] = plane[i]
        second = float32(block[1] - 1)
        for y in range(ny):
            row, upper = uint64(y * nx), uint64(y * block[1] * nx)
            lower = upper + uint64((block[1] - 1) * nx)
            for x in range(uint64(nx)):
                target[row + x] = pairs[upper + x] + second * pairs[lower + x]
        for i in range(plane.size):
            plane[i] = 0


@kernel
def moments(first: np.ndarray, second: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """Sum 1, a, b, aa, bb and ab in each block, over the voxels that both images a and b measure."""
    size = first.shape[1] * first.shape[2]
    sums = np.zeros((6, size), float32)
    count, sum_a, sum_b, sum_aa, sum_bb, sum_ab = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    for z in range(len(first)):
        plane_a, plane_b = first[z].reshape(-1), second[z].reshape(-1)
        for i in range(size):
            a, b = plane_a[i], plane_b[i]
            both = not np.isnan(a + b)
            a, b = (a if both else float32(0)), (b if both else float32(0))
            count[i] += float32(1) if both else float32(0)
            sum_a[i] += a
            sum_b[i] += b
            sum_aa[i] += a * a
            sum_bb[i] += b * b
            sum_ab[i] += a * b
        if (z + 1) % block[2] == 0:
            _pool(sums, z // block[2], block, out)


@kernel
def standardise(windows: np.ndarray, floor: float32) -> float:
    """Turn windowed `moments`, in place, into the coefficients of `forces` for local correlation.

    Each image is scaled to unit variance in each window, and windows count by their positive correlation.
    The last channel gets the square of that correlation times the voxels in a block, whose sum is returned.
    """
    flat = windows.reshape(6, -1)
    count, sum_a, sum_b, sum_aa, sum_bb, sum_ab = flat[0], flat[1], flat[2], flat[3], flat[4], flat[5]
    zero, one, total = float32(0), float32(1), float32(0)
    for i in range(count.size):
        share = one / (count[i] + float32(1e-6))
        mean_a, mean_b = sum_a[i] * share, sum_b[i] * share
        gain_a = one / np.sqrt(abs(sum_aa[i] * share - mean_a * mean_a) + floor)
        gain_b = one / np.sqrt(abs(sum_bb[i] * share - mean_b * mean_b) + floor)
        correlation = (sum_ab[i] * share - mean_a * mean_b) * gain_a * gain_b
        correlation = correlation if correlation > zero else zero
        sum_ab[i] = correlation * correlation * count[i]
        total += sum_ab[i]
        weight = np.sqrt(correlation)
        sum_a[i], sum_b[i] = gain_a * weight, gain_b * weight
        sum_aa[i] = weight * (gain_a * mean_a - gain_b * mean_b)
    return float(total)


@kernel
def _spread(coarse: np.ndarray, z: int, block: np.ndarray, out: np.ndarray) -> None:
    """Repeat the nodes of ``coarse[:, z]`` over their blocks, into flat planes."""
    _, _, ny, nx = coarse.shape
    width = nx * block[0]
    pairs = np.empty(ny * width, float32)
    for channel in range(len(out)):
        plane, target = coarse[channel, z].reshape(-1), out[channel]
        if block[0] == 2:
            for i in range(plane.size):
                pairs[2 * i] = pairs[2 * i + 1] = plane[i]
        else:
            for i in range(plane.size):
                pairs[i] = plane[i]
        for y in range(ny * block[1]):
            row, source = uint64(y * width), uint64(y // block[1] * width)
            for x in range(uint64(width)):
                target[row + x] = pairs[source + x]


@kernel
def forces(
    first: np.ndarray,
    second: np.ndarray,
    coefficients: np.ndarray,
    slopes: np.ndarray,
    block: np.ndarray,
    metric: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the gradient (x, y, z) and scalar Hessian by blocks. Their ratio is a Gauss-Newton step in voxels.

    The step is where to look in ``second`` for what ``first`` shows. It lessens the square of
    ``gain_a * first - gain_b * second - offset``, whose three ``coefficients`` are given for each block. Or,
    if ``slopes`` (2, bins, bins) is not empty, it follows that table of the similarity's derivative by each
    image, for intensities from 0 to 1. ``metric`` is 1 / spacing² along each axis.
    """
    nz, ny, nx = first.shape
    size, zero = ny * nx, float32(0)
    inner = size - 2 * nx  # the first and last rows have no slope along y, and give no force
    sums, local = np.zeros((4, size), float32), np.empty((3, size), float32)
    by_a, by_b = np.empty(inner, float32), np.empty(inner, float32)
    keep = np.ones((2, inner), float32)
    for row in range(0, inner, nx):
        keep[0, row] = keep[0, row + nx - 1] = 0  # these neighbours along x lie in other rows
    gain_a, gain_b, offset = local[0, nx:], local[1, nx:], local[2, nx:]
    flat_a, flat_b, hessian = first.reshape(-1), second.reshape(-1), sums[3, nx:]
    top = float32(slopes.shape[1] - 1)
    for z in range(nz):
        if z % block[2] == 0:
            _spread(coefficients, z // block[2], block, local)
        here = z * size + nx
        a, b = flat_a[here:], flat_b[here:]
        if slopes.size:
            for i in range(inner):
                by_a[i] = by_b[i] = np.nan
                if not np.isnan(a[i] + b[i]):
                    bin_a, bin_b = int32(a[i] * top + float32(0.5)), int32(b[i] * top + float32(0.5))
                    by_a[i], by_b[i] = -slopes[0, bin_a, bin_b], slopes[1, bin_a, bin_b]
        else:
            for i in range(inner):
                residual = gain_a[i] * a[i] - gain_b[i] * b[i] - offset[i]
                by_a[i], by_b[i] = gain_a[i] * residual, gain_b[i] * residual
        for axis in range(3 if nz > 1 else 2):
            back = 1 if axis == 0 else nx if axis == 1 else size * (z > 0)
            ahead = 1 if axis == 0 else nx if axis == 1 else size * (z < nz - 1)
            a0, a1 = flat_a[here - back :], flat_a[here + ahead :]
            b0, b1 = flat_b[here - back :], flat_b[here + ahead :]
            force, usable, scale = sums[axis, nx:], keep[min(axis, 1)], metric[axis]
            for i in range(inner):
                da, db = a1[i] - a0[i], b1[i] - b0[i]
                slope = (by_a[i] * da + by_b[i] * db) * usable[i] * scale
                steep = ((gain_a[i] * da) ** 2 + (gain_b[i] * db) ** 2) * scale
                force[i] += slope if slope == slope else zero
                hessian[i] += float32(0.5) * steep if slope == slope else zero
        if (z + 1) % block[2] == 0:
            _pool(sums, z // block[2], block, out)


@kernel
def joint_histogram(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """Count the pairs of intensities, which lie from 0 to 1, into ``out`` (bins, bins)."""
    a, b, top = first.reshape(-1), second.reshape(-1), float32(len(out) - 1)
    for i in range(a.size):
        if not np.isnan(a[i] + b[i]):
            out[int32(a[i] * top + float32(0.5)), int32(b[i] * top + float32(0.5))] += 1
