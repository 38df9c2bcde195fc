"""Give each subject its palate. Sessions that have a palate each stay apart, so that they can be aligned."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tonguearray.curves import SAME_FAN, find_fan, present
from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, grouped, stem
from tonguearray.io.options import Options
from tonguearray.io.traces.base import Traces, as_text, fullest
from tonguearray.io.traces.parts import Part
from tonguearray.io.traces.sources import Sources


def with_palates(sources: Sources, read: Callable[[Path, Options], Traces]) -> list[Part]:
    """Give each palate file to its subject, in the axes that the subject's own files turned out to have."""
    parts = sources.parts
    listed = grouped([part for part in parts if part.options.palate], lambda part: part.options.palate)
    best: dict[Part, tuple[tuple, Path, Traces]] = {}
    for path, candidates in (dict.fromkeys(sources.palates, parts) | listed).items():
        file = read(path, replace(candidates[0].options, spline=None, palate=path))
        curves = fullest(file)
        for name in (names := {name for name, _ in curves}):
            own = replace(file, palates={key: curve for key, curve in curves.items() if key[0] == name})
            for part in _owners(path, name, candidates, several=len(names) > 1, told=path in listed):
                merit = (path in listed, path.parent == part.path.parent, _name_length(path, part))
                if merit >= best.get(part, (merit,))[0]:
                    best[part] = merit, path, own
    for part, (_, path, file) in best.items():
        part.palates = {key: _converted(curve, file, part, path) for key, curve in file.palates.items()}
        part.notes.append(f"palate from {path.name}")
    return [part for own in grouped(parts, lambda part: part.subject).values() for part in _by_session(own)]


def palate_of(parts: list[Part]) -> np.ndarray:
    """Return the points of one subject's palate, front first. There may be none."""
    curves = {curve.tobytes(): curve for part in parts for _, curve in _own_palates(part)}
    curve = next(iter(curves.values()), np.zeros((0, 2)))
    if len(curves) > 1:
        parts[0].notes.append("of a subject's palates the first is kept (a session column, or --separate)")
    curve = curve[present(curve), : parts[0].values.shape[2]]
    return curve[::-1] if len(curve) and curve[0, 0] < curve[-1, 0] else curve


def _own_palates(part: Part) -> list[tuple[str, np.ndarray]]:
    """List the palates of a part's sessions, or else those that name no session, or else any."""
    curves = {session: curve for (_, session), curve in part.palates.items()}
    own = [(session, curves[session]) for session in part.sessions if session in curves]
    other = curves.get("", next(iter(curves.values()), None))
    return own or ([] if other is None else [(part.sessions[0], other)])


def _by_session(parts: list[Part]) -> list[Part]:
    """A subject has one palate. So sessions that have their own become subjects, with a speaker."""
    curves = {session: curve for part in parts for session, curve in _own_palates(part) if session}
    if len({curve.tobytes() for curve in curves.values()}) < 2:
        return parts
    sessions = []
    for part in map(Part.whole, parts):
        part.notes.append("each session has its own palate, so it is a subject, with a speaker")
        for session in part.sessions:
            own = part.take(as_text(part.frames["session"]) == session if session else slice(None))
            own.palates = {("", session): curves[session]} if session in curves else {}
            own.subject = f"{part.subject}_{session}" if session else part.subject
            own.speakers = part.speakers - {""} or frozenset([part.subject])
            sessions.append(own.put_aside())
    return sessions


def _name_length(path: Path, part: Part) -> int:
    """Return how much of the start of a file's name is that of a part's subject, session or file."""
    names = [part.subject, *part.speakers]
    names += [stem(part.path), *(f"{name}_{session}" for name in names for session in part.sessions)]
    spelt = (re.escape(name).replace("_", "[-_. ]") for name in names if name)
    return max(
        (m.end() for name in spelt if (m := re.match(f"{name}[-_. ]", composed(path.name)))), default=0
    )


def _owners(path: Path, name: str, parts: list[Part], *, several: bool, told: bool) -> list[Part]:
    """Find whose a palate is: by the speaker in the file, the file's name or its folder."""
    owners = [p for p in parts if (name in {p.subject, *p.speakers} if name else _name_length(path, p))]
    if owners or several:
        return owners
    listed = told and all(part.options.subject for part in parts)
    owners = parts if told else [part for part in parts if part.path.parent == path.parent] or parts
    if not listed and (name or len({part.subject for part in owners}) > 1):
        raise InputError(
            f"{path} is a palate{f' of {name!r}' if name else ''}, but of none of the subjects by name. "
            "Start its name with the subject's, or list it in a 'palate' column of a cohort table."
        )
    return owners


def _converted(curve: np.ndarray, file: Traces, part: Part, path: Path) -> np.ndarray:
    axes = replace(part, path=path, unit=file.unit or part.unit)
    if curve.shape[1] == 2 and "z" in axes.forward + axes.up:  # a sagittal trace beside 3D sensors
        axes = replace(axes, forward=axes.forward[0] + "x", up=axes.up[0] + "y")
    curve = axes.convert(curve)
    comparable = file.format.startswith("AAA") and len(curve) == part.values.shape[1]
    if comparable and (fan := find_fan(part.whole().values)) and fan.distance(curve[None]) > SAME_FAN:
        raise InputError(
            f"The palate {path} does not lie on the fan of {part.path}, so they are in different "
            "coordinate frames. Export both relative to the same bite plane, or leave the palate out."
        )
    return curve
