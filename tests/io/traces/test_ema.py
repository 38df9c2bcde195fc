"""Each fleshpoint format, written from known tracks, gives them back in mm with x forward and y up."""

from itertools import permutations, product

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import numbers, save, textgrid
from tonguearray.io import read_ema

# Forward, up and right of three tongue sensors, two lips, the jaw, and two references behind the ears.
PLACES = [
    [-12, 0, 1],
    [-28, 8, 0],
    [-44, 7, -1],
    [9, 5, 0],
    [8, -20, 1],
    [0, -22, 0],
    [-115, 8, 68],
    [-120, 9, -66],
]
TRACKS = PLACES + np.random.default_rng(0).normal(size=(5, 8, 3)).round(2)
FORWARD, UP, RIGHT = np.moveaxis(TRACKS, -1, 0)


def check(dataset, truth, time):
    assert_allclose(dataset["position"].values[0], truth, atol=1e-4)
    assert_allclose(dataset["time"].values[0], time, atol=1e-6)


def channels(count, *axes):
    values = np.zeros((5, count, 7), "<f4")
    values[:, : axes[0].shape[1], :3] = np.stack(axes, axis=-1)
    return values


def unused(count):
    return np.pad(TRACKS, ((0, 0), (0, count - 8), (0, 0)), constant_values=np.nan)


def test_ag501(tmp_path):
    header = b"AG50xDATA_V003\n00000128\nNumberOfChannels=24\nSamplingFrequencyHz=1250\n".ljust(128, b"\0")
    (path := tmp_path / "0001.pos").write_bytes(header + channels(24, FORWARD, -RIGHT, UP).tobytes())
    check(read_ema(path), unused(24), np.arange(5) / 1250)
    named = read_ema(path, sensors={"TD": 3, "TT": "ch1"})
    assert_allclose(named["position"].sel(point=["TT", "TD"])[0], TRACKS[:, [0, 2]], atol=1e-4)
    with pytest.raises(ta.InputError, match="no sensor '25'; it has Ch1, Ch2"):
        read_ema(path, sensors=["TT=25"])
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ta.InputError, match="cut short"):
        read_ema(path)


@pytest.mark.parametrize(
    ("x", "y"), [(FORWARD, -RIGHT), (-RIGHT, -FORWARD), (RIGHT, FORWARD), (-FORWARD, RIGHT)]
)
def test_ag500_finds_the_face_from_the_references(tmp_path, x, y):
    channels(12, x, y, UP).tofile(path := tmp_path / "0001.pos")
    check(read_ema(path), unused(12), np.arange(5) / 200)


def test_ag500_asks_where_the_face_is_without_references(tmp_path):
    channels(12, -RIGHT[:, :6], -FORWARD[:, :6], UP[:, :6]).tofile(path := tmp_path / "0001.pos")
    with pytest.raises(ta.InputError, match="--forward"):
        read_ema(path)
    assert_allclose(read_ema(path, forward="-y")["position"][0, :, :6], TRACKS[:, :6], atol=1e-4)


def test_carstens_text(tmp_path):
    header = [
        f"Ch{n}_{name}" for n in range(1, 13) for name in ("X", "Y", "Z", "phi", "theta", "RMS", "Extra")
    ]
    path = save(tmp_path / "a.txt", [header, *map(numbers, channels(12, FORWARD, -RIGHT, UP))])
    check(dataset := read_ema(path, frame_rate=250), unused(12), np.arange(5) / 250)
    assert "ch1_phi" not in dataset.coords


def test_ndi_wave(tmp_path):
    header, time, truth = (
        ["AudioTime[s]", "MeasId", "WavId"],
        [0, 0.01, 0.021, 0.03, 0.05],
        TRACKS[:, :2].copy(),
    )
    truth[1, 0] = np.nan
    for number in (1, 3):
        header += [
            f"Sensor {number} Id",
            f"Sensor {number} Status",
            "X[mm]",
            "Y[mm]",
            "Z[mm]",
            "Q0",
            "Qx",
            "Qy",
            "Qz",
        ]
    values = np.pad(truth, ((0, 0), (0, 0), (2, 4)), constant_values=55)
    rows = [[t, 7, 425, *numbers(frame, "")] for t, frame in zip(time, values, strict=True)]
    check(dataset := read_ema(save(tmp_path / "a.tsv", [header, *rows])), truth, time)
    assert dataset["point"].values.tolist() == ["Sensor1", "Sensor3"]


