"""Text tables as people save them, plain or gzipped, and spreadsheets. Every text format is read here."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.spreadsheets import SHEET_SUFFIXES, sheet_rows

FilePath = str | PathLike[str]

TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", *SHEET_SUFFIXES)
MAX_BYTES = 250_000_000
MAX_CELLS = 100_000_000
HEAD_ROWS = 50  # the header, and enough rows to tell the separator, lie within these

MISSING = ("", "*", "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "None")
REMARK = re.compile(r"#\s|sep=|[-=_]{3,}$|```")  # how a line that is no row starts

_HEAD_BYTES = 2**16
_MISSING = dict.fromkeys(MISSING, "nan")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|nan", re.IGNORECASE)
_NO_PLAIN_NUMBER = re.compile(rf"\0(?:0\d|\d{{16,}}\0|(?!(?:{_NUMBER.pattern})\0|$))", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?!\d)")


class Head(NamedTuple):
    """The first rows of a table, and how its file is written. A spreadsheet has no separator or encoding."""

    cells: pd.DataFrame
    separator: str = ""
    encoding: str = ""


def check_file(path: FilePath) -> None:
    """Refuse a path that is no file, or is too large to be read whole."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file. Check the name and the folder.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Split it into several files.")


def read_text(path: FilePath) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    return _decoded(_content(path), path)[0]


def read_cells(path: FilePath) -> pd.DataFrame:
    """Read every row that holds something, as stripped text. The index is the line number.

    The separator is a tab, semicolon, bar, comma or run of spaces. Short rows are padded. Comment lines and a
    last row of sums are left out. Of a workbook, the first sheet that holds something is read.
    """
    if Path(path).suffix.lower() in SHEET_SUFFIXES:
        check_file(path)
        return _without_sums(_grid(sheet_rows(Path(path)), path))
    text = read_text(path)
    return _without_sums(_split(text, _separator(text), path))


def read_head(path: FilePath) -> Head:
    """Read the first rows as `read_cells` does, which is enough to find the header and tell the format."""
    if Path(path).suffix.lower() in SHEET_SUFFIXES:
        check_file(path)
        return Head(_grid(sheet_rows(Path(path)), path, 2 * HEAD_ROWS))
    text, encoding = first_lines(path)
    separator = _separator(text)
    return Head(_split(text, separator, path, 2 * HEAD_ROWS), separator, encoding)


def first_lines(path: FilePath, size: int = _HEAD_BYTES) -> tuple[str, str]:
    """Return the start of a text file, and the name of its encoding."""
    content = _content(path, size)
    if cut := len(content) == size:
        while content[-1:] >= b"\x80":  # stop between characters, in any encoding
            content = content[:-2]
    text, encoding = _decoded(content, path)
    return (cut and text.rpartition("\n")[0]) or text, encoding


