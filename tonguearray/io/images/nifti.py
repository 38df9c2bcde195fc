"""NIfTI-1 and NIfTI-2, through nibabel, which accepts the slightly sheared grids that ITK refuses."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine, scaling
from tonguearray.io.file_names import readable
from tonguearray.io.images.movie import MovieFile, digest_of, frame_times

_HELD_BYTES = 32 << 20
_RAS_TO_LPS = scaling([-1, -1, 1])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SECONDS = {"msec": 1e-3, "usec": 1e-6}


def open_nifti(path: Path) -> MovieFile:
    """Read the header of a NIfTI file."""
    with readable(path, ImageFileError, HeaderDataError, KeyError):
        image: Any = nibabel.load(path)
        space_unit, time_unit = image.header.get_xyzt_units()
    header, stored = image.header, image.dataobj
    size, more = (*image.shape, 1, 1)[:3], [n for n in image.shape[3:] if n != 1]
    if len(more) > 1 or stored.dtype.kind not in "uif" or header["intent_code"] in (1006, 2003, 2004):
        raise InputError(
            f"{path} holds {stored.dtype} values of shape {image.shape}, but one real number for each voxel "
            "and frame is needed. Save one echo, channel or magnitude."
        )
    length = more[0] if more else 1
    time, assumed = frame_times(length, _decimal(header["pixdim"][4]) * _SECONDS.get(time_unit, 1))
    if time is not None and not assumed:
        time += _decimal(header["toffset"]) * _SECONDS.get(time_unit, 1)
    with readable(path, HeaderDataError):
        affine, doubts = _placement(header, size)
    grid = Grid(size[::-1], scaling(_MILLIMETRES.get(space_unit, 1)) @ _RAS_TO_LPS @ affine)
    dtype = stored.dtype.newbyteorder("=")
    if (stored.slope, stored.inter) != (1, 0):  # float32, if that keeps the stored levels well apart
        dtype = np.result_type(dtype, np.float32 if abs(stored.inter / stored.slope) < 2**17 else np.float64)
    layout = (stored.dtype, stored.offset, float(stored.slope), float(stored.inter))
    return MovieFile(
        str(path),
        grid,
        length,
        dtype,
        partial(_load, path.absolute(), grid.shape, dtype, layout),
        partial(digest_of, path.absolute()),
        time=time,
        thickness=_sidecar_thickness(path),
        seekable=path.suffix.lower() != ".gz",
        assumed=assumed + doubts,
    )


def _placement(header: Any, size: tuple[int, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the matrix from voxels to RAS, and what was assumed.

    A header can say this in three ways. Where they disagree the choice is ITK's, so that an exported warp
    fits the user's own file in ANTs, SimpleITK and 3D Slicer.
    """
    spacing = np.abs(np.where(header["pixdim"][1:4] == 0, 1, header["pixdim"][1:4])).astype(float)
    (sform, scanner), qform = header.get_sform(coded=True), header.get_qform(coded=True)[0]
    if sform is None and qform is None:
        note = (
            "a NIfTI header with no sform or qform has its axes to the left, the back and the top, as in ITK"
        )
        return _RAS_TO_LPS @ scaling(spacing), (note,)
    if sform is None:
        return qform, ()
    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    # A 2D image has no third pixdim, and nibabel puts 1 there.
    spacing = np.where((np.array(size) == 1) & (spacing == 1) & (lengths > 0), lengths, spacing)
    sized = sform @ scaling(spacing / np.where(lengths > 0, lengths, np.nan))
    directions = sized[:3, :3] / spacing
    square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)
    chosen = sized if qform is None or (square and scanner == 1) else qform
    if _agree(chosen, sform, size):
        if qform is None or _agree(qform, sform, size):
            return sform, ()
        return sform, ("a NIfTI's sform is right where its qform disagrees, as in ITK",)
    same_origin = np.allclose(chosen[:3, 3], sform[:3, 3], atol=0.01)
    if not square and same_origin and np.allclose(lengths, spacing, 0.01):
        return sform, ("a NIfTI's sheared sform is right, though ITK will use its square qform",)
    if chosen is qform:
        return qform, ("a NIfTI's qform is right where its sform disagrees, as in ITK",)
    sizes = [" x ".join(f"{step:.3g}" for step in steps) for steps in (spacing, lengths)]
    return sized, (f"a NIfTI's pixdim of {sizes[0]} is right where its sform has {sizes[1]}, as in ITK",)


def _agree(first: np.ndarray, second: np.ndarray, size: tuple[int, ...]) -> bool:
    """Tell whether two matrices put every voxel in the same place, to a tenth of the narrowest voxel."""
    corners = np.indices((2, 2, 2)).T * np.maximum(np.array(size) - 1, 1)
    apart = np.linalg.norm(apply_affine(first, corners) - apply_affine(second, corners), axis=-1)
    return bool(apart.max() < 0.1 * np.linalg.norm(first[:3, :3], axis=0).min())


def _sidecar_thickness(path: Path) -> float | None:
    """Read the slices' thickness from the JSON file that converters put beside a NIfTI, which lacks it."""
    sidecar = path.with_name(re.sub(r"\.nii(\.gz)?$", ".json", path.name, flags=re.IGNORECASE))
    if not sidecar.is_file():
        return None
    with readable(sidecar, AttributeError, TypeError):
        return float(json.loads(sidecar.read_bytes()).get("SliceThickness") or 0) or None


def _decimal(value: np.floating) -> float:
    """Return the number that was meant: 0.04, where float32 holds 0.0399999991."""
    return float(str(value))


def _load(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, layout: tuple, start: int, stop: int
) -> np.ndarray:
    """Stream frames in one pass, with no second copy of the movie in memory."""
    stored, offset, slope, intercept = layout
    frames = np.empty((stop - start, *shape), dtype)
    size = frames[0].size * stored.itemsize
    with ImageOpener(str(path)) as file:
        file.seek(offset + start * size)
        for frame in frames:
            data = file.read(size)
            if len(data) < size:
                raise EOFError("the voxels end early")
            values = np.frombuffer(data, stored).reshape(shape)
            frame[...] = values if (slope, intercept) == (1, 0) else values * np.float64(slope) + intercept
        file.read(1)  # gzip tests its checksum only on reaching the end
    return frames


def write_nifti(values: np.ndarray, grid: Grid, step: float, path: Path) -> None:
    """Write ``(z, y, x)`` or ``(frame, z, y, x)`` values, with frames ``step`` seconds apart."""
    affine = _RAS_TO_LPS @ grid.affine
    kind = nibabel.Nifti1Image if max(values.shape) < 2**15 else nibabel.Nifti2Image
    image = kind(np.broadcast_to(np.zeros((), values.dtype), values.shape).T, affine, dtype=values.dtype)
    image.set_sform(affine, code="scanner")
    image.set_qform(affine, code="scanner")  # ITK falls back on this one when the grid is sheared
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = step
    run = max(_HELD_BYTES * len(values) // values.nbytes, 1)
    image.header.set_slope_inter(1, 0)
    with ImageOpener(str(path), "wb") as file:  # nibabel would load all of a long movie
        image.header.write_to(file)
        for start in range(0, len(values), run):
            file.write(np.asarray(values[start : start + run]).tobytes())
