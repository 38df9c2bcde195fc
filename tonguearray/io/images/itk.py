"""NRRD and MetaImage, through SimpleITK."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.io.file_names import readable
from tonguearray.io.images import slicer
from tonguearray.io.images.movie import MovieFile, digest_of, frame_times


def open_itk(path: Path) -> MovieFile:
    """Read a header. Frames are a fourth axis or, as 3D Slicer saves sequences, a list in each voxel.

    In a segmentation that list is of layers, which together make one frame.
    """
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with readable(path):
        reader.ReadImageInformation()
        header = slicer.read_header(path) if path.suffix.lower() in (".nrrd", ".nhdr") else {}
        segments = slicer.segments(header)
    dimension, channels = reader.GetDimension(), reader.GetNumberOfComponents()
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    if dimension + (channels > 1) > 4 or dtype.kind not in "uif" or "color" in header.get("kinds", ""):
        raise InputError(
            f"{path} holds {channels} x {dtype} in {dimension} dimensions, but one real number for each "
            "voxel and frame is needed. Save one echo, channel or magnitude."
        )
    n = min(dimension, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (dimension, -1)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    grid = Grid((*reader.GetSize(), 1, 1)[:3][::-1], affine)
    length = reader.GetSize()[3] if dimension == 4 else channels
    time, assumed = frame_times(length, reader.GetSpacing()[3] if dimension == 4 else 0)
    if (index := slicer.index_values(header, length)) is not None:
        time, assumed = slicer.sequence_times(header, index)
    load = partial(_load, path.absolute(), grid.shape)
    if segments and length > 1 and index is None:
        load, length, dtype, time = partial(_load_layers, load, length, segments), 1, np.dtype(np.int32), None
        assumed = ("where segments of a 3D Slicer segmentation overlap, the later one is meant",)
    detached = path.suffix.lower() in (".mhd", ".nhdr")  # the voxels are in other files
    digest = partial(_digest_voxels if detached else digest_of, path.absolute())
    return MovieFile(str(path), grid, length, dtype, load, digest, time=time, assumed=assumed, index=index)


def _load(path: Path, shape: tuple[int, ...], start: int, stop: int) -> np.ndarray:
    image = sitk.ReadImage(str(path))
    values = sitk.GetArrayFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        values = np.moveaxis(values, -1, 0)
    return values.reshape(-1, *shape)[start:stop]


def _load_layers(load: Callable, count: int, segments: list[slicer.Segment], *_: int) -> np.ndarray:
    """Make one frame of labels from layers. Where segments overlap, the later wins, as in Slicer's export."""
    if max(layer for layer, *_ in segments) >= count:
        raise ValueError(f"it lists segments beyond its {count} layers")
    layers = load(0, count)
    labels = np.zeros((1, *layers.shape[1:]), np.int32)
    for layer, value, label in segments:
        labels[0, layers[layer] != 0 if value is None else layers[layer] == value] = label
    return labels


def _digest_voxels(path: Path) -> str:
    with readable(path):
        return hashlib.sha256(sitk.GetArrayFromImage(sitk.ReadImage(str(path))).data).hexdigest()


def write_itk(values: np.ndarray, grid: Grid, step: float, path: Path) -> None:
    """Write ``(z, y, x)`` or ``(frame, z, y, x)`` values, with frames ``step`` seconds apart."""
    n = values.ndim
    direction = np.eye(n)
    direction[:3, :3] = grid.affine[:3, :3] / grid.spacing
    image = sitk.GetImageFromArray(values, isVector=False)
    image.SetSpacing([*grid.spacing.tolist(), step][:n])
    image.SetOrigin([*grid.affine[:3, 3].tolist(), 0.0][:n])
    image.SetDirection(direction.ravel().tolist())
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
