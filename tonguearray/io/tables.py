"""Tables as people save them: text, workbooks and Parquet. This finds their headers, numbers and text."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tonguearray.errors import InputError, TongueArrayWarning
from tonguearray.io.file_names import FilePath, composed
from tonguearray.io.table_files import CODED, MISSING, NUMBER, POOL, WORKBOOKS, Rows, read_rows, read_typed
from tonguearray.io.table_files import HEAD_ROWS as HEAD_ROWS
from tonguearray.io.table_files import read_text as read_text

TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", *WORKBOOKS)

_EMPTY, _NULL, _MISSING = pa.scalar(""), pa.scalar(None, pa.string()), pa.array(MISSING)
_NO_ROW = r"^\s*(#\s|sep=|[-=_]{3,}\s*$|```|$)"  # the first cell of a line that may be no row
_TELLING = 16  # cells that show a row to be of numbers, and such rows that show there is no header below
_LONG = 100_000  # rows, from which it pays to hand freed memory back
_MANY = 5000  # different cells, which no column of words or point names has
_NO_PLAIN_NUMBER = re.compile(rf"\0(?:0\d|\d{{16,}}\0|(?!(?:{NUMBER.pattern})\0|$))")


class Sheet:
    """A table of which only the start has been read, so that a reader can say what it needs of the rest.

    ``head`` has the first rows as stripped text. A name that is changed there stays changed. Empty rows,
    comments and a last row of sums are left out, and short rows are padded. The separator of text is a tab,
    semicolon, bar, comma or run of spaces.
    """

    def __init__(self, path: FilePath) -> None:
        self.path, self.notes = Path(path), list[str]()
        self._start = _filled(read_rows(self.path, start_only=True))
        if not len(self._start.lines):
            raise InputError(f"{path} is empty. Export it again.")
        self.head = _grid(self._start.cells[:HEAD_ROWS])
        self.head[0] = self._start.header or self.head[0]
        self._wordy: list[int] = []
        for place, row in enumerate(self.head):
            start = [cell for cell in row[:_TELLING] if cell]
            if 2 * sum(map(is_value, start)) <= len(start):
                self._wordy.append(place)
            elif place + 1 - len(self._wordy) == _TELLING:
                break

    def find(self, test: Callable[[list[str]], object]) -> int | None:
        """Return the position of the first row of words whose lower-case cells pass the test."""
        return next((place for place in self._wordy if test([*map(column_name, self.head[place])])), None)

    def names(self, header: int) -> list[str]:
        """Return the lower-case names in the row at this position, with ``""`` for a column that has none."""
        names, rows = [*map(column_name, self.head[header])], self.head[header + 1 :]
        if len(rows) and all(names[:-1]) and not names[-1] and all(rows[:, -1]):
            shift = len(set(rows[:, 0])) == len(rows) and all(map(str.isdecimal, rows[:, 0]))
            names = np.roll(names, int(shift)).tolist()  # R's row names have no header
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{self.path} has two columns named {repeated[0]!r}. Rename or delete one.")
        return names

    def cells(self) -> pd.DataFrame:
        """Read every row as stripped text, under the columns' places. The index is the line number."""
        rows = self._body(read_rows(self.path))
        grid, named = _grid(rows.cells), np.nonzero(self.head != _grid(self._start.cells[:HEAD_ROWS]))
        grid[named] = self.head[named]  # names that were changed, or that Parquet keeps apart
        return pd.DataFrame(grid, rows.lines, dtype=object, copy=False)

    def table(
        self,
        header: int,
        numbers: Collection[str] = (),
        ignored: Collection[str] = (),
        repeating: Collection[str] = (),
    ) -> pd.DataFrame:
        """Read the rows below the header: ``numbers`` as floats, and the rest as categories of text.

        A column among ``repeating`` is left out if most of its cells differ, as it would take long to read.
        """
        names, start = self.names(header), self.head[header + 1 :].T
        pairs = list(zip(names, start, strict=True))
        single = {name for name, own in pairs if name in repeating and len(set(own)) == len(own)}
        floats = [
            name in numbers
            or ((not name or name in ignored) and is_number("".join(own[:1])))
            or (name in single and are_numbers(own) and not "".join(own).isdecimal())
            for name, own in pairs
        ]
        types = [pa.float64() if floating else CODED for floating in floats]
        decimal = "," if "," in "".join(start[floats].flat) else "."
        rows = read_typed(self.path, self._start, self._start.lines[header], types, decimal)
        # Only rows that do not fit those types are read as text, which mends them or names their line.
        cells, lines, *_ = self._body(rows) if rows else self._body(read_rows(self.path), header + 1)
        named = max(place for place, name in enumerate(names) if name) + 1
        if (spilt := (_grid(cells.select(range(named, cells.num_columns))) != "").any(axis=1)).any():
            raise InputError(
                f"{self.path}, line {lines[spilt][0]}: more cells than the header has names. "
                "Name every column, and put quotes around text that holds the separator."
            )
        left, columns = dict(zip(names, cells.columns, strict=False)), dict[str, Any]()
        del rows, cells  # so that each column's memory is free once it is converted
        for name in [name for name in left if name and name not in ignored]:
            if name in numbers:
                columns[name] = _floats(left.pop(name), lines, [name], self.path)
            elif name not in single or _distinct(left[name]) <= max(len(lines) / 2, _MANY):
                columns[name] = _categories(left.pop(name))
        if len(lines) > _LONG:  # the columns' many small blocks leave holes, which no array could reuse
            left.clear()
            POOL.release_unused()
        return pd.DataFrame(columns, lines, copy=False)

    def _body(self, rows: Rows, first: int = 0) -> Rows:
        rows = _filled(rows)
        sums = _ends_with_sums(rows.cells)
        self.notes = rows.notes + ["the last row holds sums, and is left out"] * sums
        kept = slice(first, len(rows.lines) - sums)
        return rows._replace(cells=rows.cells[kept], lines=rows.lines[kept])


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
    sheet = Sheet(path)
    head = [{column_name(cell) for cell in row} - {""} for row in sheet.head]
    half = max(map(len, head)) / 2  # a title fills few of the columns
    wanted = {*required, *one_of}
    header = max(range(len(head)), key=lambda row: (len(head[row] & wanted), len(head[row]) > half))
    typed_names = [cell for cell in sheet.head[header] if cell]
    if absent := [name for name in required if name not in head[header]]:
        found = ", ".join(typed_names[:12])
        raise InputError(f"{path} has no column {absent[0]!r}; its header is: {found}. Add or rename one.")
    table = sheet.table(header).astype(object)
    table.attrs["typed"] = {column_name(cell): cell for cell in typed_names}
    for note in sheet.notes:
        warnings.warn(f"{path}: {note}.", TongueArrayWarning, stacklevel=2)
    return table


