"""The affine stage: a search over rotation and scale, then Gauss-Newton refinement of the best finds.

The search maximises the correlation of band-passed images, over all shifts at once by FFT. The refinement
maximises the metric of `similarity`, with momentum and a small penalty on shear and unequal scaling.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np
from scipy import fft

from tonguearray.grid import Grid, apply_affine, rotation, scaling
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, Level, blur, finest_side, levels
from tonguearray.registration.similarity import Comparison

_SEARCH_VOXELS = 12_000
_REFINE_VOXELS = 100_000
_BATCH_VOXELS = 50_000  # transformed in one call
_ITERATIONS = 7
_BAND = 2.0  # width, in voxels of the search, of the blur whose removal leaves the edges
_QUIET = 0.3  # share of the mean edge energy below which edges are not magnified
_RATE, _MOMENTUM = 2.0, 0.5
_SHEAR_PENALTY = 0.05  # share of the shear and unequal scaling that each step gives back


def find(fixed: Image, moving: Image, *, metric: str, wide: bool = False) -> np.ndarray:
    """Return the affine from fixed to moving LPS points. A ``wide`` search tries larger rotations."""
    level, flat = _finest_within(fixed.grid, _SEARCH_VOXELS), fixed.grid.shape[0] == 1
    edges = [_edges(image.at(level.side), metric != "mi") for image in (fixed, moving)]
    starts = _search(edges[0], edges[1], _poses(fixed.grid, moving.grid, wide))[: 12 if wide else 3]
    if not flat:
        starts.append(np.eye(4))  # the headers may be right, as they are for two scans of one sitting
    matrices, similarity = _refine(level, fixed, moving, starts, metric)
    if flat:
        # In a slice the local metric may prefer a tongue that lies on a palate, so the edges choose.
        seen = _through(edges[1], edges[0].grid, matrices)
        return matrices[np.einsum("szyx,zyx->s", seen, np.nan_to_num(edges[0].values)).argmax()]
    finer = _finest_within(fixed.grid, _REFINE_VOXELS)
    return _refine(finer, fixed, moving, [matrices[similarity.argmax()]], metric)[0][0]


def likeness(fixed: Image, moving: Image, matrix: np.ndarray, *, metric: str) -> float:
    """Return the correlation of the images' coarse edges under an affine, where both are measured.

    A deformation can make almost anything agree locally, so this tells better whether the anatomy was found.
    """
    side = _finest_within(fixed.grid, _SEARCH_VOXELS).side
    moved = Image(resample(moving, fixed.grid, matrix), fixed.grid)
    first, second = (_edges(image.at(side), metric != "mi").values.astype(float) for image in (fixed, moved))
    first, second = (edges[np.isfinite(first + second)] for edges in (first, second))
    return float((first * second).sum() / (np.sqrt((first**2).sum() * (second**2).sum()) or 1))


def _finest_within(grid: Grid, voxels: int) -> Level:
    """Return the finest level, below the image's own, that has at most so many voxels; or the coarsest."""
    return next((level for level in levels(grid)[1:] if level.voxels.size.prod() <= voxels), levels(grid)[-1])


