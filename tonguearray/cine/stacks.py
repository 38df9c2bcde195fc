"""Match each subject's scans across several ``cine`` datasets, for `reconstruct` and `track`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.cine.movies import Movie, movies_of, own_grid
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid
from tonguearray.schema import validate
from tonguearray.store import fingerprint
from tonguearray.store.identity import digest
from tonguearray.store.stage import Stage


@dataclass(frozen=True, eq=False)
class Scan:
    """Where one of a subject's movies lies, and what its header says."""

    store: int
    row: int
    frames: np.ndarray  # the positions that are used
    step: float  # seconds from one to the next; 1 for a file with no timing
    grid: Grid
    thickness: float
    movie: Movie = None  # type: ignore[assignment]  # until `copied` gives it one


def stores_of(stacks: Any) -> list[xr.Dataset]:
    """Return one cine dataset, or a list or a dictionary of them, as a validated list."""
    if isinstance(stacks, xr.Dataset | str) or not isinstance(stacks, Iterable):
        stacks = [stacks]
    return [validate(one, "cine") for one in (stacks.values() if isinstance(stacks, Mapping) else stacks)]


def fingerprint_of(stores: Sequence[xr.Dataset]) -> str:
    """Return one fingerprint for all the stores, which must differ."""
    prints = [fingerprint(store) for store in stores]
    if len(set(prints)) < len(prints):
        raise InputError(
            "The same store was given twice. Give one for each orientation or direction of tags."
        )
    return digest(prints)


def scans_by_subject(
    stores: Sequence[xr.Dataset], plain: list[list[str]], least: int, frames: slice
) -> dict[str, list[Scan]]:
    """Return each subject's scans, of which it needs at ``least`` so many. No image is read.

    Subjects are matched by their names or, failing that, by each store's ``plain`` names.
    """
    given = [store.subject.values.tolist() for store in stores]
    for names in (given, plain):
        counts = Counter(name for listed in names for name in listed)
        if min(counts.values()) >= least and all(len(set(listed)) == len(listed) for listed in names):
            break
    else:
        counts = Counter(name for listed in given for name in listed)
        few = [
            f"{name!r} (stack {n})" for n, own in enumerate(given, 1) for name in own if counts[name] < least
        ]
        raise InputError(
            f"A subject must be in at least {least} of the stores, but these are not: {', '.join(few[:8])}. "
            "Give it the same name in each, with --subject or a cohort table on import, or leave it out."
        )
    subjects: dict[str, list[Scan]] = {}
    for number, (store, listed) in enumerate(zip(stores, names, strict=True)):
        table = store[["affine", "extent", "slice_thickness", "time", "z", "y", "x"]].compute()
        for row, (name, time) in enumerate(zip(listed, table.time.values, strict=True)):
            used = np.flatnonzero(np.isfinite(time))[frames]
            step = np.ptp(time[used]) / (len(used) - 1) if len(used) > 1 else 1
            scan = Scan(number, row, used, step, own_grid(table, row), float(table.slice_thickness[row]))
            subjects.setdefault(name, []).append(scan)
    return subjects


def check_in_step(name: str, scans: Sequence[Scan], leeway: float) -> None:
    """Refuse scans of unequal length, or whose frame rates differ by more than the factor ``leeway``."""
    lengths, steps = [len(scan.frames) for scan in scans], [scan.step for scan in scans]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise InputError(
            f"The movies of {name} have {', '.join(map(str, lengths))} frames, but they are combined frame "
            f"by frame. If they start together, keep the first few with --frames {max(min(lengths), 1)}."
        )
    timed = [step for step in steps if step != 1]
    if timed and max(timed) > leeway * min(timed):
        raise InputError(
            f"The movies of {name} have frames {', '.join(f'{step:.3g}' for step in steps)} s apart, but "
            "they are combined frame by frame. Check the series, or import them with the right --frame-rate."
        )


def copied(stage: Stage, stores: Sequence[xr.Dataset], subjects: Iterable[list[Scan]]) -> list[list[Scan]]:
    """Copy the stores' frames to the stage, and return each subject's scans with their movies."""
    movies = [movies_of(store, stage, f"stack{n}") for n, store in enumerate(stores)]
    return [[replace(scan, movie=movies[scan.store][scan.row]) for scan in scans] for scans in subjects]


def layout(subjects: Mapping[str, list[Scan]], grids: Sequence[Grid]) -> xr.Dataset:
    """Return the geometry of a result, in which each subject has this grid and its scans' length."""
    extent = np.array([grid.shape for grid in grids])
    variables = {
        "affine": (("subject", "row", "column"), [grid.affine for grid in grids]),
        "extent": (("subject", "axis"), extent),
        "length": ("subject", [len(scans[0].frames) for scans in subjects.values()]),
    }
    coords = {axis: np.arange(size) for axis, size in zip(AXES, extent.max(axis=0), strict=True)}
    return xr.Dataset(variables, coords | {"subject": np.array([*subjects], object)})
