import numpy as np
import pytest
import xarray as xr
from scipy import signal

import tonguearray as ta
from tonguearray.errors import InputError
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.measures.filters import filtered
from tonguearray.schema.gestures import LANDMARKS

TIME = np.arange(200) / 200


def sensors(time=TIME, recording="one", **tracks):
    """EMA of sensors whose positions are given as forward + 1j * up."""
    position = np.stack([np.broadcast_to(track, time.shape) for track in tracks.values()], axis=1)
    frames = ("subject", "frame")
    coords = {"subject": ["A"], "frame": np.arange(len(time)), "point": [*tracks], "space": ["x", "y"]}
    coords |= {"time": (frames, [time]), "recording": (frames, [np.broadcast_to(recording, time.shape)])}
    values = np.stack([position.real, position.imag], axis=-1)[None]
    return xr.Dataset({"position": ((*frames, "point", "space"), values)}, coords, {"kind": "ema"})


@pytest.fixture(scope="module")
def study():
    return ta.phantom.gesture_study(2, rate=100)


def test_the_filter_removes_noise_without_delay():
    circle = 5 * np.exp(2j * np.pi * 3 * TIME)
    found = ta.measures.measure(sensors(TT=circle + np.sin(2 * np.pi * 60 * TIME))).squeeze()
    assert found["position"].values[20:-20] @ [1, 1j] == pytest.approx(circle[20:-20], abs=0.02)
    assert found["speed"].values[20:-20] == pytest.approx(5 * 2 * np.pi * 3, rel=0.02)


@pytest.mark.parametrize("rate", [50, 200, 1250])
def test_the_filter_is_scipys_butterworth_run_both_ways(rate):
    track = np.random.default_rng(0).normal(size=(2 * rate, 2)).cumsum(axis=0)
    expected = signal.sosfiltfilt(signal.butter(5, 20, fs=rate, output="sos"), track, 0, padlen=rate)
    assert filtered(track, rate, 20) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("between", ["NaN", "time", "recording"])
def test_nothing_is_filtered_across_a_gap(between):
    later = np.arange(200) >= 100
    step = np.where((np.arange(200) == 100) & (between == "NaN"), np.nan, 10.0 * later)
    names = np.where(later & (between == "recording"), "two", "one")
    found = ta.measures.measure(sensors(TIME + 0.01 * later * (between == "time"), names, TT=step)).squeeze()
    np.testing.assert_allclose(found["position"][:, 0], step, atol=1e-4)
    np.testing.assert_allclose(found["speed"], 0 * step, atol=1e-2)


def test_lip_aperture_and_the_distance_to_the_palate():
    ema = sensors(upper_lip=10 + 4j, lower_lip=7 - 1j * TIME, TT=-20 + 10j * TIME)
    ema["palate"] = ("subject", "palate_point", "space"), [[[-5.0, 8.0], [-50.0, 8.0]]]
    found = ta.measures.measure(ema).squeeze()
    assert found["lip_aperture"].values == pytest.approx(np.hypot(3, 4 + TIME), abs=1e-3)
    assert found["palate_distance"].sel(point="TT").values == pytest.approx((8 - 10 * TIME).clip(0), abs=1e-3)


def test_each_consonants_landmarks_are_within_a_sample(study):
    found = ta.measures.gestures(study)
    assert found["signal"].values[0, :3].tolist() == ["TT", "TD", "lip_aperture"]
    for name in LANDMARKS:
        slack = study["true_hold"].values / 2 * (name == "greatest_constriction")
        assert (np.abs(found[name].values - study[f"true_{name}"].values) <= 0.01 + slack).all(), name


@pytest.mark.parametrize(("t", "expected"), [("t", ["TT", "TD"]), ("T", ["TT", "TT", "lip_aperture"])])
def test_capitals_are_sampa_among_small_letters_and_else_arpabet(study, t, expected):
    one = study.isel(subject=[0], interval=slice(3)).copy(deep=True)
    one["interval_label"][0], one["interval_tier"][0] = [t, "N", "V"], "MAU"
    assert ta.measures.gestures(one)["signal"].values[0].tolist() == expected


def test_heavy_noise_is_smoothed_further():
    noisy = ta.phantom.gesture_study(1, repeats=8, rate=100, noise=0.3)
    adapted, fixed = (ta.measures.gestures(ta.measures.measure(noisy, cutoff=hz)) for hz in (None, 20))
    names = LANDMARKS.keys() - {"greatest_constriction"}
    misses = [
        np.std([each[name].values - noisy[f"true_{name}"].values for name in names])
        for each in (adapted, fixed)
    ]
    assert misses[0] < 0.8 * misses[1]


def test_sizes_follow_the_threshold_and_the_direction():
    bump = np.sin(np.pi * ((TIME - 0.3) / 0.4).clip(0, 1)) ** 2
    ema = sensors(JAW=(3 - 4j) * 2 * bump)
    found = ta.measures.gestures(ema, direction="down", threshold=0.5, tangential=True).squeeze()
    assert found["onset"] == pytest.approx(0.3 + 0.2 / 6, abs=0.002)
    assert found["peak_speed"] == pytest.approx(10 * np.pi / 0.4, rel=0.01)
    assert found["amplitude"] == pytest.approx(10 * np.cos(np.pi / 12) ** 2, rel=0.01)
    upright = ta.measures.gestures(ema, direction="down")
    assert upright["peak_speed"].item() == pytest.approx(8 * np.pi / 0.4, rel=0.01)


