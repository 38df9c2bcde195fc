"""What can be compared in an atlas: where the tissue is over time, how far it moves, and when."""

import numpy as np
import xarray as xr
from scipy import ndimage

from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.names import listed
from tonguearray.schema import require
from tonguearray.schema.atlas import NODES
from tonguearray.schema.muscles import MEASURES, measured

ATLASES = ("atlas", "comparison", "reference")
_THROUGH = 0.2  # an axis with no more of its length in a slice runs through it


def aligned_subjects(atlas: xr.Dataset, notes: list[str]) -> xr.Dataset:
    """The atlas without the subjects that it left out, such as those that could not be aligned."""
    require(atlas, "subject")
    good = atlas["placed"].values if "placed" in atlas else atlas.get("weight", xr.DataArray(1)).values > 0
    if good.all():
        return atlas
    notes.append(f"Left out, as the atlas could not use them: {listed([*atlas['subject'].values[~good]])}.")
    return atlas.isel(subject=good)


def quantity(atlas: xr.Dataset, name: str = "position") -> xr.DataArray | None:
    """Each subject's values of a quantity, or None if the name is not one of those made here."""
    name = name.casefold()
    if name == "reference_displacement":
        require(atlas, name)
        return _on_nodes(atlas[name], atlas, _tissue(atlas["reference_image"].values))
    moving = atlas["moving"].values if "moving" in atlas else None
    if name == "range" and "motion_range" in atlas:  # a comparison holds it, as a share of the normal range
        return atlas["motion_range"].assign_attrs(affine=atlas["affine"].values)
    if name in ("position", "displacement"):
        return _on_nodes(_displacement(atlas), atlas, moving).rename("position")
    if name == "range":
        return _on_nodes(_range(atlas), atlas, moving).rename("range of motion")
    if name == "timing":
        require(atlas, "source_frame")
        own = atlas.get("source_time", atlas["source_frame"].assign_attrs(units="frames"))
        return own.rename("timing")
    name = name.removeprefix("subject_")
    if name in (*MEASURES, "strain") and f"subject_{name}" not in atlas:
        raise InputError(
            f"The atlas lacks each subject's own {name}. `atlas label` adds muscles, and `atlas strain` adds "
            "strain from tagged MRI."
        )
    if name in MEASURES and name not in measured([*map(str, atlas)], "subject_"):
        raise InputError(f"This atlas's {name} was taken from cine, which cannot show it. Use tagged MRI.")
    if name == "strain":
        return atlas["subject_strain"].rename(name).assign_attrs(affine=atlas["node_affine"].values)
    return atlas[f"subject_{name}"].rename(name) if name in MEASURES else None


def mean_image(atlas: xr.Dataset, frame: int | None) -> dict[str, tuple]:
    """The atlas's image at a position along ``frame``, or its reference image, to draw a result on."""
    image = atlas["reference_image"] if frame is None else atlas["image"].isel(frame=frame)
    return {"mean_image": (AXES, image.values), "affine": (("row", "column"), grid_of(atlas).affine)}


def _displacement(atlas: xr.Dataset) -> xr.DataArray:
    require(atlas, "displacement")
    steps = atlas["displacement"]
    if "included" in atlas and not atlas["included"].values.all():
        steps = steps.where(atlas["included"].compute())
    return steps


def _range(atlas: xr.Dataset) -> xr.DataArray:
    """The root mean square distance of each piece of tissue from its mean place."""
    if "mean_motion" not in atlas:
        raise InputError(
            "This atlas does not hold its speakers' own motion. Build it again to compare range."
        )
    motion = _displacement(atlas) + atlas["mean_motion"]
    return motion.var("frame").sum("component", skipna=False) ** 0.5


def _tissue(image: np.ndarray) -> np.ndarray:
    """Mark what is brighter than air. The root evens out tissue that is near the coil and far from it."""
    from skimage.filters import threshold_otsu

    root = np.sqrt(image.clip(0))
    return root > threshold_otsu(root[np.isfinite(root)])


def _on_nodes(values: xr.DataArray, atlas: xr.Dataset, region: np.ndarray | None) -> xr.DataArray:
    """Give a field its geometry. Only ``region`` is tested: elsewhere the images do not show the field."""
    nodes = Grid(tuple(atlas.sizes[dim] for dim in NODES[1:]), atlas["node_affine"].values)
    values = values.assign_attrs(affine=nodes.affine, units="mm")
    tested = xr.Variable(NODES[1:], np.ones(nodes.shape, bool))
    if region is not None and region.any():
        where = np.moveaxis(grid_of(atlas).to_index(nodes.points())[..., ::-1], -1, 0)
        share = ndimage.map_coordinates(region.astype(np.float32), where, order=1, mode="nearest")
        tested.values = share >= 0.5
    if values.sizes.get("component") == 3:  # a single slice shows no motion through it
        in_view = (nodes.affine[:3, :3] / nodes.spacing)[:, nodes.size > 1]
        tested = tested & xr.Variable("component", np.linalg.norm(in_view, axis=1) > _THROUGH)
    return values.assign_coords(tested=tested)
