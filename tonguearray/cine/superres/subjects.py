"""Each subject's stacks, checked to fit together, and the grid of its result."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.cine.stacks import Scan, check_in_step, scans_by_subject
from tonguearray.cine.superres.scanner import Stack, volume_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid

MOST_VOXELS = 512**3

_ORIENTATION = re.compile(
    r"(^|[_. -])(sag(ittal)?|cor(onal)?|ax(ial)?|tra(nsverse)?|(run|stack)[_-]?\d+)(?=$|[_. -])",
    re.IGNORECASE,
)


def match(stores: Sequence[xr.Dataset], frames: int | None) -> dict[str, list[Scan]]:
    """Group the stacks by subject, whose names may differ by words like ``_sag`` or ``_run-1``."""
    plain = [
        [_ORIENTATION.sub("", name).strip("_. -") or "subject" for name in store.subject.values]
        for store in stores
    ]
    subjects = scans_by_subject(stores, plain, 2, slice(frames))
    for name, scans in subjects.items():
        for scan in scans:
            _check_stack(name, scan)
        check_in_step(name, scans, 1.25)
        _check_places(name, scans)
    return subjects


def _check_stack(name: str, scan: Scan) -> None:
    grid, title = scan.grid, f"Stack {scan.store + 1} of {name}"
    if min(grid.shape) < 2 or sorted(grid.shape)[1] < 4:
        raise InputError(
            f"{title} has {' x '.join(map(str, grid.size))} voxels, but it needs at least 2 slices of "
            "4 x 4. A single slice is used as it is, with no reconstruction."
        )
    if not 0 < scan.thickness <= 10 * grid.spacing.max():
        raise InputError(
            f"{title} has slices {scan.thickness:g} mm thick and {grid.spacing.max():g} mm apart. Import it "
            "again with the right --slice-thickness."
        )


def _check_places(name: str, scans: list[Scan]) -> None:
    def meet(first: Grid, second: Grid) -> bool:
        lattice = np.indices((17, 17, 17)).T / 16 * first.size - 0.5
        index = second.to_index(first.to_world(lattice))
        return bool(((index > -1) & (index < second.size)).all(axis=-1).any())

    for scan in scans:
        others = [other.grid for other in scans if other is not scan]
        if not any(meet(scan.grid, other) or meet(other, scan.grid) for other in others):
            raise InputError(
                f"Stack {scan.store + 1} of {name} does not meet the others in scanner space. Check that "
                "they are from one session, and that a conversion has kept their positions."
            )


def grid_for(name: str, scans: list[Scan], spacing: float | None) -> Grid:
    """Return the result's grid, with a margin of one voxel.

    By default it has the finest pixels, down to a sixth of a slice.
    """
    stacks = [Stack(scan.grid, scan.thickness) for scan in scans]
    pixel = min(np.delete(stack.grid.spacing, 2 - stack.across).max() for stack in stacks)
    grid = volume_grid(stacks, spacing or max(pixel, min(stack.thickness for stack in stacks) / 6))
    if np.prod(grid.size, dtype=float) > MOST_VOXELS or grid.size.min() < 4:
        raise InputError(
            f"The volume of {name} would have {' x '.join(map(str, grid.size - 2))} voxels of "
            f"{grid.spacing[0]:.3g} mm, but it must have from 2³ to 512³. Choose another --spacing."
        )
    return grid
