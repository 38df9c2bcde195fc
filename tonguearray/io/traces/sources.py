"""Turn the files, folders and cohort tables that a user gives into parts, each with its options."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tonguearray.errors import InputError
from tonguearray.io.cohort import cohort_rows
from tonguearray.io.file_names import Paths, as_paths, composed, expand, natural
from tonguearray.io.options import Options
from tonguearray.io.speech.recording import SPEECH_SUFFIXES
from tonguearray.io.tables import TABLES, Sheet, column_name, read_table, read_text
from tonguearray.io.traces import long
from tonguearray.io.traces.base import OtherTable, Traces, filled, measured, rows_by
from tonguearray.io.traces.columns import frame_columns, identifier, roles
from tonguearray.io.traces.exported import companions
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.subjects import name_subjects
from tonguearray.names import listed
from tonguearray.suffixes import has_suffix

_FILE_COLUMNS = ("file", "path", "filename", "contours", "contour", "ema", "image")
_SCALES = ("mm_per_pixel", "units", "forward", "up", "frame_rate", "time_offset")
_FILE_OPTIONS = (*_SCALES, "spline", "palate", "textgrid", "tier", "audio")
_NOT_DATA = re.compile(r"^[.~]|readme|licen[cs]e", re.IGNORECASE)
_PALATE_FILE = re.compile(r"(^|[-_. ])palate($|[^a-z])|[-_]pal\.dat$|^pal\.dat$", re.IGNORECASE)


class _File(NamedTuple):
    """A file to read, with its options and any further columns from its row of a cohort table."""

    path: Path
    options: Options
    columns: dict[str, Any]
    in_folder: bool = False


class Sources(NamedTuple):
    """What a user's paths hold."""

    parts: list[Part]
    palates: Sequence[Path] = ()
    speech: Sequence[Path] = ()  # label and sound files
    notes: Sequence[str] = ()


def read_sources(
    paths: Paths,
    suffixes: tuple[str, ...],
    options: Options,
    read: Callable[[Path, Options], Traces],
    standardise: Callable[[Part], None],
    shelf: Path | None,
) -> Sources:
    """Read each data file in turn, and put its subjects aside. A folder's other tables are passed over."""
    data, palates, speech = _find(paths, suffixes, options)
    notes, data = _without_raw(data)
    parts, others = [], {}
    for file in data:
        try:
            for part in _split(read(file.path, file.options), file, shelf):
                standardise(part)
                parts.append(part.put_aside())
        except OtherTable as error:
            if not file.in_folder:
                raise
            others[file.path.name] = error
    if not parts:
        raise next(iter(others.values()))
    if others:
        notes.append(f"left out, as they hold something else: {', '.join(others)}")
    name_subjects(parts)
    return Sources(parts, [file.path for file in palates], speech, notes)


def _split(traces: Traces, file: _File, shelf: Path | None) -> Iterator[Part]:
    """Split a file's frames by subject. The name is empty if neither the options nor the file give one."""
    path, options = file.path, file.options
    if not traces.values.size or not (seen := measured(traces.values)).any():
        raise InputError(f"{path} holds no measured point. Check the export, or leave the file out.")
    groups = rows_by(traces.frames.pop("subject", filled("", len(seen))))
    if (chosen := composed(options.subject or "")) and len(groups) > 1:
        if chosen not in groups:
            raise InputError(
                f"{path} holds {', '.join(groups)}, so it cannot all be {chosen!r}. Name one of them."
            )
        groups = {chosen: groups[chosen]}
    for name, rows in groups.items():
        together = rows[-1] - rows[0] == len(rows) - 1  # then no copy is needed
        own = traces.take(slice(rows[0], rows[-1] + 1) if together else rows)
        if not seen[rows].any():
            raise InputError(f"{path} holds no measured point of {name!r}. Take that subject's rows out.")
        own.palates = {key: curve for key, curve in traces.palates.items() if key[0] == name}
        own.frames |= {column: filled(value, len(rows)) for column, value in file.columns.items()}
        part = Part(**vars(own), path=path, options=options, subject=chosen or name, shelf=shelf)
        yield replace(part, in_folder=file.in_folder)


def _find(
    paths: Paths, suffixes: tuple[str, ...], options: Options
) -> tuple[list[_File], list[_File], list[Path]]:
    """Find the data, the palates, and the label and sound files among files, folders and cohort tables."""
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
            own.append(_File(file, options, {}, in_folder=path not in asked))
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
                data[0] = data[0]._replace(options=replace(data[0].options, **{option: lone[0]}))  # type: ignore[arg-type]
    return data, palates, speech


def _without_raw(sources: list[_File]) -> tuple[list[str], list[_File]]:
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


def _cohort(path: Path, options: Options) -> list[_File]:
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
        _File(file, own, {name: column[place] for name, column in columns.items()})
        for place, (files, own) in enumerate(cohort_rows(table, path, [main], _FILE_OPTIONS, options))
        for file in files[main]
    ]
