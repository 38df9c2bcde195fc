"""New speakers against a finished atlas: the next step that Woo et al. name."""

import os
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.chances import chances
from tonguearray.atlas.comparison.deviation import Norm, Region
from tonguearray.atlas.comparison.frames import place_frames
from tonguearray.atlas.comparison.norms import mean_motion_in, motion_and_range, norm_of, with_norms
from tonguearray.atlas.comparison.ranges import RangeNorm
from tonguearray.atlas.core.cohort import checked, covariates, gathered, speakers_of
from tonguearray.atlas.core.groupwise import FAILED
from tonguearray.atlas.core.intake import follow_subjects
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.probes import among, record_of
from tonguearray.atlas.core.reading import registration_settings, space_of
from tonguearray.atlas.core.registered import NOT_ALIGNED, AlignmentWarning, with_maps
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.core.variables import described, lazily
from tonguearray.atlas.muscles.figures import measure_muscles
from tonguearray.atlas.reference.placement import place, place_subjects
from tonguearray.atlas.screening import LEAST_FRAMES, MOTIONLESS, order_test, other_words
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing.alignment import basis_of, given_timing, positions_of, timing_in
from tonguearray.atlas.timing.labels import Said, labels_of
from tonguearray.atlas.timing.signals import shape_scores
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.schema import KINDS, validate
from tonguearray.store.identity import fingerprint, provenance
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage, staging

_LEAST_SEEN = 0.5  # of the compared cells
_MAPS = "deviation", "overall_deviation", "motion_range", "motion_deviation"
_PEAKS = "peak_deviation", "peak_frame", "peak_position"
_FIGURES = *_PEAKS, "shortfall", "overall_range", "least_range", "least_range_position"


