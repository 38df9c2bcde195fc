"""The maps that an atlas holds, and a cohort seen through them."""

import warnings

import numpy as np
import xarray as xr
from numpy import float32

from tonguearray.atlas.core.cohort import checked, per_block
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.probes import artefact_frames, check_same_movies
from tonguearray.atlas.core.registered import AlignmentWarning
from tonguearray.atlas.reference.placement import place
from tonguearray.blocks import assembled, lengths, piece, spans
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of, on_grid
from tonguearray.registration.averages import blended, neighbours
from tonguearray.registration.field import Field
from tonguearray.registration.transform import Transform, blank
from tonguearray.schema import require, validate
from tonguearray.store.identity import fingerprint
from tonguearray.tasks import task

_MAP = ("subject", "reference_displacement", "to_scanner", "scanner_affine", "scanner_shape")


def transform(atlas: xr.Dataset, subject: str, frame: int | None = None) -> Transform:
    """Return the map from an atlas frame to the same moment in a subject's scanner.

    Parameters
    ----------
    atlas
        An atlas, or a reference space.
    subject
        The subject's name.
    frame
        The atlas frame. Without one, the map from the reference image to the subject's (eq. 7).

    Returns
    -------
    Transform
        From the atlas's LPS mm to the scanner's, with the head's movement in that frame.

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.atlas.transform(atlas, "S01", 2).map_points([[0, -30, 0]]).shape
    (1, 3)
    """
    require(atlas, *_MAP, *(() if frame is None else ("displacement",)))
    for dim, label in (("subject", subject), ("frame", frame)):
        if label is not None and np.asarray(label).item() not in (
            known := np.atleast_1d(atlas[dim]).tolist()
        ):
            raise InputError(
                f"The atlas has no {dim} {label!r}. Its {dim}s run from {known[0]!r} to {known[-1]!r}."
            )
    moment = [name for name in ("displacement", "head_motion") if frame is not None and name in atlas]
    own = _select(atlas[[*_MAP, *moment]], subject=subject, frame=frame)
    base, step = own.reference_displacement.values, None if frame is None else own.displacement.values
    nodes = Grid(base.shape[1:], atlas.node_affine.values)
    scanner = Grid(tuple(own.scanner_shape.values.tolist()), own.scanner_affine.values)
    moving = on_grid(np.broadcast_to(float32(0), scanner.shape), scanner)
    return Transform(
        (_field(grid_of(atlas), nodes, base, step), scanner_matrices(own)), _blank(atlas), moving
    )


def scanner_matrices(atlas: xr.Dataset) -> np.ndarray:
    """Return the affines that end the maps to the scanner, with the head's movement in each frame.

    A whole atlas gives ``(subject, frame, 4, 4)``. If it holds no head motion, ``frame`` has length 1.
    """
    matrices = atlas.to_scanner.values
    if "frame" in atlas.dims:
        matrices = matrices[..., None, :, :]
    return atlas.head_motion.values @ matrices if "head_motion" in atlas else matrices


def aligned(
    atlas: xr.Dataset, cine: xr.Dataset, *, name: str = "image", normalise: bool = False
) -> xr.DataArray:
    """Return every subject's images in the atlas's space and time, for statistics of your own.

    Parameters
    ----------
    atlas, cine
        Any selections. The result has the atlas's subjects that ``cine`` holds. Its images must be those
        that built the atlas.
    name
        The variable: "image", "mask", or one of your own with the same dimensions. Integers are labels.
    normalise
        Use the atlas's intensity scale, on which the weighted mean over subjects is the atlas's image.

    Returns
    -------
    xarray.DataArray
        Lazy ``(subject, frame, z, y, x)``. NaN, or 0 for labels, where a subject has no data.

    Examples
    --------
    >>> cine, atlas = ta.open_store("cine.zarr"), ta.open_store("atlas.zarr")
    >>> ta.atlas.aligned(atlas, cine).shape
    (3, 4, 40, 40, 1)
    """
    require(atlas, *_MAP, "displacement", "source_frame")
    atlas, cine = validate(atlas.drop_attrs(deep=False), "atlas"), checked(cine)
    names = atlas.subject.values[np.isin(atlas.subject.values, cine.subject.values)].tolist()
    if not names:
        raise InputError("The atlas has none of these subjects. To place new speakers, use ta.atlas.compare.")
    atlas, cine = (
        own if names == list(own.subject.values) else own.sel(subject=names) for own in (atlas, cine)
    )
    check_same_movies(atlas, cine)
    values = _resampled(atlas, cine, name, atlas.source_frame.values, normalise)
    return values.assign_coords(atlas.source_frame.coords)


