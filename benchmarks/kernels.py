"""What limits each kernel of one SyN iteration at 96 x 96 x 64, and how near it is to that limit.

Three limits are measured on the spot. Streaming is the time to copy as many bytes as the kernel must read and
write. Fetching is that of a compiled loop that only loads as many values by index. Arithmetic is that of as
many operations in a compiled multiply-and-add loop whose arrays stay in the first-level cache.
"""

import timeit

import numpy as np
from numpy import float32

from benchmarks.common import table
from tonguearray.grid import Grid
from tonguearray.jit import kernel
from tonguearray.registration.field import Field, resample
from tonguearray.registration.kernels import filters, forces, warp
from tonguearray.registration.pyramid import Image, gaussians, levels
from tonguearray.registration.similarity import Comparison


@kernel
def fetch_corners(values, offsets, row, slab, out):
    one = np.uint64(1)
    for i in range(offsets.size):
        near, far = np.uint64(offsets[i]), np.uint64(offsets[i]) + slab
        out[i] = values[near] + values[near + one] + values[near + row] + values[near + row + one]
        out[i] += values[far] + values[far + one] + values[far + row] + values[far + row + one]


@kernel
def multiply_add(values, out, repeats):
    for _ in range(repeats):
        for i in range(out.size):
            out[i] += float32(0.5) * values[i]


def best_ms(job):
    job()
    return 1e3 * min(timeit.repeat(job, number=1, repeat=60))


def streaming(*arrays):
    source = np.ones(sum(array.nbytes for array in arrays) // 2, np.uint8)
    target = source.copy()
    return "streaming", best_ms(lambda: np.copyto(target, source))


def fetching(array):
    row, slab = np.uint64(array.shape[-1]), np.uint64(array.shape[-1] * array.shape[-2])
    offsets = (np.arange(array.size) % (array.size - 2 * int(slab))).astype(np.uint32)
    out = np.empty(array.size, float32)
    return "fetching", best_ms(lambda: fetch_corners(array.ravel(), offsets, row, slab, out))


def arithmetic(operations):
    values, out = np.zeros((2, 2048), float32)
    return "arithmetic", best_ms(lambda: multiply_add(values, out, operations // (2 * out.size)))


def main():
    random, grid = np.random.default_rng(0), Grid((96, 96, 64), np.eye(4))
    level, image = levels(grid)[0], Image(random.random(grid.shape, float32), grid)
    field = Field(0.1 * random.standard_normal((3, *level.nodes.shape), float32), level.nodes)
    pair, spare, taps = Comparison(level, "cc"), field.steps.copy(), gaussians(level.nodes, 4.6)
    pair.first[:], pair.second[:] = image.values, resample(image, grid, None, field)
    pair.similarity()
    pull, sums = pair.forces().copy(), pair.local.copy()
    steps = field.steps
    cases = {
        "warp": (2, lambda: resample(image, grid, None, field, out=pair.second), fetching(image.values)),
        "moments": (
            1,
            lambda: forces.moments(pair.first, pair.second, level.block, sums),
            streaming(pair.first, pair.second, sums),
        ),
        "smooth (windows)": (1, lambda: filters.smooth(sums, *pair.window), arithmetic(12 * sums.size)),
        "forces": (1, pair.forces, arithmetic(48 * pair.first.size)),
        "smooth (step)": (
            1,
            lambda: filters.smooth(pull, *taps),
            arithmetic(pull.size * sum(3 * len(t) - 2 for t in taps)),
        ),
        "compose": (
            2,
            lambda: warp.compose(steps[None], float32(1), steps[None], spare[None]),
            fetching(steps),
        ),
    }
    rows = []
    for name, (calls, job, (limit, least)) in cases.items():
        spent = best_ms(job)
        rows.append(
            {
                "kernel": name,
                "calls": calls,
                "ms": spent,
                "limit": limit,
                "limit, ms": least,
                "times the limit": spent / least,
            }
        )
    table(rows)


if __name__ == "__main__":
    main()
