"""Masks for every frame, from the few that are traced."""

import os
from collections.abc import Sequence
from functools import partial

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from tonguearray.cine.fusion import Voter, bounding_box, fuse
from tonguearray.cine.movies import Movie, between_frames, between_speakers, prepared, survey
from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.registration.pair import check_alike, check_grid
from tonguearray.registration.pyramid import Image, finest_side, working_order
from tonguearray.schema import validate
from tonguearray.store import Parts, fingerprint, provenance, staging
from tonguearray.tasks import together

Frame = tuple[np.ndarray, np.ndarray]  # an image and its mask

_MOST_DONORS = 5
_LEAST_MARGIN = 12  # voxels around the traced region that are registered with it


def segment(cine: xr.Dataset, url: str | os.PathLike, *, overwrite: bool = False) -> xr.Dataset:
    """Give every frame a mask, from one traced frame a subject or from one traced subject.

    Each frame is registered to the nearest traced frame before it and after it, and their labels vote. A
    subject with no traced frame first gets one from up to five subjects that have some.

    Parameters
    ----------
    cine
        A ``cine`` dataset, or any selection of one, with at least one traced frame. Any labels may be used.
    url
        Where to write the store. After an interruption, the same call does only the rest.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``cine`` store, opened, with a ``mask`` in every frame that has an image. Frames that had a mask
        keep it exactly, and are marked in ``traced(subject, frame)``.
    """
    cine = validate(cine, "cine")
    with staging(url, overwrite=overwrite) as stage:
        movies = _checked(survey(cine))
        attrs = provenance({}, fingerprint(cine))
        stage.resume(attrs)
        donors = sorted((movie for movie in movies if movie.traced.size), key=lambda movie: movie.name)
        untraced = {n: movie for n, movie in enumerate(movies) if not movie.traced.size}
        stage.run("Matching speakers", {f"seed/{n}": _seed(movie, donors) for n, movie in untraced.items()})
        tasks = {
            f"masks/{n}/{block}": _block(movie, block, dask.delayed(partial(_load_seed, stage.parts, n))())
            for n, movie in enumerate(movies)
            for block in range(len(movie.blocks))
        }
        stage.run("Segmenting", tasks)
        given = np.array([movie.labels.any(axis=1) for movie in movies])
        result = cine.assign(
            mask=(cine.mask.dims, _gathered(stage.parts, movies, cine.mask.shape[2:])),
            has_mask=(cine.has_mask.dims, given | [movie.measured for movie in movies]),
            traced=(cine.has_mask.dims, given & np.asarray(cine.get("traced", True))),
        )
        return stage.seal(result.assign_attrs(attrs))


def _checked(movies: list[Movie]) -> list[Movie]:
    for movie in movies:
        check_grid(movie.grid, f"Subject {movie.name}")
        if not movie.measured.any():
            raise InputError(f"Subject {movie.name} is constant or NaN in every frame. Leave it out.")
    if not all(movie.traced.size for movie in movies):
        check_alike({f"Subject {movie.name}": movie.grid for movie in movies})
    return movies


def _seed(movie: Movie, donors: Sequence[Movie]) -> Delayed:
    """A task that labels one frame of an untraced subject, from the donors' most fully traced frames."""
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


def _block(movie: Movie, block: int, seed: Delayed) -> Delayed:
    """A task that gives the masks of one run of frames."""
    positions = range(len(movie.measured))[block * movie.run :][: movie.run]
    plans = [_sources(movie, position) for position in positions]
    needed = sorted({source for plan in plans for source in plan or ()})
    frames = dask.delayed(dict)(together([(n, seed if n < 0 else movie.frame(n)) for n in needed]))
    return dask.delayed(partial(_propagate, movie.grid, plans))(movie.blocks[block], frames)


def _sources(movie: Movie, position: int) -> list[int] | None:
    """For each label, the nearest traced frame on either side; -1 is the seed. None keeps the mask."""
    if movie.labels[position].any():
        return None
    if not movie.measured[position]:
        return []
    traced, nearest = movie.traced, set()
    for has_label in movie.labels[traced].T[movie.labels.any(axis=0)]:
        nearest.update(traced[has_label & (traced < position)][-1:].tolist())
        nearest.update(traced[has_label & (traced > position)][:1].tolist())
    return sorted(nearest) or [-1]


def _propagate(
    grid: Grid, plans: list[list[int] | None], block: Frame, traced: dict[int, Frame]
) -> dict[str, np.ndarray]:
    masks = np.zeros_like(block[1])
    for mask, plan, image, given in zip(masks, plans, *block, strict=True):
        if plan is None:
            mask[:] = given
        elif plan:
            box, part = _surroundings(np.any([traced[source][1] for source in plan], axis=0), grid)
            target, voters = prepared(image[box], part), []
            for source in plan:
                moving, labels = (
                    prepared(traced[source][0][box], part),
                    Image.of(traced[source][1][box], part),
                )
                voters.append(Voter(moving, labels, None, between_frames(target, moving)))
            mask[box] = fuse(target, voters).transpose(np.argsort(working_order(part)))
    return {"masks": masks}


def _surroundings(inside: np.ndarray, grid: Grid) -> tuple[tuple[slice, ...], Grid]:
    """The box within which a traced region can move, and its grid. The rest need not be registered."""
    spacing = grid.spacing[::-1]
    longest = np.multiply(inside[bounding_box(inside, np.zeros(3, int))].shape, spacing).max()
    margin = max(0.3 * longest, _LEAST_MARGIN * finest_side(grid))
    box = bounding_box(inside, np.ceil(margin / spacing).astype(int))
    return box, Grid(inside[box].shape, grid.affine @ scaling(1, [along.start for along in box[::-1]]))


def _gathered(parts: Parts, movies: Sequence[Movie], shape: tuple[int, ...]) -> da.Array:
    """All masks, lazily, with their padding back."""
    frames, run = len(movies[0].measured), movies[0].run
    chunks = da.core.normalize_chunks((1, run, *shape), (len(movies), frames, *shape))
    block = partial(_padded, parts, [movie.box for movie in movies], shape)
    return da.map_blocks(block, chunks=chunks, dtype=np.uint8, meta=np.empty((0,) * 5, np.uint8))


def _padded(
    parts: Parts, boxes: list[tuple[slice, ...]], shape: tuple[int, ...], block_id: tuple[int, ...] = ()
) -> np.ndarray:
    masks = parts.load(f"masks/{block_id[0]}/{block_id[1]}")["masks"]
    padded = np.zeros((1, len(masks), *shape), np.uint8)
    padded[0][:, *boxes[block_id[0]]] = masks
    return padded
