"""Air and tissue in one recording, and labels fitted to the edges between them.

Frames are stacks in the kernels' order of axes. A voxel's *fullness* is 0 for air and about 1 for tissue,
whatever the coil's shading.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy import float32
from scipy import ndimage
from skimage.measure import label

from tonguearray.grid import Grid
from tonguearray.registration.pyramid import Image, blur, finest_side

_UNIT = 2.7  # mm. Widths are in this unit, which is about the blur of real-time MRI
_DENOISING = 0.35  # voxels
_SHADING = 3.5  # units over which the coil's sensitivity is taken to be even
_LEAST_CONTRAST = 0.12  # of bright tissue, so that the noise far from any tissue is not stretched
_AIR, _TISSUE = 0.2, 0.9  # the fullness that noise and streaks give to air, and that texture leaves to tissue
SOLID = 0.7  # the fullness above which a voxel is plainly tissue
_ACTIVE, _CHANGING = 1.5, 0.085  # a voxel takes part in motion if its SD exceeds this noise and this fullness
_CRUMB = 8  # square units; a lip or a velum is larger
_EVIDENCE = 2.2  # the share of a voxel that a unit of fullness is worth, beside that which tracking gives it
_FURTHEST = 0.003  # the blurred share of a label below which a voxel is out of its reach

# A label, its share of each voxel as tracking moved it, and whether it must stay just so.
Carried = tuple[int, np.ndarray, bool]


@dataclass(frozen=True, eq=False)
class Scene:
    """What a whole movie tells about each voxel, with the head in its mean position.

    ``air`` is the intensity of air, and ``contrast`` how much brighter the nearby tissue is. ``freedom`` says
    from 0 to 1 how surely the voxel is air at some times and tissue at others.
    """

    grid: Grid
    air: np.ndarray
    contrast: np.ndarray
    freedom: np.ndarray

    @staticmethod
    def of(sample: Image) -> "Scene":
        """Learn the scene from frames that are spread over the movie, and whose head is still."""
        grid, unit, seen = sample.grid, unit_of(sample.grid), np.isfinite(sample.values)
        mean = np.nansum(sample.values, axis=0) / np.maximum(seen.sum(axis=0, dtype=float32), 1)
        frames = blur(np.where(seen, sample.values, mean), grid, _DENOISING * finest_side(grid)).clip(0)
        ordered = np.sort(frames, axis=0)
        low, high = ordered[len(frames) // 12], ordered[-1 - len(frames) // 12]
        bright = np.percentile(high, 90) or high.max() or 1
        # Each voxel at its brightest stands for tissue, and at its darkest for air. The extremes weigh most.
        tissue = local_mean(high, high / bright + 0.01, grid, _SHADING * unit)
        air = local_mean(low, (low + 0.05 * tissue + 0.01 * bright) ** -2, grid, 1.5 * _SHADING * unit)
        contrast = np.maximum(tissue - air, float32(_LEAST_CONTRAST * bright))
        spread, change = frames.std(axis=0), ((frames - air) / contrast).clip(0, SOLID).std(axis=0)
        odds = np.minimum(spread / (_ACTIVE * _noise(spread, grid) + 1e-6), change / _CHANGING) ** 6
        return Scene(grid, air, contrast, odds / (1 + odds))

    def fullness(self, images: np.ndarray) -> np.ndarray:
        """Return frames on a scale from 0 for air to about 1 for tissue. Gaps count as air."""
        return np.where(np.isnan(images), float32(0), (images - self.air) / self.contrast)

    def edge_of(self, image: np.ndarray, inside: np.ndarray) -> float:
        """Return the fullness at which a mask ends where it moves. People trace blurred images generously."""
        share = blur(inside, self.grid, 0.7 * finest_side(self.grid))
        weights = (share * (1 - share)) ** 2 * self.freedom + 1e-9
        level = np.average(self.fullness(image).clip(0, 1), weights=weights)
        # That mean lies nearer to a half than the edge does, since it takes in voxels on both sides.
        return float(np.clip(0.5 + 1.5 * (level - 0.5), 0.25, 0.5))

    def fitted(
        self, fullness: np.ndarray, carried: Iterable[Carried], freedom: np.ndarray | float, edge: float
    ) -> np.ndarray:
        """Return the frames' labels.

        Tracking is smooth, so it closes only part of a gap. Where there is ``freedom``, a voxel is therefore
        labelled if it is fuller than the ``edge``, and joins the label that has most of its surroundings.
        Label 0 stands for untraced tissue, which keeps the others from growing into what they touch.
        """
        grid, unit = self.grid, unit_of(self.grid)
        fullness = blur(fullness, grid, _DENOISING * finest_side(grid)).clip(0, SOLID)
        total, around, best = np.zeros((3, *fullness.shape), float32)
        labels, kept = np.zeros((2, *fullness.shape), np.uint8)
        for number, share, fixed in carried:
            if fixed:
                kept[share > 0.5] = number
                continue
            total += share
            np.maximum(around, near := blur(share, grid, 0.75 * unit), out=around)
            score = share + freedom * (near - share)
            labels += (score > best) * (np.uint8(number) - labels)
            np.maximum(best, score, out=best)
        seen = (around + _EVIDENCE * (fullness - float32(edge))).clip(0, 1) * (around > _FURTHEST)
        labels *= total + freedom * (seen - total) > 0.5
        return kept + (kept == 0) * _without_crumbs(labels, _CRUMB * (unit / finest_side(grid)) ** 2)

    def tissue(self, fullness: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return how much of each voxel in and beside the labels is tissue and not air, from 0 to 255.

        Each frame is measured against its own labelled tissue nearby. So neither a scan's bright start, nor
        saturation, nor fresh tissue that moves into the slice changes the result.
        """
        grid, unit, above = self.grid, unit_of(self.grid), fullness * self.contrast
        weights = (labels > 0) * np.square(fullness.clip(0, 1.3)) + float32(1e-4)
        level = np.maximum(local_mean(above, weights, grid, _SHADING * unit), 0.3 * self.contrast)
        share = ((above / level - _AIR) / (_TISSUE - _AIR)).clip(0, 1)
        return (255 * share * (blur(labels > 0, grid, unit) > 0.02) + 0.5).astype(np.uint8)


