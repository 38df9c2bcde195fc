"""Masks in the midsagittal plane, and the three regions of tissue that they show around the airway."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, piece, spans
from tonguearray.cine.mask_check import check_labels
from tonguearray.cine.midsagittal import find_plane, in_plane, section
from tonguearray.cine.movies import movies_of
from tonguearray.errors import InputError
from tonguearray.grid import Grid, on_grid
from tonguearray.tasks import compute, inside, task

NAMES = ("lower", "upper", "rear")
Regions = Mapping[str, int | Sequence[int]]
UNTRACED = "No frame is traced. Trace one, and import the movies again with its mask."
WHAT_TO_TRACE = (
    "The vocal tract needs three regions: the lower (lip, jaw and tongue), the upper (lip, palate and velum) "
    "and the rear wall."
)


class Midsagittal:
    """One subject's midsagittal plane. Positions in it are in mm forward and up."""

    def __init__(self, grid: Grid, image: np.ndarray) -> None:
        self.grid, self.plane = grid, find_plane(on_grid(image, grid))
        corner, *neighbours = in_plane(self.plane.to_world([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), self.plane)
        self._corner, self.axes = corner, np.array(neighbours) - corner
        self.shape = self.plane.shape[:2]
        self.pixel = float(np.linalg.norm(self.axes, axis=1).min())

    def to_mm(self, pixels: np.ndarray) -> np.ndarray:
        """Positions of ``(..., 2)`` rows and columns."""
        return self._corner + pixels @ self.axes

    def to_pixels(self, positions: np.ndarray) -> np.ndarray:
        """Fractional rows and columns of ``(..., 2)`` positions."""
        return (positions - self._corner) @ np.linalg.inv(self.axes)

    def of(self, volumes: np.ndarray) -> np.ndarray:
        """Cut ``(frame, z, y, x)`` values along the plane, which gives ``(frame, row, column)``."""
        if self.grid.shape[2] == 1:
            return volumes[..., 0].astype(np.float32)
        return np.array([section(volume, self.grid, self.plane) for volume in volumes])

    def shares(self, groups: Sequence[Sequence[int]], masks: np.ndarray) -> np.ndarray:
        """Return ``(region, frame, row, column)``: how much of each pixel each group of labels covers."""
        inside = (reduce(np.logical_or, (masks == label for label in group)) for group in groups)
        return np.array([self.of(each.view(np.uint8)) for each in inside])


class Masks:
    """The masks of a validated cine, as tasks can take them. ``movies`` has the subjects that have any."""

    def __init__(self, cine: xr.Dataset) -> None:
        if "mask" not in cine:
            raise InputError(UNTRACED)
        # The images serve only to find the midsagittal plane, so a single slice's need not be read.
        self.cine, plain = cine, cine.assign(image=cine["mask"]) if cine.sizes["x"] == 1 else cine
        self.movies = {n: movie for n, movie in enumerate(movies_of(plain)) if movie.traced.size}
        if not self.movies:
            raise InputError(UNTRACED)
        self.labels = np.flatnonzero(
            np.any([m.labels.any(axis=0) for m in self.movies.values()], axis=0)
        ).tolist()
        firsts = [
            task(Midsagittal, m.grid, piece(plain["image"], (n, m.traced[0], *m.box)))
            for n, m in self.movies.items()
        ]
        self.cuts: dict[int, Midsagittal] = dict(zip(self.movies, compute(firsts), strict=True))
        self.spans: dict[int, list[Span]] = {n: [] for n in self.movies}
        counts = [
            self.movies[n].traced[-1] + 1 if n in self.movies else 0 for n in range(cine.sizes["subject"])
        ]
        for span in spans(counts, cine["image"], most=128):
            if self.frames(span).size:
                self.spans[span.subject].append(span)
        if len(self.labels) > 1 and "tissue" not in cine:  # else `segment` has checked the tracings
            compute([self._check(span) for own in self.spans.values() for span in own])

    def _check(self, span: Span) -> Any:
        movie = self.movies[span.subject]
        numbers = movie.frames[[movie.traced[0], *self.frames(span)]]
        first = piece(self.cine["mask"], (span.subject, movie.traced[:1], *movie.box))
        masks = inside(task(np.concatenate, [first, self.read(span)]))
        return task(check_labels, masks, [f"subject {movie.name}, frame {number}" for number in numbers])

    def frames(self, span: Span) -> np.ndarray:
        """Return the positions of a span's frames that have a mask."""
        return span.start + np.flatnonzero(self.movies[span.subject].labels[span.frames].any(axis=1))

    def frame(self, subject: int, position: int) -> list[Any]:
        """Return one frame's image and mask, as arguments for a task."""
        return [
            piece(self.cine[name], (subject, position, *self.movies[subject].box))
            for name in ("image", "mask")
        ]

    def read(self, span: Span, name: str = "mask") -> Any:
        """Return a variable's values in those frames, as an argument for a task. An absent one is None."""
        if name not in self.cine:
            return None
        values = piece(self.cine[name], (span.subject, span.frames, *self.movies[span.subject].box))
        return inside(task(np.take, values, self.frames(span) - span.start, axis=0))


def label_groups(regions: Regions | None, labels: list[int]) -> list[list[int]]:
    """The labels of each region: in the order of `NAMES` if the user named them, and otherwise in any."""
    if regions is None:
        if len(labels) != len(NAMES):
            raise InputError(
                f"The masks have the labels {labels}. {WHAT_TO_TRACE} Say which labels make up each, as in "
                "--region lower=3,4 --region upper=1 --region rear=2."
            )
        return [[label] for label in labels]
    groups = [np.atleast_1d(regions[name]).tolist() for name in NAMES]
    named = [label for group in groups for label in group]
    if not (all(groups) and set(named) <= set(labels) and len(set(named)) == len(named)):
        raise InputError(f"Each region needs its own labels out of {labels}, but they were given {groups}.")
    return groups
