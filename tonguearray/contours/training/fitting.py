"""Learning a model from one speaker or many (section 2.1 of the paper)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, piece, spans
from tonguearray.contours.core import inputs
from tonguearray.contours.core.geometry import columns, regress
from tonguearray.contours.core.inputs import Sample
from tonguearray.contours.core.landmarks import given_or_spread, presence
from tonguearray.contours.model.conditioning import condition
from tonguearray.contours.model.dataset import ContourModel, growth, to_dataset
from tonguearray.contours.model.mixture import fit_mixture, moments
from tonguearray.contours.model.network import Network, k_means
from tonguearray.contours.model.pooling import Speakers, align_speakers
from tonguearray.contours.model.strangers import sources_of
from tonguearray.contours.training.regression import (
    PENALTIES,
    Basis,
    Equations,
    Problem,
    Rows,
    cross_validate,
)
from tonguearray.contours.training.slips import read_clean_sample, with_slips_named, without_slips
from tonguearray.curves import present
from tonguearray.errors import InputError
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute, one_thread, task

METHODS = ("rbf", "linear", "paper")
# In units of the landmarks' total standard deviation. With no linear term, wider Gaussians must do its work.
WIDTHS = {"rbf": [0.5, 1.0, 2.0], "linear": [np.inf], "paper": [1.0, 2.0, 4.0]}
SAMPLE = 8000  # frames that choose the centres, width and penalty; all frames set the weights
FEWEST_FRAMES, _FEWEST_A_SPEAKER = 3, 10
_BATCH = 4096  # frames whose features are in memory at once
_SURE = 0.25  # the share of a point's variance that may be left when it counts as known


@one_thread()
def fit(
    contour: xr.DataArray | xr.Dataset,
    *,
    landmarks: Sequence[int] | None = None,
    method: str = "rbf",
    centres: int = 300,
) -> xr.Dataset:
    """Learn to predict whole contours from a few landmarks (the paper's equation 2).

    Points that cannot be right, such as a lost decimal point or a gap written as 0,0, are left out.

    Parameters
    ----------
    contour
        (frame, point, space) in mm, in 2D or 3D, NaN where not measured. Cross-validation holds out whole
        values of a ``recording`` coordinate, or else blocks of frames. With a ``subject`` dimension the
        speakers are aligned and pooled, count equally, and are held out whole.
    landmarks
        Values of the ``point`` coordinate, which counts from 0. By default four, spread over the points
        that 90% of frames have.
    method
        ``"rbf"``: Gaussians plus a linear term. ``"linear"``: that term alone. ``"paper"``: radial Gaussians
        alone, on the frames that have every landmark.
    centres
        The most Gaussians to use.

    Returns
    -------
    xarray.Dataset
        Of kind ``contour-model``. Its attribute ``held_out_error`` is the mean distance in mm between the
        predicted points and the traced ones, on recordings that were held out. ``paper_error`` also counts
        the landmarks, at zero, as the paper does. ``outliers`` is the number of points left out, and
        ``outlier_subject``, ``outlier_frame`` and ``outlier_point`` name them.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=100)
    >>> model = ta.contours.fit(traced, landmarks=[1, 8, 18])
    >>> model.attrs["held_out_error"] < 0.5
    True
    """
    if method not in METHODS or not 1 <= centres <= 2000:
        raise InputError(
            f"method must be one of {METHODS} and centres 1 to 2000, not {method!r} and {centres}"
        )
    array = inputs.cohort(contour)
    if inputs.is_named(array) or array.sizes["point"] < 3:
        raise InputError("a model is fitted to contours of 3 points or more; for EMA, adapt a fitted model")
    sample, totals, slips = read_clean_sample(array, SAMPLE)
    points, given = array["point"].values, int(totals.sum())
    # A name with a handful of frames is more likely a typing slip than a speaker, and shows no mean shape.
    scant = (totals > 0) & (totals < min(_FEWEST_A_SPEAKER, totals.max() / 10))
    sample, totals = sample[~scant[sample.subject]], totals * ~scant
    sample, speakers = pooled(sample, array)
    chosen = given_or_spread(landmarks, points, sample.contour)
    model, basis, table, facts = train(sample, chosen, method, centres)
    model = replace(model, speakers=speakers, sources=sources_of(array.isel(subject=totals > 0)))
    if totals.sum() > len(sample.contour):
        equations, facts["frames_used"], slips = _all_frames(model, basis, method, array, sample, totals)
        model = _solved(model, basis, equations, facts["penalty"])
    settings = {"method": method, "centres": centres, "landmarks": points[chosen].tolist()}
    facts |= provenance(settings, fingerprint(array)) | {"frames_given": given}
    if scant.any():
        facts["subjects_left_out"] = [str(name) for name in array["subject"].values[scant]]
    seen = presence(sample.contour[usable(sample.contour, chosen, method)])
    result = to_dataset(model, points, facts, point_seen=seen, cv_error=table)
    return with_slips_named(result.assign_coords(cv_width=WIDTHS[method], cv_penalty=PENALTIES), slips, array)


class Training(NamedTuple):
    """A model, with the basis that cross-validation chose, its table of errors, and facts for attributes."""

    model: ContourModel
    basis: Basis
    table: np.ndarray
    facts: dict[str, Any]


def pooled(sample: Sample, array: xr.DataArray) -> tuple[Sample, Speakers | None]:
    """Move several subjects' contours into common coordinates. A single subject's stay as they are."""
    subjects, subject = np.unique(sample.subject, return_inverse=True)
    if len(subjects) == 1:
        return sample, None
    names = [str(name) for name in array["subject"].values[subjects]]
    speakers = align_speakers(names, [sample.contour[sample.subject == number] for number in subjects])
    return replace(sample, contour=speakers.to_common(sample.contour, subject)), speakers


def train(sample: Sample, landmarks: np.ndarray, method: str, centres: int) -> Training:
    """Fit a model to frames that are in memory, and cross-validate it."""
    sample = sample[usable(sample.contour, landmarks, method)]
    count, shape = len(sample.contour), sample.contour.shape[1:]
    if count < FEWEST_FRAMES:
        raise InputError(f"only {count} frames have the landmarks, and a model needs {FEWEST_FRAMES} or more")
    if not np.nanmax(np.abs(sample.contour - np.nanmean(sample.contour, axis=1, keepdims=True))) > 0:
        raise InputError("every contour has all its points in one place: check the import")
    mean, covariance = moments(sample.contour, sample.weight)
    given = columns(landmarks, shape[1])
    metric = _metric(covariance[np.ix_(given, given)], 0.0 if method == "paper" else 0.25)
    network = Network(mean[given], metric, np.empty((0, len(given))), np.empty(0), np.empty(0))
    mixture = fit_mixture(sample.contour, sample.weight, mean, covariance)
    model = ContourModel(landmarks, network, mean.reshape(shape), covariance, mixture, np.empty(0), np.inf)

    (known, rows), folds = _rows(model, sample.contour, sample.weight, method), sample.folds()
    means = k_means(rows.inputs, 0 if method == "linear" else min(centres, (count + 1) // 2))
    bases = [task(Basis, means, width, method != "paper") for width in WIDTHS[method]]
    others = np.delete(np.arange(shape[0]), landmarks)
    table = cross_validate(bases, rows.at(others) if len(others) else rows, folds)
    row, column = np.unravel_index(table.argmin(), table.shape)
    basis, penalty = Basis(means, WIDTHS[method][row], method != "paper"), PENALTIES[column]

    problem, residual = Problem(basis, rows), np.empty(rows.target.shape)
    for test in folds:
        residual[test] = problem.held_out(test, [penalty])[0]
    residual[:, landmarks] *= 0  # a prediction keeps the landmarks as given
    model = _calibrated(_solved(model, basis, problem.equations, penalty), known, residual)
    errors = mean_errors(residual, landmarks)
    # The search may have scored only a few of the points. Its best entry is made to agree with the headline.
    table *= errors.get("held_out_error", 0) / max(table.min(), 1e-12)
    return Training(model, basis, table, errors | {"frames_used": count, "penalty": penalty})


def mean_errors(residual: np.ndarray, landmarks: np.ndarray) -> dict[str, float]:
    """Return the mean distance over the predicted points, and the paper's, which counts landmarks as 0."""
    distance = np.linalg.norm(residual, axis=-1)
    predicted = np.delete(distance, landmarks, axis=1)
    if not np.isfinite(predicted).any():
        return {}
    paper = np.nansum(predicted) / np.isfinite(distance).sum()
    return {"held_out_error": float(np.nanmean(predicted)), "paper_error": float(paper)}


