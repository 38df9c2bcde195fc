"""Convert arrays between the kernels' axis order and the atlas's (z, y, x)."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.grid import AXES, Grid, transposed
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Level, levels, working_order
from tonguearray.schema import KINDS
from tonguearray.store.layout import plan


class Space:
    """An atlas's voxels and its fields' nodes. The ``working`` grid has a thin axis first, for speed."""

    def __init__(self, grid: Grid) -> None:
        order = working_order(grid)
        self.grid, self.working, self._back = grid, transposed(grid, order), np.argsort(order).tolist()
        self.nodes = transposed(self.ladder[0].nodes, self._back)

    @property
    def ladder(self) -> list[Level]:
        """The levels of the working grid."""
        return levels(self.working)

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
        return self.stored(Field(steps, self.ladder[0].nodes).to_mm())

    def field(self, displacement: np.ndarray) -> Field:
        """Undo `in_mm`."""
        return Field.from_mm(displacement, self.nodes, self.grid)

    def geometry(self) -> xr.Dataset:
        """Return the coordinates and affines of a dataset in this space."""
        coords = {axis: np.arange(size) for axis, size in zip(AXES, self.grid.shape, strict=True)}
        matrix = ("row", "column")
        variables = {"affine": (matrix, self.grid.affine), "node_affine": (matrix, self.nodes.affine)}
        return xr.Dataset(variables, coords | {"component": ["x", "y", "z"]})


def in_files(
    name: str, block: Callable[..., np.ndarray], lead: tuple[int, ...], tail: tuple[int, ...]
) -> xr.Variable:
    """Return an atlas's variable, `lazily`, with a block for each file that it will have in the store."""
    spec = KINDS["atlas"].variables[name]
    shard = plan(spec.dims, (*lead, *tail), np.dtype(spec.dtype), spec.run).shard
    return xr.Variable(
        spec.dims, lazily(block, zip(lead, shard, strict=False), tail, np.dtype(spec.dtype).type)
    )


def lazily(
    block: Callable[..., np.ndarray],
    runs: Iterable[tuple[int, int]],
    tail: tuple[int, ...],
    dtype: type = np.float32,
) -> da.Array:
    """Return a lazy array whose blocks are ``block(*ranges)``.

    ``runs`` gives each leading dimension's size and its size in a block. ``tail`` is the rest of the shape.
    """
    cuts = [[range(start, min(start + step, size)) for start in range(0, size, step)] for size, step in runs]
    name = f"atlas-{uuid4().hex}"
    graph = {
        (name, *(n for n, _ in place), *[0] * len(tail)): (partial(block, *(cut for _, cut in place)),)
        for place in product(*map(enumerate, cuts))
    }
    chunks = (*(tuple(map(len, cut)) for cut in cuts), *((size,) for size in tail))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
