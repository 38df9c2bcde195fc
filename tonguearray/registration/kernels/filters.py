"""Separable smoothing and block means."""

import numpy as np
from numpy import float32, uint64

from tonguearray.jit import kernel


@kernel
def _convolve(source: np.ndarray, start: int, stride: int, taps: np.ndarray, out: np.ndarray) -> None:
    """``out[i]`` is the symmetric sum of ``taps`` around ``source[start + i]``, ``stride`` apart."""
    middle, weight = source[start:], taps[0]
    for i in range(out.size):
        out[i] = weight * middle[i]
    for k in range(1, taps.size):
        before, after, weight = source[start - k * stride :], source[start + k * stride :], taps[k]
        for i in range(out.size):
            out[i] += weight * (before[i] + after[i])


@kernel
def smooth(data: np.ndarray, along_x: np.ndarray, along_y: np.ndarray, along_z: np.ndarray) -> None:
    """Convolve ``(channel, z, y, x)`` in place. Taps run from the middle out; edges repeat."""
    channels, nz, ny, nx = data.shape
    rx, ry, rz = along_x.size - 1, along_y.size - 1, along_z.size - 1
    pitch, size = nx + 2 * rx, ny * nx
    padded = np.empty((ny + 2 * ry) * pitch, float32)
    columns, both = np.empty(ny * pitch, float32), np.empty(ny * pitch - 2 * rx, float32)
    ring = np.empty((2 * rz + 1, size), float32)
    for channel in range(channels):
        for z in range(nz + rz):
            if z < nz:
                plane = data[channel, z].reshape(-1)
                for row in range(ny + 2 * ry):
                    source, target = uint64(min(max(row - ry, 0), ny - 1) * nx), uint64(row * pitch + rx)
                    for x in range(uint64(nx)):
                        padded[target + x] = plane[source + x]
                    for x in range(uint64(rx)):
                        padded[target - uint64(1) - x] = plane[source]
                        padded[target + uint64(nx) + x] = plane[source + uint64(nx - 1)]
                _convolve(padded, ry * pitch, pitch, along_y, columns)
                _convolve(columns, rx, 1, along_x, both)
                kept = ring[z % len(ring)]
                for row in range(ny):
                    source, target = uint64(row * pitch), uint64(row * nx)
                    for x in range(uint64(nx)):
                        kept[target + x] = both[source + x]
            done = z - rz
            if done >= 0:
                out, middle, weight = data[channel, done].reshape(-1), ring[done % len(ring)], along_z[0]
                for i in range(size):
                    out[i] = weight * middle[i]
                for k in range(1, rz + 1):
                    before = ring[max(done - k, 0) % len(ring)]
                    after = ring[min(done + k, nz - 1) % len(ring)]
                    weight = along_z[k]
                    for i in range(size):
                        out[i] += weight * (before[i] + after[i])


@kernel
def block_means(images: np.ndarray, block: np.ndarray, outs: np.ndarray) -> None:
    """Write the means of the measured voxels in blocks of ``block`` (x, y, z); NaN where there are none."""
    _, nz, ny, nx = images.shape
    total, count = np.empty(nx, float32), np.empty(nx, float32)
    for item, k in np.ndindex(outs.shape[:2]):
        image, out = images[item], outs[item]
        for j in range(out.shape[1]):
            for x in range(nx):
                total[x] = count[x] = 0
            for z in range(uint64(k * block[2]), uint64(min((k + 1) * block[2], nz))):
                for y in range(uint64(j * block[1]), uint64(min((j + 1) * block[1], ny))):
                    for x in range(nx):
                        value = image[z, y, x]
                        total[x] += value if value == value else float32(0)
                        count[x] += float32(1) if value == value else float32(0)
            for i in range(out.shape[2]):
                value = number = float32(0)
                for x in range(uint64(i * block[0]), uint64(min((i + 1) * block[0], nx))):
                    value += total[x]
                    number += count[x]
                out[k, j, i] = value / number
