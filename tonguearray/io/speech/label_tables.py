"""Tables of labels: those of Praat, the Montreal Forced Aligner, ELAN's text exports and Audacity."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, name_key
from tonguearray.io.speech.documents import Entry, Named
from tonguearray.io.tables import Sheet, column_name, is_number, per_second, to_numbers

LEVELS = ("phones", "words", "sentences")  # names for the tiers of files that give none
_START = re.compile("start|begin|onset|[tx]min")
_END = re.compile(r"\bend|_end|stop|offset|[tx]max")
_LABEL = re.compile("label|text|phon|word|segment|annotation")
_NO_TIER = re.compile(r"(begin time|end time|duration|file( name| path)?$|comments?$)")
_NO_TABLE = "is not a table of labels. It needs the columns start, end and label."
_CLOCK, _TIMECODE = r"(\d+):(\d\d):(\d\d(?:[.,]\d+)?)", r"\d+:\d\d:\d\d[:;]\d\d"


def parse_table(path: Path, notes: list[str]) -> Named:
    """Read a row for each interval, with or without a header."""
    sheet = Sheet(path)
    header = next((n for n, row in enumerate(sheet.head) if _is_header([*map(column_name, row)])), None)
    table = (sheet.cells() if header is None else sheet.table(header).astype(object)).map(composed)
    notes += [f"of {path.name}, {note}" for note in sheet.notes]
    if header is None:
        return _without_header(table, path)
    start, end = (_first_time([*filter(each.search, table)], table, path) for each in (_START, _END))
    starts, ends = (
        _seconds(table[name], 1 if "ss.ms" in name else per_second(name), path) for name in (start, end)
    )
    if start.startswith("begin time") and not {"tier", "label"} & set(table):
        return _column_a_tier(table[[name for name in table if not _NO_TIER.match(name)]], starts, ends, path)
    tier = "type" if {"begin", "type", "speaker"} <= set(table) else "tier"
    rest = [name for name in table if name not in (start, end, tier, "speaker")]
    texts = [name for name in rest if not any(map(_is_time, table[name]))]
    named = [name for name in (*texts, *rest) if _LABEL.search(name)]  # phone, rather than phone_duration
    if not (labels := [name for name in rest if name in ("label", "text")] + named + texts):
        raise InputError(f"{path} {_NO_TABLE}")
    tiers = table.get(tier, pd.Series(LEVELS[0], table.index))
    if "speaker" in table and table["speaker"].map(name_key).nunique() > 1:
        tiers = table["speaker"] + " - " + tiers
    return _by_tier(tiers, starts, ends, table[labels[0]], path)


def _is_header(names: list[str]) -> bool:
    timed = any(map(_START.search, names)) and any(map(_END.search, names))
    return timed and not any(map(_is_time, names)) and sum(map(bool, names)) > 2


def _without_header(cells: pd.DataFrame, path: Path) -> Named:
    """Read ELAN's rows, whose times may each come in several forms, or Audacity's start, end and label."""
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    cells[cells.shape[1]] = ""  # the labels' column is not there if all are empty
    below_title = (cells.map(_is_time).any(axis=1) & ((cells != "").sum(axis=1) > 1)).cummax()
    cells = cells[below_title & (cells[0] != "\\")]  # a backslash starts Audacity's line of frequencies
    forms = [_form(cells[n]) for n in cells]
    first, elan = next((n for n, form in enumerate(forms) if form), 0), len(forms) > 4
    # ELAN gives the start in each form, then the end in each, and then perhaps the duration.
    count = [*forms[first + 1 :], forms[first]].index(forms[first]) + 1 if elan else 1
    starts, label = forms[first : first + count], first + 2 * count
    paired = forms[first + count : label] == starts if elan else starts != ["whole"]
    if not (all(starts) and paired and label < len(forms)):
        raise InputError(f"{path} {_NO_TABLE}")
    at = _first_time(list(range(first, first + count)), cells, path)
    unit = 1000 if forms[at] == "whole" else 1
    start, end = (_seconds(cells[n], unit, path) for n in (at, at + count))
    label += count if forms[label : label + count] == forms[first : first + count] and elan else 0
    # Whole milliseconds that were saved again as 250.0 look like seconds, or like a further form of them.
    resaved = cells[[at, at + count]].stack().str.fullmatch(r"\d+[.,]0").all() and (end - start).median() > 10
    if resaved or (elan and forms[label] == "decimal"):
        raise InputError(
            f"{path} has no header, and its times such as {cells[at + count].iloc[-1]} may be seconds or "
            "milliseconds. Write milliseconds as whole numbers, or add a header with start (ms) or start (s)."
        )
    if first:
        return _by_tier(cells[0], start, end, cells[label], path)
    tracks = _by_tier((start.diff() < 0).cumsum(), start, end, cells[label], path)  # Audacity's, in a row
    tracks.sort(key=lambda track: -len(track[1]))
    return [(LEVELS[min(n, 2)], entries) for n, (_, entries) in enumerate(tracks)]


def _column_a_tier(table: pd.DataFrame, start: pd.Series, end: pd.Series, path: Path) -> Named:
    """Read ELAN's column for each tier. It may repeat a longer label on each row of the finest tier."""
    finest = max(
        table, key=lambda name: ((table[name] != table[name].shift()) & (table[name] != "")).sum(), default=""
    )
    tiers = []
    for name, labels in table.items():
        own = labels != ""
        again = (labels[own] == labels[own].shift()) & (start[own] <= end[own].cummax().shift())
        run = (~(again & (table[finest][own] != "") & (name != finest))).cumsum()
        ends = start[own].groupby(run).transform("min"), end[own].groupby(run).transform("max")
        rows = run.drop_duplicates().index
        tiers += _by_tier(pd.Series(name, rows), ends[0][rows], ends[1][rows], labels[rows], path)
    return tiers


def _by_tier(tiers: pd.Series, start: pd.Series, end: pd.Series, labels: pd.Series, path: Path) -> Named:
    if (wrong := start.index[~(start <= end)]).size:
        raise InputError(f"{path}, line {wrong[0]}: expected a start, a later end and a label. Mend it.")
    found: dict[str, tuple[str, list[Entry]]] = {}
    for tier, *entry in zip(tiers, start, end, labels, strict=True):
        found.setdefault(name_key(str(tier)), (str(tier), []))[1].append(tuple(entry))
    return list(found.values())


def _is_time(cell: str) -> bool:
    return is_number(cell) or re.fullmatch(f"{_CLOCK}|{_TIMECODE}", cell) is not None


def _form(cells: pd.Series) -> str:
    """How most of a column's times are written, or "" if it holds none."""
    if 2 * sum(map(_is_time, cells)) <= len(cells):
        return ""
    marks = {"timecode": _TIMECODE, "clock": _CLOCK, "decimal": r".*[.,].*"}
    return next((form for form, mark in marks.items() if cells.str.fullmatch(mark).any()), "whole")


def _first_time(names: list, table: pd.DataFrame, path: Path) -> Any:
    usable = [name for name in names if _form(table[name]) != "timecode"]
    if not usable:
        raise InputError(f"{path} counts time in video frames. Export it with the time format ss.msec.")
    return usable[0]


def _seconds(cells: pd.Series, unit: int, path: Path) -> pd.Series:
    if _form(cells) != "clock":
        return pd.Series(to_numbers(cells, path) / unit, cells.index)
    parts = cells.str.extract(f"^{_CLOCK}$").fillna("")
    return pd.Series(np.round(to_numbers(parts, path) @ [3600, 60, 1], 6), cells.index)
