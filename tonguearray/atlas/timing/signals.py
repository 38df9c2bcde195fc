"""Signals that follow each subject's speech, measured on its frames in the reference space."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import on_nodes
from tonguearray.atlas.core.cohort import gathered, per_block
from tonguearray.atlas.core.groupwise import motion_between
from tonguearray.atlas.core.subject import Subject, labels_in
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing import shape_basis as scores
from tonguearray.cine import midsagittal
from tonguearray.cine.movies import Movie
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import Grid, volume
from tonguearray.registration.pyramid import Image, finest_side, grid_at, per_stack, runs_of
from tonguearray.store.identity import digest
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

_SCORED_VOXELS = 100_000
_MOST_IN_BASIS = 48  # subjects: more would hardly change eight directions

Measure = Callable[[Subject, np.ndarray], np.ndarray]  # of a subject at some positions


def shape_scores(stage: Stage, subjects: Sequence[Subject], basis: np.ndarray) -> list[np.ndarray]:
    """Return each subject's ``(frame, feature)`` scores on a basis."""
    folder, movies = f"timing/scores/{digest(basis.sum(dtype=float))[:12]}", _coarse_movies(stage, subjects)
    tasks = {f"{folder}/{n}": partial(_scores, movie, basis) for n, movie in enumerate(movies)}
    return [part["scores"] for part in stage.run("", tasks, keep=["scores"])]


def shape_basis(stage: Stage, subjects: Sequence[Subject], usable: np.ndarray) -> np.ndarray:
    """Return the directions in which the usable subjects' frames change most."""
    movies = _coarse_movies(stage, subjects)
    # By name, so that the order in which subjects were given changes nothing.
    chosen = sorted(np.flatnonzero(usable).tolist(), key=lambda n: subjects[n].name)
    chosen = chosen[:: -(-len(chosen) // _MOST_IN_BASIS)]
    own = {f"timing/directions/{n}": partial(_directions, movies[n]) for n in chosen}
    stage.run("", own)
    tasks = {f"timing/basis/{digest(chosen)[:12]}": partial(_basis, stage.parts, list(own))}
    return gathered(stage, "", tasks, "basis")[0][0]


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


def _measured(
    stage: Stage, label: str, name: str, subjects: Sequence[Subject], measure: Measure, run: int, stack: int
) -> list[Movie]:
    """Return movies of a measure's "values". It is taken of each ``stack`` of frames, a ``run`` to a task."""
    movies = [each.derived(f"timing/{name}/{each.number}", run) for each in subjects]
    tasks = {
        f"{movie.folder}/{at[0] // run}": partial(_of_run, measure, subject, at, stack)
        for movie, subject in zip(movies, subjects, strict=True)
        for at in _runs(movie)
    }
    stage.run(label, tasks)
    return movies


def _runs(movie: Movie) -> list[np.ndarray]:
    return np.split(np.arange(movie.length), range(movie.run, movie.length, movie.run))


def _of_run(measure: Measure, subject: Subject, at: np.ndarray, stack: int) -> Arrays:
    return {"values": np.vstack([measure(subject, at[some]) for some in runs_of(len(at), stack)])}


def _signals(
    stage: Stage, label: str, name: str, subjects: Sequence[Subject], measure: Measure
) -> list[np.ndarray]:
    """Return each subject's signal, from a measure of one frame at a time."""
    movies = _measured(stage, label, name, subjects, measure, per_block(subjects[0].space.grid.shape), 1)
    return [movie.rows(range(movie.length), "values") for movie in movies]


def _coarse_movies(stage: Stage, subjects: Sequence[Subject]) -> list[Movie]:
    """Return each subject's movie on coarse voxels of the reference space."""
    space = subjects[0].space
    sizes = per_block(space.nodes.shape), per_stack(space.grid.shape)
    return _measured(stage, "Transporting frames", "coarse", subjects, _coarse, *sizes)


def _coarse(subject: Subject, at: np.ndarray) -> np.ndarray:
    nodes, side = subject.space.lattice, 2 * finest_side(subject.space.grid)
    small = subject.warped(subject.images(at).at(side), at, subject.base_field(), nodes)
    while grid_at(nodes, side).size.prod() > _SCORED_VOXELS:
        side *= 2
    return small.at(side).values


def _sample(coarse: Movie) -> np.ndarray:
    """Return evenly spread frames, as many as make a block however long the movie is."""
    most = per_block(coarse.rows([0], "values").shape)
    return coarse.rows(range(0, coarse.length, -(-coarse.length // most)), "values")


def _directions(coarse: Movie) -> Arrays:
    return {"values": scores.own_directions(_sample(coarse))}


def _basis(parts: Parts, names: Sequence[str]) -> Arrays:
    return {"basis": scores.shape_basis(lambda subject: parts.load(names[subject])["values"], len(names))}


def _scores(coarse: Movie, basis: np.ndarray) -> Arrays:
    runs = (coarse.rows(at, "values") for at in _runs(coarse))
    return {"scores": scores.shape_scores(_sample(coarse), basis, runs)}


def _inside(subject: Subject, at: np.ndarray) -> np.ndarray:
    """How much of each voxel of the reference space the mask of one frame covers."""
    shares = subject.label_shares(at, labels_in([subject]))
    moved = (subject.warped(share, at, subject.base_field()).values[0] for share in shares)
    return np.nan_to_num(sum(moved, np.zeros(subject.space.working.shape, np.float32)))


def _magnitudes(plane: Grid, subject: Subject, at: np.ndarray) -> np.ndarray:
    curve = midsagittal.outline(
        midsagittal.section(_inside(subject, at), subject.space.working, plane), plane
    )
    # G_0 is the outline's centre, so it needs an origin that all share: the plane's lower back corner.
    curve = curve - midsagittal.in_plane(plane.to_world([0, plane.size[1] - 1, 0]), plane)
    return np.abs(np.fft.fft(curve @ [1, 1j])[[0, 1, -1]]) / len(curve)


def _deformation(settings: Settings, subject: Subject, at: np.ndarray) -> np.ndarray:
    if not subject.seen(at).any():
        return np.full(2, np.nan)
    first, second = (subject.warped(subject.images(n), n, subject.base_field())[0] for n in ([0], at))
    field = motion_between(first, second, (0.5, 1), settings)
    inside = Image(_inside(subject, np.r_[subject.traced, 0][:1]), first.grid)
    tongue = np.argwhere(on_nodes(inside) > 0.5)
    box = tuple(map(slice, tongue.min(axis=0), tongue.max(axis=0) + 1)) if len(tongue) else (slice(None),) * 3
    mm = np.moveaxis(field.to_mm(), 0, -1)
    slopes = [np.gradient(mm, axis=axis)[box] if mm.shape[axis] > 1 else 0 * mm[box] for axis in (2, 1, 0)]
    jacobians = np.eye(3) + np.stack(slopes, axis=-1) @ np.linalg.inv(field.grid.affine[:3, :3])
    least_stretch = np.sqrt(np.linalg.eigvalsh(jacobians.mT @ jacobians).min())
    return np.array([np.linalg.norm(mm[box], axis=-1).mean(), 1 / least_stretch])
