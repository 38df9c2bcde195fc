"""Holding a speaker's head still in every frame, and noticing the frames that are artefacts."""

from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.motion import head, region
from tonguearray.cine.motion.images import affordable, inner, mean_and_variance, sides_of, unit_of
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
        sides = affordable(frames.grid, sides_of(frames.grid), _MOST_VOXELS)
        small = frames.at(sides[0])
        gains = _gains(small.values, self.image)
        small, image, weight = (
            Image(each, small.grid) for each in (small.values / gains, self.image, self.weight)
        )
        poses = head.find_poses(small, image, weight, np.zeros((len(small), 6)), sides, frames.grid)
        still = resample(small, small.grid, head.matrices_of(poses, frames.grid))
        misfits = _misfits(still, self.image, self.weight)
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
    values = frames.values[kept]
    values /= gains[kept]
    return Image(values, frames.grid)


def learn_head(frames: Image) -> tuple[StillHead, np.ndarray, Image]:
    """Return the still head, its pose in each of these frames, and the distance from the moving region.

    Each needs the others, so they are improved in turn.
    """
    whole, sides = frames.grid, affordable(frames.grid, sides_of(frames.grid), _MOST_VOXELS)
    unit, small = unit_of(whole), frames.at(sides[0])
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
            sides = sides[:1]
        poses = head.find_poses(small, Image(mean, grid), Image(weight, grid), poses, sides, whole)
        poses -= poses.mean(axis=0)
        still = resample(small, grid, head.matrices_of(poses, whole))
    mean = mean_and_variance(still)[0]
    scatter = np.array([head.jitter_of(poses), np.sqrt(np.square(poses).sum(axis=1).mean())])
    misfits = np.percentile(_misfits(still, mean, weight), 75, axis=0)
    return StillHead(mean, weight, misfits, scatter), head.steadied(poses, *scatter), distance


def _gains(frames: np.ndarray, image: np.ndarray) -> np.ndarray:
    both = np.isfinite(frames + image)
    own, usual = (np.where(both, each, 0).sum(axis=(1, 2, 3), keepdims=True) for each in (frames, image))
    return (own / np.maximum(usual, 1e-6)).clip(*_GAINS).astype(float32)


def _misfits(frames: np.ndarray, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each frame's root mean square difference from the image: as weighted, and unweighted."""
    squares = np.square((frames - image).clip(-100, 100)).reshape(len(frames), -1)
    seen = np.isfinite(squares)
    weights = np.stack([weight.ravel(), inner(weight.shape).ravel()], axis=1)
    return np.sqrt(np.where(seen, squares, 0) @ weights / (seen @ weights + 1e-12))
