"""Text tables as people save them. Every text format is read through this module."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from tonguearray.errors import InputError

FilePath = str | PathLike[str]

MAX_BYTES = 250_000_000
MAX_CELLS = 100_000_000
HEAD_ROWS = 50  # the header, and enough rows to tell the separator, lie within these

_MISSING = dict.fromkeys(["", "*", "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "None"], "nan")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|nan", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?!\d)")
_REMARK = re.compile(r"#\s|sep=|[-=_]{3,}$")


def check_file(path: FilePath) -> None:
    """Refuse a path that is no file, or is too large to be read whole."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file. Check the name and the folder.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Split it into several files.")


def read_text(path: FilePath) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    check_file(path)
    encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
    matches = charset_normalizer.from_path(Path(path), cp_isolation=encodings, threshold=np.inf)
    # Valid UTF-8 is UTF-8, however odd its IPA looks to the library.
    match = min(matches, key=lambda m: ("\0" in str(m), "utf_8" not in m.could_be_from_charset), default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text, such as CSV.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def read_cells(path: FilePath) -> pd.DataFrame:
    """Every row that holds something, as stripped text. The index is the line number; short rows are padded.

    The separator is a tab, semicolon, bar, comma or run of spaces. Comment lines are left out.
    """
    text = read_text(path)
    separator = _separator(text)
    try:
        cells, widths, lines = _split(text, separator, csv.QUOTE_MINIMAL)
    except csv.Error:  # AAA writes the quotes of a prompt as they are, even a lone one
        try:
            cells, widths, lines = _split(text, separator, csv.QUOTE_NONE)
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}). Save it as CSV.") from error
    if lines and cells[-widths[-1]].lower() == "total":
        del cells[-widths.pop() :], lines[-1]
    if not lines:
        raise InputError(f"{path} is empty. Export it again.")
    if len(lines) * max(widths) > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Split it into several files.")
    grid = np.full((len(lines), max(widths)), "", object)
    grid[np.arange(max(widths)) < np.array(widths)[:, None]] = cells
    return pd.DataFrame(grid, index=np.array(lines), dtype=object, copy=False)


def read_table(path: FilePath, *, required: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with a header.

    Parameters
    ----------
    path
        A text file. Title rows above the header, empty rows and empty columns are left out.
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
    """The rows below the one at position ``header``, under its names. Nameless columns are left out."""
    names = pd.Index([column_name(cell) for cell in cells.iloc[header]])
    rows, named = cells.iloc[header + 1 :], names != ""
    if len(rows) and named[:-1].all() and not named[-1] and (rows.iloc[:, -1] != "").all():
        shift = int(rows.iloc[:, 0].is_unique and all(map(str.isdecimal, rows.iloc[:, 0])))
        names, named = pd.Index(np.roll(names, shift)), np.roll(named, shift)  # R's row names have no header
    if (repeated := names[names.duplicated() & named]).size:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename or delete one.")
    if (spilt := (rows.to_numpy()[:, np.flatnonzero(named)[-1] + 1 :] != "").any(axis=1)).any():
        raise InputError(
            f"{path}, line {rows.index[spilt][0]}: more cells than the header has names. "
            "Name every column, and put quotes around text that holds the separator."
        )
    return rows.loc[:, named].set_axis(names[named], axis=1)


def column_name(cell: str) -> str:
    """A header cell in lower case, with single spaces."""
    return " ".join(cell.lower().split())


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers means "not measured"."""
    return cell in _MISSING


def to_numbers(cells: pd.Series | pd.DataFrame, path: FilePath) -> np.ndarray:
    """Cells of `read_table` or `read_cells` as float64 of the same shape. Empty, ``*`` and ``NA`` give NaN.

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


def _split(text: str, separator: str, quoting: int) -> tuple[list[str], list[int], list[int]]:
    """All cells in one list, which is far lighter than a list a row; each row's width; and its line."""
    source: Iterable[str] = io.StringIO(text)
    if separator == " ":
        source = (line.replace("\t", " ").strip().partition("# ")[0] + "\n" for line in source)
    reader = csv.reader(source, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    cells, widths, lines = [], [], []
    shared: dict[str, str] = {}  # a long table repeats most of its text from row to row: hold that once
    for row in reader:
        row = [*map(str.strip, row)]
        if len(row) < 32:
            shared = shared if len(shared) < 4096 else {}
            row = [*map(shared.setdefault, row, row)]
        if any(row) and not (_REMARK.match(row[0]) and not any(map(is_number, row))):
            cells += row
            widths.append(len(row))
            lines.append(reader.line_num)
    return cells, widths, lines


def _separator(text: str) -> str:
    """The separator that sets most numbers free, and then the one that splits most lines."""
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
