"""Find the labels and the sound that go with each subject's movie."""

from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import expand, grouped, listing, name_key, stem
from tonguearray.io.images.sources import Subject
from tonguearray.io.speech.labels import LABEL_SUFFIXES
from tonguearray.io.speech.recording import Speech, check_cover, read_speech, speech_files
from tonguearray.suffixes import has_suffix


def find_speech(subjects: list[Subject], given: list[Path]) -> dict[str, list[Path]]:
    """List each subject's label and sound files, best first.

    Files that an option names win over those ``given`` among the images, and those over any that lie beside
    the image and have its name.
    """
    chosen, among = _named_by_options(subjects), speech_files(given)
    beside = cache(lambda folder: speech_files(listing(folder)))
    for one in subjects:
        own = next(iter(among.values())) if len(subjects) == 1 == len(among) else []
        own = own or [file for alias in one.aliases for file in among.get(name_key(alias), [])]
        near = beside(one.file.parent).get(name_key(stem(one.file)), []) if one.file else []
        chosen[one.name] = [file.absolute() for file in (*chosen[one.name], *own, *near)]
    return chosen


def speech_of(one: Subject, files: list[Path]) -> Speech:
    """Read a subject's tiers and sound. A WAV file wins over a video's own track."""
    movie, audio = one.movie, bool(one.options.audio)
    speech = read_speech(files, offset=one.options.time_offset, audio=audio)
    if audio and not speech.sound and movie.open_sound:
        speech.sound = movie.open_sound()
        speech.notes += speech.sound.notes
    if movie.time is not None:
        check_cover(speech, movie.time, one.name)
    if movie.time is not None and speech.sound:
        # Sound that is much longer or shorter than its movie is often a sign of a wrong frame rate.
        heard, seen = speech.sound.count / speech.sound.rate, np.ptp(movie.time)
        if abs(heard - seen) >= 0.5 + 0.1 * seen:
            lengths = f"the sound lasts {heard:.3g} s and the frames {seen:.3g} s"
            speech.notes.append(f"{one.name}'s frame rate is right, though {lengths}")
    return speech


def files_of(subjects: list[Subject], path: Path, *, tables: bool = False) -> dict[str, list[Path]]:
    """Match a file, or those in a folder, to the subjects, by any of the names that each is known by.

    A lone file that is named after nobody serves them all, as when they spoke to one metronome.
    """
    named = speech_files(listing(path) if path.is_dir() else [path], tables=tables)
    own = {
        one.name: named[key] for one in subjects for key in map(name_key, one.aliases[::-1]) if key in named
    }
    return own if own or path.is_dir() else {one.name: [path] for one in subjects}


def _named_by_options(subjects: list[Subject]) -> dict[str, list[Path]]:
    chosen: dict[str, list[Path]] = {one.name: [] for one in subjects}
    for option in ("audio", "textgrid", "events"):
        for given, served in grouped(subjects, attrgetter(f"options.{option}")).items():
            if not isinstance(given, Path) or (option == "events" and not holds_labels(given)):
                continue
            found = files_of(served, path := expand(given)[0], tables=option == "textgrid")
            if not found and option != "events":
                raise InputError(f"{path} has no file named after a subject, such as {served[0].name}.")
            for name, files in found.items():
                chosen[name] += files
    return chosen


def holds_labels(path: Path) -> bool:
    """Tell a label file, or a folder of them, from a table of events."""
    return path.is_dir() or has_suffix(path, LABEL_SUFFIXES)
