"""Read tongue contours from any of their formats, and bring them to mm, x forward, y up and tip first."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray import curves
from tonguearray.errors import InputError
from tonguearray.io.file_names import Paths, grouped
from tonguearray.io.options import Options, takes_options
from tonguearray.io.tables import TABLES, Sheet, is_missing, is_number, is_value
from tonguearray.io.traces import aaa, deeplabcut, long, matrices, named_points
from tonguearray.io.traces.base import OtherTable, Traces, check_size
from tonguearray.io.traces.columns import open_table, without_titles
from tonguearray.io.traces.gather import Gathered, assemble
from tonguearray.io.traces.palates import with_palates
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.slips import drop_impossible
from tonguearray.io.traces.sources import Sources, read_sources

_SUFFIXES = (*TABLES, ".con", ".dat", *matrices.SUFFIXES)
_HEADED: dict[Any, Any] = {
    deeplabcut.is_header: deeplabcut.read,
    long.is_header: long.read,
    aaa.is_grouped: aaa.read_grouped,
    aaa.is_named: aaa.read_named,
}
_SHORTEST_TONGUE, _LONGEST_TONGUE = 15.0, 200.0  # mm from end to end, with wide margins


@takes_options("contours")
def read_contours(paths: Paths, **options: Any) -> xr.Dataset:
    """Read tongue contours: AAA, DeepLabCut, EdgeTrak, SLURP, GetContours, long tables and matrices.

    Parameters
    ----------
    paths
        Files, folders, or a cohort table with the columns ``subject`` and ``file``.
    **options

    Returns
    -------
    xarray.Dataset
        ``contour(subject, frame, point, space)`` in mm, tip first, with x forward and y up. Frames are in the
        files' order, and the files' other columns are coordinates. ``attrs["assumed"]`` lists what was
        assumed, and counts the impossible points that were made missing.

    Examples
    --------
    >>> rows = ["speaker,word,frame,x,y", "ann,tap,1,60,5", "ann,tap,1,35,20", "ann,tap,1,10,0"]
    >>> with open("traces.csv", "w") as file:
    ...     print(*rows, sep="\\n", file=file)
    >>> ta.io.read_contours("traces.csv")["contour"].sel(subject="ann", space="y").values
    array([[ 5., 20.,  0.]])
    """
    return gather_contours(paths, Options(**options))[0]


def gather_contours(paths: Paths, options: Options, shelf: Path | None = None) -> Gathered:
    """Read contours as `read_contours` does. With a ``shelf``, their frames wait in that folder."""
    return contours_of(read_sources(paths, _SUFFIXES, options, read_file, standardise, shelf))


def contours_of(sources: Sources) -> Gathered:
    """Check that standardised parts can share a dataset, and make it."""
    points = sources.parts[0].options.points
    names = [] if points else named_points.match_names(sources.parts)
    parts = with_palates(sources, read_file)
    _check_pooling(parts, resampled=bool(points))
    if points:
        _resample(parts, points)
    dataset, facts = assemble(parts, "contours", np.arange(parts[0].values.shape[1]), sources)
    return dataset.assign_coords(point_name=("point", np.array(names, object))) if names else dataset, facts


def read_file(path: Path, options: Options) -> Traces:
    """Read one file's traces, whichever its format."""
    if path.suffix.lower() in matrices.SUFFIXES:
        return matrices.as_contours(matrices.read_array(matrices.load(path), path, options))
    if path.suffix.lower() in (".pos", ".ema", ".txy"):
        raise InputError(f"{path} holds sensors, not contours. Use 'tonguearray import ema'.")
    traces = _read_table(sheet := open_table(path, options), options)
    traces.notes += sheet.notes
    if traces.names:
        named_points.set_markers_apart(traces, path)
    return traces


def _read_table(sheet: Sheet, options: Options) -> Traces:
    for is_header, read in _HEADED.items():
        if (header := sheet.find(is_header)) is not None:
            return read(sheet, header, options)
    cells, path = without_titles(sheet.cells()), sheet.path
    if path.suffix.lower() == ".con":
        return matrices.read_con(cells, path)
    starts_with_data = any(map(is_number, cells.iloc[0])) or is_missing(cells.iloc[0, -1])
    listed = any("=" not in entry for entry in options.columns)
    if starts_with_data and (listed or aaa.is_headerless(cells, path)):
        return aaa.read_headerless(cells, path, options)
    if all(map(is_value, cells.iloc[0])):
        return matrices.as_contours(matrices.read_text(cells, path))
    raise (InputError if sum(map(is_number, cells.iloc[0])) > 3 else OtherTable)(
        f"{path} is in no known contour format; line {cells.index[0]} starts: "
        f"{', '.join(cells.iloc[0, :8])[:120]}. A header needs x and y, or x1, y1, x2... Name other "
        "columns as in --columns x=horizontal,y=vertical, or list the leading ones if there is no header. "
        "For sensors, use 'tonguearray import ema'."
    )


