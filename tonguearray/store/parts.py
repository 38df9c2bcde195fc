"""Finished pieces of unfinished work, kept on disk so that tasks can share them and a rerun can skip them."""

import json
import math
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import google_crc32c
import numpy as np

from tonguearray.errors import StoreError

_PAGE_BYTES = 128 << 10  # the least that has a checksum of its own, so that rows can be read alone
_SUFFIX = "+part"  # no quoted name holds a "+", so a part and a prefix never collide


@dataclass(frozen=True)
class Parts:
    """Named groups of arrays in the folder of one run. It is only a path, so it can travel in a task."""

    folder: Path

    def has(self, name: str) -> bool:
        """Return whether this part is finished."""
        return self._file(name).exists()

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Write a part, which appears whole or not at all."""
        values = {key: np.asarray(value, order="C") for key, value in arrays.items()}
        if any(array.dtype.hasobject for array in values.values()):
            raise TypeError(f"The part {name} holds Python objects.")
        raw = [array.reshape(-1).view(np.uint8) for array in values.values()]
        rows = zip(values.items(), raw, strict=True)
        header = json.dumps(
            [
                (key, a.dtype.str, a.shape, _checksums(data, _page(a.shape, a.dtype)))
                for (key, a), data in rows
            ]
        ).encode()
        start = np.array([len(header), google_crc32c.value(header)], "<u4").tobytes()
        write_whole(self.folder, self._file(name), [start, header, *raw])

    def load(self, name: str, *keys: str) -> dict[str, np.ndarray]:
        """Read the named arrays of a part, or all of them."""
        return self._read(name, keys, None)

    def rows(self, name: str, key: str, start: int, stop: int) -> np.ndarray:
        """Read ``array[start:stop]`` of one array of a part."""
        return self._read(name, (key,), range(start, stop))[key]

    def _read(self, name: str, keys: tuple[str, ...], rows: range | None) -> dict[str, np.ndarray]:
        path = self._file(name)
        try:
            return _read(path, keys, rows)
        except (FileNotFoundError, ValueError) as error:
            raise StoreError(
                f"{path} is missing or damaged. Run the same command again, which redoes it. On a cluster, "
                "the output must be on a file system that all workers share."
            ) from error

    def under(self, prefix: str) -> list[Path]:
        """List the files of the part named ``prefix``, and of those named ``prefix/...``."""
        own = [self._file(prefix)] if self.has(prefix) else []
        return own + list(self._path(prefix).rglob("*" + _SUFFIX))

    def drop_damaged(self) -> None:
        """Remove the parts that a crash of the machine has left incomplete, so that they are redone."""
        for path in self.under(""):
            try:
                _read(path, (), None)
            except ValueError:
                path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder.joinpath("parts", _quoted(name))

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


def _row_bytes(shape: Sequence[int], dtype: np.dtype) -> int:
    return math.prod(shape[1:]) * dtype.itemsize


def _page(shape: Sequence[int], dtype: np.dtype) -> int:
    """Return the bytes that share a checksum, which are whole rows."""
    row = max(_row_bytes(shape, dtype), 1)
    return row * -(-_PAGE_BYTES // row)


def _checksums(data: np.ndarray, page: int) -> list[int]:
    return [google_crc32c.value(data[start : start + page]) for start in range(0, len(data), page)]


@lru_cache(maxsize=256)
def _contents(header: bytes) -> dict[str, tuple]:
    """Find where each array lies. This is cached, as a part is opened for each stack of its frames."""
    contents, start = {}, 0
    for key, dtype, shape, checksums in json.loads(header):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        contents[key] = start, size, np.dtype(dtype), shape, checksums
        start += size
    return contents


def _read(path: Path, keys: tuple[str, ...], rows: range | None) -> dict[str, np.ndarray]:
    arrays = {}
    with path.open("rb") as file:
        length, checksum = np.frombuffer(file.read(8), "<u4").tolist()
        header = file.read(min(length, 1 << 24))
        if google_crc32c.value(header) != checksum:
            raise ValueError("wrong checksum")
        contents = _contents(header)
        for key in keys or contents:
            start, size, dtype, shape, checksums = contents[key]
            row, page = _row_bytes(shape, dtype), _page(shape, dtype)
            low, high = (0, size) if rows is None else (rows.start * row, rows.stop * row)
            first, last = low // page, -(-high // page)
            file.seek(8 + length + start + first * page)
            data = np.empty(min(last * page, size) - first * page, np.uint8)
            if file.readinto(data.data) != len(data) or _checksums(data, page) != checksums[first:last]:
                raise ValueError("wrong checksum")
            wanted = data[low - first * page : high - first * page].view(dtype)
            arrays[key] = wanted.reshape(shape if rows is None else (len(rows), *shape[1:]))
    return arrays
