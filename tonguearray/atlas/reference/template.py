"""The first step (Woo et al., eq. 6): an unbiased template of the subjects' reference images."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space, lazily
from tonguearray.atlas.core.cohort import covariates, near_median, speaker_weights
from tonguearray.atlas.core.groupwise import groupwise, succeeded
from tonguearray.atlas.core.job import Job, Round
from tonguearray.atlas.core.posed import Posed
from tonguearray.atlas.core.recording import Moments, Recording
from tonguearray.atlas.reference import mean_grid
from tonguearray.atlas.settings import Settings
from tonguearray.cine.motion.images import unit_of
from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine
from tonguearray.registration import affine
from tonguearray.registration.averages import accumulate, mean_of
from tonguearray.registration.field import resample
from tonguearray.registration.pair import find
from tonguearray.registration.pyramid import Image, levels
from tonguearray.registration.similarity import agreement
from tonguearray.schema.atlas import NODES
from tonguearray.store import Parts, Stage

# In a sharp mean, faint texture is no longer noise, but it is each speaker's own and matches nobody else's.
_FLOOR = 1.5e-3
ROUNDS = (Round((0.5, 1), True, _FLOOR), Round((0.5, 0.5, 0), floor=_FLOOR), Round((1, 0), floor=_FLOOR))
DOUBTFUL = 0.8  # of the usual likeness: such a subject is tried again from other starts
_UNLIKE = 0.65  # of the usual likeness: other anatomy, or a mirrored head
_FAINT = 0.15  # a likeness that unrelated images reach
_THUMBNAIL = 12


def find_reference(
    stage: Stage, cine: xr.Dataset, recordings: Sequence[Recording], settings: Settings, allowed: np.ndarray
) -> xr.Dataset:
    """Return the common space of the ``allowed`` subjects, and every subject's map from it."""
    grids = [each.scanner for each in recordings]
    matrices, gains, likeness, usable, grid = _poses(stage, cine, recordings, settings, allowed)
    matrices, grid = mean_grid.mean_space(matrices, grids, speaker_weights(cine, usable), grid)
    space = Space(
        _region(grid, settings, [each for n, each in enumerate(recordings) if usable[n]], matrices[usable])
    )
    job = Job(stage.parts, "reference", space.working, settings, len(recordings))
    maps = maps_of(space, recordings, partial(_steps, job), matrices, gains / np.median(gains[usable]))
    members = [
        Posed(each.ranged(*ends).reference, matrix[None])
        for each, ends, matrix in zip(recordings, maps.intensity_range.values, matrices, strict=True)
    ]
    found = groupwise(
        stage, job, "Reference template", members, partial(speaker_weights, cine, allowed=usable), ROUNDS
    )
    _check_enough(found["weight"][0] > 0, recordings)
    return maps.assign(
        reference_image=(("z", "y", "x"), space.stored(job.mean("image")[0])),
        weight=("subject", found["weight"][0]),
        reference_similarity=("subject", found["similarity"][0]),
        reference_likeness=("subject", likeness),
    ).assign_coords(covariates(cine))


def maps_of(
    space: Space,
    recordings: Sequence[Recording],
    steps: Callable[[int], np.ndarray],
    matrices: np.ndarray,
    gains: np.ndarray,
) -> xr.Dataset:
    """Return the subjects' maps as a reference space holds them. ``steps`` loads one subject's field."""
    ranges = np.array([each.range for each in recordings])
    ranges[:, 1] = ranges[:, 0] + np.ptp(ranges, axis=1) * gains
    fields = lazily(partial(_displacements, steps, space), [(len(recordings), 1)], (3, *space.nodes.shape))
    return space.geometry().assign(
        reference_displacement=(("subject", *NODES), fields),
        to_scanner=(("subject", "row", "column"), matrices),
        scanner_affine=(("subject", "row", "column"), [each.scanner.affine for each in recordings]),
        scanner_shape=(("subject", "axis"), [each.scanner.shape for each in recordings]),
        intensity_range=(("subject", "end"), ranges),
    )


def _poses(
    stage: Stage, cine: xr.Dataset, recordings: Sequence[Recording], settings: Settings, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Grid]:
    """Each subject's affine, gain and likeness, whether it could be aligned, and the grid they start from.

    The most typical subject is the first target. The mean of all the others is then each one's second.
    """
    parts, stills = stage.parts, [each.reference for each in recordings]

    def each_subject(name: str, label: str, tasks: dict[int, partial], *keys: str) -> list[np.ndarray]:
        stage.run(label, {f"pose/{name}/{n}": task for n, task in tasks.items()})
        loaded = [parts.load(f"pose/{name}/{n}", *keys) for n in tasks]
        return [np.array([part[key] for part in loaded]) for key in keys]

    (thumbnails,) = each_subject(
        "small", "", {n: partial(_thumbnail, still) for n, still in enumerate(stills)}, "small"
    )
    # Rounded, so that the two subjects of a pair tie, and their names decide rather than their order.
    typical = np.round(np.einsum("ij,j->i", thumbnails, thumbnails.mean(axis=0)), 9)
    usual_view = _usual_views([still.saved.grid for still in stills]) & allowed
    seed = min(range(len(stills)), key=lambda n: (not usual_view[n], -typical[n], recordings[n].name))
    tasks = {n: partial(_to_seed, stills[seed], still, settings.metric) for n, still in enumerate(stills)}
    (matrices,) = each_subject("seed", "Finding the heads", tasks, "matrix")
    weights = speaker_weights(cine, allowed)
    matrices, grid = mean_grid.mean_space(
        matrices, [each.scanner for each in recordings], weights, stills[seed].saved.grid
    )
    grid = Space(grid).working
    members = [Posed(still, matrix[None]) for still, matrix in zip(stills, matrices, strict=True)]
    stage.run("", {"pose/sums": partial(_sums, grid, list(compress(members, allowed)))})

    tasks = {
        n: partial(_to_others, parts, grid, member, allowed[n], settings) for n, member in enumerate(members)
    }
    keys = "matrix", "gain", "similarity", "likeness"
    matrices, gains, similarity, likeness = each_subject("others", "Placing the heads", tasks, *keys)
    usual = np.median(likeness)
    doubtful = {
        n: partial(tasks[n], wide=True) for n in tasks if likeness[n] < max(DOUBTFUL * usual, _FAINT * 2)
    }
    retried = each_subject("again", "Trying other starts", doubtful, *keys)
    for n, *again in zip(doubtful, *retried, strict=True):
        if again[-1] > likeness[n]:
            matrices[n], gains[n], similarity[n], likeness[n] = again
    usable = succeeded(similarity) & alike(likeness, usual) & allowed
    _check_enough(usable, recordings)
    return matrices, gains, likeness, usable, grid


