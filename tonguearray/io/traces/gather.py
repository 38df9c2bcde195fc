"""Gather the traces of many files into one dataset: subjects, palates and padding."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.curves import SAME_FAN, find_fan, present
from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.options import Options
from tonguearray.io.speech.recording import speech_variables
from tonguearray.io.speech.stimuli import join
from tonguearray.io.tables import TABLES, FilePath, column_name, read_head
from tonguearray.io.traces.base import Traces, as_text, check_size, filled, measured, rows_by
from tonguearray.io.traces.recordings import Part, add_speech, name_recordings
from tonguearray.io.traces.slips import shown
from tonguearray.io.traces.sources import Sources, TraceFile
from tonguearray.schema import KINDS
from tonguearray.suffixes import has_suffix

_STANDARD = ("time", "recording", "prompt", "label")
_TAKEN = {
    "palate_point",
    "interval",
    "take",
    "audio_sample",
    *KINDS["contours"].variables,
    *KINDS["ema"].variables,
} - set(_STANDARD)


def split(traces: Traces, source: TraceFile) -> list[Part]:
    """Split a file's frames by subject."""
    path, count = source.path, len(traces.values)
    if not traces.values.size or not measured(traces.values).any():
        raise InputError(f"{path} holds no measured point. Check the export, or leave the file out.")
    names = traces.frames.pop("subject", np.full(count, "", object))
    groups = rows_by(names)
    if (chosen := composed(source.options.subject or "")) and len(groups) > 1:
        if chosen not in groups:
            raise InputError(
                f"{path} holds {', '.join(groups)}, so it cannot all be {chosen!r}. Name one of them."
            )
        groups = {chosen: groups[chosen]}
    parts = []
    for name, rows in groups.items():
        together = rows[-1] - rows[0] == len(rows) - 1  # then no copy is needed
        own = traces.take(slice(rows[0], rows[-1] + 1) if together else rows)
        subject = chosen or name or source.name
        own.palates = {"": traces.palates[name]} if name in traces.palates else {}
        if not measured(own.values).any():
            raise InputError(f"{path} holds no measured point of {subject!r}. Take that subject's rows out.")
        if not chosen and not name:
            own.notes.append("subjects named after files or folders (--subject)")
        own.frames |= {column: filled(value, len(rows)) for column, value in source.columns.items()}
        if source.options.separate:
            own.frames.setdefault("speaker", filled(subject, len(rows)))
            subject = (
                source.title if subject in source.title and len(groups) == 1 else f"{subject}_{source.title}"
            )
        parts.append(Part(subject, source, own))
    return parts


def add_palates(parts: list[Part], found: list[TraceFile], read: Callable[[Path, Options], Traces]) -> None:
    """Give each palate file to its subject, in the axes that the subject's own files turned out to have."""
    listed: dict[Path, list[Part]] = {}
    for part in parts:
        if part.source.options.palate:
            listed.setdefault(part.source.options.palate, []).append(part)
    for path, candidates in ({source.path: parts for source in found} | listed).items():
        options = candidates[0].source.options
        palates = read(path, replace(options, spline=None, columns=_columns_of(path, options)))
        names = palates.frames.get("subject", np.full(len(palates.values), "", object))
        for name in pd.unique(names):
            curves = palates.values[names == name]
            fullest = curves[present(curves).sum(axis=1).argmax()]
            for part in _owners(path, name, candidates, several=len(set(names)) > 1, told=path in listed):
                part.traces.palates = {"": _converted(fullest, palates, part, path)}
                part.traces.notes.append(f"palate from {path.name}")


def _columns_of(palate: Path, options: Options) -> list[str]:
    """Of the columns that ``--columns`` renames in the data, keep those that the palate's table has too."""
    if not any("=" in entry for entry in options.columns) or not has_suffix(palate, TABLES):
        return [entry for entry in options.columns if "=" not in entry]
    cells = {column_name(cell) for cell in read_head(palate).cells.to_numpy().flat}
    return [entry for entry in options.columns if column_name(entry.partition("=")[2]) in cells]


