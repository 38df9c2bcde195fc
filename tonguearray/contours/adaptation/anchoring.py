"""Find where the tongue's tip lies on a reference model, whichever stretch of tongue the model covers.

Ultrasound seldom shows the tip, and a fan spline can run on past it. What every mean contour does show is the
bend where the flat front of the tongue turns down into the root. The tip is placed from there.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import isotonic_regression

from tonguearray import curves
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.errors import InputError

# The bend is where chords of 24 and 16 mm first meet at 30°. Its distance from the tip is the one at which
# the rearmost sensor of seven public EMA and microbeam recordings was best predicted from the others.
TIP_TO_BEND, _CHORDS, _BEND = 42.0, (24.0, 16.0), 30.0
_FRONT, _FLAT = 10, 0.5  # so many mm from its start, a flat front has under this share of the most curvature
_SMOOTH, _END = 6.0, 16  # mm over which a contour is smoothed, and over which an end's direction is taken
_SHORTEST, _SHORTEST_EVEN, _LONGEST = 45.0, 75.0, 250.0  # mm


@dataclass(frozen=True)
class Outline:
    """A reference's mean contour, with a point every mm from ``start`` mm behind the tip.

    ``weights`` says how much each of the model's own points contributes to each of those.
    """

    shape: np.ndarray
    weights: np.ndarray
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + len(self.shape) - 1

    def blend(self, places: np.ndarray) -> np.ndarray:
        """Return the shares ``(place, point)`` that interpolate. Beyond an end, the end point stands in."""
        return self._between(self.weights, places)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the positions at these distances from the tip. Beyond an end, they run straight on."""
        ahead, behind = (self.start - places).clip(0)[:, None], (places - self.end).clip(0)[:, None]
        forward, backward = (self.shape[[0, -1]] - self.shape[[_END, -1 - _END]]) / _END
        return self._between(self.shape, places) + ahead * forward + behind * backward

    def _between(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        return curves.at_places(values[None], (places - self.start).clip(0, len(values) - 1)[None])[0]


def outline_of(reference: ContourModel) -> Outline:
    """Locate the reference on the tongue, or refuse it and say why."""
    seen = np.isfinite(reference.variance.reshape(reference.mean.shape)[:, 0])
    run = np.cumsum(~seen)
    points = np.flatnonzero(seen & (run == np.bincount(run[seen]).argmax()))
    along = np.append(0, np.linalg.norm(np.diff(reference.mean[points], axis=0), axis=1).clip(1e-6).cumsum())
    if not _SHORTEST <= along[-1] <= _LONGEST:
        raise _unfit(
            f"it shows {along[-1]:.0f} mm of tongue, where a tongue has {_SHORTEST:g} to {_LONGEST:g} mm"
        )
    places = np.arange(along[-1])
    weights = np.column_stack([np.interp(places, along, points == point) for point in range(len(seen))])
    outline = Outline(_plain(weights @ reference.mean), weights)
    turns = _turns(outline, places, *_CHORDS)
    if turns.max() < 15:
        raise _unfit("it is nearly straight, so it does not show the bend between the tongue's body and root")
    # The first such bend is taken, because a fan spline may curl again past the root.
    bend = places[(turns >= min(_BEND, turns.max())).argmax()]
    curvature = _turns(outline, places, 8.0, 8.0)
    if curvature[_FRONT] < _FLAT * curvature.max():
        return replace(outline, start=TIP_TO_BEND - bend)
    if along[-1] < _SHORTEST_EVEN:
        raise _unfit("it does not show the flat front of the tongue, where sensors are glued")
    return outline  # an even arch as long as a tongue has no landmark but its first point


def upright(shape: np.ndarray) -> np.ndarray:
    """Return the mirror, if any, that makes a tip-first contour arch as with x forward and y up."""
    x, y = (shape - shape.mean(axis=0)).T[:2]
    return np.diag([1.0, 1.0 if x[:-1] @ y[1:] >= x[1:] @ y[:-1] else -1.0])


def _plain(shape: np.ndarray) -> np.ndarray:
    """Smooth away a contour's dents and corners, which belong to one speaker or to the words they said."""
    mirror, plain = upright(shape), shape.copy()
    steps = np.diff(shape[:, :2] @ mirror @ [1, 1j])
    angle = gaussian_filter1d(isotonic_regression(np.unwrap(np.angle(steps))).x, _SMOOTH, mode="nearest")
    path = np.append(0, (np.abs(steps) * np.exp(1j * angle)).cumsum())
    plain[:, :2] = shape[0, :2] + np.column_stack([path.real, path.imag]) @ mirror
    return plain


def _turns(outline: Outline, places: np.ndarray, ahead: float, behind: float) -> np.ndarray:
    """Return the degrees by which the contour turns, in the sense of its arch, between two chords."""
    mirror = upright(outline.shape)
    front, middle, back = (outline.at(places + way)[:, :2] @ mirror @ [1, 1j] for way in (-ahead, 0, behind))
    return np.angle((back - middle) * (middle - front).conj(), deg=True)


def _unfit(reason: str) -> InputError:
    return InputError(
        f"this model cannot be adapted to EMA: {reason}. Use the built-in reference, with "
        "`tonguearray contours from-ema`, or fit a model to contours that show more of the tongue"
    )