def test_mview(tmp_path):
    phones = np.array([("sp", [0, 0.02]), ("DH", [0.02, 0.04])], [("LABEL", "O"), ("OFFS", "O")])
    signals = [("AUDIO", 44100, np.zeros((99, 1)), "The end.", phones)]
    for i, name in enumerate(["TT", "TB"]):
        signals.append((name, 100, np.c_[FORWARD[:, i], -RIGHT[:, i], UP[:, i], np.ones((5, 3))], [], []))
    fields = [(name, "O") for name in ("NAME", "SRATE", "SIGNAL", "SENTENCE", "PHONES")]
    scipy.io.savemat(tmp_path / "F01_B01.mat", {"F01_B01": np.array(signals, fields)})
    check(dataset := read_ema(tmp_path), TRACKS[:, :2], np.arange(5) / 100)
    assert dataset["label"].sel(subject="F01").values.tolist() == ["sp", "sp", "DH", "DH", ""]
    assert (dataset["prompt"] == "The end.").all()


def track(path, names, values, form):
    rows = np.c_[np.arange(5) / 500, [1, 1, 1, 1, 0], values]
    header = f"EST_File Track\nDataType {'ascii' if form == 'ascii' else 'binary'}\nNumFrames 5\n"
    header += f"ByteOrder {'10' if form == '>f4' else '01'}\nNumChannels {len(names)}\nBreaksPresent true\n\n"
    header += "".join(f"Channel_{i} {name}\n" for i, name in enumerate(names)) + "EST_Header_End\n"
    text = "".join(" ".join(numbers(row)) + "\n" for row in rows).encode()
    body = text if form in ("ascii", "bare") else rows.astype(form).tobytes()
    path.write_bytes(header.encode() * (form != "bare") + body)
    return path


@pytest.mark.parametrize("form", ["<f4", ">f4", "ascii", "bare"])
def test_mocha_with_its_labels_and_palate(tmp_path, form):
    names = (
        "ui_x li_x ul_x ll_x tt_x ui_y li_y ul_y ll_y tt_y tb_x td_x v_x **** bn_x tb_y td_y v_y **** bn_y"
    )
    values = np.ones((5, 20))
    values[:, [4, 10, 11]], values[:, [9, 15, 16]] = -100 * FORWARD[:, :3], 100 * UP[:, :3]
    track(tmp_path / "fsew0_001.ema", names.split(), values, form)
    save(tmp_path / "fsew0_001.lab", [[0, 0.003, "sil"], [0.003, 1, "@"]], " ")
    save(tmp_path / "fsew0_pal.dat", [[40.5, 14], [5, 2]], "   ")
    dataset = read_ema(tmp_path, sensors="TT,TB,TD")
    check(dataset, np.r_[TRACKS[:4, :3, :2], np.full((1, 3, 2), np.nan)], np.arange(5) / 500)
    assert dataset["label"].sel(subject="fsew0").values.tolist() == ["sil", "sil", "@", "@", "@"]
    assert dataset["palate"].values.tolist() == [[[-5, 2], [-40.5, 14]]]


def test_mngu0(tmp_path):
    names = [f"T{n}_{field}" for n in (1, 2) for field in ("px", "py", "pz", "ox", "oy", "oz", "rms")]
    values = channels(2, -RIGHT[:, :2], -FORWARD[:, :2], UP[:, :2]).reshape(5, -1) / 10
    path = track(tmp_path / "mngu0_s1_0001.ema", names, values, "<f4")
    assert_allclose(read_ema(path)["position"].sel(point=["T1", "T2"])[0, :4], TRACKS[:4, :2], atol=1e-4)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ta.InputError, match="do not match its header"):
        read_ema(path)


def test_microbeam(tmp_path):
    values, truth = (TRACKS[..., :2] * 1000).round().astype(int), TRACKS[..., :2].copy()
    values[0, 2], truth[0, 2] = 1000000, np.nan
    path = save(tmp_path / "jw11_tp005.txy", np.c_[6866 * np.arange(5), values.reshape(5, -1)])
    textgrid(tmp_path / "tp005.TextGrid", {"phone": [(0.01, 0.02, "P")]})
    dataset = read_ema(path, palate=save(tmp_path / "roof.dat", [[-4000, 4433], [-5500, 5467]], " "))
    check(dataset, truth, np.arange(5) * 0.006866)
    assert dataset["label"].sel(subject="jw11").values.tolist() == ["", "", "P", "", ""]
    assert_allclose(dataset["palate"][0], [[-4, 4.433], [-5.5, 5.467]])
    with pytest.raises(ta.InputError, match="too small to be in µm"):
        read_ema(save(path, np.c_[np.arange(5), TRACKS[..., :2].reshape(5, -1)]))
    np.save(tmp_path / "jw11.npy", truth.reshape(5, -1))
    assert_allclose(read_ema(tmp_path / "jw11.npy")["position"].sel(point="T2")[0], truth[:, 3])


