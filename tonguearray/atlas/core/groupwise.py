"""Groupwise registration (Woo et al., eq. 6 and 14), for the reference image and for every frame alike.

The fields start from each speaker's own motion, or from rest. A pass is one task for each run of frames and
group of subjects, and then a sum in fixed order for each run. The sum gives the next template, and the
correction that brings the mean displacement back to zero.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
from numpy import float32

from tonguearray.atlas.core.posed import Posed, whole_map
from tonguearray.atlas.quality import sharpness_of
from tonguearray.atlas.settings import Settings
from tonguearray.grid import Grid
from tonguearray.registration import syn
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import Field, moved, resample
from tonguearray.registration.pyramid import Image, levels
from tonguearray.registration.similarity import FLOOR, agreements
from tonguearray.store import Parts, Stage

FAILED = 0.5  # of the median similarity
QUALITY = ("similarity", "least_jacobian", "inverse_error")
_PROBES = np.random.default_rng(0).random((128, 3))

Turn = int | str  # the number of a pass, or "final"
Arrays = dict[str, np.ndarray]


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
        plan = syn.schedule(levels(template.grid), self.effort)
        return syn.deform(
            *(template, image, matrix, plan),
            start=Field.zero(last.grid) if self.fresh else last,
            base=base,
            metric=settings.metric,
            smoothness=settings.smoothness,
            floor=self.floor,
        )


@dataclass(frozen=True, eq=False)
class Job:
    """What the tasks of one groupwise registration share. Each takes a ``run`` of frames of a ``group``.

    If ``tracked``, the fields are the speakers' own motion, and there are no rounds.
    """

    parts: Parts
    name: str
    grid: Grid
    settings: Settings
    subjects: int
    group: int = 1
    frames: int = 1
    run: int = 1
    labels: tuple[int, ...] = ()
    tracked: bool = False

    @cached_property
    def nodes(self) -> Grid:
        """The nodes of the fields."""
        return levels(self.grid)[0].nodes

    @property
    def groups(self) -> list[slice]:
        """The subjects of each task."""
        return [slice(start, start + self.group) for start in range(0, self.subjects, self.group)]

    @property
    def runs(self) -> list[slice]:
        """The frames of each task."""
        return [slice(start, start + self.run) for start in range(0, self.frames, self.run)]

    def part(self, turn: Turn, run: int, group: int | str = "mean") -> str:
        """Return the name of a task's part, or of a run's sum. With one group, its task makes the sum too."""
        return f"{self.name}/{turn}/{run}/{group if self.subjects > self.group else 'mean'}"

    def mean(self, key: str, frames: range | None = None) -> np.ndarray:
        """Return one of the arrays that `_mean` gave in the end, for some consecutive frames or for all."""
        return self._rows(key, frames or range(self.frames), "mean")

    def fields(self, frames: range, group: int) -> np.ndarray:
        """Return the ``(frame, subject, ...)`` steps from the templates to each subject of a group."""
        return self._rows("fields", frames, group)

    def _rows(self, key: str, frames: range, group: int | str) -> np.ndarray:
        pieces = []
        for run in range(frames[0] // self.run, frames[-1] // self.run + 1):
            ends = np.clip([frames.start - run * self.run, frames.stop - run * self.run], 0, self.run)
            pieces.append(self.parts.rows(self.part("final", run, group), key, *ends.tolist()))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def groupwise(
    stage: Stage,
    job: Job,
    label: str,
    members: Sequence[Posed],
    weigh: Callable[[np.ndarray], np.ndarray],
    rounds: Sequence[Round],
) -> Arrays:
    """Register the subjects to their own mean in each frame. The results are left in the final parts.

    ``weigh`` turns which subjects are usable into their weights. One that fails in a round counts for nothing
    in the next, and starts afresh. Returns "weight" and the `QUALITY` figures, each ``(frame, subject)``.
    """
    parts, runs = job.parts, dict(enumerate(job.runs))
    turns: list[Turn] = [*range(len(rounds) + 1), "final"]
    done = max((n for n, turn in enumerate(turns) if parts.has(f"{job.name}/done/{turn}")), default=-1)
    for n in range(done + 1, len(turns)):
        this = _Pass(
            job, turns[n], turns[n - 1] if n else None, rounds[n - 1] if 0 < n <= len(rounds) else None
        )
        if this.before is None:
            usable = np.stack([each.moments.seen for each in members], axis=1)
        else:
            usable = parts.load(f"{job.name}/done/{this.before}")["usable"]
        patterns, which = np.unique(usable, axis=0, return_inverse=True)
        weights = np.stack([weigh(pattern) for pattern in patterns])[which]
        blocks = {
            job.part(this.turn, r, g): partial(
                this.block, r, g, [each[frames] for each in members[group]], weights[frames, group]
            )
            for r, frames in runs.items()
            for g, group in enumerate(job.groups)
        }
        stage.run(f"{label}, pass {n + 1} of {len(turns)}", blocks)
        sums = {job.part(this.turn, r): partial(this.sum, r, weights[frames]) for r, frames in runs.items()}
        stage.run("", sums)
        quality = np.concatenate([parts.load(name, "quality")["quality"] for name in sums])
        if this.round:
            usable = succeeded(quality[..., 0])
        parts.save(f"{job.name}/done/{this.turn}", {"usable": usable, "weight": weights, "quality": quality})
        if this.before is not None:
            stage.discard(f"{job.name}/{this.before}")
    result = parts.load(f"{job.name}/done/final")
    return {"weight": result["weight"]} | dict(
        zip(QUALITY, np.moveaxis(result["quality"], -1, 0), strict=True)
    )


def succeeded(similarity: np.ndarray) -> np.ndarray:
    """Return which subjects, along the last axis, fit the template at least half as well as is usual."""
    return (similarity > 0) & (similarity >= FAILED * np.median(similarity, axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class _Pass:
    """The tasks of one pass. The first only starts the fields, and the last only applies them."""

    job: Job
    turn: Turn
    before: Turn | None
    round: Round | None

    @property
    def final(self) -> bool:
        return self.turn == "final"

    @property
    def warps(self) -> bool:
        """Whether the images are needed. Own motion is averaged without a template."""
        return self.final or not self.job.tracked

    def block(self, run: int, group: int, members: Sequence[Posed], weights: np.ndarray) -> Arrays:
        """Return some subjects' fields and warped images in a run of frames, and the sums of their labels."""
        job, count = self.job, len(weights)
        last, earlier = {}, None
        if self.before is not None:
            last = job.parts.load(job.part(self.before, run), "correction", *["image"] * (not job.tracked))
            earlier = job.parts.load(job.part(self.before, run, group), "fields")["fields"]
        part = {
            "fields": np.empty((count, len(members), 3, *job.nodes.shape), float32),
            "quality": np.zeros((count, len(members), len(QUALITY))),
            "warped": np.empty((len(members) * self.warps, count, *job.grid.shape), float32),
            "labels": np.zeros((len(job.labels) * self.final, 2, count, *job.grid.shape), float32),
        }
        for n, member in enumerate(members):
            if earlier is None:
                fields = member.own_fields(job.grid) if job.tracked else Field.zero(job.nodes, count)
            else:
                fields = Field(last["correction"], job.nodes).then(Field(earlier[:, n].copy(), job.nodes))
            if self.warps:
                images, base = member.moments.images(), member.base_field(job.grid)
                if self.round:
                    fields = self._registered(
                        self.round, last["image"], images, member, fields, weights[:, n]
                    )
                fields = fields.unfolded() if self.final else fields
                whole = whole_map(fields, base)
                resample(images, job.grid, member.matrices, whole, out=part["warped"][n])
            if self.final:
                part["quality"][:, n, 1:] = _soundness(whole, member.matrices)
                for shares, sums in zip(
                    member.moments.label_shares(job.labels), part["labels"], strict=False
                ):
                    accumulate(resample(shares, job.grid, member.matrices, whole), weights[:, n], sums)
            part["fields"][:, n] = fields.steps
        if "image" in last:
            part["quality"][..., 0] = agreements(
                Image(last["image"], job.grid), part["warped"], job.settings.metric
            ).T
        if len(job.groups) > 1:
            return part
        return self._mean(run, weights, lambda key: iter([part[key]])) | {"fields": part["fields"]}

    def _registered(
        self,
        usual: Round,
        templates: np.ndarray,
        images: Image,
        member: Posed,
        last: Field,
        weights: np.ndarray,
    ) -> Field:
        job, base, found = self.job, member.base_field(self.job.grid), []
        for n, weight in enumerate(weights):
            round_, template = usual if weight else Round((1,), fresh=True), Image(templates[n], job.grid)
            found.append(
                round_.run(job.settings, template, images[n], member.matrices[n], last[n], base).steps
            )
        return Field(np.stack(found), job.nodes)

    def sum(self, run: int, weights: np.ndarray) -> Arrays:
        """Return the mean of a run's groups, which are loaded one at a time."""
        names = [self.job.part(self.turn, run, group) for group in range(len(self.job.groups))]
        return self._mean(run, weights, lambda key: (self.job.parts.load(name, key)[key] for name in names))

    def _mean(self, run: int, weights: np.ndarray, groups: Callable[[str], Iterator[np.ndarray]]) -> Arrays:
        """Return a run's next templates and corrections or, in the end, its mean images and masks."""
        job, shares = self.job, weights.T.astype(float32)
        result = {"quality": np.concatenate(list(groups("quality")), axis=1)}
        if self.warps:
            sums = np.zeros((2, len(weights), *job.grid.shape), float32)
            for share, warped in zip(shares, chain.from_iterable(groups("warped")), strict=True):
                accumulate(warped, share, sums)
            images = Image(mean_of(sums), job.grid)
        if not self.final:
            each = chain.from_iterable(fields.swapaxes(0, 1) for fields in groups("fields"))
            motion = np.asarray(
                sum(
                    share[:, None, None, None, None] * steps
                    for share, steps in zip(shares, each, strict=True)
                )
            )
            correction = Field(motion, job.nodes).inverted()
            result |= {"motion": motion, "correction": correction.steps}
            return result | ({"image": resample(images, job.grid, None, correction)} if self.warps else {})
        if job.tracked:
            result |= job.parts.load(job.part(0, run), "motion")
            result["quality"][..., 0] = agreements(
                images, chain.from_iterable(groups("warped")), job.settings.metric
            ).T
        return (
            result
            | _masks(job.labels, np.asarray(sum(groups("labels"))))
            | {
                "image": images.values,
                "coverage": np.rint(100 * sums[1]).astype(np.uint8),
                "sharpness": sharpness_of(images.values, job.grid),
                "on_nodes": images.at(2 * levels(job.grid)[0].side).values,
            }
        )


def _masks(labels: tuple[int, ...], sums: np.ndarray) -> Arrays:
    """Return the likeliest label of each voxel, from ``(label, 2, frame, z, y, x)`` sums."""
    if not labels:
        return {}
    shares = mean_of(sums.swapaxes(0, 1))
    likeliest = np.array(labels, np.uint8)[shares.argmax(axis=0) if len(labels) > 1 else 0]
    # Any label counts towards the outline, since subjects may number the tongue differently.
    return {"mask": likeliest * (shares.sum(axis=0) >= 0.5), "has_mask": sums[0, 1].any(axis=(1, 2, 3))}


def _soundness(fields: Field, matrices: np.ndarray) -> np.ndarray:
    """Return each map's smallest Jacobian, and its largest miss in mm for points sent there and back."""
    start = _PROBES * (fields.grid.size - 1)
    miss = (moved(fields.steps, moved(fields.steps, start), backwards=True) - start) @ fields.grid.affine[
        :3, :3
    ].T
    return np.c_[fields.least_jacobian * np.linalg.det(matrices), np.linalg.norm(miss, axis=-1).max(axis=1)]
