"""A recording's tiers and sound: from its files to the variables of `schema.speech`, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, filled_lengths
from tonguearray.errors import InputError
from tonguearray.io.file_names import grouped, name_key, stem
from tonguearray.io.speech.labels import LABEL_SUFFIXES, Tiers, read_tiers
from tonguearray.io.speech.sound import SOUND_SUFFIXES, Sound, open_sound
from tonguearray.io.tables import TABLES
from tonguearray.recordings import by_subject, unpadded
from tonguearray.schema.speech import AUDIO, INTERVALS
from tonguearray.suffixes import has_suffix

SPEECH_SUFFIXES = (*LABEL_SUFFIXES, *SOUND_SUFFIXES)
NAMED_SUFFIXES = (*SPEECH_SUFFIXES, *TABLES, ".json")


@dataclass
class Speech:
    """What was said in one recording, on the clock of its frames."""

    tiers: Tiers = field(default_factory=dict)
    sound: Sound | None = None
    label_file: Path | None = None
    notes: list[str] = field(default_factory=list)  # for the import's list of what was assumed


def speech_files(paths: Iterable[Path], *, tables: bool = False) -> dict[str, list[Path]]:
    """Group the label and sound files among ``paths`` by the `name_key` of their names without suffix.

    A group's best label file, the TextGrid, comes first, and one in a subfolder after its like. With
    ``tables``, as in a folder that the user named, tables and JSON count if it has no other labels.
    """
    order = {suffix: place for place, suffix in enumerate(LABEL_SUFFIXES)}
    paths = sorted(paths, key=lambda path: (order.get(path.suffix.lower(), 0), len(path.parts)))
    tables = tables and not any(has_suffix(path, LABEL_SUFFIXES) for path in paths)
    paths = [path for path in paths if has_suffix(path, NAMED_SUFFIXES if tables else SPEECH_SUFFIXES)]
    return grouped(paths, lambda path: name_key(stem(path)))


def read_speech(
    files: Iterable[Path], own: Speech | None = None, *, offset: float = 0.0, audio: bool = True
) -> Speech:
    """Read the label and sound files of one recording, and add ``offset`` seconds to their times.

    The first file that has labels wins, and the first that has sound. A transcript without times is passed
    over. So is sound that cannot be read, with a note, since the frames do not depend on it. The data file's
    ``own`` tiers and sound come last.
    """
    if not np.isfinite(offset):
        raise InputError(f"The time offset must be a number of seconds, but is {offset}.")
    speech = Speech()
    for path in dict.fromkeys(files):
        suffix = path.suffix.lower()
        if suffix in SOUND_SUFFIXES:
            try:
                if audio and not speech.sound:
                    speech.sound = replace(open_sound(path), start=offset)
                    speech.notes += speech.sound.notes
                    speech.notes.append(f"sound from {suffix} files starts at {offset:g} s (--time-offset)")
            except InputError:
                speech.notes.append(f"{path.name} is left out, as it holds no sound that can be read")
        # TIMIT keeps its words in a second file.
        elif not speech.label_file or (suffix == ".wrd" and path.parent == speech.label_file.parent):
            tiers = read_tiers(path, speech.notes)
            speech.tiers |= {name: rows for name, rows in tiers.items() if name not in speech.tiers}
            speech.label_file = speech.label_file or (path if tiers else None)
    if own and own.sound and audio and not speech.sound:
        speech.sound = replace(own.sound, start=own.sound.start + offset)
    speech.tiers = speech.tiers or (own.tiers if own else {})
    if offset:
        speech.tiers = {
            n: t.assign(start=t.start + offset, end=t.end + offset) for n, t in speech.tiers.items()
        }
    return speech


def check_cover(speech: Speech, time: np.ndarray, recording: str) -> None:
    """Refuse labels that hold none of their recording's frames, since they are on another clock."""
    time = np.sort(time[np.isfinite(time)])
    start, end = (
        np.concatenate([[], *(rows[name] for rows in speech.tiers.values())]) for name in ("start", "end")
    )
    if len(start) and len(time):
        points = (start == end) & (time[0] <= start) & (start <= time[-1])
        if not (points | (time.searchsorted(start) < time.searchsorted(end, "right"))).any():
            raise InputError(
                f"The labels of {recording} run from {start.min():g} to {end.max():g} s, and cover none of "
                f"its frames, from {time[0]:g} to {time[-1]:g} s. Check their unit, or give --time-offset."
            )


