"""Simulated EMA of consonants whose gestures have known landmarks."""

import numpy as np
import xarray as xr

from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.schema import validate

_REST = {"TT": (-15, -8), "TD": (-50, 0), "UL": (10, 5), "LL": (8, -25)}  # mm forward and up
_CONSONANTS = {"t": ("TT", 60), "k": ("TD", 100), "p": ("LL", 85)}  # the sensor, and degrees up from forward
_TOKEN = 0.8  # s from one consonant to the next
# The share of a movement of least jerk that passes before it has 20% of its speed.
_EDGE = (1 - np.sqrt(1 - np.sqrt(0.2))) / 2


def gesture_study(
    subjects: int = 2, *, repeats: int = 2, rate: float = 200.0, noise: float = 0.1, seed: int = 0
) -> xr.Dataset:
    """Simulate EMA of speakers who say "ata aka apa". Each consonant closes, holds and opens smoothly.

    Parameters
    ----------
    subjects, repeats
        How many speakers, and how often each says the three words in one recording, with a, i and u in turn.
    rate, noise
        Samples a second, and the standard deviation of each coordinate's noise in mm.
    seed
        Fixes the movements and the noise.

    Returns
    -------
    xarray.Dataset
        Of kind ``ema``, with tiers "phones" and "words". On ``(subject, consonant)`` are the true times in
        seconds: ``true_onset``, ``true_peak_speed_time`` and so on, as ``ta.measures.gestures`` names them,
        and ``true_hold``, for which the articulator stands still.

    Examples
    --------
    >>> ta.phantom.gesture_study(1)["point"].values.tolist()
    ['TT', 'TD', 'UL', 'LL']
    """
    random, phones = np.random.default_rng(seed), [*_CONSONANTS] * repeats
    time, shape = np.arange(0, _TOKEN * len(phones), 1 / rate), (subjects, len(phones))
    spans = (0.12, 0.2), (0.0, 0.06), (0.12, 0.2)
    closing, hold, opening = (random.uniform(low, high, shape) for low, high in spans)
    middle = _TOKEN * (np.arange(len(phones)) + random.uniform(0.45, 0.55, shape))
    arrives, leaves, size = middle - hold / 2, middle + hold / 2, random.uniform(8, 14, shape)
    position = random.normal([*_REST.values()], noise, (subjects, len(time), len(_REST), 2))
    for n, phone in enumerate(phones):
        sensor, degrees = _CONSONANTS[phone]
        way = _least_jerk(1 + (time - arrives[:, [n]]) / closing[:, [n]])
        way -= _least_jerk((time - leaves[:, [n]]) / opening[:, [n]])
        heading = np.cos(np.radians([degrees, 90 - degrees]))
        position[:, :, [*_REST].index(sensor)] += (size[:, [n]] * way)[..., None] * heading
    truth = {
        "onset": arrives - (1 - _EDGE) * closing,
        "peak_speed_time": arrives - closing / 2,
        "target": arrives - _EDGE * closing,
        "greatest_constriction": middle,
        "hold": hold,
        "release": leaves + _EDGE * opening,
        "release_peak_speed_time": leaves + opening / 2,
        "offset": leaves + (1 - _EDGE) * opening,
    }
    labels = [zip(*own, phones, strict=True) for own in zip(truth["target"], truth["release"], strict=True)]
    vowels = np.resize(np.repeat([*"aiu"], len(_CONSONANTS)), len(phones))
    words = [(n * _TOKEN, (n + 1) * _TOKEN, f"{v}{phones[n]}{v}") for n, v in enumerate(vowels)]
    speech = [{"words": Speech(tiers_of([("phones", list(own)), ("words", words)]))} for own in labels]
    variables = {f"true_{name}": (("subject", "consonant"), values) for name, values in truth.items()}
    coords = {
        "subject": [f"S{n:02}" for n in range(subjects)],
        "frame": np.arange(len(time)),
        "point": [*_REST],
        "space": ["x", "y"],
        "time": (("subject", "frame"), np.tile(time, (subjects, 1))),
        "recording": (("subject", "frame"), np.full((subjects, len(time)), "words", object)),
    }
    ema = xr.Dataset({"position": (("subject", "frame", "point", "space"), position), **variables}, coords)
    return validate(ema.assign(speech_variables(speech)), "ema")


def _least_jerk(share: np.ndarray) -> np.ndarray:
    share = share.clip(0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)
