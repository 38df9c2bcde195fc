"""Read tables with a row for each point, Cartesian or polar: GetContours', our own, and home-made ones."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, name_key
from tonguearray.io.options import Options
from tonguearray.io.tables import Sheet, is_missing, is_number, to_numbers
from tonguearray.io.tidy import unescape
from tonguearray.io.traces import curve_rows, fan_lines
from tonguearray.io.traces.base import (
    MM_PER_UNIT,
    Traces,
    check_size,
    choose_curve,
    from_polar,
    fullest,
    rows_by,
)
from tonguearray.io.traces.columns import PALATE, confidences, describe_frames, identifier, roles, split_unit
from tonguearray.io.traces.slips import impossible_points

_COORDINATES = {
    **{name: name for name in ("x", "y", "z", "mmx", "mmy", "sd_x", "sd_y", "sd_z")},
    **dict.fromkeys(["r", "radius", "rho"], "r"),
    **dict.fromkeys(["t", "phi", "theta", "angle"], "angle"),
}
_PADDING = re.compile(r"^(coord|pos)_|(?<=^[xyz])_?(coord|coordinate|pos|position|value)$")
_WORDS = re.compile("prompt|word|sentence|item|stimul|target|subject|speaker|remark|comment")
_KINDS = ("curve", "trace", "contour", "structure", "surface", "type", "kind", "task", "label", "note")
_GETCONTOURS = {"frame", "time", "note", "point", "x", "y"}
_MOST_SLIPS = 10  # a column that changes within more contours than this is about their points
MAX_POINTS = 5000


def is_header(names: list[str]) -> bool:
    """Return whether a header has x and y, or a radius and an angle."""
    found = _coordinates(names).keys()
    return found >= {"x", "y"} or found >= {"r", "angle"}


def read(sheet: Sheet, header: int, options: Options, *, sensors: bool = False) -> Traces:
    """Gather rows into curves. With ``sensors``, points are names rather than places along a curve."""
    path, (table, traces) = sheet.path, _read_rows(sheet, header, options, sensors)
    _fill_down(table, traces)
    role, palate = roles(list(table)), _is_palate(table, traces)
    if "spline" in table and not palate.all():
        keep = palate | _is_chosen(table.pop("spline"), palate, traces, options, path)
        table, traces, palate = table[keep], traces.take(keep), palate[keep]
    point = _places(table.pop(role["point"]), traces, path, sensors=sensors) if "point" in role else None
    angle, shape, tongue = traces.frames.pop("angle", None), traces.values, ~palate | palate.all()
    # Without points' numbers, positions show where a contour ends, so they must be sound.
    if point is None and (wrong := impossible_points(shape[None], 0)[0]).any():
        shape = np.where(wrong[:, None], np.nan, shape)
    curve = curve_rows.find_curves(table, point, shape, palate, path)
    subject = table[role["subject"]].array.codes if "subject" in role else np.zeros(len(curve), np.int8)
    if point is None and angle is not None:
        point = fan_lines.from_angles(angle, curve, subject)
    elif point is None and (name := curve_rows.point_counter(table, curve)):
        point = _places(table.pop(name), traces, path, sensors=False)
        point -= point.min()
    elif point is None and np.ptp(np.bincount(curve)):
        point = fan_lines.from_points(shape, curve, subject)
    if point is None:
        point = curve_rows.places_in_order(curve, shape, table.index, path)
        traces.ragged = bool(np.ptp(np.bincount(curve)[tongue[curve_rows.first_rows(curve)]]))
    if point.max() >= MAX_POINTS:
        raise InputError(
            f"{path} has a curve of over {MAX_POINTS:,} points. Add a column, such as 'frame', that tells "
            "curves apart, and number each curve's points from 0 or 1."
        )
    curve = curve_rows.split_repeats(curve, point, traces.values, table.index, path)
    first = curve_rows.first_rows(curve)
    if not sensors and len(curve) < len(first) * (int(point.max()) + 1):
        traces.ragged |= _counts_differ(curve[tongue], point[tongue], subject[first])
    traces.freehand = angle is None
    _describe(traces, table, curve, first, point, path)
    traces.values = _scatter(traces.values, curve, point, path)
    traces.points = {name: _scatter(array, curve, point, path) for name, array in traces.points.items()}
    if not tongue.all():
        traces.palates = fullest(traces.take(palate[first]))
        traces.notes.append(f"{palate[first].sum()} curves are palates; each subject keeps its fullest")
        traces = traces.take(tongue[first])
        traces.take_points(np.arange(int(point[tongue].max()) + 1))
    return traces if "file_frame" in table else _in_order(traces)  # our own tables are in order already


def _coordinates(names: list[str]) -> dict[str, str]:
    """Find the column of each coordinate. Of two names for one, the later in `_COORDINATES` wins."""
    plain = {_PADDING.sub("", split_unit(name)[0]): name for name in names}
    return {axis: plain[name] for name, axis in _COORDINATES.items() if name in plain}


def _read_rows(sheet: Sheet, header: int, options: Options, sensors: bool) -> tuple[pd.DataFrame, Traces]:
    """Read the table's text columns, and traces whose values are still ``(row, space)``."""
    names = sheet.names(header)
    others = _coordinates([name for name in names if name != "t"]).keys()
    if "t" in names and "time" not in roles(names) and others & {"r", "angle"} != {"r"}:  # t is no angle here
        sheet.head[header] = names = ["time" if name == "t" else name for name in names]
    axes, sure = _coordinates(names), roles(names).get("confidence")
    polar = not {"x", "y"} <= axes.keys()
    wanted = {axis: name for axis, name in axes.items() if (axis in ("r", "angle")) == polar}
    ignored = [
        name for name in names if not identifier(name) or name in {*axes.values()} - {*wanted.values()}
    ]
    # A column whose cells mostly differ cannot describe contours.
    plain = [name for name in names if name not in (*ignored, *axes.values(), *roles(names).values())]
    table = sheet.table(header, [*filter(None, [*wanted.values(), sure])], ignored, () if sensors else plain)
    table.attrs["left out"] = [name for name in plain if name not in table]
    if polar:
        table = table.dropna(subset=axes["angle"])  # with no angle, a row cannot say which point is missing
    if not len(table):
        raise InputError(f"{sheet.path} has a header but no rows. Export it again.")
    numbers = {axis: table.pop(name).to_numpy() for axis, name in wanted.items()}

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
    if "filled" in table and {*map(str.lower, table["filled"].unique())} <= {"true", "false"}:
        traces.points["filled"] = (table.pop("filled").str.lower() == "true").to_numpy(float)  # by a model
    if sure:
        full = 100 if re.search("%|percent", sure) else None
        traces.points["confidence"] = confidences(
            table.pop(sure).to_numpy(), table.index, full, options, sheet.path
        )
    for name in table:
        if not "".join(table[name].array.categories.tolist()).isascii():
            table[name] = table[name].map(composed).astype("category")
    return table, traces


