"""A subject's frames sorted into recordings, and the columns that describe frames or tokens."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from unicodedata import normalize

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.schema import KINDS, validate
from tonguearray.schema.validation import as_text

FRAMES = ("subject", "frame")
_GAP = 2.5  # frames further apart than this many usual steps have a gap between them
_COUNTER = re.compile("tok|rep|trial|item", re.IGNORECASE)  # names of columns that number the tokens


@dataclass(frozen=True, eq=False)
class Recording:
    """One recording. ``subject`` and ``frames`` are positions in the dataset, with frames in order of time.

    If the frames have no times, ``time`` counts them and ``timed`` is false.
    """

    subject: int
    name: str
    frames: np.ndarray
    time: np.ndarray
    timed: bool = True

    @cached_property
    def step(self) -> float:
        """The usual time from one frame to the next, or 0 for a single frame."""
        steps = np.sort(np.diff(self.time))
        steps = steps[steps > 0]
        return float(steps[(len(steps) - 1) // 2]) if len(steps) else 0.0

    @cached_property
    def joined(self) -> np.ndarray:
        """Whether each frame is followed by the next without a gap."""
        return np.append(np.diff(self.time) <= _GAP * self.step, False)


def with_subject(data: xr.Dataset) -> xr.Dataset:
    """Check a dataset. If one subject was selected, its frames and tokens get that dimension back."""
    lone = "subject" in data.coords and not data["subject"].dims
    if "kind" not in data.attrs:
        return data.expand_dims("subject") if lone else data
    data = validate(data)
    if not lone or data.attrs["kind"] in ("atlas", "comparison"):
        return data
    extra = [name for name in data if name not in KINDS[data.attrs["kind"]].variables]
    own = [name for name in extra if {"frame", "token"} & set(data[name].dims)]
    return data.assign({name: data.variables[name].set_dims(("subject", *data[name].dims)) for name in own})


def recordings(data: xr.Dataset) -> list[Recording]:
    """Return every recording, subject by subject, without the padding.

    Frames with no recording's name start a new recording wherever time runs back. If they have no time
    either, each stands alone. Frames with a name and no time are split wherever a column such as the word or
    the repetition changes, since one table often holds a contour or a few from each of many tokens.
    """
    names = spread(data, "recording", FRAMES, "")
    times = spread(data, "time", FRAMES, np.nan).astype(float)
    untimed = (np.isnan(times) & (names != "")).any()
    marks = [spread(data, name, FRAMES) for name in _token_columns(data)] if untimed else []
    return [
        each for n in range(len(names)) for each in _of_subject(n, names[n], times[n], [m[n] for m in marks])
    ]


def _token_columns(data: xr.Dataset) -> list[str]:
    """Return the columns that stay the same throughout an utterance. The label changes with each phone."""
    return [
        name
        for name in columns(data, FRAMES)
        if name != "label" and (data[name].dtype.kind in "OUT" or _COUNTER.match(name))
    ]


def _of_subject(
    subject: int, names: np.ndarray, time: np.ndarray, marks: list[np.ndarray]
) -> Iterator[Recording]:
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


def split_by(codes: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The values that have the code 0, those that have the code 1, and so on."""
    return np.split(values[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def spread(data: xr.Dataset, name: str, dims: tuple[str, ...], absent: object = "") -> np.ndarray:
    """Return a column's value at every place along ``dims``, or ``absent`` if there is no such column."""
    sizes = {dim: data.sizes[dim] for dim in dims}
    if name not in data.variables:
        return np.full(tuple(sizes.values()), absent, object if isinstance(absent, str) else None)
    variable = data.variables[name].to_base_variable().compute()
    if variable.dtype.kind in "OUST":
        variable = variable.copy(data=as_text(variable.values))
    return variable.set_dims(sizes).values


def columns(data: xr.Dataset, dims: tuple[str, ...]) -> list[str]:
    """The names of the variables that have one value for each place along some of ``dims``."""
    return [str(name) for name, variable in data.variables.items() if set(variable.dims) <= set(dims)]


def plain(text: object) -> str:
    """Text in one Unicode form and without outer spaces, so that equal labels compare as equal."""
    return normalize("NFC", str(text)).strip()


def as_label(value: object) -> str:
    """Return a cell of a column as text, with no ".0" after a whole number."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def choose(wanted: object, known: list[str], what: str) -> str:
    """The one of ``known`` that is meant, whatever its letter case, or an error that lists them."""
    for fold in (str, plain, lambda text: plain(text).casefold()):
        if len(found := [name for name in known if fold(name) == fold(wanted)]) == 1:
            return found[0]
    close = get_close_matches(str(wanted), known, 1)
    raise InputError(
        f"There is no {what} {wanted!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + (f"The {what}s are: {listed(known, 20)}." if known else f"The data has no {what}s.")
    )


def listed(items: list, most: int = 8) -> str:
    """A few items in a sentence, with a count of the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
