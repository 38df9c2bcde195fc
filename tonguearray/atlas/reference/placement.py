"""Placing any recordings on a finished template, by their images.

A speaker's recordings share one deformation, which leaves the differences of posture between them to be seen.
A name only suggests one of the template's own maps, and that is kept if the images show that very head.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space, on_nodes
from tonguearray.atlas.core.cohort import gathered, recordings_by_speaker, speakers_of
from tonguearray.atlas.core.own_motion import rigid
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.reading import registration_settings, space_of
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.core.variables import described
from tonguearray.atlas.reference.template import ROUNDS, alike, best_of, maps_of, register
from tonguearray.atlas.settings import Settings
from tonguearray.blocks import lengths, piece
from tonguearray.cine.motion.images import mean_and_variance
from tonguearray.cine.motion.speaker import sample_size
from tonguearray.cine.movies import evenly, own_box, own_grid
from tonguearray.cine.packing import Arrays
from tonguearray.grid import Grid, apply_affine, grid_of
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pair import check_alike, check_contrast
from tonguearray.registration.pyramid import Image, levels, runs_of
from tonguearray.registration.similarity import agreement
from tonguearray.registration.transform import Transform
from tonguearray.store.stage import Stage
from tonguearray.tasks import Task, compute, inside, task

# A map's similarity, as a share of a fresh one's. One's own reaches 0.94, and another speaker's 0.76.
_SAME_HEAD = 0.85
_RUNS = 8  # of frames, which stand for a long recording


def place(template: xr.Dataset, cine: xr.Dataset) -> xr.Dataset:
    """Return each recording's map from a template, whether it is ``placed``, and if its head is ``known``.

    Only a sample of each one's frames is read.
    """
    space, settings = _checked(template, cine), Settings(**registration_settings(template))
    image, usual, counts = piece(template.reference_image), _usual(template), lengths(cine)
    stored: dict[str, Any] = {}
    if "reference_displacement" in template:
        fields, matrices = template.reference_displacement.variable, template.to_scanner.values
        names = list(zip(speakers_of(template), template.subject.values, strict=True))
        for n in np.flatnonzero(np.broadcast_to(template.get("weight", 1), len(names)))[::-1]:
            stored |= dict.fromkeys(names[n], (piece(fields, n), matrices[n]))
    groups, tasks = recordings_by_speaker(cine), []
    for speaker, own in groups.items():
        means = [inside(_reference_image(cine, n, counts[n], settings.reference)) for n in own]
        suggested = stored.get(cine.subject.values[own[0]], stored.get(speaker))
        tasks.append(task(_placed, space, image, usual, means, suggested, settings))
    found, order = compute(tasks, label="Placing the heads"), np.argsort(np.concatenate([*groups.values()]))
    rows = [row for own in found for row in own]
    steps, matrices, likeness, known = map(np.array, zip(*(rows[n] for n in order), strict=True))
    maps = described(reference_displacement=steps, to_scanner=matrices, placed=alike(likeness, usual))
    return maps.merge(space.geometry()).assign(
        reference_image=template.reference_image.variable, known=("subject", known)
    )


def place_subjects(
    stage: Stage, subjects: Sequence[Subject], template: xr.Dataset, cine: xr.Dataset, settings: Settings
) -> xr.Dataset:
    """Return a template's reference space with new maps, by the steps that placed its own subjects.

    Each recording gets a deformation of its own, as a member does, so that only its motion is left.
    """
    space, usual, image = _checked(template, cine), _usual(template), piece(template.reference_image)
    fields = Pass(stage.parts, "placed", space, 1, len(subjects))
    tasks = {
        fields.part(0, n): task(_refined, space, image, usual, own, settings)
        for n, own in enumerate(subjects)
    }
    keys = "matrix", "gain", "similarity", "likeness"
    matrices, gains, similarity, likeness = gathered(stage, "Placing the heads", tasks, *keys)
    fits = described(
        reference_similarity=similarity, reference_likeness=likeness, weight=1.0 * alike(likeness, usual)
    )
    maps = maps_of(subjects, fields, matrices, gains).assign(fits)
    return maps.assign(reference_image=template.reference_image.variable)


def _checked(template: xr.Dataset, cine: xr.Dataset) -> Space:
    check_alike({"The template": grid_of(template), f"subject {cine.subject.values[0]}": own_grid(cine, 0)})
    return space_of(template)


def _usual(template: xr.Dataset) -> float:
    """Return the likeness that the template's own subjects have, or 0 if it does not say."""
    if "normal_similarity" in template:
        return float(template.normal_similarity[0])
    return float(np.nan_to_num(np.median(template.get("reference_likeness", 0))))


