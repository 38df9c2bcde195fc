"""Tags with the grid that was tracked through them, and strain over time."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tonguearray.cine.movies import evenly
from tonguearray.grid import Grid, grid_of
from tonguearray.report.style import COLOURS, legend, panels, plain, whole_ticks
from tonguearray.schema import validate
from tonguearray.tagged.pattern import Tags
from tonguearray.tagged.pipeline import transform

MOST_SUBJECTS = 9
_MOST_FRAMES = 60
_DIRECTIONS = ("left", "back", "up")


def tracked_grid(tracked: xr.Dataset) -> Figure:
    """Show the first subject's tags in four frames, under a grid that moves with the tracked tissue.

    Parameters
    ----------
    tracked
        The result of ``ta.tagged.track``. For another subject, give ``tracked.sel(subject=NAME)``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.tracked_grid(ta.open_store("tracked.zarr")).savefig("figure.pdf")
    """
    one = _first(tracked)
    frames = one["frame"].values[evenly(one.sizes["frame"], 4)]
    figure, found = panels(len(frames), columns=2, height=4.6)
    for axes, frame in zip(found, frames, strict=True):
        order = _show(axes, one, frame)
        axes.plot(
            *grid_lines(one, frame).T[order], color="#F0E442", linewidth=0.7, scalex=False, scaley=False
        )
        axes.set_title(f"{plain(one['subject'].item())}, frame {frame}", size=11)
    return figure


def strain_maps(tracked: xr.Dataset) -> Figure:
    """Show the first subject's principal strains at their peak, drawn where the tissue lay at first.

    Parameters
    ----------
    tracked
        The result of ``ta.tagged.track``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.strain_maps(ta.open_store("tracked.zarr")).savefig("figure.pdf")
    """
    one = _first(tracked)
    frame = one["frame"].values[np.nan_to_num(_courses(one)[:, 0]).argmax()]
    principal = _sampled(one, one["principal_strain"].sel(frame=frame), _plane(one).points()[0])
    most = max(np.percentile(np.abs(np.nan_to_num(principal)), 99), 0.01)
    figure, found = panels(2, columns=2, height=4.4)
    for axes, values, name in zip(found, principal[[0, -1]], ("lengthening", "shortening"), strict=True):
        order = _show(axes, one, one["frame"].values[0])
        options: dict = {"cmap": "RdBu_r", "clim": (-most, most), "aspect": axes.get_aspect()}
        limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
        image = axes.imshow(values.T if order[0] else values, origin="lower", **options)
        axes.set(title=f"Most {name} in frame {frame}", **limits)
    figure.colorbar(image, ax=found, label="Green-Lagrange strain", shrink=0.7)
    return figure


def strain_over_time(tracked: xr.Dataset) -> Figure:
    """Show each subject's mean principal strains, and how much of its tissue can be read, in each frame.

    Parameters
    ----------
    tracked
        The result of ``ta.tagged.track``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.strain_over_time(ta.open_store("tracked.zarr")).savefig("figure.pdf")
    """
    some = validate(tracked, "tagged").isel(subject=slice(MOST_SUBJECTS))
    some = some.isel(frame=evenly(some.sizes["frame"], _MOST_FRAMES))
    strains = np.array([_courses(some.isel(subject=[n])) for n in range(some.sizes["subject"])])
    courses = {
        "most lengthening strain": strains[..., 0],
        "most shortening strain": strains[..., -1],
        "tags that can be read": some["readable"].values,
    }
    figure, found = panels(3, height=3.0)
    for axes, (label, values) in zip(found, courses.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        lines = axes.plot(some["frame"], values.T)
        axes.set(xlabel="frame", ylabel=label)
        whole_ticks(axes)
    found[2].set_ylim(0, 1.03)
    found[2].yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, lines, some["subject"].values.tolist())
    return figure


def tag_table(tracked: xr.Dataset) -> pd.DataFrame:
    """List the tags that were found in each subject's movies."""
    tracked = validate(tracked, "tagged")
    stack, spacing, way = (tracked[f"tag_{name}"].values for name in ("stack", "spacing", "direction"))
    rows = [
        (tracked["subject"].values[n], int(stack[n, k]) + 1, Tags(2 * np.pi * way[n, k] / spacing[n, k], 0))
        for n, k in np.argwhere(spacing > 0)
    ]
    return pd.DataFrame(
        [(*row[:2], row[2].described()) for row in rows], columns=["subject", "store", "tags"]
    )


