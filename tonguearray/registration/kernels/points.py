"""Moving points through a field, forwards or exactly backwards. Both are in units of the field's nodes."""

import numpy as np

from tonguearray.jit import kernel


@kernel
def _cell(at: float, nodes: int) -> tuple[np.uint64, np.uint64, float, float]:
    """The nodes on either side, the weight of the second, and that weight's derivative."""
    inside = min(max(at, 0.0), nodes - 1.0)
    below = min(int(inside), max(nodes - 2, 0))
    return np.uint64(below), np.uint64(min(below + 1, nodes - 1)), inside - below, 1.0 * (at == inside)


@kernel
def move(fields: np.ndarray, stack: np.ndarray, backwards: bool) -> None:
    """Replace each ``p`` of ``(item, n, 3)`` by ``p + field(p)``, or by the ``q`` that leads there."""
    _, _, nz, ny, nx = fields.shape
    at, miss, best, step, m = np.empty(3), np.empty(3), np.empty(3), np.empty(3), np.empty((3, 3))
    guess = np.empty(3)
    for item in range(len(stack)):
        field, points = fields[item % len(fields)], stack[item]
        guess[0] = guess[1] = guess[2] = 0
        for n in range(len(points)):
            # Fast math takes np.isfinite of a sum to be true.
            if not abs(points[n, 0]) + abs(points[n, 1]) + abs(points[n, 2]) < np.inf:
                points[n, 0] = points[n, 1] = points[n, 2] = np.nan
                continue
            for c in range(3):
                at[c] = points[n, c] + guess[c]  # points often come in order, so the last answer is near
            least, length = np.inf, 1.0
            for _ in range(200):
                x0, x1, fx, sx = _cell(at[0], nx)
                y0, y1, fy, sy = _cell(at[1], ny)
                z0, z1, fz, sz = _cell(at[2], nz)
                for c in range(3):
                    v00, v01 = field[c, z0, y0, x0], field[c, z0, y1, x0]
                    v10, v11 = field[c, z1, y0, x0], field[c, z1, y1, x0]
                    d00, d01 = field[c, z0, y0, x1] - v00, field[c, z0, y1, x1] - v01
                    d10, d11 = field[c, z1, y0, x1] - v10, field[c, z1, y1, x1] - v11
                    near, far = v00 + fx * d00, v10 + fx * d10
                    rise_near, rise_far = v01 + fx * d01 - near, v11 + fx * d11 - far
                    near, far = near + fy * rise_near, far + fy * rise_far
                    miss[c] = at[c] + near + fz * (far - near) - points[n, c]
                    m[c, 0] = sx * ((d00 + fy * (d01 - d00)) * (1 - fz) + (d10 + fy * (d11 - d10)) * fz)
                    m[c, 1] = sy * (rise_near + fz * (rise_far - rise_near))
                    m[c, 2] = sz * (far - near)
                    m[c, c] += 1
                if not backwards:
                    for c in range(3):
                        best[c] = points[n, c] + miss[c]
                    break
                error = miss[0] ** 2 + miss[1] ** 2 + miss[2] ** 2
                if error < least or length < 0.01:
                    # Newton's method, by Cramer's rule. A stalled search on a cell's face steps over it.
                    least, length, volume = error, 1.0, 0.0
                    for c in range(3):
                        i, j = (c + 1) % 3, (c + 2) % 3
                        u, v = m[1, i] * m[2, j] - m[2, i] * m[1, j], m[2, i] * m[0, j] - m[0, i] * m[2, j]
                        w = m[0, i] * m[1, j] - m[1, i] * m[0, j]
                        step[c], best[c] = u * miss[0] + v * miss[1] + w * miss[2], at[c]
                        volume += u * m[0, c]
                    if error < 1e-10:
                        break
                    for c in range(3):
                        step[c] /= max(volume, 1e-3)
                else:
                    length /= 2
                for c in range(3):
                    at[c] = best[c] - length * step[c]
            for c in range(3):
                guess[c] = best[c] - points[n, c] if backwards else 0.0
                points[n, c] = best[c]
