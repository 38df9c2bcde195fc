"""How a stack sees the volume: warped, blurred by the slice profile, and sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.superres import kernels
from tonguearray.grid import Grid

FWHM = 2.3548  # of a Gaussian, in standard deviations
SHORTEST_WAVE = 24.0  # mm

Matrices = Sequence[np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Stack:
    """The geometry of one stack of thick slices."""

    grid: Grid
    thickness: float

    @property
    def across(self) -> int:
        """The array axis, of (z, y, x), along which the slices are stacked."""
        spacing = self.grid.spacing[::-1]
        return int(np.argmin(self.grid.shape) if min(self.grid.shape) == 1 else np.argmax(spacing))

    @property
    def normal(self) -> np.ndarray:
        """The unit vector across the slices, in LPS."""
        return self.grid.affine[:3, 2 - self.across] / self.grid.spacing[2 - self.across]

    def waves(self) -> list[np.ndarray]:
        """Return each axis's frequencies, in radians per mm, of the cosines that make up a distortion."""
        lengths = np.array(self.grid.shape) * self.grid.spacing[::-1]
        counts = np.clip(np.rint(2 * lengths / SHORTEST_WAVE), 1, np.minimum(self.grid.shape, 32))
        return [np.pi * np.arange(count) / length for count, length in zip(counts, lengths, strict=True)]

    def cosines(self, positions: Sequence[np.ndarray] | None = None) -> list[np.ndarray]:
        """Return each axis's cosines as columns of mean square 1, at the voxels or at other positions."""
        at = positions or [np.arange(size) for size in self.grid.shape]
        return [
            (np.cos((along[:, None] + 0.5) * step * waves) * np.where(waves, 2**0.5, 1)).astype(float32)
            for along, step, waves in zip(at, self.grid.spacing[::-1], self.waves(), strict=True)
        ]


