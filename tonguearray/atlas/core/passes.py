"""The tasks of groupwise registration: a block for each run and group, and then a mean for each run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy import float32

from tonguearray.atlas.core.job import Job, Round, Turn
from tonguearray.atlas.core.posed import Posed, whole_map
from tonguearray.atlas.quality import sharpness_of
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, moved, resample
from tonguearray.registration.pyramid import Image, finest_side
from tonguearray.registration.similarity import agreements

QUALITY = ("similarity", "least_jacobian", "inverse_error")
_PROBES = np.random.default_rng(0).random((128, 3))

Arrays = dict[str, np.ndarray]
Groups = Callable[[str], Iterator[np.ndarray]]  # gives one of the arrays of each group's block in turn


@dataclass(frozen=True, eq=False)
class Pass(ABC):
    """One pass over all subjects and frames, which starts from the fields of the pass ``before``.

    A block has ``(frame, subject, ...)`` "fields" and "quality", and ``(subject, frame, ...)`` "warped"
    images. Weights are ``(frame, subject)``.
    """

    job: Job
    turn: Turn
    before: Turn | None

    def block(self, run: int, group: int, members: Sequence[Posed], weights: np.ndarray) -> Arrays:
        """Return a group's block. If it is the only one, return the run's mean as well."""
        job, shape = self.job, weights.shape
        part: Arrays = {
            "fields": np.empty((*shape, 3, *job.nodes.shape), float32),
            "quality": np.zeros((*shape, len(QUALITY))),
            "warped": np.empty((*shape[::-1], *job.grid.shape), float32),
        }
        self._fill(part, run, members, self._starts(run, group, members), weights)
        if not job.tracked and self.before is not None:
            part["quality"][..., 0] = agreements(self._templates(run), part["warped"], job.settings.metric).T
        if len(job.groups) > 1:
            return part
        return self._mean(run, weights, lambda key: iter([part[key]])) | {"fields": part["fields"]}

    def mean(self, run: int, weights: np.ndarray) -> Arrays:
        """Return the mean of a run's blocks, which are loaded one at a time."""
        names = [self.job.part(self.turn, run, group) for group in range(len(self.job.groups))]
        return self._mean(run, weights, lambda key: (self.job.parts.load(name, key)[key] for name in names))

    @abstractmethod
    def _fill(
        self, part: Arrays, run: int, members: Sequence[Posed], starts: Iterator[Field], weights: np.ndarray
    ) -> None: ...

    @abstractmethod
    def _mean(self, run: int, weights: np.ndarray, groups: Groups) -> Arrays: ...

    def _starts(self, run: int, group: int, members: Sequence[Posed]) -> Iterator[Field]:
        job = self.job
        if self.before is None:
            return (
                each.own_fields(job.grid) if job.tracked else Field.zero(job.nodes, len(each))
                for each in members
            )
        correction = Field(self._last(run, "mean", "correction"), job.nodes)
        earlier = self._last(run, group, "fields").swapaxes(0, 1)
        return (correction.then(Field(np.ascontiguousarray(steps), job.nodes)) for steps in earlier)

    def _templates(self, run: int) -> Image:
        return Image(self._last(run, "mean", "image"), self.job.grid)

    def _last(self, run: int, group: int | str, key: str) -> np.ndarray:
        assert self.before is not None
        return self.job.parts.load(self.job.part(self.before, run, group), key)[key]

    def _sums(self, weights: np.ndarray, groups: Groups) -> np.ndarray:
        sums = np.zeros((2, len(weights), *self.job.grid.shape), float32)
        for shares, warped in zip(weights.T, chain.from_iterable(groups("warped")), strict=True):
            accumulate(warped, shares, sums)
        return sums


