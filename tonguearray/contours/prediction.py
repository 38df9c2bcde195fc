"""Whole contours from landmarks, or from whichever points a tracing has."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.blocks import piece, spans
from tonguearray.contours.core import inputs
from tonguearray.contours.core.geometry import with_polar
from tonguearray.contours.core.runs import Output, over_runs
from tonguearray.contours.core.sensors import places_of
from tonguearray.contours.model.completion import Completion
from tonguearray.contours.model.dataset import ContourModel, from_dataset
from tonguearray.contours.model.strangers import is_stranger, sources_of
from tonguearray.errors import InputError
from tonguearray.names import listed
from tonguearray.store import provenance
from tonguearray.tasks import compute, task


def predict(
    model: xr.Dataset,
    landmarks: xr.DataArray | xr.Dataset,
    *,
    sensors: Sequence[str] | None = None,
    use_time: bool = True,
) -> xr.Dataset:
    """Predict whole contours from their landmarks, with error bars. Lazy if the landmarks are.

    A model is for one subject and session: ``adapt`` it to any other first. If the data names another, the
    error bars widen by as much as speakers differ, and the attribute ``strangers`` lists those names.
    Landmarks that lie far from where the model has seen them are refused, whatever their name.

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
    array = inputs.positions(landmarks, shape.mean.shape[1])
    job = landmark_job(shape, array, sensors, use_time)
    result = completed([job] * len(inputs.subjects(array)), array, landmarks)
    if np.array_equal(array["point"], model["point"]):  # then the points keep their names
        result = result.assign_coords(array.isel(space=0, drop=True).coords)
    if isinstance(landmarks, xr.Dataset) and "filled" in landmarks:  # a filled landmark was not measured
        earlier = landmarks["filled"].reindex(point=result["point"], fill_value=False)
        result["filled"] = result["filled"] | earlier
    settings = {"given": model["landmarks"].values.tolist(), "sensors": sensors, "use_time": use_time}
    return result.assign_attrs(provenance(settings, shape.digest()))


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
        Whether to replace the mistracked points too. By default every traced point is kept. It is an error
        if the data names another subject or session than the model's.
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
    job = Completion(shape, [*range(len(shape.mean))], False, use_time, repair)
    result = completed([job] * len(inputs.subjects(array)), array, contour, filling=True)
    result = result.assign_coords(array["point"].coords if "point" in array.coords else {})
    if isinstance(contour, xr.Dataset):
        result = _with_earlier(result, _in_axes(contour, shape.mean.shape[1]))
    return result.assign_attrs(provenance({"repair": repair, "use_time": use_time}, shape.digest()))


def count_changes(result: xr.Dataset) -> tuple[int, int]:
    """Count the points that were filled, and those that were mistracked, in a stored result of `fill`."""
    marks = result["filled"], result["surprise"]
    parts = spans(inputs.reach(result["contour"].data), *marks)
    found = compute([task(_changes, *(piece(each, span) for each in marks)) for span in parts])
    return sum(each[0] for each in found), sum(each[1] for each in found)


def _changes(filled: np.ndarray, surprise: np.ndarray) -> tuple[int, int]:
    return int(filled.sum()), int((surprise > 1).sum())


def landmark_job(
    model: ContourModel, array: xr.DataArray, sensors: Sequence[str] | None, use_time: bool
) -> Completion:
    """Return the job that predicts from the model's landmarks, wherever the array has them."""
    wanted, labels = model.points[model.landmarks].tolist(), array["point"].values.tolist()
    if inputs.is_named(array):
        sensors = model.sensors if sensors is None else sensors
        places = places_of(array, sensors) if len(sensors) else [*range(len(labels))]
        if len(places) != len(wanted):
            raise InputError(
                f"the model has {len(wanted)} landmarks, and there are {len(places)} sensors: first "
                "adapt it to the tongue's, with `tonguearray contours adapt MODEL EMA --sensors TT,TB,TD`"
            )
    elif sorted(labels) == sorted(wanted) and "point" in array.coords:
        places = [labels.index(label) for label in wanted]
    elif len(labels) == len(wanted):
        if (places := labels) != list(range(len(labels))):
            raise InputError(f"the model's landmarks are points {wanted}, and points {labels} were given")
    else:
        inputs.check_point_count(array, len(model.mean))
        places = model.landmarks.tolist()
    return Completion(model, places, inputs.is_named(array), use_time)


def completed(
    jobs: Sequence[Completion], array: xr.DataArray, source: xr.DataArray | xr.Dataset, filling: bool = False
) -> xr.Dataset:
    """Run each subject's job, and put the results with all of the source that is not about points."""
    model = jobs[0].model
    points, space = model.mean.shape
    positions = {"point": points, "space": space}, np.result_type(array.dtype, np.float32)
    outputs: dict[str, Output] = {"contour": positions, "sd": positions, "filled": ({"point": points}, bool)}
    if filling:
        outputs["surprise"] = {"point": points}, np.float32
    models = {name: job.model for name, job in zip(inputs.subjects(array), jobs, strict=True)}
    others = [each for each in sources_of(array) if is_stranger(models[each[0]], *each)]
    strangers = [f"{name} (session {session})" if session else name for name, session in others]
    if strangers and jobs[0].repair:
        raise InputError(
            f"the model was not made for {listed(strangers)}, so a repair would take true anatomy for "
            "mistracking: fit or adapt a model to each, or choose the model's own speaker with --subject"
        )
    made = over_runs([job.fill if filling else job.predict for job in jobs], array, [*outputs.values()])
    kept = source if isinstance(source, xr.Dataset) else source.coords.to_dataset()
    result = _in_axes(kept.drop_dims("point", errors="ignore"), space)
    result = result.assign(dict(zip(outputs, made, strict=True)))
    result = result.assign_coords(point=model.points, space=list("xyz"[:space]))
    result.attrs = {"kind": "contours", **model.credit} | ({"strangers": strangers} if strangers else {})
    if "frame" in result.dims:  # bare arrays get the labels that a store needs
        subjects = np.arange(result.sizes.get("subject", 1)).astype(str)
        if "subject" not in result.coords:
            result.coords["subject"] = subjects if "subject" in result.dims else subjects[0]
        if "frame" not in result.coords:
            result.coords["frame"] = np.arange(result.sizes["frame"])
    return result


def _in_axes(data: xr.Dataset, space: int) -> xr.Dataset:
    axes, labels = list("xyz"[:space]), data["space"].values.tolist() if "space" in data.coords else []
    return data.sel(space=axes) if labels != axes and set(axes) <= set(labels) else data


def _with_earlier(result: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """Keep what the source knew of its points: their confidence, and the marks of an earlier filling."""
    if "sd" in source:
        result["sd"] = result["sd"].where(result["filled"] | source["sd"].isnull(), source["sd"])
    if "filled" in source:
        result["filled"] = result["filled"] | source["filled"]
    result = result.assign({name: source.variables[name] for name in source.data_vars if name not in result})
    return with_polar(result) if "radius" in result and "origin" in result else result
