"""Finding tokens: the intervals of a tier that match a pattern, or whole recordings."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.tiers import own_intervals, runs
from tonguearray.errors import InputError
from tonguearray.io.speech.labels import one_talker, tier_parts
from tonguearray.names import choose, listed, plain
from tonguearray.recordings import FRAMES, Recording, as_column, by_subject, columns, recordings, values_in

Pattern = str | Sequence[str] | None
TOKENS = ("subject", "token")
PAUSES = ("sp", "sil", "<sil>", "<eps>", "<p:>")  # as aligners label them
TOUCHING = 1e-3  # seconds between intervals that still count as neighbours


class Tokens(NamedTuple):
    """The tokens of a dataset, subject by subject.

    ``table`` has a row for each: the position of its recording in ``found`` as ``owner``, its ``start`` and
    ``end``, and its ``place`` among that recording's frames if it is a single frame, or else -1. ``counts``
    has each subject's number of them, and ``described`` their coordinates on ``(subject, token)``.
    """

    found: list[Recording]
    table: pd.DataFrame
    counts: np.ndarray
    described: xr.Dataset

    def by_recording(self) -> Iterator[tuple[Recording, slice]]:
        """Yield each recording that has tokens, and their rows."""
        owners, starts = np.unique(self.table["owner"], return_index=True)
        for owner, start, stop in zip(owners, starts, [*starts[1:], len(self.table)], strict=True):
            yield self.found[owner], slice(start, stop)


def select(
    data: xr.Dataset,
    *,
    tier: str | None = None,
    match: Pattern = None,
    previous: Pattern = None,
    following: Pattern = None,
    found: list[Recording] | None = None,
    intervals: pd.DataFrame | None = None,
    courses: bool = False,
) -> Tokens:
    """Find the tokens of a dataset of subjects' frames. The options are those of `tokens`.

    Give ``found`` and ``intervals`` if `recordings` and `own_intervals` have already read them.
    ``described.attrs["tokens_without_frames"]`` counts the matching intervals that lie outside the frames.
    """
    found = found or recordings(data)
    if tier is match is previous is following is None:
        table = _whole(found, courses)
    else:
        intervals = own_intervals(data, found) if intervals is None else intervals
        own, others = _tier(data, found, intervals, tier, match)
        table = _in_context(_phrases(own, match), others)
        for column, pattern in {"label": match, "previous": previous, "following": following}.items():
            table = narrowed(table, column, pattern)
    spans = table[["owner", "start", "end"]].itertuples(index=False)
    seen = np.array([_has_frames(found[owner], start, end) for owner, start, end in spans], bool)
    if not seen.any():
        raise InputError(
            "None of these intervals lies within its recording's frames. Check that the annotations and the "
            "frames are on one clock, or give a time offset."
        )
    table = table[seen].reset_index(drop=True)
    subjects = np.array([each.subject for each in found])[table["owner"]]
    chosen = Tokens(found, table, np.bincount(subjects, minlength=data.sizes["subject"]), xr.Dataset())
    values = _described(data, chosen)
    coords = {name: (TOKENS, by_subject(as_column(column), chosen.counts)) for name, column in values.items()}
    of_subjects = {name: each.variable for name, each in data.coords.items() if each.dims == ("subject",)}
    described = xr.Dataset(
        coords={**of_subjects, **coords, "token": np.arange(chosen.counts.max())},
        attrs={"tokens_without_frames": int((~seen).sum())},
    )
    return chosen._replace(table=table.assign(label=values["label"]), described=described)


def _whole(found: list[Recording], courses: bool) -> pd.DataFrame:
    """Each recording as one token. Picked frames stand alone, unless ``courses`` over time are wanted."""
    rows = []
    for owner, each in enumerate(found):
        if each.picked and not courses:
            rows += [(owner, time, time, place) for place, time in enumerate(each.time)]
        else:
            rows.append((owner, each.time[0], each.time[-1], -1))
    return pd.DataFrame(rows, columns=["owner", "start", "end", "place"])


def _has_frames(each: Recording, start: float, end: float) -> bool:
    """Whether an interval overlaps a recording and, if its frames were picked, holds one of them."""
    held = not each.picked or ((start - TOUCHING <= each.time) & (each.time <= end + TOUCHING)).any()
    return bool(held and start <= each.time[-1] and (end > each.time[0] or start >= each.time[0]))


def _tier(
    data: xr.Dataset, found: list[Recording], table: pd.DataFrame, tier: str | None, match: Pattern
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The intervals of the tier that is meant, and those of the other tiers."""
    roles = table["role"].value_counts().index.tolist()
    if tier is None and not roles:
        raise InputError(
            "The data has no labels to match. Import it with its TextGrids, name a column of its frames as "
            "the tier, or give neither a tier nor a pattern to take whole recordings."
        )
    if tier is None:
        own = _usual_tier(table, _hits(table["label"], match) & ~table["other"])
        return table[own], table[~own]
    names = list(dict.fromkeys([*roles, *table["tier"].unique()]))
    texts = [
        name
        for name in columns(data, FRAMES)
        if data[name].dtype.kind in "OUT" and "frame" in data[name].dims
    ]
    if tier not in names + texts:
        # Another spelling will do, and the frames' own labels are the phones if there are no tiers.
        spelt = {tier_parts("phones" if roles == ["label"] else role): role for role in roles[::-1]}
        tier = spelt.get(tier_parts(tier), tier)
    tier = choose(tier, list(dict.fromkeys(names + texts)), "tier")
    own = table["role" if tier in roles else "tier"] == tier
    intervals = table[own] if tier in names else runs(data, found, tier)
    if intervals.empty:
        raise InputError(f"The tier {tier!r} has no labels.")
    # The words above another talker's phones are that talker's.
    return intervals, table[~own].assign(other=lambda rest: rest["other"] != table["other"][own].any())


