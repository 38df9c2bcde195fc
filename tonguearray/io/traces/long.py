"""Read tables with a row for each point, Cartesian or polar: GetContours', our own, and home-made ones."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tonguearray.curves import present
from tonguearray.errors import InputError
from tonguearray.io.file_names import name_key
from tonguearray.io.large_tables import Columns, Text, read_columns
from tonguearray.io.options import Options
from tonguearray.io.tables import Head, header_names, is_number, to_numbers
from tonguearray.io.tidy import unescape
from tonguearray.io.traces import curve_rows, fan_lines
from tonguearray.io.traces.base import MM_PER_UNIT, Traces, check_size, choose, from_polar
from tonguearray.io.traces.columns import PALATE, PALATE_WORDS, describe_frames, roles, split_unit
from tonguearray.io.traces.slips import impossible_points

_COORDINATES = {
    **{name: name for name in ("x", "y", "z", "mmx", "mmy", "sd_x", "sd_y", "sd_z")},
    **dict.fromkeys(["r", "radius", "rho"], "r"),
    **dict.fromkeys(["t", "phi", "theta", "angle"], "angle"),
}
_PADDING = re.compile(r"^(coord|pos)_|(?<=^[xyz])_?(coord|coordinate|pos|position|value)$")
_FREE_TEXT = ("prompt", "word", "sentence", "subject", "speaker")
_GETCONTOURS = {"frame", "time", "note", "point", "x", "y"}
MAX_POINTS = 5000


def is_header(names: list[str]) -> bool:
    """Return whether a header has x and y, or a radius and an angle."""
    found = _coordinates(names).keys()
    return found >= {"x", "y"} or found >= {"r", "angle"}


def read(head: Head, header: int, path: Path, options: Options, *, sensors: bool = False) -> Traces:
    """Gather rows into curves. With ``sensors``, points are names rather than places along a curve."""
    table, traces = _read_rows(head, header, path)
    role, palate = roles(list(table.text)), _is_palate(table)
    if "spline" in table.text and not palate.all():
        table, traces, palate = _one_spline(table, traces, palate, options, path)
    point = None
    if "point" in role:
        point = _places(table.text.pop(role["point"]), table.lines, traces, path, sensors=sensors)
    angle, shape = traces.frames.pop("angle", None), traces.values
    if point is None and (wrong := impossible_points(shape[None], 0)[0]).any():
        shape = np.where(wrong[:, None], np.nan, shape)  # positions tell curves apart, so must be sound
    curve = curve_rows.find_curves(table, point, shape, palate, path)
    subject = np.zeros(len(curve), np.int8)
    if "subject" in role:
        subject = curve_rows.usual_cells(table.text[role["subject"]], curve, curve_rows.first_rows(curve))[0]
        subject = subject[curve]
    if point is None:
        point = _unstated_places(table, traces, angle, curve, subject, path)
    if point is None:
        curve = curve_rows.split_jumps(curve, shape)
        point = curve_rows.places_in_order(curve)
        traces.ragged = bool(np.ptp(np.bincount(curve)[curve[~palate | palate.all()]]))
    else:
        curve = curve_rows.split_repeats(table, curve, point, traces.values, path)
    if point.max() >= MAX_POINTS:
        raise InputError(
            f"{path} has a curve of over {MAX_POINTS:,} points. Add a column, such as 'frame', that tells "
            "curves apart, and number each curve's points from 0 or 1."
        )
    first = curve_rows.first_rows(curve)
    tongue = slice(None) if palate.all() or not palate.any() else ~palate
    traces.ragged |= not sensors and _counts_differ(curve[tongue], point[tongue], subject[first])
    traces.freehand = angle is None
    del shape, angle  # to free their memory, as with the table below
    _describe(traces, table, curve, first, point, path)
    ours = "file_frame" in table.text  # our own tables are in order already
    del table
    traces.values = _scatter(traces.values, curve, point, path)
    traces.points = {name: _scatter(array, curve, point, path) for name, array in traces.points.items()}
    traces = _without_palates(traces, palate[first], int(point[tongue].max()) + 1)
    return traces if ours else _in_order(traces)


def _coordinates(names: list[str]) -> dict[str, str]:
    """Find the column of each coordinate. Of two names for one, the later in `_COORDINATES` wins."""
    plain = {_PADDING.sub("", split_unit(name)[0]): name for name in names}
    return {axis: plain[name] for name, axis in _COORDINATES.items() if name in plain}


def _read_rows(head: Head, header: int, path: Path) -> tuple[Columns, Traces]:
    """Read the table's text columns, and traces whose values are still ``(row, space)``."""
    names = header_names(head.cells, header, path)
    others = _coordinates([name for name in names if name != "t"]).keys()
    if "t" in names and "time" not in roles(names) and others & {"r", "angle"} != {"r"}:  # t is no angle here
        head.cells.iloc[header, names.index("t")] = names[names.index("t")] = "time"
    axes = _coordinates(names)
    polar = not {"x", "y"} <= axes.keys()
    wanted = {axis: name for axis, name in axes.items() if (axis in ("r", "angle")) == polar}
    wanted |= {role: name for role, name in roles(names).items() if role == "confidence"}
    ignored = set(axes.values()) - set(wanted.values())
    plain = set(names).difference(roles(names).values(), axes.values())
    table = read_columns(path, head, header, list(wanted.values()), ignored, unless_unique=plain)
    if polar and (lost := np.isnan(table.numbers[axes["angle"]])).any():
        table = table.take(~lost)  # with no angle, a row cannot say which point is missing
    if not len(table.lines):
        raise InputError(f"{path} has a header but no rows. Export it again.")
    numbers = {axis: table.numbers.pop(name) for axis, name in wanted.items()}

    def stacked(*axes: str) -> np.ndarray:
        return np.stack([numbers.pop(axis) for axis in axes if axis in numbers], axis=1)

    unit = split_unit(axes["r" if polar else "x"])[1]
    unit = unit if unit in (*MM_PER_UNIT, "px") else ""
    if polar:
        values, note = from_polar(numbers["r"], numbers["angle"])
        traces = Traces(
            "long polar table", values, unit, up="+y", frames={"angle": numbers["angle"]}, notes=[note]
        )
    elif {"mmx", "mmy"} <= axes.keys() and np.isfinite(numbers["mmx"]).any():
        traces = Traces("GetContours", stacked("mmx", "mmy"), up="+y")
    elif set(names) - {"mmx", "mmy", ""} == _GETCONTOURS:
        traces = Traces("GetContours", stacked("x", "y"), "px", up="-y")
    else:
        traces = Traces("long table", stacked("x", "y", "z"), unit)
        if sum(axis.startswith("sd_") for axis in numbers) == traces.values.shape[1]:
            traces.points["sd"] = stacked("sd_x", "sd_y", "sd_z")
    marks = [*map(str.lower, table.text["filled"].values.to_pylist())] if "filled" in table.text else []
    if marks and {*marks} <= {"true", "false"}:
        true = np.array([mark == "true" for mark in marks], float)
        traces.points["filled"] = true[table.text.pop("filled").codes]  # the points that a model gave
    if (confidence := numbers.get("confidence")) is not None:
        traces.points["confidence"] = (confidence / (100 if (confidence > 1).any() else 1)).clip(0, 1)
    return table, traces


