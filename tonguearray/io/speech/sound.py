"""Mono sound from WAV files and from a video's own track, through PyAV. Samples are not kept until needed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError

SOUND_SUFFIXES = (".wav",)
# Real containers only, so that a playlist cannot make FFmpeg open other files or addresses.
_FORMATS = "wav,w64,nistsphere,avi,mov,matroska,mpeg,asf"
_MOST_SAMPLES = 2**30
_SLIP = 0.003  # s. Containers round their time stamps, so a smaller jump in them is none
_FAINT = 0.05  # of the loudest channel: a channel under this holds no voice


@dataclass(frozen=True, eq=False)
class Sound:
    """One take. ``load`` returns its ``count`` samples as int16."""

    load: Callable[[], np.ndarray]
    count: int
    rate: float  # samples a second
    start: float = 0.0  # the time of the first sample
    notes: tuple[str, ...] = ()


def sound_of(samples: np.ndarray, rate: float) -> Sound:
    """Make a take from samples in memory, of any type, as (sample,) or (sample, channel)."""
    channels = _as_int16(np.asarray(samples).reshape(len(samples), -1))
    return Sound(partial(np.asarray, channels[:, _voice(channels, rate)]), len(channels), float(rate))


def open_sound(path: Path, first_frame: float = 0.0) -> Sound:
    """Open a WAV or NIST SPHERE file, or a video's track on a clock that is 0 at the time ``first_frame``."""
    channels, rate, start, notes = _decode(path)
    voice = _voice(channels, rate)
    notes += [f"the voice is in channel {voice + 1} of the sound"] if channels.shape[1] > 1 else []
    return Sound(partial(_load, path.absolute(), voice), len(channels), rate, start - first_frame, (*notes,))


def _load(path: Path, channel: int) -> np.ndarray:
    return _decode(path)[0][:, channel]


def _decode(path: Path, **options: str) -> tuple[np.ndarray, float, float, list[str]]:
    """Return the (sample, channel) values, their rate, the time stamp of the first, and notes."""
    import av

    pieces: list[tuple[int, np.ndarray]] = []
    jumps, end, last = [], 0, 0
    try:
        # FFmpeg tries the first packets of plain samples on every format, so only one is offered.
        settings = {"format_whitelist": _FORMATS, "max_probe_packets": "1"} | options
        with path.open("rb") as file, av.open(file, "r", container_options=settings) as source:
            for packet in source.demux(source.streams.audio[0]):
                last = max(last, (packet.pos or 0) + packet.size)
                for frame in packet.decode():
                    if not pieces:
                        rate, start = float(frame.sample_rate), frame.time or 0.0
                    jump = 0 if frame.time is None else round((frame.time - start) * rate) - end
                    jumps.append(jump if abs(jump) > _SLIP * rate else 0)
                    values = frame.to_ndarray()
                    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
                    pieces.append((end + jumps[-1], values))
                    end += jumps[-1] + len(values)
            if source.format.name == "wav" and not options:
                file.seek(last + last % 2)
                # A recorder that was cut off leaves too small a size: samples follow, and no chunk's name.
                if not re.match(rb"[A-Za-z_][\w ]{2}|\0*$", file.read(16)):
                    return _decode(path, ignore_length="1")
        if not 0 < end * values.shape[1] <= _MOST_SAMPLES or min(at for at, _ in pieces) < 0:
            raise ValueError("it is too long, or its time stamps run backwards")
        samples = np.zeros((max(at + len(each) for at, each in pieces), values.shape[1]), values.dtype)
        samples += 128 if values.dtype == np.uint8 else 0
        for at, each in pieces:
            samples[at : at + len(each)] = each
    except (OSError, av.FFmpegError, ValueError, IndexError, UnboundLocalError) as error:
        raise InputError(f"{path} cannot be read as sound. Save it as a plain WAV file.") from error
    notes = [f"{path.name}'s sound is placed by its time stamps, with silence in gaps"] if any(jumps) else []
    return _as_int16(samples), rate, start, notes


def _voice(channels: np.ndarray, rate: float) -> int:
    """The first channel that is not faint in the band of speech. A later one often holds pulses or EGG.

    Differences over half a millisecond pass that band, and their median over 50 ms passes over pulses.
    """
    lag, window = max(round(rate / 2000), 1), max(round(rate / 20), 1)
    count = (len(channels) - lag) // window
    if channels.shape[1] == 1 or count < 1:
        return int(channels.any(axis=0).argmax())
    starts = np.arange(count)[:, None] * window + np.arange(0, window, lag)
    changes = np.abs(channels[starts + lag].astype(np.float32) - channels[starts])
    level = np.median(changes, axis=1).max(axis=0)
    return int((level >= _FAINT * level.max()).argmax())


def _as_int16(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
        return np.rint(samples * (32767 / np.abs(samples).max(initial=1))).astype(np.int16)
    if samples.dtype.itemsize == 1:
        return (samples.astype(np.int16) - 128 * (samples.dtype.kind == "u")) << 8
    return (samples >> (8 * samples.dtype.itemsize - 16)).astype(np.int16, copy=False)
