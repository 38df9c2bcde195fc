"""Tables as people save them: text, workbooks and Parquet. This finds their headers, numbers and text."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tonguearray.errors import InputError, TongueArrayWarning
from tonguearray.io.file_names import composed
from tonguearray.io.table_files import HEAD_ROWS as HEAD_ROWS
from tonguearray.io.table_files import NUMBER, WORKBOOKS, read_rows
from tonguearray.io.table_files import read_text as read_text

FilePath = str | PathLike[str]

TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", *WORKBOOKS)
MISSING = ("", "*", "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "None", "-1.#IND", "1.#QNAN")

_EMPTY, _NULL, _MISSING = pa.scalar(""), pa.scalar(None, pa.string()), pa.array(MISSING)
_REMARK = r"^(#\s|sep=|[-=_]{3,}$|```)"  # how a line that is no row starts
_NO_PLAIN_NUMBER = re.compile(rf"\0(?:0\d|\d{{16,}}\0|(?!(?:{NUMBER.pattern})\0|$))")


@dataclass
class Sheet:
    """The rows of a file that hold something. They stay in Arrow until a reader says what it needs.

    ``head`` has the first rows as `cells` gives them. A name that is changed there stays changed.
    """

    path: Path
    rows: pa.Table
    lines: pd.Index
    head: pd.DataFrame
    notes: list[str]

    def cells(self) -> pd.DataFrame:
        """Return every row as stripped text, under the columns' places. The index is the line number."""
        grid = np.concatenate([self.head.to_numpy(), _grid(self.rows.slice(len(self.head)))])
        return pd.DataFrame(grid, self.lines, dtype=object, copy=False)

    def names(self, header: int) -> list[str]:
        """Return the lower-case names in the row at this position, with ``""`` for a column that has none."""
        names, rows = [*map(column_name, self.head.iloc[header])], self.head.to_numpy()[header + 1 :]
        if len(rows) and all(names[:-1]) and not names[-1] and all(rows[:, -1]):
            shift = len(set(rows[:, 0])) == len(rows) and all(map(str.isdecimal, rows[:, 0]))
            names = np.roll(names, int(shift)).tolist()  # R's row names have no header
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{self.path} has two columns named {repeated[0]!r}. Rename or delete one.")
        return names

    def distinct(self, place: int) -> int:
        """Count a column's different cells."""
        return len(self.rows.column(place).unique())

    def table(
        self, header: int, numbers: Collection[str] = (), ignored: Collection[str] = ()
    ) -> pd.DataFrame:
        """Hand over the rows below the header: ``numbers`` as floats, and the rest as categories of text."""
        names, rows, lines = self.names(header), self.rows.slice(header + 1), self.lines[header + 1 :]
        self.rows = rows.schema.empty_table()  # so that their memory is free once they are converted
        beyond = rows.select(range(max(place for place, name in enumerate(names) if name) + 1, len(names)))
        if (spilt := (_grid(beyond) != "").any(axis=1)).any():
            raise InputError(
                f"{self.path}, line {lines[spilt][0]}: more cells than the header has names. "
                "Name every column, and put quotes around text that holds the separator."
            )
        columns = {
            name: _floats(column, lines, [name], self.path) if name in numbers else _categories(column)
            for name, column in zip(names, rows.columns, strict=True)
            if name and name not in ignored
        }
        return pd.DataFrame(columns, lines, copy=False)