def _is_palate(table: Columns) -> np.ndarray:
    """Mark palates' rows. "Pal" may be a word or a condition, so it must stand twice or name the curve."""
    votes = np.zeros(len(table.lines), np.int16)
    for name, column in table.text.items():
        likely = pc.match_substring_regex(column.values, "|".join(PALATE_WORDS), ignore_case=True)
        if name in _FREE_TEXT or re.search("note|remark|comment", name) or not pc.any(likely).as_py():
            continue
        certain = name in ("spline", "curve", "type", "trace")
        words = [match[0].lower() if (match := PALATE.search(v)) else "" for v in column.values.to_pylist()]
        weights = [bool(word) + (word == "palate" or bool(word and certain)) for word in words]
        votes += np.array(weights, np.int16)[column.codes]
    if "note" in table.text:  # GetContours' label, but in other tables a remark such as "touches the palate"
        notes = table.text["note"]
        named = pc.match_substring_regex(notes.values, r"^palate\W*\d*$", ignore_case=True)
        votes[named.to_numpy(zero_copy_only=False)[notes.codes]] += 2
    return votes >= 2


def _one_spline(
    table: Columns, traces: Traces, palate: np.ndarray, options: Options, path: Path
) -> tuple[Columns, Traces, np.ndarray]:
    """Keep the rows of the tongue, or of ``--spline``, and those of palates."""
    column = table.text.pop("spline")
    spellings = _spellings(column)
    names = [spellings[code] for code in pd.unique(column.codes[~palate])]
    name = choose(list(dict.fromkeys(names)), options, path)
    if len(set(names)) > 1:
        traces.notes.append(f"spline {name!r} of {', '.join(dict.fromkeys(names))} (--spline)")
    keep = palate | (np.array(spellings) == name)[column.codes]
    return table.take(keep), traces.take(keep), palate[keep]


