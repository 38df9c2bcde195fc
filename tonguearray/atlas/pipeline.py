"""The whole atlas, and each step of it alone."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from tonguearray.atlas.core.cohort import checked, covariates
from tonguearray.atlas.core.intake import follow_subjects
from tonguearray.atlas.core.probes import record_of
from tonguearray.atlas.core.registered import NOT_ALIGNED, AlignmentWarning, with_maps, without
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.frames import find_frames
from tonguearray.atlas.reference.placement import place_subjects
from tonguearray.atlas.reference.template import check_enough, find_reference
from tonguearray.atlas.screening import copies_in, left_out, screened
from tonguearray.atlas.settings import FEATURES, Settings
from tonguearray.atlas.timing.alignment import find_timing, given_timing, positions_of
from tonguearray.atlas.timing.labels import labels_of
from tonguearray.atlas.timing.signals import mostly_traced
from tonguearray.elastic import MOST_FRAMES
from tonguearray.errors import InputError
from tonguearray.schema import KINDS
from tonguearray.store.identity import fingerprint, provenance
from tonguearray.store.stage import Stage, staging

Folder = str | os.PathLike[str]


def build(
    cine: xr.Dataset,
    url: Folder,
    *,
    reference: str | int | xr.Dataset = "mean",
    timing: str | xr.DataArray = "scores",
    frames: int | None = None,
    roi: str | Sequence[float] | None = None,
    metric: str = "cc",
    smoothness: float = 1.0,
    modes: int = 10,
    motion: str = "tracked",
    keep_all: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Build a cohort's 4D atlas and its modes of variation (Woo et al., eq. 6-18).

    Parameters
    ----------
    cine
        Any selection of a cine dataset, with or without masks.
    url
        Where to store the atlas. After an interruption, the same call goes on from the finished work.
    reference
        The image from which each subject's one map is learnt: the "mean" over time, the "first" frame as in
        the paper, or a frame number. Or any result of `reference_space` or atlas, which gives the atlases of
        several utterances one template. Each recording is placed on it by its images.
    timing
        What aligns the subjects in time: principal shape "scores"; the paper's "fourier", "deformation" or
        "lipschitz"; the cohort's "events"; or "linear". Or your own ``source_frame(subject, frame)``. Where
        everyone's labels have the same phones, their boundaries anchor the "scores".
    frames
        Number of atlas frames. By default the subjects' median.
    roi
        Keep only what surrounds the "mask", or the box ``(x0, x1, y0, y1, z0, z1)`` in atlas LPS mm.
    metric, smoothness
        As for `tonguearray.registration.register`.
    modes
        The most modes to keep for each frame.
    motion
        With "tracked", each speaker is followed through its own movie. With "independent", each frame is
        registered to the other speakers' mean, as in the paper; on noisy images most of that is noise.
    keep_all
        Keep the subjects who seem to say something else, do not move, or are copies of another.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The atlas, opened. An `AlignmentWarning` names any subject or frame that is left out, and
        ``exclusion`` keeps the reasons.

    Examples
    --------
    >>> cine = ta.phantom.cohort(3, frames=4, shape=(32, 32, 1))
    >>> ta.atlas.build(cine, "atlas.zarr").image.shape
    (4, 32, 32, 1)
    """
    template = reference if isinstance(reference, xr.Dataset) else None
    settings = Settings(
        "mean" if isinstance(reference, xr.Dataset) else reference,
        "given" if isinstance(timing, xr.DataArray) else timing,
        *(frames, roi, metric, smoothness, modes, motion, keep_all),
    )
    cine = cohort_of(cine, settings)
    with staging(url, overwrite=overwrite, kind="atlas") as stage:
        given = {
            name: fingerprint(step)
            for name, step in (("reference", reference), ("timing", timing))
            if isinstance(step, xr.Dataset | xr.DataArray)
        }
        attrs = provenance(asdict(settings) | dict.fromkeys(given, "given"), fingerprint(cine))
        stage.resume(attrs | given)
        subjects, space = _placed(stage, cine, template, settings)
        said = labels_of(cine, subjects)
        space = screened(stage, subjects, space, said, settings)
        if isinstance(timing, xr.DataArray):
            times = given_timing(timing, subjects, space.weight.values, cine)
        else:
            times = find_timing(stage, subjects, space, cine, said, settings)
        positions = positions_of(subjects, times.source_frame.values)
        movie = find_frames(stage, subjects, space, positions, settings)
        steps = [space, times, record_of(subjects, space, positions), movie]
        atlas = stage.seal(xr.merge(steps, join="exact", compat="override").assign_attrs(attrs, kind="atlas"))
    if names := left_out(atlas):
        warnings.warn(names, AlignmentWarning, stacklevel=2)
    return atlas


