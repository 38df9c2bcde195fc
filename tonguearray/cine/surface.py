"""The tongue's midsagittal surface, from masks: the bridge from cine MRI to contour models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled, piece
from tonguearray.cine.marks import checked_marks
from tonguearray.cine.matching import between_frames, between_speakers
from tonguearray.cine.midsagittal import in_plane, outline
from tonguearray.cine.regions import NAMES, Masks, Midsagittal
from tonguearray.cine.speakers import Speaker, find_speakers
from tonguearray.cine.surface_ends import check_facing, steadied, tongue_only, under_roof
from tonguearray.curves import resample
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration import Transform
from tonguearray.registration.pyramid import Image
from tonguearray.schema import validate
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import BLOCK_BYTES, compute, inside, task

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
        Needed where a mask covers more than the tongue, unless it has the vocal tract's three regions:
        columns ``subject``, ``frame``, ``point`` ("tip" or "root") and ``x``, ``y``, ``z`` in LPS mm, for one
        frame of at least one subject. Registration carries them to all others. In a mask of the tongue alone,
        the tip is the most forward point, and the root the furthest point back and down.
    points
        How many points a contour has, at equal arc length.
    label
        The tongue's label. By default the lowest of three regions, or else all labels together.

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
    settings = {"points": points, "label": label, "marked": marks is not None}
    contours = contours_of(Masks(cine), marks, points, label)
    return small_in_memory(contours).assign_attrs(provenance(settings, fingerprint(cine)))


def small_in_memory(result: xr.Dataset) -> xr.Dataset:
    """Return a result as plain arrays, unless it is so large with its padding that it must stay lazy."""
    return result.compute() if result.nbytes <= 4 * BLOCK_BYTES else result


def contours_of(masks: Masks, marks: pd.DataFrame | None, points: int, label: int | None) -> xr.Dataset:
    """Do what `surface_contours` does, to masks that have been surveyed."""
    if label is not None and label not in masks.labels:
        raise InputError(f"No mask has the label {label}. Check the number, or leave it out to use all.")
    cine, labels, tasks = masks.cine, masks.labels if label is None else [label], []
    guides = _speakers(masks, label) if marks is None else _anchors(masks, marks, labels)
    for n, movie in masks.movies.items():
        cut, guide = masks.cuts[n], guides.get(n)
        runs = [
            task(
                _surfaces,
                movie.name,
                cut,
                labels,
                guide,
                masks.read(span),
                None if marks is None else masks.read(span, "image"),
            )
            for span in masks.spans[n]
        ]
        tasks.append(task(_contours, movie.traced, movie.times, points, runs))
    firsts = {
        n: _frame(masks, n, movie.traced[0])
        for n, movie in masks.movies.items()
        if not isinstance(guides.get(n), Speaker)
    }
    compute(
        [task(check_facing, masks.movies[n].name, masks.cuts[n], labels, *own) for n, own in firsts.items()]
    )
    found = zip(masks.movies, compute(tasks, label="Tracing surfaces"), strict=True)
    contour = assembled(
        (*cine.time.shape, points, 2), np.float32, {Span(n, 0, len(own)): own for n, own in found}
    )
    coords = {name: value for name, value in cine.coords.items() if set(value.dims) <= {"subject", "frame"}}
    contours = xr.Dataset(
        {"contour": (("subject", "frame", "point", "space"), contour)},
        coords | {"point": np.arange(points), "space": np.array(["x", "y"], object)},
    )
    return validate(contours.assign_attrs(kind="contours"))


def _speakers(masks: Masks, label: int | None) -> dict[int, Any]:
    """Return each subject's speaker if the labels are the vocal tract's regions, not parts of a tongue."""
    try:
        found = find_speakers(masks, None) if len(masks.labels) == len(NAMES) else {}
    except InputError:
        return {}
    return {n: speaker for n, speaker in found.items() if label in (None, *speaker.groups[0])}


def _frame(masks: Masks, subject: int, position: int) -> list[Any]:
    key = subject, position, *masks.movies[subject].box
    return [piece(masks.cine[name], key) for name in ("image", "mask")]


def _flat(cut: Midsagittal, volume: np.ndarray) -> Image:
    """Return the midsagittal image, laid at x = 0 so that any two can be registered as slices."""
    affine = np.eye(4)
    affine[:3, 1:] = (cut.to_mm(np.array([[0, 1], [1, 0], [0, 0]])) @ _TO_LPS).T
    affine[:3, 1:3] -= affine[:3, 3:]
    return Image.of(cut.of(volume[None])[0, ..., None], Grid(cut.plane.shape, affine)).normalised()


def _anchors(masks: Masks, marks: pd.DataFrame, labels: list[int]) -> dict[int, Any]:
    """Return a task for each subject's `Anchor`. Subjects with no marks get theirs from those with some."""
    subjects, frames = masks.cine.subject.values.tolist(), masks.cine.frame.values.tolist()
    anchors = {}
    for name, rows in checked_marks(marks, "frame", subjects=subjects).groupby("subject"):
        n, ends = (
            subjects.index(name),
            rows.sort_values("point", ascending=False)[["x", "y", "z"]].to_numpy(float),
        )
        if sorted(rows["point"]) != ["root", "tip"] or rows["frame"].nunique() != 1:
            raise InputError(f'Subject {name} needs one "tip" and one "root", both on one frame.')
        if (frame := rows["frame"].iloc[0]) not in frames:
            raise InputError(f"Subject {name} is marked on frame {frame}, which is absent. Count from 0.")
        if n not in masks.movies or frames.index(frame) not in masks.movies[n].traced:
            raise InputError(f"The marked frame of subject {name} has no mask. Mark one that has.")
        anchors[n] = task(_marked, name, ends, masks.cuts[n], labels, *_frame(masks, n, frames.index(frame)))
    samples = {
        n: [inside(task(_flat, masks.cuts[n], _frame(masks, n, position)[0])) for position in movie.sample]
        for n, movie in masks.movies.items()
    }
    donors = [(anchor, samples[n]) for n, anchor in anchors.items()]
    return {n: anchors.get(n) or task(_carried, samples[n], donors) for n in masks.movies}


