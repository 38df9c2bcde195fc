"""Sort each subject's frames into recordings, and give those their times, labels and sound."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import expand, grouped, listing, name_key, stem
from tonguearray.io.speech.labels import choose_tier, labels_at
from tonguearray.io.speech.recording import NAMED_SUFFIXES, Speech, check_cover, read_speech, speech_files
from tonguearray.io.traces.base import Traces, as_text, filled, rows_by
from tonguearray.io.traces.columns import TOKEN
from tonguearray.io.traces.exported import exported_speech
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.sources import files_in


def name_recordings(part: Part, *, shared_name: bool) -> None:
    """Give every frame a recording and a time. A file is one recording unless its columns say otherwise."""
    frames = part.frames
    for name in ("recording", "prompt", "label"):
        frames[name] = frames.get(name, filled("", part.count)).copy()
    unnamed = frames["recording"] == ""
    frames["recording"][unnamed] = [part.title if shared_name and part.title else stem(part.path)]
    timed = "time" in frames and not np.isnan(frames["time"]).all()
    clock = frames["time"] if timed else frames.get("file_frame")
    if clock is not None and clock.dtype != object and not _has_own_labels(part):
        _split_tokens(part, clock, by_any_column=bool(unnamed.all()))
    if not timed:
        _add_times(part, clock)


def _has_own_labels(part: Part) -> bool:
    """A label file says that the file is one recording, even if it repeats some of its frames."""
    textgrid, path = part.options.textgrid, part.path
    if part.in_memory:
        return False
    return textgrid.is_file() if textgrid else path.with_suffix(".TextGrid").is_file()


def _split_tokens(traces: Traces, clock: np.ndarray, *, by_any_column: bool) -> None:
    """Where the clock starts again within a recording, find the columns that tell the tokens apart."""
    if (np.diff(clock) > 0).all():
        return
    frames = traces.frames
    group = pd.factorize(frames["recording"])[0]
    in_order = (np.diff(clock) < 0).sum() <= len(clock) / 4
    if in_order:  # after a new start, time stays behind. After one odd time it carries on
        before, after = np.r_[-np.inf, clock[:-1]], np.r_[clock[1:], np.inf]
        odd = (before < after) & ((clock <= before) | (clock >= after))
        clock = np.where(odd, np.nan, clock)

    def restarts(group: np.ndarray) -> np.ndarray:
        order = np.argsort(group, kind="stable") if in_order else np.lexsort((clock, group))
        again = np.zeros(len(clock), bool)
        again[order[1:]] = (np.diff(clock[order]) <= 0) & (np.diff(group[order]) == 0)
        return again

    if not (left := restarts(group).sum()):
        return
    columns = [name for name in frames if TOKEN.fullmatch(name)]
    if by_any_column:
        columns += [name for name in frames if name not in (*columns, "time", "file_frame", "label")]
    keys = []
    for name in columns:
        if not left or (frames[name] == frames[name][0]).all():
            continue
        codes = pd.factorize(frames[name])[0] + 1
        finer = pd.factorize(group * (codes.max() + 1) + codes)[0]
        # A column of tokens ends about as many restarts as it makes groups. One of phones makes far more.
        ended = left - restarts(finer).sum() if 2 * (finer.max() + 1) <= len(clock) else 0
        if ended and 2 * ended >= finer.max() - group.max():
            group, left = finer, left - ended
            keys.append(name)
    names = [frames[name] for name in ("recording", *keys)]
    back = np.append(False, (np.diff(clock) < 0) & (np.diff(group) == 0))
    if by_any_column and 0 < back.sum() <= len(clock) / 10:  # no column says it, but the rows are in order
        run = pd.Series(back).groupby(group).cumsum().to_numpy() + 1
        group = pd.factorize(group * (run.max() + 1) + run)[0]
        names, keys = [*names, run], [*keys, "new start of the clock"]
    if keys:
        first = np.unique(group, return_index=True)[1]
        pieces = zip(*(as_text(column[first]) for column in names), strict=True)
        frames["recording"] = np.array([*map("_".join, pieces)], object)[group]
        traces.notes.append(f"each {' and '.join(keys)} is a recording (--columns recording=NAME)")


def _add_times(part: Part, number: np.ndarray | None) -> None:
    frames, rate = part.frames, part.options.frame_rate
    if number is None or number.dtype == object:
        codes = pd.factorize(frames["recording"])[0]
        number = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    frames["time"] = number / (rate or np.nan)
    hint = "".join([f", or --columns time={name}" for name in frames if "time" in name != "time"][:1])
    part.notes.append(f"{rate:g} frames a second" if rate else f"no times (--frame-rate{hint})")


def _without_times(part: Part, file: Path) -> None:
    if part.options.textgrid:
        raise InputError(
            f"{part.path} has no times to match with {file}. Give its frame rate with --frame-rate."
        )
    part.notes.append(f"{file.suffix} files are left out, as the frames have no times (--frame-rate)")


class SpeechFinder:
    """Finds label and sound files by name: where an option points, among the paths, and beside the data."""

    def __init__(self, parts: list[Part], given: Sequence[Path]) -> None:
        self.given = speech_files(given)
        data = {part.path.resolve() for part in parts}
        self.below = cache(
            lambda folder, tables: speech_files(
                [p for p in files_in(folder, NAMED_SUFFIXES) if p.resolve() not in data], tables=tables
            )
        )
        self.beside = cache(lambda folder: speech_files(listing(folder) if folder.is_dir() else []))
        self.owners = {self._owner(part) for part in parts}
        self.exported = cache(exported_speech)
        for file, served in grouped(parts, lambda part: part.options.textgrid).items():
            if file and not file.is_dir():
                self._keep_to_namesakes(file, served)

    def _keep_to_namesakes(self, file: Path, parts: list[Part]) -> None:
        """A label file serves all the parts that it is given for only if it is named after none of them."""
        others = [
            part
            for part in parts
            if name_key(stem(file)) not in (name_key(part.subject), *self._keys(part, stem(part.path), 1))
            or not self._is_own(file, part)
        ]
        for part in others if len(others) < len(parts) else ():
            part.options = replace(part.options, textgrid=None)
            part.notes.append(f"{file.name} does not label it, as it is named after another (--textgrid)")

    def speech(self, part: Part) -> dict[str, Speech]:
        """Label a part's frames, and return the tiers and sound of its recordings."""
        options, path = part.options, part.path
        if part.in_memory:
            return {}
        told = options.textgrid or isinstance(options.audio, Path) or self.given or self.beside(path.parent)
        frames, recordings, labelled = part.frames, {}, False
        groups = rows_by(frames["recording"])
        for name, rows in groups.items():
            files = self._files(part, name, len(groups)) if told else []
            own = self.exported(path).get((part.subject, name), part.speech)
            if not (files or own.tiers or own.sound):
                continue
            if np.isnan(frames["time"][rows]).all():
                _without_times(part, [*files, path][0])
                continue
            exported = own is not part.speech
            if exported and own.sound:  # its table places it, whereas a WAV file wins over MVIEW's sound
                files = [file for file in files if file.suffix.lower() != ".wav"]
            offset, audio = options.time_offset, bool(options.audio)
            speech = recordings[name] = read_speech(files, own, offset=offset, audio=audio)
            part.notes += speech.notes
            if not exported:
                check_cover(speech, frames["time"][rows], f"{name} in {path}")
            if speech.tiers and (not exported or speech.label_file or options.tier or offset):
                source = speech.label_file or path
                tier = choose_tier(speech.tiers, options.tier, source, part.subject)
                frames["label"][rows], labelled = labels_at(speech.tiers[tier], frames["time"][rows]), True
                part.notes.append(f"labels from the tier {tier!r} of {source.suffix} files (--tier)")
        if (options.textgrid or options.tier) and not labelled:
            part.notes.append("no TextGrid is named after it, so no labels were added")
        return recordings

    def _files(self, part: Part, recording: str, count: int) -> list[Path]:
        """List the files of one of a part's ``count`` recordings, best first."""
        keys = self._keys(part, recording, count)
        given = {"textgrid": part.options.textgrid, "audio": part.options.audio}
        places = {option: expand(path)[0] for option, path in given.items() if isinstance(path, Path)}
        chosen = [path for path in places.values() if path.is_file()]
        if chosen and count > 1:
            raise InputError(
                f"{part.path} holds {count} recordings, but {chosen[0]} is of one. Give a folder with a "
                "file named after each recording."
            )
        folders = [self.below(path, option == "textgrid") for option, path in places.items() if path.is_dir()]
        for named in (*folders, self.beside(part.path.parent), self.given):
            chosen += [path for key in keys for path in named.get(key, ()) if self._is_own(path, part)]
        return chosen

    @staticmethod
    def _keys(part: Part, recording: str, count: int) -> list[str]:
        """Corpora put the speaker before a recording's name, and trackers put their own name after it."""
        own, name = stem(part.path), re.sub(r"[/:]", "-", recording)
        names = [f"{part.subject}_{name}", name, name.removeprefix(f"{own}_")]
        if count == 1:
            names += [own, re.sub(r"(?i)_splines$|_?dlc_.*", "", own), own.partition("_")[2]]
        return [*map(name_key, dict.fromkeys(names))]

    @staticmethod
    def _owner(part: Part) -> frozenset[str]:
        return frozenset(map(name_key, (*part.path.absolute().parent.parts, part.subject)))

    def _is_own(self, path: Path, part: Part) -> bool:
        """Speakers reuse file names, so a file belongs to those whose folders are named most like its own."""
        if path.parent == part.path.parent:
            return True
        folders = set(map(name_key, path.absolute().parent.parts))
        return len(folders & self._owner(part)) == max(len(folders & owner) for owner in self.owners)
