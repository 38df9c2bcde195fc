"""The page of motion and strain from tagged MRI, and its figures."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.cine.movies import evenly, own_movie
from tonguearray.cine.planes import nearest_voxels
from tonguearray.grid import AXES, grid_of
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.slices import colour, colour_key, show_first
from tonguearray.report.style import Scale, left_out, over_frames, panels, signed_scale
from tonguearray.report.viewer.clips import Json, clip, curve, each_subject
from tonguearray.report.viewer.slices import PAGE_BYTES, View, still
from tonguearray.schema import validate
from tonguearray.tagged.pattern import described
from tonguearray.tagged.pipeline import transform

_MOST_SUBJECTS, _MOST_LINES = 24, 24
_SCALES = {
    "lengthening": Scale("most lengthening strain", "magma", {0: "0", 0.25: "0.25", 0.5: "0.5 or more"}),
    "shortening": Scale("most shortening strain", "viridis", {-0.3: "−0.3 or less", -0.15: "−0.15", 0: "0"}),
    "volume_change": signed_scale("change of volume, or in a slice of area", 0.3),
}
_MOST_FRAMES, _WAYS = 60, ("lengthening", "shortening")


def tagged_sections(result: xr.Dataset) -> Iterator[Section]:
    """Yield the tracked grid on the tags, the strain in each slice, and how well the tags could be read."""
    offered = partial(each_subject, result, most=_MOST_SUBJECTS)
    note = "The grid is straight in the first frame, and is carried along by the motion that was found. "
    note += "It should bend as the tags do, and it stops where they cannot be read."
    yield Section("Tags", note, viewer=partial(offered, _tags), personal=True)
    note = "Each piece of tissue is drawn where it lay in the first frame, and arrows show where it has "
    note += f"gone. Tissue is grey where its tags can no longer be read. {SIDES}"
    yield Section("Strain", note, viewer=partial(offered, _strain))
    note = "The first subject, in four frames."
    yield Section("The tracked grid", note, partial(tracked_grid, result))
    note = "The first subject's largest lengthening and shortening, where the tissue lay in the first frame."
    yield Section("Strain at its peak", note, partial(strain_maps, result))
    note = "Means over all tissue whose tags can be read, still tissue included."
    yield Section("Strain over time", note, partial(strain_over_time, result))
    yield Section("Tags found", table=partial(tag_table, result))


def _tags(movie: xr.Dataset, among: int) -> Json:
    room = PAGE_BYTES // 5 // among
    grid = grid_of(picture := _picture(movie))
    view = View(grid, grid.centre)
    spacing = float(np.nanmin(movie["tag_spacing"].values))
    mm = spacing * np.ceil((grid.size * grid.spacing).max() / spacing / _MOST_LINES)
    lines = view.vectors(_steps(movie), grid_of(movie).affine, room, role="grid", name="tracked grid", mm=mm)
    scene = view.scene({"": [view.hold(picture, room)["image"], lines]})
    readable = curve("tags that can be read (%)", {"": 100 * movie["readable"].values})
    return clip(movie["subject"].item(), movie, scene, curves=[readable])


def _strain(movie: xr.Dataset, among: int) -> Json:
    grid, strain, room = grid_of(movie), movie["principal_strain"], PAGE_BYTES // 5 // among
    view = View(grid, grid.centre)
    maps = {"lengthening": strain[:, 0], "shortening": strain[:, -1], "volume_change": movie["volume_change"]}
    maps = {name: each.reset_coords(drop=True) for name, each in maps.items()}
    colours = view.hold(xr.Dataset(maps), 2 * room, scales=_SCALES)
    tissue = movie["volume_change"][0].notnull().astype(np.float32).reset_coords(drop=True)
    backdrop = view.hold(still({"image": tissue}), room // 4, limits=(0, 2.5))["image"]
    arrows = view.vectors(_steps(movie), grid.affine, room, role="arrows", name="step since the first frame")
    middle = movie["frame"].values[movie.sizes["frame"] // 2]
    scene = view.scene({"": [backdrop, *colours.values(), arrows]})
    return clip(movie["subject"].item(), movie, scene) | {"first": int(middle - movie["frame"].values[0])}


def _picture(movie: xr.Dataset) -> xr.Dataset:
    """Return one subject's picture of the tags as a movie of its own, without the padding."""
    image = movie["picture"].values
    _, _, rows, columns = np.nonzero(np.isfinite(image).any(axis=(0, 1), keepdims=True))
    image = image[..., : rows.max(initial=0) + 1, : columns.max(initial=0) + 1]
    voxels = {axis: np.arange(size) for axis, size in zip(AXES, image.shape[1:], strict=True)}
    variables = {"image": (("frame", *AXES), image), "affine": movie["picture_affine"].variable}
    return xr.Dataset(variables, voxels | {"frame": movie["frame"].values})


