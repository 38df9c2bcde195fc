"""The last stage (Woo et al., eq. 14): the atlas of every frame, and its modes of variation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import xarray as xr

from tonguearray.atlas.core.cohort import BLOCK_BYTES, per_block, speaker_weights
from tonguearray.atlas.core.groupwise import Round, groupwise, members_of
from tonguearray.atlas.core.passes import Block, Member, Pass, average, mean_field, run_pass, together
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.core.variables import described
from tonguearray.atlas.modes.pca import find_modes, noise_mode
from tonguearray.atlas.settings import Settings
from tonguearray.cine.packing import Arrays
from tonguearray.registration.pyramid import per_stack, runs_of
from tonguearray.registration.transform import Transform
from tonguearray.store.stage import Stage

ROUNDS = Round((0, 0.6, 0.6, 0), fresh=True), Round((0.8, 0.5, 0))
WHOLE_COHORT_BYTES = 4 * BLOCK_BYTES
_MOST_IN_GROUP = 16
_AIR = 0.1  # on the atlas's scale, where the brightest tissue is 1


def find_frames(
    stage: Stage,
    subjects: Sequence[Subject],
    reference: xr.Dataset,
    positions: np.ndarray,
    settings: Settings,
) -> xr.Dataset:
    """Return the atlas's frames and modes.

    They come from each speaker's own "tracked" motion, less the mean of that motion. Or each frame is
    registered afresh and "independent" of the others, as in the paper.
    """
    result, weights = pass_over(stage, "atlas", subjects, positions, settings.motion), reference.weight.values
    weigh = partial(speaker_weights, reference, allowed=weights > 0)
    if settings.motion == "independent":
        groupwise(stage, "Atlas frames", result, subjects, positions, weigh, ROUNDS, settings)
        moving = _moving(result, weights)
        modes = find_modes(stage, result, np.ones_like(moving), settings.modes)
        return _described(subjects, result, moving).merge(modes)
    members = members_of(subjects, positions, weigh)
    average(stage, "Atlas frames", _own_motion(stage, result, members), result, members, settings.metric)
    moving = _moving(result, weights)
    covered = moving if moving.any() else np.ones_like(moving)
    modes = find_modes(stage, result, covered, settings.modes, noise_mode(stage, covered, weights))
    noise = np.median([subjects[n].variance for n in np.flatnonzero(weights).tolist()])
    motion = described(mean_motion=result.lazy("mean_motion"), noise_variance=noise)
    return xr.merge([_described(subjects, result, moving), modes, motion])


def task_size(shape: tuple[int, ...], subjects: int, frames: int, motion: str) -> tuple[int, int]:
    """Return how many frames and subjects one task takes. Registration is slow, so it takes fewer."""
    run = runs_of(frames, per_stack(shape) if motion == "tracked" else 1)[0].stop
    if motion == "tracked" and 4 * math.prod(shape) * run * subjects <= WHOLE_COHORT_BYTES:
        return run, subjects
    return run, runs_of(subjects, per_block(shape, _MOST_IN_GROUP))[0].stop


def pass_over(
    stage: Stage, name: str, subjects: Sequence[Subject], positions: np.ndarray, motion: str
) -> Pass:
    """Return the place for the results of a pass over these ``(subject, frame)`` positions."""
    space, (count, frames) = subjects[0].space, positions.shape
    return Pass(stage.parts, name, space, frames, count, *task_size(space.grid.shape, count, frames, motion))


def _own_motion(stage: Stage, result: Pass, members: Sequence[Member]) -> Block:
    """Return what gives the speakers' own fields and their mean. Only several groups need a pass for that."""
    own, mean = replace(result, name="own"), partial(mean_field, result.space)
    if result.group >= result.subjects:
        return partial(together, _own_fields, mean)
    run_pass(stage, "Mean motion", own, members, _own_fields, mean)
    return own.saved


def _own_fields(frames: range, members: Sequence[Member]) -> Arrays:
    return {f"fields/{subject.number}": subject.own_fields(at).steps for subject, at, _ in members}


def _described(subjects: Sequence[Subject], result: Pass, moving: np.ndarray) -> xr.Dataset:
    """Return the images, masks, fields and quality figures. The large ones are lazy."""
    (variance, energy), (jacobian, error) = result.load("sharpness").T, result.load("soundness").T
    masks = {"mask": result.lazy("mask"), "has_mask": result.load("has_mask")} if labels_in(subjects) else {}
    return described(
        **{name: result.lazy(name) for name in ("image", "coverage", "displacement")} | masks,
        moving=Transform((np.eye(4),)).sampler(result.space.grid)(moving, result.space.nodes) >= 0.5,
        included=result.load("weight").T > 0,
        similarity=result.load("similarity").T,
        least_jacobian=jacobian,
        inverse_error=error,
        intensity_variance=variance,
        gradient_energy=energy,
    )


def _moving(result: Pass, weights: np.ndarray) -> np.ndarray:
    """Return the nodes that lie in most speakers' moving region, and that tissue reaches in some frame."""
    share = sum(own * result.parts.load(f"base/{n}", "moving")["moving"] for n, own in enumerate(weights))
    brightest = reduce(np.fmax, (np.fmax.reduce(result.load("on_nodes", frames)) for frames in result.runs))
    return (share > 0.499) & (brightest > _AIR)
