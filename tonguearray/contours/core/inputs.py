"""Check the arrays that users give, and read their frames in blocks so that any number fits in memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, filled_lengths, piece, source_of, spans
from tonguearray.errors import InputError
from tonguearray.schema.validation import with_axes_in_order
from tonguearray.tasks import Task, compute, task

DIMS = ("subject", "frame", "point", "space")
BLOCK_VALUES = 1_000_000
MAX_COORDINATES = 900  # of one contour: covariances grow with its square, and their factors with its cube
FOLDS = 5
UNNAMED = xr.DataArray(np.array("", object))  # stands for a column of names that the data lacks
_FULL_WEIGHT = 20  # speakers count equally, except those with fewer frames than this


def positions(data: xr.DataArray | xr.Dataset, space: int | None = None) -> xr.DataArray:
    """Return the ``(..., point, space)`` positions of contours or EMA, with ``space`` axes if given.

    Where 2 are wanted, x, y and z will do. The z stays, so that the array is still as it is stored.
    """
    if isinstance(data, xr.Dataset):
        name = next((name for name in ("contour", "position") if name in data), None)
        if name is None:
            raise InputError(f"expected contours or EMA, not a dataset of kind {data.attrs.get('kind')!r}")
        data = data[name]
    if not isinstance(data, xr.DataArray) or not {"point", "space"} <= set(data.dims):
        raise InputError(
            f"expected an xarray.DataArray with dimensions (frame, point, space), not "
            f"{getattr(data, 'dims', type(data).__name__)}: wrap it in xarray.DataArray(values, dims=...)"
        )
    data = with_axes_in_order(data) if (count := data.sizes["space"]) > 1 else data
    has_z = data["space"].values.tolist() == ["x", "y", "z"]
    if count not in ((space,) if space else (2, 3)) and not (space == 2 and has_z):
        raise InputError(f"points must have {space or '2 or 3'} coordinates, and these have {count}")
    return data.transpose(..., "point", "space")


def cohort(data: xr.DataArray | xr.Dataset, space: int | None = None) -> xr.DataArray:
    """Return the positions with exactly the dimensions (subject, frame, point, space), to learn from."""
    array = positions(data, space).isel(space=slice(space))
    if "frame" not in array.dims or not set(array.dims) <= set(DIMS):
        raise InputError(
            f"expected dimensions (frame, point, space), with or without subject, not {array.dims}"
        )
    if array.sizes["point"] * array.sizes["space"] > MAX_COORDINATES:
        raise InputError(
            f"contours of {array.sizes['point']} points are over the limit of {MAX_COORDINATES} coordinates: "
            "resample them with `tonguearray contours prepare --points N`"
        )
    if array.size == 0:
        raise InputError(f"there are no contours to learn from: the sizes are {dict(array.sizes)}")
    array = array if "subject" in array.dims else array.expand_dims("subject")
    return array.transpose(*DIMS).assign_coords(point=array["point"].values)


def is_named(array: xr.DataArray) -> bool:
    """Whether the points are sensors, which have names, rather than places along a contour."""
    return array["point"].dtype.kind not in "iuf"


def check_point_count(array: xr.DataArray, expected: int) -> None:
    """Refuse contours that have another number of points than the model's."""
    if is_named(array) or array.sizes["point"] != expected:
        raise InputError(
            f"the model has contours of {expected} points, and the input has {array.sizes['point']} points: "
            f"resample with `tonguearray contours prepare STORE --points {expected} -o OUTPUT`"
        )


def measured(values: np.ndarray) -> np.ndarray:
    """Copy positions as float64. A point that lacks one coordinate becomes missing altogether."""
    values = np.array(values, dtype=float, order="C")
    values[~np.isfinite(values @ np.ones(values.shape[-1]))] = np.nan
    return values


def subjects(array: xr.DataArray) -> list[str]:
    """Return the subjects' names, which are empty if the array has none."""
    if "subject" in array.coords:
        return [str(name) for name in np.ravel(array["subject"].values)]
    return [""] * array.sizes.get("subject", 1)


def sessions(array: xr.DataArray) -> xr.DataArray:
    """Return the column that names a subject's sessions, or else one empty name."""
    return next((array[name] for name in array.coords if str(name).casefold() == "session"), UNNAMED)


