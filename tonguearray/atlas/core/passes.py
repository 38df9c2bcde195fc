"""A pass over all subjects and frames, and the last such pass, which averages the warped images.

A pass is one task for each run of frames and group of subjects, and then a mean in fixed order for each run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
from numpy import float32

from tonguearray.atlas.core.axis_order import Space, on_nodes
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.core.variables import lazily
from tonguearray.atlas.quality import sharpness_of
from tonguearray.cine.packing import Arrays
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, moved
from tonguearray.registration.pyramid import Image
from tonguearray.registration.similarity import agreements
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

_PROBES = np.random.default_rng(0).random((128, 3))
_OF_A_GROUP = "sums", "motion"  # any other array of a block is one subject's, and is named ``name/number``
_KEPT = "fields/", "displacement/"  # of the subjects' arrays, once their mean is made

Member = tuple[Subject, np.ndarray, np.ndarray]  # with its positions and its weights in a run of frames
Block = Callable[[range, Sequence[Member]], Arrays]  # the work on a run of frames of a group
Each = Callable[[str], Iterator[np.ndarray]]  # gives each subject's or group's array of a name
Mean = Callable[[np.ndarray, Each], Arrays]  # the work on a run's blocks, with ``(subject, frame)`` weights


@dataclass(frozen=True, eq=False)
class Pass:
    """Where a pass's results lie: in parts of a ``run`` of frames and a ``group`` of subjects."""

    parts: Parts
    name: str
    space: Space
    frames: int
    subjects: int
    run: int = 1
    group: int = 1

    @property
    def runs(self) -> list[range]:
        """The frames of each task."""
        return [range(self.frames)[start : start + self.run] for start in range(0, self.frames, self.run)]

    def part(self, frame: int, subject: int | None = None) -> str:
        """Return the part that holds a subject's frame, or the mean's. With one group, they are the same."""
        own = subject is not None and self.subjects > self.group
        return f"{self.name}/{frame // self.run}/{(subject or 0) // self.group if own else 'mean'}"

    def load(self, key: str, frames: range | None = None, subject: int | None = None) -> np.ndarray:
        """Return an array of the mean or of one subject, for some consecutive frames or for all."""
        frames, key = frames or range(self.frames), key if subject is None else f"{key}/{subject}"
        starts = range(frames.start - frames.start % self.run, frames.stop, self.run)
        runs = [self.parts.load(self.part(start, subject), key)[key] for start in starts]
        return (np.concatenate(runs) if len(runs) > 1 else runs[0])[frames.start - starts[0] :][: len(frames)]

    def lazy(self, name: str) -> da.Array:
        """Return one of an atlas's large variables, which was saved under its own name."""
        return lazily(name, partial(self.load, name), self.space, subject=self.subjects, frame=self.frames)

    def each(self, frames: range, key: str) -> Iterator[np.ndarray]:
        """Yield each subject's or group's array in a run of frames."""
        if key not in _OF_A_GROUP:
            return (self.load(key, frames, subject) for subject in range(self.subjects))
        firsts = range(0, self.subjects, self.group)
        return (self.parts.load(self.part(frames.start, first), key)[key] for first in firsts)

    def saved(self, frames: range, members: Sequence[Member]) -> Arrays:
        """Return what `together` would, from the parts of a finished pass."""
        fields = {f"fields/{each.number}": self.load("fields", frames, each.number) for each, *_ in members}
        return self.parts.load(self.part(frames.start)) | fields


def run_pass(
    stage: Stage, label: str, result: Pass, members: Sequence[Member], block: Block, mean: Mean
) -> None:
    """Call ``block`` on each run of each group, and then ``mean`` on each run."""
    blocks, means = {}, {}
    for frames in result.runs:
        some = [(subject, at[frames], weights[frames]) for subject, at, weights in members]
        if result.group >= len(some):
            blocks[result.part(frames.start)] = partial(together, block, mean, frames, some)
            continue
        for first in range(0, len(some), result.group):
            blocks[result.part(frames.start, first)] = partial(block, frames, some[first:][: result.group])
        means[result.part(frames.start)] = partial(mean, _weights(some), partial(result.each, frames))
    stage.run(label, blocks)
    stage.run("", means)


