"""Dataclasses as the named arrays that a stage's parts hold, and back.

A field is an array, a number, a tuple of numbers, or another such dataclass or a list of them.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

Arrays = dict[str, np.ndarray]

_types_of = cache(get_type_hints)


def packed(record: Any, path: tuple[str, ...] = ()) -> Arrays:
    """Return a dataclass as arrays with names like ``views.0.gain``. A list also gives its length."""
    if is_dataclass(record):
        arrays, items = {}, {each.name: getattr(record, each.name) for each in fields(record)}
    elif isinstance(record, list):
        arrays, items = packed(len(record), path), {str(n): each for n, each in enumerate(record)}
    else:
        return {".".join(path): np.asarray(record)}
    for key, each in items.items():
        arrays |= packed(each, (*path, key))
    return arrays


def unpacked(kind: Any, arrays: Mapping[str, np.ndarray], path: tuple[str, ...] = ()) -> Any:
    """Undo `packed`, by the annotations of the class ``kind``. Other arrays are passed over."""
    if hasattr(kind, "__dataclass_fields__"):
        return kind(**{key: unpacked(each, arrays, (*path, key)) for key, each in _types_of(kind).items()})
    values = arrays[".".join(path)]
    if get_origin(kind) is list:
        return [unpacked(get_args(kind)[0], arrays, (*path, str(n))) for n in range(values)]
    return values if kind is np.ndarray else kind(values.tolist())
