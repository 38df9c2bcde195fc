import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import tonguearray as ta
from tonguearray.blocks import Span, assembled
from tonguearray.contours.core import inputs
from tonguearray.contours.core.gaps import spline_imputed
from tonguearray.contours.model import strangers
from tonguearray.contours.model.completion import Completion

L = [1, 8, 18]


def test_error_bars_are_calibrated_and_grow_away_from_the_training_data(speakers, reference, calibration):
    test = speakers.contour[0, 300:]
    near = ta.contours.predict(reference, test.sel(point=L))
    coverage, correlation = calibration(near, test, L)
    assert 0.88 < coverage < 0.99
    assert correlation > 0.2
    far = ta.contours.predict(reference, test[:5].sel(point=L) + 30)
    assert (far.sd > 3 * near.sd).drop_sel(point=L).all()
    assert near.filled.all("frame").values.tolist() == [point not in L for point in range(24)]


def test_another_speaker_or_probe_position_is_refused_or_covered(
    speakers, reference, calibration, monkeypatch
):
    own = speakers.contour[0, 300:]
    for stranger in (speakers.contour[1], own + 8):
        with pytest.raises(ta.InputError, match=r"another speaker.*contours adapt"):
            ta.contours.predict(reference, stranger)
    slipped = own + np.array([0, -2.5])
    assert calibration(ta.contours.predict(reference, slipped), slipped, L)[0] > 0.95
    monkeypatch.setattr(strangers, "_share_by_position", lambda *_: 0.0)
    assert calibration(ta.contours.predict(reference, slipped), slipped, L)[0] < 0.9


def test_a_stranger_whose_landmarks_fit_is_told_by_name(speakers, reference, calibration, tmp_path):
    model = ta.write_store(reference, tmp_path / "model.zarr")
    anatomy = xr.where(speakers.point.isin(L), 0, 1.5)
    other = speakers.contour[0, 300:].assign_coords(subject="s02") + anatomy
    named, unnamed = (ta.contours.predict(model, given) for given in (other, other.drop_vars("subject")))
    assert named.attrs["strangers"] == ["s02"] and "strangers" not in unnamed.attrs
    assert calibration(unnamed, other, L)[0] < 0.3 and calibration(named, other, L)[0] > 0.85
    with pytest.raises(ta.InputError, match="not made for s02"):
        ta.contours.fill(model, other, repair=True)


def test_only_the_frames_of_another_session_get_a_strangers_band(speakers):
    own = speakers.contour[0].assign_coords(Session=("frame", np.repeat([1, 2], [350, 50])))
    model = ta.contours.fit(own[:300], landmarks=L, method="linear")
    result, plain = (ta.contours.predict(model, given) for given in (own, own.drop_vars("Session")))
    assert result.attrs["strangers"] == ["s01 (session 2)"]
    np.testing.assert_array_equal(result.sd[:350], plain.sd[:350])
    assert (result.sd[350:] > 1.4 * plain.sd[350:]).drop_sel(point=L).all()