def _spellings(column: Text) -> list[str]:
    """Give each of a column's values in the letter case that is most common for it."""
    values, counts = column.values.to_pylist(), np.bincount(column.codes, minlength=len(column.values))
    usual = {name_key(values[code]): values[code] for code in np.argsort(counts, kind="stable")}
    return [unescape(usual[name_key(value)]) for value in values]


def _places(column: Text, lines: pd.Index, traces: Traces, path: Path, *, sensors: bool) -> np.ndarray:
    """Return each row's place along its curve, from a column of numbers (from 0 or 1) or of names."""
    spellings, rows = _spellings(column), np.bincount(column.codes, minlength=len(column.values))
    counts: Counter[str] = Counter()
    for code in np.flatnonzero(rows):
        counts[spellings[code]] += rows[code]
    names = list(counts)
    numbered = not sensors and all(map(is_number, names))
    numbers = np.nan_to_num(to_numbers(pd.Series(names, dtype=object), path)) if numbered else np.zeros(0)
    slips = [name for name in names if counts[name] == 1 and np.median(rows) >= 3]
    if numbered and slips:  # an outer fan line may well be seen once, but it is next to the others
        slips = [names[numbers.argmax()]] * bool(numbers.max() > 2 * np.sort(numbers)[-2] + 2)
    if slips := [""] * ("" in counts) + slips:
        line = lines[np.argmax(column.codes == spellings.index(slips[0]))]
        fault = f"no other row has the point {slips[0]!r}" if slips[0] else "the point is not named"
        raise InputError(f"{path}, line {line}: {fault}. Correct that cell.")
    if numbered and (numbers % 1).any():
        places = np.unique(numbers, return_inverse=True)[1]
    elif numbered:
        places = (numbers - min(numbers.min(), 1)).clip(max=MAX_POINTS)
    elif not sensors and len({re.sub(r"\d+", "#", name) for name in names}) == 1:  # p1, p2... p10
        places = np.argsort(sorted(range(len(names)), key=lambda i: (len(names[i]), names[i])))
    else:
        traces.names, places = names, np.arange(len(names))
    place_of = dict(zip(names, places.clip(max=MAX_POINTS), strict=True))
    return np.array([place_of.get(name, 0) for name in spellings], np.int16)[column.codes]


def _unstated_places(
    table: Columns,
    traces: Traces,
    angle: np.ndarray | None,
    curve: np.ndarray,
    subject: np.ndarray,
    path: Path,
) -> np.ndarray | None:
    """With no column called point, look for one that counts them, or for the lines of a fan."""
    if angle is not None:
        return fan_lines.from_angles(angle, curve, subject)
    if name := curve_rows.point_counter(table, curve):
        point = _places(table.text.pop(name), table.lines, traces, path, sensors=False)
        return point - point.min()
    return fan_lines.from_points(traces.values, curve, subject) if np.ptp(np.bincount(curve)) else None