def _steps(movie: xr.Dataset) -> xr.DataArray:
    """Return the displacement where the tags could be read."""
    return movie["displacement"].where(movie["volume_change"].notnull())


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
    one = own_movie(tracked := validate(tracked, "tagged"), 0)
    picture = _picture(one.isel(frame=evenly(one.sizes["frame"], 4)))
    frames = picture["frame"].values
    figure, found = panels([f"{one['subject'].item()}, frame {n}" for n in frames], columns=2, height=4.6)
    for axes, frame in zip(found, frames, strict=True):
        plane = show_first(axes, picture.sel(frame=[frame]))
        places = grid_of(picture).to_world(np.pad(grid_lines(tracked, frame), [(0, 0), (0, 1)]))
        axes.plot(*plane.grid.to_index(places).T[:2], color="#F0E442", linewidth=0.7)
    return left_out(figure, 1, tracked["subject"].size, "subjects")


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
    one = own_movie(validate(tracked, "tagged"), 0)
    picture, strain = _picture(one.isel(frame=[0])), one["principal_strain"]
    strain = strain[evenly(len(strain), _MOST_FRAMES)].compute()
    peak = strain[strain[:, 0].mean(AXES).fillna(0).values.argmax()]
    scale = signed_scale("Green-Lagrange strain", max(0.01, float(abs(peak).quantile(0.99))))
    titles = [f"{one['subject'].item()}: most {way}, in frame {peak['frame']:d}" for way in _WAYS]
    figure, found = panels(titles, columns=2, height=4.4)
    for axes, values in zip(found, peak.values[[0, -1]], strict=True):
        plane = show_first(axes, picture)
        colour(axes, nearest_voxels(values, grid_of(one), plane.grid.points()[0]), scale)
    colour_key(figure, np.array(found), scale)
    return left_out(figure, 1, tracked["subject"].size, "subjects")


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
    tracked = validate(tracked, "tagged")
    some = tracked.isel(subject=slice(_MOST_SUBJECTS))
    some = some.isel(frame=evenly(some.sizes["frame"], _MOST_FRAMES))
    strains = np.array([own.compute().mean(AXES) for own in some["principal_strain"]])
    courses = {
        "most lengthening strain": strains[..., 0],
        "most shortening strain": strains[..., -1],
        "tags that can be read (%)": 100 * some["readable"].values,
    }
    figure = over_frames(some["frame"], courses, some["subject"])
    return left_out(figure, _MOST_SUBJECTS, tracked.sizes["subject"], "subjects")


def tag_table(tracked: xr.Dataset) -> pd.DataFrame:
    """List the tags that were found in each subject's movies."""
    stack, spacing, way = (tracked[f"tag_{name}"].values for name in ("stack", "spacing", "direction"))
    rows = [
        (tracked["subject"].values[n], int(stack[n, k]) + 1, described(spacing[n, k], way[n, k]))
        for n, k in np.argwhere(spacing > 0)
    ]
    return pd.DataFrame(rows, columns=["subject", "store", "tags"])


def grid_lines(tracked: xr.Dataset, frame: int) -> np.ndarray:
    """Return the first subject's tracked grid as ``(point, 2)`` positions ``(picture_x, picture_y)``.

    In the first frame the lines lie one tag spacing apart. NaN breaks them, between lines and wherever the
    tags cannot be read. Every frame has the same points.
    """
    one = own_movie(tracked, 0).sel(frame=[frame])
    plane, lines = grid_of(_picture(one)), []
    apart = np.nanmin(one["tag_spacing"].values) / plane.spacing
    for along, across in (0, 1), (1, 0):
        run = np.r_[np.arange(0, plane.size[along], max(apart[along] / 4, 1)), np.nan]
        index = np.zeros((int(plane.size[across] / apart[across]), len(run), 3))
        index[..., along], index[..., across] = run, apart[across] * (np.arange(len(index))[:, None] + 0.5)
        lines.append(plane.to_world(index.reshape(-1, 3)))
    start = np.concatenate(lines)
    readable = np.isfinite(nearest_voxels(one["volume_change"].values[0], grid_of(one), start))
    moved = transform(tracked, one["subject"].item(), frame).map_points(start)
    return np.where(readable[:, None], plane.to_index(moved)[:, :2], np.nan)
