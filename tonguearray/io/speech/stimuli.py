"""Joining a table of stimuli or speakers to the data, so that its columns can be compared by."""

import re
import warnings
from collections.abc import Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

import tonguearray.io.tables as tables
from tonguearray.blocks import filled_lengths
from tonguearray.errors import InputError, TongueArrayWarning
from tonguearray.names import as_label, choose, listed, plain
from tonguearray.recordings import as_column, by_subject, columns, unpadded, with_subject
from tonguearray.schema import KINDS

Table: TypeAlias = pd.DataFrame | str | PathLike[str]
On: TypeAlias = str | Sequence[str] | None
_WORD = re.compile(r"[\w\u0300-\u036f]+")
_KEYS = ("subject", "speaker", "recording", "prompt", "label")
_ALIASES = {"speaker": "subject", "participant": "subject", "phone": "label", "segment": "label"}


class UnmatchedWarning(TongueArrayWarning):
    """Some rows of a table fit nothing in the data, or some of the data has no row."""


def join(data: xr.Dataset, table: Table, *, on: On = None) -> xr.Dataset:
    """Add a table's columns to the frames, tokens or subjects that its rows describe.

    Rows that fit nothing, and data that has no row, are named in an `UnmatchedWarning` and in
    ``attrs["unmatched"]``. Such data gets empty text or NaN, which `contrast` leaves out.

    Parameters
    ----------
    data
        A dataset of any kind that has subjects.
    table
        A text table or spreadsheet, or a DataFrame.
    on
        The column or columns to match by. By default, those of ``subject``, ``speaker``, ``recording``,
        ``prompt`` and ``label`` that both have, or else any that both have, such as ``word``. A ``word``, or
        a named column that the data lacks, is looked for inside the prompts. ``"item=recording"`` matches
        the table's ``item`` with the data's ``recording``.

    Returns
    -------
    xarray.Dataset
        The data with a coordinate for each further column of the table. It replaces one of the same name.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"subject": ["s01", "s02"], "age": [23, 61]})
    >>> ta.annotations.join(ta.phantom.voicing_study(2), table)["age"].values
    array([23., 61.])
    """
    return joined(data, table, on)


def joined(data: xr.Dataset, table: Table, on: On = None, whole: xr.Dataset | None = None) -> xr.Dataset:
    """As `join`. If the data was selected from ``whole``, rows that fit the rest of that are not named."""
    data = with_subject(data)
    rows = ("subject", "token" if "token" in data.dims else "frame")
    known = [name for name in columns(data, rows) if name not in rows[1:] and data[name].dims]
    table, source = _read(table, known)
    keys = _keys(table, known, on, source)
    along = [data[name] for name in keys.values() if rows[1] in data[name].dims]
    counts = np.max([*map(filled_lengths, along)], axis=0) if along else np.ones(data.sizes["subject"], int)
    ours = {
        name: unpadded(data[own].broadcast_like(data["subject"]).transpose("subject", ...).variable, counts)
        for name, own in keys.items()
    }
    found, notes = _matched(ours, table, keys, source, _mentioned(whole, [*keys.values()]))
    added = table.drop(
        columns=[name for name, own in keys.items() if own != "prompt" or name.casefold() == own]
    )
    _check_names(data, added, known, source)
    coords = {}
    for name, column in added.items():
        values = as_column(_typed(column)[found], found >= 0)
        coords[name] = (
            (rows, by_subject(values, counts, data.sizes[rows[1]])) if along else ("subject", values)
        )
        for spellings in column.drop_duplicates().groupby(column.str.casefold()).agg(list):
            if len(spellings) > 1 and len(spellings[0]) > 2:  # S and s may be two phones
                notes.append(
                    f"{source} has both {spellings[0]!r} and {spellings[1]!r} as {name}: two levels."
                )
    for note in notes:
        warnings.warn(note, UnmatchedWarning, stacklevel=3)
    notes = list(dict.fromkeys([*data.attrs.get("unmatched", []), *notes]))
    return data.drop_vars(list(coords), errors="ignore").assign_coords(coords).assign_attrs(unmatched=notes)


def _read(table: Table, known: list[str]) -> tuple[pd.DataFrame, str]:
    """The table as text, and what to call it in a message."""
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
        return table.astype(object).where(table.notna(), "").map(_text), "The table"
    return tables.read_table(table, one_of=[*_KEYS, *map(str.casefold, known)]).map(plain), str(table)


def _text(value: object) -> str:
    return plain(as_label(value))


def _keys(table: pd.DataFrame, known: list[str], on: On, source: str) -> dict[str, str]:
    """For each column of the table to match by, the data's column."""
    folded = {alias: own for alias, own in _ALIASES.items() if own in known}
    folded |= {name.casefold().removesuffix("s"): name for name in known}  # a column word fits the tier words
    folded |= {name.casefold(): name for name in known}
    if on is not None:
        pairs = [each.partition("=")[::2] for each in ([on] if isinstance(on, str) else on)]
        named = {choose(name, list(table), "column", source): own for name, own in pairs}
        usual = {name: folded.get(name.casefold(), "prompt" if "prompt" in known else name) for name in named}
        return {name: choose(own or usual[name], known, "column") for name, own in named.items()}
    shared = {name: folded[name.casefold()] for name in table if name.casefold() in folded}
    if "subject" in map(str.casefold, shared):  # then a speaker column tells which subjects are one person
        shared = {name: own for name, own in shared.items() if name.casefold() != "speaker"}
    by_subject_alone = set(shared.values()) <= {"subject", "speaker"}
    if "prompt" in known and by_subject_alone and (not shared or table.duplicated(list(shared)).any()):
        shared |= {name: "prompt" for name in table if name.casefold() == "word"}
    if not shared:
        raise InputError(
            f"{source} has no column to match by. It has {listed(list(table))}, and the data has "
            f"{listed(known, 20)}. Name the column to match by, or give it the name of the data's."
        )
    usual = {name: own for name, own in shared.items() if own in _KEYS}
    if set(usual.values()) <= {"subject", "speaker"} and table.duplicated(list(usual) or None).any():
        return shared  # several rows a subject, as one for each word
    return usual or shared


