"""One isotropic movie for each subject, from stacks of thick slices (Woo et al., section 3.2)."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.cine.movies import evenly
from tonguearray.cine.stacks import Subject, match
from tonguearray.cine.superres import tasks
from tonguearray.errors import InputError
from tonguearray.grid import AXES
from tonguearray.schema import validate
from tonguearray.store import Stage, fingerprint, provenance, staging
from tonguearray.store.identity import digest
from tonguearray.store.layout import plan
from tonguearray.store.parts import Parts
from tonguearray.tasks import blocks_of, together

CALIBRATION_FRAMES = 8
_RUN = 13  # frames whose thumbnails one task makes
_MOVIE = ("subject", "frame", *AXES)


class Timing(NamedTuple):
    """For each ``(stack, frame)``: the stack's own frame to use, and whether it needs a warp of its own."""

    matched: np.ndarray
    differs: np.ndarray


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
    datasets = _checked(stacks, spacing, frames)
    correction = {"correct": correct, "keep_first": keep_first}
    settings = {"spacing": spacing, "frames": frames} | correction
    with staging(url, overwrite=overwrite) as stage:
        subjects = match(datasets, spacing, frames)
        attrs = {"kind": "cine"} | provenance(settings, _fingerprint(datasets))
        stage.resume(attrs)
        images = [blocks_of(dataset.image, subject=1, frame=1) for dataset in datasets]
        jobs = {
            tasks.part(number): _calibration(one, images, correction) for number, one in enumerate(subjects)
        }
        stage.run("Matching the stacks", jobs)
        timings = _timings(stage, subjects, images, correct)
        cine = _tables(datasets, subjects, stage.parts, timings)
        cine["image"] = _lazy(cine, subjects, np.float32, partial(_volumes, stage.parts, images, timings))
        if any("mask" in dataset for dataset in datasets):
            _add_masks(cine, datasets, subjects, stage.parts, timings)
        return stage.seal(cine.assign_attrs(attrs))


def _checked(stacks: Any, spacing: float | None, frames: int | None) -> list[xr.Dataset]:
    if isinstance(stacks, xr.Dataset):
        stacks = [stacks]
    datasets = [validate(one, "cine") for one in (stacks.values() if isinstance(stacks, Mapping) else stacks)]
    if len(datasets) < 2:
        raise InputError("Reconstruction needs two or more stacks. Give a cine store for each orientation.")
    for name, value in {"spacing": spacing, "frames": frames}.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} must be above 0, but is {value}.")
    return datasets


def _fingerprint(datasets: Sequence[xr.Dataset]) -> str:
    prints = [fingerprint(dataset) for dataset in datasets]
    if len(set(prints)) < len(prints):
        raise InputError("The same stack was given twice. Give one store for each orientation.")
    return digest(prints)


def _inputs(subject: Subject, images: Sequence[np.ndarray], frames: Iterable[int]) -> list[list[Any]]:
    return [[images[m.dataset][m.row, m.frames[frame]] for m in subject.members] for frame in frames]


def _calibration(subject: Subject, images: Sequence[np.ndarray], correction: dict[str, bool]) -> Any:
    inputs = _inputs(subject, images, evenly(subject.length, CALIBRATION_FRAMES))
    return dask.delayed(partial(tasks.calibrate, subject, correction))(together(inputs))


def _timings(
    stage: Stage, subjects: list[Subject], images: Sequence[np.ndarray], correct: bool
) -> list[Timing]:
    """Find which of each stack's frames go together, unless the headers are to be trusted."""
    if not correct:
        in_step = (np.indices((len(subject.members), subject.length))[1] for subject in subjects)
        return [Timing(frames, np.zeros(frames.shape, bool)) for frames in in_step]
    jobs = {}
    for number, subject in enumerate(subjects):
        shrink, frames = (
            dask.delayed(partial(tasks.thumbnails, stage.parts, number, subject)),
            range(subject.length),
        )
        runs = [shrink(together(_inputs(subject, images, frames[n : n + _RUN]))) for n in frames[::_RUN]]
        jobs[f"timing/{number}"] = dask.delayed(tasks.timing)(together(runs))
    stage.run("Aligning the repetitions", jobs)
    return [Timing(**stage.parts.load(name)) for name in jobs]


