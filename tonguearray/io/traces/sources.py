"""Turn the files, folders and cohort tables that a user gives into files to read, each with its options."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from tonguearray.errors import InputError
from tonguearray.io.cohort import cohort_rows
from tonguearray.io.file_names import as_paths, composed, expand, natural, stem
from tonguearray.io.options import Options
from tonguearray.io.speech.recording import SPEECH_SUFFIXES
from tonguearray.io.tables import (
    TABLES,
    FilePath,
    Sheet,
    column_name,
    read_table,
    read_text,
)
from tonguearray.io.traces import long
from tonguearray.io.traces.base import OtherTable, Traces
from tonguearray.io.traces.columns import frame_columns, identifier, roles
from tonguearray.io.traces.exported import companions
from tonguearray.names import listed
from tonguearray.suffixes import has_suffix

_FILE_COLUMNS = ("file", "path", "filename", "contours", "contour", "ema", "image")
_SCALES = ("mm_per_pixel", "units", "forward", "up", "frame_rate", "time_offset")
_FILE_OPTIONS = (*_SCALES, "spline", "palate", "textgrid", "tier", "audio")
_NOT_DATA = re.compile(r"^[.~]|readme|licen[cs]e", re.IGNORECASE)
_PALATE_FILE = re.compile(r"(^|[-_. ])palate($|[^a-z])|[-_]pal\.dat$|^pal\.dat$", re.IGNORECASE)


@dataclass
class TraceFile:
    """A file to read. ``name`` is its subject if neither the options nor the file name one."""

    path: Path
    options: Options
    name: str = ""
    folder: str = ""  # short names that tell its folder, and itself, from the others
    title: str = ""
    columns: dict[str, Any] = field(default_factory=dict)  # from its row of a cohort table
    in_folder: bool = False  # it was found in a folder, and not asked for by name
    in_memory: bool = False  # it is an array, and ``path`` only names it


@dataclass
class Sources:
    """The files among a user's paths, by what they hold."""

    data: list[TraceFile]
    palates: list[TraceFile] = field(default_factory=list)
    speech: list[Path] = field(default_factory=list)  # label and sound files
    notes: list[str] = field(default_factory=list)

    def read(self, reader: Callable[[Path, Options], Traces]) -> Iterator[tuple[TraceFile, Traces]]:
        """Read each data file in turn, and then name them. A folder's other tables are passed over."""
        found, others = [], {}
        for source in self.data:
            try:
                yield source, reader(source.path, source.options)
                found.append(source)
            except OtherTable as error:
                if not source.in_folder:
                    raise
                others[source.path.name] = error
        if not found:
            raise next(iter(others.values()))
        if others:
            self.notes.append(f"left out, as they hold something else: {', '.join(others)}")
        _name(found)


def find_sources(
    paths: FilePath | Iterable[FilePath], suffixes: tuple[str, ...], options: Options
) -> Sources:
    """Find the data, palate, label and sound files among files, folders and cohort tables."""
    given = as_paths(paths)
    files = dict.fromkeys(file for path in given for file in files_in(path, (*suffixes, *SPEECH_SUFFIXES)))
    speech = [file for file in files if has_suffix(file, SPEECH_SUFFIXES)]
    others = {*speech, *(own for file in files for own in companions(file).values())}
    rows = {file: _cohort(file, options) for file in files if file not in others}
    # A file that a table or an option names has that role, even if it also lies in a folder of data.
    named = [options.palate, options.textgrid]
    named += [p for s in chain(*rows.values()) for p in (s.path, s.options.palate, s.options.textgrid)]
    taken, asked = ({path.resolve() for path in own if path} for own in (named, given))
    for file, own in rows.items():
        if not own and (path := file.resolve()) not in taken:
            own.append(TraceFile(file, options, in_folder=path not in asked))
    sources = [*{(s.path.resolve(), s.options.subject): s for s in chain(*rows.values())}.values()]
    if not sources:
        raise InputError(f"No file of data in {', '.join(map(str, given))}. Looked for {' '.join(suffixes)}.")
    palates = [source for source in sources if _PALATE_FILE.search(source.path.name)]
    data = [source for source in sources if not _PALATE_FILE.search(source.path.name)]
    data, palates = (data, palates) if data else (palates, [])
    if len(data) == 1:  # a lone label or sound file that is given with it is its own, whatever its name
        for option, sound in (("textgrid", False), ("audio", True)):
            lone = [file for file in speech if has_suffix(file, (".wav",)) == sound]
            if len(lone) == 1 and lone[0] in given and getattr(data[0].options, option) in (None, True):
                data[0].options = replace(data[0].options, **{option: lone[0]})  # type: ignore[arg-type]
    notes, kept = _without_raw(data)
    return Sources(kept, palates, speech, notes)