def test_padding_is_not_computed_and_changes_nothing(speakers, reference, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_VALUES", 48 * 64)
    own = speakers.contour[0].reset_coords(drop=True)
    blocks = {Span(0, 0, 400): own.values, Span(1, 0, 30): own.values[:30]}
    cohort = xr.DataArray(assembled((2, 4000, 24, 2), float, blocks), dims=speakers.contour.dims)
    result, runs, predict = ta.contours.predict(reference, cohort), [], Completion.predict
    np.testing.assert_allclose(result.contour[1, :30], ta.contours.predict(reference, own[:30]).contour)
    monkeypatch.setattr(Completion, "predict", lambda job, run: runs.append(run) or predict(job, run))
    assert ta.contours.predict(reference, cohort).contour.count() == 430 * 48
    assert len(runs) == 8


def test_a_short_dropout_is_repaired_in_time_and_a_long_one_is_not(speakers, reference, distance):
    truth = speakers.truth[0, 300:].sel(point=L)
    lost = truth.copy()
    lost[5::10, 1] = lost[40:52, 0] = lost[2] = np.nan
    timed, alone = (ta.contours.predict(reference, lost, use_time=use) for use in (True, False))
    short = {"frame": truth.frame[[5, 15, 35, 55, 65, 85, 95]], "point": 8}
    errors = [distance(result.contour.sel(short), truth.sel(short)) for result in (timed, alone)]
    assert errors[0] < 0.1 * errors[1]
    assert timed.filled.sel(short).all() and (timed.sd.sel(short) < alone.sd.sel(short)).all()
    assert timed.contour[2].notnull().all() and alone.contour[2].isnull().all()
    np.testing.assert_allclose(timed.contour[40:45], alone.contour[40:45])


def test_a_missing_landmark_widens_the_band_and_none_gives_nothing(
    speakers, reference, distance, calibration
):
    test = speakers.contour[0, 300:]
    landmarks = test.sel(point=L).copy()
    landmarks[:, 1, 0] = np.nan  # half a point is no point
    landmarks[0] = np.nan
    result, full = (ta.contours.predict(reference, given) for given in (landmarks, test))
    assert result.contour[0].isnull().all() and not result.filled[0].any()
    assert distance(result.contour, test) < 0.6 * distance(test.mean("frame"), test)
    assert result.sd.mean() > 1.2 * full.sd.mean()
    assert calibration(result.isel(frame=slice(1, None)), test[1:], [1, 18])[0] > 0.85


@pytest.mark.parametrize(("start", "bound"), [(0, 1.0), (8, 0.3), (16, 1.0)])
def test_filling_a_run_beats_a_spline(speakers, reference, distance, calibration, start, bound):
    traced, run = speakers.contour[0, 300:].copy(), slice(start, start + 8)
    traced[:, run] = np.nan
    result, truth = ta.contours.fill(reference, traced), speakers.truth[0, 300:]
    error = distance(result.contour[:, run], truth[:, run])
    assert error < min(bound, 0.5 * distance(spline_imputed(traced.values)[:, run], truth[:, run]))
    assert calibration(result, truth, np.delete(np.arange(24), run))[0] > 0.85


@settings(max_examples=10)
@given(st.integers(0, 100), st.floats(0, 1))
def test_filling_keeps_what_was_traced_and_without_time_treats_frames_apart(speakers, reference, seed, share):
    traced = speakers.contour[0, 300:312].copy()
    traced.values[np.random.default_rng(seed).random((12, 24)) < share] = np.nan
    result = ta.contours.fill(reference, traced, use_time=False)
    np.testing.assert_array_equal(result.contour.where(traced.notnull()), traced)
    np.testing.assert_array_equal((result.sd > 0).all("point"), traced.notnull().any("point"))
    xr.testing.assert_allclose(ta.contours.fill(reference, traced[5]), result.isel(frame=5))


@pytest.mark.parametrize("length", [1, 3])
def test_the_frames_around_improve_a_filled_run_whatever_their_order(
    speakers, reference, distance, calibration, length
):
    truth, hidden = speakers.truth[0, 300:], np.arange(100) % 8 >= 8 - length
    traced = speakers.contour[0, 300:].copy()
    traced[hidden, :16] = np.nan
    timed, alone = (ta.contours.fill(reference, traced, use_time=use) for use in (True, False))
    errors = [distance(result.contour[hidden, :16], truth[hidden, :16]) for result in (timed, alone)]
    assert errors[0] < 0.75 * errors[1]
    assert calibration(timed.isel(frame=hidden), truth[hidden], range(16, 24))[0] > 0.88
    shuffled = ta.contours.fill(reference, traced[np.random.default_rng(0).permutation(100)])
    assert distance(shuffled.contour.sortby("frame"), timed.contour) < 0.001


def test_a_point_that_is_missing_throughout_is_left_to_its_own_frame(speakers, reference):
    traced = speakers.contour[0, 300:].where(speakers.point >= 8)
    timed, alone = (ta.contours.fill(reference, traced, use_time=use) for use in (True, False))
    xr.testing.assert_allclose(timed[["contour", "sd"]], alone[["contour", "sd"]])


def test_jumps_are_found_and_repaired_on_request(speakers, reference, distance):
    clean = speakers.contour[0, 300:]
    jumped = np.zeros((100, 24), bool)
    jumped[5, 0] = jumped[15, 8] = jumped[30:33, 20] = jumped[44, 10:14] = jumped[60] = True
    traced = clean + 5 * jumped[..., None] * np.array([0.6, 0.8])
    kept, repaired = (ta.contours.fill(reference, traced, repair=repair) for repair in (False, True))
    np.testing.assert_array_equal(kept.surprise > 1, jumped)
    np.testing.assert_array_equal(kept.contour, traced)
    np.testing.assert_array_equal(repaired.filled, jumped)
    assert not kept.filled.any()
    assert distance(repaired.contour.values[jumped], clean.values[jumped]) < 0.7


def test_filling_carries_everything_else_through_and_ignores_chunks(speakers, reference, gappy, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_VALUES", 48 * 256)  # two runs
    source = speakers.isel(subject=[0]).assign(
        contour=gappy(speakers.contour[0], 0.2).expand_dims("subject"),
        audio=(("subject", "audio_sample"), np.int16([[5, 6]])),
        interval_label=(("subject", "interval"), [["a"]]),
    )
    source = source.assign_coords(age=("subject", [31]), knot=("point", [f"k{n}" for n in range(24)]))
    source = ta.contours.prepare(source, points=None, polar=True, origin=(0, 0))
    result = ta.contours.fill(reference, source)
    xr.testing.assert_identical(ta.contours.fill(reference, source.chunk(frame=90)).compute(), result)
    for name in ("audio", "interval_label", "age", "knot", "palate", "origin"):
        xr.testing.assert_equal(result[name], source[name])
        xr.testing.assert_equal(ta.contours.predict(reference, source)[name], source[name])
    np.testing.assert_allclose(result.radius, np.linalg.norm(result.contour, axis=-1))
    np.testing.assert_array_equal(result.filled, source.contour.isnull().any("space"))
    again = ta.contours.fill(reference, result)
    xr.testing.assert_equal(again[["sd", "filled"]], result[["sd", "filled"]])
    xr.testing.assert_equal(ta.contours.predict(reference, result).filled[..., L], result.filled[..., L])


def test_a_dropout_at_the_edge_of_a_run_is_repaired_like_any_other(speakers, reference, monkeypatch):
    lost = speakers.truth[0, :100].sel(point=L).copy()
    lost[63:65, 1] = np.nan
    whole = ta.contours.predict(reference, lost)
    monkeypatch.setattr(inputs, "BLOCK_VALUES", 48 * 64)
    xr.testing.assert_allclose(ta.contours.predict(reference, lost), whole)


def test_a_pooled_models_band_is_in_each_speakers_own_size(speakers):
    own = speakers.contour[0, :100].reset_coords(drop=True)
    both = xr.concat([own, 1.5 * own], "subject").assign_coords(subject=["small", "large"])
    sd = ta.contours.predict(ta.contours.fit(both, landmarks=L, method="linear"), both).sd.drop_sel(point=L)
    np.testing.assert_allclose(sd[1], 1.5 * sd[0], rtol=0.02)


def test_prediction_is_lazy_and_makes_a_store_with_the_inputs_coordinates(speakers, reference, tmp_path):
    def refuse(*_, **__):
        raise AssertionError("computed")

    source = speakers.isel(subject=[0])
    lazy = source.chunk(frame=150, point=7).assign_coords(time=source.time.chunk(frame=90))
    with dask.config.set(scheduler=refuse):
        result = ta.contours.predict(reference, lazy)
    assert result.contour.chunks
    stored = ta.write_store(result, tmp_path / "out.zarr")
    xr.testing.assert_allclose(stored, ta.contours.predict(reference, source))
    for name in ("time", "recording", "palate"):
        np.testing.assert_array_equal(stored[name], source[name])


def test_a_bare_array_gives_a_store_too(speakers, reference, tmp_path):
    bare = xr.DataArray(speakers.contour.values[0, :9, L].swapaxes(0, 1), dims=("frame", "point", "space"))
    assert ta.write_store(ta.contours.predict(reference, bare), tmp_path / "o.zarr").sd.shape == (1, 9, 24, 2)


def test_any_leading_dimensions_in_any_order(speakers, reference):
    values = speakers.contour[0, :6].sel(point=L).values.astype("float32")
    array = xr.DataArray(values.reshape(2, 3, 3, 2), dims=("a", "b", "point", "space"))
    result = ta.contours.predict(reference, array.transpose("space", "a", "point", "b"))
    assert (result.sd.dims, result.contour.dtype) == (array.dims, np.float32)
    expected = ta.contours.predict(reference, speakers.contour[0, :6]).contour
    np.testing.assert_allclose(result.contour.values.reshape(6, 24, 2), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x / 10, "wrong units"),
        (lambda x: x * 1000, "wrong units"),
        (lambda x: (x - x.mean("frame")) / x.std("frame"), "z-scored or centred"),
        (lambda x: x - x.mean("frame"), "z-scored or centred"),
        (lambda x: x[:, [1, 0, 2]].drop_vars("point"), "swapped.*point 1 lies where point 8 should"),
        (lambda x: x[:, ::-1].drop_vars("point"), "swapped"),
        (lambda x: x.assign_coords(point=[2, 9, 19]), r"landmarks are points \[1, 8, 18\]"),
        (lambda x: x[:, :2], "contours prepare"),
        (lambda x: x.assign_coords(point=["TT", "TB", "TD"]) / 2, "adapt the model to named sensors"),
    ],
)
def test_landmarks_that_cannot_be_right_are_refused(speakers, reference, change, message):
    with pytest.raises(ta.InputError, match=message):
        ta.contours.predict(reference, change(speakers.contour[0].sel(point=L)))
