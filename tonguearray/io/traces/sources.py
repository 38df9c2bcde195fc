"""Turn the files, folders and cohort tables that a user gives into files to read, each with its options."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, natural, stem
from tonguearray.io.options import Options
from tonguearray.io.speech.recording import SPEECH_SUFFIXES
from tonguearray.io.table_files import check_file
from tonguearray.io.tables import (
    TABLES,
    FilePath,
    Sheet,
    column_name,
    is_missing,
    read_table,
    read_text,
    to_numbers,
)
from tonguearray.io.traces import long
from tonguearray.io.traces.base import OtherTable, Traces
from tonguearray.io.traces.columns import frame_columns, identifier, roles
from tonguearray.io.traces.exported import companions
from tonguearray.names import listed
from tonguearray.suffixes import has_suffix

_FILE_COLUMNS = ("file", "path", "filename", "contours", "contour", "ema", "image")
_FILE_OPTIONS = (
    "mm_per_pixel",
    "units",
    "forward",
    "up",
    "frame_rate",
    "spline",
    "palate",
    "textgrid",
    "tier",
    "time_offset",
    "audio",
)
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
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = {file: path for path in given for file in files_in(path, (*suffixes, *SPEECH_SUFFIXES))}
    speech = [file for file in files if has_suffix(file, SPEECH_SUFFIXES)]
    found: dict[tuple[Path, str | None], TraceFile] = {}
    exported = {own for file in files for own in companions(file).values()}
    for file, path in files.items():
        if not has_suffix(file, SPEECH_SUFFIXES) and file not in exported:
            for source in _cohort(file, options) or [TraceFile(file, options, in_folder=file != path)]:
                key = source.path.resolve(), source.options.subject
                found.setdefault(key, source).in_folder &= source.in_folder
    in_table = {path for path, subject in found if subject != options.subject}
    in_table |= {p.resolve() for s in found.values() for p in (s.options.palate, s.options.textgrid) if p}
    sources = [
        s for (path, subject), s in found.items() if subject != options.subject or path not in in_table
    ]
    if not sources:
        raise InputError(f"No file of data in {', '.join(map(str, given))}. Looked for {' '.join(suffixes)}.")
    data = [source for source in sources if not _PALATE_FILE.search(source.path.name)] or sources
    if len(data) == 1:  # a lone label or sound file that is given with it is its own, whatever its name
        for option, sound in (("textgrid", False), ("audio", True)):
            own = [file for file in speech if has_suffix(file, (".wav",)) == sound]
            if len(own) == 1 and own[0] in given and getattr(data[0].options, option) in (None, True):
                data[0].options = replace(data[0].options, **{option: own[0]})  # type: ignore[arg-type]
    kept = set(map(id, data))
    return _without_raw(Sources(data, [source for source in sources if id(source) not in kept], speech))


def _without_raw(sources: Sources) -> Sources:
    """Carstens's programs keep each sweep twice: in rawpos as measured, and in pos with a still head."""
    folders = [source.path.absolute().parent for source in sources.data]
    corrected = {folder.parent for folder in folders if folder.name.lower() == "pos"}
    raw = [folder.name.lower() == "rawpos" and folder.parent in corrected for folder in folders]
    if left_out := [f.parent.name for f, is_raw in zip(folders, raw, strict=True) if is_raw]:
        sources.notes.append(
            f"rawpos is left out for {listed([*dict.fromkeys(left_out)])}, as pos has its sweeps "
            "corrected for head movement"
        )
    if sum(folder.name.lower() == "rawpos" for folder in folders) > len(left_out):
        sources.notes.append("sweeps in rawpos are not corrected for head movement")
    return replace(
        sources, data=[source for source, is_raw in zip(sources.data, raw, strict=True) if not is_raw]
    )


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the file itself, those that match a pattern, or those with these suffixes below a folder."""
    if not path.is_dir():
        if not path.exists() and (matches := sorted(path.parent.glob(path.name))):  # Windows leaves * to us
            return matches
        if not (has_suffix(path, SPEECH_SUFFIXES) and path.exists()):  # sound has no limit on its size
            check_file(path)
        return [path]
    files = [file for file in path.rglob("*") if has_suffix(file, suffixes) and file.is_file()]
    return sorted(
        (f for f in files if not any(map(_NOT_DATA.search, f.relative_to(path).parts))), key=natural
    )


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
    file_column = next(name for name in _FILE_COLUMNS if name in table)
    settings = [name for name in table if name in _FILE_OPTIONS]
    columns = frame_columns(table.drop(columns=[file_column, *settings]), path)
    sources = []
    for place, (line, row) in enumerate(table.iterrows()):
        own: dict[str, Any] = {
            name: row[name] for name in [file_column, *settings] if not is_missing(row[name])
        }
        if file_column not in own or not columns["subject"][place]:
            raise InputError(f"{path}, line {line}: the subject or the {file_column} is missing. Fill it in.")
        for name in own.keys() & {file_column, "palate", "textgrid", "audio"}:
            own[name] = _on_disk(path.parent, own[name])
            if not os.path.exists(own[name]):  # noqa: PTH110 (Path raises for a name that is too long)
                raise InputError(
                    f"{path}, line {line}: {own[name]} does not exist. Paths start at the table."
                )
        for name in own.keys() & {"mm_per_pixel", "frame_rate", "time_offset"}:
            own[name] = float(to_numbers(table[name].iloc[[place]], path)[0])
        data = own.pop(file_column)
        own |= {} if options.audio else {"audio": False}
        extra = {name: np.asarray(column)[place] for name, column in columns.items() if name != "subject"}
        sources.append(
            TraceFile(data, replace(options, subject=columns["subject"][place], **own), columns=extra)
        )
    if not sources:
        raise InputError(f"{path} lists no files. Add a row for each.")
    return sources


def _on_disk(folder: Path, typed: str) -> Path:
    """Follow a path from a table, whose accents may be in another Unicode form than the files' names."""
    for name in Path(typed.replace("\\", "/")).parts:
        alike = folder.iterdir() if not name.isascii() and os.path.isdir(folder) else ()  # noqa: PTH112
        folder = next((path for path in alike if composed(path.name) == composed(name)), folder / name)
    return folder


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
