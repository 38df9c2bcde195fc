"""Bring a subject's tagged movies into one place and into step, by the anatomy under their tags.

Each movie is a scan of its own. Between scans the head may move, and the speaker may start early or late.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, optimize, signal

from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine, rotation
from tonguearray.registration.pyramid import blur
from tonguearray.tagged.pattern import usual_brightness
from tonguearray.tagged.strain import own_axes

_UNTAGGED, _SHADING = 0.4, 1.0  # SDs, in tag spacings, of the blurs that remove the tags and the anatomy
_AIR = 0.3  # added to the local brightness, where tissue's is 1, so that noise in air is not magnified
_LEVER = 60.0  # mm: a turn counts as the shift that it causes so far from the middle
_RIDGE = 0.015  # per mm: keeps the headers' pose where the anatomy cannot tell, as for a turn of a ball
_MOST_LAG = 10  # frames
_ALIKE = 0.9  # two real scans of one speaker correlated at 0.95 or more, and of two speakers at up to 0.86
_MOVING = 0.05  # the share of the places that change most, which tell the timing
_EVIDENCE = 3.0  # the fall of the log misfit that a lag needs, times the root of its degrees of freedom

Frames = tuple[np.ndarray, Grid]  # (frame, z, y, x), with NaN for what is not measured


@dataclass(frozen=True, eq=False)
class Match:
    """How a movie is corrected to meet the first: by default, not at all."""

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))  # rigid, from its LPS points to the first's
    shift: float = 0.0  # the RMS of that in the tissue, in mm
    lag: int = 0  # frames by which it is later
    likeness: float = np.nan  # the correlation of their anatomy under both


def agreement(first: Frames, other: Frames, spacing: float, title: str) -> Match:
    """Match two movies of equal length, whose tags lie at most ``spacing`` mm apart, or refuse the other.

    The pose minimises the squared difference of the band-passed means over time, each of unit norm. The lag
    minimises that of the frames where they change most, less a trend, which fading tags leave.
    """
    pair = _Pair(first, other, spacing)
    matrix, likeness = pair.fitted(0)
    if lag := pair.lag(matrix):
        matrix, likeness = pair.fitted(lag)
    if not likeness >= _ALIKE:
        raise InputError(
            f"{title} does not show the anatomy of the first: they correlate at {likeness:.2f}, and one "
            f"speaker's scans reach {_ALIKE}. It may be another speaker's, or lie more than a tag away. "
            "Check the files and their positions, or trust them with --no-correct."
        )
    tissue = pair.points[pair.shared & (pair.own.mean(axis=0) > 0.5)]
    shift = np.linalg.norm(apply_affine(matrix, tissue) - tissue) / np.sqrt(max(len(tissue), 1))
    return Match(np.linalg.inv(matrix), shift, lag, likeness)


class _Pair:
    """Two movies without their tags, compared on a lattice over what both cover."""

    def __init__(self, first: Frames, other: Frames, spacing: float) -> None:
        grid, self.grid, self.spacing = first[1], other[1], spacing
        self.lattice = grid.coarsened(np.rint(_UNTAGGED * spacing / grid.spacing).clip(1, grid.size))
        self.points, self.axes = self.lattice.points(), own_axes(grid)
        self.pivots = self.axes if self.axes.shape[1] == 3 else np.cross(*self.axes.T)[:, None]
        measured = [np.isfinite(values).any(axis=(1, 2, 3)) for values, _ in (first, other)]
        self.whole, self.shared = np.all(measured, axis=0), np.ones(self.lattice.shape, bool)
        for (values, own), frames in zip((first, other), measured, strict=True):
            known = np.pad(np.isfinite(values[frames]).all(axis=0), 1)
            self.shared &= _sampled(known[None], own.to_index(self.points) + 1, order=0)[0]
        self.own = _sampled(_untagged(*first, spacing), grid.to_index(self.points))
        self.other = _untagged(*other, spacing)

    def fitted(self, lag: int) -> tuple[np.ndarray, float]:
        """Return the rigid map from the first movie to the other, and their correlation under it."""
        early, late = self._paired(lag)
        target = _unit(self._detail(self.own[early].mean(axis=0)))
        mean = self.other[late].mean(axis=0, keepdims=True)

        def seen(pose: np.ndarray) -> np.ndarray:
            return _unit(self._through(mean, self._matrix(pose))[0])

        def residual(pose: np.ndarray) -> np.ndarray:
            return np.r_[seen(pose) - target, _RIDGE * pose]

        pose = optimize.least_squares(
            residual,
            np.zeros(self.axes.shape[1] + self.pivots.shape[1]),
            lambda pose: optimize.approx_fprime(pose, residual, self.spacing / 60),
            x_scale=self.spacing / 4,
            ftol=1e-3,
            max_nfev=15,
        ).x
        return self._matrix(pose), float(seen(pose) @ target)

    def lag(self, matrix: np.ndarray) -> int:
        """Return the frames by which the other movie is later, or 0 if noise could explain the gain."""
        both = np.stack([self._detail(self.own), self._through(self.other, matrix)])
        steps = np.diff(both[:, self.whole], axis=1)
        change = np.square(steps).sum(axis=1).min(axis=0)
        own, other = both[..., change >= np.quantile(change, 1 - _MOVING)]
        independent = own.shape[1] / np.sqrt(2 * np.pi) ** self.axes.shape[1]  # the blur's SD is one step

        def misfit(early: np.ndarray, late: np.ndarray) -> float:
            return np.log(np.square(signal.detrend(own[early] - other[late], axis=0)).sum() + 1e-9)

        reach, gains = min(len(own) // 3, _MOST_LAG), {0: _EVIDENCE}
        for lag in range(-reach, reach + 1):
            early, late = self._paired(lag)
            if lag and len(early) > 2:  # beside no lag on as many frames
                gain = min(misfit(early, early), misfit(late, late)) - misfit(early, late)
                gains[lag] = gain * np.sqrt(independent * (len(early) - 2))
        return max(gains, key=gains.__getitem__)

    def _paired(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames of each movie that go together, where neither movie has lost either."""
        frames = np.arange(max(-lag, 0), len(self.own) - max(lag, 0))
        frames = frames[self.whole[frames] & self.whole[frames + lag]]
        return frames, frames + lag

    def _matrix(self, pose: np.ndarray) -> np.ndarray:
        shift, turn = np.split(pose, [self.axes.shape[1]])
        matrix, centre = np.eye(4), self.lattice.centre
        matrix[:3, :3] = rotation(self.pivots @ turn / _LEVER)
        matrix[:3, 3] = centre - matrix[:3, :3] @ centre + self.axes @ shift
        return matrix

    def _through(self, frames: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return self._detail(_sampled(frames, self.grid.to_index(apply_affine(matrix, self.points))))

    def _detail(self, values: np.ndarray) -> np.ndarray:
        """Return the shared places' departures from the local brightness, which no coil's shading changes."""
        level = blur(np.where(self.shared, values, np.nan), self.lattice, _SHADING * self.spacing)
        return ((values - level) / (level + _AIR))[..., self.shared]


def _untagged(movie: np.ndarray, grid: Grid, spacing: float) -> np.ndarray:
    frames = np.nan_to_num(blur(np.abs(movie), grid, _UNTAGGED * spacing))
    return np.array([frame / usual_brightness(frame) for frame in frames])


def _sampled(frames: np.ndarray, index: np.ndarray, order: int = 1) -> np.ndarray:
    places = np.moveaxis(index, -1, 0)[::-1]
    return np.array([ndimage.map_coordinates(frame, places, order=order, mode="nearest") for frame in frames])


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values) or 1)
