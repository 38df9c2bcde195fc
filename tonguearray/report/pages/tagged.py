"""The page of motion and strain from tagged MRI."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.cine.movies import evenly, own_movie
from tonguearray.grid import AXES, Grid, grid_of
from tonguearray.report import tagged_figures
from tonguearray.report.pages.section import SIDES, Section, more_frames, some_subjects
from tonguearray.report.style import Scale, signed_scale
from tonguearray.report.viewer.clips import Json, clip, curve, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded, still

_MOST_SUBJECTS, _MOST_LINES = 24, 24
_SCALES = {
    "lengthening": Scale("most lengthening strain", "magma", {0: "0", 0.25: "0.25", 0.5: "0.5 or more"}),
    "shortening": Scale("most shortening strain", "viridis", {-0.3: "−0.3 or less", -0.15: "−0.15", 0: "0"}),
    "volume_change": signed_scale("change of volume, or in a slice of area", 0.3),
}


def tagged_sections(result: xr.Dataset) -> Iterator[Section]:
    """Yield the tracked grid on the tags, the strain in each slice, and how well the tags could be read."""
    subjects = evenly(result.sizes["subject"], _MOST_SUBJECTS)
    movies = [loaded(own_movie(result, subject)) for subject in subjects]
    others = some_subjects(len(movies), result.sizes["subject"])
    note = "The grid is straight in the first frame, and is carried along by the motion that was found. "
    note += f"It should bend as the tags do, and it stops where they cannot be read.{others}"
    yield Section(
        "Tags", note, viewer=lambda: viewer([_tags(each, len(movies)) for each in movies]), personal=True
    )
    note = (
        "Each piece of tissue is drawn where it lay in the first frame, and arrows show where it has gone. "
    )
    note += f"Tissue is grey where its tags can no longer be read. {SIDES}"
    yield Section("Strain", note, viewer=lambda: viewer([_strain(movie, len(movies)) for movie in movies]))
    note = "The first subject, in four frames."
    yield Section("The tracked grid", note, partial(tagged_figures.tracked_grid, result))
    note = "The first subject's largest lengthening and shortening, where the tissue lay in the first frame."
    yield Section("Strain at its peak", note, partial(tagged_figures.strain_maps, result))
    note = "Means over all tissue whose tags can be read, still tissue included."
    yield Section("Strain over time", note, partial(tagged_figures.strain_over_time, result))
    yield Section("Tags found", table=partial(tagged_figures.tag_table, result))


def _tags(movie: xr.Dataset, among: int) -> Json:
    picture, room = movie["picture"].values, PAGE_BYTES // 5 // among
    rows, columns = (
        np.flatnonzero(np.isfinite(picture).any(axis=(0, 1, axis))).max(initial=0) for axis in (3, 2)
    )
    picture = picture[..., : rows + 1, : columns + 1]
    grid = Grid(picture.shape[1:], movie["picture_affine"].values)
    view = View(grid, grid.centre)
    held = view.hold(
        xr.Dataset({"image": (("frame", *AXES), picture)}, {"frame": movie["frame"].values}), room
    )
    spacing = float(np.nanmin(movie["tag_spacing"].values))
    mm = spacing * np.ceil((grid.size * grid.spacing).max() / spacing / _MOST_LINES)
    lines = view.vectors(_steps(movie), grid_of(movie).affine, room, role="grid", name="tracked grid", mm=mm)
    return clip(
        movie["subject"].item(),
        movie,
        view.scene({"": [held.layers["image"], lines]}),
        notes=[more_frames(held.note)],
        curves=[curve("tags that can be read (%)", {"": 100 * movie["readable"].values})],
    )


def _strain(movie: xr.Dataset, among: int) -> Json:
    grid, strain, room = grid_of(movie), movie["principal_strain"], PAGE_BYTES // 5 // among
    view = View(grid, grid.centre)
    maps = {"lengthening": strain[:, 0], "shortening": strain[:, -1], "volume_change": movie["volume_change"]}
    held = view.hold(
        xr.Dataset({name: each.reset_coords(drop=True) for name, each in maps.items()}),
        2 * room,
        scales=_SCALES,
    )
    tissue = movie["volume_change"][0].notnull().astype(np.float32).reset_coords(drop=True)
    backdrop = view.hold(still({"image": tissue}), room // 4, limits=(0, 2.5)).layers["image"]
    arrows = view.vectors(_steps(movie), grid.affine, room, role="arrows", name="step since the first frame")
    middle = movie["frame"].values[movie.sizes["frame"] // 2]
    scene = view.scene({"": [backdrop, *held.layers.values(), arrows]})
    described = clip(movie["subject"].item(), movie, scene, notes=[more_frames(held.note)])
    return described | {"first": int(middle - movie["frame"].values[0])}


def _steps(movie: xr.Dataset) -> xr.DataArray:
    """Return the displacement where the tags could be read."""
    return movie["displacement"].where(movie["volume_change"].notnull())
