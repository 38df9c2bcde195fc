"""Means of images that may have gaps: between two frames, and over many."""

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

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
    """Mix a share of each pair's second frame into its first. Each fills the other's gaps, and -1 gives NaN.

    A ``scale``'s two ends become 0 and 1, and values far outside it are clipped, so that no one speaker's
    bright spot can outweigh the others in a mean.
    """
    out, late = (stack[frames].astype(float32, order="C", copy=False) for frames in pairs.T)
    np.copyto(out, late, where=np.isnan(out))
    late -= out
    late[np.isnan(late)] = 0
    out += late * shares.astype(float32).reshape(-1, *[1] * (out.ndim - 1))
    if scale:
        out -= float32(scale[0])
        out /= float32(scale[1] - scale[0])
        out.clip(*_CLIPPED, out=out)
    out[pairs[:, 0] < 0] = np.nan
    return out


def accumulate(images: np.ndarray, weights: ArrayLike, sums: np.ndarray) -> None:
    """Add the weighted measured voxels to ``sums[0]``, and their weight to ``sums[1]``.

    The frames of a stack are all added to one image of sums, or each to its own in a stack of sums.
    """
    images = images.reshape(-1, *images.shape[-3:])
    shares = np.array(weights, float32).reshape(-1, 1, 1, 1) * ~np.isnan(images)
    for total, terms in zip(sums, (np.where(shares, images, 0) * shares, shares), strict=True):
        total += terms.reshape(-1, *total.shape).sum(axis=0)


def mean_of(sums: np.ndarray) -> np.ndarray:
    """Return the mean that `accumulate` has gathered; NaN where nothing was measured."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[0] / sums[1]