class Scanner:
    """The linear map from a volume on ``grid`` to a stack's samples.

    ``warp`` holds ``(3, z, y, x)`` amplitudes of the stack's cosines: the displacement in LPS mm from the
    stack to the volume. The outermost voxels of ``grid`` are a margin, which has no weight.
    """

    def __init__(self, stack: Stack, grid: Grid, warp: np.ndarray | None = None) -> None:
        to_volume = np.linalg.solve(grid.affine, stack.grid.affine)
        lines, self.profiles = zip(*(_profile(stack, axis, to_volume) for axis in range(3)), strict=True)
        self.stack, self.lines = stack, lines
        self.shape = tuple(map(len, lines))
        positions = np.zeros((3, *self.shape), float32)
        if warp is not None and warp.any():
            steps = np.einsum("ij,j...->i...", np.linalg.inv(grid.affine)[:3, :3], warp).astype(float32)
            positions = separable(stack.cosines(lines), steps)
        z, y, x = np.ix_(*lines)
        for along, row in zip(positions, to_volume, strict=False):
            along += float32(row[0] * x + row[1] * y + row[3])
            along += float32(row[2] * z)
        count = positions[0].size
        self.points = np.empty(count, np.uint32), np.empty((count, 3), float32)
        kernels.locate(positions.reshape(3, -1), grid.size, *self.points)

    def scan(self, volume: np.ndarray) -> np.ndarray:
        """Return the samples that this volume would give."""
        return separable(self.profiles, self._gathered(volume))

    def derivatives(self, volume: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the samples, and their slopes per mm of LPS displacement and per log of the thickness."""
        values, across, grid = self._gathered(volume), self.stack.across, self.stack.grid
        profile = self.profiles[across]
        offsets = self.lines[across] - np.arange(len(profile))[:, None]
        offsets -= (profile * offsets).sum(axis=1, keepdims=True)
        variance = (profile * offsets**2).sum(axis=1, keepdims=True) + 1e-3

        def through(factor: np.ndarray) -> np.ndarray:
            matrices = list(self.profiles)
            matrices[across] = (profile * factor).astype(float32)
            return separable(matrices, values)

        seen, thickwise = separable(self.profiles, values), through(offsets / variance)
        slopes = [thickwise if axis == across else np.gradient(seen, axis=axis) for axis in (2, 1, 0)]
        to_mm = float32(np.linalg.inv(grid.affine[:3, :3]).T)
        return seen, np.tensordot(to_mm, slopes, 1), through(offsets**2 / variance - 1)

    def _gathered(self, volume: np.ndarray) -> np.ndarray:
        values = np.empty(self.shape, float32)
        kernels.gather(volume, *self.points, values.reshape(-1))
        return values

    def spread(self, samples: np.ndarray, volume: np.ndarray) -> np.ndarray:
        """Add the transpose of `scan` to ``volume``, and return it."""
        values = separable([None if each is None else each.T for each in self.profiles], samples)
        kernels.scatter(values.reshape(-1), *self.points, volume)
        return volume


def separable(matrices: Matrices, values: np.ndarray) -> np.ndarray:
    """Multiply the last three axes by a matrix each. None leaves an axis as it is."""
    along_z, along_y, along_x = matrices
    if along_x is not None:
        values = (values.reshape(-1, values.shape[-1]) @ along_x.T).reshape(*values.shape[:-1], -1)
    if along_y is not None:
        values = along_y @ values
    if along_z is not None:
        *lead, depth, rows, columns = values.shape
        values = (along_z @ values.reshape(*lead, depth, -1)).reshape(*lead, -1, rows, columns)
    return values


def _profile(stack: Stack, axis: int, to_volume: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return points along one axis of a stack, about a voxel apart, and their weights in each sample."""
    size, direction = stack.grid.shape[axis], to_volume[:3, 2 - axis]
    voxels = np.linalg.norm(direction)  # of the volume, in one step of the stack
    if axis != stack.across and voxels < 1.25:
        return np.arange(float(size)), None
    width = stack.thickness / stack.grid.spacing[2 - axis] if axis == stack.across else 1.0
    sigma = max(width / FWHM, 0.3 / voxels)
    # Starting from a plane of the volume's voxels spares a parallel stack any interpolation.
    nearest = np.abs(direction).argmax()
    phase = -to_volume[nearest, 3] * np.sign(direction[nearest]) % 1
    first, last = np.rint(np.array([-2.5 * sigma, size - 1 + 2.5 * sigma]) * voxels - phase)
    line = (np.arange(first, last + 1) + phase) / voxels
    distance = np.abs(line - np.arange(size)[:, None]) / sigma
    weights = np.exp(-0.5 * distance**2) * (distance < 3.5)
    return line, (weights / weights.sum(axis=1, keepdims=True)).astype(float32)


def volume_grid(stacks: Sequence[Stack], spacing: float) -> Grid:
    """Return a grid of cubic voxels along the first stack's axes. It covers all stacks and one voxel more."""
    left, _, right = np.linalg.svd(stacks[0].grid.affine[:3, :3] / stacks[0].grid.spacing)
    frame = np.eye(4)
    frame[:3, :3] = left @ right * spacing
    placed = np.linalg.solve(frame, [stack.grid.affine for stack in stacks])
    sizes = np.array([stack.grid.size for stack in stacks])[:, None]
    corners = (np.array([*np.ndindex(2, 2, 2)]) * sizes - 0.5) @ placed[:, :3, :3].mT + placed[:, None, :3, 3]
    # Along each axis, voxels coincide with those of the stack that is finest in that direction.
    finest = np.linalg.norm(placed[:, :3, :3], axis=2).round(3).argmin(axis=0)
    phase = placed[finest, range(3), 3] % 1
    low, high = np.ceil(corners.min((0, 1)) - phase + 1e-3), np.floor(corners.max((0, 1)) - phase - 1e-3)
    frame[:3, 3] = frame[:3, :3] @ (low + phase - 1)
    return Grid(tuple(int(size) for size in (high - low + 3)[::-1]), frame)