def read_sheet(path: FilePath, *, start_only: bool = False) -> Sheet:
    """Read a table, or enough of it to find its header, without empty rows, comments and a last row of sums.

    The separator of text is a tab, semicolon, bar, comma or run of spaces. Short rows are padded.
    """
    rows, lines, notes, header = read_rows(Path(path), start_only=start_only)
    if not (kept := _are_rows(rows) | (np.arange(len(rows)) < bool(header))).any():
        raise InputError(f"{path} is empty. Export it again.")
    count = np.count_nonzero(kept)
    rows, lines = rows.slice(0, count) if kept[:count].all() else rows.filter(kept), lines[kept]
    if _ends_with_sums(rows):
        rows, lines, notes = rows[:-1], lines[:-1], [*notes, "the last row holds sums, and is left out"]
    head = _grid(rows.slice(0, HEAD_ROWS))
    head[0] = header or head[0]
    return Sheet(
        Path(path), rows, pd.Index(lines), pd.DataFrame(head, lines[:HEAD_ROWS], dtype=object), notes
    )


def read_cells(path: FilePath) -> pd.DataFrame:
    """Read a table that may have no header, as stripped text. The index is the line number."""
    return _with_warnings(read_sheet(path)).cells()


def read_table(path: FilePath, *, required: Sequence[str] = (), one_of: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with a header.

    Parameters
    ----------
    path
        A text file, gzipped or not, or an ``.xlsx`` or ``.parquet`` file. Title rows above the header,
        empty rows and empty columns are left out.
    required, one_of
        Lower-case names of columns that must be there, and that may be. They tell the header from a title.

    Returns
    -------
    DataFrame
        Stripped text, ``""`` where empty, under lower-case headers. The index is the line number, and
        ``attrs["typed"]`` gives each header as the file has it.
    """
    sheet = _with_warnings(read_sheet(path))
    head = [{column_name(cell) for cell in row} - {""} for row in sheet.head.to_numpy()]
    half = max(map(len, head)) / 2  # a title fills few of the columns
    wanted = {*required, *one_of}
    header = max(range(len(head)), key=lambda row: (len(head[row] & wanted), len(head[row]) > half))
    typed_names = [cell for cell in sheet.head.iloc[header] if cell]
    if absent := [name for name in required if name not in head[header]]:
        found = ", ".join(typed_names[:12])
        raise InputError(f"{path} has no column {absent[0]!r}; its header is: {found}. Add or rename one.")
    table = sheet.table(header).astype(object)
    table.attrs["typed"] = {column_name(cell): cell for cell in typed_names}
    return table


def column_name(cell: str) -> str:
    """Return a header cell in lower case and one Unicode form, with single spaces."""
    return " ".join(composed(cell).lower().split())


def per_second(name: str) -> int:
    """Return 1000 for a column of times whose name ends in ms, and 1 for any other."""
    return 1000 if re.search(r"[ _.(\[](ms|msec|milliseconds)[)\]]?$", name) else 1


def is_number(cell: str) -> bool:
    """Return whether a cell holds a number, with a decimal point or comma."""
    return NUMBER.fullmatch(cell) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    """Return whether the cells that are not missing are numbers. Codes such as ``007`` are none."""
    text = "\0".join(set(cells).difference(MISSING))
    return bool(text) and _NO_PLAIN_NUMBER.search(f"\0{text}\0") is None


def is_missing(cell: str) -> bool:
    """Return whether a cell among numbers means "not measured"."""
    return cell in MISSING


def to_numbers(cells: pd.Series | pd.DataFrame, path: FilePath) -> np.ndarray:
    """Convert cells to float64 of the same shape. Empty, ``*`` and ``NA`` give NaN.

    Decimal commas are understood. Any other text is refused, with its line.
    """
    names = [cells.name] if isinstance(cells, pd.Series) else list(cells.columns)
    flat = pa.array(cells.to_numpy(dtype=object).ravel(), pa.string())
    return _floats(flat, cells.index, names, path).reshape(cells.shape)


def typed(cells: pd.Series, path: FilePath) -> np.ndarray:
    """Return a column as numbers if it holds nothing else, and otherwise as text."""
    return to_numbers(cells, path) if are_numbers(cells.unique()) else cells.to_numpy(object)


def _floats(cells: pa.Array, lines: pd.Index, names: list, path: FilePath) -> np.ndarray:
    """Convert the cells of these lines and columns, which are given row by row."""
    try:
        cells[:HEAD_ROWS].cast(pa.float64(), safe=False)  # a cast that fails is slow, so try a few first
        values = cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        values = _stripped(cells)
        values = pc.if_else(pc.is_in(values, _MISSING), _NULL, values)
        if pc.any(pc.match_substring(values, ",")).as_py():
            if pc.any(pc.match_substring(values, ".")).as_py():  # then the comma of 1,234 may group thousands
                values = pc.replace_substring_regex(values, r"^\D?[1-9]\d{0,2},\d{3}$", "?")
            values = pc.replace_substring(values, ",", ".")
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            values = pc.if_else(pc.match_substring_regex(values, f"^({NUMBER.pattern})$"), values, "inf")
            values = pc.utf8_ltrim(pc.replace_substring(values, "−", "-"), "+").cast(pa.float64())
    numbers = np.array(values.to_numpy(zero_copy_only=False))
    if (bad := np.flatnonzero(np.isinf(numbers))).size:
        row, column = divmod(int(bad[0]), len(names))
        name = repr(names[column]) if isinstance(names[column], str) else names[column] + 1
        raise InputError(
            f"{path}, line {lines[row]}, column {name}: {str(cells[bad[0]]).strip()[:40]!r} is not a number. "
            "Correct it or leave it empty; use one decimal mark, and no units or thousands separators."
        )
    return numbers


def _stripped(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null(_EMPTY)


def _categories(column: pa.ChunkedArray) -> pd.Categorical:
    """Make a Python string of each distinct cell only."""
    coded = column.dictionary_encode().combine_chunks()
    texts = pa.concat_arrays(
        [_stripped(coded.dictionary), _MISSING[:1] if coded.null_count else _MISSING[:0]]
    ).dictionary_encode()
    places = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    codes, used = pd.factorize(texts.indices.to_numpy()[places.to_numpy()], size_hint=1024)
    return pd.Categorical.from_codes(codes, pd.Index(texts.dictionary.take(used).to_pylist(), object))


def _grid(rows: pa.Table) -> np.ndarray:
    cells = pa.chunked_array([part for c in rows.columns for part in c.cast(pa.string()).chunks], pa.string())
    return _stripped(cells).to_numpy().reshape(rows.shape[::-1]).T


def _are_rows(rows: pa.Table) -> np.ndarray:
    """Mark the rows that hold something, and are no comment."""
    kept = np.ones(len(rows), bool)
    first = _stripped(rows.column(0))
    for place in np.flatnonzero(pc.match_substring_regex(first, _REMARK).to_numpy()).tolist():
        kept[place] = any(map(is_number, _grid(rows.slice(place, 1))[0]))
    empty = np.flatnonzero(pc.binary_length(first).to_numpy() == 0)
    for column in rows.columns[1:]:
        if empty.size:
            empty = empty[pc.binary_length(_stripped(column.take(empty))).to_numpy() == 0]
    kept[empty] = False
    return kept


def _ends_with_sums(rows: pa.Table) -> bool:
    """A row of sums starts with "total", but so does a row about that word."""
    last = _grid(rows[-1:])[0]
    if (
        last[0].lower() != "total"
        or len(rows) < 2
        or len(last) < 2
        or not all(map(is_number, filter(None, last[1:])))
    ):
        return False
    grid = pd.DataFrame(_grid(rows), dtype=object).iloc[:, np.flatnonzero(last != "")]
    values = to_numbers(grid.where(grid.map(is_number), ""), "A row of sums")[:, 1:]
    return (grid[0] == last[0]).sum() == 1 and np.allclose(np.nansum(values[:-1], axis=0), values[-1], 1e-3)


def _with_warnings(sheet: Sheet) -> Sheet:
    for note in sheet.notes:
        warnings.warn(f"{sheet.path}: {note}.", TongueArrayWarning, stacklevel=3)
    return sheet
