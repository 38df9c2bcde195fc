"""Find, sort and name the files that users give."""

import os
import re
import threading
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeVar

from tonguearray.errors import InputError, TongueArrayError

FilePath = str | os.PathLike[str]
Paths = FilePath | Iterable[FilePath]
_Item = TypeVar("_Item")
_filters = threading.Lock()


def as_paths(paths: Paths) -> list[Path]:
    """Return one path, or several, as a list."""
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def expand(path: Path) -> list[Path]:
    """List what a path names. Windows shells leave wildcards to the program, and macOS splits accents."""
    if os.path.exists(path):  # noqa: PTH110 (Path raises for a name that is too long)
        return [path]
    found = [Path()]
    for name in path.parts:
        pattern, folders = composed(name).replace("[", "[[]"), list(filter(Path.is_dir, found))
        found = list(filter(os.path.exists, (folder / name for folder in folders)))
        found = found or [p for own in folders for p in listing(own) if fnmatch(composed(p.name), pattern)]
    if not found:
        raise InputError(f"{path} does not exist. Check the name and the folder.")
    return found


@contextmanager
def readable(
    source: object, *also: type[Exception], remedy: str = "copy or export it again"
) -> Iterator[None]:
    """Turn a decoder's complaint into a message that names the file."""
    complaints: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, RuntimeError, zlib.error, *also)
    try:
        yield
    except TongueArrayError:
        raise
    except complaints as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise InputError(
            f"{source} cannot be read ({cause}). It may be damaged or cut short: {remedy}."
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Silence a decoder's warnings. The filters belong to the process, so threads take turns."""
    with _filters, warnings.catch_warnings(action="ignore"):
        yield


def stem(path: Path) -> str:
    """Return a file's name without its suffix, which may be double, as in ``.nii.gz`` and ``.seq.nrrd``."""
    return composed(Path(re.sub(r"\.gz$|\.seq(?=\.n(rrd|hdr)$)", "", path.name, flags=re.IGNORECASE)).stem)


def natural(path: Path) -> list[Any]:
    """Return the sort key that puts ``f2`` before ``f10``."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def listing(folder: Path) -> list[Path]:
    """List a folder in natural order, without its hidden files."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=natural)


def composed(text: str) -> str:
    """Return text in one Unicode form (NFC). macOS saves the é of a file's name as two characters."""
    return unicodedata.normalize("NFC", text)


def name_key(name: str) -> str:
    """Return a key that is the same for a name in any letter case and Unicode form."""
    return composed(composed(name).casefold())


def speaker_key(name: str) -> str:
    """Return what ``s01``, ``S1``, ``s_1`` and ``s1.`` have in common."""
    plain = name_key(unicodedata.normalize("NFKC", name)).rstrip(".")
    return re.sub(r"(?<=\D)[-_ ]+|[-_ ]+(?=\D)", "", re.sub(r"(?<!\d)0+(?=\d)", "", plain))


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> dict[Any, list[_Item]]:
    """Group files, or what was read from them, in order of appearance."""
    groups: dict[Any, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
