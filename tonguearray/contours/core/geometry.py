"""The size and pose of ``(point, space)`` shapes, and general assumptions on how such shapes vary."""

import numpy as np
import xarray as xr

from tonguearray.curves import Pose, procrustes


def radius(shape: np.ndarray) -> np.ndarray:
    """Root mean square distance of the points from their centroid: about 27 mm for a tongue."""
    return np.sqrt(shape.var(axis=-2).sum(axis=-1))


def resolution(shape: np.ndarray) -> float:
    """Return the smallest variance that is believed of a coordinate: about (0.03 mm)² for a tongue."""
    return float(1e-3 * radius(shape)) ** 2


def columns(points: np.ndarray, space: int) -> np.ndarray:
    """Return where these points' coordinates are in a flat contour, which is a row x0, y0, x1, y1..."""
    return (np.asarray(points)[:, None] * space + np.arange(space)).ravel()


def smooth_covariance(shape: np.ndarray) -> np.ndarray:
    """Return the covariance of smooth displacements of a shape (Matérn 3/2), each of unit variance."""
    distance = np.sqrt(3) * np.linalg.norm(shape[:, None] - shape, axis=-1) / radius(shape)
    return np.kron((1 + distance) * np.exp(-distance) + 1e-5 * np.eye(len(shape)), np.eye(shape.shape[1]))


def speaker_covariance(shape: np.ndarray) -> np.ndarray:
    """Return the covariance of other speakers' mean contours about this one, once pose and size match."""
    return (0.15 * radius(shape)) ** 2 * smooth_covariance(shape)


def regress(covariance: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress all coordinates on the ``given`` ones. Return the slopes, and the covariance that is left."""
    slopes = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given])
    return slopes, covariance - covariance[:, given] @ slopes


def with_polar(contours: xr.Dataset) -> xr.Dataset:
    """Add each point's radius and angle about the dataset's origin."""
    offset = contours["contour"] - contours["origin"]
    x, y = (offset.isel(space=axis, drop=True).variable for axis in (0, 1))
    # Taken from the vertical, the angle jumps by a whole turn below the probe, and not across the root.
    angle = np.pi / 2 - np.arctan2(x.data, y.data)
    return contours.assign(radius=(x.dims, np.hypot(x.data, y.data)), angle=(x.dims, angle))


def similarity(source: np.ndarray, target: np.ndarray) -> Pose:
    """Return the pose that lays one speaker's shape on another's, whose size and axes may differ."""
    return procrustes(source, target, scale=True, mirror=True)


def flat_matrix(pose: Pose, points: int) -> np.ndarray:
    """Return the matrix that turns and scales a flat row of this many points."""
    return np.kron(np.eye(points), pose.matrix)
