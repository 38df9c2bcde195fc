"""Find the labels and the sound that go with each subject's movie."""

from functools import cache
from pathlib import Path

from tonguearray.errors import InputError
from tonguearray.io.file_names import expand, listing, name_key, stem
from tonguearray.io.images.movie import MovieFile
from tonguearray.io.images.sources import SubjectFiles
from tonguearray.io.speech.labels import LABEL_SUFFIXES
from tonguearray.io.speech.recording import Speech, check_cover, files_of_subjects, read_speech, speech_files
from tonguearray.suffixes import has_suffix


def read_subjects_speech(
    sources: dict[str, SubjectFiles], movies: list[MovieFile], given: list[Path]
) -> list[Speech]:
    """Read each subject's tiers and sound.

    Files that an option names win over those ``given`` among the images, and those over any that lie beside
    the image and have its name. A WAV file wins over a video's own track.
    """
    names = {name: source.aliases(name) for name, source in sources.items()}
    chosen, among = _named_by_options(sources, names), speech_files(given)
    beside = cache(lambda folder: speech_files(listing(folder)))
    found = []
    for (name, source), movie in zip(sources.items(), movies, strict=True):
        own = next(iter(among.values())) if len(sources) == 1 == len(among) else []
        own = own or [file for alias in names[name] for file in among.get(name_key(alias), [])]
        near = beside(source.file.parent).get(name_key(stem(source.file)), []) if source.file else []
        offset, audio = source.options.time_offset, bool(source.options.audio)
        speech = read_speech([*chosen[name], *own, *near], offset=offset, audio=audio)
        if audio and not speech.sound and movie.open_sound:
            speech.sound = movie.open_sound()
            speech.notes += speech.sound.notes if speech.sound else ()
        if movie.time is not None:
            check_cover(speech, movie.time, name)
        speech.notes += _length_notes(speech, movie, name)
        found.append(speech)
    return found


def _named_by_options(sources: dict[str, SubjectFiles], names: dict[str, list[str]]) -> dict[str, list[Path]]:
    chosen: dict[str, list[Path]] = {name: [] for name in sources}
    for option in ("audio", "textgrid", "events"):
        paths = {name: getattr(source.options, option) for name, source in sources.items()}
        for given in dict.fromkeys(path for path in paths.values() if isinstance(path, Path)):
            path, served = expand(given)[0], {name: names[name] for name in paths if paths[name] == given}
            if option == "events" and not (path.is_dir() or has_suffix(path, LABEL_SUFFIXES)):
                continue
            found = files_of_subjects(path, served, tables=option == "textgrid")
            if not found and option != "events":
                raise InputError(f"{path} has no file named after a subject, such as {next(iter(served))}.")
            for name, files in found.items():
                chosen[name] += files
    return chosen


def _length_notes(speech: Speech, movie: MovieFile, name: str) -> list[str]:
    """Note sound that is much longer or shorter than its movie, as the frame rate is then often wrong."""
    if speech.sound is None or movie.time is None:
        return []
    heard, seen = speech.sound.count / speech.sound.rate, movie.time[-1] - movie.time[0]
    if abs(heard - seen) < 0.5 + 0.1 * seen:
        return []
    return [f"{name}'s frame rate is right, though the sound lasts {heard:.3g} s and the frames {seen:.3g} s"]