def _converted(curve: np.ndarray, file: Traces, part: Part, path: Path) -> np.ndarray:
    axes = replace(part.traces, unit=file.unit or part.traces.unit)
    if curve.shape[1] == 2 and "z" in axes.forward + axes.up:  # a sagittal trace beside 3D sensors
        axes = replace(axes, forward=axes.forward[0] + "x", up=axes.up[0] + "y")
    curve = axes.convert(curve, part.source.options, path)
    comparable = file.format.startswith("AAA") and len(curve) == part.traces.values.shape[1]
    if comparable and (fan := find_fan(part.traces.values)) and fan.distance(curve[None]) > SAME_FAN:
        raise InputError(
            f"The palate {path} does not lie on the fan of {part.source.path}, so they are in different "
            "coordinate frames. Export both relative to the same bite plane, or leave the palate out."
        )
    return curve


def assemble(parts: list[Part], kind: str, points: np.ndarray, sources: Sources) -> xr.Dataset:
    """Make the dataset of converted parts that all have these points. A subject's files follow each other."""
    if len(sizes := {part.traces.values.shape[2]: part.source.path for part in parts}) > 1:
        facts = " and ".join(f"{path} has {size}D points" for size, path in sizes.items())
        raise InputError(f"{facts}. Import them into separate stores.")
    name_recordings(parts)
    speech = speech_variables(add_speech(parts, sources.speech))
    lengths: dict[str, int] = {}
    starts = []
    for part in parts:
        starts.append(lengths.get(part.subject, 0))
        lengths[part.subject] = starts[-1] + len(part.traces.values)
    row = {subject: index for index, subject in enumerate(lengths)}
    shape, space = (len(lengths), max(lengths.values())), list("xyz"[: next(iter(sizes))])
    check_size((*shape, len(points), len(space)), "The dataset")

    def padded(arrays: list[np.ndarray | None]) -> tuple[tuple[str, ...], np.ndarray]:
        given = [array for array in arrays if array is not None]
        text = any(array.dtype == object for array in given)
        result = np.full((*shape, *given[0].shape[1:]), "" if text else np.nan, object if text else float)
        for part, start, array in zip(parts, starts, arrays, strict=True):
            if array is not None:
                result[row[part.subject], start : start + len(array)] = as_text(array) if text else array
        return ("subject", "frame", "point", "space")[: result.ndim], result

    variables = {
        "contour" if kind == "contours" else "position": padded([part.traces.values for part in parts])
    }
    for name in dict.fromkeys(name for part in parts for name in part.traces.points):
        variables[name] = padded([part.traces.points.get(name) for part in parts])
    if "filled" in variables:
        variables["filled"] = variables["filled"][0], variables["filled"][1] == 1
    markers = list(dict.fromkeys(name for part in parts for name in part.traces.markers))
    if markers:
        tracks = [padded([part.traces.markers.get(name) for part in parts])[1] for name in markers]
        variables["marker_position"] = ("subject", "frame", "marker", "space"), np.stack(tracks, axis=2)
    coords: dict[str, Any] = {"subject": np.array(list(lengths), object), "frame": np.arange(shape[1])}
    coords |= {"point": points, "space": np.array(space, object)}
    coords |= {"marker": np.array(markers, object)} if markers else {}
    for name in dict.fromkeys(name for part in parts for name in part.traces.frames):
        dims, values = padded([part.traces.frames.get(name) for part in parts])
        column = name + "_" if name in _TAKEN else name
        if name == "speaker":
            coords[name] = ("subject", _speakers(values, lengths))
        elif name not in (*_STANDARD, "file_frame") and _is_steady(values, lengths):
            coords[column] = ("subject", values[:, 0])
        elif name != "file_frame" or not _counts_frames(values):
            coords[column] = xr.Variable(dims, values, fastpath=True)  # or else each text is copied
    attrs = {"kind": kind, "assumed": _notes(parts) + sources.notes}
    return _with_palates(xr.Dataset(variables | speech, coords, attrs), parts)