def test_tables_with_different_sensors_share_a_store(tmp_path):
    save(tmp_path / "a.csv", [["Time (ms)", "TT_x", "TT_y", "TB_x", "TB_y"], [10, 3, 2, 1, 4]], ",")
    save(tmp_path / "b.csv", [["tb_x", "tb_y", "UL_x", "UL_y"], [5, 6, 7, 8]], ",")
    dataset = read_ema(tmp_path, units="cm")
    assert dataset["point"].values.tolist() == ["TT", "TB", "UL"]
    assert_allclose(dataset["position"][:, 0, :, 0], [[30, 10, np.nan], [np.nan, 50, 70]])
    assert_allclose(dataset["time"][:, 0], [0.01, np.nan])
    with pytest.raises(ta.InputError, match="--units"):
        read_ema(tmp_path, units="m")


def test_a_sensor_that_lacks_a_column_is_named(tmp_path):
    save(tmp_path / "a.csv", [["sex", "TT_x", "TT_y", "TB_x", "TD_x", "TD_y"], ["f", 30, 2, 10, -10, 4]], ",")
    with pytest.raises(ta.InputError, match="sensor TB lacks"):
        read_ema(tmp_path)


NAMES = ["TT", "TB", "TD", "UL", "LL", "JAW"]
SPEECH = PLACES[:6] + np.random.default_rng(1).normal(size=(40, 6, 3)) * [3, 3, 0.5]


def mview(path, tracks, names=NAMES):
    tier = np.dtype([("LABEL", "O"), ("OFFS", "O")])
    phones, words = np.array([("AH", [0, 1])], tier), np.array([("a", [0, 1])], tier)
    signals = [("audio", 8000, np.linspace(0, 1, 9)[:, None], phones, words)]
    signals += [(name, 100, tracks[:, place], [], []) for place, name in enumerate(names)]
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = [(name, "O") for name in ("NAME", "SRATE", "SIGNAL", "PHONES", "WORDS")]
    scipy.io.savemat(path, {"data": np.array(signals, fields)})
    return path


def test_mviews_tiers_and_sound(tmp_path):
    dataset = read_ema(path := mview(tmp_path / "a.mat", SPEECH), tier="Words", time_offset=0.015)
    assert dataset["label"].values[0, :3].tolist() == ["", "", "a"]
    assert dataset["interval_tier"].values.tolist() == [["phones", "words"]]
    assert (dataset["audio"][0, -1], dataset["audio_rate"], dataset["audio_start"]) == (32767, 8000, 0.015)
    with pytest.raises(ta.InputError, match="The tiers are: phones, words"):
        read_ema(path, tier="syllables")


def test_any_turn_of_the_axes_is_undone_by_the_anatomy():
    turns = [
        np.eye(3)[list(order)] * signs
        for order in permutations(range(3))
        for signs in product([1, -1], repeat=3)
    ]
    for turn in [turn for turn in turns if np.linalg.det(turn) > 0]:
        assert_allclose(ta.io.ema_from_arrays(SPEECH @ turn, sensors=NAMES)["position"][0], SPEECH)
    flat = SPEECH[..., :2]
    for given in (flat * [-1, 1], flat * [1, -1], flat[..., ::-1]):
        assert_allclose(ta.io.ema_from_arrays(given, sensors=NAMES)["position"][0], flat)
    forced = ta.io.ema_from_arrays(flat, sensors=NAMES, forward="-x", up="+y")
    assert_allclose(forced["position"][0], flat * [-1, 1])
    assert "do not lie as their names suggest" in str(forced.attrs["assumed"])


@pytest.mark.parametrize("names", [NAMES, NAMES[:3], ["s1", "s2", "s3"]])
def test_mview_with_y_up_as_in_usc_timit(tmp_path, names):
    assert_allclose(
        read_ema(mview(tmp_path / "a.mat", SPEECH, names))["position"][0], SPEECH[:, : len(names)]
    )


