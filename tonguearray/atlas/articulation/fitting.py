"""Principal components of all frames on a template, with only a run of frames in memory.

A sample of frames gives a first basis Q. One pass over all frames X sums ``Y = XᵀX Q``, and the components
are the eigenvectors of Nyström's approximation ``XᵀX ≈ Y (QᵀY)⁻¹ Yᵀ`` (Halko et al., "Finding structure with
randomness"). Even and odd frames are summed apart, which gives each half its own components.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.modes.pca import decompose
from tonguearray.cine.motion.images import unit_of
from tonguearray.cine.movies import Movie, evenly
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import blur
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import task

_SAMPLE, _SPARE = 256, 36  # frames for the first basis, and its vectors beyond those that are asked for
_SHADING, _DETAIL = 4.0, 1.2  # SDs of two blurs, in units of about 3 mm: speakers agree in nothing finer
_SOLID = 0.8  # of the local tissue's brightness. Above this, changes are of texture and not of shape

Runs = Iterator[tuple[int, np.ndarray, np.ndarray]]  # a movie's row, some positions, and flat values at each


def solid_level(frames: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the brightness from which a voxel is all tissue. It follows a coil's shading and any drift."""
    weights, width = np.nan_to_num(frames).clip(0) + np.float32(1e-12), _SHADING * unit_of(grid)
    level = blur(weights**2, grid, width) / blur(weights, grid, width)  # air, being dark, has little say
    overall = np.average(weights, (-3, -2, -1), weights, keepdims=True)
    return _SOLID * np.maximum(level, overall / 2)


@dataclass(frozen=True, eq=False)
class Speaker:
    """A speaker's placed movies, by their rows in the dataset, and the part with their `survey`."""

    movies: dict[int, Movie]
    parts: Parts
    part: str

    def frames(self, step: int = 1) -> Runs:
        """Yield runs of every ``step``-th frame, as shares of tissue."""
        passed = 0
        for row, movie in self.movies.items():
            chosen = np.flatnonzero(movie.measured)[-passed % step :: step]
            passed += int(movie.measured.sum())
            for start in range(0, len(chosen), movie.run):
                stack = movie.stack(some := chosen[start : start + movie.run])
                shares = (stack.values / solid_level(stack.values, stack.grid)).clip(0, 1)
                shares = blur(shares, stack.grid, _DETAIL * unit_of(stack.grid))
                yield row, some, Space(movie.grid).stored(shares).reshape(len(some), -1)

    def survey(self) -> Arrays:
        """Return each voxel's mean and variance, and the part of that which persists to the next frame."""
        sums = np.zeros((5, 1))
        last: dict[int, np.ndarray] = {}
        for row, _, values in self.frames():
            steps = np.diff(np.concatenate([last.get(row, values[:0]), values]), axis=0)
            last = {row: values[-1:]}
            terms = np.isfinite(values), values, np.square(values, dtype=float), np.isfinite(steps), steps**2
            sums = sums + [np.nansum(term, axis=0, dtype=float) for term in terms]
        count, total, squares, pairs, changes = sums
        mean = total / count.clip(1)
        variance = (squares - total * mean).clip(0) / (count - 1).clip(1)
        return {
            "mean": mean.astype(np.float32),
            "variance": variance,
            "lasting": variance - changes / 2 / pairs.clip(1),
        }

    def departures(self, step: int = 1, *, alike: bool = False) -> Runs:
        """Yield `frames` less their mean, where tissue moves. ``alike`` gives all speakers one variance."""
        moving = self.parts.load("moving")["where"]
        mean, variance = (each[moving] for each in self.parts.load(self.part, "mean", "variance").values())
        scale = np.float32(np.sqrt(variance.sum()) if alike and variance.any() else 1)
        for n, positions, values in self.frames(step):
            yield n, positions, np.nan_to_num(values[:, moving] - mean) / scale

    def products(self) -> Arrays:
        """Return ``XᵀX Q`` of the even frames and of the odd, and the trace of ``XᵀX``."""
        basis = self.parts.load("basis")["basis"]
        halves, total = np.zeros((2, *basis.shape), np.float32), 0.0
        for _, positions, values in self.departures(alike=True):
            for half in (0, 1):
                own = values[positions % 2 == half]
                halves[half] += (basis @ own.T) @ own
            total += np.square(values).sum(dtype=float)
        return {"halves": halves, "total": np.array(total)}

    def scores(self) -> Arrays:
        """Return each movie's ``(frame, component)`` multiples of the patterns; NaN in blank frames."""
        patterns = self.parts.load("model", "pattern")["pattern"]
        weights = patterns.T / np.square(patterns).sum(axis=1)
        found = {
            row: np.full((len(own.frames), len(patterns)), np.nan, "f4") for row, own in self.movies.items()
        }
        for row, positions, values in self.departures():
            found[row][positions] = values @ weights
        return {str(row): own for row, own in found.items()}


