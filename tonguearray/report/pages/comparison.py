"""The page of new speakers compared with an atlas, and its figures."""

from collections.abc import Iterator
from functools import partial

import dask
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import centre_of, planes_of
from tonguearray.grid import AXES, grid_of
from tonguearray.report.pages.section import SIDES, Section, covariates, more_frames, some_subjects
from tonguearray.report.pages.speakers import (
    MOST_SPEAKERS,
    aligned_movies,
    own_row,
    quality_section,
    speaker_curves,
    speaker_note,
)
from tonguearray.report.pages.timing import timing_section
from tonguearray.report.slices import colour, colour_key, show_frames
from tonguearray.report.style import (
    BLUE,
    GREY,
    RED,
    Scale,
    checked,
    legend,
    over_frames,
    panels,
    plain,
    some_of,
)
from tonguearray.report.viewer.clips import Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded, still
from tonguearray.schema import require

MOST_COMPARED, MOST_MAPPED = 9, 4
_COLUMNS = {
    "p_value": ("p", 1),
    "range_p": ("p of too little motion", 1),
    "overall_range": ("overall range (% of normal)", 100),
    "least_range": ("least range (%)", 100),
    "pattern_p": ("p of the peak", 1),
    "peak_deviation": ("peak (SD)", 1),
}
_SDS = {2.0: "2", 4.0: "4", 6.0: "6 or more"}
DEVIATION = Scale("deviation in this frame (SD)", "autumn", _SDS, (-np.inf, 2))
MAPS = {
    "motion_range": Scale(
        "range of motion", "coolwarm", {0.25: "a quarter", 0.5: "half", 1: "normal", 2: "twice", 4: "4 times"}
    ),
    "overall_deviation": Scale("overall deviation (SD)", "autumn", _SDS, (-np.inf, 2)),
}


def comparison_sections(comparison: xr.Dataset, cine: xr.Dataset | None = None) -> Iterator[Section]:
    """Yield who departs from normal, where, in which direction and when."""
    comparison, count = loaded(comparison), comparison.sizes["subject"]
    worst = most_deviant(comparison)
    lines = [f"{name}: {_verdict(worst.isel(subject=n))}" for n, name in enumerate(worst["subject"].values)]
    note = some_of(len(lines), count, "speakers, most deviant first")
    yield Section("Finding", note, finding="\n".join(lines))
    yield Section(
        "Peaks",
        "Two things are tested: whether the pattern of motion deviates, in standard deviations of the "
        "atlas's speakers, and whether some part moves too little. Either can make a speaker differ. p is "
        "the chance that a normal speaker would differ as much.",
        partial(peaks, comparison),
        partial(comparison_table, comparison),
    )
    note = f"The atlas, cut where each speaker departs most. Worst first. {speaker_note(cine)} {SIDES}"
    note += some_subjects(MOST_SPEAKERS, count)
    yield Section("Movie", note, viewer=partial(_speakers, comparison, cine), personal=cine is not None)
    mapped = some_of(MOST_MAPPED, count, "speakers, most deviant first")
    caution = f"Normal speakers have patches of colour too, so judge by p above.{mapped}"
    if "motion_range" in comparison:
        note = (
            "How far each part moves in the utterance, against how far it moves in normal speakers. "
            "Blue moves less than normal, and red more. Parts that normally lie still have no colour. "
            f"{caution}"
        )
        yield Section("Range of motion", note, partial(motion_range_maps, comparison))
    if "overall_deviation" in comparison:
        note = (
            "How far each part departs from normal motion over the whole utterance. Parts that stay within "
            f"2 standard deviations have no colour. {caution}"
        )
        yield Section("Deviation in space", note, partial(deviation_maps, comparison))
    if "deviation" in comparison:
        shown = some_of(MOST_COMPARED, count, "speakers, most deviant first")
        yield Section("Deviation over time", shown, partial(deviation_over_time, comparison))
    yield from timing_section(comparison)
    yield from quality_section(comparison)