def reach(values: Any) -> np.ndarray:
    """Count each subject's frames before its padding, as far as that is known without reading a store."""
    if source := source_of(values, waiting=True):
        return source.reach
    return filled_lengths(values) if isinstance(values, np.ndarray) else np.full(len(values), values.shape[1])


def blocks(values: Any, coordinates: int) -> list[Span]:
    """Cut ``(subject, frame, ...)`` values into blocks for contours of so many coordinates, less padding."""
    return spans(reach(values), most=max(BLOCK_VALUES // coordinates, 1))


def like(source: xr.DataArray, result: Any) -> Any:
    """Return an assembled result lazily if its source is lazy, and otherwise in memory."""
    return result if source.chunks else np.asarray((source_of(result) or result)[:])


def shared(value: Any) -> Task:
    """Return a task that stands for a large value, so that it travels once for all the tasks that need it."""
    return task(lambda: value)


@dataclass(frozen=True)
class Sample:
    """Frames in memory, with the number of each one's subject, frame, speaker and recording."""

    contour: np.ndarray
    subject: np.ndarray
    frame: np.ndarray
    speaker: np.ndarray
    recording: np.ndarray
    weight: np.ndarray

    def __getitem__(self, frames: np.ndarray) -> "Sample":
        return Sample(*(part[frames] for part in vars(self).values()))

    def folds(self) -> list[np.ndarray]:
        """Mark the frames that each fold holds out: whole speakers, or else recordings, or else blocks."""
        _, group = np.unique(self.speaker if np.ptp(self.speaker) else self.recording, return_inverse=True)
        fold = group % FOLDS if group.any() else np.arange(len(group)) * FOLDS // len(group)
        return [fold == number for number in np.unique(fold)]


def read_sample(array: xr.DataArray, limit: int) -> tuple[Sample, np.ndarray]:
    """Read about ``limit`` frames, evenly spread over each subject, and count each subject's frames.

    Frames with no point are left out. Weights make speakers count equally.
    """
    parts = blocks(array.data, math.prod(array.shape[2:]))
    values = [piece(array, span) for span in parts]
    if sum(span.stop - span.start for span in parts) <= limit:  # then reading them once is enough
        values = compute(values)
    found = compute([task(_traced, each) for each in values], label="Reading contours")
    traced = np.zeros(array.shape[:2], bool)
    for span, marks in zip(parts, found, strict=True):
        traced[span.subject, span.frames] = marks
    totals = traced.sum(axis=1)
    if not totals.any():
        raise InputError("there are no contours to learn from: every point of every frame is missing")
    quota = max(limit // int(np.count_nonzero(totals)), 50) if totals.sum() > limit else limit
    chosen = np.zeros_like(traced)
    for row, total, picks in zip(traced, totals.tolist(), chosen, strict=True):
        picks[np.flatnonzero(row)[np.linspace(0, total - 1, min(quota, total)).round().astype(int)]] = True
    rows = [task(_rows, each, chosen[s.subject, s.frames]) for s, each in zip(parts, values, strict=True)]
    contour = np.concatenate(compute(rows, label="Reading contours"))
    subject, frame = np.nonzero(chosen)
    speaker = _numbered(array, "speaker", subject, frame) if "speaker" in array.coords else subject
    weight = 1 / np.bincount(speaker).clip(_FULL_WEIGHT)[speaker]
    recording = _numbered(array, "recording", subject, frame)
    return Sample(contour, subject, frame, speaker, recording, weight / weight.mean()), totals


def _traced(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values).all(axis=2).any(axis=1)


def _rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return measured(values[rows])


def _numbered(array: xr.DataArray, name: str, subject: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Number the distinct values that a coordinate has at these frames."""
    if name not in array.coords:
        return np.zeros(len(frame), int)
    picks = {"subject": xr.Variable("pick", subject), "frame": xr.Variable("pick", frame)}
    values = array[name].variable.isel(picks, missing_dims="ignore").values
    return np.unique(np.broadcast_to(values, frame.shape).astype(object).astype(str), return_inverse=True)[1]
