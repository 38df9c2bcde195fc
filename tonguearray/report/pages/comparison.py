"""The page of new speakers compared with an atlas."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.cine.planes import centre_of
from tonguearray.grid import grid_of
from tonguearray.report import comparison_figures
from tonguearray.report.comparison_figures import DEVIATION, MAPS
from tonguearray.report.pages.atlas import quality_section, timing_section
from tonguearray.report.pages.section import SIDES, Section, more_frames, some_subjects
from tonguearray.report.pages.speakers import (
    MOST_SPEAKERS,
    aligned_movies,
    own_row,
    speaker_curves,
    speaker_note,
)
from tonguearray.report.style import some_of
from tonguearray.report.viewer.clips import Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded, still


def comparison_sections(comparison: xr.Dataset, cine: xr.Dataset | None = None) -> Iterator[Section]:
    """Yield who departs from normal, where, in which direction and when."""
    comparison, count = loaded(comparison), comparison.sizes["subject"]
    worst = comparison_figures.most_deviant(comparison)
    lines = [f"{name}: {_verdict(worst.isel(subject=n))}" for n, name in enumerate(worst["subject"].values)]
    note = some_of(len(lines), count, "speakers, most deviant first")
    yield Section("Finding", note, finding="\n".join(lines))
    yield Section(
        "Peaks",
        "Two things are tested: whether the pattern of motion deviates, in standard deviations of the "
        "atlas's speakers, and whether some part moves too little. Either can make a speaker differ. p is "
        "the chance that a normal speaker would differ as much.",
        partial(comparison_figures.peaks, comparison),
        partial(comparison_figures.comparison_table, comparison),
    )
    note = f"The atlas, cut where each speaker departs most. Worst first. {speaker_note(cine)} {SIDES}"
    note += some_subjects(MOST_SPEAKERS, count)
    yield Section("Movie", note, viewer=partial(_speakers, comparison, cine), personal=cine is not None)
    mapped = some_of(comparison_figures.MOST_MAPPED, count, "speakers, most deviant first")
    caution = f"Normal speakers have patches of colour too, so judge by p above.{mapped}"
    if "motion_range" in comparison:
        note = (
            "How far each part moves in the utterance, against how far it moves in normal speakers. "
            "Blue moves less than normal, and red more. Parts that normally lie still have no colour. "
            f"{caution}"
        )
        yield Section("Range of motion", note, partial(comparison_figures.motion_range_maps, comparison))
    if "overall_deviation" in comparison:
        note = (
            "How far each part departs from normal motion over the whole utterance. Parts that stay within "
            f"2 standard deviations have no colour. {caution}"
        )
        yield Section("Deviation in space", note, partial(comparison_figures.deviation_maps, comparison))
    if "deviation" in comparison:
        shown = some_of(comparison_figures.MOST_COMPARED, count, "speakers, most deviant first")
        yield Section(
            "Deviation over time", shown, partial(comparison_figures.deviation_over_time, comparison)
        )
    yield from timing_section(comparison)
    yield from quality_section(comparison)


def _speakers(comparison: xr.Dataset, cine: xr.Dataset | None) -> Json:
    some, grid = comparison_figures.most_deviant(comparison, MOST_SPEAKERS), grid_of(comparison)
    count, atlas = some.sizes["subject"], comparison.drop_dims("subject")
    held, clips = View(grid, centre_of(atlas)).hold(atlas, PAGE_BYTES * 4 // 10), []
    room, movies = PAGE_BYTES // 10 // count, aligned_movies(some, cine)
    for one in (some.isel(subject=number) for number in range(count)):
        pattern = one.get("pattern_p", 1) < one.get("range_p", 1)  # which of the two tests says more
        view = View(
            grid, comparison_figures.place_of(one, "peak_position" if pattern else "least_range_position")
        )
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
        place = comparison_figures.in_mm(one["least_range_position"].values)
        sentences.append(
            f"The articulators move {float(one['overall_range']):.0%} as far as normal overall. Where they "
            f"fall most short, at ({place}) mm, they move {least:.0%} as far."
        )
    peak, frame = float(one["peak_deviation"]), float(one["peak_frame"])
    return " ".join([*sentences, f"The peak deviation is {peak:.1f} SD, in frame {frame:.0f}."])
