"""One subject's frames from one file. An import keeps them on disk, and needs memory for one file."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.traces.base import Traces, as_text, filled, measured, rows_by
from tonguearray.io.traces.sources import TraceFile

_ARRAYS = ("values", "frames", "points", "markers")


@dataclass
class Part:
    """Frames that are put aside: in the folder ``shelf`` or, without one, in memory.

    Outside `opened`, ``traces`` says all about them but holds no frame.
    """

    subject: str
    source: TraceFile
    traces: Traces
    shelf: Path | None = None
    speakers: set[str] = field(default_factory=set)  # as a column names them
    count: int = field(init=False)
    sessions: list[str] = field(init=False)

    def __post_init__(self) -> None:
        frames, self.count = self.traces.frames, len(self.traces.values)
        self.speakers = {*self.speakers, *as_text(frames.pop("speaker", np.zeros(0, object)))}
        self.sessions = [*dict.fromkeys(as_text(frames.get("session", filled("", 1))))]
        self._put_aside()

    def whole(self) -> Traces:
        """Return the traces with their frames."""
        return replace(self.traces, **self._arrays())

    @contextmanager
    def opened(self, *, keep: bool = True) -> Iterator[Traces]:
        """Let the block use and change the frames. Unless they are kept, it is the last to do so."""
        self.traces = self.whole()
        yield self.traces
        self.traces = self.traces if keep else self.traces.take(np.arange(0))
        self._put_aside()

    def _put_aside(self) -> None:
        arrays = {name: getattr(self.traces, name) for name in _ARRAYS}
        self._arrays = shelved(arrays, self.shelf if len(self.traces.values) else None)
        self.traces = self.traces.take(np.arange(0))


def shelved(arrays: dict, shelf: Path | None) -> Callable[[], dict]:
    """Put arrays aside, and return the function that fetches them."""
    if shelf is None:
        return partial(dict, arrays)
    (file := shelf / uuid4().hex).write_bytes(pickle.dumps(arrays))
    return partial(_fetch, file)


def _fetch(file: Path) -> dict:
    return pickle.loads(file.read_bytes())  # this process wrote it, in a folder that only its user can enter


def split(traces: Traces, source: TraceFile) -> Iterator[tuple[str, Traces]]:
    """Split a file's frames by subject. The name is empty if neither the options nor the file give one."""
    path, count = source.path, len(traces.values)
    if not traces.values.size or not (seen := measured(traces.values)).any():
        raise InputError(f"{path} holds no measured point. Check the export, or leave the file out.")
    groups = rows_by(traces.frames.pop("subject", filled("", count)))
    if (chosen := composed(source.options.subject or "")) and len(groups) > 1:
        if chosen not in groups:
            raise InputError(
                f"{path} holds {', '.join(groups)}, so it cannot all be {chosen!r}. Name one of them."
            )
        groups = {chosen: groups[chosen]}
    for name, rows in groups.items():
        together = rows[-1] - rows[0] == len(rows) - 1  # then no copy is needed
        own = traces.take(slice(rows[0], rows[-1] + 1) if together else rows)
        if not seen[rows].any():
            raise InputError(f"{path} holds no measured point of {name!r}. Take that subject's rows out.")
        own.palates = {key: curve for key, curve in traces.palates.items() if key[0] == name}
        own.frames |= {column: filled(value, len(rows)) for column, value in source.columns.items()}
        yield chosen or name, own


def name_subjects(parts: list[Part]) -> None:
    """Name the subjects that their files do not, and with ``--separate`` make each file one."""
    shared = {id(first.source) for first, second in pairwise(parts) if first.source is second.source}
    for part in parts:
        if not part.subject:
            part.subject = part.source.name
            part.traces.notes.append("subjects named after files or folders (--subject)")
        if part.source.options.separate:
            title, part.speakers = part.source.title, part.speakers or {part.subject}
            alone = part.subject in title and id(part.source) not in shared
            part.subject = title if alone else f"{part.subject}_{title}"


def by_subject(parts: list[Part]) -> dict[str, list[Part]]:
    """Group parts by subject, in order of appearance."""
    groups: dict[str, list[Part]] = {}
    for part in parts:
        groups.setdefault(part.subject, []).append(part)
    return groups
