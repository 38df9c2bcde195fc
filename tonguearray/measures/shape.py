"""Measures of a tongue contour's shape. docs/measures.md defines each one."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import hadamard
from scipy.signal import butter, sosfreqz

from tonguearray.blocks import Span, lengths, piece, spans
from tonguearray.curves import Pose, collapsed, ends, present, spline_points, stray_ends, usual_span
from tonguearray.measures.palate import to_palate
from tonguearray.placement import by_palates
from tonguearray.recordings import spread
from tonguearray.tasks import compute, task

Measures = dict[str, np.ndarray]

POINTS = 100  # the published indices are defined on this many evenly spaced points
HARMONICS = np.arange(1, 4)
_BLOCK = 4096  # contours in a task
_FLATTEST_BEND = 0.3  # a bend counts for NINFL if its radius is under this share of the length
_STRAIGHT = 0.0025  # a straight contour stays within this share of its length, about 0.2 mm, of its chord
_ERROR_REACH = 0.1  # share of the contour over which a prediction's errors go together


class Habits(NamedTuple):
    """What all of a subject's contours show: their usual first and last point, and the root's height.

    ``pose`` lays the subject in the frame of all sessions, where the root is measured at ``common_height``.
    """

    span: tuple[int, int]
    root_height: float
    pose: Pose | None
    common_height: float


def measure_contours(contours: xr.Dataset, root_height: float | None) -> tuple[dict[Span, Measures], dict]:
    """Return the measures of each run of frames, without the padding, and those of whole subjects."""
    counts, contour = lengths(contours).clip(1), contours["contour"]
    wholes = [piece(contour, Span(subject, 0, count)) for subject, count in enumerate(counts)]
    jobs = [task(_survey, *each, root_height) for each in zip(wholes, _poses(contours), strict=True)]
    surveys = compute(jobs, label="Reading contours")
    # The highest of the subjects' heights is the one that all their contours reach.
    common = float(np.fmax.reduce([habits.common_height for habits, _ in surveys]))
    tasks, names = {}, [name for name in ("contour", "sd", "filled") if name in contours]
    for span in spans(counts, most=_BLOCK):
        (habits, specks), given = surveys[span.subject], {name: piece(contours[name], span) for name in names}
        palate = piece(contours["palate"], span.subject) if "palate" in contours else None
        tasks[span] = task(
            _of_frames, habits._replace(common_height=common), specks[span.frames], palate, **given
        )
    blocks = dict(zip(tasks, compute([*tasks.values()], label="Measuring contours"), strict=True))
    return blocks, {"root_height": [habits.root_height for habits, _ in surveys]}


def _poses(contours: xr.Dataset) -> list[Pose | None]:
    """Return the poses that lay several subjects in one frame of reference, if each has a palate."""
    count = contours.sizes["subject"]
    if count > 1 and "palate" in contours:
        sessions = contours["subject"].values.astype(str)
        speakers = spread(contours, "speaker", ("subject",)).astype(str)
        speakers = np.where(np.isin(speakers, ["", "nan"]), sessions, speakers)
        if poses := by_palates(contours["palate"].values, pd.factorize(speakers)[0]):
            return [Pose(*each) for each in zip(*poses[1], strict=True)]
    return [None] * count


def _survey(contour: np.ndarray, pose: Pose | None, root_height: float | None) -> tuple[Habits, np.ndarray]:
    """Return a subject's habits, and which of its frames are collapsed splines."""
    specks = collapsed(contour[..., :2])
    span = usual_span(_without_strays(contour, specks))
    if root_height is not None:
        return Habits(span, root_height, pose, root_height), specks
    tongue = _tongue_only(contour, specks, span)
    tongue = tongue[present(tongue).any(axis=1)]
    return Habits(span, _root_height(tongue), pose, _root_height(pose(tongue)) if pose else np.nan), specks


def _of_frames(
    habits: Habits,
    specks: np.ndarray,
    palate: np.ndarray | None,
    contour: np.ndarray,
    sd: np.ndarray | None = None,
    filled: np.ndarray | None = None,
) -> Measures:
    contour = _tongue_only(contour, specks, habits.span)
    seen = present(contour)
    job = partial(_measured, covered=seen[:, habits.span].T, habits=habits, palate=palate)
    found = job(contour)
    if sd is not None:
        sizes = np.nan_to_num(sd[..., :2])
        found |= _error_bars(found, [job(contour + sizes * draw) for draw in _draws(sd.shape[1])])
    if filled is None:
        filled = np.zeros_like(seen) if sd is None else np.fmax.reduce(sd, axis=2) > 0
    with np.errstate(invalid="ignore"):
        found["predicted_share"] = (filled & seen).sum(axis=1) / seen.sum(axis=1)
    return {name: values.astype(np.float32, copy=False) for name, values in found.items()}


