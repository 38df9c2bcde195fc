"""Muscles of a structural atlas, carried into every frame of a 4D atlas (Woo et al., section 3.4.2)."""

import os
from collections.abc import Mapping

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.groupwise import motion_between
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.reading import position_of, registration_settings, space_of
from tonguearray.atlas.core.variables import described
from tonguearray.atlas.muscles.fibres import carried_fibres, checked_fibres
from tonguearray.atlas.muscles.figures import measure_muscles
from tonguearray.atlas.muscles.lookup import Labels
from tonguearray.atlas.muscles.strain import without_strain
from tonguearray.atlas.muscles.surfaces import inside, match_surfaces
from tonguearray.atlas.settings import Settings
from tonguearray.blocks import piece
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import AXES, grid_of, volume, voxels
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image
from tonguearray.registration.transform import Transform, blank
from tonguearray.schema import require, validate
from tonguearray.store import fingerprint, provenance, staging
from tonguearray.store.stage import Stage
from tonguearray.tasks import one_thread, task

LEAST_DICE = 0.8
_LEAST_VOXELS = 20


def label(
    atlas: xr.Dataset,
    muscles: xr.DataArray,
    mask: xr.DataArray,
    url: str | os.PathLike[str],
    *,
    frame: int | None = None,
    tongue: xr.DataArray | None = None,
    names: Mapping[int, str] | None = None,
    fibres: xr.DataArray | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Give an atlas the muscles of a structural atlas, and measure how they move.

    The two tongues' surfaces are registered in one frame, whose image is then registered to all the others.

    Parameters
    ----------
    atlas
        As built or published.
    muscles, mask
        The structural atlas's labels (1 to 255; 0 is none) and its tongue: volumes in one space.
    url
        Where to store the result.
    frame
        The frame in which the surfaces are matched, and from which motion is measured. By default the first
        that has a mask. Choose one in which the tongue is at rest.
    tongue
        A mask of the tongue in that frame of the atlas, if its own mask is absent or covers more.
    names
        A name for each label.
    fibres
        The structural atlas's fibre directions: LPS vectors ``(component, z, y, x)`` on any grid in its
        space. `strain` then also gives the strain along them.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The atlas with ``muscles``, ``motion``, ``muscle_displacement`` and ``subject_muscle_displacement``.
        Cine cannot show the muscles' strain; `strain` adds that from tagged MRI.

    Examples
    --------
    >>> atlas, structure = ta.open_store("atlas.zarr"), ta.phantom.structural_atlas(shape=(40, 40, 28))
    >>> ta.atlas.label(atlas, structure.muscles, structure["mask"], "labelled.zarr").muscles.dims
    ('frame', 'z', 'y', 'x')
    """
    atlas = without_strain(validate(atlas, "atlas")).drop_dims("muscle", errors="ignore")
    atlas = atlas.drop_vars("fibres", errors="ignore")
    directions = None if fibres is None else checked_fibres(fibres)
    labels, (position, tongue) = _checked(muscles, mask), _target(atlas, frame, tongue)
    numbers = np.unique(labels.values)[1:].tolist()
    called = [(names or {}).get(number, f"muscle {number}") for number in numbers]
    with staging(url, overwrite=overwrite) as stage:
        given = {"muscles": fingerprint(muscles), "mask": fingerprint(mask), "tongue": fingerprint(tongue)}
        given |= {} if fibres is None else {"fibres": fingerprint(fibres)}
        made = provenance(given | {"frame": atlas.frame.values[position]}, fingerprint(atlas))
        to_structure, dice = _matched(tongue, mask)
        stage.resume(made | {"names": called})
        result = atlas.assign(_followed(stage, atlas, position, labels, to_structure)).assign(
            surface_dice=dice
        )
        result = result.assign_coords(muscle=numbers, muscle_name=("muscle", called))
        if directions:
            placed = result.muscles[position].values, grid_of(atlas)
            result["fibres"] = ("component", *AXES), carried_fibres(*directions, to_structure, *placed)
        measures = measure_muscles(result, atlas.get("included", True))
        return stage.seal(result.merge(measures).assign_attrs(label=made))


def motion(atlas: xr.Dataset, frame: int) -> Transform:
    """Return the map that takes tissue from a labelled atlas's ``labelled_frame`` to another frame.

    Parameters
    ----------
    atlas
        What `label` gave.
    frame
        The other frame's number.

    Returns
    -------
    Transform
        Between LPS points of the atlas. Inside the tongue it only interpolates the surface's motion, so its
        Jacobian is no measure of strain or of a change of volume.

    Examples
    --------
    >>> ta.atlas.motion(ta.open_store("labelled.zarr"), 2).map_points([[0, -10, 5]]).shape
    (1, 3)
    """
    atlas = validate(atlas)
    require(atlas, "motion")
    like = blank(volume(atlas, "reference_image"))
    field = space_of(atlas).field(atlas.motion[position_of(atlas, frame)].values)
    return Transform((field, np.eye(4)), like, like)


def _checked(muscles: xr.DataArray, mask: xr.DataArray) -> Labels:
    values = np.nan_to_num(voxels(muscles))
    numbers = np.unique(values[values != 0])
    if not numbers.size or not np.isin(numbers, np.arange(1, 256)).all():
        raise InputError(
            "The muscles must be whole numbers from 1 to 255, with 0 for none, but "
            + (f"run from {numbers[0]:g} to {numbers[-1]:g}." if numbers.size else "are all 0.")
            + " Give the structural atlas's label volume."
        )
    _check_tongue(mask, "The structural atlas's mask")
    labels = Labels.of(values.astype(np.uint8), grid_of(muscles))
    tongue = Labels.of(inside(mask), grid_of(mask)).carried(Transform((np.eye(4),)), labels.grid)
    if not (tongue * labels.values).any():
        raise InputError("No muscle lies within the structural atlas's mask. Give two files of one atlas.")
    return labels


def _check_tongue(mask: xr.DataArray, name: str) -> None:
    count = inside(mask).sum()
    if not _LEAST_VOXELS <= count <= 0.9 * mask.size:
        raise InputError(
            f"{name} covers {count} of {mask.size} voxels, so it shows no surface. Give a mask that is 0 "
            "outside the tongue."
        )


def _target(atlas: xr.Dataset, frame: int | None, tongue: xr.DataArray | None) -> tuple[int, xr.DataArray]:
    """Return the position of the frame that gets the labels, and its tongue."""
    position = 0 if frame is None else position_of(atlas, frame)
    if tongue is None:
        traced = np.full(atlas.sizes["frame"], "mask" in atlas) & np.asarray(atlas.get("has_mask", True))
        position = int(traced.argmax()) if frame is None else position
        if not traced[position]:
            raise InputError(
                f"The atlas has no tongue mask in frame {atlas.frame.values[position]}. Build it from a "
                "cohort with masks, or trace the tongue in that frame of the atlas and give it as tongue."
            )
        tongue = volume(atlas.isel(frame=position), "mask")
    _check_tongue(tongue, "The atlas's tongue")
    return position, tongue


def _matched(tongue: xr.DataArray, mask: xr.DataArray) -> tuple[Transform, float]:
    """Return the map from the atlas's tongue to the structural atlas's, and how well the two then overlap."""
    with one_thread():
        found = match_surfaces(tongue, mask)
    own, other = inside(tongue), Labels.of(inside(mask), grid_of(mask)).carried(found, grid_of(tongue))
    if (dice := 2 * (own & other).sum() / (own.sum() + other.sum())) < LEAST_DICE:
        raise InputError(
            f"The two tongues overlap by a Dice of only {dice:.2f} after registration. Check that both masks "
            "show the tongue and nothing else, and that the structural atlas's header is right."
        )
    return Transform(found.steps), dice


def _followed(
    stage: Stage, atlas: xr.Dataset, labelled: int, labels: Labels, to_structure: Transform
) -> xr.Dataset:
    """Register the labelled frame to every other, and return the muscles and motion as lazy variables."""
    space, settings = space_of(atlas), Settings(**registration_settings(atlas))
    result, tasks = Pass(stage.parts, "muscles", space, atlas.sizes["frame"], 1), {}
    for n in range(result.frames):
        pair = [] if n == labelled else [piece(atlas.image, labelled), piece(atlas.image, n)]
        tasks[result.part(n)] = task(_follow, space, settings, labels, to_structure, pair)
    stage.run("Following the tissue", tasks)
    frame = atlas.frame.values[labelled]
    return described(muscles=result.lazy("muscles"), motion=result.lazy("motion"), labelled_frame=frame)


def _follow(space: Space, settings: Settings, labels: Labels, to_structure: Transform, pair: list) -> Arrays:
    """Return a frame's motion and muscles. Those come from the structural atlas in one resampling."""
    field = Field.zero(space.lattice)
    if pair:
        field = motion_between(Image.of(pair[0], space.grid), Image.of(pair[1], space.grid), (1,), settings)
    muscles = labels.carried(Transform((field,)).inverse.then(to_structure), space.grid)
    return {"motion": space.in_mm(field.steps)[None], "muscles": muscles[None]}
