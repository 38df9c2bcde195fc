"""A contrast's arrays as a labelled dataset, with the place of its peak."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.grid import apply_affine
from tonguearray.stats import atlas_motion
from tonguearray.stats.observations import Observations
from tonguearray.stats.places import largest, vector_dims
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.stages import Stages
from tonguearray.stats.variables import affine_name, image_dims

_LEADING = {
    "level_mean": ("level",),
    "speaker_mean": ("speaker", "level"),
    "speaker_difference": ("speaker", "pair"),
    "simple": ("simple_pair", "interaction_level"),
}
_UNITLESS = ("p_value", "speakers", "agreeing", "t", "df")


def labelled(arrays: dict[str, Any], places: xr.DataArray, stages: Stages) -> xr.Dataset:
    """Label the engine's arrays. A pair of levels that is the only one gets no dimension."""
    design, names = stages.design, stages.design.tokens.speakers
    if not design.of_speakers:
        names = [" and ".join(design.tokens.take(design.unit == n).speakers) for n in np.unique(design.unit)]
    labels = {dim: each for dim, each in stages.labels.items() if len(each) > 1} | {"speaker": names}
    units = {"units": places.attrs["units"]} if "units" in places.attrs else {}
    found: dict[str, Any] = {"overall_p": float(np.nanmin(arrays["p_value"])), "smallest_p": 0.0}
    for name, values in arrays.items():
        leading = _LEADING.get("simple" if name.startswith("simple_") else name, ["pair"])
        sizes = {dim: len(labels[dim]) for dim in leading if dim in labels} | dict(places.sizes)
        attrs = {} if name.removeprefix("simple_") in _UNITLESS else units
        found[name] = tuple(sizes), values.reshape(tuple(sizes.values())), attrs
    own = {name: each.compute() for name, each in places.coords.variables.items() if each.dims}
    return xr.Dataset(found, own | labels).drop_vars("tested", errors="ignore")


def peak_of(result: xr.Dataset) -> dict[str, int]:
    """Find the largest of the significant differences, or else the one that comes nearest to being so.

    A point is judged by its whole movement, or by the significant parts of that, and the largest is the peak.
    """
    difference, p_value, dims = result["difference"].values, result["p_value"].values, result["p_value"].dims
    whole = partial(np.sum, axis=tuple(map(dims.index, vector_dims(result))), keepdims=True)
    if (significant := p_value <= ALPHA).any() and "measure" not in dims:
        size = np.where(significant, difference * difference, 0)
        merit = whole(size)
    else:
        width = np.nan_to_num(result["high"].values - result["low"].values)
        size = np.where(width > 0, np.abs(difference), 0)
        merit = whole(size * size) / whole(size * width).clip(1e-30)
        merit *= (whole(significant) > 0) | ~significant.any()
        size = np.where(np.isnan(p_value), 0, size + 1e-30)
    return largest(size * (merit == merit.max()), dims)


def peak_place(result: xr.Dataset, peak: dict[str, int], seen: Observations) -> dict[str, Any]:
    """Where and when the peak is, with the geometry and the image that a map of it needs."""
    places = seen.places
    found: dict[str, Any] = {}
    if "frame" in peak and result["frame"].dtype.kind in "iu":
        found["peak_frame"] = result["frame"].values[peak["frame"]]
    if image_dims(places) and "affine" in places.attrs and places.sizes.get("component", 3) == 3:
        affine = np.asarray(places.attrs["affine"], float).reshape(4, 4)
        voxel = [result[dim].values[peak[dim]] for dim in reversed(image_dims(places))]
        found |= {
            affine_name(places): (("row", "column"), affine),
            "peak_position": ("component", apply_affine(affine, voxel)),
        }
        if seen.data.attrs.get("kind") in atlas_motion.ATLASES and affine_name(places) != "affine":
            found |= atlas_motion.mean_image(seen.data, peak.get("frame"))
    return found