def _usual_tier(table: pd.DataFrame, hits: pd.Series) -> pd.Series:
    """Mark the tier chosen at import if it has such labels, and otherwise the phones or another that has."""
    with_hits = set(table["role"][hits])
    roles = table["role"][~table["other"]].value_counts().index
    role = max(roles, key=lambda name: (name in with_hits, tier_parts(name)[1] == "phones"))
    chosen = table["imported"].groupby(table["owner"]).transform("any") & (hits & table["imported"]).any()
    one_talker(role, table["role"][~chosen & ~table["other"]].unique(), "The data")
    return table["imported"].where(chosen, table["role"] == role)


def _hits(labels: pd.Series, match: Pattern) -> np.ndarray:
    """Mark the labels that fit a pattern or, if none does, those that are the first word of it."""
    hits = _matches(labels, match)
    return _matches(labels, match.split()[:1]) if isinstance(match, str) and not hits.any() else hits


def _phrases(own: pd.DataFrame, match: Pattern) -> pd.DataFrame:
    """Join the intervals that say the words of a phrase in a row, unless the phrase fits a label as it is."""
    words = plain(match).split() if isinstance(match, str) else []
    if len(words) < 2 or _matches(own["label"], match).any():
        return own
    own = own[~own["label"].isin(PAUSES)].sort_values(["owner", "start"], ignore_index=True)
    fits = [
        (own["label"].shift(-n) == word) & (own["owner"].shift(-n) == own["owner"])
        for n, word in enumerate(words)
    ]
    firsts, inner = np.flatnonzero(np.all(fits, axis=0)), set[int]()
    for first in firsts:
        if first not in inner:
            own.loc[first, ["label", "end"]] = plain(match), own["end"][first + len(words) - 1]
            inner.update(range(first + 1, first + len(words)))
    return own.drop(index=list(inner))


