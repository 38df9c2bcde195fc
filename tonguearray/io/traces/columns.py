"""Tell what the columns of a table mean, from their names and their cells."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, speaker_key
from tonguearray.io.options import Options
from tonguearray.io.tables import (
    HEAD_ROWS,
    Sheet,
    are_numbers,
    column_name,
    is_number,
    is_value,
    per_second,
    to_numbers,
)
from tonguearray.io.tidy import unescape
from tonguearray.io.traces.base import OtherTable, Traces

# For each role, its usual names, best first, as `identifier` spells them.
_ROLES = {
    "subject": ["subject(_id|_name)?", "speaker(_id|_name)?", "participant(_id)?|subj|spk|talker|client.*"],
    "recording": [
        "recording",
        "date.*recording|rec_date|date(_?time)?",
        "file(_?name)?|video|sweep|utterance",
    ],
    "time": [
        "time",
        "time_of_sample_in_recording|seconds|time_?stamp|audiotime|secs?",
        "(rec|recording|sample|frame|abs|audio|real)_?time|time_?(in_)?(rec|recording|sample|frame|abs)",
        "time_?(norm|rel|prop)[a-z]*|(norm|rel|prop)[a-z]*_?time",
    ],
    "prompt": ["prompt", "sentence"],
    "label": ["label", "annotation(_title|_label)?|phone|phoneme|segment", "note"],
    "frame": ["frame", "(unique_?)?frame(_?(id|no|num|number|index))?"],
    "point": [
        "point",
        "(point|fan_?line|knot|sensor|pellet)(_?(id|no|num|number|index))?|pt|fan",
        "(point|knot|sensor)_?(name|label)|body_?parts?|coil",
    ],
    "confidence": ["confidence", "(conf|confidence|likelihood)(_percent)?"],
}
_PATTERNS = [(role, re.compile(usual)) for role, own in _ROLES.items() for usual in own]
_UNIT = re.compile(
    r"(.+?)[ _]*[ _.(\[](mm|cm|m|um|µm|px|pixels?|s|sec|ms|msec|deg|degrees|rad|radians)[)\]]?"
)
_POSITION = re.compile(r"(^|[_ .])([xy]\d*|pos|position)($|[_ ])")
_UNIT_NAMES = {"µm": "um", "pixel": "px", "pixels": "px"}
_TEXT = ("subject", "speaker", "recording", "prompt", "label")
TOKEN = re.compile(r"(trial|token|tok|take|rep|repetition|item|block)(_?(id|no|nr|num|number|index))?")
PALATE = re.compile(r"(?<![a-z])(pal|palate|roof)(?![a-z])", re.IGNORECASE)
_ROUNDING = 1e-3  # by which a confidence may pass its maximum


def identifier(name: str) -> str:
    """Return a column's name as it can stand in a dataset, a store and R."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")[:80]


def split_unit(name: str) -> tuple[str, str]:
    """Split ``"x (mm)"`` into ``("x", "mm")``. The unit is empty if the name states none."""
    match = _UNIT.fullmatch(name)
    return (identifier(match[1]), _UNIT_NAMES.get(match[2], match[2])) if match else (identifier(name), "")


def roles(names: list[str]) -> dict[str, str]:
    """Find the column that holds the subject, the time and so on, for those that the table has."""
    plain = {name: split_unit(name)[0] for name in names}
    fits = [(role, name) for role, usual in _PATTERNS for name in plain if usual.fullmatch(plain[name])]
    return dict(reversed(fits))


def open_table(path: Path, options: Options) -> Sheet:
    """Read a table, with its header renamed as ``--columns time=clock`` asks. An old one gives way.

    A palate's table need not have the columns that the data has.
    """
    sheet = Sheet(path)
    entries = [entry.split("=", 1) for entry in options.columns if "=" in entry]
    if not (wanted := {column_name(old): new.strip() for new, old in entries}):
        return sheet
    header = sheet.find(lambda names: wanted.keys() & names)
    names = [*map(column_name, sheet.head[header or 0])]
    if (absent := [old for old in wanted if old not in names]) and path != options.palate:
        has_positions = sheet.find(lambda names: any(map(_POSITION.search, names))) is not None
        raise (InputError if header is not None or has_positions else OtherTable)(
            f"{path} has no column {absent[0]!r}; it has {', '.join(filter(None, names[:20]))}. "
            "Name columns as in --columns time=clock,subject=person."
        )
    wanted = {old: new for old, new in wanted.items() if old in names}
    for place, name in enumerate(names):
        (plain, unit), new = split_unit(name), wanted.get(name)
        if new == "-":
            sheet.head[header, place] = "-" * (place + 1)  # with no letter or digit, it is left out
        elif new:
            sheet.head[header, place] = f"{new} ({unit})" if unit and not split_unit(new)[1] else new
        elif plain in map(column_name, wanted.values()):
            sheet.head[header, place] = f"other_{name}"
    return sheet


