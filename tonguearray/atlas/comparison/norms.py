"""What is normal in an atlas's speakers, and how far one of them strays when left out of that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import Norm, Region, cells_of, change_of, coarser, motion_of
from tonguearray.atlas.comparison.ranges import RangeNorm, range_of
from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import gathered, per_block, speaker_numbers, speaker_weights
from tonguearray.atlas.core.variables import described
from tonguearray.atlas.modes.pca import decompose
from tonguearray.atlas.modes.synthesis import event_frames
from tonguearray.blocks import piece
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.registration.pyramid import runs_of
from tonguearray.schema import require
from tonguearray.schema.comparison import NORMS
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import Task, compute, inside, task

_PATTERNS, _SPEAKERS_A_PATTERN = 6, 5
_MOST_FOLDS = 25
_FAINT, _FAR = 0.33, 0.5  # of the largest range of motion
_SEEN = 0.3  # of the largest change in the image
_COVERED = 85  # per cent of the speakers
_COMPLETE = 0.8  # share of the frames in which a subject must count
_DOMINATED = 0.75  # a mode that owes more of its variance to one speaker is that speaker's, not the group's


def with_norms(stage: Stage, atlas: xr.Dataset, space: Space) -> xr.Dataset:
    """Return the atlas with the ``normal_...`` variables. A published atlas has them already."""
    if "mean_motion" not in atlas and "reference_image" in atlas:
        raise InputError(
            "This atlas lacks its speakers' own motion: it is from version 0.1.0, or was built with "
            "--motion independent. Rebuild it from its cine store with the default motion."
        )
    if "displacement" not in atlas and all(name in atlas for name in NORMS if name.startswith("normal_")):
        return atlas
    require(
        atlas, "subject", "displacement", "included", "coverage", "similarity", "reference_likeness", "moving"
    )
    members = atlas.isel(subject=atlas.included.mean("frame").values >= _COMPLETE)
    speakers = speaker_numbers(members)
    if (count := len(set(speakers))) < 2:
        raise InputError(
            f"Norms need at least two speakers that count in most frames, but the atlas has {count}."
        )
    (region, change), weights = _region(atlas, space), speaker_weights(members, np.ones(len(speakers), bool))
    mean = mean_motion_in(region, atlas)
    tasks: dict[str, Task] = {
        f"norms/motion/{n}": task(_motion, mean, included, _in_runs(region.sampled, members.displacement, n))
        for n, included in enumerate(members.included.values)
    }
    (ranges,) = gathered(stage, "Reading the normal speakers", tasks, "range")
    usual = weights @ ranges
    seen = change >= _SEEN * change.max()
    tested = seen & (usual >= _FAR * usual[seen].max())
    group = _Group(stage.parts, region, speakers, weights, ranges, tested)
    # Each fold is fitted afresh, as whatever a speaker has shaped makes that speaker look normal.
    folds = [np.flatnonzero(speakers % _MOST_FOLDS == n) for n in range(min(count, _MOST_FOLDS))]
    if count == 2:  # one speaker has no variance
        folds = []
    tasks = {f"norms/fold/{n}": partial(group.left_out, fold) for n, fold in enumerate(folds)}
    stage.run("Leaving out normal speakers", tasks | {"norms/all": partial(group.fitted, weights)})
    peaks, deficits, overall = np.full((3, len(speakers)), np.nan)
    for name, fold in zip(tasks, folds, strict=True):
        peaks[fold], (deficits[fold], _, overall[fold]) = stage.parts.load(name).values()

    def moments(values: np.ndarray) -> list[float]:
        mean = weights @ values
        return [mean, np.sqrt(weights @ (values - mean) ** 2 * count / (count - 1))]

    norm, reach = stage.parts.load("norms/all"), RangeNorm.of(ranges, weights, tested)
    norms = described(
        normal_motion=region.spread(norm["motion"]).swapaxes(0, 1),
        normal_variance=region.spread(norm["variance"]),
        normal_speakers=count,
        normal_peak=moments(np.log(peaks.clip(1e-6))),
        normal_range=region.spread(np.stack([reach.mean, reach.sd])),
        normal_tested=region.spread(tested, 0) > 0,
        normal_deficit=moments(deficits),
        normal_overall_sd=moments(np.array([reach.deficit(own)[2] for own in ranges]))[1],
        normal_similarity=[np.median(members[name]) for name in ("reference_likeness", "similarity")],
        left_out_peak=np.sort(peaks),
        left_out_shortfall=np.sort(deficits),
        left_out_overall_range=np.sort(np.exp(overall)),
    )
    result, events = atlas.drop_vars(NORMS, errors="ignore").assign(norms), event_frames(atlas)
    return result if events is None else result.assign(mean_event_frame=events)


def norm_of(atlas: xr.Dataset, space: Space) -> tuple[Region, Norm, RangeNorm]:
    """Return the compared cells, and the norms of pattern and of range that `with_norms` recorded."""
    variance = atlas.normal_variance.values
    inside = np.isfinite(variance[0])
    motion = atlas.normal_motion.values.swapaxes(0, 1)[..., inside]
    mean, sd = atlas.normal_range.values[:, inside]
    reach = RangeNorm(mean, sd, atlas.normal_tested.values[inside])
    return Region(space.grid, space.nodes, inside), Norm(motion, variance[:, inside]), reach


def dominated(scores: np.ndarray, weights: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Which modes of ``(subject, mode)`` scores show little but one speaker."""
    shares = np.zeros((speakers.max() + 1, scores.shape[1]))
    np.add.at(shares, speakers, weights[:, None] * scores**2)
    return shares.max(axis=0) > _DOMINATED * shares.sum(axis=0)