def _reference_image(cine: xr.Dataset, subject: int, count: int, reference: str | int) -> Task:
    """Return the task that gives a recording's reference frame, or the mean of a sample of its frames."""
    numbers, most = cine.frame.values[:count].tolist(), 3 * sample_size(own_grid(cine, subject))
    runs = runs_of(count, most if count <= most else most // _RUNS)
    if (wanted := numbers[0] if reference == "first" and count else reference) in numbers:
        runs = [slice(numbers.index(wanted), numbers.index(wanted) + 1)]
    pieces = [
        piece(cine.image, (subject, runs[n], *own_box(cine, subject))) for n in evenly(len(runs), _RUNS)
    ]
    return task(_mean, cine.subject.values[subject], own_grid(cine, subject), pieces)


def _mean(name: str, grid: Grid, runs: list[np.ndarray]) -> Image:
    mean = mean_and_variance(np.concatenate([np.empty((0, *grid.shape), np.float32), *runs]))[0]
    check_contrast(mean, f"The reference image of subject {name}")
    return Image.of(mean, grid).normalised()


def _registered(template: Image, image: Image, usual: float, settings: Settings) -> Arrays:
    attempt = partial(register, template, image, settings)
    return best_of(attempt(), attempt, usual)


def _placed(
    space: Space,
    values: np.ndarray,
    usual: float,
    images: list[Image],
    suggested: tuple | None,
    settings: Settings,
) -> list[tuple]:
    """Return the displacement, matrix, likeness and ``known`` of each of a speaker's recordings.

    The deformation is learnt on their mean. The suggested one is kept if it fits nearly as well.
    """
    template, first = Image.of(values, space.grid), images[0]
    pairs = [_registered(first, each, usual, settings) for each in images[1:]]
    heads = [np.eye(4), *(_head_movement(first, Transform((np.eye(4),)), each) for each in pairs)]
    sums = np.zeros((2, *first.grid.shape), np.float32)
    for each, head in zip(images, heads, strict=True):
        accumulate(resample(each, first.grid, head), 1, sums)
    image = Image(mean_of(sums), first.grid)
    fresh = _registered(template, image, usual, settings)
    displacement, matrix, known = space.in_mm(fresh["steps"]), fresh["matrix"], False
    if suggested:
        field, old = space.field(suggested[0]), suggested[1]
        poses = old, _head_movement(template, Transform((field, old)), fresh) @ old
        fits = [
            agreement(template, resample(image, template.grid, pose, field), settings.metric)
            for pose in poses
        ]
        if known := max(fits) >= _SAME_HEAD * float(fresh["similarity"]):
            displacement, matrix = suggested[0], poses[np.argmax(fits)]
    likeness = np.minimum(fresh["likeness"], [1.0, *(float(each["likeness"]) for each in pairs)])
    return [(displacement, head @ matrix, own, known) for head, own in zip(heads, likeness, strict=True)]


def _head_movement(image: Image, before: Transform, after: Arrays) -> np.ndarray:
    """Return the rigid map between two maps of an image's tissue.

    Reweighted least squares, with Geman and McClure's loss, leaves out the articulators that have moved.
    """
    nodes = levels(image.grid)[0].nodes
    maps = before, Transform((Field(after["steps"], nodes), after["matrix"]))
    start, end = (each.map_points(nodes.points().reshape(-1, 3)) for each in maps)
    weight = tissue = np.nan_to_num(on_nodes(image)).clip(1e-3, 0.3).ravel()
    for _ in range(8):
        matrix = rigid(start, end, weight)
        misses = np.square(apply_affine(matrix, start) - end).sum(axis=1)
        weight = tissue / (1 + misses / (np.average(misses, weights=weight) + 1e-12)) ** 2
    return matrix


def _refined(space: Space, values: np.ndarray, usual: float, subject: Subject, settings: Settings) -> Arrays:
    template, image = Image.of(values, space.grid), subject.still("reference").images()[0]
    found = _registered(template, image, usual, settings)
    image = Image(image.values / found["gain"].astype(np.float32), image.grid)
    field = Field(found.pop("steps"), space.lattice)
    for step in ROUNDS:
        field = step.run(settings, template, image, found["matrix"], field)
    return found | {f"displacement/{subject.number}": space.in_mm(field.steps[None])}
