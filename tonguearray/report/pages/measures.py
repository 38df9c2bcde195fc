"""The page of each frame's measures, and figures of them over time and along the vocal tract."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tonguearray.annotations.playback import UNTIMED_RATE, Playable, opening, own_traces, side_view
from tonguearray.measures.tables import frame_measures, summary
from tonguearray.names import choose
from tonguearray.report.pages.section import BORROWED, Section, confidence_of
from tonguearray.report.pages.traces import PAGE_VALUES, first_recordings
from tonguearray.report.style import (
    COLOURS,
    GREY,
    IN_MM,
    MOST_PANELS,
    RED,
    WIDTH,
    Scale,
    banded,
    from_the_side,
    left_out,
    legend,
    panels,
    plain,
    signed_scale,
)
from tonguearray.report.viewer.clips import Json, clip, colour_strip, curve, each_subject
from tonguearray.report.viewer.shapes import sensor_series, shapes_scene
from tonguearray.schema import require, validate
from tonguearray.schema.gestures import LANDMARKS
from tonguearray.store.direct import direct

_MOST, _MOST_LABELS = 16, 60  # panels, and labels along one
_LETTERS = 11  # of those labels, to each inch of the figure's width


def measure_sections(measures: xr.Dataset) -> Iterator[Section]:
    """Yield every measure over time, figures of the first recording, and a summary."""
    note = "Choose a curve, and play or drag along the timeline."
    note += " A band is ± 1 SD." if any(str(name).endswith("_sd") for name in measures) else ""
    basis = f"Measures of {measures.attrs['rests_on']}." if "rests_on" in measures.attrs else ""
    yield Section("Recordings", note, viewer=partial(each_subject, measures, measure_clip), finding=basis)
    if "roof" in measures and "floor" in measures and measures.sizes["space"] > 1:
        note = "Check that each zone lies where you expect it. To move one, measure again with --marks."
        yield Section("Where the airway is measured", note, partial(tract_zones, measures))
    if "curvature" in measures:
        note = "In the first recording. Red is where the tongue bulges, and blue where it is hollow."
        yield Section("Curvature over time", note, partial(kymograph, measures))
    elif "airway" in measures:
        note = "The distance across the airway in the first recording, from the lips (top) to the larynx. "
        note += "Dark is a constriction. Grey was not measured, as a wall is missing from the mask."
        yield Section("The airway over time", note, partial(kymograph, measures))
    if "position" in measures or frame_measures(direct(measures).isel(subject=[0], frame=[0])):
        note = "In the first recording."
        yield Section("Measures over time", note, partial(measures_over_time, measures))
    yield Section("Summary", table=partial(summary, measures))


def title(measure: xr.DataArray, name: object = None) -> str:
    """Return a measure's name in words, with its units."""
    words, units = str(name or measure.name).replace("_", " "), measure.attrs.get("units")
    return f"{words} ({units})" if units else words


