"""What a worker does for `reconstruct`. A subject's `Calibration` is kept in the part named ``part``."""

from dataclasses import dataclass

import numpy as np

from tonguearray.cine.movies import evenly
from tonguearray.cine.packing import Arrays, packed, unpacked
from tonguearray.cine.stacks import Scan
from tonguearray.cine.superres import calibration, distortion, repetitions
from tonguearray.cine.superres.model import ImagingModel, StackView
from tonguearray.cine.superres.scanner import Stack
from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.registration.pyramid import runs_of

_INNER = np.s_[1:-1, 1:-1, 1:-1]
_CALIBRATION_FRAMES = 8
_RUN = 13  # frames that are in memory at once


@dataclass(frozen=True, eq=False)
class Calibration:
    """How a subject's stacks show the volume on ``grid``, and which of the result's voxels they cover.

    ``matched`` and ``differs`` are those of `repetitions.timing`. ``sources`` has for each frame the first
    stack in which it is traced, or -1, and its position in that stack.
    """

    views: list[StackView]
    grid: Grid
    covered: np.ndarray
    matched: np.ndarray
    differs: np.ndarray
    sources: np.ndarray


def without_margin(grid: Grid) -> Grid:
    """Return the grid of the result, which lacks the margin that the solver needs."""
    return Grid(tuple(size - 2 for size in grid.shape), grid.affine @ scaling(1, 1))


def calibrate(scans: list[Scan], name: str, grid: Grid, correct: bool, keep_first: bool) -> Arrays:
    """Return a subject's `Calibration`, and each stack's "noise", "distortion" in mm and "lag"."""
    length, stacks = len(scans[0].frames), [Stack(scan.grid, scan.thickness) for scan in scans]
    in_step = np.indices((len(scans), length))[1]
    frames = _images(scans, in_step[:, evenly(length, _CALIBRATION_FRAMES)])
    # A frame that one stack lacks would give the others a different mean.
    frames = [images for images in frames if all(np.isfinite(image).any() for image in images)] or frames
    means = [np.mean(images, axis=0) for images in zip(*frames, strict=True)]
    for scan, mean in zip(scans, means, strict=True):
        if not np.isfinite(mean).any() or np.nanmin(mean) == np.nanmax(mean):
            raise InputError(f"Stack {scan.store + 1} of {name} is blank. Check it, or leave it out.")
    middle, inner = frames[len(frames) // 2], without_margin(grid)
    views = calibration.calibrate(stacks, means, middle, grid, correct=correct, keep_first=keep_first)
    covered, moved = np.zeros(inner.shape, bool), []
    for view, mean in zip(views, means, strict=True):
        covered |= np.isfinite(distortion.resampled(np.ones_like(mean), view.stack, inner, view.warp))
        points = calibration.tissue_points(view.stack, np.abs(mean))
        steps = distortion.as_transform(view.stack, view.warp).map_points(points) - points
        moved.append(np.linalg.norm(steps) / np.sqrt(len(steps)))
    matched, differs = in_step, np.zeros(in_step.shape, bool)
    if correct:
        runs = (_images(scans, in_step[:, run]) for run in runs_of(length, _RUN))
        matched, differs = repetitions.timing(
            np.concatenate([repetitions.thumbnails(views, grid, run) for run in runs])
        )
    figures = {
        "noise": [view.noise for view in views],
        "distortion": moved,
        "lag": (matched - in_step).mean(axis=1),
    }
    return (
        packed(Calibration(views, grid, covered, matched, differs, _mask_sources(scans, matched))) | figures
    )


def volumes(scans: list[Scan], part: str, run: slice) -> np.ndarray:
    """Reconstruct a run of frames on the first stack's intensity scale."""
    known = unpacked(Calibration, scans[0].movie.parts.load(part))
    model, scale, frames = ImagingModel(known.views, known.grid), np.median(known.views[0].gain), []
    for images, stacks in zip(_images(scans, known.matched[:, run]), known.differs.T[run], strict=True):
        own = repetitions.corrected(model, images, stacks) if stacks.any() else model
        volume, inside = (values[_INNER] for values in own.solve(images))
        frames.append(np.where(inside & known.covered, volume * scale, np.nan))
    return np.stack(frames)


def masks(scans: list[Scan], part: str, run: slice) -> np.ndarray:
    """Move a run of masks with their stacks."""
    known = unpacked(Calibration, scans[0].movie.parts.load(part))
    grid, block = without_margin(known.grid), np.zeros((run.stop - run.start, *known.covered.shape), np.uint8)
    for frame, (s, position) in zip(block, known.sources[run], strict=True):
        if s >= 0:
            (labels,), view = scans[s].movie.read([position], "mask"), known.views[s]
            frame[:] = distortion.resampled(labels, view.stack, grid, view.warp, labels=True)
    return block


def _images(scans: list[Scan], frames: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Return each moment's image in each stack. ``frames`` is ``(stack, moment)``."""
    movies = (scan.movie.read(scan.frames[own]) for scan, own in zip(scans, frames, strict=True))
    return list(zip(*movies, strict=True))


def _mask_sources(scans: list[Scan], matched: np.ndarray) -> np.ndarray:
    sources = np.full((matched.shape[1], 2), -1)
    for s, scan in reversed(list(enumerate(scans))):
        given = np.flatnonzero(scan.movie.labels[scan.frames].any(axis=1))
        # A traced frame that the alignment skips goes to the nearest one, so that it is not lost.
        frames = np.abs(matched[s] - given[:, None]).argmin(axis=1)
        sources[frames, 0], sources[frames, 1] = s, scan.frames[given]
    return sources
