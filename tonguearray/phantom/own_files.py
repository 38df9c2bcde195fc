"""Replacing what an earlier demo left in a folder, and nothing else."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tonguearray.errors import InputError

RECORD = ".made-by-demo"  # a line for each file ever made here: its SHA-256 and its path
_LITTER = (".DS_Store", "Thumbs.db")  # a file browser leaves these where it has only looked


@contextmanager
def renewing(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Give a scratch folder in which to make ``names``, and move them into ``folder`` at the end.

    Whatever is in their way must have been made like this, and be unchanged.
    """
    names = list(names)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the demo.")
    _check(folder, names)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        yield new
        _check(folder, names)
        made = sorted({_line(path, new) for path in _files(new, names)} - _recorded(folder))
        with (folder / RECORD).open("a", encoding="utf-8") as record:
            record.writelines(f"{line}\n" for line in made)
        for name in names:
            if (folder / name).exists():
                (folder / name).rename(old / name)
            (new / name).rename(folder / name)


def _check(folder: Path, names: list[str]) -> None:
    recorded = _recorded(folder)
    for path in _files(folder, names):
        if path.is_symlink() or _line(path, folder) not in recorded:
            raise InputError(
                f"{path} is in the way: the demo did not make it, or it has been changed since. "
                "Move it, or name another folder."
            )


def _recorded(folder: Path) -> set[str]:
    return set((folder / RECORD).read_text("utf-8").splitlines()) if (folder / RECORD).exists() else set()


def _files(folder: Path, names: list[str]) -> Iterator[Path]:
    for name in names:
        for path in (folder / name, *(folder / name).rglob("*")):
            if (path.is_file() or path.is_symlink()) and path.name not in _LITTER:
                yield path


def _line(path: Path, folder: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(folder).as_posix()}"
