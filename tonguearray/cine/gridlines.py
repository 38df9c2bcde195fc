"""Lines across one speaker's airway, and the zones along it, found in the speaker's usual posture.

Lengths are in units of the mouth's depth, from the lips to the rear wall, so they suit a child as well.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from tonguearray.cine.regions import WHAT_TO_TRACE, Midsagittal
from tonguearray.curves import resample
from tonguearray.errors import InputError

LINES = 100
ZONES = {"lips": (0.0, 0.1), "tip": (0.17, 0.4), "body": (0.5, 0.85), "root": (1.05, 1.22)}
_LARYNX = 1.6  # how far from the lips the glottis usually is
_POUT = 0.08  # how far the lips may protrude before their usual front
_PORT = (
    0.25,
    0.45,
)  # the least and the most that the stretch in which the velum closes reaches above the uvula
_FEW_LINES = 16
_STEP = 1.0  # mm between the samples in which midlines are found
_FACING = 1.7  # the walls face each other where the difference of the distances to them has this slope
_FURTHEST_MARK = 25.0  # mm from the midline


class Lines(NamedTuple):
    """Lines through ``centres`` (line, 2), whose ``directions`` lead from the roof to the floor."""

    centres: np.ndarray
    directions: np.ndarray


class Midline:
    """A smooth curve midway between two walls, with its floor on its left."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = _smoothed(points, 3.0)
        self.arc = np.insert(np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum(), 0, 0)
        # The direction is smoothed more, or neighbouring lines would cross within the airway.
        self._tangents = np.gradient(_smoothed(points, 8.0), axis=0)

    def lines(self, places: np.ndarray) -> Lines:
        """The lines across it, at these distances from its start. Before that, it goes straight on."""
        x, y, dx, dy = (np.interp(places, self.arc, each) for each in (*self.points.T, *self._tangents.T))
        along = np.column_stack([dx, dy]) / np.hypot(dx, dy)[:, None]
        return Lines(np.column_stack([x, y]) + places.clip(max=0)[:, None] * along, along[:, ::-1] * [-1, 1])


