"""How often a normal speaker strays as far as a new one, judged by the atlas's speakers when left out.

Three things can be amiss: the pattern of motion somewhere, too little motion somewhere, and too little motion
overall. Each test gets a share of the false alarms, so the smallest corrected p-value holds for all three.
"""

from functools import lru_cache

import numpy as np
import xarray as xr
from scipy import optimize, special

from tonguearray.atlas.core.variables import described

LEVEL = 0.05
_PATTERN, _LOCAL, _OVERALL = 0.4, 0.5, 0.1
_SIMULATED, _LARGE_GROUP = 4000, 500


def chances(atlas: xr.Dataset, found: xr.Dataset) -> xr.Dataset:
    """Return the speakers' corrected p-values, and the thresholds at which each test's is `LEVEL`.

    Both are NaN where the atlas's speakers are too few, or do not differ.
    """
    count, log_peaks = int(atlas.normal_speakers), np.log(found.peak_deviation.values.clip(1e-6))
    pattern_p, log_peak = _of_maxima(log_peaks, atlas.normal_peak.values, count, _PATTERN)
    local_p, shortfall = _of_maxima(found.shortfall.values, atlas.normal_deficit.values, count, _LOCAL)
    spread = np.nan if np.isnan(shortfall) else float(atlas.normal_overall_sd) * np.sqrt(1 + 1 / count)
    overall_p = _corrected(special.stdtr(count - 1, np.log(found.overall_range.values) / spread), _OVERALL)
    range_p = np.minimum(local_p, overall_p)
    return described(
        pattern_p=pattern_p,
        range_p=range_p,
        p_value=np.fmin(pattern_p, range_p),
        threshold=np.exp(np.minimum(log_peak, 50)),
        shortfall_threshold=shortfall,
        overall_range_threshold=np.exp(spread * special.stdtrit(count - 1, 1 - (1 - LEVEL) ** _OVERALL)),
    )


def _of_maxima(values: np.ndarray, moments: np.ndarray, count: int, share: float) -> tuple[np.ndarray, float]:
    """Return the p-values and the threshold of a test with this share of the false alarms."""
    mean, sd = moments
    if not sd > 0:
        return np.full(len(values), np.nan), np.nan
    limit = optimize.brentq(lambda score: _corrected(beyond(score, count), share) - LEVEL, 0, 1e4)
    return _corrected(beyond((values - mean) / sd, count), share), mean + limit * sd


def beyond(scores: np.ndarray | float, count: int) -> np.ndarray:
    """Return the chance that a new maximum lies this many sample SDs above the mean of ``count`` others.

    Ranks among 22 speakers could give no chance under 1 in 23, so maxima are taken to follow Gumbel's law.
    The chance is averaged over simulated groups, which allows for the error of their mean and SD as
    Student's t does.
    """
    means, sds = _groups(min(count, _LARGE_GROUP))
    return -np.expm1(-np.exp(-(means + np.multiply.outer(scores, sds)).clip(-10))).mean(axis=-1)


@lru_cache(maxsize=4)
def _groups(count: int) -> tuple[np.ndarray, np.ndarray]:
    groups = np.random.default_rng(0).gumbel(size=(_SIMULATED, count))
    return groups.mean(axis=1), groups.std(axis=1, ddof=1)


def _corrected(chance: np.ndarray, share: float) -> np.ndarray:
    """Return Šidák's correction for a test that has this share of the false alarms."""
    return -np.expm1(np.log1p(-np.minimum(chance, 1 - 1e-15)) / share)