@lru_cache(maxsize=4096)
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


def is_value(cell: str) -> bool:
    """Return whether a cell can stand among numbers."""
    return cell in MISSING or NUMBER.fullmatch(cell) is not None


def to_numbers(cells: pd.Series | pd.DataFrame, path: FilePath) -> np.ndarray:
    """Convert cells to float64 of the same shape. Empty, ``*`` and ``NA`` give NaN.

    Decimal commas are understood. Any other text is refused, with its line.
    """
    names = [cells.name] if isinstance(cells, pd.Series) else list(cells.columns)
    flat = pa.array(cells.to_numpy(dtype=object).ravel(), pa.string(), memory_pool=POOL)
    return _floats(pa.chunked_array(flat), cells.index, names, path).reshape(cells.shape)


def typed(cells: pd.Series, path: FilePath) -> np.ndarray:
    """Return a column as numbers if it holds nothing else, and otherwise as text."""
    return to_numbers(cells, path) if are_numbers(cells.unique()) else cells.to_numpy(object)


def _floats(cells: pa.ChunkedArray, lines: pd.Index, names: list, path: FilePath) -> np.ndarray:
    """Convert the cells of these lines and columns, which are given row by row."""
    try:
        cells[:HEAD_ROWS].cast(pa.float64(), safe=False)  # a cast that fails is slow, so try a few first
        values = pc.cast(cells, pa.float64(), safe=False, memory_pool=POOL)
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
    numbers = np.concatenate([[], *(part.to_numpy(zero_copy_only=False) for part in values.chunks)])
    if (bad := np.flatnonzero(np.isinf(numbers))).size:
        row, column = divmod(int(bad[0]), len(names))
        name = repr(names[column]) if isinstance(names[column], str) else names[column] + 1
        raise InputError(
            f"{path}, line {lines[row]}, column {name}: {str(cells[bad[0]]).strip()[:40]!r} is not a number. "
            "Correct it or leave it empty; use one decimal mark, and no units or thousands separators."
        )
    return numbers


