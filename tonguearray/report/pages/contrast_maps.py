"""Figures of a contrast between images or fields, drawn on the mean image."""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tonguearray.cine.planes import Plane, nearest_voxels, planes_of, window
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.report.slices import colour, colour_key, ring, show
from tonguearray.report.style import panels, plain, signed_scale
from tonguearray.schema import validate
from tonguearray.stats.places import place_name, vector_dims
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.variables import affine_name, image_dims

_ARROWS = 26  # at most, across a slice
_LONGEST = 0.07  # of a slice's width
_SIGNIFICANT, _OTHER = "#FF3B30", "#FFD21F"


def difference_map(result: xr.Dataset) -> Figure:
    """Draw a contrast of an atlas or of images on their mean: as arrows, or as colours.

    Parameters
    ----------
    result
        A result of `contrast`. The slices go through its peak, at the peak's frame.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> dims, noise = ("subject", "z", "y", "x"), np.random.default_rng(0).random((8, 16, 16, 1))
    >>> images = xr.DataArray(noise, {"age": ("subject", range(8))}, dims, attrs={"affine": np.eye(4)})
    >>> figure = ta.report.difference_map(ta.stats.contrast(images, by="age"))
    """
    result = validate(result, "contrast")
    if "peak_position" not in result or not image_dims(result["difference"]):
        raise InputError("Only a contrast of an atlas or of images has a map. Use ta.report.difference.")
    planes = planes_of(backdrop(result)[1], result["peak_position"].values)
    figure, found = panels(len(planes), height=5.5 if len(planes) == 1 else 3.8)
    for axes, plane in zip(found, planes, strict=True):
        draw_map(axes, result, plane)
    return figure


def level_images(result: xr.Dataset) -> Figure:
    """Each condition's mean image, in the first slice through the peak."""
    plane = planes_of(places_grid(result), result["peak_position"].values)[0]
    cuts = plane.cut(result["level_mean"].values)
    figure, found = panels(result["level"].values, height=4)
    for axes, cut in zip(found, cuts, strict=True):
        show(axes, plane, {"image": cut}, window(cuts))
    return figure


def draw_map(axes: Axes, result: xr.Dataset, plane: Plane) -> None:
    """Draw one slice of the mean image, with the difference at the peak's frame on it."""
    image = backdrop(result)[0]
    show(axes, plane, {"image": plane.cut(image)}, window([image]))
    kept = (*vector_dims(result), *image_dims(result["difference"]))
    peak = {dim: n for dim, n in result.attrs["peak"].items() if dim not in kept and dim in result.dims}
    one = result[["difference", "p_value"]].isel(peak)
    points = plane.grid.points()[0]
    values, p_value = (nearest_voxels(each.values, places_grid(result), points) for each in one.values())
    units = plain(result["difference"].attrs.get("units", ""))
    if vector_dims(result):
        _arrows(axes, plane, values, np.fmin.reduce(p_value, axis=0), units)
    else:
        most = float(abs(one["difference"].where(one["p_value"].notnull())).fillna(0).max()) or 1
        scale = replace(signed_scale(f"difference {units}".strip(), most), clear=(-most / 5, most / 5))
        colour(axes, np.where(np.isnan(p_value), np.nan, values), scale)
        if axes is axes.figure.axes[-1]:  # all planes have one scale
            colour_key(axes.figure, axes, scale)
        if 0 < (significant := p_value <= ALPHA).mean() < 1:
            axes.contour(significant, [0.5], colors=_OTHER, linewidths=1)
    ring(axes, plane, result["peak_position"].values)
    names = [place_name(result, dim, [n]) for dim, n in peak.items()]
    axes.set_title(plain(", ".join([plane.name, *names]), 60), size=10)


def places_grid(result: xr.Dataset) -> Grid:
    """The grid of the result's own places, which may be a selection."""
    labels = {
        axis: result[dim].values for axis, dim in zip(AXES, image_dims(result["difference"]), strict=True)
    }
    return grid_of(xr.Dataset({"affine": result[affine_name(result["difference"])].variable}, labels))


def backdrop(result: xr.Dataset) -> tuple[np.ndarray, Grid]:
    """The image to draw a result on, and its grid: an atlas's own, or else the conditions' mean."""
    if "mean_image" in result:
        return result["mean_image"].values, Grid(result["mean_image"].shape, result["affine"].values)
    others = set(result["level_mean"].dims) - {"level", *image_dims(result["difference"])}
    means = result["level_mean"].isel({dim: result.attrs["peak"][dim] for dim in others})
    return np.nan_to_num(means.values).mean(axis=0), places_grid(result)


def _arrows(axes: Axes, plane: Plane, steps: np.ndarray, p_value: np.ndarray, units: str) -> None:
    rows, columns = np.nonzero(np.isfinite(p_value))
    every = -(-max(p_value.shape) // _ARROWS)
    rows, columns = (each[(rows % every == 0) & (columns % every == 0)] for each in (rows, columns))
    directions = plane.grid.affine[:3, :2] / plane.grid.spacing[:2]
    across, down = directions.T @ steps[:, rows, columns]
    if not (longest := np.nanmax(np.hypot(across, down), initial=0)):
        return
    colours = np.where(p_value[rows, columns] <= ALPHA, _SIGNIFICANT, _OTHER)
    arrows = axes.quiver(columns, rows, across, -down, color=colours, scale=longest / _LONGEST, width=0.005)
    key = float(f"{longest:.1g}")
    axes.quiverkey(arrows, 0.88, 0.04, key, f"{key:g} {units}", color=_OTHER, labelcolor=_OTHER, labelpos="W")
