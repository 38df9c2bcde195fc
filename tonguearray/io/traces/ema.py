"""Read sensor and pellet tracks from any of their formats, and bring them to mm, x forward and y up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.io.file_names import Paths, grouped, name_key
from tonguearray.io.options import Options, takes_options
from tonguearray.io.tables import TABLES, Sheet, column_name, is_number, to_numbers
from tonguearray.io.traces import axes, carstens, est, long, matrices, microbeam, mview, ndi
from tonguearray.io.traces.base import MM_PER_UNIT, OtherTable, Traces, quartiles
from tonguearray.io.traces.columns import describe_frames, open_table, roles, split_unit, without_titles
from tonguearray.io.traces.gather import Gathered, assemble
from tonguearray.io.traces.palates import with_palates
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.slips import drop_impossible, is_code
from tonguearray.io.traces.sources import Sources, read_sources
from tonguearray.sensors import TONGUE, site_of

_SUFFIXES = (".pos", ".ema", ".txy", *TABLES, ".dat", *matrices.SUFFIXES)
_SITES = {*TONGUE, "upper lip", "lower lip", "jaw"}
_SENSOR_COLUMN = re.compile(r"(.+?)[_. ]?([xyz])(?: ?[_(\[]\w+[)\]]?)?", re.IGNORECASE)
_NARROWEST_MOUTH, _WIDEST_HEAD = 8.0, 1000.0  # mm, with room for a sensor left lying in the field
_MOST_SENSORS = 100  # that are compared with each other


@takes_options("ema")
def read_ema(paths: Paths, **options: Any) -> xr.Dataset:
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
    return gather_ema(paths, Options(**options))[0]


def gather_ema(paths: Paths, options: Options, shelf: Path | None = None) -> Gathered:
    """Read sensors as `read_ema` does. With a ``shelf``, their frames wait in that folder."""
    return ema_of(read_sources(paths, _SUFFIXES, options, _read_file, clean, shelf))


def clean(part: Part) -> None:
    """Settle the unit of one subject's tracks, keep the chosen sensors, and drop what is impossible."""
    options, stated = part.options, part.unit in MM_PER_UNIT
    part.unit, part.up, part.points = options.units or (part.unit if stated else "mm"), part.up or "+y", {}
    part.forward = axes.face_from_references(part) or part.forward
    if options.sensors:
        _select(part, options.sensors)
    if len({*map(name_key, part.names)}) < len(part.names):
        raise InputError(f"{part.path} has two sensors of one name. Rename one.")
    _check_spread(part, assumed=not (stated or options.units))
    drop_impossible(part, sensors=True)


def ema_of(sources: Sources) -> Gathered:
    """Convert cleaned tracks to mm, x forward and y up, match their sensors by name, and make the dataset."""
    axes.settle_axes(sources.parts)
    spellings = grouped((name for part in sources.parts for name in part.names), name_key)
    for part in sources.parts:
        with part.opened():
            part.convert_all(f"{part.unit} (--units)")
            part.values[~np.isfinite(part.values).all(axis=2)] = np.nan
            part.take_named(list(spellings))
    sensors = np.array([names[0] for names in spellings.values()], object)
    return assemble(with_palates(sources, _read_palate), "ema", sensors, sources)


def _read_file(path: Path, options: Options) -> Traces:
    if path.suffix.lower() in matrices.SUFFIXES:
        variables = matrices.load(path)
        if signals := mview.find(variables):
            return mview.read(signals, path)
        traces = matrices.read_array(variables, path, options)
        if traces.values.shape[1:] == (len(microbeam.PELLETS), 2):
            return replace(traces, format="matrix of X-ray microbeam pellets", names=microbeam.PELLETS)
        return replace(traces, names=[f"P{number + 1}" for number in range(traces.values.shape[1])])
    if est.is_track(path):
        return est.read(path)
    if path.suffix.lower() == ".pos":
        return carstens.read_binary(path, options)
    traces = _read_table(sheet := open_table(path, options), options)
    traces.notes += sheet.notes
    return traces