def usable(contour: np.ndarray, landmarks: np.ndarray, method: str) -> np.ndarray:
    """Mark the frames that have every landmark, or enough other points to tell where the missing ones are."""
    seen = present(contour)
    enough = seen.sum(axis=1) > min(len(landmarks), seen.shape[1] // 2)
    return seen[:, landmarks].all(axis=1) | (enough & (method != "paper"))


def _rows(
    model: ContourModel, contour: np.ndarray, weight: np.ndarray, method: str
) -> tuple[np.ndarray, Rows]:
    """Return each frame's landmarks, inferred where missing, and the data for the regression.

    The default also learns from a missing point where the frame's other points leave little doubt about it.
    """
    values, traced = contour.reshape(len(contour), model.mean.size), present(contour)
    found = condition(values, model.mean.ravel(), model.covariance)
    excess = (found.variance - _SURE * np.diag(model.covariance)).reshape(contour.shape).sum(axis=2)
    known = traced | ((excess < 0) & (method == "rbf"))
    known[:, model.landmarks] = True
    target = np.where(known[..., None], found.filled.reshape(contour.shape), np.nan) - model.mean
    landmarks = found.filled[:, model.given]
    return landmarks, Rows(model.network.inputs(landmarks), target, traced, weight)


def _metric(covariance: np.ndarray, power: float) -> np.ndarray:
    """Return the matrix that gives the landmarks a total variance of 1.

    A ``power`` of 0.25 also whitens them half-way, which lets small movements count too.
    """
    variances, axes = np.linalg.eigh(covariance)
    return axes * variances**-power / np.sqrt((variances ** (1 - 2 * power)).sum())


def _solved(model: ContourModel, basis: Basis, equations: Equations, penalty: float) -> ContourModel:
    weights = basis.solve(equations, penalty)
    weights[0] += model.mean
    return replace(model, network=basis.network(model.network, weights))


def _calibrated(model: ContourModel, known: np.ndarray, residual: np.ndarray) -> ContourModel:
    """Set the error bars from the held-out errors: their size, and how they grow for unusual landmarks."""
    squares = residual.reshape(len(residual), -1) ** 2
    seen, novelty = np.isfinite(squares), model.novelty(known)
    squares, count = np.nan_to_num(squares), seen.sum(axis=0)
    prior = np.diag(regress(model.covariance, model.given)[1]).clip(0)  # counts as two frames
    others = np.setdiff1d(np.arange(len(count)), model.given)
    trials = []
    for steadiness in len(model.given) * 2.0 ** np.arange(-2, 4):
        factor = growth(novelty, steadiness, len(model.given))
        variance = ((squares / factor).sum(axis=0) + 2 * prior) / (count + 2)
        cost = (seen[:, others] * np.log(factor * variance[others])).sum()
        trials.append((cost, steadiness, np.where(count > 0, variance, np.nan)))
    _, steadiness, variance = min(trials, key=lambda trial: trial[0])
    # Gaps leave fewer errors to judge a point by. Its band widens as Student's 95% quantile does.
    wider = (1 + 1.21 / (count + 2)) / (1 + 1.21 / (len(residual) + 2))
    return replace(model, variance=variance * wider**2, steadiness=steadiness)


def _all_frames(
    model: ContourModel, basis: Basis, method: str, array: xr.DataArray, sample: Sample, totals: np.ndarray
) -> list:
    """Return what `_block_sums` does for every frame, and not only for the sample."""
    shared, rank = inputs.shared((model, basis, method)), np.cumsum(totals > 0) - 1
    weights = np.bincount(sample.subject, sample.weight, len(totals)) / totals.clip(1)
    weights *= totals.sum() / sample.weight.sum()
    sums = [
        task(_block_sums, shared, piece(array, span), span, rank[span.subject], weights[span.subject])
        for span in spans(inputs.reach(array.data), array, most=_BATCH)
        if totals[span.subject]
    ]
    return compute([reduce(partial(task, _added), sums)], label="Fitting to every frame")[0]


def _block_sums(shared: tuple, values: np.ndarray, span: Span, speaker: int, weight: float) -> list:
    """Return a block's normal equations, its count of frames, and its list of slips."""
    (model, basis, method), given = shared, inputs.measured(values)
    clean = without_slips(given)
    lost = np.argwhere(present(given) & ~present(clean))
    slips = [(span.subject, span.start + row, point) for row, point in lost]
    contour = model.to_common(clean[usable(clean, model.landmarks, method)], speaker)
    rows = _rows(model, contour, np.full(len(contour), weight), method)[1]
    apart = np.arange(len(model.mean))  # points that share their gaps here may not do so in other blocks
    return [Equations.of(basis.design(rows.inputs), rows.target, rows.weight, apart), len(contour), slips]


def _added(first: list, second: list) -> list:
    return [a + b for a, b in zip(first, second, strict=True)]
