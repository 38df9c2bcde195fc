"""Placing new speakers in a finished atlas, by the steps that placed its own, so that their maps compare."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import coarser
from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import covariates, gathered
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.passes import Arrays, Pass
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.reference.template import ROUNDS, best_of, maps_of, place
from tonguearray.atlas.settings import Settings
from tonguearray.blocks import piece
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, per_stack
from tonguearray.registration.similarity import agreements
from tonguearray.store.stage import Stage
from tonguearray.tasks import task


def place_heads(
    stage: Stage, subjects: Sequence[Subject], atlas: xr.Dataset, cine: xr.Dataset, settings: Settings
) -> xr.Dataset:
    """Return the atlas's reference space, with maps to these subjects in place of its own."""
    space, usual, image = space_of(atlas), float(atlas.normal_similarity[0]), piece(atlas.reference_image)
    fields = Pass(stage.parts, "placed", space.working, 1, len(subjects))
    tasks = {
        fields.part(0, n): task(_place, space, image, usual, own, settings) for n, own in enumerate(subjects)
    }
    keys = "matrix", "gain", "similarity", "likeness"
    matrices, gains, similarity, likeness = gathered(stage, "Placing the heads", tasks, *keys)
    return (
        maps_of(space, subjects, fields, matrices, gains)
        .assign(
            reference_image=atlas.reference_image.variable,
            reference_similarity=("subject", similarity),
            reference_likeness=("subject", likeness),
        )
        .assign_coords(covariates(cine))
    )


def _place(space: Space, template: np.ndarray, usual: float, subject: Subject, settings: Settings) -> Arrays:
    template, image = Image.of(template, space.grid), subject.still("reference").images()[0]
    attempt = partial(place, template, image, settings)
    found = best_of(attempt(), attempt, usual)
    image = Image(image.values / found["gain"].astype(np.float32), image.grid)
    field = Field(found.pop("steps"), space.ladder[0].nodes)
    for step in ROUNDS:
        field = step.run(settings, template, image, found["matrix"], field)
    return found | {f"fields/{subject.number}": field.steps[None]}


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
    return {"images": space.in_working_order(images), "correction": space.field(motion).inverted().steps}


def _in_frames(space: Space, settings: Settings, templates: str, subject: Subject, at: np.ndarray) -> Arrays:
    images, correction = subject.parts.load(templates, "images", "correction").values()
    fields = Field(correction, space.ladder[0].nodes).then(subject.own_fields(at)).unfolded()
    warped = subject.warped(subject.images(at), at, whole_map(fields, subject.base_field())).values
    similarity = agreements(Image(images, space.working), [warped], settings.metric)[0]
    found = {
        "fields": fields.steps,
        "measured": coarser(space.stored(np.isnan(warped)), space.grid, space.nodes) == 0,
        "similarity": np.where(subject.seen(at), similarity, np.nan),
    }
    return {f"{key}/{subject.number}": values for key, values in found.items()}