def standardise(part: Part) -> None:
    """Bring one subject's traces to mm, x forward, y up and tip first."""
    options, path, points = part.options, part.path, part.options.points
    if points is not None and not 2 <= points <= long.MAX_POINTS:
        raise InputError(f"--points must be from 2 to {long.MAX_POINTS}, not {points}.")
    stated = bool(part.unit)
    part.unit = part.unit or options.units or ("px" if options.mm_per_pixel else "mm")
    if "confidence" in part.points and (unsure := part.points["confidence"] == 0).any():
        part.values[unsure] = np.nan
        part.notes.append("points with a confidence of zero are missing")
    drop_impossible(part)
    if part.names:
        named_points.put_in_order(part)
    if part.ragged:
        _resample_ragged(part, points)
    first, last = curves.ends(part.values)
    if np.isnan(first[:, 0]).all():
        raise InputError(f"{path} holds no measured point that can be used. Check the export.")
    if part.tip is not None and np.nanmedian((first - last)[:, 0]) * (1 + 2 * part.tip) < 0:
        part.forward = "-x"
    sags = _sags(part.values)
    down = sags if part.format == "matrix" else part.unit == "px"
    part.forward, part.up = options.forward or part.forward, options.up or part.up or "+-"[down] + "y"
    scale = f"pixels of {options.mm_per_pixel} mm" if part.unit == "px" else part.unit
    part.convert_all(scale if stated else f"{scale} (--units, --mm-per-pixel)")
    if sags and part.up == "+y":
        part.notes.append("the contours sag instead of arching: if y grows downwards, add --up -y")
    part.values[~curves.present(part.values)] = np.nan
    if part.markers:
        part.notes.append(f"not on the contour, and kept as markers: {', '.join(part.markers)}")
    chords = np.nan_to_num(np.subtract(*curves.ends(part.values)))
    if chords.any():
        _check_length(chords, path, unit_known=stated or bool(options.units or options.mm_per_pixel))
        _put_tip_first(part, chords)


