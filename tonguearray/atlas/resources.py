"""What a build will need, from the cohort's tables alone."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from tonguearray.atlas import frames as frame_step
from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.modes.pca import SLAB_BYTES
from tonguearray.atlas.pipeline import cohort_of
from tonguearray.atlas.reference import template
from tonguearray.atlas.settings import Settings
from tonguearray.cine.motion.speaker import LEARNT_BYTES
from tonguearray.cine.movies import own_grid

_LIBRARIES = 450 << 20  # a worker's memory before it has any data
_VOLUMES_IN_A_REGISTRATION = 24


@dataclass(frozen=True)
class Estimate:
    """The main ``tasks`` of each stage, and sizes in bytes. Stores are counted before compression."""

    shape: tuple[int, ...]
    frames: int
    tasks: dict[str, int]
    worker_memory: int
    scratch_disk: int
    store_disk: int


def estimate(
    cine: xr.Dataset, *, frames: int | None = None, modes: int = 10, motion: str = "tracked"
) -> Estimate:
    """Estimate the tasks, the memory of each worker and the disk that `build` will need.

    A region of interest lowers all three, and is not counted. No image is read.

    Parameters
    ----------
    cine, frames, modes, motion
        As for `build`.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> ta.atlas.estimate(ta.phantom.cohort(22)).frames
    26
    """
    cine = cohort_of(cine, Settings(frames=frames, modes=modes, motion=motion))
    subjects = cine.sizes["subject"]
    shapes = np.array([own_grid(cine, n).shape for n in range(subjects)])
    lengths = (cine.frame.values < cine.length.values[:, None]).sum(axis=1)
    shape = tuple(np.median(shapes, axis=0).astype(int).tolist())
    frames = frames or int(np.median(lengths) + 0.5)
    volume, field = 4 * math.prod(shape), 12 * math.prod(-(-size // 2) for size in shape)
    run, group = frame_step.task_size(shape, subjects, frames, motion)
    groups, runs = -(-subjects // group), -(-frames // run)
    passes = 1 + (groups > 1) if motion == "tracked" else len(frame_step.ROUNDS) + 2
    tasks = {
        "reading": subjects * -(-cine.sizes["frame"] // per_block(cine.image.shape[2:])),
        "own motion": int((-(-lengths // per_block(shape))).sum()) + 3 * subjects,
        "reference": subjects * (len(template.ROUNDS) + 6),
        "timing": int((-(-lengths // per_block(tuple(-(-size // 2) for size in shape)))).sum())
        + 3 * subjects,
        "frames": runs * (groups + (groups > 1)) * passes,
        "modes and writing": runs * (groups + 3),
    }
    masks = 1.25 if "mask" in cine else 1
    store = frames * (volume * masks + field * (subjects + min(modes, subjects - 1))) + subjects * field
    copied = 4 * masks * shapes.prod(axis=1) @ lengths + volume * (12 * subjects + lengths.sum() / 2)
    two_passes = frames * (2 * subjects * field + volume * (2 + (groups > 1) * (subjects + 2 * groups)))
    largest = 4 * math.prod(cine.image.shape[2:])
    memory = _LIBRARIES + max(
        3 * LEARNT_BYTES + _VOLUMES_IN_A_REGISTRATION * largest,
        2 * SLAB_BYTES + 20 * field,
        3 * frame_step.WHOLE_COHORT_BYTES,
    )
    return Estimate(shape, frames, tasks, memory, int(copied + two_passes), int(store))
