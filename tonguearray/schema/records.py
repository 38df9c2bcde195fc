"""Attributes that hold a dict, in a form that netCDF can save."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

from tonguearray.errors import InputError

# netCDF gives these attributes back as JSON text, and these lists as an array or as their only item.
_RECORDS = ("settings", "peak", "label", "strain", "strengths")
_LISTS = ("assumed", "not_placed", "strangers", "unmatched", "without_stretch")


class Record(dict):
    """A dict that NumPy, and so netCDF, sees as its JSON text."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(json.dumps(self, default=jsonable).encode(), dtype)


# `to_netcdf` takes attributes of a few types alone, of which only this one is open to other classes.
Number.register(Record)


def with_records(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a dataset's attributes with each dict as a `Record`, and undo what netCDF does to them."""
    result = dict(attrs)
    for key, value in attrs.items():
        if key in _RECORDS and isinstance(value, str):
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, dict):
            result[key] = Record(jsonable(value))
        elif key in _LISTS:
            result[key] = np.ravel(value).tolist()
    return result


def jsonable(value: Any) -> Any:
    """Convert attributes or settings for JSON. Arrays become lists, and NaN and infinity become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, PurePath):
        return value.name  # a result records no absolute path
    if value is None or isinstance(value, str | int):
        return value
    raise InputError(f"An attribute of type {type(value).__name__} cannot be stored. Use text or numbers.")
