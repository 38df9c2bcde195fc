"""Any kind of data as one array of rows by places, with the tokens that the rows belong to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Box
from tonguearray.errors import InputError
from tonguearray.names import as_label, choose, plain
from tonguearray.recordings import FRAMES, recordings, spread, with_subject
from tonguearray.schema import KINDS, validate
from tonguearray.stats import atlas_motion, averages
from tonguearray.stats.columns import Column, Tokens, about_spelling, as_categories, as_factor, as_number
from tonguearray.stats.groups import combinations, means_by, one_of_each
from tonguearray.stats.variables import Names, chosen_values, image_dims
from tonguearray.tasks import Task, compute

_SPEAKERS = ("speaker", "subject", "participant")
_REPEATS = ("token", "trial", "repetition", "recording")
_SESSIONS = ("session", "visit")
_WORDS = ("word", "words", "parent", "prompt")
_CLOCK = re.compile(r"\d\d:\d\d:\d\d")  # AAA names a recording by its date and time


class Question(NamedTuple):
    """The columns that a contrast names."""

    by: str
    levels: Sequence[object] | None
    within: list[str]
    adjust_for: list[str]
    interaction: str | None
    items: str | bool | None
    where: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Observations:
    """``values`` has the dimensions ``rows`` and then the places. ``token`` numbers each row, or is -1.

    ``unmeasured`` holds the level of each token that has no value at all.
    """

    data: xr.Dataset
    values: xr.DataArray
    rows: tuple[str, ...]
    token: np.ndarray
    tokens: Tokens
    unmeasured: Column
    notes: list[str]

    @cached_property
    def places(self) -> xr.DataArray:
        """One row, for its dimensions and coordinates."""
        return self.values.isel(dict.fromkeys(self.rows, 0), drop=True)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's share of its token, so that a token counts once however long it is."""
        real = self.token >= 0
        return real / np.bincount(self.token[real])[self.token]

    def of_rows(self, tokens: Tokens, values: np.ndarray) -> np.ndarray:
        """Give each row its token's value, or -1 if that is none of these tokens."""
        found = np.full(len(self.tokens) + 1, -1)
        found[tokens.number] = values
        return found[self.token]

    def sums(self, tokens: Tokens, cell: np.ndarray, box: Box | None = None) -> Task:
        """Return the task that gives the sums and the counts of some tokens' cells, in a box of places."""
        box = box or tuple(slice(0, size) for size in self.places.shape)
        return averages.cell_sums(self.values.data, self.of_rows(tokens, cell), self.weights, box)

    def run(self, tasks: list, label: str = "") -> list:
        """Run tasks on these values. If they are few, a scheduler would add half to the time."""
        few = self.values.size <= averages.BLOCK_VALUES and not self.values.chunks
        return [each() for each in tasks] if few else compute(tasks, label=label)