def unit_of(grid: Grid) -> float:
    """Return the length in mm in which anatomy is measured here. It spans from one to six voxels."""
    return float(np.clip(_UNIT, finest_side(grid), 6 * finest_side(grid)))


def local_mean(values: np.ndarray, weights: np.ndarray, grid: Grid, sigma: float) -> np.ndarray:
    """Return the weighted mean of the values around each voxel, in a Gaussian window of ``sigma`` mm."""
    return blur(values * weights, grid, sigma) / np.maximum(blur(weights, grid, sigma), 1e-12)


def _without_crumbs(labels: np.ndarray, least: float) -> np.ndarray:
    """Remove small pieces of a large label, such as those that a contact leaves on the opposite wall."""
    apart = labels + (labels > 0) * (np.arange(len(labels), dtype=np.int16) % 2 * 256)[:, None, None, None]
    pieces = label(apart.reshape(-1, *labels.shape[2:])).reshape(labels.shape)
    sizes, owners = np.bincount(pieces.ravel()), np.zeros(pieces.max() + 1, np.uint8)
    owners[pieces] = labels
    usual = np.bincount(owners, sizes) / len(labels)
    return (owners * (sizes >= np.minimum(least, usual[owners] / 20)))[pieces]


def _noise(spread: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the lower quartile around each voxel. Moving edges fill too little of a window to raise it."""
    strides = np.maximum(np.rint(2 * unit_of(grid) / grid.spacing[::-1]), 1).astype(int)
    coarse = spread[tuple(slice(None, None, stride) for stride in strides)]
    quiet = ndimage.percentile_filter(coarse, 25, np.minimum(7 if grid.shape[0] == 1 else 5, coarse.shape))
    nearest = np.ix_(*(np.arange(n) // stride for n, stride in zip(spread.shape, strides, strict=True)))
    return blur(quiet[nearest], grid, 2 * unit_of(grid))
