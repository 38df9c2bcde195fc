"""Figures of a contrast: each condition's mean, the difference with its band, and an interaction's parts."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Patch
from matplotlib.ticker import PercentFormatter

from tonguearray.report.pages.contrast_maps import level_images
from tonguearray.report.style import (
    BLUE,
    GREY,
    IN_MM,
    MOST_PANELS,
    PALE,
    RED,
    banded,
    colour_at,
    from_the_side,
    left_out,
    legend,
    panels,
    plain,
    tongue,
    whole_ticks,
)
from tonguearray.schema import require, validate
from tonguearray.stats.places import axis_names, place_name, vector_dims
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.variables import image_dims, is_ordered

_TIMES = ("step", "frame", "time")


def condition_means(result: xr.Dataset) -> Figure:
    """Draw the mean of each condition: tongues with bands and the palate, curves over time, or images.

    Parameters
    ----------
    result
        A result of `contrast`. Contours and sensors are drawn for all speakers, and then for each.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> result = ta.stats.contrast(ta.phantom.voicing_study(1), by="voicing")
    >>> ta.report.condition_means(result).savefig("means.pdf")
    """
    result = validate(result, "contrast")
    if "affine" in result and result["level_mean"].dims == ("level", "z", "y", "x"):
        return level_images(result)
    if as_tongues(result):
        figure = _tongues(result)
    else:
        result = at_peak(result, ["pair", *image_dims(result["difference"])])
        result = at_peak(result, curve_dims(result)[1:])
        figure = _each_place(result, _mean_curves if curve_dims(result) else _mean_dots)
    return _in_colours(figure, result["level"].values)


def difference(result: xr.Dataset) -> Figure:
    """Draw the difference along the tongue or over time, with its band and its significant stretches.

    Parameters
    ----------
    result
        A result of `contrast`. Of images and fields, the place of the largest difference is drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> result = ta.stats.contrast(ta.phantom.voicing_study(1), by="voicing")
    >>> ta.report.difference(result).savefig("difference.pdf")
    """
    result = validate(result, "contrast")
    result = at_peak(result, [*image_dims(result["difference"])])
    result = at_peak(result, curve_dims(result)[2:])
    if len(curve_dims(result)) == 2:
        return _each_place(result, _difference_sheet)
    keys = {"difference": Line2D([], [], color=BLUE), "95% band": Patch(color=BLUE, **PALE)}
    keys["significant"] = Line2D([], [], color=RED, linewidth=3)
    if len(_own_differences(result)):
        keys["each speaker"] = Line2D([], [], color=GREY, linewidth=0.7)
    return legend(_each_place(result, draw_difference), keys.items())


def interaction(result: xr.Dataset) -> Figure:
    """Draw the difference at each level of an interaction, each with its own band.

    Parameters
    ----------
    result
        A result of `contrast` with ``interaction``. Of images, the place of the largest difference is drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> result = ta.stats.contrast(ta.phantom.voicing_study(), by="voicing", interaction="vowel")
    >>> ta.report.interaction(result).savefig("interaction.pdf")
    """
    require(result := validate(result, "contrast"), "simple_difference")
    result = at_peak(result, ["pair"]).assign_attrs(at=[])  # all levels are drawn, so no pair is named
    result = at_peak(result, image_dims(result["difference"]))
    result = at_peak(result, curve_dims(result)[1:])
    levels = [
        f"{result.attrs['settings']['interaction']} {level}" for level in result["interaction_level"].values
    ]
    pairs = [f", {pair}" for pair in result["simple_pair"].values] if "simple_pair" in result.dims else [""]
    names = [level + pair for pair in pairs for level in levels]
    return _in_colours(_each_place(result, _simple_differences), names)


def _simple_differences(axes: Axes, one: xr.Dataset) -> None:
    x = _x_axis(axes, one)
    parts = (one[f"simple_{name}"].values.reshape(-1, len(x)) for name in ("difference", "low", "high"))
    axes.axhline(0, color="black", linewidth=0.6)
    for number, (middle, *edges) in enumerate(zip(*parts, strict=True)):
        banded(axes, x if len(x) > 1 else x + number, middle, edges, colour_at(number))
    axes.set_ylabel(difference_label(one, simple=True))


def _in_colours(figure: Figure, names: Iterable[str]) -> Figure:
    return legend(figure, [(name, Line2D([], [], color=colour_at(n))) for n, name in enumerate(names)])


def as_tongues(result: xr.Dataset) -> bool:
    """Contours are drawn in space, and so are sensors unless they have a course over time."""
    drawn = "speaker_radius" in result and "speaker_mean" in result
    whole = "point" in result.dims and result.sizes.get("space", 0) > 1
    return drawn and whole and (is_ordered(result, "point") or not curve_dims(result))


def at_peak(result: xr.Dataset, dims: Iterable[Hashable]) -> xr.Dataset:
    """Keep only the place of the largest difference along ``dims``, and name it in ``attrs["at"]``."""
    peak = result.attrs["peak"]
    index = {str(dim): min(peak[dim], result.sizes[dim] - 1) for dim in dims if dim in result.dims}
    places = [dim for dim in index if result.sizes[dim] > 1 and dim not in vector_dims(result)]
    names = [place_name(result, dim, [index[dim]]) for dim in places]
    return result.isel(index).assign_attrs(at=[*result.attrs.get("at", ()), *names])


def _placed(figure: Figure, result: xr.Dataset) -> Figure:
    if result.attrs["at"]:
        figure.suptitle(plain(f"At the peak: {', '.join(result.attrs['at'])}", 90), fontsize="medium")
    return figure


def is_plain(result: xr.Dataset) -> bool:
    """Whether the difference is that between two means, and neither a slope nor an interaction."""
    return not result.attrs["settings"]["numeric"] and "simple_difference" not in result


def curve_dims(result: xr.Dataset) -> list[str]:
    """The dimensions to draw curves along, time first."""
    dims = [str(dim) for dim in result["difference"].dims if result.sizes[dim] > 1]
    return sorted((dim for dim in dims if is_ordered(result, dim)), key=lambda dim: dim not in _TIMES)


def _each_place(result: xr.Dataset, draw: Callable[[Axes, xr.Dataset], None]) -> Figure:
    """A panel for each sensor, direction, measure or pair. Of many, those with the clearest differences."""
    apart = [str(dim) for dim in result["difference"].dims if dim not in curve_dims(result)]
    varies = (result["high"] > result["low"]).any(curve_dims(result))  # leaves out what was not tested
    clearest = result["p_value"].fillna(2).min(curve_dims(result)).where(varies, 3).values
    order, tested = np.argsort(clearest, axis=None, kind="stable"), varies.values.sum()
    shown = np.sort(order[: np.clip(tested, 1, MOST_PANELS)])
    figure, found = panels(len(shown), columns=2 if len(shown) == 4 else 0)
    for axes, number in zip(found, shown, strict=True):
        index = dict(zip(apart, map(int, np.unravel_index(number, clearest.shape)), strict=True))
        names = [place_name(result, dim, [n]) for dim, n in index.items() if dim not in vector_dims(result)]
        axes.set_title(plain(", ".join([*names, *axis_names(result, index)[1:]]), 50), size=10)
        draw(axes, result.isel(index))
    remedy = (
        "The others could not be tested."
        if tested <= MOST_PANELS
        else f"These differ most clearly. For others, use .sel({apart[0]}=...)."
    )
    return left_out(_placed(figure, result), len(shown), clearest.size, "panels", remedy)


def value_label(one: xr.Dataset, what: str, *, slope: bool = False) -> str:
    """Add the units to the name of what is drawn."""
    units = one["units"].item() if "units" in one.coords else one["difference"].attrs.get("units", "")
    units += f" per unit of {one.attrs['settings']['by']}" * slope
    return plain(f"{what} ({units.strip()})" if units else what, 50)


def difference_label(one: xr.Dataset, *, simple: bool = False) -> str:
    """Name what the difference is, with its units. A ``simple`` one is that at a level of an interaction."""
    slope = one.attrs["settings"]["numeric"]
    if "simple_difference" in one and not simple:
        return value_label(one, f"difference of {'slopes' if slope else 'differences'}")
    if slope:
        return value_label(one, "slope", slope=True)
    several = "simple_pair" in one.dims if simple else "pair" in one.coords
    return value_label(one, "difference" if several else " − ".join(one["level"].values[::-1]))


def _x_axis(axes: Axes, one: xr.Dataset) -> np.ndarray:
    """Label the x axis for the first dimension of a curve, and give the positions along it, or else 0."""
    if (dim := next(iter(curve_dims(one)), None)) is None:
        axes.set(xticks=[], xmargin=1)
        return np.zeros(1)
    if dim == "frame" and "time" in one.coords and one["time"].notnull().all():
        axes.set_xlabel("time (s)")
        return one["time"].values
    axes.set_xlabel(_dim_label(one, dim))
    if dim == "step":
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    elif one[dim].dtype.kind in "iu":
        whole_ticks(axes)
    return one[dim].values


def _dim_label(one: xr.Dataset, dim: str) -> str:
    contour = dim == "point" and one.attrs["settings"]["variable"] == "contour"
    return "point, from tip to root" if contour else "share of the token" if dim == "step" else plain(dim)


def _own_differences(one: xr.Dataset) -> xr.DataArray:
    """Those of the speakers, if each was compared with themselves in the same way."""
    own = one.attrs["design"] == "paired" and "speaker_difference" in one and "simple_difference" not in one
    return one["speaker_difference"] if own else xr.DataArray([])


def draw_difference(axes: Axes, one: xr.Dataset) -> None:
    """Draw a difference of up to one dimension: its curve, band, speakers and significant stretches."""
    x, significant = _x_axis(axes, one), one["p_value"].values <= ALPHA
    own = _own_differences(one).values.reshape(-1, len(x)).T
    axes.axhline(0, color="black", linewidth=0.6)
    if len(x) > 1:
        axes.plot(x, own, color=GREY, linewidth=0.5, alpha=0.5)
    else:
        axes.plot(np.linspace(0.15, 0.3, own.size), own.ravel(), ".", color=GREY)
        axes.set_xlabel(f"p = {one['p_value'].values.item():.2g}")
    banded(axes, x, one["difference"].values, [one["low"].values, one["high"].values])
    axes.plot(x, one["difference"].where(significant), ".-" if len(x) > 1 else "o", color=RED, linewidth=3)
    axes.set_ylabel(difference_label(one))


def _difference_sheet(axes: Axes, one: xr.Dataset) -> None:
    """The difference over two dimensions as colours, with dots where it is significant."""
    across, up = curve_dims(one)
    x, y = _x_axis(axes, one), one[up].values
    values = one["difference"].where(one["p_value"].notnull()).transpose(up, across).values
    most = np.abs(np.nan_to_num(values)).max() or 1
    sheet = axes.pcolormesh(x, y, values, cmap="RdBu_r", vmin=-most, vmax=most, shading="nearest")
    rows, columns = np.nonzero(one["p_value"].transpose(up, across).values <= ALPHA)
    size = min(16, 8000 / values.size)  # a light rim shows them on the darkest colours
    axes.scatter(x[columns], y[rows], size, "#111111", edgecolor="#F4F4F4", linewidth=size / 30)
    axes.set_ylabel(_dim_label(one, up))
    axes.set_title(f"{axes.get_title()} (dots: significant)".strip(), size=10)
    axes.figure.colorbar(sheet, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=difference_label(one))


def _mean_curves(axes: Axes, one: xr.Dataset) -> None:
    # Two such bands part where the difference is significant.
    x, reach = _x_axis(axes, one), (one["high"] - one["low"]).values / 4
    for number, mean in enumerate(one["level_mean"].values):
        banded(axes, x, mean, [mean - reach, mean + reach] if is_plain(one) else [], colour_at(number))
    axes.set_ylabel(value_label(one, one.attrs["settings"]["variable"]))


def _mean_dots(axes: Axes, one: xr.Dataset) -> None:
    x = np.arange(one.sizes["level"])
    if "speaker_mean" in one:
        axes.plot(x, one["speaker_mean"].values.T, ".-", color=GREY, linewidth=0.5, alpha=0.6)
    axes.scatter(x, one["level_mean"], c=[*map(colour_at, x.tolist())], s=60, zorder=3)
    axes.set_xticks(x, [plain(level, 12) for level in one["level"].values])
    what = "mean" if axes.get_title() else f"mean {one.attrs['settings']['variable']}".replace("_", " ")
    axes.set(xlim=(-0.5, len(x) - 0.5), ylabel=value_label(one, what))


def _tongues(result: xr.Dataset) -> Figure:
    result = at_peak(result, [str(dim) for dim in result["difference"].dims[:-2]]).isel(space=[0, 1])
    count, several = min(result.sizes["speaker"], MOST_PANELS - 1), result.sizes["speaker"] > 1
    figure, found = panels(count + several, height=2.7 if several else 4.5, margins=IN_MM)
    for number, axes in enumerate(found[several:]):
        draw_tongues(axes, result, number)
    if several:
        draw_tongues(found[0], result)
    return left_out(_placed(figure, result), count, result.sizes["speaker"], "speakers")


def draw_tongues(axes: Axes, result: xr.Dataset, speaker: int | None = None) -> None:
    """Draw each condition's mean tongue at one moment, for the speaker at that position or for all."""
    if speaker is None:
        means, title = result["level_mean"].values, f"all {result.sizes['speaker']} speakers"
        reach = (result["high"] - result["low"]).values / 4 * is_plain(result)
        reach = np.broadcast_to(reach, means.shape)
    else:
        own = result.isel(speaker=speaker)
        means, title = own["speaker_mean"].values, own["speaker"].item()
        reach = np.broadcast_to(own["speaker_radius"].values[..., None], means.shape)
        if "palate" in own:
            axes.plot(*own["palate"].values.T, color=GREY, linewidth=2)
    for number, (mean, radius) in enumerate(zip(means, reach, strict=True)):
        if is_ordered(result, "point") and len(mean) > 1:
            tongue(axes, mean, radius, colour_at(number))
            continue
        axes.plot(*mean.T, "o", color=colour_at(number), markersize=4)
        for centre, size in zip(mean, radius, strict=True):
            if np.isfinite(centre + size).all():
                axes.add_patch(Ellipse(centre, *2 * size, color=colour_at(number), **PALE))
    if not is_ordered(result, "point"):
        for name, place in zip(result["point"].values, np.fmax.reduce(means, axis=0), strict=True):
            axes.annotate(plain(name, 12), place, (4, 4), textcoords="offset points", size=8)
    if speaker is None or result.sizes["speaker"] == 1:
        significant = (result["p_value"].values <= ALPHA).any(axis=-1)
        axes.plot(*means[:, significant].reshape(-1, 2).T, ".", color="black", markersize=4)
    from_the_side(axes)
    axes.set_title(plain(title), size=10)
