"""Read sensor and pellet tracks from any of their formats, and bring them to mm, x forward and y up."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.io.file_names import name_key, stem
from tonguearray.io.large_tables import read_columns
from tonguearray.io.options import Options, takes_options
from tonguearray.io.tables import (
    TABLES,
    FilePath,
    Head,
    column_name,
    is_number,
    read_cells,
    read_head,
    to_numbers,
)
from tonguearray.io.traces import axes, carstens, est, long, matrices, microbeam, mview, ndi
from tonguearray.io.traces.base import MM_PER_UNIT, OtherTable, Traces, usual_places
from tonguearray.io.traces.columns import (
    describe_frames,
    find_header,
    renamed,
    roles,
    split_unit,
    without_titles,
)
from tonguearray.io.traces.gather import add_palates, assemble, split, with_stimuli
from tonguearray.io.traces.recordings import Part
from tonguearray.io.traces.slips import drop_impossible, is_code
from tonguearray.io.traces.sources import Sources, TraceFile, find_sources
from tonguearray.sensors import TONGUE, site_of

_SUFFIXES = (".pos", ".ema", ".txy", *TABLES, ".dat", *matrices.SUFFIXES)
_SITES = {*TONGUE, "upper lip", "lower lip", "jaw"}
_SENSOR_COLUMN = re.compile(r"(.+?)[_. ]?([xyz])(?: ?[_(\[]\w+[)\]]?)?", re.IGNORECASE)
_CORPORA = ("MOCHA", "mngu0", "X-ray microbeam", "MVIEW")  # their files are named SPEAKER_RECORDING
_SPEAKER = re.compile(
    r"usc_?timit_[a-z]+_([fm]\d+)_.*|([fm]\d+|[fm][a-z]{3}\d|jw\d+|mngu0)[-_].*", re.IGNORECASE
)
_TASK = re.compile(r"t[ap]\d{3}(_.*)?", re.IGNORECASE)  # the microbeam's own files, in a folder a speaker
_NARROWEST_MOUTH, _WIDEST_HEAD = 8.0, 1000.0  # mm, with room for a sensor left lying in the field


@takes_options("ema")
def read_ema(paths: FilePath | Iterable[FilePath], **options: Any) -> xr.Dataset:
    """Read fleshpoints: Carstens, NDI Wave, MVIEW, MOCHA, mngu0, X-ray microbeam, tables and matrices.

    Parameters
    ----------
    paths
        Files, folders, or a cohort table with the columns ``subject`` and ``file``.
    **options

    Returns
    -------
    xarray.Dataset
        ``position(subject, frame, point, space)`` in mm, with x forward, y up and any z to the speaker's
        right. ``point`` names the sensors. ``attrs["assumed"]`` lists what was assumed.

    Examples
    --------
    >>> with open("ann.csv", "w") as file:
    ...     print("time,TT_x,TT_y,TB_x,TB_y", "0.00,-12,2,-30,8", "0.01,-11,4,-30,7", sep="\\n", file=file)
    >>> ta.io.read_ema("ann.csv")["position"].sel(subject="ann", point="TT", space="y").values
    array([2., 4.])
    """
    chosen = Options(**options)
    sources = find_sources(paths, _SUFFIXES, chosen)
    files = list(sources.read(_read_file))
    _name_speakers(files)
    parts = [part for source, traces in files for part in split(traces, source)]
    del files  # so that converting a file frees its memory
    return with_stimuli(ema_of(parts, sources, chosen.sensors), chosen.stimuli)


def ema_of(
    parts: list[Part], sources: Sources, sensors: Sequence[str] | Mapping[str, str | int] | None = None
) -> xr.Dataset:
    """Convert each subject's tracks to mm, x forward and y up, and make their dataset."""
    alike: dict[tuple, list[Part]] = {}
    for part in parts:
        traces, options = part.traces, part.source.options
        assumed = not options.units and traces.unit not in MM_PER_UNIT
        traces.unit, traces.up = "mm" if assumed else options.units or traces.unit, traces.up or "+y"
        _check_spread(part, assumed=assumed)
        traces.forward = axes.face_from_references(part) or traces.forward
        if sensors:
            _select(part, sensors)
        drop_impossible(traces, MM_PER_UNIT[traces.unit], part.source.path, sensors=True)
        setup = (traces.format, traces.unit, traces.forward, options.forward, options.up, *traces.names)
        alike.setdefault((part.subject, part.source.path.parent, traces.values.shape[2], *setup), []).append(
            part
        )
    for group in alike.values():
        axes.settle_axes(group)
    for part in parts:
        _convert(part)
    add_palates(parts, sources.palates, _read_palate)
    return assemble(parts, "ema", _align_sensors(parts), sources)


