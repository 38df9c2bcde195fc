"""DICOM cine, classic and enhanced. Order comes from position and time, never from names or numbers."""

import hashlib
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from pydicom.pixels import iter_pixels

from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.io.file_names import readable
from tonguearray.io.images.dicom_series import Stack, choose, normal_of, place, slices_of
from tonguearray.io.images.dicom_tags import DECODING_ERRORS, check_decodable, read_pictures
from tonguearray.io.images.dicom_timing import in_time
from tonguearray.io.images.movie import MovieFile

_Place = tuple[str, int, tuple[float, float]]  # a picture's file, index, and slope and intercept


def open_dicom(paths: list[Path], series: str | None) -> MovieFile:
    """Read the headers of DICOM files, and of all files under folders, and choose one stack."""
    source = str(paths[0]) if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more)"
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = [file for file in files if file.is_file() and not file.name.startswith(".")]
    pictures = [*{picture.content: picture for file in files for picture in read_pictures(file)}.values()]
    if not pictures:
        raise InputError(
            f"{source} holds no NIfTI, NRRD, MetaImage, video, or DICOM image with a position. "
            "Check the path, and unpack any archive."
        )
    stack, assumed = choose(pictures, series, source)
    check_decodable(stack[0].path)
    slices = slices_of(stack)
    time, timing = in_time(slices, source)
    first = slices[0][0]
    grid = Grid((len(slices), *first.shape), _affine(slices, source))
    dtype = np.dtype(np.float32 if first.bits <= 24 else np.float64)
    frames = list(zip(*slices, strict=True))
    places = [[(str(p.path.absolute()), p.index, p.scale) for p in frame] for frame in frames]
    content = repr([(p.digest, p.index, p.scale) for frame in frames for p in frame])
    return MovieFile(
        source,
        grid,
        len(frames),
        dtype,
        partial(_load, places, grid.shape, dtype),
        partial(str, hashlib.sha256(content.encode()).hexdigest()),
        time=time,
        thickness=first.thickness,
        seekable=all(picture.index == 0 for picture in stack),  # a multi-frame header is slow to pass
        assumed=assumed + timing,
        code="S" + hashlib.sha256(first.study.encode()).hexdigest()[:6],
    )


def _affine(slices: list[Stack], source: str) -> np.ndarray:
    first, normal = slices[0][0], normal_of(slices[0][0])
    positions = np.array([pictures[0].position for pictures in slices])
    affine = np.eye(4)
    affine[:3, :2] = np.reshape(first.orientation, (2, 3)).T * first.spacing[::-1]
    affine[:3, 2] = normal * (first.thickness or max(first.spacing))
    affine[:3, 3] = positions[0]
    if len(slices) == 1:
        return affine
    steps = np.diff(positions @ normal)
    if (wide := np.flatnonzero(steps > 1.5 * steps.min())).size:
        at = wide[0]
        gap = positions[at] + (positions[at + 1] - positions[at]) * steps.min() / steps[at]
        raise InputError(
            f"{source}: slice {at + 2} is missing, at {place(gap)} between {slices[at][0].path} and "
            f"{slices[at + 1][0].path}. They are {steps[at]:.3g} mm apart, and others {steps.min():.3g} mm. "
            "Export the series again."
        )
    affine[:3, 2] = (positions[-1] - positions[0]) / (len(slices) - 1)
    for k, pictures in enumerate(slices):
        errors = np.linalg.norm([p.position for p in pictures] - (positions[0] + k * affine[:3, 2]), axis=1)
        if errors.max() > min(first.spacing) / 4:
            raise InputError(
                f"{source}: slice {k + 1} ({pictures[errors.argmax()].path}) lies {errors.max():.2g} mm off "
                "the even stack that the first and last slices span. Import evenly spaced slices."
            )
    return affine


def _load(
    places: list[list[_Place]], shape: tuple[int, ...], dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    frames = np.empty((stop - start, *shape), dtype)
    wanted = defaultdict(list)
    for frame, pictures in zip(frames, places[start:stop], strict=True):
        for plane, (path, index, (slope, intercept)) in zip(frame, pictures, strict=True):
            wanted[path].append((index, plane, slope, intercept))
    for path, planes in wanted.items():
        with readable(path, *DECODING_ERRORS):
            decoded = iter_pixels(path, indices=[index for index, *_ in planes])
            for pixels, (_, plane, slope, intercept) in zip(decoded, planes, strict=True):
                plane[...] = pixels * slope + intercept
    return frames
