"""The public contours that the contour benchmarks share, their splits, and the measures of error."""

import sys
from functools import cache

import numpy as np
import xarray as xr

import tonguearray as ta
from benchmarks.common import DATA, table
from tonguearray.contours.core.gaps import hide

LANDMARKS = [1, 8, 18]
SPEAKERS = ("it01", "it02", "it04", "it09", "pl02", "pl03", "pl04", "pl07")
ONE_FILE = {"it02": "vowel-series", "it09": "tongue-cart"}  # their two files are in different frames


@cache
def qin() -> xr.DataArray:
    return (
        ta.io.read_contours(DATA / "contours/qin/tongue.mat")
        .contour[0, :2236]
        .reset_coords(drop=True)
        .assign_coords(subject="qin")
    )


@cache
def fans(speaker: str) -> xr.Dataset:
    files = sorted((DATA / "contours/coretta").glob(f"{speaker}-{ONE_FILE.get(speaker, '*')}.tsv"))
    return ta.io.read_contours(files)


@cache
def prepared(speaker: str) -> xr.DataArray:
    """The frames that are whole once the well-seen fan lines are resampled to 24 points."""
    if speaker == "qin":
        return qin()
    contour = ta.contours.prepare(fans(speaker), span="usual").contour[0]
    return contour[contour.notnull().all(["point", "space"])]


@cache
def tracked() -> xr.Dataset:
    """Coretta's ten speakers as DeepLabCut tracked them: 11 points, at about 60 frames a second."""
    return ta.io.read_contours(DATA / "contours/coretta-dlc")[["contour"]]


def tracked_speakers() -> dict[str, xr.DataArray]:
    return {own["subject"].item(): own.dropna("frame", how="all") for own in tracked()["contour"]}


@cache
def tracked_model(speaker: str) -> xr.Dataset:
    return ta.contours.fit(split(tracked_speakers()[speaker])[0], landmarks=[1, 4, 8], centres=100)


def split(contour: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """60% of the recordings, or of the frames if they are shuffled, and the rest."""
    group = contour["recording"].values if "recording" in contour.coords else np.arange(len(contour))
    names = np.random.default_rng(0).permutation(np.unique(group))
    chosen = np.isin(group, names[: round(0.6 * len(names))])
    return contour[chosen], contour[~chosen]


@cache
def own_model(speaker: str) -> xr.Dataset:
    return ta.contours.fit(split(prepared(speaker))[0], landmarks=LANDMARKS)


@cache
def reference() -> xr.Dataset:
    return ta.contours.fit(qin(), landmarks=LANDMARKS)


def gappy(contour: xr.DataArray, share: float, keep: list[int], seed: int = 0) -> xr.DataArray:
    return contour.copy(data=hide(contour.values, "random", share, keep, np.random.default_rng(seed)))


def drawn(contour: xr.DataArray, count: int, seed: int) -> xr.DataArray:
    frames = np.random.default_rng(seed).choice(len(contour), count, replace=False)
    return gappy(contour[np.sort(frames)], 0.6, LANDMARKS, seed)


def distance(a, b) -> float:
    return float(np.nanmean(np.linalg.norm(np.asarray(a) - np.asarray(b), axis=-1)))


def miss(model: xr.Dataset, test: xr.DataArray) -> float:
    """The paper's measure, which counts the landmarks at zero."""
    return distance(ta.contours.predict(model, test).contour, test)


def band(result: xr.Dataset, test: xr.DataArray, given) -> tuple[float, float]:
    """Percent of the other points' coordinates within the 95% band, and the correlation of sd with error."""
    error, sd = (np.delete(a.values, given, axis=1).ravel() for a in (abs(result.contour - test), result.sd))
    return 100 * float((error < 1.96 * sd).mean()), float(np.corrcoef(error, sd)[0, 1])


def show(parts, on_request=()) -> None:
    """Print the tables that the command line names, or else all of ``parts``."""
    for part in [p for p in [*parts, *on_request] if p.__name__ in sys.argv[1:]] or parts:
        print(" ".join(part.__doc__.split()), end="\n\n")
        table(part())


def with_mean(rows: list[dict]) -> list[dict]:
    first, *columns = rows[0]
    return [*rows, {first: "mean"} | {name: float(np.mean([row[name] for row in rows])) for name in columns}]
