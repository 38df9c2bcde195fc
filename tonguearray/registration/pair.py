"""Registering one pair of images."""

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.grid import Grid, grid_of, voxels
from tonguearray.registration import affine as affine_stage
from tonguearray.registration import syn
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, finest_side, intensity_range, levels
from tonguearray.registration.similarity import METRICS, agreement
from tonguearray.registration.transform import Transform, blank

MOST_VOXELS = 512**3
_LEAST_SIDE = 6
_MOST_UNLIKE = 30  # the widest field of view, over the narrowest


def register(
    fixed: xr.DataArray,
    moving: xr.DataArray,
    *,
    affine: bool = True,
    metric: str = "cc",
    fixed_mask: xr.DataArray | None = None,
    moving_mask: xr.DataArray | None = None,
    initial: Transform | None = None,
    smoothness: float = 1.0,
) -> Transform:
    """Register two volumes, or two single slices: an affine stage, then SyN (Woo et al., eq. 3-5).

    Parameters
    ----------
    fixed, moving
        ``(z, y, x)`` volumes with their geometry, on any grids. NaN voxels are left out.
    affine
        False trusts the headers, as for two frames of one movie.
    metric
        ``"cc"``, local correlation; ``"mi"``, mutual information, for unlike contrasts; or ``"ssd"``.
    fixed_mask, moving_mask
        Only voxels where these are not 0 count. Leave a margin around an outline that is to be matched.
    initial
        An earlier result for a fixed image on the same grid, to start from in place of the affine stage.
    smoothness
        Scales the width of the smoothing. Larger values give stiffer maps.

    Returns
    -------
    Transform
        From LPS points of ``fixed`` to LPS points of ``moving``. It does not fold.

    Examples
    --------
    >>> first, second = (speaker.image(0) for speaker in ta.phantom.speakers(2, shape=(32, 32, 1)))
    >>> ta.registration.register(first, second).resample(second).shape
    (32, 32, 1)
    """
    check_options(metric, smoothness)
    first, second = _prepared(fixed, fixed_mask, "fixed"), _prepared(moving, moving_mask, "moving")
    check_alike({"The fixed image": first.grid, "the moving image": second.grid})
    if affine and initial is None:
        matrix, field = find(first, second, metric=metric, smoothness=smoothness)
    else:
        earlier, matrix = (None, np.eye(4)) if initial is None else _warm_start(initial, first.grid)
        field = syn.deform(first, second, matrix, start=earlier, metric=metric, smoothness=smoothness)
    similarity = agreement(first, resample(second, first.grid, matrix, field), metric)
    if similarity == 0:
        raise InputError(
            "The two images have nothing in common where they overlap. Check their headers and masks."
        )
    return Transform((field, matrix), blank(fixed), blank(moving), similarity)


def find(
    fixed: Image, moving: Image, *, metric: str = "cc", smoothness: float = 1.0, wide: bool = False
) -> tuple[np.ndarray, Field]:
    """Return the affine and the field between two normalised images, however they lie."""
    matrix = affine_stage.find(fixed, moving, metric=metric, wide=wide)
    # A slice's coarsest levels cannot tell tongue from palate, and would undo what the affine found.
    effort = (1, 1, 0) if fixed.grid.shape[0] == 1 else (1,)
    return matrix, syn.deform(fixed, moving, matrix, effort, metric=metric, smoothness=smoothness)


def check_options(metric: str, smoothness: float) -> None:
    """Refuse settings that the solver does not have."""
    if metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Choose one of {', '.join(METRICS)}.")
    if not 0.25 <= smoothness <= 10:
        raise InputError(f"smoothness must lie between 0.25 and 10, but is {smoothness}.")


def check_grid(grid: Grid, name: str) -> None:
    """Refuse an image too small or too large to register."""
    if sorted(grid.shape)[1] < _LEAST_SIDE:
        raise InputError(
            f"{name} is too small to register: it has {grid.shape} voxels, and needs at least "
            f"{_LEAST_SIDE} along two axes."
        )
    if np.prod(grid.shape) > MOST_VOXELS:
        raise InputError(
            f"{name} has {grid.shape} voxels, over the limit of 512³. Crop it, or take every other voxel."
        )


def check_contrast(values: np.ndarray, name: str) -> None:
    """Refuse an image that shows nothing."""
    dark, bright = intensity_range(values)
    if dark == bright:
        raise InputError(
            f"{name} is constant or all NaN, so there is nothing to register. Check the file and any mask."
        )


def check_alike(grids: dict[str, Grid]) -> None:
    """Refuse a mixture of single slices and volumes, or sizes so unlike that some units must be wrong."""
    widths = {name: (grid.size * grid.spacing)[grid.size > 1].max(initial=0) for name, grid in grids.items()}
    small, large = min(widths, key=widths.__getitem__), max(widths, key=widths.__getitem__)
    if widths[large] > _MOST_UNLIKE * widths[small] > 0:
        sizes = [
            f"{widths[n]:.4g} mm across, in voxels of {finest_side(grids[n]):.3g} mm" for n in (large, small)
        ]
        raise InputError(
            f"{large} is {sizes[0]}, but {small} is {sizes[1]}. Check the units in their headers."
        )
    examples = {min(grid.shape) == 1: name for name, grid in grids.items()}
    if len(examples) == 2:
        raise InputError(
            f"{examples[True]} is a single slice, but {examples[False]} is a volume. Select the matching "
            "slice of the volume."
        )


def _prepared(volume: xr.DataArray, mask: xr.DataArray | None, role: str) -> Image:
    name, grid, values = f"The {role} image", grid_of(volume), voxels(volume)
    check_grid(grid, name)
    usable = np.isfinite(values)
    if mask is not None:
        if not grid_of(mask).matches(grid):
            raise InputError(
                f"The {role} mask is not on the grid of the {role} image. Resample it, or use the "
                "matching file."
            )
        usable &= np.nan_to_num(voxels(mask)) != 0
    if not usable.all():
        values = np.where(usable, values, np.float32(np.nan))
    image = Image.of(values, grid).normalised()
    if not (image.values > 0).any():
        check_contrast(values, name)
    return image


def _warm_start(initial: Transform, grid: Grid) -> tuple[Field | None, np.ndarray]:
    match initial.steps:
        case (np.ndarray() as matrix,):
            return None, matrix
        case (Field() as field, np.ndarray() as matrix) if field.grid.matches(levels(grid)[0].nodes):
            return field, matrix
    raise InputError(
        "initial must be one affine, or a result of register for a fixed image on the same grid."
    )
