"""The first stage: following each subject's own motion, and averaging its frames without that motion."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from numpy import float32

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.probes import probed
from tonguearray.atlas.core.subject import Subject, model_of
from tonguearray.cine.mask_check import check_mask
from tonguearray.cine.motion.speaker import learn, sample_size, scaled
from tonguearray.cine.movies import Movie, movies_of
from tonguearray.cine.packing import Arrays, packed
from tonguearray.errors import InputError
from tonguearray.registration.averages import mean_of
from tonguearray.registration.pair import check_contrast
from tonguearray.registration.pyramid import intensity_range, runs_of
from tonguearray.store.stage import Stage


def follow_subjects(
    stage: Stage, cine: xr.Dataset, reference: str | int, *, norm: float | None = None
) -> list[Subject]:
    """Return each movie with its own motion, and with the ``reference`` image that `build` names.

    Noise shrinks both the region that is seen to move and the fields within it. So new speakers are free
    to move everywhere, and are smoothed as for the ``norm``: an atlas's noise variance, or NaN if unknown.
    """
    movies = [_trimmed(movie, reference) for movie in movies_of(cine, stage)]
    learning, stills, sizes = {}, {}, []
    following: dict[str, partial] = {}
    for n, movie in enumerate(movies):
        runs = runs_of(len(movie.frames), per_block(movie.grid.shape))
        own = {f"motion/{n}/{k}": run for k, run in enumerate(runs) if movie.measured[run].any()}
        learning[f"speaker/{n}"] = partial(_learn, movie, norm)
        following |= {name: partial(_follow, movie.during(run), n) for name, run in own.items()}
        stills[f"still/{n}/0"] = partial(_stills, movie, n, list(own), reference)
        sizes.append(runs[0].stop)
    stage.run("Learning the speakers", learning)
    stage.run("Following their motion", following)
    found = stage.run("", stills, keep=["intensities", "variance", "artefact", "poses", "activity"])
    return [
        Subject(
            **vars(movie) | own | {"measured": movie.measured & ~own["artefact"]},
            number=n,
            followed=sizes[n],
            space=Space(movie.grid),
            matrix=np.eye(4),
        )
        for n, (movie, own) in enumerate(zip(movies, found, strict=True))
    ]


def _trimmed(movie: Movie, reference: str | int) -> Movie:
    """Return a movie from its first measured frame to its last, or refuse it if it has no reference image."""
    seen = np.flatnonzero(movie.measured)
    if not seen.size:
        raise InputError(
            f"Subject {movie.name} is constant or NaN in every frame. Check its file and the selection, or "
            "leave it out."
        )
    if not isinstance(reference, str) and reference not in movie.frames[seen]:
        raise InputError(
            f'Subject {movie.name} has no frame {reference}. Choose another reference, or "mean".'
        )
    return movie.during(slice(int(seen[0]), int(seen[-1]) + 1))


def _learn(movie: Movie, norm: float | None) -> Arrays:
    if movie.traced.size:
        middle = movie.traced[[len(movie.traced) // 2]]
        image, mask = (movie.read(middle, name)[0] for name in ("image", "mask"))
        check_mask(image, mask, movie.grid, f"subject {movie.name}")
    frames = movie.stack(movie.spread(sample_size(movie.grid)))
    intensities, model = scaled(frames), learn(frames, everywhere=norm is not None)
    model = model if norm is None or np.isnan(norm) else replace(model, variance=norm)
    return packed(model) | {"intensities": intensities}


def _follow(run: Movie, number: int) -> Arrays:
    """Return what `SpeakerModel.follow` finds in the measured frames, but with "steps" for every frame."""
    (model, intensities), frames = model_of(run, number), run.stack(np.flatnonzero(run.measured))
    probes = probed(frames, run.grid)
    scaled(frames, intensities)
    found = model.follow(frames, run.times[run.measured])
    steps = _in_every_frame(run, found.steps, 0)
    return vars(found) | {"steps": steps, "energy": model.energy_of(found.steps), "probes": probes}


def _stills(movie: Movie, number: int, runs: list[str], reference: str | int) -> Arrays:
    """Return a subject's sharp mean and reference image, the motion that noise gives, and its tables."""
    model, intensities = model_of(movie, number)
    dark, bright = intensities.astype(float32)
    sums = sum(movie.parts.load(name, "sums")["sums"] for name in runs)
    image = mean = dark + (bright - dark) * mean_of(np.asarray(sums))
    if reference != "mean":
        image = movie.stack(
            [0] if reference == "first" else np.flatnonzero(movie.frames == reference)
        ).values[0]
    check_contrast(image, f"The reference image of subject {movie.name}")
    found = (movie.parts.load(name, "poses", "spoilt", "probes", "energy").values() for name in runs)
    poses, spoilt, probes, energy = map(np.concatenate, zip(*found, strict=True))
    noise = model.noise_steps()
    return {
        "image": np.stack([mean, image]),
        "intensities": np.array(intensity_range(image)),
        "variance": np.array(model.variance),
        "noise": noise,
        "activity": np.sqrt(max(energy[~spoilt].mean() - model.energy_of(noise).mean(), 0)),
        "poses": _in_every_frame(movie, poses, 0),
        "artefact": _in_every_frame(movie, spoilt, 0),
        "probes": _in_every_frame(movie, probes, np.nan),
    }


def _in_every_frame(movie: Movie, measured: np.ndarray, blank: float) -> np.ndarray:
    values = np.full((len(movie.measured), *measured.shape[1:]), blank, measured.dtype)
    values[movie.measured] = measured
    return values
