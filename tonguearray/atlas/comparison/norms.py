"""What is normal in an atlas's speakers, and how far one of them strays when left out of that."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.comparison.deviation import Norm, Region, cells_of, change_of, coarser, motion_of
from tonguearray.atlas.comparison.ranges import RangeNorm, range_of
from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import gathered, per_block, speaker_numbers, speaker_weights
from tonguearray.atlas.modes.pca import decompose
from tonguearray.atlas.modes.synthesis import event_frames
from tonguearray.blocks import piece
from tonguearray.errors import InputError
from tonguearray.registration.pyramid import runs_of
from tonguearray.schema import require
from tonguearray.schema.comparison import CELLS, NORMS
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import Task, inside, task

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
    (region, change), weights = (
        _region(stage, atlas, space),
        speaker_weights(members, np.ones(len(speakers), bool)),
    )
    ranges = _sample(stage, members, region)
    usual = weights @ ranges
    seen = change >= _SEEN * change.max()
    tested = seen & (usual >= _FAR * usual[seen].max())
    group = _Group(stage.parts, region, speakers, weights, ranges, tested)
    # Each fold is fitted afresh, as whatever a speaker has shaped makes that speaker look normal.
    folds = [np.flatnonzero(speakers % _MOST_FOLDS == n) for n in range(min(count, _MOST_FOLDS))]
    if count == 2:  # one speaker has no variance
        folds = []
    tasks = {f"norms/fold/{n}": partial(group.left_out, fold) for n, fold in enumerate(folds)}
    stage.run("Leaving out normal speakers", tasks | {"norms/all": partial(group.whole)})
    peaks, deficits, overall = np.full((3, len(speakers)), np.nan)
    for name, fold in zip(tasks, folds, strict=True):
        peaks[fold], (deficits[fold], _, overall[fold]) = stage.parts.load(name).values()

    def moments(values: np.ndarray) -> list[float]:
        mean = weights @ values
        return [mean, np.sqrt(weights @ (values - mean) ** 2 * count / (count - 1))]

    norm, reach = stage.parts.load("norms/all"), RangeNorm.of(ranges, weights, tested)
    result = atlas.drop_vars(NORMS, errors="ignore").assign(
        normal_motion=(
            ("frame", "pattern", "component", *CELLS),
            region.spread(norm["motion"]).swapaxes(0, 1),
        ),
        normal_variance=(("frame", *CELLS), region.spread(norm["variance"])),
        normal_speakers=count,
        normal_peak=("moment", moments(np.log(peaks.clip(1e-6)))),
        normal_range=(("moment", *CELLS), region.spread(np.stack([reach.mean, reach.sd]))),
        normal_tested=(CELLS, region.spread(tested, 0) > 0),
        normal_deficit=("moment", moments(deficits)),
        normal_overall_sd=moments(np.array([reach.deficit(own)[2] for own in ranges]))[1],
        normal_similarity=(
            "stage",
            [np.median(members[name]) for name in ("reference_likeness", "similarity")],
        ),
        left_out_peak=("normal", np.sort(peaks)),
        left_out_shortfall=("normal", np.sort(deficits)),
        left_out_overall_range=("normal", np.sort(np.exp(overall))),
    )
    events = event_frames(atlas)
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


def _region(stage: Stage, atlas: xr.Dataset, space: Space) -> tuple[Region, np.ndarray]:
    """Return the moving cells that nearly all speakers cover, and how much the image changes in each."""
    names, runs = (
        ("image", "coverage", "mean_motion"),
        runs_of(atlas.sizes["frame"], per_block(space.grid.shape)),
    )
    tasks = {
        f"norms/image/{run.start}": task(_small, space, *(piece(atlas[name], run) for name in names))
        for run in runs
    }
    images, coverage, *motion = np.hstack([part["all"] for part in stage.run("", tasks, keep=["all"])])
    cells, reach = cells_of(space.nodes), np.sqrt(np.var(motion, axis=1).sum(axis=0))
    inside = coarser(atlas.moving.values, space.grid, cells) >= 0.5
    # Faint motion is followed in some speakers and not in others, which would pass for a deviation.
    inside &= (reach > _FAINT * reach.max()) & (np.median(coverage, axis=0) >= _COVERED)
    if atlas.sizes["frame"] < 2 or not inside.any():
        raise InputError(
            "The atlas shows no motion to compare with. It needs several frames, and a region that nearly "
            "all of its speakers cover."
        )
    return Region(space.grid, space.nodes, inside), change_of(images, cells)[inside]


def _small(
    space: Space, image: np.ndarray, coverage: np.ndarray, motion: np.ndarray
) -> dict[str, np.ndarray]:
    cells = cells_of(space.nodes)
    volumes = [coarser(each, space.grid, cells) for each in (image, coverage)]
    return {"all": np.stack([*volumes, *coarser(motion, space.nodes, cells).swapaxes(0, 1)])}


def save_mean_motion(stage: Stage, atlas: xr.Dataset, region: Region) -> None:
    """Save the atlas's mean motion on the compared cells, for `motion_and_range`."""
    stage.run("", {"norms/mean": task(dict, samples=inside(_sampled(region, atlas.mean_motion)))})


def motion_and_range(parts: Parts, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a speaker's departure from the mean motion, and its range, from its sampled displacements."""
    return motion_of(samples), range_of(motion_of(samples + parts.load("norms/mean")["samples"]))


def _sample(stage: Stage, members: xr.Dataset, region: Region) -> np.ndarray:
    """Save each subject's motion in a part, and return the ``(subject, cell)`` ranges."""
    save_mean_motion(stage, members, region)
    tasks = {
        f"norms/motion/{n}": task(
            _motion, stage.parts, included, inside(_sampled(region, members.displacement, n))
        )
        for n, included in enumerate(members.included.values)
    }
    return gathered(stage, "Reading the normal speakers", tasks, "range")[0]


def _sampled(region: Region, fields: xr.DataArray, *subject: int) -> Task:
    """Return the task that gives every frame's displacements on the compared cells, a run at a time."""
    runs = runs_of(fields.sizes["frame"], per_block(region.grid.shape))
    return task(
        np.concatenate, [inside(task(region.sampled, piece(fields, (*subject, run)))) for run in runs]
    )


def _motion(parts: Parts, included: np.ndarray, samples: np.ndarray) -> dict[str, np.ndarray]:
    samples[~included] = np.nan
    motion, reach = motion_and_range(parts, samples)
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

    def whole(self) -> dict[str, np.ndarray]:
        return vars(self._fitted(self.weights))

    def left_out(self, fold: np.ndarray) -> dict[str, np.ndarray]:
        weights = self.weights.copy()
        weights[fold] = 0
        weights /= weights.sum()
        norm, reach = self._fitted(weights), RangeNorm.of(self.ranges, weights, self.tested)
        overall = (self.region.on_voxels(norm.deviation(self.motion(subject))[1]) for subject in fold)
        return {
            "peaks": np.array([np.fmax.reduce(each, axis=None) for each in overall]),
            "deficits": np.array([reach.deficit(self.ranges[subject]) for subject in fold]).T,
        }

    def _fitted(self, weights: np.ndarray) -> Norm:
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
        return Norm(motion, self.region.steadied(variance.sum(axis=1).clip(0).astype(np.float32)))
