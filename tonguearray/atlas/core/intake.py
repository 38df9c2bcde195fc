"""Taking a cohort in: seeing that any task can fetch its frames, and following their motion."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from numpy import float32

from tonguearray.atlas.core.cohort import BLOCK_BYTES, per_block
from tonguearray.atlas.core.recording import Recording, Saved
from tonguearray.cine.mask_check import check_mask
from tonguearray.cine.motion.speaker import SpeakerModel, learn
from tonguearray.cine.movies import contents_of, evenly, own_box, own_grid, unpadded
from tonguearray.errors import InputError
from tonguearray.grid import Grid, transposed
from tonguearray.registration.averages import mean_of
from tonguearray.registration.pair import check_contrast
from tonguearray.registration.pyramid import Image, intensity_range, runs_of, working_order
from tonguearray.store import Stage
from tonguearray.store.lazy import frame_readers
from tonguearray.tasks import Task, blocks_of, call

LEARNT_BYTES = 2 * BLOCK_BYTES  # of the frames from which a speaker is learnt
_LEARNT_FRAMES = 8, 40
_PROBES = 0.2 + 0.6 * np.random.default_rng(0).random((64, 3))  # shares of the way along z, y and x


@dataclass(frozen=True, eq=False)
class _Copied:
    """A subject whose frames are saved, and what `_unpack` found in them."""

    name: str
    scanner: Grid
    saved: Saved
    survey: dict[str, np.ndarray]

    @property
    def seen(self) -> np.ndarray:
        return np.flatnonzero(self.survey["measured"])

    @property
    def runs(self) -> dict[int, np.ndarray]:
        """The measured frames of each run that has any."""
        numbers, starts = np.unique(self.seen // self.saved.run, return_index=True)
        return dict(zip(numbers.tolist(), np.split(self.seen, starts[1:]), strict=True))

    def frames(self, chosen: np.ndarray) -> np.ndarray:
        return self.saved.rows("frames", "image", chosen)

    def scaled(self, frames: np.ndarray, ends: np.ndarray) -> Image:
        """Scale frames in place, so that ``ends`` become 0 and 1."""
        frames -= float32(ends[0])
        frames /= float32(np.ptp(ends))
        return Image(frames, self.saved.grid)


def take_in(stage: Stage, cine: xr.Dataset, reference: str | int) -> list[Recording]:
    """Return each subject's recording, with its own motion and the ``reference`` image that `build` names."""
    subjects = dict(enumerate(_copied(stage, cine)))
    chosen = [_reference_frame(each, cine.frame.values, reference) for each in subjects.values()]
    tasks = {f"speaker/{n}": partial(_learn, each) for n, each in subjects.items()}
    masks = {
        f"mask/{n}": partial(_check_mask, each) for n, each in subjects.items() if each.survey["traced"].any()
    }
    stage.run("Learning the speakers", {**tasks, **masks})
    tasks = {
        f"motion/{n}/{run}": partial(_follow, each, frames, cine.time.values[n, frames])
        for n, each in subjects.items()
        for run, frames in each.runs.items()
    }
    noise = {f"noise/{n}": partial(_noise, each.saved) for n, each in subjects.items()}
    stage.run("Following their motion", {**tasks, **noise})
    stage.run("", {f"still/{n}/0": partial(_stills, each, chosen[n]) for n, each in subjects.items()})
    return [_recording(each, cine, 1 + chosen[n].size) for n, each in subjects.items()]


def model_of(saved: Saved) -> tuple[SpeakerModel, np.ndarray]:
    """Return what was learnt of a speaker, and the intensities that are 0 and 1 in it."""
    arrays = saved.parts.load(f"speaker/{saved.number}")
    ends = arrays.pop("range")
    return SpeakerModel.from_arrays(saved.grid, arrays), ends


def _copied(stage: Stage, cine: xr.Dataset) -> list[_Copied]:
    """Look through all frames. Those that tasks cannot quickly read from a store are copied to parts."""
    run = runs_of(cine.sizes["frame"], per_block(cine.image.shape[2:]))[0].stop
    blocks = {key: blocks_of(cine[key], subject=1, frame=run) for key in ("image", "mask") if key in cine}
    grids, places = [own_grid(cine, n) for n in range(cine.sizes["subject"])], []
    tasks: list[dict[str, Task]] = []
    for n, grid in enumerate(grids):
        box, order = own_box(cine, n), working_order(grid)
        readers = frame_readers({key: cine.variables[key].data[n, :, *box] for key in blocks})
        places.append(Saved(stage.parts, n, transposed(grid, order), order, run, readers))
        unpack, folder = partial(_unpack, box, order, not readers), "survey" if readers else "frames"
        runs = enumerate(zip(*(each[n] for each in blocks.values()), strict=True))
        tasks.append({f"{folder}/{n}/{r}": call(unpack, *own) for r, own in runs})
    stage.run("Reading frames", {name: task for own in tasks for name, task in own.items()})
    subjects = []
    for n, (name, grid) in enumerate(zip(cine.subject.values, grids, strict=True)):
        found = [
            stage.parts.load(part, "measured", "traced", "labels", "ends", "probes") for part in tasks[n]
        ]
        survey = {key: np.concatenate([each[key] for each in found]) for key in found[0]}
        survey["traced"] &= cine.has_mask.values[n] if "has_mask" in cine else True
        if not survey["measured"].any():
            raise InputError(
                f"Subject {name} is constant or NaN in every frame. Check its file and the selection, or "
                "leave it out."
            )
        subjects.append(_Copied(str(name), grid, places[n], survey))
    return subjects


