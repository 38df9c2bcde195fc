"""Turn text files, workbooks and Parquet files into one form: an Arrow table with no header."""

import gzip
import re
from codecs import BOM_UTF8, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tonguearray.errors import InputError
from tonguearray.io.file_names import quietly, readable

WORKBOOKS = (".xlsx", ".xlsm")
MAX_BYTES = 250_000_000
MAX_CELLS = 100_000_000
MAX_COLUMNS = 100_000
HEAD_ROWS = 50  # the header, and enough rows to tell the separator, lie within these
NUMBER = re.compile(r"[-+−]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?|[nN][aA][nN])")
MISSING = ("", "*", "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "None", "-1.#IND", "1.#QNAN")
CODED = pa.dictionary(pa.int32(), pa.string())  # text that repeats down a table is held once
POOL = pa.system_memory_pool()  # Arrow's own keeps what it frees, and NumPy could not reuse that

_XML_BYTES = 8  # that a workbook takes for each byte of the same table as text
_START_BYTES, _BLOCK_BYTES = 2**15, 2**20


class Rows(NamedTuple):
    """A file's rows, with the line of each and what the user should know. Absent cells are null."""

    cells: pa.Table
    lines: pd.Index
    notes: list[str]
    header: list[str] | None = None  # Parquet keeps it apart, and the first row stands for it
    dialect: dict[str, Any] | None = None  # of text with a separator that Arrow knows


def read_rows(path: Path, *, start_only: bool = False) -> Rows:
    """Read a file's rows, or only enough of them to find its header."""
    check_file(path)
    suffix = path.suffix.lower()
    with readable(
        path, TypeError, LookupError, SyntaxError, BadZipFile, remedy="save it again, with no password"
    ):
        if suffix not in (*WORKBOOKS, ".parquet"):
            return _delimited(path, start_only)
        return (_workbook if suffix in WORKBOOKS else _parquet)(path, HEAD_ROWS if start_only else None)


def check_file(path: str | Path) -> None:
    """Refuse a path that is no file, or is too large to be read whole."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file. Check the name and the folder.")
    _check_size(path, size=Path(path).stat().st_size)


def read_text(path: Any, *, start_only: bool = False) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, gzipped or not, with plain line ends."""
    return _utf8(Path(path), start_only).decode()


def _blocks(path: Path, size: int) -> Iterator[bytes]:
    """Yield a file's bytes in blocks of whole lines. Arrow's own reader would hold far more at a time."""
    check_file(path)
    with readable(path), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while data := file.read(size):
            data += b"".join(map(file.readline, [MAX_BYTES // HEAD_ROWS] * HEAD_ROWS))
            data += file.read(data.startswith(BOM_UTF16_LE))  # the second half of its line end
            _check_size(path, size=file.tell())
            yield data


def _utf8(path: Path, start_only: bool) -> bytes:
    content = next(_blocks(path, _START_BYTES), b"") if start_only else b"".join(_blocks(path, _BLOCK_BYTES))
    with readable(path):
        try:
            content.decode()  # UTF-8 stays as it is, since ftfy would take longer than the parser
        except UnicodeDecodeError:
            import ftfy

            content = ftfy.guess_bytes(content)[0].encode()
    if b"\0" in content:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text, such as CSV, or as .xlsx.")
    content = content.removeprefix(BOM_UTF8)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _check_size(path: object, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if size > MAX_BYTES or rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        raise InputError(
            f"{path} holds over {MAX_BYTES // 10**6} MB, {MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. "
            "Split it into several files."
        )


def read_typed(path: Path, start: Rows, line: int, types: list[pa.DataType], decimal: str) -> Rows | None:
    """Stream the rows below a line into these types. Return None unless each row fits them as it stands."""
    if start.dialect is None:
        return None
    try:
        blocks = zip(_blocks(path, _BLOCK_BYTES), chain([line], repeat(0)), strict=False)
        cells = pa.concat_tables([_parse(data, start.dialect, types, skip, decimal) for data, skip in blocks])
        coded = [part for column in cells.columns if column.type == CODED for part in column.chunks]
        text = b"".join(part.dictionary.buffers()[2] for part in coded).decode()
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return None
    if any(mark in text for mark in '"\r\n\0'):  # only the whole text shows whether its quotes pair up
        return None
    _check_size(path, rows=len(cells), columns=len(types))
    return Rows(cells, pd.RangeIndex(line + 1, line + 1 + len(cells)), [])


def _parse(
    data: bytes, dialect: Any, types: list[pa.DataType], skip: int = 0, decimal: str = "."
) -> pa.Table:
    """Parse rows of one width, after skipping some lines."""
    named = {str(place): kind for place, kind in enumerate(types)}
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, skip_rows=skip, column_names=[*named]),
        csv.ParseOptions(ignore_empty_lines=False, **dialect),
        csv.ConvertOptions(column_types=named, null_values=MISSING, decimal_point=decimal, check_utf8=False),
        POOL,
    )


def _delimited(path: Path, start_only: bool) -> Rows:
    """Parse every cell as text. Arrow takes rows of one width at a time."""
    data = _utf8(path, start_only) or b"\n"
    separator = _separator(head := _head(data))
    if separator == " ":
        data = b"\n".join(b" ".join(line.partition(b"# ")[0].split()) for line in data.split(b"\n")) or b"\n"
        head = _head(data)
    elif b' "' in data:
        data = re.sub(f'([{separator}]) +(?="[^"])'.encode(), rb"\1", data)
    count = data.count(b"\n") + 1
    # AAA writes a prompt's quotes as they are, even a lone one. So quotes count only if all of them pair up.
    paired = f'^((?:"(?:[^"]|"")*" *|[^"{separator}\\n][^{separator}\\n]*|)([{separator}\\n]|$))*$'
    quoted = b'"' in data and pc.match_substring_regex(pa.array([data]), paired)[0].as_py()
    dialect = {"delimiter": separator, "quote_char": quoted and '"', "newlines_in_values": quoted}
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        others[row.actual_columns][row.number] = row.text
        return "skip"

    def parse(data: bytes, width: int) -> pa.Table:
        _check_size(path, rows=count, columns=width)
        return _parse(data, dialect | {"invalid_row_handler": set_aside}, [pa.string()] * width)

    rows = parse(data, 1 + mode(re.sub('"[^"]*"', "", line).count(separator) for line in head))
    if others:
        odd = np.array([line for own in others.values() for line in own]) - 1
        order = np.argsort(np.r_[np.delete(np.arange(len(rows) + len(odd)), odd), odd])
        pieces = [parse("\n".join([*own.values(), ""]).encode(), width) for width, own in others.items()]
        rows = pa.concat_tables([rows, *pieces], promote_options="default").take(order)
    return Rows(rows, pd.RangeIndex(1, 1 + len(rows)), [], dialect=None if separator == " " else dialect)


def _head(data: bytes) -> list[str]:
    lines = (match[0].decode() for match in re.finditer(b".+", data))
    return [*islice(filter(str.strip, lines), HEAD_ROWS)] or [""]


def _separator(head: list[str]) -> str:
    """Choose the separator that sets most numbers free, and then the one that splits most lines."""
    head = head[:4] + head[4:][-12:]  # the start may be the header, and the end is surely data
    lines = [re.sub(r'"[^"]*[^"\d.,+-][^"]*"', "text", line[:300]).replace('"', "") for line in head]
    numeric = [len(line.split()) > 1 and all(map(NUMBER.fullmatch, line.split())) for line in lines]
    spaced = sum(bool(re.search(r"[\t;|,]", line)) for line in lines) <= len(lines) / 2

    def merit(separator: str) -> tuple[int, float]:
        pairs = zip(lines, numeric, strict=True)
        if separator == " ":  # spaces are also found inside text, and would close up empty cells
            rows = [line.split() for line, plain in pairs if plain or spaced]
        else:
            rows = [line.split(separator) for line, plain in pairs if not plain or separator != ","]
        rows = [row for row in rows if len(row) > 1]
        numbers = sum(map(bool, map(NUMBER.fullmatch, map(str.strip, chain(*rows)))))
        return numbers, min(len(rows), 0.5) if separator == " " else len(rows)

    return max("\t" + "".join(filter("".join(lines).__contains__, ";| ,")), key=merit)


def _parquet(path: Path, count: int | None) -> Rows:
    """Numbers stay numbers, and other values become text."""
    from pyarrow.parquet import ParquetFile, read_schema

    def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_floating(column.type):
            column = column.cast(pa.float64())
        elif column.type == CODED:
            column = column.cast(pa.string()) if column.null_count else column
        elif not (pa.types.is_integer(column.type) or column.type == pa.string()):
            coded = column.combine_chunks().dictionary_encode()
            texts = pa.array([*map(_text, coded.dictionary.to_pylist())], pa.string())
            column = pa.chunked_array([texts.take(coded.indices)])
        return pa.chunked_array([pa.nulls(1, column.type), *column.chunks])

    with ParquetFile(path, read_dictionary=read_schema(path).names) as file:
        _check_size(path, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        start = islice(file.iter_batches(HEAD_ROWS), 1)
        table = pa.Table.from_batches(start, file.schema_arrow) if count else file.read(use_threads=False)
    cells = pa.table({str(place): plain(column) for place, column in enumerate(table.columns)})
    return Rows(cells, pd.RangeIndex(1, len(cells) + 1), [], table.column_names)


def _workbook(path: Path, count: int | None) -> Rows:
    """Read the first sheet that holds a table, and below it those that have the same header."""
    from openpyxl.reader.excel import ExcelReader

    with path.open("rb") as file, quietly():  # about styles
        book = ExcelReader(file, read_only=True, data_only=True)
        _check_size(path, size=sum(member.file_size for member in book.archive.infolist()) // _XML_BYTES)
        if any(member.compress_size > path.stat().st_size for member in book.archive.infolist()):
            raise BadZipFile("a part of it is larger than the whole")
        book.read()
        tops = {sheet.title: _fullest_row(sheet, path) for sheet in book.wb.worksheets}
        visible = [name for name, top in tops.items() if top[1] and book.wb[name].sheet_state == "visible"]
        if not visible:
            raise InputError(f"{path} is empty. Export it again.")
        first = next((name for name in visible if _filled(tops[name][1]) > 1), visible[0])
        top, header = tops[first]
        headed = not any(map(NUMBER.fullmatch, header))
        alike = [name for name in visible if name == first or (headed and tops[name][1] == header)]
        members = {sheet.name: relation.target for sheet, relation in book.parser.find_sheets()}
        rows: dict[Any, list[str]] = {top: ["sheet", *header]}
        for name in alike:
            own = _sheet(book.wb[name], count, path)
            if count is None:
                _fill_merged(own, book.archive.open(members[name]), f"{path}, sheet {name!r}")
            below = {f"{line} of sheet {name!r}": [name, *own[line]] for line in own if line > tops[name][0]}
            rows = rows | below if len(alike) > 1 else own
    notes = [f"the sheets {', '.join(alike)} are one table, with a column 'sheet'"] if len(alike) > 1 else []
    if others := [name for name, top in tops.items() if top[1] and name not in alike]:
        notes.append(f"the sheet {first!r} is read, and these are left out: {', '.join(others)}")
    width = max(map(len, rows.values()))
    _check_size(path, rows=len(rows), columns=width)
    columns = {str(i): [row[i] if i < len(row) else "" for row in rows.values()] for i in range(width)}
    return Rows(pa.table(columns), pd.Index(list(rows)), notes)


def _sheet(sheet: Any, count: int | None, path: Path) -> dict[int, list[str]]:
    """Return the first ``count`` rows that hold something, by their numbers."""
    sheet.reset_dimensions()  # some programs state a wrong size
    rows: dict[int, list[str]] = {}
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        _check_size(path, rows=line, columns=len(values) or 1)
        cells = [*map(_text, values)]
        while cells and not cells[-1]:  # a formatted sheet may reach to column XFD
            cells.pop()
        if cells and rows.setdefault(line, cells) and len(rows) == count:
            break
    return rows


def _fullest_row(sheet: Any, path: Path) -> tuple[int, list[str]]:
    """Return the number and cells of the row that is a sheet's header, if it has one."""
    return max(_sheet(sheet, HEAD_ROWS, path).items(), key=lambda row: _filled(row[1]), default=(0, []))


def _fill_merged(rows: dict[int, list[str]], xml: Any, where: str) -> None:
    """Fill merged cells down their rows, and refuse formulas with no value. openpyxl streams neither."""
    from openpyxl.utils import range_boundaries

    for _, node in iterparse(xml):
        tag = node.tag.rpartition("}")[2]
        if node.find("{*}f") is not None and not node.findtext("{*}v") and node.get("t") != "str":
            raise InputError(
                f"{where}, cell {node.get('r')}: its formula has no saved value. Open the workbook in a "
                "spreadsheet program, and save it."
            )
        if tag == "mergeCell":
            column, top, _, bottom = range_boundaries(node.attrib["ref"])
            for cell in rows.get(top, [])[column - 1 : column]:
                for row in filter(None, map(rows.get, range(top + 1, min(bottom, next(reversed(rows))) + 1))):
                    row += [""] * (column - len(row))
                    row[column - 1] = cell
        if tag == "row":
            node.clear()


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _text(value: object) -> str:
    return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
