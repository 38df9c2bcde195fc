"""The affine stage: a search over rotation and scale, then Gauss-Newton refinement of the best finds."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from tonguearray.grid import Grid, apply_affine, scaling
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, Level, blurred, gaussians
from tonguearray.registration.similarity import Comparison

_SEARCH_VOXELS = 12_000
_REFINE_VOXELS = 100_000
_BAND = 2.0  # width, in voxels of the search, of the blur whose removal leaves the edges
_QUIET = 0.3  # share of the mean edge energy below which edges are not magnified
_RATE, _MOMENTUM = 2.0, 0.5
_STIFFNESS = 0.05  # share of the shear and unequal scaling that each step gives back


def find(
    fixed: Image, moving: Image, ladder: Sequence[Level], *, metric: str, wide: bool = False
) -> np.ndarray:
    """The affine from fixed to moving LPS points. A ``wide`` search tries all rotations, and more finds."""
    level = _finest_within(ladder[1:] or ladder, _SEARCH_VOXELS)
    finds = _search(fixed.at(level.side), moving.at(level.side), signed=metric != "mi", wide=wide)
    starts = finds[: 12 if wide else 3]
    if fixed.grid.shape[0] > 1:
        starts.append(np.eye(4))  # the headers may be right, as they are for two scans of one sitting
    best = _refine(level, fixed, moving, starts, metric, 7)
    polish = _finest_within(ladder[fixed.grid.shape[0] > 1 :] or ladder, _REFINE_VOXELS)
    return _refine(polish, fixed, moving, [best], metric, 7)


def likeness(
    fixed: Image, moving: Image, ladder: Sequence[Level], matrix: np.ndarray, *, metric: str
) -> float:
    """Correlation of the images' coarse edges under an affine, where both are measured.

    A deformation can make almost anything agree locally, so this tells better whether the anatomy was found.
    """
    side = _finest_within(ladder[1:] or ladder, _SEARCH_VOXELS).side
    moved = Image(resample(moving, fixed.grid, matrix), fixed.grid)
    first, second = (_edges(image.at(side), metric != "mi").astype(float) for image in (fixed, moved))
    first, second = (edges[np.isfinite(first + second)] for edges in (first, second))
    return float((first * second).sum() / (np.sqrt((first**2).sum() * (second**2).sum()) or 1))


def _finest_within(ladder: Sequence[Level], voxels: int) -> Level:
    return next((level for level in ladder if np.prod(level.voxels.shape) <= voxels), ladder[-1])


def _refine(
    level: Level, fixed: Image, moving: Image, starts: Sequence[np.ndarray], metric: str, iterations: int
) -> np.ndarray:
    """From each start, fit affines to the nodes' steps, weighted by stiffness. Returns the best one met."""
    pair, source, grid = Comparison(level, metric), moving.at(level.side), level.voxels
    resample(fixed.at(level.side), grid, out=pair.first)
    axes = 3 if grid.shape[0] > 1 else 2
    # Work along the grid's own axes, from its middle and in units of its size: there a slice is a 2D problem.
    unit = grid.spacing / np.linalg.norm(grid.spacing[:axes] * grid.size[:axes])
    local = scaling(unit, -unit * (grid.size - 1) / 2) @ np.linalg.inv(grid.affine)
    world, used, same = np.linalg.inv(local), [*range(axes), 3], np.eye(axes)
    places = apply_affine(local, level.nodes.points().reshape(-1, 3)).T
    design = np.vstack([places[:axes], np.ones(places.shape[1])])
    best, most = starts[0], 0.0
    for matrix in starts:
        velocity = np.zeros((axes, axes + 1))
        for remaining in reversed(range(iterations + 1)):
            resample(source, grid, matrix, out=pair.second)
            if (similarity := pair.similarity()) > most:
                best, most = matrix, similarity
            if not remaining or not (forces := pair.forces().reshape(4, -1))[3].any():
                break
            normal = np.einsum("in,jn->ij", design * forces[3], design)
            normal += 1e-6 * normal[-1, -1] * np.eye(axes + 1)
            pull = np.einsum("in,jn->ij", design, forces[:axes] * unit[:axes, None])
            velocity = _MOMENTUM * velocity + _RATE * np.linalg.solve(normal, pull).T
            step = np.eye(4)
            step[:axes, used] += velocity / max(1, 10 * np.abs(velocity).max())
            linear = (matrix @ world @ step)[:3, :axes]
            stretch = linear.T @ linear
            step[:axes, :axes] @= same - _STIFFNESS * (stretch * axes / np.trace(stretch) - same)
            matrix = matrix @ world @ step @ local
    return best


