"""Learning what a speaker looks like and where it moves, and then following each of its frames.

Frames come as stacks in the kernels' axis order, with the brightest tissue at about 1. The tissue at ``p``
in the speaker's mean posture lies at ``head @ field(p)`` in a frame.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32

from tonguearray.cine.motion import head
from tonguearray.cine.motion.images import affordable, sides_of, unit_of
from tonguearray.cine.motion.stabilising import StillHead, learn_head, levelled, sound_frames
from tonguearray.cine.motion.tracking import Tracker
from tonguearray.grid import Grid, scaling
from tonguearray.registration.averages import accumulate
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, grid_at, intensity_range, per_stack, runs_of

NOISE_DRAWS = 3
LEARNT_BYTES = 32 << 20  # of the frames from which a speaker is learnt
MARGIN = 4  # units around the moving region, within which the field comes to rest
_COARSEST = 3.1  # units: a larger voxel shows nothing of the articulators
_MOST_LEARNT = 50_000  # voxels on a level that is cheap enough for learning the template
_INTERPOLATED = float32(1.2)  # warping a frame smooths its noise by about this factor
_CUTOFF, _MOST_SMOOTHING = 10.0, 10.0  # Hz, and a limit in case the frame times are wrong


@dataclass(frozen=True, eq=False)
class Followed:
    """For each of some frames: the head's pose, the field's steps, and whether the frame is an artefact.

    ``sums`` adds up the other frames in the mean posture, and counts the frames behind each voxel.
    """

    poses: np.ndarray
    steps: np.ndarray
    spoilt: np.ndarray
    sums: np.ndarray


@dataclass(frozen=True, eq=False)
class SpeakerModel(Tracker):
    """A speaker in its mean posture, within the ``box`` of voxels between ``corners`` that holds all motion.

    ``looks`` are small copies of some frames, and ``starts`` are their fields. ``noise`` is what a few of
    them have beyond the template.
    """

    grid: Grid
    head: StillHead
    corners: np.ndarray
    looks: np.ndarray
    starts: np.ndarray
    noise: np.ndarray

    @property
    def nodes(self) -> Grid:
        """The nodes of the fields."""
        return grid_at(self.box, 2 * sides_of(self.grid)[0])

    def energy_of(self, steps: np.ndarray) -> np.ndarray:
        """Return each field's sum of squared steps, in a measure that is free of the voxels' size."""
        sizes = self.nodes.spacing / self.unit
        return np.einsum("fczyx,fczyx->fc", steps, steps) @ sizes**2 * sizes[self.nodes.size > 1].prod()

    def follow(self, frames: Image, times: np.ndarray) -> Followed:
        """Find the motion in consecutive frames, which were taken at these times in seconds."""
        poses, gains, spoilt = self.head.poses(frames)
        steps = np.zeros((len(poses), 3, *self.nodes.shape), float32)
        sums = np.zeros((2, *self.grid.shape), float32)
        if spoilt.all():
            return Followed(poses, steps, spoilt, sums)
        frames, matrices = levelled(frames, gains, ~spoilt), head.matrices_of(poses[~spoilt], self.grid)
        sides, starts = _sides(self.grid), Field.zero(self.nodes, len(frames))
        if len(self.starts):  # from rest a large motion may be missed, so start from the likest learnt frame
            looks, learnt = _looks(frames, matrices, self.box), affordable(self.box, sides, _MOST_LEARNT)[0]
            nearest = (np.square(self.looks).sum(axis=1) - 2 * looks @ self.looks.T).argmin(axis=1)
            starts = Field(self.starts[nearest], grid_at(self.box, 2 * learnt))
            sides = sides[: max(sides.index(learnt), 1) + 1]
        found = self.match(frames, matrices, starts, sides)
        found = Field(_smoothed(found.steps, times[~spoilt]) * self._taper(), self.nodes).unfolded()
        steps[~spoilt] = found.steps
        box, inside = _box_of(self.grid, self.corners), tuple(map(slice, *self.corners[:, ::-1]))
        for some in runs_of(len(frames), per_stack(self.grid.shape)):
            posed = resample(frames[some], self.grid, matrices[some])
            posed[:, *inside] = resample(frames[some], box, matrices[some], found[some])
            accumulate(posed, 1, sums)
        return Followed(poses, steps, spoilt, sums)

    def noise_steps(self) -> np.ndarray:
        """Return the steps that are found where nothing moves: in the template with some frames' own noise.

        The noise is moved aside first, since in its own place tracking has already fitted what it can.
        """
        noisy = Image(self.template + _INTERPOLATED * np.roll(self.noise, (2, 2), axis=(2, 3)), self.box)
        heads, rest = np.tile(np.eye(4), (len(noisy), 1, 1)), Field.zero(self.nodes, len(noisy))
        return self.match(noisy, heads, rest, _sides(self.grid)[:1]).steps * self._taper()

    def _taper(self) -> np.ndarray:
        return moving_share(Image(self.distance, self.box).at(2 * sides_of(self.grid)[0]).values)


def sample_size(grid: Grid) -> int:
    """Return how many frames of this size to `learn` from."""
    return int(np.clip(LEARNT_BYTES // (4 * grid.size.prod()), 8, 40))


def scaled(frames: Image, intensities: np.ndarray | None = None) -> np.ndarray:
    """Scale frames in place, and return the intensities that become 0 and 1: by default their own range."""
    if intensities is None:
        ranges = [intensity_range(each) for each in frames.values[:: -(-len(frames) // 5)]]
        intensities = np.median(ranges, axis=0)
    frames.values[:] -= float32(intensities[0])
    frames.values[:] /= float32(np.ptp(intensities))
    return intensities


def learn(
    sample: Image, *, everywhere: bool = False, distrust: float = 0.25, warm: bool = True
) -> SpeakerModel:
    """Return the model of a speaker, from frames spread over its movie.

    The template starts as the frames' blurred mean, and is sharpened by taking their motion out. Tissue
    is held still outside the region in which the frames change, unless it may move ``everywhere``.

    Where frames fit the template badly they mostly move a lot, so `Tracker.of` should ``distrust`` such
    places only a little. With a ``warm`` start, `follow` begins at the likest of these frames, not at rest.
    """
    frames, grid = sound_frames(sample), sample.grid
    still, poses, away = learn_head(frames)
    corners, sides = _corners(grid, Image(0 * away.values, away.grid) if everywhere else away), _sides(grid)
    box, matrices = grid_at(_box_of(grid, corners), sides[0]), head.matrices_of(poses, grid)
    distance, cheap = np.nan_to_num(resample(away, box), nan=MARGIN), affordable(box, sides, _MOST_LEARNT)
    near, distance = distance < MARGIN, np.zeros_like(distance) if everywhere else distance
    posed = Image(resample(frames.at(sides[0]), box, matrices), box)
    tracker = Tracker.of(posed, unit_of(grid), near, distance, distrust)
    found = Field.zero(grid_at(box, 2 * cheap[-1]), len(frames))
    for some in (cheap, cheap[:1]):
        found = tracker.match(frames, matrices, found, some)
        found = Field(found.steps - found.steps.mean(axis=0), found.grid)
        resample(frames.at(sides[0]), box, matrices, found, out=posed.values)
        tracker = Tracker.of(posed, tracker.unit, near, distance, distrust)
    noise = posed.values[np.linspace(0, len(posed) - 1, NOISE_DRAWS).astype(int)] - tracker.template
    kept = slice(None if warm else 0)
    looks, starts = _looks(frames, matrices, box)[kept], found.steps[kept]
    return SpeakerModel(grid, still, corners, looks, starts, noise, **vars(tracker))


def _box_of(grid: Grid, corners: np.ndarray) -> Grid:
    """Return the part of a grid from the first ``(x, y, z)`` corner up to the second."""
    return Grid(tuple((corners[1] - corners[0])[::-1].tolist()), grid.affine @ scaling(1, corners[0]))


def moving_share(distance: np.ndarray) -> np.ndarray:
    """Return 1 in and near the moving region, falling to 0 at the end of its margin."""
    return (2 - 2 * distance / MARGIN).clip(0, 1)


def _corners(grid: Grid, distance: Image) -> np.ndarray:
    near = np.argwhere(distance.values <= MARGIN)[:, ::-1]
    ends = grid.to_index(distance.grid.to_world([near.min(axis=0) - 0.5, near.max(axis=0) + 0.5])) + 0.5
    spare = (12 - np.ptp(ends, axis=0)).clip(0) / 2  # a thinner box could not be halved for the nodes
    return np.rint([ends[0] - spare, ends[1] + spare]).clip(0, grid.size).astype(int)


def _sides(grid: Grid) -> list[float]:
    """Return the voxel sizes at which frames are tracked, finest first."""
    return [side for n, side in enumerate(sides_of(grid)) if n == 0 or side <= _COARSEST * unit_of(grid)]


def _looks(frames: Image, matrices: np.ndarray, box: Grid) -> np.ndarray:
    side = _sides(frames.grid)[-1]
    return np.nan_to_num(resample(frames.at(side), grid_at(box, side), matrices)).reshape(len(frames), -1)


def _smoothed(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the fields without what changes faster than speech can, by Whittaker's smoother."""
    intervals = np.diff(times)
    if len(times) < 5 or not (intervals > 0).all():
        return steps
    usual = np.median(intervals)
    strength = min((2 * np.pi * _CUTOFF * usual) ** -4, _MOST_SMOOTHING)
    bends = np.diff(np.diff(np.eye(len(times)), axis=0) * (usual / intervals)[:, None], axis=0)
    smoother = np.linalg.inv(np.eye(len(times)) + strength * bends.T @ bends).astype(float32)
    return np.tensordot(smoother, steps, 1)