def _region(atlas: xr.Dataset, space: Space) -> tuple[Region, np.ndarray]:
    """Return the moving cells that nearly all speakers cover, and how much the image changes in each."""
    cells = cells_of(space.nodes)
    grids = {"image": space.grid, "coverage": space.grid, "mean_motion": space.nodes}
    images, coverage, motion = compute(
        [_in_runs(partial(coarser, grid=grid, onto=cells), atlas[name]) for name, grid in grids.items()]
    )
    reach = np.sqrt(motion.var(axis=0).sum(axis=0))
    inside = coarser(atlas.moving.values, space.grid, cells) >= 0.5
    # Faint motion is followed in some speakers and not in others, which would pass for a deviation.
    inside &= (reach > _FAINT * reach.max()) & (np.median(coverage, axis=0) >= _COVERED)
    if atlas.sizes["frame"] < 2 or not inside.any():
        raise InputError(
            "The atlas shows no motion to compare with. It needs several frames, and a region that nearly "
            "all of its speakers cover."
        )
    return Region(space.grid, space.nodes, inside), change_of(images, cells)[inside]


def mean_motion_in(region: Region, atlas: xr.Dataset) -> np.ndarray:
    """Return the atlas's mean motion on the compared cells, for `motion_and_range`."""
    return compute([_in_runs(region.sampled, atlas.mean_motion)])[0]


def motion_and_range(mean: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a speaker's departure from the mean motion, and its range, from its sampled displacements."""
    return motion_of(samples), range_of(motion_of(samples + mean))


def _in_runs(shrink: Callable[[np.ndarray], np.ndarray], movie: xr.DataArray, *subject: int) -> Any:
    """Return a whole movie made smaller, as an argument for a task. It is read a run of frames at a time."""
    runs = runs_of(movie.sizes["frame"], per_block(movie.shape[-3:]))
    return inside(task(np.concatenate, [inside(task(shrink, piece(movie, (*subject, run)))) for run in runs]))


def _motion(mean: np.ndarray, included: np.ndarray, samples: np.ndarray) -> Arrays:
    samples[~included] = np.nan
    motion, reach = motion_and_range(mean, samples)
    return {"motion": np.nan_to_num(motion), "range": reach}


@dataclass(frozen=True, eq=False)
class _Group:
    """The normal subjects, whose motions are in parts and are read one at a time."""

    parts: Parts
    region: Region
    speakers: np.ndarray
    weights: np.ndarray
    ranges: np.ndarray
    tested: np.ndarray

    def motion(self, subject: int) -> np.ndarray:
        return self.parts.load(f"norms/motion/{subject}", "motion")["motion"]

    def left_out(self, fold: np.ndarray) -> Arrays:
        weights = self.weights.copy()
        weights[fold] = 0
        weights /= weights.sum()
        norm, reach = Norm(**self.fitted(weights)), RangeNorm.of(self.ranges, weights, self.tested)
        overall = (self.region.on_voxels(norm.deviation(self.motion(subject))[1]) for subject in fold)
        return {
            "peaks": np.array([np.fmax.reduce(each, axis=None) for each in overall]),
            "deficits": np.array([reach.deficit(self.ranges[subject]) for subject in fold]).T,
        }

    def fitted(self, weights: np.ndarray) -> Arrays:
        """Return the arrays of a `Norm`."""
        like, speakers = self.motion(0), len(set(self.speakers[weights > 0]))
        count = min(_PATTERNS, len(set(self.speakers)) // _SPEAKERS_A_PATTERN)
        found = {key: own[0] for key, own in decompose(self.motion, like.size, weights[None], count).items()}
        kept = ~dominated(found["scores"], weights, self.speakers)
        mixtures = np.c_[weights, found["mixtures"] * kept].astype(np.float32)
        motion, squares = np.zeros((1 + count, *like.shape), np.float32), np.zeros(like.shape)
        for subject in np.flatnonzero(weights).tolist():
            own = self.motion(subject)
            motion += mixtures[subject, :, None, None, None] * own
            squares += weights[subject] * own**2
        variance = (squares - motion[0] ** 2) / (1 - weights @ weights) - np.square(motion[1:]).sum(axis=0)
        variance *= (1 - weights @ weights) * speakers / (speakers - 1 - kept.sum())
        return {"motion": motion, "variance": self.region.steadied(variance.sum(axis=1).clip(0).astype("f4"))}
