"""What a store holds, in words. It reads small tables only."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.names import listed
from tonguearray.schema.atlas import RELIABLE
from tonguearray.store.manifest import ROOT, read_manifest
from tonguearray.store.reading import dataset_of
from tonguearray.store.sources import StoreLocation, Url, locate

_MOST_BYTES = 16 << 20
_MOST_ITEMS = 12
_MOST_CHARACTERS = 600
_FIRST_DIMENSIONS = ("subject", "frame", "z", "y", "x", "point", "space")


def summary(url: Url) -> str:
    """Describe a store of any kind, without reading its images.

    Parameters
    ----------
    url
        A folder, a ``.zip`` file, or an ``s3://`` or ``http(s)://`` address.

    Returns
    -------
    str
        What ``tonguearray info`` prints: the sizes, subjects and variables, and how the store was made.

    Examples
    --------
    >>> _ = ta.write_store(ta.phantom.contour_cohort(1, frames=5), "contours.zarr")
    >>> ta.store.summary("contours.zarr").splitlines()[0].split()
    ['kind', 'contours', '(format', '2)']
    """
    manifest = read_manifest(StoreLocation(locate(url)))
    dataset, stored = dataset_of(manifest), sum(entry.size for entry in manifest.files.values())
    tables = dataset.drop_vars([name for name, v in dataset.variables.items() if v.nbytes > _MOST_BYTES])
    dims = dict.fromkeys(dim for dim in (*_FIRST_DIMENSIONS, *dataset.dims) if dim in dataset.dims)
    facts = [
        ("kind", f"{dataset.attrs['kind']} (format {manifest.version})"),
        (
            "size",
            f"{in_bytes(stored)} in {len(manifest.files) + 1:,} files; {in_bytes(dataset.nbytes)} in memory",
        ),
        ("dimensions", ", ".join(f"{dim} {dataset.sizes[dim]:,}" for dim in dims)),
    ]
    attrs = [(key, _text(value)) for key, value in dataset.attrs.items() if key != "kind" and value != []]
    with manifest.source.blaming(ROOT):  # nothing has checked the shapes of its extra variables
        sections: list[list] = [
            [*facts, *_contents(tables)],
            _subjects(tables),
            [*_variables(dataset)],
            attrs,
        ]
    return "\n\n".join(_columns(rows) for rows in sections if rows)


def in_bytes(count: float) -> str:
    """Put a number of bytes as people say it, such as 1.2 MB."""
    power = min((len(str(int(count))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _contents(data: xr.Dataset) -> Iterator[tuple[str, str]]:
    for name in ("subject", "speaker", "level", "event", "method", "landmarks", "sensor"):
        if name in data and (name != "speaker" or "subject" not in data):
            yield name, _some(data[name].values.flat)
    if "point" in data and data.point.dtype.kind == "O":
        yield "sensors", _some(data.point.values.flat)
    if "token" in data and "start" in data:
        found = f", of which {data.found.values.sum():,} have a clear gesture" if "found" in data else ""
        yield "tokens", f"{np.isfinite(data.start.values).sum():,}{found}"
    if "overall_p" in data:
        yield "overall p", f"{data.overall_p.item():.3g}"
    if "exclusion" in data and "subject" in data:
        reasons = zip(data.subject.values, data.exclusion.values, strict=True)
        yield from (("left out", f"{name}, as it {why}") for name, why in reasons if why)
    for name in ("recording", "prompt", "label"):
        if name in data and (used := set(data[name].values.flat) - {""}):
            yield f"{name}s", _some(sorted(used))
    if "affine" in data and data.affine.shape == (4, 4):
        yield "voxel", f"{_spacing(data.affine.values, data)} mm (x, y, z)"
    if "explained_variance" in data and data.explained_variance.ndim == 2 and data.explained_variance.size:
        shares = np.nan_to_num(data.explained_variance.values)
        trust = np.nan_to_num(data.get("mode_reliability", np.ones(shares.shape)))
        means = zip(shares.mean(axis=0), trust.mean(axis=0) < RELIABLE, strict=True)
        each = _some(f"{share:.0%}{' (unreliable)' if doubtful else ''}" for share, doubtful in means)
        yield "modes explain", f"{each} (mean over frames)"
    if isinstance(error := data.attrs.get("held_out_error"), float):
        measure = "mean over predicted points" if "paper_error" in data.attrs else "landmarks included"
        measure = "from a hidden sensor to the contour" if "sensor" in data else measure
        yield "held-out error", f"{error:.3g} mm ({measure})"
    if "interval_tier" in data:
        counts = Counter(filter(None, data.interval_tier.values.flat))
        yield "tiers (intervals)", _some(f"{tier} ({count:,})" for tier, count in counts.items())
    if "audio_count" in data and "audio_rate" in data:
        samples, rates = data.audio_count.values, data.audio_rate.values
        seconds = np.sum(samples[rates > 0] / rates[rates > 0])
        yield "sound", f"{seconds:,.1f} s of the speakers' voices; recordings: {np.count_nonzero(samples):,}"


def _subjects(data: xr.Dataset) -> list[tuple[str, ...]]:
    """Make a row for each of the first subjects, with its grid if it has one, and its covariates."""
    if "subject" not in data.indexes:
        return []
    first = data.isel(subject=slice(_MOST_ITEMS))
    columns: dict[Any, Iterable[Any]] = {"subject": first.subject.values}
    if data.attrs["kind"] in ("cine", "tagged"):

        def kept(dim: str, size: int) -> str:  # a store may be a selection, and sizes refer to its labels
            return str(np.sum(data[dim].values < size))

        for title, name, show in (
            ("voxels (x, y, z)", "extent", lambda extent: " x ".join(map(kept, "xyz", extent[::-1]))),
            ("spacing (mm)", "affine", lambda affine: _spacing(affine, data)),
            ("frames", "length", lambda length: kept("frame", length)),
            ("frames/s", "time", _rate),
            ("traced", "has_mask", np.sum),
        ):
            if name in first:
                columns[title] = map(show, first[name].values)
    columns |= {name: each.values for name, each in sorted(first.coords.items()) if each.dims == ("subject",)}
    rows = [tuple(map(str, row)) for row in zip(*columns.values(), strict=True)]
    more = [(f"and {rest:,} more",)] if (rest := data.sizes["subject"] - len(rows)) else []
    return [tuple(columns), *rows, *more] if len(columns) > 1 else []


def _variables(data: xr.Dataset) -> Iterator[tuple[str, ...]]:
    yield "variable", "dimensions", "type", "units"
    for name, each in sorted(data.variables.items(), key=lambda item: (-item[1].nbytes, item[0])):
        if each.dims != (name,):
            dtype = "text" if each.dtype.kind == "O" else each.dtype.name
            yield str(name), ", ".join(map(str, each.dims)), dtype, str(each.attrs.get("units", ""))


def _spacing(affine: np.ndarray, data: xr.Dataset) -> str:
    """Put the voxel size along x, y and z into words, allowing for a store of every other voxel."""
    indices = [data.indexes.get(axis, ()) for axis in "xyz"]
    steps = [abs(index[1] - index[0]) if len(index) > 1 else 1 for index in indices]
    return " x ".join(f"{size:.3g}" for size in np.linalg.norm(affine[:3, :3], axis=0) * steps)


def _rate(time: np.ndarray) -> str:
    time = time[np.isfinite(time)]
    return f"{(time.size - 1) / np.ptp(time):.3g}" if time.size and np.ptp(time) else ""


def _some(items: Iterable[Any]) -> str:
    return listed([*items], _MOST_ITEMS)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items())
    return "; ".join(map(str, value)) if isinstance(value, list) else str(value)


def _columns(rows: list[Any]) -> str:
    cells = [
        [printable(cell if len(cell) < _MOST_CHARACTERS else cell[:_MOST_CHARACTERS] + "...") for cell in row]
        for row in rows
    ]
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(len(cells[0]))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    """Spell out control characters, so that a store's text cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
