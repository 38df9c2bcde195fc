"""Make contours and EMA datasets from arrays in memory, with the checks that files get."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import padded
from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.options import Options, own_value
from tonguearray.io.traces.base import Traces, filled, measured
from tonguearray.io.traces.contours import contours_of, standardise
from tonguearray.io.traces.ema import clean, ema_of
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.sources import Sources
from tonguearray.schema import validate


def contours_from_arrays(
    contours: Any,
    *,
    frame_rate: float | Mapping[str, float] | None = None,
    columns: Mapping[str, Any] | None = None,
    palate: Any = None,
    points: int | None = None,
    mm_per_pixel: float | Mapping[str, float] | None = None,
    units: str | None = None,
    forward: str | None = None,
    up: str | None = None,
) -> xr.Dataset:
    """Make a contours dataset from NumPy arrays.

    Parameters
    ----------
    contours
        One recording as ``(frame, point, 2)``, with NaN where a point is missing, or as a list of curves. For
        several subjects, a list of recordings or a dict by subject, whose values may be dicts by recording.
    frame_rate
        Frames a second. Like each option below but ``points``, it may be a dict by subject.
    columns
        What else is known, such as ``{"word": words, "time": seconds}``. Each is one value or has one for
        each frame, and is given by subject and recording as ``contours`` is.
    palate
        Its trace as ``(point, 2)``, in the same units and axes.
    points, mm_per_pixel, units, forward, up
        As for `read_contours`. By default the values are mm, with x forward and y up.

    Returns
    -------
    xarray.Dataset
        Of kind ``contours``, as `read_contours` gives it. Subjects without a name are S00, S01 and so on.

    Examples
    --------
    >>> import numpy as np
    >>> angle = np.linspace(0.7, 2.4, 20)
    >>> arcs = np.multiply.outer([50, 52, 55], np.c_[np.cos(angle), np.sin(angle)])
    >>> ta.io.contours_from_arrays({"ann": arcs}, frame_rate=100)["time"].values
    array([[0.  , 0.01, 0.02]])
    """
    options = {"frame_rate": frame_rate, "mm_per_pixel": mm_per_pixel, "units": units}
    options |= {"forward": forward, "up": up, "points": points}
    parts = _parts(contours, columns or {}, palate, options, (2, 3))
    for part in parts:
        standardise(part)
        part.put_aside()
    return validate(contours_of(Sources(parts))[0])


def ema_from_arrays(
    positions: Any,
    *,
    sensors: Sequence[str] | None = None,
    frame_rate: float | Mapping[str, float] | None = None,
    columns: Mapping[str, Any] | None = None,
    palate: Any = None,
    units: str | None = None,
    forward: str | None = None,
    up: str | None = None,
) -> xr.Dataset:
    """Make an EMA dataset from NumPy arrays.

    Parameters
    ----------
    positions
        One recording as ``(frame, sensor, 2 or 3)``, or several as for `contours_from_arrays`.
    sensors
        The sensors' names, by default P1, P2 and so on. Names like TT and UL let the axes be checked.
    frame_rate, columns, palate, units, forward, up
        As for `contours_from_arrays`.

    Returns
    -------
    xarray.Dataset
        Of kind ``ema``, as `read_ema` gives it.

    Examples
    --------
    >>> import numpy as np
    >>> tracks = np.tile([[-12.0, 2.0], [-30.0, 8.0]], (50, 1, 1))
    >>> ta.io.ema_from_arrays(tracks, sensors=["TT", "TB"], frame_rate=250)["position"].shape
    (1, 50, 2, 2)
    """
    options = {"frame_rate": frame_rate, "units": units, "forward": forward, "up": up}
    given = sensors.split(",") if isinstance(sensors, str) else sensors
    parts = _parts(positions, columns or {}, palate, options, (1, 2, 3))
    for part in parts:
        count = part.values.shape[1]
        part.names = [f"P{n + 1}" for n in range(count)] if given is None else [*map(str, given)]
        if len(part.names) != count:
            raise InputError(f"{part.subject} has {count} sensors, but {len(part.names)} are named.")
        clean(part)
        part.put_aside()
    return validate(ema_of(Sources(parts))[0])


def _parts(given: Any, columns: Mapping[str, Any], palate: Any, options: dict, sizes: tuple) -> list[Part]:
    parts = []
    for place, (subject, recording, array) in enumerate(_recordings(given)):
        name, keys = composed(str(subject)), (subject, recording)
        traces = _traces(array, name, sizes)
        for column, value in columns.items():
            if _is_list_of_recordings(given) and isinstance(value, list | tuple):
                if len(value) != len(given):
                    raise InputError(f"{column} has {len(value)} values for {len(given)} recordings.")
                value = value[place]
            traces.frames[column] = _column(own_value(value, keys, column), len(traces.values), column, name)
        traces.frames.setdefault("recording", filled(composed(str(recording)), len(traces.values)))
        trace = palate.get(subject) if isinstance(palate, Mapping) else palate
        if trace is not None:
            traces.palates["", ""] = _traces(trace, f"The palate of {name}", sizes).values[0]
        own = Options(**{option: own_value(value, keys, option) for option, value in options.items()})
        parts.append(Part(**vars(traces), path=Path(name), options=own, subject=name, in_memory=True))
    if not parts:
        raise InputError("Expected one or more arrays, but got none.")
    return parts


def _is_list_of_recordings(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and np.ndim(given[0]) == 3


def _recordings(given: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each subject, recording and array. A subject's only recording has the subject's name."""
    if not isinstance(given, Mapping):
        several = _is_list_of_recordings(given) or getattr(given, "ndim", 0) == 4
        given = {f"S{n:02d}": array for n, array in enumerate(given if several else [given])}
    for subject, own in given.items():
        for recording, array in own.items() if isinstance(own, Mapping) else [(subject, own)]:
            yield subject, recording, array


def _traces(given: Any, name: str, sizes: tuple[int, ...]) -> Traces:
    ragged = isinstance(given, list | tuple) and len({np.shape(curve) for curve in given}) > 1
    try:
        given = padded(given, dtype=float) if ragged else given
        values = np.array(
            np.ma.filled(given.astype(float), np.nan) if np.ma.isMA(given) else given, float, ndmin=3
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers as (frame, point, space), but is not ({error}).") from error
    if values.ndim > 3 or values.shape[2] not in sizes or not measured(values).any():
        raise InputError(
            f"{name} must hold measured points as (frame, point, 2 or 3), not as {np.shape(given)}. "
            "For rows of x1, y1, x2..., use array.reshape(len(array), -1, 2)."
        )
    values[np.isinf(values)] = np.nan
    return Traces("arrays", values, unit="", ragged=ragged)


def _column(value: Any, count: int, column: str, subject: str) -> np.ndarray:
    if np.shape(value) not in ((), (count,)):
        raise InputError(f"{column} has {np.size(value)} values for {subject}, who has {count} frames.")
    cells = pd.Series(value if np.ndim(value) else [value] * count).infer_objects()
    if cells.dtype.kind in "iuf" and column not in ("recording", "prompt", "label", "speaker"):
        return cells.to_numpy(float, na_value=np.nan)
    if column == "time":
        raise InputError(f"time must be numbers of seconds, but for {subject} it holds {cells.iloc[0]!r}.")
    return np.array(["" if pd.isna(cell) else composed(str(cell)) for cell in cells], object)
