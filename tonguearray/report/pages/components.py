"""The page of components: each one played on the template, which of them repeat, and their scores."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.atlas.articulation.fitting import solid_level
from tonguearray.cine.planes import window
from tonguearray.grid import grid_of
from tonguearray.names import listed
from tonguearray.report.pages.measures import measure_clip
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.viewer.clips import Json, clip, curve, each_subject, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, movie_scene
from tonguearray.schema.components import REPEATS

_SWING = 2.5 * np.sin(np.linspace(0, 2 * np.pi, 24, endpoint=False, dtype=np.float32))  # scores


def component_sections(data: xr.Dataset) -> Iterator[Section]:
    """Yield a movie of each component, a table of their sizes and reliabilities, and each frame's scores."""
    numbers, shares, reliability = (
        data[name].values for name in ("component", "explained_variance", "reliability")
    )
    repeating = ", ".join(map(str, numbers[reliability >= REPEATS])) or "none"
    finding = f"Components that repeat between even and odd frames (r of {REPEATS} or more): {repeating}."
    if lost := data.attrs.get("not_placed"):
        finding += f"\nLeft out, as they could not be placed on the template: {listed(list(lost))}."
    note = f"Each movie swings the template through 2.5 SD either way. The sign is arbitrary. {SIDES}"
    alone = data.sizes["subject"] == 1  # so the template may well be that person's own image
    yield Section("Components", note, viewer=partial(_swings, data), finding=finding, personal=alone)
    table = {"component": numbers, "share of the variance (%)": 100 * shares, "reliability (r)": reliability}
    note = "Neighbouring frames are alike, so a high r does not show that other speakers would agree."
    yield Section("Size and reliability", note, table=partial(pd.DataFrame, table))
    note = "How far each frame lies from its speaker's mean. Choose a component under Curve."
    scores = data.drop_dims(["z", "y", "x"])
    yield Section("Scores", note, viewer=partial(each_subject, scores, measure_clip))


def _swings(data: xr.Dataset) -> Json:
    model, clips = data[["pattern", "reference_image", "affine"]].compute(), []
    template, room = model["reference_image"], PAGE_BYTES // 2 // model.sizes["component"]
    scores = xr.DataArray(_SWING, {"frame": np.arange(len(_SWING))})
    steps, line = xr.Dataset(coords=scores.coords, attrs={"unit": "step"}), curve("score (SD)", {"": _SWING})
    level, limits = solid_level(template.values, grid_of(model)), window([template.values])
    for pattern in model["pattern"]:
        movie = xr.Dataset({"image": scores * (pattern * level) + template, "affine": model["affine"]})
        scene = movie_scene(movie, room, limits=limits)
        clips.append(clip(f"component {pattern['component'].item()}", steps, scene, curves=[line]))
    return viewer(clips, "Component")
