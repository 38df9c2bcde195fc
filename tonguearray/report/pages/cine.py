"""The page of a cohort's movies, and its figures."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.annotations.playback import study_columns
from tonguearray.blocks import lengths
from tonguearray.cine.movies import evenly, own_movie
from tonguearray.grid import AXES
from tonguearray.recordings import unpadded
from tonguearray.report.pages.section import BORROWED, SIDES, Section, confidence_of
from tonguearray.report.slices import show_first
from tonguearray.report.style import BARE, MOST_PANELS, WIDTH, left_out, panels
from tonguearray.report.viewer.clips import Json, clip, each_subject
from tonguearray.report.viewer.slices import PAGE_BYTES, movie_scene
from tonguearray.schema import validate
from tonguearray.store.direct import direct


def cine_sections(cine: xr.Dataset) -> Iterator[Section]:
    """Yield each subject's movie, and the cohort at a glance."""
    note = f"Each subject is shown on its own grid. {SIDES}"
    yield Section("Movies", note, viewer=partial(each_subject, cine, movie_clip), personal=True)
    note = "Every head should be upright and, from the side, face left."
    if "confidence" in cine:
        note += " Confidence runs from 0 to 1. Check the masks of the subjects with the least."
    yield Section("Subjects", note, partial(first_frames, cine), partial(cohort_table, cine))


def movie_clip(movie: xr.Dataset, among: int) -> Json:
    """Describe one subject's movie, which shares the page with ``among - 1`` others."""
    curves, marks = confidence_of(movie)
    marked = np.flatnonzero(np.isin(movie["frame"].values, np.concatenate([*marks.values()])))
    scene = movie_scene(movie, PAGE_BYTES // among, first=marked)
    notes = [BORROWED] if movie.get("borrowed", False) else []
    return clip(movie["subject"].item(), movie, scene, among=among, notes=notes, marks=marks, curves=curves)


def first_frames(cine: xr.Dataset) -> Figure:
    """Draw each subject's first traced frame, or else the first frame, from the side if possible.

    Parameters
    ----------
    cine
        A cohort's movies. Up to 48 subjects are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=1, shape=(24, 24, 1))
    >>> ta.report.first_frames(cine).savefig("subjects.png")
    """
    cine = direct(validate(cine, "cine").drop_dims(["audio_sample", "take", "interval"], errors="ignore"))
    subjects = evenly(cine.sizes["subject"], MOST_PANELS)
    height = min(WIDTH / min(len(subjects), 6), 3.5) + 0.25
    figure, found = panels(cine["subject"].values[subjects], columns=6, height=height, margins=BARE)
    for axes, subject in zip(found, subjects, strict=True):
        movie = own_movie(cine, subject)
        first = np.argmax(np.asarray(movie.get("traced", movie.get("has_mask", False))))
        show_first(axes, movie.isel(frame=[first]).compute())
        if len(subjects) > 6:  # the few voxels of a thumbnail are quicker to save as they are
            axes.images[0].set_interpolation("none")
    return left_out(figure, len(subjects), cine.sizes["subject"], "subjects")


def cohort_table(cine: xr.Dataset) -> pd.DataFrame:
    """Return each subject's grid, length and traced frames, and how far its other masks can be trusted."""
    # A selection may have cropped the voxels, or skipped some.
    axes, counts = [cine[axis].values for axis in AXES[::-1]], lengths(cine)
    sizes = np.transpose([*map(np.searchsorted, map(np.sort, axes), cine["extent"].values.T[::-1])])
    steps = [np.abs(np.diff(along)).max(initial=1) for along in axes]
    spacings = np.linalg.norm(cine["affine"].values[:, :3, :3], axis=1) * steps
    names = [name for name in ("time", "traced", "has_mask", "confidence", "trace_next") if name in cine]
    frames = pd.DataFrame({name: unpadded(cine.variables[name], counts) for name in names})
    own = frames.groupby(np.arange(len(counts)).repeat(counts))
    table = pd.DataFrame({"subject": cine["subject"].values})
    table["voxels (x, y, z)"] = [" × ".join(map(str, size)) for size in sizes]
    table["spacing (mm)"] = [" × ".join(f"{side:.3g}" for side in spacing) for spacing in spacings]
    table["frames"], seconds = counts, own["time"].max() - own["time"].min()
    table["frames a second"] = (own["time"].count() - 1) / seconds.where(seconds > 0)
    if "has_mask" in frames:
        table["traced frames"] = own["traced" if "traced" in frames else "has_mask"].sum()
        table["frames with a mask"] = own["has_mask"].sum()
    if "confidence" in frames:
        table["median confidence"] = own["confidence"].median()
    if "trace_next" in frames:
        numbers = cine["frame"].values
        table["worth tracing"] = own["trace_next"].agg(lambda each: numbers[np.flatnonzero(each)].tolist())
    return table.assign(**study_columns(cine, "subject"))
