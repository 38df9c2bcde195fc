"""Matching up the stacks of each subject, across one ``cine`` dataset for each orientation."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from tonguearray.cine.movies import own_box, own_grid
from tonguearray.cine.superres.scanner import Stack, volume_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid

MOST_VOXELS = 512**3

_ORIENTATION = re.compile(
    r"(^|[_. -])(sag(ittal)?|cor(onal)?|ax(ial)?|tra(nsverse)?|(run|stack)[_-]?\d+)(?=$|[_. -])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class StackPlace:
    """Where one stack of a subject lies in its dataset."""

    dataset: int
    row: int
    frames: np.ndarray  # positions, without padding
    box: tuple[slice, ...]  # likewise
    stack: Stack


@dataclass(frozen=True, eq=False)
class Subject:
    """A subject's stacks, and the grid of the result with its margin of one voxel."""

    name: str
    members: list[StackPlace]
    grid: Grid

    @property
    def length(self) -> int:
        return len(self.members[0].frames)


def match(datasets: Sequence[xr.Dataset], spacing: float | None, frames: int | None) -> list[Subject]:
    """Group the stacks by subject, and check that they fit together. No image is read."""
    tables = [one.drop_vars(["image", "mask"], errors="ignore").compute() for one in datasets]
    names = _shared_names([list(table.subject.values) for table in tables])
    places: dict[str, list[tuple[int, int]]] = {}
    for number, listed in enumerate(names):
        for row, name in enumerate(listed):
            places.setdefault(name, []).append((number, row))
    subjects = []
    for name, found in places.items():
        members = [_member(tables[number], number, row, frames) for number, row in found]
        _check_times(name, members, [tables[m.dataset].time.values[m.row, m.frames] for m in members])
        _check_places(name, members)
        subjects.append(Subject(name, members, _grid(name, [member.stack for member in members], spacing)))
    return subjects


def _shared_names(names: list[list[str]]) -> list[list[str]]:
    """Return the subjects' names, without words like ``_sag`` or ``_run-1`` if those keep stacks apart."""
    plain = [[_ORIENTATION.sub("", name).strip("_. -") or "subject" for name in listed] for listed in names]
    for attempt in (names, plain):
        counts = Counter(name for listed in attempt for name in listed)
        if min(counts.values()) > 1 and all(len(set(listed)) == len(listed) for listed in attempt):
            return attempt
    counts = Counter(name for listed in names for name in listed)
    alone = [
        f"{name!r} (stack {n})" for n, listed in enumerate(names, 1) for name in listed if counts[name] == 1
    ]
    raise InputError(
        f"A subject needs two or more stacks, but these have one: {', '.join(alone[:8])}. Give a subject the "
        "same name in each store, with --subject or a cohort table on import, or leave it out."
    )


def _member(table: xr.Dataset, number: int, row: int, frames: int | None) -> StackPlace:
    one, grid = table.isel(subject=row), own_grid(table, row)
    if min(grid.shape) < 2 or sorted(grid.shape)[1] < 4:
        raise InputError(
            f"Stack {number + 1} of {one.subject.item()} has {' x '.join(map(str, grid.size))} voxels, but "
            "it needs at least 2 slices of 4 x 4. A single slice is used as it is, with no reconstruction."
        )
    thickness = float(one.slice_thickness)
    if not 0 < thickness <= 10 * grid.spacing.max():
        raise InputError(
            f"Stack {number + 1} of {one.subject.item()} has slices {thickness:g} mm thick and "
            f"{grid.spacing.max():g} mm apart. Import it again with the right --slice-thickness."
        )
    used = np.flatnonzero(np.isfinite(one.time.values))[:frames]
    return StackPlace(number, row, used, own_box(table, row), Stack(grid, thickness))


def _check_times(name: str, members: list[StackPlace], times: list[np.ndarray]) -> None:
    lengths = [len(member.frames) for member in members]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise InputError(
            f"The stacks of {name} have {', '.join(map(str, lengths))} frames, but they are combined frame "
            f"by frame. If they start together, keep the first few with --frames {max(min(lengths), 1)}."
        )
    steps = [np.ptp(time) / (len(time) - 1) for time in times if len(time) > 1]
    known = [step for step in steps if step != 1]  # which stands for a file with no timing
    if known and max(known) > 1.25 * min(known):
        raise InputError(
            f"The stacks of {name} have frames {', '.join(f'{step:.3g}' for step in steps)} s apart, but "
            "they are combined frame by frame. Check the series, or import them with the right --frame-rate."
        )


def _check_places(name: str, members: list[StackPlace]) -> None:
    def meet(first: Grid, second: Grid) -> bool:
        lattice = np.indices((17, 17, 17)).T / 16 * first.size - 0.5
        index = second.to_index(first.to_world(lattice))
        return bool(((index > -1) & (index < second.size)).all(axis=-1).any())

    for member in members:
        own, others = member.stack.grid, [other.stack.grid for other in members if other is not member]
        if not any(meet(own, other) or meet(other, own) for other in others):
            raise InputError(
                f"Stack {member.dataset + 1} of {name} does not meet the others in scanner space. Check that "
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
