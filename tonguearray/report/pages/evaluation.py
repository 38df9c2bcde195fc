"""The page of a ``contour-evaluation``: Figures 3 to 5 of the contour paper."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from tonguearray.report.pages.section import Section
from tonguearray.report.style import BLUE, COLOURS, GREY, RED, legend, panels

_LINES: dict[str, Any] = {"adaptation": "-", "paper's adaptation": ":", "retraining": "--"}
_FILLS = {"mean imputation": RED, "spline imputation": COLOURS[2]}
_LABELS = {"contours": "contours, N", "landmark_count": "landmarks, K"}


def evaluation_sections(result: xr.Dataset) -> Iterator[Section]:
    """Yield the contour paper's figures, and the errors behind them."""
    patterns = set(result["gaps"].values)
    if "random" in patterns:
        yield Section("Contours and landmarks", figure=partial(error_against_size, result))
        yield Section("Random gaps", figure=partial(random_gaps, result))
    if "runs" in patterns and "example" in result:
        yield Section("Missing runs", figure=partial(missing_runs, result))
    yield Section(
        "Errors", "Mean distances in mm, over subjects and draws.", table=partial(_mean_errors, result)
    )


def _mean_errors(result: xr.Dataset) -> pd.DataFrame:
    rows = result["error"].to_dataframe().reset_index().dropna(subset="error")
    cases = ["gaps", "missing", "landmark_count", "contours"]
    return (
        rows.pivot_table("error", cases, "approach", sort=False)
        .sort_index()
        .reset_index()
        .rename(columns={"landmark_count": "landmarks"})
    )


def against_contours(result: xr.Dataset, gaps: str, missing: float | None = None) -> xr.DataArray:
    """Return the errors against the number of contours, for one pattern of gaps and the usual landmarks."""
    usual = result["landmark_count"] == result["landmark_count"][0]
    return _along(result, "contours", usual, gaps, missing)


def error_against_size(result: xr.Dataset) -> Figure:
    """Draw Figure 3: the error against the numbers of contours and of landmarks, by the share missing."""
    figure, (left, right) = panels(2, height=4.2)
    shares, counts = np.unique(result["missing"][result["gaps"] == "random"]), result["landmark_count"].values
    count = result["contours"].values[counts != counts[0]].max(initial=0) or int(result["contours"][0])
    colours = dict(zip(shares, cycle(COLOURS)))
    for share, colour in colours.items():
        by_count = _along(result, "landmark_count", result["contours"] == count, "random", share)
        for axes, error in ((left, against_contours(result, "random", share)), (right, by_count)):
            _methods(axes, error, colour)
            if share == shares[-1]:
                _finish(axes, error)
    left.set_title(f"{counts[0]} landmarks")
    right.set_title(f"{count} contours")
    return _keyed(figure, result, {f"{share:.0%} missing": colour for share, colour in colours.items()})


def random_gaps(result: xr.Dataset) -> Figure:
    """Draw Figure 4: the error when random gaps are left out of the fit, and when they are filled first."""
    figure, (axes,) = panels(1, height=4.2)
    share = float(result["missing"].values[result["gaps"].values == "random"].max())
    axes.set_title(f"{share:.0%} of points missing at random")
    return _keyed(figure, result, _imputations(axes, against_contours(result, "random", share)))


def missing_runs(result: xr.Dataset) -> Figure:
    """Draw Figure 5: the error when runs of 8 points are missing, and how each method fills them."""
    figure = Figure(figsize=(12.5, 5.2), layout="constrained")
    found = figure.subplot_mosaic("EEabc;EEdef")
    found["E"].set_title("A run of 8 points missing")
    colours = _imputations(found.pop("E"), against_contours(result, "runs"))
    examples = result["example"].transpose("sample", "version", "space", "point")[:, :, :2]
    whole = examples.sel(version="whole")
    across, up = zip(
        whole.min(["sample", "point"]).values - 8, whole.max(["sample", "point"]).values + 8, strict=True
    )
    for axes, example in zip(found.values(), examples, strict=True):
        axes.plot(*example.sel(version="whole"), color=GREY, alpha=0.4, linewidth=5)
        for version, colour in (_FILLS | {"model": BLUE}).items():
            axes.plot(*example.sel(version=version), color=colour, linewidth=1.2)
        axes.plot(*example.sel(version="traced"), "k.", markersize=4)
        axes.set(xlim=across, ylim=up, aspect="equal", xlabel="x (mm)")
    found["a"].set_ylabel("random gaps: y (mm)")
    found["b"].set_title("Grey is the whole contour, and dots are the points given")
    found["d"].set_ylabel("a run: y (mm)")
    return _keyed(figure, result, colours)


def _along(
    result: xr.Dataset, name: str, fixed: xr.DataArray, gaps: str, missing: float | None
) -> xr.DataArray:
    chosen = fixed.values & (result["gaps"].values == gaps)
    if missing is not None:
        chosen &= np.isclose(result["missing"].values, missing)
    return result["error"].isel(case=chosen).swap_dims(case=name).sortby(name).compute()


def _keyed(figure: Figure, result: xr.Dataset, colours: dict[str, str]) -> Figure:
    """Add a key of these colours, and of the dashes of each method that was run."""
    colours = {"all the speaker's data": "black"} | colours
    keys = {name: Line2D([], [], color=colour) for name, colour in colours.items()}
    run = [method for method in _LINES if result["error"].sel(approach=method).notnull().any()]
    keys |= {method: Line2D([], [], color=GREY, linestyle=_LINES[method]) for method in run}
    return legend(figure, keys.items())


def _methods(axes: Axes, error: xr.DataArray, colour: str, after: str = "") -> None:
    for method, style in _LINES.items():
        if method + after in error["approach"]:
            _curve(axes, error.sel(approach=method + after), colour, style)


def _imputations(axes: Axes, error: xr.DataArray) -> dict[str, str]:
    """Draw each way to treat gaps, and return their colours."""
    _methods(axes, error, BLUE)
    for fill, colour in _FILLS.items():
        _methods(axes, error, colour, f" after {fill}")
    _finish(axes, error)
    return {"gaps left out": BLUE} | _FILLS


def _curve(axes: Axes, error: xr.DataArray, colour: str, style: str) -> None:
    """Draw the mean over subjects, with bars of one standard deviation over the repeats."""
    table: Any = error.mean("subject").transpose("repeat", ...).to_pandas()
    mean = table.mean().dropna()
    if len(mean):
        spread = table.std(ddof=0)[mean.index]
        options: dict[str, Any] = {"marker": "o", "markersize": 3, "capsize": 2, "elinewidth": 0.6}
        axes.errorbar(
            mean.index, mean, np.minimum(spread, 0.9 * mean), color=colour, linestyle=style, **options
        )


def _finish(axes: Axes, error: xr.DataArray) -> None:
    """Add the baseline and the scales. A method that fails outright may run off the top."""
    _curve(axes, error.sel(approach="baseline"), "black", "-")
    name = next(name for name in _LABELS if name in error.dims)
    axes.set(xscale="log" if name == "contours" else "linear", yscale="log")
    if error.notnull().any():
        best = float(error.mean(["subject", "repeat"]).min())
        axes.set_ylim(0.85 * best, min(axes.get_ylim()[1], 15 * best))
    axes.set(xlabel=_LABELS[name], ylabel="mean distance over predicted points (mm)")
    axes.set_xticks(error[name].values, map(str, error[name].values))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)


FIGURES = {"figure3": error_against_size, "figure4": random_gaps, "figure5": missing_runs}
