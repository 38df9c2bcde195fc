"""The midsagittal plane of a head, and the outline of a mask in it."""

from itertools import product

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage.measure import find_contours

from tonguearray.curves import resample
from tonguearray.errors import InputError
from tonguearray.grid import Grid, grid_of, voxels
from tonguearray.registration.pyramid import blur

_TILTS = np.tan(np.radians([0, -8, 8, -16, 16, -24, 24]))
_POINTS, _ROUGH_POINTS = 6000, 300  # at which the two sides are compared
_MOST_STEPS = 12
_DETAIL = 1 / 50  # of the field of view: the scale at which left is compared with right


def find_plane(image: xr.DataArray) -> Grid:
    """Find the plane about which a head is most nearly its own mirror image.

    Parameters
    ----------
    image
        A ``(z, y, x)`` volume with its geometry. The head may be off centre, and turned by up to 30°.

    Returns
    -------
    Grid
        One x slice that lies in the plane and spans the volume. A single sagittal slice is its own plane.
    """
    grid = grid_of(image)
    if grid.shape[2] == 1:
        return grid
    if min(grid.shape) == 1:
        raise InputError("A single axial or coronal slice has no midsagittal plane. Use sagittal images.")
    mirror = _Mirror(voxels(image), grid)
    half_width = np.abs(grid.affine[0, :3]) @ grid.size / 2
    offsets = np.linspace(-0.7, 0.7, 2 * int(0.7 * half_width / mirror.scale) + 3) * half_width
    best = mirror.refined(mirror.roughly(offsets))
    return _slice_through(grid, grid.centre + np.array([best[0], 0, 0]), _normal(best))


def section(values: np.ndarray, grid: Grid, plane: Grid) -> np.ndarray:
    """Cut a volume along a plane, and return the ``(z, y)`` image. It is 0 where nothing was measured."""
    index = np.moveaxis(grid.to_index(plane.points()[:, :, 0]), -1, 0)[::-1]
    inside = (np.abs(index.T - (np.array(grid.shape) - 1) / 2) <= np.array(grid.shape) / 2).all(axis=-1).T
    return inside * np.nan_to_num(ndimage.map_coordinates(values, index, np.float32, order=1, mode="nearest"))


def in_plane(points: np.ndarray, plane: Grid) -> np.ndarray:
    """Convert ``(..., 3)`` LPS points to ``(..., 2)`` contour coordinates: mm forward and up in the plane."""
    back, up = _axes(np.cross(plane.affine[:3, 1], plane.affine[:3, 2]))
    return points @ np.stack([-back, up], axis=1)


def outline(share: np.ndarray, plane: Grid, *, points: int = 250) -> np.ndarray:
    """Trace the largest region of a mask's `section`.

    Parameters
    ----------
    share
        ``(z, y)``: how much of each pixel the mask covers, from 0 to 1.
    plane
        From `find_plane`.
    points
        How many to place, at equal arc length.

    Returns
    -------
    numpy.ndarray
        ``(point, 2)`` mm forward and up; all NaN for an empty mask. The closed curve starts at its most
        forward point and runs back over the top, so that its Fourier coefficients (eq. 9) are comparable.
    """
    # A light blur takes the pixels' staircase out, which would lengthen the curve unevenly.
    loops = find_contours(np.pad(ndimage.gaussian_filter(share.astype(float), 0.6, mode="nearest"), 1), 0.5)
    if not loops:
        return np.full((points, 2), np.nan)
    loop = max(loops, key=lambda loop: abs(_area(loop)))[:-1] - 1
    curve = in_plane(plane.to_world(np.c_[np.zeros(len(loop)), loop[:, ::-1]]), plane)
    curve = curve if _area(curve) > 0 else curve[::-1]
    curve = np.roll(curve, -curve[:, 0].argmax(), axis=0)
    return resample(np.vstack([curve, curve[0]])[None], points + 1)[0, :-1]


