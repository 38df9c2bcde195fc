"""Write tables: as CSV that R reads and a spreadsheet opens safely, or as Parquet, which keeps text exact."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tonguearray.errors import TongueArrayWarning
from tonguearray.io.file_names import FilePath
from tonguearray.outputs import writing

# What a spreadsheet runs as a formula. It leaves alone a plain number, signs with nothing after them, and an
# @ that calls nothing, such as SAMPA's schwa.
_FORMULA = re.compile(
    r"\s*([=＝]\s*\S|[-+＋－](?![-+\s]*$|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$)|[@＠].*([\w']\s*\(|\|.*!))",
    re.DOTALL,
)


class GuardedTextWarning(TongueArrayWarning):
    """Some text in a CSV file got a leading apostrophe, since a spreadsheet would run it as a formula."""


def write_csv(
    table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write a table as UTF-8 CSV, without its index. The file appears whole or not at all.

    Numbers keep every digit, and NaN is an empty cell. Text that a spreadsheet would run as a formula, such
    as ``=1+1`` or ``+voice``, gets a leading apostrophe, and a `GuardedTextWarning` says so.

    Parameters
    ----------
    table
        A table, or its blocks of rows in turn.
    path
        The file to write.
    overwrite
        Replace a file that is there.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> import pandas as pd
    >>> ta.io.write_csv(pd.DataFrame({"label": ["@"], "height": [1.5]}), "vowels.csv").read_text()
    'label,height\\n@,1.5\\n'
    """
    with writing(Path(path), overwrite=overwrite) as scratch:
        warn_of_guards(save_csv(table, scratch))
    return Path(path)


def save_csv(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> set[str]:
    """Write CSV straight to ``path``, and return the texts that were guarded."""
    guarded: set[str] = set()
    with path.open("wb") as file:
        for number, block in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            if number == 0:
                file.write(",".join(_text(str(name), guarded) for name in block.columns).encode() + b"\n")
            if block.size:
                cells = (_cells(column, guarded) for _, column in block.items())
                rows = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
                file.write("\n".join([*rows.to_pylist(), ""]).encode())
    return guarded


def save_parquet(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> None:
    """Write Parquet straight to ``path``, a block of rows at a time."""
    from pyarrow.parquet import ParquetWriter

    blocks = map(_arrow, [table] if isinstance(table, pd.DataFrame) else table)
    first = next(blocks)
    with path.open("wb") as file, ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(block)


def warn_of_guards(guarded: set[str]) -> None:
    """Say which texts got an apostrophe, if any did."""
    if guarded:
        some = ", ".join(repr(text[:40]) for text in sorted(guarded)[:5])
        more = f" and {len(guarded) - 5:,} more" * (len(guarded) > 5)
        warnings.warn(
            f"A spreadsheet would run {some}{more} as a formula, so in CSV such text is guarded by a leading "
            "apostrophe. For exact text, export with --format parquet.",
            GuardedTextWarning,
            stacklevel=3,
        )


def unescape(cell: str) -> str:
    """Return a cell of `write_csv` as the text that it was."""
    return cell[1:] if _is_guarded(cell) else cell


def _is_guarded(text: str) -> bool:
    return text.startswith("'") and _FORMULA.match(text.lstrip("'")) is not None


def _arrow(block: pd.DataFrame) -> pa.Table:
    """Convert a block. Text is typed as such, so that a block with no rows has the same types as the rest."""
    columns = {
        str(name): pa.array(column, pa.string() if column.dtype.kind == "O" else None, from_pandas=True)
        for name, column in block.items()
    }
    return pa.table(columns)


def _cells(column: pd.Series, guarded: set[str]) -> Any:
    """Format a column. Each distinct value is formatted once, since most columns of a long table repeat."""
    codes, values = pd.factorize(column)
    if column.dtype.kind in "fiu" and column.dtype != np.float16:
        cells = pa.array(np.asarray(values)).cast(pa.string())
    else:
        numbers = int | float | np.number
        texts = [str(value) if isinstance(value, numbers) else _text(str(value), guarded) for value in values]
        cells = pa.array(texts, pa.string())
    return cells.take(pa.array(codes, mask=codes < 0))


def _text(text: str, guarded: set[str]) -> str:
    if _FORMULA.match(text) or _is_guarded(text):
        guarded.add(text)
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
