"""Masks for every frame, from the few that are traced."""

import os
from collections.abc import Sequence
from functools import partial

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from tonguearray.cine.fusion import Voter, fuse
from tonguearray.cine.mask_check import check_mask
from tonguearray.cine.matching import between_speakers, prepared
from tonguearray.cine.movies import Frame, Movie, evenly, survey
from tonguearray.cine.tracking import Window, follow, study_scene
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.pair import check_alike, check_grid
from tonguearray.registration.pyramid import Image, working_order
from tonguearray.schema import validate
from tonguearray.store import Parts, fingerprint, provenance, staging
from tonguearray.tasks import compute, together

_MOST_DONORS = 5
_MOST_CHECKED = 12  # traced frames of a subject that are checked against their images
_SCENE_FRAMES, _SCENE_BYTES = (8, 200), 100 << 20  # how much of a movie stands for all of it
_SEED = -1  # the position that stands for the frame that other subjects labelled


def segment(cine: xr.Dataset, url: str | os.PathLike, *, overwrite: bool = False) -> xr.Dataset:
    """Give every frame a mask, from one traced frame a subject or from one traced subject.

    Registration carries the labels from the nearest traced frames. Their edges are then fitted to the frame's
    own edges between tissue and air, so that gaps open and close fully and still walls stay still. A subject
    with no traced frame first gets one from up to five subjects that have some.

    Parameters
    ----------
    cine
        A ``cine`` dataset, or any selection of one, with at least one traced frame. Any labels may be used.
        A mask that does not lie on its image is refused.
    url
        Where to write the store. After an interruption, the same call does only the rest.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``cine`` store, opened, with a ``mask`` in every frame that has an image. ``tissue`` places the
        edges below the voxel: it is the share of each voxel that the labels cover, from 0 to 255. Traced
        frames keep their masks exactly, and are marked in ``traced(subject, frame)``.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=3, shape=(48, 48, 1)).load()
    >>> cine.has_mask[:, 1:] = False
    >>> ta.cine.segment(cine, "masks.zarr").has_mask.values
    array([[ True,  True,  True]])
    """
    cine = validate(cine, "cine")
    with staging(url, overwrite=overwrite) as stage:
        movies = survey(cine)
        given = np.array([movie.labels.any(axis=1) for movie in movies])
        traced = given & np.asarray(cine.get("traced", True))
        _check(movies, traced, cine.frame.values)
        attrs = provenance({}, fingerprint(cine))
        stage.resume(attrs)
        parts = stage.parts
        donors = sorted((movie for movie in movies if movie.traced.size), key=lambda movie: movie.name)
        untraced = {n: movie for n, movie in enumerate(movies) if not movie.traced.size}
        stage.run("Matching speakers", {f"seed/{n}": _seed(movie, donors) for n, movie in untraced.items()})
        seeds = [dask.delayed(partial(_load_seed, parts, n))() for n in range(len(movies))]
        stage.run("Finding air and tissue", {f"scene/{n}": _scene(m, seeds[n]) for n, m in enumerate(movies)})
        tasks = {}
        for n, movie in enumerate(movies):
            # Masks that nobody traced, in a movie that is not finished, were carried from elsewhere.
            guessed = not traced[n].any() and (movie.measured & ~given[n]).any()
            scene = dask.delayed(partial(parts.load, f"scene/{n}"))()
            for block in range(len(movie.blocks)):
                tasks[f"masks/{n}/{block}"] = _block(movie, block, guessed, seeds[n], scene)
        stage.run("Segmenting", tasks)
        gathered = partial(_gathered, parts, movies, cine.mask.shape)
        result = cine.assign(
            mask=(cine.mask.dims, gathered("mask")),
            tissue=(cine.mask.dims, gathered("tissue")),
            has_mask=(cine.has_mask.dims, given | [movie.measured for movie in movies]),
            traced=(cine.has_mask.dims, traced),
        )
        return stage.seal(result.assign_attrs(attrs))


def _check(movies: list[Movie], traced: np.ndarray, numbers: np.ndarray) -> None:
    """Refuse movies that cannot be registered, and traced masks that do not lie on their images."""
    checks = []
    for movie, own in zip(movies, traced, strict=True):
        check_grid(movie.grid, f"Subject {movie.name}")
        if not movie.measured.any():
            raise InputError(f"Subject {movie.name} is constant or NaN in every frame. Leave it out.")
        given = np.flatnonzero(own & movie.measured)
        for position in given[evenly(len(given), _MOST_CHECKED)]:
            check = partial(_check_frame, movie.grid, f"subject {movie.name}, frame {numbers[position]},")
            checks.append(dask.delayed(check)(movie.frame(position)))
    if not all(movie.traced.size for movie in movies):
        check_alike({f"Subject {movie.name}": movie.grid for movie in movies})
    compute(checks)


def _check_frame(grid: Grid, name: str, frame: Frame) -> None:
    check_mask(*frame, grid, name)


