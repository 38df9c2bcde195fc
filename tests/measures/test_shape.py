import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import CubicSpline

import tonguearray as ta
from benchmarks.measures import as_contours, dawson
from tonguearray.curves import Pose, spline_points
from tonguearray.errors import InputError
from tonguearray.measures import shape


def arc(points, radius=35.0):
    angles = np.linspace(0.4, 2.9, points)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def measured(curves, **options):
    return ta.measures.measure(as_contours(np.array(curves)), **options).isel(subject=0)


def with_palate(curves, palate):
    return as_contours(np.array(curves)).assign(palate=(("subject", "palate_point", "space"), [palate]))


@pytest.mark.parametrize("points", [8, 24, 150])
def test_an_arc_has_its_known_measures_at_any_point_count(points):
    found = measured([arc(points)], root_height=17.5).squeeze()
    assert found["length"] == pytest.approx(35 * 2.5, rel=1e-3)
    assert [found["highest_x"], found["highest_y"]] == pytest.approx([0, 35], abs=0.05)
    assert found["root_advancement"] == pytest.approx(-35 * 0.75**0.5, abs=0.05)
    assert found["curvature"][10:90].values == pytest.approx(1 / 35, rel=0.03)
    assert found["mci"] == pytest.approx(2.5, rel=0.015)
    assert found["ninfl"] == 1
    assert found["fourier_modulus"].values == pytest.approx(250 / (2 * np.pi * np.arange(1, 4)), rel=0.02)


def test_only_marked_bends_count_as_inflections():
    x = np.linspace(40, -40, 60)
    waves = [np.column_stack([x, height * np.cos(x * 3 * np.pi / 80)]) for height in (6, 0.3)]
    assert measured(waves)["ninfl"].values.tolist() == [3, 1]