def compare(
    atlas: xr.Dataset,
    cine: xr.Dataset,
    url: str | os.PathLike[str],
    *,
    timing: xr.DataArray | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Place new speakers in an atlas, and map how their motion differs from that of its own speakers.

    Parameters
    ----------
    atlas
        Of normal speakers: as built, labelled or published. It is not changed.
    cine
        Any selection of a cine dataset of other speakers who say the same. Masks are not needed.
    url
        Where to store the result. After an interruption, the same call goes on from the finished work.
    timing
        Your own ``source_frame(subject, frame)``. By default time is aligned as it was in the atlas.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        A ``comparison``, opened. Each speaker has a ``p_value``, a map of its ``motion_range`` as a share
        of normal, a ``deviation`` from the normal pattern in each frame, mode ``scores`` and a time warp. A
        speaker who says something else, is in the atlas or cannot be aligned has no p-value. ``exclusion``
        and an `AlignmentWarning` say why.

    Examples
    --------
    >>> motionless = ta.phantom.cohort(1, seed=1, frames=4, shape=(40, 40, 1), motion=0)
    >>> result = ta.atlas.compare(ta.open_store("atlas.zarr"), motionless, "new.zarr")
    >>> bool(result.overall_range < 0.3)
    True
    """
    atlas, cine = validate(atlas, "atlas"), checked(cine)
    space, settings = space_of(atlas), Settings(**registration_settings(atlas))
    _check(atlas, cine, settings, timing)
    with staging(url, overwrite=overwrite, kind="comparison") as stage:
        given = {"atlas": fingerprint(atlas)} | ({} if timing is None else {"timing": fingerprint(timing)})
        attrs = provenance(registration_settings(atlas) | given, fingerprint(cine))
        stage.resume(attrs)
        atlas = with_norms(stage, atlas, space)
        norm = float(atlas.get("noise_variance", np.nan))
        subjects = follow_subjects(stage, cine, settings.reference, norm=norm)
        maps = place_subjects(stage, subjects, atlas, cine, settings).assign_coords(covariates(cine))
        subjects = with_maps(stage, subjects, maps, settings, fitted=settings.reference == "mean")
        if timing is None:
            times = timing_in(stage, subjects, atlas, cine, settings)
        else:
            times = given_timing(timing, subjects, np.ones(len(subjects)), cine)
        positions = positions_of(subjects, times.source_frame.values)
        fields = place_frames(stage, subjects, atlas, positions, norm_of(atlas, space)[0], settings.metric)
        steps = [maps, times.drop_vars(["frame", "time"]), record_of(subjects, maps, positions)]
        result = _measured(stage, atlas, xr.merge(steps, join="exact", compat="override"), fields)
        reasons = {} if timing is not None else _other_words(stage, subjects, atlas, cine, result)
        result = _withheld(result, reasons | _members(subjects, atlas, cine))
        result = stage.seal(result.drop_attrs(deep=False).assign_attrs(attrs, kind="comparison"))
    if names := not_tested(result):
        warnings.warn(names, AlignmentWarning, stacklevel=2)
    return result


def not_tested(comparison: xr.Dataset) -> str:
    """Return sentences that name the speakers who have no p-value, and why. Empty if all have one."""
    pairs = zip(comparison.subject.values, comparison.exclusion.values, strict=True)
    return " ".join(f"{name} has no p-value, as it {reason}." for name, reason in pairs if reason)


def _members(subjects: Sequence[Subject], atlas: xr.Dataset, cine: xr.Dataset) -> dict[int, str]:
    """Return the speakers who shaped the norm: by the same recording, or by the same name and head."""
    if "probe_value" not in atlas:  # a published atlas holds nothing of its speakers
        return {}
    found, counted = among(subjects, atlas), atlas.isel(subject=atlas.weight.values > 0)
    named = np.isin(speakers_of(cine), speakers_of(counted)) | np.isin(cine.subject, counted.subject)
    if (doubtful := named & ~found).any():
        found[doubtful] = place(atlas, cine.isel(subject=doubtful)).known.values
    return dict.fromkeys(
        np.flatnonzero(found).tolist(), "is in the atlas, and would look more normal than it is"
    )


def _other_words(
    stage: Stage, subjects: Sequence[Subject], atlas: xr.Dataset, cine: xr.Dataset, result: xr.Dataset
) -> dict[int, str]:
    """Return who says something else. The images of a speaker who hardly moves cannot tell."""
    pairs, said = [], labels_of(cine, subjects)
    if (basis := basis_of(atlas)) is not None and atlas.sizes["frame"] >= LEAST_FRAMES:
        pairs = [(own, atlas.timing_mean.values) for own in shape_scores(stage, subjects, basis)]
    usual = Said(*(np.asarray(atlas.get(name, "")).item() for name in ("words", "phones")))
    found = order_test(stage, pairs, np.full(len(said), int(atlas.normal_speakers)))
    reasons = other_words(found, bool(atlas.get("repetitive", False)), said, usual)
    moves = result.overall_range.values >= MOTIONLESS
    return {n: reason for n, reason in reasons.items() if moves[n] or said[n].matches(usual) is False}


def _withheld(result: xr.Dataset, reasons: dict[int, str]) -> xr.Dataset:
    """Return the result without the p-values that would mean nothing, and with the reasons on record."""
    said = [reasons.get(n, "") if placed else NOT_ALIGNED for n, placed in enumerate(result.placed.values)]
    result = result.assign(exclusion=("subject", np.array(said, object)))
    return result.assign(result[["p_value", "pattern_p", "range_p"]].where(result.exclusion == ""))


def _check(atlas: xr.Dataset, cine: xr.Dataset, settings: Settings, timing: xr.DataArray | None) -> None:
    if timing is not None:
        if timing.sizes.get("frame") != atlas.sizes["frame"]:
            raise InputError(
                f"A given timing needs one source frame for each of the atlas's {atlas.sizes['frame']}."
            )
    elif settings.timing == "given":
        raise InputError(
            "The atlas was built with a timing of your own. Give one for the new speakers as well."
        )
    elif settings.timing == "events" and "event_time" not in cine:
        raise InputError(
            "The atlas is aligned by events, and the new speakers have none. Import them with --events."
        )


def _measured(stage: Stage, atlas: xr.Dataset, speakers: xr.Dataset, fields: Pass) -> xr.Dataset:
    """The placed speakers with all their results, and the atlas's images to show those on."""
    similarity, scores = (
        [fields.load(name, subject=n) for n in range(fields.subjects)] for name in ("similarity", "scores")
    )
    speakers = speakers.assign(described(displacement=fields.lazy("displacement"), similarity=similarity))
    common = atlas.drop_dims(["subject", "event"], errors="ignore")
    shared = [name for name in KINDS["comparison"].variables if name in common.data_vars]
    result = speakers.drop_vars("weight").merge(common[shared], compat="override")
    result = result.merge(_deviations(stage, atlas, speakers, fields))
    known = result.placed & result.similarity.notnull()
    if "modes" in atlas:
        result["scores"] = described(scores=scores).scores.where(known)
    if "muscles" in atlas:
        result.update(measure_muscles(result, known))
    return result


def _deviations(stage: Stage, atlas: xr.Dataset, speakers: xr.Dataset, fields: Pass) -> xr.Dataset:
    """The maps, their peaks and their chances, and which speakers were placed well enough to have them."""
    region, norm, reach = norm_of(atlas, fields.space)
    similarity = speakers.similarity.to_pandas().median(axis=1).values
    aligned = (speakers.weight.values > 0) & (similarity >= FAILED * atlas.normal_similarity.values[1])
    measure = partial(
        _deviation, fields, region, norm, reach, mean_motion_in(region, atlas), atlas.frame.values
    )
    tasks = {f"deviation/{n}": partial(measure, n, own) for n, own in enumerate(aligned)}
    columns = gathered(stage, "Mapping deviations", tasks, *_FIGURES)
    found = described(**dict(zip(_FIGURES, columns, strict=True)))
    lazy = partial(lazily, space=fields.space, subject=fields.subjects, frame=fields.frames)
    maps = described(**{name: lazy(name, partial(_map, stage.parts, region, name)) for name in _MAPS})
    return xr.merge([found, maps, chances(atlas, found)]).assign(placed=found.peak_deviation.notnull())


def _deviation(
    fields: Pass,
    region: Region,
    norm: Norm,
    reach: RangeNorm,
    mean: np.ndarray,
    frames: np.ndarray,
    subject: int,
    aligned: bool,
) -> Arrays:
    """Return a speaker's results, with its maps on the compared cells. All is NaN if it is not placed."""
    motion, own = motion_and_range(mean, fields.load("samples", subject=subject))
    (each, overall), ratios = norm.deviation(motion), reach.log_ratio(own)
    voxels = np.nan_to_num(region.on_voxels(overall), nan=-1)
    where = np.unravel_index(voxels.argmax(), voxels.shape)
    when = np.nan_to_num([region.on_voxels(frame)[where] for frame in each]).argmax()  # as the maps show it
    deficit, cell, mean_ratio = reach.deficit(own)
    found = {
        "deviation": each,
        "overall_deviation": overall,
        "motion_range": np.exp(ratios),
        "motion_deviation": ratios / reach.sd,
        "peak_deviation": voxels[where],
        "peak_frame": frames[when],
        "peak_position": region.grid.to_world(where[::-1]),
        "shortfall": deficit,
        "overall_range": np.exp(mean_ratio),
        "least_range": np.exp(ratios[cell]),
        "least_range_position": region.cells.points()[region.inside][cell],
    }
    placed = aligned and np.isfinite(overall).mean() >= _LEAST_SEEN
    return {name: np.where(placed, values, np.float64("nan")) for name, values in found.items()}


def _map(parts: Parts, region: Region, name: str, subject: int, frames: range | None = None) -> np.ndarray:
    values = parts.load(f"deviation/{subject}", name)[name]
    return region.on_voxels(values) if frames is None else np.stack([*map(region.on_voxels, values[frames])])