def _filled(column: xr.DataArray) -> np.ndarray:
    return unpadded(column.variable, filled_lengths(column)) if column.ndim == 2 else column.values.ravel()


def _mentioned(data: xr.Dataset | None, names: list[str]) -> set[str]:
    """Every value of these columns, and every label of the tiers."""
    held = [data[name] for name in [*names, "interval_label"] if data is not None and name in data.variables]
    return {_text(value) for column in held for value in pd.unique(_filled(column))}


def _matched(
    values: dict[str, np.ndarray], table: pd.DataFrame, keys: dict[str, str], source: str, elsewhere: set[str]
) -> tuple[np.ndarray, list[str]]:
    """The table's row for each of the data's ``values``, or -1, and sentences on what found no partner."""
    ours, theirs = [], []
    for name, own in keys.items():
        codes, distinct = pd.factorize(values[name])
        texts = [*map(_text, distinct), ""]
        theirs.append(table[name].tolist() if own == "label" else _in_case_of(table[name].tolist(), texts))
        ours.append(
            np.array(_words_in(texts, theirs[-1], source) if own == "prompt" else texts, object)[codes]
        )
    codes, wanted = pd.MultiIndex.from_arrays(ours).factorize()
    row_of: dict[tuple, int] = {}
    cells = table.drop(columns=list(keys)).to_numpy()
    for number, key in enumerate(zip(*theirs, strict=True)):
        if all(key) and (cells[row_of.setdefault(key, number)] != cells[number]).any():
            raise InputError(
                f"{source} has rows for {_named([key])} that disagree. Keep one, or add a column that tells "
                "them apart, such as subject or recording."
            )
    by = " and ".join(keys)
    if not (unused := row_of.keys() - set(wanted)) < row_of.keys():
        raise InputError(
            f"{source} fits none of the data by {by}. It has {_named(list(row_of))}, while the data has "
            f"{_named([key for key in wanted if all(key)])}."
        )
    unused = {key for key in unused if not elsewhere.issuperset(key)}
    notes = [f"{source} has rows whose {by} is not in the data: {_named(sorted(unused))}."] * bool(unused)
    if lacking := [key for key in wanted if all(key) and key not in row_of]:
        notes.append(f"{source} has no row for the {by} {_named(lacking)}.")
    return np.array([row_of.get(key, -1) for key in wanted])[codes], notes


def _words_in(prompts: list[str], cells: list[str], source: str) -> list[str]:
    """Each prompt as the cell that it holds as whole words, unless some prompt is a cell as it stands."""
    if set(prompts) & set(cells) - {""}:
        return prompts
    words = {cell: f" {' '.join(_WORD.findall(cell.casefold()))} " for cell in cells if _WORD.search(cell)}
    found = []
    for prompt in prompts:
        said = f" {' '.join(_WORD.findall(prompt.casefold()))} "
        held = sorted((cell for cell, own in words.items() if own in said), key=len, reverse=True)
        if rivals := [cell for cell in held[1:] if words[cell] not in words[held[0]]]:
            raise InputError(
                f"{source} has both {held[0]!r} and {rivals[0]!r} of the prompt {prompt!r}."
                " Give whole prompts."
            )
        found.append(held[0] if held else prompt)
    return found


def _in_case_of(cells: list[str], known: list[str]) -> list[str]:
    """Cells in the data's letter case. Phonetic labels are never treated so, since S is not s."""
    taken, given = set(known), set(cells)
    free = {name.casefold(): name for name in known if name not in given}
    return [cell if cell in taken else free.get(cell.casefold(), cell) for cell in cells]


def _named(keys: list[tuple]) -> str:
    return listed([repr(" / ".join(key)) for key in keys], 20)


def _check_names(data: xr.Dataset, added: pd.DataFrame, known: list[str], source: str) -> None:
    if not len(added.columns):
        raise InputError(f"{source} has no columns to add besides those that it is matched by.")
    kind = KINDS.get(data.attrs.get("kind", ""))
    own = {*data.data_vars, *data.dims, *(kind.variables if kind else ()), *(set(data.coords) - set(known))}
    if taken := [name for name in added if name in own - {"prompt", "speaker"}]:
        raise InputError(f"{source} has a column {taken[0]!r}, a name that the data needs. Rename it.")


def _typed(column: pd.Series) -> np.ndarray:
    """A column as numbers if all of it is numbers, and otherwise as text."""
    values = column.to_numpy(object) if column.name in _KEYS else tables.typed(column, "The table")
    return (
        np.where(column.isin(["NA", "N/A", "n/a", "#N/A"]), "", values) if values.dtype == object else values
    )