def observe(
    data: xr.Dataset | xr.DataArray, asked: Question, variable: Names, *, predicted: bool
) -> Observations:
    """Choose the variable to compare, and find which of its dimensions are repetitions."""
    notes: list[str] = []
    data, variable = _as_dataset(data, variable, notes)
    factors = [_named(data, name) for name in (asked.by, asked.interaction) if name is not None]
    within, numbers = ([_named(data, name) for name in own] for own in (asked.within, asked.adjust_for))
    where = [(_named(data, name), [*map(as_label, np.atleast_1d(own))]) for name, own in asked.where.items()]
    items = [_named(data, asked.items)] if isinstance(asked.items, str) else []
    if factors[0] in (*factors[1:], *within, *numbers):
        raise InputError(f"{factors[0]} cannot be compared within itself. Leave it out of the other columns.")
    within = [name for name in within if name not in factors]  # an interaction's levels count alike anyway
    named = [_speaker_column(data), *factors, *within, *numbers, *dict(where), *items]
    described = {dim for name in named for dim in data.variables[name].dims}
    described |= {*_REPEATS, "subject", *["frame"] * _frames_are_repeats(data)}
    values = chosen_values(data, variable, {*factors, *within, *numbers}, described, predicted, notes)
    rows = tuple(sorted((str(dim) for dim in values.dims if dim in described), key="subject".__ne__))
    _check_columns(data, named, values, rows)
    values = values.transpose(*rows, ...)
    if values.chunks and values.size <= 4 * averages.BLOCK_VALUES:
        values = values.copy(data=compute([values.data])[0])

    read = {name: _column(data, name, rows) for name in named}
    stamp = _time_stamps(data, rows)
    speaker, session = _speakers(data, read[named[0]], stamp, values, rows)
    word = read[items[0]] if items else None if asked.items is False else _first_of(data, _WORDS, rows)
    kept = read[factors[0]].known & _wanted(data, rows, [(read[name], own) for name, own in where], notes)
    alike = [session, *(each.values for each in (*map(read.get, (*factors, *within)), word) if each)]
    token, there = _token_numbers(data, rows, kept, alike), _measured(values, rows)
    compared, measured = read[factors[0]].take(one_of_each(token)), np.bincount(token + 1, there)[1:] > 0
    token = _renumbered(token, used := there & (token >= 0))
    if not len(first := one_of_each(token)):
        raise InputError(
            f"No token has both a {factors[0]} and a measured {values.name}. Check the selection."
        )

    by = as_factor(compared, asked.levels)
    tokens = Tokens(
        np.arange(len(first)),
        combinations(stamp.values[first], first) if stamp else first,
        speaker.take(first),
        session[first],
        [by.take(measured), *(as_factor(read[name].take(first)) for name in factors[1:])],
        [as_categories(read[name].take(first)) for name in within],
        [Column(name, means_by(as_number(read[name])[used], token[used])) for name in numbers],
        word and as_categories(word.take(first)),
    )
    token = token.reshape(values.shape[: len(rows)])
    seen = Observations(data, values, rows, token, tokens, by.take(~measured), notes)
    notes += [*_cautions(seen, first), *about_spelling(compared, by.labels)]
    return seen


def _cautions(seen: Observations, first: np.ndarray) -> Iterator[str]:
    """Say what a reader might not expect of the tokens, given each one's ``first`` row."""
    data, tokens = seen.data, seen.tokens
    if len(tokens) < (seen.token >= 0).sum():
        yield "Each token's frames were averaged. To compare moments or time courses, take tokens."
    for column in (tokens.speaker, *tokens.factors[1:], *tokens.within):
        yield from about_spelling(column)
    if outside := data.attrs.get("tokens_without_frames"):
        yield f"Intervals that matched, but lay outside the frames, gave no tokens: {outside:,}."
    if tokens.word and (wordless := int((~tokens.word.known).sum())):
        yield f"Tokens with no {tokens.word.name} count together as one more: {wordless:,}."
    if "shared" in data.coords and (shared := int(spread(data, "shared", seen.rows).ravel()[first].sum())):
        yield f"{shared:,} tokens share their movement with a neighbour, so it counts more than once."


def _as_dataset(
    data: xr.Dataset | xr.DataArray, variable: Names, notes: list[str]
) -> tuple[xr.Dataset, Names]:
    if isinstance(data, xr.DataArray):
        name = str(data.name if data.name and data.name not in data.coords else "value")
        data, variable = data.to_dataset(name=name), name
    if not isinstance(data, xr.Dataset) or data.attrs.get("kind") in KINDS:
        data = with_subject(data) if isinstance(data, xr.Dataset) else validate(data)
        of_atlas = data.attrs["kind"] in atlas_motion.ATLASES
        return atlas_motion.aligned_subjects(data, notes) if of_atlas else data, variable
    unnamed = {name: data[name] for name in _SPEAKERS if name in data.dims and name not in data.coords}
    lone = [name for name in _SPEAKERS if name in data.coords and not data[name].dims]
    return (data.assign_coords(unnamed).expand_dims(lone[-1:]) if unnamed or lone else data), variable