def _without_strays(contour: np.ndarray, specks: np.ndarray) -> np.ndarray:
    return np.where((stray_ends(contour) | specks[:, None])[..., None], np.nan, contour[..., :2])


def _tongue_only(contour: np.ndarray, specks: np.ndarray, span: tuple[int, int]) -> np.ndarray:
    """Remove stray points, collapsed splines, and points at either end that a gap parts from the ``span``."""
    contour, (first, last) = _without_strays(contour, specks), span
    seen = present(contour)
    seen[:, first::-1] = np.logical_and.accumulate(seen[:, first::-1], axis=1)
    seen[:, last:] = np.logical_and.accumulate(seen[:, last:], axis=1)
    contour[~seen] = np.nan
    return contour


def _root_height(contour: np.ndarray) -> float:
    """Return the height a fifth of the way from where nine roots in ten reach, to the usual top."""
    if not len(contour):
        return np.nan
    low = np.quantile(ends(contour)[1][:, 1], 0.9)
    return float(low + (np.median(np.fmax.reduce(contour[..., 1], axis=1)) - low) / 5)


def _measured(
    contour: np.ndarray, *, covered: np.ndarray, habits: Habits, palate: np.ndarray | None
) -> Measures:
    """``covered`` (2, frame) says whether each contour reaches as far forward, and as far back, as usual."""
    xy, traced = _respaced(contour, POINTS)
    unbroken = traced.all(axis=1)
    found = _whole_shape(xy)
    found["ninfl"] = _inflections(contour, found["length"])
    for values in found.values():
        values[~(unbroken & covered.all(axis=0))] = np.nan
    # An extreme at the edge of a gap, or at an end that was cut short, may really lie beyond it.
    edged = np.column_stack([covered[0], traced, covered[1]])
    certain = edged[:, :-2] & traced & edged[:, 2:]
    found["highest_x"], found["highest_y"] = _highest(xy, certain)
    found["root_advancement"] = _root(xy, traced, habits.root_height)
    if habits.pose is not None:
        moved = np.moveaxis(habits.pose(np.moveaxis(xy, 0, -1)), -1, 0).astype(np.float32)
        found["highest_x_aligned"], found["highest_y_aligned"] = _highest(moved, certain)
        found["root_advancement_aligned"] = _root(moved, traced, habits.common_height)
    if palate is not None:
        degree, place, point = to_palate(xy, palate)
        known = unbroken & covered[0] & certain[np.arange(len(point)), point]
        found["constriction_degree"], found["constriction_place"] = np.where(known, [degree, place], np.nan)
    return found


