"""Gather the parts of many files into one dataset, whose padding is never made."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, fill_of, padded, source_of, spans
from tonguearray.curves import collapsed
from tonguearray.errors import InputError
from tonguearray.io.file_names import speaker_key, stem
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.io.speech.stimuli import join
from tonguearray.io.traces.base import Traces, as_text
from tonguearray.io.traces.palates import palate_of
from tonguearray.io.traces.parts import Part, by_subject, shelved
from tonguearray.io.traces.recordings import SpeechFinder, name_recordings
from tonguearray.io.traces.sources import Sources
from tonguearray.names import listed
from tonguearray.schema import KINDS

Gathered = tuple[xr.Dataset, dict[str, str]]  # with a line of facts on each subject

_STANDARD = ("time", "recording", "prompt", "label")
_TAKEN = {
    "palate_point",
    "interval",
    "take",
    "audio_sample",
    *KINDS["contours"].variables,
    *KINDS["ema"].variables,
}
_LOADED_BYTES = 2**28  # a dataset that would be larger with its padding stays lazy


class _Subject:
    """One subject's finished frames in blocks, and what the whole dataset needs to know of them."""

    def __init__(self, parts: list[Part], kind: str, markers: list[str], finder: SpeechFinder) -> None:
        self.blocks: dict[tuple[int, int], Callable[[], dict]] = {}
        self.forms: dict[str, np.ndarray] = {}  # each variable, with no frames
        self.values: list[dict[str, np.ndarray]] = []  # for each part, up to two values of each column
        self.speech: dict[str, Speech] = {}
        self.recordings: set[str] = set()
        self.tally: Counter[str] = Counter()
        self.length, self.palate = 0, palate_of(parts)
        names = Counter(stem(part.source.path) for part in parts)
        for part in parts:
            with part.opened(keep=False) as traces:
                name_recordings(part, shared_name=names[stem(part.source.path)] > 1)
                self.speech |= finder.speech(part)
                self._add(traces, kind, markers, part.shelf)

    def _add(self, traces: Traces, kind: str, markers: list[str], shelf: Path | None) -> None:
        values, count = traces.values, len(traces.values)
        columns = {
            name + "_" if name in _TAKEN - {*_STANDARD} else name: c for name, c in traces.frames.items()
        }
        arrays = {"contour" if kind == "contours" else "position": values, **traces.points, **columns}
        if "filled" in arrays:
            arrays["filled"] = arrays["filled"] == 1
        if traces.markers:
            absent = np.full((count, values.shape[2]), np.nan)
            arrays["marker_position"] = np.stack(
                [traces.markers.get(name, absent) for name in markers], axis=1
            )
        for _, start, stop in spans([count], values[None]):
            block = {name: array[start:stop] for name, array in arrays.items()}
            self.blocks[self.length + start, self.length + stop] = shelved(block, shelf)
        self.forms = {name: array[:0].copy() for name, array in arrays.items()} | self.forms
        self.values.append({name: pd.unique(column)[:2].copy() for name, column in columns.items()})
        self.recordings.update(pd.unique(columns["recording"]))
        number = columns.get("file_frame", np.full(count, np.nan))
        counted = pd.isna(number) | (number == np.arange(self.length, self.length + count))
        self.tally.update(
            points=values[..., 0].size, missing=np.isnan(values[..., 0]).sum(), numbered=(~counted).sum()
        )
        self.tally["specks"] += collapsed(values).sum() if kind == "contours" else 0
        self.length += count

    def distinct(self, name: str, dtype: np.dtype) -> np.ndarray:
        """Return a column's one value, or several if it has several."""
        values = [own.get(name, np.full(1, np.nan)) for own in self.values]
        return pd.unique(np.concatenate([*map(as_text, values)] if dtype.kind == "O" else values))

    def facts(self) -> str:
        """Describe the subject in a line."""
        count, sounds = len(self.recordings), sum(bool(own.sound) for own in self.speech.values())
        facts = {
            f"{self.length:,} frames in {count} recording{'s' if count > 1 else ''}": True,
            f"{self.tally['missing'] / self.tally['points']:.0%} of points missing": True,
            f"{self.tally['specks']} collapsed splines ('contours prepare' drops them)": self.tally["specks"],
            "a palate": len(self.palate),
            f"sound for {sounds}": sounds,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)


