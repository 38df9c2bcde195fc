"""The page of a cohort's movies."""

from collections.abc import Iterator
from functools import partial

import xarray as xr

from tonguearray.cine.movies import evenly, own_movie, traced_frames
from tonguearray.cine.planes import centre_of
from tonguearray.grid import grid_of
from tonguearray.report import cine_figures
from tonguearray.report.pages.section import SIDES, Section, more_frames, some_subjects
from tonguearray.report.style import some_of
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded


def cine_sections(cine: xr.Dataset) -> Iterator[Section]:
    """Yield each subject's movie, and the cohort at a glance."""
    cine, count = loaded(cine), cine.sizes["subject"]
    note = f"Each subject is shown on its own grid. {SIDES}{some_subjects(MOST_CLIPS, count)}"
    yield Section("Movies", note, viewer=partial(_movies, cine), personal=True)
    yield Section(
        "Subjects",
        "Every head should be upright and, from the side, face left."
        + some_of(cine_figures.MOST_PICTURES, count, "subjects"),
        partial(cine_figures.first_frames, cine),
        partial(cine_figures.cohort_table, cine),
    )


def _movies(cine: xr.Dataset) -> Json:
    subjects = evenly(cine.sizes["subject"], MOST_CLIPS)
    return viewer([movie_clip(own_movie(cine, subject), len(subjects)) for subject in subjects])


def movie_clip(movie: xr.Dataset, among: int) -> Json:
    """Describe one subject's movie, which shares the page with ``among - 1`` others."""
    movie = loaded(movie)
    view, traced = View(grid_of(movie), centre_of(movie)), traced_frames(movie)
    held = view.hold(movie, PAGE_BYTES // among, first=traced)
    return clip(
        movie["subject"].item(),
        movie,
        view.scene({"": list(held.layers.values())}),
        among=among,
        notes=[more_frames(held.note)],
        marks=("traced", movie["frame"].values[traced]),
    )
