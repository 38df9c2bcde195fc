"""The paper's experiments (section 3) on any contours, as one Dask graph."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tonguearray.contours.adaptation.methods import adaptable, adapted_network
from tonguearray.contours.core import gaps, inputs
from tonguearray.contours.core.inputs import Sample
from tonguearray.contours.core.landmarks import given_or_spread, presence, spread
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.contours.model.network import Network
from tonguearray.contours.training.fitting import SAMPLE, mean_errors, pooled, train
from tonguearray.contours.training.slips import read_clean_sample
from tonguearray.errors import InputError
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute, one_thread, task

_IMPUTATIONS = {"mean imputation": gaps.mean_imputed, "spline imputation": gaps.spline_imputed}
APPROACHES = (
    "baseline",
    "adaptation",
    "paper's adaptation",
    "retraining",
    *(f"{how} after {imputation}" for how in ("adaptation", "retraining") for imputation in _IMPUTATIONS),
)
VERSIONS = ("whole", "traced", *_IMPUTATIONS, "model")
_CENTRES, _FEWEST, _CONTOURS_AGAINST_K = 300, 25, 30


class Case(NamedTuple):
    contours: int
    landmark_count: int
    gaps: str
    missing: float


@one_thread()
def evaluate(
    contour: xr.DataArray | xr.Dataset,
    *,
    reference: xr.DataArray | xr.Dataset | str | None = None,
    landmarks: Sequence[int] | None = None,
    contours: Sequence[int] = (5, 10, 30, 60, 120),
    landmark_counts: Sequence[int] = (2, 3, 4, 5),
    missing: Sequence[float] = (0.0, 0.2, 0.4, 0.6),
    repeats: int = 5,
    seed: int = 0,
) -> xr.Dataset:
    """Measure the error against the number of contours N, of landmarks K, and the share of points missing.

    Each repeat tests on another fifth of a speaker's recordings, and draws N contours from the rest.

    Parameters
    ----------
    contour
        (frame, point, space) in mm, with or without ``subject``.
    reference
        Whose model is adapted: a subject's name, or other contours with as many points. By default the
        first subject. With one subject and no reference, nothing is adapted.
    landmarks
        For the experiments against N. By default three, spread over what is well seen.
    contours, landmark_counts, missing
        The values of N, K and the share hidden at random. K is varied at the N nearest to 30. Runs of 8
        points are tried at every N. Imputations are compared for runs and the largest share.
    repeats, seed
        How many random draws to make of each case, and the seed of those draws.

    Returns
    -------
    xarray.Dataset
        Of kind ``contour-evaluation``. ``error`` (subject, repeat, case, approach) is the mean distance in mm
        over the predicted points. ``paper_error`` also counts the landmarks, at zero, as the paper does. A
        case has the coordinates ``contours``, ``landmark_count``, ``gaps`` and ``missing``.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(1, frames=25, points=10)
    >>> result = ta.contours.evaluate(traced, contours=[8], landmark_counts=[3], missing=[0], repeats=1)
    >>> result.error.dims
    ('subject', 'repeat', 'case', 'approach')
    """
    array = inputs.cohort(contour)
    points, usual = array["point"].values, 3 if landmarks is None else len(landmarks)
    if inputs.is_named(array):
        raise InputError("the experiments need contours, and these are EMA")
    if min(repeats, *contours, *landmark_counts) < 1 or not all(0 <= share < 1 for share in missing):
        raise InputError(
            "repeats, contours and landmark counts must be 1 or more, and shares from 0 to below 1"
        )
    source, targets = _speakers(array, reference)
    cases = _cases(contours, [k for k in landmark_counts if k < len(points)], missing, usual, len(points))
    held = inputs.shared(source)
    reference_model = cache(lambda chosen: task(_trained, held, np.array(chosen)) if source else None)

    trials, examples = [], []
    for number, sample in enumerate(targets.values()):
        share = np.minimum(presence(sample.contour), presence((source or sample).contour))
        sets = {case.landmark_count: spread(share, case.landmark_count) for case in cases}
        sets[usual] = sets[usual] if landmarks is None else given_or_spread(landmarks, points, sample.contour)
        shared, folds = inputs.shared(sample), sample.folds()
        baseline = {
            (fold, k): task(_trained, task(getitem, shared, ~test), chosen)
            for (fold, test), (k, chosen) in product(enumerate(folds), sets.items())
        }
        for repeat, case in product(range(repeats), cases):
            fold, k = repeat % len(folds), case.landmark_count
            thorough = k == usual and (case.gaps == "runs" or case.missing == max(missing))
            models = baseline[fold, k], reference_model(tuple(sets[k]))
            trials.append(task(_trial, shared, folds[fold], *models, case, thorough, [seed, number, repeat]))
        examples.append(task(_examples, sample[folds[0]], baseline[0, usual], max(missing), seed))
    *errors, example = compute([*trials, examples[0]], label="Evaluating")

    error = np.reshape(errors, (len(targets), repeats, len(cases), len(APPROACHES), 2))
    settings = {
        "reference": reference if isinstance(reference, str) else None,
        "landmarks": landmarks,
        "seed": seed,
    }
    digests = fingerprint(array) + ("" if isinstance(reference, str | None) else f" {fingerprint(reference)}")
    labels = {"subject": list(targets), "repeat": range(repeats), "case": range(len(cases))}
    dims = *labels, "approach"
    about = {name: ("case", [getattr(case, name) for case in cases]) for name in Case._fields}
    return xr.Dataset(
        {
            "error": (dims, error[..., 0], {"units": "mm"}),
            "paper_error": (dims, error[..., 1], {"units": "mm"}),
            "example": (("version", "sample", "point", "space"), example, {"units": "mm"}),
        },
        {**labels, "approach": list(APPROACHES), **about, "version": list(VERSIONS)},
        {"kind": "contour-evaluation", **provenance(settings, digests)},
    )


def _speakers(array: xr.DataArray, reference: Any) -> tuple[Sample | None, dict[str, Sample]]:
    """Return the reference speaker's frames, and the frames of each subject to be tested."""
    names = [str(name) for name in array["subject"].values]
    targets = {name: read_clean_sample(array.isel(subject=[i]), SAMPLE)[0] for i, name in enumerate(names)}
    for name, sample in targets.items():
        if len(sample.contour) < _FEWEST:
            raise InputError(
                f"subject {name} has {len(sample.contour)} contours, and the experiments need {_FEWEST}"
            )
    if not isinstance(reference, str | None):
        other = inputs.cohort(reference, array.sizes["space"])
        inputs.check_point_count(array, other.sizes["point"])
        return pooled(read_clean_sample(other, SAMPLE)[0], other)[0], targets
    if reference is not None and (reference not in targets or len(targets) == 1):
        raise InputError(
            f"the reference must be one of two or more subjects ({', '.join(names)}), not {reference}"
        )
    return (targets.pop(reference or names[0]) if len(targets) > 1 else None), targets


