"""Each stack is a separate repetition of the utterance, with its own timing and its own size of motion.

The first stack leads. The others give the frame that is nearest to it in posture, and are then warped by
what is left, but only in those frames where they plainly differ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.cine.superres import distortion
from tonguearray.cine.superres.calibration import overlaps_of, rms
from tonguearray.cine.superres.model import ImagingModel, StackView
from tonguearray.cine.superres.scanner import FWHM
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import blur

_MOST_ACROSS = 28  # points along a side of the lattice on which the stacks are compared
_MOVING = 0.05  # the share of those points that change most, which tell the timing
_MOST_LAG = 0.25  # of the movie
_LAG_COST, _CHANGE_COST = 0.12, 0.25  # in log squared error, so that noise alone moves no frame
_NOISE_ALLOWED, _MOTION_ALLOWED = 1.6, 0.07  # how far identical repetitions can seem to differ
_ROUNDS = 3


def thumbnails(views: Sequence[StackView], grid: Grid, frames: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Return ``(frame, stack, point)``: the stacks, blurred alike, at the same few points of the head."""
    step = max(*(view.stack.thickness for view in views), (grid.size * grid.spacing).max() / _MOST_ACROSS)
    points = grid.coarsened(max(round(step / grid.spacing[0]), 1)).points().reshape(-1, 3)
    found = np.empty((len(frames), len(views), len(points)), float32)
    for s, view in enumerate(views):
        stack = view.stack
        there = distortion.as_transform(stack, view.warp).inverse.map_points(points)
        index = stack.grid.to_index(there).T[::-1]
        # The slice profile, and interpolation between slices, have already blurred one direction.
        own = (np.arange(3) == 2 - stack.across) * (stack.thickness / FWHM) ** 2 + stack.grid.spacing**2 / 6
        sigma = np.sqrt(np.maximum((0.9 * step) ** 2 - own, 0))
        for row, images in zip(found, frames, strict=True):
            blurred = blur(images[s] / view.gain, stack.grid, sigma)
            row[s] = ndimage.map_coordinates(blurred, index, order=1, cval=np.nan)
    return found


def timing(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match the frames of all stacks to those of the first, given their `thumbnails`.

    Returns two ``(stack, frame)`` arrays: the stack's own frame that matches, and whether it still differs.
    """
    count, stacks = seen.shape[:2]
    matched, differs = np.tile(np.arange(count), (stacks, 1)), np.zeros((stacks, count), bool)
    for s in range(1, stacks):
        pair = seen[:, [0, s]].swapaxes(0, 1)
        whole = np.isfinite(pair).any(axis=2).all(axis=0)  # the frames that both have
        pair = pair[:, whole][:, :, np.isfinite(pair[:, whole]).all(axis=(0, 1))]
        if pair.shape[1] < 2 or pair.shape[2] * _MOVING < 5:
            continue
        usual = pair.mean(axis=1, keepdims=True)
        order = np.argsort((pair - usual).var(axis=1).sum(axis=0))
        moving, still = order[-round(_MOVING * len(order)) :], order[: -round(4 * _MOVING * len(order))]
        own = _best_path(*pair[..., moving])
        difference = pair[1, own] - pair[0]
        difference -= difference.mean(axis=0)  # what never changes is the calibration's business
        allowed = _NOISE_ALLOWED**2 * np.mean(difference[:, still] ** 2)
        allowed += _MOTION_ALLOWED**2 * np.mean((pair - usual)[..., moving] ** 2)
        matched[s, whole] = np.flatnonzero(whole)[own]
        differs[s, whole] = np.mean(difference[:, moving] ** 2, axis=1) > allowed
    return matched, differs


def _best_path(first: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the other's frame for each of the first's. The lag changes by at most one a frame.

    The Viterbi algorithm minimises the summed log squared error, plus costs for a lag and for its changes.
    """
    count = len(first)
    lags = np.arange(-(reach := int(np.clip(_MOST_LAG * count, 1, 40))), reach + 1)
    other = other + (first - other).mean(axis=0)
    own = np.arange(count)[:, None] + lags
    errors = np.array([np.mean((other[at.clip(0, count - 1)] - first) ** 2, axis=1) for at in own.T]).T
    costs = np.log(errors + 1e-6) + _LAG_COST * (lags != 0)
    totals, changes = costs[0], np.zeros(costs.shape, int)
    for frame in range(1, count):
        padded = np.pad(totals + _CHANGE_COST, 1, constant_values=np.inf)
        options = np.array([totals, padded[:-2], padded[2:]])
        changes[frame] = np.take([0, -1, 1], options.argmin(axis=0))
        totals = options.min(axis=0) + costs[frame]
    path = [int(totals.argmin())]
    for change in changes[:0:-1]:
        path.append(path[-1] + change[path[-1]])
    return own[np.arange(count), path[::-1]].clip(0, count - 1)


def corrected(model: ImagingModel, images: Sequence[np.ndarray], differs: np.ndarray) -> ImagingModel:
    """Return the model for one frame, in which the stacks that differ are warped to agree with the rest."""
    views, overlaps, volume = model.views, overlaps_of(model, images), None
    extra = {s: np.zeros_like(view.warp) for s, view in enumerate(views) if differs[s]}
    for _ in range(_ROUNDS):
        volume = model.solve(images, prior=0.1, iterations=4 if volume is None else 3, start=volume)[0]
        for s, warp in extra.items():
            seen, slopes, _ = model.scanners[s].derivatives(volume)
            residual = views[s].samples(images[s]) - seen * np.isfinite(images[s])
            scale = overlaps[s] / float32(max(rms(residual, overlaps[s]), views[s].noise))
            # The step is lengthened, since the volume has absorbed a part of the difference.
            extra[s] = distortion.refined(views[s].stack, warp, slopes * scale, 1.5 * residual * scale)
        warped = [replace(view, warp=view.warp + extra.get(s, 0)) for s, view in enumerate(views)]
        model = ImagingModel(warped, model.grid)
    return model
