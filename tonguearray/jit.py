"""The one decorator for compiled kernels.

Kernels are serial and release the GIL, so that all parallelism is Dask's. Numba's cache notices edits to
a kernel's own file only, so kernels that call each other must share a file.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

# Every fast-math flag but those that assume no NaN or infinity: NaN means "not measured" here.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_TRIED_UP_TO = (0, 68)  # `_load` uses Numba's private parts, so later versions load in their own way
_FIRST_USE = threading.Lock()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` on first use, and keep the machine code on disk where that is possible."""
    return update_wrapper(_Kernel(function), function)


class _Kernel:
    """Stands for Numba's function, so that a process that calls no kernel need not import Numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._compiled or self._dispatcher())(*args, **kwargs)

    @property
    def _numba_type_(self) -> Any:
        """What Numba sees when another kernel calls this one."""
        return self._dispatcher()._numba_type_

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _dispatcher(self) -> Any:
        with _FIRST_USE:
            self._compiled = self._compiled or _jit(self._function)
        return self._compiled


def _jit(function: Callable[..., Any]) -> Any:
    import numba

    # No kernel is passed to another as a value, so the wrapper for that need not be compiled.
    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, **options)(function)
    with suppress(RuntimeError):  # a read-only install with no writable home: compile in each process
        compiled.enable_caching()
        if numba.version_info.short <= _TRIED_UP_TO:
            compiled._cache.load_overload = partial(_load, compiled._cache)
    return compiled


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Load saved machine code as Numba does, but without first setting up its compiler, which is slow."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with suppress(OSError):  # on Windows another process may hold the file, and then we compile
        return cache._load_overload(signature, context)