def _name_speakers(files: list[tuple[TraceFile, Traces]]) -> None:
    """Take speakers from the names of corpora's files where those surely hold one, and else from folders."""
    several = len({source.folder for source, _ in files}) > 1
    homes: dict[str, set[str]] = {}
    for source, _ in files:
        homes.setdefault(stem(source.path), set()).add(source.folder)
    # Two folders that both hold F01_001 may be two studies' F01.
    reused = {name_key(name).partition("_")[0] for name, folders in homes.items() if len(folders) > 1}
    for source, traces in files:
        name = stem(source.path)
        if traces.format in _CORPORA:
            if (match := _SPEAKER.fullmatch(name)) and name_key(name).partition("_")[0] not in reused:
                source.name = match[2] or match[1].upper()
            elif match:
                source.name = "_".join(dict.fromkeys([source.folder, match[2] or match[1].upper()]))
            elif several or _TASK.fullmatch(name):
                source.name = source.folder
            elif "_" in name[1:]:
                source.name = name.partition("_")[0]
        elif traces.format.startswith("Carstens") and name.isdecimal():  # a session's sweeps
            source.name = source.folder


def _read_file(path: Path, options: Options) -> Traces:
    if path.suffix.lower() in matrices.SUFFIXES:
        variables = matrices.load(path)
        if signals := mview.find(variables):
            return mview.read(signals, path)
        return _with_names(matrices.read_array(variables, path, options))
    if est.is_track(path):
        return est.read(path)
    if path.suffix.lower() == ".pos":
        return carstens.read_binary(path, options)
    head = read_head(path)
    head = head._replace(cells=renamed(head.cells, options, path))
    if (header := find_header(head.cells, ndi.is_header)) is not None:
        return ndi.read(read_cells(path), header, path)
    if (header := find_header(head.cells, lambda n: long.is_header(n) and "point" in roles(n))) is not None:
        return long.read(head, header, path, options, sensors=True)
    if (header := find_header(head.cells, _sensor_columns)) is not None:
        return _read_wide(head, header, path, options)
    cells = without_titles(read_cells(path))
    headed = (
        find_header(head.cells, lambda names: all(names[1:]) and not any(map(is_number, names))) is not None
    )
    if not headed and cells.shape[1] == microbeam.COLUMNS:
        return microbeam.from_rows(to_numbers(cells, path), path)
    if (
        not headed
        and cells.shape[1] == 2 + len(est.MOCHA_CHANNELS)
        and np.isin(to_numbers(cells[1], path), (0, 1)).all()
    ):
        return est.from_rows(to_numbers(cells, path), est.MOCHA_CHANNELS, path)
    raise (OtherTable if headed else InputError)(
        f"{path} is in no known fleshpoint format; line {head.cells.index[0]} has {cells.shape[1]} columns "
        f"and starts: {', '.join(head.cells.iloc[0, :8])[:120]}. Give it a header like time, TT_x, TT_y, or "
        "name its columns as in --columns TT_x=front,TT_y=height."
    )


def _sensor_columns(names: list[str]) -> dict[str, dict[str, str]]:
    """Find each sensor's column for each axis, among names like ``TT_x`` and ``Ch1_X``.

    A table with times may instead hold one unnamed sensor, or front-back positions alone.
    """
    found: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _SENSOR_COLUMN.fullmatch(name):
            found.setdefault(match[1], {})[match[2].lower()] = column_name(name)
    whole = {sensor: axes for sensor, axes in found.items() if len(axes) > 1}
    plain = {split_unit(column_name(name))[0]: column_name(name) for name in names}
    if whole:  # one column under a sensor's name is a sensor that lacks the others
        return {
            sensor: axes for sensor, axes in found.items() if sensor in whole or site_of(sensor) in _SITES
        }
    if "time" not in roles([*plain.values()]):
        return {}
    lone = {axis: plain[axis] for axis in "xyz" if axis in plain}
    if not lone and (position := plain.get("position", plain.get("pos"))):
        lone = {"x": position}
    fronts = {sensor: axes for sensor, axes in found.items() if f"{sensor.lower()}_x" in plain}
    return {"P1": lone} if "x" in lone else fronts


def _read_wide(head: Head, header: int, path: Path, options: Options) -> Traces:
    sensors = _sensor_columns(list(head.cells.iloc[header]))
    space = sorted({axis for own in sensors.values() for axis in own})
    if lacking := [sensor for sensor, own in sensors.items() if len(own) < len(space)]:
        raise InputError(
            f"{path}: sensor {lacking[0]} lacks one of the columns {', '.join(space)}. Export it again."
        )
    numbered = all(re.fullmatch(r"ch\d+", name.lower()) for name in sensors) and len(space) == 3
    names = sorted(sensors, key=lambda name: int(name[2:])) if numbered else list(sensors)
    columns = [sensors[name][axis] for name in names for axis in space]
    given, prefixes = [*map(column_name, head.cells.iloc[header])], [*map(str.lower, sensors)]
    angles = [name for name in given if re.split("[_. ]", name)[0] in prefixes and name not in columns]
    table = read_columns(path, head, header, columns, angles)
    values = np.stack([table.numbers.pop(name) for name in columns], 1).reshape(-1, len(names), len(space))
    if numbered:
        traces = carstens.from_channels(values, [int(name[2:]) for name in names])
    else:
        unit = split_unit(columns[0])[1]
        traces = Traces("table with a row a frame", values, unit * (unit in MM_PER_UNIT), names=names)
    others = {name: column.cells() for name, column in table.text.items()}
    describe_frames(traces, pd.DataFrame(others, table.lines, dtype=object), path)
    if len(space) == 1:
        traces.notes.append(f"{', '.join(columns)} is the front-back position, and there is no height")
    return traces