class Tract(NamedTuple):
    """The midlines of the airway from the lips, and of the nasal port from the uvula. All is in mm."""

    airway: Midline
    port: Midline
    depth: float
    uvula: float

    def place_of(self, marks: Mapping[str, np.ndarray], subject: str) -> dict[str, float]:
        """How far from the lips each marked point is, in units of the mouth's depth."""
        places = {}
        for name, point in marks.items():
            distances = np.linalg.norm(self.airway.points - point, axis=1)
            if not distances.min() <= _FURTHEST_MARK:
                raise InputError(
                    f"The mark {name} of subject {subject} is {distances.min():.0f} mm from the airway. Give "
                    "LPS mm: from RAS, change the signs of x and y."
                )
            places[name] = float(self.airway.arc[distances.argmin()] / self.depth)
        return places

    def layout(self, marked: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
        """The places of the lines, and each zone's start and end. A mark is the middle of its zone."""
        length = min(marked.get("larynx", _LARYNX) * self.depth, self.airway.arc[-1])
        zones = np.array(list(ZONES.values())) * self.depth
        zones[-1] += max(self.uvula + 0.03 * self.depth - zones[-1, 0], 0)
        for zone, name in zip(zones, ZONES, strict=True):
            if name in marked:
                zone += marked[name] * self.depth - zone.mean()
        return np.linspace(0, length, LINES), zones.clip(0, length)

    def landmarks(self) -> np.ndarray:
        """The midline's points at the front and the back of the lips, at the uvula, and at the vallecula."""
        lips, low = 0.15 * self.depth, max(1.3 * self.depth, self.uvula + 0.3 * self.depth)
        return self.airway.lines(np.array([0, lips, self.uvula, low])).centres

    def lip_lines(self, zone: np.ndarray) -> tuple[Lines, Lines]:
        """The lines between the lips, in their zone and before it: across the midline, and across the mouth.

        The midline's end can slant so much that the lines across it pass behind a lip that the jaw lowers.
        """
        centres, own = self.airway.lines(np.linspace(zone[0] - _POUT * self.depth, zone[1], _FEW_LINES))
        x, y = self.airway.lines(np.array([self.uvula])).centres[0] - centres[-1]
        return Lines(centres, own), Lines(centres, np.tile([-y, x], (_FEW_LINES, 1)) / np.hypot(x, y))

    def port_lines(self) -> Lines:
        """The lines from the velum to the rear wall, up to the palate's height, where the velum closes."""
        level = np.count_nonzero(self.port.points[:, 1] < self.airway.points[:, 1].max()) * _STEP
        end = np.clip(level / self.depth + 0.05, *_PORT) * self.depth
        return self.port.lines(np.linspace(0, min(end, self.port.arc[-1]), _FEW_LINES))


def find_tract(mean: np.ndarray, cut: Midsagittal, subject: str) -> Tract:
    """Find the midlines between the mean shares of the lower, the upper and the rear region."""
    corners = cut.to_mm(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * np.subtract(cut.shape, 1))
    origin, size = corners.min(axis=0), (np.ptp(corners, axis=0) / _STEP).astype(int) + 1
    pixels = cut.to_pixels(origin + _STEP * np.moveaxis(np.indices(size), 0, -1)).transpose(2, 0, 1)
    usual = [ndimage.map_coordinates(share, pixels, order=1, mode="nearest") >= 0.5 for share in mean]
    lost = InputError(
        f"No airway runs between the regions of subject {subject}. {WHAT_TO_TRACE} Check the masks, and that "
        "the face was imported looking forward. For the tongue's shape, measure the result of `surface`."
    )
    if not all(region.any() for region in usual):
        raise lost
    lower, upper, rear = (_signed_distance(region) for region in usual)
    sides = lower - np.minimum(upper, rear)
    airway = _zero_line(sides)
    nasal = _at(upper - rear, airway) < 0
    facing = _at(np.hypot(*np.gradient(ndimage.gaussian_filter(sides, 1.5 / _STEP))), airway) > _FACING
    if nasal.all() or not (nasal & facing).any():
        raise lost
    start = int((nasal & facing).argmax())
    airway, nasal = airway[start:], nasal[start:]
    uvula = int(nasal.argmin())
    port = _zero_line(rear - upper)
    port = port[np.linalg.norm(port - airway[uvula], axis=1).argmin() :] if len(port) else port
    forward, up = airway[0] - airway[uvula]
    if min(uvula, len(port)) < 5 or forward < abs(up):
        raise lost
    wall = np.argwhere(usual[2])
    near = np.linalg.norm(wall - airway[uvula], axis=1).argmin()
    depth = _STEP * float(np.linalg.norm(wall[near] - airway[0]))
    midline = Midline(origin + _STEP * airway)
    return Tract(midline, Midline(origin + _STEP * port), depth, float(midline.arc[uvula]))


def _signed_distance(region: np.ndarray) -> np.ndarray:
    outside, inside = ndimage.distance_transform_edt(~region), ndimage.distance_transform_edt(region)
    return np.where(region, 0.5 - inside, outside - 0.5)


def _zero_line(values: np.ndarray) -> np.ndarray:
    """The longest line on which the values are 0, a point a sample, with negative values on its left."""
    lines = find_contours(ndimage.gaussian_filter(values, 1.0), 0, positive_orientation="low")
    if not lines:
        return np.empty((0, 2))
    line = max(lines, key=len)
    return resample(line[None], 2 + int(np.linalg.norm(np.diff(line, axis=0), axis=1).sum()))[0]


def _at(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(values, points.T, order=1, mode="nearest")


def _smoothed(points: np.ndarray, mm: float) -> np.ndarray:
    """A smoother curve with the same ends."""
    margin = int(4 * mm / _STEP)
    longer = np.pad(points, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(longer, mm / _STEP, axis=0)[margin:-margin]
