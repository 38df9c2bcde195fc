"""The page of new speakers compared with an atlas, and its figures."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tonguearray.annotations.playback import study_columns
from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import centre_of, planes_of
from tonguearray.grid import AXES, grid_of
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.pages.speakers import (
    MOST_SPEAKERS,
    aligned_movies,
    own_row,
    quality_section,
    speaker_curves,
    speaker_note,
)
from tonguearray.report.pages.timing import timing_section
from tonguearray.report.slices import colour, colour_key, ring, show_frames
from tonguearray.report.style import GREY, RED, Scale, checked, left_out, legend, over_frames, panels, plain
from tonguearray.report.viewer.clips import Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded, still

MOST_MAPPED, MOST_LISTED = 4, 100
_COLUMNS = {
    "p_value": ("p", 1),
    "range_p": ("p of too little motion", 1),
    "overall_range": ("overall range (% of normal)", 100),
    "least_range": ("least range (%)", 100),
    "pattern_p": ("p of the peak", 1),
    "peak_deviation": ("peak over the whole utterance (SD)", 1),
}
_PLACES = {
    "least_range_position": "least motion: {least_range:.0%} of normal",
    "peak_position": "peak: {peak_deviation:.1f} SD over the whole utterance",
}
# Each panel of `peaks`: its label, and the variables with the normal speakers' values and the threshold.
_TESTS = {
    "peak_deviation": ("peak over the whole utterance (SD)", "left_out_peak", "threshold"),
    "shortfall": ("largest shortfall of motion (SD)", "left_out_shortfall", "shortfall_threshold"),
    "overall_range": ("overall range, against normal", "left_out_overall_range", "overall_range_threshold"),
}
_SDS = {2.0: "2", 4.0: "4", 6.0: "6 or more"}
DEVIATION = Scale("deviation in this frame (SD)", "autumn", _SDS, (-np.inf, 2))
MAPS = {
    "motion_range": Scale(
        "range of motion", "coolwarm", {0.25: "a quarter", 0.5: "half", 1: "normal", 2: "twice", 4: "4 times"}
    ),
    "overall_deviation": Scale("deviation over the whole utterance (SD)", "autumn", _SDS, (-np.inf, 2)),
}


def comparison_sections(comparison: xr.Dataset, cine: xr.Dataset | None = None) -> Iterator[Section]:
    """Yield who departs from normal, where, in which direction and when."""
    comparison, count = loaded(comparison), comparison.sizes["subject"]
    lines = [f"{one['subject'].item()}: {_verdict(one)}" for one in _each_of(most_deviant(comparison))]
    note = f"These are the {len(lines)} most deviant of {count}. The table has all." * (count > len(lines))
    yield Section("Finding", note, finding="\n".join(lines))
    note = (
        "Two things are tested: whether the pattern of motion deviates over the whole utterance, in standard "
        "deviations of the atlas's speakers, and whether the articulators move too little, in one place or "
        "overall. Either can make a speaker differ. p is the chance that a normal speaker differs as much."
    )
    yield Section("Peaks", note, partial(peaks, comparison), partial(comparison_table, comparison))
    note = "The atlas, cut where each speaker departs most. Worst first. Point at a ring or a colour "
    note += f"for its value. {speaker_note(cine)} {SIDES}"
    yield Section("Movie", note, viewer=partial(_speakers, comparison, cine), personal=cine is not None)
    caution = "Normal speakers have patches of colour too, so judge by p above."
    if "motion_range" in comparison:
        note = (
            "How far each part moves in the utterance, against how far it moves in normal speakers. "
            "Blue moves less than normal, and red more. Parts that normally lie still have no colour. "
            f"The ring is where motion falls most short. {caution}"
        )
        yield Section("Range of motion", note, partial(motion_range_maps, comparison))
    if "overall_deviation" in comparison:
        note = (
            "How far each part departs from normal motion over the whole utterance. Parts that stay within "
            f"2 standard deviations have no colour. The ring is at the peak. {caution}"
        )
        yield Section("Deviation in space", note, partial(deviation_maps, comparison))
    if "deviation" in comparison:
        note = (
            "Single frames are not tested, and a normal speaker's may lie well above the threshold. The peak "
            "that is tested is the root mean square of the first curve."
        )
        yield Section("Deviation over time", note, partial(deviation_over_time, comparison))
    yield from timing_section(comparison)
    yield from quality_section(comparison)


def _speakers(comparison: xr.Dataset, cine: xr.Dataset | None) -> Json:
    some, grid = most_deviant(comparison, MOST_SPEAKERS), grid_of(comparison)
    count, atlas = some.sizes["subject"], comparison.drop_dims("subject")
    held, clips = View(grid, centre_of(atlas)).hold(atlas, PAGE_BYTES * 4 // 10), []
    room, movies = PAGE_BYTES // 10 // count, aligned_movies(some, cine)
    for one in _each_of(some):
        pattern = one.get("pattern_p", 1) < one.get("range_p", 1)  # which of the two tests says more
        view = View(grid, place_of(one, "peak_position" if pattern else "least_range_position"))
        maps = {name: one[name] for name in MAPS if name in one}
        colours = [view.hold(still(maps), room, scales=MAPS)] if maps else []
        if "deviation" in one:
            colours.append(view.hold(one[["deviation"]], 2 * room, scales={"deviation": DEVIATION}))
        layers = [layer for each in (held, *colours) for layer in each.values()]
        rows, note = own_row(one, movies, view, held, 3 * room)
        described = clip(
            one["subject"].item(),
            one,
            view.scene({"atlas" if rows else "": layers} | rows, _places(one)),
            among=count,
            notes=[note],
            marks={"most-deviant": np.round(one["peak_frame"].values.reshape(1))},
            curves=speaker_curves(one, comparison),
            finding=_verdict(one),
        )
        clips.append(described)
    return viewer(clips, of=comparison.sizes["subject"])


def _each_of(some: xr.Dataset) -> list[xr.Dataset]:
    """Return each subject by itself."""
    return [some.isel(subject=number) for number in range(some.sizes["subject"])]


def _places(one: xr.Dataset) -> dict[str, np.ndarray]:
    """Return one speaker's LPS places of least motion and of the peak, under what they hold."""
    known = [name for name in _PLACES if name in one and one[name].notnull().all()]
    return {_PLACES[name].format_map(one): one[name].values for name in known}