def read_table(path: FilePath, *, required: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with a header.

    Parameters
    ----------
    path
        A text file, gzipped or not, or an ``.xlsx`` or ``.parquet`` file. Title rows above the header,
        empty rows and empty columns are left out.
    required
        Lower-case names of columns that must be there. They tell the header from a title.

    Returns
    -------
    DataFrame
        Stripped text, ``""`` where empty, under lower-case headers. The index is the line number.
    """
    cells = read_cells(path)
    head = [{column_name(cell) for cell in row} - {""} for row in cells.to_numpy()[:HEAD_ROWS]]
    half = max(map(len, head)) / 2  # a title fills few of the columns
    header = max(range(len(head)), key=lambda row: (len(head[row] & set(required)), len(head[row]) > half))
    if absent := [name for name in required if name not in head[header]]:
        found = ", ".join(cell for cell in cells.iloc[header, :12] if cell)
        raise InputError(f"{path} has no column {absent[0]!r}; its header is: {found}. Add or rename one.")
    return under_header(cells, header, path)


def under_header(cells: pd.DataFrame, header: int, path: FilePath) -> pd.DataFrame:
    """Return the rows below the one at position ``header``, under its names, without nameless columns."""
    return named_rows(cells.iloc[header + 1 :], header_names(cells, header, path), path)


def header_names(cells: pd.DataFrame, header: int, path: FilePath) -> list[str]:
    """Return each column's name in lower case, or ``""`` if it has none."""
    names, rows = [column_name(cell) for cell in cells.iloc[header]], cells.iloc[header + 1 :]
    if len(rows) and all(names[:-1]) and not names[-1] and (rows.iloc[:, -1] != "").all():
        shift = int(rows.iloc[:, 0].is_unique and all(map(str.isdecimal, rows.iloc[:, 0])))
        names = np.roll(names, shift).tolist()  # R's row names have no header
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename or delete one.")
    return names


def named_rows(rows: pd.DataFrame, names: list[str], path: FilePath) -> pd.DataFrame:
    """Put rows of `read_cells` under these names, and refuse a row that has cells beyond the last name."""
    named = [place for place, name in enumerate(names) if name]
    if (spilt := (rows.to_numpy()[:, named[-1] + 1 :] != "").any(axis=1)).any():
        raise InputError(
            f"{path}, line {rows.index[spilt][0]}: more cells than the header has names. "
            "Name every column, and put quotes around text that holds the separator."
        )
    return rows.iloc[:, named].set_axis([names[place] for place in named], axis=1)


def column_name(cell: str) -> str:
    """Return a header cell in lower case and one Unicode form, with single spaces."""
    return " ".join(composed(cell).lower().split())


def per_second(name: str) -> int:
    """Return 1000 for a column of times whose name ends in ms, and 1 for any other."""
    return 1000 if re.search(r"[ _.(\[](ms|msec|milliseconds)[)\]]?$", name) else 1


def is_number(cell: str) -> bool:
    """Return whether a cell holds a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(cell) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    """Return whether all cells hold numbers. Codes such as ``007``, or of over 15 digits, are none."""
    text = "\0".join(cells)
    return _NO_PLAIN_NUMBER.search(f"\0{text}\0") is None


def is_missing(cell: str) -> bool:
    """Return whether a cell among numbers means "not measured"."""
    return cell in _MISSING


def to_numbers(cells: pd.Series | pd.DataFrame, path: FilePath) -> np.ndarray:
    """Convert cells to float64 of the same shape. Empty, ``*`` and ``NA`` give NaN.

    Decimal commas are understood. Any other text is refused, with its line.
    """
    flat = cells.to_numpy(dtype=object).ravel().tolist()
    try:
        values = _floats(flat)
    except ValueError:
        text = "\0".join(flat).replace("−", "-")
        if "." in text:  # then the comma of 1,234 may group thousands
            text = _THOUSANDS.sub("?", text)
        plain = text.replace(",", ".").split("\0")
        try:
            values = _floats(plain)
        except ValueError:
            values = np.array([0 if is_missing(cell) or is_number(cell) else np.inf for cell in plain])
    if (bad := np.flatnonzero(np.isinf(values))).size:
        row, column = divmod(bad[0], len(flat) // len(cells))
        name = cells.name if isinstance(cells, pd.Series) else cells.columns[column]
        raise InputError(
            f"{path}, line {cells.index[row]}, column {repr(name) if isinstance(name, str) else name + 1}: "
            f"{flat[bad[0]][:40]!r} is not a number. Correct it or leave it empty; use one decimal mark, "
            "and no units or thousands separators."
        )
    return values.reshape(cells.shape)


def _floats(cells: list[str]) -> np.ndarray:
    return np.fromiter(map(float, map(_MISSING.get, cells, cells)), float, len(cells))  # type: ignore[arg-type]


def _content(path: FilePath, count: int | None = None) -> bytes:
    """Return a file's bytes, or the first ``count`` of them, unpacked if it is gzipped."""
    check_file(path)
    packed = Path(path).suffix.lower() == ".gz"
    try:
        with gzip.open(path) if packed else Path(path).open("rb") as file:
            content = file.read(count or (MAX_BYTES + 1 if packed else -1))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy it again.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_BYTES // 10**6} MB. Split it into several files.")
    return content


def _decoded(content: bytes, path: FilePath) -> tuple[str, str]:
    """Return the text and the name of its encoding."""
    import ftfy  # slow to import, and many commands read no text

    try:
        text, encoding = ftfy.guess_bytes(content)
    except UnicodeError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text, such as CSV, or as .xlsx.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), encoding