def _refine(
    level: Level, fixed: Image, moving: Image, starts: Sequence[np.ndarray], metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """Fit an affine to the local gradients, from each start. Return each one's best, and its similarity."""
    pair, source, grid = Comparison(level, metric), moving.at(level.side), level.voxels
    resample(fixed.at(level.side), grid, out=pair.first)
    axes = 3 if grid.shape[0] > 1 else 2
    # Work along the grid's own axes, from its middle and in units of its size: there a slice is a 2D problem.
    unit = grid.spacing / np.linalg.norm(grid.spacing[:axes] * grid.size[:axes])
    local = scaling(unit, -unit * (grid.size - 1) / 2) @ np.linalg.inv(grid.affine)
    world, used, same = np.linalg.inv(local), [*range(axes), 3], np.eye(axes)
    places = apply_affine(local, level.nodes.points().reshape(-1, 3)).T
    design = np.vstack([places[:axes], np.ones(places.shape[1])])
    products = (design[:, None] * design).reshape(-1, design.shape[1])
    # The starts go in step, as NumPy takes no longer for several small matrices than for one.
    matrices, velocity = np.array(starts), np.zeros((len(starts), axes, axes + 1))
    forces = np.empty((len(starts), 4, design.shape[1]))
    best, highest = matrices.copy(), np.full(len(starts), -np.inf)
    for remaining in reversed(range(_ITERATIONS + 1)):
        for n, matrix in enumerate(matrices):
            resample(source, grid, matrix, out=pair.second)
            if (similarity := pair.similarity()) > highest[n]:
                best[n], highest[n] = matrix, similarity
            if remaining:
                forces[n] = pair.forces().reshape(4, -1)
        if not remaining:
            break
        normal = np.einsum("in,sn->si", products, forces[:, 3]).reshape(-1, axes + 1, axes + 1)
        normal += (1e-6 * normal[:, -1:, -1:] + 1e-30) * np.eye(axes + 1)
        descent = np.einsum("in,sjn->sij", design, forces[:, :axes]) * unit[:axes]
        velocity = _MOMENTUM * velocity + _RATE * np.linalg.solve(normal, descent).mT
        step = np.tile(np.eye(4), (len(starts), 1, 1))
        largest = np.abs(velocity).max(axis=(1, 2), keepdims=True)
        step[:, :axes, used] += velocity / np.maximum(10 * largest, 1)
        placed = matrices @ world
        linear = (placed @ step)[:, :3, :axes]
        stretch = linear.mT @ linear
        size = np.einsum("sii->s", stretch)[:, None, None] / axes
        step[:, :axes, :axes] @= same - _SHEAR_PENALTY * (stretch / size - same)
        matrices = placed @ step @ local
    return best, highest


def _search(fixed: Image, moving: Image, poses: np.ndarray) -> list[np.ndarray]:
    """Rank rotations and scales, each with the shift at which two images of `_edges` correlate best."""
    flat = fixed.grid.shape[0] == 1
    reach = np.abs(fixed.grid.inverse @ moving.grid.affine)[:3, :3] @ moving.grid.size
    size = [
        fft.next_fast_len(int(max(1.5 * own, other + own / 2)), real=True)
        for own, other in zip(fixed.grid.size, reach, strict=True)
    ]
    canvas = Grid((1 if flat else size[2], size[1], size[0]), fixed.grid.affine)
    along = {"s": canvas.shape[flat:], "axes": (-3, -2, -1)[flat:]}
    spectrum = np.conj(fft.rfftn(np.nan_to_num(fixed.values), **along))
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = poses, moving.grid.centre - poses @ canvas.centre
    peaks, scores, run = [], [], max(_BATCH_VOXELS // canvas.size.prod(), 1)
    for some in np.split(matrices, range(run, len(matrices), run)):
        seen = _through(moving, canvas, some)
        found = fft.irfftn(fft.rfftn(seen, **along) * spectrum, **along).reshape(len(some), -1)
        peaks.append(found.argmax(axis=1))
        scores.append(found.max(axis=1))
    peak = np.array(np.unravel_index(np.concatenate(peaks), canvas.shape)[::-1]).T
    centred = (canvas.size - fixed.grid.size) // 2
    shift = (peak - centred + canvas.size // 2) % canvas.size - canvas.size // 2 + centred
    matrices[:, :3, 3] += np.einsum("sij,sj->si", poses @ canvas.affine[:3, :3], shift)
    return list(matrices[np.argsort(-np.concatenate(scores), kind="stable")])


def _through(edges: Image, onto: Grid, matrices: np.ndarray) -> np.ndarray:
    """Return the edges as seen through each affine, at unit norm. They are 0 where not measured."""
    seen = resample(edges, onto, matrices, out=np.empty((len(matrices), *onto.shape), np.float32))
    seen[np.isnan(seen)] = 0
    return seen / np.sqrt(np.einsum("szyx,szyx->s", seen, seen) + 1e-12)[:, None, None, None]


def _edges(image: Image, signed: bool) -> Image:
    """Return an image's edges over their local contrast, so that coil fall-off favours no region."""
    smoothed = partial(blur, grid=image.grid, sigma=_BAND * finest_side(image.grid))
    values = np.sqrt(np.maximum(image.values, 0))
    detail = values - smoothed(values)
    if not signed:  # in another contrast an edge may run the other way
        detail = np.abs(detail) - smoothed(np.abs(detail))
    energy = smoothed(detail**2)
    floor = np.float32(_QUIET * np.nansum(energy) / max(np.isfinite(energy).sum(), 1) + 1e-12)
    return Image(detail / np.sqrt(energy + floor), image.grid)


@lru_cache(maxsize=16)
def _poses(fixed: Grid, moving: Grid, wide: bool) -> np.ndarray:
    """Return the rotations and scales to try. Refinement recovers from about 15 degrees and 15 per cent."""
    if fixed.shape[0] == 1:
        normal, other = (np.linalg.inv(grid.affine[:3, :3])[2] for grid in (fixed, moving))
        normal, other = normal / np.linalg.norm(normal), other / np.linalg.norm(other)
        # Two reflections make the least turn that lays one plane on the other.
        between = normal + other * (1 if other @ normal >= 0 else -1)
        flatten = np.outer(normal, normal)
        level = (np.eye(3) - 2 * np.outer(between, between) / (between @ between)) @ (np.eye(3) - 2 * flatten)
        angles = np.arange(-180, 180, 10) if wide else np.arange(-40, 41, 10)
        scales = 1.12 ** np.arange(-2, 3)[:, None, None] * (np.eye(3) - flatten) + flatten
        return (level @ rotation(np.radians(np.outer(angles, normal)))[:, None] @ scales).reshape(-1, 3, 3)
    corners = np.array(list(product((-1, 1), repeat=3))) / np.sqrt(3)
    directions = np.concatenate([np.eye(3), -np.eye(3), corners])
    vectors = np.concatenate([angle * directions for angle in ((20, 40, 60, 90) if wide else (20,))])
    return np.array([np.eye(3), *rotation(np.radians(vectors)), np.eye(3) / 1.2, np.eye(3) * 1.2])
