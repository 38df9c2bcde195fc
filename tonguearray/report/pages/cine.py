"""The page of a cohort's movies, and its figures."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.cine.movies import evenly, own_movie, traced_frames
from tonguearray.cine.planes import centre_of, planes_of, read_planes, window
from tonguearray.grid import grid_of
from tonguearray.report.pages.section import SIDES, Section, covariates, more_frames, some_subjects
from tonguearray.report.slices import show
from tonguearray.report.style import WIDTH, panels, plain, some_of
from tonguearray.report.viewer.clips import MOST_CLIPS, Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, View, loaded
from tonguearray.schema import validate

MOST_PICTURES = 36


def cine_sections(cine: xr.Dataset) -> Iterator[Section]:
    """Yield each subject's movie, and the cohort at a glance."""
    cine, count = loaded(cine), cine.sizes["subject"]
    note = f"Each subject is shown on its own grid. {SIDES}{some_subjects(MOST_CLIPS, count)}"
    yield Section("Movies", note, viewer=partial(_movies, cine), personal=True)
    yield Section(
        "Subjects",
        "Every head should be upright and, from the side, face left."
        + some_of(MOST_PICTURES, count, "subjects"),
        partial(first_frames, cine),
        partial(cohort_table, cine),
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


def first_frames(cine: xr.Dataset) -> Figure:
    """Draw each subject's first traced frame, or else the first frame, from the side if possible.

    Parameters
    ----------
    cine
        A cohort's movies. Up to 36 subjects are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=1, shape=(24, 24, 1))
    >>> ta.report.first_frames(cine).savefig("subjects.png")
    """
    cine = validate(cine, "cine")
    subjects = evenly(cine.sizes["subject"], MOST_PICTURES)
    figure, found = panels(len(subjects), columns=6, height=min(WIDTH / min(len(subjects), 6), 3.5) + 0.25)
    for axes, subject in zip(found, subjects, strict=True):
        movie = own_movie(cine, subject)
        movie = movie.isel(frame=[movie["has_mask"].values.argmax() if "has_mask" in movie else 0]).compute()
        plane = planes_of(grid_of(movie), centre_of(movie))[0]
        layers = {name: values[0] for name, values in read_planes(movie, [plane])[0].items()}
        show(axes, plane, layers, window([layers["image"]]))
        axes.set_title(plain(movie["subject"].item(), 18), size=10)
    return figure


def cohort_table(cine: xr.Dataset) -> pd.DataFrame:
    """Return each subject's grid, length and traced frames."""
    rows = []
    for subject, name in enumerate(cine["subject"].values):
        movie = own_movie(cine.drop_vars(["image", "mask"], errors="ignore"), subject)
        grid, time = grid_of(movie), movie["time"].dropna("frame").values
        row = {
            "subject": name,
            "voxels (x, y, z)": " × ".join(map(str, grid.size)),
            "spacing (mm)": " × ".join(f"{side:.3g}" for side in grid.spacing),
            "frames": movie.sizes["frame"],
            "frames a second": (time.size - 1) / np.ptp(time) if time.size and np.ptp(time) else np.nan,
        }
        rows.append(row | ({"traced frames": int(movie["has_mask"].sum())} if "has_mask" in movie else {}))
    return pd.DataFrame(rows).assign(**covariates(cine))
