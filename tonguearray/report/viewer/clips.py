"""What all clips share: frames and their times, recordings with tiers and sound, marks and curves."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike

from tonguearray.annotations.playback import Playable, own_traces, recordings_of, study_columns
from tonguearray.cine.movies import evenly, own_movie
from tonguearray.report.style import Scale, colour_at
from tonguearray.report.viewer.packing import pack_bytes, pack_numbers
from tonguearray.store.direct import direct

Json = dict[str, Any]
MOST_CLIPS = 60
SOUND_SAMPLES = 2_000_000  # shared by a viewer's clips, at a byte each
INTERVALS = 25_000  # likewise
_RATES, _MOST_TIERS, _MOST_COLUMNS, _MOST_CHARACTERS = (16_000, 8_000), 6, 8, 80
_LEVELS = 63  # colours of a scale


def viewer(
    clips: Sequence[Json], chooser: str = "Speaker", recordings: str = "Recording", *, of: int = 0
) -> Json:
    """Offer clips, and their recordings, under menus with these names. There are ``of`` subjects in all."""
    note = (
        f"Shown: {len(clips):,} of the {of:,} subjects. To see others, make the report again with --subjects."
    )
    return {
        "chooser": chooser,
        "recordingChooser": recordings,
        "clips": list(clips),
        "note": note if of > len(clips) else "",
    }


def each_subject(
    dataset: xr.Dataset, describe: Callable[[xr.Dataset, int], Json], most: int = MOST_CLIPS
) -> Json:
    """Offer subjects, spread evenly. ``describe`` gets one without its padding, and how many are offered."""
    count = dataset.sizes["subject"]
    if "token" in dataset.dims:
        real = dataset["start"].notnull().values
        count = len(present := np.flatnonzero(real.any(axis=1)))
        some = [dataset.isel(subject=n, token=real[n]) for n in present[evenly(count, most)]]
    elif "extent" in dataset:
        view = direct(dataset)
        some = [own_movie(view, n) for n in evenly(count, most)]
    else:
        some = own_traces(dataset, evenly(count, most))
    clips = [describe(own, min(count, most)) for own in some]
    return viewer(clips, recordings="Token" if "token" in dataset.dims else "Recording", of=count)


def clip(
    name: object,
    own: xr.Dataset,
    scene: Json | None,
    *,
    among: int = 1,
    notes: Sequence[str] = (),
    marks: Mapping[str, ArrayLike] | None = None,
    curves: Iterable[Json] = (),
    finding: str = "",
) -> Json:
    """Describe one speaker's frames for the viewer.

    ``own`` has no ``subject`` dimension, and is one of ``among`` clips that share the page's room. ``marks``
    maps a word, such as "traced", to the numbers of the frames that it describes.
    """
    recordings = recordings_of(own)
    sounds, lost_sound = _sounds(recordings, SOUND_SAMPLES // among)
    tiers, lost_tiers = _tiers(recordings, INTERVALS // among)
    lost_frames = scene["note"] + _remedy(own) if scene and scene.get("note") else ""
    return {
        "name": str(name),
        "columns": _columns(study_columns(own)),
        "unit": own.attrs.get("unit", "frame"),  # or what else the frames stand for: "step" or "token"
        "notes": [note for note in (lost_frames, *notes, lost_sound, lost_tiers) if note],
        "frames": pack_numbers(own["frame"].values, 1),
        "times": pack_numbers(np.concatenate([each.times for each in recordings]), 1e-5),
        "recordings": [_described(*each) for each in zip(recordings, tiers, sounds, strict=True)],
        "marks": [
            {"name": word, "frames": pack_numbers(np.asarray(at, float), 1)}
            for word, at in (marks or {}).items()
        ],
        "curves": list(curves),
        "scene": scene,
        "finding": finding,
    }


def curve(title: str, lines: Mapping[str, ArrayLike], *, band: Sequence[ArrayLike] = ()) -> Json:
    """Describe a row of the timeline: named lines with a value for each frame, and a band's two edges."""
    values = [np.asarray(line, float) for line in (*lines.values(), *band)]
    known = np.concatenate([line[np.isfinite(line)] for line in values])
    step = float(np.ptp(np.percentile(known, [1, 99]))) / 5000 if known.size else 0
    packed = [pack_numbers(line, step or 1e-4) for line in values]
    return {
        "title": title,
        "lines": [
            {"name": name, "colour": colour_at(n), "values": packed[n]} for n, name in enumerate(lines)
        ],
        "band": packed[len(lines) :],
    }


