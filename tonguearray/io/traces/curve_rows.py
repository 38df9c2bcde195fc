"""Find which rows of a long table make up each curve, and what its other columns say of that curve.

Curves are told apart by as few columns as will do. All other columns take the value that most of a curve's
rows have, so that one odd cell changes nothing.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.large_tables import Columns, Text
from tonguearray.io.traces.base import check_size
from tonguearray.io.traces.columns import TOKEN, roles

_ABSENT = ("", "NA", "NaN", "nan")
_SAMPLE = 5000  # rows that are enough for a median
_MOST_SEARCHES = 1000  # odd rows whose curve is looked for in the whole table


def find_curves(
    table: Columns, point: np.ndarray | None, values: np.ndarray, palate: np.ndarray, path: Path
) -> np.ndarray:
    """Number each row's curve, from the columns and from the row's place along the curve or in space."""
    continues = _next_point(point) if point is not None else _next_in_space(values)
    role = roles(list(table.text))
    clocks = [role[name] for name in ("frame", "time") if name in role]
    keys = [role[name] for name in ("subject", "recording") if name in role]
    keys += clocks[:1] if point is not None else [*clocks, *filter(TOKEN.fullmatch, table.text)]
    keys = [name for name in keys if not _is_heading(table.text[name], continues)]
    curve = _grouped(palate, [table.text[name] for name in keys])
    if point is None or _repeats(curve, point):
        further = _further_keys(table, keys, curve, point, continues)
        curve, keys = _grouped(curve, [table.text[name] for name in further]), keys + further
    identity = {name: table.text[name] for name in (*keys, *clocks)}
    return _Mender(curve, point, identity, clocks).mended(continues, path)


def usual_cells(column: Text, group: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the code that most of each group's filled cells have, and how many cells differ from it."""
    usual = column.codes[first]
    differs = column.codes != usual.take(group)
    if not differs.any():
        return usual, 0
    filled = ~np.isin(column.codes, [*map(column.code, _ABSENT)])
    if filled.all() and differs.mean() > 0.6 and len(first) > 20:
        return usual, int(differs.sum())
    mixed = np.zeros(len(first), bool)
    mixed[group[differs]] = True
    rows, size = mixed[group] & filled, len(column.values)
    pairs, votes = np.unique(group[rows].astype(np.int64) * size + column.codes[rows], return_counts=True)
    groups, codes = np.divmod(pairs, size)
    order = np.lexsort((np.bincount(codes, votes)[codes], votes, groups))
    last = order[np.diff(groups[order], append=-1) != 0]
    usual[groups[last]] = codes[last]
    return usual, int(votes.sum() - votes[last].sum())


def first_rows(group: np.ndarray) -> np.ndarray:
    """Return the first row of each group, or 0 for a number that no row has."""
    first, starts = np.zeros(int(group.max()) + 1, np.int32), _run_starts(group)
    first[group[starts][::-1]] = np.arange(len(group), dtype=np.int32)[starts][::-1]
    return first


def point_counter(table: Columns, curve: np.ndarray) -> str | None:
    """Find a column of any name that numbers or names the points of every curve."""
    longest = np.bincount(curve).max()
    for name, column in table.text.items():
        if 1 < len(column.values) <= min(len(curve) / 2, 2 * longest) and not _repeats(curve, column.codes):
            values = column.values.to_pylist()
            counts = all(map(str.isdecimal, values)) and min(map(int, values)) <= 1
            if counts or all(value[:1].isalpha() for value in values):
                return name
    return None


