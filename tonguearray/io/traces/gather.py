"""Gather the parts of many files into one dataset, whose padding is never made."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, fill_of, padded, spans
from tonguearray.curves import collapsed
from tonguearray.errors import InputError
from tonguearray.io.file_names import grouped, speaker_key, stem
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.io.speech.stimuli import join
from tonguearray.io.traces.base import as_text
from tonguearray.io.traces.palates import palate_of
from tonguearray.io.traces.parts import Part, shelved
from tonguearray.io.traces.recordings import SpeechFinder, name_recordings
from tonguearray.io.traces.sources import Sources
from tonguearray.names import listed
from tonguearray.schema import KINDS

Gathered = tuple[xr.Dataset, dict[str, str]]  # with a line of facts on each subject

_OF_FRAMES = {"time", "recording", "prompt", "label", "file_frame"}  # even if they never change
_TAKEN = {*KINDS["contours"].variables, *KINDS["ema"].variables} - _OF_FRAMES
_TAKEN |= {"palate_point", "interval", "take", "audio_sample"}
_LOADED_BYTES = 2**28  # a dataset that would be larger with its padding stays lazy


class _Subject:
    """One subject's finished frames in blocks, and what the whole dataset needs to know of them."""

    def __init__(self, parts: list[Part], kind: str, markers: list[str], finder: SpeechFinder) -> None:
        self.blocks: dict[tuple[int, int], Callable[[], dict]] = {}
        self.samples: list[dict[str, np.ndarray]] = []  # of each part: two values of a column, or no frame
        self.speech: dict[str, Speech] = {}
        self.recordings: set[str] = set()
        self.tally: Counter[str] = Counter()
        self.length, self.palate = 0, palate_of(parts)
        names = Counter(stem(part.path) for part in parts)
        for part in map(Part.whole, parts):
            name_recordings(part, shared_name=names[stem(part.path)] > 1)
            self.speech |= finder.speech(part)
            self._add(part, kind, markers)

    def _add(self, part: Part, kind: str, markers: list[str]) -> None:
        values, count, shelf = part.values, part.count, part.shelf
        arrays = {name + "_" * (name in _TAKEN): column for name, column in part.frames.items()}
        arrays = {"contour" if kind == "contours" else "position": values, **part.points, **arrays}
        if "filled" in arrays:
            arrays["filled"] = arrays["filled"] == 1
        if part.markers:
            tracks = [part.markers.get(name, values[:, 0] * np.nan) for name in markers]
            arrays["marker_position"] = np.stack(tracks, axis=1)
        for _, start, stop in spans([count], values[None]):
            block = {name: array[start:stop] for name, array in arrays.items()}
            self.blocks[self.length + start, self.length + stop] = shelved(block, shelf)
        first = {n: pd.unique(a)[:2].copy() for n, a in arrays.items() if a.ndim == 1 and n not in _OF_FRAMES}
        self.samples.append({name: array[:0].copy() for name, array in arrays.items()} | first)
        number = arrays.get("file_frame", np.nan)
        self.tally["numbered"] += np.sum(pd.notna(number) & (number != self.length + np.arange(count)))
        self.length += count
        if shelf:  # only an import reports on its subjects
            self.recordings.update(pd.unique(arrays["recording"]))
            self.tally.update(points=values[..., 0].size, missing=np.isnan(values[..., 0]).sum())
            self.tally["specks"] += collapsed(values).sum() if kind == "contours" else 0

    def distinct(self, name: str, dtype: np.dtype) -> np.ndarray:
        """Return a column's one value, or several if it has several."""
        values = [own.get(name, np.full(1, np.nan)) for own in self.samples]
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
    if len(sizes := {part.values.shape[2]: part.path for part in parts}) > 1:
        clash = " and ".join(f"{path} has {size}D points" for size, path in sizes.items())
        raise InputError(f"{clash}. Import them into separate stores.")
    markers = list(dict.fromkeys(name for part in parts for name in part.markers))
    groups, finder = grouped(parts, lambda part: part.subject), SpeechFinder(parts, sources.speech)
    (size,) = sizes
    subjects, shelf = [_Subject(own, kind, markers, finder) for own in groups.values()], parts[0].shelf
    labels = {"subject": list(groups), "space": list("xyz"[:size]), "marker": markers}
    coords: dict[str, Any] = {name: np.array(values, object) for name, values in labels.items() if values}
    coords |= {"frame": np.arange(max(one.length for one in subjects)), "point": points}
    if any(part.speakers for part in parts):
        coords["speaker"] = ("subject", np.array([_speaker(*group) for group in groups.items()], object))
    variables: dict[str, Any] = speech_variables([one.speech for one in subjects])
    if longest := max(len(one.palate) for one in subjects):
        palates = padded([one.palate for one in subjects], (longest, size))
        variables["palate"] = ("subject", "palate_point", "space"), palates
    for name, variable in _frame_variables(subjects, lazy=bool(shelf)):
        (variables if variable.ndim > 2 else coords)[name] = variable
    dataset = xr.Dataset(variables, coords, {"kind": kind, "assumed": [*_notes(parts), *sources.notes]})
    if (options := parts[0].options).stimuli is not None:
        dataset = join(dataset, options.stimuli, on=options.stimuli_on)
    return dataset, {name: one.facts() for name, one in zip(groups, subjects, strict=True) if shelf}


