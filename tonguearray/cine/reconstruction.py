"""One isotropic movie for each subject, from stacks of thick slices (Woo et al., section 3.2)."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from tonguearray.blocks import assembled, padded, spans
from tonguearray.cine.stacks import Scan, copied, fingerprint_of, layout, stores_of
from tonguearray.cine.superres import tasks
from tonguearray.cine.superres.subjects import grid_for, match
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid
from tonguearray.store import provenance, staging
from tonguearray.tasks import task

_MOVIE = ("subject", "frame", *AXES)
_FIGURES = "distortion", "noise", "lag"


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
    if len(datasets) < 2:
        raise InputError("Reconstruction needs two or more stacks. Give a cine store for each orientation.")
    for name, value in {"spacing": spacing, "frames": frames}.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} must be above 0, but is {value}.")
    settings = {"spacing": spacing, "frames": frames, "correct": correct, "keep_first": keep_first}
    with staging(url, overwrite=overwrite) as stage:
        subjects = match(datasets, frames)
        grids = [grid_for(name, scans, spacing) for name, scans in subjects.items()]
        attrs = {"kind": "cine"} | provenance(settings, fingerprint_of(datasets))
        stage.resume(attrs)
        scans = copied(stage, datasets, subjects.values())
        jobs = {
            f"views/{n}": task(tasks.calibrate, scans[n], name, grids[n], correct, keep_first)
            for n, name in enumerate(subjects)
        }
        found = stage.run("Matching the stacks", jobs, keep=(*_FIGURES, "sources"))
        cine = _tables(datasets, subjects, list(map(tasks.without_margin, grids)), found)
        cine["image"] = _lazy(cine, scans, tasks.volumes, np.float32)
        if any("mask" in dataset for dataset in datasets):
            cine["mask"] = _lazy(cine, scans, tasks.masks, np.uint8)
            cine["has_mask"] = _MOVIE[:2], padded([own["sources"][:, 0] >= 0 for own in found])
        return stage.seal(cine.assign_attrs(attrs))


def _lazy(cine: xr.Dataset, scans: list[list[Scan]], job: Callable, dtype: type) -> tuple:
    """Return the images or the masks, which ``job`` works out while they are written."""
    shape = tuple(cine.sizes[dim] for dim in _MOVIE)
    runs = spans(cine.length.values, np.broadcast_to(np.float32(0), shape))
    blocks = {run: task(job, scans[run.subject], f"views/{run.subject}", run.frames) for run in runs}
    return _MOVIE, assembled(shape, dtype, blocks)


def _tables(
    datasets: Sequence[xr.Dataset], subjects: dict[str, list[Scan]], grids: list[Grid], found: list[dict]
) -> xr.Dataset:
    """Return the result without its images and masks."""
    times = [dataset.time.values for dataset in datasets]
    time = padded([times[first.store][first.row, first.frames] for first, *_ in subjects.values()])
    cine = layout(subjects, grids).assign_coords(frame=np.arange(time.shape[1]), time=(_MOVIE[:2], time))
    cine["slice_thickness"] = "subject", [grid.spacing[0] for grid in grids]
    for name in _FIGURES:
        values = np.full((len(subjects), len(datasets)), np.nan)
        for row, scans, own in zip(values, subjects.values(), found, strict=True):
            row[[scan.store for scan in scans]] = own[name]
        cine[f"stack_{name}"] = ("subject", "stack"), values
    return cine.merge(_covariates_and_events(datasets, subjects))


def _covariates_and_events(datasets: Sequence[xr.Dataset], subjects: dict[str, list[Scan]]) -> xr.Dataset:
    """Merge the subjects' covariates and events. Each value comes from the first dataset that has it."""
    merged, covariates, events = xr.Dataset(), set(), []
    for number, dataset in enumerate(datasets):
        rows = {scan.row: name for name, scans in subjects.items() for scan in scans if scan.store == number}
        own = [name for name in dataset.coords if dataset[name].dims == ("subject",) and name != "subject"]
        table = dataset.reset_coords()[["subject", *own, *({"event_time"} & {*dataset})]].compute()
        table = table.isel(subject=list(rows)).assign_coords(subject=np.array([*rows.values()], object))
        merged = merged.combine_first(table)
        covariates.update(own)
        events += list(table.coords.get("event", xr.DataArray([])).values)
    order = {"subject": [*subjects]} | ({"event": list(dict.fromkeys(events))} if events else {})
    return merged.sel(order).set_coords(covariates)
