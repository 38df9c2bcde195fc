"""Where a speaker's tissue moves, found from the images alone."""

import numpy as np
from scipy import ndimage

from tonguearray.cine.motion.images import inner
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import blur, finest_side

_OVER_NOISE, _OF_PEAK = 1.45, 0.08  # a change must exceed both to count as motion
_SMALL_PATCH = 0.03  # of the largest patch's change: such a patch is a flickering vessel or an artefact
_CLOSED = 18  # units: the radius of the largest gap between changing places that is filled
_LEAST_NOISE = 1e-3  # on a scale where the brightest tissue is 1


def change_in(departures: np.ndarray, mean: np.ndarray, grid: Grid, unit: float) -> np.ndarray:
    """Return how far frames depart from their mean around each voxel, in multiples of the noise there."""
    edges = np.where(np.isfinite(departures), departures, 0) * inner(grid.shape)
    edges = blur(edges, grid, 0.7 * unit) - blur(edges, grid, max(3 * unit, 1.5 * finest_side(grid)))
    change = np.sqrt(blur(np.einsum("f...,f...->...", edges, edges) / len(edges), grid, 1.5 * unit))
    return change / _noise(change, blur(np.nan_to_num(mean).clip(0), grid, 2 * unit), np.isfinite(mean))


def _noise(change: np.ndarray, brightness: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the change of still tissue at each voxel's brightness. In real-time MRI it grows with that."""
    bright = brightness > np.percentile(brightness[seen], 99) / 4
    groups = [some for some in (seen & ~bright, seen & bright) if some.any()]
    levels = [np.median(brightness[some]) for some in groups]
    noise = [np.percentile(change[some], share) for some, share in zip(groups, (50, 30), strict=False)]
    slope = max((noise[-1] - noise[0]) / (levels[-1] - levels[0] + 1e-6), 0)
    return (noise[-1] + slope * (brightness - levels[-1])).clip(max(min(noise), _LEAST_NOISE))


def distance_from_motion(change: np.ndarray, grid: Grid, unit: float) -> np.ndarray:
    """Return how many units each voxel lies outside the moving region. That is 0 inside it.

    A uniform tongue changes only at its surface, so whatever lies between changing places belongs too.
    """
    excess = change**2 - np.clip(_OVER_NOISE, _OF_PEAK * change.max(), (1 + change.max()) / 2) ** 2
    patches, count = ndimage.label(excess >= min(0, excess.max()))
    sizes = ndimage.sum_labels(excess, patches, np.arange(1, count + 1))
    changing = np.r_[False, sizes >= min(_SMALL_PATCH * sizes.max(), sizes.max())][patches]
    spacing = grid.spacing[::-1] / unit
    # Padding keeps the closing from reaching out to the edges of the image.
    margins = [(int(_CLOSED / side) + 1) * (size > 1) for side, size in zip(spacing, grid.shape, strict=True)]
    padded = np.pad(changing, [(margin, margin) for margin in margins])
    near = ndimage.distance_transform_edt(~padded, spacing) <= _CLOSED
    closed = ndimage.distance_transform_edt(near, spacing) > _CLOSED
    inner = tuple(slice(margin, margin + size) for margin, size in zip(margins, grid.shape, strict=True))
    return ndimage.distance_transform_edt(~(closed[inner] | changing), spacing).astype(np.float32)