def _unpack(
    box: tuple[slice, ...],
    order: tuple[int, ...],
    copy: bool,
    images: np.ndarray,
    masks: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    images, masks = run = unpadded(box, images, masks)
    contents = contents_of(run)
    measured = contents[:, 0]
    traced, labels = measured & contents[:, 1:].any(axis=1), np.r_[False, contents[measured, 1:].any(axis=0)]
    # Padding after the last frame is not saved.
    part = {
        key: values[: np.flatnonzero(present).max(initial=-1) + 1].transpose(0, *np.add(order, 1))
        for key, values, present in (("image", images, measured), ("mask", masks, traced))
        if copy
    }
    where = np.argwhere(masks[traced].any(axis=0))[:, ::-1]
    ends = np.stack([where.min(axis=0), where.max(axis=0)]) if len(where) else np.empty((0, 3), int)
    probes = np.where(measured[:, None], images[:, *_probed(images.shape[1:]).T], np.nan)
    return part | {"measured": measured, "traced": traced, "labels": labels, "ends": ends, "probes": probes}


def _probed(shape: tuple[int, ...]) -> np.ndarray:
    return (_PROBES * shape).astype(int)


def _reference_frame(subject: _Copied, numbers: np.ndarray, reference: str | int) -> np.ndarray:
    """Return the position of the frame that is the reference image, or none if that is the mean."""
    seen = subject.seen
    if isinstance(reference, str):
        return seen[: int(reference == "first")]
    if reference not in numbers[seen]:
        raise InputError(
            f'Subject {subject.name} has no frame {reference}. Choose another reference, or "mean".'
        )
    return seen[numbers[seen] == reference]


def _learn(subject: _Copied) -> dict[str, np.ndarray]:
    most = int(np.clip(LEARNT_BYTES // (4 * subject.saved.grid.size.prod()), *_LEARNT_FRAMES))
    seen = subject.seen
    frames = subject.frames(seen[evenly(len(seen), most)])
    ends = np.median([intensity_range(frame) for frame in frames[:: -(-len(frames) // 5)]], axis=0)
    return learn(subject.scaled(frames, ends)).to_arrays() | {"range": ends}


def _check_mask(subject: _Copied) -> dict[str, np.ndarray]:
    traced = np.flatnonzero(subject.survey["traced"])
    image, mask = (
        subject.saved.rows("frames", key, traced[[len(traced) // 2]])[0] for key in ("image", "mask")
    )
    check_mask(image, mask, subject.saved.grid, f"subject {subject.name}")
    return {}


def _follow(subject: _Copied, chosen: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
    model, ends = model_of(subject.saved)
    found, rows = (
        model.follow(subject.scaled(subject.frames(chosen), ends), times),
        chosen % subject.saved.run,
    )
    steps = np.zeros((rows[-1] + 1, *found.steps.shape[1:]), float32)
    steps[rows] = found.steps
    return vars(found) | {"steps": steps, "energy": model.energy_of(found.steps)}


def _noise(saved: Saved) -> dict[str, np.ndarray]:
    model, _ = model_of(saved)
    steps = model.noise_steps()
    return {"steps": steps, "energy": model.energy_of(steps).mean()}


def _stills(subject: _Copied, reference: np.ndarray) -> dict[str, np.ndarray]:
    """Return the sharp mean of a subject's frames, and then its reference image if that is a single frame."""
    parts, number = subject.saved.parts, subject.saved.number
    dark, bright = parts.load(f"speaker/{number}", "range")["range"].astype(float32)
    sums = sum(parts.load(f"motion/{number}/{run}", "sums")["sums"] for run in subject.runs)
    stills = [
        dark + (bright - dark) * mean_of(np.asarray(sums)),
        *(subject.frames(reference) if reference.size else ()),
    ]
    check_contrast(stills[-1], f"The reference image of subject {subject.name}")
    return {"image": np.stack(stills), "range": np.array(intensity_range(stills[-1]))}


def _recording(subject: _Copied, cine: xr.Dataset, stills: int) -> Recording:
    parts, number, survey, seen = subject.saved.parts, subject.saved.number, subject.survey, subject.seen
    found = [parts.load(f"motion/{number}/{run}", "poses", "spoilt", "energy") for run in subject.runs]
    poses, artefact = np.zeros((cine.sizes["frame"], 6)), np.zeros(cine.sizes["frame"], bool)
    poses[seen], artefact[seen], energy = (np.concatenate([each[key] for each in found]) for key in found[0])
    measured = survey["measured"] & ~artefact
    traced = survey["traced"] & measured
    span, scanner, ends = slice(seen[0], seen[-1] + 1), subject.scanner, survey["ends"]
    corners = np.empty((0, 3))
    if len(ends):
        corners = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, ends.max(axis=0), ends.min(axis=0))
    energy -= parts.load(f"noise/{number}", "energy")["energy"]
    return Recording(
        name=subject.name,
        saved=subject.saved,
        scanner=scanner,
        range=tuple(parts.load(f"still/{number}/0", "range")["range"].tolist()),
        start=int(seen[0]),
        frames=cine.frame.values[span],
        times=cine.time.values[number, span],
        measured=measured[span],
        traced=traced[span],
        artefact=artefact[span],
        labels=tuple(np.unique(np.flatnonzero(survey["labels"]) % 256).tolist()),
        mask_corners=scanner.to_world(corners),
        probe_points=scanner.to_world(_probed(scanner.shape)[:, ::-1]),
        probes=survey["probes"][span],
        poses=poses[span],
        activity=float(np.sqrt(max(energy[~artefact[seen]].mean(), 0))),
        stills=stills,
    )
