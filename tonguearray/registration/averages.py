"""Means of images that may have gaps: between two frames, and over many."""

import math

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from tonguearray.registration.kernels import mixing

_CLIPPED = -1, 2


def neighbours(positions: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the ``(position, 2)`` frames on either side of fractional positions.

    One that is not ``present`` gives way to the other. Both are -1 if neither is, or if the position is NaN.
    """
    pairs = np.nan_to_num([np.floor(positions), np.ceil(positions)], nan=-1).astype(np.int64).T
    pairs = np.where(present[pairs], pairs, -1)
    return np.where(pairs < 0, pairs[:, ::-1], pairs)


def blended(
    stack: np.ndarray, pairs: np.ndarray, shares: np.ndarray, scale: tuple[float, float] | None = None
) -> np.ndarray:
    """Mix a share of each pair's second frame into its first. A pair of -1 gives NaN.

    A ``scale``'s two ends become 0 and 1, and values far outside it are clipped, so that no one speaker's
    bright spot can outweigh the others in a mean.
    """
    out, size = np.empty((len(pairs), *stack.shape[1:]), float32), math.prod(stack.shape[1:])
    settings = (scale[0], 1 / (scale[1] - scale[0]), *_CLIPPED) if scale else (0, 1, -np.inf, np.inf)
    mixing.blend(
        np.require(stack, float32, ["C", "W"]).reshape(-1, size),
        np.ascontiguousarray(pairs),
        shares.astype(float32),
        np.array(settings, float32),
        out.reshape(-1, size),
    )
    out[pairs[:, 0] < 0] = np.nan
    return out


def accumulate(images: np.ndarray, weights: ArrayLike, sums: np.ndarray) -> None:
    """Add the weighted measured voxels to ``sums[0]``, and their weight to ``sums[1]``.

    The frames of a stack are all added to one image of sums, or each to its own in a stack of sums.
    """
    size = math.prod(images.shape[-3:])
    totals, counts = sums.reshape(2, -1, size)
    mixing.accumulate(images.reshape(-1, size), np.array(weights, float32, ndmin=1), totals, counts)


def mean_of(sums: np.ndarray) -> np.ndarray:
    """Return the mean that `accumulate` has gathered; NaN where nothing was measured."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[0] / sums[1]