def speech_variables(subjects: Sequence[Mapping[str, Speech]]) -> dict[str, tuple[tuple[str, ...], Any]]:
    """Return the `packed` labels and sound of each subject's recordings, which are given by their names."""
    intervals = [
        [
            (recording, tier, label, start, end)
            for recording, speech in recordings.items()
            for tier, rows in speech.tiers.items()
            for start, end, label in rows.to_numpy(object)
        ]
        for recordings in subjects
    ]
    return packed(intervals, [{name: s.sound for name, s in one.items() if s.sound} for one in subjects])


def packed(intervals: list[list[tuple]], sounds: list[dict[str, Sound]]) -> dict[str, tuple[tuple, Any]]:
    """Pack each subject's rows of `INTERVALS` and named takes for ``Dataset.assign``. ``audio`` is lazy.

    Variables that would hold nothing are left out.
    """
    sounds = [{name: take for name, take in one.items() if take.count} for one in sounds]
    takes = [[(name, take.count, take.rate, take.start) for name, take in one.items()] for one in sounds]
    variables = _columns(intervals, list(INTERVALS)) | _columns(takes, list(AUDIO)[1:])
    blocks: dict[Span, Any] = {}
    for subject, one in enumerate(sounds):
        start = 0
        for take in one.values():
            blocks[Span(subject, start, start + take.count)], start = take.load, start + take.count
    if blocks:
        shape = len(sounds), max(span.stop for span in blocks)
        variables["audio"] = AUDIO["audio"].dims, assembled(shape, np.int16, blocks)
    return variables


def interval_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return a dataset's intervals as rows of subject, recording, tier, label, start and end."""
    columns = {name: name.removeprefix("interval_") for name in INTERVALS}
    if "interval_start" not in dataset:
        return pd.DataFrame(columns=["subject", *columns.values()])
    counts = filled_lengths(dataset["interval_start"])
    table = pd.DataFrame(
        {column: unpadded(dataset.variables[name], counts) for name, column in columns.items()}
    )
    table.insert(0, "subject", np.repeat(dataset["subject"].values, counts))
    return table.dropna(subset="start").reset_index(drop=True)


def takes(dataset: xr.Dataset) -> Iterator[tuple[str, str, xr.DataArray]]:
    """Yield each take's subject, recording and lazy samples, whose attributes are ``rate`` and ``start``."""
    if "audio" not in dataset:
        return
    recordings, counts, rates, starts = (dataset[name].values for name in list(AUDIO)[1:])
    ends = counts.cumsum(axis=1)
    for at in zip(*np.nonzero(counts), strict=True):
        samples = dataset["audio"][at[0], ends[at] - counts[at] : ends[at]]
        samples = samples.assign_attrs(rate=float(rates[at]), start=float(starts[at]))
        yield str(dataset["subject"].values[at[0]]), recordings[at], samples


def _columns(subjects: list[list[tuple]], names: list[str]) -> dict[str, tuple[tuple[str, ...], Any]]:
    """Turn each subject's rows into one padded (subject, row) array for each column."""
    variables, counts = {}, np.array([*map(len, subjects)])
    for name, column in zip(names, zip(*chain(*subjects), strict=True), strict=False):
        spec = (INTERVALS | AUDIO)[name]
        values = np.array(column, object if spec.dtype == "text" else spec.dtype)
        variables[name] = spec.dims, by_subject(values, counts)
    return variables