@pytest.mark.parametrize("degrees", [0, 30, 135])
def test_a_straight_contour_has_no_bend(degrees):
    line = np.outer(np.linspace(40, -40, 30), [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    assert measured([line, line.round(1)])["ninfl"].values.tolist() == [0, 0]


def test_the_jitter_of_sparse_points_is_not_counted_as_bends():
    jittered = arc(30) * np.random.default_rng(0).normal(1, 0.15 / 35, (50, 30, 1))
    assert measured(jittered)["ninfl"].mean() < 1.2


def test_a_long_subject_is_measured_in_blocks_and_a_short_one_without_its_padding(tmp_path, monkeypatch):
    data = ta.phantom.contour_cohort(2, frames=70, points=12).drop_vars(["time", "recording", "truth"])
    data["contour"][1, 9:] = np.nan
    alone, frames, of_frames = ta.measures.measure(data), [], shape._of_frames
    monkeypatch.setattr(shape, "_BLOCK", 32)
    monkeypatch.setattr(shape, "_of_frames", lambda *a, **k: frames.append(len(a[1])) or of_frames(*a, **k))
    xr.testing.assert_allclose(ta.measures.measure(ta.write_store(data, tmp_path / "c")), alone, atol=1e-3)
    assert sorted(frames) == [6, 9, 32, 32]


def test_places_agree_between_sessions_once_their_palates_do():
    own = ta.phantom.contour_cohort(1, frames=20)[["contour", "palate"]]
    pose = Pose(np.array([[np.cos(0.1), np.sin(0.1)], [-np.sin(0.1), np.cos(0.1)]]), np.array([4.0, -3.0]))
    again = own.map(lambda array: array.copy(data=pose(array.values)), keep_attrs=True).assign_coords(
        subject=["again"]
    )
    both = xr.concat([own, again], "subject", coords="different", compat="equals").assign_coords(
        speaker=("subject", ["A", "A"])
    )
    found = ta.measures.measure(both)
    for name in ("highest_x", "highest_y", "root_advancement"):
        plain, aligned = (abs(found[each].diff("subject")).mean() for each in (name, f"{name}_aligned"))
        assert aligned < 0.05 and plain > 0.5
    assert "highest_x_aligned" not in ta.measures.measure(both.drop_vars("palate"))


def test_the_spline_is_scipys():
    curve = arc(9) + np.random.default_rng(0).normal(0, 2, (9, 2))
    xy, traced = np.empty((2, 1, 50), np.float32), np.empty((1, 50), bool)
    spline_points(curve[None], xy, traced)
    along = np.insert(np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum(), 0, 0)
    assert pytest.approx(CubicSpline(along, curve)(np.linspace(0, along[-1], 50)), abs=1e-4) == xy[:, 0].T


def test_a_measure_that_needs_an_untraced_stretch_is_nan():
    curves = np.tile(arc(24), (40, 1, 1))
    curves[0, 9:14] = curves[1, 17:] = curves[2, :4] = curves[3] = np.nan
    found = measured(curves).isel(frame=slice(5))
    assert found["mci"].notnull().values.tolist() == [False, False, False, False, True]
    assert found["highest_y"].notnull().values.tolist() == [False, True, True, False, True]
    assert found["root_advancement"].notnull().values.tolist() == [True, False, True, False, True]


def test_a_trackers_leavings_are_left_out():
    curves = np.tile(arc(24), (20, 1, 1))
    curves[:, 19:22] = np.nan
    curves[0] *= 0.05
    found = measured(curves)["length"].values
    assert np.isnan(found[0])
    assert found[1:] == pytest.approx(35 * 2.5 * 18 / 23, rel=1e-3)


def test_the_constriction_is_the_nearest_approach_to_the_palate_and_zero_beyond_it():
    data = with_palate([arc(24), arc(24, 42)], [[30, 40], [5, 40], [-30, 40]])
    found = ta.measures.measure(data).isel(subject=0)
    assert found["constriction_degree"].values == pytest.approx([5, 0], abs=0.02)
    assert found["constriction_place"].values == pytest.approx([30, 30], abs=0.6)


def test_error_bars_match_the_scatter_under_such_errors_and_predictions_are_owned_up_to():
    data, along = as_contours(arc(24)[None]), np.linspace(0, 1, 24)
    found = ta.measures.measure(data.assign(sd=xr.full_like(data["contour"], 0.5)), root_height=17.5)
    covariance = 0.25 * np.exp(-0.5 * ((along[:, None] - along) / 0.1) ** 2)
    errors = np.random.default_rng(0).multivariate_normal(0 * along, covariance, (400, 2)).transpose(0, 2, 1)
    scattered = measured(arc(24) + errors, root_height=17.5)
    for name in ("length", "highest_y", "root_advancement"):
        assert found[f"{name}_sd"].item() == pytest.approx(scattered[name].std().item(), rel=0.2)
    assert "100% was predicted" in found.attrs["rests_on"]
    assert ta.measures.measure(data).attrs["rests_on"] == "traced contours"


def test_measures_lead_to_the_planted_finding(tmp_path):
    measures = ta.write_store(ta.measures.measure(ta.phantom.voicing_study(6)), tmp_path / "measures")
    stops = ta.annotations.tokens(measures, match="[td]")
    options = {"levels": ["voiceless", "voiced"], "variable": "root_advancement"}
    result = ta.stats.contrast(stops, by="voicing", **options)
    assert 0.8 < result["difference"].item() < 2.5
    assert result["overall_p"] < 0.05


def test_an_option_of_another_kind_is_refused():
    with pytest.raises(InputError, match="cutoff does not apply to contours"):
        measured([arc(8)], cutoff=10)


@pytest.mark.realdata
def test_the_published_values_are_reproduced(realdata):
    curves, values = dawson(realdata)
    found = measured(curves)
    assert found["mci"].values == pytest.approx(values["mci"], rel=0.02)
    assert (found["ninfl"].values == values["ninfl"]).all()
    for ours, theirs in (("fourier_real", "real"), ("fourier_imaginary", "imag")):
        assert np.median(np.abs(found[ours].values - values.filter(like=theirs).values)) < 0.05