def alike(likeness: np.ndarray, usual: float) -> np.ndarray:
    """Which subjects resemble the template enough to be taken for the same anatomy."""
    return likeness >= max(_UNLIKE * usual, _FAINT)


def _usual_views(grids: Sequence[Grid]) -> np.ndarray:
    """Return which grids have about the size and orientation of most. Thumbnails show neither."""
    axes = np.array([(grid.affine[:3, :3] / grid.spacing).ravel() for grid in grids])
    parallel = np.median(axes @ axes.T / 3, axis=1)
    return near_median([unit_of(grid) for grid in grids]) & (parallel >= parallel.max() - 0.1)


def _thumbnail(still: Moments) -> dict[str, np.ndarray]:
    """The whole field of view on a few voxels, centred and of unit length."""
    grid = still.saved.grid
    image = still.images()[0].at(np.median(grid.spacing * grid.size) / _THUMBNAIL).values
    picks = np.ix_(*(((np.arange(_THUMBNAIL) + 0.5) * size / _THUMBNAIL).astype(int) for size in image.shape))
    small = np.sqrt(np.nan_to_num(image[picks]).clip(0, 1), dtype=float).ravel()
    return {"small": (small - small.mean()) / (np.linalg.norm(small - small.mean()) or 1)}


def _to_seed(seed: Moments, still: Moments, metric: str) -> dict[str, np.ndarray]:
    first, second, grid = seed.images()[0], still.images()[0], seed.saved.grid
    return {"matrix": affine.find(first, second, levels(grid), metric=metric, quick=grid.shape[0] == 1)}


def _sums(grid: Grid, members: Sequence[Posed]) -> dict[str, np.ndarray]:
    sums = np.zeros((2, *grid.shape), np.float32)
    for member in members:
        accumulate(resample(member.moments.images(), grid, member.matrices), 1, sums)
    return {"sums": sums}


def _to_others(
    parts: Parts, grid: Grid, member: Posed, counted: bool, settings: Settings, *, wide: bool = False
) -> dict[str, np.ndarray]:
    """Register a subject to the mean of the others. Any image, even noise, resembles a mean that holds it."""
    image, sums = member.moments.images()[0], parts.load("pose/sums")["sums"]
    accumulate(resample(image, grid, member.matrices), -int(counted), sums)
    sums[0][sums[1] == 0] = 0
    return place(Image(mean_of(sums), grid), image, settings, wide=wide)


def place(template: Image, image: Image, settings: Settings, *, wide: bool = False) -> dict[str, np.ndarray]:
    """The "matrix" and field "steps" from a template to a subject, the "likeness" under the first and the
    "similarity" under both, and the subject's intensity "gain"."""
    ladder, metric = levels(template.grid), settings.metric
    matrix, field = find(template, image, ladder, metric=metric, smoothness=settings.smoothness, wide=wide)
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
        "likeness": np.array(affine.likeness(template, image, ladder, matrix, metric=metric)),
    }


def _region(grid: Grid, settings: Settings, recordings: Sequence[Recording], matrices: np.ndarray) -> Grid:
    if settings.roi is None:
        return grid
    if not isinstance(settings.roi, str):
        return mean_grid.within_box(grid, settings.roi)
    pairs = zip(np.linalg.inv(matrices), recordings, strict=True)
    corners = np.concatenate([apply_affine(back, each.mask_corners) for back, each in pairs])
    if not len(corners):
        raise InputError(
            'roi="mask" needs masks, and these subjects have none. Give a box in LPS mm instead.'
        )
    return mean_grid.around_masks(grid, corners)


def _check_enough(usable: np.ndarray, recordings: Sequence[Recording]) -> None:
    if usable.sum() < 2:
        failed = ", ".join(each.name for each, fine in zip(recordings, usable, strict=True) if not fine)
        raise InputError(
            f"Fewer than two subjects could be aligned: {failed} failed. Check that they show the same "
            "anatomy."
        )


def _steps(job: Job, subject: int) -> np.ndarray:
    return job.fields(range(1), subject)[0, 0]


def _displacements(steps: Callable[[int], np.ndarray], space: Space, subjects: range) -> np.ndarray:
    return np.stack([space.in_mm(steps(subject)) for subject in subjects])
