"""The tongue's midsagittal surface, from masks: the bridge from cine MRI to contour models."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from tonguearray.cine.marks import checked_marks
from tonguearray.cine.matching import between_frames, between_speakers, prepared
from tonguearray.cine.midsagittal import find_plane, in_plane, outline, section
from tonguearray.cine.movies import Frame, Movie, survey
from tonguearray.cine.surface_ends import steadied, tongue_only
from tonguearray.curves import resample
from tonguearray.errors import InputError
from tonguearray.grid import Grid, on_grid
from tonguearray.registration import Transform
from tonguearray.registration.pyramid import Image
from tonguearray.schema import validate
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import compute, together

_OUTLINE_POINTS, _SURFACE_POINTS = 600, 200
_LARGEST_TONGUE = np.array([115.0, 95.0])  # mm, long and high
_FURTHEST_MARK = 10.0  # mm from the outline
_TURN = 4.0  # mm of distance that weigh as much as a unit of difference in the outline's direction
_TO_LPS = np.array([[0.0, -1, 0], [0, 0, 1]])  # puts (forward, up) in the plane x = 0


class Anchor(NamedTuple):
    """A midsagittal image, the tip and root in it as (forward, up), and the outline's directions there."""

    image: Image
    ends: np.ndarray
    directions: np.ndarray


def surface_contours(
    cine: xr.Dataset, *, marks: pd.DataFrame | None = None, points: int = 24, label: int | None = None
) -> xr.Dataset:
    """Trace the tongue's surface from tip to root, in the midsagittal plane of each frame that has a mask.

    Parameters
    ----------
    cine
        A ``cine`` dataset with masks, such as the result of `segment`.
    marks
        Needed where a mask covers more than the tongue: columns ``subject``, ``frame``, ``point`` ("tip" or
        "root") and ``x``, ``y``, ``z`` in LPS mm, for one frame of at least one subject. Registration carries
        them to all others. Without marks, the tip is the mask's most forward point, and the root its
        furthest point back and down.
    points
        How many points a contour has, at equal arc length.
    label
        The tongue's label. By default all labels together.

    Returns
    -------
    xarray.Dataset
        Of kind ``contours``: ``contour(subject, frame, point, space)`` in mm, tip first, with x forward and
        y up. Frames without a mask are NaN. Contours end above the epiglottis, at a height that changes
        slowly over time.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=2, shape=(48, 48, 1))
    >>> ta.cine.surface_contours(cine, points=10).contour.shape
    (1, 2, 10, 2)
    """
    cine = validate(cine, "cine")
    if not 2 <= points <= _OUTLINE_POINTS:
        raise InputError(f"A contour needs between 2 and {_OUTLINE_POINTS} points, not {points}.")
    movies = survey(cine)
    if label is not None and not (0 < label < 256 and any(m.labels[:, label].any() for m in movies)):
        raise InputError(f"No mask has the label {label}. Check the number, or leave it out to use all.")
    cutters = {movie.name: _cutter(movie, label) for movie in movies if movie.traced.size}
    anchors = {} if marks is None else _anchors(movies, cutters, _checked(marks, cine))
    tasks = [
        _subject(movie, cutters[movie.name], anchors.get(movie.name), times, points)
        for movie, times in zip(movies, cine.time.values, strict=True)
        if movie.traced.size
    ]
    contour = np.full((*cine.time.shape, points, 2), np.nan, np.float32)
    found = iter(compute(tasks, label="Tracing surfaces"))
    for row, movie in zip(contour, movies, strict=True):
        if movie.traced.size:
            row[movie.traced] = next(found)
    settings = {"points": points, "label": label, "marked": marks is not None}
    coords = {name: value for name, value in cine.coords.items() if set(value.dims) <= {"subject", "frame"}}
    contours = xr.Dataset(
        {"contour": (("subject", "frame", "point", "space"), contour)},
        coords | {"point": np.arange(points), "space": np.array(["x", "y"], object)},
        {"kind": "contours"} | provenance(settings, fingerprint(cine)),
    )
    return validate(contours)


