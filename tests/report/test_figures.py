import io
from functools import partial

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib._pylab_helpers import Gcf

import tonguearray as ta
from tonguearray.blocks import assembled, source_of, spans
from tonguearray.report.pages.atlas import moments
from tonguearray.report.pages.speakers import quality_table
from tonguearray.report.pages.traces import sample
from tonguearray.report.style import legend, panels


def test_thick_slices_keep_their_proportions_and_the_tongue_its_place():
    (speaker,) = ta.phantom.speakers(1, frames=1, shape=(36, 36, 24))
    (axes,) = ta.report.first_frames(ta.phantom.stacks([speaker])["axial"]).axes
    assert axes.get_aspect() == pytest.approx(6 / 4.8)
    (axes,) = ta.report.first_frames(ta.phantom.movies([speaker])).axes
    tip = speaker.from_tissue(ta.phantom.tongue_points())[:, 1].min()
    assert min(line.get_xdata().min() for line in axes.lines) == pytest.approx(tip / 4.8 + 17.5, abs=1.5)
    assert not axes.xaxis_inverted()
    assert not Gcf.get_all_fig_managers()


def test_timing_undoes_a_known_warp():
    lengths, powers, even = [41, 61], [0.7, 1.5], np.linspace(0, 1, 21)
    signals = np.full((2, 61, 1), np.nan)
    for signal, length, power in zip(signals, lengths, powers, strict=True):
        signal[:length, 0] = np.sin(5 * np.linspace(0, 1, length) ** (1 / power))
    source = [10 + (length - 1) * even**power for length, power in zip(lengths, powers, strict=True)]
    atlas = xr.Dataset(
        {
            "source_frame": (("subject", "frame"), source),
            "timing_signal": (("subject", "own_frame", "feature"), signals),
        },
        {"subject": ["a", "b"], "frame": np.arange(21)},
    )
    before, after, warps = (
        [line.get_ydata() for line in axes.lines] for axes in ta.report.timing(atlas).axes[:3]
    )
    np.testing.assert_allclose(after, [np.sin(5 * even)] * 2, atol=0.08)
    np.testing.assert_allclose(before[1], np.sin(5 * even ** (1 / 1.5)), atol=0.01)
    np.testing.assert_allclose(warps[0], 20 * even**0.7)
    assert [axes.get_title() for axes in ta.report.timing(atlas.isel(frame=slice(15))).axes] == ["Time warps"]


def test_each_of_forty_speakers_has_a_line_and_a_key_of_their_own():
    names = [f"S{number}" for number in range(40)]
    source = (("subject", "frame"), np.tile([0.0, 1, 2], (40, 1)))
    (key,) = ta.report.timing(
        xr.Dataset({"source_frame": source}, {"subject": names, "frame": [0, 1, 2]})
    ).legends
    assert [text.get_text() for text in key.get_texts()] == names
    assert len({(line.get_color(), str(line._unscaled_dash_pattern)) for line in key.get_lines()}) == 40


def test_the_worst_subject_comes_first():
    each = ("subject", "frame")
    atlas = xr.Dataset(
        {"similarity": (each, [[0.7, 0.7], [0.2, 0.6], [np.nan] * 2, [0.5, 0.5]])},
        {"subject": list("abcd"), "frame": [0, 1]},
    )
    assert quality_table(atlas)["subject"].tolist() == list("cbda")
    assert [text.get_text() for text in ta.report.quality(atlas).axes[0].get_yticklabels()] == list("cbda")


def test_labels_are_never_mathematics():
    names = ["$a_1$", "_hidden", r"\$ $\frac{$"]
    figure, (axes,) = panels(1)
    legend(figure, zip(names, axes.plot(np.eye(3)), strict=True))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.StringIO(), format="svg")
    assert all(f">{name}</text>" in file.getvalue() for name in names)


