"""Tiers of labelled intervals, from TextGrids and from the label files of corpora and aligners."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import FilePath, composed, name_key, speaker_key
from tonguearray.io.speech.documents import Entry, Named, parse_eaf, parse_json, parse_textgrid
from tonguearray.io.speech.label_tables import LEVELS, parse_table
from tonguearray.io.tables import TABLES, is_number, read_text
from tonguearray.names import choose, listed
from tonguearray.suffixes import has_suffix

LABEL_SUFFIXES = (".textgrid", ".eaf", ".trans", ".lab", ".phn", ".wrd")  # of several, the first wins
_PHONES = r"phon[ei][a-z]*|segment[a-z]*|(?<![a-z])(?:phon|segs?|mau)(?![a-z])"
_LEVEL = re.compile(rf"(?P<phones>{_PHONES})|(?P<words>words?)|(?P<syllables>syllables?)")

Tiers = dict[str, pd.DataFrame]  # for each tier's name: start and end in seconds, and label

_TIMIT_RATE = 16_000
_HTK_UNIT = 1e-7
_IN_CONTEXT = re.compile(r"^[^-]+-([^+]+)\+.*")  # HTK writes a phone with its neighbours as a-t+i
_LONGEST = 100_000  # seconds; whole numbers beyond this can only be HTK's units


def read_tiers(path: FilePath, notes: list[str] | None = None) -> Tiers:
    """Read every tier of a label file, and add what had to be assumed to ``notes``.

    Intervals without a label are left out, and a point's start and end are equal. A transcript without times
    has no tiers.
    """
    named = _named(Path(path), [] if notes is None else notes)
    for name, entries in named:
        if not all(-np.inf < start <= end < np.inf for start, end, label in entries if label.strip()):
            raise InputError(f"{path}, tier {name!r}: a label lacks its times, or ends before it starts.")
    return tiers_of(named)


def _named(path: Path, notes: list[str]) -> Named:
    suffix = path.suffix.lower()
    if has_suffix(path, TABLES) and (suffix != ".txt" or "ooTextFile" not in read_text(path)[:100]):
        return parse_table(path, notes)
    text = read_text(path)
    if suffix in (".eaf", ".json"):
        return parse_eaf(text, path, notes) if suffix == ".eaf" else parse_json(text, path)
    if suffix not in LABEL_SUFFIXES[1:] or "ooTextFile" in text[:100]:
        return parse_textgrid(text, path)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if ends_header := [place for place, (_, line) in enumerate(lines) if line == "#"]:
        return [("phones", _xlabel(lines[ends_header[0] + 1 :], path))]
    return [*zip(LEVELS[suffix == ".wrd" :], _timed_lines(lines, path), strict=False)]


def tiers_of(named: Iterable[tuple[str, list[Entry]]]) -> Tiers:
    """Make tiers from each one's name and its (start, end, label) entries.

    Praat lets tiers share a name. The first that has labels keeps it, and the next becomes ``phones_2``.
    """
    tiers: Tiers = {}
    for name, entries in named:
        name, rows = composed(name), [entry for entry in entries if entry[2].strip()]
        if rows or name not in tiers:
            names = chain([name], (f"{name}_{turn}" for turn in count(2)))
            start, end = np.array([row[:2] for row in rows], float).reshape(-1, 2).T
            tiers[next(key for key in names if key not in tiers or tiers[key].empty)] = pd.DataFrame(
                {"start": start, "end": end, "label": [composed(row[2].strip()) for row in rows]}
            )
    return tiers


@lru_cache(4096)
def tier_parts(name: str) -> tuple[str, str]:
    """Split a tier's name into its talker and its level: "Ann - Phone" and "phones@ann" are ann's phones."""
    name = name_key(name)
    if " - " in name or "@" in name:
        level, talker = name.split("@", 1) if "@" in name else name.rsplit(" - ", 1)[::-1]
        known = _LEVEL.fullmatch(level)
        return speaker_key(talker.strip()), str(known.lastgroup) if known else level
    if known := _LEVEL.search(name):
        return speaker_key(name.replace(known[0], "").strip(" -_:.")), str(known.lastgroup)
    return "", name


def talkers(names: Collection[str], chosen: str | None, subject: str) -> tuple[str, set[str]]:
    """Return whose tiers in a file are the subject's, and the other talkers who have tiers like those.

    That is the ``chosen`` tier's talker, or else the one with the subject's name, or the only one.
    """
    parts = [*map(tier_parts, names)]
    own, level = tier_parts(chosen) if chosen else (speaker_key(subject), "phones")
    alike = {talker for talker, each in parts if each == level} or {talker for talker, _ in parts}
    if not any(talker == own for talker, _ in parts):
        own = next(iter(alike)) if len(alike) == 1 else ""
    return own, alike - {own} if own in alike else set()


def choose_tier(tiers: Tiers, tier: str | None, source: object, subject: str = "") -> str:
    """Return the name of the tier that was asked for, or else of the one that holds the subject's phones.

    Where no name says so, that is the tier with most intervals. ``source`` names the file in messages.
    """
    names = [name for name in tiers if tier is None or name_key(name) == name_key(tier)]
    if tier is not None and not names:  # "phones" is also "Phone", and "ann - phones"
        names = [name for name in tiers if tier_parts(tier) in (tier_parts(name), ("", tier_parts(name)[1]))]
    if tier in tiers or not names:
        return choose(tier, list(tiers), "tier", source)
    others = talkers(names, None, subject)[1]

    def merit(name: str) -> tuple[bool, bool, int]:
        (talker, level), intervals = tier_parts(name), int((tiers[name]["end"] > tiers[name]["start"]).sum())
        return talker not in others, intervals > 0 and level == "phones", intervals

    return one_talker(
        max(names, key=merit), [name for name in names if tier_parts(name)[0] not in others], source
    )


def one_talker(tier: str, names: Iterable[str], source: object) -> str:
    """Return ``tier``, unless another talker's tier of the same level is just as likely to be meant."""
    talker, level = tier_parts(tier)
    rivals = {who: name for name in names for who, own in [tier_parts(name)] if who and own == level}
    if talker and len(rivals) > 1:
        raise InputError(
            f"{source} has the tiers {listed([*map(repr, rivals.values())])}, and none is named after the "
            "subject. Say which is the subject's with --tier."
        )
    return tier


