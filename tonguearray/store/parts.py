"""Finished pieces of unfinished work, kept on disk so that tasks can share them and a rerun can skip them."""

import json
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from google_crc32c import Checksum
from google_crc32c import value as crc32c

from tonguearray.errors import StoreError

_SUFFIX = "+.part"  # no quoted name holds a "+", so a part and a prefix never collide
_LONGEST_HEADER = 1 << 24


@dataclass(frozen=True)
class Parts:
    """Named groups of arrays in the folder of one run. It is only a path, so it can travel in a task.

    A part is a line of JSON with each array's type, shape, place and checksum, then that line's own checksum,
    and then the arrays. So one array can be read and checked alone, several times as fast as from ``.npz``.
    """

    folder: Path

    def has(self, name: str) -> bool:
        """Return whether this part is finished."""
        return self._file(name).exists()

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Write a part, which appears whole or not at all."""
        listed, contents, offset = {}, [], 0
        for key, value in arrays.items():
            array = np.asarray(value, order="C")
            contents.append(_bytes_of(array))  # which NumPy refuses for Python objects
            listed[key] = array.dtype.str, array.shape, offset, crc32c(contents[-1])
            offset += array.nbytes
        header = json.dumps(listed).encode() + b"\n"
        write_whole(self.folder, self._file(name), [header, Checksum(header).digest(), *contents])

    def load(self, name: str, *keys: str) -> dict[str, np.ndarray]:
        """Read the named arrays of a part, or all of them."""
        try:
            return _read(path := self._file(name), keys)
        except (FileNotFoundError, ValueError) as error:
            raise StoreError(
                f"{path} is missing or damaged. Run the same command again, which redoes it. On a cluster, "
                "the output must be on a file system that all workers share."
            ) from error

    def under(self, prefix: str) -> list[Path]:
        """List the files of the part named ``prefix``, and of those named ``prefix/...``."""
        own = [self._file(prefix)] if self.has(prefix) else []
        return own + list(self.folder.joinpath("parts", _quoted(prefix)).rglob("*" + _SUFFIX))

    def drop_damaged(self) -> None:
        """Remove the parts that a crash of the machine has left incomplete, so that they are redone."""
        for path in self.under(""):
            try:
                _read(path, ())
            except ValueError:
                path.unlink()

    @lru_cache(maxsize=4096)  # noqa: B019  (a Parts is only a path)
    def _file(self, name: str) -> Path:
        return self.folder.joinpath("parts", _quoted(name) + _SUFFIX)


def _quoted(name: str) -> str:
    return urllib.parse.quote(name.lstrip("/")).replace(".", "%2E")


def write_whole(folder: Path, path: Path, pieces: Iterable[Any]) -> None:
    """Write a file in a run's ``folder`` and move it to ``path``.

    That folder is never made here, so a worker that outlives its run fails and leaves nothing.
    """
    scratch = folder / f"{uuid4().hex}.tmp"
    try:
        with scratch.open("wb") as file:
            file.writelines(pieces)
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(path)
    except OSError as error:
        scratch.unlink(missing_ok=True)
        missing = isinstance(error, FileNotFoundError)
        remedy = "All workers must share that file system" if missing else "Check the free space and quota"
        raise StoreError(
            f"Cannot write in {folder.parent}: {error.strerror}. {remedy}. Finished work is kept for when "
            "you run the same command again."
        ) from error


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _read(path: Path, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        header = file.readline(_LONGEST_HEADER)
        if file.read(4) != Checksum(header).digest():
            raise ValueError("damaged header")
        listed, origin, arrays = json.loads(header), file.tell(), {}
        for key in keys or listed:
            dtype, shape, offset, checksum = listed[key]
            arrays[key] = array = np.empty(shape, dtype)
            file.seek(origin + offset)
            if file.readinto(_bytes_of(array).data) < array.nbytes or crc32c(_bytes_of(array)) != checksum:
                raise ValueError("damaged array")
    return arrays