def test_ten_million_frames_are_sampled_without_their_padding():
    read, counts = [], [10**7, 123_456]

    def block(span):
        read.append(span)
        return np.broadcast_to(
            np.arange(span.start, span.stop, dtype=float)[:, None, None], (span.stop - span.start, 3, 2)
        )

    lazy = assembled(
        (2, 10**7, 3, 2), float, {span: partial(block, span) for span in spans(counts, most=2**17)}
    )
    source_of(lazy).exact = True  # as a store knows where each subject ends
    coords = {"subject": ["a", "b"], "frame": range(10**7), "point": [0, 1, 2], "space": ["x", "y"]}
    long, short = sample(xr.Dataset({"contour": (list(coords), lazy)}, coords, {"kind": "contours"}))
    assert (long["contour"].min(), long["contour"].max(), short["contour"].max()) == (0, 10**7 - 1, 123_455)
    assert short["contour"].notnull().all()
    assert len(read) < 50


def test_a_band_is_two_standard_deviations_across_the_contour():
    contour = np.stack([np.arange(5.0), np.zeros(5)], axis=-1)
    coords = {"subject": ["a"], "frame": [0], "point": range(5), "space": ["x", "y"]}
    variables = {"contour": contour, "sd": np.broadcast_to([9.0, 0.5], (5, 2))}
    predicted = xr.Dataset({k: (list(coords), v[None, None]) for k, v in variables.items()}, coords)
    (band,) = ta.report.predictions(predicted.assign_attrs(kind="contours")).axes[0].patches
    assert set(band.get_xy()[:, 1]) == {-1, 1}


def test_a_figure_names_what_a_copy_lacks(result):
    with pytest.raises(ta.InputError, match="similarity"):
        ta.report.quality(result("slice").drop_vars("similarity"))
    assert list(ta.report.figures(result("model"))) == [
        "Predictions",
        "Error along the tongue",
        "Cross-validation",
    ]


def test_one_patient_is_drawn_from_a_selection(result):
    comparison = result("comparison")
    patient = comparison.isel(subject=1)
    sagittal, _, axial, _ = ta.report.motion_range_maps(patient).axes
    assert sagittal.get_title().endswith(f"(p = {float(patient['p_value']):.2g})")
    assert sagittal.get_position().x1 < axial.get_position().x0  # side by side, as a paper has room for
    assert ta.report.peaks(patient).axes[0].lines[0].get_xdata() == patient["peak_deviation"].values
    for draw in (ta.report.traces, ta.report.error_along_tongue, ta.report.explained_variance):
        with pytest.raises(ta.InputError, match="of kind comparison"):
            draw(comparison)


def test_measures_of_mri_stand_under_the_finest_tier():
    rows = {"recording": [""] * 3, "tier": ["words", "phones", "phones"], "label": ["at", "a", "t"]}
    rows |= {"start": [0, 0, 0.09], "end": [1, 0.09, 1.0]}
    tiers = {f"interval_{name}": (("subject", "interval"), [values]) for name, values in rows.items()}
    measures = ta.measures.measure(ta.phantom.airway_study(1, frames=6).assign(tiers))
    texts = ta.report.kymograph(measures).axes[0].texts
    assert [text.get_text() for text in texts] == ["a", "t"]
    assert [text.xy[0] for text in texts] == pytest.approx([0.045, 0.145])


def test_like_panels_keep_their_labels_clear_of_each_other_and_of_the_key():
    contours = ta.phantom.contour_cohort(5, frames=5, points=6)
    figure = ta.report.traces(contours.assign(contour=contours["contour"] - 200))
    figure.draw_without_rendering()
    boxes = [each.get_tightbbox() for each in (*figure.axes, *figure.legends)]
    assert all(box.count_overlaps(boxes) == 1 and figure.bbox.contains(*box.p0) for box in boxes)
    for axes in figure.axes:
        name = axes.yaxis.label.get_window_extent()
        assert not name.count_overlaps([text.get_window_extent() for text in axes.get_yticklabels()])


def test_a_frame_is_not_named_after_an_event_that_was_cut_away(result):
    atlas = result("built")
    assert "s" in [caption.split()[0] for caption in moments(atlas).values()]
    assert "s" not in [caption.split()[0] for caption in moments(atlas.isel(frame=slice(2))).values()]