def _respaced(contour: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced points (2, frame, place), and whether each lies on a traced stretch."""
    xy, traced = np.empty((2, len(contour), count), np.float32), np.empty((len(contour), count), bool)
    spline_points(np.ascontiguousarray(contour, float), xy, traced)
    return xy, traced


def _differences(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tangent, its length and the curvature, by central differences."""
    (dx, dy), (ddx, ddy) = (first := np.gradient(xy, axis=2)), np.gradient(first, axis=2)
    step = np.sqrt(dx * dx + dy * dy)
    with np.errstate(invalid="ignore", divide="ignore"):
        return first, step, (dx * ddy - dy * ddx) / (step * step * step)


def _whole_shape(xy: np.ndarray) -> Measures:
    (dx, dy), step, curvature = _differences(xy)
    chords = np.diff(xy, axis=2)
    length = np.sqrt(chords[0] * chords[0] + chords[1] * chords[1]).sum(axis=1)
    smooth = curvature @ _low_pass()
    turn = np.abs(smooth) * step
    # Dawson and colleagues go from root to tip in image coordinates, where y points down.
    angle = np.arctan2(dy, -dx)
    laps = np.rint(np.diff(angle, axis=1) / np.float32(2 * np.pi))
    wraps = np.flatnonzero((np.abs(laps) > 0).any(axis=1))
    angle[wraps, 1:] -= 2 * np.pi * laps[wraps].cumsum(axis=1)
    phases = (2 * np.pi / POINTS * np.outer(np.arange(POINTS)[::-1], HARMONICS)).astype(np.float32)
    real, imaginary = angle @ np.cos(phases), angle @ -np.sin(phases)
    return {
        "length": length,
        "curvature": smooth,
        "mci": turn.sum(axis=1) - (turn[:, 0] + turn[:, -1]) / 2,
        "fourier_real": real,
        "fourier_imaginary": imaginary,
        "fourier_modulus": np.hypot(real, imaginary),
    }


@cache
def _low_pass() -> np.ndarray:
    """The matrix of a fifth-order Butterworth filter at a quarter of Nyquist, run forwards and backwards.

    The curvature is mirrored at its ends, so the filter only scales each of its cosine components.
    """
    frequencies = np.pi * np.arange(POINTS) / POINTS
    cosines = np.cos(np.outer(np.arange(POINTS) + 0.5, frequencies))
    gain = np.abs(sosfreqz(butter(5, 0.25, output="sos"), frequencies)[1]) ** 2
    return ((cosines * gain / np.square(cosines).sum(axis=0)) @ cosines.T).astype(np.float32)


def _inflections(contour: np.ndarray, length: np.ndarray) -> np.ndarray:
    """NINFL: one more than the number of times that the marked bends change direction, or 0 if straight.

    As in Tiede's program, curvature is taken over no more points than were traced. Between those, a spline
    has to swing to and fro to meet each point's own small error, and every swing would count.
    """
    counts, found = present(contour).sum(axis=1).clip(4, POINTS), np.empty(len(contour), np.float32)
    for count in np.unique(counts):
        xy, size = _respaced(contour[counts == count], count)[0], length[counts == count, None]
        curvature = _differences(xy)[2]
        frame, point = np.nonzero(np.abs(curvature) * (_FLATTEST_BEND * size) >= 1)
        bulges = curvature[frame, point] > 0
        changes = (bulges[1:] != bulges[:-1]) & (frame[1:] == frame[:-1])
        x, y = xy - xy[..., :1]
        straight = np.abs(x * y[:, -1:] - y * x[:, -1:]) < _STRAIGHT * size * np.hypot(x, y)[:, -1:]
        found[counts == count] = ~straight.all(axis=1) * (
            1 + np.bincount(frame[1:][changes], minlength=len(size))
        )
    return found


def _highest(xy: np.ndarray, certain: np.ndarray) -> np.ndarray:
    """The top of the parabola through the highest point and its neighbours."""
    frames, top = np.arange(xy.shape[1]), xy[1].argmax(axis=1)
    middle = top.clip(1, POINTS - 2)
    before, here, after = (xy[:, frames, middle + side] for side in (-1, 0, 1))
    slope, bend = (after - before) / 2, before - 2 * here + after
    shift = np.where(top == middle, slope[1] / np.maximum(-bend[1], 1e-9), top - middle).astype(np.float32)
    return np.where(certain[frames, top], here + shift * (slope + shift * bend / 2), np.nan)


def _root(xy: np.ndarray, traced: np.ndarray, height: float) -> np.ndarray:
    """How far forward the contour is where, coming from its root, it first rises past ``height``."""
    frames, lower = np.arange(xy.shape[1]), POINTS - (xy[1, :, ::-1] >= height).argmax(axis=1)
    crosses, lower = lower < POINTS, lower.clip(max=POINTS - 1)
    (x0, y0), (x1, y1) = xy[:, frames, lower], xy[:, frames, lower - 1]
    known = crosses & traced[frames, lower] & traced[frames, lower - 1]
    return x0 + (x1 - x0) * (height - y0) / np.where(known, y1 - y0, np.nan)


@cache
def _draws(points: int) -> np.ndarray:
    """Sixteen smooth errors (draw, point, 2) with an RMS of 1 at every point.

    Each adds up the eight smoothest modes of x and of y with the signs of a row of a Hadamard matrix. So
    the modes are exactly uncorrelated, as they would be only in very many random draws.
    """
    along = np.linspace(0, 1, points)
    variances, modes = np.linalg.eigh(np.exp(-0.5 * ((along[:, None] - along) / _ERROR_REACH) ** 2))
    modes = (modes * np.sqrt(variances.clip(0)))[:, ::-1][:, :8]
    modes *= np.sign(modes[0]) / np.linalg.norm(modes, axis=1, keepdims=True)
    return modes @ hadamard(16).reshape(16, 8, 2)[:, : modes.shape[1]]


def _error_bars(found: Measures, draws: list[Measures]) -> Measures:
    """The RMS change of each measure under the draws. It includes what roughness adds to a smooth shape."""
    bars = {}
    for name in (name for name in found if not name.endswith("_aligned")):
        squares = np.square([draw[name] - found[name] for draw in draws])
        with np.errstate(invalid="ignore"):
            bars[f"{name}_sd"] = np.sqrt(np.nansum(squares, axis=0) / np.isfinite(squares).sum(axis=0))
    return bars
