"""New speakers in a finished atlas's frames."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import coarser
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
    stage: Stage, subjects: Sequence[Subject], atlas: xr.Dataset, positions: np.ndarray, settings: Settings
) -> Pass:
    """Take the atlas's mean motion out of each speaker's own, as a build does for its members.

    Each has its "fields", the nodes at which it is "measured", and its "similarity" to the atlas's frames.
    """
    space = space_of(atlas)
    result = Pass(stage.parts, "new", space.working, *positions.shape[::-1], per_stack(space.grid.shape))
    runs = [
        [piece(atlas[name], slice(run.start, run.stop)) for name in ("image", "mean_motion")]
        for run in result.runs
    ]
    stage.run("", {f"template/{n}": task(_templates, space, *own) for n, own in enumerate(runs)})
    tasks = {
        result.part(frames.start, each.number): partial(
            _in_frames, space, settings, f"template/{n}", each, at[frames]
        )
        for each, at in zip(subjects, positions, strict=True)
        for n, frames in enumerate(result.runs)
    }
    stage.run("Placing the frames", tasks)
    return result


def _templates(space: Space, images: np.ndarray, motion: np.ndarray) -> Arrays:
    mean, images = space.field(motion), space.in_working_order(images)
    return {
        "images": images,
        "correction": mean.inverted().steps,
        "moves": mean.steps.any(axis=1, keepdims=True),
    }


def _in_frames(space: Space, settings: Settings, templates: str, subject: Subject, at: np.ndarray) -> Arrays:
    images, correction, moves = subject.parts.load(templates, "images", "correction", "moves").values()
    own = subject.own_fields(at)
    own.steps[:] *= moves  # what moves in none of the atlas's speakers is still
    fields = Field(correction, own.grid).then(own).unfolded()
    warped = subject.warped(subject.images(at), at, whole_map(fields, subject.base_field())).values
    similarity = agreements(Image(images, space.working), [warped], settings.metric)[0]
    found = {
        "fields": fields.steps,
        "measured": coarser(space.stored(np.isnan(warped)), space.grid, space.nodes) == 0,
        "similarity": np.where(subject.seen(at), similarity, np.nan),
    }
    return {f"{key}/{subject.number}": values for key, values in found.items()}
