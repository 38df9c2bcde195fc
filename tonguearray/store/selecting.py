"""Take some of a dataset's subjects, recordings and frames."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.blocks import fill_of
from tonguearray.errors import InputError
from tonguearray.names import listed


def select(
    dataset: xr.Dataset,
    *,
    subjects: Sequence[str] | None = None,
    recordings: Sequence[str] | None = None,
    frames: Sequence[int | range] | None = None,
) -> xr.Dataset:
    """Take some subjects, recordings and frames of a dataset. Lazy if the dataset is.

    Parameters
    ----------
    dataset
        Of any kind that has the coordinates to choose by.
    subjects, recordings
        Their names. A name that the dataset lacks is an error.
    frames
        Values of the ``frame`` coordinate, or ranges of them.

    Returns
    -------
    xarray.Dataset
        That part, in the dataset's order. Frames keep their numbers. So where the chosen recordings lie at
        other numbers in each subject, the frames of other recordings are NaN.

    Examples
    --------
    >>> traced = ta.phantom.contour_cohort(2, frames=100)
    >>> ta.store.select(traced, subjects=["s02"], recordings=["take003"]).contour.shape
    (1, 25, 24, 2)
    """
    for name, given in (("subject", subjects), ("recording", recordings), ("frame", frames)):
        if given and name not in dataset.coords:
            raise InputError(f"The data has no {name}s. Leave out --{name}s.")
    if subjects:
        dataset = dataset.isel(subject=_named(dataset["subject"], subjects).values)
    if recordings:
        dataset = _only(dataset, _named(dataset["recording"], recordings))
    if frames:
        dataset = dataset.isel(frame=_numbered(dataset["frame"].values, frames))
    return dataset


def check_names(names: xr.DataArray, wanted: Sequence[str]) -> None:
    """Refuse names that a coordinate does not have, and list those that it has."""
    known = dict.fromkeys(filter(None, names.values.ravel().tolist()))
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"The data has no {names.name} {unknown[0]!r}. It has {listed([*known], 20)}.")


def _named(names: xr.DataArray, wanted: Sequence[str]) -> xr.DataArray:
    names, wanted = names.compute(), [wanted] if isinstance(wanted, str) else list(wanted)
    check_names(names, wanted)
    return names.astype(object).isin(wanted)


def _only(dataset: xr.Dataset, wanted: xr.DataArray) -> xr.Dataset:
    kept = {dim: wanted.any([other for other in wanted.dims if other != dim]).values for dim in wanted.dims}
    dataset, wanted = dataset.isel(kept), wanted.isel(kept)
    if wanted.all():
        return dataset
    return dataset.assign(
        {
            name: variable.where(wanted.variable, fill_of(variable.dtype))
            for name, variable in dataset.variables.items()
            if set(wanted.dims) <= set(variable.dims)
        }
    )


def _numbered(numbers: np.ndarray, given: Sequence[int | range]) -> np.ndarray:
    wanted = np.zeros(len(numbers), bool)
    for each in given:
        run = each if isinstance(each, range) else range(each, each + 1)
        inside = (numbers >= run.start) & (numbers < run.stop) & ((numbers - run.start) % run.step == 0)
        if not inside.any():
            raise InputError(
                f"The data has no frame {run.start}. Its frames run from {numbers[0]} to {numbers[-1]}."
            )
        wanted |= inside
    return wanted
