"""Keeping spoilt recordings out of an atlas: copies, speakers who do not move, and other sentences."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import xarray as xr

from tonguearray import elastic
from tonguearray.atlas.core.cohort import gathered
from tonguearray.atlas.core.probes import artefact_frames, originals
from tonguearray.atlas.core.registered import without
from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.settings import Settings
from tonguearray.atlas.timing.alignment import with_others
from tonguearray.atlas.timing.labels import Said, commonest
from tonguearray.errors import InputError
from tonguearray.store.identity import digest
from tonguearray.store.stage import Stage

MOTIONLESS = 0.4  # of the median speaker's motion
LEAST_FRAMES = 10  # fewer can be made to fit anything
# The gain of the true order that one subject needs, and a cohort's median. The same sentence gains about
# 0.6, a mixture of sentences 0.35, and another sentence 0.1.
_GAIN, _USUAL_GAIN = 0.27, 0.45
_CLOSE = 0.88  # a fit that passes where the order makes no difference, as in "tatata"
_ROUNDS = 4


def copies_in(subjects: Sequence[Subject], settings: Settings) -> tuple[xr.Variable, dict[int, str]]:
    """Return the subject that each one is a copy of, if any, and the reasons for leaving copies out."""
    first = [subjects[k].name if k != n else "" for n, k in enumerate(originals(subjects))]
    reasons = {
        n: f"is the same recording as {name}"
        for n, name in enumerate(first)
        if name and not settings.keep_all
    }
    if len(subjects) - len(reasons) < min(2, len(subjects)):
        raise InputError(
            f"Every subject is the same recording as {subjects[0].name}, and an atlas needs at least two. "
            "Check the files that the cohort's table names."
        )
    return xr.Variable("subject", np.array(first, object)), reasons


def screened(
    stage: Stage, subjects: Sequence[Subject], reference: xr.Dataset, said: Sequence[Said], settings: Settings
) -> xr.Dataset:
    """Return the reference without those who do not move or say something else, and each ``agreement``."""
    long = np.median([each.measured.sum() for each in subjects]) >= LEAST_FRAMES
    if settings.keep_all:
        return reference
    before, activity = reference.weight.values > 0, np.array([each.activity for each in subjects])
    share = activity / (np.median(activity[before]) or 1)
    still = np.flatnonzero(before & (share < MOTIONLESS) & share.any() & long).tolist()
    kept = reference = without(
        reference, {n: f"hardly moves ({share[n]:.0%} as far as the others)" for n in still}
    )
    if (usable := reference.weight.values > 0).sum() < 2:
        raise _refusal("Only one of these subjects moves.")
    if settings.timing in ("events", "given"):  # the user has said which moments correspond
        return reference
    long &= usable.sum() > 2  # a single pair is too noisy to tell
    usual = commonest(list(compress(said, usable)))
    reasons: dict[int, str] = {}
    for _ in range(_ROUNDS):  # other sentences blur the mean, so all are judged again without them
        counted, last = kept.weight.values > 0, reasons
        pairs = with_others(stage, subjects, kept) if long else []
        order = order_test(stage, pairs, counted.sum() - counted)
        unclear = counted & (order.gain < _USUAL_GAIN) & [own.matches(usual) is None for own in said]
        repetitive = 2 * unclear.sum() > counted.sum()
        reasons = {n: why for n, why in other_words(order, repetitive, said, usual).items() if usable[n]}
        kept, most = without(reference, reasons), 2 * len(reasons) >= usable.sum()
        if most or reasons.keys() == last.keys():
            break
    if most or (repetitive and np.median(order.fit[counted]) < _CLOSE):
        raise _refusal("At least half of these subjects do not follow the others' speech.")
    kept = kept.assign(agreement=("subject", order.fit), repetitive=repetitive) if long else kept
    return kept.assign(words=usual.words) if usual.words else kept


class Order(NamedTuple):
    """Each signal's ``fit`` to a mean, and the share of the misfit in other orders that its true one removes.

    That is the ``gain``, and the ``quick_gain`` is the same without the slow changes. In a short or sparse
    movie those fit in any order, but in some speakers they agree best. So one speaker is judged by both.
    """

    fit: np.ndarray
    gain: np.ndarray
    quick_gain: np.ndarray


def order_test(stage: Stage, pairs: Sequence[tuple[np.ndarray, np.ndarray]], others: np.ndarray) -> Order:
    """Test each signal against its mean of so many ``others``, allowing for the noise in a mean of few.

    Without signals, all is NaN.
    """
    tasks = {f"words/{digest(others)[:12]}/{n}": partial(_fits, *pair) for n, pair in enumerate(pairs)}
    found = gathered(stage, "Comparing what is said", tasks, *Order._fields)
    fit, *gains = found if pairs else np.full((3, len(others)), np.nan)
    return Order(fit, *(gain * (1 + 1 / others) for gain in gains))


def other_words(order: Order, repetitive: bool, said: Sequence[Said], usual: Said) -> dict[int, str]:
    """Return why subjects are taken to say other words: by their labels, or else by the `order_test`."""
    reasons, gain = {}, (order.gain + order.quick_gain) / 2
    for n, own in enumerate(said):
        if (same := own.matches(usual)) is False:
            reasons[n] = f'says "{own.words}", where the others say "{usual.words}"'
        elif same is None and gain[n] < _GAIN and not (repetitive and order.fit[n] > _CLOSE):
            reasons[n] = "seems to say something else (it fits hardly better than in a scrambled order)"
    return reasons


def _fits(signal: np.ndarray, mean: np.ndarray) -> dict[str, float]:
    fit, gain = _against_other_orders(signal, mean)
    _, quick_gain = _against_other_orders(*map(elastic.without_slow_changes, (signal, mean)))
    return {"fit": fit, "gain": gain, "quick_gain": quick_gain}


def _against_other_orders(signal: np.ndarray, mean: np.ndarray) -> tuple[float, float]:
    """Return a signal's fit, and its gain over being played backwards, with its halves swapped, or both."""
    swapped = np.roll(signal, len(signal) // 2, axis=0)
    fit, *others = (elastic.agreement(each, mean) for each in (signal, signal[::-1], swapped, swapped[::-1]))
    chance = sum(others) / len(others)
    return fit, (fit - chance) / max(1 - chance, 1e-9)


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
