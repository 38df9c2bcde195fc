"""Signals that follow each subject's speech, measured on its frames in the reference space."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.posed import Posed
from tonguearray.atlas.core.registered import RegisteredCohort
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing import shape_basis as scores
from tonguearray.cine import midsagittal
from tonguearray.errors import InputError
from tonguearray.grid import Grid, on_grid
from tonguearray.registration import syn
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, finest_side, grid_at, levels, per_stack, runs_of
from tonguearray.store import Parts

_SCORED_VOXELS = 100_000
_MOST_IN_BASIS = 48  # subjects: more would hardly change eight directions

Measure = Callable[[Posed], np.ndarray]


def shape_scores(
    cohort: RegisteredCohort, basis: np.ndarray | None = None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each subject's ``(frame, feature)`` principal scores, and their basis: given, or the cohort's."""
    parts, stage, grid = cohort.stage.parts, cohort.stage, cohort.space.working
    run, stack = per_block(cohort.space.nodes.shape), per_stack(grid.shape)
    runs = _per_run(cohort, "coarse", "Transporting frames", lambda _: partial(_coarse, grid), run, stack)
    movies = [(own, len(each.frames)) for own, each in zip(runs, cohort.recordings, strict=True)]
    folder = f"timing/{cohort.key}/signals"
    if basis is None:
        # By name, so that the order in which subjects were given changes nothing.
        usable = sorted(np.flatnonzero(cohort.usable).tolist(), key=lambda n: cohort.recordings[n].name)
        own = {
            f"timing/directions/{n}": partial(_directions, parts, *movies[n])
            for n in usable[:: -(-len(usable) // _MOST_IN_BASIS)]
        }
        stage.run("", own)
        stage.run("", {f"{folder}/basis": partial(_basis, parts, list(own))})
    else:
        parts.save(f"{folder}/basis", {"basis": basis})
    tasks = {
        f"{folder}/{n}": partial(_scores, parts, f"{folder}/basis", *own) for n, own in enumerate(movies)
    }
    stage.run("", tasks)
    return [parts.load(name)["scores"] for name in tasks], parts.load(f"{folder}/basis")["basis"]


def fourier_descriptor(cohort: RegisteredCohort) -> list[np.ndarray]:
    """Each subject's ``(frame, 3)`` magnitudes of the midsagittal outline's G_0, G_1 and G_-1 (eq. 8-10)."""
    if untraced := [each.name for each in cohort.recordings if each.traced.mean() < 0.5]:
        raise InputError(
            f"The Fourier descriptor needs masks in most frames, and {', '.join(untraced)} lack them. Run "
            "`tonguearray segment` first, or keep the default timing, which needs no masks."
        )
    plane = midsagittal.find_plane(on_grid(cohort.reference.reference_image.values, cohort.space.grid))
    measures = [partial(_magnitudes, cohort.space.working, plane, each.labels) for each in cohort.recordings]
    return _signals(cohort, "fourier", "Tracing outlines", measures.__getitem__)


def deformation(cohort: RegisteredCohort, settings: Settings) -> list[np.ndarray]:
    """Each subject's mean deformation (eq. 11) and Lipschitz constant (eq. 13) from its first frame."""

    def measure(subject: int) -> Measure:
        recording = cohort.recordings[subject]
        rest, traced = (cohort.posed(subject, [at]) for at in (0, int(recording.traced.argmax())))
        return partial(_deformation, cohort.space.working, settings, rest, traced, recording.labels)

    return _signals(cohort, "deformation", "Measuring deformation", measure)


def _per_run(
    cohort: RegisteredCohort, name: str, label: str, measure: Callable[[int], Measure], run: int, stack: int
) -> list[list[str]]:
    """Apply ``measure(subject)`` to each ``stack`` of frames, a ``run`` to a task. Return their parts."""
    tasks: dict[str, partial] = {}
    names = []
    for subject, recording in enumerate(cohort.recordings):
        posed = cohort.posed(subject, range(len(recording.frames)))
        own = {f"timing/{name}/{subject}/{some.start}": posed[some] for some in runs_of(len(posed), run)}
        tasks |= {part: partial(_measured, measure(subject), some, stack) for part, some in own.items()}
        names.append(list(own))
    cohort.stage.run(label, tasks)
    return names


def _measured(measure: Measure, posed: Posed, stack: int) -> dict[str, np.ndarray]:
    return {"values": np.vstack([measure(posed[some]) for some in runs_of(len(posed), stack)])}


def _signals(
    cohort: RegisteredCohort, name: str, label: str, measure: Callable[[int], Measure]
) -> list[np.ndarray]:
    """Return each subject's signal, from a measure of one frame at a time."""
    runs = _per_run(cohort, name, label, measure, per_block(cohort.space.grid.shape), 1)
    return [np.concatenate([cohort.stage.parts.load(part)["values"] for part in own]) for own in runs]


def _transported(grid: Grid, posed: Posed, images: Image) -> Image:
    return Image(resample(images, grid, posed.matrices, posed.base_field(grid)), grid)


def _coarse(grid: Grid, posed: Posed) -> np.ndarray:
    nodes, side = levels(grid)[0].nodes, 2 * finest_side(grid)
    small = Image(
        resample(posed.moments.images().at(side), nodes, posed.matrices, posed.base_field(grid)), nodes
    )
    while grid_at(nodes, side).size.prod() > _SCORED_VOXELS:
        side *= 2
    return small.at(side).values


def _sample(parts: Parts, names: Sequence[str], length: int) -> np.ndarray:
    """Evenly spread frames of a subject, as many as make a block however long its movie is."""
    chosen, start = [], 0
    for name in names:
        frames = parts.load(name)["values"]
        step = -(-length // per_block(frames.shape[1:]))
        chosen.append(frames[-start % step :: step].copy())
        start += len(frames)
    return np.concatenate(chosen)


def _directions(parts: Parts, names: Sequence[str], length: int) -> dict[str, np.ndarray]:
    return {"values": scores.own_directions(_sample(parts, names, length))}


def _basis(parts: Parts, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {"basis": scores.shape_basis(lambda subject: parts.load(names[subject])["values"], len(names))}


def _scores(parts: Parts, basis_part: str, names: Sequence[str], length: int) -> dict[str, np.ndarray]:
    runs, basis = (parts.load(name)["values"] for name in names), parts.load(basis_part)["basis"]
    return {"scores": scores.shape_scores(_sample(parts, names, length), basis, runs)}


def _inside(grid: Grid, member: Posed, labels: tuple[int, ...]) -> np.ndarray:
    """How much of each voxel of the reference space the member's mask covers."""
    shares = [_transported(grid, member, share).values[0] for share in member.moments.label_shares(labels)]
    return np.nan_to_num(sum(shares, np.zeros(grid.shape, np.float32)))


def _magnitudes(grid: Grid, plane: Grid, labels: tuple[int, ...], member: Posed) -> np.ndarray:
    curve = midsagittal.outline(midsagittal.section(_inside(grid, member, labels), grid, plane), plane)
    # G_0 is the outline's centre, so it needs an origin that all share: the plane's lower back corner.
    curve = curve - midsagittal.in_plane(plane.to_world([0, plane.size[1] - 1, 0]), plane)
    return np.abs(np.fft.fft(curve @ [1, 1j])[[0, 1, -1]]) / len(curve)


def _deformation(
    grid: Grid,
    settings: Settings,
    rest: Posed,
    traced: Posed,
    labels: tuple[int, ...],
    member: Posed,
) -> np.ndarray:
    if not member.moments.seen.any():
        return np.full(2, np.nan)
    plan = syn.schedule(levels(grid), (0.5, 1))
    first, second = (_transported(grid, each, each.moments.images())[0] for each in (rest, member))
    field: Field = syn.deform(
        first,
        second,
        np.eye(4),
        plan,
        metric=settings.metric,
        smoothness=settings.smoothness,
        same_anatomy=True,
    )
    tongue = np.argwhere(Image(_inside(grid, traced, labels), grid).at(2 * finest_side(grid)).values > 0.5)
    box = tuple(map(slice, tongue.min(axis=0), tongue.max(axis=0) + 1)) if len(tongue) else (slice(None),) * 3
    mm = np.moveaxis(field.to_mm(), 0, -1)
    slopes = [np.gradient(mm, axis=axis)[box] if mm.shape[axis] > 1 else 0 * mm[box] for axis in (2, 1, 0)]
    jacobians = np.eye(3) + np.stack(slopes, axis=-1) @ np.linalg.inv(field.grid.affine[:3, :3])
    least_stretch = np.sqrt(np.linalg.eigvalsh(jacobians.mT @ jacobians).min())
    return np.array([np.linalg.norm(mm[box], axis=-1).mean(), 1 / least_stretch])
