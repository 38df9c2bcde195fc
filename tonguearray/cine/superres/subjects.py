"""Each subject's stacks, checked to fit together, and the grid of its result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from tonguearray.cine.movies import Movie
from tonguearray.cine.stacks import Scan, check_in_step, scans_by_subject
from tonguearray.cine.superres.scanner import Stack, volume_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid

MOST_VOXELS = 512**3

_ORIENTATION = re.compile(
    r"(^|[_. -])(sag(ittal)?|cor(onal)?|ax(ial)?|tra(nsverse)?|(run|stack)[_-]?\d+)(?=$|[_. -])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Subject:
    """A subject's stacks, and the grid of the result with its margin of one voxel."""

    name: str
    scans: list[Scan]
    stacks: list[Stack]
    grid: Grid
    movies: Sequence[Movie] = ()  # once they have been copied to the stage

    @property
    def length(self) -> int:
        return len(self.scans[0].frames)

    def images(self, frames: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Return each moment's image in each stack. ``frames`` is ``(stack, moment)``, or one row for all."""
        each = zip(
            self.movies, self.scans, np.broadcast_to(frames, (len(self.scans), frames.shape[-1])), strict=True
        )
        return list(zip(*(movie.read(scan.frames[own]) for movie, scan, own in each), strict=True))


def match(stores: Sequence[xr.Dataset], spacing: float | None, frames: int | None) -> list[Subject]:
    """Group the stacks by subject, whose names may differ by words like ``_sag`` or ``_run-1``."""
    plain = [
        [_ORIENTATION.sub("", name).strip("_. -") or "subject" for name in store.subject.values]
        for store in stores
    ]
    subjects = []
    for name, scans in scans_by_subject(stores, plain, 2, slice(frames)).items():
        stacks = [_stack(name, scan) for scan in scans]
        check_in_step(name, scans, 1.25)
        _check_places(name, scans)
        subjects.append(Subject(name, scans, stacks, _grid(name, stacks, spacing)))
    return subjects


def _stack(name: str, scan: Scan) -> Stack:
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
    return Stack(grid, scan.thickness)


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


def _grid(name: str, stacks: list[Stack], spacing: float | None) -> Grid:
    """Return the result's grid. By default it has the finest pixels, down to a sixth of a slice."""
    pixel = min(np.delete(stack.grid.spacing, 2 - stack.across).max() for stack in stacks)
    grid = volume_grid(stacks, spacing or max(pixel, min(stack.thickness for stack in stacks) / 6))
    if np.prod(grid.size, dtype=float) > MOST_VOXELS or grid.size.min() < 4:
        raise InputError(
            f"The volume of {name} would have {' x '.join(map(str, grid.size - 2))} voxels of "
            f"{grid.spacing[0]:.3g} mm, but it must have from 2³ to 512³. Choose another --spacing."
        )
    return grid
