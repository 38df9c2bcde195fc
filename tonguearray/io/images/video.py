"""Midsagittal real-time MRI published as video, through PyAV."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import readable
from tonguearray.io.images.movie import MovieFile, digest_of, upright_slice
from tonguearray.io.speech.sound import open_sound

# Real containers only, so that a playlist cannot make FFmpeg open other files or addresses.
_open = partial(
    av.open, mode="r", container_options={"format_whitelist": "avi,mov,matroska,mpeg,mpegvideo,asf"}
)
_logging = threading.Lock()  # FFmpeg's level belongs to the process


def open_video(path: Path, mm_per_pixel: float | None, facing: str | None) -> MovieFile:
    """Count a video's frames, and place it as one sagittal slice, the way that a player would show it."""
    if mm_per_pixel is None:
        raise InputError(
            f"{path} is a video, which has no pixel size. Give --mm-per-pixel: the field of view in mm, "
            "divided by the width in pixels."
        )
    with _reading(path) as (video, stream):
        start, time, rate = _times(video, stream)
    with _reading(path) as (video, stream):
        first = next(video.decode(stream))
        display, box = _display(first, stream), _visible(first, video)
    with _reading(path) as (video, _):
        has_sound = video.streams.audio and any(packet.size for packet in video.demux(audio=0))
    shape = (box[0].stop - box[0].start, box[1].stop - box[1].start)
    dtype = np.dtype(np.uint16 if first.format.components[0].bits > 8 else np.uint8)
    assumed = [f"a frame rate of {rate:.4g} a second in a video's header is right (--frame-rate)"]
    if not facing:
        assumed.append("the face in a video looks left (--facing)")
    if not np.array_equal(display, np.eye(2)):
        assumed.append("a video is rotated, mirrored or stretched as its header asks a player to show it")
    return MovieFile(
        str(path),
        upright_slice(shape, display * mm_per_pixel, facing or "left", path),
        len(time),
        dtype,
        partial(_load, path.absolute(), len(time), box, dtype),
        partial(digest_of, path.absolute()),
        time=time,
        assumed=tuple(assumed),
        open_sound=partial(open_sound, path.absolute(), start) if has_sound else None,
    )


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open a file and choose its moving pictures, which need not come before a cover picture."""
    complaints = (av.FFmpegError, AttributeError, TypeError, StopIteration)
    with readable(path, *complaints), path.open("rb") as file, _open(file) as video:
        yield video, video.streams.best("video")


def _times(video: Any, stream: Any) -> tuple[float, np.ndarray, float]:
    """Return the first frame's stamp in seconds, the frames' times from 0, and the header's frame rate."""
    rate = float(stream.average_rate or stream.guessed_rate)
    packets = (packet for packet in video.demux(stream) if packet.size and not packet.is_discard)
    avi = video.format.name == "avi"  # which stamps frames only in the order of decoding
    stamps = [packet.dts if avi or packet.pts is None else packet.pts for packet in packets]
    if avi and stamps and stream.frames > stamps[-1] + 2 * np.diff(stamps).max(initial=1) + 2:
        raise EOFError(f"it has {len(stamps)} of its {stream.frames} frames")
    time = (np.sort(stamps) - min(stamps)) * float(stream.time_base)
    even = np.arange(len(time)) / rate
    time = even if np.abs(time - even).max() < 0.25 / rate else time  # containers round to whole ms
    return min(stamps) * float(stream.time_base), time, rate


def _display(frame: Any, stream: Any) -> np.ndarray:
    """Return the matrix from a stored pixel's (column, row) to screen pixels rightwards and downwards."""
    turn = np.eye(2)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        turn = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
        turn /= np.linalg.norm(turn, axis=0)  # FFmpeg counts any scaling as the pixels' aspect ratio
    return turn @ np.diag([float(stream.sample_aspect_ratio or 1), 1])


def _visible(frame: Any, video: Any) -> tuple[slice, slice]:
    """Return the rows and columns that the container asks to show. PyAV only prints those."""
    with _logging:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            crop = re.search(r"(?i)Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", video.dumps_format())
        finally:
            av.logging.set_level(level)
    left, right, top, bottom = map(int, crop.groups()) if crop else (0, 0, 0, 0)
    return slice(top, frame.height - bottom), slice(left, frame.width - right)


def _load(
    path: Path, length: int, box: tuple[slice, slice], dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    frames = np.empty((stop - start, 1, *(along.stop - along.start for along in box)), dtype)
    reformatter = av.video.reformatter.VideoReformatter()  # one for all frames, as it is slow to make
    count = 0
    with _reading(path) as (video, stream):
        for count, frame in enumerate(video.decode(stream), 1):
            if start < count <= stop:
                grey = reformatter.reformat(frame, format="gray" if dtype == np.uint8 else "gray16le")
                frames[count - 1 - start] = grey.to_ndarray()[box]
        if count != length:
            raise EOFError(f"{count} of its {length} frames can be decoded")
    return frames
