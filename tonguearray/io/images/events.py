"""Times of speech events, from tables or Praat TextGrids."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, grouped, name_key, speaker_key
from tonguearray.io.images.sources import Subject
from tonguearray.io.images.speech import files_of, holds_labels
from tonguearray.io.options import Options
from tonguearray.io.speech.labels import choose_tier
from tonguearray.io.speech.recording import read_speech
from tonguearray.io.tables import is_number, per_second, read_table, to_numbers
from tonguearray.names import listed

Events = list[tuple[str, float]]  # a label may come more than once
_TIME = re.compile(r"time([ _.(\[]+m?s(ec)?[)\]]?)?|seconds")


def read_events(subjects: list[Subject], assumed: list[str]) -> xr.DataArray:
    """Return the seconds for each subject and event, or NaN, and add to what was ``assumed``."""
    events: dict[str, Events] = {}
    for path, served in grouped(subjects, lambda one: one.options.events).items():
        if path is None:
            continue
        if holds_labels(path):
            files = files_of(served, path)
            found = {one.name: _from_tiers(files.get(one.name, []), one.options, assumed) for one in served}
        else:
            found = _from_table(path, {one.name: one for one in served}, assumed)
        if not any(found.values()):
            names = listed([one.name for one in served], 5)
            raise InputError(f"{path} has no events for {names}. Check its names and times.")
        for one in served:
            _check_times(found.get(one.name, []), one.movie.clock, f"{path}, subject {one.name}")
        events |= found
    table = pd.DataFrame(_numbered(events, assumed), [one.name for one in subjects], dtype=float)
    table = table[table.median().sort_values(kind="stable").index]
    return xr.DataArray(table.to_numpy(), {"event": table.columns.to_numpy(object)}, ("subject", "event"))


def _from_tiers(files: list[Path], options: Options, assumed: list[str]) -> Events:
    if not (tiers := read_speech(files, offset=options.time_offset, audio=False).tiers):
        return []
    points = [name for name, rows in tiers.items() if len(rows) and rows.start.equals(rows.end)]
    name = choose_tier(tiers, options.tier or next(iter(points), None), files[0])
    assumed.append(f"events are the {'points' if name in points else 'middles of the intervals'} of a tier")
    return list(zip(tiers[name].label, (tiers[name].start + tiers[name].end) / 2, strict=True))


def _from_table(path: Path, sources: dict[str, Subject], assumed: list[str]) -> dict[str, Events]:
    """Read a row for each event (subject, event, and time or frame), or a column for each event."""
    table = read_table(path, required=("subject",))
    if "event" not in table:
        typed = table.attrs["typed"]  # letter case matters in phonetic labels
        numeric = [name for name in table if name != "subject" and table[name].map(is_number).any()]
        to_numbers(table[numeric], path)  # which names a bad cell by its own column
        table = table.melt("subject", numeric, "event", "time (s)", ignore_index=False)
        table["event"] = table["event"].map(typed)
    unit = next(filter(_TIME.fullmatch, table), "frame" if "frame" in table else None)
    if unit is None:
        raise InputError(f"{path} has an event column but no time column. Add time (s), or frame (from 0).")
    table = table.assign(at=to_numbers(table[unit], path) / per_second(unit)).dropna(subset="at")
    meant = {name: _subject(name, sources) for name in table["subject"].unique()}
    if others := [name for name, subject in meant.items() if subject is None]:
        assumed.append(f"the events of {', '.join(others[:10])} are left out, as no movie has such a name")
    table["subject"] = table["subject"].map(meant)
    events = {}
    for subject, rows in table.groupby("subject"):
        at, clock = rows["at"].to_numpy(), sources[subject].movie.clock
        if unit == "frame":
            if at.min() < 0 or at.max() > len(clock) - 1:
                raise InputError(
                    f"{path}, subject {subject}: frames run from 0 to {len(clock) - 1}. Mend them."
                )
            at = np.interp(at, np.arange(len(clock)), clock)
        else:
            at = at + sources[subject].options.time_offset
        events[subject] = list(zip(map(composed, rows["event"]), at, strict=True))
    return events


def _subject(name: str, subjects: Iterable[str]) -> str | None:
    """Return the one subject who has this name, or else another spelling of it."""
    for key in (str, name_key, speaker_key):
        if len(alike := [subject for subject in subjects if key(subject) == key(name)]) == 1:
            return alike[0]
    return None


def _check_times(events: Events, clock: np.ndarray, where: str) -> None:
    """Refuse events far outside the movie, whose unit must be wrong. Speech may outlast it a little."""
    margin = (clock[-1] - clock[0]) / 2
    for label, time in events:
        if not clock[0] - margin <= time <= clock[-1] + margin:
            raise InputError(
                f"{where}: event {label!r} is at {time:g} s, but the frames run from {clock[0]:g} to "
                f"{clock[-1]:g} s. Give seconds on the movie's clock, and check its frame rate."
            )


def _numbered(events: dict[str, Events], assumed: list[str]) -> dict[str, dict[str, float]]:
    """Number repeated labels: s, s_2. They can be paired only between subjects that have as many."""
    columns: dict[str, dict[str, float]] = {}
    for label in dict.fromkeys(label for entries in events.values() for label, _ in entries):
        found = {name: sorted(at for key, at in entries if key == label) for name, entries in events.items()}
        usual = Counter(len(times) for times in found.values() if times).most_common(1)[0][0]
        if any(len(times) not in (0, usual) for times in found.values()):
            assumed.append(f"event {label!r} is left out for subjects who do not have it {usual} times")
        for turn in range(usual):
            name = f"{label}_{turn + 1}" if turn else label
            columns[name] = {subject: times[turn] for subject, times in found.items() if len(times) == usual}
    return columns
