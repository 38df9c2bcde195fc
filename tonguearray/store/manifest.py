"""The two files at the top of a store: its metadata, and the size and checksums of every file."""

import hashlib
import json
import math
import re
import urllib.parse
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tonguearray.errors import StoreError
from tonguearray.store.arrays import StoredArray
from tonguearray.store.layout import MAX_FILE_BYTES, count, file_name, parse
from tonguearray.store.seal import Entry, describe
from tonguearray.store.sources import StoreLocation

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
ROOT = "zarr.json"
MAX_JSON_BYTES = 64 << 20
MAX_VARIABLES = 10_000
_MAX_FILES, _MAX_CHUNKS_ALONG = 1 << 26, 1 << 22  # of one array, counting those that are padding

# What some file system forbids in a name, or Zarr reserves.
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[. ]|[. ]$|^_(?=_)'
    r"|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)|(zarr|manifest)\.json$).",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Manifest:
    """A sealed store as its two top files describe it. Arrays are listed by the name of their variable."""

    source: StoreLocation
    attrs: dict[str, Any]
    arrays: dict[str, StoredArray]
    coordinates: list[str]
    files: dict[str, Entry]
    version: int


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """Name a safe folder for each variable, distinct even where case is ignored. URL-unquoting undoes it."""
    folders: dict[str, str] = {}
    taken = set()
    for name in sorted(names):
        folder = _UNSAFE.sub(lambda match: _escaped(match[0]), name)
        folders[name] = _escaped(name) if folder.casefold() in taken else folder
        taken.add(folder.casefold())
    return folders


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def to_json(document: Any) -> bytes:
    return json.dumps(document, allow_nan=False).encode()


def manifest_bytes(files: dict[str, Entry], coordinates: list[str]) -> bytes:
    """Return the manifest's content."""
    listed = {name: files[name]._asdict() for name in sorted(files)}
    return _with_checksum(to_json({"coordinates": coordinates, "files": listed}).removeprefix(b"{"))


def _with_checksum(rest: bytes) -> bytes:
    """Start a JSON object with the checksum that it has without that."""
    return b'{\n "sha256": "%s",' % hashlib.sha256(b"{" + rest).hexdigest().encode() + rest


def read_listing(source: StoreLocation) -> tuple[bytes | None, dict[str, Entry], list[str]]:
    """Return the root's unchecked metadata or None, and the files and coordinates in the manifest."""
    root, content = _top_file(source, ROOT), _top_file(source, MANIFEST)
    # A newer format is refused before any checksum, which it may compute differently.
    if isinstance(version := attribute(root, "format_version"), int) and version > FORMAT_VERSION:
        raise StoreError(
            f"{source.url} has format version {version}, which is newer than this tonguearray reads "
            f"({FORMAT_VERSION}). Upgrade tonguearray."
        )
    if content is None and root is None:
        raise StoreError(
            f"No store at {source.url}: it does not exist, is unfinished, or is something else. "
            "Check the name; `tonguearray import` makes a store from files."
        )
    if content is None:
        raise StoreError(
            f"{source.url} is not a sealed store: {MANIFEST} is missing. If it is a copy, copy it again. "
            "If another program wrote it, open it with xarray.open_zarr and save it with ta.write_store."
        )
    with source.blaming(MANIFEST):
        if _with_checksum(content.partition(b",")[2]) != content:
            raise ValueError("its checksum is wrong")
        document = json.loads(content)
        files = {name: Entry(**entry) for name, entry in document["files"].items()}
        for name, entry in files.items():
            if not all(_is_safe(part) for part in name.split("/")):
                raise ValueError(f"it names {name!r}, which could lead out of the store")
            if type(entry.size) is not int or not 0 < entry.size <= MAX_FILE_BYTES + (1 << 20):
                raise ValueError(f"it gives {name} an impossible size")
        return root, files, [str(name) for name in document["coordinates"]]


def attribute(root: bytes | None, name: str) -> Any:
    """Return an attribute in a store's unchecked metadata, or None if that is too damaged to tell."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return json.loads(root or b"")["attributes"][name]


def read_manifest(source: StoreLocation) -> Manifest:
    """Read and check the seal. All that a store declares is bounded here, before anything is allocated."""
    root, files, coordinates = read_listing(source)
    with source.blaming(ROOT):
        if root is None:
            raise FileNotFoundError(ROOT)
        if describe(root) != files[ROOT]:
            raise ValueError("its checksum is wrong")
        document = json.loads(root)
        listed, attrs = document["consolidated_metadata"]["metadata"], document["attributes"]
        version, _ = attrs.pop("format_version"), attrs.pop("coordinates", None)
        if len(listed) > MAX_VARIABLES or version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has over {MAX_VARIABLES:,} variables, or no known format version")
        arrays = {
            folder: StoredArray(source, folder, parse(metadata), dict(metadata["attributes"]), {}, version)
            for folder, metadata in listed.items()
        }
        for array in arrays.values():
            _check_size(array, files)
        for name in sorted(files.keys() - {ROOT, *(f"{folder}/{ROOT}" for folder in arrays)}):
            _add_file(arrays[name.partition("/")[0]], name, files[name])
        for folder, array in arrays.items():
            if version == 1 and len(array.entries) < math.prod(array.layout.files):  # it left out no padding
                raise ValueError(f"it declares more of {folder} than {MANIFEST} lists")
    named = {urllib.parse.unquote(folder): array for folder, array in arrays.items()}
    return Manifest(source, attrs, named, coordinates, files, version)


def _check_size(array: StoredArray, files: dict[str, Entry]) -> None:
    layout, folder = array.layout, array.folder
    long = max(count(layout.shape, layout.chunk), default=0) > _MAX_CHUNKS_ALONG
    many = math.prod(max(n, 1) for n in layout.files) > _MAX_FILES
    if long or many or "/" in folder or f"{folder}/{ROOT}" not in files:
        raise ValueError(f"it declares more of {folder} than a store may hold")


def _add_file(array: StoredArray, name: str, entry: Entry) -> None:
    index, layout = tuple(map(int, name.split("/")[2:])), array.layout
    inside = all(0 <= i < n for i, n in zip(index, layout.files, strict=True))
    whole = len(entry.crc32c) == 8 * math.prod(layout.chunks_in_file)
    filled = all(0 <= int(number) <= layout.shard[1] for number in entry.filled.split())
    if not (inside and whole and filled and name == file_name(array.folder, index)):
        raise ValueError(f"it disagrees with {MANIFEST} about {name}")
    array.entries[index] = entry


def _is_safe(part: str) -> bool:
    return part == ROOT or (bool(part) and not _UNSAFE.search(part.replace("%", "-")))


def _top_file(source: StoreLocation, name: str) -> bytes | None:
    with source.blaming(name), suppress(FileNotFoundError):
        if len(content := source.read(name, 0, MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
            raise ValueError(f"it is over the limit of {MAX_JSON_BYTES >> 20} MiB")
        return content
    return None