def fit(stage: Stage, speakers: Sequence[Speaker], count: int) -> None:
    """Save the parts "moving" and "model". Each speaker's survey must be finished."""
    stage.run("", {"moving": task(_moving, speakers)})
    stage.run("Sampling frames", {"basis": task(_basis, speakers, count + _SPARE)})
    stage.run("Finding the components", {f"{one.part}/products": task(one.products) for one in speakers})
    stage.run("", {"model": task(_model, speakers, count)})


def _moving(speakers: Sequence[Speaker]) -> Arrays:
    """Return the voxels whose lasting change is above the mean. Noise and scanners' counters do not last."""
    lasting = np.asarray(sum(one.parts.load(one.part, "lasting")["lasting"] for one in speakers))
    where = lasting > max(lasting.clip(0).mean(), 1e-9)
    if not where.any():
        raise InputError(
            "Nothing moves in these recordings. Components need movies of speech, of many frames."
        )
    return {"where": where}


def _basis(speakers: Sequence[Speaker], count: int) -> Arrays:
    speakers = [speakers[n] for n in evenly(len(speakers), _SAMPLE // 4)]
    sizes = (sum(int(movie.measured.sum()) for movie in one.movies.values()) for one in speakers)
    steps = (max(-(-size * len(speakers) // _SAMPLE), 1) for size in sizes)
    runs = (one.departures(step, alike=True) for one, step in zip(speakers, steps, strict=True))
    sample = np.concatenate([values for run in runs for *_, values in run])
    found = decompose(sample.__getitem__, sample.shape[1], np.full((1, len(sample)), 1 / len(sample)), count)
    basis = found["mixtures"][0][:, found["variances"][0] > 0].T @ sample
    return {"basis": (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)}


def _model(speakers: Sequence[Speaker], count: int) -> Arrays:
    basis = speakers[0].parts.load("basis")["basis"]
    halves, total = np.zeros((2, *basis.shape)), 0.0
    for one in speakers:
        part = one.parts.load(f"{one.part}/products")
        halves, total = halves + part["halves"], total + part["total"]
    variances, patterns = _nystrom(basis, halves.sum(axis=0), count)
    patterns *= np.sign(np.take_along_axis(patterns, np.abs(patterns).argmax(axis=1)[:, None], 1))
    # Components of like size may swap ranks in a half, so each is paired with its nearest.
    matched = np.zeros((2, *patterns.shape))
    for half, products in zip(matched, halves, strict=True):
        own = _nystrom(basis, products, count)[1]
        rows, columns = linear_sum_assignment(np.abs(patterns @ own.T), maximize=True)
        half[rows] = own[columns]
    reliability = np.abs(np.einsum("cv,cv->c", *matched))
    return {
        "pattern": patterns.astype(np.float32),
        "explained_variance": variances / total,
        "reliability": reliability,
    }


def _nystrom(basis: np.ndarray, products: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenvalues of a matrix and its eigenvectors as rows, from ``basis @ matrix``."""
    sizes, turns = np.linalg.eigh(products @ basis.T)
    real = sizes > 1e-5 * sizes[-1]  # the sums are float32
    _, roots, vectors = np.linalg.svd(
        (turns[:, real] / np.sqrt(sizes[real])).T @ products, full_matrices=False
    )
    return roots[:count] ** 2, vectors[:count]
