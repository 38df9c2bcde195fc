"""A simulated ultrasound study with a known finding: the tongue's root is further forward in voiced stops."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.phantom.contours import bump, contour_cohort
from tonguearray.schema import validate

ADVANCE = 2.0
"""Millimetres by which the root's last point is further forward in the middle of /d/ than of /t/."""

STIMULI = pd.DataFrame(
    [(v + c + v, v, voicing) for v in "aiu" for c, voicing in (("t", "voiceless"), ("d", "voiced"))],
    columns=["prompt", "vowel", "voicing"],
)
_FRAMES, _RATE, _POINTS = 16, 40.0, 16
_ALONG = np.linspace(0, 1, _POINTS)
_VOWELS = {"a": (0.4, -3.0), "i": (0.3, 3.0), "u": (0.55, 2.5)}  # where along the tongue, and mm upwards


def voicing_study(subjects: int = 8, *, repeats: int = 2, seed: int = 0) -> xr.Dataset:
    """Simulate tongue contours of speakers who say "ata", "ada", "iti", "idi", "utu" and "udu".

    Parameters
    ----------
    subjects, repeats
        How many speakers, and how often each says each word.
    seed
        Fixes the speakers and their variation.

    Returns
    -------
    xarray.Dataset
        Of kind ``contours``, with tiers "words" and "phones", and the columns ``vowel`` and ``voicing``.
        In the middle of /d/ the root is 2 mm further forward than in /t/, on average over speakers.

    Examples
    --------
    >>> ta.phantom.voicing_study(2).sizes["frame"]
    192
    """
    words = pd.concat([STIMULI] * repeats, ignore_index=True)
    study = contour_cohort(subjects, frames=len(words) * _FRAMES, points=_POINTS, seed=seed)
    random, time = np.random.default_rng([seed, subjects]), np.arange(_FRAMES) / _RATE
    rest = study["truth"].values.mean(axis=1, keepdims=True)
    wandering = 0.25 * (study["contour"].values - rest)
    contour = (rest + wandering).reshape(subjects, len(words), _FRAMES, _POINTS, 2)
    names, labels, speech = [], [], []
    for number, subject in enumerate(study["subject"].values):
        advance, said = random.normal(ADVANCE, 0.5), {}
        for turn, (word, vowel, voicing) in enumerate(words.to_numpy()):
            bounds = np.array([0, random.uniform(0.11, 0.15), random.uniform(0.22, 0.26), time[-1]]).round(3)
            closure = bump(bounds[1:3].mean(), 0.06, time)[:, None]
            place, height = _VOWELS[vowel]
            own = contour[number, turn]
            own[..., 1] += height * bump(place, 0.2, _ALONG) + 4 * closure * bump(0, 0.12, _ALONG)
            own[..., 0] += advance * (voicing == "voiced") * closure * bump(1, 0.2, _ALONG)
            names.append(f"{subject}_{word}_{turn // len(STIMULI) + 1}")
            labels.append(np.array([*word])[bounds[1:3].searchsorted(time, "right")])
            phones = list(zip(bounds[:-1], bounds[1:], word, strict=True))
            said[names[-1]] = Speech(tiers_of([("words", [(0, bounds[-1], word)]), ("phones", phones)]))
        speech.append(said)
    each = {name: np.tile(column, subjects) for name, column in words.items()} | {"recording": names}
    columns = {name: np.repeat(np.asarray(values, object), _FRAMES) for name, values in each.items()}
    columns |= {"label": np.ravel(labels), "time": np.tile(time, len(names))}
    study["contour"].values = contour.reshape(wandering.shape)
    coords = {name: (("subject", "frame"), values.reshape(subjects, -1)) for name, values in columns.items()}
    return validate(study.drop_vars("truth").assign(speech_variables(speech)).assign_coords(coords))
