"""The page of components: each one played on the template, and which of them repeat."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.articulation.fitting import solid_level
from tonguearray.cine.planes import centre_of, window
from tonguearray.grid import grid_of
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.viewer.clips import Json, clip, curve, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View
from tonguearray.schema.components import REPEATS

_SWING = 2.5 * np.sin(np.linspace(0, 2 * np.pi, 24, endpoint=False, dtype=np.float32))  # scores


def component_sections(data: xr.Dataset) -> Iterator[Section]:
    """Yield a movie of each component, and a table of their sizes and reliabilities."""
    table = data[["explained_variance", "reliability"]].to_dataframe().round(3).reset_index()
    repeating = ", ".join(map(str, table.component[table.reliability >= REPEATS])) or "none"
    finding = f"Components that repeat between even and odd frames (r of {REPEATS} or more): {repeating}."
    note = f"Each movie swings the template through 2.5 SD either way. {SIDES}"
    yield Section("Components", note, viewer=partial(_swings, data), finding=finding)
    yield Section("Size and reliability", table=lambda: table.rename(columns=lambda n: n.replace("_", " ")))


def _swings(data: xr.Dataset) -> Json:
    model, clips = data[["pattern", "reference_image", "affine"]].compute(), []
    scores = xr.DataArray(_SWING, {"frame": np.arange(len(_SWING))})
    limits, room = window([model["reference_image"].values]), PAGE_BYTES // model.sizes["component"]
    level = solid_level(model["reference_image"].values, grid_of(model))
    for number, pattern in zip(
        model["component"].values, model["pattern"].drop_vars("component"), strict=True
    ):
        movie = xr.Dataset(
            {"image": scores * (pattern * level) + model["reference_image"], "affine": model["affine"]}
        )
        view = View(grid_of(movie), centre_of(movie))
        held = view.hold(movie, room, limits=limits)
        scene, line = view.scene({"": [held.layers["image"]]}), curve("score (SD)", {"score": _SWING})
        clips.append(clip(number, movie, scene, notes=[held.note], curves=[line]))
    return viewer(clips, "Component")
