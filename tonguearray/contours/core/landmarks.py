"""Which points are landmarks: the user's, checked against the gaps, or a default spread."""

from collections.abc import Sequence

import numpy as np

from tonguearray.errors import InputError


def presence(contour: np.ndarray) -> np.ndarray:
    """The share of frames that have each point."""
    return np.isfinite(contour[..., 0]).mean(axis=0)


def well_seen(share: np.ndarray, count: int) -> np.ndarray:
    """Positions of the points seen in 90% of frames or, if those are too few, nearly as often as any."""
    usual = share >= 0.9
    # A point with no well-seen neighbour is the stray end of a fan spline rather than tongue.
    joined = usual & (np.append(usual[1:], False) | np.append(False, usual[:-1]))
    for candidates in (joined, usual, share >= 0.9 * share.max()):
        if candidates.sum() >= count:
            return np.flatnonzero(candidates)
    return np.sort(np.argsort(-share, kind="stable")[:count])


def spread(share: np.ndarray, count: int) -> np.ndarray:
    """Positions of ``count`` landmarks from near the tip to near the root of what is well seen."""
    candidates = well_seen(share, count)
    picks = np.rint(np.linspace(0.05, 0.85, count) * (len(candidates) - 1)).astype(int)
    return candidates[picks] if len(set(picks)) == count else candidates[:count]


def given_or_spread(labels: Sequence[int] | None, points: np.ndarray, contour: np.ndarray) -> np.ndarray:
    """Positions of the landmarks asked for, refused if mostly absent; or of the default four."""
    share = presence(contour)
    if labels is None:
        return spread(share, min(4, len(points) - 1))
    labels, known = np.ravel(labels).tolist(), points.tolist()
    if not labels or len(set(labels)) < len(labels) or not set(labels) <= set(known):
        raise InputError(
            f"landmarks must be different points from {known[0]} to {known[-1]}, and {labels} are not"
        )
    chosen = np.array([known.index(label) for label in labels])
    absent = chosen[share[chosen] < 0.5 * share.max()]
    if len(absent):
        causes = ", ".join(f"{points[point]} is seen in {share[point]:.0%} of frames" for point in absent)
        raise InputError(
            f"a landmark is mostly absent: point {causes}. "
            f"Try landmarks {','.join(map(str, points[spread(share, len(chosen))]))}, which are well seen"
        )
    return chosen
