"""Make a command's process start and end sooner. The library itself changes nothing in a user's Python."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Optional imports of other libraries, by the module that tries them. No command uses what they offer.
_NOT_NEEDED = {
    "scipy.sparse": "dask.array.chunk_types",
    "scipy.fftpack": "dask.array.fft",
    "jinja2": "dask.widgets.widgets",
    "pydicom": "nibabel.nifti1",
}
# Without Arrow, pandas holds text as Python strings. A cluster's workers would send it Arrow's.
_NOT_NEEDED_ALONE = {"pyarrow": "pandas"}
# Stand-ins for what only serves programmers, at a tenth of a second each. If a later version of a library
# drops one of these names, nothing calls the stand-in.
_STAND_INS: dict[str, dict[str, Any]] = {
    # These write docstrings while their library is imported.
    "dask.utils": {"_derived_from": lambda *_, **__: ""},
    "matplotlib.artist": {"kwdoc": lambda *_, **__: ""},
    "scipy._lib._array_api": {"xp_capabilities": lambda *_, **__: lambda function: function},
    # SciPy looks at each of NumPy's names, which would import this Fortran compiler's front end.
    "numpy": {"f2py": None},
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings
_USUAL_THRESHOLDS = gc.get_threshold()
_WHILE_IMPORTING = 1_000_000  # new objects between two searches for garbage; imports make almost none


class _Finder:
    """Hide an optional library from the module that is merely trying it, and arrange for the stand-ins."""

    def __init__(self, hidden: dict[str, str]) -> None:
        self.hidden = hidden

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        asking = getattr(sys.modules.get(self.hidden.get(name, "")), "__spec__", None)
        if getattr(asking, "_initializing", False):
            raise ModuleNotFoundError(name, name=name)
        spec = PathFinder.find_spec(name, path) if name in _STAND_INS else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).update(_STAND_INS[self.name])


@contextmanager
def quick_process() -> Iterator[None]:
    """Surround all that a process does."""
    gc.set_threshold(_WHILE_IMPORTING)
    alone = not any(argument.startswith("--cluster") for argument in sys.argv)
    sys.meta_path.insert(0, _Finder(_NOT_NEEDED | _NOT_NEEDED_ALONE if alone else _NOT_NEEDED))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks use one, and idle ones spin as they start
    if alone:
        sys.modules["distributed"] = None  # type: ignore[assignment]  # or Dask imports it to look for one
    try:
        yield
    finally:
        gc.freeze()  # or Python would search all libraries for garbage on its way out


def work_begins() -> None:
    """Collect garbage as usual from here on, so that no large array lingers."""
    if gc.get_threshold()[0] == _WHILE_IMPORTING:
        gc.freeze()
        gc.set_threshold(*_USUAL_THRESHOLDS)


def keep_freed_memory() -> None:
    """Have glibc keep freed volumes for the next task. Fetching their pages again holds up other threads."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
