"""An atlas's muscles in each subject's own voxels and frames."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import checked, per_block
from tonguearray.atlas.core.posed import whole_map
from tonguearray.atlas.core.reading import position_of, space_of
from tonguearray.atlas.maps import scanner_matrices
from tonguearray.atlas.muscles.lookup import Labels
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.field import Field
from tonguearray.registration.transform import Transform
from tonguearray.schema import require, validate
from tonguearray.tasks import blocks_of


def subject_muscles(atlas: xr.Dataset, cine: xr.Dataset) -> xr.DataArray:
    """Carry the muscles back to the subjects.

    Parameters
    ----------
    atlas
        A labelled atlas, or a comparison with one.
    cine
        Any selection of its subjects' movies.

    Returns
    -------
    xarray.DataArray
        Lazy uint8 ``(subject, frame, z, y, x)`` on the voxels and frames of ``cine``. All 0 in a frame that
        the atlas does not reach, and for a subject that could not be aligned.

    Examples
    --------
    >>> ta.atlas.subject_muscles(ta.open_store("labelled.zarr"), ta.open_store("cine.zarr")).shape
    (3, 4, 40, 40, 1)
    """
    atlas, cine = validate(atlas), checked(cine)
    if "muscles" not in atlas:
        raise InputError("This atlas has no muscles. Give it some with `tonguearray atlas label`.")
    require(
        atlas, "subject", "motion", "displacement", "reference_displacement", "to_scanner", "source_frame"
    )
    if unknown := sorted(set(cine.subject.values) - set(atlas.subject.values)):
        raise InputError(
            f"The atlas does not know {', '.join(unknown)}. Place new speakers with `atlas compare`."
        )
    space, atlas = space_of(atlas), atlas.sel(subject=cine.subject.values)
    labels = blocks_of(atlas.muscles[position_of(atlas, atlas.labelled_frame.item())]).item()
    bases, motions = blocks_of(atlas.reference_displacement, subject=1), blocks_of(atlas.motion, frame=1)
    steps = blocks_of(atlas.displacement, subject=1, frame=1)
    usable = np.broadcast_to(atlas.get("placed", atlas.get("weight", 1)), len(bases)) > 0
    matrices = np.broadcast_to(scanner_matrices(atlas), (*steps.shape, 4, 4))
    shape, rows = cine.image.shape[2:], []
    run = per_block(shape)
    for n, shown in enumerate(atlas.source_frame.values):
        positions = np.interp(cine.frame.values, shown, np.arange(len(shown)), np.nan, np.nan)
        positions = np.where(usable[n], positions, np.nan)
        geometry = space, matrices[n], own_grid(cine, n), own_box(cine, n), shape
        blocks = []
        for some in np.split(positions, range(run, len(positions), run)):
            known = some[np.isfinite(some)]
            used = np.unique([np.floor(known), np.ceil(known)]).astype(int).tolist()
            task = dask.delayed(partial(_block, *geometry, some, used))
            call = task(labels, bases[n], *motions[used], *steps[n, used])
            blocks.append(da.from_delayed(call, (1, len(some), *shape), meta=np.empty((0,) * 5, np.uint8)))
        rows.append(da.concatenate(blocks, axis=1))
    return xr.DataArray(da.concatenate(rows), cine.image.coords, cine.image.dims, "muscles")


def _block(
    space: Space,
    matrices: np.ndarray,
    scanner: Grid,
    own: tuple[slice, ...],
    shape: tuple[int, ...],
    positions: np.ndarray,
    used: list[int],
    labels: np.ndarray,
    base: np.ndarray,
    *maps: np.ndarray,
) -> np.ndarray:
    """Return a subject's muscles at fractional atlas ``positions``.

    ``maps`` holds the atlas's motion in each of the ``used`` frames, and then the subject's step in each.
    """
    result, muscles = np.zeros((1, len(positions), *shape), np.uint8), Labels.of(labels, space.grid)
    fields = {
        frame: space.field(motion[0]).then(whole_map(space.field(step[0, 0]), space.field(base[0])))
        for frame, motion, step in zip(used, maps[: len(used)], maps[len(used) :], strict=True)
    }
    for n in np.flatnonzero(np.isfinite(positions)):
        early, late, share = int(positions[n]), int(np.ceil(positions[n])), float(positions[n] % 1)
        steps = (1 - share) * fields[early].steps + share * fields[late].steps
        matrix = (1 - share) * matrices[early] + share * matrices[late]
        there = Transform((Field(steps, fields[early].grid).unfolded(), matrix))
        result[0, n][own] = muscles.carried(there.inverse, scanner)
    return result
