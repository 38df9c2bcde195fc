"""Contours from EMA alone in one step: adapt a reference to each speaker's sensors, and predict."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.blocks import lengths
from tonguearray.contours.adaptation.methods import adapt
from tonguearray.contours.adaptation.reference import reference_model
from tonguearray.contours.core import inputs
from tonguearray.contours.model.dataset import from_dataset
from tonguearray.contours.prediction import completed, landmark_job
from tonguearray.errors import InputError
from tonguearray.schema import validate
from tonguearray.store import provenance


def from_ema(
    ema: xr.Dataset,
    *,
    sensors: Sequence[str] | None = None,
    tip_offset: float = 10.0,
    reference: xr.Dataset | None = None,
) -> xr.Dataset:
    """Make whole tongue contours, with error bars, for speakers of whom there is only EMA.

    The contours pass through the sensors and stay under the palate, if there is one. Behind the last sensor
    they are an average tongue that moves with the sensors, so look at ``sd`` before measuring there.

    Parameters
    ----------
    ema
        An ``ema`` dataset of one or more subjects, in mm.
    sensors
        The sensors on the tongue's midline, front to back. By default, those with names such as TT, TB, TD
        or T1 to T4.
    tip_offset
        The distance in mm from the tongue's tip to the first sensor.
    reference
        The model to adapt to each subject. By default, ``reference_model()``.

    Returns
    -------
    xarray.Dataset
        Of kind ``contours``, as from ``predict``. For each subject it names the ``sensors`` that were used.
        With four or more, ``sensor_error`` is the mean distance in mm from a hidden sensor to the contour.

    Examples
    --------
    >>> ema = ta.phantom.contour_sensors(ta.phantom.contour_cohort(1, frames=100))
    >>> ta.contours.from_ema(ema).contour.shape
    (1, 100, 24, 2)
    """
    ema, reference = validate(ema, "ema"), reference_model() if reference is None else reference
    array, jobs, errors = inputs.positions(ema, reference.sizes.get("space")), [], []
    for number, count in enumerate(lengths(ema)):
        own = ema.isel(subject=[number], frame=slice(max(count, 1)))
        try:
            model = adapt(reference, own, sensors=sensors, tip_offset=tip_offset)
        except InputError as error:
            raise InputError(f"subject {own['subject'].item()}: {error}") from error
        jobs.append(landmark_job(from_dataset(model), array, None, use_time=True))
        errors.append(model.attrs.get("held_out_error", np.nan))
    result = completed(jobs, array, ema)
    result["sensors"] = "subject", np.array([",".join(job.model.sensors) for job in jobs], object)
    result["sensor_error"] = "subject", errors, {"units": "mm"}
    digests = " ".join(job.model.digest() for job in jobs)
    return result.assign_attrs(provenance({"sensors": sensors, "tip_offset": tip_offset}, digests))