class _Cutter:
    """Cuts one subject's frames along its midsagittal plane."""

    def __init__(self, name: str, grid: Grid, label: int | None, frame: Frame) -> None:
        self.name, self.grid, self.label = name, grid, label
        self.plane = find_plane(on_grid(frame[0], grid))
        # Every subject's plane is laid at x = 0, so that any two can be registered as slices.
        affine = np.eye(4)
        affine[:3, 1:] = (in_plane(self.plane.affine[:3, 1:].T, self.plane) @ _TO_LPS).T
        self._flat = Grid(self.plane.shape, affine)

    def image(self, values: np.ndarray) -> Image:
        return prepared(section(values, self.grid, self.plane)[..., None], self._flat)

    def outline(self, mask: np.ndarray) -> np.ndarray:
        inside = mask > 0 if self.label is None else mask == self.label
        return outline(
            section(inside.view(np.uint8), self.grid, self.plane), self.plane, points=_OUTLINE_POINTS
        )


def _cutter(movie: Movie, label: int | None) -> Delayed:
    return dask.delayed(partial(_Cutter, movie.name, movie.grid, label))(movie.frame(movie.traced[0]))


def _checked(marks: pd.DataFrame, cine: xr.Dataset) -> dict[str, tuple[int, np.ndarray]]:
    """Return the position of each marked subject's marked frame, and its tip and root in LPS mm."""
    found, frames = {}, cine.frame.values.tolist()
    marks = checked_marks(marks, "frame")
    for name, rows in marks[marks["subject"].isin(cine.subject.values)].groupby("subject"):
        ends = rows.sort_values("point", ascending=False)[["x", "y", "z"]].to_numpy(float)
        if sorted(rows["point"]) != ["root", "tip"] or rows["frame"].nunique() != 1:
            raise InputError(f'Subject {name} needs one "tip" and one "root", both on one frame.')
        if (frame := rows["frame"].iloc[0]) not in frames:
            raise InputError(f"Subject {name} is marked on frame {frame}, which is absent. Count from 0.")
        found[str(name)] = frames.index(frame), ends
    if not found:
        raise InputError(
            f"The marks name none of the subjects, such as {cine.subject.values[0]}. Check them."
        )
    return found


def _anchors(
    movies: Sequence[Movie], cutters: dict[str, Delayed], marks: dict[str, tuple[int, np.ndarray]]
) -> dict[str, Delayed]:
    """Return a task for each subject's `Anchor`. Subjects with no marks get theirs from those with some."""
    anchors, donors = {}, []
    for movie in (movie for movie in movies if movie.name in marks):
        position, ends = marks[movie.name]
        if position not in movie.traced:
            raise InputError(f"The marked frame of subject {movie.name} has no mask. Mark one that has.")
        anchors[movie.name] = dask.delayed(partial(_marked, ends))(cutters[movie.name], movie.frame(position))
        donors.append((anchors[movie.name], _sample(movie, cutters[movie.name])))
    for movie in (movie for movie in movies if movie.name in cutters and movie.name not in marks):
        anchors[movie.name] = dask.delayed(_carried)(_sample(movie, cutters[movie.name]), together(donors))
    return anchors


def _sample(movie: Movie, cutter: Delayed) -> Delayed:
    cut = dask.delayed(lambda cutter, frame: cutter.image(frame[0]))
    return together([cut(cutter, movie.frame(position)) for position in movie.sample])


def _marked(ends: np.ndarray, cutter: _Cutter, frame: Frame) -> Anchor:
    flat, closed = in_plane(ends, cutter.plane), cutter.outline(frame[1])
    gaps = np.linalg.norm(closed[:, None] - flat, axis=-1)
    distances = gaps.min(axis=0)
    if not distances.max() <= _FURTHEST_MARK:
        raise InputError(
            f"The {('tip', 'root')[distances.argmax()]} of subject {cutter.name} is {distances.max():.0f} mm "
            "from the outline of its mask. Give LPS mm: from RAS, change the signs of x and y."
        )
    return Anchor(cutter.image(frame[0]), flat, _directions(closed)[gaps.argmin(axis=0)])


