"""Find mistracked points: those that lie far from where their contour and the frames around put them."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from tonguearray.contours.model.conditioning import leave_out
from tonguearray.contours.model.dynamics import Dynamics
from tonguearray.curves import median_of

# A point is mistracked if it lies both this many standard deviations and this many mm from where it should.
_SIGMAS, _MILLIMETRES = 5.0, 2.5
_ALWAYS = 4.5  # mm that are enough however shaky the tracking, in a nearly whole frame between two others
_STRETCH = 1.3  # times those, for a stretch of points that jumps together: many stretches are tried
ENOUGH = 20  # frames for a point's median
_ROUNDS = 8  # the most points or stretches that one neighbourhood loses
_EDGES = 25  # places along the contour at which a stretch may start or end


class Screened(NamedTuple):
    """Each point's ``surprise``, the offsets that are ``kept``, and those with all their gaps ``filled``."""

    surprise: np.ndarray
    kept: np.ndarray
    filled: np.ndarray
    variance: np.ndarray


def screen(offsets: np.ndarray, lags: np.ndarray, dynamics: Dynamics, space: int) -> Screened:
    """Score the points of flat contours, in time order and less their mean. Over 1 is mistracked.

    One bad point makes its neighbours look bad too. So only the worst of a neighbourhood is taken out, and
    the frames near it are scored again.
    """
    kept, (filled, variance) = offsets.copy(), dynamics.complete(offsets, lags)
    squared, distance = _misfits(kept, filled, lags, dynamics, space)
    usual = np.ones((2, 1, squared.shape[2]))
    if len(offsets) >= ENOUGH:  # tracings that are noisier than the model expects set their own standard
        usual[0] = np.fmax(median_of(np.where(distance[0] > 0, distance[0], np.nan), 0) / (space - 0.63), 1)
        usual[1] = usual[0].mean()
    distance /= usual
    before, after = dynamics.sides(lags)
    enclosed = (before == 1) & (after == 1) & (np.isfinite(offsets).mean(axis=1) > 0.8)
    for _ in range(_ROUNDS):
        worst = _worst(distance * (_scores(squared, distance, enclosed) > 1), lags)
        if not worst.any():
            break
        kept[worst.repeat(space, axis=1)] = np.nan
        near, inner = (_frames_near(worst, reach) for reach in (4, 2))
        near_lags = np.where(np.roll(near, 1), lags, 0)[near]
        again = _misfits(kept[near], dynamics.complete(kept[near], near_lags)[0], near_lags, dynamics, space)
        squared[:, inner], distance[:, inner] = again[0][:, inner[near]], again[1][:, inner[near]] / usual
    surprise = _scores(squared, distance, enclosed).max(axis=0)
    if (removed := np.isnan(kept[:, ::space]) & np.isfinite(offsets[:, ::space])).any():
        # With all suspects gone, a point that was only beside one turns out to fit, and scores low.
        filled, variance = dynamics.complete(kept, lags)
        squares = ((offsets - filled) ** 2).reshape(len(offsets), -1, space)[removed]
        spread = variance.reshape(len(offsets), -1, space)[removed]
        apart = squares.sum(axis=1) / _MILLIMETRES**2, (squares / spread).sum(axis=1) / (_SIGMAS / 2) ** 2
        surprise[removed] = np.sqrt(np.minimum(*apart))
    return Screened(np.where(np.isnan(offsets[:, ::space]), np.nan, surprise), kept, filled, variance)


def _frames_near(marked: np.ndarray, reach: int) -> np.ndarray:
    """Mark the frames that lie at most ``reach`` frames from one with a marked point."""
    return np.convolve(marked.any(axis=1), np.ones(2 * reach + 1))[reach:-reach] > 0


def _misfits(
    offsets: np.ndarray, filled: np.ndarray, lags: np.ndarray, dynamics: Dynamics, space: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's squared distance from where it should be, in mm² and in variances.

    The first axis is what is taken to have jumped: the point alone, or a stretch that holds it.
    """
    (before, after), modes = dynamics.sides(lags), dynamics.modes
    back, information = np.linalg.inv(modes), dynamics.information(filled @ modes, lags)
    squared, distance = np.zeros((2, 2, len(offsets), offsets.shape[1] // space))
    kinds = np.minimum(before, after) * (dynamics.longest + 1) + np.maximum(before, after)
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        diagonal = dynamics.precision(before[rows[0]], after[rows[0]])
        expected, precision = information[rows] / diagonal @ back, modes * diagonal @ modes.T
        squared[0, rows], distance[0, rows] = leave_out(offsets[rows] - expected, precision, space)
        squared[1, rows], distance[1, rows] = _likeliest_stretch(filled[rows] - expected, precision, space)
    distance[1] *= np.isfinite(offsets[:, ::space])
    return squared, distance


def _likeliest_stretch(residual: np.ndarray, precision: np.ndarray, space: int) -> np.ndarray:
    """For each frame, find the run of points whose common shift explains most, and give them its size.

    The shift is the generalised least-squares estimate, and its score the likelihood-ratio statistic.
    """
    points = np.arange(len(precision) // space)
    edges = np.unique(np.linspace(0, len(points), _EDGES).round())
    runs = np.array([(a <= points) & (points < b) for a, b in combinations(edges, 2) if b - a > 1])
    moves = np.kron(runs[..., None], np.eye(space))
    weighted = moves.swapaxes(1, 2) @ precision
    root = np.linalg.inv(np.linalg.cholesky(weighted @ moves))
    scores = np.tensordot(residual, (root @ weighted).T, 1)  # (frame, space, run)
    best = np.einsum("fsr,fsr->fr", scores, scores).argmax(axis=1)
    score = scores[np.arange(len(best)), :, best]
    shift = np.einsum("fs,fst->ft", score, root[best])
    return (np.stack([shift, score]) ** 2).sum(axis=2, keepdims=True) * runs[best] / _STRETCH**2


def _scores(squared: np.ndarray, distance: np.ndarray, enclosed: np.ndarray) -> np.ndarray:
    unlikely = np.maximum(distance / _SIGMAS**2, squared / _ALWAYS**2 * (enclosed[:, None] & (distance > 0)))
    return np.sqrt(np.minimum(squared / _MILLIMETRES**2, unlikely))


def _worst(distance: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Choose the point or stretch that misfits most, in each frame that misfits more than those beside it."""
    top, linked = distance.max(axis=2).max(axis=0), lags > 0
    peak = (top > 0) & (top >= np.roll(top, 1) * linked) & (top >= np.roll(top * linked, -1))
    return peak[:, None] & (distance == top[:, None]).any(axis=0)
