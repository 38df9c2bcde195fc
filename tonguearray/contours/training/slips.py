"""Keep slips, such as a lost decimal point or a gap written as 0,0, out of what a model learns from.

There is no model yet to judge them by. So `screen` is given one that allows any smooth tongue of about this
shape, anywhere. It does not depend on how much the speaker varies, which a few contours cannot show, so
a contour is never left out for being unusual: only a point that breaks its own contour is.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from tonguearray.contours.core import inputs
from tonguearray.contours.core.geometry import radius, smooth_covariance
from tonguearray.contours.core.inputs import Sample
from tonguearray.contours.model.dynamics import Dynamics
from tonguearray.contours.model.outliers import ENOUGH, screen
from tonguearray.curves import bridged, collapsed, median_of, present

# Standard deviations, as shares of the tongue's radius of about 27 mm. All are generous on purpose.
_SHIFT, _BEND, _NOISE = 1.0, 0.35, 0.03


def read_clean_sample(array: xr.DataArray, limit: int) -> tuple[Sample, np.ndarray, np.ndarray]:
    """Return what ``read_sample`` does with slips made missing, and each slip's subject, frame and point."""
    sample, totals = inputs.read_sample(array, limit)
    contour = sample.contour.copy()
    for subject in np.unique(sample.subject):
        contour[sample.subject == subject] = without_slips(contour[sample.subject == subject])
    row, point = np.nonzero(present(sample.contour) & ~present(contour))
    return replace(sample, contour=contour), totals, np.c_[sample.subject[row], sample.frame[row], point]


def with_slips_named(model: xr.Dataset, slips: np.ndarray | list, array: xr.DataArray) -> xr.Dataset:
    """Count the slips in a model's attributes, and name each by the labels of the array that it was in."""
    labels = {"subject": np.array(inputs.subjects(array), object)}
    labels |= {"frame": array["frame"].values, "point": model["point"].values}
    places = zip(labels, np.transpose(slips), strict=True) if len(slips) else ()
    named = {f"outlier_{dim}": ("outlier", labels[dim][at]) for dim, at in places}
    return model.assign(named).assign_attrs(outliers=len(slips))


def without_slips(contour: np.ndarray) -> np.ndarray:
    """Return one speaker's ``(frame, point, space)`` contours with the implausible points as NaN."""
    frames, points, space = contour.shape
    if present(contour).sum() < 8:
        return contour
    # Neighbours in the very same place stand for a gap. They would vouch for each other below.
    same = np.pad((np.diff(contour, axis=1) == 0).all(axis=2), ((0, 0), (1, 1)))
    kept = np.where((same[:, 1:] | same[:, :-1] | collapsed(contour)[:, None])[..., None], np.nan, contour)
    if not present(kept).any() or not radius(shape := _usual_shape(kept)) > 1e-6:
        return contour
    shift = np.kron(np.ones((points, points)), np.eye(space))
    spread = _SHIFT**2 * shift + _BEND**2 * smooth_covariance(shape) + _NOISE**2 * np.eye(shape.size)
    any_tongue = Dynamics.still(radius(shape) ** 2 * spread)
    good = screen((kept - shape).reshape(frames, -1), np.zeros(frames, int), any_tongue, space).surprise <= 1
    lost = (present(kept) & ~good).sum(axis=1, keepdims=True) > max(points / 4, 1)  # by the tracker
    return np.where((good & ~lost)[..., None], contour, np.nan)


def _usual_shape(contour: np.ndarray) -> np.ndarray:
    """Return the median shape or, as the medians of a few frames may be slips, a robust polynomial fit."""
    frame, point = np.nonzero(present(contour))
    counts = np.bincount(point, minlength=contour.shape[1])
    if np.median(counts[counts > 0]) >= ENOUGH:
        return bridged(median_of(contour, axis=0))
    degree = min(5, (int(np.count_nonzero(counts)) + 1) // 2)
    places = np.linspace(-1, 1, len(counts))
    design = np.polynomial.legendre.legvander(places.clip(*places[[point.min(), point.max()]]), degree)
    values, weight = contour[frame, point], np.ones((len(point), 1))
    for _ in range(10):  # iteratively reweighted least squares, under Cauchy's loss
        shape = design @ np.linalg.lstsq(design[point] * weight, values * weight)[0]
        away = np.linalg.norm(values - shape[point], axis=1, keepdims=True)
        weight = 1 / np.hypot(1, away / (2 * np.median(away) + 1e-9))
    return shape
