"""A pass over all subjects and frames, and the last such pass, which averages the warped images.

A pass is one task for each run of frames and group of subjects, and then a mean in fixed order for each run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import float32

from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.quality import sharpness_of
from tonguearray.grid import Grid
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, moved
from tonguearray.registration.pyramid import Image, finest_side, levels
from tonguearray.registration.similarity import agreements
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

_PROBES = np.random.default_rng(0).random((128, 3))

Arrays = dict[str, np.ndarray]
Member = tuple[Subject, np.ndarray, np.ndarray]  # with its positions and its weights in a run of frames
Each = Callable[[str], Iterator[np.ndarray]]  # gives each subject's array of a name, or each group's "sums"


@dataclass(frozen=True, eq=False)
class Pass:
    """Where a pass's results lie: in parts of a ``run`` of frames and a ``group`` of subjects."""

    parts: Parts
    name: str
    grid: Grid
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

    def centred(self, frames: range, subject: int) -> Field:
        """Return a subject's fields, corrected so that the mean displacement is zero."""
        nodes = levels(self.grid)[0].nodes
        correction, own = self.load("correction", frames), self.load("fields", frames, subject)
        return Field(correction, nodes).then(Field(own, nodes))


def run_pass(
    stage: Stage,
    label: str,
    result: Pass,
    members: Sequence[Member],
    block: Callable[[range, Sequence[Member]], Arrays],
    mean: Callable[[range, np.ndarray, Each], Arrays],
) -> None:
    """Call ``block`` on each run of each group, and ``mean`` with each run's weights.

    A block names a subject's arrays ``name/number``. Of those, the "fields" are kept.
    """
    blocks, means = {}, {}
    for frames in result.runs:
        some = [(subject, at[frames], weights[frames]) for subject, at, weights in members]
        average = partial(mean, frames, np.array([weights for *_, weights in some]))
        if result.group >= len(some):  # one task has every subject, and need not save their images
            blocks[result.part(frames.start)] = partial(_together, partial(block, frames, some), average)
            continue
        for first in range(0, len(some), result.group):
            blocks[result.part(frames.start, first)] = partial(block, frames, some[first:][: result.group])
        means[result.part(frames.start)] = partial(average, partial(_saved, result, frames))
    stage.run(label, blocks)
    stage.run("", means)


def _together(block: Callable[[], Arrays], mean: Callable[[Each], Arrays]) -> Arrays:
    part = block()
    result = mean(lambda key: (values for name, values in part.items() if name.partition("/")[0] == key))
    return result | {name: values for name, values in part.items() if name.startswith("fields/")}


def _saved(result: Pass, frames: range, key: str) -> Iterator[np.ndarray]:
    if key != "sums":
        return (result.load(key, frames, subject) for subject in range(result.subjects))
    firsts = range(0, result.subjects, result.group)
    return (result.parts.load(result.part(frames.start, first), key)[key] for first in firsts)


def mean_field(grid: Grid, frames: range, weights: np.ndarray, each: Each) -> Arrays:
    """Return the subjects' mean field as the "motion", and the "correction" that undoes it."""
    motion = Field.zero(levels(grid)[0].nodes, len(frames))
    for shares, steps in zip(weights.astype(float32), each("fields"), strict=True):
        motion.steps[:] += shares[:, None, None, None, None] * steps
    return {"motion": motion.steps, "correction": motion.inverted().steps}


def average(
    stage: Stage, label: str, last: Pass, result: Pass, members: Sequence[Member], metric: str
) -> None:
    """Apply the ``last`` pass's fields to images and masks, average those, and measure the maps' quality."""
    labels = labels_in([subject for subject, *_ in members])
    run_pass(
        stage, label, result, members, partial(_applied, last, labels), partial(_mean, last, labels, metric)
    )


def _applied(last: Pass, labels: list[int], frames: range, members: Sequence[Member]) -> Arrays:
    part = {"sums": np.zeros((1 + len(labels), 2, len(frames), *last.grid.shape), float32)}
    for subject, at, weights in members:
        n, fields = subject.number, last.centred(frames, subject.number).unfolded()
        whole = whole_map(fields, subject.base_field())
        part[f"fields/{n}"], part[f"soundness/{n}"] = fields.steps, _soundness(whole, subject.matrix)
        part[f"warped/{n}"] = subject.warped(subject.images(at), at, whole).values
        accumulate(part[f"warped/{n}"], weights, part["sums"][0])
        for shares, sums in zip(subject.label_shares(at, labels), part["sums"][1:], strict=False):
            accumulate(subject.warped(shares, at, whole).values, weights, sums)
    return part


def _mean(
    last: Pass, labels: list[int], metric: str, frames: range, weights: np.ndarray, each: Each
) -> Arrays:
    sums = np.asarray(sum(each("sums")))
    images = Image(mean_of(sums[0]), last.grid)
    result = {
        "image": images.values,
        "coverage": np.rint(100 * sums[0, 1]).astype(np.uint8),
        "sharpness": sharpness_of(images.values, last.grid),
        "on_nodes": images.at(2 * finest_side(last.grid)).values,
        "similarity": agreements(images, each("warped"), metric).T,
        "soundness": np.stack(list(each("soundness")), axis=1),
        "weight": weights.T,
        "motion": last.load("motion", frames),
    }
    return result | (_masks(labels, sums[1:]) if labels else {})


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
