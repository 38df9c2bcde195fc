"""The largest t that chance gives over all places, and the p-values and the band that follow from it.

This is a rotation test (Langsrud, "Rotation tests"). Each source of variance has a row for each residual,
and a top row for its share of the estimate. If there is no effect, any rotation of those rows is as likely as
the data, so a random direction gives a null estimate and its variance, with the data's own correlation
between places. A true effect distorts those values. So once one is found, places are judged against a second
null, whose top row is a stand-in for the estimate's unknown error.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tonguearray.jit import kernel
from tonguearray.stats.estimates import Estimate, Sources
from tonguearray.stats.groups import combinations, inverse, sums

ALPHA = 0.05
_NUMBERS_AT_A_TIME = 1 << 21
_TINY = np.float32(1e-12)
_FEW_SIGNS = 16  # arrangements of a source's signs, at which its draws are half signs and half noise
_TAILS = 3  # degrees of freedom of the Student's t that real speakers' errors are taken to follow


class Draws(NamedTuple):
    """How many rotations to draw, and which."""

    size: int
    seed: int


def null_scores(found: Estimate, floor: float, draws: Draws) -> np.ndarray:
    """Return the largest score of the places that vary in each draw, with the estimate and without it."""
    places = np.flatnonzero(found.varies)
    places = places[np.lexsort((found.pattern[places], found.nominal[places]))]
    if not len(places):
        return np.zeros((2, draws.size))
    # The kernel takes the rows of all sources together, sorted by their source and their set.
    models, error = [each.whole.model for each in found.sources], np.sqrt(found.se[places] ** 2 + floor)
    source = np.concatenate([model.category + n * models[0].sizes[1] for n, model in enumerate(models)])
    sets = combinations(source, np.concatenate([model.family for model in models]))
    order = np.argsort(sets, kind="stable")
    rows = np.concatenate([each.rows[:, places] for each in found.sources])[order] / error
    seen = np.concatenate([each.seen for each in found.sources])[order]
    tops = np.concatenate([_tops(each, found, places, error, floor) for each in found.sources], axis=2)
    floors = (np.array([0 * error, found.lowest[places]]) + floor) / error**2
    given = [np.ascontiguousarray(each.T, np.float32) for each in (rows, tops, floors, seen)]
    given += [
        found.nominal[places],
        found.pattern[places],
        source[order],
        np.append(0, np.bincount(sets).cumsum()),
    ]
    random, step, result = np.random.default_rng(draws.seed), max(_NUMBERS_AT_A_TIME // len(order), 256), []
    for start in range(0, draws.size, step):
        directions = [_directions(each, random, min(step, draws.size - start)) for each in found.sources]
        drawn, leads = (np.concatenate(each, dtype=np.float32) for each in zip(*directions, strict=True))
        result.append(_largest(drawn[order], leads, *given))
    return np.concatenate(result, axis=1)


def _blur(sources: Sources) -> np.ndarray:
    """Return the size of the noise in each source's draws, beside signs of size 1."""
    sizes = np.bincount(sources.whole.model.category, minlength=len(sources.freedom))
    return _FEW_SIGNS * 0.5 ** sizes.clip(max=60)


