"""The page of contours, predictions or EMA."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.annotations.playback import own_traces, side_view
from tonguearray.cine.movies import evenly
from tonguearray.report import trace_figures
from tonguearray.report.pages.section import Section, some_subjects
from tonguearray.report.style import COLOURS, RED, some_of
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, clip, curve, viewer
from tonguearray.report.viewer.shapes import contour_series, sensor_series, shapes_scene

PAGE_VALUES = 4_000_000  # numbers that a page's traces may hold, at about two bytes each


def trace_sections(dataset: xr.Dataset) -> Iterator[Section]:
    """Yield each recording over time, and each subject's traces and gaps."""
    count, samples = dataset.sizes["subject"], trace_figures.sample(dataset)
    note = f"From the side, facing right. Gaps are left open.{some_subjects(MOST_CLIPS, count)}"
    yield Section("Recordings", note, viewer=partial(_recordings, dataset))
    note = (
        f"A sample of frames from all of each subject's recordings.{some_of(len(samples), count, 'subjects')}"
    )
    if dataset.sizes["space"] > 1:
        yield Section("Traces", note, partial(trace_figures.traces, samples))
    if "sd" in dataset:
        yield Section("Predictions", figure=partial(trace_figures.predictions, samples))
    if "position" in dataset:
        note = "The sensors in each subject's first recording."
        yield Section("Tracks", note, partial(trace_figures.tracks, dataset))
    table = trace_figures.trace_table(samples)
    yield Section(
        "Gaps",
        "Counted in up to 2,000 frames from across each subject's recordings.",
        partial(trace_figures.gaps, samples) if table["missing points (%)"].any() else None,
        table.copy,
    )


def _recordings(dataset: xr.Dataset) -> Json:
    subjects = evenly(dataset.sizes["subject"], MOST_CLIPS)
    return viewer([trace_clip(own_traces(dataset, subject), len(subjects)) for subject in subjects])


def trace_clip(own: xr.Dataset, among: int) -> Json:
    """Describe one subject's contours or sensors, which share the page with ``among - 1`` others."""
    own = own.isel(point=evenly(own.sizes["point"], trace_figures.MOST_POINTS))
    own, note = first_recordings(
        own, PAGE_VALUES // among // (4 + 2 * own.sizes["point"] * (1 + ("sd" in own)))
    )
    if own.sizes["space"] == 1:
        tracks = dict(zip(own["point"].values, own["position"].values[..., 0].T, strict=True))
        curves = [curve(trace_figures.track_name(own), tracks)]
        return clip(own["subject"].item(), own, None, among=among, notes=[note], curves=curves)
    if "contour" in own:
        points, sd = side_view(own["contour"]), side_view(own["sd"]) if "sd" in own else None
        dots = [("points given", RED, trace_figures.given_points(own))]
        if "surprise" in own:
            dots.append(("mistracked", COLOURS[3], own["surprise"].values > 1))
        series = contour_series("contour" if sd is None else "prediction", points, sd=sd, dots=dots)
        curves = [curve("highest point (mm)", {"": np.fmax.reduce(points[..., 1], axis=1)})]
    else:
        points, curves = side_view(own["position"]), []
        series = sensor_series(own["point"].values, points)
    drawn = [series]
    if "marker_position" in own:
        markers = side_view(own["marker_position"])
        drawn.append(sensor_series(own["marker"].values, markers))
        points = np.concatenate([points, markers], axis=1)
    scene = shapes_scene(drawn, points, side_view(own["palate"]) if "palate" in own else None)
    suspect = own["frame"].values[(own["surprise"].values > 1).any(axis=1)] if "surprise" in own else ()
    marks = "mistracked", suspect
    return clip(own["subject"].item(), own, scene, among=among, notes=[note], marks=marks, curves=curves)


def first_recordings(own: xr.Dataset, most: int) -> tuple[xr.Dataset, str]:
    """Return at most ``most`` frames, in whole recordings if possible, and a note on how to see the rest."""
    if (total := own.sizes["frame"]) <= most:
        return own, ""
    names = own["recording"][: most + 1].values if "recording" in own.coords else np.zeros(1)
    stop = int(np.flatnonzero(names[1:] != names[:-1]).max(initial=-1)) + 1 or most
    return own.isel(frame=slice(stop)), (
        f"The page holds the first {stop:,} of this speaker's {total:,} frames. To see others, make the "
        "report again with --subjects NAME, and with --recordings NAME or --frames FIRST-LAST."
    )
