"""Writing CSV that R reads, and that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.outputs import check_free, writing
from tonguearray.io.tables import FilePath

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. Text that already has
# apostrophes there gets one more, so that `unescape` gives back exactly what was written.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")


def write_csv(
    table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write a table, or its blocks of rows in turn, as UTF-8 CSV without the index.

    Numbers keep every digit, and NaN is an empty cell. Text that a spreadsheet would take for a formula gets
    a leading apostrophe. The file appears whole or not at all, and replaces another only on request.
    """
    path = Path(path)
    with (
        writing(path, overwrite=overwrite) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        for number, block in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            if number == 0:
                file.write(",".join(_text(str(name)) for name in block.columns) + "\n")
            rows = map(",".join, zip(*(_cells(column) for _, column in block.items()), strict=True))
            file.write("\n".join([*rows, ""]))
    return path


def write_tables(
    tables: Mapping[str, pd.DataFrame | Iterable[pd.DataFrame]], path: FilePath, *, overwrite: bool = False
) -> list[Path]:
    """Write named tables with `write_csv`, or none of them if one is in the way.

    If ``path`` is ``NAME.csv``, the first goes there and the others to ``NAME-TABLE.csv``. If it has no
    suffix, or is a folder, each goes to ``TABLE.csv`` in it.
    """
    path = Path(path)
    if path.is_dir() or not path.suffix:
        paths = [path / f"{name}.csv" for name in tables]
    elif path.suffix.lower() == ".csv":
        paths = [path, *(path.with_stem(f"{path.stem}-{name}") for name in list(tables)[1:])]
    else:
        raise InputError(f"{path}: tables are written as CSV. Name a .csv file, or a folder.")
    for each in paths:
        check_free(each, overwrite=overwrite)
    return [
        write_csv(table, each, overwrite=overwrite)
        for table, each in zip(tables.values(), paths, strict=True)
    ]


def unescape(cell: str) -> str:
    """A cell of `write_csv` as the text that it was."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _cells(column: pd.Series) -> list[str]:
    """Each distinct value is formatted once, since most columns of a long table repeat."""
    codes, values = pd.factorize(column)
    if column.dtype == np.float32:
        cells = np.asarray(values, np.float32).astype(str).tolist()
    elif column.dtype.kind in "fiu":
        cells = [*map(str, values.tolist())]
    else:
        cells = [
            str(value) if isinstance(value, int | float | np.number) else _text(str(value))
            for value in values
        ]
    return np.array([*cells, ""], object)[codes].tolist()


def _text(text: str) -> str:
    text = "'" + text if _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