def split_repeats(
    table: Columns, curve: np.ndarray, point: np.ndarray, values: np.ndarray, path: Path
) -> np.ndarray:
    """Part curves that agree in every column, such as a repeated instant, where their points start again."""
    if not _repeats(curve, point):
        return curve
    rows = pd.DataFrame({"curve": curve, "point": point})
    repeated = rows.duplicated().to_numpy()
    counts = np.bincount(curve, repeated)
    lone = ((counts == 1) & (np.bincount(curve) > 3))[curve]
    if (wrong := lone & repeated & ~pd.concat([rows, pd.DataFrame(values)], axis=1).duplicated()).any():
        raise InputError(
            f"{path}, line {table.lines[wrong.argmax()]}: its curve has this point twice, at two places. "
            "Correct the point's number, or the cell that says which curve it belongs to."
        )
    twins = (counts > 0)[curve] & ~lone
    step = rows.groupby("curve")["point"].diff()
    rows["run"] = ((step * (np.sign(step).sum() or 1) < 0) & twins).groupby(curve).cumsum()
    rows["twin"] = rows.groupby(["curve", "run", "point"]).cumcount() * twins
    return rows.groupby(["curve", "run", "twin"], sort=False).ngroup().to_numpy()


def split_jumps(curve: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With no point numbers, such curves part where the rows leap back to the other end of the tongue."""
    order = np.argsort(curve, kind="stable") if (curve[1:] < curve[:-1]).any() else slice(None)
    step, within = _lengths(_steps(values[order])), np.diff(curve[order]) == 0
    if not (within := within & np.isfinite(step)).any():
        return curve
    leaps = np.append(False, within & (step > 5 * np.median(step[within][:_SAMPLE])))
    leaps &= ~(np.roll(leaps, 1) | np.roll(leaps, -1))  # there and back is one stray point
    if not leaps.any():
        return curve
    starts = np.flatnonzero(np.diff(curve[order], prepend=-1))
    extent = _lengths((np.fmax.reduceat(values[order], starts) - np.fmin.reduceat(values[order], starts)).T)
    leaps[1:] &= step > 0.6 * extent[curve[order][1:]]
    leaps[starts] = True
    parted = np.empty_like(curve)
    parted[order] = np.cumsum(leaps)
    return _grouped(parted, [])


def places_in_order(curve: np.ndarray) -> np.ndarray:
    """Number the rows of each curve from 0."""
    sizes = np.bincount(curve)
    places = np.arange(len(curve), dtype=np.int32)
    places -= np.repeat((np.cumsum(sizes) - sizes).astype(np.int32), sizes)
    if (curve[1:] < curve[:-1]).any():
        places[np.argsort(curve, kind="stable")] = places.copy()
    return places


def _steps(values: np.ndarray) -> np.ndarray:
    """Return the step from each row to the next, as ``(space, row)``, in which order sums are quick."""
    return np.diff(values.T.astype(np.float32, order="C"))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("sr,sr->r", first, second)


def _lengths(steps: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(steps, steps))


def _next_point(point: np.ndarray) -> np.ndarray:
    """Say of each row but the last whether the next holds the next point. None does in a shuffled table."""
    step = np.diff(point)
    follows = max(step == 1, step == -1, key=np.count_nonzero)
    return follows & (np.count_nonzero(follows) > 0.4 * len(step))


def _next_in_space(values: np.ndarray) -> np.ndarray:
    """Say the same from the positions: the next point is near, and the curve does not turn back there."""
    step = _steps(values)
    size = _lengths(step)
    if len(size) < 4 or not np.isfinite(size).any():
        return np.zeros(len(size), bool)
    near = size < 2.5 * np.median(size[np.isfinite(size)][:_SAMPLE])
    turns = near[:-2] & near[2:] & (_dot(step[:, :-2], step[:, 2:]) < 0)
    straight = _dot(step[:, :-1], step[:, 1:]) > 0
    return near & ~np.pad(turns, 1) & (np.count_nonzero(straight) > 0.55 * len(straight))


def _is_heading(column: Text, continues: np.ndarray) -> bool:
    """Return whether a column is filled in only on the first row of a curve, as merged cells are saved."""
    filled = column.codes != column.code("")
    return bool(
        2 * np.count_nonzero(filled) <= len(filled) and continues.any() and not (filled[1:] & continues).any()
    )


def _grouped(group: np.ndarray, columns: list[Text]) -> np.ndarray:
    """Number the distinct combinations of a group and these columns, in order of appearance."""
    key = group.astype(np.int32, copy=False)
    for column in columns:
        key = _paired(key, column.codes)
    starts = _run_starts(key)
    numbers = pd.factorize(key[starts], size_hint=1024)[0].astype(np.int32)
    return numbers if isinstance(starts, slice) else np.repeat(numbers, np.diff(starts, append=len(key)))


def _run_starts(key: np.ndarray) -> np.ndarray | slice:
    """Return the rows that differ from the one above. If most do, as in a shuffled table, return all rows."""
    differs = np.append(True, key[1:] != key[:-1])
    return np.flatnonzero(differs) if 2 * np.count_nonzero(differs) < len(key) else slice(None)


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give each pair of two codes a number of its own, in as few bytes as will hold it."""
    width = int(second.max()) + 1
    if (int(first.max()) + 1) * width >= 2**63:
        first = pd.factorize(first)[0]
    key: np.ndarray = first.astype(np.int32 if (int(first.max()) + 1) * width < 2**31 else np.int64)
    key *= width
    key += second
    return key


def _repeats(curve: np.ndarray, point: np.ndarray) -> int:
    """Count the rows whose curve has their point already."""
    key = _paired(curve, point)
    if (key[1:] > key[:-1]).all():
        return 0
    if (size := int(key.max()) + 1) <= 4 * len(key):
        seen = np.zeros(size, bool)
        seen[key] = True
        return len(key) - int(np.count_nonzero(seen))
    key.sort()
    return int(np.count_nonzero(key[1:] == key[:-1]))


def _further_keys(
    table: Columns, keys: list[str], curve: np.ndarray, point: np.ndarray | None, continues: np.ndarray
) -> list[str]:
    """Choose the other columns that tell curves apart. One that changes along a curve is about points."""
    changes = {name: c.codes[1:] != c.codes[:-1] for name, c in table.text.items() if name not in keys}
    start, further = curve, []
    left = len(curve) if point is None else _repeats(curve, point)
    for name in sorted(changes, key=lambda name: np.count_nonzero(changes[name])):
        cuts = continues[changes[name] & (curve[1:] == curve[:-1])]
        if not left or 2 * len(table.text[name].values) > len(curve) or (cuts.size and cuts.mean() >= 0.5):
            continue
        finer = _grouped(curve, [table.text[name]])
        now = 1 if point is None else _repeats(finer, point)
        if curve.max() < finer.max() < len(curve) / 2 and (point is None or now < left):
            curve, left = finer, now
            further.append(name)
    if point is not None:  # a later column may have made an earlier one needless, such as one of remarks
        for name in further[:-1]:
            rest = [other for other in further if other != name]
            if _repeats(_grouped(start, [table.text[other] for other in rest]), point) == left:
                further = rest
    return further


def _odd_rows(curve: np.ndarray, identity: dict[str, Text], full: int) -> np.ndarray:
    """Mark the rows that stand apart from the rest of their supposed curve, or have an empty cell."""
    starts = np.flatnonzero(np.append(True, curve[1:] != curve[:-1]))
    if full > 2 and len(starts) < len(curve) / 2:
        runs, owners = np.diff(starts, append=len(curve)), curve[starts]
        short = runs <= np.clip(full // 3, 1, 3)
        interrupted = (owners[:-2] == owners[2:]) & (runs[1:-1] <= runs[:-2] + runs[2:])
        odd = np.repeat(
            short & ~np.isin(np.arange(len(runs)), np.flatnonzero(interrupted)[:, None] + [0, 2]), runs
        )
    else:
        odd = (np.bincount(curve) == 1)[curve]
    for column in identity.values():
        if 0 < np.count_nonzero(empty := column.codes == column.code("")) < 0.1 * len(empty):
            odd |= empty
    return odd


class _Mender:
    """Gives a row that one odd cell has cut off back to its curve."""

    def __init__(
        self, curve: np.ndarray, point: np.ndarray | None, identity: dict[str, Text], clocks: list[str]
    ) -> None:
        self.curve, self.point, self.identity, self.clocks = curve, point, identity, clocks
        self.sizes = np.bincount(curve)
        self.full = int(np.median(self.sizes[self.sizes > 1])) if self.sizes.max() > 1 else 1
        self.odd = _odd_rows(curve, identity, self.full)
        self.seen = np.zeros((0, 0), bool)  # which curves have which points
        self.like: dict[int, int] = {}  # for a row that was given back, a sound row of its curve

    def mended(self, continues: np.ndarray, path: Path) -> np.ndarray:
        """Return each row's curve. Many odd rows are no slips, but curves of few points."""
        rows = np.flatnonzero(self.odd)
        if not 0 < len(rows) <= len(self.curve) / 5:
            return self.curve
        if self.point is not None:
            check_size(shape := (len(self.sizes), int(self.point.max()) + 1), path)
            self.seen = np.zeros(shape, bool)
            self.seen[self.curve[~self.odd], self.point[~self.odd]] = True
        for step in (-1, 1) if continues.any() else ():
            for row in rows[::-step]:
                if self.odd[row] and 0 <= row + step < len(self.curve):
                    self._join_neighbour(row, row + step, continues[min(row, row + step)])
        if self.point is not None:
            self._complete_curves(self.point)
        return _grouped(self.curve, []) if self.like else self.curve

    def _join_neighbour(self, row: int, other: int, continues: bool) -> None:
        curve = self.curve
        between = 0 < row < len(curve) - 1 and curve[row - 1] == curve[row + 1]
        if self.odd[other] or curve[other] == curve[row] or not (between or continues):
            return
        free = self.point is None or not self.seen[curve[other], self.point[row]]
        model = np.array([self.like.get(other, other)])
        if free and self._one_cell_apart(row, model, trust_clock=not between and self.full < 5)[0]:
            self._join(row, model[0])

    def _complete_curves(self, point: np.ndarray) -> None:
        """Wherever it stands, a row may be just what one curve lacks."""
        sound, rows = np.flatnonzero(~self.odd), np.flatnonzero(self.odd)
        first = sound[first_rows(self.curve[sound])]
        counts = self.seen.sum(axis=1)[: len(first)]
        short = np.flatnonzero(counts == counts.max() - 1)
        has_gaps = np.count_nonzero((counts > 0) & (counts < counts.max())) > len(rows) or self.full < 3
        lone = np.zeros(len(rows), bool)  # no other row has its word or speaker, so its curve may have gaps
        for name, column in self.identity.items():
            if 4 * len(column.values) <= len(self.sizes) or (name in self.clocks and len(self.clocks) > 1):
                lone |= np.bincount(column.codes)[column.codes[rows]] == 1
        for row, is_lone in zip(rows[:_MOST_SEARCHES], lone, strict=False):
            hosts = np.flatnonzero(counts) if is_lone else short
            hosts = first[hosts[~self.seen[hosts, point[row]]]]
            if len(hosts := hosts[self._one_cell_apart(row, hosts, trust_clock=bool(has_gaps))]) == 1:
                self._join(row, hosts[0])

    def _one_cell_apart(self, row: int, others: np.ndarray, *, trust_clock: bool) -> np.ndarray:
        """Two true frames also differ in one cell only, if the table has a single column that counts time."""
        count = np.zeros(len(others), int)
        for name, column in self.identity.items():
            frame = trust_clock and [name] == self.clocks and column.codes[row] != column.code("")
            count += (column.codes[others] != column.codes[row]) * (1 + frame)
        return count == 1

    def _join(self, row: int, sound: int) -> None:
        self.curve[row], self.odd[row], self.like[row] = self.curve[sound], False, sound
        if self.point is not None:
            self.seen[self.curve[row], self.point[row]] = True
