import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.stats import t as student
from sklearn.linear_model import LinearRegression

import tonguearray as ta
from tonguearray.contours.core import inputs
from tonguearray.contours.core.gaps import mean_imputed
from tonguearray.contours.training import fitting as training

L = [1, 8, 18]
DIMS = ("frame", "point", "space")


def test_the_papers_method_solves_equation_2(speakers, gappy):
    traced = gappy(speakers.contour[0, :200], 0.4)
    model = ta.contours.fit(traced, landmarks=L, method="paper", centres=12)
    metric, centres, width = model.metric.values, model.centres.values, float(model.width[0])
    np.testing.assert_allclose(metric.T @ metric, np.eye(6) * (metric[:, 0] ** 2).sum(), atol=1e-12)  # radial
    inputs = (traced.values[:, L].reshape(200, 6) - model.origin.values) @ metric
    phi, kernel = (np.exp(-cdist(centres, rows, "sqeuclidean") / 2 / width**2) for rows in (inputs, centres))
    predicted = ta.contours.predict(model, traced).contour.values
    for point in (0, 12, 23):
        seen = np.isfinite(traced.values[:, point, 0])
        y, centred = traced.values[seen, point], phi[:, seen] - phi[:, seen].mean(axis=1, keepdims=True)
        weights = np.linalg.solve(centred @ centred.T + model.attrs["penalty"] * kernel, centred @ y)
        bias = (y - phi[:, seen].T @ weights).mean(axis=0)
        np.testing.assert_allclose(predicted[:, point], phi.T @ weights + bias, atol=1e-4)


def test_the_linear_model_is_least_squares_over_present_values(speakers, gappy):
    traced = gappy(speakers.contour[0], 0.3)
    predicted = ta.contours.predict(ta.contours.fit(traced, landmarks=L, method="linear"), traced).contour
    x, y = traced.values[:, L].reshape(-1, 6), traced.values[:, 13]
    seen = np.isfinite(y[:, 0])
    np.testing.assert_allclose(
        predicted[:, 13], LinearRegression().fit(x[seen], y[seen]).predict(x), atol=0.02
    )


@pytest.mark.parametrize(("pattern", "keep"), [("random", L), ("runs", L), ("runs", [])])
def test_gaps_cost_little(speakers, reference, gappy, miss, pattern, keep):
    traced = gappy(speakers.contour[0, :300], 0.6, pattern, keep)
    model = ta.contours.fit(traced, landmarks=L, centres=80)
    test = speakers.truth[0, 300:]
    assert model.attrs["frames_used"] == 300
    assert miss(model, test) < 1.25 * miss(reference, test) < 0.5
    imputed = ta.contours.fit(traced.copy(data=mean_imputed(traced.values)), landmarks=L, method="linear")
    assert miss(model, test) < 0.7 * miss(imputed, test)


def test_gaussians_beat_the_linear_model_and_the_reported_error_is_honest(speakers, reference, miss):
    test = speakers.contour[0, 300:]
    linear = ta.contours.fit(speakers.contour[0, :300], landmarks=L, method="linear")
    assert miss(reference, test) < miss(linear, test)
    assert reference.attrs["paper_error"] == pytest.approx(miss(reference, test), rel=0.2)
    assert reference.attrs["held_out_error"] == pytest.approx(reference.attrs["paper_error"] * 24 / 21)
    assert reference.cv_error.min() == pytest.approx(reference.attrs["held_out_error"])


def test_copies_within_a_recording_do_not_flatter_the_error(speakers):
    distinct = speakers.contour[0, ::10].values
    order = np.random.default_rng(0).permutation(np.repeat(np.arange(40), 5))
    plain = xr.DataArray(distinct[order], dims=DIMS)
    errors = [
        ta.contours.fit(contour, landmarks=L).attrs["held_out_error"]
        for contour in (plain, plain.assign_coords(recording=("frame", order.astype(str))))
    ]
    assert errors[0] < 0.5 * errors[1]


