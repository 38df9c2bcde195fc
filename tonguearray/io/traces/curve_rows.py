"""Find which rows of a long table make up each contour.

Rows that agree in subject, recording and frame are one contour. Where those do not suffice, as few other
columns as will do tell contours apart. A row is never moved: where one seems misplaced, the error says so.
"""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.curves import median_of
from tonguearray.errors import InputError
from tonguearray.io.traces.columns import TOKEN, roles

_ABSENT = ("", "NA", "NaN", "nan", "n/a", "N/A", "#N/A")
_SAMPLE = 20_000  # steps that are enough for a median
_NEAR, _FAR = 2.5, 5.0  # usual steps along a contour: to its next point, and back to its other end


def find_curves(
    table: pd.DataFrame, point: np.ndarray | None, values: np.ndarray, palate: np.ndarray, path: Path
) -> np.ndarray:
    """Number each row's contour, in order of appearance. ``values`` are the rows' positions."""
    continues = _next_point(point) if point is not None else _next_in_space(values)
    role = roles(list(table))
    clocks = [role[name] for name in ("frame", "time") if name in role]
    keys = [role[name] for name in ("subject", "recording") if name in role]
    keys += clocks[:1] if point is not None else [*clocks, *filter(TOKEN.fullmatch, table)]
    curve = _grouped(palate, table, keys)
    curve, further = _told_apart(table.drop(columns=keys), curve, point, continues)
    keys += further
    instant = [table[name].array.codes for name in clocks]
    if (row := _misplaced_row(curve, continues, instant)) is not None:
        near = row + 1 if row == 0 or curve[row] == curve[row - 1] else row - 1
        pair = table.iloc[[row, near]]
        causes = (f"its {n} is {a!r}, beside {b!r}" for n, (a, b) in pair[[*keys, *table]].items() if a != b)
        cause = next(causes, "it differs")
        raise InputError(
            f"{path}, line {table.index[row]}: this row seems cut off from its contour, as {cause}. "
            "Correct the cell, or say which column tells the contours apart, as in --columns frame=NAME."
        )
    return curve


