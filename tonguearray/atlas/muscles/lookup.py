"""Carry labels through a map. Only the box around them is visited, as muscles fill little of a head."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tonguearray.grid import Grid, scaling
from tonguearray.registration.transform import Transform

_MARGIN = 3  # voxels
_SAMPLE = 8  # points along each side of the labels' box, whose places show where it goes


@dataclass(frozen=True, eq=False)
class Labels:
    """uint8 labels whose outermost voxels are all 0."""

    values: np.ndarray
    grid: Grid

    @staticmethod
    def of(values: np.ndarray, grid: Grid) -> "Labels":
        """Cut out the part of a volume that has labels."""
        (box,) = ndimage.find_objects((values != 0).view(np.uint8)) or [(slice(0, 1),) * 3]
        cut = np.pad(values[box], 1)
        return Labels(
            cut, Grid(cut.shape, grid.affine @ scaling(1, [along.start - 1 for along in box[::-1]]))
        )

    def carried(self, transform: Transform, onto: Grid) -> np.ndarray:
        """Return the labels on the voxels ``onto``, whose points ``transform`` takes to the labels' space."""
        sample = Grid((_SAMPLE,) * 3, self.grid.affine @ scaling((self.grid.size - 1) / (_SAMPLE - 1)))
        index = onto.to_index(transform.inverse.map_points(sample.points().reshape(-1, 3)))
        low = np.floor(index.min(axis=0) - _MARGIN).clip(0, onto.size - 1).astype(int)
        high = np.ceil(index.max(axis=0) + _MARGIN + 1).clip(low + 1, onto.size).astype(int)
        box = Grid(tuple((high - low)[::-1].tolist()), onto.affine @ scaling(1, low))
        result = np.zeros(onto.shape, np.uint8)
        result[*map(slice, low[::-1], high[::-1])] = transform.sampler(box, labels=True)(
            self.values, self.grid
        )
        return result