def _fill_down(table: pd.DataFrame, traces: Traces) -> None:
    """Merged cells are saved as text on their first row only. A table is so written if its frames are."""
    role, merged = roles(list(table)), {}
    for name in table:
        filled = (table[name] != "").to_numpy()
        if filled[0] and not filled.all() and not (filled[1:] & filled[:-1]).any():
            merged[name] = np.flatnonzero(filled)[np.cumsum(filled) - 1]
    if any(role.get(name) in merged for name in ("subject", "recording", "frame", "time")):
        names = [name for name in merged if not re.search("note|remark|comment", name)]
        for name in names:
            table[name] = table[name].array.take(merged[name])
        traces.notes.append(f"empty cells repeat the one above in {', '.join(names)}")


def _is_palate(table: pd.DataFrame, traces: Traces) -> np.ndarray:
    """Mark the rows that say "palate" in a column that tells what was traced.

    "Pal" and "roof" are also conditions and words. They count only in a column called spline or palate, or
    in one whose other rows say "tongue".
    """
    palate, doubtful = np.zeros(len(table), bool), {}
    for name in table:
        values, codes = table[name].array.categories, table[name].array.codes
        text = "\0".join(values.tolist()).lower()
        if _WORDS.search(name) or ("pal" not in text and "roof" not in text):
            continue
        named, whole, tongue = (
            np.array([bool(re.search(pattern, value.lower())) for value in values])[codes]
            for pattern in (PALATE.pattern, r"^palate[\W_]*\d*$", "tongue")
        )
        if name in ("spline", "palate") or (not named.all() and tongue[~named].mean() > 0.5):
            palate |= named
        elif name in _KINDS:
            palate |= whole
        doubtful[name] = named
    for name in [name for name, named in doubtful.items() if (named & ~palate).any() and name != "note"]:
        value = table[name][doubtful[name] & ~palate].iloc[0]
        traces.notes.append(
            f"rows whose {name} is {value!r} are tongues, not palates (--columns palate={name})"
        )
    return palate


def _is_chosen(
    column: pd.Series, palate: np.ndarray, traces: Traces, options: Options, path: Path
) -> np.ndarray:
    """Mark the rows of the tongue, or of ``--spline``."""
    codes, names = _names(column)
    offered = [names[code] for code in pd.unique(codes[~palate])]
    name = choose_curve(offered, options, path)
    if len(offered) > 1:
        traces.notes.append(f"spline {name!r} of {', '.join(offered)} (--spline)")
    return codes == names.index(name)