def shared_cells(column: pd.Series, group: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's first row that is filled in, and where runs of another filled cell start."""
    codes, filled = column.array.codes, ~column.array.categories.isin(_ABSENT)
    if not filled.all():
        rows = np.flatnonzero(filled[codes])[::-1]
        first = first.copy()
        first[group[rows]] = rows
    changes = np.flatnonzero(np.r_[True, (codes[1:] != codes[:-1]) | (group[1:] != group[:-1])])
    odd = changes[codes[changes] != codes[first][group[changes]]]
    return first, odd[filled[codes[odd]]]


def first_rows(group: np.ndarray) -> np.ndarray:
    """Return the first row of each group, or 0 for a number that no row has."""
    first = np.zeros(int(group.max()) + 1, int)
    starts = np.flatnonzero(np.r_[True, group[1:] != group[:-1]])[::-1]
    first[group[starts]] = starts
    return first


def point_counter(table: pd.DataFrame, curve: np.ndarray) -> str | None:
    """Find a column of any name that numbers or names the points of every contour."""
    most = min(len(curve) / 2, 2 * np.bincount(curve).max())
    for name in table:
        values = table[name].unique().tolist()
        if 1 < len(values) <= most and not _repeats(curve, table[name].array.codes):
            counts = all(map(str.isdecimal, values)) and min(map(float, values)) <= 1
            if counts or all(value[:1].isalpha() for value in values):
                return name
    return None


def split_repeats(
    curve: np.ndarray, point: np.ndarray, values: np.ndarray, lines: pd.Index, path: Path
) -> np.ndarray:
    """Part contours that agree in every column, as at a repeated instant, where their points start again."""
    if not _repeats(curve, point):
        return curve
    rows = pd.DataFrame({"curve": curve, "point": point})
    repeated = rows.duplicated().to_numpy()
    twins = (np.bincount(curve, repeated) > 1)[curve]  # one row that stands twice counts once
    wrong = repeated & ~twins & ~pd.concat([rows, pd.DataFrame(values)], axis=1).duplicated().to_numpy()
    step = rows.groupby("curve")["point"].diff()
    run = ((step * (np.sign(step).sum() or 1) < 0) & twins).groupby(curve).cumsum()
    twin = rows.groupby([curve, run, point]).cumcount() * twins
    parted = rows.groupby([curve, run, twin], sort=False).ngroup().to_numpy()
    # A contour that starts again has several of the points of the one before it.
    places = pd.MultiIndex.from_arrays([curve, run + twin, point])
    again = pd.MultiIndex.from_arrays([curve, run + twin - 1, point]).isin(places)
    if not wrong.any():
        wrong = (run + twin > 0) & (np.bincount(parted, again) < min(2, 1 + np.ptp(point)))[parted]
    if wrong.any():
        raise InputError(
            f"{path}, line {lines[wrong.argmax()]}: its contour has a point twice. Correct its number, "
            "or say which column tells the contours apart, as in --columns frame=NAME."
        )
    return parted


def places_in_order(curve: np.ndarray, values: np.ndarray, lines: pd.Index, path: Path) -> np.ndarray:
    """Number the rows of each contour from 0. Refuse one that leaps back to its start, as it must be two."""
    order, sizes = np.argsort(curve, kind="stable"), np.bincount(curve)
    starts = np.cumsum(sizes) - sizes
    steps = np.diff(values.take(order, axis=0), axis=0)
    length = np.sqrt(_dot(steps, steps))
    length[starts[1:] - 1] = np.nan
    if (far := length > _FAR * _usual(length)).any():
        # A gap leads onwards, and a stray point leads there and back.
        for at in np.flatnonzero(far & ~np.roll(far, 1) & ~np.roll(far, -1) & np.roll(length >= 0, -1)):
            start = starts[curve[order[at]]]
            behind = np.nansum(steps[start:at], axis=0)
            if steps[at] @ behind < -(behind @ behind) / 2:
                raise InputError(
                    f"{path}, line {lines[order[at + 1]]}: the points leap back along the tongue, but no "
                    "column says that a new contour starts. Add one, and name it as in --columns frame=NAME."
                )
    places = np.empty(len(curve), np.int32)
    places[order] = np.arange(len(curve), dtype=np.int32) - np.repeat(starts.astype(np.int32), sizes)
    return places


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return reduce(np.add, map(np.multiply, first.T, second.T))


def _usual(lengths: np.ndarray) -> float:
    return float(median_of(np.append(lengths[:_SAMPLE], np.nan), 0))


def _next_point(point: np.ndarray) -> np.ndarray:
    """Say of each row but the last whether the next holds the next point. None does in a shuffled table."""
    step = np.diff(point)
    follows = max(step == 1, step == -1, key=np.count_nonzero)
    return follows & (np.count_nonzero(follows) > 0.4 * len(step))


def _next_in_space(values: np.ndarray) -> np.ndarray:
    """Say the same from the positions: the next point is near, and the contour does not turn back there."""
    step = np.diff(values, axis=0)
    size = np.sqrt(_dot(step, step))
    if len(size) < 4:
        return np.zeros(len(size), bool)
    near, start = size < _NEAR * _usual(size), step[:_SAMPLE]
    turns = near[:-2] & near[2:] & (_dot(step[:-2], step[2:]) < 0)
    return near & ~np.pad(turns, 1) & (np.mean(_dot(start[:-1], start[1:]) > 0) > 0.55)


def _grouped(group: np.ndarray, table: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Number the distinct combinations of a group and these columns, in order of appearance."""
    columns = [group, *(table[name].array.codes for name in names)]
    starts = np.r_[True, np.any([own[1:] != own[:-1] for own in columns], axis=0)]
    key = np.zeros(np.count_nonzero(starts), int)
    for column in columns:  # the first row of a run stands for all of it
        key = key if key.max() < 2**31 else pd.factorize(key)[0]
        key *= int(column.max()) + 1
        key += column.compress(starts)
    key = pd.factorize(key, size_hint=1024)[0].astype(np.int32)
    return key.repeat(np.diff(np.flatnonzero(starts), append=len(group)))


def _repeats(curve: np.ndarray, point: np.ndarray) -> int:
    """Count the rows whose contour has their point already."""
    key = curve * np.int64(int(point.max()) + 1)
    key += point
    if (span := int(key.max()) + 1) > 8 * len(key):
        return len(key) - len(pd.unique(key))
    seen = np.zeros(span, bool)
    seen[key] = True
    return len(key) - int(np.count_nonzero(seen))


def _told_apart(
    table: pd.DataFrame, curve: np.ndarray, point: np.ndarray | None, continues: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Part contours by other columns, and name those. One that changes along a contour is about points."""
    start, further = curve, []
    left = len(curve) if point is None else _repeats(curve, point)
    changes = {name: np.diff(table[name].array.codes) != 0 for name in table if left}
    for name in sorted(changes, key=lambda name: np.count_nonzero(changes[name])):
        cuts = continues[changes[name] & (curve[1:] == curve[:-1])]
        if not left or (cuts.size and cuts.mean() >= 0.5):
            continue
        finer = _grouped(curve, table, [name])
        now = left if point is None else _repeats(finer, point)
        added = finer.max() - curve.max()
        # A contour that a column sets apart must end a repeat of some point or else have several rows.
        if added and (finer.max() < len(curve) / 2 if point is None else left - now >= added):
            curve, left = finer, now
            further.append(name)
    for name in further[:-1]:  # a later column may have made an earlier one needless, such as one of remarks
        rest = [other for other in further if other != name]
        if point is not None and _repeats(coarser := _grouped(start, table, rest), point) == left:
            curve, further = coarser, rest
    return curve, further


def _misplaced_row(curve: np.ndarray, continues: np.ndarray, instant: list[np.ndarray]) -> int | None:
    """Find a row that stands within another contour, or carries on the one beside it."""
    starts = np.r_[True, curve[1:] != curve[:-1], True]
    sizes = np.bincount(curve[starts[:-1]], np.diff(np.flatnonzero(starts)))
    alone, usual = starts[:-1] & starts[1:], np.median(sizes)
    # One wrong cell leaves two short contours at most. With more, the table omits unseen points.
    sparse = np.count_nonzero(sizes < min(usual, 3)) > 2
    if alone.mean() > 0.5:  # the table is sorted by something else
        wrong = (sizes == 1)[curve] & (usual > 1 and not sparse)
    else:
        wrong = alone & np.r_[False, curve[:-2] == curve[2:], False][: len(curve)]
        cut = np.r_[False, starts[1:-1] & continues & (not sparse), False]
        wrong |= alone & (cut[:-1] | cut[1:])
        for clock in instant:  # a longer piece is cut off only if it is of the same instant
            cut[1:-1] &= clock[1:] == clock[:-1]
        wrong = wrong if wrong.any() else cut[:-1]
    return int(wrong.argmax()) if wrong.any() else None
