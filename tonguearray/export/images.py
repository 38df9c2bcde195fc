"""Plan the files that show a dataset in space: NIfTI images, meshes, animations and ITK warps."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
import xarray as xr

import tonguearray as ta
from tonguearray.cine.planes import in_blocks
from tonguearray.export.animation import write_animation
from tonguearray.export.meshes import surface, write_ply
from tonguearray.export.sources import by_component, own_part, subject_folders
from tonguearray.grid import AXES, volume
from tonguearray.outputs import file_names
from tonguearray.schema.atlas import NODES

Job = tuple[list[str], Callable[..., object]]  # files, and what writes them when it is given their paths

# An atlas's own fields make sense only inside its maps, which leave as warps.
_INNER = ("reference_displacement", "displacement", "modes")
_ATLASES = ("reference", "atlas", "comparison")


def images(dataset: xr.Dataset) -> Iterator[Job]:
    """Plan a NIfTI file for each image, and for each component of a field."""
    dataset = dataset.drop_dims("speaker", errors="ignore")  # a contrast's, which leave only on request
    shared = dataset.drop_dims("subject", errors="ignore")
    own = dataset.drop_vars(set(shared.data_vars) - {"affine", "node_affine"})
    sources = {"": shared}
    if any({"x", "node_x"} & set(array.dims) for array in own.values()):
        sources |= _by_subject(own)
    for start, source in sources.items():
        for name, array in source.items():
            if dataset.attrs["kind"] == "tagged" or name not in _INNER:
                yield from _volumes(array, source, start)


def speaker_images(contrast: xr.Dataset) -> Iterator[Job]:
    """Plan a NIfTI file for each image or field that a contrast holds of one speaker."""
    for array in contrast.values():
        if "speaker" in array.dims:
            yield from _volumes(array, contrast)


def _volumes(array: xr.DataArray, source: xr.Dataset, start: str = "") -> Iterator[Job]:
    """Plan an image or a field. Frames or tokens make the fourth axis, and other dimensions further files."""
    affine = source.get("affine")
    if set(NODES[1:]) <= set(array.dims):
        array = array.drop_vars(AXES, errors="ignore").rename(dict(zip(NODES[1:], AXES, strict=True)))
        affine = source.get("node_affine")
    if affine is None or not set(AXES) <= set(array.dims) or not array.size:
        return
    array = array.assign_coords({axis: array[axis] for axis in AXES}).assign_attrs(affine=affine.values)
    if "token" in array.dims:
        array = array.drop_vars("time", errors="ignore").rename(token="frame")
    for name, part in by_component(array).items():
        others = [dim for dim in part.dims if dim not in ("frame", *AXES)]
        for chosen in product(*(enumerate(_labels_in_names(part[dim])) for dim in others)):
            stem = "-".join([file_names([name])[name], *(label for _, label in chosen)])
            movie = part.isel({dim: n for dim, (n, _) in zip(others, chosen, strict=True)})
            yield [f"{start}{stem}.nii.gz"], partial(ta.io.write_volume, movie)


def _labels_in_names(labels: xr.DataArray) -> list[str]:
    if labels.dtype.kind in "OU":
        return [*map(file_names(labels.values).__getitem__, labels.values)]
    numbers = labels.values if labels.dtype.kind in "iu" else range(labels.size)
    return [f"{labels.name}-{n:03d}" for n in numbers]


def _movies(dataset: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return what has one grid, frames and no subjects, under the start of its files' paths."""
    if dataset.attrs["kind"] in _ATLASES:
        return {"": dataset.drop_dims("subject", errors="ignore")}
    return _by_subject(dataset) if dataset.attrs["kind"] == "cine" else {}


def _by_subject(dataset: xr.Dataset) -> dict[str, xr.Dataset]:
    folders = subject_folders(dataset)
    return {f"{folders[name]}/": own_part(dataset, n) for n, name in enumerate(dataset["subject"].values)}


def meshes(dataset: xr.Dataset) -> Iterator[Job]:
    """Plan a PLY file for each label of the mask and the muscles, in each frame."""
    for start, movie in _movies(dataset).items():
        for layer in (layer for layer in ("mask", "muscles") if layer in movie):
            named = movie["muscle_name"].to_series() if layer == "muscles" and "muscle_name" in movie else {}
            titles = {n: f"-{file_names([name])[name]}" for n, name in named.items()}
            volumes = chain.from_iterable(in_blocks(movie[layer]))
            for frame, labels in zip(movie["frame"].values, volumes, strict=True):
                present = np.unique(labels[labels > 0]).tolist()
                names = [
                    f"{start}meshes/{layer}-{n}{titles.get(n, '')}/frame-{frame:03d}.ply" for n in present
                ]
                if names:
                    yield names, partial(_write_meshes, movie[[layer, "affine"]], layer, frame, present)


def _write_meshes(movie: xr.Dataset, layer: str, frame: int, present: list[int], *paths: Path) -> None:
    labels = volume(movie.sel(frame=frame), layer)
    for label, path in zip(present, paths, strict=True):
        write_ply(*surface(labels, label), path)


def animations(dataset: xr.Dataset) -> Iterator[Job]:
    """Plan a GIF of each movie."""
    for start, movie in _movies(dataset).items():
        if "image" in movie:
            yield [f"{start}movie.gif"], partial(write_animation, movie)


def warps(dataset: xr.Dataset) -> Iterator[Job]:
    """Plan each subject's maps in both directions: from an atlas, or from tagged tissue's first frame."""
    tagged = dataset.attrs["kind"] == "tagged"
    if tagged or "reference_displacement" in dataset:
        frames = dataset["frame"].values.tolist() if "displacement" in dataset else []
        transform = ta.tagged.transform if tagged else ta.atlas.transform
        for (name, folder), frame in product(subject_folders(dataset).items(), [None][tagged:] + frames):
            if not tagged or frame < dataset["length"].sel(subject=name):
                stem = f"{folder}/warps/{'reference' if frame is None else f'frame-{frame:03d}'}"
                write = partial(_write_warps, partial(transform, dataset, name, frame))
                yield [f"{stem}-warp.nii.gz", f"{stem}-inverse.nii.gz"], write


def _write_warps(transform: Callable, warp: Path, inverse: Path) -> None:
    found = transform()
    found.save(warp)
    found.inverse.save(inverse)
