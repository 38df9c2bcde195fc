"""An atlas's muscles in each subject's own voxels and frames."""

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import checked
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.reading import position_of, space_of
from tonguearray.atlas.maps import scanner_matrices
from tonguearray.atlas.muscles.lookup import Labels
from tonguearray.blocks import assembled, lengths, piece, spans
from tonguearray.cine.movies import own_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.field import Field
from tonguearray.registration.transform import Transform
from tonguearray.schema import require, validate
from tonguearray.tasks import task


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
    space, names = space_of(atlas), atlas.subject.values.tolist()
    labels = Labels.of(atlas.muscles[position_of(atlas, atlas.labelled_frame.item())].values, space.grid)
    usable = np.broadcast_to(atlas.get("placed", atlas.get("weight", 1)), len(names)) > 0
    matrices = np.broadcast_to(scanner_matrices(atlas), (*atlas.source_frame.shape, 4, 4))
    shown, blocks = atlas.source_frame.values, {}
    for run in spans(lengths(cine), cine.image):
        n = names.index(cine.subject.values[run.subject])
        positions = np.interp(
            cine.frame.values[run.frames], shown[n], np.arange(shown.shape[1]), np.nan, np.nan
        )
        if usable[n] and np.isfinite(positions).any():
            used = slice(int(np.nanmin(positions)), int(np.ceil(np.nanmax(positions))) + 1)
            maps = (
                piece(atlas.reference_displacement, n),
                piece(atlas.motion, used),
                piece(atlas.displacement, (n, used)),
            )
            blocks[run] = task(
                _block,
                space,
                labels,
                own_grid(cine, run.subject),
                positions - used.start,
                matrices[n, used],
                *maps,
            )
    values = assembled(cine.image.shape, np.uint8, blocks)
    return xr.DataArray(values, cine.image.coords, cine.image.dims, "muscles")


def _block(
    space: Space,
    muscles: Labels,
    scanner: Grid,
    positions: np.ndarray,
    matrices: np.ndarray,
    base: np.ndarray,
    motions: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Return a subject's muscles at fractional ``positions`` among the atlas frames whose maps are given."""
    result = np.zeros((len(positions), *scanner.shape), np.uint8)
    fields = [
        space.field(motion).then(whole_map(space.field(step), space.field(base)))
        for motion, step in zip(motions, steps, strict=True)
    ]
    for n in np.flatnonzero(np.isfinite(positions)):
        early, late, share = int(positions[n]), int(np.ceil(positions[n])), float(positions[n] % 1)
        mixed = (1 - share) * fields[early].steps + share * fields[late].steps
        matrix = (1 - share) * matrices[early] + share * matrices[late]
        there = Transform((Field(mixed, fields[early].grid).unfolded(), matrix))
        result[n] = muscles.carried(there.inverse, scanner)
    return result
