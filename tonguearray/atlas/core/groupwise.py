"""Groupwise registration (Woo et al., eq. 6 and 14), for the reference image and for every frame alike.

It maximises the sum of the subjects' similarities to their own mean, by alternating between the maps and the
mean. After each round the mean displacement is brought back to zero, so that no subject is favoured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.passes import Each, Member, Pass, average, centred, mean_field, run_pass
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.settings import Settings
from tonguearray.cine.packing import Arrays
from tonguearray.registration import syn
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image
from tonguearray.registration.similarity import FLOOR, agreements
from tonguearray.store.stage import Stage

FAILED = 0.5  # of the median similarity

Weigh = Callable[[np.ndarray], np.ndarray]  # turns which subjects are usable into their weights


@dataclass(frozen=True)
class Round:
    """One registration of every subject to the template. A ``fresh`` round forgets the last one's maps.

    ``effort`` is the share of a pair's usual iterations on each level of detail, finest first. Texture
    whose variance is under the ``floor`` hardly counts.
    """

    effort: tuple[float, ...]
    fresh: bool = False
    floor: float = FLOOR

    def run(
        self,
        settings: Settings,
        template: Image,
        image: Image,
        matrix: np.ndarray,
        last: Field,
        base: Field | None = None,
    ) -> Field:
        """Register one image to a template."""
        return syn.deform(
            *(template, image, matrix, self.effort),
            start=Field.zero(last.grid) if self.fresh else last,
            base=base,
            metric=settings.metric,
            smoothness=settings.smoothness,
            floor=self.floor,
        )


def motion_between(first: Image, second: Image, effort: Sequence[float], settings: Settings) -> Field:
    """Register two moments of one movie."""
    metric, smoothness = settings.metric, settings.smoothness
    return syn.deform(
        first, second, np.eye(4), effort, metric=metric, smoothness=smoothness, same_anatomy=True
    )


def members_of(
    subjects: Sequence[Subject], positions: np.ndarray, weigh: Weigh, usable: np.ndarray | None = None
) -> list[Member]:
    """Give the subjects their weights where they are ``(frame, subject)`` usable, or else have an image."""
    if usable is None:
        usable = np.stack([each.seen(at) for each, at in zip(subjects, positions, strict=True)], axis=1)
    patterns, which = np.unique(usable, axis=0, return_inverse=True)
    weights = np.stack([weigh(pattern) for pattern in patterns])[which]
    return list(zip(subjects, positions, weights.T, strict=True))


def groupwise(
    stage: Stage,
    label: str,
    result: Pass,
    subjects: Sequence[Subject],
    positions: np.ndarray,
    weigh: Weigh,
    rounds: Sequence[Round],
    settings: Settings,
) -> None:
    """Register the subjects to their own mean at each of their ``(subject, frame)`` positions, and average.

    One that fails in a round counts for nothing in the next, and starts afresh.
    """
    last, members = None, members_of(subjects, positions, weigh)
    for n, round_ in enumerate([None, *rounds]):
        this, done = replace(result, name=f"{result.name}-{n}"), f"{result.name}-done/{n}"
        if not stage.parts.has(done):
            block, mean = partial(_registered, round_, settings, last), partial(_template, this.space)
            run_pass(stage, f"{label}, pass {n + 1} of {len(rounds) + 2}", this, members, block, mean)
            stage.parts.save(done, {"usable": succeeded(this.load("similarity"))})
        if last:
            members = members_of(subjects, positions, weigh, stage.parts.load(done)["usable"])
            stage.discard(last.name)
        last = this
    average(stage, f"{label}, last pass", this.saved, result, members, settings.metric)


def succeeded(similarity: np.ndarray) -> np.ndarray:
    """Return which subjects, along the last axis, fit the template at least half as well as is usual."""
    return (similarity > 0) & (similarity >= FAILED * np.median(similarity, axis=-1, keepdims=True))


def _registered(
    round_: Round | None, settings: Settings, last: Pass | None, frames: range, members: Sequence[Member]
) -> Arrays:
    """Register a group to the last pass's templates. The first pass has none, and only averages."""
    space, found = members[0][0].space, last.saved(frames, members) if last else {}
    part = {"sums": np.zeros((2, len(frames), *space.working.shape), np.float32)}
    templates = Image(found["image"], space.working) if found else None
    for subject, at, weights in members:
        n, images, base = subject.number, subject.images(at), subject.base_field()
        fields = centred(found, subject) if found else Field.zero(space.lattice, len(frames))
        for k, matrix in enumerate(subject.head_motion(at) @ subject.matrix):
            if round_ and templates:
                own = round_ if weights[k] else Round((1,), fresh=True)
                fields.steps[k] = own.run(settings, templates[k], images[k], matrix, fields[k], base).steps
        warped = subject.warped(images, at, whole_map(fields, base)).values
        accumulate(warped, weights, part["sums"])
        part[f"fields/{n}"] = fields.steps
        part[f"similarity/{n}"] = (
            agreements(templates, [warped], settings.metric)[0] if templates else weights
        )
    return part


def _template(space: Space, weights: np.ndarray, each: Each) -> Arrays:
    result = mean_field(space, weights, each)
    mean = Image(mean_of(np.asarray(sum(each("sums")))), space.working)
    image = resample(mean, space.working, None, Field(result["correction"], space.lattice))
    return result | {"image": image, "similarity": np.stack(list(each("similarity")), axis=1)}
