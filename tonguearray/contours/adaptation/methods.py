"""Carrying a model over to a new speaker, from a few contours with gaps or from EMA alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.contours.adaptation.correction import Correction, Strengths, error_shape
from tonguearray.contours.adaptation.local_maps import LocalMaps
from tonguearray.contours.adaptation.sensors import adapt_to_sensors
from tonguearray.contours.core import checks, inputs
from tonguearray.contours.core.geometry import flat_matrix, radius, regress, similarity, speaker_covariance
from tonguearray.contours.core.inputs import Sample
from tonguearray.contours.model.dataset import ContourModel, from_dataset, from_network, to_dataset
from tonguearray.contours.model.network import Network
from tonguearray.contours.model.strangers import sources_of
from tonguearray.contours.training.fitting import FEWEST_FRAMES, mean_errors, usable
from tonguearray.contours.training.slips import read_clean_sample, with_slips_named
from tonguearray.curves import mean_shape
from tonguearray.errors import InputError
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import one_thread

METHODS = ("regularised", "paper")
_MOST_CONTOURS = 300  # by then a model fitted afresh is as good
_BARE_SCALE = 1.75  # with only unnamed landmarks, a larger scale more likely means that they are other points


@one_thread()
def adapt(
    model: xr.Dataset,
    contour: xr.DataArray | xr.Dataset,
    *,
    method: str = "regularised",
    sensors: Sequence[str] | None = None,
    tip_offset: float = 10.0,
    palate: xr.DataArray | np.ndarray | None = None,
) -> xr.Dataset:
    """Adapt a model to a new speaker, who may differ in shape, pose and scale (the paper's section 2.2).

    Parameters
    ----------
    model
        The reference, from ``fit`` or ``reference_model``.
    contour
        One speaker's (frame, point, space) in mm, NaN where not measured: three or more contours with the
        model's number of points, or EMA, whose points are named.
    method
        For contours. ``"regularised"`` sets its own strengths; ``"paper"`` is equation 4 as it stands.
    sensors
        For EMA: the sensors on the tongue's midline, front to back. They become the landmarks. By default,
        those with names such as TT, TB, TD or T1 to T4.
    tip_offset
        For EMA: the distance in mm from the tongue's tip to the first sensor.
    palate
        For EMA: (palate_point, space) in mm, which no predicted point will rise above. By default that of
        an ``ema`` dataset.

    Returns
    -------
    xarray.Dataset
        A ``contour-model`` that takes and gives the new speaker's own coordinates. From contours, it has
        ``held_out_error`` as from ``fit``. From four sensors or more, ``sensor_error`` is the mean distance
        in mm from each sensor to the contour made without it, and ``held_out_error`` is their mean.

    Examples
    --------
    >>> few = ta.phantom.contour_cohort(1, frames=100).isel(frame=slice(0, None, 10))
    >>> ta.contours.adapt(ta.contours.reference_model(), few).attrs["frames_used"]
    10
    """
    reference = from_dataset(model)
    array = inputs.cohort(contour, reference.mean.shape[1])
    if method not in METHODS:
        raise InputError(f"method must be one of {METHODS}, not {method!r}")
    if array.sizes["subject"] > 1:
        some = ", ".join(map(str, array["subject"].values[:10]))
        raise InputError(f"a model is adapted to one speaker: choose one of {some} with --subject or sel")
    if sensors is not None or inputs.is_named(array):
        if palate is None and isinstance(contour, xr.Dataset) and "palate" in contour:
            palate = contour["palate"].transpose(..., "space")
        return adapt_to_sensors(reference, inputs.cohort(contour), sensors, tip_offset, palate)
    if palate is not None:
        raise InputError("a palate bounds a model adapted to EMA; with traced contours, leave it out")
    return _to_contours(reference, array, method, labelled="point" in contour.coords)


def _to_contours(reference: ContourModel, array: xr.DataArray, method: str, *, labelled: bool) -> xr.Dataset:
    """Adapt to the new speaker's contours. Bare landmarks are taken as contours with gaps."""
    whole, labels = array, reference.points[reference.landmarks]
    labelled = labelled and np.array_equal(np.sort(array["point"]), np.sort(labels))
    if bare := array.sizes["point"] == len(labels) != len(reference.mean):
        whole = (array if labelled else array.assign_coords(point=labels)).reindex(point=reference.points)
    inputs.check_point_count(whole, len(reference.mean))
    most = min(_MOST_CONTOURS, 50 + 2_000_000 // reference.mean.size**2)
    sample, totals, slips = read_clean_sample(whole, most)
    landmarks = checks.complete_frames(sample.contour[:, reference.landmarks])
    if len(landmarks) and len(labels) > 1:
        expected = reference.mean[reference.landmarks]
        tolerance = _BARE_SCALE if bare and not labelled else checks.SPEAKER_SCALE
        checks.check_units(landmarks, float(radius(expected)), tolerance)
        if bare:
            checks.check_order(landmarks, expected, [f"point {label}" for label in labels])
    model, facts = _adapted(reference, adaptable(reference, sample, method), method)
    facts |= provenance({"reference": reference.digest(), "method": method}, fingerprint(array))
    facts |= {"frames_given": int(totals.sum()), **reference.credit}
    result = to_dataset(replace(model, sources=sources_of(array)), whole["point"].values, facts)
    return with_slips_named(result, slips, array)


def adaptable(reference: ContourModel, sample: Sample, method: str) -> Sample:
    """Return the frames that an adaptation can use, or refuse them if they are too few."""
    sample = sample[usable(sample.contour, reference.landmarks, method)]
    seen = np.isfinite(sample.contour[..., 0]).any(axis=0)
    if len(sample.contour) < FEWEST_FRAMES or not seen[reference.landmarks].all() or seen.sum() < 2:
        raise InputError(
            f"adapting needs {FEWEST_FRAMES} or more contours that show the model's landmarks (positions "
            f"{reference.landmarks.tolist()}): `tonguearray contours prepare` resamples the part that is seen"
        )
    if len(reference.landmarks) == len(reference.mean):
        raise InputError("every point of this model is a landmark, so there is nothing to adapt")
    return sample


def adapted_network(
    reference: ContourModel, contour: np.ndarray, method: str, strengths: Strengths | None = None
) -> tuple[Network, Strengths | None]:
    """Adapt only the mapping from landmarks to contour, without error bars."""
    if method == "paper":
        return LocalMaps(reference, contour).network(), None
    correction = Correction(reference, contour)
    strengths = strengths or correction.strengths()
    return correction.network(strengths), strengths


def _adapted(reference: ContourModel, sample: Sample, method: str) -> tuple[ContourModel, dict]:
    """The adapted model, and facts for its attributes. Error bars come from holding contours out."""
    contour, given, mean = sample.contour, reference.given, mean_shape(sample.contour)
    network, strengths = adapted_network(reference, contour, method)
    back = similarity(reference.mean, mean)
    turn, inner = flat_matrix(back, len(mean)), flat_matrix(back, len(reference.landmarks))
    residual = _held_out(reference, sample, method, strengths)
    error = _error(reference, residual.reshape(len(contour), -1), turn, float(back.scale))

    centre = mean.ravel()[given]
    moves = np.nan_to_num(contour.reshape(len(contour), -1)[:, given] - centre)
    usual = inner.T @ reference.covariance[np.ix_(given, given)] @ inner  # counts as five frames
    spread = (moves.T @ moves + 5 * usual) / (len(moves) + 4)
    model = from_network(network, reference.landmarks, centre, spread, error)
    unseen = np.isnan(reference.variance) & np.isnan(mean.ravel())
    facts: dict[str, Any] = {"frames_used": len(contour), "scale": float(back.scale)}
    facts |= mean_errors(residual, reference.landmarks)
    if strengths:
        facts["strengths"] = strengths._asdict()
    return replace(model, variance=np.where(unseen, np.nan, model.variance)), facts


def _held_out(
    reference: ContourModel, sample: Sample, method: str, strengths: Strengths | None
) -> np.ndarray:
    residual = np.full_like(sample.contour, np.nan)
    for test in sample.folds():
        rest, landmarks = sample.contour[~test], sample.contour[test][:, reference.landmarks]
        if np.isfinite(rest[:, reference.landmarks]).any(axis=0).all():
            network = adapted_network(reference, rest, method, strengths)[0]
            predicted = network(landmarks.reshape(len(landmarks), -1))
            residual[test] = sample.contour[test] - predicted.reshape(-1, *reference.mean.shape)
    residual[:, reference.landmarks] *= 0
    return residual


def _error(reference: ContourModel, residual: np.ndarray, turn: np.ndarray, scale: float) -> np.ndarray:
    """Estimate the error's covariance from held-out errors and their usual pattern along the contour."""
    shape = turn.T @ error_shape(reference) @ turn / scale**2
    free = np.delete(np.arange(len(shape)), reference.given)
    pattern, count = np.sqrt(np.diag(shape)[free]), np.isfinite(residual[:, free]).sum(axis=0)
    # Errors have tails like Laplace's, whose 95% band is 3 mean distances: steadier than a mean square.
    sizes = np.nansum(np.abs(residual[:, free]), axis=0) * 3 / 1.96
    # Before any contour is seen, errors are a few times the reference's own, and the mean shape is unknown.
    own = np.sqrt(np.diag(regress(reference.covariance, reference.given)[1]).mean()) * scale
    level = ((sizes / pattern).sum() + len(free) * own) / (count.sum() + len(free))
    stretch = np.zeros(len(shape))
    stretch[free] = (sizes / pattern + 8 * level) / (count + 8)
    anatomy = speaker_covariance(reference.mean) * scale**2
    known = np.union1d(reference.given, free[count > 0])
    return shape * np.outer(stretch, stretch) + regress(anatomy, known)[1]