def _directions(sources: Sources, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw directions, and return their parts along the residual rows and along each source's top row.

    Where plain means are compared, a direction turns each row's sign, as in the wild bootstrap. That is
    right even if some scatter far more than others. Few rows have too few signs, so noise blurs them.
    """
    model, source, blur = sources.whole.model, sources.whole.model.category, _blur(sources)
    along = (sources.shares * inverse(np.sqrt(sums(sources.shares**2, source)))[source])[:, None]
    drawn, noise = np.zeros((len(source), count), np.float32), np.ones((len(source), 1))
    if not model.terms:
        drawn += (random.integers(2, size=drawn.shape, dtype=np.int8) * 2 - 1) * along.astype(np.float32)
        noise = (blur[source] / np.sqrt(np.bincount(source)[source]))[:, None]
    if noise.max() > 1e-4:
        drawn += random.standard_normal(drawn.shape, np.float32) * noise.astype(np.float32)
    leads = (along.T * (source == np.arange(len(blur))[:, None])).astype(np.float32) @ drawn
    # Residuals have no part along the covariates, so neither has a draw.
    return sources.whole.residuals(drawn) if model.terms else drawn, leads


def _tops(
    sources: Sources, found: Estimate, places: np.ndarray, size: np.ndarray, floor: float
) -> np.ndarray:
    """Return ``(4, null, source, place)`` values, in units of each place's ``size``, that describe a source.

    They are its top row, a factor that keeps the rows' mean square, its whole sum of squares, and 1 over its
    degrees of freedom. In the second null, the estimate's error is taken to be its distance from a robust
    estimate, one step of that for Student's t. Few residuals give too few directions to tell distant places
    apart, so there a ramp is added.
    """
    source, count, pattern = sources.whole.model.category, len(sources.freedom), found.pattern[places]
    rows, variance, freedom = (
        sources.rows[:, places],
        sources.variance[:, places],
        sources.freedom[:, pattern],
    )
    own = variance / found.se[places] ** 2 * found.difference[places]
    along = sources.shares[:, None] * sources.seen[:, pattern]
    weighted = along * inverse(rows**2 + _TAILS * variance[source])
    error = -sums(weighted * rows, source, count) * inverse(sums(weighted * along, source, count))
    error *= np.sqrt(sums(along**2, source, count))
    if not floor:
        error += np.sqrt(variance) * np.outer(_blur(sources).clip(max=2), places / len(found.se) - 0.5)
    squares = variance * freedom
    factor = np.array([np.ones(own.shape), np.sqrt((squares + variance) * inverse(squares + error**2))])
    top = (np.array([own, error]) / size).clip(-1e6, 1e6)
    return np.array([top, factor, (squares / size**2 + top**2) * factor**2, [inverse(freedom)] * 2])


@kernel
def _largest(
    drawn: np.ndarray,
    leads: np.ndarray,
    rows: np.ndarray,
    tops: np.ndarray,
    floors: np.ndarray,
    seen: np.ndarray,
    nominal: np.ndarray,
    pattern: np.ndarray,
    sources: np.ndarray,
    sets: np.ndarray,
) -> np.ndarray:
    """Return the largest score over the places, for each null and draw.

    Each place has residual ``rows``, ``tops``, two ``floors`` (one is added to the variance, and the other
    bounds it), and a ``pattern`` of gaps that says which rows are ``seen``. Each row has one of the
    ``sources``, and ``sets`` holds the bounds of their sets.
    """
    size, bounds = drawn.shape[1], np.searchsorted(sources, np.arange(len(leads) + 1))
    result, dot, squares = np.zeros((2, size)), np.zeros(size, np.float32), drawn * drawn
    estimates, variances, largest = np.zeros((3, 2, size), np.float32)
    for place in range(len(rows)):
        if place == 0 or pattern[place] != pattern[place - 1]:
            scales = leads * leads  # which bring each source's part of a draw to length 1 among its residuals
            for each in range(len(sets) - 1):
                first, last = sets[each], sets[each + 1]
                own = seen[pattern[place], first:last]
                total, share = own @ drawn[first:last], np.float32(1 / max(own.sum(), 1))
                scales[sources[first]] += own @ squares[first:last] - total * total * share
            scales = np.float32(1) / np.sqrt(np.maximum(scales, _TINY))
        for source in np.flatnonzero(tops[place, :, 0, 3]):
            first, last = bounds[source], bounds[source + 1]
            np.dot(rows[place, first:last], drawn[first:last], dot)
            lead, scale = leads[source], scales[source]
            for null in range(2):
                top, factor, whole, share = tops[place, source, null]
                estimate, variance = estimates[null], variances[null]
                for draw in range(size):
                    part = (dot[draw] + top * lead[draw]) * scale[draw] * factor
                    estimate[draw] += part
                    variance[draw] += (whole - part * part) * share
        added, lowest = floors[place, 0], max(floors[place, 1], _TINY)
        for null in range(2):
            estimate, variance, best = estimates[null], variances[null], largest[null]
            for draw in range(size):
                best[draw] = max(best[draw], estimate[draw] ** 2 / max(variance[draw] + added, lowest))
                estimate[draw] = variance[draw] = 0
        if place + 1 == len(rows) or nominal[place + 1] != nominal[place]:
            result = np.maximum(result, (nominal[place] - 0.5) * np.log1p(largest / nominal[place]))
            largest[:] = 0
    return result


def judged(found: dict[str, np.ndarray], floors: np.ndarray, nulls: np.ndarray) -> dict[str, np.ndarray]:
    """Add t, the band and p-values to a family's ``(difference, place)`` estimates, given its null scores."""
    varies = found.pop("varies")
    nominal, least = found.pop("nominal")[varies], found.pop("least")[varies]
    difference, se, df = (found[name][varies] for name in ("difference", "se", "df"))
    t = 0 * found["se"]  # t is 0 where no unit shows any difference
    p_value, reach = 1 + t, t.copy()
    t[varies] = difference / se
    if len(se) > 1:
        error = np.sqrt(se**2 + floors.repeat(varies.sum(axis=1)))
        p_value[varies], limit = _corrected(np.abs(difference) / error, nominal, least, nulls)
    else:  # one number needs no correction
        error, limit = se, special.stdtrit(df, 1 - ALPHA / 2)
        p_value[varies] = (2 * special.stdtr(df, -np.abs(t[varies]))).clip(1e-30)
    reach[varies] = error * limit
    low, high = found["difference"] - reach, np.add(found["difference"], reach, out=reach)
    return found | {"t": t, "low": low, "high": high, "p_value": p_value}


def _corrected(
    t: np.ndarray, nominal: np.ndarray, least: np.ndarray, nulls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Judge each t against the largest by chance: return its p-value, and the t at which that would be 0.05.

    Places with gaps have fewer ``nominal`` degrees of freedom, so t is first brought to a score that is near
    a normal deviate's square (Wallace, "Bounds on normal approximations to Student's and the chi-square
    distributions"). The draws cannot tell how rare a very clear difference is. There Bonferroni's bound
    serves, with the ``least`` degrees of freedom of any source.
    """
    score = (nominal - 0.5) * np.log1p(t * t / nominal)
    (null, without), count = np.sort(nulls, axis=1), nulls.shape[1] + 1
    best, rank = score.max(), int(ALPHA * count)
    overall = (count - null.searchsorted(best)) / count
    null = without if best > max(null[-rank], without[-rank]) else null
    p_value = np.maximum((count - null.searchsorted(score)) / count, overall)
    clear = p_value <= ALPHA
    bound = 2 * len(t) * special.stdtr(least[clear], -t[clear])
    p_value[clear] = np.fmin(p_value[clear], bound.clip(1e-30))
    return p_value, np.sqrt(nominal * np.expm1(null[-rank] / (nominal - 0.5)))
