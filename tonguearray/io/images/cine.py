"""A cohort's image files as one lazy ``cine`` dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import dask.array as da
import dask.config
import dask.system
import numpy as np
import xarray as xr

from tonguearray.blocks import Span, assembled, padded, spans
from tonguearray.errors import InputError
from tonguearray.grid import AXES
from tonguearray.io.file_names import Paths, as_paths, composed, expand
from tonguearray.io.images.events import read_events
from tonguearray.io.images.masks import Mask, open_mask
from tonguearray.io.images.movie import MovieFile, lossless
from tonguearray.io.images.sources import Subject, discover, read_cohort
from tonguearray.io.images.speech import find_speech, speech_of
from tonguearray.io.options import Options, takes_options
from tonguearray.io.speech.recording import SPEECH_SUFFIXES, Speech, speech_variables
from tonguearray.io.speech.stimuli import join
from tonguearray.io.tables import TABLES
from tonguearray.suffixes import has_suffix
from tonguearray.tasks import compute, task

_DECODED_BYTES = 2**28  # that threads may hold together; a larger subject is alone in memory


@takes_options("cine")
def read_cine(paths: Paths, **options: Any) -> xr.Dataset:
    """Read a cohort's movies lazily, from NIfTI, NRRD, MetaImage, DICOM or video.

    Parameters
    ----------
    paths
        A cohort table (``subject,image[,mask,...]``, with paths relative to it), or files and folders.
        A table's further columns become coordinates on ``subject``, except those named as an option
        below, which set it for their row.
    **options

    Returns
    -------
    xarray.Dataset
        Of kind ``cine``: ``image(subject, frame, z, y, x)`` with each subject on its own grid, turned to lie
        nearest to LPS but never resampled, and padded with NaN. ``attrs["assumed"]`` lists what the files
        left open.

    Examples
    --------
    >>> one = ta.phantom.cohort(1, frames=2, shape=(16, 16, 12)).isel(subject=0)
    >>> ta.io.write_volume(one.image.assign_attrs(affine=one.affine.values), "ann.nii")
    >>> ta.io.read_cine("ann.nii", frame_rate=25).time.values.tolist()
    [[0.0, 0.04]]
    """
    return open_cohort(paths, Options(**options))[0]


def open_cohort(paths: Paths, options: Options) -> tuple[xr.Dataset, list[MovieFile]]:
    """Return the dataset of `read_cine`, and the files behind it: each subject's movie, then the masks."""
    found = [match for path in as_paths(paths) for match in expand(path)]
    spoken = [path for path in found if has_suffix(path, SPEECH_SUFFIXES) and path.is_file()]
    subjects, covariates = _find([path for path in found if path not in spoken], options)
    for one in subjects:  # a worker may start in another folder
        one.image, one.mask = [*map(Path.absolute, one.image)], [*map(Path.absolute, one.mask)]
    movies = _in_order([partial(getattr, one, "movie") for one in subjects], "Opening the movies")
    for one, movie in zip(subjects, movies, strict=True):
        one.movie = movie  # a worker opened its own copy
    _name(subjects, options.subject)
    files = find_speech(subjects, spoken)
    with few_threads([one.movie for one in subjects if one.mask]):
        jobs = [partial(_mask_and_speech, one, files[one.name]) for one in subjects]
        masks, speech = zip(*_in_order(jobs, "Reading masks and labels"), strict=True)
    cine = cine_dataset([one.name for one in subjects], movies, masks)
    cine = cine.assign(speech_variables([{"": one} for one in speech]))
    cine = cine.assign_coords({key: ("subject", cells) for key, cells in covariates.items()})
    if options.tier and "tier" not in covariates:
        cine = cine.assign_coords(tier=("subject", np.full(len(movies), options.tier, object)))
    opened = movies + [mask[0] for mask in masks if mask]
    assumed = [note for movie in opened for note in movie.assumed]
    assumed += [note for one in speech for note in one.notes]
    if any(one.options.events for one in subjects):
        cine["event_time"] = read_events(subjects, assumed)
    cine.attrs = {"kind": "cine", "assumed": list(dict.fromkeys(assumed))}
    if options.stimuli is not None:  # a subject is one recording, so a table may know it by either word
        alias = {} if "recording" in cine.coords else {"recording": ("subject", cine["subject"].values)}
        cine = join(cine.assign_coords(alias), options.stimuli, on=options.stimuli_on).drop_vars(list(alias))
    return cine, opened