def grid_lines(one: xr.Dataset, frame: int) -> np.ndarray:
    """Return one subject's tracked grid as ``(point, 2)`` positions ``(picture_x, picture_y)``.

    In the first frame the lines lie one tag spacing apart. NaN breaks them, between lines and wherever the
    tags cannot be read. Every frame has the same points.
    """
    plane = _plane(one)
    apart = np.nanmin(one["tag_spacing"].values) / plane.spacing
    lines = []
    for along, across in (0, 1), (1, 0):
        run = np.r_[np.arange(0, plane.size[along], max(apart[along] / 4, 1)), np.nan]
        index = np.zeros((int(plane.size[across] / apart[across]), len(run), 3))
        index[..., along], index[..., across] = run, apart[across] * (np.arange(len(index))[:, None] + 0.5)
        lines.append(plane.to_world(index.reshape(-1, 3)))
    start = np.concatenate(lines)
    moved = plane.to_index(transform(one, one["subject"].item(), frame).map_points(start))[:, :2]
    readable = np.isfinite(_sampled(one, one["volume_change"].sel(frame=frame), start))
    return np.where(readable[:, None], moved, np.nan)


def _first(tracked: xr.Dataset) -> xr.Dataset:
    """Return the first subject, without its padding in time."""
    one = validate(tracked, "tagged").isel(subject=[0])
    own = np.flatnonzero(np.isfinite(one["time"].values[0]))
    return one.isel(frame=own[evenly(len(own), _MOST_FRAMES)])


def _plane(one: xr.Dataset) -> Grid:
    return Grid(one["picture"].shape[2:], one["picture_affine"].values[0])


def _courses(one: xr.Dataset) -> np.ndarray:
    """Return one subject's ``(frame, principal)`` means over the tissue that can be read."""
    values = one["principal_strain"].values[0]
    count = np.isfinite(values).sum(axis=(2, 3, 4))
    return np.nansum(values, axis=(2, 3, 4)) / np.where(count, count, np.nan)


def _sampled(one: xr.Dataset, variable: xr.DataArray, points: np.ndarray) -> np.ndarray:
    """Return a variable of one subject at the voxels nearest to LPS points, or NaN outside."""
    grid = grid_of(one.isel(subject=0))
    index = np.rint(grid.to_index(points))
    inside = ((index >= 0) & (index < grid.size)).all(axis=-1)
    x, y, z = np.moveaxis(np.where(inside[..., None], index, 0).astype(int), -1, 0)
    return np.where(inside, variable.values[0][..., z, y, x], np.nan)


def _show(axes: Axes, one: xr.Dataset, frame: int) -> list[int]:
    """Draw a frame's tags the usual way up. Return which axes of the picture run across and upwards."""
    plane, values = _plane(one), one["picture"].sel(frame=frame).values[0, 0]
    ways = plane.affine[:3, :2]
    nearest = np.abs(ways).argmax(axis=0)
    order = [0, 1] if nearest[0] <= nearest[1] else [1, 0]
    limits = np.percentile(np.nan_to_num(values), (0, 99.5))
    aspect = plane.spacing[order[1]] / plane.spacing[order[0]]
    axes.imshow(values.T if order[0] else values, cmap="gray", clim=limits, aspect=aspect, origin="lower")
    across, upwards = (ways[nearest[axis], axis] for axis in order)
    axes.xaxis.set_inverted(across < 0)
    axes.yaxis.set_inverted((upwards < 0) != (nearest[order[1]] == 1))  # an axial slice has its front on top
    axes.set(xticks=[], yticks=[], xlabel=f"{_DIRECTIONS[nearest[order[0]]]} →")
    return order
