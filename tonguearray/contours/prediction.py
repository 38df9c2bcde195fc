"""Whole contours from landmarks, or from whichever points a tracing has."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.contours.core import checks, inputs
from tonguearray.contours.core.geometry import radius, with_polar
from tonguearray.contours.core.runs import MARGIN, over_runs
from tonguearray.contours.core.sensors import select
from tonguearray.contours.model.completion import Completion
from tonguearray.contours.model.dataset import ContourModel, credit_of, from_dataset
from tonguearray.errors import InputError
from tonguearray.store import provenance


def predict(
    model: xr.Dataset,
    landmarks: xr.DataArray | xr.Dataset,
    *,
    sensors: Sequence[str] | None = None,
    use_time: bool = True,
) -> xr.Dataset:
    """Predict whole contours from their landmarks, with error bars. Lazy if the landmarks are.

    Landmarks that are clearly another speaker's, or from another probe position, are refused: ``adapt``
    the model to them first. Where that is only likely, the error bars widen.

    Parameters
    ----------
    model
        From ``fit`` or ``adapt``.
    landmarks
        (..., point, space) in mm: the model's landmarks in its order, whole contours (of which only the
        landmarks are read), or EMA. Any may be NaN. A frame that is left with none gives NaN.
    sensors
        For EMA, the sensor at each landmark. By default, those that the model was adapted to.
    use_time
        Whether a landmark that is lost for up to 60 ms is first repaired by a spline in time. This needs a
        ``time`` coordinate.

    Returns
    -------
    xarray.Dataset
        ``contour`` and its standard deviation ``sd``, both (..., point, space) in mm. ``filled`` is True
        for every point that was not measured. Landmarks are kept as given, and so are the input's times,
        labels, tiers, sound and palate.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=100)
    >>> model = ta.contours.fit(traced, landmarks=[1, 8, 18], method="linear")
    >>> ta.contours.predict(model, traced.sel(point=[1, 8, 18])).contour.shape
    (1, 100, 24, 2)
    """
    shape = from_dataset(model)
    whole = inputs.positions(landmarks, shape.mean.shape[1])
    array = _landmarks_in(whole, model, shape.sensors if sensors is None else sensors)
    job = Completion(shape, _checker(model, shape, array), np.result_type(array.dtype, np.float32), use_time)
    result = _completed(job.predict, ["filled"], job, array, landmarks).assign_coords(
        point=model["point"].values
    )
    if np.array_equal(whole["point"], model["point"]):  # then the points keep their names
        result = result.assign_coords(whole.isel(space=0, drop=True).coords)
    if isinstance(landmarks, xr.Dataset) and "filled" in landmarks:  # a filled landmark was not measured
        result["filled"] = result["filled"] | landmarks["filled"].reindex(
            point=result["point"], fill_value=False
        )
    settings = {"given": model["landmarks"].values.tolist(), "use_time": use_time}
    return result.assign_attrs(provenance(settings, shape.digest()) | credit_of(model))


def fill(
    model: xr.Dataset, contour: xr.DataArray | xr.Dataset, *, repair: bool = False, use_time: bool = True
) -> xr.Dataset:
    """Fill the gaps of traced contours, and find their mistracked points. Lazy if the contours are.

    Parameters
    ----------
    model
        Fitted or adapted to this speaker. It may have been fitted to these very contours.
    contour
        (..., point, space) in mm, with the model's points.
    repair
        Whether to replace the mistracked points too. By default every traced point is kept.
    use_time
        Whether to use the frames before and after, where there is a ``time`` coordinate. Frames that are
        lost altogether for up to 60 ms are then filled as well.

    Returns
    -------
    xarray.Dataset
        The input with ``contour`` completed, and its standard deviation ``sd`` in mm. ``filled`` is True
        where the model gave the position. ``surprise`` says how unlikely each traced point was, given the
        rest of its contour and the frames beside it; a point over 1 is mistracked. Points that the model has
        never seen stay NaN.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=100, gaps="runs")
    >>> result = ta.contours.fill(ta.contours.fit(traced, method="linear"), traced)
    >>> int(result.filled.sum()), int((result.surprise > 1).sum())
    (800, 0)
    """
    shape = from_dataset(model)
    array = inputs.positions(contour, shape.mean.shape[1])
    inputs.check_point_count(array, len(shape.mean))
    dtype = np.result_type(array.dtype, np.float32)
    job = Completion(shape, _checker(model, shape, array), dtype, use_time, repair)
    result = _completed(job.fill, ["filled", "surprise"], job, array, contour)
    result = result.assign_coords(
        array["point"].coords if "point" in array.coords else {"point": model["point"].values}
    )
    if isinstance(contour, xr.Dataset):
        result = _with_earlier(
            result, contour.sel(space=result["space"]) if "space" in contour.coords else contour
        )
    settings = {"repair": repair, "use_time": use_time}
    return result.assign_attrs(provenance(settings, shape.digest()) | credit_of(model))


def _landmarks_in(array: xr.DataArray, model: xr.Dataset, sensors: Sequence[str]) -> xr.DataArray:
    wanted, points = model["landmarks"].values.tolist(), model["point"].values.tolist()
    if inputs.is_named(array):
        array = select(array, sensors) if len(sensors) else array
        if array.sizes["point"] == len(wanted):
            return array
        raise InputError(
            f"the model has {len(wanted)} landmarks, and there are {array.sizes['point']} sensors: first "
            "adapt it to the tongue's, with `tonguearray contours adapt MODEL EMA --sensors TT,TB,TD`"
        )
    labels = array["point"].values.tolist()
    if sorted(labels) == sorted(wanted) and "point" in array.coords:
        return array.isel(point=[labels.index(label) for label in wanted])
    if len(labels) == len(wanted):
        if labels != list(range(len(labels))):
            raise InputError(f"the model's landmarks are points {wanted}, and points {labels} were given")
        return array
    inputs.check_point_count(array, len(points))
    return array.isel(point=[points.index(label) for label in wanted])


def _completed(
    step: Callable[..., Any],
    marks: list[str],
    job: Completion,
    array: xr.DataArray,
    source: xr.DataArray | xr.Dataset,
) -> xr.Dataset:
    """Run a step over the frames, and put its results with all of the source that is not about points."""
    points, space = job.model.mean.shape
    positions = ({"point": points, "space": space}, job.dtype)
    outputs = [positions, positions, ({"point": points}, bool), ({"point": points}, np.float32)]
    most = max(inputs.BLOCK_VALUES // job.model.mean.size, 4 * MARGIN)
    made = over_runs(step, array, outputs[: 2 + len(marks)], most)
    kept = source if isinstance(source, xr.Dataset) else source.coords.to_dataset()
    kept = kept.drop_dims("point", errors="ignore")
    if "space" in kept.coords and set("xyz"[:space]) <= set(kept["space"].values.tolist()):
        kept = kept.sel(space=list("xyz"[:space]))
    result = kept.assign(dict(zip(["contour", "sd", *marks], made, strict=True)))
    result = result.assign_coords(space=list("xyz"[:space]))
    result.attrs = {"kind": "contours"}
    if "frame" in result.dims:  # bare arrays get the labels that a store needs
        subjects = np.arange(result.sizes.get("subject", 1)).astype(str)
        if "subject" not in result.coords:
            result.coords["subject"] = subjects if "subject" in result.dims else subjects[0]
        if "frame" not in result.coords:
            result.coords["frame"] = np.arange(result.sizes["frame"])
    return result


def _with_earlier(result: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """Keep what the source knew of its points: their confidence, and the marks of an earlier filling."""
    if "sd" in source:
        result["sd"] = result["sd"].where(result["filled"] | source["sd"].isnull(), source["sd"])
    if "filled" in source:
        result["filled"] = result["filled"] | source["filled"]
    result = result.assign(
        {
            name: array
            for name, array in source.variables.items()
            if name in source.data_vars and name not in result
        }
    )
    return with_polar(result) if "radius" in result and "origin" in result else result


def _checker(model: xr.Dataset, shape: ContourModel, array: xr.DataArray) -> Callable[[np.ndarray], None]:
    names = list(shape.sensors) or [f"point {label}" for label in model["landmarks"].values]
    return partial(_check, shape, names, inputs.is_named(array))


def _check(model: ContourModel, names: list[str], ema: bool, sample: np.ndarray) -> None:
    """Refuse frames whose typical landmarks cannot be the model's. It runs in the task, to stay lazy."""
    expected = model.mean[model.landmarks]
    if len(expected) == 1:
        return
    checks.check_units(sample, float(radius(expected)))
    checks.check_order(sample, expected, names)
    away = np.linalg.norm(np.median(sample, axis=0) - expected, axis=1).mean()
    if model.sensors:
        checks.check_row(sample, model.sensors)
    elif ema and away > 0.4 * radius(model.mean):
        raise InputError(
            "the sensors are not where this model's landmarks are: first adapt the model to named sensors, "
            "with `tonguearray contours adapt MODEL EMA --sensors TT,TB,TD`"
        )
