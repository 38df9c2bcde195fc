"""A cohort's tables: checking them, and giving each speaker an equal weight."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tonguearray.atlas.core.variables import VARIABLES
from tonguearray.cine.movies import own_grid
from tonguearray.io.file_names import grouped
from tonguearray.registration.pair import check_alike, check_grid
from tonguearray.schema import validate
from tonguearray.store.stage import Stage
from tonguearray.tasks import Task

BLOCK_BYTES = 16 << 20  # of images in one task


def checked(cine: xr.Dataset) -> xr.Dataset:
    """Return the cine dataset with its frames in order, or refuse it if its subjects cannot be registered."""
    cine = validate(cine, "cine")
    grids = {f"Subject {name}": own_grid(cine, n) for n, name in enumerate(cine.subject.values)}
    for name, grid in grids.items():
        check_grid(grid, name)
    check_alike(grids)
    return cine if cine.indexes["frame"].is_monotonic_increasing else cine.sortby("frame")


def per_block(grid_shape: tuple[int, ...], most: int = 256) -> int:
    """Return how many images of this shape one task takes."""
    return int(np.clip(BLOCK_BYTES // (4 * np.prod(grid_shape)), 1, most))


def covariates(cine: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the cohort's own columns. A name that an atlas uses, such as ``weight``, gets ``subject_``."""
    taken = {word for name, spec in VARIABLES.items() for word in (name, *spec.dims)} - {"subject"}
    return {
        f"subject_{name}" if name in taken else str(name): value.variable
        for name, value in cine.coords.items()
        if value.dims == ("subject",)
    }


def speakers_of(cine: xr.Dataset) -> list[str]:
    """Return who speaks in each subject: its ``speaker``, or else its own name."""
    speakers = cine["speaker"].fillna("").values if "speaker" in cine.variables else cine.subject.values
    return [str(speaker) or str(name) for speaker, name in zip(speakers, cine.subject.values, strict=True)]


def recordings_by_speaker(cine: xr.Dataset) -> dict[str, list[int]]:
    """Return the positions of each speaker's subjects."""
    speakers = speakers_of(cine)
    return grouped(range(len(speakers)), speakers.__getitem__)


def speaker_numbers(cine: xr.Dataset) -> np.ndarray:
    """Number the subjects' speakers from 0. Repetitions by one person, and copies of one file, are one."""
    keys = speakers_of(cine)
    if "duplicate_of" in cine.data_vars:
        own = dict(zip(cine.subject.values, keys, strict=True))
        keys = [
            own.get(first, f"file {first}") if first else key
            for first, key in zip(cine.duplicate_of.values, keys, strict=True)
        ]
    return np.unique(keys, return_inverse=True)[1]


def speaker_weights(cine: xr.Dataset, usable: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
    """Return weights that sum to 1 and are equal for speakers, however many usable repetitions each has."""
    usable = usable & allowed
    group = speaker_numbers(cine)
    weights = usable / np.maximum(np.bincount(group, usable)[group], 1)
    return weights / (weights.sum() or 1)


def near_median(
    sizes: ArrayLike, counted: np.ndarray | slice = slice(None), factor: float = 1.25
) -> np.ndarray:
    """Return which sizes lie within a factor of the median of those that are counted, or all if none does."""
    logs = np.log(np.maximum(sizes, 1e-300))
    near = np.abs(logs - np.median(logs[counted])) <= np.log(factor)
    return near if near[counted].any() else np.ones_like(near)


def gathered(stage: Stage, label: str, tasks: Mapping[str, Task], *keys: str) -> list[np.ndarray]:
    """Run the tasks, and return each of the named small arrays with one row a task."""
    found = stage.run(label, tasks, keep=keys)
    return [np.array([part[key] for part in found]) for key in keys]
