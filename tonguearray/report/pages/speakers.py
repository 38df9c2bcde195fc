"""Speakers against an atlas: their aligned movies, and how well each fits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.annotations.playback import study_columns
from tonguearray.atlas.core.registered import NOT_ALIGNED
from tonguearray.atlas.maps import aligned
from tonguearray.atlas.modes.synthesis import event_frames
from tonguearray.cine.movies import evenly
from tonguearray.errors import TongueArrayError
from tonguearray.names import listed
from tonguearray.report.pages.section import Section
from tonguearray.report.style import MOST_POINTS, RED, WIDTH, checked, left_out, plain
from tonguearray.report.viewer.clips import Json, clip, curve, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, Layers, View, as_guide, loaded
from tonguearray.store import open_store

MOST_SPEAKERS, MOST_ROWS = 24, 100


def speaker_note(cine: xr.Dataset | None) -> str:
    """Return a note on what is shown of each speaker, with or without their own movies."""
    if cine is None:
        return (
            "The speakers' own images are not shown, as they are in their cine store. To see each one's "
            "aligned movie, make the report again with --cine STORE."
        )
    return (
        "Each speaker's own movie is aligned to the atlas in space and time. Where that has worked, their "
        "tissue follows the atlas's white outline."
    )


def with_events(atlas: xr.Dataset) -> xr.Dataset:
    """Return an atlas's frames and times, with the times of its events for the viewer's timeline."""
    timeline, events = xr.Dataset(coords=atlas["time"].coords), event_frames(atlas)
    if events is None or is_selection(atlas):
        return timeline
    times = np.interp(events.values, atlas["frame"].values, atlas["time"].values, np.nan, np.nan)
    return timeline.assign(event_time=events.copy(data=times))


def speaker_viewer(atlas: xr.Dataset, cine: xr.Dataset | None, view: View, held: Layers) -> Json:
    """Describe the speakers that fit worst, each beside the atlas's movie."""
    cohort = whole_store(atlas) if is_selection(atlas) else atlas
    chosen, timeline, clips = worst_first(atlas)[:MOST_SPEAKERS], with_events(cohort), []
    count, atlas = atlas.sizes["subject"], atlas.isel(subject=chosen)
    movies = aligned_movies(atlas, cine)
    reasons, room = exclusions(atlas), PAGE_BYTES * 55 // 100 // len(chosen)
    for number in range(len(chosen)):
        one, layers = atlas.isel(subject=number), list(held.values())
        if "displacement" in one:
            steps, nodes = one["displacement"], one["node_affine"].values
            name = "step from the atlas's tissue to the speaker's"
            layers.append(view.vectors(steps, nodes, room // 5, role="arrows", name=name))
        rows, note = own_row(one, movies, view, held, room * 4 // 5)
        lost = np.flatnonzero(~one["included"].values if "included" in one else ())
        described = clip(
            f"{one['subject'].item()}{' (left out)' if reasons[number] else ''}",
            timeline.assign_coords(subject=one["subject"].item()).assign_coords(study_columns(one)),
            view.scene(rows | {"atlas": layers}),
            among=len(chosen),
            notes=[note],
            marks={"left-out": atlas["frame"].values[lost]},
            curves=speaker_curves(one, cohort),
            finding=" ".join(_verdict(one, cohort, reasons[number])),
        )
        clips.append(described)
    return viewer(clips, of=count)


def aligned_movies(result: xr.Dataset, cine: xr.Dataset | None) -> dict[str, xr.DataArray] | None:
    """Return by name the aligned movies of the speakers that have one, or None without a cine."""
    if cine is None or not {"displacement", "source_frame"} <= set(result):
        return None
    placed = np.isfinite(result["to_scanner"].values).all(axis=(1, 2))
    placed &= np.isfinite(result["source_frame"].values).any(axis=1)
    if not (placed & np.isin(result["subject"].values, cine["subject"].values)).any():
        return {}
    movies = loaded(aligned(result.isel(subject=placed), cine).to_dataset())["image"]
    return {movie["subject"].item(): movie for movie in movies}


def own_row(
    one: xr.Dataset, movies: dict[str, xr.DataArray] | None, view: View, held: Layers, room: int
) -> tuple[dict[str, list[Json]], str]:
    """Return a scene's row for one speaker's aligned movie under the atlas's outline, and a note."""
    if movies is None or one["subject"].item() not in movies:
        return {}, "" if movies is None else "This speaker has no aligned movie."
    own = view.hold(movies[one["subject"].item()].to_dataset(), room)
    return {"speaker": [own["image"], as_guide(held, "the atlas's outline")]}, ""


def speaker_curves(one: xr.Dataset, cohort: xr.Dataset) -> Iterator[Json]:
    """Yield a speaker's similarity and head movement in each frame, beside the cohort's median."""
    for name, title in (("similarity", "similarity"), ("head_movement", "head movement (mm)")):
        if name in one and "frame" in one[name].dims:
            lines = {"this speaker": one[name].values}
            if cohort.sizes["subject"] > 2:
                lines["median"] = pd.DataFrame(cohort[name].values).median().to_numpy()
            yield curve(title, lines)


def _verdict(one: xr.Dataset, cohort: xr.Dataset, reason: str) -> Iterator[str]:
    """Yield sentences on whether a speaker counts, how they rank, and what may be the cause."""
    frames = one["frame"].values
    if reason:
        yield f"This recording is left out of the atlas, as it {reason}."
    elif "included" in one and (lost := int((~one["included"].values).sum())):
        yield f"Left out of {lost} of the {len(frames)} frames, which the timeline marks."
    if "similarity" in one and np.isfinite(own := one["similarity"].values).any():
        means, mean = pd.DataFrame(cohort["similarity"].values).mean(axis=1), np.nanmean(own)
        rank = (
            f", which ranks {(means > mean + 1e-9).sum() + 1} of {len(means)} (median {means.median():.2f})"
        )
        yield f"Mean similarity {mean:.2f}{rank if len(means) > 1 else ''}."
        yield f"It is lowest in frame {frames[np.nanargmin(own)]}, at {np.nanmin(own):.2f}."
    if "agreement" in one and np.isfinite(agreement := float(one["agreement"])):
        usual = cohort["agreement"].to_series().median()
        yield f"Their speech correlates with the others' at {agreement:.2f} (median {usual:.2f})."
    if "artefact" in one and (spoilt := one["own_frame_number"].values[one["artefact"].values]).size:
        yield f"These frames of their own movie are artefacts: {listed(spoilt.astype(int).tolist())}."
    if "reference_similarity" in one:
        anatomy, usual = (
            float(one["reference_similarity"]),
            cohort["reference_similarity"].to_series().median(),
        )
        if anatomy < 0.85 * usual:
            yield (
                f"The head fits badly before any motion ({anatomy:.2f} against a median of {usual:.2f}), so "
                "check its orientation, field of view and contrast."
            )
    if "head_movement" in one and (moved := np.fmax.reduce(one["head_movement"].values, axis=None)) >= 0:
        yield (
            f"The head moves by up to {moved:.1f} mm, which is taken out."
            if moved >= 0.05
            else "The head keeps still."
        )
    if "least_jacobian" in one and (folded := one["least_jacobian"].values <= 0).any():
        yield f"The map folds tissue in {folded.sum()} frames, first in frame {frames[folded.argmax()]}."


def quality_section(atlas: xr.Dataset) -> Iterator[Section]:
    """Yield how well each subject agrees with the mean, if the dataset says."""
    if "subject" in atlas.coords and ("similarity" in atlas or "reference_similarity" in atlas):
        note = (
            "How closely each aligned subject resembles the mean, from 0 to 1, worst first. Noise lowers "
            "this for everyone, so look into a subject that lies well below the rest."
        )
        note += " A cross marks a frame that was left out." if "included" in atlas else ""
        note += (
            " A Jacobian above 0 means that no tissue is folded over." if "least_jacobian" in atlas else ""
        )
        yield Section(
            "Quality",
            note,
            partial(quality, atlas) if "similarity" in atlas else None,
            partial(quality_table, atlas),
        )


def quality(atlas: xr.Dataset) -> Figure:
    """Draw how well each subject agrees with the atlas in each frame. A cross marks a frame left out.

    Parameters
    ----------
    atlas
        An atlas as it was built, or a comparison. The 100 worst subjects are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.quality(atlas).savefig("quality.pdf")
    """
    atlas = checked(atlas, "atlas", "comparison", needs="similarity")
    worst = worst_first(atlas)[:MOST_ROWS]
    some = atlas.isel(subject=worst, frame=evenly(atlas.sizes["frame"], MOST_POINTS))
    values, frames = some["similarity"].to_pandas(), some["frame"].values
    figure = Figure(figsize=(WIDTH, 1.1 + 0.22 * max(len(values), 3)), layout="constrained")
    axes, ticks = figure.subplots(), range(0, len(frames), -(-len(frames) // 13))
    # The colours reach well down, so that small differences look small.
    limits = min(values.min().min(), 0.6 * values.max().max()), values.max().max()
    image = axes.imshow(
        values, clim=np.nan_to_num(limits), aspect="auto", interpolation="none", origin="upper"
    )
    if "included" in some:
        axes.plot(*np.nonzero(~some["included"].values)[::-1], "x", color=RED, markersize=4)
    axes.set_yticks(range(len(values)), [plain(name) for name in values.index])
    axes.set_xticks(ticks, map(str, frames[ticks]))
    axes.set_xlabel("frame")
    figure.colorbar(image, label="similarity", aspect=4 + len(values), pad=0.02)
    return left_out(figure, len(worst), atlas.sizes["subject"], "subjects, worst first")


def quality_table(atlas: xr.Dataset) -> pd.DataFrame:
    """Return each subject's figures of quality, worst first."""
    measures = {
        "mean similarity": ("similarity", "mean"),
        "lowest similarity": ("similarity", "min"),
        "similarity to the reference": ("reference_similarity", "min"),
        "speech like the others' (r)": ("agreement", "min"),
        "frames counted": ("included", "sum"),
        "head movement (mm)": ("head_movement", "max"),
        "least Jacobian": ("least_jacobian", "min"),
        "inverse error (mm)": ("inverse_error", "max"),
    }
    table = pd.DataFrame({"subject": atlas["subject"].values})
    for title, (name, reduction) in measures.items():
        if name in atlas:
            table[title] = pd.DataFrame(atlas[name].values).agg(reduction, axis=1)
    if any(reasons := exclusions(atlas)):
        table.insert(1, "left out, as it", reasons)
    return table.assign(**study_columns(atlas, "subject")).iloc[worst_first(atlas)]


def worst_first(atlas: xr.Dataset) -> np.ndarray:
    """Return the subjects' positions: those that were left out, and then the others by rising similarity."""
    names = [name for name in ("reference_similarity", "similarity", "included") if name in atlas]
    means = [pd.DataFrame(atlas[name].values).mean(axis=1).fillna(-1) for name in names]
    return np.lexsort([*means, [not reason for reason in exclusions(atlas)]])


def exclusions(atlas: xr.Dataset) -> list[str]:
    """Return why each subject was left out. The text follows "as it", and is empty for a member."""
    if "exclusion" in atlas:
        return atlas["exclusion"].values.tolist()
    weights = atlas["weight"].values if "weight" in atlas else np.ones(atlas.sizes["subject"])
    return [NOT_ALIGNED if weight == 0 else "" for weight in weights]


def is_selection(atlas: xr.Dataset) -> bool:
    """Return whether the dataset holds only some of the subjects that its mean was made from."""
    return "weight" in atlas and bool(atlas["weight"].sum() < 0.999)


def whole_store(selection: xr.Dataset) -> xr.Dataset:
    """Return the same frames for all subjects of the store that a selection was read from, if it is there."""
    if (source := str(selection.encoding.get("source", ""))) and "://" not in source:
        with suppress(TongueArrayError, KeyError):
            whole = open_store(source)
            if whole.attrs == selection.attrs:
                return whole.sel(frame=selection["frame"].values)
    return selection