def _verdict(one: xr.Dataset) -> str:
    if not one["placed"]:
        return "This speaker could not be placed in the atlas, so nothing is compared."
    if np.isnan(one["p_value"]) and (reason := str(np.asarray(one.get("exclusion", "")))):
        return f"There is no p-value, as this speaker {reason}."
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
    limit = f" (the threshold is {most:.1f})" if np.isfinite(most := float(one["threshold"])) else ""
    sentences.append(
        f"Over the whole utterance, the peak deviation is {one['peak_deviation']:.1f} SD{limit}."
    )
    worst = f", by {_at_peak(one.isel(frame=[_peak_frame(one)])).item():.1f} SD" if "deviation" in one else ""
    sentences.append(
        f"That place deviates most in frame {one['peak_frame']:.0f}{worst}; single frames are not tested."
    )
    return " ".join(sentences)


def _at_peak(one: xr.Dataset) -> np.ndarray:
    """Return one speaker's deviation in each frame, at the place of their peak."""
    index = grid_of(one).to_index(np.nan_to_num(one["peak_position"].values))
    x, y, z = index.round().clip(0, grid_of(one).size - 1).astype(int)
    return one["deviation"][:, z, y, x].values


def most_deviant(comparison: xr.Dataset, most: int = MOST_SPEAKERS) -> xr.Dataset:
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
        The result of ``ta.atlas.compare``. The 24 most deviant speakers are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.deviation_over_time(comparison).savefig("deviation-over-time.pdf")
    """
    comparison = checked(comparison, "comparison", needs="deviation")
    some = most_deviant(comparison).isel(frame=evenly(comparison.sizes["frame"], 200))
    inside = some["deviation"].where(some["mask"] > 0) if "mask" in some else some["deviation"]
    courses = {
        "at the peak's place (SD)": np.array([_at_peak(one) for one in _each_of(some)]),
        f"mean over the {'mask' if 'mask' in some else 'image'} (SD)": inside.mean(AXES).values,
    }
    return _of_some(over_frames(some["frame"], courses, some["subject"]), some, comparison)


def _of_some(figure: Figure, some: xr.Dataset, comparison: xr.Dataset) -> Figure:
    return left_out(
        figure, some.sizes["subject"], comparison.sizes["subject"], "subjects, most deviant first"
    )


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
    comparison = checked(comparison, "comparison", needs=name)
    some, grid = most_deviant(comparison, MOST_MAPPED), grid_of(comparison)
    columns, speakers = [], _each_of(some)
    for one in speakers:
        chance = f" (p = {p:.2g})" if np.isfinite(p := float(one["p_value"])) else ""
        name_shown = plain(one["subject"].item(), 12 if len(speakers) > 2 else 18)
        frame = one.drop_vars("muscles", errors="ignore").isel(frame=[_peak_frame(one)])
        columns.append((name_shown + chance, frame, place_of(one, through)))
    figure, found = show_frames(columns, margin=1.8)
    figure.set_figheight(figure.get_figheight() + 0.5)  # for the captions
    for one, column in zip(speakers, found.T, strict=True):
        place = _places(one.drop_vars(_PLACES.keys() - {through}, errors="ignore"))
        for axes, plane in zip(column, planes_of(grid, place_of(one, through)), strict=True):
            colour(axes, plane.cut(one[name].values), MAPS[name])
            if place:
                ring(axes, plane, one[through].values)
        caption = "".join(place).replace(": ", ":\n").replace(" over the", "\nover the")
        axes.text(0.5, -0.03, caption, transform=axes.transAxes, ha="center", va="top", size=9)
    colour_key(figure, found, MAPS[name])
    return _of_some(figure, some, comparison)


def peaks(comparison: xr.Dataset) -> Figure:
    """Draw the new speakers' peak deviations beside normal speakers', and their range of motion.

    Parameters
    ----------
    comparison
        The result of ``ta.atlas.compare``. The 100 most deviant speakers are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> comparison = ta.open_store("comparison.zarr")
    >>> ta.report.peaks(comparison).savefig("peaks.pdf")
    """
    comparison = checked(comparison, "comparison")
    some = most_deviant(comparison, MOST_LISTED)
    tests, count = [name for name in _TESTS if name in some], some.sizes["subject"]
    figure, found = panels(len(tests), height=1.7 + 0.22 * count)
    names = [*map(plain, some["subject"].values), "the atlas's speakers"]
    for axes, name in zip(found, tests, strict=True):
        label, normal, threshold = _TESTS[name]
        axes.plot(some[name], range(count), "o", color=RED, label="new speakers")
        if normal in some:
            row = np.full(some[normal].size, count)
            axes.plot(some[normal], row, "o", color=GREY, alpha=0.6, label="normal speakers")
        if threshold in some:
            axes.axvline(float(some[threshold]), color="black", linestyle=":", label="threshold (p = 0.05)")
        axes.set_yticks(range(count + 1), names if axes is found[0] else [""] * len(names))
        axes.set(xlabel=label, ylim=(count + (0.6 if "left_out_peak" in some else -0.4), -0.6))
        axes.plot([0, 1], [0, 0], alpha=0)  # so that the scale reaches from none to normal
        if name == "overall_range":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _of_some(legend(figure), some, comparison)


def comparison_table(comparison: xr.Dataset) -> pd.DataFrame:
    """Return each new speaker's p-values, range of motion and peak, the most deviant first."""
    some = most_deviant(comparison, comparison.sizes["subject"])
    table = {"subject": some["subject"].values, "placed": np.where(some["placed"], "yes", "no")}
    table |= {title: factor * some[name].values for name, (title, factor) in _COLUMNS.items() if name in some}
    table["that place deviates most in frame"] = pd.array(some["peak_frame"].values.round(), "Int64")
    table["at (LPS mm)"] = np.array([in_mm(place) for place in some["peak_position"].values])
    if "head_movement" in some:
        table["head movement (mm)"] = pd.DataFrame(some["head_movement"].values).max(axis=1).to_numpy()
    return pd.DataFrame(table | study_columns(some, "subject"))


def in_mm(place: np.ndarray) -> str:
    """Return a place in whole millimetres, or nothing if it is not known."""
    return ", ".join(f"{mm:z.0f}" for mm in place) if np.isfinite(place).all() else ""
