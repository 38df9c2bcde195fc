"""A short table of what was measured."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import lengths, piece, spans
from tonguearray.schema import require, validate
from tonguearray.schema.measures import SHAPE, TRACT
from tonguearray.tasks import compute, task

_GESTURE_COLUMNS = {
    "amplitude": ("amplitude (mm)", 1),
    "peak_speed": ("peak speed (mm/s)", 1),
    "gesture_duration": ("duration (ms)", 1000),
    "plateau_duration": ("plateau (ms)", 1000),
}


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Sum up measures or gestures, over all subjects.

    Parameters
    ----------
    result
        The result of `measure` or `gestures`.

    Returns
    -------
    pandas.DataFrame
        For measures, a row for each: its unit, in how many frames it was taken and is missing, and its 5th,
        50th and 95th percentiles. For gestures, a row for each label: counts, and median sizes.

    Examples
    --------
    >>> measures = ta.measures.measure(ta.phantom.contour_cohort(1, frames=20))
    >>> ta.measures.summary(measures)["measure"].tolist()[:2]
    ['length', 'highest_x']
    """
    result = validate(result)
    if result.attrs["kind"] == "gestures":
        return _of_gestures(result)
    result, rows = validate(result, "measures"), []
    arrays = {name: result[name] for name in (*_of_frames(result), "time") if name in result}
    runs = spans(lengths(result).clip(1), *arrays.values())
    blocks = compute([task(dict, {name: piece(each, run) for name, each in arrays.items()}) for run in runs])
    for name in _of_frames(result):
        for n, title in enumerate(_titles(result[name])):
            own = np.concatenate([each[name].reshape(len(each[name]), -1)[:, n] for each in blocks])
            taken = own[np.isfinite(own)]
            levels = np.percentile(taken, [5, 50, 95]) if taken.size else [np.nan] * 3
            rows.append([title, result[name].attrs.get("units", ""), taken.size, 0, *levels])
    table = pd.DataFrame(rows, columns=["measure", "unit", "frames", "missing", "5%", "median", "95%"])
    timed = sum(np.isfinite(each.get("time", np.nan)).sum() for each in blocks)
    return table.assign(missing=max(timed, table["frames"].max()) - table["frames"])


def frame_measures(measures: xr.Dataset) -> dict[str, xr.DataArray]:
    """The measures that have one value a frame. Each sensor's or region's counts as one, as in "TT speed"."""
    found: dict[str, xr.DataArray] = {}
    for name in _of_frames(measures):
        own = measures[name].compute()
        found |= {title: own if own.ndim == 2 else own[..., n] for n, title in enumerate(_titles(own))}
    return found


def _of_frames(measures: xr.Dataset) -> list[str]:
    single = [name for name in (*SHAPE, *TRACT) if name in measures and measures[name].ndim == 2]
    return single + [name for name in ("speed", "palate_distance", "brightness") if name in measures]


def _titles(measure: xr.DataArray) -> list[str]:
    whose = [f"{each} " for each in measure[measure.dims[2]].values] if measure.ndim > 2 else [""]
    return [f"{each}{measure.name}" for each in whose]


def _of_gestures(gestures: xr.Dataset) -> pd.DataFrame:
    require(gestures, *_GESTURE_COLUMNS)
    real = gestures["start"].notnull().values
    table = pd.DataFrame({name: gestures[name].values[real] for name in ("signal", "label", "found")})
    sizes = {title: gestures[name].values[real] * scale for name, (title, scale) in _GESTURE_COLUMNS.items()}
    groups = table.assign(**sizes).groupby(["signal", "label"])
    counts = groups["found"].agg(tokens="size", found="sum")
    return counts.join(groups[list(sizes)].median()).reset_index()
