"""Cut a dataset into the pieces that become files: subjects, and the components of vectors and tensors."""

from itertools import combinations_with_replacement

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, filled_lengths, piece
from tonguearray.cine.movies import own_box, own_movie
from tonguearray.outputs import file_names
from tonguearray.tasks import compute, task


def subject_folders(dataset: xr.Dataset) -> dict[str, str]:
    """Return each subject's name as a folder."""
    return file_names(dataset["subject"].values) if "subject" in dataset.coords else {}


def recordings_in(dataset: xr.Dataset) -> set[tuple[str, str]]:
    """Return the subject and name of each recording that has frames. A selection may have left some none."""
    subjects = dataset["subject"].values
    if "recording" not in dataset.coords or dataset["recording"].ndim < 2:
        return {(subject, "") for subject in subjects}
    counts = filled_lengths(dataset["recording"])
    names = (piece(dataset["recording"], Span(subject, 0, count)) for subject, count in enumerate(counts))
    found = compute([task(set, own) for own in names])
    return {(subject, name) for subject, own in zip(subjects, found, strict=True) for name in own | {""}}


def own_part(dataset: xr.Dataset, subject: int) -> xr.Dataset:
    """Return the subject at a position, without the voxels, frames or tokens that pad it."""
    if "extent" not in dataset:
        return dataset.isel(subject=subject)
    if "token" not in dataset.dims:
        return own_movie(dataset, subject)
    real = np.flatnonzero(dataset["start"][subject].notnull())
    box = dict(zip("zyx", own_box(dataset, subject), strict=True))
    return dataset.isel(box).isel(subject=subject, token=slice(real.max(initial=-1) + 1))


def by_component(array: xr.DataArray) -> dict[str, xr.DataArray]:
    """Name each part of a vector (NAME_x), a symmetric tensor (NAME_xy) or principal values (NAME_1)."""
    if {"component", "along"} <= set(array.dims):
        pairs = combinations_with_replacement(range(3), 2)
        places = {f"_{'xyz'[i]}{'xyz'[j]}": {"component": i, "along": j} for i, j in pairs}
    elif "component" in array.coords and array["component"].dtype.kind in "iu":  # ranks, not directions
        places = {"": {}}
    elif dim := next((dim for dim in ("component", "principal") if dim in array.dims), None):
        labels = (
            array[dim].values if array[dim].dtype.kind in "OU" else "xyz" if dim == "component" else "123"
        )
        places = {f"_{labels[n]}": {dim: n} for n in range(array.sizes[dim])}
    else:
        places = {"": {}}
    return {f"{array.name}{end}": array.isel(place, drop=True) for end, place in places.items()}
