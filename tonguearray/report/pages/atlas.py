"""The pages of an atlas and of a reference space."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import xarray as xr

from tonguearray.cine.planes import centre_of
from tonguearray.grid import grid_of, scaling
from tonguearray.report import atlas_figures, muscle_figures
from tonguearray.report.atlas_figures import is_selection
from tonguearray.report.pages.section import SIDES, Section, some_subjects
from tonguearray.report.pages.speakers import MOST_SPEAKERS, speaker_note, speaker_viewer, with_events
from tonguearray.report.style import MOST_LINES, some_of
from tonguearray.report.viewer.clips import Json, clip, viewer
from tonguearray.report.viewer.slices import PAGE_BYTES, Held, View, as_guide, loaded, still, stride_for
from tonguearray.schema.atlas import RELIABLE
from tonguearray.schema.muscles import measured

_MODES, _MODE_NODES = 4, 30_000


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
    yield Section("Key frames", figure=partial(atlas_figures.key_frames, atlas))
    if speakers:
        note = f"Worst first. {speaker_note(cine)}{some_subjects(MOST_SPEAKERS, atlas.sizes['subject'])}"
        yield Section(
            "Speakers",
            note,
            viewer=lambda: speaker_viewer(atlas, cine, view, held()),
            personal=cine is not None,
        )
    yield from quality_section(atlas)
    if atlas.sizes.get("mode") and "modes" in atlas:
        yield Section(
            "Modes",
            "How speakers differ. The sliders add up the modes, in standard deviations, and the sum deforms "
            "the whole volume. The white outline stays at the mean, and arrows show which way tissue goes. "
            "Play swings the slider that you moved last.",
            viewer=partial(_modes, atlas, view),
        )
    if atlas.sizes.get("mode") and "explained_variance" in atlas:
        note = "A hollow bar marks a mode of which over half may be noise."
        figure = partial(atlas_figures.explained_variance, atlas)
        yield Section("Explained variance", note * ("mode_reliability" in atlas), figure)
    if "muscle_displacement" in atlas:
        note = "Means over each muscle, from the frame that was labelled. "
        tagged = "muscle_principal_strain" in measured([*map(str, atlas)])
        note += "Strain is measured from tagged MRI." if tagged else "Showing strain would take tagged MRI."
        yield Section("Muscles", note, partial(muscle_figures.muscle_motion, atlas))
    yield from timing_section(atlas)


def timing_section(atlas: xr.Dataset) -> Iterator[Section]:
    """Yield the subjects' time warps, if the dataset has them."""
    if "source_frame" in atlas and atlas.sizes["frame"] > 1:
        note = "A line for each subject. Where a time warp is above the diagonal, that subject is late."
        if "timing_signal" in atlas:
            note += " The timing signal sums up the images' changes, so its peaks should line up afterwards."
        note += some_of(MOST_LINES, atlas.sizes["subject"], "subjects")
        yield Section("Timing", note, partial(atlas_figures.timing, atlas))


def quality_section(atlas: xr.Dataset) -> Iterator[Section]:
    """Yield how well each subject agrees with the mean, if the dataset says."""
    if "subject" in atlas.coords and ("similarity" in atlas or "reference_similarity" in atlas):
        note = (
            "How closely each aligned subject resembles the mean, from 0 to 1, worst first. Noise lowers "
            "this for everyone, so look into a subject that lies well below the rest."
        )
        note += " A cross marks a frame that was left out." * ("included" in atlas)
        note += " A Jacobian above 0 means that no tissue is folded over." * ("least_jacobian" in atlas)
        yield Section(
            "Quality",
            note,
            partial(atlas_figures.quality, atlas) if "similarity" in atlas else None,
            partial(atlas_figures.quality_table, atlas),
        )


def _of_one(atlas: xr.Dataset) -> bool:
    """Return whether the mean is made from one subject, and so is that person's own image."""
    return "weight" in atlas and bool(atlas["weight"].max() > 0.999)


def _reference(reference: xr.Dataset) -> Json:
    movie = still({"image": reference["reference_image"]}).assign(affine=reference["affine"])
    view = View(grid_of(movie), centre_of(movie))
    return viewer(
        [clip("reference", movie, view.scene({"": [view.hold(movie, PAGE_BYTES).layers["image"]]}))]
    )


def _movie(atlas: xr.Dataset, view: View, held: Held) -> Json:
    scene = view.scene({"": list(held.layers.values())})
    note = held.note and f"{held.note} To see more, make the report again with --frames FIRST-LAST."
    return viewer([clip("atlas", with_events(atlas), scene, notes=[note])])


def _modes(atlas: xr.Dataset, view: View) -> Json:
    """Describe the volumes and leading modes of a few moments. ``modes.js`` does the deforming."""
    moments, clips = atlas_figures.moments(atlas), []
    stride = stride_for(atlas["modes"].shape[-3:], _MODE_NODES)
    some = atlas.drop_dims("subject", errors="ignore").isel(frame=list(moments), mode=slice(_MODES))
    fields = np.nan_to_num(some["modes"].values[..., ::stride, ::stride, ::stride])
    nodes = atlas["node_affine"].values @ scaling(stride)
    gain = view.gain(2 * fields[:, 0], nodes)
    for number, caption in enumerate(moments.values()):
        one = some.isel(frame=[number])
        layers = view.hold(one, PAGE_BYTES // 40).layers
        arrows = {"role": "arrows", "name": "step from the mean", "gain": gain}
        arrows["field"] = view.field(fields[number], nodes)
        scene = view.scene({"": [*layers.values(), as_guide(layers, "the mean"), arrows]})
        modes = [_mode(some.isel(frame=number, mode=n), field) for n, field in enumerate(fields[number])]
        clips.append(clip(caption, one[["frame"]], scene | {"type": "modes", "modes": modes}))
    return viewer(clips, "Moment")


def _mode(mode: xr.Dataset, field: np.ndarray) -> Json:
    share = float(mode.get("explained_variance", np.nan))
    remarks = [f"{share:.0%} of variance"] * bool(np.isfinite(share))
    if not field.any():
        remarks.append("left blank")
    elif mode.get("mode_reliability", 1) < RELIABLE:
        remarks.append("not above noise")
    return {"name": f"PC{int(mode['mode']) + 1}", "remark": ", ".join(remarks)}
