"""Read byte ranges of a store's files from a folder, a zip, HTTP or S3."""

import http.client
import os
import stat
import urllib.error
import urllib.parse
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile

from tonguearray.errors import StoreError

Url = str | os.PathLike[str]

_STEP = 1 << 20
_BUSY = "The server is busy: wait, or use fewer workers, and run the same command again."
_S3_REMEDIES = {  # by a part of the server's error code
    "Expired": "Your credentials have expired: log in again, and run the same command again.",
    "SlowDown": _BUSY,
    "Unavailable": _BUSY,
    "InternalError": _BUSY,
    "": "Check the address, your access and the AWS_* variables. A public bucket needs FSSPEC_S3_ANON=True.",
}


def locate(url: Url) -> str:
    """Make a path absolute, so that workers elsewhere find it. An address stays as it is."""
    text = os.fspath(url)
    if text.startswith("file://"):
        text = urllib.request.url2pathname(text.removeprefix("file://"))
    return text.rstrip("/") if is_remote(text) else str(Path(text).expanduser().resolve())


def is_remote(url: str) -> bool:
    return "://" in url


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_zip(url: str) -> bool:
    return url.lower().endswith(".zip")


@contextmanager
def remote(url: str) -> Iterator[tuple[Any, str]]:
    """Give an address's fsspec file system and the path in it. Credentials come from the environment."""
    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise StoreError(f"Cannot use {url}: {error}. S3 needs tonguearray's [s3] extra.") from error
    try:
        yield system, path
    except FileNotFoundError:
        raise
    except Exception as error:
        # s3fs turns the server's refusals into OSErrors, which must not pass for damage to the store.
        reply = getattr(error.__cause__ or error, "response", None)
        code = reply.get("Error", {}).get("Code", "") if isinstance(reply, dict) else ""
        if code == "InvalidRange":
            raise ValueError("it is cut short") from error
        library = type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))
        if not (library or isinstance(error, OSError)):
            raise
        remedy = next((text for word, text in _S3_REMEDIES.items() if word in code), _S3_REMEDIES[""])
        raise StoreError(f"Cannot reach {url}: {error}{f' ({code})' if code else ''}. {remedy}") from error


@dataclass(frozen=True)
class StoreLocation:
    """Where a store is. It holds no handle and no credential, so it can travel in a task."""

    url: str

    def read(self, name: str, start: int, stop: int, size: int | None = None) -> bytes:
        """Read bytes ``start`` to ``stop`` of a file, or fewer if it ends before.

        Raises FileNotFoundError, or ValueError if the file is seen not to have ``size`` bytes.
        """
        actual: int | None
        if is_zip(self.url) and not Path(self.url).is_dir():
            content, actual = _from_zip(self.url, name, start, stop)
        elif is_http(self.url):
            content, actual = _from_http(f"{self.url}/{urllib.parse.quote(name)}", start, stop)
        elif is_remote(self.url):
            with remote(self.url) as (system, path):
                content, actual = system.cat_file(f"{path}/{name}", start=start, end=stop), None
        else:
            content, actual = _from_folder(Path(self.url), name, start, stop)
        if size is not None and (actual not in (None, size) or len(content) != min(stop, size) - start):
            raise ValueError(f"it does not have the {size:,} bytes that it was sealed with")
        return content

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Report whatever goes wrong with one file of the store as damage to that file."""
        remedy = "Restore the store from a copy, or make it again; `tonguearray verify` lists all damage."
        try:
            yield
        except FileNotFoundError as error:
            raise StoreError(f"{self.url} is damaged: {name} is missing. {remedy}") from error
        except PermissionError as error:
            raise StoreError(
                f"Cannot read {name} in {self.url}: {error.strerror}. Ask for access."
            ) from error
        except (ValueError, OSError, RuntimeError) as error:
            raise StoreError(f"{self.url} is damaged: cannot read {name}, as {error}. {remedy}") from error
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise StoreError(f"{self.url} is damaged: {name} does not follow the format. {remedy}") from error


def _from_folder(root: Path, name: str, start: int, stop: int) -> tuple[bytes, int]:
    path = root
    for part in name.split("/"):
        path = path / part
        try:
            status = path.lstat()
        except NotADirectoryError as error:
            raise FileNotFoundError(name) from error
        if stat.S_ISLNK(status.st_mode):
            raise ValueError("it is a link, which could lead out of the store")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a plain file")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(max(min(stop, status.st_size) - start, 0)), status.st_size


def _from_http(url: str, start: int, stop: int) -> tuple[bytes, int | None]:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-{stop - 1}"})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            if response.status == http.HTTPStatus.PARTIAL_CONTENT:
                total = response.headers.get("Content-Range", "").rpartition("/")[2]
            else:  # a simple server ignores the range
                total = response.headers.get("Content-Length", "")
                for skipped in range(0, start, _STEP):
                    response.read(min(_STEP, start - skipped))
            return response.read(stop - start), int(total) if total.isdecimal() else None
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == http.HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(url) from error
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b"", None
        raise StoreError(f"Cannot read {url}: {error}. Check the address and your access.") from error
    except (OSError, http.client.HTTPException) as error:
        raise StoreError(f"Cannot read {url}: {error}. Check the address and the connection.") from error


def _from_zip(url: str, name: str, start: int, stop: int) -> tuple[bytes, int]:
    try:
        with _binary(url) as file:
            version = file.seek(0, os.SEEK_END), None if is_remote(url) else Path(url).stat().st_mtime_ns
            member = _zip_members(url, version)[name]
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise ValueError("it is encrypted, or packed by a method other than deflate")
            file.seek(member.header_offset + 26)
            lengths = file.read(4)  # of the name and the extra field, after which the data starts
            file.seek(int.from_bytes(lengths[:2], "little") + int.from_bytes(lengths[2:], "little"), 1)
            if member.compress_type == zipfile.ZIP_DEFLATED:
                packed = file.read(min(member.compress_size, 2 * stop + 65536))
                return zlib.decompressobj(-15).decompress(packed, max(stop, 1))[start:], member.file_size
            file.seek(start, 1)
            return file.read(max(min(stop, member.file_size) - start, 0)), member.file_size
    except KeyError as error:
        raise FileNotFoundError(name) from error
    except zlib.error as error:
        raise ValueError("it does not unpack") from error


@lru_cache(maxsize=8)
def _zip_members(url: str, version: tuple) -> dict[str, zipfile.ZipInfo]:
    """List a zip's files by their names in the store, which may lie in a folder inside it."""
    try:
        with _binary(url) as file, zipfile.ZipFile(file) as archive:
            members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise StoreError(f"{url} is damaged: it is not a whole zip file. Fetch it again.") from error
    roots = [name.removesuffix("zarr.json") for name in members if name.split("/")[-1] == "zarr.json"]
    root = min(roots, key=len, default="")
    return {name.removeprefix(root): member for name, member in members.items() if name.startswith(root)}


@contextmanager
def _binary(url: str) -> Iterator[Any]:
    if is_http(url):
        yield _WebFile(None, url, size=_from_http(url, 0, 1)[1] or 0, cache_type="none")
    elif is_remote(url):
        with remote(url) as (system, path), system.open(path, "rb", cache_type="none") as file:
            yield file
    else:
        with Path(url).open("rb") as file:
            yield file


class _WebFile(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return _from_http(self.path, start, end)[0]