def _frame_variables(subjects: list[_Subject], *, lazy: bool) -> Iterator[tuple[str, xr.Variable]]:
    """Join the subjects' blocks. A column that has one value for each subject is a fact about subjects."""
    samples = [own for one in subjects for own in one.samples]
    shapes = {name: sample.shape[1:] for own in samples for name, sample in own.items()}
    leading = len(subjects), max(one.length for one in subjects)
    lazy |= 8 * math.prod(leading) * sum(map(math.prod, shapes.values())) > _LOADED_BYTES
    if not any(one.tally["numbered"] for one in subjects):
        shapes.pop("file_frame", None)
    for name, shape in shapes.items():
        dtype = np.result_type(*{own[name].dtype for own in samples if name in own})
        if not shape and name not in _OF_FRAMES:
            values = [one.distinct(name, dtype) for one in subjects]
            if max(map(len, values)) == 1:
                yield name, xr.Variable("subject", np.concatenate(values))
                continue
        blocks = {
            Span(row, *ends): partial(_column, fetch, name, dtype, shape)
            for row, one in enumerate(subjects)
            for ends, fetch in one.blocks.items()
        }
        whole = (*leading, *shape)
        if lazy:
            array: Any = assembled(whole, dtype, blocks)
        else:  # which spares a small dataset the cost of a Dask graph
            array = np.full(whole, np.array(fill_of(dtype), dtype))
            for span, block in blocks.items():
                array[span.subject, span.frames] = block()
        dims = ("subject", "frame", "marker" if name == "marker_position" else "point", "space")
        yield name, xr.Variable(dims[: len(whole)], array, fastpath=True)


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
        for note in [f"read as {part.format}", *part.notes]:
            files.setdefault(note, {})[part.path] = part.path.name
    total = len({part.path for part in parts})
    notes = [
        note if len(own) == total else f"{listed([*own.values()], 3)}: {note}" for note, own in files.items()
    ]
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(name for part in parts for name in part.speakers - {""} or [part.subject]):
        if (other := spellings.setdefault(speaker_key(name), name)) != name:
            notes.append(f"{name!r} and {other!r} are two speakers")
    if spoilt := [part for part in parts if part.impossible[0]]:
        count, first = sum(part.impossible[0] for part in spoilt), spoilt[0]
        notes.append(
            f"{count:,} impossible point{'s are' if count > 1 else ' is'} missing, such as "
            f"{first.impossible[1]} of {first.subject} in {first.path.name}"
        )
    return notes