def _seed(movie: Movie, donors: Sequence[Movie]) -> Delayed:
    """Return a task that labels one frame of an untraced subject, from other subjects' traced frames."""
    chosen = donors[:_MOST_DONORS]
    fullest = [d.frame(d.traced[d.labels[d.traced].sum(axis=1).argmax()]) for d in chosen]
    samples = [[each.frame(position) for position in each.sample] for each in (movie, *chosen)]
    job = partial(_from_donors, movie.name, [each.grid for each in (movie, *chosen)])
    return dask.delayed(job)(together(samples), together(fullest))


def _from_donors(
    name: str, grids: list[Grid], samples: list[list[Frame]], traced: list[Frame]
) -> dict[str, np.ndarray]:
    own, *others = ([prepared(image, grid) for image, _ in s] for s, grid in zip(samples, grids, strict=True))
    images = [prepared(image, grid) for (image, _), grid in zip(traced, grids[1:], strict=True)]
    masks = [Image.of(mask, grid) for (_, mask), grid in zip(traced, grids[1:], strict=True)]
    best, maps = between_speakers(own, list(zip(images, others, strict=True)))
    voters = [Voter(image, mask, *found) for image, mask, found in zip(images, masks, maps, strict=True)]
    mask = fuse(own[best], voters).transpose(np.argsort(working_order(grids[0])))
    if not mask.any():
        raise InputError(f"The traced region falls outside the images of subject {name}. Trace one of them.")
    return {"image": samples[0][best][0], "mask": mask}


def _load_seed(parts: Parts, subject: int) -> Frame:
    seed = parts.load(f"seed/{subject}")
    return seed["image"], seed["mask"]


def _scene(movie: Movie, seed: Delayed) -> Delayed:
    """Return a task that studies the surroundings of the traced regions, in frames from the whole movie."""
    traced = [movie.blocks[block] for block in np.unique(movie.traced // movie.run)] or [seed]
    window = dask.delayed(partial(_window, movie.grid))(
        together(list(map(dask.delayed(_ever_inside), traced)))
    )
    count = np.clip(_SCENE_BYTES // (4 * np.prod(movie.grid.shape)), *_SCENE_FRAMES)
    measured = np.flatnonzero(movie.measured)
    sample = measured[evenly(len(measured), int(count))]
    frames = [
        dask.delayed(partial(_cut, sample[sample // movie.run == block] % movie.run))(
            window, movie.blocks[block]
        )
        for block in np.unique(sample // movie.run)
    ]
    return dask.delayed(study_scene)(window, together(frames))


def _ever_inside(frames: Frame) -> np.ndarray:
    return frames[1].reshape(-1, *frames[1].shape[-3:]).max(axis=0) > 0


def _window(grid: Grid, insides: list[np.ndarray]) -> Window:
    return Window.around(np.any(insides, axis=0), grid)


def _cut(positions: np.ndarray, window: Window, block: Frame) -> np.ndarray:
    return window.of(block[0])[positions]


def _block(movie: Movie, block: int, guessed: bool, seed: Delayed, scene: Delayed) -> Delayed:
    """Return a task that gives the masks of one run of frames."""
    positions = range(len(movie.measured))[block * movie.run :][: movie.run]
    plans = [_sources(movie, position, guessed) for position in positions]
    needed = sorted({source for plan in plans for source in plan or ()})
    frames = dask.delayed(dict)(together([(n, seed if n == _SEED else movie.frame(n)) for n in needed]))
    return dask.delayed(partial(follow, movie.grid, plans, guessed))(movie.blocks[block], frames, scene)


def _sources(movie: Movie, position: int, guessed: bool) -> list[int] | None:
    """Return each label's nearest traced frame on either side, the nearest last. None keeps the mask."""
    if movie.labels[position].any():
        return [position] if guessed and movie.measured[position] else None
    if not movie.measured[position]:
        return []
    traced, nearest = movie.traced, set()
    for has_label in movie.labels[traced].T[movie.labels.any(axis=0)]:
        nearest.update(traced[has_label & (traced < position)][-1:].tolist())
        nearest.update(traced[has_label & (traced > position)][:1].tolist())
    return sorted(nearest, key=lambda source: (-abs(source - position), source)) or [_SEED]


def _gathered(parts: Parts, movies: Sequence[Movie], shape: tuple[int, ...], name: str) -> da.Array:
    """Return one variable of all subjects, lazily, with its padding back."""
    chunks = da.core.normalize_chunks((1, movies[0].run, *shape[2:]), shape)
    block = partial(_padded, parts, name, [movie.box for movie in movies], shape[2:])
    return da.map_blocks(block, chunks=chunks, dtype=np.uint8, meta=np.empty((0,) * 5, np.uint8))


def _padded(
    parts: Parts,
    name: str,
    boxes: list[tuple[slice, ...]],
    shape: tuple[int, ...],
    block_id: tuple[int, ...] = (),
) -> np.ndarray:
    values = parts.load(f"masks/{block_id[0]}/{block_id[1]}", name)[name]
    padded = np.zeros((1, len(values), *shape), np.uint8)
    padded[0][:, *boxes[block_id[0]]] = values
    return padded