def reference_space(
    cine: xr.Dataset,
    url: Folder,
    *,
    reference: str | int = "mean",
    roi: str | Sequence[float] | None = None,
    metric: str = "cc",
    smoothness: float = 1.0,
    keep_all: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Make a cohort's unbiased template, and each subject's one map from it (eq. 6).

    Parameters
    ----------
    cine, url, reference, roi, metric, smoothness, keep_all, overwrite
        As for `build`.

    Returns
    -------
    xarray.Dataset
        A store of kind ``reference``, for `transport`, `align_time` and `build`.

    Examples
    --------
    >>> cine = ta.open_store("cine.zarr")
    >>> ta.atlas.reference_space(cine, "space.zarr").reference_image.shape
    (40, 40, 1)
    """
    settings = Settings(reference=reference, roi=roi, metric=metric, smoothness=smoothness, keep_all=keep_all)
    cine = cohort_of(cine, settings, least=1)
    with staging(url, overwrite=overwrite, kind="reference") as stage:
        attrs = provenance(asdict(settings), fingerprint(cine))
        stage.resume(attrs)
        _, space = _placed(stage, cine, None, settings)
        found = stage.seal(space.assign_attrs(attrs, kind="reference"))
    if names := left_out(found):
        warnings.warn(names, AlignmentWarning, stacklevel=2)
    return found


def align_time(
    reference: xr.Dataset,
    cine: xr.Dataset,
    *,
    timing: str = "scores",
    frames: int | None = None,
    scratch: Folder | None = None,
) -> xr.Dataset:
    """Find which of each subject's frames show the same moment of speech.

    Parameters
    ----------
    reference
        A reference space or an atlas.
    cine, timing, frames
        As for `build`.
    scratch
        A folder for temporary files, which on a cluster all workers must share.

    Returns
    -------
    xarray.Dataset
        ``source_frame(subject, frame)``, which `build` takes as its ``timing``, and the signals behind it.

    Examples
    --------
    >>> cine, atlas = ta.open_store("cine.zarr"), ta.open_store("atlas.zarr")
    >>> ta.atlas.align_time(atlas, cine, frames=7).source_frame.shape
    (3, 7)
    """
    settings = Settings(timing=timing, frames=frames)
    cine = cohort_of(cine, settings)
    with scratch_stage(scratch) as stage:
        subjects, space = _placed(stage, cine, reference, settings)
        return find_timing(stage, subjects, space, cine, labels_of(cine, subjects), settings)


def compare_timing(
    reference: xr.Dataset,
    cine: xr.Dataset,
    *,
    timings: Sequence[str] | None = None,
    scratch: Folder | None = None,
) -> xr.Dataset:
    """Show how closely each way of aligning time brings a cohort's events together (Table 3).

    Parameters
    ----------
    reference, cine, scratch
        As for `align_time`. The cohort must have events.
    timings
        The names of the timings to try.

    Returns
    -------
    xarray.Dataset
        ``event_frame(timing, subject, event)``, and its ``mean`` and ``sd`` over subjects, in atlas frames.
        By default for "linear" and every feature, the Fourier descriptor only if most frames are traced.

    Examples
    --------
    >>> cine, atlas = ta.open_store("cine.zarr"), ta.open_store("atlas.zarr")
    >>> ta.atlas.compare_timing(atlas, cine, timings=["linear", "scores"]).sd.dims
    ('timing', 'event')
    """
    settings = Settings(timing="events")
    cine = cohort_of(cine, settings)
    with scratch_stage(scratch) as stage:
        subjects, space = _placed(stage, cine, reference, settings)
        traced, said = all(map(mostly_traced, subjects)), labels_of(cine, subjects)
        names = list(timings or ["linear", *(name for name in FEATURES if traced or name != "fourier")])
        falls = [
            find_timing(stage, subjects, space, cine, said, replace(settings, timing=name)).event_frame
            for name in names
        ]
    events = xr.concat(falls, "timing").assign_coords(timing=names)
    usable = events.isel(subject=space.weight.values > 0)
    return xr.Dataset(
        {"event_frame": events, "mean": usable.mean("subject"), "sd": usable.std("subject", ddof=1)}
    )


def cohort_of(cine: xr.Dataset, settings: Settings, least: int = 2) -> xr.Dataset:
    """Return the checked cohort. What its tables alone show to be unusable is refused before any work."""
    cine = checked(cine)
    if cine.sizes["subject"] < least:
        raise InputError(
            f"An atlas needs at least two subjects, but there is only {cine.subject.item()}. Add more."
        )
    if cine.sizes["frame"] > MOST_FRAMES:
        raise InputError(
            f"The cohort has {cine.sizes['frame']:,} frames, over the limit of {MOST_FRAMES:,}. Select "
            "one utterance."
        )
    if settings.timing == "events" and "event_time" not in cine:
        raise InputError("This needs events, and the cohort has none. Import it with --events.")
    if "mask" not in cine and (settings.timing == "fourier" or isinstance(settings.roi, str)):
        raise InputError(
            "The Fourier descriptor and a region around the mask need masks, and the cohort has none. "
            "Import them, or keep the defaults."
        )
    return cine


@contextmanager
def scratch_stage(scratch: Folder | None) -> Iterator[Stage]:
    """Give a temporary place for the work behind a result that is kept in memory."""
    with TemporaryDirectory(dir=scratch) as folder, staging(Path(folder, "step")) as stage:
        yield stage


def _placed(
    stage: Stage, cine: xr.Dataset, template: xr.Dataset | None, settings: Settings
) -> tuple[list[Subject], xr.Dataset]:
    """Return the subjects with their motion and maps, and their space: a template's, or one made from them.

    Copies of a recording do not count in it.
    """
    subjects, image = follow_subjects(stage, cine, settings.reference), settings.reference
    originals, reasons = copies_in(subjects, settings)
    if template is None:
        allowed = ~np.isin(range(len(subjects)), list(reasons))
        space = find_reference(stage, subjects, cine.assign(duplicate_of=originals), allowed, settings)
    elif _made_from(template, cine):  # then it has their maps
        names = sorted(KINDS["reference"].variables.keys() - {"exclusion", "duplicate_of"})
        space = template.assign(weight=1.0 * (template.exclusion != NOT_ALIGNED)).drop_attrs(deep=False)
        space, image = space[names].sel(subject=cine.subject.values), template.attrs["settings"]["reference"]
    else:
        space = place_subjects(stage, subjects, template, cine, settings)
    space = without(space.assign(duplicate_of=originals).assign_coords(covariates(cine)), reasons)
    check_enough(space.weight.values > 0, subjects)
    return with_maps(stage, subjects, space, settings, fitted=image == "mean"), space


def _made_from(template: xr.Dataset, cine: xr.Dataset) -> bool:
    whole = "exclusion" in template and template.sizes.get("subject") == cine.sizes["subject"]
    own = template.attrs.get("settings", {}).get("reference", "given") != "given"
    return whole and own and template.attrs.get("inputs") == fingerprint(cine)
