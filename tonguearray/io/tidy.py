"""Long, tidy CSV for R and for spreadsheets."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.io.tables import FilePath

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. Text that already has
# apostrophes there gets one more, so that `unescape` gives back exactly what was written.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")
_ROWS_A_BLOCK = 200_000


def write_csv(
    table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write a table, or its blocks of rows in turn, as UTF-8 CSV without the index.

    Numbers keep every digit, and NaN is an empty cell. Text that a spreadsheet would take for a formula gets
    a leading apostrophe. The file appears whole or not at all, and replaces another only on request.
    """
    path = Path(path)
    check_free(path, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            for number, block in enumerate([table] if isinstance(table, pd.DataFrame) else table):
                if number == 0:
                    file.write(",".join(_text(str(name)) for name in block.columns) + "\n")
                rows = map(",".join, zip(*(_cells(column) for _, column in block.items()), strict=True))
                file.write("\n".join([*rows, ""]))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def check_free(path: Path, *, overwrite: bool) -> None:
    """Refuse to write where something already is, unless it is a file and ``overwrite`` is set."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write, such as {path / 'table.csv'}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")


def unescape(cell: str) -> str:
    """A cell of `write_csv` as the text that it was."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def long_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Contours or fleshpoints with a row a point, which `read_contours` or `read_ema` reads back.

    The columns are ``subject``, ``frame``, all that is known of them, ``point``, ``x``, ``y`` (and ``z``) in mm,
    and any ``sd_x``, ``sd_y``, ``confidence``, ``radius`` and ``angle``. Missing points are rows of NaN.
    """
    return pd.concat(long_blocks(dataset), ignore_index=True)


def long_blocks(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """`long_table` in blocks of rows, so that a store of any size can be written."""
    main = "contour" if "contour" in dataset else "position"
    dataset = dataset.drop_dims("palate_point", errors="ignore").drop_vars("origin", errors="ignore")
    step = max(_ROWS_A_BLOCK // dataset.sizes["point"], 1)
    for subject in range(dataset.sizes["subject"]):
        for start in range(0, dataset.sizes["frame"], step):
            block = dataset.isel(subject=[subject], frame=slice(start, start + step)).compute()
            real = block[main].notnull().any(["point", "space"])  # the rest is padding, unless it has a name
            real |= block["recording"] != "" if "recording" in block.coords else False
            yield _rows(block.isel(frame=real.values.ravel()), main, ("subject", "frame", "point"))


def palate_table(dataset: xr.Dataset) -> pd.DataFrame:
    """The palates with a row a point: ``subject``, ``point``, ``x`` and ``y`` (and ``z``)."""
    palate = dataset["palate"].reset_coords(drop=True).rename(palate_point="point").to_dataset().compute()
    return _rows(palate, "palate", ("subject", "point")).dropna(subset="x")


def _rows(dataset: xr.Dataset, main: str, dims: tuple[str, ...]) -> pd.DataFrame:
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    columns: dict[str, xr.Variable] = {}
    described = [
        name for name, variable in dataset.variables.items() if not {"point", "space"} & set(variable.dims)
    ]
    for name in dict.fromkeys([*dims[:-1], *described, "point", main, *dataset.data_vars]):
        variable = dataset[name].variable
        if "space" in variable.dims:
            for place, axis in enumerate(dataset["space"].values):
                columns[axis if name == main else f"{name}_{axis}"] = variable.isel(space=place)
        else:
            columns[str(name)] = variable
    return pd.DataFrame(
        {name: v.set_dims(sizes).values.ravel() for name, v in columns.items() if set(v.dims) <= set(dims)}
    )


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
