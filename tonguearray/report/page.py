"""One HTML page for a dataset, which needs no other file and no network."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from importlib.resources import files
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
from tonguearray.annotations.playback import own_traces
from tonguearray.blocks import lengths
from tonguearray.errors import InputError
from tonguearray.outputs import writing
from tonguearray.report.pages import WITH_SPEAKERS, Section, sections_of
from tonguearray.report.viewer.packing import Blob
from tonguearray.schema import validate
from tonguearray.store.describing import printable

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1000, 100, 240
# Text stays text, so the browser sets it, in any script. The salt makes the same store give the same page.
_SAVING = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "tonguearray",
    "axes.titley": 1.0,  # or every drawing measures the ticks again, to keep titles clear of them
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}
_COUNTED = ("subject", "speaker", "frame", "token", "step", "point", "mode", "muscle", "event")
_SECONDS = "z.4f"  # a time keeps its milliseconds, however late it is
_SAID_ELSEWHERE = ("kind", "summary", "rests_on", "held_out_error")
_IN_WORDS = {"paper_error": "error as the paper counts it, with landmarks as 0 (mm)"}
_SCRIPTS = "tools unpack figures tables layers slices modes shapes sound timeline viewer"


def figures(dataset: xr.Dataset) -> dict[str, Figure]:
    """Draw all the figures of a dataset's report.

    Parameters
    ----------
    dataset
        Of any kind, or any selection of one.

    Returns
    -------
    dict
        Each matplotlib figure under its heading.

    Examples
    --------
    >>> list(ta.report.figures(ta.phantom.contour_cohort(1, frames=20)))
    ['Traces']
    """
    return {each.title: each.figure() for each in sections_of(validate(dataset)) if each.figure}


def write_page(
    dataset: xr.Dataset,
    path: str | os.PathLike[str],
    *,
    cine: xr.Dataset | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a dataset's report as one HTML page, which works offline.

    Parameters
    ----------
    dataset
        Of any kind, or any selection of one.
    path
        The ``.html`` file. It holds what the dataset has of its subjects: names, images and sound.
    cine
        For an atlas or a comparison, the speakers' own movies, which the page shows aligned to the atlas.
        It must be the cine that the result was made from. Without it, the page has no speaker's images.
    title
        By default the file's name.
    overwrite
        Replace an earlier file, once the new one is whole.

    Returns
    -------
    Path
        The page.

    Examples
    --------
    >>> contours = ta.phantom.contour_cohort(1, frames=20)
    >>> ta.report.write_page(contours, "contours.html").name
    'contours.html'
    """
    path, checked = Path(path), validate(dataset)
    cine = cine if isinstance(cine, xr.Dataset) else None  # False means none too
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is one HTML page. Name a file that ends in .html.")
    with writing(path, overwrite=overwrite) as partial:
        partial.write_text(_page(checked, cine, title or path.stem), encoding="utf-8")
    return path


