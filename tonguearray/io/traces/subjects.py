"""Name the subjects that neither the options nor a file's columns name, after the files or their folders."""

import os
import re
from collections import Counter
from pathlib import Path

from tonguearray.io.file_names import composed, grouped, name_key, stem
from tonguearray.io.traces.parts import Part

_CORPORA = ("MOCHA", "mngu0", "X-ray microbeam", "MVIEW")  # their files are named SPEAKER_RECORDING
_SPEAKER = re.compile(
    r"usc_?timit_[a-z]+_([fm]\d+)_.*|([fm]\d+|[fm][a-z]{3}\d|jw\d+|mngu0)[-_].*", re.IGNORECASE
)
_TASK = re.compile(r"t[ap]\d{3}(_.*)?", re.IGNORECASE)  # the microbeam's own files, in a folder a speaker


def name_subjects(parts: list[Part]) -> None:
    """Give each part its title and a subject. With ``--separate``, each file is a subject of its own."""
    held = Counter(part.path for part in parts)
    folders, namesakes = {path: _folder(path) for path in held}, grouped(held, stem)
    distinct = set(folders.values())
    above = {parent for folder in distinct for parent in folder.parents}
    depth = 1  # as much of a folder's path as tells it from the others
    while len({folder.parts[-depth:] for folder in distinct}) < len(distinct):
        depth += 1
    # Two folders that both hold F01_001 may be two studies' F01.
    reused = {_prefix(name) for name, own in namesakes.items() if len({*map(folders.get, own)}) > 1}
    for part in parts:
        name, home, several = stem(part.path), folders[part.path], len(distinct) > 1
        folder = composed("_".join(home.parts[1:][-depth:])) or name
        part.title = name if len(namesakes[name]) == 1 else f"{folder}_{name}"
        if not part.subject:
            part.notes.append("subjects named after files or folders (--subject)")
            own_folder = several and home not in above and (part.in_folder or part.title != name)
            sweep = part.format.startswith("Carstens") and name.isdecimal()
            part.subject = folder if own_folder or sweep else name
            if part.format in _CORPORA:
                part.subject = _in_corpus(name, folder, several, _prefix(name) in reused)
        if part.options.separate:
            part.speakers = part.speakers or frozenset([part.subject])
            alone = part.subject in part.title and held[part.path] == 1
            part.subject = part.title if alone else f"{part.subject}_{part.title}"


def _folder(path: Path) -> Path:
    """Return a file's folder, or the one above Carstens's pos and rawpos."""
    folder = Path(os.path.normpath(path.absolute().parent))
    return folder.parent if folder.name.lower() in ("pos", "rawpos") else folder


def _prefix(name: str) -> str:
    return name_key(name).partition("_")[0]


def _in_corpus(name: str, folder: str, several_folders: bool, reused: bool) -> str:
    """Take the speaker from a corpus's file name if that surely holds one, and else from its folder."""
    if match := _SPEAKER.fullmatch(name):
        speaker = match[2] or match[1].upper()
        return f"{folder}_{speaker}" if reused and folder != speaker else speaker
    if several_folders or _TASK.fullmatch(name):
        return folder
    return name.partition("_")[0] or name
