"""Holding a speaker's head still in every frame, and noticing the frames that are artefacts."""

from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.motion import head, region
from tonguearray.cine.motion.images import inner, mean_and_variance, sides_of, unit_of
from tonguearray.grid import Grid
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, finest_side

_MOST_VOXELS, _MOST_IN_REGION = 80_000, 20_000
_GAINS = 0.6, 1.6  # a frame may be this much darker or brighter, as the first of a sequence often is
_FAINT = 0.03  # a misfit that never counts, where the brightest tissue is 1


@dataclass(frozen=True, eq=False)
class StillHead:
    """A speaker's head in its mean position, on coarse voxels.

    ``weight`` is high on still tissue. ``misfits`` are the usual frame's, over that tissue and over all.
    ``scatter`` is the jitter of the poses and their spread, in mm.
    """

    image: np.ndarray
    weight: np.ndarray
    misfits: np.ndarray
    scatter: np.ndarray

    def poses(self, frames: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the head's pose in consecutive frames, their gains, and which of them are artefacts."""
        whole, small = frames.grid, frames.at(_side_of(frames.grid))
        gains = _gains(small.values, self.image)
        small = Image(small.values / gains, small.grid)
        poses = _fitted(small, self.image, self.weight, np.zeros((len(small), 6)), whole)
        misfits = _misfits(
            resample(small, small.grid, head.matrices_of(poses, whole)), self.image, self.weight
        )
        spoilt = ~(misfits <= 2.5 * self.misfits + _FAINT).all(axis=1)
        poses[spoilt] = 0
        poses[~spoilt] = head.steadied(poses[~spoilt], *self.scatter)
        return poses, gains, spoilt


def sound_frames(frames: Image) -> Image:
    """Return the frames that resemble the others on the coarsest level, all at the same gain."""
    thumbnails = frames.at(sides_of(frames.grid)[-1]).values
    # Sorting puts the gaps last. It is many times faster than NumPy's medians that skip them.
    count = np.isfinite(thumbnails).sum(axis=0)
    usual = np.take_along_axis(np.sort(thumbnails, axis=0), np.stack([count - 1, count]) // 2, 0).mean(axis=0)
    gains = _gains(thumbnails, usual)
    misfits = _misfits(thumbnails / gains, usual, inner(usual.shape))[:, 0]
    sound = ~(misfits > 3 * np.median(misfits) + 2 * _FAINT)
    return levelled(frames, gains, sound)


def levelled(frames: Image, gains: np.ndarray, kept: np.ndarray) -> Image:
    """Return the frames that are kept, each divided by its gain."""
    some = slice(None) if kept.all() else kept
    return Image(frames.values[some] / gains[some], frames.grid)


def learn_head(frames: Image) -> tuple[StillHead, np.ndarray, Image]:
    """Return the still head, its pose in each of these frames, and the distance from the moving region.

    Each needs the others, so they are improved in turn.
    """
    whole, unit, small = frames.grid, unit_of(frames.grid), frames.at(_side_of(frames.grid))
    grid, still, poses = small.grid, small.values, np.zeros((len(frames), 6))
    for turn in range(3):
        mean, variance = mean_and_variance(still)
        departures = still - mean
        if turn == 0 and len(frames) > 2:  # a drift changes every edge, but hardly from one frame to the next
            departures = np.diff(still, axis=0)
            variance = mean_and_variance(departures)[1]
        change = Image(region.change_in(departures, mean, grid, unit), grid)
        weight = head.stillness(variance, change.values, grid, unit) * inner(grid.shape)
        if turn == 2:
            change = change.at(2 * finest_side(grid)) if mean.size > _MOST_IN_REGION else change
            distance = Image(region.distance_from_motion(change.values, change.grid, unit), change.grid)
            weight *= (np.nan_to_num(resample(distance, grid)) / 2).clip(0.03, 1) ** 2
        poses = _fitted(small, mean, weight, poses, whole, coarse_first=turn < 2)
        poses -= poses.mean(axis=0)
        still = resample(small, grid, head.matrices_of(poses, whole))
    mean = mean_and_variance(still)[0]
    scatter = np.array([head.jitter_of(poses), np.sqrt(np.square(poses).sum(axis=1).mean())])
    misfits = np.percentile(_misfits(still, mean, weight), 75, axis=0)
    return StillHead(mean, weight, misfits, scatter), head.steadied(poses, *scatter), distance


def _side_of(grid: Grid) -> float:
    """Return the voxel size at which the head is followed."""
    sides = sides_of(grid)
    return next(
        (
            side
            for side in sides
            if np.prod(np.minimum(grid.size, grid.size * grid.spacing / side).clip(1)) <= _MOST_VOXELS
        ),
        sides[-1],
    )


def _fitted(
    frames: Image,
    image: np.ndarray,
    weight: np.ndarray,
    poses: np.ndarray,
    whole: Grid,
    coarse_first: bool = True,
) -> np.ndarray:
    grid, finest = frames.grid, _side_of(whole)
    template, weights = Image(image, grid), Image(weight.astype(float32), grid)
    for side in reversed(
        [side for side in sides_of(whole) if side == finest or (coarse_first and side > finest)]
    ):
        poses = head.find_poses(frames.at(side), template.at(side), weights.at(side).values, poses, whole)
    return poses


def _gains(frames: np.ndarray, image: np.ndarray) -> np.ndarray:
    both = np.isfinite(frames + image)
    own, usual = (np.where(both, each, 0).sum(axis=(1, 2, 3), keepdims=True) for each in (frames, image))
    return (own / np.maximum(usual, 1e-6)).clip(*_GAINS).astype(float32)


def _misfits(frames: np.ndarray, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each frame's root mean square difference from the image: as weighted, and unweighted."""
    squares = np.square((frames - image).clip(-100, 100)).reshape(len(frames), -1)
    seen, weights = (
        np.isfinite(squares),
        np.stack([weight.ravel(), inner(weight.shape).ravel()], axis=1, dtype=float32),
    )
    return np.sqrt(np.where(seen, squares, 0) @ weights / (seen @ weights + 1e-12))