def _names(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Number a column's names in order of appearance, whatever their letter case, and list them."""
    codes, values = pd.factorize(column)
    same = pd.factorize(np.array([*map(name_key, values)], object))[0]
    return same.take(codes), [unescape(values[first]) for first in curve_rows.first_rows(same)]


def _places(column: pd.Series, traces: Traces, path: Path, *, sensors: bool) -> np.ndarray:
    """Return each row's place along its curve, from a column of numbers (from 0 or 1) or of names."""
    codes, names = _names(column)
    rows = np.bincount(codes)
    slip = (rows == 1) & (np.median(rows) >= 3)
    if numbered := not sensors and all(map(is_number, names)):
        numbers = to_numbers(column.iloc[curve_rows.first_rows(codes)], path)
        # An outer fan line may well be seen once. It is next to another, and fills no hole in a whole table.
        slip &= ~np.isin(numbers, [numbers - 1, numbers + 1]) | (len(codes) == rows.max() * (len(rows) - 1))
    if (slip := slip | [is_missing(name) or name.lower() == "nan" for name in names]).any():
        name, line = names[slip.argmax()], column.index[np.argmax(codes == slip.argmax())]
        fault = f"no other contour has the point {name!r}" if name else "the point is not named"
        raise InputError(f"{path}, line {line}: {fault}. Correct that cell.")
    if numbered and (numbers % 1).any():
        places = np.unique(numbers, return_inverse=True)[1]
    elif numbered:
        places = numbers - min(numbers.min(), 1)
    elif not sensors and len({re.sub(r"\d+", "#", name) for name in names}) == 1:  # p1, p2... p10
        places = np.argsort(sorted(range(len(names)), key=lambda i: (len(names[i]), names[i])))
    else:
        traces.names, places = names, np.arange(len(names))
    return places.clip(max=MAX_POINTS).astype(np.int16).take(codes)


def _describe(
    traces: Traces, table: pd.DataFrame, curve: np.ndarray, first: np.ndarray, point: np.ndarray, path: Path
) -> None:
    """Keep the columns that describe whole curves, and take the points' names from one that has them."""
    frames, left_out = {}, table.attrs["left out"]
    for name in table:
        column, group = table[name], curve
        rows, odd = curve_rows.shared_cells(column, curve, first)
        if not odd.size:
            frames[name] = column.array.take(rows)
            continue
        if len(pd.unique(curve[odd])) > min(len(first) / 2, _MOST_SLIPS):
            group, (rows, odd) = point, curve_rows.shared_cells(column, point, curve_rows.first_rows(point))
            names = column.array.take(rows).tolist()
            distinct = len(set(names)) == len(names) and not any(map(is_number, names))
            if traces.names or len(pd.unique(point[odd])) > 1 or not distinct:
                left_out.append(name)
                continue
            traces.names = names
        if odd.size:
            pair = column.iloc[[rows[group[odd[0]]], odd[0]]]
            raise InputError(
                f"{path}, line {pair.index[1]}: its {name} is {pair.iloc[1]!r}, but line {pair.index[0]} of "
                f"the same {'contour' if group is curve else 'point'} has {pair.iloc[0]!r}. Correct the "
                f'cell, or leave the column out with --columns "-={name}".'
            )
    describe_frames(traces, pd.DataFrame(frames, table.index[first]), path)
    if left_out:
        traces.notes.append(f"columns left out, as they describe single points: {', '.join(left_out)}")


def _counts_differ(curve: np.ndarray, point: np.ndarray, subject: np.ndarray) -> bool:
    """Return whether each subject's curves are all whole, but of another point count than another's."""
    sizes = np.bincount(curve, minlength=len(subject))
    if not np.ptp(sizes[sizes > 0]):
        return False
    ends = np.zeros(len(subject), point.dtype)
    np.maximum.at(ends, curve, point + 1)
    sizes, ends, subject = sizes[sizes > 0], ends[sizes > 0], subject[sizes > 0]
    return all(len(own) > 1 and sizes[own].min() == ends[own].max() for own in rows_by(subject).values())


def _scatter(rows: np.ndarray, curve: np.ndarray, point: np.ndarray, path: Path) -> np.ndarray:
    check_size(shape := (int(curve.max()) + 1, int(point.max()) + 1, *rows.shape[1:]), path)
    places = curve * np.int64(shape[1]) + point
    if len(places) == shape[0] * shape[1] and (places[1:] > places[:-1]).all():
        return rows.reshape(shape)
    array = np.full((*shape[:2], rows[0].size), np.nan)
    for axis, column in enumerate(rows.reshape(len(rows), -1).T):  # far quicker than whole rows
        array.reshape(-1, array.shape[2])[places, axis] = column
    return array.reshape(shape)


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
