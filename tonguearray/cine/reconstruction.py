"""One isotropic movie for each subject, from stacks of thick slices (Woo et al., section 3.2)."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from tonguearray.blocks import assembled, padded, spans
from tonguearray.cine.movies import movies_of
from tonguearray.cine.stacks import fingerprint_of, stores_of
from tonguearray.cine.superres import tasks
from tonguearray.cine.superres.subjects import Subject, match
from tonguearray.errors import InputError
from tonguearray.grid import AXES
from tonguearray.store import provenance, staging
from tonguearray.tasks import task

_MOVIE = ("subject", "frame", *AXES)

Found = dict[str, np.ndarray]  # of one subject: each stack's "distortion", "noise", "matched" and "differs"


def reconstruct(
    stacks: Iterable[xr.Dataset] | Mapping[str, xr.Dataset],
    url: str | os.PathLike,
    *,
    spacing: float | None = None,
    frames: int | None = None,
    correct: bool = True,
    keep_first: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Combine stacks of thick slices into an isotropic volume for every subject and frame.

    Gains, distortion and noise are found once for each subject. Each stack is a separate repetition of the
    utterance, so the others are aligned in time to the first, and warped frame by frame where they differ.
    Each frame is then the sharp-edged volume that best explains the slices (Woo et al., section 3.2).

    Parameters
    ----------
    stacks
        Two or more ``cine`` datasets, one for each orientation, of equally many frames. They may be
        oblique and cover different regions. The first gives the axes, the intensity scale and the times.
    url
        Where to write the store. After an interruption, the same call does only the rest.
    spacing
        Of the result, in mm. By default that of the finest pixels.
    frames
        Use only this many frames from the start, as when the stacks differ in length.
    correct
        False trusts the headers, and corrects no distortion, movement or timing between stacks.
    keep_first
        Keep the first stack's geometry. By default the result follows the stack that shows no distortion
        of its own or, if all show some, their mean.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``cine`` store, opened: ``image(subject, frame, z, y, x)``, NaN where no stack reaches, with the
        masks, events and covariates, and each stack's ``stack_distortion``, ``stack_lag`` and
        ``stack_noise``.

    Examples
    --------
    >>> stacks = ta.phantom.stacks(ta.phantom.speakers(1, frames=1, shape=(20, 20, 14)))
    >>> ta.cine.reconstruct(stacks, "volumes.zarr", correct=False).image.dims
    ('subject', 'frame', 'z', 'y', 'x')
    """
    datasets = stores_of(stacks)
    _check(datasets, spacing, frames)
    correction = {"correct": correct, "keep_first": keep_first}
    settings = {"spacing": spacing, "frames": frames} | correction
    with staging(url, overwrite=overwrite) as stage:
        subjects = match(datasets, spacing, frames)
        attrs = {"kind": "cine"} | provenance(settings, fingerprint_of(datasets))
        stage.resume(attrs)
        movies = [movies_of(dataset, stage, f"stack{n}") for n, dataset in enumerate(datasets)]
        subjects = [replace(one, movies=[movies[s.store][s.row] for s in one.scans]) for one in subjects]
        jobs = {f"views/{n}": task(tasks.calibrate, one, **correction) for n, one in enumerate(subjects)}
        found = stage.run("Matching the stacks", jobs, keep=("distortion", "noise"))
        calibrated = [(stage.parts, part, one) for part, one in zip(jobs, subjects, strict=True)]
        timings = list(map(_in_step, subjects))
        if correct:
            jobs = {f"timing/{n}": task(tasks.timing, *one) for n, one in enumerate(calibrated)}
            timings = stage.run("Aligning the repetitions", jobs, keep=("matched", "differs"))
        found = [own | timing for own, timing in zip(found, timings, strict=True)]
        cine = _tables(datasets, subjects, found)
        return stage.seal(cine.assign(_movies(cine, datasets, calibrated, found)).assign_attrs(attrs))


def _check(datasets: Sequence[xr.Dataset], spacing: float | None, frames: int | None) -> None:
    if len(datasets) < 2:
        raise InputError("Reconstruction needs two or more stacks. Give a cine store for each orientation.")
    for name, value in {"spacing": spacing, "frames": frames}.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} must be above 0, but is {value}.")


def _in_step(subject: Subject) -> Found:
    frames = np.indices((len(subject.scans), subject.length))[1]
    return {"matched": frames, "differs": np.zeros(frames.shape, bool)}


