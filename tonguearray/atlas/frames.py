"""The last stage (Woo et al., eq. 14): the atlas of every frame, and its modes of variation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space, in_files
from tonguearray.atlas.core.cohort import BLOCK_BYTES, gathered, per_block, speaker_weights
from tonguearray.atlas.core.groupwise import Round, Weigh, groupwise, members_of
from tonguearray.atlas.core.passes import Arrays, Member, Pass, average, mean_field, run_pass
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.modes.pca import decompose, find_modes
from tonguearray.atlas.settings import Settings
from tonguearray.cine.motion.speaker import NOISE_DRAWS
from tonguearray.grid import AXES
from tonguearray.registration.pyramid import levels, per_stack, runs_of
from tonguearray.registration.transform import Transform
from tonguearray.store.stage import Stage

ROUNDS = Round((0, 0.6, 0.6, 0), fresh=True), Round((0.8, 0.5, 0))
WHOLE_COHORT_BYTES = 4 * BLOCK_BYTES
_MOST_IN_GROUP = 16
_AIR = 0.1  # on the atlas's scale, where the brightest tissue is 1
_EACH = ("frame", "subject")


def tracked(
    stage: Stage,
    subjects: Sequence[Subject],
    reference: xr.Dataset,
    positions: np.ndarray,
    settings: Settings,
) -> xr.Dataset:
    """Return the atlas's frames and modes from each speaker's own motion, less the mean of that motion."""
    space, result = space_of(reference), _results(stage, subjects, positions, "tracked")
    own, members = replace(result, name="own"), members_of(subjects, positions, _weigh(reference))
    run_pass(stage, "Mean motion", own, members, _own_fields, partial(mean_field, result.grid))
    average(stage, "Atlas frames", own, result, members, settings.metric)
    moving = _moving(reference, space, result)
    covered = moving if moving.any() else np.ones_like(moving)
    noise = _noise_mode(stage, reference, result, _picked(space, covered))
    modes = _modes(stage, space, result, covered, settings.modes, noise)
    motion = in_files(
        "mean_motion", partial(_motions, result, space), (result.frames,), (3, *space.nodes.shape)
    )
    usual = np.median(
        [stage.parts.load(f"speaker/{n}", "variance")["variance"] for n in np.flatnonzero(reference.weight)]
    )
    return (
        _labelled(subjects, space, result, moving)
        .merge(modes)
        .assign(mean_motion=motion, noise_variance=usual)
    )


def independent(
    stage: Stage,
    subjects: Sequence[Subject],
    reference: xr.Dataset,
    positions: np.ndarray,
    settings: Settings,
) -> xr.Dataset:
    """Return the atlas's frames and modes as the paper finds them, by registering each frame afresh."""
    space, result = space_of(reference), _results(stage, subjects, positions, "independent")
    groupwise(stage, "Atlas frames", result, subjects, positions, _weigh(reference), ROUNDS, settings)
    moving = _moving(reference, space, result)
    modes = _modes(stage, space, result, np.ones_like(moving), settings.modes, None)
    return _labelled(subjects, space, result, moving).merge(modes)


def task_size(shape: tuple[int, ...], subjects: int, frames: int, motion: str) -> tuple[int, int]:
    """Return how many frames and subjects one task takes. Registration is slow, so it takes fewer."""
    run = runs_of(frames, per_stack(shape) if motion == "tracked" else 1)[0].stop
    if motion == "tracked" and 4 * math.prod(shape) * run * subjects <= WHOLE_COHORT_BYTES:
        return run, subjects
    return run, runs_of(subjects, per_block(shape, _MOST_IN_GROUP))[0].stop


def _results(stage: Stage, subjects: Sequence[Subject], positions: np.ndarray, motion: str) -> Pass:
    grid, (count, frames) = subjects[0].space, positions.shape
    return Pass(stage.parts, "atlas", grid, frames, count, *task_size(grid.shape, count, frames, motion))


def _weigh(reference: xr.Dataset) -> Weigh:
    return partial(speaker_weights, reference, allowed=reference.weight.values > 0)


def _own_fields(frames: range, members: Sequence[Member]) -> Arrays:
    return {f"fields/{subject.number}": subject.own_fields(at).steps for subject, at, _ in members}


