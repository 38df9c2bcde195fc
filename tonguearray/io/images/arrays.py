"""A cine dataset from arrays in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.io.file_names import composed
from tonguearray.io.images.cine import cine_dataset
from tonguearray.io.images.masks import placed_mask
from tonguearray.io.images.movie import MovieFile, upright_slice
from tonguearray.io.options import Options, own_value
from tonguearray.schema import validate

Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]


def cine_from_arrays(
    images: Arrays,
    *,
    frame_rate: float | Mapping[str, float],
    spacing: Arrays | None = None,
    affine: Arrays | None = None,
    masks: Arrays | None = None,
    slice_thickness: float | Mapping[str, float] | None = None,
    facing: str | Mapping[str, str] = "left",
) -> xr.Dataset:
    """Make a cine dataset from NumPy arrays.

    Parameters
    ----------
    images
        One movie, a list of movies, or a dict of movies by subject; their sizes may differ. A movie is
        ``(frame, row, column)`` for a midsagittal slice as you would look at it, with the head upright, or
        ``(frame, z, y, x)`` with z running up, y to the back and x to the speaker's left.
    frame_rate
        Frames a second. Like each option below, it may be a dict with a value for each subject.
    spacing
        The voxel size in mm: one number, or one for each of the array's axes after ``frame``, in their order.
    affine
        In place of ``spacing``, for volumes in any orientation: the matrix from ``(x, y, z, 1)`` to LPS mm.
    masks
        Whole-number labels, given as ``images`` is and of the same shapes. An all-zero frame is untraced.
    slice_thickness
        In mm. By default it is the widest spacing.
    facing
        For slices: whether the face looks ``"left"`` or ``"right"``.

    Returns
    -------
    xarray.Dataset
        Of kind ``cine``, as `read_cine` gives it. Subjects without a name are S00, S01 and so on.

    Examples
    --------
    >>> import numpy as np
    >>> movies = {"ann": np.ones((20, 68, 68)), "bob": np.ones((30, 84, 84))}
    >>> ta.io.cine_from_arrays(movies, spacing={"ann": 2.9, "bob": 2.4}, frame_rate=23.18).length.values
    array([20, 30])
    """
    arrays = _by_subject(images, [])
    traced = {} if masks is None else _by_subject(masks, list(arrays))
    if unknown := [name for name in traced if name not in arrays]:
        raise InputError(f"masks has the subject {unknown[0]!r}, but images has only {', '.join(arrays)}.")
    options = {"spacing": spacing, "affine": affine, "facing": facing}
    options |= {"frame_rate": frame_rate, "slice_thickness": slice_thickness}
    movies, placed = [], []
    for name, values in arrays.items():
        own = {key: own_value(value, [name], key) for key, value in options.items() if value is not None}
        timing = Options(frame_rate=own.get("frame_rate"), slice_thickness=own.get("slice_thickness"))
        movie = _movie(f"images[{name!r}]", values, own).with_options(timing)
        if name in traced and traced[name].shape != values.shape:
            raise InputError(
                f"The mask of {name} has the shape {traced[name].shape}, but its image {values.shape}."
            )
        mask = _movie(f"masks[{name!r}]", traced[name], own) if name in traced else None
        placed.append(placed_mask([(range(mask.length), mask)], movie) if mask else None)
        movies.append(movie)
    return validate(cine_dataset([*map(composed, arrays)], movies, placed).load(), "cine")


def _by_subject(given: Any, names: list[str]) -> dict[str, np.ndarray]:
    if not isinstance(given, Mapping):
        several = isinstance(given, list | tuple) or np.ndim(given) == 5
        listed = list(given) if several else [given]
        if not listed or (names and len(names) != len(listed)):
            raise InputError(f"Expected {len(names) or 'one or more'} movies, but got {len(listed)}.")
        given = dict(zip(names or (f"S{n:02d}" for n in range(len(listed))), listed, strict=True))
    return {str(name): np.asarray(values) for name, values in given.items() if values is not None}


def _movie(source: str, values: np.ndarray, options: dict[str, Any]) -> MovieFile:
    if values.ndim not in (3, 4) or values.dtype.kind not in "buif":
        raise InputError(
            f"{source} holds {values.dtype} of shape {values.shape}, but a movie is real numbers as (frame, "
            "row, column) or (frame, z, y, x)."
        )
    frames = values.reshape(len(values), *(1,) * (4 - values.ndim), *values.shape[1:])
    grid = _grid(source, values.shape[1:], options)
    return MovieFile(source, grid, len(frames), frames.dtype, lambda a, b: frames[a:b], str, seekable=True)


def _grid(source: str, shape: tuple[int, ...], options: dict[str, Any]) -> Grid:
    if np.shape(options.get("affine", ())) == (4, 4) and len(shape) == 3 and "spacing" not in options:
        return Grid(shape, np.asarray(options["affine"], float))
    sizes = np.atleast_1d(np.asarray(options.get("spacing", np.nan), float))
    if "affine" in options or sizes.shape not in ((1,), (len(shape),)) or not (sizes > 0).all():
        raise InputError(
            f"{source} needs either spacing, as 1 or {len(shape)} sizes in mm that are above 0, or for "
            "volumes a 4 x 4 affine."
        )
    sizes = np.broadcast_to(sizes, len(shape))[::-1]
    if len(shape) == 3:
        return Grid(shape, scaling(sizes))
    return upright_slice(shape, np.diag(sizes), options["facing"], source)
