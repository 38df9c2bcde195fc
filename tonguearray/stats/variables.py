"""Choosing what to compare in a dataset, and what its dimensions mean."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.grid import AXES
from tonguearray.names import choose, listed
from tonguearray.schema.atlas import NODES
from tonguearray.schema.cine import DOUBTS
from tonguearray.schema.gestures import LANDMARKS
from tonguearray.stats import atlas_motion

Names = str | Sequence[str] | None
PLACED = ("highest_x", "highest_y", "root_advancement")  # the measures that move with the probe
_MAIN = ("contour", "position", "image", "displacement", "score")
_UNORDERED = ("space", "component", "principal", "muscle", "mode", "harmonic", "measure")


def as_list(names: Names) -> list[str]:
    """One name, several or none, as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def is_ordered(array: xr.DataArray | xr.Dataset, dim: str) -> bool:
    """Whether neighbours along a dimension are near each other, as points and moments are."""
    if dim in _UNORDERED or (dim == "along" and "component" in array.dims):
        return False
    return array[dim].dtype.kind in "iufmM"


def image_dims(array: xr.DataArray) -> tuple[str, ...]:
    """The dimensions (z, y, x) of an image or of a field's nodes, if the array has them."""
    return next((dims for dims in (AXES, NODES[1:]) if set(dims) <= set(array.dims)), ())


def affine_name(array: xr.DataArray) -> str:
    """The name of the variable that places an image or a field in space."""
    return "affine" if image_dims(array) == AXES else "node_affine"


def chosen_values(
    data: xr.Dataset, variable: Names, columns: set[str], rows: set, predicted: bool, notes: list[str]
) -> xr.DataArray:
    """The named variable or the usual one. Several are joined along a new dimension, ``measure``."""
    of_atlas = data.attrs.get("kind") in atlas_motion.ATLASES and len(as_list(variable)) < 2
    variable = variable or ("reference_displacement" if data.attrs.get("kind") == "reference" else None)
    if of_atlas and (values := atlas_motion.quantity(data, *as_list(variable))) is not None:
        return values
    numbers = [str(name) for name, each in data.variables.items() if each.dtype.kind in "biuf"]
    numbers = [name for name in numbers if rows & set(data[name].dims) and name not in {*columns, *data.dims}]
    offered = ["position", "range", "timing"] * of_atlas + numbers
    names = [choose(name, offered, "variable") for name in as_list(variable)] or _usual(data, numbers, rows)
    if len({data[name].dims for name in names}) > 1:
        raise InputError(f"{listed(names)} have different dimensions. Compare them one at a time.")
    arrays = [data[name] - data["start"] if _is_clock_time(data, name) else data[name] for name in names]
    if "predicted_share" in data and (data["predicted_share"] > 0).any():
        notes.append("Some of these measures rest on predicted points, which shrink differences.")
    if len(names) > 1:
        units = [data[name].attrs.get("units", "") for name in names]
        values = xr.concat(arrays, "measure", coords="minimal", compat="override").rename("measures")
        return values.drop_attrs(deep=False).assign_coords(measure=names, units=("measure", units))
    values = arrays[0].rename(names[0]).assign_attrs(data[names[0]].attrs)
    if names[0] == "contour" and not predicted:
        return _measured_only(values, data, notes)
    return _placed(values, data)


def _measured_only(contour: xr.DataArray, data: xr.Dataset, notes: list[str]) -> xr.DataArray:
    if "filled" in data and (data["filled"] > 0).any():
        notes.append(
            "Predicted points are left out, as they shrink differences. To use them, ask for predicted."
        )
        return contour.where(data["filled"] == 0)
    if "sd" in data and "filled" not in data:
        notes.append("These contours were predicted by a model, which shrinks differences.")
    return contour


def _is_clock_time(data: xr.Dataset, name: str) -> bool:
    """A gesture's landmarks are on the recording's clock, and are compared from the token's start."""
    return data.attrs.get("kind") == "gestures" and name in LANDMARKS