def test_default_landmarks_avoid_absent_points_and_unseen_points_stay_missing(speakers):
    contour = speakers.contour[0, :100].copy()
    contour[:, :3] = np.nan
    contour[10:, 3:6] = np.nan
    contour[:7] = np.nan
    model = ta.contours.fit(contour, centres=20)
    assert model.landmarks.values.tolist() == [7, 11, 16, 20]
    assert (model.attrs["frames_used"], model.attrs["frames_given"]) == (93, 93)
    known = ta.contours.predict(model, speakers.contour[0]).contour.notnull().all(["frame", "space"])
    assert known.values.tolist() == [False] * 3 + [True] * 21
    with pytest.raises(ta.InputError, match=r"point 4 is seen in 3% of frames.*Try landmarks 7,14,20"):
        ta.contours.fit(contour, landmarks=[4, 8, 18])


def test_landmarks_are_labels_so_a_crop_keeps_them(speakers):
    model = ta.contours.fit(speakers.contour[0, :60, 5:], landmarks=[18, 6], method="linear")
    result = ta.contours.predict(model, speakers.contour[0].sel(point=[6, 18]))
    xr.testing.assert_equal(result.contour.sel(point=[6, 18]), speakers.contour[0].sel(point=[6, 18]))


def test_streaming_every_block_gives_the_model_of_all_frames(speakers, gappy, miss, monkeypatch):
    traced = gappy(speakers.contour[0], 0.3, keep=[1, 8])
    whole = ta.contours.fit(traced, landmarks=L, method="linear")
    monkeypatch.setattr(training, "SAMPLE", 150)
    monkeypatch.setattr(inputs, "BLOCK_VALUES", 48 * 90)
    monkeypatch.setattr(training, "_BATCH", 64)
    streamed = [
        ta.contours.fit(t, landmarks=L, method="linear") for t in (traced, traced.chunk(frame=70, point=5))
    ]
    xr.testing.assert_equal(*streamed)
    assert streamed[0].attrs["frames_used"] == 400
    assert miss(streamed[0], ta.contours.predict(whole, speakers.truth[0]).contour) < 0.02


def test_a_pooled_model_serves_its_speakers_and_adapts_to_another(speakers, miss, monkeypatch):
    monkeypatch.setattr(training, "SAMPLE", 450)
    uneven = speakers.contour[:3, :300].copy()
    uneven[1, 100:] = np.nan
    model = ta.contours.fit(uneven, landmarks=L, centres=40)
    test = speakers.truth[:3, 300:]
    assert model.attrs["frames_used"] == 700
    assert miss(model, test) < 0.6
    assert miss(model, xr.DataArray(test[2].values, dims=DIMS)) < 0.6  # the speaker is recognised
    assert miss(ta.contours.adapt(model, speakers.contour[3, :300:20]), speakers.truth[3, 300:]) < 0.6


def test_repetitions_by_one_speaker_count_once(speakers):
    twice = speakers.contour[[0, 0, 1], :50].assign_coords(
        subject=list("abc"), speaker=("subject", list("AAB"))
    )
    sample, _ = inputs.read_sample(inputs.cohort(twice), 1000)
    assert sample.weight[:100].sum() == pytest.approx(sample.weight[100:].sum())
    assert [test.sum() for test in sample.folds()] == [100, 50]


def test_three_dimensions(speakers, miss, gappy):
    def lifted(contour, turn):
        x, y = np.moveaxis(contour.values, -1, 0)
        return xr.DataArray(np.stack([x, y * np.cos(turn), y * np.sin(turn) + 0.1 * x], axis=-1), dims=DIMS)

    model = ta.contours.fit(gappy(lifted(speakers.contour[0, :300], 0.5), 0.3), landmarks=L, centres=40)
    assert miss(model, lifted(speakers.truth[0, 300:], 0.5)) < 0.45
    adapted = ta.contours.adapt(model, gappy(lifted(speakers.contour[1, :300:10], -0.4)))
    assert miss(adapted, lifted(speakers.truth[1, 300:], -0.4)) < 0.6


