"""A recording as a movie for a talk: an MP4 with its sound, or a GIF."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import av
import numpy as np
import xarray as xr
from PIL import Image, ImageColor

from tonguearray.annotations.playback import Playable, in_order, own_traces, recordings_of
from tonguearray.cine.movies import own_movie
from tonguearray.cine.planes import LAYERS
from tonguearray.errors import InputError
from tonguearray.export import pictures
from tonguearray.outputs import writing
from tonguearray.schema import validate
from tonguearray.suffixes import MOVIES

MOST_SECONDS = 1800
_SLOWEST, _FASTEST = 0.05, 4
_GIF_FRAMES, _GIF_SIDE, _VIDEO_SIDE = 600, 360, 600
_SOUND_RATE = 44_100
_TEMPO_WINDOW = 0.05  # s, about that of FFmpeg's atempo, whose sound is early by less


def write_movie(
    dataset: xr.Dataset, path: str | os.PathLike[str], *, speed: float = 1.0, overwrite: bool = False
) -> Path:
    """Write one recording as a movie for a talk, with its contour or outlines, and its labels.

    Parameters
    ----------
    dataset
        One recording of contours or EMA, one subject of a cine, or an atlas.
    path
        An ``.mp4`` file, which has the sound too, or a ``.gif`` file.
    speed
        1 is true speed, and 0.25 a quarter of it. The sound keeps its pitch.
    overwrite
        Replace an earlier file, once the new one is whole.

    Returns
    -------
    Path
        The movie.

    Examples
    --------
    >>> first_word = ta.phantom.voicing_study(1).isel(frame=slice(4))
    >>> ta.export.write_movie(first_word, "ata.gif", speed=0.25).name
    'ata.gif'
    """
    path = Path(path)
    if path.suffix.lower() not in MOVIES:
        raise InputError(f"{path}: name a movie that ends in {' or '.join(MOVIES)}.")
    if not _SLOWEST <= speed <= _FASTEST:
        raise InputError(
            f"The speed must be from {_SLOWEST} to {_FASTEST}, where 1 is true speed, not {speed}."
        )
    own = _one_subject(validate(dataset))
    recording, *others = recordings_of(own)
    if others:
        raise InputError(
            f"A movie shows one recording, and there are {len(others) + 1}. Choose one with --recording, "
            f"such as {recording.name!r}."
        )
    if (seconds := (recording.end - recording.times[0]) / speed) > MOST_SECONDS:
        raise InputError(
            f"The movie would last {seconds / 60:.0f} minutes, and the limit is {MOST_SECONDS // 60}. "
            "Choose a part with --frames FIRST-LAST."
        )
    with writing(path, overwrite=overwrite) as partial:
        (_write_gif if path.suffix.lower() == ".gif" else _write_video)(own, recording, speed, partial)
    return path


def write_animation(movie: xr.Dataset, path: Path) -> None:
    """Write an atlas, or one subject of a cine, as a GIF at true speed."""
    _write_gif(movie, recordings_of(movie.drop_vars("recording", errors="ignore"))[0], 1, path)


def _one_subject(dataset: xr.Dataset) -> xr.Dataset:
    kind = dataset.attrs["kind"]
    if kind == "atlas":
        return dataset.drop_dims("subject", errors="ignore")
    if kind not in ("cine", "contours", "ema"):
        raise InputError(f"A movie is made from contours, EMA, cine or an atlas, and this is of kind {kind}.")
    if dataset.sizes["subject"] > 1:
        raise InputError(
            f"A movie shows one subject, and there are {dataset.sizes['subject']}. Choose one with "
            f"--subject, such as {dataset['subject'].values[0]!r}."
        )
    return own_movie(dataset, 0) if kind == "cine" else in_order(own_traces(dataset, [0])[0])


def _frames(
    own: xr.Dataset, recording: Playable, speed: float, rate: float, side: int
) -> Iterator[Image.Image]:
    """Yield ``rate`` pictures for each second of the movie, each of the frame that is nearest in time."""
    times = recording.times
    ticks = times[0] + np.arange(max(round((recording.end - times[0]) * rate / speed), 1)) * speed / rate
    nearest = np.interp(ticks, times, np.arange(len(times))).round().astype(int)
    positions, counts = np.unique(nearest, return_counts=True)
    draw = pictures.slice_pictures if "image" in own else pictures.trace_pictures
    names = [
        own["subject"].item() if "subject" in own.coords else "",
        recording.columns.get("word") or recording.prompt or recording.name,
    ]
    pace = f"{speed:g} × speed" if speed != 1 and recording.timed else ""
    for picture, position, count in zip(draw(own, positions, side), positions, counts, strict=True):
        moment = f"{times[position]:.2f} s" if recording.timed else f"frame {own['frame'].values[position]}"
        caption = " · ".join(filter(None, [moment, pace, *names]))
        yield from repeat(pictures.captioned(picture, recording, times[position], caption), count)


def _write_gif(own: xr.Dataset, recording: Playable, speed: float, path: Path) -> None:
    seconds = (recording.end - recording.times[0]) / speed
    # A GIF counts in hundredths of a second, and browsers slow down frames that are shorter than two.
    step = max(int(100 * seconds / len(recording.times)), int(np.ceil(100 * seconds / _GIF_FRAMES)), 2)
    colours = [*chain(*LAYERS.values()), pictures.BAND]
    palette = Image.new("P", (1, 1))
    palette.putpalette(
        [*np.repeat(np.arange(0, 256, 2), 3).tolist(), *chain(*map(ImageColor.getrgb, colours))]
    )
    frames = _frames(own, recording, speed, 100 / step, _GIF_SIDE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=10 * step, loop=0, optimize=False)


def _write_video(own: xr.Dataset, recording: Playable, speed: float, path: Path) -> None:
    rate = 60 if speed * len(recording.times) > 31 * (recording.end - recording.times[0]) else 30
    frames, samples = _frames(own, recording, speed, rate, _VIDEO_SIDE), recording.sound(_SOUND_RATE)
    first = next(frames)
    with av.open(str(path), "w", "mp4") as movie:
        video: Any = movie.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        codec = video.codec_context
        codec.width, codec.height, codec.pix_fmt = *first.size, "yuv420p"
        audio: Any = movie.add_stream("aac", _SOUND_RATE, layout="mono") if samples.size else None
        for number, picture in enumerate(chain([first], frames)):
            frame = av.VideoFrame.from_image(picture)
            frame.pts = number
            movie.mux(video.encode(frame))
        movie.mux(video.encode())
        if audio:
            for part in (_sound_frame(_in_step(_stretched(samples, speed), samples, speed)), None):
                movie.mux(audio.encode(part))


def _sound_frame(samples: np.ndarray) -> Any:
    frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1).astype(np.float32)[None], "fltp", "mono")
    frame.sample_rate, frame.pts, frame.time_base = _SOUND_RATE, 0, Fraction(1, _SOUND_RATE)
    return frame


def _in_step(stretched: np.ndarray, samples: np.ndarray, speed: float) -> np.ndarray:
    """Shift stretched sound until its loudness best matches the original's. FFmpeg's comes out early."""
    every = _SOUND_RATE // 1000
    heard, said = (np.add.reduceat(each**2, np.arange(0, len(each), every)) for each in (stretched, samples))
    said = np.interp(np.arange(len(said) / speed) * speed, np.arange(len(said)), said)
    heard, most = np.pad(heard, (0, len(said)))[: len(said)], round(_TEMPO_WINDOW * 1000 / speed)
    matches = [said[lag:] @ heard[: len(said) - lag] for lag in range(min(most, len(said)))]
    return np.pad(stretched, (every * int(np.argmax(matches)), 0))


def _stretched(samples: np.ndarray, speed: float) -> np.ndarray:
    """Return the sound at ``speed`` but at its own pitch."""
    frame = _sound_frame(samples)
    parts: list[np.ndarray] = [np.zeros(1)]
    graph = av.filter.Graph()
    stages = int(np.ceil(abs(np.log2(speed))))  # each can at most halve the speed
    tempos = [graph.add("atempo", str(speed ** (1 / stages))) for _ in range(stages)]
    source = graph.add_abuffer(
        sample_rate=_SOUND_RATE, format="fltp", layout="mono", time_base=frame.time_base
    )
    graph.link_nodes(source, *tempos, graph.add("abuffersink")).configure()
    graph.push(frame)
    graph.push(None)
    with suppress(EOFError):
        while True:
            parts.append(graph.pull().to_ndarray().ravel())
    return np.concatenate(parts)
