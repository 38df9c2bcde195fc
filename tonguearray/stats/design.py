"""Work out the design of a comparison from the data's columns, and the estimates that it gives.

Rows (frames, tokens or subjects) are first averaged into cells: one for each unit, level and combination of
the ``within`` columns. A design turns the cells' means into one value for each unit, which is then tested.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from tonguearray.annotations.recordings import as_label, choose, listed
from tonguearray.errors import InputError
from tonguearray.io.tables import is_number
from tonguearray.stats.averages import group_mean
from tonguearray.stats.relabelling import Groups, Signs, Slope, Test, slope

_MOSTLY_NUMBERS = 5  # with one word among this many values, a column of numbers was mistyped
_MAX_LEVELS = 30
_BALANCING_ROUNDS = 20
_ADVICE = {
    "speakers": "To compare one speaker's sessions, name that speaker in a column speaker. To set one "
    "person's MRI against a norm, use `atlas compare`.",
    "tokens": "The frames of one recording are one token. If each is a repetition of its own, say so in "
    'a column named repetition: in Python, data.assign_coords(repetition=data["frame"]).',
}


class Estimates(NamedTuple):
    """What a design makes of the cells' means. The last axis of each array is the place."""

    units: np.ndarray  # (pair, unit): the values that are relabelled
    difference: np.ndarray  # (pair,)
    level_mean: np.ndarray  # (level,)
    speaker_mean: np.ndarray  # (speaker, level)
    speaker_difference: np.ndarray  # (speaker, pair)


@dataclass(frozen=True, eq=False)
class Design:
    """Each cell's ``unit``, ``level`` (or number) and ``within`` combination, and a test for each pair."""

    unit: np.ndarray
    level: np.ndarray
    within: np.ndarray
    levels: list[str]
    speakers: list[str]
    tests: list[Test]
    numeric: bool
    tokens: int
    notes: list[str] = field(default_factory=list)

    @property
    def paired(self) -> bool:
        """Whether each speaker is compared with themselves."""
        return isinstance(self.tests[0], Signs)

    @property
    def by_token(self) -> bool:
        """Whether the units are the tokens of one speaker."""
        return len(self.speakers) == 1

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The positions of the first and second level of each comparison."""
        return list(itertools.combinations(range(len(self.levels)), 2))

    def estimate(self, cells: np.ndarray) -> Estimates:
        """Compare the ``(cell, place)`` means."""
        if self.numeric:
            return self._slopes(cells)
        first, second = np.array(self.pairs).T
        if self.paired:
            own = _balanced(cells, self.unit, self.level, self.within, len(self.levels))
            differences = own[:, second] - own[:, first]
            units = differences.swapaxes(0, 1)
            return Estimates(units, _mean(differences), _mean(own), own, differences)
        units, test = self._unit_means(cells), self.tests[0]
        own = _balanced(units, 0 * test.labels, test.labels, test.strata, len(self.levels))
        means, differences = own[0], own[:, second] - own[:, first]
        difference = differences[0]
        if not self.by_token:  # a speaker's own difference is from the mean of the other group
            own = np.where((test.labels[:, None] == range(len(means)))[..., None], units[:, None], np.nan)
            differences = np.fmax(own[:, second] - means[first], means[second] - own[:, first])
        return Estimates(
            np.broadcast_to(units, (len(first), *units.shape)), difference, means, own, differences
        )

    def _slopes(self, cells: np.ndarray) -> Estimates:
        test, means = self.tests[0], self._unit_means(cells)
        numbers = group_mean(self.level[:, None], self.unit)
        if self.paired:
            units = own = slope(self.level, cells, combinations(self.unit, self.within), self.unit)
            difference = _mean(own)[None]
        else:
            units, difference = means, slope(test.labels, means, test.strata)
            own = np.broadcast_to(
                difference if self.by_token else np.nan, (len(self.speakers), cells.shape[1])
            )
        ends = np.array([self.level.min(), self.level.max()]) - numbers
        fitted = means[:, None] + ends[..., None] * (own[:, None] if self.paired else difference)
        level_mean = _mean(fitted)
        return Estimates(
            units[None], difference, level_mean, level_mean[None] if self.by_token else fitted, own[:, None]
        )

    def _unit_means(self, cells: np.ndarray) -> np.ndarray:
        """Each unit's mean over its cells. One that lacks a cell, such as a vowel, is corrected for that."""
        means = group_mean(cells, self.unit)
        complete = len(cells) == len(means) * (self.within.max() + 1) and np.isfinite(cells).all()
        for _ in range(0 if complete or self.paired else _BALANCING_ROUNDS):
            effects = group_mean(cells - means[self.unit], self.within)
            means = group_mean(cells - (effects - _mean(effects))[self.within], self.unit)
        return means