def _cases(
    contours: Sequence[int], counts: Sequence[int], missing: Sequence[float], usual: int, points: int
) -> list[Case]:
    patterns = [("random", float(share)) for share in missing]
    middle = min(contours, key=lambda n: abs(n - _CONTOURS_AGAINST_K))
    against_n = [Case(n, usual, *gap) for gap in [*patterns, ("runs", gaps.RUN / points)] for n in contours]
    against_k = [Case(middle, k, *gap) for gap in patterns for k in counts]
    return list(dict.fromkeys(against_n + against_k))


def _trained(sample: Sample, landmarks: np.ndarray) -> ContourModel:
    return train(sample, landmarks, "rbf", _CENTRES).model


def _trial(
    sample: Sample,
    test: np.ndarray,
    baseline: ContourModel,
    reference: ContourModel | None,
    case: Case,
    thorough: bool,
    seed: list[int],
) -> np.ndarray:
    """Draw contours and gaps once, and return every approach's error on them, in both measures."""
    landmarks, random = baseline.landmarks, np.random.default_rng(seed)
    whole = np.isfinite(sample.contour[:, landmarks]).all(axis=(1, 2))
    drawn = sample[np.sort(random.permutation(np.flatnonzero(~test & whole))[: case.contours])]
    traced = gaps.hide(drawn.contour, case.gaps, case.missing, landmarks.tolist(), random)
    errors = dict.fromkeys(APPROACHES, (np.nan, np.nan))
    if len(traced) < case.contours or not (test & whole).any():
        return np.array(list(errors.values()))
    truth = sample.contour[test & whole]
    errors["baseline"] = _error(baseline.network, landmarks, truth)
    versions = {"": traced} | {f" after {name}": f(traced) for name, f in _IMPUTATIONS.items() if thorough}
    for suffix, values in versions.items():
        given = replace(drawn, contour=values)
        with suppress(InputError):  # too few contours for a model
            errors[f"retraining{suffix}"] = _error(_trained(given, landmarks).network, landmarks, truth)
            methods = {"adaptation": "regularised"} | ({} if suffix else {"paper's adaptation": "paper"})
            for name, method in methods.items():
                if reference:
                    few = adaptable(reference, given, method).contour
                    network = adapted_network(reference, few, method)[0]
                    errors[name + suffix] = _error(network, landmarks, truth)
    return np.array(list(errors.values()))


def _error(network: Network, landmarks: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    predicted = network(truth[:, landmarks].reshape(len(truth), -1)).reshape(truth.shape)
    errors = mean_errors(predicted - truth, landmarks)
    return errors.get("held_out_error", np.nan), errors.get("paper_error", np.nan)


def _examples(test: Sample, model: ContourModel, share: float, seed: int) -> np.ndarray:
    """Six held-out contours in each of ``VERSIONS``: three with random gaps, and three with a run."""
    random = np.random.default_rng(seed)
    fullest = np.argsort(np.isnan(test.contour).sum(axis=(1, 2)) + random.random(len(test.contour)))
    whole, keep = test.contour[np.resize(fullest, 6)], model.landmarks.tolist()
    halves = zip(np.split(whole, 2), ("random", "runs"), strict=True)
    traced = np.concatenate([gaps.hide(half, pattern, share, keep, random) for half, pattern in halves])
    at_mean = np.where(np.isnan(traced), model.mean, traced)
    return np.stack([whole, traced, at_mean, gaps.spline_imputed(traced), model.complete(traced)[0]])