def _page(dataset: xr.Dataset, cine: xr.Dataset | None, title: str) -> str:
    with matplotlib.style.context(["default", _SAVING]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        sections = [_rendered(section) for section in sections_of(dataset, cine)]
    blobs: dict[Blob, int] = {}
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.policies["json.dumps_kwargs"] = {
        "default": lambda blob: {"blob": blobs.setdefault(blob, len(blobs))},
        "separators": (",", ":"),
        "allow_nan": False,
    }
    return templates.from_string(_template("page.html")).render(
        title=printable(title),
        kind=dataset.attrs["kind"],
        sizes=_sizes(dataset),
        sections=sections,
        personal=_personal(sections),
        facts=list(islice(_facts(dataset.attrs), MOST_ROWS)),
        version=__version__,
        blobs=blobs,
        style=_template("page.css"),
        script="\n".join(_template(f"{name}.js") for name in _SCRIPTS.split()),
    )


def _template(name: str) -> str:
    return (files("tonguearray.report") / "templates" / name).read_text("utf-8")


def _rendered(section: Section) -> dict[str, Any]:
    return vars(section) | {
        "viewer": section.viewer() if section.viewer else None,
        "figure": _figure(section.figure()) if section.figure else None,
        "table": _table(section.table()) if section.table else None,
    }


def _personal(sections: list[dict[str, Any]]) -> str:
    """Name what the page holds by which a person might be recognised."""
    clips = [clip for section in sections if section["viewer"] for clip in section["viewer"]["clips"]]
    held = {
        "images": any(section["personal"] for section in sections),
        "voices": any(recording["sound"] for clip in clips for recording in clip["recordings"]),
    }
    return " and ".join(name for name, there in held.items() if there)


def _figure(figure: Figure) -> dict[str, Any]:
    """Save a figure as SVG and PDF, and name those of its key's lines that a reader can pick out."""
    svg, pdf = io.StringIO(), io.BytesIO()
    if (engine := figure.get_layout_engine()) and figure.axes:  # or each saving would lay it out again
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(svg, format="svg", dpi=110, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    figure.savefig(pdf, format="pdf", dpi=110, metadata={"CreationDate": None})
    keys = [pair for key in figure.legends for pair in zip(key.legend_handles, key.get_texts(), strict=True)]
    return {
        "svg": "<svg" + svg.getvalue().split("<svg", 1)[1],
        "pdf": base64.b64encode(pdf.getvalue()).decode(),
        "lines": [
            [alpha, text.get_text()]
            for line, text in keys
            if line and 0.99 < (alpha := line.get_alpha() or 0) < 1
        ],
    }


def _table(table: pd.DataFrame) -> dict[str, Any]:
    shown = table.iloc[:MOST_ROWS, :MOST_COLUMNS]
    styles = [_SECONDS if str(name).endswith(" (s)") else "" for name in shown.columns]
    return {
        "columns": [_cell(name) for name in shown.columns],
        "rows": [
            [_cell(*each) for each in zip(row, styles, strict=True)] for row in shown.itertuples(index=False)
        ],
        "more": dict(zip(("rows", "columns"), np.subtract(table.shape, shown.shape), strict=True)),
    }


def _cell(value: Any, style: str = "", most: int = MOST_CHARACTERS) -> str:
    number = isinstance(value, float | np.floating)
    if value is pd.NA or (number and pd.isna(value)):
        return ""
    if number:
        return format(value, style or (".0f" if 1e3 <= abs(value) < 1e9 else "z#.3g")).rstrip(".")
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return printable(text if len(text) <= most else text[:most] + "…")


def _sizes(dataset: xr.Dataset) -> list[str]:
    counts = {dim: dataset.sizes[dim] for dim in _COUNTED if dim in dataset.dims}
    if "token" in counts:
        counts["token"] = int(dataset["start"].count())
    elif "extent" in dataset:
        counts["frame"] = lengths(dataset).sum()
    elif {"subject", "frame"} <= set(counts) and dataset.attrs["kind"] not in WITH_SPEAKERS:
        counts["frame"] = sum(own.sizes["frame"] for own in own_traces(dataset, range(counts["subject"])))
    sizes = [f"{count:,} {dim}{'' if count == 1 else 's'}" for dim, count in counts.items()]
    if "weight" in dataset and "reference_image" in dataset and dataset["weight"].sum() < 0.999:
        sizes[0] = f"{counts['subject']:,} of the {dataset.attrs['kind']}'s subjects"
    if "reference_image" in dataset:
        sizes.append(" × ".join(str(dataset.sizes[axis]) for axis in "xyz") + " voxels (x, y, z)")
    if "landmarks" in dataset:
        sizes.append("landmarks " + ", ".join(map(str, dataset["landmarks"].values)))
    return sizes


def _facts(attrs: dict[str, Any], start: str = "") -> Iterator[tuple[str, str]]:
    """Yield the settings and the provenance. Those of a later step follow that step's name."""
    for name, value in attrs.items():
        if isinstance(value, dict):
            yield from _facts(value, start if name == "settings" else f"{start}{name}: ")
        elif name not in _SAID_ELSEWHERE and value is not None and (text := _cell(value, most=600)):
            yield _cell(f"{start}{_IN_WORDS.get(name, name)}").replace("_", " "), text
