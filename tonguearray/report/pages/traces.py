"""The page of contours, predictions or EMA. Its figures read a sample, so a long store costs no more."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from tonguearray.annotations.playback import (
    OPENING,
    in_order,
    opening,
    own_traces,
    side_view,
    study_columns,
    with_frames,
)
from tonguearray.cine.movies import evenly
from tonguearray.report.pages.section import Section
from tonguearray.report.style import (
    BLUE,
    COLOURS,
    IN_MM,
    MOST_PANELS,
    RED,
    checked,
    colour_at,
    from_the_side,
    left_out,
    legend,
    named_lines,
    panels,
    plain,
    tongue,
    whole_ticks,
)
from tonguearray.report.viewer.clips import Json, clip, curve, each_subject
from tonguearray.report.viewer.shapes import contour_series, sensor_series, shapes_scene
from tonguearray.schema import require, validate

PAGE_VALUES = 4_000_000  # numbers that a page's traces may hold, at about two bytes each
MOST_POINTS, MOST_TRACES = 100, 60
_RUNS, _RUN = 8, 250  # a sample is runs of frames, so that it touches few chunks of a long store
_TRACK_POINTS = 800
_SENSOR_MARKS, _SENSOR_DOTS = "o^svDP*", 1200  # the dots of a sensor in a whole figure


def trace_sections(dataset: xr.Dataset) -> Iterator[Section]:
    """Yield each recording over time, and each subject's traces and gaps."""
    samples, note = sample(dataset), "From the side, facing right. Gaps are left open."
    yield Section("Recordings", note, viewer=partial(each_subject, dataset, trace_clip))
    note = "A sample of frames from all of each subject's recordings."
    if dataset.sizes["space"] > 1:
        yield Section("Traces", note, partial(traces, samples))
    if "sd" in dataset:
        yield Section("Predictions", figure=partial(predictions, samples))
    if "position" in dataset:
        note = f"The sensors in each subject's first recording, for up to {OPENING} s."
        yield Section("Tracks", note, partial(tracks, dataset))
    table = pd.DataFrame(map(_trace_row, samples))
    yield Section(
        "Gaps",
        f"Counted in up to 2,000 frames from across the recordings, for up to {MOST_PANELS} subjects.",
        partial(gaps, samples) if table["missing points (%)"].any() else None,
        table.copy,
    )


def trace_clip(own: xr.Dataset, among: int) -> Json:
    """Describe one subject's contours or sensors, which share the page with ``among - 1`` others."""
    own = own.isel(point=evenly(own.sizes["point"], MOST_POINTS))
    own, note = first_recordings(
        own, PAGE_VALUES // among // (4 + 2 * own.sizes["point"] * (1 + ("sd" in own)))
    )
    if own.sizes["space"] == 1:
        values = own["position" if "position" in own else "contour"].values[..., 0]
        tracks = dict(zip(map(str, own["point"].values), values.T, strict=True))
        curves = [curve(track_name(own), tracks)]
        return clip(own["subject"].item(), own, None, among=among, notes=[note], curves=curves)
    if "contour" in own:
        points, sd = side_view(own["contour"]), side_view(own["sd"]) if "sd" in own else None
        dots = [("points given", RED, given_points(own))]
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
    marks = {"mistracked": suspect}
    return clip(own["subject"].item(), own, scene, among=among, notes=[note], marks=marks, curves=curves)


def first_recordings(own: xr.Dataset, most: int) -> tuple[xr.Dataset, str]:
    """Load at most ``most`` frames, in whole recordings if possible, with a note on how to see the rest."""
    stop = total = own.sizes["frame"]
    own = with_frames(own, slice(most + 1))
    if total > most:
        names = own["recording"].values if "recording" in own.coords else np.zeros(1)
        stop = int(np.flatnonzero(names[1:] != names[:-1]).max(initial=-1)) + 1 or most
    note = (
        f"The page holds the first {stop:,} of this speaker's {total:,} frames. To see others, make the "
        "report again with --subjects NAME, and with --recordings NAME or --frames FIRST-LAST."
    )
    return in_order(own.isel(frame=slice(stop))), note if stop < total else ""


def sample(dataset: xr.Dataset) -> list[xr.Dataset]:
    """Load up to 2,000 frames of each of up to 48 subjects, without the padding."""
    samples = []
    for own in _subjects(dataset):
        length = own.sizes["frame"]
        starts = evenly(length - _RUN + 1, _RUNS) if length > _RUNS * _RUN else np.arange(0, length, _RUN)
        frames = (starts[:, None] + np.arange(_RUN)).ravel()
        own = own.drop_vars([name for name in own.coords if own[name].dims == ("frame",) and name != "frame"])
        samples.append(with_frames(own, frames[frames < length]).assign_attrs(length=length))
    return samples


