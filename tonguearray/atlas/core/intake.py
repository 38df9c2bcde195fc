"""The first stage: following each subject's own motion, and averaging its frames without that motion."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy import float32

from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.probes import probed
from tonguearray.atlas.core.subject import Subject, model_of
from tonguearray.cine.mask_check import check_mask
from tonguearray.cine.motion.speaker import learn, sample_size, scaled
from tonguearray.cine.movies import Movie
from tonguearray.errors import InputError
from tonguearray.registration.averages import mean_of
from tonguearray.registration.pair import check_contrast
from tonguearray.registration.pyramid import intensity_range, runs_of
from tonguearray.store.stage import Stage


def follow_subjects(
    stage: Stage, movies: Sequence[Movie], reference: str | int, *, norm: float | None = None
) -> list[Subject]:
    """Return each movie with its own motion, and with the ``reference`` image that `build` names.

    Noise shrinks both the region that is seen to move and the fields within it. So new speakers are free
    to move everywhere, and are smoothed as for the ``norm``: an atlas's noise variance, or NaN if unknown.
    """
    chosen = [_reference_frame(movie, reference) for movie in movies]
    largest = np.max([movie.grid.shape for movie in movies], axis=0)
    run = runs_of(len(movies[0].frames), per_block(largest))[0].stop
    runs = [_measured_runs(n, movie, run) for n, movie in enumerate(movies)]
    stage.run(
        "Learning the speakers",
        {f"speaker/{n}": partial(_learn, own, norm) for n, own in enumerate(movies)},
    )
    tasks = {
        name: partial(_follow, movie, n, frames, run)
        for n, movie in enumerate(movies)
        for name, frames in runs[n].items()
    }
    stage.run("Following their motion", tasks)
    stills = {f"still/{n}/0": partial(_stills, own, n, [*runs[n]], chosen[n]) for n, own in enumerate(movies)}
    stage.run("", stills)
    return [_subject(movie, n, [*runs[n]], run) for n, movie in enumerate(movies)]


def _reference_frame(movie: Movie, reference: str | int) -> np.ndarray:
    """Return the position of the frame that is the reference image, or none if that is the mean."""
    seen = np.flatnonzero(movie.measured)
    if not seen.size:
        raise InputError(
            f"Subject {movie.name} is constant or NaN in every frame. Check its file and the selection, or "
            "leave it out."
        )
    if isinstance(reference, str):
        return seen[: int(reference == "first")]
    if reference not in movie.frames[seen]:
        raise InputError(
            f'Subject {movie.name} has no frame {reference}. Choose another reference, or "mean".'
        )
    return seen[movie.frames[seen] == reference]


def _measured_runs(number: int, movie: Movie, run: int) -> dict[str, np.ndarray]:
    """Return the part and the measured frames of each run that has any."""
    seen = np.flatnonzero(movie.measured)
    return {f"motion/{number}/{n}": seen[seen // run == n] for n in np.unique(seen // run)}


def _learn(movie: Movie, norm: float | None) -> dict[str, np.ndarray]:
    if movie.traced.size:
        middle = movie.traced[[len(movie.traced) // 2]]
        image, mask = (movie.read(middle, name)[0] for name in ("image", "mask"))
        check_mask(image, mask, movie.grid, f"subject {movie.name}")
    frames = movie.stack(movie.spread(sample_size(movie.grid)))
    intensities = scaled(frames)
    arrays = learn(frames, everywhere=norm is not None).to_arrays() | {"intensities": intensities}
    return arrays if norm is None or np.isnan(norm) else arrays | {"variance": np.array(norm)}


def _follow(movie: Movie, number: int, chosen: np.ndarray, run: int) -> dict[str, np.ndarray]:
    (model, intensities), frames = model_of(movie, number), movie.stack(chosen)
    probes = probed(frames, movie.grid)
    scaled(frames, intensities)
    found = model.follow(frames, movie.times[chosen])
    steps = np.zeros((chosen[-1] % run + 1, *found.steps.shape[1:]), float32)
    steps[chosen % run] = found.steps
    return vars(found) | {"steps": steps, "energy": model.energy_of(found.steps), "probes": probes}


def _stills(movie: Movie, number: int, runs: list[str], reference: np.ndarray) -> dict[str, np.ndarray]:
    """Return a subject's sharp mean and its reference image, and the motion that noise alone gives."""
    model, intensities = model_of(movie, number)
    dark, bright = intensities.astype(float32)
    sums = sum(movie.parts.load(name, "sums")["sums"] for name in runs)
    mean, noise = dark + (bright - dark) * mean_of(np.asarray(sums)), model.noise_steps()
    image = movie.stack(reference).values[0] if reference.size else mean
    check_contrast(image, f"The reference image of subject {movie.name}")
    return {
        "image": np.stack([mean, image]),
        "intensities": np.array(intensity_range(image)),
        "noise": noise,
        "energy": model.energy_of(noise).mean(),
    }


def _subject(movie: Movie, number: int, runs: list[str], run: int) -> Subject:
    seen, still = (
        np.flatnonzero(movie.measured),
        movie.parts.load(f"still/{number}/0", "intensities", "energy"),
    )
    found = [movie.parts.load(name, "poses", "spoilt", "energy") for name in runs]
    poses, artefact = np.zeros((len(movie.frames), 6)), np.zeros(len(movie.frames), bool)
    poses[seen], artefact[seen], energy = (np.concatenate([each[key] for each in found]) for key in found[0])
    span = slice(int(seen[0]), int(seen[-1]) + 1)
    own = {name: getattr(movie, name)[span] for name in ("frames", "times", "labels")}
    trimmed = replace(
        movie,
        measured=(movie.measured & ~artefact)[span],
        start=span.start,
        length=span.stop - span.start,
        **own,
    )
    return Subject(
        **vars(trimmed),
        artefact=artefact[span],
        poses=poses[span],
        number=number,
        intensities=tuple(still["intensities"].tolist()),
        followed=run,
        activity=float(np.sqrt(max((energy - still["energy"])[~artefact[seen]].mean(), 0))),
        space=movie.working,
        matrix=np.eye(4),
    )