def _split(text: str, separator: str, path: FilePath, count: int | None = None) -> pd.DataFrame:
    try:
        return _grid(_text_rows(text, separator, csv.QUOTE_MINIMAL), path, count)
    except csv.Error:  # AAA writes the quotes of a prompt as they are, even a lone one
        try:
            return _grid(_text_rows(text, separator, csv.QUOTE_NONE), path, count)
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}). Save it as CSV.") from error


def _text_rows(text: str, separator: str, quoting: int) -> Iterator[tuple[int, list[str]]]:
    source: Iterable[str] = io.StringIO(text)
    if separator == " ":
        source = (line.replace("\t", " ").strip().partition("# ")[0] + "\n" for line in source)
    reader = csv.reader(source, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    return ((reader.line_num, row) for row in reader)


def _grid(rows: Iterable[tuple[int, list[str]]], path: FilePath, count: int | None = None) -> pd.DataFrame:
    """Lay out the first ``count`` rows that hold something, each given with its line number."""
    cells: list[str] = []  # one list for all is far lighter than a list for each row
    widths, lines, widest = [], [], 0
    shared: dict[str, str] = {}  # a long table repeats most of its text from row to row: hold that once
    for line, row in rows:
        row = [*map(str.strip, row)]
        if len(row) < 32:
            shared = shared if len(shared) < 4096 else {}
            row = [*map(shared.setdefault, row, row)]
        if any(row) and not (REMARK.match(row[0]) and not any(map(is_number, row))):
            cells += row
            widths.append(len(row))
            lines.append(line)
            if len(lines) * (widest := max(widest, len(row))) > MAX_CELLS:
                raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Split it into several files.")
            if len(lines) == count:
                break
    if not lines:
        raise InputError(f"{path} is empty. Export it again.")
    grid = np.full((len(lines), widest), "", object)
    grid[np.arange(widest) < np.array(widths)[:, None]] = cells
    return pd.DataFrame(grid, index=np.array(lines), dtype=object, copy=False)


def _without_sums(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out a last row of sums. It starts with "total", but so does a row about that word."""
    grid = cells.to_numpy()
    above, last = grid[:-1], grid[-1]
    filled = np.flatnonzero(last != "")[1:]
    if last[0].lower() != "total" or last[0] in above[:, 0] or not all(map(is_number, last[filled])):
        return cells

    def total(column: Iterable[str]) -> float:
        return sum(float(cell.replace(",", ".").replace("−", "-")) for cell in column if is_number(cell))

    if len(above) and len(filled) + 1 < (above[-HEAD_ROWS:] != "").sum(axis=1).min() / 2:
        return cells.iloc[:-1]
    sums = all(np.isclose(total(above[:, i]), total([last[i]]), rtol=1e-3) for i in filled)
    return cells.iloc[:-1] if sums and len(above) and len(last) > 1 else cells


def _separator(text: str) -> str:
    """Choose the separator that sets most numbers free, and then the one that splits most lines."""
    head = islice(filter(str.strip, io.StringIO(text[:1_000_000])), HEAD_ROWS)
    lines = [re.sub(r'"[^"]*[^"\d.,+-][^"]*"', "text", line[:2000]).replace('"', "") for line in head]

    numeric = [len(line.split()) > 1 and all(map(is_number, line.split())) for line in lines]
    spaced = sum(bool(re.search(r"[\t;|,]", line)) for line in lines) <= len(lines) / 2

    def merit(separator: str) -> tuple[int, float]:
        if separator == " ":  # spaces are also found inside text, and would close up empty cells
            rows = [line.split() for line, plain in zip(lines, numeric, strict=True) if plain or spaced]
        else:
            rows = [
                line.split(separator)
                for line, plain in zip(lines, numeric, strict=True)
                if not plain or separator != ","
            ]
        rows = [row for row in rows if len(row) > 1]
        numbers = sum(is_number(cell.strip()) for row in rows for cell in row)
        return numbers, min(len(rows), 0.5) if separator == " " else len(rows)

    return max("\t;| ,", key=merit)