def _named(data: xr.Dataset, name: str) -> str:
    """Return the column's own name, whatever letter case the user gave."""
    known = [str(each) for each, own in data.variables.items() if 0 < own.ndim <= 2 or each in data.coords]
    if name not in known and "interval_tier" in data and name in data["interval_tier"].values:
        raise InputError(f"{name} is a tier, and no column. Take tokens from it, and compare their label.")
    return choose(name, [each for each in known if not each.startswith(("interval_", "audio"))], "column")


def _spelt(data: xr.Dataset, names: Sequence[str]) -> list[str]:
    """Return those of these columns that the data has, in whatever letter case."""
    folded = {str(name).casefold(): str(name) for name, each in data.variables.items() if each.dims}
    return [folded[name] for name in names if name in folded]


def _speaker_column(data: xr.Dataset) -> str:
    if found := _spelt(data, _SPEAKERS):
        return found[0]
    raise InputError(
        'The data does not say who is speaking. Give it a coordinate named "speaker" or "subject", which '
        "may be the same throughout."
    )


def _frames_are_repeats(data: xr.Dataset) -> bool:
    """Whether frames are those of each subject's own recordings, and not the common frames of an atlas."""
    if "atlas" in (data.attrs.get("kind"), data.attrs.get("source_kind")):
        return False
    own = "recording" in data.coords and "frame" in data["recording"].dims
    return own or data.attrs.get("kind") in ("contours", "ema", "cine", "measures")


def _check_columns(data: xr.Dataset, names: list[str], values: xr.DataArray, rows: tuple[str, ...]) -> None:
    for name in names:
        if not ((dims := data.variables[name].dims) and set(dims) <= set(rows)):
            raise InputError(
                f"{name} has the dimensions {dims}, so it does not describe parts of {values.name}, which "
                f"has {values.dims}. Choose a column of the subjects, tokens or frames."
            )
    if not values.size:
        raise InputError(f"There is no {values.name} to compare. Check the selection.")


def _column(data: xr.Dataset, name: str, rows: tuple[str, ...]) -> Column:
    """Return a column's value in every row. Text is numbered before it is spread, which is far quicker."""
    if (own := data.variables[name]).dtype.kind in "iuf":
        return Column(name, spread(data, name, rows).ravel().astype(float))
    codes, known = pd.factorize(own.values.ravel())
    texts = [plain(as_label(each)) for each in known]
    labels = sorted(set(texts) - {""})
    codes = np.append(pd.Index(labels, dtype=object).get_indexer(texts), -1)[codes].reshape(own.shape)
    sizes = {dim: data.sizes[dim] for dim in rows}
    return Column(name, xr.Variable(own.dims, codes).set_dims(sizes).values.ravel(), labels)


def _first_of(data: xr.Dataset, names: Sequence[str], rows: tuple[str, ...]) -> Column | None:
    """Return the first of these columns that describes the rows, whatever its letter case."""
    fitting = (name for name in _spelt(data, names) if set(data.variables[name].dims) <= set(rows))
    return next((column for name in fitting if (column := _column(data, name, rows)).known.any()), None)