def test_names_settle_where_the_face_is(tmp_path):
    channels(12, -RIGHT[:, :6], -FORWARD[:, :6], UP[:, :6]).tofile(path := tmp_path / "0001.pos")
    assert_allclose(read_ema(path, sensors="TT=1,TD=3")["position"][0], TRACKS[:, [0, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("files", "subjects"),
    [
        (["F1/usctimit_ema_f1_001_005", "F1/usctimit_ema_f1_006_010", "M1/usctimit_ema_m1_001_005"], "F1 M1"),
        (["ann/block1_a", "ann/block2_a", "bob/block1_b"], "ann bob"),
        (["day1/F01_B01", "day2/F01_B02", "day2/M01_B02"], "F01 M01"),
        (["leeds/F01_B01", "york/F01_B01"], "leeds_F01 york_F01"),
        (["JW11/tp015", "JW11/tp015_2"], "JW11"),
    ],
)
def test_who_is_who(tmp_path, files, subjects):
    paths = [mview(tmp_path / f"{file}.mat", SPEECH) for file in files]
    for given in (tmp_path, paths):
        assert read_ema(given)["subject"].values.tolist() == subjects.split()


def wavefront(path, states, fourth):
    fields = ["Frame", "State", "Q0", "Qx", "Qy", "Qz", "Tx", "Ty", "Tz"]
    header = ["Wav Time", *(name for channel in range(4) for name in (f"P01-CH{channel}", *fields))]
    tracks = np.concatenate([SPEECH[:, :3], fourth[:, None]], axis=1)
    rows = [
        [n / 100, *(cell for i in range(4) for cell in ("P01", n, states[n][i], 1, 0, 0, 0, *tracks[n, i]))]
        for n in range(40)
    ]
    return save(path, [header, *rows])


def test_only_ndi_samples_whose_state_is_ok_count(tmp_path):
    states = [["OK", "ok", "Bad Fit" if n == 5 else "OK", "Processing Error"] for n in range(40)]
    truth = np.concatenate([SPEECH[:, :3], np.full((40, 1, 3), np.nan)], axis=1)
    truth[5, 2] = np.nan
    dataset = read_ema(wavefront(tmp_path / "a.tsv", states, SPEECH[:, 3]))
    assert_allclose(dataset["position"][0], truth)
    assert "state is not OK" in str(dataset.attrs["assumed"])


@pytest.mark.parametrize(
    ("middle", "spread"), [(0, 120), (0, 900), (3000, 0), (0, 1e6), (-3e28, 0), (np.inf, 0)]
)
def test_unplugged_channels_block_no_others(tmp_path, middle, spread):
    """Forward is -y here, which only the references behind the ears show."""
    random = np.random.default_rng(2)
    tracks = PLACES + random.normal(size=(200, 8, 3)) * [2, 2, 0.3]
    values = np.zeros((200, 12, 7), "<f4")
    values[:, :8, :3] = np.stack([-tracks[..., 2], -tracks[..., 0], tracks[..., 1]], axis=-1)
    values[:, 8:, :3] = middle + spread * random.uniform(-1, 1, (200, 4, 3))
    values.tofile(path := tmp_path / "0001.pos")
    dataset = read_ema(path)
    assert_allclose(dataset["position"][0, :, :8], tracks, atol=1e-4)
    if spread > 200:
        assert dataset["position"][0, :, 8:].isnull().all()


def test_carstens_raw_sweeps_are_no_second_speaker(tmp_path):
    for speaker, (folder, shift) in product(["ann", "bob"], [("pos", 0), ("rawpos", 9)]):
        (tmp_path / speaker / folder).mkdir(parents=True)
        channels(12, FORWARD + shift, -RIGHT, UP).tofile(tmp_path / speaker / folder / "0001.pos")
    for given in (tmp_path, sorted(tmp_path.rglob("*.pos"))):
        dataset = read_ema(given)
        assert_allclose(dataset["position"].sel(subject=["ann", "bob"]), [unused(12)] * 2, atol=1e-4)
        assert (
            dataset.sizes["subject"] == 2
            and "rawpos is left out for ann, bob" in dataset.attrs["assumed"][-1]
        )
    assert "not corrected for head movement" in read_ema(tmp_path / "ann/rawpos").attrs["assumed"][-1]


def test_a_long_table_of_one_sensor(tmp_path):
    rows = [[word, n / 100, "TT", *SPEECH[4 * k + n, 0, :2]] for k, word in enumerate("ab") for n in range(4)]
    dataset = read_ema(save(tmp_path / "a.csv", [["word", "time", "sensor", "x", "y"], *rows], ","))
    assert_allclose(dataset["position"][0], SPEECH[:8, :1, :2])
    assert dataset["word"].values.tolist() == [[*"aaaabbbb"]]
