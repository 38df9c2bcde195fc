"""The pages of an atlas and a reference: key frames, modes and muscles (Woo et al., Figures 4 to 6)."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tonguearray.atlas.modes.synthesis import event_frames
from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import MOST_LABELS, centre_of
from tonguearray.grid import grid_of, scaling
from tonguearray.report.pages.section import SIDES, Section
from tonguearray.report.pages.speakers import (
    is_selection,
    quality_section,
    speaker_note,
    speaker_viewer,
    with_events,
)
from tonguearray.report.pages.timing import timing_section
from tonguearray.report.slices import show_frames
from tonguearray.report.style import (
    COLOURS,
    GREY,
    MOST_POINTS,
    checked,
    left_out,
    legend,
    named_lines,
    over_frames,
    panels,
    plain,
    whole_ticks,
)
from tonguearray.report.viewer.clips import Json, clip, viewer
from tonguearray.report.viewer.slices import (
    PAGE_BYTES,
    Layers,
    View,
    as_guide,
    loaded,
    movie_scene,
    still,
    stride_for,
)
from tonguearray.schema.atlas import RELIABLE
from tonguearray.schema.muscles import measured

_MODES, _MODE_NODES = 4, 30_000
_PERCENTAGES = {
    "muscle_fibre_strain": "strain along the fibres (%)",
    "muscle_volume_change": "volume change (%)",
    "muscle_readable": "tags that can be read (%)",
}


def reference_sections(reference: xr.Dataset) -> Iterator[Section]:
    """Yield the reference image, and how well each subject fits it."""
    yield Section(
        "Reference image", SIDES, viewer=partial(_reference, reference), personal=_of_one(reference)
    )
    yield from quality_section(reference)


def atlas_sections(atlas: xr.Dataset, cine: xr.Dataset | None = None) -> Iterator[Section]:
    """Yield the mean movie, each speaker against it, the modes, the muscles and the timing."""
    atlas = loaded(atlas)
    view, speakers = View(grid_of(atlas), centre_of(atlas)), "subject" in atlas.coords
    held = cache(partial(view.hold, atlas, PAGE_BYTES * (35 if speakers else 70) // 100))
    whose = "all the atlas's speakers, not only those chosen" if is_selection(atlas) else "the speakers"
    note = f"The mean of {whose}, aligned in space and time. {SIDES}"
    yield Section("Movie", note, viewer=lambda: _movie(atlas, view, held()), personal=_of_one(atlas))
    yield Section("Key frames", figure=partial(key_frames, atlas))
    if speakers:
        note, each = f"Worst first. {speaker_note(cine)}", lambda: speaker_viewer(atlas, cine, view, held())
        yield Section("Speakers", note, viewer=each, personal=cine is not None)
    yield from quality_section(atlas)
    if atlas.sizes.get("mode") and "modes" in atlas:
        yield Section(
            "Modes",
            "How speakers differ. The sliders add up the modes, in standard deviations, and the sum deforms "
            "the whole volume. The white outline stays at the mean, and arrows show which way tissue goes. "
            f"Play swings the slider that you moved last. Up to {_MODES} modes are offered.",
            viewer=partial(_modes, atlas, view),
        )
    if atlas.sizes.get("mode") and "explained_variance" in atlas:
        note = "A hollow bar marks a mode of which over half may be noise."
        figure = partial(explained_variance, atlas)
        yield Section("Explained variance", note if "mode_reliability" in atlas else "", figure)
    if "muscle_displacement" in atlas:
        note = "Means over each muscle, from the frame that was labelled. "
        tagged = "muscle_principal_strain" in measured([*map(str, atlas)])
        note += "Strain is measured from tagged MRI." if tagged else "Showing strain would take tagged MRI."
        yield Section("Muscles", note, partial(muscle_motion, atlas))
    yield from timing_section(atlas)


def _of_one(atlas: xr.Dataset) -> bool:
    """Return whether the mean is made from one subject, and so is that person's own image."""
    return "weight" in atlas and bool(atlas["weight"].max() > 0.999)


def _reference(reference: xr.Dataset) -> Json:
    movie = still({"image": reference["reference_image"]}).assign(affine=reference["affine"])
    return viewer([clip("reference", movie, movie_scene(movie, PAGE_BYTES))])


def _movie(atlas: xr.Dataset, view: View, held: Layers) -> Json:
    return viewer([clip("atlas", with_events(atlas), view.scene({"": [*held.values()]}))])


