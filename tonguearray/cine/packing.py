"""Dataclasses as the named arrays that a stage's parts hold, and back.

A field is an array, a number, a tuple of numbers, or another such dataclass or a list of them.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

Arrays = dict[str, np.ndarray]
Record = TypeVar("Record")

_types_of = cache(get_type_hints)


def packed(record: Any, name: str = "") -> Arrays:
    """Return a dataclass as arrays with names like ``.views.0.gain``. A list also gives its length."""
    if is_dataclass(record):
        arrays, items = {}, [(each.name, getattr(record, each.name)) for each in fields(record)]
    elif isinstance(record, list):
        arrays, items = {name: np.array(len(record))}, [(str(n), each) for n, each in enumerate(record)]
    else:
        return {name: np.asarray(record)}
    for key, each in items:
        arrays |= packed(each, f"{name}.{key}")
    return arrays


def unpacked(kind: type[Record], arrays: Mapping[str, np.ndarray], name: str = "") -> Record:
    """Undo `packed`, by the class's annotations. Other arrays are passed over."""
    make: Any = kind
    if is_dataclass(kind):
        return make(**{key: unpacked(each, arrays, f"{name}.{key}") for key, each in _types_of(make).items()})
    if get_origin(kind) is list:
        return make(unpacked(get_args(kind)[0], arrays, f"{name}.{n}") for n in range(arrays[name]))
    return np.asarray(arrays[name]) if make is np.ndarray else make(arrays[name].tolist())  # type: ignore[return-value]