def _sags(values: np.ndarray) -> bool:
    """Return whether three curves in four hang below the line between their ends, by 2% of its length."""
    values = values[:: 1 + len(values) // 100, :, :2]
    seen = curves.present(values)
    first, last = curves.ends(values)
    sums = np.einsum("fps->fs", np.where(seen[..., None], values, 0))
    chord, bulge = last - first, sums / seen.sum(axis=1, keepdims=True).clip(1) - first
    cross = (chord[:, 1] * bulge[:, 0] - chord[:, 0] * bulge[:, 1]) * np.sign(chord[:, 0])
    return bool(np.sum(cross > 0.02 * (chord**2).sum(axis=1)) > 0.75 * np.sum(seen.sum(axis=1) > 2))


def _check_length(chords: np.ndarray, path: Path, *, unit_known: bool) -> None:
    """Refuse contours that no tongue has, since their unit must be another than was assumed."""
    usual, whole = np.quantile(np.linalg.norm(chords[chords.any(axis=1)], axis=1), [0.5, 0.9])
    fact = f"{path}: its contours would be {usual:.3g} mm from end to end"
    if usual > _LONGEST_TONGUE:
        raise InputError(
            f"{fact}, too long for a tongue. If they are in pixels, give the right --mm-per-pixel; otherwise "
            "give --units."
        )
    if whole < _SHORTEST_TONGUE and not unit_known:
        raise InputError(
            f"{fact}, too short for a tongue. If they are in cm, give --units cm. To take them as they are, "
            "give --units mm."
        )


def _put_tip_first(traces: Traces, chord: np.ndarray) -> None:
    backwards = np.full(len(chord), np.median(chord[chord.any(axis=1), 0]) < 0)
    if traces.freehand and not traces.names and ((chord[:, 0] < 0) != backwards).any():
        whole = curves.present(traces.values[:, [0, -1]]).all(axis=1)
        clear = whole & (np.abs(chord[:, 0]) > np.linalg.norm(chord, axis=1) / 2)
        clear &= np.nansum(np.sign(np.diff(traces.values[..., 0])), axis=1) * chord[:, 0] < 0  # no stray end
        backwards[clear] = chord[clear, 0] < 0
    for array in (traces.values, *traces.points.values()):
        array[backwards] = array[backwards, ::-1]
    if backwards.any():
        traces.names = traces.names[::-1]
        traces.notes.append("points reversed, to put the forward end first")


def _resample_ragged(part: Part, points: int | None) -> None:
    counts = part.values.shape[1] - curves.present(part.values)[:, ::-1].argmax(axis=1)
    if points is None:
        if np.ptp(counts) or counts[0] < part.values.shape[1]:
            raise _mixed_counts(f"{part.path} has curves of {counts.min()} to {part.values.shape[1]} points")
        return
    check_size((len(counts), points, 2), part.path)
    values = np.full((len(counts), points, part.values.shape[2]), np.nan)
    for count in np.unique(counts[counts > 1]):
        values[counts == count] = curves.resample(part.values[counts == count, :count], points)
    part.values, part.points = values, {}
    part.notes.append(f"resampled to {points} points by arc length")


def _resample(parts: list[Part], points: int) -> None:
    """Resample as `prepare` does. A subject's files are done together, so that their points match."""
    fixed = [part for part in parts if not part.ragged]
    for (subject, _), group in grouped(fixed, lambda part: (part.subject, part.values.shape[1])).items():
        pooled = np.concatenate([part.whole().values for part in group])
        check_size((len(pooled), points, 2), subject)
        pooled[curves.stray_ends(pooled)] = np.nan
        first, last = curves.traced_span(pooled[~curves.collapsed(pooled)])
        if first == last:
            raise InputError(f"{subject} has no run of measured points to resample. Leave out --points.")
        pooled = pooled[:, first : last + 1]
        places = curves.onto_trace(curves.even_places(pooled, points), curves.present(pooled))
        pooled = curves.at_places(pooled, places, smooth=True)
        for part in group:
            with part.opened():
                part.values, part.points, pooled = pooled[: part.count], {}, pooled[part.count :]
                part.notes.append(f"points {first} to {last} resampled to {points} by arc length")


def _mixed_counts(fact: str, also: str = "") -> InputError:
    return InputError(
        f"{fact}, but a store has one point count. Resample by arc length: add --points 24{also} to this "
        "import. Stores that differ are joined by 'tonguearray contours prepare STORE... --points 24 -o OUT'."
    )


def _check_pooling(parts: list[Part], *, resampled: bool) -> None:
    """Refuse files whose point counts differ, and a subject's files whose fans do."""
    clash = _fan_clash(parts)
    counts = {part.values.shape[1]: part.path for part in parts}
    if len(counts) > 1 and not resampled:
        facts = " and ".join(f"{path} has {count} points" for count, path in counts.items())
        raise _mixed_counts(facts, " --separate" * bool(clash))
    if clash:
        raise InputError(
            f"{clash}, so they cannot be pooled. Export both relative to the same bite plane, or add "
            "--separate to keep each file as its own subject."
        )


def _fan_clash(parts: list[Part]) -> str:
    """Name two files of one subject if the points of one do not lie on the fan of the other."""
    for subject, group in grouped(parts, lambda part: part.subject).items():
        group = sorted(group, key=lambda part: -part.count) if len(group) > 1 else []
        fans = ((part, fan) for part in group if (fan := curves.find_fan(part.whole().values)))
        model, fan = next(fans, (None, None))
        if model is None or fan is None:
            continue
        usual = model.whole().values
        for part in group:
            if (offset := _offset(part.whole().values, usual, fan)) > curves.SAME_FAN:
                return (
                    f"{model.path} and {part.path} are both of {subject!r}, but their fans "
                    f"lie in different coordinate frames ({offset:.1f} mm apart)"
                )
    return ""


def _offset(values: np.ndarray, model: np.ndarray, fan: curves.Fan) -> float:
    """Return how far curves lie from the frame of the model, which has this fan."""
    if values.shape[1] == model.shape[1]:
        return fan.distance(values)
    if own := curves.find_fan(values):
        return float(np.linalg.norm(own.origin - fan.origin))
    # Off any fan, only a tongue that is somewhere else altogether gives the frame away.
    apart = float(np.linalg.norm(np.nanmean(values[..., :2], (0, 1)) - np.nanmean(model[..., :2], (0, 1))))
    return apart if apart > 30 else 0.0
