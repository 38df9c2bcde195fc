"""Read MVIEW's MATLAB struct arrays, as in the Haskins corpora and USC-TIMIT."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.speech.documents import Entry
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech
from tonguearray.io.speech.sound import Sound, sound_of
from tonguearray.io.traces import matrices
from tonguearray.io.traces.base import Traces, filled

_Signals = list[dict[str, Any]]


def find(variables: dict[str, Any]) -> _Signals:
    """Return the struct array among a MATLAB file's variables, or an empty list."""
    for value in variables.values():
        if isinstance(value, list) and all(
            isinstance(s, dict) and {"NAME", "SRATE", "SIGNAL"} <= s.keys() for s in value
        ):
            return value
    return []


def read(signals: _Signals, path: Path) -> Traces:
    """Read the sensors, and the audio with its sentence, words and phones."""
    sensors = [s for s in signals if np.ndim(s["SIGNAL"]) == 2 and not _is_audio(s)]
    if len({float(sensor["SRATE"]) for sensor in sensors}) != 1:
        raise InputError(
            f"{path} has no sensors, or they differ in sampling rate. Resample them to one rate."
        )
    size = min(3, max(sensor["SIGNAL"].shape[1] for sensor in sensors))
    sensors = [sensor for sensor in sensors if sensor["SIGNAL"].shape[1] >= size]
    values = np.full((max(len(sensor["SIGNAL"]) for sensor in sensors), len(sensors), size), np.nan)
    for place, sensor in enumerate(sensors):
        values[: len(sensor["SIGNAL"]), place] = sensor["SIGNAL"][:, :size]
    frames = {"time": np.arange(len(values)) / float(sensors[0]["SRATE"])}
    if isinstance(sentence := signals[0].get("SENTENCE"), str):
        frames["prompt"] = filled(sentence, len(values))
    names = [str(sensor["NAME"]) for sensor in sensors]
    return Traces(
        "MVIEW", values, up="+" + "xyz"[size - 1], frames=frames, names=names, speech=_speech(signals, path)
    )


def _is_audio(signal: dict[str, Any]) -> bool:
    return "audio" in str(signal["NAME"]).lower()


def _speech(signals: _Signals, path: Path) -> Speech:
    tiers = [(field.lower(), _entries(signals[0].get(field, []))) for field in ("PHONES", "WORDS", "LABELS")]
    speech = Speech(tiers_of(tier for tier in tiers if tier[1]))
    for place, signal in enumerate(signals):
        if _is_audio(signal) and np.size(signal["SIGNAL"]) > 1 and not speech.sound:
            load = partial(_load_audio, path.absolute(), place)
            speech.sound = Sound(load, len(signal["SIGNAL"]), float(signal["SRATE"]))
    return speech


def _load_audio(path: Path, place: int) -> np.ndarray:
    """Read the sound again when it is needed, since a corpus's would not fit in memory."""
    signal = find(matrices.load(path))[place]
    return sound_of(signal["SIGNAL"], signal["SRATE"]).load()


def _entries(structs: Any) -> list[Entry]:
    """Phones and words have a start and an end in seconds. MVIEW's own labels are instants in ms."""
    entries = []
    for each in structs if isinstance(structs, list) else [structs]:
        if not isinstance(each, dict):
            continue
        if isinstance(each.get("LABEL"), str) and np.size(each.get("OFFS", ())) == 2:
            entries.append((float(each["OFFS"][0]), float(each["OFFS"][1]), each["LABEL"]))
        elif isinstance(each.get("NAME"), str) and np.size(each.get("OFFSET", ())) == 1:
            entries.append((each["OFFSET"] / 1000, each["OFFSET"] / 1000, each["NAME"]))
    return entries
