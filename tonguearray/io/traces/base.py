"""The traces that every reader gives."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import name_key
from tonguearray.io.options import Options
from tonguearray.io.speech.recording import Speech
from tonguearray.names import choose
from tonguearray.recordings import split_by

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "0.01 mm": 0.01}
MAX_VALUES = 500_000_000  # coordinates in one array


class OtherTable(InputError):
    """A table that holds something else than what is being imported. In a folder, it is passed over."""


@dataclass(eq=False)
class Traces:
    """The curves or sensors of one file.

    ``values`` is ``(frame, point, space)``. A reader leaves it as in the file, and describes it by ``unit``
    (a key of `MM_PER_UNIT`, ``"px"``, or empty), ``forward`` and ``up`` (or empty). Empty means that the
    format leaves it open.
    """

    format: str
    values: np.ndarray
    unit: str = "mm"
    forward: str = "+x"
    up: str = ""
    frames: dict[str, np.ndarray] = field(default_factory=dict)  # subject, time, label...: a value a frame
    points: dict[str, np.ndarray] = field(default_factory=dict)  # confidence, sd: shaped like values
    names: list[str] = field(default_factory=list)  # of the sensors, or of a contour's points if it has any
    markers: dict[str, np.ndarray] = field(default_factory=dict)  # points off the contour: (frame, space)
    speech: Speech = field(default_factory=Speech)  # tiers and sound that the file itself holds
    palates: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)  # by subject and session, or ""
    tip: int | None = None  # 0 or -1, if the format says which end it is
    freehand: bool = False  # each curve may have been drawn from either end
    ragged: bool = False  # each curve has its own point count, and is padded
    notes: list[str] = field(default_factory=list)

    def take_points(self, places: np.ndarray) -> None:
        """Keep these points, in this order. The place -1 gives a point that is never measured."""

        def taken(array: np.ndarray) -> np.ndarray:
            array = array[:, places]
            array[:, places < 0] = np.nan
            return array

        self.values, self.points = taken(self.values), {name: taken(a) for name, a in self.points.items()}
        self.names = [self.names[place] for place in places] if self.names else []

    def take_named(self, keys: list[str]) -> None:
        """Keep the points whose names have these keys. One that is not there is never measured."""
        if (own := [*map(name_key, self.names)]) != keys:
            self.take_points(np.array([own.index(key) if key in own else -1 for key in keys]))

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return these frames alone."""
        return replace(
            self,
            values=self.values[rows],
            frames={name: column[rows] for name, column in self.frames.items()},
            points={name: array[rows] for name, array in self.points.items()},
            markers={name: array[rows] for name, array in self.markers.items()},
            notes=list(self.notes),
        )


def axis_vector(axis: str) -> np.ndarray:
    """Return the unit vector of an axis such as ``"-y"``."""
    return np.eye(3)["xyz".index(axis[1])] * int(axis[0] + "1")


def check_size(shape: tuple[int, ...], what: object) -> None:
    """Refuse an array too large to hold, before it is made."""
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise InputError(
            f"{what} would hold {' x '.join(map(str, shape))} values, over the limit of {MAX_VALUES:,}. "
            "Split it into several files."
        )


def measured(values: np.ndarray) -> np.ndarray:
    """Return which of the ``(..., space)`` points are measured, whatever their number of coordinates."""
    return np.isfinite(values[..., 0]) & np.isfinite(values[..., -1 if values.shape[-1] < 3 else 1])


def quartiles(values: np.ndarray, most: int = 500) -> np.ndarray:
    """Return each point's three quartiles over about ``most`` of the frames; NaN if it is never measured."""
    sample = np.sort(values[:: 1 + len(values) // most], axis=0)  # NaN sorts last
    last = (np.isfinite(sample).sum(axis=0) - 1).clip(min=0)
    return np.take_along_axis(sample, np.stack([last // 4, last // 2, last - last // 4]), axis=0)


def fullest(palates: Traces) -> dict[tuple[str, str], np.ndarray]:
    """Return the curve with most points of each subject and session."""
    unnamed = filled("", len(palates.values))
    keys = [
        *zip(*(as_text(palates.frames.get(name, unnamed)) for name in ("subject", "session")), strict=True)
    ]
    counts = measured(palates.values).sum(axis=1)
    chosen: dict[tuple, np.ndarray] = {}
    for row in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        chosen.setdefault(keys[row], palates.values[row].copy())
    return chosen


def filled(value: object, count: int) -> np.ndarray:
    """Return a column that repeats one text or number."""
    return np.array([value], object if isinstance(value, str) else float).repeat(count)


def rows_by(column: np.ndarray) -> dict[Any, np.ndarray]:
    """Return the rows that have each of a column's values, in the order in which those first appear."""
    codes, values = pd.factorize(column)
    return dict(zip(values, split_by(codes, np.arange(len(codes))), strict=False))


def as_text(column: np.ndarray) -> np.ndarray:
    """Return a column as text, with whole numbers as such and NaN empty."""
    if column.dtype == object:
        return column
    values, codes = np.unique(column, return_inverse=True)
    return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in values], object)[codes]


def choose_curve(names: list[str], options: Options, path: Path, what: str = "spline") -> str:
    """Return the name that ``--spline`` gives, or the only one, or the one with "tongue" in it."""
    if options.spline is not None and names != [""]:
        return choose(options.spline, names, what, path)
    found = [name for name in names if name.lower() == "tongue" or len(names) == 1]
    found = found or [name for name in names if "tongue" in name.lower()]
    if len(found) != 1:
        raise InputError(f"{path} holds these {what}s: {', '.join(names)}. Name one of them with --spline.")
    return found[0]


def from_polar(radius: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, str]:
    """Return Cartesian points about the origin, and a note on how the angles were read.

    A tongue lies above the probe, so angles centred near zero start from the vertical.
    """
    sample = angle[np.isfinite(angle)] if np.isfinite(angle).any() else np.zeros(1)
    degrees = np.quantile(abs(sample), 0.8) > 2 * np.pi
    angle = np.radians(angle) if degrees else angle
    vertical = abs(np.median(sample)) < (45 if degrees else np.pi / 4)
    axes = (np.sin(angle), np.cos(angle)) if vertical else (np.cos(angle), np.sin(angle))
    points = radius[..., None] * np.stack(axes, axis=-1)
    points[radius <= 0] = np.nan
    return points, f"angles in {'degrees' if degrees else 'radians'} from {'up' if vertical else 'forward'}"