def test_a_model_round_trips_and_does_not_hold_its_contours(speakers, reference, tmp_path):
    stored = ta.write_store(reference, tmp_path / "model.zarr")
    xr.testing.assert_identical(*(ta.contours.predict(m, speakers.contour[0]) for m in (reference, stored)))
    with pytest.raises(ta.InputError, match="lost its centres"):
        ta.contours.predict(stored.drop_vars("centres"), speakers.contour[0])
    assert 300 not in stored.sizes.values()
    assert cdist(stored.component_mean, speakers.contour[0].values.reshape(400, -1)).min() > 1


def test_a_model_without_the_newer_variables_does_everything(speakers, reference, gappy):
    released = reference.drop_vars("point_seen")
    traced, ema = gappy(speakers.contour[0, 300:330]), ta.phantom.contour_sensors(speakers).position[1]
    for job, given in ((ta.contours.predict, traced), (ta.contours.fill, traced), (ta.contours.adapt, ema)):
        xr.testing.assert_equal(job(released, given), job(reference, given))


@pytest.mark.parametrize("landmarks", [[5], list(range(24))])
def test_extreme_numbers_of_landmarks_and_frames(speakers, landmarks):
    model = ta.contours.fit(speakers.contour[0, :90:30], landmarks=landmarks)
    assert np.isfinite(ta.contours.predict(model, speakers.contour[0]).sd).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda c: c, {"landmarks": [1, 24]}, "from 0 to 23"),
        (lambda c: c, {"landmarks": [1, 1]}, "different points"),
        (lambda c: c, {"method": "spline"}, "method must be"),
        (lambda c: c[:2], {}, "only 2 frames"),
        (lambda c: c[:0], {}, "no contours"),
        (lambda c: c * np.nan, {}, "no contours"),
        (lambda c: c * 0, {}, "in one place"),
        (lambda c: c.values, {}, "DataArray"),
        (lambda c: c[..., :1], {}, "2 or 3 coordinates"),
        (lambda c: c[:, [0] * 500], {}, "over the limit"),
    ],
)
def test_refusals(speakers, change, options, message):
    with pytest.raises(ta.InputError, match=message):
        ta.contours.fit(change(speakers.contour[0, :50]), **options)


def test_placement_finds_the_points_that_carry_the_information():
    random = np.random.default_rng(0)
    moves = random.normal(size=(200, 2, 2)) * 3
    contour = np.stack([np.arange(10) * 8.0, np.sin(np.arange(10) / 3) * 20], axis=1) + np.repeat(
        moves, 5, axis=1
    )
    noise = np.where(np.isin(np.arange(10), [3, 6]), 0.01, 1.0)[:, None]
    contour = xr.DataArray(contour + random.normal(size=contour.shape) * noise, dims=DIMS)
    assert ta.contours.place_landmarks(contour, count=2) == [3, 6]
    assert ta.contours.place_landmarks(contour, count=2, among=[0, 1, 3, 8]) == [3, 8]
    with pytest.raises(ta.InputError, match="cannot place 11"):
        ta.contours.place_landmarks(contour, count=11)


def test_a_point_that_is_seldom_traced_gets_a_wider_band(speakers):
    """Three errors say little of a point's usual error, so they must not give the band of twenty."""
    model = training.train(
        inputs.read_sample(inputs.cohort(speakers.contour[0, ::20]), 20)[0], np.array(L), "linear", 1
    ).model
    residual = np.ones((20, 24, 2))
    residual[3:, 12] = np.nan
    known = np.tile(model.mean[L].ravel(), (20, 1))
    seldom, alone = (
        training._calibrated(model, known[: len(r)], r).variance[24] for r in (residual, residual[:3])
    )
    assert (seldom / alone) ** 0.5 == pytest.approx(student.ppf(0.975, 5) / student.ppf(0.975, 22), rel=0.06)
