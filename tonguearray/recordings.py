"""The one way to sort a subject's frames into recordings, and the columns that describe frames or tokens."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, fill_of, piece, power_of_two, source_of
from tonguearray.schema import validate
from tonguearray.schema.validation import as_text
from tonguearray.tasks import BLOCK_BYTES, inside, task

FRAMES = ("subject", "frame")
GAP = 2.5  # usual steps. One lost frame is bridged, and two or more are a gap
_SLOWEST = 0.1  # s a frame. A whole sound fits between traces that are further apart
_EXACT, _MANY = 0.02, 10  # only a clock keeps this many frames evenly spaced, to within this share of a step
_COUNTER = re.compile("tok|rep|trial|item", re.IGNORECASE)  # names of columns that number the tokens
_BLANK, _NO_TIME = xr.Variable((), np.array("", object)), xr.Variable((), np.nan)


@dataclass(frozen=True, eq=False)
class Recording:
    """One recording. ``subject`` and ``frames`` are positions in the dataset, with frames in order of time.

    If the frames have no times, ``time`` counts them and ``timed`` is false. Frames that were ``picked`` one
    by one, as at each vowel's middle, are no movie: nothing is known of the time between them.
    """

    subject: int
    name: str
    frames: np.ndarray
    time: np.ndarray
    timed: bool = True
    picked: bool = False

    @cached_property
    def step(self) -> float:
        """The usual time from one frame to the next, or 0 if no frame follows another."""
        steps = np.sort(np.diff(self.time))
        steps = steps[steps > 0]
        return float(steps[(len(steps) - 1) // 2]) if len(steps) and not self.picked else 0.0

    @cached_property
    def joined(self) -> np.ndarray:
        """Whether each frame is followed by the next without a gap."""
        steps = np.diff(self.time)
        return np.append((steps > 0) & (steps <= GAP * self.step), False)

    def nearest(self, times: np.ndarray) -> np.ndarray:
        """The place among the recording's frames that is nearest to each time."""
        return np.searchsorted((self.time[1:] + self.time[:-1]) / 2, times)

    def part(self, start: int, stop: int) -> "Recording":
        """Some of the recording's frames, by their places in it."""
        kept = slice(max(start, 0), stop)
        return replace(self, frames=self.frames[kept], time=self.time[kept])

    def stretches(self, measured: np.ndarray) -> list[slice]:
        """The parts of ``frames`` and ``time`` that have no gap, and are ``measured`` throughout."""
        ends = np.flatnonzero(~self.joined | (measured != np.append(measured[1:], False))) + 1
        return [slice(a, b) for a, b in zip([0, *ends.tolist()], ends.tolist(), strict=False) if measured[a]]


def with_subject(data: xr.Dataset) -> xr.Dataset:
    """Check a dataset. If one subject was selected, its frames and tokens get that dimension back."""
    if "kind" in data.attrs:
        return validate(data)
    return data.expand_dims("subject") if "subject" in data.coords and not data["subject"].dims else data


def recordings(data: xr.Dataset) -> list[Recording]:
    """Return every recording, subject by subject, without the padding. `split_frames` gives the rules."""
    source = data.attrs.get("source_kind") or data.attrs.get("kind")
    traced = source in ("contours", "ema") or "frame" in getattr(data.variables.get("recording"), "dims", ())
    sources = [source_of(data.variables[name]) for name in ("time", "recording") if name in data.variables]
    reach = np.zeros(data.sizes["subject"], int)
    for each in sources:
        reach = np.maximum(reach, each.reach if each and each.ndim == 2 else data.sizes["frame"])
    numbers = data.get_index("frame")
    found: list[Recording] = []
    for n, count in enumerate(np.where(reach, reach, data.sizes["frame"]).tolist()):
        names, time = _row(data, "recording", n, count), _row(data, "time", n, count, _NO_TIME).astype(float)
        untimed = (names[np.isnan(time)] != "").any()
        marks = [_row(data, name, n, count) for name in _token_columns(data)] if untimed else []
        order = numbers[:count].argsort() if numbers.is_unique else np.arange(count)  # undo any shuffle
        split = split_frames(time[order], names[order], [mark[order] for mark in marks], n)
        own = [replace(each, frames=order[each.frames]) for each in split]
        movies = not traced or all(map(_keeps_clock, own))
        found += own if movies else _with_picked(own, _row(data, "label", n, count))
    return found


def split_frames(
    time: np.ndarray, names: np.ndarray, marks: Sequence[np.ndarray] = (), subject: int = 0
) -> Iterator[Recording]:
    """Sort one subject's frames into recordings, by each frame's time and its recording's name.

    Frames of one name belong together wherever they stand. Frames with no name start a new recording
    wherever time runs back, and stand alone if they have no time either. Frames with a name and no time are
    split wherever one of the columns ``marks`` changes, since a table often holds a few from each token.
    """
    timed = np.isfinite(time)
    real = np.flatnonzero(timed | (names != ""))
    if not len(real):
        yield from (Recording(subject, "", np.array([n]), np.zeros(1), False) for n in range(len(time)))
        return
    codes, known = pd.factorize(names[real])
    for name, frames in zip(known, split_by(codes, real), strict=True):
        if not timed[frames].any():
            changes = np.any([np.diff(pd.factorize(mark[frames])[0]) for mark in marks], axis=0)
            for part in np.split(frames, np.flatnonzero(changes) + 1):
                yield Recording(subject, str(name), part, np.arange(len(part), dtype=float), False)
            continue
        frames = frames[timed[frames]]
        if name != "":
            parts = [frames[np.argsort(time[frames], kind="stable")]]
        else:
            parts = np.split(frames, np.flatnonzero(np.diff(time[frames]) < 0) + 1)
        yield from (Recording(subject, str(name), part, time[part]) for part in parts)