def measure_clip(own: xr.Dataset, among: int) -> Json:
    """Describe one subject's measures, which share the page with ``among - 1`` others."""
    width = sum(each.size for each in own.values() if "frame" in each.dims) // own.sizes["frame"]
    own, note = first_recordings(own, PAGE_VALUES // among // (4 + width))
    curves, scene = list(_kymographs(own)), None
    for name, measure in _series(own).items():
        curves.append(curve(title(measure, name), {"": measure.values}, band=_band(own, name)))
    for each in own["score"].T if "score" in own else ():
        curves.append(curve(f"component {each['component'].item()} (SD)", {"": each.values}))
    if "position" in own:
        points, palate = side_view(own["position"]), side_view(own["palate"]) if "palate" in own else None
        scene = shapes_scene([sensor_series(own["point"].values, points)], points, palate)
    trust, marks = confidence_of(own)
    curves += [each | {"always": True} for each in trust]
    notes = [note, BORROWED if own.get("borrowed", False) else ""]
    return clip(own["subject"].item(), own, scene, among=among, notes=notes, marks=marks, curves=curves)


def _series(own: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return one subject's measures that have one value a frame."""
    return {name: each[0] for name, each in frame_measures(own.expand_dims("subject")).items()}


def _band(own: xr.Dataset, name: str) -> list[np.ndarray]:
    """Return the edges of a measure's band of one SD, if it has one."""
    return [own[name].values + side * own[f"{name}_sd"].values for side in (-1, 1) if f"{name}_sd" in own]


def _kymographs(own: xr.Dataset) -> Iterator[Json]:
    for name, ends in (("airway", ("lips", "larynx")), ("curvature", ("tip", "root"))):
        if name in own and own[name].notnull().any():
            yield colour_strip(own[name].transpose("frame", ...).values, _scale(own[name]), ends)


def _scale(measure: xr.DataArray) -> Scale:
    """Return colours for the airway or the curvature that reach nearly all of its values."""
    most = float(f"{pd.Series(np.abs(measure.values.ravel())).quantile(0.98):.2g}")
    most = most if most > 0 else 1
    rising = Scale(title(measure), "magma", {0: "0", most: f"{most:g}"})
    return rising if measure.name == "airway" else signed_scale(rising.name, most)


def kymograph(measures: xr.Dataset, *, subject: str | None = None, recording: str | None = None) -> Figure:
    """Draw the airway's width from lips to larynx over time or, for contours, the tongue's curvature.

    Parameters
    ----------
    measures
        The result of ``ta.measures.measure``, for MRI or contours.
    subject, recording
        Which to draw: by default the first. Up to 8 seconds are shown; select frames for a later stretch.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.kymograph(ta.open_store("airway.zarr")).savefig("figure.pdf")
    """
    own, shown = _one_recording(measures, subject, recording)
    name = "curvature" if "curvature" in own else "airway"
    require(own, name)
    scale, along, (figure, (axes,)) = _scale(own[name]), own["along"].values, panels(1, height=3.6)
    figure.set_figwidth(0.8 * WIDTH)  # time needs room for its labels
    axes.set_facecolor(GREY)  # or what was not measured would pass for the widest or the flattest
    if name == "airway":
        along = along * np.nan_to_num(own["tract_length"].values, nan=1)
        middles = np.nan_to_num(own["zone_start"].values + own["zone_end"].values) / 2
        axes.secondary_yaxis("right").set_ticks(middles, own["zone"].values)
    colours: dict = {"cmap": scale.colours, "clim": (min(scale.ticks), max(scale.ticks)), "rasterized": True}
    figure.colorbar(axes.pcolormesh(shown.times, along, own[name].values.T, **colours), label=scale.name)
    axes.set(ylabel="from the lips (mm)" if name == "airway" else "from tip to root", ylim=(along[-1], 0))
    _time_axis(axes, shown)
    return _titled(figure, own, shown)


def measures_over_time(
    measures: xr.Dataset,
    *,
    subject: str | None = None,
    recording: str | None = None,
    gestures: xr.Dataset | None = None,
) -> Figure:
    """Draw the measures of one recording, with error bars where there are any.

    Parameters
    ----------
    measures
        The result of ``ta.measures.measure``.
    subject, recording
        As for `kymograph`.
    gestures
        Draw the signals of these gestures instead, each gesture shaded and its plateau darker.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.measures_over_time(ta.open_store("airway.zarr")).savefig("figure.pdf")
    """
    own, shown = _one_recording(measures, subject, recording)
    series = _series(own)
    sensors = own["point"].values.tolist() if "position" in own else []
    up = min(own.sizes.get("space", 1) - 1, 1)
    heights = {name: own["position"].sel(point=name).isel(space=up) for name in sensors}
    if gestures is not None:
        gestures = validate(gestures, "gestures").sel(subject=own["subject"].item()).compute()
        names = [name for name in dict.fromkeys(gestures["signal"].values) if name]
    elif sensors:
        names = [*series.keys() & {"lip_aperture"}, *sensors]
    else:
        names = list(series)
    if "confidence" in own:
        series["confidence"], names = own["confidence"], ["confidence", *names]
    figure, rows = panels(len(names[:_MOST]), columns=1, height=1.5)
    for axes, name in zip(rows, names, strict=False):
        values = (series | heights)[name]
        banded(axes, shown.times, values, _band(own, name), marker="." if len(values) < 60 else None)
        words = f"{plain(name)} height" if name in heights and up else plain(name).replace("_", " ")
        axes.set_ylabel(f"{words}\n({values.attrs['units']})" if "units" in values.attrs else words)
        _time_axis(axes, shown)
        if gestures is not None:
            _shade(axes, gestures, (gestures["signal"] == name) & (gestures["recording"] == shown.name))
    _titled(figure, own, shown)
    return left_out(figure, _MOST, len(names), "measures", "The report's viewer has all.")


def tract_zones(measures: xr.Dataset) -> Figure:
    """Draw where the airway is measured in up to 48 subjects, with each zone in its colour.

    Parameters
    ----------
    measures
        The result of ``ta.measures.measure`` for the regions of a vocal tract.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.tract_zones(ta.open_store("airway.zarr")).savefig("figure.pdf")
    """
    require(measures, "roof", "floor")
    measures = validate(measures, "measures")
    subjects = np.flatnonzero(measures["tract_length"].notnull().values)[:MOST_PANELS]
    figure, cells = panels(measures["subject"].values[subjects], height=3.0, margins=IN_MM)
    for axes, subject in zip(cells, subjects, strict=True):
        own = measures.isel(subject=subject)
        places, colours = own["along"].values * own["tract_length"].item(), np.full(own.sizes["along"], GREY)
        for start, end, colour in zip(
            own["zone_start"].values, own["zone_end"].values, COLOURS, strict=False
        ):
            colours[(places >= start) & (places <= end)] = colour
        lines = np.stack([own["roof"].values, own["floor"].values], axis=1)
        axes.add_collection(LineCollection(list(lines), colors=list(colours), linewidths=1))
        for wall in lines.transpose(1, 2, 0):
            axes.plot(*wall, color="black", linewidth=0.8)
        from_the_side(axes)
        axes.invert_xaxis()
    legend(figure, zip(measures["zone"].values, (Patch(color=each) for each in COLOURS), strict=False))
    remedy = "The others have no airway." if len(subjects) < MOST_PANELS else ""
    return left_out(figure, len(subjects), measures.sizes["subject"], "subjects", remedy)


def _one_recording(
    measures: xr.Dataset, subject: str | None, name: str | None
) -> tuple[xr.Dataset, Playable]:
    """Return the start of one of a subject's recordings: its measures, and its clock and labels."""
    measures = validate(measures, "measures")
    subjects = measures["subject"].values.tolist()
    number = int(measures["tract_length"].notnull().values.argmax()) if "tract_length" in measures else 0
    (own,) = own_traces(
        measures, [subjects.index(choose(subject, subjects, "subject")) if subject else number]
    )
    own = own.assign_attrs(frames=own.sizes["frame"])
    if name is not None:
        names = np.broadcast_to(own.get("recording", ""), own.sizes["frame"])
        own = own.isel(frame=names == choose(name, list(dict.fromkeys(names)), "recording"))
    return opening(own)


def _titled(figure: Figure, own: xr.Dataset, shown: Playable) -> Figure:
    """Name the speaker, the word and the recording above a figure, and say how much of them is drawn."""
    names = own["subject"].item(), shown.columns.get("word"), shown.name
    figure.suptitle(", ".join(plain(each) for each in names if each), fontsize="medium")
    remedy = "For others, give recording= or select frames."
    return left_out(figure, len(shown.times), own.attrs["frames"], "frames of this subject", remedy)


def _time_axis(axes: Axes, shown: Playable) -> None:
    """Name the axis, and write above it the labels of the finest tier that fits."""
    first, last = shown.times[[0, -1]]
    axes.set(xlabel="time (s)" if shown.timed else "frame", xlim=(first, last) if last > first else None)
    if not shown.timed:
        axes.xaxis.set_major_formatter(lambda time, _: f"{time * UNTIMED_RATE:g}")
    tiers = [
        [
            (max(start, first), min(end, last), text)
            for start, end, text in tier
            if text and end > first and start < last
        ]
        for name, tier in shown.tiers.items()
        if name not in ("recording", "prompt")
    ]
    if len(labelled := max((each for each in tiers if len(each) <= _MOST_LABELS), key=len, default=[])) > 1:
        edges = sorted({edge for *ends, _ in labelled for edge in ends} - {first, last})
        axes.vlines(edges, 0, 1, GREY, linewidth=0.3, transform=axes.get_xaxis_transform())
        if axes is axes.figure.axes[0]:
            _write_labels(axes, labelled)


def _write_labels(axes: Axes, labelled: list[tuple[float, float, str]]) -> None:
    """Write each label above its interval, in the lowest of three rows that has room for it."""
    letter = np.ptp(axes.get_xlim()) / (_LETTERS * axes.figure.bbox.width / axes.figure.dpi)
    taken = np.full(3, -np.inf)  # how far each row is filled
    for start, end, label in labelled:
        text, middle = plain(label, 8), (start + end) / 2
        reach = letter * (len(text) + 0.5) / 2
        row = int(np.maximum(taken, middle - reach).argmin())
        taken[row] = middle + reach
        place: dict = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        axes.annotate(text, (middle, 1), (0, 3 + 8 * row), ha="center", size=7, **place)


def _shade(axes: Axes, gestures: xr.Dataset, chosen: xr.DataArray) -> None:
    limits = axes.get_xlim()
    times = np.column_stack([gestures[name].values for name in LANDMARKS])
    for onset, _, target, still, release, _, offset in times[(chosen & gestures["found"]).values]:
        axes.axvspan(onset, offset, color=RED, alpha=0.12, linewidth=0)
        axes.axvspan(target, release, color=RED, alpha=0.3, linewidth=0)
        axes.axvline(still, color=RED, linewidth=0.7)
    axes.set_xlim(limits)
