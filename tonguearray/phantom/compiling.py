"""Compile the registration's kernels on a spare core, while the first demo does its other work.

Compiling holds Python's lock, so it takes a process, and not a thread. That process leaves the machine code
in Numba's cache. If it is late or fails, the demo compiles what it needs itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT

from tonguearray.grid import Grid, on_grid, scaling
from tonguearray.registration import register
from tonguearray.registration.kernels.warp import warp


@contextmanager
def compiling_ahead() -> Iterator[subprocess.Popen | None]:
    """Run this module in a process for as long as the block lasts, if that can save time."""
    cache = warp._dispatcher().stats.cache_path  # type: ignore[attr-defined]
    if CPU_COUNT < 2 or cache is None or any(Path(cache).glob("warp.*.nbi")):
        yield None
        return
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    waves = np.sin(np.indices((17, 16, 16), np.float32) / 2).prod(axis=0)
    register(*(on_grid(each, Grid(each.shape, scaling(4.0))) for each in (waves[1:], waves[:-1])))
