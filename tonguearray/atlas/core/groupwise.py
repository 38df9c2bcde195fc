"""Groupwise registration (Woo et al., eq. 6 and 14), for the reference image and for every frame alike.

The fields start from each speaker's own motion, or from rest. A pass is one task for each run of frames and
group of subjects, and then a mean in fixed order for each run. That gives the next template, and the
correction that brings the mean displacement back to zero.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tonguearray.atlas.core.job import Job, Round
from tonguearray.atlas.core.passes import QUALITY, Arrays, Finishing, Improving, Pass
from tonguearray.atlas.core.posed import Posed
from tonguearray.store import Stage

FAILED = 0.5  # of the median similarity


def groupwise(
    stage: Stage,
    job: Job,
    label: str,
    members: Sequence[Posed],
    weigh: Callable[[np.ndarray], np.ndarray],
    rounds: Sequence[Round],
) -> Arrays:
    """Register the subjects to their own mean in each frame. The results are left in the final parts.

    ``weigh`` turns which subjects are usable into their weights. One that fails in a round counts for nothing
    in the next, and starts afresh. Returns "weight" and the `QUALITY` figures, each ``(frame, subject)``.
    """
    parts, runs = job.parts, dict(enumerate(job.runs))
    passes: list[Pass] = [
        Improving(job, 0, None),
        *(Improving(job, n + 1, n, each) for n, each in enumerate(rounds)),
        Finishing(job, "final", len(rounds)),
    ]
    if job.tracked and len(job.groups) == 1:  # a task that has every subject can average their motion itself
        passes = [Finishing(job, "final", None)]
    done = max((n for n, each in enumerate(passes) if parts.has(f"{job.name}/done/{each.turn}")), default=-1)
    for n, this in enumerate(passes[done + 1 :], done + 1):
        if this.before is None:
            usable = np.stack([each.moments.seen for each in members], axis=1)
        else:
            usable = parts.load(f"{job.name}/done/{this.before}")["usable"]
        patterns, which = np.unique(usable, axis=0, return_inverse=True)
        weights = np.stack([weigh(pattern) for pattern in patterns])[which]
        blocks = {
            job.part(this.turn, r, g): partial(
                this.block, r, g, [each[frames] for each in members[group]], weights[frames, group]
            )
            for r, frames in runs.items()
            for g, group in enumerate(job.groups)
        }
        stage.run(f"{label}, pass {n + 1} of {len(passes)}", blocks)
        sums = {job.part(this.turn, r): partial(this.mean, r, weights[frames]) for r, frames in runs.items()}
        stage.run("", sums)
        quality = np.concatenate([parts.load(name, "quality")["quality"] for name in sums])
        if 0 < n <= len(rounds):
            usable = succeeded(quality[..., 0])
        parts.save(f"{job.name}/done/{this.turn}", {"usable": usable, "weight": weights, "quality": quality})
        if this.before is not None:
            stage.discard(f"{job.name}/{this.before}")
    result = parts.load(f"{job.name}/done/final")
    return {"weight": result["weight"]} | dict(
        zip(QUALITY, np.moveaxis(result["quality"], -1, 0), strict=True)
    )


def succeeded(similarity: np.ndarray) -> np.ndarray:
    """Return which subjects, along the last axis, fit the template at least half as well as is usual."""
    return (similarity > 0) & (similarity >= FAILED * np.median(similarity, axis=-1, keepdims=True))