def _in_context(own: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """A tier's intervals with their neighbours' labels, and the labels of the tiers of longer intervals."""
    own = own[["owner", "label", "start", "end", "place"]]
    own = own.sort_values(["owner", "start"], kind="stable", ignore_index=True)
    owner, label, start, end = (own[name].to_numpy() for name in ("owner", "label", "start", "end"))
    points = (start == end)[1:] & (start == end)[:-1]
    touching = (owner[1:] == owner[:-1]) & (points | (start[1:] - end[:-1] < TOUCHING))
    own["previous"] = np.insert(np.where(touching, label[:-1], ""), 0, "")
    own["following"] = np.append(np.where(touching, label[1:], ""), "")
    middles = own[["owner"]].assign(middle=(start + end) / 2).sort_values("middle")
    others = others[~others["other"]]
    lengths = (others["end"] - others["start"]).groupby(others["role"]).mean().sort_values()
    for name in lengths.index[lengths > (end - start).mean()]:
        above = others[others["role"] == name].sort_values("start")
        held = pd.merge_asof(middles, above, left_on="middle", right_on="start", by="owner")
        labels = held["label"].where(held["middle"] <= held["end"], "").set_axis(middles.index)
        for column in [column for column in ("parent", name) if column not in own]:
            own[column] = labels
    return own


def narrowed(table: pd.DataFrame, column: str, pattern: Pattern) -> pd.DataFrame:
    """The rows whose label in a column fits a pattern, or an error that lists the labels."""
    kept = _matches(table[column], pattern)
    if not kept.any():
        what = "label" if column == "label" else f"{column} label of these intervals"
        raise InputError(
            f"No {what} matches {pattern!r}. A pattern must fit the whole label, and letter case counts. "
            f"The commonest are: {listed([*map(repr, table[column].value_counts().index)], 20)}."
        )
    return table[kept]


def _matches(labels: pd.Series, pattern: Pattern) -> np.ndarray:
    """Mark the labels that fit a pattern.

    A pattern that is itself a label means that label, since phonetic alphabets use ?, {, + and \\.
    """
    if pattern is None:
        return np.ones(len(labels), bool)
    codes, known = pd.factorize(labels)
    names = [plain(name) for name in known]
    wanted = {plain(each) for each in ([pattern] if isinstance(pattern, str) else pattern)}
    if isinstance(pattern, str) and plain(pattern) not in names:
        wanted = {plain(each) for each in pattern.split(",")}
        try:
            wanted = set(filter(re.compile(plain(pattern)).fullmatch, names)) or wanted
        except re.error as error:
            if wanted.isdisjoint(names):
                raise InputError(
                    f"{pattern!r} is neither a label nor a regular expression ({error})."
                ) from error
    return np.array([name in wanted for name in names], bool)[codes]


def _described(data: xr.Dataset, tokens: Tokens) -> dict[str, np.ndarray]:
    table, owners = tokens.table, tokens.table["owner"]
    timed = np.array([each.timed for each in tokens.found])[owners]
    own = {
        "recording": np.array([each.name for each in tokens.found], object)[owners],
        "duration": np.where(timed & (table["end"] > table["start"]), table["end"] - table["start"], np.nan),
        **{str(name): column.to_numpy() for name, column in table.drop(columns=["owner", "place"]).items()},
    }
    names = [name for name in describing(data) if name not in own]
    return {"label": np.full(len(table), "", object)} | _of_frames(data, names, tokens) | own


def _of_frames(data: xr.Dataset, names: list[str], tokens: Tokens) -> dict[str, np.ndarray]:
    """Return each token's values of the frames' columns. One that changes within the token is empty."""
    start, end, place = (tokens.table[name].to_numpy() for name in ("start", "end", "place"))
    found, ends = [], []
    for each, rows in tokens.by_recording():
        # A frame on the boundary belongs to the next interval, and a token between frames has the nearest.
        first = np.where(place[rows] < 0, each.time.searchsorted(start[rows]), place[rows])
        last = np.where(place[rows] < 0, each.time.searchsorted(end[rows]) - 1, first)
        first = np.where(first > last, each.nearest((start[rows] + end[rows]) / 2), first)
        found.append(each)
        ends.append((first, np.maximum(first, last)))
    result = {}
    for name in names:
        firsts, steady = [], []
        for values, (first, last) in zip(values_in(data, name, found), ends, strict=True):
            changes = np.append(0, values[1:] != values[:-1]).cumsum()
            firsts.append(values[first])
            steady.append(changes[first] == changes[last])
        if (kept := np.concatenate(steady)).any():
            result[name] = as_column(np.concatenate(firsts), kept)
    return result


def describing(data: xr.Dataset) -> list[str]:
    """The columns that say what each frame is, as opposed to what was measured in it."""
    return [
        name
        for name in columns(data, FRAMES)
        if "frame" in data.variables[name].dims
        and name not in ("frame", "time", "recording")
        and (name in data.coords or data.variables[name].dtype.kind in "OUT")
    ]