def frame_columns(table: pd.DataFrame, path: Path) -> dict[str, np.ndarray]:
    """Turn a table with a row for each frame into `Traces.frames`. Columns with no role keep their names."""
    role_of = {name: role for role, name in roles(list(table)).items() if role not in ("point", "confidence")}
    frames: dict[str, np.ndarray] = {}
    for name, cells in table.items():
        if not (role := role_of.get(name, identifier(name))):
            continue
        if role == "time" and cells.dtype.kind == "f":
            frames[role] = cells.to_numpy() / per_second(name)
            continue
        codes, texts = pd.factorize(cells.array)
        firsts = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0  # for the lines of messages
        distinct = pd.Series(np.asarray(texts, object), cells.index[firsts], object, name)
        if role == "time":
            values = to_numbers(distinct, path) / per_second(name)
        elif (role not in _TEXT and are_numbers(distinct.tolist())) or (
            role == "frame" and 0.5 < distinct.map(is_number).mean() < 1
        ):
            values = to_numbers(distinct, path)
        else:
            texts = [composed(unescape(cell)) for cell in distinct.tolist()]
            values = np.array([text.rstrip(", ") for text in texts] if role == "subject" else texts, object)
        frames["file_frame" if role == "frame" else role] = values[codes]
    return frames


def describe_frames(traces: Traces, table: pd.DataFrame, path: Path) -> None:
    """Give the traces the columns of a table that has a row for each frame.

    Speakers' names are taken as they are spelt. One that looks like a slip for its neighbour is refused.
    """
    traces.frames = frame_columns(table, path)
    codes, names = pd.factorize(traces.frames.get("subject", np.zeros(0)))
    if len(names) < 2:
        return
    if "" in names:
        line = table.index[names[codes] == ""][0]
        raise InputError(f"{path}, line {line}: the speaker is missing. Fill it in.")
    sizes, starts = np.bincount(codes), np.flatnonzero(np.diff(codes, prepend=-1))
    runs, recording = codes[starts], traces.frames.get("recording")
    spellings: dict[str, int] = {}
    for code, name in enumerate(names):
        other, at = spellings.setdefault(speaker_key(name), code), np.argmax(runs == code)
        row, near = starts[at], abs(starts[at] - 1)
        amid = len(runs) == len(names) + 1 and 0 < at < len(runs) - 1 and runs[at - 1] == runs[at + 1]
        amid |= recording is not None and recording[row] == recording[near] and sizes[codes[near]] > 1
        if (amid and sizes[code] == 1) or (
            other != code and (min(sizes[[code, other]]) == 1 or other in runs[at:])
        ):
            raise InputError(
                f"{path}, line {table.index[row]}: the speaker {name!r} stands among the frames of "
                f"{names[codes[near] if other == code else other]!r}. Spell one person's name alike, or "
                "give two people a file each."
            )


def confidences(
    values: np.ndarray, lines: pd.Index, full: float | None, options: Options, path: Path
) -> np.ndarray:
    """Scale confidences to run from 0 to 1. ``full`` is their maximum, if the file states it."""
    full = options.confidence_max or full
    if full is None and (over := (values > 1 + _ROUNDING).reshape(len(lines), -1).any(axis=1)).any():
        raise InputError(
            f"{path}, line {lines[over][0]}: a confidence is {np.nanmax(values[over][0]):g}, but they "
            "run from 0 to 1. Correct it, or for percentages give --confidence-max 100."
        )
    return (values / (full or 1)).clip(0, 1)


def without_titles(cells: pd.DataFrame) -> pd.DataFrame:
    """Strip a table with no header of any title, and of the empty column after a trailing separator."""
    head = cells.iloc[:HEAD_ROWS].to_numpy()
    model = max(head, key=lambda row: sum(map(is_number, row)))

    def is_title(row: np.ndarray) -> bool:
        filled = sum(map(bool, row))
        wordy = any(is_number(usual) and not is_value(cell) for usual, cell in zip(model, row, strict=True))
        short = filled <= 2 and not is_value(row[0]) and row[0] != model[0]
        return short or (wordy and filled <= len(row) / 3)

    cells = cells.iloc[next((i for i, row in enumerate(head) if not is_title(row)), 0) :]
    empty = 0
    while empty < cells.shape[1] - 1 and (cells.iloc[:, -1 - empty] == "").all():
        empty += 1
    if not (head == "*").any():  # then an empty pair of columns may be a point that is never seen
        empty %= 2
    return cells.iloc[:, : cells.shape[1] - empty]


def pairs(cells: pd.DataFrame, path: Path) -> np.ndarray:
    """Read columns x, y, x, y... as ``(row, pair, 2)``, unless cells have shifted or the file is cut off."""
    if cells.shape[1] % 2:
        raise InputError(f"{path} has {cells.shape[1]} columns of numbers, which cannot be pairs of x and y.")
    values = to_numbers(cells, path).reshape(len(cells), cells.shape[1] // 2, 2)
    halves = (np.isnan(values[..., 0]) != np.isnan(values[..., 1])).any(axis=1)
    if halves.sum() > max(len(halves) / 5, 1):
        raise InputError(
            f"{path}, line {cells.index[halves][0]} and others: a point has only one of x and y. "
            "Check that no column was added or has moved."
        )
    ends_early = cells.size and cells.iloc[-1, -1] == "" and cells.iloc[-1, 0] != ""
    if ends_early and (halves[-1] or (cells.iloc[:HEAD_ROWS] == "*").any(axis=None)):
        raise InputError(f"{path} stops in the middle of line {cells.index[-1]}. Copy or export it again.")
    return values