def _search(fixed: Image, moving: Image, *, signed: bool, wide: bool) -> list[np.ndarray]:
    """Rank rotations and scales, each with the shift at which the images' edges correlate best."""
    flat = fixed.grid.shape[0] == 1
    reach = np.abs(np.linalg.solve(fixed.grid.affine, moving.grid.affine)[:3, :3]) @ moving.grid.size
    size = [
        fft.next_fast_len(int(max(1.5 * own, other + own / 2)), real=True)
        for own, other in zip(fixed.grid.size, reach, strict=True)
    ]
    canvas = Grid((1 if flat else size[2], size[1], size[0]), fixed.grid.affine)
    spectrum = np.conj(fft.rfftn(np.nan_to_num(_edges(fixed, signed)), canvas.shape))
    source = Image(_edges(moving, signed), moving.grid)
    finds = []
    for linear in _poses(fixed.grid, moving.grid, wide):
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = linear, moving.grid.centre - linear @ canvas.centre
        seen = resample(source, canvas, matrix)
        seen[np.isnan(seen)] = 0
        scores = fft.irfftn(fft.rfftn(seen) * spectrum, canvas.shape)
        peak = np.array(np.unravel_index(scores.argmax(), canvas.shape)[::-1])
        centred = (canvas.size - fixed.grid.size) // 2
        shift = (peak - centred + canvas.size // 2) % canvas.size - canvas.size // 2 + centred
        matrix[:3, 3] += linear @ canvas.affine[:3, :3] @ shift
        finds.append((scores.max() / np.sqrt(np.square(seen).sum() + 1e-12), matrix))
    return [matrix for _, matrix in sorted(finds, key=lambda each: -each[0])]


def _edges(image: Image, signed: bool) -> np.ndarray:
    """The band-passed image over its local contrast, so that coil fall-off favours no region."""
    taps = gaussians(image.grid, _BAND)
    values = np.sqrt(np.maximum(image.values, 0))
    detail = values - blurred(values, taps)
    if not signed:  # in another contrast an edge may run the other way
        detail = np.abs(detail) - blurred(np.abs(detail), taps)
    energy = blurred(detail**2, taps)
    return detail / np.sqrt(
        energy + np.float32(_QUIET * np.nansum(energy) / max(np.isfinite(energy).sum(), 1) + 1e-12)
    )


def _poses(fixed: Grid, moving: Grid, wide: bool) -> list[np.ndarray]:
    """Rotations and scales to try. Refinement recovers from about 15 degrees and 15 per cent."""
    if fixed.shape[0] == 1:
        normal, other = (_normal(grid) for grid in (fixed, moving))
        level = Rotation.align_vectors(other * (1 if other @ normal >= 0 else -1), normal)[0]
        angles = np.arange(-180, 180, 10) if wide else np.arange(-40, 41, 10)
        turns = (level * Rotation.from_rotvec(np.outer(angles, normal), degrees=True)).as_matrix()
        flatten = np.outer(normal, normal)
        return [
            turn @ (scale * (np.eye(3) - flatten) + flatten)
            for turn, scale in product(turns, 1.12 ** np.arange(-2, 3))
        ]
    corners = np.array(list(product((-1, 1), repeat=3))) / np.sqrt(3)
    directions = np.concatenate([np.eye(3), -np.eye(3), corners])
    vectors = np.concatenate([angle * directions for angle in ((20, 40, 60, 90) if wide else (20,))])
    turns = [np.eye(3), *Rotation.from_rotvec(vectors, degrees=True).as_matrix()]
    return [*turns, np.eye(3) / 1.2, np.eye(3) * 1.2]


def _normal(plane: Grid) -> np.ndarray:
    normal = np.cross(plane.affine[:3, 0], plane.affine[:3, 1])
    return normal / np.linalg.norm(normal)
