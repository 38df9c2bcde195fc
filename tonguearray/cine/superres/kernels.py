"""Inner loops. A point lies in the cell whose first voxel has the flat index ``cells[i]``."""

import numpy as np
from numpy import float32, uint64

from tonguearray.jit import kernel

_ONE, _ZERO, _NEXT = float32(1), float32(0), uint64(1)


@kernel
def locate(positions: np.ndarray, size: np.ndarray, cells: np.ndarray, fractions: np.ndarray) -> None:
    """Split ``(3, n)`` positions (x, y, z) into cells and ``(n, 3)`` fractions, kept out of the margin."""
    for i in range(cells.size):
        cell = 0
        for axis in (2, 1, 0):
            position = min(max(positions[axis, i], _ONE), float32(size[axis] - 2))
            first = int(position + float32(2e-3))
            fraction = position - float32(first)
            fractions[i, axis] = fraction if fraction > float32(2e-3) else _ZERO
            cell = cell * size[axis] + first
        cells[i] = cell


@kernel
def gather(volume: np.ndarray, cells: np.ndarray, fractions: np.ndarray, out: np.ndarray) -> None:
    """Interpolate the volume linearly at each point."""
    flat, row, plane = volume.reshape(-1), uint64(volume.shape[2]), uint64(volume[0].size)
    for i in range(cells.size):
        at, x, y, z = uint64(cells[i]), fractions[i, 0], fractions[i, 1], fractions[i, 2]
        if x + y + z == _ZERO:
            out[i] = flat[at]
            continue
        up, far = at + row, at + plane
        both = far + row
        a = flat[at] + x * (flat[at + _NEXT] - flat[at])
        b = flat[up] + x * (flat[up + _NEXT] - flat[up])
        c = flat[far] + x * (flat[far + _NEXT] - flat[far])
        d = flat[both] + x * (flat[both + _NEXT] - flat[both])
        a += y * (b - a)
        c += y * (d - c)
        out[i] = a + z * (c - a)


@kernel
def scatter(values: np.ndarray, cells: np.ndarray, fractions: np.ndarray, volume: np.ndarray) -> None:
    """Add the transpose of `gather` to the volume."""
    flat, row, plane = volume.reshape(-1), uint64(volume.shape[2]), uint64(volume[0].size)
    for i in range(cells.size):
        at, x, y, z = uint64(cells[i]), fractions[i, 0], fractions[i, 1], fractions[i, 2]
        if x + y + z == _ZERO:
            flat[at] += values[i]
            continue
        far = z * values[i]
        for start, side in ((at, values[i] - far), (at + plane, far)):
            for first, share in ((start, side - y * side), (start + row, y * side)):
                flat[first] += share - x * share
                flat[first + _NEXT] += x * share


@kernel
def prior_gradient(
    volume: np.ndarray,
    inside: np.ndarray,
    strength: float,
    delta: float,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out`` to the gradient of ``strength δ² Σ sqrt(1 + (d/δ)²)``.

    At each voxel ``d²`` is half the sum of its squared differences from its six neighbours. Only pairs that
    are both ``inside`` (1, or else 0) count. ``weights`` is scratch.
    """
    flat, mask, weight, result = volume.reshape(-1), inside.reshape(-1), weights.reshape(-1), out.reshape(-1)
    row, plane = uint64(volume.shape[2]), uint64(volume[0].size)
    scale, half = float32(0.5 / delta**2), float32(strength / 2)
    # The outermost voxels are never inside, so neighbours exist, and the loops can run flat.
    for at in range(plane, uint64(flat.size) - plane):
        total = _squares(flat, mask, at, _NEXT) + _squares(flat, mask, at, row)
        weight[at] = half / np.sqrt(_ONE + scale * (total + _squares(flat, mask, at, plane)))
    for at in range(plane, uint64(flat.size) - plane):
        total = _pull(flat, mask, weight, at, _NEXT) + _pull(flat, mask, weight, at, row)
        result[at] = mask[at] * (total + _pull(flat, mask, weight, at, plane))


@kernel
def _squares(flat: np.ndarray, mask: np.ndarray, at: int, step: int) -> float:
    ahead, behind = flat[at + step] - flat[at], flat[at - step] - flat[at]
    return mask[at + step] * ahead * ahead + mask[at - step] * behind * behind


@kernel
def _pull(flat: np.ndarray, mask: np.ndarray, weight: np.ndarray, at: int, step: int) -> float:
    ahead = mask[at + step] * (weight[at] + weight[at + step]) * (flat[at] - flat[at + step])
    return ahead + mask[at - step] * (weight[at] + weight[at - step]) * (flat[at] - flat[at - step])