def test_a_token_with_no_clear_gesture_is_nan_and_counted(study):
    broken = study.copy(deep=True)
    broken["position"][0, :80, 0] = np.random.default_rng(0).normal([-15, -8], 0.2, (80, 2))
    broken["position"][1, int(100 * study["true_peak_speed_time"][1, 1]), 1] = np.nan
    found = ta.measures.gestures(broken)
    assert np.argwhere(found["onset"].isnull().values).tolist() == [[0, 0], [1, 1]]
    assert found.attrs["without_gesture"] == 2


def test_the_signal_must_be_named_if_no_label_implies_it():
    with pytest.raises(InputError, match=r"Name a sensor or measure as the signal: A, B"):
        ta.measures.gestures(sensors(A=TIME, B=TIME))


def test_from_the_command_line_to_figures(study, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ta.write_store(study.assign_coords(group=("subject", ["a", "b"])), "ema.zarr")
    assert "TT speed" in cli("measure", "ema.zarr", "-o", "measures.zarr")[1]
    assert (
        "Wrote tip.zarr: 4 gestures.\n"
        in cli("gestures", "measures.zarr", "--signal", "tt", "-o", "tip.zarr")[1]
    )
    measures, found = ta.open_store("measures.zarr"), ta.open_store("tip.zarr")
    assert found["group"].values.tolist() == ["a", "b"]
    (axes,) = ta.report.measures_over_time(measures, gestures=found).axes
    assert [patch.get_x() for patch in axes.patches[::2]] == pytest.approx(found["onset"].values[0])
    drawn = [len(line.get_xdata()) for line in ta.report.gesture_landmarks(found).axes[0].lines]
    assert drawn == [4] * len(LANDMARKS) + [found.sizes["step"]] * 4


@pytest.mark.realdata
def test_real_lip_closures_fall_on_their_consonants(realdata):
    found = ta.measures.gestures(ta.io.read_ema(realdata / "formats/mview"), signal="lip_aperture")
    assert found["label"].values.tolist() == [["B", "M", "P"]] * 2
    assert (abs(found["greatest_constriction"] - (found["start"] + found["end"]) / 2) < 0.07).all()
    assert ((found["amplitude"] > 4) & (found["amplitude"] < 15)).all()


@pytest.mark.realdata
def test_the_default_finds_nearly_all_real_gestures(realdata):
    assert ta.measures.gestures(ta.io.read_ema(realdata / "formats/mview"))["found"].sum() >= 35


def test_a_cutoff_that_is_given_is_obeyed():
    noisy = ta.phantom.gesture_study(1, rate=100, noise=0.3)
    assert (ta.measures.gestures(noisy)["cutoff"] < 20).all()
    assert (ta.measures.gestures(ta.measures.measure(noisy, cutoff=20))["cutoff"] == 20).all()
    for data in (noisy, ta.measures.measure(noisy)):
        assert (ta.measures.gestures(data, cutoff=20)["cutoff"] == 20).all()
    with pytest.raises(InputError, match="already filtered at 20"):
        ta.measures.gestures(data, cutoff=30)


def test_stiffness_divides_by_the_path():
    turn = np.pi * np.sin(np.pi * ((TIME - 0.3) / 0.4).clip(0, 1)) ** 2  # half a circle up, and back
    found = ta.measures.gestures(sensors(TT=-5j * np.exp(1j * turn)), tangential=True).squeeze()
    assert found["amplitude"] == pytest.approx(10, rel=0.01)
    assert found["peak_speed"] / found["stiffness"] == pytest.approx(5 * np.pi, rel=0.02)


def test_blocks_and_pieces_of_a_long_recording_change_nothing(study, tmp_path, monkeypatch):
    whole = ta.measures.measure(study)
    found = ta.measures.gestures(whole, cutoff=20)
    monkeypatch.setattr("tonguearray.blocks.BLOCK_BYTES", 2**13)
    monkeypatch.setattr("tonguearray.measures.movements._PIECE", 1.0)
    cut = ta.measures.measure(ta.write_store(study, tmp_path / "ema.zarr"))
    np.testing.assert_allclose(cut["velocity"], whole["velocity"], atol=1e-3)
    np.testing.assert_allclose(ta.measures.gestures(cut, cutoff=20)["onset"], found["onset"], atol=1e-4)


def test_one_lost_sample_is_bridged():
    circle, kept = 5 * np.exp(2j * np.pi * 3 * TIME), np.arange(200) != 100
    found = ta.measures.measure(sensors(TIME[kept], TT=circle[kept])).squeeze()
    assert found["speed"].values[20:-20] == pytest.approx(5 * 2 * np.pi * 3, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_short_slow_clips_give_a_gesture_or_nan(seed):
    """Tokens may start on the last frame, or lie in a stretch that is too short to search."""
    random, time = np.random.default_rng(seed), np.arange(40) / 23.18
    track = np.where(random.random(40) < 0.08, np.nan, random.normal(0, 3, 40).cumsum().clip(0))
    tiers = tiers_of([("phones", [(start, start + 0.04, "t") for start in time])])
    ema = sensors(time, TT=1j * track).assign(speech_variables([{"one": Speech(tiers)}]))
    found = ta.measures.gestures(ema)
    marks = np.array([found[name].values[found["found"].values] for name in LANDMARKS])
    assert (np.diff(marks, axis=0) >= 0).all() and found.sizes["token"] == 40


def test_a_components_score_is_a_signal_in_its_own_units(study):
    tracks = ta.measures.measure(study)
    score = tracks["position"].sel(space="y", drop=True).rename(point="component").drop_attrs() / 1000
    scores = tracks.assign(score=score.assign_coords(component=[1, 2, 3, 4]))
    found, tip = (ta.measures.gestures(scores, signal=name, match="t") for name in ("component_1", "TT"))
    np.testing.assert_allclose(found["onset"], tip["onset"], atol=1e-5)
    assert (found["peak_speed"].units, tip["peak_speed"].units) == ("1/s", "mm/s")
