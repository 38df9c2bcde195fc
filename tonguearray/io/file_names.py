"""List, sort and name the files that users give."""

import re
import unicodedata
from pathlib import Path
from typing import Any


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