def _carried(sample: list[Image], donors: list[tuple[Anchor, list[Image]]]) -> Anchor:
    best, maps = between_speakers(sample, [(anchor.image, movie) for anchor, movie in donors])
    ends = [
        _moved(anchor.ends, Transform((field, matrix)).inverse)
        for (anchor, _), (matrix, field) in zip(donors, maps, strict=True)
    ]
    return Anchor(sample[best], np.median(ends, axis=0), np.mean([a.directions for a, _ in donors], axis=0))


def _moved(points: np.ndarray, transform: Transform) -> np.ndarray:
    return transform.map_points(points @ _TO_LPS) @ _TO_LPS.T


def _subject(
    movie: Movie, cutter: Delayed, anchor: Delayed | None, times: np.ndarray, points: int
) -> Delayed:
    """Return a task that gives the contours of all of a subject's frames that have a mask."""
    blocks = [
        dask.delayed(partial(_surfaces, movie.traced[movie.traced // movie.run == block] % movie.run))(
            cutter, anchor, movie.blocks[block]
        )
        for block in np.unique(movie.traced // movie.run)
    ]
    return dask.delayed(partial(_contours, times[movie.traced], points))(together(blocks))


def _contours(times: np.ndarray, points: int, blocks: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    surfaces, roots = map(np.concatenate, zip(*blocks, strict=True))
    return steadied(surfaces, roots, times, points)


def _surfaces(
    frames: np.ndarray, cutter: _Cutter, anchor: Anchor | None, block: Frame
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's surface in fine steps, and the height of its root."""
    surfaces = np.full((len(frames), _SURFACE_POINTS, 2), np.nan, np.float32)
    roots = np.full(len(frames), np.nan)
    for n, frame in enumerate(frames):
        closed = cutter.outline(block[1][frame])
        if np.isnan(closed).any():
            continue
        if anchor is None:
            tip, root = _natural_ends(closed, cutter.name)
        else:
            tip, root = _tracked_ends(closed, anchor, cutter.image(block[0][frame]))
        surface = np.roll(closed, -tip, axis=0)[: max((root - tip) % len(closed) + 1, 3)]
        surfaces[n] = resample(tongue_only(surface)[None], _SURFACE_POINTS, smooth=False)[0]
        roots[n] = closed[root, 1]
    return surfaces, roots


def _tracked_ends(closed: np.ndarray, anchor: Anchor, image: Image) -> tuple[int, int]:
    """Return the outline's points that are nearest to the tip and root, once those are carried to this frame.

    Direction counts too: the back of the lip may be as near as the tip, but it runs the other way.
    """
    ends = _moved(anchor.ends, Transform((between_frames(anchor.image, image),)))
    turns = np.linalg.norm(_directions(closed)[:, None] - anchor.directions, axis=-1)
    tip, root = (np.linalg.norm(closed[:, None] - ends, axis=-1) + _TURN * turns).argmin(axis=0)
    return tip, root


def _directions(closed: np.ndarray) -> np.ndarray:
    chords = np.roll(closed, -3, axis=0) - np.roll(closed, 3, axis=0)
    return chords / np.linalg.norm(chords, axis=1, keepdims=True)


def _natural_ends(closed: np.ndarray, name: str) -> tuple[int, int]:
    size = np.ptp(closed, axis=0)
    if (size > _LARGEST_TONGUE).any():
        raise InputError(
            f"The mask of subject {name} is {size[0]:.0f} mm long and {size[1]:.0f} mm high, so it covers "
            "more than the tongue. Mark the tip and root on one frame (--marks), or choose a --label."
        )
    return 0, int(closed.sum(axis=1).argmin())