def _read_table(sheet: Sheet, options: Options) -> Traces:
    head, path = sheet.head, sheet.path
    if (header := sheet.find(ndi.is_header)) is not None:
        return ndi.read(sheet, header)
    if (header := sheet.find(lambda n: long.is_header(n) and "point" in roles(n))) is not None:
        return long.read(sheet, header, options, sensors=True)
    if (header := sheet.find(_sensor_columns)) is not None:
        return _read_wide(sheet, header)
    cells = without_titles(sheet.cells())
    headed = sheet.find(lambda names: all(names[1:]) and not any(map(is_number, names))) is not None
    if not headed and cells.shape[1] == microbeam.COLUMNS:
        return microbeam.from_rows(to_numbers(cells, path), path)
    if not headed and cells.shape[1] == 2 + len(est.MOCHA_CHANNELS):
        rows = to_numbers(cells, path)
        if np.isin(rows[:, 1], (0, 1)).all():  # its flag for "present"
            return est.from_rows(rows, est.MOCHA_CHANNELS, path)
    raise (OtherTable if headed else InputError)(
        f"{path} is in no known fleshpoint format; it has {cells.shape[1]} columns "
        f"and starts: {', '.join(head[0, :8])[:120]}. Give it a header like time, TT_x, TT_y, or "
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


def _read_wide(sheet: Sheet, header: int) -> Traces:
    head, path = sheet.head, sheet.path
    sensors = _sensor_columns(list(head[header]))
    space = sorted({axis for own in sensors.values() for axis in own})
    if lacking := [sensor for sensor, own in sensors.items() if len(own) < len(space)]:
        raise InputError(
            f"{path}: sensor {lacking[0]} lacks one of the columns {', '.join(space)}. Export it again."
        )
    numbered = all(re.fullmatch(r"ch\d+", name.lower()) for name in sensors) and len(space) == 3
    names = sorted(sensors, key=lambda name: int(name[2:])) if numbered else list(sensors)
    columns = [sensors[name][axis] for name in names for axis in space]
    given, prefixes = [*map(column_name, head[header])], [*map(str.lower, sensors)]
    angles = [name for name in given if re.split("[_. ]", name)[0] in prefixes and name not in columns]
    table = sheet.table(header, [*columns, roles(given).get("time", columns[0])], angles)
    values = table[columns].to_numpy(copy=True).reshape(-1, len(names), len(space))
    if numbered:
        traces = carstens.from_channels(values, [int(name[2:]) for name in names])
    else:
        unit = split_unit(columns[0])[1]
        traces = Traces("table with a row a frame", values, unit * (unit in MM_PER_UNIT), names=names)
    describe_frames(traces, table.drop(columns=columns), path)
    if len(space) == 1:
        traces.notes.append(f"{', '.join(columns)} is the front-back position, and there is no height")
    return traces


def _read_palate(path: Path, options: Options) -> Traces:
    """The corpora's palates are not in their tracks' units: MOCHA's are in mm, and the microbeam's in µm."""
    sheet = Sheet(path)
    if (header := sheet.find(long.is_header)) is not None:
        traces = long.read(sheet, header, options)
    else:
        traces = matrices.read_text(without_titles(sheet.cells()), path)
    huge = (np.abs(traces.values) > _WIDEST_HEAD).any()
    return replace(traces, unit=traces.unit or options.units or ("um" if huge else "mm"))


def _check_spread(part: Part, *, assumed: bool) -> None:
    """Refuse sensors of which no two could be on one head, or all too close for a mouth if mm was a guess."""
    values = part.values[:: 1 + len(part.values) // 500]
    places = quartiles(np.where(is_code(values)[..., None], np.nan, values))[1] * MM_PER_UNIT[part.unit]
    if len(places := places[np.isfinite(places).all(axis=1)][:_MOST_SENSORS]) < 2:
        return
    apart = np.linalg.norm(places[:, None] - places, axis=2)[np.triu_indices(len(places), 1)]
    measures_mm = part.format.startswith(("Carstens", "NDI")) and part.unit == "mm"
    if (apart.min() > _WIDEST_HEAD / 2 and not measures_mm) or (
        assumed and values.shape[2] > 1 and apart.max() < _NARROWEST_MOUTH
    ):
        raise InputError(
            f"{part.path}: its sensors would lie {apart.max():.3g} mm apart. Give the right --units, such as "
            "cm, or --units mm to take centred or standardised values as they are. --sensors leaves out "
            "unplugged ones."
        )


def _select(part: Part, wanted: Sequence[str] | Mapping[str, str | int]) -> None:
    """Keep these sensors. ``TT=7`` gives the name TT to the sensor that is called, or numbered, 7."""
    if not isinstance(wanted, Mapping):
        wanted = {entry.partition("=")[0].strip(): entry.rpartition("=")[2].strip() for entry in wanted}
    places = {re.sub(r"^(ch|sensor|p)(?=\d)", "", name.lower()): i for i, name in enumerate(part.names)}
    places |= {name.lower(): place for place, name in enumerate(part.names)}
    if unknown := [old for old in wanted.values() if str(old).lower() not in places]:
        raise InputError(
            f"{part.path} has no sensor {unknown[0]!r}; it has {', '.join(part.names)}. "
            "Name sensors as in --sensors TT=7,TB=6."
        )
    part.values = part.values[:, [places[str(old).lower()] for old in wanted.values()]]
    part.names = list(wanted)
