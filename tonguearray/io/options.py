"""Every option of an import, declared once for Python, the command line and cohort tables.

The command line's help reads this file, so it imports no numerical library.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from tonguearray.errors import InputError

Axis = Literal["+x", "-x", "+y", "-y", "+z", "-z", "x", "y", "z"]
Unit = Literal["mm", "cm", "m", "um"]
_Result = TypeVar("_Result")
_CONTOURS, _EMA, _CINE = {"contours"}, {"ema"}, {"cine"}
_TRACES, _ALL = _CONTOURS | _EMA, _CONTOURS | _EMA | _CINE


@dataclass(frozen=True)
class Options:
    """What files may leave open. Each option has its type, the kinds that take it, and its description."""

    subject: Annotated[str | None, _ALL, "The subject of all files. By default the files name it."] = None
    separate: Annotated[bool, _TRACES, "Make each file a subject of its own, with a speaker."] = False
    sensors: Annotated[Any, _EMA, "The sensors to keep, or new names for them, as in TT=7,TB=Ch6."] = None
    series: Annotated[
        str | int | None, _CINE, "Which DICOM series: a number, a range, a word of its name, or its plane."
    ] = None
    mask_frame: Annotated[int | None, _CINE, "The frame, from 0, that a mask of one volume shows."] = None
    slice_thickness: Annotated[float | None, _CINE, "In mm. By default the files', or the spacing."] = None
    facing: Annotated[Literal["left", "right"] | None, _CINE, "Where the face in a video looks."] = None
    mm_per_pixel: Annotated[
        float | None, _CONTOURS | _CINE, "A pixel's size: the field of view in mm over the width in pixels."
    ] = None
    units: Annotated[Unit | None, _TRACES, "The unit of plain tables and matrices, by default mm."] = None
    forward: Annotated[Axis | None, _TRACES, "The files' axis that points to the lips."] = None
    up: Annotated[Axis | None, _TRACES, "The files' axis that points up."] = None
    frame_rate: Annotated[
        float | None, _ALL, "Frames a second. It replaces the times of images, but not those of tracings."
    ] = None
    spline: Annotated[str | None, _CONTOURS, "Which spline, individual or variable to read."] = None
    columns: Annotated[
        str | Sequence[str],
        _TRACES,
        "What columns mean, as in time=clock,subject=person. With no header, list the leading ones: "
        "speaker,time,date,prompt,label. The name - leaves a column out.",
    ] = ""
    confidence_max: Annotated[
        float | None, _CONTOURS, "Full confidence in the files: by default 100 for AAA, and 1 for others."
    ] = None
    points: Annotated[int | None, _CONTOURS, "Resample to this many points by arc length."] = None
    palate: Annotated[Path | None, _TRACES, "A file with a trace of the palate."] = None
    events: Annotated[Path | None, _CINE, "Event times: a table, a label file, or a folder of them."] = None
    textgrid: Annotated[
        Path | None, _ALL, "A label file, or a folder of them. By default, those named as the recordings are."
    ] = None
    tier: Annotated[
        str | None,
        _ALL,
        "The tier that labels frames or gives events, by default the phones.",
    ] = None
    time_offset: Annotated[float, _ALL, "Seconds to add to the times of labels, events and sound."] = 0.0
    audio: Annotated[
        bool | Path, _ALL, "Keep the sound: a WAV file named as the recording, or else the file's own."
    ] = True
    stimuli: Annotated[
        Path | None, _ALL, "A table of further columns, matched by subject, recording, prompt or label."
    ] = None
    stimuli_on: Annotated[
        str | Sequence[str] | None, _ALL, "The columns to match stimuli by, as in word or item=recording."
    ] = None

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {"time_offset": self.time_offset or 0.0}
        for name in ("palate", "events", "textgrid", "audio"):
            if not isinstance(path := getattr(self, name), bool | None):
                plain[name] = Path(path) if path else None
        for name in ("columns", "sensors", "stimuli_on"):
            if isinstance(text := getattr(self, name), str):
                plain[name] = tuple(map(str.strip, text.split(","))) if text else getattr(Options, name)
        for name, choices in (("units", Unit), ("forward", Axis), ("up", Axis)):
            if (given := getattr(self, name)) is not None:
                if given.lower() not in get_args(choices):
                    raise InputError(
                        f"--{name} must be one of {', '.join(get_args(choices))}, not {given!r}."
                    )
                plain[name] = given.lower() if name == "units" else given.lower().rjust(2, "+")
        for name in ("mm_per_pixel", "frame_rate", "slice_thickness", "confidence_max"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
            if value is not None and not 1e-9 < value < 1e9:  # or what is scaled by it overflows
                raise InputError(f"--{name.replace('_', '-')} cannot be {value}. Check its unit.")
        vars(self).update(plain)


def parameters(kind: str) -> list[tuple[inspect.Parameter, str]]:
    """List the options that the import of a kind takes, each with its description."""
    declared: list[Any] = [(field, *get_args(field.type)) for field in fields(Options)]
    return [
        (inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=type_), text)
        for f, type_, kinds, text in declared
        if kind in kinds
    ]


def takes_options(kind: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Spell out a function's ``**options`` in its signature, and in its docstring's line ``**options``."""

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        own = [*inspect.signature(function).parameters.values()][:-1]
        signature = inspect.signature(function).replace(parameters=own + [p for p, _ in parameters(kind)])

        @wraps(function)
        def checked(*arguments: Any, **options: Any) -> _Result:
            signature.bind(*arguments, **options)
            return function(*arguments, **options)

        described = [
            f"{p.name}\n{textwrap.indent(textwrap.fill(text), ' ' * 4)}" for p, text in parameters(kind)
        ]
        checked.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("**options", "\n".join(described))
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate


def settings_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a store records: the options that are not at their defaults, and files by name alone."""
    usual, chosen = vars(Options()), vars(Options(**options)) | {"stimuli": None}
    settings = {name: chosen[name] for name in options if chosen[name] != usual[name]}
    if (table := options.get("stimuli")) is not None:
        settings["stimuli"] = Path(table) if isinstance(table, str | Path) else "a table in memory"
    return {name: value.name if isinstance(value, Path) else value for name, value in settings.items()}


def own_value(value: Any, keys: Sequence[Any], what: str) -> Any:
    """Look a subject up, and then its recording, as far as an argument for arrays is a dict."""
    for key in keys:
        if isinstance(value, Mapping):
            if key not in value:
                raise InputError(f"{what} has no value for {key!r}. Add one.")
            value = value[key]
    return value
