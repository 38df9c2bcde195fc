"""Tell what the columns of a table mean, from their names and their cells."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.options import Options
from tonguearray.io.tables import (
    HEAD_ROWS,
    MISSING,
    are_numbers,
    column_name,
    is_missing,
    is_number,
    per_second,
    to_numbers,
)
from tonguearray.io.tidy import unescape
from tonguearray.io.traces.base import OtherTable, Traces
from tonguearray.io.traces.slips import mend_speakers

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
    "confidence": ["confidence", "conf|likelihood"],
}
_UNIT = re.compile(
    r"(.+?)[ _]*[ _.(\[](mm|cm|m|um|µm|px|pixels?|s|sec|ms|msec|deg|degrees|rad|radians)[)\]]?"
)
_POSITION = re.compile(r"(^|[_ .])([xy]\d*|pos|position)($|[_ ])")
_UNIT_NAMES = {"µm": "um", "pixel": "px", "pixels": "px"}
_TEXT = ("subject", "speaker", "recording", "prompt", "label")
TOKEN = re.compile(r"(trial|token|tok|take|rep|repetition|item|block)(_?(id|no|nr|num|number|index))?")
PALATE_WORDS = ("pal", "palate", "roof")
PALATE = re.compile(rf"(?<![a-z])({'|'.join(PALATE_WORDS)})(?![a-z])", re.IGNORECASE)


def identifier(name: str) -> str:
    """Return a column's name as it can stand in a dataset, a store and R."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")[:80]


def split_unit(name: str) -> tuple[str, str]:
    """Split ``"x (mm)"`` into ``("x", "mm")``. The unit is empty if the name states none."""
    match = _UNIT.fullmatch(name)
    return (identifier(match[1]), _UNIT_NAMES.get(match[2], match[2])) if match else (identifier(name), "")


def roles(names: list[str]) -> dict[str, str]:
    """Find the column that holds the subject, the time and so on, for those that the table has."""
    found: dict[str, str] = {}
    plain = {name: split_unit(name)[0] for name in names}
    for role, patterns in _ROLES.items():
        if matches := [name for pattern in patterns for name in names if re.fullmatch(pattern, plain[name])]:
            found[role] = matches[0]
    return found


def renamed(cells: pd.DataFrame, options: Options, path: Path) -> pd.DataFrame:
    """Rename the header's cells as ``--columns time=clock`` asks. A column that had the name gives way."""
    entries = [entry.split("=", 1) for entry in options.columns if "=" in entry]
    if not (wanted := {column_name(old): new.strip() for new, old in entries}):
        return cells
    header = find_header(cells, lambda names: wanted.keys() & names)
    names = [*map(column_name, cells.iloc[header or 0])]
    if absent := [old for old in wanted if old not in names]:
        has_positions = find_header(cells, lambda names: any(map(_POSITION.search, names))) is not None
        raise (InputError if header is not None or has_positions else OtherTable)(
            f"{path} has no column {absent[0]!r}; it has {', '.join(filter(None, names[:20]))}. "
            "Name columns as in --columns time=clock,subject=person."
        )
    cells = cells.copy()
    for place, name in enumerate(names):
        plain, unit = split_unit(name)
        if name in wanted:
            new = wanted[name]
            cells.iloc[header, place] = new + f" ({unit})" * bool(unit and not split_unit(new)[1])
        elif plain in map(column_name, wanted.values()):
            cells.iloc[header, place] = f"other_{name}"
    return cells


def frame_columns(table: pd.DataFrame, path: Path) -> dict[str, np.ndarray]:
    """Turn a table with a row for each frame into `Traces.frames`. Columns with no role keep their names."""
    role_of = {name: role for role, name in roles(list(table)).items() if role not in ("point", "confidence")}
    frames: dict[str, np.ndarray] = {}
    for name, cells in table.items():
        role = role_of.get(name, identifier(name))
        if role == "time":
            frames[role] = _numbers(cells, pd.factorize(cells.to_numpy(object))[0], path) / per_second(name)
        elif role:
            frames["file_frame" if role == "frame" else role] = typed(cells, path, text=role in _TEXT)
    if "subject" in frames:
        codes, names = pd.factorize(frames["subject"])
        frames["subject"] = np.array([name.rstrip(", ") for name in names], object)[codes]
        if (nameless := frames["subject"] == "").any() and not nameless.all():
            raise InputError(f"{path}, line {table.index[nameless][0]}: the speaker is missing. Fill it in.")
    return frames


def describe_frames(traces: Traces, table: pd.DataFrame, path: Path) -> None:
    """Give the traces the columns of a table that has a row for each frame."""
    traces.frames = frame_columns(table, path)
    if "subject" in traces.frames and len(table):
        mend_speakers(traces, table.index, path)


def typed(cells: pd.Series, path: Path, *, text: bool = False) -> np.ndarray:
    """Return a column as numbers if it holds nothing else, and otherwise as text. ``007`` is text."""
    codes, values = pd.factorize(cells.to_numpy(object))
    filled = set(values).difference(MISSING)
    if not text and filled and are_numbers(filled):
        return _numbers(cells, codes, path)
    return np.array([composed(unescape(value)) for value in values], object)[codes]


def _numbers(cells: pd.Series, codes: np.ndarray, path: Path) -> np.ndarray:
    """Convert each distinct cell once. ``codes`` number those in their order of appearance."""
    return to_numbers(cells[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0], path)[codes]


def find_header(cells: pd.DataFrame, test: Callable[[list[str]], object]) -> int | None:
    """Return the position of the first row whose lower-case cells pass the test."""
    rows = enumerate(cells.iloc[:HEAD_ROWS].to_numpy())
    return next(
        (i for i, row in rows if not all(map(_is_value, row)) and test([*map(column_name, row)])), None
    )


def without_titles(cells: pd.DataFrame) -> pd.DataFrame:
    """Strip a table with no header of any title, and of the empty column after a trailing separator."""
    head = cells.iloc[:HEAD_ROWS].to_numpy()
    model = max(head, key=lambda row: sum(map(is_number, row)))

    def is_title(row: np.ndarray) -> bool:
        filled = sum(map(bool, row))
        wordy = any(is_number(usual) and not _is_value(cell) for usual, cell in zip(model, row, strict=True))
        short = filled <= 2 and not _is_value(row[0]) and row[0] != model[0]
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


def _is_value(cell: str) -> bool:
    return is_missing(cell) or is_number(cell)
