"""Keeping spoilt recordings out of an atlas: copies, speakers who do not move, and other sentences."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.atlas.core.probes import artefact_frames, originals
from tonguearray.atlas.core.registered import without
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing.alignment import agreements, pair_agreements
from tonguearray.errors import InputError
from tonguearray.store.stage import Stage

MOTIONLESS = 0.4  # of the median speaker's motion
_LEAST_FRAMES = 10  # fewer can be made to fit anything
# A speaker's disagreement with the others may exceed the usual by this factor, and then by this margin.
_FACTOR, _MARGIN = 1.3, 0.04
_OWN_LEAD = 0.65  # of the usual lead over playing backwards: with more, a speaker is only unusual
_BACKWARDS = -0.05  # a speaker who fits this much better backwards gets less of that margin
_GOOD_AGREEMENT = 0.88
# A lead over playing backwards, as a share of the disagreement: with the others' mean, and within pairs.
_DOUBTFUL_LEAD, _LEAST_LEAD = 1.1, 0.38


def copies_in(subjects: Sequence[Subject], settings: Settings) -> tuple[xr.Variable, dict[int, str]]:
    """Return the subject that each one is a copy of, if any, and the reasons for leaving copies out."""
    first = [subjects[k].name if k != n else "" for n, k in enumerate(originals(subjects))]
    reasons = {
        n: f"is the same recording as {name}"
        for n, name in enumerate(first)
        if name and not settings.keep_all
    }
    if len(subjects) - len(reasons) < 2:
        raise InputError(
            f"Every subject is the same recording as {subjects[0].name}, and an atlas needs at least two. "
            "Check the files that the cohort's table names."
        )
    return xr.Variable("subject", np.array(first, object)), reasons


def screened(stage: Stage, subjects: Sequence[Subject], cohort: xr.Dataset, settings: Settings) -> xr.Dataset:
    """Return the cohort without those who do not move or say something else, and each one's ``agreement``."""
    if settings.keep_all or np.median([each.measured.sum() for each in subjects]) < _LEAST_FRAMES:
        return cohort
    before, activity = (cohort.weight.values > 0), np.array([each.activity for each in subjects])
    share = activity / (np.median(activity[before]) or 1)
    still = np.flatnonzero(before & (share < MOTIONLESS) & share.any()).tolist()
    kept = cohort = without(cohort, {n: f"hardly moves ({share[n]:.0%} as far as the others)" for n in still})
    if (cohort.weight.values > 0).sum() < 2:
        raise _refusal("Only one of these subjects moves.")
    if settings.timing in ("events", "given"):  # the user has said which moments correspond
        return cohort
    for turn in range(3):
        fit, lead = _fit_and_lead(agreements(stage, subjects, kept))
        usual, usual_lead = (
            np.median(fit[(kept.weight.values > 0)]),
            np.median(lead[(kept.weight.values > 0)]),
        )
        # Other sentences pull the median down, so suspects are first judged against the better speakers.
        standard = usual if turn else np.percentile(fit[(kept.weight.values > 0)], 75)
        excess = 1 - fit - _FACTOR * (1 - standard)
        unlike = (cohort.weight.values > 0) & (
            (excess > _MARGIN) & (lead < _OWN_LEAD * usual_lead)
            | (excess > _MARGIN / 4) & (lead < _BACKWARDS)
        )
        if (cohort.weight.values > 0).sum() < 3 or (
            unlike == (cohort.weight.values > 0) & ~(kept.weight.values > 0)
        ).all():
            break
        if 2 * unlike.sum() >= (cohort.weight.values > 0).sum():
            raise _refusal("At least half of these subjects do not follow the others' speech.")
        reason = "seems to say something else (agreement {:.2f}, where the others have {:.2f})"
        kept = without(cohort, {n: reason.format(fit[n], usual) for n in np.flatnonzero(unlike).tolist()})
    if usual_lead < _DOUBTFUL_LEAD * (1 - usual):
        _check_pairs(stage, subjects, kept)
    return kept.assign(agreement=("subject", fit))


def _check_pairs(stage: Stage, subjects: Sequence[Subject], cohort: xr.Dataset) -> None:
    """Refuse a cohort whose typical pair does not say the same. A single pair is too noisy to tell."""
    if (count := (cohort.weight.values > 0).sum()) < 3:
        return
    fit, lead = np.median(_fit_and_lead(pair_agreements(stage, subjects, cohort)), axis=1)
    # An utterance such as "aba" fits as well backwards, so a good fit alone is enough.
    if fit < _GOOD_AGREEMENT and lead < _LEAST_LEAD * min(count / 5, 1) * (1 - fit):
        raise _refusal("These subjects fit each other hardly better forwards than played backwards.")


def _fit_and_lead(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how well signals agree, and by how much better than when one is played backwards."""
    return found[:, 0, 0], (found[:, 0] - found[:, 1]).sum(axis=1)


def _refusal(cause: str) -> InputError:
    return InputError(
        f"{cause} An atlas needs the same utterance from everyone, trimmed alike, so check what each one "
        "says. To build it all the same, add --keep-all (keep_all=True)."
    )


def left_out(atlas: xr.Dataset) -> str:
    """Return sentences that name the subjects and frames that do not count, and why. Empty if all count."""
    names, reasons = atlas.subject.values, atlas.exclusion.values
    said = [
        f"{name} is left out, as it {reason}." for name, reason in zip(names, reasons, strict=True) if reason
    ]
    for n in np.flatnonzero(reasons == "").tolist() if "included" in atlas else ():
        if (frames := artefact_frames(atlas, n)).size:
            listed = ", ".join(map(str, frames[:10])) + (" and more" if len(frames) > 10 else "")
            said.append(f"These frames of {names[n]} are artefacts, and are not used: {listed}.")
        if missed := int((~atlas.included.values[n]).sum()):
            said.append(f"{names[n]} is left out of {missed} of {atlas.sizes['frame']} frames.")
    return " ".join(said)
