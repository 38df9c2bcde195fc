"""A cohort's place in a reference space: one map a subject, for all of its frames (Woo et al., eq. 7)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import on_nodes
from tonguearray.atlas.core.cohort import gathered, speaker_weights
from tonguearray.atlas.core.groupwise import Round
from tonguearray.atlas.core.own_motion import carried, link
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.core.subject import Subject, model_of
from tonguearray.atlas.settings import Settings
from tonguearray.blocks import piece
from tonguearray.cine.packing import Arrays
from tonguearray.errors import TongueArrayWarning
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image
from tonguearray.store.stage import Stage
from tonguearray.tasks import task

NOT_ALIGNED = "could not be aligned"


class AlignmentWarning(TongueArrayWarning):
    """A subject or a frame is left out of a result. The message says which, and why."""


def without(reference: xr.Dataset, reasons: Mapping[int, str]) -> xr.Dataset:
    """Return the reference with no weight for these subjects, and with the reasons on record."""
    known = reference.get("exclusion", xr.where(reference.weight > 0, "", NOT_ALIGNED)).values
    said = np.array([reasons.get(n, str(own)) for n, own in enumerate(known)], object)
    return reference.assign(
        exclusion=("subject", said), weight=("subject", speaker_weights(reference, said == ""))
    )


def with_maps(
    stage: Stage, subjects: Sequence[Subject], reference: xr.Dataset, settings: Settings, *, fitted: bool
) -> list[Subject]:
    """Give each subject its map from a reference space that holds them all, in the same order.

    ``fitted`` says that the maps were learnt on these very subjects' means. Otherwise each mean is matched
    to the reference image again, since the head and the tongue lie elsewhere in it.
    """
    space = space_of(reference)
    ranges, matrices = reference.intensity_range.values, reference.to_scanner.values
    subjects = [
        replace(each, space=space, matrix=matrices[n], intensities=ranges[n])
        for n, each in enumerate(subjects)
    ]
    steps, template = reference.reference_displacement, None if fitted else piece(reference.reference_image)
    tasks = {
        f"base/{n}": task(_linked, each, piece(steps, n), template, settings)
        for n, each in enumerate(subjects)
    }
    (offsets,) = gathered(stage, "", tasks, "offset")
    return [
        replace(each, base=name, matrix=offset @ each.matrix)
        for each, name, offset in zip(subjects, tasks, offsets, strict=True)
    ]


def _linked(
    subject: Subject, displacement: np.ndarray, image: np.ndarray | None, settings: Settings
) -> Arrays:
    """Return a subject's `link`, with the "moving" nodes and the "noise" as an atlas has them."""
    (model, _), space = model_of(subject, subject.number), subject.space
    base, remainder, brightness = space.field(displacement), None, None
    if image is not None:
        template, mean = Image.of(image, space.grid), subject.still("mean").images()[0]
        remainder = Round((1,)).run(settings, template, mean, subject.matrix, Field.zero(base.grid), base)
        brightness = np.nan_to_num(on_nodes(template)).clip(1e-3, 0.3)
    linked = link(model, base, subject.matrix, remainder, brightness)
    noise = carried(subject.parts.load(f"still/{subject.number}/0", "noise")["noise"], linked)
    noise -= linked["posture"] if remainder else 0
    return linked | {"moving": space.stored(linked["moving"]), "noise": space.in_mm(noise)}