def labels_at(entries: pd.DataFrame, time: np.ndarray) -> np.ndarray:
    """Return the label of the interval that holds each time, or ``""``. A point labels the nearest frame."""
    entries = entries.sort_values("start")
    start, end = entries["start"].to_numpy(float), entries["end"].to_numpy(float)
    labels = np.append(entries["label"].to_numpy(object), "")
    before = np.searchsorted(start, time, side="right") - 1
    chosen = np.where(time < np.append(end, -np.inf)[before], before, -1)
    for point in np.flatnonzero(start == end):
        if np.isfinite(time).any() and np.nanmin(time) <= start[point] <= np.nanmax(time):
            chosen[np.nanargmin(np.abs(time - start[point]))] = point
    return labels[chosen]


def _xlabel(lines: list[tuple[int, str]], path: Path) -> list[Entry]:
    """Read ESPS xlabel, as in mngu0: each line has the end of an interval, a colour and the label."""
    entries, start = [], 0.0
    for number, line in lines:
        cells = line.split(maxsplit=2)
        if len(cells) < 2 or not is_number(cells[0]):
            raise InputError(f"{path}, line {number}: expected an end time, a colour and a label. Mend it.")
        end = _number(cells[0])
        entries.append((start, end, re.split(r"\s;", "".join(cells[2:]))[0]))  # further fields follow a ;
        start = end
    return entries


def _timed_lines(lines: list[tuple[int, str]], path: Path) -> list[list[Entry]]:
    """Read lines of start, end and label, and return the entries of each level from the phones up."""
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        if line in ("///", "."):  # HTK's further alternatives, and the end of a master label file's entry
            break
        cells = line.split("\t" if line.count("\t") > 1 else None)
        if not _is_timed(cells):
            cells = next(csv.reader([line], delimiter=";" if re.match(r"[\d.,]+;", line) else ","))
        if rows or _is_timed(cells):  # a title or a header may come first
            rows.append((number, [cell.strip() for cell in cells]))
    if not rows or (len(rows) == 1 and all(re.fullmatch(r"\d{1,4}", cell) for cell in rows[0][1][:2])):
        return []  # a transcript, which may start with spoken numbers
    for number, cells in rows:
        if not _is_timed(cells) or _number(cells[1]) < _number(cells[0]):
            raise InputError(f"{path}, line {number}: expected a start, a later end and a label. Mend it.")
    times = np.array([[_number(cell) for cell in cells[:2]] for _, cells in rows])
    names = [cells[2:] for _, cells in rows]
    if path.suffix.lower() == ".trans":  # USC-TIMIT repeats the word and the sentence on each phone's line
        said = [(*[*own, "", ""][:2], ", ".join(filter(None, own[2:]))) for own in names]
        return _levels(times, said, repeated=True)
    names = [own[:1] + [cell for cell in own[1:] if not is_number(cell)] for own in names]  # less the scores
    long = np.median(np.diff(times)) > 10  # then whole numbers are no seconds, even if written as 4000.0
    if all(cell.isdecimal() for _, cells in rows for cell in cells[:2]) or (long and not (times % 1).any()):
        if path.suffix.lower() != ".lab":
            times /= _TIMIT_RATE
        elif times.max() >= _LONGEST:
            bare = [[_IN_CONTEXT.sub(r"\1", phone) for phone in own[:1]] + own[1:] for own in names]
            return _levels((times * _HTK_UNIT).round(7), bare)
        elif long:
            raise InputError(
                f"{path} has times up to {times.max():g}, which are neither seconds nor HTK's 100 ns. "
                "Convert them to seconds."
            )
    return _levels(times, [[" ".join(own)] for own in names])


def _levels(times: np.ndarray, rows: Sequence[Sequence[str]], repeated: bool = False) -> list[list[Entry]]:
    """Split lines into levels, with one name for each, from the phones up.

    An interval goes on through the lines that have no name at its level, or else have it ``repeated``.
    """
    levels: list[list[Entry]] = [[] for _ in LEVELS]
    for (start, end), names in zip(times.tolist(), rows, strict=True):
        for depth, level in enumerate(levels):
            if level and (depth >= len(names) or (repeated and depth and names[depth] == level[-1][2])):
                level[-1] = (level[-1][0], end, level[-1][2])
            elif depth < len(names):
                level.append((start, end, names[depth]))
    return [level for level in levels if any(name for *_, name in level)]


def _is_timed(cells: list[str]) -> bool:
    return len(cells) > 1 and all(is_number(cell.strip()) for cell in cells[:2])


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))
