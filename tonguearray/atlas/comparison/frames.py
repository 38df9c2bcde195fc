"""New speakers in a finished atlas's frames."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import Region, coarser
from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.passes import Arrays, Pass
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.settings import Settings
from tonguearray.blocks import piece
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, per_stack
from tonguearray.registration.similarity import agreements
from tonguearray.store.stage import Stage
from tonguearray.tasks import task


def place_frames(
    stage: Stage,
    subjects: Sequence[Subject],
    atlas: xr.Dataset,
    positions: np.ndarray,
    region: Region,
    settings: Settings,
) -> Pass:
    """Take the atlas's mean motion out of each speaker's own, as a build does for its members.

    Each has its "fields", their "samples" in the region, its "similarity" to the atlas, and mode "scores".
    """
    space, (count, frames) = space_of(atlas), positions.shape
    result = Pass(stage.parts, "new", space.working, frames, count, per_stack(space.grid.shape))
    arrays = [atlas[name] for name in ("image", "mean_motion", "modes") if name in atlas]
    templates, tasks = {}, {}
    for run in result.runs:
        name = f"template/{run.start}"
        templates[name] = task(
            _templates, space, *(piece(each, slice(run.start, run.stop)) for each in arrays)
        )
        for each, at in zip(subjects, positions, strict=True):
            tasks[result.part(run.start, each.number)] = partial(
                _in_frames, space, region, settings, name, each, at[run]
            )
    stage.run("", templates)
    stage.run("Placing the frames", tasks)
    return result


def _templates(
    space: Space, images: np.ndarray, motion: np.ndarray, modes: np.ndarray | None = None
) -> Arrays:
    mean, modes = space.field(motion), motion[:, None][:, :0] if modes is None else modes
    return {
        "images": space.in_working_order(images),
        "correction": mean.inverted().steps,
        "moves": np.any(mean.steps, axis=1, keepdims=True),
        "modes": modes.reshape(*modes.shape[:2], motion[0].size),
    }


def _in_frames(
    space: Space, region: Region, settings: Settings, templates: str, subject: Subject, at: np.ndarray
) -> Arrays:
    images, correction, moves, modes = subject.parts.load(templates).values()
    own = subject.own_fields(at)
    own.steps[:] *= moves  # what moves in none of the atlas's speakers is still
    fields = Field(correction, own.grid).then(own).unfolded()
    warped = subject.warped(subject.images(at), at, whole_map(fields, subject.base_field())).values
    similarity, mm = (
        agreements(Image(images, space.working), [warped], settings.metric)[0],
        space.in_mm(fields.steps),
    )
    # Modes are orthogonal, so each score is a projection. A mode that is 0 throughout gives NaN.
    along = np.einsum("fmv,fv->fm", modes, mm.reshape(len(at), -1), dtype=float)
    sizes = np.einsum("fmv,fmv->fm", modes, modes, dtype=float)
    found = {
        "fields": fields.steps,
        "samples": region.sampled(mm, coarser(space.stored(np.isnan(warped)), space.grid, space.nodes) == 0),
        "similarity": np.where(subject.seen(at), similarity, np.nan),
        "scores": along / np.where(sizes > 0, sizes, np.nan),
    }
    return {f"{key}/{subject.number}": values for key, values in found.items()}
