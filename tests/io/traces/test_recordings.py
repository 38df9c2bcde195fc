"""Tiers, sound and stimuli reach the right recording of the right speaker."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import wavfile

import tonguearray as ta
from tests.trace_files import fan, numbers, save, textgrid
from tonguearray.io import read_contours, read_ema
from tonguearray.io.speech.recording import interval_table, takes


def matrix(path):
    return save(path, map(numbers, fan(4, 12)[2]), ",")


def test_tiers_sound_offset_and_stimuli_survive_import_and_export(tmp_path, cli):
    study = tmp_path / "study"
    matrix(study / "Jose\u0301.csv")
    textgrid(
        study / "josé.TextGrid", {"words": [(0, 0.3, "=at")], "phones": [(0, 0.1, "@"), (0.1, 0.3, "t")]}
    )
    wavfile.write(study / "José.wav", 8000, np.arange(80, dtype=np.int16))
    pd.DataFrame({"recording": ["José"], "style": ["fast"]}).to_excel(table := study / "s.xlsx", index=False)
    options = ["--frame-rate", 10, "--time-offset", 0.05, "--stimuli", table]
    status, text = cli("import", "contours", study, *options, "-o", tmp_path / "s.zarr")
    assert status == 0 and "Tiers: words, phones." in text
    store = ta.open_store(tmp_path / "s.zarr")
    assert store["label"].sel(subject="José").values.tolist() == ["", "@", "t", "t"]
    assert interval_table(store).values[0].tolist() == ["José", "José", "words", "=at", 0.05, 0.35]
    assert set(store["style"].values.flat) == {"fast"}
    [(_, recording, samples)] = takes(store)
    assert (recording, samples.start, samples.values.tolist()) == ("José", 0.05, list(range(80)))
    assert "audio" not in read_contours(study, frame_rate=10, audio=False)
    cli("export", tmp_path / "s.zarr", "-o", tmp_path / "out")
    xr.testing.assert_equal(read_contours(tmp_path / "out").drop_vars("style"), store.drop_vars("style"))


@pytest.mark.parametrize("grids", ["{}", "{}/labels", "grids/{}"])
def test_a_speaker_never_gets_anothers_labels(tmp_path, grids):
    for speaker in "abc":
        matrix(tmp_path / speaker / "001.csv")
    for speaker in "ab":
        (folder := tmp_path / grids.format(speaker)).mkdir(parents=True, exist_ok=True)
        textgrid(folder / "001.TextGrid", {"phones": [(0, 1, speaker)]})
    assert read_contours(tmp_path, frame_rate=10)["label"].values[:, 0].tolist() == ["a", "b", ""]


def test_two_sessions_files_of_one_name_are_two_recordings(tmp_path):
    dataset = read_contours([matrix(tmp_path / name / "001.csv") for name in ("pre", "post")], subject="a")
    assert dataset["recording"].values[0, ::4].tolist() == ["pre_001", "post_001"]


def test_a_table_of_one_coordinate_by_trial(tmp_path):
    rows = [
        [s, "TD"[trial], trial, time / 4, time * trial] for s in "ab" for trial in (0, 1) for time in range(5)
    ]
    path = save(tmp_path / "all.csv", [["Speaker", "Sound", "Trial", "Time", "Pos"], *rows], ",")
    save(tmp_path / "results.csv", [["time", "difference"], [0, 1]], ",")
    dataset = read_ema(tmp_path)
    assert dataset["position"].sel(subject="b", space="x").values.ravel().tolist() == [0] * 6 + [1, 2, 3, 4]
    assert dataset["recording"].values[1, 4:6].tolist() == ["all_0", "all_1"]
    assert "results.csv" in dataset.attrs["assumed"][-1]
    assert read_ema(path, columns="TT_x=Pos,recording=Sound")["recording"].sel(subject="a")[5] == "D"
    with pytest.raises(ta.InputError, match="no known fleshpoint format"):
        read_ema([path, tmp_path / "results.csv"])


def test_a_store_records_the_options_that_were_given(tmp_path, cli):
    options = ["--no-audio", "--frame-rate", 10, "--up", "Y"]
    assert cli("import", "contours", matrix(tmp_path / "a.csv"), *options, "-o", tmp_path / "a.zarr")[0] == 0
    stored, _ = ta.io.import_contours(
        tmp_path / "a.csv", tmp_path / "b.zarr", audio=False, frame_rate=10, up="y"
    )
    assert stored.attrs["settings"] == {"audio": False, "frame_rate": 10, "up": "+y"}
    assert stored.attrs == ta.open_store(tmp_path / "a.zarr").attrs
    assert (
        "'inch' is not one of" in cli("import", "ema", tmp_path, "--units", "inch", "-o", tmp_path / "c")[1]
    )
    with pytest.raises(TypeError, match="facing"):
        read_contours(tmp_path / "a.csv", facing="left")


def test_a_folder_of_label_tables_and_stimuli_by_a_named_column(tmp_path):
    path, labels = matrix(tmp_path / "data/take1.csv"), tmp_path / "aligned"
    save(labels / "take1.csv", [["Begin", "End", "Label"], [0.15, 0.25, "t"]], ",")
    stimuli = save(tmp_path / "stimuli.csv", [["item", "style"], ["take1", "fast"]], ",")
    dataset = read_contours(
        path, frame_rate=10, textgrid=labels, stimuli=stimuli, stimuli_on="item=recording"
    )
    assert dataset["label"].values.tolist() == [["", "", "t", ""]]
    assert set(dataset["style"].values.flat) == {"fast"}
    with pytest.raises(ta.InputError, match="cover none of its frames"):
        read_contours(path, frame_rate=10, textgrid=labels, time_offset=5)


def test_a_label_file_wins_over_its_namesake_in_a_subfolder(tmp_path):
    (old := tmp_path / "grids/2020").mkdir(parents=True)
    for folder, label in [(old, "old"), (old.parent, "new")]:
        textgrid(folder / "take.TextGrid", {"phones": [(0, 1, label)]})
    dataset = read_contours(matrix(tmp_path / "take.csv"), frame_rate=10, textgrid=old.parent)
    assert dataset["label"][0, 0] == "new"


@pytest.mark.parametrize(("name", "labels"), [("Ann", ["t", ""]), ("metronome", ["t", "t"])])
def test_one_label_file_serves_all_unless_it_is_named_after_one(tmp_path, name, labels):
    paths = [matrix(tmp_path / f"{subject}.csv") for subject in ("ann", "bob")]
    textgrid(grid := tmp_path / f"{name}.TextGrid", {"phones": [(0, 1, "t")]})
    dataset = read_contours(paths, frame_rate=10, textgrid=grid)
    assert dataset["label"][:, 0].values.tolist() == labels
    assert ("named after another" in str(dataset.attrs["assumed"])) == ("" in labels)


def test_a_folder_of_sound_gives_no_table_as_labels(tmp_path):
    save(tmp_path / "sound/take.csv", [["time", "pitch"], [0, 120]], ",")
    wavfile.write(tmp_path / "sound/take.wav", 8000, np.arange(80, dtype=np.int16))
    dataset = read_contours(matrix(tmp_path / "take.csv"), frame_rate=10, audio=tmp_path / "sound")
    assert dataset["audio_count"].item() == 80