def transport(reference: xr.Dataset, cine: xr.Dataset) -> xr.Dataset:
    """Move every frame and mask into the reference space, by one map for each recording (eq. 7).

    Each recording is placed by its images. Those of one ``speaker`` share a deformation, and differ only by
    the head's position. One of the reference's own speakers keeps its map, if the images show that head.

    Parameters
    ----------
    reference
        A reference space, or an atlas.
    cine
        Any movies, of anyone who says anything.

    Returns
    -------
    xarray.Dataset
        A lazy cine dataset in which all subjects have the reference's grid, and their own frames.
        ``attrs["template"]`` identifies the reference image. Recordings that cannot be aligned are left
        out, and named in an `AlignmentWarning` and in ``attrs["not_placed"]``.

    Examples
    --------
    >>> cine, atlas = ta.open_store("cine.zarr"), ta.open_store("atlas.zarr")
    >>> ta.atlas.transport(atlas, cine).image.shape
    (3, 4, 40, 40, 1)
    """
    require(reference, "reference_image", "node_affine")
    cine = checked(cine)
    maps = place(reference, cine)
    lost = cine.subject.values[~maps.placed.values].tolist()
    cine = cine.assign_attrs(
        template=fingerprint(reference.reference_image.reset_coords(drop=True)), not_placed=lost
    )
    if lost:
        said = (
            f"{', '.join(lost)} could not be aligned to the template. Check that they show the same anatomy."
        )
        if not maps.placed.any():
            raise InputError(said)
        warnings.warn(f"{said} They are left out.", AlignmentWarning, stacklevel=2)
        cine, maps = (each.isel(subject=maps.placed.values) for each in (cine, maps))
    moved = {name: _resampled(maps, cine, name) for name in ("image", "mask") if name in cine}
    like, subjects = _blank(maps), cine.sizes["subject"]
    for each in moved.values():  # netCDF takes only flat attributes
        each.attrs = {"affine": like.attrs["affine"].ravel()}
    return (
        cine.drop_dims(AXES)
        .assign(moved)
        .assign(
            affine=(cine.affine.dims, np.tile(like.attrs["affine"], (subjects, 1, 1))),
            extent=(cine.extent.dims, np.tile([like[axis].values.max() + 1 for axis in AXES], (subjects, 1))),
        )
    )


def _select(dataset: xr.Dataset, **labels: object) -> xr.Dataset:
    return dataset.sel(
        {dim: label for dim, label in labels.items() if dim in dataset.dims and label is not None}
    )


def _blank(atlas: xr.Dataset) -> xr.DataArray:
    return blank(atlas.reference_image.assign_attrs(affine=atlas.affine.values))


def _field(grid: Grid, nodes: Grid, base: np.ndarray, step: np.ndarray | None) -> Field:
    reference = Field.from_mm(base, nodes, grid)
    return reference if step is None else whole_map(Field.from_mm(step, nodes, grid), reference)


def _resampled(
    atlas: xr.Dataset, cine: xr.Dataset, name: str, frames: np.ndarray | None = None, normalise: bool = False
) -> xr.DataArray:
    """Return the atlas's ``(subject, frame)`` frames of a variable lazily, or else each subject's own."""
    if name not in cine or cine[name].dims != cine.image.dims:
        raise InputError(f"The cohort has no variable {name!r} with the dimensions {cine.image.dims}.")
    like, source, numbers = _blank(atlas), cine.variables[name], cine.frame.values
    own = np.broadcast_to(numbers, source.shape[:2]) if frames is None else frames
    matrices = np.broadcast_to(scanner_matrices(atlas).reshape(len(own), -1, 4, 4), (*own.shape, 4, 4))
    bases, grid = atlas.reference_displacement.variable, grid_of(like)
    nodes, blocks = Grid(bases.shape[2:], atlas.node_affine.values), {}
    most = per_block(max(like.shape, source.shape[2:], key=np.prod))
    for span in spans(lengths(cine) if frames is None else [own.shape[1]] * len(own), source, most=most):
        n, box = span.subject, own_box(cine, span.subject)
        # A frame outside the selection of the cohort has no position, and comes out as no data.
        positions = np.interp(own[n, span.frames], numbers, np.arange(len(numbers)), np.nan, np.nan)
        used = np.unique(np.nan_to_num([np.floor(positions), np.ceil(positions)])).astype(int)
        runs = np.split(used, np.flatnonzero(np.diff(used) > most) + 1)  # frames far between are not read
        kept = np.concatenate([np.arange(run[0], run[-1] + 1) for run in runs])
        blocks[span] = task(
            _block,
            (grid, nodes, own_grid(cine, n)),
            [piece(source, (n, slice(run[0], run[-1] + 1), *box)) for run in runs],
            ~np.isin(numbers[kept], artefact_frames(atlas, n)),
            np.interp(positions, kept, np.arange(len(kept))) + 0 * positions,
            atlas.intensity_range.values[n] if normalise else None,
            matrices[n, span.frames],
            piece(bases, n),
            None if frames is None else piece(atlas.displacement, span),
        )
    values = assembled(
        (*own.shape, *like.shape), source.dtype if source.dtype.kind in "biu" else float32, blocks
    )
    return xr.DataArray(values, dims=cine.image.dims, coords=like.coords, name=name, attrs=like.attrs)


def _block(
    grids: tuple[Grid, Grid, Grid],
    runs: list[np.ndarray],
    sound: np.ndarray,
    positions: np.ndarray,
    scale: np.ndarray | None,
    matrices: np.ndarray,
    base: np.ndarray,
    steps: np.ndarray | None,
) -> np.ndarray:
    (grid, nodes, scanner), frames = grids, np.concatenate(runs)
    labels, sample = frames.dtype.kind in "biu", None
    result = np.full(
        (len(positions), *grid.shape), 0 if labels else np.nan, frames.dtype if labels else float32
    )
    pairs = neighbours(np.round(positions) if labels else positions, sound)
    for n in np.flatnonzero(pairs[:, 0] >= 0):
        first, last = pairs[n]
        (image,) = blended(
            frames[first : last + 1], pairs[[n]] - first, positions[[n]] % 1, None if labels else scale
        )
        if sample is None or steps is not None:
            field = _field(grid, nodes, base, None if steps is None else steps[n])
            sample = Transform((field, matrices[n])).sampler(grid, labels=labels)
        result[n] = sample(image, scanner)
    return result