def _speakers(
    data: xr.Dataset, speaker: Column, stamp: Column | None, values: xr.DataArray, rows: tuple[str, ...]
) -> tuple[Column, np.ndarray]:
    """Return each row's speaker, and the session whose placement of probe or sensors it shares.

    Images are in a frame of the head's own, so all of a speaker's are as one session.
    """
    subject = as_categories(_column(data, "subject", rows)) if "subject" in rows else None
    name, codes, labels = as_categories(speaker)
    labels = [*(labels or [])]
    if subject and subject.labels:  # a subject with no speaker's name is a speaker of its own
        codes, labels = np.where(codes < 0, len(labels) + subject.values, codes), labels + subject.labels
    codes, names = pd.factorize(np.array([*labels, "unnamed"], object)[codes])
    named = _first_of(data, _SESSIONS, rows)
    if subject and "cut_from" in data.coords and data["cut_from"].dims == ("subject",):
        subject = _column(data, "cut_from", rows)  # the stretches of one movie
    own = [as_categories(each).values for each in [named or subject] if each]
    if stamp and not named:  # a probe never stays in place overnight
        days = [_CLOCK.split(label)[0] for label in stamp.labels or ()]
        own.append(np.unique([*days, ""], return_inverse=True)[1][stamp.values])
    kinds = {data.attrs.get("kind"), data.attrs.get("source_kind")}
    own = [] if image_dims(values) or kinds & {"cine", "components"} else own
    return Column(name, codes, [*names]), combinations(codes, *own)


def _wanted(
    data: xr.Dataset, rows: tuple[str, ...], where: list[tuple[Column, list]], notes: list[str]
) -> Any:
    """Mark the rows that are no padding, and have one of the wanted values in each column."""
    padded = rows == ("subject", "token") and "start" in data.coords
    kept = np.isfinite(spread(data, "start", rows).ravel()) if padded else True
    for column, wanted in where:
        name, codes, labels = as_categories(column)
        assert labels is not None
        kept &= np.isin(codes, [labels.index(choose(each, labels, name)) for each in wanted])
        notes += about_spelling(column, wanted)
    return kept


def _token_numbers(
    data: xr.Dataset, rows: tuple[str, ...], kept: np.ndarray, columns: list[np.ndarray]
) -> np.ndarray:
    """Number the rows' tokens, with -1 for rows that are left out.

    A token is a frame that was picked, or a run of a movie's frames that the columns describe alike. Without
    recordings, it is the rows that share a column such as ``trial``, or else each row.
    """
    repeats = [] if set(_REPEATS) & set(rows) else [_first_of(data, [name], rows) for name in _REPEATS]
    marks = [each.values for each in repeats if each and each.known[kept].any()]
    found = recordings(data) if rows == FRAMES and {"time", "recording"} & set(data.coords) else []
    if not marks and all(len(each.frames) == 1 for each in found):
        return np.where(kept, np.cumsum(kept) - 1, -1)
    alike = combinations(kept, *columns, *marks)
    if any(each.name or len(each.frames) > 1 for each in found):
        order = np.concatenate([each.frames + each.subject * data.sizes["frame"] for each in found])
        ends = np.concatenate([np.append(np.full(len(each.frames) - 1, each.picked), True) for each in found])
        begins = (np.diff(alike[order], prepend=-1) != 0) | np.roll(ends, 1)
        alike = np.full(len(kept), -1)
        alike[order] = np.cumsum(begins)
    return _renumbered(alike, kept & (alike >= 0))


def _measured(values: xr.DataArray, rows: tuple[str, ...]) -> np.ndarray:
    """Mark the rows in which something was measured. Images are too large to be read for this alone."""
    if image_dims(values) or values.dtype.kind != "f":
        return np.ones(values.shape[: len(rows)], bool).ravel()
    measured = np.isfinite(values.data).any(axis=tuple(range(len(rows), values.ndim)))
    return (compute([measured])[0] if values.chunks else measured).ravel()


def _renumbered(numbers: np.ndarray, kept: np.ndarray) -> np.ndarray:
    result = np.full(len(numbers), -1)
    result[kept] = combinations(numbers[kept])
    return result


def _time_stamps(data: xr.Dataset, rows: tuple[str, ...]) -> Column | None:
    """Return the recordings, if they are named by their date and time."""
    recording = _first_of(data, ["recording"], rows)
    return recording if recording and recording.labels and all(map(_CLOCK.search, recording.labels)) else None
