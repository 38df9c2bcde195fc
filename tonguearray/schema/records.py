"""Attributes that hold a dict, in a form that netCDF can save."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np

from tonguearray.errors import InputError

_RECORDS = ("settings", "peak", "label", "strain")  # attributes that come back from netCDF as JSON text


class Record(str):
    """JSON text that also reads as the dict that it holds, as in ``result.attrs["settings"]["by"]``.

    netCDF takes text for an attribute, but no dict. ``dict(record)`` gives a dict that can be changed.
    """

    __slots__ = ()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Record":
        return cls(json.dumps(jsonable(values)))

    def __getattr__(self, name: str) -> Any:
        if name not in ("get", "keys", "values", "items"):
            raise AttributeError(name)
        return getattr(json.loads(self), name)

    def __getitem__(self, key: Any) -> Any:
        return json.loads(self)[key] if isinstance(key, str) else super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def __bool__(self) -> bool:
        return bool(self.keys())

    def __eq__(self, other: Any) -> bool:
        return dict(self) == dict(other) if isinstance(other, dict | Record) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}


def with_records(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a dataset's attributes with each dict as a `Record`, and undo what netCDF does to them."""
    result = dict(attrs)
    for key, value in attrs.items():
        if key in _RECORDS and type(value) is str:
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, dict):
            result[key] = Record.of(value)
    if "assumed" in attrs:  # netCDF gives back a list of one note as the note itself
        result["assumed"] = np.ravel(attrs["assumed"]).tolist()
    return result


def jsonable(value: Any) -> Any:
    """Convert attributes or settings for JSON. Arrays become lists, and NaN and infinity become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping | Record):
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
