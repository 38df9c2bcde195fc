"""Add a sample for each kind that this format version has none of: ``python -m stores.freeze``.

A sample holds every variable of its kind. Its values count upwards, so any reader can check them.
"""

import math
from pathlib import Path

import numpy as np
import xarray as xr

import tonguearray as ta
from tonguearray.schema import KINDS
from tonguearray.store.manifest import FORMAT_VERSION

FOLDER = Path(__file__).parent
_SIZES = {"row": 4, "column": 4, "axis": 3, "component": 3, "frame": 3, "z": 4, "y": 3}


def counting(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """0, 1, 2, ... in C order and modulo 251; as text, ``ə0``, ``ə1``, ...; as truth, whether that is odd."""
    numbers = np.arange(math.prod(shape)).reshape(shape) % 251
    if dtype in ("text", "object"):
        return np.char.add("ə", numbers.astype(str)).astype(object)
    return np.asarray(numbers % 2 if dtype == "bool" else numbers, "float32" if dtype == "float" else dtype)


def sample(kind: str) -> xr.Dataset:
    variables = {
        name: (spec.dims, counting(tuple(_SIZES.get(dim, 2) for dim in spec.dims), spec.dtype))
        for name, spec in KINDS[kind].variables.items()
    }
    return xr.Dataset(variables, attrs={"kind": kind})


if __name__ == "__main__":
    (FOLDER / f"v{FORMAT_VERSION}").mkdir(exist_ok=True)
    for kind in KINDS:
        path = FOLDER / f"v{FORMAT_VERSION}" / f"{kind}.zip"
        if not path.exists():
            ta.write_store(sample(kind), path)
            print(f"Wrote {path.name}")
