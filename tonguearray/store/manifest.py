"""The seal of a store: its metadata, and the size and checksums of every file."""

import hashlib
import json
import math
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tonguearray.errors import StoreError
from tonguearray.store.layout import MAX_FILE_BYTES, Index, Layout, count, file_name, parse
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
    """A sealed store as its two top files describe it. Arrays are listed by the name of their folder."""

    source: StoreLocation
    attrs: dict[str, Any]
    arrays: dict[str, tuple[Layout, dict[str, Any]]]
    coordinates: list[str]
    files: dict[str, Entry]
    entries: dict[str, dict[Index, Entry]]  # of each array's files of chunks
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
    return json.dumps(document, indent=1, allow_nan=False).encode()


def manifest_bytes(files: dict[str, Entry], coordinates: list[str]) -> bytes:
    """Return the manifest's content, which starts with a checksum of the rest."""
    listed = {name: files[name]._asdict() for name in sorted(files)}
    for entry in listed.values():
        if not entry["filled"]:  # as in format 1
            del entry["filled"]
    rest = {"coordinates": coordinates, "files": listed}
    return to_json({"sha256": hashlib.sha256(to_json(rest)).hexdigest()} | rest)


@contextmanager
def blaming(source: StoreLocation, name: str) -> Iterator[None]:
    """Report whatever goes wrong with one file of a store as damage to that file."""
    remedy = "Restore the store from a copy, or make it again; `tonguearray verify` lists all damage."
    try:
        yield
    except FileNotFoundError as error:
        raise StoreError(f"{source.url} is damaged: {name} is missing. {remedy}") from error
    except PermissionError as error:
        raise StoreError(f"Cannot read {name} in {source.url}: {error.strerror}. Ask for access.") from error
    except (ValueError, OSError, RuntimeError) as error:
        raise StoreError(f"{source.url} is damaged: cannot read {name}, as {error}. {remedy}") from error
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise StoreError(f"{source.url} is damaged: {name} does not follow the format. {remedy}") from error


def read_file(source: StoreLocation, name: str, entry: Entry) -> bytes:
    """Read a whole file. Raise FileNotFoundError or ValueError unless it is the one that was sealed."""
    content = source.read(name, 0, entry.size + 1, entry.size)
    if describe(content).sha256 != entry.sha256:
        raise ValueError("its checksum is wrong")
    return content


def read_listing(source: StoreLocation) -> tuple[bytes | None, dict[str, Entry], list[str]]:
    """Return the root's unchecked metadata or None, and the files and coordinates in the manifest."""
    root, content = _top_file(source, ROOT), _top_file(source, MANIFEST)
    _check_version(source, root)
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
    with blaming(source, MANIFEST):
        document = json.loads(content)
        files = {name: Entry(**entry) for name, entry in document["files"].items()}
        if manifest_bytes(files, document["coordinates"]) != content:
            raise ValueError("its checksum is wrong")
        for name, entry in files.items():
            if not all(_is_safe(part) for part in name.split("/")):
                raise ValueError(f"it names {name!r}, which could lead out of the store")
            if type(entry.size) is not int or not 0 < entry.size <= MAX_FILE_BYTES + (1 << 20):
                raise ValueError(f"it gives {name} an impossible size")
        return root, files, [str(name) for name in document["coordinates"]]


def read_manifest(source: StoreLocation) -> Manifest:
    """Read and check the seal. All that a store declares is bounded here, before anything is allocated."""
    root, files, coordinates = read_listing(source)
    with blaming(source, ROOT):
        if root is None:
            raise FileNotFoundError(ROOT)
        if describe(root) != files[ROOT]:
            raise ValueError("its checksum is wrong")
        document = json.loads(root)
        listed, version = (
            document["consolidated_metadata"]["metadata"],
            document["attributes"]["format_version"],
        )
        if len(listed) > MAX_VARIABLES or version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has over {MAX_VARIABLES:,} variables, or no known format version")
        arrays = {folder: (parse(array), dict(array["attributes"])) for folder, array in listed.items()}
        entries = _entries({folder: layout for folder, (layout, _) in arrays.items()}, files, version)
        attrs = {
            k: v for k, v in document["attributes"].items() if k not in ("format_version", "coordinates")
        }
    return Manifest(source, attrs, arrays, coordinates, files, entries, version)


def _entries(
    layouts: dict[str, Layout], files: dict[str, Entry], version: int
) -> dict[str, dict[Index, Entry]]:
    """Sort the files of chunks by array. Since format 2, one that the manifest does not list is padding."""
    entries: dict[str, dict[Index, Entry]] = {folder: {} for folder in layouts}
    for folder, layout in layouts.items():
        long = max(count(layout.shape, layout.chunk), default=0) > _MAX_CHUNKS_ALONG
        if (
            long
            or math.prod(max(n, 1) for n in layout.files) > _MAX_FILES
            or "/" in folder
            or f"{folder}/{ROOT}" not in files
        ):
            raise ValueError(f"it declares more of {folder} than a store may hold")
    for name in sorted(files.keys() - {ROOT, *(f"{folder}/{ROOT}" for folder in layouts)}):
        folder, *rest = name.split("/")
        index, layout = tuple(map(int, rest[1:])), layouts[folder]
        inside = all(0 <= i < n for i, n in zip(index, layout.files, strict=True))
        whole = len(files[name].crc32c) == 8 * math.prod(layout.chunks_in_file)
        counts = [int(number) for number in files[name].filled.split()]
        whole &= not counts or (
            len(counts) <= layout.shard[0] and 0 <= min(counts) <= max(counts) <= layout.shard[1]
        )
        if not (inside and whole and name == file_name(folder, index)):
            raise ValueError(f"it disagrees with {MANIFEST} about {name}")
        entries[folder][index] = files[name]
    for folder, layout in layouts.items():
        if version == 1 and len(entries[folder]) < math.prod(layout.files):
            raise ValueError(f"it declares more of {folder} than {MANIFEST} lists")
    return entries


def variable_name(folder: str) -> str:
    return urllib.parse.unquote(folder)


def _is_safe(part: str) -> bool:
    return part == ROOT or (bool(part) and not _UNSAFE.search(part.replace("%", "-")))


def _top_file(source: StoreLocation, name: str) -> bytes | None:
    with blaming(source, name):
        try:
            content = source.read(name, 0, MAX_JSON_BYTES + 1)
        except FileNotFoundError:
            return None
        if len(content) > MAX_JSON_BYTES:
            raise ValueError(f"it is over the limit of {MAX_JSON_BYTES >> 20} MiB")
        return content


def _check_version(source: StoreLocation, root: bytes | None) -> None:
    """Refuse a newer format. This comes before any checksum, which that format may compute differently."""
    try:
        version = json.loads(root or b"")["attributes"]["format_version"]
        newer = version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        return
    if newer:
        raise StoreError(
            f"{source.url} has format version {version}, which is newer than this tonguearray reads "
            f"({FORMAT_VERSION}). Upgrade tonguearray."
        )