def _modes(atlas: xr.Dataset, view: View) -> Json:
    """Describe the volumes and leading modes of a few moments. ``modes.js`` does the deforming."""
    captions, clips = moments(atlas), []
    stride = stride_for(atlas["modes"].shape[-3:], _MODE_NODES)
    some = atlas.drop_dims("subject", errors="ignore").isel(frame=list(captions), mode=slice(_MODES))
    fields = np.nan_to_num(some["modes"].values[..., ::stride, ::stride, ::stride])
    nodes = atlas["node_affine"].values @ scaling(stride)
    gain = view.gain(2 * fields[:, 0], nodes)
    for number, caption in enumerate(captions.values()):
        one = some.isel(frame=[number])
        layers = view.hold(one, PAGE_BYTES // 40)
        arrows = {"role": "arrows", "name": "step from the mean", "gain": gain}
        arrows["field"] = view.field(fields[number], nodes)
        scene = view.scene({"": [*layers.values(), as_guide(layers, "the mean"), arrows]})
        modes = [_mode(some.isel(frame=number, mode=n), field) for n, field in enumerate(fields[number])]
        clips.append(clip(caption, one[["frame"]], scene | {"type": "modes", "modes": modes}))
    return viewer(clips, "Moment")


def _mode(mode: xr.Dataset, field: np.ndarray) -> Json:
    share = float(mode.get("explained_variance", np.nan))
    remarks = [f"{share:.0%} of variance"] if np.isfinite(share) else []
    if not field.any():
        remarks.append("left blank")
    elif mode.get("mode_reliability", 1) < RELIABLE:
        remarks.append("not above noise")
    return {"name": f"PC{int(mode['mode']) + 1}", "remark": ", ".join(remarks)}


def moments(atlas: xr.Dataset, most: int = 4) -> dict[int, str]:
    """Return captions by position for a few frames: those of the events, or else evenly spaced ones."""
    numbers, named = atlas["frame"].values, {}
    if (events := event_frames(atlas)) is not None:
        falls = events.to_series()
        falls = falls[np.abs(falls.to_numpy()[:, None] - numbers).min(axis=1) < 1]  # a selection lacks some
        for event, frame in falls.iloc[evenly(len(falls), most)].items():
            position = int(np.abs(numbers - frame).argmin())
            named[position] = f"{event} (frame {numbers[position]})"
    steps = np.unique((len(numbers) * (np.arange(most) + 0.5) / most).astype(int)).tolist()
    return dict(sorted(named.items())) or {position: f"frame {numbers[position]}" for position in steps}


def key_frames(atlas: xr.Dataset) -> Figure:
    """Draw the atlas at up to five events or moments, in each plane, with its outlines.

    Parameters
    ----------
    atlas
        As built, labelled or published.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.key_frames(atlas).savefig("key-frames.pdf")
    """
    atlas = checked(atlas, "atlas", "comparison")
    centre = centre_of(atlas)
    figure, _ = show_frames(
        [(plain(text), atlas.isel(frame=[at]), centre) for at, text in moments(atlas, 5).items()]
    )
    return left_out(figure, 5, atlas.sizes.get("event", 0), "events")


def explained_variance(atlas: xr.Dataset) -> Figure:
    """Draw each mode's share of the variance between subjects, on average and in each frame.

    Parameters
    ----------
    atlas
        An atlas with modes. A mode that does not stand above noise in most frames has a hollow bar.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.explained_variance(atlas).savefig("explained-variance.pdf")
    """
    atlas = checked(atlas, "atlas", needs="explained_variance")
    shares = atlas["explained_variance"].isel(frame=evenly(atlas.sizes["frame"], MOST_POINTS)).to_pandas()
    shares = shares.iloc[:, :50].rename(columns=lambda mode: mode + 1)
    figure, (bars, course) = panels(["Mean over frames", "In each frame"], height=3.3)
    colours, noisy = np.r_[COLOURS[:5], [GREY] * 45][: shares.shape[1]], np.zeros(shares.shape[1], bool)
    if "mode_reliability" in atlas:
        noisy = (atlas["mode_reliability"].to_pandas().iloc[:, :50].median() < RELIABLE).to_numpy()
    bars.bar(shares.columns, shares.mean(), color=np.where(noisy, "none", colours), edgecolor=colours)
    bars.plot(
        shares.columns, shares.mean().cumsum(), "o-", color="black", markersize=3, label="running total"
    )
    bars.set(xlabel="principal component", ylabel="share of variance", ylim=(0, 1.02))
    if noisy.any():
        bars.patches[int(noisy.argmax())].set_label("not above noise")
    lines = named_lines(course, shares.index, shares.T[:5], marker="." if len(shares) < 40 else "", alpha=1)
    course.set(xlabel="frame", ylim=(0, None))
    for axes in (bars, course):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        whole_ticks(axes)
    legend(figure, zip((f"PC{mode}" for mode in shares.columns), lines, strict=False))
    return left_out(figure, shares.shape[1], atlas.sizes["mode"], "modes")


def muscle_motion(atlas: xr.Dataset) -> Figure:
    """Draw each muscle's displacement over time, and its strain if that was measured from tags.

    Parameters
    ----------
    atlas
        An atlas with muscles. Motion is measured from the frame that was labelled.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("labelled.zarr")
    >>> ta.report.muscle_motion(atlas).savefig("muscle-motion.pdf")
    """
    atlas = checked(atlas, "atlas", needs="muscle_displacement")
    count = atlas.sizes["muscle"]
    atlas = atlas.isel(frame=evenly(atlas.sizes["frame"], MOST_POINTS), muscle=slice(MOST_LABELS))
    step, known = atlas["muscle_displacement"].values, measured([*map(str, atlas)])
    courses = {"forward (mm)": -step[..., 1], "up (mm)": step[..., 2], "to the left (mm)": step[..., 0]}
    if "muscle_principal_strain" in known:
        strain = atlas["muscle_principal_strain"].values
        courses |= {"most lengthening strain": strain[..., 0], "most shortening strain": strain[..., -1]}
    courses |= {label: 100 * atlas[name].values for name, label in _PERCENTAGES.items() if name in known}
    names = atlas.get("muscle_name", atlas["muscle"])
    figure = over_frames(atlas["frame"], {label: values.T for label, values in courses.items()}, names)
    for axes in figure.axes[1:3]:
        axes.sharey(figure.axes[0])
    return left_out(figure, MOST_LABELS, count, "muscles")
