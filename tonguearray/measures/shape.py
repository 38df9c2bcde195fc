"""Measures of a tongue contour's shape. docs/measures.md defines each one."""

from functools import cache, partial

import dask
import numpy as np
import xarray as xr

from tonguearray.curves import collapsed, ends, present, spline_points, stray_ends, usual_span
from tonguearray.measures.filters import butterworth
from tonguearray.measures.palate import to_palate
from tonguearray.tasks import blocks_of, compute

Measures = dict[str, np.ndarray]

POINTS = 100  # the published indices are defined on this many evenly spaced points
HARMONICS = np.arange(1, 4)
_BLOCK = 1024  # contours at a time, so that temporaries stay in the cache
_FLATTEST_BEND = 0.3  # a bend counts for NINFL if its radius is under this share of the length
_ERROR_REACH = 0.1  # share of the contour over which a prediction's errors go together


def measure_contours(contours: xr.Dataset, root_height: float | None) -> list[Measures]:
    """Return each subject's measures."""
    names = [name for name in ("contour", "sd", "filled", "palate") if name in contours]
    blocks = {name: blocks_of(contours[name], subject=1) for name in names}
    job = dask.delayed(partial(_of_subject, root_height))
    tasks = [job(**{name: blocks[name][n][0] for name in names}) for n in range(contours.sizes["subject"])]
    return compute(tasks, label="Measuring contours")


def _of_subject(
    root_height: float | None,
    contour: np.ndarray,
    sd: np.ndarray | None = None,
    filled: np.ndarray | None = None,
    palate: np.ndarray | None = None,
) -> Measures:
    contour, covered = _tongue_only(contour[..., :2])
    seen = present(contour)
    height = _root_height(contour[seen.any(axis=1)]) if root_height is None else root_height
    blocks = []
    for start in range(0, len(contour), _BLOCK):
        part = slice(start, start + _BLOCK)
        job = partial(_measured, covered=covered[:, part], root_height=height, palate=palate)
        found = job(contour[part])
        if sd is not None:
            spread = np.nan_to_num(sd[part, :, :2])
            found |= _error_bars(found, [job(contour[part] + spread * draw) for draw in _draws(sd.shape[1])])
        blocks.append(found)
    result = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    if filled is None:
        filled = np.zeros_like(seen) if sd is None else np.fmax.reduce(sd, axis=2) > 0
    with np.errstate(invalid="ignore"):
        predicted = (filled & seen).sum(axis=1) / seen.sum(axis=1)
    return result | {"predicted_share": predicted, "root_height": np.array(height)}


def _tongue_only(contour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the contours without stray points, and whether each reaches its usual front and back end.

    Collapsed splines are removed, and so are points at either end that a gap parts from the usual stretch.
    """
    contour = np.where((stray_ends(contour) | collapsed(contour)[:, None])[..., None], np.nan, contour)
    seen, (first, last) = present(contour), usual_span(contour)
    seen[:, first::-1] = np.logical_and.accumulate(seen[:, first::-1], axis=1)
    seen[:, last:] = np.logical_and.accumulate(seen[:, last:], axis=1)
    contour[~seen] = np.nan
    return contour, seen[:, [first, last]].T


def _root_height(contour: np.ndarray) -> float:
    """Return the height a fifth of the way from where nine roots in ten reach, to the usual top."""
    if not len(contour):
        return np.nan
    low = np.quantile(ends(contour)[1][:, 1], 0.9)
    return float(low + (np.median(np.fmax.reduce(contour[..., 1], axis=1)) - low) / 5)


def _measured(
    contour: np.ndarray, *, covered: np.ndarray, root_height: float, palate: np.ndarray | None
) -> Measures:
    """``covered`` (2, frame) says whether each contour reaches as far forward, and as far back, as usual."""
    xy, traced = np.empty((2, len(contour), POINTS), np.float32), np.empty((len(contour), POINTS), bool)
    spline_points(np.ascontiguousarray(contour, float), xy, traced)
    unbroken = traced.all(axis=1)
    found = _whole_shape(xy)
    for values in found.values():
        values[~(unbroken & covered.all(axis=0))] = np.nan
    # An extreme at the edge of a gap, or at an end that was cut short, may really lie beyond it.
    edged = np.column_stack([covered[0], traced, covered[1]])
    certain = edged[:, :-2] & traced & edged[:, 2:]
    found["highest_x"], found["highest_y"] = _highest(xy, certain)
    found["root_advancement"] = _root(xy, traced, root_height)
    if palate is not None:
        degree, place, point = to_palate(xy, palate)
        known = unbroken & covered[0] & certain[np.arange(len(point)), point]
        found["constriction_degree"], found["constriction_place"] = np.where(known, [degree, place], np.nan)
    return found


def _whole_shape(xy: np.ndarray) -> Measures:
    (dx, dy), (ddx, ddy) = (first := np.gradient(xy, axis=2)), np.gradient(first, axis=2)
    step = np.sqrt(dx * dx + dy * dy)
    with np.errstate(invalid="ignore", divide="ignore"):
        curvature = (dx * ddy - dy * ddx) / (step * step * step)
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
        "ninfl": _bends(curvature, length),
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
    gain = butterworth(frequencies / (2 * np.pi), 1 / 8)
    return ((cosines * gain / np.square(cosines).sum(axis=0)) @ cosines.T).astype(np.float32)


def _bends(curvature: np.ndarray, length: np.ndarray) -> np.ndarray:
    """One more than the number of times that the marked bends change direction."""
    frame, point = np.nonzero(np.abs(curvature) * (_FLATTEST_BEND * length[:, None]) >= 1)
    bulges = curvature[frame, point] > 0
    changes = (bulges[1:] != bulges[:-1]) & (frame[1:] == frame[:-1])
    return 1 + np.bincount(frame[1:][changes], minlength=len(length)).astype(np.float32)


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
    pair = np.array([[1, 1], [1, -1]])
    signs = np.kron(np.kron(pair, pair), np.kron(pair, pair)).reshape(16, 8, 2)
    return modes @ signs[:, : modes.shape[1]]


def _error_bars(found: Measures, draws: list[Measures]) -> Measures:
    """The RMS change of each measure under the draws. It includes what roughness adds to a smooth shape."""
    bars = {}
    for name, value in found.items():
        squares = np.square([draw[name] - value for draw in draws])
        with np.errstate(invalid="ignore"):
            bars[f"{name}_sd"] = np.sqrt(np.nansum(squares, axis=0) / np.isfinite(squares).sum(axis=0))
    return bars
