"""What a worker does for `reconstruct`. Inputs are a list of frames, each a list of its stacks' blocks."""

from dataclasses import replace

import numpy as np

from tonguearray.cine.stacks import Subject
from tonguearray.cine.superres import calibration, distortion, repetitions
from tonguearray.cine.superres.model import ImagingModel, StackView
from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.store.parts import Parts

_INNER = np.s_[1:-1, 1:-1, 1:-1]


def part(number: int) -> str:
    """Return the name under which a subject's calibration is kept."""
    return f"views/{number}"


def without_margin(grid: Grid) -> Grid:
    """Return the grid of the result, which lacks the margin that the solver needs."""
    return Grid(tuple(size - 2 for size in grid.shape), grid.affine @ scaling(1, 1))


def calibrate(
    subject: Subject, correction: dict[str, bool], inputs: list[list[np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return each stack's gains, warp and noise, the voxels that they cover, and each warp's size in mm."""
    frames = [_images(subject, blocks) for blocks in inputs]
    stacks = [member.stack for member in subject.members]
    # A frame that one stack lacks would give the others a different mean.
    frames = [images for images in frames if all(np.isfinite(image).any() for image in images)] or frames
    means = [np.mean(images, axis=0) for images in zip(*frames, strict=True)]
    for member, mean in zip(subject.members, means, strict=True):
        if not np.isfinite(mean).any() or np.nanmin(mean) == np.nanmax(mean):
            raise InputError(
                f"Stack {member.dataset + 1} of {subject.name} is blank. Check it, or leave it out."
            )
    views = calibration.calibrate(stacks, means, frames[len(frames) // 2], subject.grid, **correction)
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


def thumbnails(parts: Parts, number: int, subject: Subject, inputs: list[list[np.ndarray]]) -> np.ndarray:
    """Return a coarse view of a run of frames, on which the stacks' timing is compared."""
    frames = [_images(subject, blocks) for blocks in inputs]
    return repetitions.thumbnails(_views(subject, parts.load(part(number))), subject.grid, frames)


def timing(runs: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return each stack's frames that match the first's, and which of them need a correction of their own."""
    return dict(zip(("matched", "differs"), repetitions.timing(np.concatenate(runs)), strict=True))


def volumes(
    parts: Parts,
    number: int,
    subject: Subject,
    differs: np.ndarray,
    shape: tuple[int, ...],
    inputs: list[list[np.ndarray]],
) -> np.ndarray:
    """Reconstruct a run of frames on the first stack's intensity scale, padded to ``shape``."""
    block = np.full(shape, np.nan, np.float32)
    saved = parts.load(part(number))
    model = ImagingModel(_views(subject, saved), subject.grid)
    scale = np.median(model.views[0].gain)
    for frame, blocks, stacks in zip(block, inputs, differs.T, strict=False):
        images = _images(subject, blocks)
        own = repetitions.corrected(model, images, stacks) if stacks.any() else model
        volume, inside = (values[_INNER] for values in own.solve(images))
        np.multiply(volume, scale, out=frame[*map(slice, volume.shape)], where=inside & saved["covered"])
    return block


def masks(
    parts: Parts,
    number: int,
    subject: Subject,
    shape: tuple[int, ...],
    inputs: list[tuple[int, np.ndarray] | None],
) -> np.ndarray:
    """Move a run of masks with their stacks. An input is a stack's number and its labels, or None."""
    block, grid = np.zeros(shape, np.uint8), without_margin(subject.grid)
    views = _views(subject, parts.load(part(number)))
    for frame, traced in zip(block, inputs, strict=False):
        if traced:
            view, labels = views[traced[0]], traced[1][0, 0][subject.members[traced[0]].box]
            frame[*map(slice, grid.shape)] = distortion.resampled(
                labels, view.stack, grid, view.warp, labels=True
            )
    return block


def _images(subject: Subject, blocks: list[np.ndarray]) -> list[np.ndarray]:
    pairs = zip(subject.members, blocks, strict=True)
    return [np.ascontiguousarray(block[0, 0][member.box], np.float32) for member, block in pairs]


def _views(subject: Subject, saved: dict[str, np.ndarray]) -> list[StackView]:
    return [
        StackView(
            replace(member.stack, thickness=saved["thickness"][s]),
            saved[f"gain{s}"],
            saved[f"warp{s}"],
            saved["noise"][s],
        )
        for s, member in enumerate(subject.members)
    ]