def _without_raw(sources: list[TraceFile]) -> tuple[list[str], list[TraceFile]]:
    """Carstens's programs keep each sweep twice: in rawpos as measured, and in pos with a still head."""
    folders = [source.path.absolute().parent for source in sources]
    corrected = {folder.parent for folder in folders if folder.name.lower() == "pos"}
    raw = {folder: folder.parent in corrected for folder in folders if folder.name.lower() == "rawpos"}
    notes = [] if all(raw.values()) else ["sweeps in rawpos are not corrected for head movement"]
    if twice := listed([folder.parent.name for folder in raw if raw[folder]]):
        notes.append(f"rawpos is left out for {twice}, as pos has its sweeps corrected for head movement")
    return notes, [source for source, folder in zip(sources, folders, strict=True) if not raw.get(folder)]


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the file itself, those that match a pattern, or those with these suffixes below a folder."""
    if (found := expand(path)) != [path]:
        return [file for own in found for file in files_in(own, suffixes)]
    if not path.is_dir():
        return found
    files = [file for file in path.rglob("*") if has_suffix(file, suffixes) and file.is_file()]
    files = [file for file in files if not any(map(_NOT_DATA.search, file.relative_to(path).parts))]
    return sorted(files, key=natural)


def _cohort(path: Path, options: Options) -> list[TraceFile]:
    """Return the rows of a cohort table, or none if the file is something else."""
    if not has_suffix(path, TABLES):
        return []
    # A look at the start of a text saves parsing each data file twice.
    if has_suffix(path, (".csv", ".tsv", ".txt", ".gz")):
        start = read_text(path, start_only=True)[:8192].lower()
        if not any(word in start for word in _FILE_COLUMNS):
            return []
    head = (sheet := Sheet(path)).head
    header = sheet.find(lambda names: set(names) & set(_FILE_COLUMNS) and "subject" in roles(names))
    if header is None or head.shape[1] > 40:
        return []
    names = [*map(identifier, head[header])]
    files = head[header + 1 :, next(place for place, name in enumerate(names) if name in _FILE_COLUMNS)]
    renamed_data = any("=" in entry for entry in options.columns) and len(set(files)) < len(files)
    wide = any(re.fullmatch(r"x_?[01](_.*)?|.+_x", name) for name in names)
    if renamed_data or wide or long.is_header(names):  # data that name the file that they came from
        return []
    table = read_table(path, one_of=[*map(column_name, head[header])]).rename(columns=identifier)
    main = next(name for name in _FILE_COLUMNS if name in table)
    columns = frame_columns(table.drop(columns=[main, *_FILE_OPTIONS], errors="ignore"), path)
    table["subject"] = columns.pop("subject")
    return [
        TraceFile(file, own, columns={name: column[place] for name, column in columns.items()})
        for place, (files, own) in enumerate(cohort_rows(table, path, [main], _FILE_OPTIONS, options))
        for file in files[main]
    ]


def _name(sources: list[TraceFile]) -> None:
    """Name each file's subject after the file, or after its folder where each speaker seems to have one."""
    folders = [Path(os.path.normpath(source.path.absolute().parent)) for source in sources]
    folders = [folder.parent if folder.name.lower() in ("pos", "rawpos") else folder for folder in folders]
    distinct = set(folders)
    above = {parent for folder in distinct for parent in folder.parents}
    depth = 1  # as much of a folder's path as tells it from the others
    while len({folder.parts[-depth:] for folder in distinct}) < len(distinct):
        depth += 1
    stems = Counter(stem(source.path) for source in sources)
    for source, folder in zip(sources, folders, strict=True):
        own = stem(source.path)
        source.folder = composed("_".join(folder.parts[1:][-depth:])) or own
        source.title = own if stems[own] == 1 else f"{source.folder}_{own}"
        by_folder = len(distinct) > 1 and folder not in above and (source.in_folder or stems[own] > 1)
        source.name = source.folder if by_folder else own
