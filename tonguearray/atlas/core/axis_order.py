"""Convert arrays between the kernels' axis order and the atlas's (z, y, x)."""

import numpy as np
import xarray as xr

from tonguearray.grid import AXES, Grid, transposed
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, finest_side, levels, working_grid, working_order


class Space:
    """An atlas's voxels and its fields' nodes. ``working`` and ``lattice`` are those in kernel order."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.working, self._back = (
            grid,
            working_grid(grid),
            np.argsort(working_order(grid)).tolist(),
        )
        self.lattice = levels(self.working)[0].nodes
        self.nodes = transposed(self.lattice, self._back)

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Return values with their last three axes in the atlas's order."""
        lead = values.ndim - 3
        return values.transpose(*range(lead), *(lead + axis for axis in self._back))

    def in_working_order(self, values: np.ndarray) -> np.ndarray:
        """Undo `stored`."""
        lead = values.ndim - 3
        return values.transpose(*range(lead), *(lead + axis for axis in working_order(self.grid)))

    def in_mm(self, steps: np.ndarray) -> np.ndarray:
        """Return ``(..., 3, z, y, x)`` steps as displacements in LPS mm, in the atlas's order of axes."""
        return self.stored(Field(steps, self.lattice).to_mm())

    def field(self, displacement: np.ndarray) -> Field:
        """Undo `in_mm`."""
        return Field.from_mm(displacement, self.nodes, self.grid)

    def geometry(self) -> xr.Dataset:
        """Return the coordinates and affines of a dataset in this space."""
        coords = {axis: np.arange(size) for axis, size in zip(AXES, self.grid.shape, strict=True)}
        matrix = ("row", "column")
        variables = {"affine": (matrix, self.grid.affine), "node_affine": (matrix, self.nodes.affine)}
        return xr.Dataset(variables, coords | {"component": ["x", "y", "z"]})


def on_nodes(image: Image) -> np.ndarray:
    """Return an image's mean around each node of a field on its voxels."""
    return image.at(2 * finest_side(image.grid)).values
