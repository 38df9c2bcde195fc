"""The first step (Woo et al., eq. 6): an unbiased template of the subjects' reference images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import compress

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import gathered, near_median, speaker_weights
from tonguearray.atlas.core.groupwise import Round, groupwise, succeeded
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.core.variables import described, lazily
from tonguearray.atlas.reference import mean_grid
from tonguearray.atlas.settings import Settings
from tonguearray.cine.motion.images import unit_of
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine
from tonguearray.registration import affine
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import resample
from tonguearray.registration.pair import find
from tonguearray.registration.pyramid import Image, per_stack
from tonguearray.registration.similarity import agreement
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

# In a sharp mean, faint texture is no longer noise, but it is each speaker's own and matches nobody else's.
_FLOOR = 1.5e-3
ROUNDS = (Round((0.5, 1), True, _FLOOR), Round((0.5, 0.5, 0), floor=_FLOOR), Round((1, 0), floor=_FLOOR))
_DOUBTFUL = 0.8  # of the usual likeness: such a subject is tried again from other starts
_UNLIKE = 0.65  # of the usual likeness: other anatomy, or a mirrored head
_FAINT = 0.15  # a likeness that unrelated images reach
_THUMBNAIL = 12


def find_reference(
    stage: Stage, subjects: Sequence[Subject], table: xr.Dataset, allowed: np.ndarray, settings: Settings
) -> xr.Dataset:
    """Return the common space of the ``allowed`` subjects, and every subject's map from it.

    The ``table`` says which of them are one speaker.
    """
    matrices, gains, likeness, usable, grid = _poses(stage, subjects, table, allowed, settings)
    grids, weights = [each.grid for each in subjects], speaker_weights(table, usable)
    matrices, grid = mean_grid.mean_space(matrices, grids, weights, grid)
    if settings.roi is not None:
        grid = _region(stage, grid, settings.roi, list(compress(subjects, usable)), matrices[usable])
    result = Pass(stage.parts, "reference", Space(grid), 1, len(subjects), group=per_stack(grid.shape))
    maps = maps_of(subjects, result, matrices, gains / np.median(gains[usable]))
    stills = [
        replace(each.still("reference"), intensities=ends, space=result.space, matrix=matrix)
        for each, ends, matrix in zip(subjects, maps.intensity_range.values, matrices, strict=True)
    ]
    weigh, positions = partial(speaker_weights, table, allowed=usable), np.zeros((len(stills), 1))
    groupwise(stage, "Reference template", result, stills, positions, weigh, ROUNDS, settings)
    image, weight, similarity = (result.load(name)[0] for name in ("image", "weight", "similarity"))
    if len(subjects) == 1:  # its likeness to itself says nothing of what is usual
        likeness = np.full(1, np.nan)
    fits = described(weight=weight, reference_similarity=similarity, reference_likeness=likeness)
    return xr.merge([maps, fits, described(reference_image=image)])


def maps_of(subjects: Sequence[Subject], fields: Pass, matrices: np.ndarray, gains: np.ndarray) -> xr.Dataset:
    """Return the subjects' maps as a reference space holds them. Their ``fields`` are read lazily."""
    ranges, space = np.array([each.intensities for each in subjects]), fields.space
    ranges[:, 1] = ranges[:, 0] + np.ptp(ranges, axis=1) * gains
    steps = lazily("reference_displacement", partial(_displacement, fields), space, subject=len(subjects))
    return described(
        reference_displacement=steps,
        to_scanner=matrices,
        scanner_affine=[each.grid.affine for each in subjects],
        scanner_shape=[each.grid.shape for each in subjects],
        intensity_range=ranges,
    ).merge(space.geometry())


def _poses(
    stage: Stage, subjects: Sequence[Subject], table: xr.Dataset, allowed: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Grid]:
    """Each subject's affine, gain and likeness, whether it could be aligned, and the grid they start from.

    The most typical subject is the first target. The mean of all the others is then each one's second.
    """
    stills = [each.still("reference") for each in subjects]
    tasks = {f"pose/small/{n}": partial(_thumbnail, still) for n, still in enumerate(stills)}
    (thumbnails,) = gathered(stage, "", tasks, "small")
    # Rounded, so that the two subjects of a pair tie, and their names decide rather than their order.
    typical = np.round(np.einsum("ij,j->i", thumbnails, thumbnails.mean(axis=0)), 9)
    usual_view = _usual_views([still.working for still in stills]) & allowed
    seed = min(stills, key=lambda each: (not usual_view[each.number], -typical[each.number], each.name))
    tasks = {
        f"pose/seed/{n}": partial(_to_seed, seed, still, settings.metric) for n, still in enumerate(stills)
    }
    (matrices,) = gathered(stage, "Finding the heads", tasks, "matrix")
    grids, weights = [each.grid for each in subjects], speaker_weights(table, allowed)
    matrices, grid = mean_grid.mean_space(matrices, grids, weights, seed.working)
    space = Space(grid)
    stills = [
        replace(each, space=space, matrix=matrix) for each, matrix in zip(stills, matrices, strict=True)
    ]
    stage.run("", {"pose/sums": partial(_sums, list(compress(stills, allowed)))})

    counted = allowed & (len(stills) > 1)  # a lone subject is its own target
    tasks = {
        f"pose/others/{n}": partial(_to_others, own, counted[n], settings) for n, own in enumerate(stills)
    }
    keys = "matrix", "gain", "similarity", "likeness"
    usual = np.median(gathered(stage, "Placing the heads", tasks, "likeness"))
    again = {f"{name}/again": partial(_retried, stage.parts, name, own, usual) for name, own in tasks.items()}
    matrices, gains, similarity, likeness = gathered(stage, "", again, *keys)
    usable = succeeded(similarity) & alike(likeness, usual) & allowed
    check_enough(usable, subjects)
    return matrices, gains, likeness, usable, space.working


