"""Read exports of Articulate Assistant Advanced (AAA), and other tables with a row a frame."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import speaker_key
from tonguearray.io.options import Options
from tonguearray.io.table_files import MISSING
from tonguearray.io.tables import HEAD_ROWS, Sheet, column_name, is_missing, is_number, is_value, to_numbers
from tonguearray.io.traces.base import OtherTable, Traces, choose_curve, from_polar, fullest
from tonguearray.io.traces.columns import PALATE, confidences, describe_frames, pairs
from tonguearray.io.traces.named_points import is_off_tongue

FAN_LINES = 42
_NAMED = re.compile(r"(x|y|r|radius|a|angle|theta|c|conf|confidence)[_ ]?(\d+)(?: (.*))?")
_GROUP = re.compile(
    r'(x,y|r mm|r ?%|angle|confidence|number of points)(?: values)? of spline ["“]?([^"”]*).*'
)
_DATE = re.compile(r".*\d[-/. ]+\w+[-/. ]+\d.*\d[:.]\d\d.*|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}")
_MARKERS = {  # the two ends of the splines that AAA makes from DeepLabCut's other points
    "dlchyoidmandible": ("hyoid", "mandible"),
    "dlcshorttendonmandible": ("shortTendon", "mandible"),
}

# Each spline's cells: x,y pairs under "x", and radii, angles and confidences under "r", "a" and "c".
_Splines = dict[str, dict[str, pd.DataFrame]]


def is_named(names: list[str]) -> bool:
    """Return whether a header has a name for each coordinate, like ``X0 Tongue`` or ``x1``."""
    return sum(bool(match and match[1][0] in "xr") for match in map(_NAMED.fullmatch, names)) >= 2


def is_grouped(names: list[str]) -> bool:
    """Return whether a header has one name for each run of values."""
    return any(map(_GROUP.fullmatch, names))


def is_headerless(cells: pd.DataFrame, path: Path) -> bool:
    """Return whether a table with no header is AAA's, rather than a bare matrix."""
    head, leading = cells.iloc[:HEAD_ROWS], cells.shape[1] - 2 * FAN_LINES
    if leading < 0:
        return False
    if leading % 2 or _numbers_start(cells) or (head == "*").any(axis=None):
        return True
    values = to_numbers(head, path)
    # Numbers alone: taken for a point, the last two leading columns would lie far from the curve.
    return _is_polar(values[:, leading:]) or bool(leading and _steps(values)[-FAN_LINES] > 5)


def read_named(sheet: Sheet, header: int, options: Options) -> Traces:
    """Read a table with a name for each column."""
    table = sheet.table(header)
    found: dict[str, dict[str, list[tuple[int, str, str]]]] = {}
    for name in table:
        if match := _NAMED.fullmatch(name):
            part = {"y": "x", "t": "a"}.get(name[0], name[0])
            found.setdefault(match[3] or "", {}).setdefault(part, []).append((int(match[2]), match[1], name))
    splines = {
        spline: {part: table[[name for *_, name in sorted(names)]] for part, names in parts.items()}
        for spline, parts in found.items()
        if parts.keys() & {"x", "r"}
    }
    used = [name for parts in splines.values() for part in parts.values() for name in part]
    form = "table with a row a frame" if list(splines) == [""] else "AAA with a name for each column"
    traces = _traces(form, splines, table.drop(columns=used), sheet.path, options)
    return traces if form.startswith("AAA") else replace(traces, unit="", up="")


