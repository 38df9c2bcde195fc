"""Figures of how new speakers depart from an atlas."""

import dask
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import centre_of, planes_of, read_planes, window
from tonguearray.grid import AXES, grid_of
from tonguearray.report.cine_figures import covariates
from tonguearray.report.slice_figures import colour, colour_key, plane_grid, show
from tonguearray.report.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    Scale,
    checked,
    legend,
    panels,
    plain,
    whole_ticks,
)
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


def most_deviant(comparison: xr.Dataset, most: int = MOST_COMPARED) -> xr.Dataset:
    """Return the speakers with the smallest p-values first. Those who were not placed come last."""
    order = np.lexsort([-comparison["peak_deviation"].values, comparison["p_value"].values])
    return comparison.isel(subject=order[:most])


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
    figure, found = panels(2, height=3.4)
    courses = {"At each speaker's peak": np.array(at_peaks)}
    courses[f"Mean over the {'mask' if 'mask' in some else 'image'}"] = total / np.where(count, count, np.nan)
    for axes, (title, values) in zip(found, courses.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        lines = axes.plot(some["frame"], values.T)
        axes.set(xlabel="frame", ylabel="deviation (SD)", title=title, ylim=(0, None))
        whole_ticks(axes)
    legend(figure, lines, some["subject"].values.tolist())
    return figure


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
    figure, found = plane_grid(planes_of(grid, grid.centre), some.sizes["subject"], margin=1.8)
    for number, column in enumerate(found.T):
        one = some.isel(subject=number)
        frame = np.abs(one["frame"].values - np.nan_to_num(one["peak_frame"].values)).argmin()
        planes, values = planes_of(grid, place_of(one, through)), one[name].values
        cuts = read_planes(one.isel(frame=[frame]), planes, ("image", "mask"))
        limits = window(cut["image"] for cut in cuts)
        for axes, plane, cut in zip(column, planes, cuts, strict=True):
            show(axes, plane, {key: each[0] for key, each in cut.items()}, limits)
            colour(axes, plane.cut(values), MAPS[name])
        chance = f" (p = {p:.2g})" if np.isfinite(p := float(one["p_value"])) else ""
        column[0].set_title(plain(one["subject"].item(), 12 if found.shape[1] > 2 else 18) + chance, size=11)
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
