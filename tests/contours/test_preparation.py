import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import ORIGIN, fan, save
from tonguearray import curves
from tonguearray.contours import prepare


def dataset(values, subject="A", **variables):
    frames, points, space = values.shape
    coords = {
        "subject": [subject],
        "frame": range(frames),
        "point": range(points),
        "space": list("xyz"[:space]),
    }
    return xr.Dataset({"contour": (list(coords), values[None]), **variables}, coords, {"kind": "contours"})


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([2, 3]))
def test_points_come_at_equal_arc_length(seed, points, space):
    values = np.random.default_rng(seed).uniform(1, 3, (4, 9, space)).cumsum(axis=1)
    result = prepare(dataset(values), points=points, smooth=False)
    for old, new in zip(values, result["contour"].values[0], strict=True):
        arc = np.r_[0, np.linalg.norm(np.diff(old, axis=0), axis=1).cumsum()]
        assert_allclose(
            new.T, [np.interp(np.linspace(0, arc[-1], points), arc, axis) for axis in old.T], atol=1e-5
        )


def test_gaps_stay_gaps_and_do_not_move_the_other_points():
    whole = fan(40)[2]
    gappy = whole.copy()
    gappy[0, :10] = gappy[1, 17:25] = gappy[2] = np.nan
    truth, result = (prepare(dataset(v))["contour"].values[0] for v in (whole, gappy))
    missing = np.isnan(result[..., 0])
    assert np.flatnonzero(missing[0]).tolist() == list(range(6))
    assert np.flatnonzero(missing[1]).tolist() == list(range(10, 14))  # between old points 16 and 25
    assert missing[2].all() and not missing[3:].any()
    assert np.abs(result - truth)[~missing].max() < 1.5  # stretching what is left would move points by 20 mm


def test_strays_and_collapsed_splines_go_and_what_was_traced_stays():
    values = fan(20)[2]
    values[:, 1:5] = values[:10, 36:] = np.nan
    values[19] /= 20
    kept = prepare(dataset(values), points=None)
    assert (kept["stray_points"], kept["collapsed_splines"]) == (19, 1)
    values[:, 0] = values[19] = np.nan
    assert_allclose(kept["contour"][0], values)
    assert_allclose(prepare(dataset(values))["contour"][0][:, [0, -1]], values[:, [5, 41]])
    result = prepare(dataset(values), span="usual")
    assert (result["first_point"], result["last_point"]) == (5, 35)
    assert_allclose(result["contour"][0][:, [0, -1]], values[:, [5, 35]])
    assert_allclose(prepare(dataset(values), span=(8, 40))["contour"][0][:, [0, -1]], values[:, [8, 40]])


def test_wild_points_do_not_make_the_other_frames_look_collapsed():
    values = fan(20)[2]
    values[::2, 7] = -999
    assert not curves.collapsed(values).any()


def test_random_gaps_between_landmarks_leave_the_span_wide():
    values = fan(400, 24)[2]
    hidden = np.random.default_rng(0).random((400, 24)) < 0.6
    hidden[:, [1, 8, 18]] = False
    values[hidden] = np.nan
    result = prepare(dataset(values), span="usual")
    assert result["first_point"] <= 1 and result["last_point"] >= 21


def test_an_arc_keeps_its_curvature_even_beside_a_gap():
    angle = np.linspace(0.3, 2.8, 11) + np.random.default_rng(0).uniform(-0.05, 0.05, (5, 11))
    values = 30 * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    values[0, 5] = np.nan
    smooth, straight = (
        np.nanmax(abs(np.hypot(*prepare(dataset(values), points=60, smooth=s).contour.values.T) - 30))
        for s in (True, False)
    )
    assert smooth < 0.02 < 0.2 < straight


@given(st.integers(0, 999), st.integers(2, 9))
def test_splines_laid_end_to_end_reproduce_parabolas_and_lines(seed, count):
    random = np.random.default_rng(seed)
    time, shapes = random.uniform(0.1, 1, count).cumsum(), random.normal(size=(2, 3 if count > 2 else 2))
    knots = np.concatenate([np.polyval(shape, time) for shape in shapes])[:, None]
    lengths = np.r_[np.diff(time), np.nan, np.diff(time)]
    before = np.flatnonzero(np.isfinite(lengths))
    expected = [np.polyval(shape, time[:-1] + 0.3 * np.diff(time)) for shape in shapes]
    found = curves.spline(knots, lengths, before, np.full(len(before), 0.3))
    assert_allclose(found.ravel(), np.ravel(expected), atol=1e-9)