def few_threads(movies: list[MovieFile]) -> dask.config.set:
    """Return a context with only as many threads as can each hold one of these movies."""
    largest = max((m.length * int(m.grid.size.prod()) * m.dtype.itemsize for m in movies), default=1)
    available = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    return dask.config.set(num_workers=max(1, min(available, _DECODED_BYTES // largest)))


def _mask_and_speech(one: Subject, files: list[Path]) -> tuple[Mask | None, Speech]:
    return open_mask(one) if one.mask else None, speech_of(one, files)


def _in_order(jobs: list[partial], label: str) -> list[Any]:
    """Run a task for each subject. Of several refusals, the first is raised, whatever the workers."""
    results = compute([task(_result_or_refusal, job) for job in jobs], label=label)
    if refusals := [result for result in results if isinstance(result, InputError)]:
        raise refusals[0]
    return results


def _result_or_refusal(job: partial) -> Any:
    try:
        return job()
    except InputError as error:
        return error


def _find(found: list[Path], options: Options) -> tuple[list[Subject], dict[str, np.ndarray]]:
    if not found:
        raise InputError("No images were given. Name a cohort table, or image files or folders.")
    if len(found) == 1 and (found[0] / "cohort.csv").is_file():
        found = [found[0] / "cohort.csv"]
    tables = [path for path in found if path.is_file() and has_suffix(path, TABLES)]
    if tables and len(found) > 1:
        raise InputError(
            f"{tables[0]} is a cohort table, which lists the images. Give it alone, or not at all."
        )
    if tables:
        return read_cohort(tables[0], options)
    return [replace(source, options=options) for source in discover(found)], {}


def _name(subjects: list[Subject], name: str | None) -> None:
    """Give the subjects that have none a code, or the only one the name that the user chose."""
    if name is not None and len(subjects) > 1:
        raise InputError(f"One name was given for {len(subjects)} subjects. Name them in a cohort table.")
    owners: dict[str, Subject] = {}
    for one in subjects:
        codes = (f"{one.movie.code}-{turn}" if turn > 1 else one.movie.code for turn in count(1))
        one.name = composed(name or one.name) or next(code for code in codes if code not in owners)
        if (other := owners.setdefault(one.name, one)) is not one:
            raise InputError(
                f"{other.movie.source} and {one.movie.source} give a duplicate subject, {one.name!r}. Leave "
                "one out, or name them in a cohort table with the columns subject and image."
            )


def cine_dataset(names: list[str], movies: list[MovieFile], masks: Sequence[Mask | None]) -> xr.Dataset:
    """Stack the subjects' movies and masks lazily, padding each to the largest size."""
    sizes = np.array([(movie.length, *movie.grid.shape) for movie in movies], np.int64)
    shape = (len(movies), *sizes.max(axis=0).tolist())
    dtype = np.result_type(*{lossless(movie.dtype) for movie in movies})
    time = padded([movie.clock for movie in movies], dtype=np.float64)
    cine = xr.Dataset(
        {
            "image": (("subject", "frame", *AXES), stacked(movies, shape, dtype)),
            "affine": (("subject", "row", "column"), np.stack([movie.grid.affine for movie in movies])),
            "extent": (("subject", "axis"), sizes[:, 1:]),
            "length": ("subject", sizes[:, 0]),
            "slice_thickness": ("subject", np.array([movie.thickness for movie in movies], np.float64)),
        },
        coords={"subject": np.array(names, object), "time": (("subject", "frame"), time)}
        | {dim: np.arange(size) for dim, size in zip(("frame", *AXES), shape[1:], strict=True)},
    )
    if any(masks):
        traced = padded([mask[1] if mask else () for mask in masks], shape[1:2], bool)
        cine["mask"] = cine.image.dims, stacked([m and m[0] for m in masks], shape, np.uint8, traced)
        cine["has_mask"] = ("subject", "frame"), traced
    return cine


def stacked(movies: Iterable[MovieFile | None], shape: tuple, dtype: Any, shown: Any = None) -> da.Array:
    """Stack movies lazily, in blocks of one subject's frames. A compressed file is decoded only once.

    Masks need only the blocks in which some ``shown[subject, frame]`` is traced.
    """
    blocks: dict[Span, Any] = {}
    for row, movie in enumerate(movies):
        if movie and movie.seekable:
            for _, start, stop in spans([movie.length], np.broadcast_to(np.zeros((), dtype), shape)):
                if shown is None or shown[row, start:stop].any():
                    blocks[Span(row, start, stop)] = partial(movie.read, start, stop)
        elif movie:
            blocks[Span(row, 0, movie.length)] = partial(movie.read, 0, movie.length)
    return assembled(shape, dtype, blocks)
