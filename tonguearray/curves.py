"""Geometry of traced curves, held as ``(frame, point, space)`` arrays in mm with NaN for missing points."""

from typing import NamedTuple

import numpy as np

from tonguearray.jit import kernel

SAME_FAN = 0.5  # mm between points and the rays on which they are still taken to lie
_BLOCK = 4096  # frames at a time, so that temporaries stay in the cache


class Fan(NamedTuple):
    """The rays along which an ultrasound spline's points move. An unseen ray's normal is NaN."""

    origin: np.ndarray
    normals: np.ndarray

    def distance(self, curves: np.ndarray) -> float:
        """Return how far the points of these curves typically lie from their rays, in mm."""
        offsets = np.abs(((_sample(curves) - self.origin) * self.normals).sum(axis=-1))
        return float(np.nanmedian(offsets)) if np.isfinite(offsets).any() else 0.0


class Pose(NamedTuple):
    """A turn, scaling and shift of ``(..., point, space)`` points: ``points @ matrix + shift``.

    ``matrix`` is (..., space, space) and ``shift`` is (..., space), for one pose or many.
    """

    matrix: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix + self.shift[..., None, :]

    @property
    def scale(self) -> np.ndarray:
        return np.linalg.norm(self.matrix[..., 0, :], axis=-1)


def procrustes(
    source: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | float = 1.0,
    *,
    turn: bool = True,
    scale: bool = False,
    mirror: bool = False,
) -> Pose:
    """Fit the pose that lays ``source`` on ``target``, by weighted least squares over the points in both.

    Both are (..., point, space) with NaN for gaps, ``weights`` is (..., point), and leading axes broadcast.
    Shapes with no point in common get the identity. The turn is Kabsch's ("A solution for the best rotation
    to relate two sets of vectors"). With ``scale``, the shapes get the same RMS radius. With ``mirror``, the
    source is mirrored if that halves the misfit: a tongue is arched, so this tells a y axis that points down.
    """
    shared = np.isfinite(source + target).all(axis=-1)
    share = np.where(shared, weights, 0.0)[..., None]
    share = share / share.sum(axis=-2, keepdims=True).clip(1e-300)
    shapes = np.where(shared[..., None], np.broadcast_arrays(source, target, share)[:2], 0.0)
    centres = (share * shapes).sum(axis=-2, keepdims=True)
    offsets = np.sqrt(share) * (shapes - centres)
    radii = np.linalg.norm(offsets, axis=(-2, -1), keepdims=True).clip(1e-100)
    a, b = offsets / radii
    left, strengths, right = np.linalg.svd(a.mT @ b * turn + 1e-14 * np.eye(a.shape[-1]))
    misfit = np.maximum(1 - strengths.sum(axis=-1), 0.01)  # points nearly in a line show no handedness
    unmirror = (np.linalg.det(left @ right) < 0) & ~(mirror & (2 * strengths[..., -1] > misfit))
    left[..., -1] *= np.where(unmirror, -1, 1)[..., None]
    matrix = left @ right * (radii[1] / radii[0] if scale else 1)
    return Pose(matrix, (centres[1] - centres[0] @ matrix)[..., 0, :])


def present(curves: np.ndarray) -> np.ndarray:
    """Mark the points that were measured."""
    return np.isfinite(curves[..., 0]) & np.isfinite(curves[..., 1])


