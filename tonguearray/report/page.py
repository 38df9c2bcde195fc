"""One HTML page for a dataset, which needs no other file and no network."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray import __version__
from tonguearray.errors import InputError
from tonguearray.io.outputs import writing
from tonguearray.report.sections import SECTIONS, Section
from tonguearray.report.viewers import outline_key
from tonguearray.schema import validate
from tonguearray.store.describing import printable

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1000, 24, 80
# Text stays text, so the browser sets it, in any script. The salt makes the same store give the same page.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "tonguearray"}
_COUNTED = ("subject", "frame", "point", "mode", "muscle", "event")


def figures(dataset: xr.Dataset) -> dict[str, Figure]:
    """All the figures of a dataset's report, under their headings."""
    dataset = validate(dataset)
    return {each.title: each.figure() for each in SECTIONS[dataset.attrs["kind"]](dataset) if each.figure}


def write_page(
    dataset: xr.Dataset, path: str | os.PathLike[str], *, title: str | None = None, overwrite: bool = False
) -> Path:
    """Write the report of a dataset of any kind, or of any selection of one.

    Parameters
    ----------
    path
        The ``.html`` file. It holds whatever the dataset shows of its subjects, their names included.
    title
        By default the file's name.
    overwrite
        Replace an earlier file, once the new one is whole.
    """
    path, dataset = Path(path), validate(dataset)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is one HTML page. Name a file that ends in .html.")
    with writing(path, overwrite=overwrite) as partial:
        partial.write_text(_page(dataset, title or path.stem), encoding="utf-8")
    return path


def _page(dataset: xr.Dataset, title: str) -> str:
    kind = dataset.attrs["kind"]
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        sections = [_rendered(section) for section in SECTIONS[kind](dataset)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tonguearray.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=printable(title),
        kind=kind,
        sizes=_sizes(dataset),
        sections=sections,
        key=[(colour, _cell(name)) for colour, name in outline_key(dataset)],
        facts=list(islice(_facts(dataset.attrs), MOST_ROWS)),
        version=__version__,
    )


def _rendered(section: Section) -> dict[str, Any]:
    return {
        "title": section.title,
        "note": section.note,
        "viewer": section.viewer() if section.viewer else None,
        "figure": _svg(section.figure()) if section.figure else None,
        "table": _table(section.table()) if section.table else None,
    }


def _svg(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    return base64.b64encode(file.getvalue()).decode()


def _table(table: pd.DataFrame) -> dict[str, Any]:
    shown = table.iloc[:MOST_ROWS, :MOST_COLUMNS]
    return {
        "columns": [_cell(name) for name in shown.columns],
        "rows": [[_cell(value) for value in row] for row in shown.itertuples(index=False)],
        "more": len(table) - len(shown),
    }


def _cell(value: Any, most: int = MOST_CHARACTERS) -> str:
    number = isinstance(value, float | np.floating)
    if value is pd.NA or (number and pd.isna(value)):
        return ""
    if number:
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return printable(text if len(text) <= most else text[:most] + "…")


def _sizes(dataset: xr.Dataset) -> list[str]:
    counts = {dim: dataset.sizes[dim] for dim in _COUNTED if dim in dataset.dims}
    sizes = [f"{count:,} {dim}{'s' * (count != 1)}" for dim, count in counts.items()]
    if "reference_image" in dataset:
        sizes.append(" × ".join(str(dataset.sizes[axis]) for axis in "xyz") + " voxels (x, y, z)")
    if "landmarks" in dataset:
        sizes.append("landmarks " + ", ".join(map(str, dataset["landmarks"].values)))
    return sizes


def _facts(attrs: dict[str, Any], start: str = "") -> Iterator[tuple[str, str]]:
    """Settings and provenance, those of later steps after the step's name."""
    for name, value in attrs.items():
        if isinstance(value, dict):
            yield from _facts(value, start if name == "settings" else f"{start}{name}: ")
        elif name != "kind" and value is not None and (text := _cell(value, 600)):
            yield _cell(f"{start}{name}").replace("_", " "), text
