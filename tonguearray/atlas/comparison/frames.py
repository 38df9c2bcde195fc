"""New speakers in a finished atlas's frames."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import Region, coarser
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.frames import pass_over
from tonguearray.blocks import piece
from tonguearray.cine.packing import Arrays
from tonguearray.registration.pyramid import Image
from tonguearray.registration.similarity import agreements
from tonguearray.store.stage import Stage
from tonguearray.tasks import task


def place_frames(
    stage: Stage,
    subjects: Sequence[Subject],
    atlas: xr.Dataset,
    positions: np.ndarray,
    region: Region,
    metric: str,
) -> Pass:
    """Take the atlas's mean motion out of each speaker's own, as a build does for its members.

    Each has its "displacement", that field's "samples" in the region, its "similarity", and mode "scores".
    """
    result, tasks = pass_over(stage, "new", subjects, positions, "tracked"), {}
    arrays = [atlas[name] for name in ("image", "mean_motion", "modes") if name in atlas]
    for run in result.runs:
        pieces = [piece(each, slice(run.start, run.stop)) for each in arrays]
        for first in range(0, len(subjects), result.group):
            group = slice(first, first + result.group)
            tasks[result.part(run.start, first)] = task(
                _in_frames, subjects[group], positions[group, run], region, metric, *pieces
            )
    stage.run("Placing the frames", tasks)
    return result


def _in_frames(
    subjects: Sequence[Subject],
    positions: np.ndarray,
    region: Region,
    metric: str,
    images: np.ndarray,
    motion: np.ndarray,
    modes: np.ndarray | None = None,
) -> Arrays:
    space, part = subjects[0].space, Arrays()
    mean, templates = space.field(motion), Image(space.in_working_order(images).copy(), space.working)
    correction, modes = mean.inverted(), motion[:, None][:, :0] if modes is None else modes
    sizes = np.einsum("fmczyx,fmczyx->fm", modes, modes, dtype=float)
    for subject, at in zip(subjects, positions, strict=True):
        own = subject.own_fields(at)
        own.steps[:] *= np.any(mean.steps, axis=1, keepdims=True)  # what moves in no normal speaker is still
        fields = correction.then(own).unfolded()
        warped = subject.warped(subject.images(at), at, whole_map(fields, subject.base_field())).values
        mm, gaps = space.in_mm(fields.steps), coarser(space.stored(np.isnan(warped)), space.grid, space.nodes)
        found = {
            "displacement": mm,
            "samples": region.sampled(mm, gaps == 0),
            "similarity": np.where(subject.seen(at), agreements(templates, [warped], metric)[0], np.nan),
            # Modes are orthogonal, so each score is a projection. A mode that is 0 throughout gives NaN.
            "scores": np.einsum("fmczyx,fczyx->fm", modes, mm, dtype=float) / np.where(sizes, sizes, np.nan),
        }
        part |= {f"{key}/{subject.number}": values for key, values in found.items()}
    return part
