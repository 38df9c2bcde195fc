"""Reading a finished atlas: its grids, its settings and its frames."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.settings import Settings
from tonguearray.errors import InputError
from tonguearray.grid import grid_of
from tonguearray.schema.atlas import NODES


def space_of(atlas: xr.Dataset) -> Space:
    """Return the atlas's grids. A cropped atlas is refused, since its fields are not cropped with it."""
    space = Space(grid_of(atlas))
    nodes = tuple(atlas.sizes.get(dim, size) for dim, size in zip(NODES[1:], space.nodes.shape, strict=True))
    if nodes != space.nodes.shape or not np.allclose(space.nodes.affine, atlas.node_affine):
        raise InputError("The atlas was cropped. Use it whole, or build it again with a region of interest.")
    return space


def registration_settings(atlas: xr.Dataset) -> dict[str, Any]:
    """Return the reference, timing, metric and smoothness that built the atlas."""
    recorded, usual = atlas.attrs.get("settings", {}), asdict(Settings())
    chosen = {
        name: recorded.get(name, usual[name]) for name in ("reference", "timing", "metric", "smoothness")
    }
    return chosen | ({"reference": usual["reference"]} if chosen["reference"] == "given" else {})


def position_of(atlas: xr.Dataset, frame: int) -> int:
    """Return the position of a frame number in the atlas, which may be a selection."""
    numbers = atlas.frame.values.tolist()
    if frame not in numbers:
        raise InputError(
            f"The atlas has no frame {frame!r}. Its frames run from {numbers[0]} to {numbers[-1]}."
        )
    return numbers.index(frame)
