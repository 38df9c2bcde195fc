"""Register frames to each other, within one movie or between speakers."""

from collections.abc import Sequence

import numpy as np

from tonguearray.cine.motion.images import mean_and_variance
from tonguearray.registration import syn
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pair import find
from tonguearray.registration.pyramid import Image, levels
from tonguearray.registration.similarity import agreement


def between_frames(fixed: Image, moving: Image) -> Field:
    """Register two frames of one movie. The map is a stiff one, as the anatomy is the same in both."""
    plan = syn.schedule(levels(fixed.grid), (0.5, 1))
    return syn.deform(fixed, moving, np.eye(4), plan, smoothness=1.4, same_anatomy=True)


def between_speakers(
    sample: Sequence[Image], others: Sequence[tuple[Image, Sequence[Image]]]
) -> tuple[int, list[tuple[np.ndarray, Field]]]:
    """Find the frame of a sample that is most like other speakers' frames, and register it to each.

    ``others`` has each one's frame, and a sample of its movie. The means over time are registered first:
    they have less noise than a frame, and are in like postures. The result is the frame's position, and an
    affine and a field for each of the others.
    """
    grid, mean = sample[0].grid, _mean(sample)
    ladder = levels(grid)
    maps = [find(mean, _mean(movie), ladder, metric="cc", smoothness=1.0) for _, movie in others]
    frames = [frame for frame, _ in others]
    warped = [resample(frame, grid, *found) for frame, found in zip(frames, maps, strict=True)]
    best = int(np.argmax([sum(agreement(own, other, "cc") for other in warped) for own in sample]))
    return best, [
        (matrix, syn.deform(sample[best], frame, matrix, syn.schedule(ladder), start=field))
        for frame, (matrix, field) in zip(frames, maps, strict=True)
    ]


def _mean(frames: Sequence[Image]) -> Image:
    mean, _ = mean_and_variance(np.array([frame.values for frame in frames]))
    return Image(mean, frames[0].grid).normalised()
