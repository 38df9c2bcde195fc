"""The page of a ``contour-evaluation``: Figures 3 to 5 of the contour paper."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from tonguearray.report.pages.section import Section

_SHARES = ("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#D55E00")
_LINES = {"adaptation": "-", "paper's adaptation": ":", "retraining": "--"}
_FILLS = {"mean imputation": "#D55E00", "spline imputation": "#009E73"}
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
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    shares = np.unique(result["missing"].values[result["gaps"].values == "random"])
    count = int(
        result["contours"]
        .values[result["landmark_count"].values != result["landmark_count"].values[0]]
        .max(initial=0)
    )
    count = count or int(result["contours"][0])
    keys = [_key("all the speaker's data", "black")]
    for share, colour in zip(shares, np.resize(_SHARES, len(shares)), strict=True):
        by_count = _along(result, "landmark_count", result["contours"] == count, "random", share)
        for axes, error in ((left, against_contours(result, "random", share)), (right, by_count)):
            for method, style in _LINES.items():
                _curve(axes, error.sel(approach=method), colour, style)
            if share == shares[-1]:
                _finish(axes, error)
        keys.append(_key(f"{share:.0%} missing", colour))
    left.set_title(f"{int(result['landmark_count'][0])} landmarks")
    right.set_title(f"{count} contours")
    keys += [_key(method, "grey", _LINES[method]) for method in _run(result)]
    figure.legend(handles=keys, loc="outside right center", frameon=False)
    return figure


def random_gaps(result: xr.Dataset) -> Figure:
    """Draw Figure 4: the error when random gaps are left out of the fit, and when they are filled first."""
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    share = float(result["missing"].values[result["gaps"].values == "random"].max())
    axes = figure.subplots()
    keys = _imputations(axes, result, against_contours(result, "random", share))
    axes.set_title(f"{share:.0%} of points missing at random")
    figure.legend(handles=keys, loc="outside right center", frameon=False)
    return figure


def missing_runs(result: xr.Dataset) -> Figure:
    """Draw Figure 5: the error when runs of 8 points are missing, and how each method fills them."""
    figure = Figure(figsize=(12.5, 5.2), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(2, 3))
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    axes = left.subplots()
    keys = _imputations(axes, result, against_contours(result, "runs"))
    axes.set_title("A run of 8 points missing")
    left.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    examples = result["example"].transpose("sample", "version", "space", "point")
    panels = right.subplots(2, 3, sharex=True, sharey=True)
    for panel, example in zip(panels.flat, examples, strict=True):
        panel.plot(
            *example.sel(version="whole")[:2], color="0.5", alpha=0.4, linewidth=5, label="whole contour"
        )
        for version, colour in (_FILLS | {"model": _SHARES[0]}).items():
            panel.plot(*example.sel(version=version)[:2], color=colour, linewidth=1.2, label=version)
        panel.plot(*example.sel(version="traced")[:2], "k.", markersize=4, label="points given")
    low, high = (
        getattr(examples.sel(version="whole"), f)(["sample", "point"]).values for f in ("min", "max")
    )
    panels[0, 0].set(xlim=(low[0] - 8, high[0] + 8), ylim=(low[1] - 8, high[1] + 8))
    for panel in panels.flat:
        panel.set_aspect("equal")
    panels[0, 0].set_ylabel("random gaps: y (mm)")
    panels[1, 0].set_ylabel("a run: y (mm)")
    panels[1, 1].set_xlabel("x (mm)")
    right.legend(
        handles=panels[0, 0].lines, loc="outside lower center", ncols=5, frameon=False, fontsize="small"
    )
    return figure


def _along(
    result: xr.Dataset, name: str, fixed: xr.DataArray, gaps: str, missing: float | None
) -> xr.DataArray:
    chosen = fixed.values & (result["gaps"].values == gaps)
    if missing is not None:
        chosen &= np.isclose(result["missing"].values, missing)
    return result["error"].isel(case=chosen).swap_dims(case=name).sortby(name).compute()


def _run(result: xr.Dataset) -> list[str]:
    return [method for method in _LINES if result["error"].sel(approach=method).notnull().any()]


def _imputations(axes: Axes, result: xr.Dataset, error: xr.DataArray) -> list[Line2D]:
    for method, style in _LINES.items():
        _curve(axes, error.sel(approach=method), _SHARES[0], style)
        for fill, colour in _FILLS.items():
            if f"{method} after {fill}" in error["approach"]:
                _curve(axes, error.sel(approach=f"{method} after {fill}"), colour, style)
    _finish(axes, error)
    colours = {"all the speaker's data": "black", "gaps left out": _SHARES[0]} | _FILLS
    return [_key(*pair) for pair in colours.items()] + [_key(m, "grey", _LINES[m]) for m in _run(result)]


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


def _key(label: str, colour: str, style: Any = "-") -> Line2D:
    return Line2D([], [], color=colour, linestyle=style, label=label)


FIGURES = {"figure3": error_against_size, "figure4": random_gaps, "figure5": missing_runs}
