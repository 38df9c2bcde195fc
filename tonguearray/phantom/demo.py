"""Both main jobs on simulated speakers, from files to stores, measured against the truth."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import xarray as xr

from tonguearray import atlas, contours, io
from tonguearray.phantom.anatomy import MUSCLES
from tonguearray.phantom.cine import speakers, structural_atlas
from tonguearray.phantom.contours import contour_cohort, contour_sensors
from tonguearray.phantom.own_files import renewing
from tonguearray.phantom.speaker import Speaker
from tonguearray.phantom.speech import EVENTS
from tonguearray.phantom.truth import AtlasErrors, atlas_errors
from tonguearray.store import write_store
from tonguearray.tasks import compute

SUBJECTS, FRAMES, SHAPE = 6, 16, (60, 60, 40)
LANDMARKS, MISSING, FEW = (1, 8, 18), 0.6, 30
MADE = {
    "inputs": "the simulated files: NIfTI movies and masks, tables, and a structural atlas",
    "cine.zarr": "the movies",
    "atlas.zarr": "their 4D atlas, with muscles",
    "contours.zarr": "the traced contours",
    "model.zarr": "the landmark-to-contour model",
    "predicted.zarr": "whole contours from the landmarks of held-out recordings",
}


@dataclass(frozen=True)
class Outcome:
    """The demo's errors against the truth. Those of contours are mean distances in mm, landmarks left out."""

    atlas: AtlasErrors
    predicted: float
    mean_shape: float
    adapted: float


def run_demo(folder: str | os.PathLike[str] = "tonguearray-demo") -> Outcome:
    """Simulate a small study as ordinary files, import them, and run both main jobs.

    Parameters
    ----------
    folder
        Where to leave the files and stores. An earlier demo there is replaced, and no other file is touched.
    """
    with renewing(Path(folder), MADE) as work:
        return Outcome(_atlas_job(work), *_contour_job(work))


def _atlas_job(work: Path) -> AtlasErrors:
    group = speakers(SUBJECTS, frames=FRAMES, shape=SHAPE)
    _write_study(group, work / "inputs")
    cine, _ = io.import_cine(
        work / "inputs/cohort.csv", work / "cine.zarr", events=work / "inputs/events.csv"
    )
    muscles, tongue = (
        io.read_volume(work / f"inputs/structural/{name}.nii.gz") for name in ("muscles", "mask")
    )
    built = atlas.build(cine, work / "unlabelled.zarr")
    atlas.label(built, muscles, tongue, work / "atlas.zarr", names=MUSCLES)
    return atlas_errors(built, group, frames=range(1, FRAMES, 3))


def _write_study(group: list[Speaker], inputs: Path) -> None:
    patient = Speaker(len(group), FRAMES, SHAPE, patient=True)
    structure = structural_atlas(
        shape=(80, 80, 54)
    )  # first, so that threads share the anatomy that it caches
    for name in ("image", "mask", "muscles"):
        io.write_volume(structure[name], inputs / f"structural/{name}.nii.gz")
    tasks = [dask.delayed(partial(_write_speaker, speaker, inputs))() for speaker in (*group, patient)]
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
