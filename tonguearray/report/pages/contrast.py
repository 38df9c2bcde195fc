"""The page of a contrast between conditions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import nearest_voxels
from tonguearray.grid import AXES
from tonguearray.report.pages import contrast_curves as curves
from tonguearray.report.pages import contrast_maps
from tonguearray.report.pages.contrast_speakers import speaker_section
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.style import Scale, colour_at, signed_scale
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, clip, curve, viewer
from tonguearray.report.viewer.shapes import contour_series, shapes_scene
from tonguearray.report.viewer.slices import PAGE_BYTES, View, still
from tonguearray.schema import require
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.tidy import tables
from tonguearray.stats.variables import image_dims, is_ordered

_INK = "currentColor"  # that of the page's text
_MOST_VOXELS = 40_000_000  # of all the frames' maps together


def contrast_sections(result: xr.Dataset) -> Iterator[Section]:
    """Yield the finding in words, its figures, each speaker's part, its course over time, and its numbers."""
    require(result, "difference", "low", "high", "p_value", "level_mean")
    dims, places = set(result["difference"].dims) - {"pair"}, image_dims(result["difference"])
    finding = str(result.attrs.get("summary", f"p = {float(result['overall_p']):.2g}"))
    yield Section("Finding", finding=finding, personal=result.sizes.get("speaker") == 1 and places == AXES)
    if mapped := bool(places) and "peak_position" in result:
        note = (
            "At the frame of the largest difference, in slices through it. A ring marks its place. Red "
            "arrows or outlined patches are significant, with correction for all places and frames."
        )
        yield Section("Map of the difference", note, partial(contrast_maps.difference_map, result))
    tested = "interaction" if "simple_difference" in result else "difference"
    note, dots = "The mean of each condition.", f"Dots mark where the {tested} is significant."
    if curves.as_tongues(result):
        note += f" A speaker's bands are 95% intervals from their own tokens. {dots}"
    if curves.is_plain(result) and dims and not places:
        note += " Over all speakers, each mean has half of the difference's band, so two that part differ."
    yield Section("Conditions", note, partial(curves.condition_means, result))
    if "simple_difference" in result:
        note = "The difference at each level, with its 95% band. Whether these differ is tested below."
        yield Section("Interaction", note, partial(curves.interaction, result))
    note = (
        f"A band holds the whole true {tested} with 95% confidence, so what leaves out zero is significant."
    )
    if len(set(curves.curve_dims(result)) - set(places)) > 1:
        note = f"Colours show the {tested}, and much of that may be chance. {dots}"
    yield Section("Difference", note, partial(curves.difference, result))
    yield from speaker_section(result)
    if mapped and dims - {"frame", "step", "component"} == set(places):
        note = f"Colour marks where the {tested} is significant, drawn on the mean image. {SIDES}"
        yield Section("Every slice and frame", note, viewer=partial(_maps, result))
    elif dims == {"step", "point", "space"} and is_ordered(result, "point") and "speaker_mean" in result:
        note = f"Each condition's mean through the token. {dots}"
        yield Section("Over time", note, viewer=partial(_tongues, result))
    note = f"The {'significant ' if places else ''}places, with the smallest p first."
    yield Section("Differences", note, table=partial(_differences, result))


def _differences(result: xr.Dataset) -> pd.DataFrame:
    table = tables(result)["differences"].sort_values("p_value", kind="stable").dropna(axis=1, how="all")
    return table.rename(columns={"p_value": "p", "low": "95% band from", "high": "to", "time": "time (s)"})


