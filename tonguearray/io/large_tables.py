"""Read a table of many rows column by column, without making a Python object of each cell."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tonguearray.io import tables
from tonguearray.io.file_names import composed

_BLOCK_BYTES = 2**19, 2**21  # between these, a sixteenth of the file, as each call costs time
_POOL = pa.system_memory_pool()  # Arrow's own keeps what it frees, and NumPy could not reuse that


@dataclass(frozen=True)
class Text:
    """A column of text: its distinct ``values`` in order of appearance, and each row's place among them."""

    codes: np.ndarray
    values: pa.Array

    def code(self, value: str) -> int:
        """Return the code of a value, or -1 if no row has it."""
        return int(pc.index(self.values, value).as_py())

    def cells(self, codes: np.ndarray | None = None) -> np.ndarray:
        """Return the text of these codes, or of every row, as an array of objects."""
        places, used = pd.factorize(self.codes if codes is None else codes)
        return self.values.take(used).to_numpy(zero_copy_only=False)[places]


@dataclass(frozen=True)
class Columns:
    """A table's columns under their lower-case names, and each row's line in the file."""

    numbers: dict[str, np.ndarray]
    text: dict[str, Text]
    lines: pd.Index
    unique: list[str] = field(default_factory=list)  # columns left out, as their numbers seldom repeat

    def take(self, rows: np.ndarray) -> "Columns":
        """Return these rows alone."""
        return Columns(
            {name: column[rows] for name, column in self.numbers.items()},
            {name: Text(column.codes[rows], column.values) for name, column in self.text.items()},
            self.lines[rows],
            self.unique,
        )


def read_columns(
    path: Path,
    head: tables.Head,
    header: int,
    numbers: Collection[str],
    ignored: Collection[str] = (),
    *,
    unless_unique: Collection[str] = (),
) -> Columns:
    """Read the rows below the header, which is at that position in ``head``.

    The columns in ``numbers`` are read as `tables.to_numbers` does, and the others as stripped text in one
    Unicode form. Arrow parses regular files. Any other, or one with a bad cell, is read line by line.
    A column in ``unless_unique`` may be left out if it is numbers that differ from row to row, which as text
    would take most of the time and memory.
    """
    names = tables.header_names(head.cells, header, path)
    try:
        if head.separator:
            rows = head.cells.iloc[header + 1 :].to_numpy().T
            varied = [
                n
                for n, cells in zip(names, rows, strict=True)
                if n and n in unless_unique and _is_varied(cells)
            ]
            return _without_unique(_parse(path, head, header, names, [*numbers, *varied], ignored), varied)
    except (ValueError, OSError, EOFError, zlib.error):
        pass  # the slower reader mends it, or names the line
    table = tables.named_rows(tables.read_cells(path).iloc[header + 1 :], names, path)
    return Columns(
        dict(zip(numbers, tables.to_numbers(table[list(numbers)], path).T, strict=True)),
        {
            name: _text(pa.array(table[name].to_numpy(object), pa.string()))
            for name in table
            if name not in numbers and name not in ignored
        },
        table.index,
    )


def _parse(
    path: Path,
    head: tables.Head,
    header: int,
    names: list[str],
    numbers: Collection[str],
    ignored: Collection[str],
) -> Columns:
    """Parse with Arrow, and raise ValueError wherever `tables.read_cells` might read something else."""
    last = max(place for place, name in enumerate(names) if name)
    types = {str(place): pa.null() for place in range(last + 1, len(names))}  # these must be empty
    for place, name in enumerate(names):
        if name and name not in ignored:
            types[str(place)] = pa.float64() if name in numbers else pa.dictionary(pa.int32(), pa.string())
    sample = head.cells.iloc[header + 1 :, [names.index(name) for name in numbers]].to_numpy()
    start = int(head.cells.index[header])
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=2**24, column_names=[*map(str, range(len(names)))]
        ),
        pyarrow.csv.ParseOptions(delimiter=head.separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            check_utf8=False,
            include_columns=list(types),
            null_values=tables.MISSING,
            decimal_point="," if any("," in cell for cell in sample.flat) else ".",
        ),
    )
    # Numbers grow in place. Pieces that were joined at the end would leave as much memory again in holes.
    floats = {name: bytearray() for name in numbers}
    pieces: dict[str, list[Text]] = {name: [] for name in names if name not in ("", *numbers, *ignored)}
    count = 0
    for block in _blocks(path, head.encoding, start):
        rows = pyarrow.csv.read_csv(pa.BufferReader(block), *options, memory_pool=_POOL)
        if (count := count + len(rows)) * len(names) > tables.MAX_CELLS:
            raise ValueError("too many cells")
        for name, column in zip([names[int(place)] for place in types], rows.columns, strict=True):
            for chunk in column.chunks:
                if name in floats:
                    floats[name] += np.asarray(chunk).data
                elif name:
                    pieces[name].append(_narrow(chunk.indices.to_numpy(), chunk.dictionary))
    columns = Columns(
        {name: np.frombuffer(column) for name, column in floats.items()},
        {name: _joined(pieces.pop(name)) for name in list(pieces)},
        pd.RangeIndex(start + 1, start + 1 + count),
    )
    _check_regular(columns, names[0])
    return _without_empty_rows(columns)