def _mean(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis, without the gaps."""
    return group_mean(values.reshape(len(values), -1), np.zeros(len(values), int)).reshape(values.shape[1:])


def _balanced(
    values: np.ndarray, owner: np.ndarray, level: np.ndarray, within: np.ndarray, levels: int
) -> np.ndarray:
    """``(owner, level, place)`` means with equal weight for the combinations that have all of the levels."""
    groups, cells = owner * levels + level, combinations(owner, within, level)
    if within.any() or np.isnan(values).any():
        one = np.unique(cells, return_index=True)[1]
        values, groups, sets = group_mean(values, cells), groups[one], combinations(owner, within)[one]
        lacking = group_mean(np.isnan(values), sets) > 0
        values = np.where(lacking[sets], np.nan, values)
    count = int(owner.max()) + 1
    return group_mean(values, groups, count * levels).reshape(count, levels, -1)


def combinations(*columns: np.ndarray | pd.Series) -> np.ndarray:
    """Number the combinations of the columns' values from 0, in order of appearance."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        own, known = pd.factorize(_plain(column), use_na_sentinel=False)
        codes = pd.factorize(codes * len(known) + own)[0]
    return codes


def _plain(column: np.ndarray | pd.Series) -> np.ndarray:
    values = getattr(column, "array", column)
    return values.codes if isinstance(values, pd.Categorical) else np.asarray(values)


def find_design(
    tokens: pd.DataFrame, by: str, levels: Sequence[object] | None, within: pd.DataFrame
) -> tuple[Design, np.ndarray]:
    """Work out the design from each token's ``speaker``, ``session`` and ``value``.

    Also return each token's cell, or -1 if the token is left out.
    """
    level, names, numeric = _levels(tokens["value"], by, levels)
    described = np.all([within[name].notna() & (within[name] != "") for name in within], axis=0)
    table = _only(tokens.assign(level=level), np.isfinite(level) & described)
    notes = []
    if lacking := int((np.isfinite(level) & ~described).sum()):
        notes.append(f"{lacking:,} tokens are left out, as they have no {' or '.join(within)}.")
    _check_levels(table, by, names, numeric, list(within))
    paired, kept = _who_is_compared(table, numeric)
    everyone, table = table["speaker"].unique(), _only(table, kept)
    within = within.loc[table.index]
    sessions = combinations(table["session"]).max() > combinations(table["speaker"]).max()
    if paired and sessions and (_levels_in(table, ["session"]) > 1).mean() > 0.5:
        within = within.assign(_session=table["session"])  # the probe or sensors sit differently in each
    table, lost = _with_cells(table, within, paired, numeric)
    factors = " and ".join(name for name in within if name != "_session")
    numbers = [name for name in within if within[name].dtype.kind == "f" and (within[name] % 1).any()]
    if numbers and lost > len(table):
        raise InputError(
            f"within balances categories, but {numbers[0]} is a measurement with hardly two values alike. "
            "Cut it into a few bands first."
        )
    if table.empty:
        raise InputError(
            f"{by} is confounded with {factors}: no value of {factors} comes with "
            f"{'two values' if numeric else 'all the levels'} of {by}{' in one speaker' * paired}. Leave "
            "it out of within, or compare other levels."
        )
    if lost:
        notes.append(f"{lost:,} tokens are left out, as their {factors or 'session'} lacks a level of {by}.")
    speakers = table["speaker"].unique().tolist()
    if left := [name for name in everyone if name not in speakers]:
        notes.append(
            f"Left out for {'lacking a level' if paired else 'not fitting a group'}: {listed(left)}."
        )
    if paired and len(speakers) == 1:
        again = tokens.assign(value=tokens["value"].where(tokens["speaker"] == speakers[0]))
        design, cells = find_design(
            again, by, levels, within.reindex(tokens.index).filter(regex="^(?!_session$)")
        )
        design.notes.extend(notes)
        return design, cells
    cells = combinations(table["unit"], table["within"], table["level"] if paired else table["unit"])
    one = table.iloc[np.unique(cells, return_index=True)[1]]
    level = one["level"].to_numpy(float if numeric else int)
    if numeric:
        level = group_mean(table[["level"]].to_numpy(float), cells)[:, 0]
        names = [f"{end:g}" for end in (level.min(), level.max())]
    unit = combinations(one["unit"])
    tests = _tests(unit, level, combinations(one["stratum"]), paired, None if numeric else len(names))
    _check_size(tests[0], by, names, "tokens" if len(speakers) == 1 else "speakers")
    design = Design(
        unit, level, combinations(one["within"]), names, speakers, tests, numeric, len(table), notes
    )
    return design, pd.Series(cells, table.index).reindex(tokens.index, fill_value=-1).to_numpy()


def _only(table: pd.DataFrame, kept: np.ndarray) -> pd.DataFrame:
    return table if kept.all() else table[kept]


def _levels(
    values: pd.Series, by: str, levels: Sequence[object] | None
) -> tuple[np.ndarray, list[str], bool]:
    """Each token's level as a position, or its number; the levels' names; and whether it is a number."""
    codes, known = pd.factorize(values.mask(values == ""), sort=True)
    if levels is None and values.dtype.kind in "iuf" and len(known) > 2:
        return values.to_numpy(float), [], True
    known_names = [*map(as_label, known)]
    words = [name for name in known_names if not is_number(name)]
    if levels is None and words and len(known_names) >= _MOSTLY_NUMBERS * len(words):
        raise InputError(
            f"{by} holds numbers, but also {listed(words)}. Mend that in your table to get a slope, or name "
            "the levels to compare."
        )
    given = [levels] if isinstance(levels, str) else levels
    names = known_names if given is None else [choose(as_label(n), known_names, f"{by} level") for n in given]
    if len(set(names)) < max(len(names), 2):
        raise InputError(
            f"A contrast needs two different levels of {by}, but got: {listed(names) or 'none'}."
        )
    if len(names) > _MAX_LEVELS:
        raise InputError(f"{by} has {len(names):,} levels. Name at most {_MAX_LEVELS} of them to compare.")
    positions = [names.index(name) if name in names else np.nan for name in known_names]
    return np.array([*positions, np.nan])[codes], names, False


def _check_levels(table: pd.DataFrame, by: str, names: list[str], numeric: bool, within: list[str]) -> None:
    if table["level"].nunique() < (2 if numeric else len(names)):
        raise InputError(f"Some levels of {by} have no tokens with a value for {' and '.join(within)}.")


def _who_is_compared(table: pd.DataFrame, numeric: bool) -> tuple[bool, np.ndarray]:
    """Whether speakers are compared with themselves, and which tokens take part."""
    speaker, level = combinations(table["speaker"]), table["level"].to_numpy()
    first = np.unique(speaker, return_index=True)[1]
    varies = np.bincount(speaker, level != level[first][speaker]) > 0
    if len(varies) == 1:
        return False, np.ones(len(table), bool)
    if numeric:
        paired = varies.sum() >= (~varies).sum()
        return bool(paired), varies[speaker] | ~paired
    smallest_group = np.bincount(level[first][~varies].astype(int), minlength=int(level.max()) + 1).min()
    paired = varies.any() and varies.sum() >= smallest_group
    return bool(paired), varies[speaker] == paired


def _with_cells(
    table: pd.DataFrame, within: pd.DataFrame, paired: bool, numeric: bool
) -> tuple[pd.DataFrame, int]:
    """Add each token's ``unit``, ``within`` and ``stratum``, and drop combinations that lack a level.

    A column that is the same throughout each unit, such as sex, makes strata to shuffle units within.
    """
    speaker = combinations(table["speaker"])
    unit = speaker if paired or speaker.any() else np.arange(len(table))
    steady = [not paired and combinations(unit, within[name]).max() == unit.max() for name in within]
    table = table.assign(
        unit=unit,
        within=combinations(
            0 * unit, *(within[n] for n, same in zip(within, steady, strict=True) if not same)
        ),
        stratum=combinations(0 * unit, *(within[n] for n, same in zip(within, steady, strict=True) if same)),
    )
    count = len(table)
    levels = 2 if numeric else _levels_in(table, ["unit"]) if paired else table["level"].nunique()
    for sets in [["unit", "within"]] if paired else [["stratum"], ["within"]]:
        table = _only(table, _levels_in(table, sets) >= levels)
    return table, count - len(table)


def _levels_in(table: pd.DataFrame, sets: list[str]) -> np.ndarray:
    """For each token, how many levels there are among those that share its values of some columns."""
    owner = combinations(*(table[name] for name in sets)) if len(table) else np.zeros(0, int)
    one = np.unique(combinations(owner, table["level"]), return_index=True)[1]
    return np.bincount(owner[one])[owner]


def _tests(
    unit: np.ndarray, level: np.ndarray, stratum: np.ndarray, paired: bool, levels: int | None
) -> list[Test]:
    first = np.unique(unit, return_index=True)[1]
    pairs = list(itertools.combinations(range(levels or 2), 2))
    if paired:
        return [Signs(np.ones(len(first), int), 0 * first)] * len(pairs)
    if levels:
        return [Groups(level[first], stratum[first], pair) for pair in pairs]
    numbers = group_mean(level[:, None], unit)
    return [Slope((numbers - group_mean(numbers, stratum[first])[stratum[first]])[:, 0], stratum[first])]


def _check_size(test: Test, by: str, names: list[str], units: str) -> None:
    if isinstance(test, Groups) and (sizes := np.bincount(test.labels, minlength=len(names))).min() < 2:
        few = f"only one {units[:-1]}" if sizes.min() else f"no {units}"
        advice = _ADVICE[units]
        raise InputError(
            f"{by} {names[sizes.argmin()]!r} has {few}, so its effect cannot be told from how {units} differ "
            f"anyway. Each group needs at least two {units}. {advice}"
        )
    if test.freedom < 1:
        raise InputError(f"{len(test.labels)} {units} are too few to tell the effect of {by} from chance.")