@dataclass(frozen=True, eq=False)
class Improving(Pass):
    """A pass that gives the next templates and corrections. The first has no ``round`` of registration."""

    round: Round | None = None

    def _fill(
        self, part: Arrays, run: int, members: Sequence[Posed], starts: Iterator[Field], weights: np.ndarray
    ) -> None:
        job = self.job
        templates = self._templates(run).values if self.round and not job.tracked else ()
        for n, (member, fields) in enumerate(zip(members, starts, strict=True)):
            if not job.tracked:
                images, base = member.moments.images(), member.base_field(job.grid)
                for frame, template in enumerate(templates):
                    round_ = self.round if self.round and weights[frame, n] else Round((1,), fresh=True)
                    pair = Image(template, job.grid), images[frame], member.matrices[frame]
                    fields.steps[frame] = round_.run(job.settings, *pair, fields[frame], base).steps
                resample(images, job.grid, member.matrices, whole_map(fields, base), out=part["warped"][n])
            part["fields"][:, n] = fields.steps
        if job.tracked:  # own motion is averaged without a template
            del part["warped"]

    def _mean(self, run: int, weights: np.ndarray, groups: Groups) -> Arrays:
        job, motion = self.job, Field.zero(self.job.nodes, len(weights))
        each = chain.from_iterable(fields.swapaxes(0, 1) for fields in groups("fields"))
        for shares, steps in zip(weights.T.astype(float32), each, strict=True):
            motion.steps[:] += shares[:, None, None, None, None] * steps
        correction = motion.inverted()
        result = {"motion": motion.steps, "correction": correction.steps}
        if not job.tracked:
            images = Image(mean_of(self._sums(weights, groups)), job.grid)
            result["image"] = resample(images, job.grid, None, correction)
        return result | {"quality": np.concatenate(list(groups("quality")), axis=1)}


@dataclass(frozen=True, eq=False)
class Finishing(Pass):
    """The last pass, which applies the fields to images and masks, and measures their quality.

    If no pass came before it, each block makes the ``first`` pass itself, and keeps that in memory.
    """

    first: Arrays | None = None

    def block(self, run: int, group: int, members: Sequence[Posed], weights: np.ndarray) -> Arrays:
        """Return a group's block, as any pass does."""
        if self.before is None:
            first = Improving(self.job, 0, None).block(run, group, members, weights)
            return replace(self, before=0, first=first).block(run, group, members, weights)
        return super().block(run, group, members, weights)

    def _last(self, run: int, group: int | str, key: str) -> np.ndarray:
        return self.first[key] if self.first else super()._last(run, group, key)

    def _fill(
        self, part: Arrays, run: int, members: Sequence[Posed], starts: Iterator[Field], weights: np.ndarray
    ) -> None:
        job = self.job
        part["labels"] = np.zeros((len(job.labels), 2, len(weights), *job.grid.shape), float32)
        for n, (member, start) in enumerate(zip(members, starts, strict=True)):
            fields = start.unfolded()
            whole = whole_map(fields, member.base_field(job.grid))
            part["fields"][:, n], part["quality"][:, n, 1:] = fields.steps, _soundness(whole, member.matrices)
            resample(member.moments.images(), job.grid, member.matrices, whole, out=part["warped"][n])
            for shares, sums in zip(member.moments.label_shares(job.labels), part["labels"], strict=False):
                accumulate(resample(shares, job.grid, member.matrices, whole), weights[:, n], sums)

    def _mean(self, run: int, weights: np.ndarray, groups: Groups) -> Arrays:
        job, sums = self.job, self._sums(weights, groups)
        images = Image(mean_of(sums), job.grid)
        result = {
            "image": images.values,
            "coverage": np.rint(100 * sums[1]).astype(np.uint8),
            "sharpness": sharpness_of(images.values, job.grid),
            "on_nodes": images.at(2 * finest_side(job.grid)).values,
            "quality": np.concatenate(list(groups("quality")), axis=1),
        }
        if job.tracked:  # there was no template before this one
            warped = chain.from_iterable(groups("warped"))
            result["quality"][..., 0] = agreements(images, warped, job.settings.metric).T
            result["motion"] = self._last(run, "mean", "motion")
        return result | (_masks(job.labels, np.asarray(sum(groups("labels")))) if job.labels else {})


def _masks(labels: tuple[int, ...], sums: np.ndarray) -> Arrays:
    """Return the likeliest label of each voxel, from ``(label, 2, frame, z, y, x)`` sums."""
    shares = mean_of(sums.swapaxes(0, 1))
    likeliest = np.array(labels, np.uint8)[shares.argmax(axis=0) if len(labels) > 1 else 0]
    # Any label counts towards the outline, since subjects may number the tongue differently.
    return {"mask": likeliest * (shares.sum(axis=0) >= 0.5), "has_mask": sums[0, 1].any(axis=(1, 2, 3))}


def _soundness(fields: Field, matrices: np.ndarray) -> np.ndarray:
    """Return each map's smallest Jacobian, and its largest miss in mm for points sent there and back."""
    start, to_mm = _PROBES * (fields.grid.size - 1), fields.grid.affine[:3, :3].T
    miss = (moved(fields.steps, moved(fields.steps, start), backwards=True) - start) @ to_mm
    return np.c_[fields.least_jacobian * np.linalg.det(matrices), np.linalg.norm(miss, axis=-1).max(axis=1)]
