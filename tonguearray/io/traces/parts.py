"""One subject's traces from one file. An import keeps their frames on disk, and needs memory for one file."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.options import Options
from tonguearray.io.traces.base import MM_PER_UNIT, Traces, as_text, axis_vector, filled

_ARRAYS = ("values", "frames", "points", "markers")


@dataclass(eq=False, kw_only=True)
class Part(Traces):
    """Traces with their file, options and subject.

    After `put_aside` a part says all about its frames but holds none. They wait in the folder ``shelf`` or,
    without one, in memory.
    """

    path: Path
    options: Options
    subject: str  # empty until the files' names settle it
    title: str = ""  # a short name that tells its file from the others
    in_folder: bool = False  # its file was found in a folder, and not asked for by name
    in_memory: bool = False  # it is an array, and ``path`` only names it
    shelf: Path | None = None
    speakers: frozenset[str] = frozenset()  # as a column names them
    sessions: list[str] = field(default_factory=list)
    impossible: tuple[int, str] = (0, "")  # how many points were made missing, and the first of them
    count: int = 0
    fetch: Callable[[], dict] = dict

    def put_aside(self) -> "Part":
        """Move the frames to the shelf, and return the part."""
        self.speakers |= {*as_text(self.frames.pop("speaker", filled("", 0)))}
        self.sessions = [*dict.fromkeys(as_text(self.frames.get("session", filled("", 1))))]
        self.count = len(self.values)
        self.fetch = shelved({name: getattr(self, name) for name in _ARRAYS}, self.shelf)
        vars(self).update(vars(self.take(np.arange(0))))
        return self

    def whole(self) -> "Part":
        """Return the part with its frames."""
        return replace(self, **self.fetch())

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Let the block change the frames."""
        vars(self).update(self.fetch())
        yield
        self.put_aside()

    def mm_per_unit(self) -> float:
        """Return the size of the file's unit."""
        if not (size := self.options.mm_per_pixel if self.unit == "px" else MM_PER_UNIT[self.unit]):
            raise InputError(
                f"{self.path} is in pixels ({self.format}). Give their size with --mm-per-pixel."
            )
        return size

    def convert_all(self, unit: str) -> None:
        """Convert every position, and note how. ``unit`` and the axes go on describing the file."""
        self.notes.append(f"{unit}; forward is {self.forward} (--forward) and up is {self.up} (--up)")
        self.values = self.convert(self.values)
        self.palates = {name: self.convert(curve) for name, curve in self.palates.items()}
        self.markers = {name: self.convert(track) for name, track in self.markers.items()}
        if "sd" in self.points:
            self.points["sd"] = np.abs(self.convert(self.points["sd"]))

    def convert(self, values: np.ndarray) -> np.ndarray:
        """Turn ``(..., space)`` values in these units and axes into mm forward, up and to the right."""
        size, scale = values.shape[-1], self.mm_per_unit()
        if size == 1:  # a table of the front-back position alone
            return values * (int(self.forward[0] + "1") * scale)
        forward, up = axis_vector(self.forward), axis_vector(self.up)
        rotation = np.array([forward, up, np.cross(forward, up)])[:size, :size]
        if not rotation.any(axis=1).all() or forward @ up:
            raise InputError(
                f"{self.path}: forward is {self.forward} and up is {self.up}, but they must be two different "
                f"axes of {', '.join('xyz'[:size])}. Give both --forward and --up."
            )
        if scale == 1 and (rotation == np.eye(size)).all():
            return values
        return values[..., np.abs(rotation).argmax(axis=1)] * (rotation.sum(axis=1) * scale)


def shelved(arrays: dict, shelf: Path | None) -> Callable[[], dict]:
    """Put arrays aside, and return the function that fetches them."""
    if shelf is None:
        return partial(dict, arrays)
    (file := shelf / uuid4().hex).write_bytes(pickle.dumps(arrays))
    return partial(_fetch, file)


def _fetch(file: Path) -> dict:
    return pickle.loads(file.read_bytes())  # this process wrote it, in a folder that only its user can enter
