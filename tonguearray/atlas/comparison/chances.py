"""How often a normal speaker strays as far as a new one, judged by the atlas's speakers when left out.

Three things can be amiss: the pattern of motion somewhere, too little motion somewhere, and too little motion
overall. Each test gets a share of the false alarms, so the smallest corrected p-value holds for all three.
"""

from functools import lru_cache

import numpy as np
import xarray as xr
from scipy import optimize, special

LEVEL = 0.05
_PATTERN, _LOCAL, _OVERALL = 0.4, 0.5, 0.1
_SIMULATED, _LARGE_GROUP = 4000, 500


def pattern_chances(atlas: xr.Dataset, peaks: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each peak deviation's corrected p-value, and the peak for which that is `LEVEL`."""
    (mean, sd), count = atlas.normal_peak.values, int(atlas.normal_speakers)
    if not sd > 0:
        return np.full(len(peaks), np.nan), np.nan
    limit = _limit(count, _PATTERN)
    scores = (np.log(peaks.clip(1e-6)) - mean) / sd
    return _corrected(beyond(scores, count), _PATTERN), float(np.exp(min(mean + limit * sd, 50)))


def range_chances(atlas: xr.Dataset, deficits: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Return the corrected p-value of each speaker's largest local deficit or overall log range."""
    (mean, sd), count = atlas.normal_deficit.values, int(atlas.normal_speakers)
    if not sd > 0:
        return np.full(len(deficits), np.nan)
    t = overall / (float(atlas.normal_overall_sd) * np.sqrt(1 + 1 / count))
    local = _corrected(beyond((deficits - mean) / sd, count), _LOCAL)
    return np.minimum(local, _corrected(special.stdtr(count - 1, t), _OVERALL))


def range_thresholds(atlas: xr.Dataset) -> tuple[float, float]:
    """Return the local deficit and the overall range at which `range_chances` reach `LEVEL`."""
    (mean, sd), count = atlas.normal_deficit.values, int(atlas.normal_speakers)
    t = special.stdtrit(count - 1, 1 - (1 - LEVEL) ** _OVERALL)
    overall = np.exp(t * float(atlas.normal_overall_sd) * np.sqrt(1 + 1 / count))
    return (mean + sd * _limit(count, _LOCAL), overall) if sd > 0 else (np.nan, np.nan)


def beyond(scores: np.ndarray | float, count: int) -> np.ndarray:
    """Return the chance that a new maximum lies this many sample SDs above the mean of ``count`` others.

    Ranks among 22 speakers could give no chance under 1 in 23, so maxima are taken to follow Gumbel's law.
    The chance is averaged over simulated groups, which allows for the error of their mean and SD as
    Student's t does.
    """
    means, sds = _groups(min(count, _LARGE_GROUP))
    return -np.expm1(-np.exp(-(means + np.multiply.outer(scores, sds)).clip(-10))).mean(axis=-1)


def _limit(count: int, share: float) -> float:
    """Return the score at which a test with this share of the false alarms has the p-value `LEVEL`."""
    return optimize.brentq(lambda score: _corrected(beyond(score, count), share) - LEVEL, 0, 1e4)


@lru_cache(maxsize=4)
def _groups(count: int) -> tuple[np.ndarray, np.ndarray]:
    groups = np.random.default_rng(0).gumbel(size=(_SIMULATED, count))
    return groups.mean(axis=1), groups.std(axis=1, ddof=1)


def _corrected(chance: np.ndarray, share: float) -> np.ndarray:
    """Return Šidák's correction for a test that has this share of the false alarms."""
    return -np.expm1(np.log1p(-np.minimum(chance, 1 - 1e-15)) / share)