def _tongues(result: xr.Dataset) -> Json:
    """Describe the conditions' mean contours at each step: for all speakers, and then for each."""
    result, steps = result.isel(space=[0, 1]).compute(), result["step"].values
    p_value = np.fmin.reduce(
        result["p_value"].values.reshape(-1, *result["level_mean"].shape[1:]), axis=(0, 3)
    )
    shares = [f"{step:.0%}" for step in steps]
    timeline = xr.Dataset(
        coords={"frame": np.arange(len(steps)), "share": ("frame", shares)}, attrs={"unit": "step"}
    )
    peak = {"peak": [min(result.attrs["peak"]["step"], len(steps) - 1)]}
    everyone = _levels(result["level_mean"], None, [("significant", _INK, p_value <= ALPHA)])
    counts = curve("significant points", {"": (p_value <= ALPHA).sum(axis=1)})
    clips = [clip("all speakers", timeline, everyone, marks=peak, curves=[counts])]
    count = result.sizes["speaker"]
    for number in evenly(count, MOST_CLIPS) if count > 1 else ():
        own = result.isel(speaker=number)
        scene = _levels(own["speaker_mean"], own["palate"].values if "palate" in own else None, [])
        clips.append(clip(own["speaker"].item(), timeline, scene, marks=peak))
    return viewer(clips[1:], of=count * (count > 1)) | {"clips": clips}  # the first is no one speaker's


def _levels(means: xr.DataArray, palate: np.ndarray | None, dots: list) -> Json:
    series = [
        contour_series(str(level), mean, colour=colour_at(n), dots=[] if n else dots)
        for n, (level, mean) in enumerate(zip(means["level"].values, means.values, strict=True))
    ]
    return shapes_scene(series, means.values, palate)


def _maps(result: xr.Dataset) -> Json:
    pairs = [result.isel(pair=n) for n in range(result.sizes["pair"])] if "pair" in result.dims else [result]
    return viewer([_map(pair, result, len(pairs[:MOST_CLIPS])) for pair in pairs[:MOST_CLIPS]], "Pair")


def _map(pair: xr.Dataset, result: xr.Dataset, among: int) -> Json:
    """Describe one difference as colours, and as arrows if it is a field, on the mean image."""
    (image, grid), nodes = contrast_maps.backdrop(result), contrast_maps.places_grid(result)
    view, room = View(grid, result["peak_position"].values), PAGE_BYTES // 3 // among
    time = next((dim for dim in ("frame", "step") if dim in pair["difference"].dims), None)
    course = pair[["difference", "p_value"]].reset_coords(drop=True)
    if time != "frame":
        course = course.drop_vars(time).rename({time: "frame"}) if time else course.expand_dims("frame")
        course = course.assign_coords(frame=np.arange(course.sizes["frame"]))
    peak = course["frame"].values[min(result.attrs["peak"].get(time, 0), course.sizes["frame"] - 1)]
    some = course["frame"].values[evenly(course.sizes["frame"], _MOST_VOXELS // among // image.size)]
    course = course.sel(frame=np.union1d(some, peak)).transpose("frame", ...).compute()
    difference, significant = course["difference"], course["p_value"] <= ALPHA
    layers = [view.hold(still({"image": xr.DataArray(image, dims=AXES)}), room // 2)["image"]]
    if field := "component" in difference.dims:
        arrows = difference.where(course["p_value"].notnull().any("component"))
        layers.append(view.vectors(arrows, nodes.affine, room, role="arrows", name="difference"))
        difference, significant = (difference**2).sum("component") ** 0.5, significant.any("component")
    units = result["difference"].attrs.get("units")
    name, most = f"significant difference{f' ({units})' if units else ''}", float(abs(difference).max()) or 1
    scale = Scale(name, "autumn", {0: "0", most: f"{most:.2g}"}) if field else signed_scale(name, most)
    values = nearest_voxels(difference.where(significant).values.astype(np.float32), nodes, grid.points())
    maps = xr.Dataset({"map": (("frame", *AXES), values)}, {"frame": course["frame"].values})
    held = view.hold(maps, room, scales={"map": scale})
    counts = curve("significant places", {"": significant.values.reshape(len(values), -1).sum(axis=1)})
    if time == "frame" and "time" in pair.coords:
        maps.coords["time"] = "frame", pair["time"].sel(frame=maps["frame"]).values
    if time == "step":
        maps.attrs["unit"] = "step"
    title = pair["pair"].item() if "pair" in pair.coords else " − ".join(pair["level"].values[::-1])
    scene = view.scene({"": [*layers, held["map"]]})
    return clip(title, maps, scene, marks={"peak": [peak]}, curves=[counts])