def _volumes(
    parts: Parts,
    images: Sequence[np.ndarray],
    timings: list[Timing],
    number: int,
    subject: Subject,
    run: range,
) -> tuple:
    matched, differs = (values[:, run] for values in timings[number])
    inputs = [
        [images[m.dataset][m.row, m.frames[own]] for m, own in zip(subject.members, frames, strict=True)]
        for frames in matched.T
    ]
    return partial(tasks.volumes, parts, number, subject, differs), inputs


def _add_masks(
    cine: xr.Dataset,
    datasets: Sequence[xr.Dataset],
    subjects: list[Subject],
    parts: Parts,
    timings: list[Timing],
) -> None:
    """Give each frame the mask of the first stack in which it is traced."""
    masks = {
        n: blocks_of(dataset.mask, subject=1, frame=1)
        for n, dataset in enumerate(datasets)
        if "mask" in dataset
    }
    traced = {n: datasets[n].has_mask.values for n in masks}
    source, own = np.full((2, *cine.time.shape), -1)
    for n, subject in enumerate(subjects):
        for s, member in reversed(list(enumerate(subject.members))):
            if member.dataset in masks:
                given = np.flatnonzero(traced[member.dataset][member.row, member.frames])
                # A traced frame that the alignment skips goes to the nearest one, so that it is not lost.
                frames = np.abs(timings[n].matched[s] - given[:, None]).argmin(axis=1)
                source[n, frames], own[n, frames] = s, member.frames[given]

    def job(number: int, subject: Subject, run: range) -> tuple:
        inputs = [
            (s, masks[(m := subject.members[s]).dataset][m.row, frame]) if s >= 0 else None
            for s, frame in zip(source[number, run].tolist(), own[number, run], strict=True)
        ]
        return partial(tasks.masks, parts, number, subject), inputs

    cine["mask"] = _lazy(cine, subjects, np.uint8, job)
    cine["has_mask"] = ("subject", "frame"), source >= 0


def _lazy(cine: xr.Dataset, subjects: list[Subject], dtype: type, job: Callable[..., tuple]) -> xr.Variable:
    """Return a lazy movie whose blocks are the store's files, so that a rerun skips the finished ones."""
    shape = tuple(cine.sizes[dim] for dim in _MOVIE)
    step = plan(_MOVIE, shape, np.dtype(dtype)).shard[1]
    rows = []
    for number, subject in enumerate(subjects):
        blocks = []
        for start in range(0, shape[1], step):
            size = (min(step, shape[1] - start), *shape[2:])
            function, inputs = job(number, subject, range(start, min(start + step, subject.length)))
            blocks.append(
                da.from_delayed(dask.delayed(partial(function, size))(together(inputs)), size, dtype)
            )
        rows.append(da.concatenate(blocks))
    return xr.Variable(_MOVIE, da.stack(rows))


def _tables(
    datasets: Sequence[xr.Dataset], subjects: list[Subject], parts: Parts, timings: list[Timing]
) -> xr.Dataset:
    """Return the result without its images and masks."""
    grids = [tasks.without_margin(subject.grid) for subject in subjects]
    time = np.full((len(subjects), max(subject.length for subject in subjects)), np.nan)
    found = {name: np.full((len(subjects), len(datasets)), np.nan) for name in ("distortion", "noise", "lag")}
    times = [dataset.time.values for dataset in datasets]
    for number, subject in enumerate(subjects):
        first = subject.members[0]
        time[number, : subject.length] = times[first.dataset][first.row, first.frames]
        lag = np.mean(timings[number].matched - np.arange(subject.length), axis=1)
        for name, values in (parts.load(tasks.part(number), "distortion", "noise") | {"lag": lag}).items():
            found[name][number, [member.dataset for member in subject.members]] = values
    extent = np.array([grid.shape for grid in grids], np.int64)
    cine = xr.Dataset(
        {
            "affine": (("subject", "row", "column"), np.stack([grid.affine for grid in grids])),
            "extent": (("subject", "axis"), extent),
            "length": ("subject", np.array([subject.length for subject in subjects], np.int64)),
            "slice_thickness": ("subject", [grid.spacing[0] for grid in grids]),
        }
        | {f"stack_{name}": (("subject", "stack"), values) for name, values in found.items()},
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
        rows = {m.row: subject.name for subject in subjects for m in subject.members if m.dataset == number}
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
