"""Where to glue the sensors: a cross-validated search over sets of landmarks."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import xarray as xr

from tonguearray.contours.core import inputs
from tonguearray.contours.core.geometry import columns, regress
from tonguearray.contours.core.inputs import Sample
from tonguearray.contours.core.landmarks import given_or_spread, presence, well_seen
from tonguearray.contours.model.conditioning import condition
from tonguearray.contours.model.mixture import moments
from tonguearray.contours.training.fitting import pooled
from tonguearray.contours.training.slips import read_clean_sample
from tonguearray.errors import InputError
from tonguearray.tasks import compute, one_thread, task

_SAMPLE, _STARTS = 1500, 4


@one_thread()
def place_landmarks(
    contour: xr.DataArray | xr.Dataset, *, count: int = 3, among: Sequence[int] | None = None
) -> list[int]:
    """Find where to glue sensors: the points from which the rest of the contour is best predicted.

    Parameters
    ----------
    contour
        Traced contours, as for ``fit``.
    count
        How many landmarks to place.
    among
        The points that can take a sensor, such as the front half. By default all that are well seen.

    Returns
    -------
    list of int
        Values of the ``point`` coordinate, for ``fit(..., landmarks=...)``.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=100)
    >>> len(ta.contours.place_landmarks(traced, count=3, among=range(14)))
    3
    """
    array = inputs.cohort(contour)
    sample, points = pooled(read_clean_sample(array, _SAMPLE)[0], array)[0], array["point"].values
    seen = well_seen(presence(sample.contour), count)
    allowed = seen if among is None else given_or_spread(among, points, sample.contour)
    if not 1 <= count <= len(allowed) or len(sample.contour) < 10:
        raise InputError(
            f"cannot place {count} landmarks among {len(allowed)} points from {len(sample.contour)} "
            "contours: give 10 contours or more, and a count from 1 to the number of points"
        )
    folds = compute([task(_fold, sample, test) for test in sample.folds()])
    random = np.random.default_rng(0)
    starts = [tuple(sorted(random.choice(allowed, count, replace=False))) for _ in range(_STARTS)]
    error: Callable[..., float] = cache(lambda chosen: _error(folds, chosen))
    return points[list(min((_exchange(error, start, allowed) for start in starts), key=error))].tolist()


def _fold(sample: Sample, test: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training frames' covariance, the test frames' offsets from the mean, and their weights."""
    mean, covariance = moments(sample.contour[~test], sample.weight[~test])
    filled = condition(sample.contour[test].reshape(test.sum(), -1), mean, covariance).filled
    return covariance, filled - mean, np.isfinite(sample.contour[test, :, 0]) * sample.weight[test, None]


def _error(folds: list, chosen: tuple[int, ...]) -> float:
    total = 0.0
    for covariance, values, weight in folds:
        given = columns(np.array(chosen), values.shape[1] // weight.shape[1])
        residual = (values - values[:, given] @ regress(covariance, given)[0]).reshape(*weight.shape, -1)
        total += (np.sqrt(np.einsum("...i,...i", residual, residual)) * weight).sum()
    return total


def _exchange(error: Callable[..., float], chosen: tuple[int, ...], allowed: np.ndarray) -> tuple[int, ...]:
    """Move one landmark at a time to its best place, until no move helps."""
    while True:
        moves = [
            tuple(sorted({*chosen, new} - {old})) for old in chosen for new in np.setdiff1d(allowed, chosen)
        ]
        best = min([chosen, *moves], key=error)
        if best == chosen:
            return chosen
        chosen = best
