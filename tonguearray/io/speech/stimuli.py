"""Joining a table of stimuli or speakers to the data, so that its columns can be compared by."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

import tonguearray.io.tables as tables
from tonguearray.errors import InputError, TongueArrayWarning
from tonguearray.names import as_label, choose, listed, plain
from tonguearray.recordings import columns, scattered, spread, with_subject
from tonguearray.schema import KINDS

Table: TypeAlias = pd.DataFrame | str | PathLike[str]
_KEYS = ("subject", "speaker", "recording", "prompt", "label")
_ALIASES = {"speaker": "subject", "participant": "subject", "phone": "label", "segment": "label"}


class UnmatchedWarning(TongueArrayWarning):
    """Some rows of a table fit nothing in the data, or some of the data has no row."""


def join(data: xr.Dataset, table: Table, *, on: str | Sequence[str] | None = None) -> xr.Dataset:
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
        ``prompt`` and ``label`` that both have, or else any that both have, such as ``word``.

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


def joined(
    data: xr.Dataset, table: Table, on: str | Sequence[str] | None = None, whole: xr.Dataset | None = None
) -> xr.Dataset:
    """As `join`. If the data was selected from ``whole``, rows that fit the rest of that are not named."""
    data = with_subject(data)
    rows = ("subject", "token" if "token" in data.dims else "frame")
    known = [name for name in columns(data, rows) if name not in rows[1:] and data[name].dims]
    table, source = _read(table, known)
    keys = _keys(table, known, on, source)
    dims = tuple(dim for dim in rows if any(dim in data[name].dims for name in keys.values()))
    found, notes = _matched(data, table, keys, dims, source, _mentioned(whole, [*keys.values()]))
    added = table.drop(columns=list(keys))
    _check_names(data, added, known, source)
    have = np.nonzero(found >= 0)
    coords = {
        name: (dims, scattered(_typed(column)[found[have]], have, found.shape))
        for name, column in added.items()
    }
    for note in notes:
        warnings.warn(note, UnmatchedWarning, stacklevel=3)
    notes = list(dict.fromkeys([*data.attrs.get("unmatched", []), *notes]))
    return data.drop_vars(list(coords), errors="ignore").assign_coords(coords).assign_attrs(unmatched=notes)


def _read(table: Table, known: list[str]) -> tuple[pd.DataFrame, str]:
    """The table as text, and what to call it in a message."""
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
        return table.astype(object).where(table.notna(), "").map(_text), "The table"
    head = {tables.column_name(cell) for cell in tables.read_cells(table).to_numpy()[: tables.HEAD_ROWS].flat}
    required = [name for name in _KEYS if name in head and name in known][:1]
    return tables.read_table(table, required=required).map(plain), str(table)


def _text(value: object) -> str:
    return plain(as_label(value))


def _keys(
    table: pd.DataFrame, known: list[str], on: str | Sequence[str] | None, source: str
) -> dict[str, str]:
    """For each column of the table to match by, the data's column."""
    if on is not None:
        names = [on] if isinstance(on, str) else on
        return {choose(n, list(table), "table column"): choose(n, known, "column") for n in names}
    folded = {alias: own for alias, own in _ALIASES.items() if own in known}
    folded |= {name.casefold().removesuffix("s"): name for name in known}  # a column word fits the tier words
    folded |= {name.casefold(): name for name in known}
    shared = {name: folded[name.casefold()] for name in table if name.casefold() in folded}
    if "subject" in map(str.casefold, shared):  # then a speaker column tells which subjects are one person
        shared = {name: own for name, own in shared.items() if name.casefold() != "speaker"}
    if not shared:
        raise InputError(
            f"{source} has no column to match by. It has {listed(list(table))}, and the data has "
            f"{listed(known, 20)}. Give one of its columns the name of the data's."
        )
    usual = {name: own for name, own in shared.items() if own in _KEYS}
    if set(usual.values()) <= {"subject", "speaker"} and table.duplicated(list(usual) or None).any():
        return shared  # several rows a subject, as one for each word
    return usual or shared


def _mentioned(data: xr.Dataset | None, names: list[str]) -> set[str]:
    """Every value of these columns, and every label of the tiers."""
    held = [data[name] for name in [*names, "interval_label"] if data is not None and name in data.variables]
    return {_text(value) for column in held for value in pd.unique(column.values.ravel())}


def _matched(
    data: xr.Dataset,
    table: pd.DataFrame,
    keys: dict[str, str],
    dims: tuple[str, ...],
    source: str,
    elsewhere: set[str],
) -> tuple[np.ndarray, list[str]]:
    """The table's row for each place along ``dims``, or -1, and sentences on what found no partner."""
    ours, theirs = [], []
    for name, own in keys.items():
        codes, values = pd.factorize(spread(data, own, dims).ravel())
        texts = [*map(_text, values), ""]
        ours.append(np.array(texts, object)[codes])
        theirs.append(table[name].tolist() if own == "label" else _in_case_of(table[name].tolist(), texts))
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
    found = np.array([row_of.get(key, -1) for key in wanted])[codes]
    return found.reshape([data.sizes[dim] for dim in dims]), notes


def _in_case_of(cells: list[str], known: list[str]) -> list[str]:
    """Cells in the data's letter case. Phonetic labels are never treated so, since S is not s."""
    folded = {name.casefold(): name for name in known}
    taken = set(known)
    given = set(cells)
    free = {name: own for name, own in folded.items() if own not in given}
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
    given = [cell for cell in column if not tables.is_missing(cell)]
    if given and all(map(tables.is_number, given)) and column.name not in _KEYS:
        return tables.to_numbers(column, "The table")
    return column.where(~column.isin(["NA", "N/A", "n/a", "#N/A"]), "").to_numpy(object)
