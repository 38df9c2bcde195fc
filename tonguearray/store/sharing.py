"""Verify and copy stores."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import lengths
from tonguearray.errors import InputError
from tonguearray.schema import KINDS
from tonguearray.schema.speech import AUDIO, INTERVALS
from tonguearray.store import targets
from tonguearray.store.manifest import MANIFEST, MAX_JSON_BYTES, read_listing
from tonguearray.store.merging import COHORT_KINDS, numeric_settings
from tonguearray.store.reading import open_store
from tonguearray.store.seal import SealedFile
from tonguearray.store.selecting import check_names
from tonguearray.store.sources import StoreLocation, Url, is_remote, is_zip, locate
from tonguearray.store.stage import staging
from tonguearray.store.writing import copy_files, put
from tonguearray.tasks import compute

# The dimensions that another subject may have lengthened, each with a variable that tells what is in use.
_NAMED = {
    "event": "event_time",
    "point": "position",
    "mark": "mark_position",
    "marker": "marker_position",
    "region": "brightness",
}
_COUNTED = {
    "palate_point": "palate",
    "token": "start",
    "interval": "interval_start",
    "take": "audio_rate",
    "stack": "stack_lag",
    "tag": "tag_spacing",
}
_WITH_MASKS = ("has_mask", "traced", "borrowed")  # or every mask would pass for a tracing
# These attributes describe the method and no person. Later steps read some of them.
_IMPERSONAL = (
    "kind",
    "source_kind",
    "tonguearray_version",
    "template",
    "cutoff_given",
    "rests_on",
    "credit",
    "limits",
)


def verify(url: Url) -> dict[str, str]:
    """Check every file of a store against its manifest.

    Parameters
    ----------
    url
        A folder, a ``.zip`` file, or an ``s3://`` or ``http(s)://`` address.

    Returns
    -------
    dict
        What is wrong with each missing or damaged file, by its name in the store. Empty if all is well.
        Without a sound manifest nothing can be checked, and `StoreError` is raised.

    Examples
    --------
    >>> _ = ta.write_store(ta.phantom.contour_cohort(1, frames=5), "contours.zarr")
    >>> ta.store.verify("contours.zarr")
    {}
    """
    source = StoreLocation(locate(url))
    files = read_listing(source)[1]
    faults = compute([partial(SealedFile(source, *file).fault) for file in files.items()], label="Verifying")
    if not any(faults):
        open_store(url)
    return {name: fault for name, fault in zip(files, faults, strict=True) if fault}


def copy(
    source: Url,
    destination: Url,
    *,
    subjects: Sequence[str] | None = None,
    variables: Sequence[str] | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Copy a store, checking all that is read. The same call finishes an interrupted copy.

    Parameters
    ----------
    source, destination
        Folders, ``.zip`` files or ``s3://`` addresses. The source may also be on HTTP.
    subjects
        Copy only these. No value, name, label or size of another subject goes with them, and so neither
        do the store's notes, its settings that are text, or any extra variable that has no ``subject``
        dimension.
    variables
        Of the optional variables and the covariates, copy only these.
    overwrite
        Replace an earlier store, once the copy is whole.

    Returns
    -------
    xarray.Dataset
        The copy, opened.

    Examples
    --------
    >>> contours = ta.phantom.contour_cohort(2, frames=5).assign_coords(subject=["ann", "bob"])
    >>> _ = ta.write_store(contours, "contours.zarr")
    >>> ta.store.copy("contours.zarr", "bob.zip", subjects=["bob"]).subject.values.tolist()
    ['bob']
    """
    dataset = open_store(source)
    kind = dataset.attrs["kind"]
    if subjects is None and variables is None:
        _copy_files(StoreLocation(locate(source)), destination, kind, overwrite)
        return open_store(destination)
    if subjects is not None:
        dataset = _only_subjects(dataset, [subjects] if isinstance(subjects, str) else list(subjects))
    if variables is not None:
        dataset = _only_variables(dataset, {variables} if isinstance(variables, str) else set(variables))
    with staging(destination, overwrite=overwrite, kind=kind, inputs=[dataset]) as stage:
        return stage.seal(dataset)


