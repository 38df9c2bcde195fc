"""What a store holds, in words. It reads small tables only."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tonguearray.schema.atlas import RELIABLE
from tonguearray.store.arrays import stored_array
from tonguearray.store.manifest import ROOT, Manifest, blaming, read_manifest, variable_name
from tonguearray.store.sources import StoreLocation, Url, locate

_MOST_BYTES = 16 << 20
_MOST_ITEMS = 12
_MOST_CHARACTERS = 600

Table = Callable[[str], Any]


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
    with blaming(manifest.source, ROOT):  # nothing has checked that its tables have their kind's shapes
        return _describe(manifest)


def _describe(manifest: Manifest) -> str:
    arrays = manifest.arrays
    sizes = {
        dim: n for layout, _ in arrays.values() for dim, n in zip(layout.dims, layout.shape, strict=True)
    }

    @cache
    def table(name: str) -> Any:
        array = stored_array(manifest, name) if name in arrays else None
        return array.read_all(_MOST_BYTES) if array and array.cost <= _MOST_BYTES else None

    stored = sum(entry.size for entry in manifest.files.values())
    values = sum(layout.nbytes for layout, _ in arrays.values())
    facts = [
        ("kind", f"{manifest.attrs.get('kind')} (format {manifest.version})"),
        ("size", f"{in_bytes(stored)} in {len(manifest.files) + 1:,} files; {in_bytes(values)} in memory"),
        ("dimensions", ", ".join(f"{dim} {sizes[dim]:,}" for dim in sorted(sizes, key=_dimension_order))),
        *_contents(manifest, table),
    ]
    attrs = [(key, _text(value)) for key, value in manifest.attrs.items() if key != "kind" and value != []]
    sections: list[list[Any]] = [facts, _subjects(manifest, table), list(_variables(manifest)), attrs]
    return "\n\n".join(_columns(rows) for rows in sections if rows)


def in_bytes(count: float) -> str:
    """Put a number of bytes as people say it, such as 1.2 MB."""
    power = min((len(str(int(count))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _contents(manifest: Manifest, table: Table) -> Iterator[tuple[str, str]]:
    for name in ("subject", "speaker", "level", "event", "method", "landmarks", "sensor"):
        if (labels := table(name)) is not None and (name != "speaker" or table("subject") is None):
            yield name, _some(labels.ravel())
    if (sensors := table("point")) is not None and sensors.dtype.kind == "O":
        yield "sensors", _some(sensors.ravel())
    if "token" in manifest.arrays and (starts := table("start")) is not None:
        found = (
            "" if (flags := table("found")) is None else f", of which {flags.sum():,} have a clear gesture"
        )
        yield "tokens", f"{np.isfinite(starts).sum():,}{found}"
    if (chance := table("overall_p")) is not None:
        yield "overall p", f"{chance.item():.3g}"
    if (reasons := table("exclusion")) is not None and (names := table("subject")) is not None:
        yield from (
            ("left out", f"{name}, as it {why}") for name, why in zip(names, reasons, strict=True) if why
        )
    for name in ("recording", "prompt", "label"):
        if (labels := table(name)) is not None and (used := set(labels.flat) - {""}):
            yield f"{name}s", _some(sorted(used))
    if (affine := table("affine")) is not None and affine.shape == (4, 4):
        yield "voxel", _spacing(affine, table) + " mm (x, y, z)"
    if (shares := table("explained_variance")) is not None and shares.ndim == 2 and shares.size:
        trust = np.ones(shares.shape) if (own := table("mode_reliability")) is None else np.nan_to_num(own)
        means = zip(np.nan_to_num(shares).mean(axis=0), trust.mean(axis=0) < RELIABLE, strict=True)
        listed = _some([f"{share:.0%}{' (unreliable)' * int(doubtful)}" for share, doubtful in means])
        yield "modes explain", f"{listed} (mean over frames)"
    if isinstance(error := manifest.attrs.get("held_out_error"), float):
        measure = "mean over predicted points" if "paper_error" in manifest.attrs else "landmarks included"
        measure = "from a hidden sensor to the contour" if "sensor" in manifest.arrays else measure
        yield "held-out error", f"{error:.3g} mm ({measure})"
    if (tiers := table("interval_tier")) is not None:
        counts = Counter(tiers[tiers != ""].tolist())
        yield "tiers (intervals)", _some([f"{tier} ({count:,})" for tier, count in counts.items()])
    if (samples := table("audio_count")) is not None and (rates := table("audio_rate")) is not None:
        seconds = np.sum(samples[rates > 0] / rates[rates > 0])
        yield "sound", f"{seconds:,.1f} s of the speakers' voices; recordings: {np.count_nonzero(samples):,}"


def _subjects(manifest: Manifest, table: Table) -> list[tuple[str, ...]]:
    """Make a row for each of the first subjects, with its grid if it has one, and its covariates."""
    names = table("subject")
    if names is None or names.ndim != 1:
        return []
    columns: dict[str, Iterable[Any]] = {"subject": names}
    if manifest.attrs.get("kind") in ("cine", "tagged"):

        def kept(dim: str, size: int) -> str:  # a store may be a selection, and sizes refer to its labels
            return str(size if table(dim) is None else np.sum(table(dim) < size))

        for title, name, show in (
            ("voxels (x, y, z)", "extent", lambda extent: " x ".join(map(kept, "xyz", extent[::-1]))),
            ("spacing (mm)", "affine", lambda affine: _spacing(affine, table)),
            ("frames", "length", lambda length: kept("frame", length)),
            ("frames/s", "time", _rate),
            ("traced", "has_mask", np.sum),
        ):
            if (values := table(name)) is not None:
                columns[title] = map(show, values)
    for name in sorted(set(manifest.coordinates) - {"subject"}):
        if name in manifest.arrays and manifest.arrays[name][0].dims == ("subject",):
            columns[name] = values if (values := table(name)) is not None else [""] * len(names)
    rows = [tuple(map(str, row[1:])) for row in zip(range(_MOST_ITEMS), *columns.values(), strict=False)]
    more = [(f"and {len(names) - len(rows):,} more",)] if len(names) > len(rows) else []
    return [tuple(columns), *rows, *more] if len(columns) > 1 else []


def _variables(manifest: Manifest) -> Iterator[tuple[str, ...]]:
    yield "variable", "dimensions", "type", "units"
    for folder, (layout, attrs) in sorted(manifest.arrays.items(), key=lambda item: -item[1][0].nbytes):
        if layout.dims != (name := variable_name(folder),):
            dtype = "text" if layout.dtype.kind == "O" else layout.dtype.name
            yield name, ", ".join(layout.dims), dtype, str(attrs.get("units", ""))


def _dimension_order(dim: str) -> int:
    first = ("subject", "frame", "z", "y", "x", "point", "space")
    return first.index(dim) if dim in first else len(first)


def _spacing(affine: np.ndarray, table: Table) -> str:
    """Put the voxel size along x, y and z into words, allowing for a store of every other voxel."""
    indices = [table(axis) for axis in "xyz"]
    steps = [abs(index[1] - index[0]) if np.size(index) > 1 else 1 for index in indices]
    return " x ".join(f"{size:.3g}" for size in np.linalg.norm(affine[:3, :3], axis=0) * steps)


def _rate(time: np.ndarray) -> str:
    time = time[np.isfinite(time)]
    return f"{(time.size - 1) / np.ptp(time):.3g}" if time.size and np.ptp(time) else ""


def _some(items: Any) -> str:
    more = f" and {len(items) - _MOST_ITEMS:,} more" if len(items) > _MOST_ITEMS else ""
    return ", ".join(map(str, items[:_MOST_ITEMS])) + more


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
