"""The main jobs on simulated speakers, from files to stores, measured against the truth."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from praatio import textgrid

from tonguearray import annotations, atlas, contours, io, stats
from tonguearray.grid import volume
from tonguearray.outputs import renewing
from tonguearray.phantom.airway import airway_study
from tonguearray.phantom.anatomy import MUSCLES
from tonguearray.phantom.cine import speakers, structural_atlas
from tonguearray.phantom.contours import contour_cohort, contour_sensors
from tonguearray.phantom.speaker import Speaker
from tonguearray.phantom.speech import EVENTS
from tonguearray.phantom.truth import AtlasErrors, atlas_errors
from tonguearray.phantom.voicing import STIMULI, voicing_study
from tonguearray.store import write_store
from tonguearray.tasks import compute, task

SUBJECTS, FRAMES, SHAPE = 6, 12, (48, 48, 32)
_PATIENT = SUBJECTS  # a seed that none of them has
LANDMARKS, MISSING, FEW = (1, 8, 18), 0.6, 30
MADE = {
    "inputs": "the simulated files: contours, TextGrids, tables, NIfTI movies and masks",
    "voicing.zarr": "the finding: voiced against voiceless stops in ultrasound",
    "cine.zarr": "the movies",
    "atlas.zarr": "their 4D atlas, with muscles",
    "contours.zarr": "the traced contours",
    "model.zarr": "the landmark-to-contour model",
    "predicted.zarr": "whole contours from the landmarks of held-out recordings",
}


@dataclass(frozen=True)
class Outcome:
    """The demo's errors against the truth, and its finding in words.

    The errors of contours are mean distances in mm, without the landmarks.
    """

    atlas: AtlasErrors
    predicted: float
    mean_shape: float
    adapted: float
    finding: str


def run_demo(folder: str | os.PathLike[str] = "tonguearray-demo") -> Outcome:
    """Simulate a small study as ordinary files, and take them to a finding, an atlas and a contour model.

    Parameters
    ----------
    folder
        Where to leave the files and stores. An earlier demo there is replaced, and no other file is touched.

    Returns
    -------
    Outcome
        The finding in words, and the errors of the atlas and the model against the known truth.

    Examples
    --------
    >>> outcome = ta.phantom.run_demo("study")
    >>> outcome.atlas.tissue_spread < outcome.atlas.tissue_spread_before
    True
    """
    with renewing(Path(folder), MADE) as work:
        group = speakers(SUBJECTS, frames=FRAMES, shape=SHAPE)
        _write_study(group, work / "inputs")
        _write_real_time(work / "inputs/real-time")
        finding, errors = _finding_job(work), _contour_job(work)
        return Outcome(_atlas_job(work, group), *errors, finding)


def _finding_job(work: Path) -> str:
    inputs = work / "inputs"
    _write_ultrasound(inputs / "ultrasound")
    io.write_csv(STIMULI.rename(columns={"prompt": "word"}), inputs / "stimuli.csv")
    stops = annotations.tokens(
        io.read_contours(inputs / "ultrasound"), match="[td]", table=inputs / "stimuli.csv"
    )
    result = stats.contrast(stops, by="voicing", levels=["voiceless", "voiced"], within="vowel")
    return write_store(result, work / "voicing.zarr").attrs["summary"]


def _write_ultrasound(folder: Path) -> None:
    """For each speaker, a table of contours and a TextGrid of one recording, with a word every second."""
    study = voicing_study()
    points, labels = io.long_table(study), annotations.intervals(study)
    for (name, own), (_, said) in zip(points.groupby("subject"), labels.groupby("subject"), strict=True):
        begins = {word: float(turn) for turn, word in enumerate(own["recording"].unique())}
        own = own.assign(time=own["time"] + own["recording"].map(begins))
        io.write_csv(own[["time", "point", "x", "y"]].round(3), folder / f"{name}.csv")
        said = said.assign(**{end: said[end] + said["recording"].map(begins) for end in ("start", "end")})
        _write_textgrid(said, folder / f"{name}.TextGrid")


def _write_textgrid(intervals: pd.DataFrame, path: Path) -> None:
    grid, end = textgrid.Textgrid(), float(np.ceil(intervals["end"].max()))
    for tier, rows in intervals.round(3).groupby("tier", sort=False):
        grid.addTier(textgrid.IntervalTier(tier, rows[["start", "end", "label"]].to_numpy().tolist(), 0, end))
    path.parent.mkdir(exist_ok=True)
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def _atlas_job(work: Path, group: list[Speaker]) -> AtlasErrors:
    cine, _ = io.import_cine(
        work / "inputs/cohort.csv", work / "cine.zarr", events=work / "inputs/events.csv"
    )
    muscles, tongue = (
        io.read_volume(work / f"inputs/structural/{name}.nii.gz") for name in ("muscles", "mask")
    )
    built = atlas.build(cine, work / "unlabelled.zarr")
    atlas.label(built, muscles, tongue, work / "atlas.zarr", names=MUSCLES)
    return atlas_errors(built, group, frames=range(2, FRAMES, 4))


def _write_study(group: list[Speaker], inputs: Path) -> None:
    patient = Speaker(_PATIENT, FRAMES, SHAPE, patient=True, tip=0)
    # This comes first, so that the threads share the anatomy that it caches.
    structure = structural_atlas(shape=(64, 64, 44))
    for name in ("image", "mask", "muscles"):
        io.write_volume(structure[name], inputs / f"structural/{name}.nii.gz")
    tasks = [task(_write_speaker, speaker, inputs) for speaker in (*group, patient)]
    compute(tasks, label="Simulating speakers")
    io.write_csv(_cohort_table(group), inputs / "cohort.csv")
    io.write_csv(_cohort_table([patient]), inputs / "patients.csv")
    events = [
        {"subject": speaker.name, "event": event, "time": round(frame / FRAMES, 4)}
        for speaker in (*group, patient)
        for event, frame in zip(EVENTS, speaker.event_frames, strict=True)
    ]
    io.write_csv(pd.DataFrame(events), inputs / "events.csv")


def _write_speaker(speaker: Speaker, inputs: Path) -> None:
    time = ("frame", np.arange(FRAMES) / FRAMES)
    for folder, draw, dtype in (("images", speaker.image, np.int16), ("masks", speaker.mask, np.uint8)):
        movie = xr.concat([draw(frame) for frame in range(FRAMES)], "frame").assign_coords(time=time)
        io.write_volume(movie.astype(dtype), inputs / folder / f"{speaker.name}.nii.gz")
    middles = np.array([0, *speaker.event_frames, FRAMES - 1]) / FRAMES
    bounds = (middles[1:] + middles[:-1]) / 2
    phones = {"tier": "phones", "label": [*EVENTS], "start": bounds[:-1], "end": bounds[1:]}
    _write_textgrid(pd.DataFrame(phones), inputs / "phones" / f"{speaker.name}.TextGrid")


def _write_real_time(folder: Path) -> None:
    """Write midsagittal movies with TextGrids, and one traced frame of the first speaker."""
    study = airway_study(SUBJECTS, frames=40, pixels=50)
    for name in study["subject"].values:
        own = study.sel(subject=name)
        io.write_volume(own["image"].assign_attrs(affine=own["affine"].values), folder / f"{name}.nii.gz")
        closed, time = own["true_tip_degree"].values < 3, own["time"].values
        starts = np.flatnonzero(np.diff(closed, prepend=~closed[0]))
        bounds = np.append((time[starts] - time[1] / 2).clip(0), time[-1])
        phones = {"label": np.where(closed[starts], "t", "a"), "start": bounds[:-1], "end": bounds[1:]}
        onsets = bounds[:-1][closed[starts]]
        said = np.resize(["tar", "top", "tall"], len(onsets) - 1)
        words = {"tier": "words", "label": said, "start": onsets[:-1], "end": onsets[1:]}
        tiers = [pd.DataFrame(phones).assign(tier="phones"), pd.DataFrame(words)]
        _write_textgrid(pd.concat(tiers), folder / f"{name}.TextGrid")
    first = study.isel(subject=0)
    gaps = [values for name, values in first.items() if str(name).startswith("true_")]
    frame = int(np.min(gaps, axis=0).argmax())  # the one whose airway is most open
    io.write_volume(volume(first.sel(frame=frame), "mask"), folder / "tracing.nii.gz")
    table = pd.DataFrame({"subject": study["subject"], "image": study["subject"] + ".nii.gz"})
    traced = pd.DataFrame({"mask": ["tracing.nii.gz"], "mask_frame": [str(frame)]})
    io.write_csv(table.join(traced), folder / "cohort.csv")


def _cohort_table(group: Sequence[Speaker]) -> pd.DataFrame:
    rows = [(s.name, f"images/{s.name}.nii.gz", f"masks/{s.name}.nii.gz") for s in group]
    return pd.DataFrame(rows, columns=["subject", "image", "mask"])


def _contour_job(work: Path) -> tuple[float, float, float]:
    study = contour_cohort(2, share=MISSING, keep=LANDMARKS)
    known, new = (study.isel(subject=[number]) for number in range(2))
    runs = contour_cohort(2, gaps="runs", keep=LANDMARKS).isel(subject=[1], frame=np.arange(FEW) * 13)
    tables = {"contours": known.drop_vars("truth"), "new-speaker": runs.drop_vars("truth")}
    for name, dataset in (tables | {"ema": contour_sensors(new)}).items():
        io.write_csv(io.long_table(dataset).round(3), work / f"inputs/{name}.csv")

    traced = write_store(io.read_contours(work / "inputs/contours.csv"), work / "contours.zarr")
    training, test = {"frame": slice(400)}, {"frame": slice(400, None)}
    model = write_store(contours.fit(traced.isel(training), landmarks=LANDMARKS), work / "model.zarr")
    predicted = write_store(contours.predict(model, traced.isel(test)), work / "predicted.zarr")
    adapted = contours.adapt(model, io.read_contours(work / "inputs/new-speaker.csv"))
    return (
        _error(predicted["contour"], known.isel(test)),
        _error(model["mean_contour"], known.isel(test)),
        _error(contours.predict(adapted, new.isel(test))["contour"], new.isel(test)),
    )


def _error(contour: xr.DataArray, study: xr.Dataset) -> float:
    distance = np.linalg.norm(contour.values - study["truth"].values, axis=-1)
    return float(np.delete(distance, LANDMARKS, axis=-1).mean())