def _movies(
    cine: xr.Dataset, datasets: Sequence[xr.Dataset], calibrated: list[tuple], found: list[Found]
) -> dict:
    """Return the lazy images, and the masks if any stack has them."""
    shape = tuple(cine.sizes[dim] for dim in _MOVIE)
    runs = spans(cine.length.values, np.broadcast_to(np.float32(0), shape))
    images = {
        run: task(
            tasks.volumes,
            *calibrated[run.subject],
            *(found[run.subject][key][:, run.frames] for key in ("matched", "differs")),
        )
        for run in runs
    }
    result = {"image": (_MOVIE, assembled(shape, np.float32, images))}
    if not any("mask" in dataset for dataset in datasets):
        return result
    sources = [
        _mask_sources(datasets, one[-1], own["matched"]) for one, own in zip(calibrated, found, strict=True)
    ]
    masks = {
        run: task(tasks.masks, *calibrated[run.subject], sources[run.subject][run.frames]) for run in runs
    }
    has_mask = padded([own[:, 0] >= 0 for own in sources])
    return result | {"mask": (_MOVIE, assembled(shape, np.uint8, masks)), "has_mask": (_MOVIE[:2], has_mask)}


def _mask_sources(datasets: Sequence[xr.Dataset], subject: Subject, matched: np.ndarray) -> np.ndarray:
    """Return for each frame the first stack in which it is traced, or -1, and its position in that stack."""
    sources = np.full((subject.length, 2), -1)
    for s, scan in reversed(list(enumerate(subject.scans))):
        if "mask" in datasets[scan.store]:
            given = np.flatnonzero(datasets[scan.store].has_mask.values[scan.row, scan.frames])
            # A traced frame that the alignment skips goes to the nearest one, so that it is not lost.
            frames = np.abs(matched[s] - given[:, None]).argmin(axis=1)
            sources[frames, 0], sources[frames, 1] = s, scan.frames[given]
    return sources


def _tables(datasets: Sequence[xr.Dataset], subjects: list[Subject], found: list[Found]) -> xr.Dataset:
    """Return the result without its images and masks."""
    grids, times = [tasks.without_margin(one.grid) for one in subjects], [one.time.values for one in datasets]
    time = padded(
        [times[first.store][first.row, first.frames] for first in (one.scans[0] for one in subjects)]
    )
    figures = {
        name: np.full((len(subjects), len(datasets)), np.nan) for name in ("distortion", "noise", "lag")
    }
    for number, (subject, own) in enumerate(zip(subjects, found, strict=True)):
        lag = np.mean(own["matched"] - np.arange(subject.length), axis=1)
        for name, values in figures.items():
            values[number, [scan.store for scan in subject.scans]] = (own | {"lag": lag})[name]
    extent = np.array([grid.shape for grid in grids], np.int64)
    cine = xr.Dataset(
        {
            "affine": (("subject", "row", "column"), np.stack([grid.affine for grid in grids])),
            "extent": (("subject", "axis"), extent),
            "length": ("subject", np.array([subject.length for subject in subjects], np.int64)),
            "slice_thickness": ("subject", [grid.spacing[0] for grid in grids]),
        }
        | {f"stack_{name}": (("subject", "stack"), values) for name, values in figures.items()},
        coords={"subject": np.array([subject.name for subject in subjects], object)}
        | {"frame": np.arange(time.shape[1]), "time": (("subject", "frame"), time)}
        | {axis: np.arange(size) for axis, size in zip(AXES, extent.max(axis=0), strict=True)},
    )
    return cine.merge(_covariates_and_events(datasets, subjects))


def _covariates_and_events(datasets: Sequence[xr.Dataset], subjects: list[Subject]) -> xr.Dataset:
    """Merge the subjects' covariates and events. Each value comes from the first dataset that has it."""
    names, merged = [subject.name for subject in subjects], xr.Dataset()
    covariates, events = set(), []
    for number, dataset in enumerate(datasets):
        rows = {m.row: subject.name for subject in subjects for m in subject.scans if m.store == number}
        own = [name for name in dataset.coords if dataset[name].dims == ("subject",) and name != "subject"]
        table = dataset.reset_coords()[
            ["subject", *own] + ["event_time"] * ("event_time" in dataset)
        ].compute()
        table = table.isel(subject=list(rows)).assign_coords(subject=np.array([*rows.values()], object))
        merged = merged.combine_first(table)
        covariates.update(own)
        events += list(table.coords.get("event", xr.DataArray([])).values)
    order = {"subject": names} | ({"event": list(dict.fromkeys(events))} if events else {})
    return merged.sel(order).set_coords(covariates)