class _Mirror:
    """Compares a volume with its reflection in a plane: an offset along x, and the normal's y and z."""

    def __init__(self, values: np.ndarray, grid: Grid) -> None:
        self.grid, self.scale = grid, _DETAIL * (grid.size * grid.spacing).max()
        seen = np.isfinite(values)
        fine, coarse = (blur(np.where(seen, values, 0), grid, width * self.scale) for width in (0.6, 3))
        # Relative detail, so that a coil that is brighter on one side does not turn the plane.
        self.detail = seen * (fine - coarse) / (np.abs(coarse) + np.abs(coarse).mean() + 1e-20)
        self.points = grid.to_world(np.random.default_rng(0).uniform(0, grid.size - 1, (_POINTS, 3)))
        self.own = self._at(grid.to_index(self.points))

    def roughly(self, offsets: np.ndarray) -> np.ndarray:
        """Return the best of many planes, by a covariance in which a small overlap counts for little."""
        strongest = np.argsort(-np.abs(self.own[: 8 * _ROUGH_POINTS]))[:_ROUGH_POINTS]
        padded, planes, scores = np.pad(self.detail, 1), [], []
        limit = self.grid.size[:, None, None].astype(np.float32) + 1
        for tilts in product(_TILTS, _TILTS):
            # The reflections move along a straight line as the plane does.
            origin, unit = (self._reflected(np.array([x, *tilts]), strongest).T + 1.5 for x in (0, 1))
            index = (origin[:, None] + (unit - origin)[:, None] * offsets[:, None]).astype(np.float32)
            x, y, z = index.clip(0, limit).astype(np.intp)
            scores.append((padded[z, y, x] * self.own[strongest]).sum(axis=1))
            planes += [(offset, *tilts) for offset in offsets]
        return np.array(planes[np.argmax(scores)])

    def refined(self, plane: np.ndarray) -> np.ndarray:
        """Return the nearby plane at which the two sides differ least where they overlap."""
        steps = np.diag([self.scale / 4, 0.01, 0.01])
        for _ in range(_MOST_STEPS):
            seen = np.array([self._at(self._reflected(plane + step)) for step in (0, *steps, *-steps)])
            inside = np.isfinite(seen).all(axis=0)
            slopes = (seen[1:4, inside] - seen[4:, inside]).T / 2
            # What is not symmetric steepens the slopes, and so would shorten the step.
            change = 1.4 * np.linalg.lstsq(slopes, (self.own - seen[0])[inside])[0]
            plane = plane + steps @ change.clip(-6, 6)
            if np.abs(change).max() < 0.05:
                break
        return plane

    def _reflected(self, plane: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the array positions of the points' mirror images."""
        normal, points = _normal(plane), self.points[chosen]
        height = (points - self.grid.centre) @ normal - plane[0] * normal[0]
        return self.grid.to_index(points - 2 * height[:, None] * normal)

    def _at(self, index: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.detail, index.T[::-1], order=1, cval=np.nan)


def _normal(plane: tuple[float, ...] | np.ndarray) -> np.ndarray:
    return np.array([1, plane[1], plane[2]]) / np.sqrt(1 + plane[1] ** 2 + plane[2] ** 2)


def _axes(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two directions in a plane that are nearest to backwards and to upwards."""
    left = normal / np.linalg.norm(normal) * np.sign(normal[0])
    up = np.cross(left, [0, 1, 0])
    up /= np.linalg.norm(up)
    return np.cross(up, left), up


def _slice_through(grid: Grid, point: np.ndarray, normal: np.ndarray) -> Grid:
    directions = np.stack([normal, *_axes(normal)], axis=1)
    step = grid.spacing.min()
    size = np.ceil(np.abs(directions.T @ grid.affine[:3, :3]) @ grid.size / step).astype(int)
    size[0] = 1
    affine = np.eye(4)
    affine[:3, :3] = step * directions
    affine[:3, 3] = point - affine[:3, :3] @ (size - 1) / 2
    return Grid(tuple(size[::-1].tolist()), affine)


def _area(loop: np.ndarray) -> float:
    """Return a loop's area, which is positive if it runs from the first axis towards the second."""
    return float((loop[:, 0] * np.roll(loop[:, 1], -1) - loop[:, 1] * np.roll(loop[:, 0], -1)).sum() / 2)
