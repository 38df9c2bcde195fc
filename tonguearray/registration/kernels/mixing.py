"""Mixtures and sums of images that may have gaps. Here each item of a stack is flat."""

import numpy as np
from numpy import float32

from tonguearray.jit import kernel


@kernel
def blend(
    stack: np.ndarray, pairs: np.ndarray, shares: np.ndarray, scale: np.ndarray, outs: np.ndarray
) -> None:
    """Mix a share of each pair's second item into its first. Each fills the other's gaps.

    ``scale`` has the value that becomes 0, the gain, and the lowest and highest result.
    """
    dark, gain, low, high = scale[0], scale[1], scale[2], scale[3]
    for item in range(len(outs)):
        a, b, share, out = stack[pairs[item, 0]], stack[pairs[item, 1]], shares[item], outs[item]
        for i in range(out.size):
            early = a[i] if a[i] == a[i] else b[i]
            late = b[i] if b[i] == b[i] else a[i]
            value = gain * (early + share * (late - early) - dark)
            value = low if value < low else value
            out[i] = high if value > high else value


@kernel
def accumulate(stack: np.ndarray, weights: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
    """Add each item's weighted measured voxels to its total, and their weight to its count."""
    for item in range(len(stack)):
        values, weight = stack[item], weights[item % len(weights)]
        total, count = totals[item % len(totals)], counts[item % len(counts)]
        for i in range(values.size):
            value = values[i]
            share = weight * float32(value == value)  # a choice here would compile to masked stores
            total[i] += share * (value if value == value else float32(0))
            count[i] += share