def with_stimuli(dataset: xr.Dataset, table: FilePath | pd.DataFrame | None) -> xr.Dataset:
    """Add the columns of a stimulus table, if there is one."""
    return dataset if table is None else join(dataset, table)


def _is_steady(values: np.ndarray, lengths: dict[str, int]) -> bool:
    return all(
        len(pd.unique(row[:length])) == 1 for row, length in zip(values, lengths.values(), strict=True)
    )


def _counts_frames(values: np.ndarray) -> bool:
    """Return whether a file's frame numbers say no more than ``frame`` does."""
    return values.dtype != object and bool(((values == np.arange(values.shape[1])) | np.isnan(values)).all())


def _speakers(values: np.ndarray, lengths: dict[str, int]) -> np.ndarray:
    speakers = []
    for subject, row in zip(lengths, values, strict=True):
        if len(names := sorted(set(row) - {""})) > 1:
            raise InputError(
                f"Subject {subject!r} has the speakers {', '.join(names)}. Give each its own subject."
            )
        speakers.append(names[0] if names else subject)
    return np.array(speakers, object)


def _owners(path: Path, name: str, parts: list[Part], *, several: bool, told: bool) -> list[Part]:
    """Find whose a palate is: by the speaker in the file, the file's name or its folder."""

    def is_named(part: Part) -> bool:
        names = {part.subject, *part.traces.frames.get("speaker", [])[:1]}
        return (
            name in names
            if name
            else any(re.match(rf"{re.escape(n)}[-_. ]", composed(path.name)) for n in names)
        )

    owners = list(filter(is_named, parts))
    if owners or several:
        return owners
    listed = told and all(part.source.options.subject for part in parts)
    owners = parts if told else [part for part in parts if part.source.path.parent == path.parent] or parts
    if not listed and (name or len({part.subject for part in owners}) > 1):
        raise InputError(
            f"{path} is a palate{f' of {name!r}' if name else ''}, but of none of the subjects by name. "
            "Start its name with the subject's, or list it in a 'palate' column of a cohort table."
        )
    return owners


def _with_palates(dataset: xr.Dataset, parts: list[Part]) -> xr.Dataset:
    curves = {part.subject: part.traces.palates[""] for part in reversed(parts) if part.traces.palates}
    curves = {subject: curve[present(curve)] for subject, curve in curves.items() if present(curve).any()}
    if not curves:
        return dataset
    palate = np.full(
        (dataset.sizes["subject"], max(map(len, curves.values())), dataset.sizes["space"]), np.nan
    )
    for row, subject in enumerate(dataset["subject"].values):
        if subject in curves:
            curve = curves[subject][:, : palate.shape[2]]
            curve = curve if curve[0, 0] >= curve[-1, 0] else curve[::-1]
            palate[row, : len(curve), : curve.shape[1]] = curve
    return dataset.assign(palate=(("subject", "palate_point", "space"), palate))


def _notes(parts: list[Part]) -> list[str]:
    """List what was assumed. A note that does not hold for every file names those for which it does."""
    files: dict[str, dict[Path, None]] = {}
    for part in parts:
        for note in [f"read as {part.traces.format}", *part.traces.notes]:
            files.setdefault(note, {})[part.source.path] = None
    total = len({part.source.path for part in parts})
    notes = []
    for note, paths in files.items():
        names = ", ".join(path.name for path in list(paths)[:3])
        names += f" and {len(paths) - 3} more" * (len(paths) > 3)
        notes.append(note if len(paths) == total else f"{names}: {note}")
    if spoilt := [part for part in parts if len(part.traces.impossible)]:
        count, first = sum(len(part.traces.impossible) for part in spoilt), spoilt[0]
        notes.append(
            f"{count:,} impossible point{'s are' if count > 1 else ' is'} missing, such as "
            f"{shown(first.traces.impossible[0])} of {first.subject} in {first.source.path.name}"
        )
    return notes