def _subjects(dataset: xr.Dataset) -> list[xr.Dataset]:
    dataset = validate(checked(dataset, "contours", "ema"))
    dataset = dataset.drop_dims(["audio_sample", "take", "interval"], errors="ignore")
    count, points = dataset.sizes["subject"], evenly(dataset.sizes["point"], MOST_POINTS)
    some = own_traces(dataset, evenly(count, MOST_PANELS))
    return [own.isel(point=points).assign_attrs(subjects=count) for own in some]


def traces(dataset: xr.Dataset | Sequence[xr.Dataset]) -> Figure:
    """Draw each subject's contours or sensors from the side, facing right. Gaps are left open.

    Parameters
    ----------
    dataset
        Contours or EMA. A sample of the frames of up to 48 subjects is drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> contours = ta.phantom.contour_cohort(1, frames=20)
    >>> ta.report.traces(contours).savefig("traces.png")
    """
    samples = _samples(dataset)
    figure, found = _subject_panels(samples)
    for axes, own in zip(found, samples, strict=True):
        if "contour" in own:
            _contours(axes, side_view(own["contour"]))
        else:
            some = evenly(own.sizes["frame"], min(200, _SENSOR_DOTS // len(samples)))
            for number, dots in enumerate(side_view(own["position"])[some].transpose(1, 2, 0)):
                axes.plot(*dots, markersize=2.5, alpha=0.5, markeredgewidth=0, **_sensor_style(number))
        if "palate" in own and own["palate"].notnull().any():
            axes.plot(*side_view(own["palate"]).T, color="black", linewidth=2, label="palate")
        from_the_side(axes)
    if "contour" in own:
        return legend(figure, [("contours", Line2D([], [], color=BLUE))])
    sensors = enumerate(own["point"].values)
    return legend(figure, [(name, Line2D([], [], **_sensor_style(number))) for number, name in sensors])


def _contours(axes: Axes, values: np.ndarray) -> None:
    seen = values[np.isfinite(values).any(axis=(1, 2))]
    some = seen[evenly(len(seen), MOST_TRACES)]
    axes.add_collection(LineCollection(list(some), color=BLUE, linewidth=0.7, alpha=0.4))
    present = np.pad(np.isfinite(some[..., 0]), [(0, 0), (1, 1)])
    alone = present[:, 1:-1] & ~present[:, :-2] & ~present[:, 2:]  # no line reaches these
    axes.plot(*some[alone].T, ".", color=BLUE, markersize=2, alpha=0.5, markeredgewidth=0)
    mean = np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)
    mean[np.isfinite(seen).sum(axis=0) < len(seen) / 4] = np.nan  # a few stray points have no useful mean
    axes.plot(*mean.T, color=RED, linewidth=2, label="mean")


def _sensor_style(number: int) -> dict:
    marker = _SENSOR_MARKS[number // len(COLOURS) % len(_SENSOR_MARKS)]
    return {"color": colour_at(number), "marker": marker, "linestyle": ""}


def gaps(dataset: xr.Dataset | Sequence[xr.Dataset]) -> Figure:
    """Draw how often each point along the tongue, or each sensor, is missing for each subject.

    Parameters
    ----------
    dataset
        Contours or EMA. Up to 2,000 frames of up to 48 subjects are counted.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> contours = ta.phantom.contour_cohort(1, frames=20, share=0.3)
    >>> ta.report.gaps(contours).savefig("gaps.png")
    """
    samples = _samples(dataset)
    figure, (axes,) = panels(1, height=3.4)
    points, shares = samples[0]["point"].values, [_missing(own).mean(0) for own in samples]
    named = points.dtype.kind not in "iu"
    style: dict = {"marker": "o", "markersize": 3} | ({"linestyle": ""} if named else {})
    lines = named_lines(axes, np.arange(len(points)) if named else points, shares, **style)
    axes.set(xlabel="sensor" if named else "point, from tip to root", ylabel="frames without it")
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    whole_ticks(axes)
    if named:
        axes.set_xticks(range(len(points)), [plain(name, 8) for name in points])
    legend(figure, zip((own["subject"].item() for own in samples), lines, strict=True))
    return left_out(figure, len(samples), samples[0].attrs["subjects"], "subjects")


def tracks(ema: xr.Dataset) -> Figure:
    """Draw the sensors' heights throughout each subject's first recording.

    Parameters
    ----------
    ema
        EMA. Up to 8 s are drawn, of up to 48 subjects. Select frames to see another stretch.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ema = ta.phantom.contour_sensors(ta.phantom.contour_cohort(1, frames=20))
    >>> ta.report.tracks(ema).savefig("tracks.png")
    """
    samples = _subjects(validate(ema, "ema"))
    figure, found = _subject_panels(samples)
    for axes, own in zip(found, samples, strict=True):
        own, shown = opening(own)
        some = evenly(len(shown.times), _TRACK_POINTS)
        x, heights = shown.times if shown.timed else own["frame"].values, side_view(own["position"])[..., -1]
        lines = named_lines(axes, x[some], heights[some].T, linewidth=1)
        axes.set(xlabel="time (s)" if shown.timed else "frame", ylabel=track_name(own))
    return legend(figure, zip(own["point"].values, lines, strict=True))


def track_name(ema: xr.Dataset) -> str:
    """Return the direction that is drawn over time: up, unless only one other was measured."""
    return {"x": "forward (mm)", "y": "up (mm)"}.get(ema["space"].values[:2][-1], "position (mm)")


def predictions(predicted: xr.Dataset | Sequence[xr.Dataset]) -> Figure:
    """Draw up to six predicted contours, with bands of two standard deviations and the points given.

    Parameters
    ----------
    predicted
        The result of ``ta.contours.predict`` or ``ta.contours.fill``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> predicted = ta.open_store("predicted.zarr")
    >>> ta.report.predictions(predicted).savefig("predictions.pdf")
    """
    samples = _samples(predicted)
    require(samples[0], "sd")
    chosen = []
    for own in samples:
        seen = np.flatnonzero(~_missing(own).all(axis=1))
        chosen += [own.isel(frame=frame) for frame in seen[evenly(len(seen), 6 // len(samples))]]
    titles = [f"{one['subject'].item()}, frame {one['frame'].item():,}" for one in chosen]
    figure, found = panels(titles, height=2.6, margins=IN_MM)
    for axes, one in zip(found, chosen, strict=True):
        draw_prediction(axes, side_view(one["contour"]), side_view(one["sd"]), given_points(one))
    return left_out(legend(figure), len(samples), samples[0].attrs["subjects"], "subjects")


def given_points(predicted: xr.Dataset) -> np.ndarray:
    """Return which points of predicted contours were measured and kept. Traced contours have none."""
    if "filled" in predicted:
        return ~predicted["filled"].values & ~_missing(predicted)
    given = predicted.attrs.get("settings", {}).get("given", []) if "sd" in predicted else []
    return predicted["point"].isin(given).values & ~_missing(predicted)


def draw_prediction(
    axes: Axes, contour: np.ndarray, sd: np.ndarray, given: np.ndarray, name: str = "points given"
) -> None:
    """Draw one ``contour`` with its ``sd`` across the curve as a band, and the ``given`` points marked."""
    tongue(axes, contour, 2 * sd, label="prediction")
    axes.patches[-1].set_label("± 2 SD")
    axes.plot(*contour[given].T, "o", color=RED, markersize=4, label=name)
    from_the_side(axes)


def _trace_row(own: xr.Dataset) -> dict[str, object]:
    """Return how much data a subject has, and how much of its sample is missing."""
    return {
        "subject": own["subject"].item(),
        "frames": own.attrs["length"],
        "frames sampled": own.sizes["frame"],
        "empty frames (%)": 100 * _missing(own).all(axis=1).mean(),
        "missing points (%)": 100 * _missing(own).mean(),
    } | {name: value.item() for name, value in study_columns(own).items()}


def _samples(dataset: xr.Dataset | Sequence[xr.Dataset]) -> Sequence[xr.Dataset]:
    return sample(dataset) if isinstance(dataset, xr.Dataset) else dataset


def _subject_panels(samples: Sequence[xr.Dataset]) -> tuple[Figure, list[Axes]]:
    names = [own["subject"].item() for own in samples]
    figure, found = panels(names, columns=3, height=3.0 if len(samples) > 2 else 4.0, margins=IN_MM)
    return left_out(figure, len(samples), samples[0].attrs["subjects"], "subjects"), found


def _missing(own: xr.Dataset) -> np.ndarray:
    return np.isnan(side_view(own["contour" if "contour" in own else "position"])).any(axis=-1)