def _with_picked(own: list[Recording], labels: np.ndarray) -> list[Recording]:
    """Tell a subject's movies from its frames that were exported one by one."""
    movies = [_keeps_clock(each) or _is_dense(each, labels[each.frames]) for each in own]
    clocks = np.unique([e.step for e, movie in zip(own, movies, strict=True) if movie and len(e.frames) > 2])
    # Any two frames are evenly spaced, so they are a movie only by the clock of a longer one.
    return [
        each
        if movie and (len(each.frames) > 2 or (each.step <= GAP * clocks).any())
        else replace(each, picked=True)
        for each, movie in zip(own, movies, strict=True)
    ]


def _keeps_clock(recording: Recording) -> bool:
    even = np.abs(np.diff(recording.time) - recording.step) <= _EXACT * recording.step
    return recording.timed and len(recording.frames) >= _MANY and even.mean() > 0.9


def _is_dense(recording: Recording, labels: np.ndarray) -> bool:
    """Whether frames come quickly, and mostly share their neighbour's label."""
    quick = recording.step <= _SLOWEST or not recording.timed
    return quick and 2 * int(np.sum(labels[1:] == labels[:-1])) >= len(labels) - 1 > 0


def _token_columns(data: xr.Dataset) -> list[str]:
    """Return the columns that stay the same throughout an utterance. The label changes with each phone."""
    return [
        name
        for name in columns(data, FRAMES)
        if name != "label" and (data[name].dtype.kind in "OUT" or _COUNTER.match(name))
    ]


def split_by(codes: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The values that have the code 0, those that have the code 1, and so on."""
    return np.split(values[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def values_in(data: xr.Dataset, name: str, found: Sequence[Recording]) -> Iterator[np.ndarray]:
    """Yield a column's values in each recording's frames, reading one subject at a time and no padding."""
    for subject, group in groupby(found, lambda each: each.subject):
        own = list(group)
        values = _row(data, name, subject, 1 + max(each.frames.max() for each in own))
        yield from (values[each.frames] for each in own)


def _row(data: xr.Dataset, name: str, subject: int, count: int, absent: xr.Variable = _BLANK) -> np.ndarray:
    """A column's values in one subject's first frames, or ``absent`` if there is no such column."""
    variable = data.variables.get(name, absent)
    if variable.dims == FRAMES and (source := source_of(variable)):
        values = source[subject, :count]
    else:
        values = variable.isel(subject=subject, frame=slice(count), missing_dims="ignore").values
    return np.broadcast_to(_plain(values), count)


def gathered(variable: xr.Variable, subject: int, frames: np.ndarray) -> Any:
    """Return these frames of one subject as an argument for a task, which reads a block of them at a time."""
    used, order = np.unique(frames, return_inverse=True)
    run = power_of_two(BLOCK_BYTES // max(math.prod(variable.shape[2:]) * variable.dtype.itemsize, 1))
    pieces = [
        piece(variable, (subject, slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own))
        for own in np.split(used, np.flatnonzero(np.diff(used // run)) + 1)
    ]
    return inside(task(_in_order, pieces, slice(None) if np.array_equal(used, frames) else order))


def _in_order(pieces: list[np.ndarray], order: np.ndarray | slice) -> np.ndarray:
    return np.concatenate(pieces)[order]


def spread(data: xr.Dataset, name: str, dims: tuple[str, ...]) -> np.ndarray:
    """Return a column's value at every place along ``dims``, or empty text if there is no such column."""
    variable = data.variables.get(name, _BLANK).to_base_variable().compute()
    return variable.copy(data=_plain(variable.values)).set_dims({dim: data.sizes[dim] for dim in dims}).values


def _plain(values: np.ndarray) -> np.ndarray:
    return as_text(values) if values.dtype.kind in "OUST" else values


def columns(data: xr.Dataset, dims: tuple[str, ...]) -> list[str]:
    """The names of the variables that have one value for each place along some of ``dims``."""
    return [str(name) for name, variable in data.variables.items() if set(variable.dims) <= set(dims)]


def unpadded(variable: xr.Variable, counts: np.ndarray) -> np.ndarray:
    """The first ``counts`` values of each subject's column, end to end."""
    if variable.ndim == 1:
        return variable.values.repeat(counts)
    values = source_of(variable) or variable.values
    return np.concatenate([values[subject, :count] for subject, count in enumerate(counts)])


def by_subject(rows: np.ndarray, counts: np.ndarray, size: int = 0) -> Any:
    """Lay out rows as ``(subject, row, ...)``, ``counts`` for each subject. Much padding makes that lazy."""
    shape = (len(counts), max(counts.max(), size), *rows.shape[1:])
    if math.prod(shape) * rows.itemsize > 2 * rows.nbytes + BLOCK_BYTES // 8:
        own = enumerate(np.split(rows, counts.cumsum()[:-1]))
        return assembled(shape, rows.dtype, {Span(n, 0, len(each)): each for n, each in own if len(each)})
    result = np.full(shape, fill_of(rows.dtype), rows.dtype)
    result[np.arange(shape[1]) < counts[:, None]] = rows
    return result


def as_column(values: np.ndarray | pd.Series, kept: np.ndarray | bool = True) -> np.ndarray:
    """Values as floats or as text, and empty where they are not ``kept``."""
    if values.dtype.kind in "iuf":
        return np.where(kept, values.astype(float), np.nan)
    return np.where(kept, as_text(values), "")