def _with_names(traces: Traces) -> Traces:
    """Eight pairs are the microbeam's pellets. Other matrices' points are numbered."""
    if traces.values.shape[1:] == (len(microbeam.PELLETS), 2):
        return replace(traces, format="matrix of X-ray microbeam pellets", names=microbeam.PELLETS)
    return replace(traces, names=[f"P{number + 1}" for number in range(traces.values.shape[1])])


def _read_palate(path: Path, options: Options) -> Traces:
    """The corpora's palates are not in their tracks' units: MOCHA's are in mm, and the microbeam's in µm."""
    head = read_head(path)
    if (header := find_header(head.cells, long.is_header)) is not None:
        traces = long.read(head, header, path, options)
    else:
        traces = matrices.read_text(without_titles(read_cells(path)), path)
    huge = (np.abs(traces.values) > _WIDEST_HEAD).any()
    return replace(traces, unit=traces.unit or options.units or ("um" if huge else "mm"))


def _check_spread(part: Part, *, assumed: bool) -> None:
    """Refuse sensors that are too far apart for one head, or too close for one mouth if mm was a guess."""
    values = part.traces.values[:: 1 + len(part.traces.values) // 500]
    places = (
        usual_places(np.where(is_code(values)[..., None], np.nan, values)) * MM_PER_UNIT[part.traces.unit]
    )
    if len(places := places[np.isfinite(places).all(axis=1)]) < 2:
        return
    width = np.linalg.norm(np.ptp(places, axis=0))
    if np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)) > _WIDEST_HEAD / 2 or (
        assumed and values.shape[2] > 1 and width < _NARROWEST_MOUTH
    ):
        raise InputError(
            f"{part.source.path}: its sensors would lie {width:.3g} mm apart. Give the right --units, such "
            "as cm, or --units mm to take centred or standardised values as they are."
        )


def _convert(part: Part) -> None:
    traces, options, path = part.traces, part.source.options, part.source.path
    traces.notes.append(
        f"{traces.unit} (--units); forward is {traces.forward} (--forward) and up is {traces.up} (--up)"
    )
    traces.values = traces.convert(traces.values, options, path)
    traces.values[~np.isfinite(traces.values).all(axis=2)] = np.nan
    traces.palates = {name: traces.convert(curve, options, path) for name, curve in traces.palates.items()}
    traces.points = {}


def _select(part: Part, wanted: Sequence[str] | Mapping[str, str | int]) -> None:
    """Keep these sensors. ``TT=7`` gives the name TT to the sensor that is called, or numbered, 7."""
    if not isinstance(wanted, Mapping):
        wanted = {entry.partition("=")[0].strip(): entry.rpartition("=")[2].strip() for entry in wanted}
    traces = part.traces
    places = {re.sub(r"^(ch|sensor|p)(?=\d)", "", name.lower()): i for i, name in enumerate(traces.names)}
    places |= {name.lower(): place for place, name in enumerate(traces.names)}
    if unknown := [old for old in wanted.values() if str(old).lower() not in places]:
        raise InputError(
            f"{part.source.path} has no sensor {unknown[0]!r}; it has {', '.join(traces.names)}. "
            "Name sensors as in --sensors TT=7,TB=6."
        )
    traces.values = traces.values[:, [places[str(old).lower()] for old in wanted.values()]]
    traces.names = list(wanted)


def _align_sensors(parts: list[Part]) -> np.ndarray:
    """Give every part all the sensors that any has, matched by name in any letter case."""
    names: dict[str, str] = {}
    for part in parts:
        for sensor in part.traces.names:
            names.setdefault(sensor.lower(), sensor)
    for part in parts:
        own, old = [sensor.lower() for sensor in part.traces.names], part.traces.values
        if len(set(own)) < len(own):
            raise InputError(f"{part.source.path} has two sensors of one name. Rename one.")
        if own != list(names):
            part.traces.values = np.full((len(old), len(names), old.shape[2]), np.nan)
            part.traces.values[:, [list(names).index(sensor) for sensor in own]] = old
    return np.array(list(names.values()), object)