def median_of(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the median of the values that are not NaN. Where all are, it is NaN and there is no warning."""
    count = np.isfinite(values).sum(axis=axis, keepdims=True)
    return np.take_along_axis(np.sort(values, axis=axis), count // 2, axis=axis).squeeze(axis)


def ends(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last measured point of each curve, or NaN for an empty curve."""
    seen, frames = present(curves), np.arange(len(curves))
    return curves[frames, seen.argmax(axis=1)], curves[frames, -1 - seen[:, ::-1].argmax(axis=1)]


def stray_ends(curves: np.ndarray) -> np.ndarray:
    """Mark the points that lie on the first or last line with no neighbour. AAA leaves these behind."""
    seen = present(curves)
    stray = np.zeros_like(seen)
    if seen.shape[1] > 2:
        stray[:, [0, -1]] = seen[:, [0, -1]] & ~seen[:, [1, -2]]
    return stray


def collapsed(curves: np.ndarray) -> np.ndarray:
    """Mark the curves that have shrunk to a speck: their points are over four times closer than is usual."""
    spacing = median_of(np.pad(_steps(curves), ((0, 0), (0, 1)), constant_values=np.nan), axis=1)
    measured = spacing[np.isfinite(spacing)]
    return spacing < (np.quantile(measured, 0.75) / 4 if measured.size else 0)


def traced_span(curves: np.ndarray) -> tuple[int, int]:
    """Return the first and last point that is traced, passing over ends that hold under 0.2% of all."""
    counts = np.cumsum(present(curves).sum(axis=0))
    first, last = np.searchsorted(counts, [0.002 * counts[-1], 0.998 * counts[-1]])
    return int(first), int(last)


def usual_span(curves: np.ndarray) -> tuple[int, int]:
    """Return the first and last point of the stretch that most frames have.

    Both are seen at least 0.9 times as often as a well-seen point, and none between under half as often.
    """
    counts = present(curves).sum(axis=0)
    well = np.quantile(counts[counts > 0], 0.75) if counts.any() else 0
    good = np.flatnonzero(counts >= 0.9 * well)
    run = np.cumsum(counts < 0.5 * well)[good]
    good = good[run == np.bincount(run).argmax()]
    return int(good[0]), int(good[-1])


def resample(curves: np.ndarray, points: int, *, smooth: bool = True) -> np.ndarray:
    """Return ``points`` evenly spaced points from each curve's first point to its last, keeping gaps.

    They lie on a cubic spline through the old points, or without ``smooth`` on the straight segments.
    """
    return at_places(curves, even_places(curves, points), smooth=smooth)


def even_places(curves: np.ndarray, points: int) -> np.ndarray:
    """Return the fractional point numbers ``(frame, point)`` that divide each curve into equal lengths.

    The mean curve, moved to meet a gap's edges, stands in for the gap's length, at the ends too. So a gap
    does not shift the points that remain.
    """
    mean, places = mean_curve(curves), np.empty((len(curves), points))
    for start in range(0, len(curves), _BLOCK):
        block = curves[start : start + _BLOCK]
        arc = np.pad(np.cumsum(_steps(mean + bridged(block - mean)), axis=1), ((0, 0), (1, 0)))
        arc = np.nan_to_num(arc / np.maximum(arc[:, -1:], 1e-12))
        arc[:, -1] = 1
        # With the frames laid end to end, one interpolation finds every new point's place among the old.
        rows = np.arange(len(block))[:, None]
        place = np.interp(2 * rows + np.linspace(0, 1, points), (2 * rows + arc).ravel(), np.arange(arc.size))
        places[start : start + _BLOCK] = (place - rows * arc.shape[1]).round(7)
    return places


def onto_trace(places: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Move a new point that falls just beyond a traced stretch onto its end, or that end would be lost.

    It moves by at most a quarter of the new points' spacing.
    """
    nearest, frames = np.rint(places).astype(int), np.arange(len(places))[:, None]
    lost = ~(seen[frames, np.floor(places).astype(int)] & seen[frames, np.ceil(places).astype(int)])
    close = np.abs(nearest - places) <= 0.25 * np.gradient(places, axis=1)
    return np.where(lost & close & seen[frames, nearest], nearest, places)


def at_places(values: np.ndarray, places: np.ndarray, *, smooth: bool = False) -> np.ndarray:
    """Interpolate ``(frame, point, ...)`` values at fractional point numbers. Gaps give NaN."""
    result = np.empty(places.shape + values.shape[2:], np.result_type(values, np.float32))
    for start in range(0, len(values), _BLOCK):
        block, place = values[start : start + _BLOCK], places[start : start + _BLOCK]
        flat = block.reshape(block.shape[0] * block.shape[1], -1).astype(float)
        before = (place.astype(int) + block.shape[1] * np.arange(len(block))[:, None]).ravel()
        share = place.ravel() % 1
        if smooth:
            lengths = np.pad(_steps(block), ((0, 0), (0, 1)), constant_values=np.nan).ravel()[:-1]
            found = spline(flat, lengths, before, share)
        else:
            found = flat[before] + share[:, None] * (flat[before + (share > 0)] - flat[before])
        result[start : start + _BLOCK] = found.reshape(len(block), *result.shape[1:])
    return result


@kernel
def spline(knots: np.ndarray, lengths: np.ndarray, before: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Evaluate many cubic splines, laid end to end, a ``share`` of the way on from the knots ``before``.

    ``knots`` is (knot, space), and ``lengths`` are the distances or times between them. A NaN length
    separates two splines. Each spline ends in a parabola, so that its curvature does not fall to zero there.
    """
    steps, slopes, ratios, first = np.maximum(lengths, 1e-9), np.empty(knots.shape), np.empty(len(knots)), 0
    for last in range(len(knots)):
        if last == len(lengths) or np.isnan(lengths[last]):
            _fit_spline(knots[first : last + 1], steps[first:last], False, slopes[first:], ratios)
            first = last + 1
    found = np.empty((len(before), knots.shape[1]))
    for row, knot in enumerate(before):
        for axis in range(knots.shape[1]):
            t = share[row]
            found[row, axis] = _on_spline(knots, slopes, steps, knot, t, axis) if t > 0 else knots[knot, axis]
    return found


@kernel
def spline_points(contours: np.ndarray, xy: np.ndarray, traced: np.ndarray) -> None:
    """Spread points evenly along a not-a-knot cubic spline through each contour's measured points.

    ``contours`` is (frame, point, 2). ``xy`` (2, frame, place) receives the points, or NaN if there are
    under four to go by. ``traced`` (frame, place) becomes false where the spline bridges a gap.
    """
    size, places = contours.shape[1], xy.shape[2]
    knots, slopes = np.empty((size, 2)), np.empty((size, 2))
    steps, ratios, joined = np.empty(size), np.empty(size), np.empty(size, np.bool_)
    for frame in range(len(contours)):
        last, total, unbroken = -1, 0.0, True
        for point in range(size):
            x, y = contours[frame, point, 0], contours[frame, point, 1]
            if not abs(x) + abs(y) < np.inf:  # under fast math, isfinite of a sum is always true
                unbroken = False
                continue
            if last >= 0:
                step = np.sqrt((x - knots[last, 0]) ** 2 + (y - knots[last, 1]) ** 2)
                if step < 1e-4:  # a repeated point
                    continue
                steps[last], joined[last] = step, unbroken
                total += step
            last += 1
            knots[last, 0], knots[last, 1], unbroken = x, y, True
        if last < 3:
            xy[:, frame], traced[frame] = np.nan, False
            continue
        _fit_spline(knots, steps[:last], True, slopes, ratios)
        knot, start = 0, 0.0
        for place in range(places):
            arc = total * place / (places - 1)
            while knot < last - 1 and arc > start + steps[knot]:
                start += steps[knot]
                knot += 1
            traced[frame, place], t = joined[knot], (arc - start) / steps[knot]
            for axis in range(2):
                xy[axis, frame, place] = _on_spline(knots, slopes, steps, knot, t, axis)


@kernel
def _fit_spline(
    knots: np.ndarray, steps: np.ndarray, not_a_knot: bool, slopes: np.ndarray, ratios: np.ndarray
) -> None:
    """Fit one interpolating cubic spline (de Boor, "A Practical Guide to Splines", chapter 4).

    The ``slopes`` at the knots solve a tridiagonal system, by Thomas's algorithm. ``ratios`` is scratch.
    SciPy's splines take one set of knots a call, and each contour has its own.
    """
    last = len(steps)
    if last < 2:
        for axis in range(knots.shape[1] if last else 0):
            slopes[0, axis] = slopes[1, axis] = (knots[1, axis] - knots[0, axis]) / steps[0]
        return
    for row in range(last + 1):
        left = min(max(row - 1, 0), last - 2)
        before, after = steps[left], steps[left + 1]
        both = before + after
        if 0 < row < last:
            below, pivot, above, first, second = after, 2 * both, before, 3 * after, 3 * before
        elif not not_a_knot:
            below, pivot, above, first, second = 1.0, 1.0, 1.0, 2.0 * (row == 0), 2.0 * (row == last)
        elif row == 0:
            below, pivot, above = 0.0, after, both
            first, second = after * (before + 2 * both) / both, before * before / both
        else:
            below, pivot, above = both, before, 0.0
            first, second = after * after / both, before * (after + 2 * both) / both
        if row:
            pivot -= below * ratios[row - 1]
        ratios[row] = above / pivot
        for axis in range(knots.shape[1]):
            a, b, c = knots[left, axis], knots[left + 1, axis], knots[left + 2, axis]
            known = below * slopes[row - 1, axis] if row else 0.0
            slopes[row, axis] = (first * (b - a) / before + second * (c - b) / after - known) / pivot
    for row in range(last - 1, -1, -1):
        for axis in range(knots.shape[1]):
            slopes[row, axis] -= ratios[row] * slopes[row + 1, axis]


@kernel
def _on_spline(
    knots: np.ndarray, slopes: np.ndarray, steps: np.ndarray, at: int, t: float, axis: int
) -> float:
    """Evaluate the cubic Hermite polynomial a share ``t`` of the way on from one knot."""
    chord = knots[at + 1, axis] - knots[at, axis]
    bulge = steps[at] * ((1 - t) * slopes[at, axis] - t * slopes[at + 1, axis]) + (2 * t - 1) * chord
    return knots[at, axis] + t * (chord + (1 - t) * bulge)


def nearest(curves: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ``(frame, n, space)`` points: the nearest place on each frame's curve, and the offset from there.

    The place is a fractional point number, and the curve is its straight segments.
    """
    steps, offsets = np.diff(curves, axis=1)[:, None], points[:, :, None] - curves[:, None, :-1]
    share = ((offsets * steps).sum(axis=-1) / (steps**2).sum(axis=-1).clip(1e-12)).clip(0, 1)
    offsets = offsets - share[..., None] * steps
    segment = np.nan_to_num((offsets**2).sum(axis=-1), nan=np.inf).argmin(axis=-1)
    chosen = *np.indices(segment.shape, sparse=True), segment
    return segment + np.nan_to_num(share[chosen]), offsets[chosen]


def find_fan(curves: np.ndarray) -> Fan | None:
    """Return the fan on whose rays the points lie, or None if they do not or the frames are too few."""
    curves = _sample(curves)
    seen = present(curves)[..., None]
    count = np.maximum(seen.sum(axis=0), 1)
    centres = mean_shape(curves)
    offsets = np.where(seen, curves - centres, 0)
    variances, axes = np.linalg.eigh(np.einsum("fpi,fpj->pij", offsets, offsets) / count[..., None])
    moving = variances[:, 1] > 0.1**2
    straight = moving & (variances[:, 0] < 0.02**2 * variances[:, 1])
    if straight.sum() < max(5, moving.sum() / 2):
        return None
    normals = axes[straight, :, 0]
    heights = (normals * centres[straight]).sum(axis=1)
    origin, _, _, strengths = np.linalg.lstsq(normals, heights)
    if strengths[1] < 0.02 * strengths[0] or np.median(np.abs(normals @ origin - heights)) > SAME_FAN:
        return None
    rays = centres - origin
    return Fan(origin, rays[:, ::-1] * [-1, 1] / np.linalg.norm(rays, axis=1, keepdims=True))


def mean_shape(curves: np.ndarray) -> np.ndarray:
    """Return each point's mean over the frames that have it, or NaN for a point that none has."""
    seen = np.isfinite(curves)
    with np.errstate(invalid="ignore"):
        return curves.sum(axis=0, where=seen, dtype=float) / seen.sum(axis=0)


def mean_curve(curves: np.ndarray) -> np.ndarray:
    """Return the mean shape, from (0, 0). Made of mean steps, it has no jump at seldom-seen points."""
    steps, across_gaps = mean_shape(np.diff(curves, axis=1)), np.diff(bridged(mean_shape(curves)), axis=0)
    return np.pad(np.where(np.isnan(steps), across_gaps, steps).cumsum(axis=0), ((1, 0), (0, 0)))


def bounds(points: np.ndarray, palate: np.ndarray | None) -> np.ndarray:
    """Return the low and high corner of a box around a palate and all but a few stray ``(..., 2)`` points."""
    points = points.reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        points = np.zeros((1, 2))
    low, high = np.percentile(points[:: len(points) // 50_000 + 1], [2, 98], axis=0)
    reach = (high - low).max() / 2
    near = ((points >= low - reach) & (points <= high + reach)).all(axis=1)
    shown = np.vstack([points[near], *([] if palate is None else [palate])])
    return np.array([np.nanmin(shown, axis=0) - 4, np.nanmax(shown, axis=0) + 4])


def band_edge(contour: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Return the loop around a ``(point, 2)`` contour that lies ``reach`` away, across the curve."""
    if len(contour) < 2:
        return np.empty((0, 2))
    normal = np.gradient(contour, axis=0)[:, ::-1] * (1, -1)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True).clip(1e-12)
    across = normal * np.linalg.norm(normal * reach, axis=1, keepdims=True)
    edge = np.vstack([contour + across, (contour - across)[::-1]])
    return edge[np.isfinite(edge).all(axis=1)]


def _sample(curves: np.ndarray) -> np.ndarray:
    curves = curves[:: 1 + len(curves) // _BLOCK, :, :2].astype(float)
    return curves[~collapsed(curves)]


def _steps(curves: np.ndarray) -> np.ndarray:
    steps = np.diff(curves, axis=1)
    return np.sqrt(np.einsum("fps,fps->fp", steps, steps))


def bridged(curves: np.ndarray) -> np.ndarray:
    """Fill gaps in one curve or many along straight lines, and missing ends with the nearest point."""
    seen = present(curves)
    gaps = *frame, point = np.nonzero(~seen & seen.any(axis=-1, keepdims=True))
    index, size = np.arange(seen.shape[-1]), seen.shape[-1]
    before = np.maximum.accumulate(np.where(seen, index, -1), axis=-1)[gaps]
    after = np.minimum.accumulate(np.where(seen, index, size)[..., ::-1], axis=-1)[..., ::-1][gaps]
    before, after = np.where(before < 0, after, before), np.where(after == size, before, after)
    share = ((point - before) / np.maximum(after - before, 1))[:, None]
    filled = curves.copy()
    filled[gaps] = curves[*frame, before] + share * (curves[*frame, after] - curves[*frame, before])
    return filled