def _stripped(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(_EMPTY), memory_pool=POOL)


def _distinct(column: pa.ChunkedArray) -> int:
    floating = pa.types.is_floating(column.type)  # then sorting is far quicker than hashing
    return int(np.sum(np.diff(np.sort(column)) > 0)) if floating else len(column.unique())


def _categories(column: pa.ChunkedArray) -> pd.Categorical:
    """Make a Python string of each distinct cell only. A category may be of a row that was left out."""
    if not len(column):
        return pd.Categorical([], pd.Index([], object))
    if column.type != CODED:
        column = pa.chunked_array([column.combine_chunks().dictionary_encode(null_encoding="encode")])
    parts = column.chunks
    texts = _stripped(pa.concat_arrays([part.dictionary for part in parts], POOL))
    texts = pc.dictionary_encode(texts, memory_pool=POOL)
    codes = texts.indices.to_numpy().astype(np.min_scalar_type(-1 - len(texts.dictionary)))
    starts = accumulate((len(part.dictionary) for part in parts), initial=0)
    own = [codes[at:].take(part.indices.to_numpy()) for at, part in zip(starts, parts, strict=False)]
    names = pd.Index(texts.dictionary.to_numpy(zero_copy_only=False), object)
    return pd.Categorical.from_codes(np.concatenate(own), names, validate=False)


def _grid(rows: pa.Table) -> np.ndarray:
    cells = pa.chunked_array([part for c in rows.columns for part in c.cast(pa.string()).chunks], pa.string())
    return _stripped(cells).to_numpy().reshape(rows.shape[::-1]).T


def _filled(rows: Rows) -> Rows:
    """Keep the rows that hold something, and are no comment."""
    first = rows.cells.column(0)
    if first.type == CODED and not rows.header:  # only a long table's distinct cells need a look
        texts = pa.chunked_array([part.dictionary for part in first.chunks], pa.string())
        if not pc.any(pc.match_substring_regex(texts, _NO_ROW)).as_py():
            return rows
    first = first.cast(pa.string()) if first.type == CODED else first
    marks = pc.match_substring_regex(first, _NO_ROW) if first.type == pa.string() else first.is_null()
    marks = marks.fill_null(True).to_numpy()
    left_out = np.flatnonzero(marks)[bool(rows.header) :]
    remarks = left_out[_stripped(first.take(left_out)).to_numpy() != ""] if left_out.size else left_out
    left_out = np.setdiff1d(left_out, remarks)
    for column in rows.cells.columns[1:]:
        if left_out.size:
            left_out = left_out[pc.binary_length(_stripped(column.take(left_out))).to_numpy() == 0]
    remarks = [place for place in remarks if not any(map(is_number, _grid(rows.cells.slice(place, 1))[0]))]
    if not (left_out.size or remarks):
        return rows
    kept = np.delete(np.arange(len(marks)), [*left_out, *remarks])
    return rows._replace(cells=rows.cells.take(kept), lines=rows.lines[kept])


def _ends_with_sums(rows: pa.Table) -> bool:
    """A row of sums starts with "total", but so does a row about that word."""
    if len(rows) < 2 or rows.num_columns < 2 or str(rows.column(0)[-1]).strip().lower() != "total":
        return False
    if not all(map(is_number, filter(None, (last := _grid(rows[-1:])[0])[1:]))):
        return False
    grid = pd.DataFrame(_grid(rows), dtype=object).iloc[:, np.flatnonzero(last != "")]
    values = to_numbers(grid.where(grid.map(is_number), ""), "A row of sums")[:, 1:]
    return list(grid[0]).count(last[0]) == 1 and np.allclose(np.nansum(values[:-1], axis=0), values[-1], 1e-3)