def _marked(
    name: str, ends: np.ndarray, cut: Midsagittal, labels: list[int], image: np.ndarray, mask: np.ndarray
) -> Anchor:
    flat = in_plane(ends, cut.plane)
    closed = outline(cut.shares([labels], mask[None])[0, 0], cut.plane, points=_OUTLINE_POINTS)
    gaps = np.linalg.norm(closed[:, None] - flat, axis=-1)
    distances = gaps.min(axis=0)
    if not distances.max() <= _FURTHEST_MARK:
        raise InputError(
            f"The {('tip', 'root')[distances.argmax()]} of subject {name} is {distances.max():.0f} mm "
            "from the outline of its mask. Give LPS mm: from RAS, change the signs of x and y."
        )
    return Anchor(_flat(cut, image), flat, _directions(closed)[gaps.argmin(axis=0)])


def _carried(sample: list[Image], donors: Sequence[tuple[Anchor, list[Image]]]) -> Anchor:
    best, maps = between_speakers(sample, [(anchor.image, movie) for anchor, movie in donors])
    ends = [
        _moved(anchor.ends, Transform((field, matrix)).inverse)
        for (anchor, _), (matrix, field) in zip(donors, maps, strict=True)
    ]
    return Anchor(sample[best], np.median(ends, axis=0), np.mean([a.directions for a, _ in donors], axis=0))


def _moved(points: np.ndarray, transform: Transform) -> np.ndarray:
    return transform.map_points(points @ _TO_LPS) @ _TO_LPS.T


def _contours(frames: np.ndarray, times: np.ndarray, points: int, runs: list[tuple]) -> np.ndarray:
    """Return a subject's contours, up to the last of the ``frames`` that have a mask."""
    surfaces, roots = map(np.concatenate, zip(*runs, strict=True))
    contours = np.full((frames[-1] + 1, points, 2), np.nan, np.float32)
    contours[frames] = steadied(surfaces, roots, times[frames], points)
    return contours


def _surfaces(
    name: str,
    cut: Midsagittal,
    labels: list[int],
    guide: Anchor | Speaker | None,
    masks: np.ndarray,
    images: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's surface in fine steps, and the height of its root."""
    surfaces = np.full((len(masks), _SURFACE_POINTS, 2), np.nan, np.float32)
    roots = np.full(len(masks), np.nan)
    shares = cut.shares(guide.groups if isinstance(guide, Speaker) else [labels], masks)
    if isinstance(guide, Speaker):
        landmarks = guide.pose(cut, shares)(guide.tract.landmarks())
    for n, share in enumerate(shares[0]):
        closed = outline(share, cut.plane, points=_OUTLINE_POINTS)
        if np.isnan(closed).any():
            continue
        if isinstance(guide, Anchor):
            tip, root = _tracked_ends(closed, guide, _flat(cut, images[n]))
        else:
            tip, root = _natural_ends(closed, name) if guide is None else under_roof(closed, landmarks)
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