def read_grouped(sheet: Sheet, header: int, options: Options) -> Traces:
    """Read a table in which one header cell stands for all of a spline's radii, angles or coordinates."""
    names = [name for name in map(column_name, sheet.head[header]) if name]
    rows, path = sheet.cells().iloc[header + 1 :], sheet.path
    groups = [_GROUP.fullmatch(name) for name in names]
    per_point = [0 if not g or g[1].startswith("number") else 1 + (g[1] == "x,y") for g in groups]
    width = 1 + int(np.flatnonzero((rows != "").any()).max(initial=0))
    even_share = -((per_point.count(0) - width) // max(sum(per_point), 1))
    counts: dict[str, int] = {}
    splines: _Splines = {}
    leading, start = {}, 0
    for name, group, size in zip(names, groups, per_point, strict=True):
        stop = start + (size * counts.get(group[2], even_share) if group and size else 1)
        if not start < stop <= rows.shape[1]:
            break
        if not group:
            leading[name] = rows.iloc[:, start]
        elif not size:
            counts[group[2]] = int(np.nanmax(to_numbers(rows.iloc[:, start], path), initial=0))
        elif "%" not in group[1]:
            splines.setdefault(group[2], {}).setdefault(name[0], rows.iloc[:, start:stop])
        start = stop
    if stop != start or stop < width:
        raise InputError(
            f"{path}: its {width} columns do not fit its header. Export one spline at a time, with its "
            "number of points."
        )
    return _traces("AAA with a group header", splines, pd.DataFrame(leading, rows.index), path, options)


def read_headerless(cells: pd.DataFrame, path: Path, options: Options) -> Traces:
    """Read leading columns and then 42 fan lines: X,Y pairs, or radii and then angles."""
    parts = {}
    last = {*cells.iloc[:HEAD_ROWS, -FAN_LINES:].to_numpy().flat}.difference(MISSING)
    if cells.shape[1] >= 3 * FAN_LINES and last and all(map(str.isdecimal, last)):  # confidences
        cells, parts["c"] = cells.iloc[:, :-FAN_LINES], cells.iloc[:, -FAN_LINES:]
    listed = [column_name(entry) for entry in options.columns if "=" not in entry]
    start = _spline_start(cells, len(listed), path)
    leading, spline = cells.iloc[:, :start], cells.iloc[:, start:]
    if (count := (start - max(_numbers_start(cells), len(listed))) // (2 * FAN_LINES)) > 0:
        place = int(choose_curve([str(n + 1) for n in range(count + 1)], options, path)) - 1
        start -= count * 2 * FAN_LINES
        leading = cells.iloc[:, :start]
        spline = cells.iloc[:, start + place * 2 * FAN_LINES :].iloc[:, : 2 * FAN_LINES]
    half = spline.shape[1] // 2
    if _is_polar(to_numbers(spline.iloc[:: 1 + len(spline) // HEAD_ROWS], path)):
        parts |= {"r": spline.iloc[:, :half], "a": spline.iloc[:, half:]}
    else:
        parts["x"] = spline
    names = dict(enumerate(listed)) or _guess_columns(leading, path)
    names = {place: name for place, name in sorted(names.items()) if name.strip("-_") and place < start}
    told = ", ".join(f"{place + 1} {name}" for place, name in names.items()) or "none"
    rest = [i for i in range(len(listed), start) if i not in names and (leading.iloc[:, i] != "").any()]
    names |= {place: f"column_{place + 1}" for place in rest}
    if len(set(names.values())) < len(names):
        raise InputError("--columns holds a name twice. Use - for the columns to leave out.")
    table = leading.iloc[:, list(names)].set_axis(list(names.values()), axis=1)
    traces = _traces("AAA with no header", {"": parts}, table, path, options)
    kept = f"; kept under their numbers: {', '.join(names[place] for place in rest)}" * bool(rest)
    traces.notes.append(f"columns {told} (--columns){kept}")
    return traces


def _numbers_start(cells: pd.DataFrame) -> int:
    """Return the first of the columns at the right that hold nothing but numbers."""
    head = cells.iloc[:HEAD_ROWS].to_numpy()
    wordy = [not all(map(is_value, column)) for column in head.T]
    return 1 + int(np.flatnonzero(wordy).max(initial=-1))


def _spline_start(cells: pd.DataFrame, listed: int, path: Path) -> int:
    """A spline has 42 points, unless the numbers before them continue the same curve."""
    start, earliest = max(cells.shape[1] - 2 * FAN_LINES, listed), max(_numbers_start(cells), listed)
    if (spare := (start - earliest) // 2) <= 0:
        return start
    values = to_numbers(cells.iloc[:: 1 + len(cells) // HEAD_ROWS, start - 2 * spare :], path)
    joined = (_steps(values)[:spare][::-1] < 2.5) & (not _is_polar(values[:, 2 * spare :]))
    return start - 2 * int(joined.cumprod().sum())


def _steps(values: np.ndarray) -> np.ndarray:
    """Return the usual distance between each two pairs of columns, as a multiple of that along a spline."""
    steps = pd.DataFrame(np.linalg.norm(np.diff(values.reshape(len(values), -1, 2), axis=1), axis=2)).median()
    return (steps / steps[1 - FAN_LINES :].median()).to_numpy()


def _traces(form: str, splines: _Splines, leading: pd.DataFrame, path: Path, options: Options) -> Traces:
    name = choose_curve(list(splines), options, path)
    if is_off_tongue(name) and not (options.spline or PALATE.search(name)):
        raise OtherTable(
            f"{path} has no tongue, but the spline {name!r}. To read that, name it with --spline."
        )
    values, notes = _points(splines[name], path)
    traces = Traces(form, values, up="+y", tip=-1 if re.match("dlc.?tongue", name) else None, notes=notes)
    describe_frames(traces, leading, path)
    for other in sorted(set(splines) - {name}):
        if ends := _MARKERS.get(re.sub("[_ ]", "", other)):
            traces.markers |= dict(zip(ends, _points(splines[other], path)[0].swapaxes(0, 1), strict=False))
    if "c" in splines[name] and splines[name]["c"].shape[1] == values.shape[1]:
        given, full = to_numbers(splines[name]["c"], path), 100 if form.startswith("AAA") else None
        traces.points["confidence"] = confidences(given, leading.index, full, options, path)
    if len(splines) > 1:
        traces.notes.append(f"spline {name!r} of {', '.join(splines)} (--spline)")
    for other in filter(PALATE.search, sorted(splines.keys() - {name}, reverse=True)):
        traces.palates |= fullest(replace(traces, values=_points(splines[other], path)[0]))
    return traces


def _points(parts: dict[str, pd.DataFrame], path: Path) -> tuple[np.ndarray, list[str]]:
    if "x" in parts:
        return pairs(parts["x"], path), []
    if "r" not in parts or "a" not in parts or parts["r"].shape != parts["a"].shape:
        raise InputError(
            f"{path} holds no whole spline. Export X,Y values, or radii in mm with their angles."
        )
    values, note = from_polar(to_numbers(parts["r"], path), to_numbers(parts["a"], path))
    return values, [note]


def _is_polar(values: np.ndarray) -> bool:
    """Angles run one way along a fan, which alternating x and y never do."""
    half = values.shape[1] // 2
    steps = np.diff(values[:, half:], axis=1)
    steps = steps[np.isfinite(steps)]
    return bool(steps.size > 2 and abs(np.sign(steps).mean()) > 0.9 and not (values[:, :half] < 0).any())


def _guess_columns(leading: pd.DataFrame, path: Path) -> dict[int, str]:
    """Users choose the order of AAA's columns, so tell them by what they hold."""
    names: dict[int, str] = {}
    times, texts = {}, {}
    for place, (_, cells) in enumerate(leading.items()):
        values = [value for value in cells.unique()[:200] if not is_missing(value)]
        if not values:
            continue
        if sum(map(is_number, values)) <= len(values) / 2 or (place == 0 and all(map(str.isdecimal, values))):
            if not names and cells[:HEAD_ROWS].map(_DATE.fullmatch).notna().mean() > 0.5:
                names[place] = "recording"
            else:
                texts[place] = cells
        elif sum(value[0] in "-−" for value in values) <= len(values) / 10:
            times[place] = (all(map(str.isdecimal, values)), np.nanmedian(to_numbers(cells, path)))
    date = next(iter(names), None)
    if times:
        names[min(times, key=lambda i: (times[i][0], abs(i - (date or 0)), times[i][1]))] = "time"

    def is_steady(cells: pd.Series) -> bool:
        """A recording has one speaker and one prompt, but for a slip."""
        if date is None:
            return True
        usual = (
            cells.rename("").groupby(leading.iloc[:, date].to_numpy()).value_counts().groupby(level=0).max()
        )
        return bool(len(cells) - usual.sum() <= max(len(cells) > 5, len(cells) / 200))

    def is_code(cells: pd.Series) -> bool:
        return all(re.fullmatch(r"\S*\d\S*", value) for value in cells.unique())

    def is_speaker(place: int, cells: pd.Series) -> bool:
        """A speaker's rows come together or fill whole recordings, under a code or in the first column."""
        keys = cells.map({name: speaker_key(name) for name in cells.unique()})
        signs = [(keys != keys.shift()).sum() == keys.nunique(), is_steady(keys)]
        if place == 0:
            return any(signs) and (is_code(cells) or len(texts) > 2 or keys.nunique() == 1)
        return all(signs) and is_code(cells)

    steady = [place for place, cells in texts.items() if is_steady(cells)]
    speakers = [place for place, cells in texts.items() if is_speaker(place, cells)]
    if speakers:
        usual_order = (names.get(1), date, speakers[0]) == ("time", 2, 0)
        names[0 if usual_order else max(speakers, key=lambda place: is_code(texts[place]))] = "speaker"
    if prompts := [place for place in steady if place not in names]:
        names[max(prompts, key=lambda place: texts[place].str.count(" ").mean())] = "prompt"
    if labels := [place for place in texts if place not in names]:
        names[labels[0]] = "label"
    return names
