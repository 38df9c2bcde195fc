"""Placing new speakers in a finished atlas, by the steps that placed its own, so that their maps compare."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import coarser
from tonguearray.atlas.core.axis_order import Space, lazily
from tonguearray.atlas.core.cohort import covariates, per_block
from tonguearray.atlas.core.intake import take_in
from tonguearray.atlas.core.posed import Posed, whole_map
from tonguearray.atlas.core.reading import copy_to_parts
from tonguearray.atlas.core.recording import Moments
from tonguearray.atlas.core.registered import RegisteredCohort, place_cohort
from tonguearray.atlas.frames import own_record
from tonguearray.atlas.reference.template import DOUBTFUL, ROUNDS, maps_of, place
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing.alignment import find_timing, given_timing
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, per_stack, runs_of
from tonguearray.registration.similarity import agreements
from tonguearray.schema.atlas import NODES
from tonguearray.store import Parts, Stage
from tonguearray.tasks import blocks_of, call


@dataclass(frozen=True, eq=False)
class Fields:
    """Where tasks find the new speakers' displacements: a run of frames to a part."""

    parts: Parts
    run: int

    def part(self, subject: int, frame: int) -> str:
        """Return the name of the part that holds this frame."""
        return f"fields/{subject}/{frame // self.run}"

    def __call__(self, subject: int, frame: int) -> np.ndarray:
        return self._row("displacement", subject, frame)

    def measured(self, subject: int, frame: int) -> np.ndarray:
        """Return at which nodes the speaker's image has data."""
        return self._row("measured", subject, frame)

    def _row(self, key: str, subject: int, frame: int) -> np.ndarray:
        return self.parts.rows(self.part(subject, frame), key, frame % self.run, frame % self.run + 1)[0]


def place_newcomers(
    stage: Stage,
    atlas: xr.Dataset,
    space: Space,
    cine: xr.Dataset,
    settings: Settings,
    timing: xr.DataArray | None,
) -> tuple[xr.Dataset, Fields]:
    """Return each speaker's maps, time warp and similarity, under the names that they have in an atlas."""
    copy_to_parts(stage, "template/reference", atlas.reference_image)
    fields = Fields(stage.parts, per_block(space.grid.shape))
    blocks = zip(
        *(blocks_of(atlas[name], frame=fields.run) for name in ("image", "mean_motion")), strict=True
    )
    stage.run("", {f"template/{n}": call(partial(_templates, space), *own) for n, own in enumerate(blocks)})
    cohort = _in_space(stage, atlas, space, cine, settings)
    times = (
        find_timing(cohort, cine, settings, atlas) if timing is None else given_timing(timing, cohort, cine)
    )
    subjects, frames = times.source_frame.shape
    starts, tasks = range(0, frames, fields.run), {}
    for subject, recording in enumerate(cohort.recordings):
        posed = cohort.posed(subject, recording.position(times.source_frame.values[subject]))
        for start in starts:
            some, name = posed[start : start + fields.run], f"template/{start // fields.run}"
            tasks[fields.part(subject, start)] = partial(_in_frames, space, settings, name, some)
    stage.run("Placing the frames", tasks)
    similarity = np.concatenate([stage.parts.load(name, "similarity")["similarity"] for name in tasks])
    result = cohort.reference.drop_vars(["weight", "exclusion"]).merge(times.drop_vars(["frame", "time"]))
    runs, nodes = [(subjects, 1), (frames, fields.run)], (3, *space.nodes.shape)
    return result.merge(own_record(cohort, times.source_frame.values)).assign(
        displacement=(("subject", "frame", *NODES), lazily(partial(_displacements, fields), runs, nodes)),
        similarity=(("subject", "frame"), similarity.reshape(subjects, frames)),
    ), fields


def _in_space(
    stage: Stage, atlas: xr.Dataset, space: Space, cine: xr.Dataset, settings: Settings
) -> RegisteredCohort:
    recordings = take_in(stage, cine, settings.reference)
    doubtful = DOUBTFUL * float(atlas.normal_similarity[0])
    tasks = {
        f"placed/{n}": partial(_place, stage.parts, space, settings, doubtful, each.reference)
        for n, each in enumerate(recordings)
    }
    stage.run("Placing the heads", tasks)
    found = [stage.parts.load(name, "matrix", "gain", "similarity", "likeness") for name in tasks]
    matrices, gains, similarity, likeness = (np.array([part[key] for part in found]) for key in found[0])
    reference = maps_of(space, recordings, partial(_base, stage.parts), matrices, gains).assign(
        reference_image=atlas.reference_image.variable,
        reference_similarity=("subject", similarity),
        reference_likeness=("subject", likeness),
        weight=("subject", np.ones(len(recordings))),
    )
    fitted = settings.reference == "mean"
    return place_cohort(stage, reference.assign_coords(covariates(cine)), recordings, settings, fitted=fitted)


def _place(
    parts: Parts, space: Space, settings: Settings, doubtful: float, still: Moments
) -> dict[str, np.ndarray]:
    template, image = Image.of(parts.load("template/reference")["values"], space.grid), still.images()[0]
    tries = [place(template, image, settings)]
    if tries[0]["likeness"] < doubtful:
        tries.append(place(template, image, settings, wide=True))
    found = max(tries, key=lambda each: each["likeness"].item())
    image = Image(image.values / found["gain"].astype(np.float32), image.grid)
    field = Field(found["steps"], space.ladder[0].nodes)
    for step in ROUNDS:
        field = step.run(settings, template, image, found["matrix"], field)
    return found | {"steps": field.steps}


def _templates(space: Space, images: np.ndarray, motion: np.ndarray) -> dict[str, np.ndarray]:
    return {"images": space.in_working_order(images), "correction": space.field(motion).inverted().steps}


def _in_frames(space: Space, settings: Settings, templates: str, posed: Posed) -> dict[str, np.ndarray]:
    """Take the atlas's mean motion out of one speaker's own, as a build does for its members."""
    grid, found = space.working, []
    for some in runs_of(len(posed), per_stack(grid.shape)):
        own = posed[some]
        images, correction = (
            own.moments.saved.parts.rows(templates, key, some.start, some.stop)
            for key in ("images", "correction")
        )
        fields = Field(correction, space.ladder[0].nodes).then(own.own_fields(grid)).unfolded()
        warped = resample(own.moments.images(), grid, own.matrices, whole_map(fields, own.base_field(grid)))
        similarity = np.where(
            own.moments.seen, agreements(Image(images, grid), [warped], settings.metric)[0], np.nan
        )
        measured = coarser(space.stored(np.isnan(warped)), space.grid, space.nodes) == 0
        found.append(
            {"displacement": space.in_mm(fields.steps), "measured": measured, "similarity": similarity}
        )
    return {key: np.concatenate([each[key] for each in found]) for key in found[0]}


def _base(parts: Parts, subject: int) -> np.ndarray:
    return parts.load(f"placed/{subject}", "steps")["steps"]


def _displacements(fields: Fields, subjects: range, frames: range) -> np.ndarray:
    return fields.parts.load(fields.part(subjects[0], frames[0]), "displacement")["displacement"][None]
