"""Write image files to a ``cine`` store, in a way that an interrupted run can resume."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.io.file_names import FilePath, Paths
from tonguearray.io.images.cine import few_threads, open_cohort, stacked
from tonguearray.io.images.movie import MovieFile
from tonguearray.io.options import Options, settings_of, takes_options
from tonguearray.store import fingerprint, provenance, staging
from tonguearray.store.identity import digest
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import compute, task

_RUN = 64  # frames of a decoded movie that are checked and read together
_LONG = 2**23  # voxels; a shorter movie is decoded and written by one task
_PRIVATE = ("subject", "series", "tier", "events", "textgrid", "stimuli", "audio")  # may name a person


@takes_options("cine")
def import_cine(
    paths: Paths, url: FilePath, *, overwrite: bool = False, **options: Any
) -> tuple[xr.Dataset, dict[str, str]]:
    """Write what `read_cine` reads to a store. After an interruption, the same call does only the rest.

    Parameters
    ----------
    paths
        As for `read_cine`.
    url
        The store to write: a folder, a ``.zip`` file or an ``s3://`` address.
    overwrite
        Replace an earlier cine store, once the new one is whole.
    **options

    Returns
    -------
    cine : xarray.Dataset
        The store, opened.
    sources : dict
        The file or folder of each subject. Paths may name people, so the store does not hold them.

    Examples
    --------
    >>> one = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12)).isel(subject=0)
    >>> ta.io.write_volume(one.image.assign_attrs(affine=one.affine.values), "ann.nii")
    >>> ta.io.import_cine("ann.nii", "cine.zarr")[1]
    {'ann': 'ann.nii'}
    """
    with staging(url, overwrite=overwrite, kind="cine") as stage:
        cine, movies = open_cohort(paths, Options(**options))
        with few_threads([movie for movie in movies if not movie.seekable]):
            contents = compute([task(movie.digest) for movie in movies], label="Checking the files")
            tables = fingerprint(cine.drop_vars(["image", "mask"], errors="ignore"))
            inputs = digest([contents, [movie.stored.affine for movie in movies], tables])
            settings = {k: v for k, v in settings_of(options).items() if k not in _PRIVATE or v is False}
            stage.resume({"inputs": inputs})
            images = _in_parts(movies[: cine.sizes["subject"]], stage)
            cine["image"] = cine["image"].copy(data=stacked(images, cine["image"].shape, cine["image"].dtype))
            stored = stage.seal(cine.assign_attrs(provenance(settings, inputs)))
    sources = [movie.source.removeprefix(f"{Path.cwd()}{os.sep}") for movie in movies]
    return stored, dict(zip(cine.subject.values, sources, strict=False))


def _in_parts(movies: list[MovieFile], stage: Stage) -> list[MovieFile]:
    """Decode each long movie that cannot be read from its middle, once, so that many tasks can write it."""
    tasks, result = {}, []
    for n, movie in enumerate(movies):
        if not movie.seekable and movie.length * movie.grid.size.prod() > _LONG:
            tasks[name := f"movie/{n}"] = partial(_decoded, movie)
            movie = replace(movie, stored=movie.grid, load=partial(_frames, stage.parts, name), seekable=True)
        result.append(movie)
    stage.run("Decoding long movies", tasks)
    return result


def _decoded(movie: MovieFile) -> dict[str, Any]:
    frames = movie.read(0, movie.length)
    return {str(start): frames[start : start + _RUN] for start in range(0, len(frames), _RUN)}


def _frames(parts: Parts, name: str, start: int, stop: int) -> np.ndarray:
    runs = [*map(str, range(start - start % _RUN, stop, _RUN))]
    found = parts.load(name, *runs)
    return np.concatenate([found[run] for run in runs])[start % _RUN :][: stop - start]