def _copy_files(source: StoreLocation, destination: Url, kind: str, overwrite: bool) -> None:
    files, manifest = read_listing(source)[1], source.read(MANIFEST, 0, MAX_JSON_BYTES)
    with staging(destination, overwrite=overwrite, kind=kind) as stage:
        if is_remote(stage.url) and not is_zip(stage.url):
            targets.upload(source, stage.url)
            return
        stage.resume({"copy": files})
        copy_files(stage.parts.folder, {name: SealedFile(source, name, files[name]) for name in files})
        put(stage.parts.folder, MANIFEST, manifest)
        stage.install(kind)


def _only_subjects(dataset: xr.Dataset, names: list[str]) -> xr.Dataset:
    kind = dataset.attrs["kind"]
    if kind not in COHORT_KINDS:
        raise InputError(
            f"All subjects have shaped this {kind}, so leaving some out would not remove their data. Make it "
            "again from those that you can share; for an atlas, see `tonguearray atlas publish`."
        )
    check_names(dataset["subject"], names)
    chosen = _without_padding(dataset.sel(subject=names))
    # Notes may name the files of others, and a variable of no one subject may be a mean over all of them.
    source = KINDS.get(dataset.attrs.get("source_kind", ""), KINDS[kind])
    declared = {*KINDS[kind].variables, *source.variables}
    chosen = chosen.drop_vars(
        [
            name
            for name, v in chosen.variables.items()
            if "subject" not in v.dims and name not in (*declared, *v.dims)
        ]
    )
    chosen.attrs = {key: dataset.attrs[key] for key in _IMPERSONAL if key in dataset.attrs}
    if numbers := numeric_settings(dataset):
        chosen.attrs["settings"] = numbers
    for variable in chosen.variables.values():
        variable.attrs = {key: value for key, value in variable.attrs.items() if key in ("units", "affine")}
    return chosen


def _without_padding(dataset: xr.Dataset) -> xr.Dataset:
    """Drop the room, and the names of events and sensors, that only other subjects needed."""
    used = {}
    if "extent" in dataset:
        sizes = zip("zyx", dataset["extent"].values.max(0), strict=True)
        used = {dim: dataset[dim].values < size for dim, size in sizes}
    if "frame" in dataset.dims:
        used["frame"] = np.arange(dataset.sizes["frame"]) < lengths(dataset).max()
    for dim, name in (_NAMED | _COUNTED).items():
        if name in dataset and dim in dataset[name].dims:
            used[dim] = _filled(dataset[name].variable, dim)
    for dim in ("picture_y", "picture_x") if "picture" in dataset else ():
        used[dim] = _filled(dataset["picture"].variable[:, :1], dim)
    keep: dict[str, Any] = {}
    for dim, flags in used.items():
        found = np.flatnonzero(flags)
        keep[dim] = found if dim in _NAMED else slice(found.max(initial=0) + 1)
    if "audio_sample" in dataset.dims:
        keep["audio_sample"] = slice(int(dataset["audio_count"].sum("take").max()))
    unused = [group for dim, group in (("interval", INTERVALS), ("take", AUDIO)) if not np.any(used.get(dim))]
    return dataset.isel(keep).drop_vars([name for group in unused for name in group], errors="ignore")


def _filled(variable: xr.Variable, dim: str) -> np.ndarray:
    """Tell which positions along a dimension hold any value."""
    return variable.notnull().any([other for other in variable.dims if other != dim]).values


def _only_variables(dataset: xr.Dataset, names: set[str]) -> xr.Dataset:
    if unknown := names - set(dataset.variables):
        raise InputError(
            f"The store has no variable {min(unknown)!r}. `tonguearray info` lists those it has."
        )
    declared = KINDS[dataset.attrs["kind"]].variables
    needed = {
        name for name, spec in declared.items() if spec.required or (spec.coordinate and spec.dims != (name,))
    }
    if "token" in dataset.dims:  # tokens of images are nothing without their geometry
        needed |= {"affine", "extent", "length"}
    together = [group for group in (INTERVALS, AUDIO) if names & set(group)]
    keep = names.union(needed, *together, _WITH_MASKS if "mask" in names else ()) & set(dataset.variables)
    dims = {dim for name in keep for dim in dataset[name].dims}
    return dataset.drop_vars(set(dataset.variables) - keep - dims)