def colour_strip(values: np.ndarray, scale: Scale, ends: tuple[str, str]) -> Json:
    """Describe a row of the timeline that shows ``(frame, place)`` values as colours, between named ends."""
    picture = {"levels": pack_bytes(colour_levels(scale, values)), "places": values.shape[1], "ends": ends}
    return {"title": scale.name, "picture": picture | colour_key(scale)}


def colour_key(scale: Scale) -> Json:
    """Describe a scale's colours, and where its ticks lie among them."""
    colours = colormaps[scale.colours](np.linspace(0, 1, _LEVELS))
    ticks = zip(np.linspace(0, 1, len(scale.ticks)).tolist(), scale.ticks.values(), strict=True)
    return {
        "name": scale.name,
        "table": [to_hex(colour) for colour in colours],
        "ticks": list(ticks),
        "values": list(scale.ticks),
    }


def colour_levels(scale: Scale, values: np.ndarray) -> np.ndarray:
    """Return each value's place in the colours of `colour_key`, from 1. What is not coloured gets 0."""
    levels, shown = np.zeros(values.shape, np.uint8), scale.shows(values)
    levels[shown] = 1.5 + (_LEVELS - 1) * scale.share(values[shown])
    return levels


def _remedy(own: xr.Dataset) -> str:
    """Name the options that would leave a clip more room, if there are any."""
    options = ["--subjects NAME"] if "subject" in own.coords else []
    if "unit" not in own.attrs and own.sizes["frame"] > 1:
        options.append("--frames FIRST-LAST")
    return f" To see more, make the report again with {' '.join(options)}." if options else ""


def _described(recording: Playable, tiers: list[Json], sound: Json | None) -> Json:
    prompt = recording.prompt if recording.prompt not in recording.name else ""
    return {
        "name": ": ".join(filter(None, [recording.name, prompt[:_MOST_CHARACTERS]])),
        "columns": _columns(recording.columns),
        "start": recording.span.start,
        "stop": recording.span.stop,
        "end": recording.end,
        "timed": recording.timed,
        "tiers": tiers,
        "sound": sound,
    }


def _columns(columns: Mapping[str, object]) -> list[tuple[str, str]]:
    texts = [(name, str(value)[:_MOST_CHARACTERS]) for name, value in columns.items()]
    return [(name, text) for name, text in texts if text not in ("", "nan")][:_MOST_COLUMNS]


def _tiers(recordings: Sequence[Playable], room: int) -> tuple[list[list[Json]], str]:
    """Return each recording's labelled intervals while there is room, and a note if some are lost."""
    found: list[list[Json]] = [[] for _ in recordings]
    lost = False
    for tiers, recording in zip(found, recordings, strict=True):
        first, last = recording.times[0], recording.end
        for name, intervals in list(recording.tiers.items())[:_MOST_TIERS]:
            rows = [
                [round(start, 5), round(end, 5), label[:_MOST_CHARACTERS]]
                for start, end, label in intervals
                if label and end >= first and start <= last
            ]
            tiers.append({"name": name[:_MOST_CHARACTERS], "intervals": rows[:room]})
            lost, room = lost or len(rows) > room, max(room - len(rows), 0)
    note = "The page has no room for the later labels. " if lost else ""
    if any(len(recording.tiers) > _MOST_TIERS for recording in recordings):
        note += f"Only the first {_MOST_TIERS} tiers are shown."
    return found, note


def _sounds(recordings: Sequence[Playable], room: int) -> tuple[list[Json | None], str]:
    """Return each recording's sound in 8-bit µ-law while there is room, and a note if some is lost."""
    seconds = sum(each.end - each.times[0] for each in recordings if each.audio is not None)
    rate = next((rate for rate in _RATES if seconds * rate <= room), _RATES[-1])
    note = f"The page holds the first {room / rate:.0f} s of this speaker's {seconds:.0f} s of sound."
    note = note if seconds * rate > room else ""
    found: list[Json | None] = []
    for recording in recordings:
        samples = recording.sound(rate, room / rate)
        room -= len(samples)
        if peak := np.abs(samples).max(initial=0):
            levels = np.sign(samples) * np.log1p(255 * np.abs(samples) / peak) / math.log(256)
            found.append({"rate": rate, "samples": pack_bytes(np.rint(128 + 127 * levels))})
        else:
            found.append(None)
    return found, note
