"""Means of images that may have gaps: between two frames, and over many."""

import math

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from tonguearray.jit import kernel

_CLIPPED = -1, 2


def neighbours(positions: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the ``(position, 2)`` frames on either side of fractional positions.

    One that is not ``present`` gives way to the other. Both are -1 if neither is, or if the position is NaN.
    """
    pairs = np.nan_to_num([np.floor(positions), np.ceil(positions)], nan=-1).astype(np.int64).T
    pairs = np.where(present[pairs], pairs, -1)
    return np.where(pairs < 0, pairs[:, ::-1], pairs)


def blended(
    stack: np.ndarray, pairs: np.ndarray, shares: np.ndarray, scale: np.ndarray | None = None
) -> np.ndarray:
    """Mix a share of each pair's second frame into its first. Each fills the other's gaps, and -1 gives NaN.

    A ``scale``'s two ends become 0 and 1, and values far outside it are clipped, so that no one speaker's
    bright spot can outweigh the others in a mean.
    """
    rows = np.require(stack, float32, ["C", "W"]).reshape(len(stack), -1)
    out = np.empty((len(pairs), rows.shape[1]), float32)
    ends = np.array((*scale, *_CLIPPED) if scale is not None else (0, 1, -np.inf, np.inf), float32)
    _blend(rows, np.ascontiguousarray(pairs), shares.astype(float32), ends, out)
    out[pairs[:, 0] < 0] = np.nan
    return out.reshape(-1, *stack.shape[1:])


def accumulate(images: np.ndarray, weights: ArrayLike, sums: np.ndarray) -> None:
    """Add the weighted measured voxels to ``sums[0]``, and their weight to ``sums[1]``.

    The frames of a stack are all added to one image of sums, or each to its own in a stack of sums.
    """
    size = math.prod(images.shape[-3:])
    _accumulate(images.reshape(-1, size), np.array(weights, float32, ndmin=1), *sums.reshape(2, -1, size))


def mean_of(sums: np.ndarray) -> np.ndarray:
    """Return the mean that `accumulate` has gathered; NaN where nothing was measured."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[0] / sums[1]


@kernel
def _blend(
    rows: np.ndarray, pairs: np.ndarray, shares: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    dark, gain, low, high = ends[0], float32(1) / (ends[1] - ends[0]), ends[2], ends[3]
    for n in range(len(out)):
        first, second, share, mixed = rows[pairs[n, 0]], rows[pairs[n, 1]], shares[n], out[n]
        for i in range(mixed.size):
            early = second[i] if np.isnan(first[i]) else first[i]
            late = first[i] if np.isnan(second[i]) else second[i]
            value = gain * (early + share * (late - early) - dark)
            value = low if value < low else value
            mixed[i] = high if value > high else value


@kernel
def _accumulate(rows: np.ndarray, weights: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
    for n in range(len(rows)):
        values, weight = rows[n], weights[n % len(weights)]
        total, count = totals[n % len(totals)], counts[n % len(counts)]
        for i in range(values.size):
            share = weight * float32(not np.isnan(values[i]))
            total[i] += share * (float32(0) if np.isnan(values[i]) else values[i])
            count[i] += share
