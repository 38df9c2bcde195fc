"""Signals that follow each subject's speech, measured on its frames in the reference space."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing import shape_basis as scores
from tonguearray.cine import midsagittal
from tonguearray.errors import InputError
from tonguearray.grid import Grid, volume
from tonguearray.registration import syn
from tonguearray.registration.pyramid import Image, finest_side, grid_at, levels, per_stack, runs_of
from tonguearray.store.identity import digest
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

_SCORED_VOXELS = 100_000
_MOST_IN_BASIS = 48  # subjects: more would hardly change eight directions

Measure = Callable[[Subject, np.ndarray], np.ndarray]  # of a subject at some positions


def shape_scores(stage: Stage, subjects: Sequence[Subject], basis: np.ndarray) -> list[np.ndarray]:
    """Return each subject's ``(frame, feature)`` scores on a basis."""
    folder = f"timing/scores/{digest(basis.sum(dtype=float))[:12]}"
    stage.run("", {f"{folder}/basis": partial(dict, basis=basis)})
    tasks = {
        f"{folder}/{n}": partial(_scores, stage.parts, f"{folder}/basis", *movie)
        for n, movie in enumerate(_coarse_movies(stage, subjects))
    }
    return [part["scores"] for part in stage.run("", tasks, keep=["scores"])]


def shape_basis(stage: Stage, subjects: Sequence[Subject], usable: np.ndarray) -> np.ndarray:
    """Return the directions in which the usable subjects' frames change most."""
    # By name, so that the order in which subjects were given changes nothing.
    chosen, movies = (
        sorted(np.flatnonzero(usable).tolist(), key=lambda n: subjects[n].name),
        _coarse_movies(stage, subjects),
    )
    own = {
        f"timing/directions/{n}": partial(_directions, stage.parts, *movies[n])
        for n in chosen[:: -(-len(chosen) // _MOST_IN_BASIS)]
    }
    stage.run("", own)
    name = f"timing/basis/{digest(list(own))[:12]}"
    return stage.run("", {name: partial(_basis, stage.parts, list(own))}, keep=["basis"])[0]["basis"]


def fourier_descriptor(stage: Stage, subjects: Sequence[Subject], reference: xr.Dataset) -> list[np.ndarray]:
    """Each subject's ``(frame, 3)`` magnitudes of the midsagittal outline's G_0, G_1 and G_-1 (eq. 8-10)."""
    if untraced := [each.name for each in subjects if not mostly_traced(each)]:
        raise InputError(
            f"The Fourier descriptor needs masks in most frames, and {', '.join(untraced)} lack them. Run "
            "`tonguearray segment` first, or keep the default timing, which needs no masks."
        )
    plane = midsagittal.find_plane(volume(reference, "reference_image"))
    return _signals(stage, "Tracing outlines", "fourier", subjects, partial(_magnitudes, plane))


def mostly_traced(subject: Subject) -> bool:
    """Return whether a subject has masks enough for `fourier_descriptor`."""
    return 2 * subject.traced.size >= len(subject.frames)


def deformation(stage: Stage, subjects: Sequence[Subject], settings: Settings) -> list[np.ndarray]:
    """Each subject's mean deformation (eq. 11) and Lipschitz constant (eq. 13) from its first frame."""
    return _signals(stage, "Measuring deformation", "deformation", subjects, partial(_deformation, settings))


def _per_run(
    stage: Stage, label: str, name: str, subjects: Sequence[Subject], measure: Measure, run: int, stack: int
) -> list[list[str]]:
    """Apply a measure to each ``stack`` of frames, a ``run`` to a task. Return each subject's parts."""
    tasks = [
        {
            f"timing/{name}/{each.number}/{some.start}": partial(_measured, measure, each, some, stack)
            for some in runs_of(len(each.frames), run)
        }
        for each in subjects
    ]
    stage.run(label, {part: task for own in tasks for part, task in own.items()})
    return list(map(list, tasks))


def _measured(measure: Measure, subject: Subject, frames: slice, stack: int) -> dict[str, np.ndarray]:
    at = np.r_[frames]
    return {"values": np.vstack([measure(subject, at[some]) for some in runs_of(len(at), stack)])}


def _signals(
    stage: Stage, label: str, name: str, subjects: Sequence[Subject], measure: Measure
) -> list[np.ndarray]:
    """Return each subject's signal, from a measure of one frame at a time."""
    runs = _per_run(stage, label, name, subjects, measure, per_block(subjects[0].space.shape), 1)
    return [np.concatenate([stage.parts.load(part)["values"] for part in own]) for own in runs]


def _coarse_movies(stage: Stage, subjects: Sequence[Subject]) -> list[tuple[list[str], int]]:
    """Return the parts and the length of each subject's movie on coarse voxels of the reference space."""
    grid = subjects[0].space
    sizes = per_block(levels(grid)[0].nodes.shape), per_stack(grid.shape)
    runs = _per_run(stage, "Transporting frames", "coarse", subjects, _coarse, *sizes)
    return [(own, len(each.frames)) for own, each in zip(runs, subjects, strict=True)]


def _coarse(subject: Subject, at: np.ndarray) -> np.ndarray:
    nodes, side = levels(subject.space)[0].nodes, 2 * finest_side(subject.space)
    small = subject.warped(subject.images(at).at(side), at, subject.base_field(), nodes)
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


def _inside(subject: Subject, at: np.ndarray) -> np.ndarray:
    """How much of each voxel of the reference space the mask of one frame covers."""
    shares = subject.label_shares(at, labels_in([subject]))
    moved = (subject.warped(share, at, subject.base_field()).values[0] for share in shares)
    return np.nan_to_num(sum(moved, np.zeros(subject.space.shape, np.float32)))


def _magnitudes(plane: Grid, subject: Subject, at: np.ndarray) -> np.ndarray:
    curve = midsagittal.outline(midsagittal.section(_inside(subject, at), subject.space, plane), plane)
    # G_0 is the outline's centre, so it needs an origin that all share: the plane's lower back corner.
    curve = curve - midsagittal.in_plane(plane.to_world([0, plane.size[1] - 1, 0]), plane)
    return np.abs(np.fft.fft(curve @ [1, 1j])[[0, 1, -1]]) / len(curve)


def _deformation(settings: Settings, subject: Subject, at: np.ndarray) -> np.ndarray:
    if not subject.seen(at).any():
        return np.full(2, np.nan)
    grid, metric = subject.space, settings.metric
    first, second = (subject.warped(subject.images(n), n, subject.base_field())[0] for n in ([0], at))
    plan = syn.schedule(levels(grid), (0.5, 1))
    field = syn.deform(
        first, second, np.eye(4), plan, metric=metric, smoothness=settings.smoothness, same_anatomy=True
    )
    inside = Image(_inside(subject, np.r_[subject.traced, 0][:1]), grid)
    tongue = np.argwhere(inside.at(2 * finest_side(grid)).values > 0.5)
    box = tuple(map(slice, tongue.min(axis=0), tongue.max(axis=0) + 1)) if len(tongue) else (slice(None),) * 3
    mm = np.moveaxis(field.to_mm(), 0, -1)
    slopes = [np.gradient(mm, axis=axis)[box] if mm.shape[axis] > 1 else 0 * mm[box] for axis in (2, 1, 0)]
    jacobians = np.eye(3) + np.stack(slopes, axis=-1) @ np.linalg.inv(field.grid.affine[:3, :3])
    least_stretch = np.sqrt(np.linalg.eigvalsh(jacobians.mT @ jacobians).min())
    return np.array([np.linalg.norm(mm[box], axis=-1).mean(), 1 / least_stretch])