def _labelled(subjects: Sequence[Subject], space: Space, result: Pass, moving: np.ndarray) -> xr.Dataset:
    """Return the images, masks, fields and quality figures. The large ones are lazy."""
    sharpness, soundness, masked = result.load("sharpness"), result.load("soundness"), labels_in(subjects)
    steps, lead = partial(displacements, result, space), (result.subjects, result.frames)
    variables = {
        "displacement": in_files("displacement", steps, lead, (3, *space.nodes.shape)),
        "moving": (AXES, Transform((np.eye(4),)).sampler(space.grid)(moving, space.nodes) >= 0.5),
        "included": (_EACH, result.load("weight") > 0),
        "similarity": (_EACH, result.load("similarity")),
        "least_jacobian": (_EACH, soundness[..., 0]),
        "inverse_error": (_EACH, soundness[..., 1]),
        "intensity_variance": ("frame", sharpness[:, 0]),
        "gradient_energy": ("frame", sharpness[:, 1]),
    }
    for name in ("image", "coverage", "mask") if masked else ("image", "coverage"):
        variables[name] = in_files(name, partial(_means, result, space, name), lead[1:], space.grid.shape)
    return xr.Dataset(variables | ({"has_mask": ("frame", result.load("has_mask"))} if masked else {}))


def _moving(reference: xr.Dataset, space: Space, result: Pass) -> np.ndarray:
    """Return the nodes that lie in most speakers' moving region, and that tissue reaches in some frame."""
    weights = enumerate(reference.weight.values)
    share = sum(weight * result.parts.load(f"base/{n}", "moving")["moving"] for n, weight in weights)
    brightest = reduce(np.fmax, (np.fmax.reduce(result.load("on_nodes", frames)) for frames in result.runs))
    return space.stored((share > 0.499) & (brightest > _AIR))


def _modes(
    stage: Stage, space: Space, result: Pass, covered: np.ndarray, count: int, noise: float | None
) -> xr.Dataset:
    fields = partial(_fields, result, _picked(space, covered))
    return find_modes(stage, fields, result.runs, covered, result.load("weight"), count, noise)


def _picked(space: Space, covered: np.ndarray) -> np.ndarray:
    """Return the places of the covered nodes in a flattened field."""
    return space.stored(np.arange(covered.size).reshape(space.ladder[0].nodes.shape))[covered]


def _in_mm(result: Pass, picked: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return steps as ``(..., component, node)`` displacements in mm, at the nodes that the modes cover."""
    to_mm = levels(result.grid)[0].nodes.affine[:3, :3].astype(np.float32)
    return to_mm @ steps.reshape(*steps.shape[:-3], -1).take(picked, axis=-1)


def _fields(result: Pass, picked: np.ndarray, frames: range, subject: int) -> np.ndarray:
    return _in_mm(result, picked, result.load("fields", frames, subject))


def _noise_mode(stage: Stage, reference: xr.Dataset, result: Pass, picked: np.ndarray) -> float:
    """Return the variance of the strongest mode that the speakers' image noise alone would give."""
    load, weights = partial(_noise_fields, result, picked), np.tile(reference.weight.values, (NOISE_DRAWS, 1))
    tasks = {"modes/noise": partial(decompose, load, 3 * len(picked), weights, 1)}
    return float(gathered(stage, "", tasks, "variances")[0].mean())


def _noise_fields(result: Pass, picked: np.ndarray, subject: int) -> np.ndarray:
    return _in_mm(result, picked, result.parts.load(f"base/{subject}", "noise")["noise"])


def _means(result: Pass, space: Space, key: str, frames: range) -> np.ndarray:
    return space.stored(result.load(key, frames))


def _motions(result: Pass, space: Space, frames: range) -> np.ndarray:
    return space.in_mm(result.load("motion", frames))


def displacements(result: Pass, space: Space, subjects: Sequence[int], frames: range) -> np.ndarray:
    """Return a pass's fields as ``(subject, frame, ...)`` displacements in mm."""
    return np.stack([space.in_mm(result.load("fields", frames, subject)) for subject in subjects])
