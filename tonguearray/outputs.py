"""Files for other programs: whole or absent, never written over unasked, and safely named.

All are made in a scratch folder and then moved. Where many go to one folder, a hidden record tells them from
the user's own. It holds only checksums, of each file's name and of its content, so that it gives away no
subject's name when the folder is shared.
"""

import hashlib
import json
import re
import shutil
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tonguearray.errors import InputError, TongueArrayError
from tonguearray.suffixes import is_clutter

RECORD = ".tonguearray-export.json"
_EXPORTING = ".tonguearray-exporting-"
_EXPORTED = ("*", "*/*", "*/sound/*", "*/warps/*", "meshes/*/*", "*/meshes/*/*")  # where exports put files
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # which Windows keeps for itself


class Origin(NamedTuple):
    """What an export is. ``table`` is the file that the user named, or empty if they named a folder."""

    table: str
    kind: str
    store: str  # a checksum that tells one store from another


def check_free(*paths: Path | None, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse to write into a store, over one of the ``inputs``, or over a file without ``overwrite``."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, paths):
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice. Give each output a name of its own.")
        taken.add(path.resolve())
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if path.exists() and path.suffix.lower() == ".zip":
            raise InputError(
                f"{path} is a zip file, perhaps a store, so it is never replaced. Choose another name."
            )
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")
        if store := next((up for up in path.absolute().parents if (up / "zarr.json").exists()), None):
            raise InputError(f"{path} is inside the store {store.name}, which is sealed. Write it elsewhere.")


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Give a scratch path of the same name, which becomes ``path`` if the block succeeds."""
    check_free(path, overwrite=overwrite)
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        for written in scratch.iterdir():  # a detached header has its voxels beside it
            written.replace(path.parent / written.name)


@contextmanager
def exporting(folder: Path, names: list[str], origin: Origin, *, overwrite: bool) -> Iterator[Path]:
    """Give a scratch folder in which to write ``names``. Together they take an earlier export's place."""
    check_free(*(folder / name for name in names), overwrite=overwrite)
    leftovers = _leftovers(folder, names, origin, overwrite)
    for abandoned in folder.glob(f"{_EXPORTING}*") if overwrite and not origin.table else ():
        shutil.rmtree(abandoned)
    created = not folder.exists()
    try:
        with _scratch(folder, _EXPORTING) as scratch:
            for name in names:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            _install(scratch, folder, names, origin, leftovers)
    finally:
        if created:
            with suppress(OSError):  # it goes only if the export failed, and left it empty
                folder.rmdir()


@contextmanager
def renewing(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Give a scratch folder in which to make the files and folders ``names``, which then move to ``folder``.

    Whatever is in their way must have been made like this, and be unchanged.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    _check_own(folder, _within(folder, names).values())
    with _scratch(folder) as scratch:
        yield scratch
        _check_own(folder, _within(folder, names).values())
        _install(scratch, folder, names, Origin("/", "renewed", ""), [])  # no export's table has this name


@contextmanager
def _scratch(folder: Path, prefix: str = ".writing-") -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=prefix) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise TongueArrayError(
            f"Cannot write in {folder}: {error.strerror or error}. Check the free space, your quota and your "
            "access."
        ) from error


def _leftovers(folder: Path, names: list[str], origin: Origin, overwrite: bool) -> list[Path]:
    """List the earlier export's files that the new one does not replace, and refuse if they may not go."""
    entries = {key: entry for key, entry in _read_record(folder).items() if entry[0] == origin.table}
    rival = any(kind == origin.kind and store != origin.store for _, kind, store, _ in entries.values())
    if not entries or not (overwrite or rival):
        return []  # further files of the same store, or a result of another kind, may join them
    stale = entries.keys() - map(_key, names)
    found = _files(folder, _EXPORTED[: 1 if origin.table else None])
    leftovers = [path for key, path in found.items() if key in stale]
    if leftovers and not overwrite:
        raise InputError(
            f"{folder} holds the export of another {origin.kind} store. Choose another folder, or replace "
            "that export with --overwrite."
        )
    _check_own(folder, leftovers)
    return leftovers


def _check_own(folder: Path, paths: Iterable[Path]) -> None:
    record = _read_record(folder)
    for path in paths:
        entry = record.get(_key(path.relative_to(folder).as_posix()))
        if not entry or path.is_symlink() or entry[-1] != _checksum(path):
            why = "it has been changed since it was written" if entry else "it is not on record as ours"
            raise InputError(f"{path} is in the way: {why}. Move it, or choose another folder.")


def _install(
    scratch: Path, folder: Path, names: Collection[str], origin: Origin, leftovers: list[Path]
) -> None:
    record = _read_record(folder)
    for path in leftovers:
        path.unlink(missing_ok=True)
        record.pop(_key(path.relative_to(folder).as_posix()), None)
        for parent in path.relative_to(folder).parents[:-1]:  # a subject's folder has their name
            if all(map(is_clutter, (folder / parent).iterdir())):
                shutil.rmtree(folder / parent)
    if record or origin.table not in names or len(names) > 1:  # a lone table can leave nothing behind
        record |= {key: [*origin, _checksum(path)] for key, path in _files(scratch, ["**/*"]).items()}
        (scratch / RECORD).write_text(json.dumps(record), "utf-8")
        (scratch / RECORD).replace(folder / RECORD)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (folder / name).is_dir():  # moved aside in one step, so that a store is whole or absent
            (folder / name).rename(scratch / f"{name}.replaced")
        (scratch / name).replace(folder / name)


def _read_record(folder: Path) -> dict[str, list[str]]:
    if not (folder / RECORD).is_file():
        return {}
    try:
        entries = json.loads((folder / RECORD).read_bytes()).items()
        return {key: [table, kind, store, content] for key, (table, kind, store, content) in entries}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / RECORD} is damaged. Remove that export, or choose another folder."
        ) from error


def _within(folder: Path, names: Collection[str]) -> dict[str, Path]:
    return _files(folder, [*names, *(f"{name}/**/*" for name in names)])


def _files(folder: Path, patterns: Iterable[str]) -> dict[str, Path]:
    paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return {
        _key(path.relative_to(folder).as_posix()): path
        for path in paths
        if (path.is_file() or path.is_symlink()) and not is_clutter(path)
    }


def _key(name: str) -> str:
    return hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="replace")).hexdigest()[:32]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_names(names: Iterable[str]) -> dict[str, str]:
    """Make a file name of letters, digits, - and _ for each name, distinct even where case is ignored."""
    chosen: dict[str, str] = {}
    taken: set[str] = set()
    # Names that are safe already come first, so that no other name takes theirs.
    for name in sorted(names, key=lambda name: _safe(name) != name):
        candidate, turn = _safe(name), 1
        while (folded := unicodedata.normalize("NFKC", candidate).upper().casefold()) in taken:
            turn += 1
            candidate = f"{_safe(name)}_{turn}"
        chosen[name] = candidate
        taken.add(folded)
    return chosen


def _safe(name: str) -> str:
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", name)).lstrip("-")[:50] or "_"
    return f"{safe}_" if _DEVICES.fullmatch(safe) else safe
