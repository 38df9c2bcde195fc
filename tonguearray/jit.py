"""The one decorator for compiled kernels.

Kernels are serial and release the GIL, so that all parallelism is Dask's. Numba's cache notices edits to
a kernel's own file only, so kernels that call each other must share a file.
"""

from collections.abc import Callable
from typing import Any

import numba

# Every fast-math flag but those that assume no NaN or infinity: NaN means "not measured" here.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` on first use, and keep the machine code on disk where that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # a read-only install with no writable home: compile in each process
        return numba.njit(**_OPTIONS)(function)