def _speakers(comparison: xr.Dataset, cine: xr.Dataset | None) -> Json:
    some, grid = most_deviant(comparison, MOST_SPEAKERS), grid_of(comparison)
    count, atlas = some.sizes["subject"], comparison.drop_dims("subject")
    held, clips = View(grid, centre_of(atlas)).hold(atlas, PAGE_BYTES * 4 // 10), []
    room, movies = PAGE_BYTES // 10 // count, aligned_movies(some, cine)
    for one in (some.isel(subject=number) for number in range(count)):
        pattern = one.get("pattern_p", 1) < one.get("range_p", 1)  # which of the two tests says more
        view = View(grid, place_of(one, "peak_position" if pattern else "least_range_position"))
        maps = {name: one[name] for name in MAPS if name in one}
        colours = [view.hold(still(maps), room, scales=MAPS)] if maps else []
        if "deviation" in one:
            colours.append(view.hold(one[["deviation"]], 2 * room, scales={"deviation": DEVIATION}))
        layers = [layer for each in (held, *colours) for layer in each.layers.values()]
        rows, note = own_row(one, movies, view, held, 3 * room)
        described = clip(
            one["subject"].item(),
            one,
            view.scene({"atlas" if rows else "": layers} | rows),
            among=count,
            notes=[note or more_frames(max(each.note for each in (held, *colours)))],
            marks=("peak", np.round(one["peak_frame"].values.reshape(1))),
            curves=list(speaker_curves(one, comparison)),
        )
        clips.append(described | {"finding": _verdict(one)})
    return viewer(clips)


def _verdict(one: xr.Dataset) -> str:
    if not one["placed"]:
        return "This speaker could not be placed in the atlas, so nothing is compared."
    sentences = []
    if np.isfinite(p := float(one["p_value"])):
        sentences.append(
            f"The motion is {'beyond' if p < 0.05 else 'within'} the normal range (p = {p:.2g})."
        )
    if "least_range" in one and np.isfinite(least := float(one["least_range"])):
        place = in_mm(one["least_range_position"].values)
        sentences.append(
            f"The articulators move {float(one['overall_range']):.0%} as far as normal overall. Where they "
            f"fall most short, at ({place}) mm, they move {least:.0%} as far."
        )
    peak, frame = float(one["peak_deviation"]), float(one["peak_frame"])
    return " ".join([*sentences, f"The peak deviation is {peak:.1f} SD, in frame {frame:.0f}."])


def most_deviant(comparison: xr.Dataset, most: int = MOST_COMPARED) -> xr.Dataset:
    """Return the speakers with the smallest p-values first. Those who were not placed come last."""
    order = np.lexsort([-comparison["peak_deviation"].values, comparison["p_value"].values])
    return comparison.isel(subject=order[:most])


def _peak_frame(one: xr.Dataset) -> int:
    """Return the position of the frame in which one speaker's peak deviates most."""
    return int(np.abs(one["frame"].values - np.nan_to_num(one["peak_frame"].values)).argmin())


def place_of(one: xr.Dataset, name: str) -> np.ndarray:
    """Return one speaker's LPS place of this name, or else that of their peak, or else the middle."""
    known = [each for each in (name, "peak_position") if each in one and one[each].notnull().all()]
    return one[known[0]].values if known else centre_of(one)


def deviation_over_time(comparison: xr.Dataset) -> Figure:
    """Draw how far speakers deviate in each frame: at their peak, and on average over the mask.

    Parameters
    ----------
    comparison
        The result of ``ta.atlas.compare``. The nine most deviant speakers are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.deviation_over_time(comparison).savefig("deviation-over-time.pdf")
    """
    comparison = checked(comparison, "comparison")
    require(comparison, "deviation")
    some = most_deviant(comparison).isel(frame=evenly(comparison.sizes["frame"], 200))
    grid, deviation = grid_of(some), some["deviation"]
    peaks = grid.to_index(np.nan_to_num(some["peak_position"].values)).round().clip(0, grid.size - 1)
    at_peaks = [deviation[number, :, z, y, x].data for number, (x, y, z) in enumerate(peaks.astype(int))]
    inside = deviation.notnull() & (some["mask"] > 0 if "mask" in some else True)
    total, count, *at_peaks = dask.compute(
        deviation.where(inside, 0).sum(AXES).data, inside.sum(AXES).data, *at_peaks
    )
    courses = {"at each speaker's peak (SD)": np.array(at_peaks)}
    courses[f"mean over the {'mask' if 'mask' in some else 'image'} (SD)"] = total / np.where(
        count, count, np.nan
    )
    return over_frames(some["frame"], courses, some["subject"])


def deviation_maps(comparison: xr.Dataset) -> Figure:
    """Draw where speakers' motion deviates from normal, in planes through their peaks.

    Parameters
    ----------
    comparison
        The result of ``ta.atlas.compare``. The four most deviant speakers are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.deviation_maps(comparison).savefig("deviation-maps.pdf")
    """
    return _maps(comparison, "overall_deviation", "peak_position")


def motion_range_maps(comparison: xr.Dataset) -> Figure:
    """Draw where speakers move less than normal in blue, and where they move more in red.

    Parameters
    ----------
    comparison
        The result of ``ta.atlas.compare``. The four most deviant speakers are cut where their
        motion falls most clearly short.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.motion_range_maps(comparison).savefig("motion-range-maps.pdf")
    """
    return _maps(comparison, "motion_range", "least_range_position")


def _maps(comparison: xr.Dataset, name: str, through: str) -> Figure:
    comparison = checked(comparison, "comparison")
    require(comparison, name)
    some, grid = most_deviant(comparison, MOST_MAPPED), grid_of(comparison)
    columns, speakers = [], [some.isel(subject=number) for number in range(some.sizes["subject"])]
    for one in speakers:
        chance = f" (p = {p:.2g})" if np.isfinite(p := float(one["p_value"])) else ""
        name_shown = plain(one["subject"].item(), 12 if len(speakers) > 2 else 18)
        frame = one.drop_vars("muscles", errors="ignore").isel(frame=[_peak_frame(one)])
        columns.append((name_shown + chance, frame, place_of(one, through)))
    figure, found = show_frames(columns, margin=1.8)
    for one, column in zip(speakers, found.T, strict=True):
        for axes, plane in zip(column, planes_of(grid, place_of(one, through)), strict=True):
            colour(axes, plane.cut(one[name].values), MAPS[name])
    colour_key(figure, found, MAPS[name])
    return figure


def peaks(comparison: xr.Dataset) -> Figure:
    """Draw the new speakers' peak deviations beside normal speakers', and their range of motion.

    Parameters
    ----------
    comparison
        The result of ``ta.atlas.compare``. The 30 most deviant speakers are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.peaks(comparison).savefig("peaks.pdf")
    """
    some = most_deviant(checked(comparison, "comparison"), 30)
    count = some.sizes["subject"]
    figure, (axes, *ranges) = panels(1 + ("least_range" in some), height=1.5 + 0.22 * count)
    names = [plain(name) for name in some["subject"].values]
    axes.plot(some["peak_deviation"], range(count), "o", color=RED)
    if "left_out_peak" in some:
        normal = some["left_out_peak"].values[evenly(some.sizes["normal"], 200)]
        axes.plot(normal, np.full(len(normal), count), "o", color=GREY, alpha=0.6)
        names.append("the atlas's speakers")
    limit = axes.axvline(some["threshold"].values.item(), color="black", linestyle=":")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="peak deviation (SD)", ylim=(len(names) - 0.4, -0.6), xlim=(0, None))
    keys = {"a peak beyond this is significant": limit}
    for other in ranges:
        (keys["overall"],) = other.plot(some["overall_range"], range(count), "o", color=BLUE)
        (keys["where it falls most short"],) = other.plot(some["least_range"], range(count), "<", color=BLUE)
        other.axvline(1, color=GREY, linewidth=1)
        other.set_yticks(range(count), names[:count])
        other.set(xlabel="range of motion, against normal", ylim=axes.get_ylim(), xlim=(0, None))
        other.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure, list(keys.values()), list(keys))
    return figure


def comparison_table(comparison: xr.Dataset) -> pd.DataFrame:
    """Return each new speaker's p-values, range of motion and peak, the most deviant first."""
    some = most_deviant(comparison, comparison.sizes["subject"])
    table = {"subject": some["subject"].values, "placed": np.where(some["placed"], "yes", "no")}
    table |= {title: factor * some[name].values for name, (title, factor) in _COLUMNS.items() if name in some}
    table["in frame"] = pd.array(some["peak_frame"].values.round(), "Int64")
    table["at (LPS mm)"] = np.array([in_mm(place) for place in some["peak_position"].values])
    if "head_movement" in some:
        table["head movement (mm)"] = pd.DataFrame(some["head_movement"].values).max(axis=1).to_numpy()
    return pd.DataFrame(table | covariates(some))


def in_mm(place: np.ndarray) -> str:
    """Return a place in whole millimetres, or nothing if it is not known."""
    return ", ".join(f"{mm:z.0f}" for mm in place) if np.isfinite(place).all() else ""
