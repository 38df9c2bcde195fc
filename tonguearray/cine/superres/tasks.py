"""What a worker does for `reconstruct`. A subject's calibration is kept in the part named ``part``."""

from dataclasses import replace

import numpy as np

from tonguearray.cine.movies import evenly
from tonguearray.cine.superres import calibration, distortion, repetitions
from tonguearray.cine.superres.model import ImagingModel, StackView
from tonguearray.cine.superres.subjects import Subject
from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.store.parts import Parts

_INNER = np.s_[1:-1, 1:-1, 1:-1]
_CALIBRATION_FRAMES = 8
_RUN = 13  # frames that are in memory at once


def without_margin(grid: Grid) -> Grid:
    """Return the grid of the result, which lacks the margin that the solver needs."""
    return Grid(tuple(size - 2 for size in grid.shape), grid.affine @ scaling(1, 1))


def calibrate(subject: Subject, **correction: bool) -> dict[str, np.ndarray]:
    """Return each stack's gains, warp and noise, the voxels that they cover, and each warp's size in mm."""
    frames = subject.images(evenly(subject.length, _CALIBRATION_FRAMES))
    # A frame that one stack lacks would give the others a different mean.
    frames = [images for images in frames if all(np.isfinite(image).any() for image in images)] or frames
    means = [np.mean(images, axis=0) for images in zip(*frames, strict=True)]
    for scan, mean in zip(subject.scans, means, strict=True):
        if not np.isfinite(mean).any() or np.nanmin(mean) == np.nanmax(mean):
            raise InputError(f"Stack {scan.store + 1} of {subject.name} is blank. Check it, or leave it out.")
    views = calibration.calibrate(subject.stacks, means, frames[len(frames) // 2], subject.grid, **correction)
    grid = without_margin(subject.grid)
    arrays: dict[str, np.ndarray] = {}
    covered, moved = np.zeros(grid.shape, bool), []
    for s, (view, mean) in enumerate(zip(views, means, strict=True)):
        transform = distortion.as_transform(view.stack, view.warp)
        covered |= np.isfinite(distortion.resampled(np.ones_like(mean), view.stack, grid, view.warp))
        points = calibration.tissue_points(view.stack, np.abs(mean))
        moved.append(np.sqrt(np.mean(np.sum((transform.map_points(points) - points) ** 2, axis=1))))
        arrays |= {f"gain{s}": view.gain, f"warp{s}": view.warp}
    arrays |= {
        "noise": np.array([v.noise for v in views]),
        "thickness": np.array([v.stack.thickness for v in views]),
    }
    return arrays | {"covered": covered, "distortion": np.array(moved)}


def timing(parts: Parts, part: str, subject: Subject) -> dict[str, np.ndarray]:
    """Return each stack's frames that match the first's, and which of them need a correction of their own."""
    views, runs = (
        _views(subject, parts.load(part)),
        np.split(np.arange(subject.length), range(_RUN, subject.length, _RUN)),
    )
    seen = [repetitions.thumbnails(views, subject.grid, subject.images(run)) for run in runs]
    return dict(zip(("matched", "differs"), repetitions.timing(np.concatenate(seen)), strict=True))


def volumes(
    parts: Parts, part: str, subject: Subject, matched: np.ndarray, differs: np.ndarray
) -> np.ndarray:
    """Reconstruct a run of frames on the first stack's intensity scale, given their `timing`."""
    saved = parts.load(part)
    model = ImagingModel(_views(subject, saved), subject.grid)
    scale, frames = np.median(model.views[0].gain), []
    for images, stacks in zip(subject.images(matched), differs.T, strict=True):
        own = repetitions.corrected(model, images, stacks) if stacks.any() else model
        volume, inside = (values[_INNER] for values in own.solve(images))
        frames.append(np.where(inside & saved["covered"], volume * scale, np.nan))
    return np.stack(frames)


def masks(parts: Parts, part: str, subject: Subject, sources: np.ndarray) -> np.ndarray:
    """Move a run of masks with their stacks. ``sources`` has each frame's stack, or -1, and its position."""
    grid, views = without_margin(subject.grid), _views(subject, parts.load(part))
    block = np.zeros((len(sources), *grid.shape), np.uint8)
    for frame, (s, position) in zip(block, sources, strict=True):
        if s >= 0:
            (labels,) = subject.movies[s].read([position], "mask")
            frame[:] = distortion.resampled(labels, views[s].stack, grid, views[s].warp, labels=True)
    return block


def _views(subject: Subject, saved: dict[str, np.ndarray]) -> list[StackView]:
    return [
        StackView(
            replace(stack, thickness=saved["thickness"][s]),
            saved[f"gain{s}"],
            saved[f"warp{s}"],
            saved["noise"][s],
        )
        for s, stack in enumerate(subject.stacks)
    ]
