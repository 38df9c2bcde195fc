"""The pages of each frame's measures, and of each token's gesture."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.annotations.playback import own_traces, side_view
from tonguearray.cine.movies import evenly
from tonguearray.measures.tables import frame_measures, summary
from tonguearray.report import measure_figures
from tonguearray.report.pages.section import Section, some_subjects
from tonguearray.report.pages.tokens import as_frames, filled_columns, token_table
from tonguearray.report.pages.traces import PAGE_VALUES, first_recordings
from tonguearray.report.style import Scale, signed_scale
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, clip, curve, kymograph, viewer
from tonguearray.report.viewer.shapes import sensor_series, shapes_scene
from tonguearray.schema.gestures import GESTURE

_PHASES = {"closing": ("onset", "target"), "plateau": ("target", "release"), "release": ("release", "offset")}


def measure_sections(measures: xr.Dataset) -> Iterator[Section]:
    """Yield every measure over time, figures of the first recording, and a summary."""
    note = "Choose a curve, and play or drag along the timeline."
    note += " A band is ± 1 SD." * any(str(name).endswith("_sd") for name in measures)
    note += some_subjects(MOST_CLIPS, measures.sizes["subject"])
    basis = f"Measures of {measures.attrs['rests_on']}." if "rests_on" in measures.attrs else ""
    yield Section("Recordings", note, viewer=partial(_recordings, measures), finding=basis)
    if "roof" in measures and "floor" in measures:
        note = "Check that each zone lies where you expect it. To move one, measure again with --marks."
        yield Section("Where the airway is measured", note, partial(measure_figures.tract_zones, measures))
    if "curvature" in measures:
        note = "In the first recording. Red is where the tongue bulges, and blue where it is hollow."
        yield Section("Curvature over time", note, partial(measure_figures.kymograph, measures))
    elif "airway" in measures:
        note = "The distance across the airway in the first recording, from the lips (top) to the larynx. "
        note += "Dark is a constriction. Grey was not measured, as a wall is missing from the mask."
        yield Section("The airway over time", note, partial(measure_figures.kymograph, measures))
    if frame_measures(measures) or "position" in measures:
        note = "The main measures in the first recording."
        yield Section("Measures over time", note, partial(measure_figures.measures_over_time, measures))
    yield Section("Summary", table=partial(summary, measures))


def gesture_sections(gestures: xr.Dataset) -> Iterator[Section]:
    """Yield each gesture with its phases, all of them together, and their numbers."""
    gestures = gestures.compute()
    table = token_table(gestures)
    finding = f"{table['found'].sum():,} of the {len(table):,} tokens have a clear gesture."
    shown = "movement" in gestures and "speed" in gestures
    playable = partial(_gestures, gestures) if shown and table["found"].any() else None
    note = "Each gesture is shown from its onset to its offset."
    yield Section("Gestures", note, viewer=playable, finding=finding)
    if shown:
        note = "Each line is a token from onset to offset, with its landmarks."
        yield Section("Landmarks", note, partial(measure_figures.gesture_landmarks, gestures))
    yield Section("Summary", table=partial(summary, gestures))
    names = {name: title(gestures[name]) for name in GESTURE if name in gestures}
    yield Section("List", table=partial(filled_columns, table.rename(columns=names)))


def title(measure: xr.DataArray, name: object = None) -> str:
    """Return a measure's name in words, with its units."""
    words, units = str(name or measure.name).replace("_", " "), measure.attrs.get("units")
    return f"{words} ({units})" if units else words


def _recordings(measures: xr.Dataset) -> Json:
    subjects = evenly(measures.sizes["subject"], MOST_CLIPS)
    return viewer([measure_clip(own_traces(measures, subject), len(subjects)) for subject in subjects])


def measure_clip(own: xr.Dataset, among: int) -> Json:
    """Describe one subject's measures, which share the page with ``among - 1`` others."""
    width = sum(each.size for each in own.values() if "frame" in each.dims) // own.sizes["frame"]
    own, note = first_recordings(own, PAGE_VALUES // among // (4 + width))
    curves, scene = list(_kymographs(own)), None
    for name, measure in frame_measures(own.expand_dims("subject")).items():
        values = measure.values.ravel()
        band = [values + side * own[f"{name}_sd"].values for side in (-1, 1)] if f"{name}_sd" in own else []
        curves.append(curve(title(measure, name), {"": values}, band=band))
    if "position" in own:
        points, palate = side_view(own["position"]), side_view(own["palate"]) if "palate" in own else None
        scene = shapes_scene([sensor_series(own["point"].values, points)], points, palate)
    return clip(own["subject"].item(), own, scene, among=among, notes=[note], curves=curves)


def _kymographs(own: xr.Dataset) -> Iterator[Json]:
    for name, ends in (("airway", ("lips", "larynx")), ("curvature", ("tip", "root"))):
        if name in own and np.isfinite(values := own[name].transpose("frame", ...).values).any():
            most = float(f"{np.nanpercentile(np.abs(values), 98) or 1:.2g}")
            rising = Scale(title(own[name]), "magma", {0: "0", most: f"{most:g}"})
            yield kymograph(values, rising if name == "airway" else signed_scale(rising.name, most), ends)


def _gestures(gestures: xr.Dataset) -> Json:
    present = np.flatnonzero(gestures["found"].values.any(axis=1))
    subjects = present[evenly(len(present), MOST_CLIPS)]
    return viewer(
        [_gesture_clip(gestures.isel(subject=n), len(subjects)) for n in subjects], recordings="Token"
    )


def _gesture_clip(own: xr.Dataset, among: int) -> Json:
    own = own.isel(
        token=np.flatnonzero(own["found"].values)[: PAGE_VALUES // among // 6 // own.sizes["step"]]
    )
    own = own.assign_coords(time=own["onset"] + (own["offset"] - own["onset"]) * own["step"])
    frames = as_frames(own[["movement", "speed"]])
    names = frames["recording"].values[:: own.sizes["step"]]
    columns = {
        "recording": np.tile(names, len(_PHASES)),
        "tier": np.repeat("phase", len(_PHASES) * len(names)),
        "label": np.repeat(list(_PHASES), len(names)),
        "start": np.concatenate([own[start].values for start, _ in _PHASES.values()]),
        "end": np.concatenate([own[end].values for _, end in _PHASES.values()]),
    }
    frames = frames.assign({f"interval_{name}": ("interval", values) for name, values in columns.items()})
    curves = [curve(title(own[name]), {"": frames[name].values}) for name in ("movement", "speed")]
    return clip(own["subject"].item(), frames, None, among=among, curves=curves) | {"unit": "step"}
