"""The fifth step (Woo et al., eq. 14): the atlas of every frame, and its modes of variation."""

import math
from functools import lru_cache, partial, reduce

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space, in_files
from tonguearray.atlas.core.cohort import BLOCK_BYTES, per_block, speaker_weights
from tonguearray.atlas.core.groupwise import groupwise
from tonguearray.atlas.core.job import Job, Round
from tonguearray.atlas.core.passes import QUALITY
from tonguearray.atlas.core.probes import record_of
from tonguearray.atlas.core.recording import Recording
from tonguearray.atlas.core.registered import RegisteredCohort
from tonguearray.atlas.modes.pca import Load, decompose, find_modes
from tonguearray.atlas.settings import Settings
from tonguearray.cine.motion.speaker import NOISE_DRAWS
from tonguearray.grid import AXES
from tonguearray.registration.pyramid import per_stack, runs_of
from tonguearray.registration.transform import Transform

# Tracked motion needs no registration across speakers. The paper's method has nothing else.
ROUNDS = {"tracked": (), "independent": (Round((0, 0.6, 0.6, 0), fresh=True), Round((0.8, 0.5, 0)))}
WHOLE_COHORT_BYTES = 4 * BLOCK_BYTES
_MOST_IN_GROUP = 16
_AIR = 0.1  # on the atlas's scale, where the brightest tissue is 1
_EACH = ("subject", "frame")


def find_frames(cohort: RegisteredCohort, source_frame: np.ndarray, settings: Settings) -> xr.Dataset:
    """Return the atlas's images, masks, fields, modes and quality figures. The large ones are lazy."""
    stage, space, recordings = cohort.stage, cohort.space, cohort.recordings
    (subjects, frames), tracked = source_frame.shape, settings.motion == "tracked"
    labels = tuple(sorted({label for each in recordings for label in each.labels}))
    group, run = task_size(space.working.shape, subjects, frames, settings.motion)
    job = Job(stage.parts, "atlas", space.working, settings, subjects, group, frames, run, labels, tracked)
    members = [cohort.posed(n, each.position(source_frame[n])) for n, each in enumerate(recordings)]
    weigh = partial(speaker_weights, cohort.reference, allowed=cohort.usable)
    found = groupwise(stage, job, "Atlas frames", members, weigh, ROUNDS[settings.motion])

    moving, nodes = _moving(cohort, job), (3, *space.nodes.shape)
    covered = moving if tracked and moving.any() else np.ones_like(moving)
    picked = space.stored(np.arange(covered.size).reshape(job.nodes.shape))[covered]
    noise = _noise_variance(cohort, job, picked) if tracked else None
    fields_of = partial(_fields_of, job, picked)
    result = find_modes(stage, fields_of, run, covered, found["weight"], settings.modes, noise)
    variance, energy = job.mean("sharpness").T
    result = result.merge(own_record(cohort, source_frame)).assign(
        displacement=in_files("displacement", partial(_displacements, job, space), (subjects, frames), nodes),
        moving=(AXES, Transform((np.eye(4),)).sampler(space.grid)(moving, space.nodes) >= 0.5),
        included=(("frame", "subject"), found["weight"] > 0),
        intensity_variance=("frame", variance),
        gradient_energy=("frame", energy),
    )
    result.update({name: (("frame", "subject"), found[name]) for name in QUALITY})
    for name in ("image", "coverage", "mask") if labels else ("image", "coverage"):
        result[name] = in_files(name, partial(_means, job, space, name), (frames,), space.grid.shape)
    if tracked:
        result["mean_motion"] = in_files("mean_motion", partial(_motions, job, space), (frames,), nodes)
    if labels:
        result["has_mask"] = "frame", job.mean("has_mask")
    return result


def task_size(shape: tuple[int, ...], subjects: int, frames: int, motion: str) -> tuple[int, int]:
    """Return how many subjects and frames one task takes."""
    run = runs_of(frames, per_stack(shape) if motion == "tracked" else 1)[0].stop
    # Applying motion is quick, and a task that has every subject need not save their warped images.
    if motion == "tracked" and 4 * math.prod(shape) * run * subjects <= WHOLE_COHORT_BYTES:
        return subjects, run
    return runs_of(subjects, per_block(shape, _MOST_IN_GROUP))[0].stop, run


def own_record(cohort: RegisteredCohort, source_frame: np.ndarray) -> xr.Dataset:
    """Return each subject's head motion at the atlas's frames, and the record of its own frames."""
    pairs = zip(cohort.recordings, source_frame, strict=True)
    heads = np.stack([each.head_motion(each.position(shown)) for each, shown in pairs])
    return record_of(cohort.recordings).assign(
        head_motion=((*_EACH, "row", "column"), heads @ cohort.offsets[:, None]),
        head_movement=(_EACH, list(map(_movement, cohort.recordings, heads))),
    )


def _movement(recording: Recording, heads: np.ndarray) -> np.ndarray:
    """Return the root mean square distance by which the head moves points in the middle of the view."""
    points = recording.probe_points
    shifts = points @ heads[:, :3, :3].mT + heads[:, None, :3, 3] - points
    return np.sqrt(np.square(shifts).sum(axis=-1).mean(axis=-1))


def _moving(cohort: RegisteredCohort, job: Job) -> np.ndarray:
    """Return the nodes that lie in most speakers' moving region, and that tissue reaches in some frame."""
    parts, weights = cohort.stage.parts, cohort.reference.weight.values
    share = sum(weight * parts.load(f"base/{n}", "moving")["moving"] for n, weight in enumerate(weights))
    runs = (job.mean("on_nodes", range(job.frames)[frames]) for frames in job.runs)
    return cohort.space.stored((share > 0.499) & (reduce(np.fmax, map(np.fmax.reduce, runs)) > _AIR))


def _in_mm(job: Job, picked: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return steps as ``(..., component, node)`` displacements in mm, at the nodes that the modes cover."""
    to_mm = job.nodes.affine[:3, :3].astype(np.float32)
    return to_mm @ steps.reshape(*steps.shape[:-3], -1).take(picked, axis=-1)


def _fields_of(job: Job, picked: np.ndarray, frames: range) -> Load:
    group = lru_cache(1)(lambda number: _in_mm(job, picked, job.fields(frames, number)))
    return lambda subject: group(subject // job.group)[:, subject % job.group]


def _noise_variance(cohort: RegisteredCohort, job: Job, picked: np.ndarray) -> float:
    """Return the variance of the strongest mode that the speakers' image noise alone would give."""
    weights = np.tile(cohort.reference.weight.values, (NOISE_DRAWS, 1))
    load = partial(_noise_fields, job, picked)
    cohort.stage.run("", {"modes/noise": partial(decompose, load, 3 * len(picked), weights, 1)})
    return float(job.parts.load("modes/noise")["variances"].mean())


def _noise_fields(job: Job, picked: np.ndarray, subject: int) -> np.ndarray:
    return _in_mm(job, picked, job.parts.load(f"base/{subject}", "noise")["noise"])


def _means(job: Job, space: Space, key: str, frames: range) -> np.ndarray:
    return space.stored(job.mean(key, frames))


def _motions(job: Job, space: Space, frames: range) -> np.ndarray:
    return space.in_mm(job.mean("motion", frames))


def _displacements(job: Job, space: Space, subjects: range, frames: range) -> np.ndarray:
    group = lru_cache(1)(partial(job.fields, frames))
    return np.stack([space.in_mm(group(n // job.group)[:, n % job.group]) for n in subjects])