def assemble(parts: list[Part], kind: str, points: np.ndarray, sources: Sources) -> Gathered:
    """Make the dataset of converted parts that all have these points. A subject's files follow each other."""
    if len(sizes := {part.traces.values.shape[2]: part.source.path for part in parts}) > 1:
        clash = " and ".join(f"{path} has {size}D points" for size, path in sizes.items())
        raise InputError(f"{clash}. Import them into separate stores.")
    markers = list(dict.fromkeys(name for part in parts for name in part.traces.markers))
    groups, finder = by_subject(parts), SpeechFinder(parts, sources.speech)
    subjects = [_Subject(own, kind, markers, finder) for own in groups.values()]
    labels = {"subject": list(groups), "space": list("xyz"[: next(iter(sizes))]), "marker": markers}
    coords: dict[str, Any] = {name: np.array(values, object) for name, values in labels.items() if values}
    coords |= {"frame": np.arange(max(one.length for one in subjects)), "point": points}
    if any(part.speakers for part in parts):
        coords["speaker"] = ("subject", np.array([_speaker(*group) for group in groups.items()], object))
    variables: dict[str, Any] = speech_variables([one.speech for one in subjects])
    if any(len(one.palate) for one in subjects):
        shape = (max(len(one.palate) for one in subjects), len(coords["space"]))
        variables["palate"] = (
            ("subject", "palate_point", "space"),
            padded([one.palate for one in subjects], shape),
        )
    forms = {name: form for one in subjects for name, form in one.forms.items()}
    size = (
        sum(math.prod(form.shape[1:]) * 8 for form in forms.values()) * len(subjects) * len(coords["frame"])
    )
    for name, form in forms.items():
        dims = ("subject", "frame", "marker" if name == "marker_position" else "point", "space")[
            : form.ndim + 1
        ]
        dtype = np.result_type(
            form, *{own[name].dtype for one in subjects for own in one.values if name in own}
        )
        if form.ndim == 1 and name not in (*_STANDARD, "file_frame"):
            values = [one.distinct(name, dtype) for one in subjects]
            if max(map(len, values)) == 1:
                coords[name] = ("subject", np.concatenate(values))
                continue
        if name != "file_frame" or any(one.tally["numbered"] for one in subjects):
            blocks = {
                Span(row, *ends): partial(_column, fetch, name, dtype, form.shape[1:])
                for row, one in enumerate(subjects)
                for ends, fetch in one.blocks.items()
            }
            array: Any = assembled((len(subjects), len(coords["frame"]), *form.shape[1:]), dtype, blocks)
            if parts[0].shelf is None and size <= _LOADED_BYTES:
                array = source_of(array)[:]  # type: ignore[index]
            (coords if form.ndim == 1 else variables)[name] = xr.Variable(dims, array, fastpath=True)
    dataset = xr.Dataset(variables, coords, {"kind": kind, "assumed": _notes(parts) + sources.notes})
    options = parts[0].source.options
    facts = {name: one.facts() for name, one in zip(groups, subjects, strict=True)}
    return dataset if options.stimuli is None else join(
        dataset, options.stimuli, on=options.stimuli_on
    ), facts


def _column(fetch: Callable[[], dict], name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Fetch a block's variable. If its file had none, it is missing."""
    arrays = fetch()
    if name not in arrays:
        return np.full((len(arrays["time"]), *shape), fill_of(dtype), dtype)
    return as_text(arrays[name]) if dtype.kind == "O" else arrays[name]


def _speaker(subject: str, parts: list[Part]) -> str:
    if len(names := sorted({name for part in parts for name in part.speakers if name})) > 1:
        raise InputError(f"Subject {subject!r} has the speakers {listed(names)}. Give each its own subject.")
    return names[0] if names else subject


def _notes(parts: list[Part]) -> list[str]:
    """List what was assumed. A note that does not hold for every file names those for which it does."""
    files: dict[str, dict[Path, str]] = {}
    for part in parts:
        for note in [f"read as {part.traces.format}", *part.traces.notes]:
            files.setdefault(note, {})[part.source.path] = part.source.path.name
    total = len({part.source.path for part in parts})
    notes = [
        note if len(own) == total else f"{listed([*own.values()], 3)}: {note}" for note, own in files.items()
    ]
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(name for part in parts for name in part.speakers - {""} or [part.subject]):
        if (other := spellings.setdefault(speaker_key(name), name)) != name:
            notes.append(f"{name!r} and {other!r} are two speakers")
    if spoilt := [part for part in parts if part.traces.impossible[0]]:
        count, first = sum(part.traces.impossible[0] for part in spoilt), spoilt[0]
        notes.append(
            f"{count:,} impossible point{'s are' if count > 1 else ' is'} missing, such as "
            f"{first.traces.impossible[1]} of {first.subject} in {first.source.path.name}"
        )
    return notes
