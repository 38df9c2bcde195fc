"""Finished pieces of unfinished work, kept on disk so that tasks can share them and a rerun can skip them."""

import io
import threading
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import google_crc32c
import numpy as np

from tonguearray.errors import StoreError

_SUFFIX = "+.npy"  # no quoted name holds a "+", so a part and a prefix never collide
_CHECKSUMS = "+crc32c"
_parsing = threading.Lock()  # NumPy reads a header with `ast`, which up to Python 3.11.7 is not thread-safe


@dataclass(frozen=True)
class Parts:
    """Named groups of arrays in the folder of one run. It is only a path, so it can travel in a task.

    A part is a ``.npy`` file of one record, with a field for each array and a last one for their checksums.
    """

    folder: Path

    def has(self, name: str) -> bool:
        """Return whether this part is finished."""
        return self._file(name).exists()

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Write a part, which appears whole or not at all."""
        values = {key: np.asarray(value, order="C") for key, value in arrays.items()}
        if any(array.dtype.hasobject for array in values.values()):
            raise TypeError(f"The part {name} holds Python objects.")
        values[_CHECKSUMS] = np.array([_checksum(key, array) for key, array in values.items()], "<u4")
        fields = [(key, array.dtype.str, array.shape) for key, array in values.items()]
        header = io.BytesIO()
        np.lib.format.write_array_header_2_0(header, {"descr": fields, "fortran_order": False, "shape": ()})
        write_whole(self.folder, self._file(name), [header.getvalue(), *map(_bytes_of, values.values())])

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


def _checksum(key: str, array: np.ndarray) -> int:
    heading = f"{key} {array.dtype.str} {array.shape}".encode()
    return google_crc32c.extend(google_crc32c.value(heading), _bytes_of(array))


@lru_cache(maxsize=256)
def _record(header: bytes) -> Any:
    """Return the type of a part's record. It is cached, as a part is opened for each stack of its frames."""
    with _parsing:
        try:
            return np.lib.format.read_array_header_2_0(io.BytesIO(header), max_header_size=1 << 24)[2]
        except Exception as error:  # which one depends on where the text is spoilt
            raise ValueError("damaged header") from error


def _read(path: Path, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        size = file.read(4)
        record = _record(size + file.read(min(int.from_bytes(size, "little"), 1 << 24)))
        origin = file.tell()

        def field(key: str) -> np.ndarray:
            kind, offset = record.fields[key]
            array = np.empty(kind.shape, kind.base)
            file.seek(origin + offset)
            if file.readinto(_bytes_of(array).data) != array.nbytes:
                raise ValueError("cut short")
            return array

        *names, last = record.names
        checksums = dict(zip(names, field(last), strict=True))
        arrays = {key: field(key) for key in keys or names}
    if any(_checksum(key, array) != checksums[key] for key, array in arrays.items()):
        raise ValueError("wrong checksum")
    return arrays