def _retried(parts: Parts, name: str, attempt: Callable[..., Arrays], usual: float) -> Arrays:
    return best_of(parts.load(name), attempt, usual)


def best_of(first: Arrays, attempt: Callable[..., Arrays], usual: float) -> Arrays:
    """Return a result of `register` or, if it is doubtful, the better of it and one from more starts."""
    doubtful = first["likeness"] < max(_DOUBTFUL * usual, 2 * _FAINT)
    return max(first, attempt(wide=True), key=lambda each: each["likeness"].item()) if doubtful else first


def alike(likeness: np.ndarray, usual: float) -> np.ndarray:
    """Which subjects resemble the template enough to be taken for the same anatomy."""
    return likeness >= max(_UNLIKE * usual, _FAINT)


def _usual_views(grids: Sequence[Grid]) -> np.ndarray:
    """Return which grids have about the size and orientation of most. Thumbnails show neither."""
    axes = np.array([(grid.affine[:3, :3] / grid.spacing).ravel() for grid in grids])
    parallel = np.median(axes @ axes.T / 3, axis=1)
    return near_median([unit_of(grid) for grid in grids]) & (parallel >= parallel.max() - 0.1)


def _thumbnail(still: Subject) -> Arrays:
    """The whole field of view on a few voxels, centred and of unit length."""
    grid = still.working
    image = still.images()[0].at(np.median(grid.spacing * grid.size) / _THUMBNAIL).values
    picks = np.ix_(*(((np.arange(_THUMBNAIL) + 0.5) * size / _THUMBNAIL).astype(int) for size in image.shape))
    small = np.sqrt(np.nan_to_num(image[picks]).clip(0, 1), dtype=float).ravel()
    return {"small": (small - small.mean()) / (np.linalg.norm(small - small.mean()) or 1)}


def _to_seed(seed: Subject, still: Subject, metric: str) -> Arrays:
    return {"matrix": affine.find(seed.images()[0], still.images()[0], metric=metric)}


def _sums(stills: Sequence[Subject]) -> Arrays:
    sums = np.zeros((2, *stills[0].space.working.shape), np.float32)
    for still in stills:
        accumulate(resample(still.images(), still.space.working, still.matrix), 1, sums)
    return {"sums": sums}


def _to_others(still: Subject, counted: bool, settings: Settings, *, wide: bool = False) -> Arrays:
    """Register a subject to the mean of the others. Any image, even noise, resembles a mean that holds it."""
    image, sums = still.images()[0], still.parts.load("pose/sums")["sums"].copy()
    accumulate(resample(image, still.space.working, still.matrix), -int(counted), sums)
    sums[0][sums[1] == 0] = 0
    return register(Image(mean_of(sums), still.space.working), image, settings, wide=wide)


def register(template: Image, image: Image, settings: Settings, *, wide: bool = False) -> Arrays:
    """The "matrix" and field "steps" from a template to a subject, the "likeness" under the first and the
    "similarity" under both, and the subject's intensity "gain"."""
    metric = settings.metric
    matrix, field = find(template, image, metric=metric, smoothness=settings.smoothness, wide=wide)
    warped = resample(image, template.grid, matrix, field)
    # Percentiles depend on the field of view, so brightness is matched again where the two overlap.
    both = np.isfinite(warped + template.values)
    own, usual = (values.clip(0, 1.5).sum(where=both, dtype=float) for values in (warped, template.values))
    gain = np.clip(own / usual, 0.25, 4) if usual else 1.0
    return {
        "matrix": matrix,
        "steps": field.steps,
        "gain": np.array(gain),
        "similarity": np.array(agreement(template, warped, metric)),
        "likeness": np.array(affine.likeness(template, image, matrix=matrix, metric=metric)),
    }


def _region(
    stage: Stage, grid: Grid, roi: str | Sequence[float], subjects: Sequence[Subject], matrices: np.ndarray
) -> Grid:
    if not isinstance(roi, str):
        return mean_grid.within_box(grid, roi)
    tasks = {
        f"pose/corners/{each.number}": partial(_mask_corners, each, np.linalg.inv(matrix))
        for each, matrix in zip(subjects, matrices, strict=True)
        if each.traced.size
    }
    (corners,) = gathered(stage, "", tasks, "corners")
    if not len(corners):
        raise InputError(
            'roi="mask" needs masks, and these subjects have none. Give a box in LPS mm instead.'
        )
    return mean_grid.around_masks(grid, np.concatenate(corners))


def _mask_corners(subject: Subject, back: np.ndarray) -> Arrays:
    """Return the corners of the box that holds all of a subject's masks, after a map from its scanner."""
    runs = np.array_split(subject.traced, -(-subject.traced.size // subject.run))
    where = np.argwhere(reduce(np.maximum, (subject.read(run, "mask").max(axis=0) for run in runs)))[:, ::-1]
    corners = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, where.max(axis=0), where.min(axis=0))
    return {"corners": apply_affine(back @ subject.grid.affine, corners)}


def check_enough(usable: np.ndarray, subjects: Sequence[Subject]) -> None:
    if usable.sum() < min(2, len(subjects)):
        failed = ", ".join(each.name for each, fine in zip(subjects, usable, strict=True) if not fine)
        raise InputError(
            f"Fewer than two subjects could be aligned: {failed} failed. Check that they show the same "
            "anatomy."
        )


def _displacement(fields: Pass, subject: int) -> np.ndarray:
    return fields.load("displacement", subject=subject)[0]