def _describe(
    traces: Traces, table: Columns, curve: np.ndarray, first: np.ndarray, point: np.ndarray, path: Path
) -> None:
    """Keep the columns that describe whole curves, and take the points' names from one that has them."""
    role = roles(list(table.text))
    needed = [role[name] for name in ("subject", "recording", "frame", "time") if name in role]
    frames, left_out = {}, list(table.unique)
    for name, column in table.text.items():
        if len(column.values) <= max(len(curve) / 2, len(first)) or name in needed:
            codes, odd = curve_rows.usual_cells(column, curve, first)
            if odd <= max(len(first) / 2, min(2, len(curve) / 5)) or name in needed:
                frames[name] = column.cells(codes)
                continue
        if names := not traces.names and _point_names(column, point):
            traces.names = names
        else:
            left_out.append(name)
    describe_frames(traces, pd.DataFrame(frames, table.lines[first], dtype=object), path)
    if left_out:
        traces.notes.append(f"columns left out, as they describe single points: {', '.join(left_out)}")


def _point_names(column: Text, point: np.ndarray) -> list[str]:
    if len(column.values) > 2 * (int(point.max()) + 1):
        return []
    codes, odd = curve_rows.usual_cells(column, point, curve_rows.first_rows(point))
    names = column.cells(codes).tolist()
    fits = odd <= len(point) / 20 and len(set(names)) == len(names) and not any(map(is_number, names))
    return names if fits else []


def _counts_differ(curve: np.ndarray, point: np.ndarray, subject: np.ndarray) -> bool:
    """Return whether each subject's curves are all whole, but of another point count than another's."""
    sizes = np.bincount(curve, minlength=len(subject))
    if not np.ptp(sizes[sizes > 0]):
        return False
    ends = np.zeros(len(subject), point.dtype)
    np.maximum.at(ends, curve, point + 1)
    own = pd.DataFrame({"size": sizes, "end": ends})[sizes > 0].groupby(subject[sizes > 0])
    return bool(((own["size"].min() == own["end"].max()) & (own.size() > 1)).all())


def _scatter(rows: np.ndarray, curve: np.ndarray, point: np.ndarray, path: Path) -> np.ndarray:
    shape = (int(curve.max()) + 1, int(point.max()) + 1, *rows.shape[1:])
    check_size(shape, path)
    places = curve.astype(np.int32) * shape[1]
    places += point
    if len(rows) == shape[0] * shape[1] and (places[1:] > places[:-1]).all():
        return rows.reshape(shape)
    array = np.full(shape, np.nan)
    array.reshape(-1, *rows.shape[1:])[places] = rows
    return array


def _without_palates(traces: Traces, palate: np.ndarray, count: int) -> Traces:
    """Move the palates' curves to ``palates``, and keep the ``count`` points that the tongues have."""
    if palate.all() or not palate.any():
        return traces
    subjects = traces.frames.get("subject", np.full(len(palate), ""))
    for row in sorted(np.flatnonzero(palate), key=lambda row: -present(traces.values[row]).sum()):
        traces.palates.setdefault(subjects[row], traces.values[row])
    traces.notes.append(f"{palate.sum()} curves are palates; each subject keeps its fullest")
    traces = traces.take(np.flatnonzero(~palate))
    traces.take_points(np.arange(count))
    return traces


def _in_order(traces: Traces) -> Traces:
    """Sort by frame number within recordings, where that names each curve."""
    number = traces.frames.get("file_frame")
    if number is None or number.dtype == object:
        return traces
    owners = [name for name in ("subject", "recording") if name in traces.frames]
    keys = [pd.factorize(traces.frames[name])[0] for name in owners]
    for owner in (keys[: "subject" in owners], keys):
        order = np.lexsort([number, *owner[::-1]])
        if np.any([np.diff(key[order]) != 0 for key in (number, *owner)], axis=0).all():
            return traces.take(order) if (np.diff(order) < 0).any() else traces
    return traces
