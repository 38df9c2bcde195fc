"""Draw a volume's slices in their true proportions."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, FigureBase

from tonguearray.cine.planes import Plane, centre_of, cut_frames, grey_levels, outlines, planes_of, window
from tonguearray.grid import grid_of
from tonguearray.report.style import WIDTH, Scale


def show(axes: Axes, plane: Plane, layers: Mapping[str, np.ndarray], limits: tuple[float, float]) -> None:
    """Draw one frame's ``image`` in its true proportions, with its outlines and the sides' letters."""
    across, down = plane.grid.spacing[:2]
    options = {"cmap": "gray", "vmin": 0, "vmax": 255, "aspect": down / across, "interpolation": "bilinear"}
    axes.imshow(grey_levels(layers["image"], limits), origin="upper", **options)
    axes.set_axis_off()
    axes.set_autoscale_on(False)
    for colour, loop in outlines(layers):
        axes.plot(*loop.T, color=colour, linewidth=1)
    for x, y, letter in ((0.05, 0.5, plane.sides[0]), (0.5, 0.95, plane.sides[2])):
        axes.text(x, y, letter, transform=axes.transAxes, color="white", ha="center", va="center", size=7)


def show_first(axes: Axes, movie: xr.Dataset) -> Plane:
    """Draw a movie's first frame, from the side if possible, and return the plane in which it is drawn."""
    plane = planes_of(grid_of(movie), centre_of(movie))[0]
    (layers,) = next(cut_frames(movie, [plane]))
    show(axes, plane, layers, window([layers["image"]]))
    return plane


def colour(axes: Axes, values: np.ndarray, scale: Scale) -> None:
    """Lay a slice's values over its image, in the colours of a scale."""
    options: dict = {"cmap": scale.colours, "clim": (0, 1), "aspect": axes.get_aspect(), "origin": "upper"}
    axes.imshow(np.where(scale.shows(values), scale.share(values), np.nan), alpha=0.75, **options)


def ring(axes: Axes, plane: Plane, place: np.ndarray) -> None:
    """Mark an LPS place in a slice."""
    axes.plot(
        *plane.grid.to_index(place)[:2], "o", markersize=14, markerfacecolor="none", markeredgecolor="#39FF88"
    )


def colour_key(figure: FigureBase, found: Axes | np.ndarray, scale: Scale) -> None:
    """Add a bar beside the axes that explains a scale's colours."""
    bar = figure.colorbar(ScalarMappable(cmap=scale.colours), ax=found, shrink=0.6, panchor=False)
    bar.set_ticks(np.linspace(0, 1, len(scale.ticks)).tolist(), labels=list(scale.ticks.values()))
    bar.set_label(scale.name)


def show_frames(
    columns: Sequence[tuple[str, xr.Dataset, np.ndarray]], margin: float = 0.4
) -> tuple[Figure, np.ndarray]:
    """Draw a column of planes for each title, movie of one frame, and LPS point through which to cut it.

    All are at one scale, and a lone volume's planes stand side by side. ``margin`` inches hold labels.
    """
    planes = [planes_of(grid_of(movie), through) for _, movie, through in columns]
    cuts = [next(cut_frames(movie, own)) for (_, movie, _), own in zip(columns, planes, strict=True)]
    limits = window(cut["image"] for own in cuts for cut in own)
    widths, heights = np.transpose([plane.mm for plane in planes[0]])
    across = np.full(len(columns), widths.max()) if columns[1:] else widths
    down = heights if columns[1:] else heights.max(keepdims=True)
    scale = min((WIDTH - margin) / across.sum(), 3.5 / down.max(), 7 / down.sum())
    figure = Figure(figsize=(scale * across.sum() + margin, scale * down.sum() + 0.3), layout="constrained")
    ratios: dict = {"width_ratios": across, "height_ratios": down}
    found = figure.subplots(len(down), len(across), squeeze=False, **ratios).reshape(len(widths), -1)
    for axes, plane in zip(found[:, 0], planes[0], strict=True):
        axes.text(-0.02, 0.5, plane.name, transform=axes.transAxes, rotation=90, ha="right", va="center")
    for (row, column), axes in np.ndenumerate(found):
        show(axes, planes[column][row], cuts[column][row], limits)
        axes.set_title("" if row else columns[column][0], size=11)
    return figure, found