def test_error_bars_marks_tiers_and_sound_are_carried_through():
    values, filled = fan()[2], np.zeros((1, 6, 42), bool)
    filled[0, 2, 21:] = True
    first = dataset(
        values,
        sd=(("subject", "frame", "point", "space"), np.ones((1, 6, 42, 2)) * [1, 3]),
        filled=(("subject", "frame", "point"), filled),
        audio=(("subject", "audio_sample"), np.int16([[5, 6, 7]])),
        interval_label=(("subject", "interval"), [["a", "t"]]),
        marker_position=(("subject", "frame", "marker", "space"), np.ones((1, 6, 1, 2)) * [5, 0]),
    ).assign_coords(marker=["hyoid"])
    second = dataset(values[:4], "B", audio=(("subject", "audio_sample"), np.int16([[9]])))
    result = prepare([first, second, dataset(values, "C")], bite_plane=90)
    assert_allclose(result["sd"][0], np.ones((6, 24, 2)) * [3, 1])
    assert np.argwhere(result["filled"].values).tolist() == [[0, 2, point] for point in range(12, 24)]
    assert_allclose(result["marker_position"][:, 0, 0], [[0, -5], [np.nan] * 2, [np.nan] * 2], atol=1e-6)
    assert result["audio"].values.tolist() == [[5, 6, 7], [9, 0, 0], [0, 0, 0]]
    assert result["interval_label"].values.tolist() == [["a", "t"], ["", ""], ["", ""]]


def test_confidence_threshold():
    confidence = np.ones((1, 6, 42))
    confidence[0, 3, 10:13] = 0.3
    contours = dataset(fan()[2], confidence=(("subject", "frame", "point"), confidence))
    result = prepare(contours, points=None, min_confidence=0.5)
    assert result["unsure_points"] == 3
    assert (result["contour"].isnull().all("space") == (confidence < 0.5)).all()
    assert contours["contour"].notnull().all()


def test_polar_form_about_the_fans_origin_even_after_resampling():
    radius, angle, values = fan()
    result = prepare(dataset(values), points=None, polar=True)
    assert_allclose(result["origin"][0], ORIGIN)
    assert_allclose(result["radius"][0], radius)
    assert_allclose(result["angle"][0], np.pi / 2 - angle)
    assert_allclose(prepare(prepare(dataset(values)), polar=True)["radius"][0, :, 0], radius[:, 0])


@pytest.mark.parametrize("traced", [False, True])
def test_bite_plane_is_levelled(tmp_path, cli, traced):
    level, turn = fan()[2] @ [1, 1j], np.exp(1j * np.radians(-17))
    tilted = np.stack([(level * turn).real, (level * turn).imag], axis=-1)
    ta.write_store(
        dataset(tilted, palate=(("subject", "palate_point", "space"), tilted[:1])), tmp_path / "a.zarr"
    )
    plate = save(tmp_path / "plate.txt", [[(x * turn).real, 5 + (x * turn).imag] for x in range(0, 40, 10)])
    options = ("--keep-points", "--bite-plane", plate if traced else -17)
    status, text = cli("contours", "prepare", tmp_path / "a.zarr", "-o", tmp_path / "b.zarr", *options)
    assert status == 0 and "0 stray points, 0 collapsed splines; levelled a bite plane of -17.0" in text
    result = ta.open_store(tmp_path / "b.zarr")
    assert_allclose(result["contour"].values[0] @ [1, 1j], level)
    assert_allclose(result["palate"].values[0] @ [1, 1j], level[0])
    assert_allclose(result["origin"][0], ORIGIN)


def test_joined_stores_keep_what_each_has():
    first = dataset(fan(3, 12)[2], palate=(("subject", "palate_point", "space"), np.ones((1, 2, 2))))
    first = first.assign_coords(speaker=("subject", ["Ann"]), age=("subject", [31]), group=("subject", ["x"]))
    second = dataset(fan(5)[2], "B").assign_coords(label=(("subject", "frame"), [list("abcde")]))
    result = prepare([first, second])
    assert result["contour"].notnull().all(["point", "space"]).sum("frame").values.tolist() == [3, 5]
    assert result["speaker"].values.tolist() == ["Ann", "B"]
    assert result["group"].values.tolist() == ["x", ""]
    assert result["label"].values.tolist() == [[""] * 5, list("abcde")]
    assert_allclose(result["age"], [31, np.nan])
    assert_allclose(result["palate"][:, 0, 0], [1, np.nan])
    with pytest.raises(ta.InputError, match=r"12 and 42 points.*--points 24"):
        prepare([first, second], points=None)
    with pytest.raises(ta.InputError, match="'A' is in two of the stores"):
        prepare([first, first])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 1}, "--points"),
        ({"span": (3, 50)}, "from 0 to 41"),
        ({"min_confidence": 50}, "give 0.5"),
        ({"min_confidence": 0.5}, "no confidences"),
        ({"bite_plane": 170}, "-90 to 90"),
        ({"bite_plane": dataset(fan()[2], "B")}, "no bite plane for 'A'"),
        ({"polar": True}, "--origin"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ta.InputError, match=message):
        prepare(dataset(fan()[2] + np.random.default_rng(0).normal(size=(6, 42, 2))), **options)


@pytest.mark.realdata
def test_real_fans_become_nearly_whole_contours(realdata):
    traced = ta.io.read_contours(sorted((realdata / "contours/coretta").glob("*-cart.tsv")))
    result = prepare(traced, span="usual")
    seen = result["contour"].notnull().mean(["point", "space"]).where(result["recording"] != "").mean("frame")
    assert (seen > 0.9).all()
    assert result["collapsed_splines"].values.tolist() == [0, 0, 0, 0, 0, 0, 7, 0]