def together(block: Block, mean: Mean, frames: range, members: Sequence[Member]) -> Arrays:
    """Return a run's mean and its subjects' fields. As one task has them all, nothing else need be saved."""
    part = block(frames, members)
    result = mean(_weights(members), lambda key: (part[name] for name in part if name.split("/")[0] == key))
    return result | {name: values for name, values in part.items() if name.startswith(_KEPT)}


def _weights(members: Sequence[Member]) -> np.ndarray:
    return np.array([weights for *_, weights in members])


def mean_field(space: Space, weights: np.ndarray, each: Each) -> Arrays:
    """Return the subjects' mean field as the "motion", and the "correction" that undoes it."""
    motion = Field.zero(space.lattice, weights.shape[1])
    for shares, steps in zip(weights.astype(float32), each("fields"), strict=True):
        motion.steps[:] += shares[:, None, None, None, None] * steps
    return {"motion": motion.steps, "correction": motion.inverted().steps}


def centred(found: Arrays, subject: Subject) -> Field:
    """Return a subject's fields from a pass, corrected so that the mean displacement is zero."""
    nodes = subject.space.lattice
    return Field(found["correction"], nodes).then(Field(found[f"fields/{subject.number}"], nodes))


def average(
    stage: Stage, label: str, last: Block, result: Pass, members: Sequence[Member], metric: str
) -> None:
    """Apply the ``last`` pass's fields to images and masks, average those, and measure the maps' quality.

    What the ``result`` holds is in the atlas's order of axes, and in mm.
    """
    labels = labels_in([subject for subject, *_ in members])
    mean = partial(_mean, result.space, labels, metric)
    run_pass(stage, label, result, members, partial(_applied, last, labels), mean)


def _applied(last: Block, labels: list[int], frames: range, members: Sequence[Member]) -> Arrays:
    found, space = last(frames, members), members[0][0].space
    sums = np.zeros((1 + len(labels), 2, len(frames), *space.working.shape), float32)
    part = {"sums": sums, "motion": found["motion"]}
    for subject, at, weights in members:
        n, fields = subject.number, centred(found, subject).unfolded()
        whole = whole_map(fields, subject.base_field())
        part[f"displacement/{n}"] = space.in_mm(fields.steps)
        part[f"soundness/{n}"] = _soundness(whole, subject.matrix)
        part[f"warped/{n}"] = subject.warped(subject.images(at), at, whole).values
        accumulate(part[f"warped/{n}"], weights, sums[0])
        for shares, own in zip(subject.label_shares(at, labels), sums[1:], strict=False):
            accumulate(subject.warped(shares, at, whole).values, weights, own)
    return part


def _mean(space: Space, labels: list[int], metric: str, weights: np.ndarray, each: Each) -> Arrays:
    sums = np.asarray(sum(each("sums")))
    images = Image(mean_of(sums[0]), space.working)
    result = {
        "image": space.stored(images.values),
        "coverage": space.stored(np.rint(100 * sums[0, 1]).astype(np.uint8)),
        "mean_motion": space.in_mm(next(each("motion"))),
        "sharpness": sharpness_of(images.values, space.working),
        "on_nodes": space.stored(on_nodes(images)),
        "similarity": agreements(images, each("warped"), metric).T,
        "soundness": np.stack(list(each("soundness")), axis=1),
        "weight": weights.T,
    }
    return result | (_masks(labels, space.stored(sums[1:])) if labels else {})


def _masks(labels: list[int], sums: np.ndarray) -> Arrays:
    """Return the likeliest label of each voxel, from ``(label, 2, frame, z, y, x)`` sums."""
    shares = mean_of(sums.swapaxes(0, 1))
    likeliest = np.array(labels, np.uint8)[shares.argmax(axis=0) if len(labels) > 1 else 0]
    # Any label counts towards the outline, since subjects may number the tongue differently.
    return {"mask": likeliest * (shares.sum(axis=0) >= 0.5), "has_mask": sums[0, 1].any(axis=(1, 2, 3))}


def _soundness(fields: Field, matrix: np.ndarray) -> np.ndarray:
    """Return each map's smallest Jacobian, and its largest miss in mm for points sent there and back."""
    start, to_mm = _PROBES * (fields.grid.size - 1), fields.grid.affine[:3, :3].T
    miss = (moved(fields.steps, moved(fields.steps, start), backwards=True) - start) @ to_mm
    return np.c_[fields.least_jacobian * np.linalg.det(matrix), np.linalg.norm(miss, axis=-1).max(axis=1)]