def _usual(data: xr.Dataset, numbers: list[str], rows: set) -> list[str]:
    """The data's main variable, or else all of its measures that have the fewest dimensions."""
    if main := [name for name in _MAIN if name in numbers]:
        return main[:1]
    measures = [
        name
        for name in numbers
        if name in data.data_vars
        and data[name].dtype.kind == "f"
        and rows & set(data.dims) <= set(data[name].dims)
        and not (
            name.endswith(("_sd", "_aligned"))
            or name in ("predicted_share", *DOUBTS)
            or _is_clock_time(data, name)
        )
    ]
    if not measures:
        raise InputError(f"Name the variable to compare. The data has: {listed(numbers, 20)}.")
    plainest = min((data[name].dims for name in measures), key=len)
    return [name for name in measures if data[name].dims == plainest]


def _placed(values: xr.DataArray, data: xr.Dataset) -> xr.DataArray:
    """Give an image or a field its ``affine``. Subjects' images can be compared only on one grid."""
    if not image_dims(values) or affine_name(values) not in data:
        return values
    affines = data[affine_name(values)].transpose(..., "row", "column").values.reshape(-1, 4, 4)
    affines = affines[np.isfinite(affines).all(axis=(1, 2))]
    if not np.allclose(affines, affines[0], atol=1e-3):
        raise InputError(f"The subjects' images lie on different grids. {_to_a_template(data)}")
    return values.assign_attrs(affine=affines[0])


def check_template(values: xr.DataArray, data: xr.Dataset) -> None:
    """Refuse several speakers' images as they were scanned, in which a voxel is another place in each head.

    Whatever was brought onto a template says so, or has the template's ``affine`` among its attributes.
    """
    own = data[values.name].attrs if values.name in data else {}
    scanned = values.name in ("image", "mask") or data.attrs.get("kind") in ("cine", "tagged", "tokens")
    placed = "template" in data.attrs or "affine" in own or data.attrs.get("kind") in atlas_motion.ATLASES
    if image_dims(values) and scanned and not placed:
        raise InputError(
            "These are images of different heads, so the same voxel is another place in each, even on equal "
            f"grids. {_to_a_template(data)} If another program has put them on a template, turn align off."
        )


def _to_a_template(data: xr.Dataset) -> str:
    if "tagged" in (data.attrs.get("kind"), data.attrs.get("source_kind")):
        return "Add the tracked tags to an atlas with `atlas strain`, and compare its strain."
    return (
        "Bring them onto a template first: take tokens with --atlas, or of ta.atlas.transport(atlas, cine)."
    )


def across_sessions(values: xr.DataArray, data: xr.Dataset, notes: list[str]) -> xr.DataArray:
    """Keep the measures of contours that can be compared between sessions, where the probe lay otherwise."""
    names = [*values["measure"].values] if "measure" in values.dims else [values.name]
    placed = [name for name in names if name in PLACED]
    if not placed:
        return values
    if all(f"{name}_aligned" in data for name in placed):
        notes.append(f"The sessions were aligned by their palates before measuring {listed(placed)}.")
        aligned = [data[f"{name}_aligned" if name in placed else name].variable for name in names]
        found = xr.Variable.concat(aligned, "measure") if "measure" in values.dims else aligned[0]
        return values.copy(data=found.transpose(*values.dims).data)
    why = "on where the probe lay, and the sessions were not measured with a palate each to align them by"
    if len(placed) == len(names):
        raise InputError(
            f"{listed(placed)} depend{'s' if len(placed) == 1 else ''} {why}. Import and measure them "
            "together with their palates, or compare a measure of shape, such as mci. If the probe did not "
            "move, turn align off."
        )
    notes.append(f"Only shape is compared. {listed(placed)} are left out, as they depend {why}.")
    return values.drop_sel(measure=placed)