def _blocks(path: Path, encoding: str, skipped: int) -> Iterator[bytes]:
    """Yield whole lines as UTF-8, a few thousand at a time. Arrow's own reader would hold far more."""
    packed, size = path.suffix.lower() == ".gz", 0
    count = int(np.clip(path.stat().st_size // 16, *_BLOCK_BYTES))
    # Latin-1 passes UTF-8 through as it is, far more quickly than decoding it. `_text` then checks it.
    encoding, wanted = ("latin-1", "latin-1") if encoding.startswith("utf-8") else (encoding, "utf-8")
    with gzip.open(path, "rt", encoding=encoding) if packed else path.open(encoding=encoding) as file:
        for _ in range(skipped):
            file.readline()
        while text := file.read(count) + file.readline(count):
            if (size := size + len(text)) > tables.MAX_BYTES or len(text) == 2 * count:
                raise ValueError("too large")
            yield text.encode(wanted)


def _is_varied(cells: np.ndarray) -> bool:
    """Return whether the first cells of a long column are all different numbers."""
    filled = set(cells).difference(tables.MISSING)
    return len(filled) > 1.5 * tables.HEAD_ROWS and tables.are_numbers(filled)


def _without_unique(columns: Columns, varied: list[str]) -> Columns:
    for name in varied:
        numbers = columns.numbers.pop(name)
        if np.count_nonzero(np.diff(np.sort(numbers)) > 0) > len(numbers) / 2:
            columns.unique.append(name)
        else:
            columns.text[name] = _text(pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null(""))
    return columns


def _narrow(codes: np.ndarray, values: pa.Array) -> Text:
    return Text(codes.astype(np.min_scalar_type(-len(values) - 1)), values)


def _joined(pieces: list[Text]) -> Text:
    whole = _text(pa.concat_arrays([piece.values for piece in pieces], _POOL))
    own = np.split(whole.codes, np.cumsum([len(piece.values) for piece in pieces]))
    return Text(np.concatenate([*map(np.take, own, (piece.codes for piece in pieces))]), whole.values)


def _text(cells: pa.Array) -> Text:
    """Make a column of these cells, stripped and in one Unicode form."""
    raw = pc.dictionary_encode(cells, memory_pool=_POOL)
    raw.dictionary.validate(full=True)
    values = pc.utf8_trim_whitespace(raw.dictionary, memory_pool=_POOL)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        values = pa.array([*map(composed, values.to_pylist())])
    codes = raw.indices.to_numpy()
    if not values.equals(raw.dictionary):
        distinct = pc.dictionary_encode(values, memory_pool=_POOL)
        codes, values = distinct.indices.to_numpy()[codes], distinct.dictionary
    return _narrow(codes, values)


def _check_regular(columns: Columns, first: str) -> None:
    """Look for infinite numbers, odd quoting, remarks and a last row of sums."""
    odd = any(np.isinf(column).any() for column in columns.numbers.values())
    for name, column in columns.text.items():
        pattern = r'^"|[\r\n\x00]' + f"|^({tables.REMARK.pattern})" * (name == first)
        odd |= pc.any(pc.match_substring_regex(column.values, pattern), min_count=0).as_py()
        if name == first:
            totals = pc.match_substring_regex(column.values, "^total$", ignore_case=True)
            odd |= totals.to_numpy(zero_copy_only=False)[column.codes].sum() == 1
    if odd:
        raise ValueError("not a regular table")


def _without_empty_rows(columns: Columns) -> Columns:
    empty = np.ones(len(columns.lines), bool)
    for text in columns.text.values():
        empty &= text.codes == text.code("")
    for column in columns.numbers.values():
        empty &= np.isnan(column)
    return columns.take(~empty) if empty.any() else columns
