"""The tongue's midsagittal surface, from masks: the bridge from cine MRI to contour models."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import Span, assembled
from tonguearray.cine.anchors import OUTLINE_POINTS, Anchor, anchors_of
from tonguearray.cine.midsagittal import outline
from tonguearray.cine.regions import NAMES, Masks, Midsagittal
from tonguearray.cine.speakers import Speaker, find_speakers
from tonguearray.cine.surface_ends import check_facing, steadied, tongue_only, under_roof
from tonguearray.curves import resample
from tonguearray.errors import InputError
from tonguearray.schema import validate
from tonguearray.store import fingerprint, provenance
from tonguearray.tasks import BLOCK_BYTES, compute, task

_SURFACE_POINTS = 200
_LARGEST_TONGUE = np.array([115.0, 95.0])  # mm, long and high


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
    if not 2 <= points <= OUTLINE_POINTS:
        raise InputError(f"A contour needs between 2 and {OUTLINE_POINTS} points, not {points}.")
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
    cine, labels, checks, tasks = masks.cine, masks.labels if label is None else [label], [], []
    guides = _speakers(masks, label) if marks is None else anchors_of(masks, marks, labels)
    for n, movie in masks.movies.items():
        cut, guide = masks.cuts[n], guides.get(n)
        if not isinstance(guide, Speaker):
            checks.append(task(check_facing, movie.name, cut, labels, *masks.frame(n, movie.traced[0])))
        job, names = partial(_surfaces, movie.name, cut, labels), ["mask", "image"][: 1 + (marks is not None)]
        runs = [task(job, guide, *(masks.read(span, name) for name in names)) for span in masks.spans[n]]
        tasks.append(task(_contours, movie.traced, movie.times, points, runs))
    compute(checks)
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
    images: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's surface in fine steps, and the height of its root."""
    surfaces = np.full((len(masks), _SURFACE_POINTS, 2), np.nan, np.float32)
    roots = np.full(len(masks), np.nan)
    shares = cut.shares(guide.groups if isinstance(guide, Speaker) else [labels], masks)
    if isinstance(guide, Speaker):
        landmarks = guide.pose(cut, shares)(guide.tract.landmarks())
    ends = guide.ends_in(cut, images) if isinstance(guide, Anchor) else []
    for n, share in enumerate(shares[0]):
        closed = outline(share, cut.plane, points=OUTLINE_POINTS)
        if np.isnan(closed).any():
            continue
        if isinstance(guide, Anchor):
            tip, root = guide.nearest(closed, ends[n])
        else:
            tip, root = _natural_ends(closed, name) if guide is None else under_roof(closed, landmarks)
        surface = np.roll(closed, -tip, axis=0)[: max((root - tip) % len(closed) + 1, 3)]
        surfaces[n] = resample(tongue_only(surface)[None], _SURFACE_POINTS, smooth=False)[0]
        roots[n] = closed[root, 1]
    return surfaces, roots


def _natural_ends(closed: np.ndarray, name: str) -> tuple[int, int]:
    size = np.ptp(closed, axis=0)
    if (size > _LARGEST_TONGUE).any():
        raise InputError(
            f"The mask of subject {name} is {size[0]:.0f} mm long and {size[1]:.0f} mm high, so it covers "
            "more than the tongue. Mark the tip and root on one frame (--marks), or choose a --label."
        )
    return 0, int(closed.sum(axis=1).argmin())
