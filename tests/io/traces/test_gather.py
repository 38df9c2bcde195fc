"""Many files into one dataset."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import ORIGIN, aaa_rows, fan, numbers, save, textgrid
from tonguearray.io import read_contours
from tonguearray.io.options import Options
from tonguearray.io.traces.ema import gather_ema


def matrix(path, lines=12, frames=3):
    return save(path, map(numbers, fan(frames, lines)[2]), ",")


def test_a_speakers_files_are_pooled_and_others_padded(tmp_path):
    first, second, other = fan(6)[2], fan(3, seed=1)[2], fan(2, seed=2)[2]
    save(tmp_path / "part2.tsv", aaa_rows(first))
    save(tmp_path / "part10.tsv", aaa_rows(second) + aaa_rows(other, "it02"))
    save(tmp_path / "it02-palate.tsv", aaa_rows(other[:1], "it02"))
    (tmp_path / "README.txt").write_text("Not data")
    dataset = read_contours([tmp_path, tmp_path / "part2.tsv"])
    assert_allclose(dataset["contour"].sel(subject="it01"), np.r_[first, second])
    assert_allclose(dataset["contour"].sel(subject="it02"), np.r_[other, np.full((7, 42, 2), np.nan)])
    assert (dataset["recording"].sel(subject="it02")[2:] == "").all()
    assert_allclose(dataset["palate"], [np.full((42, 2), np.nan), other[0]])


@pytest.mark.parametrize("frames", [1, 6])
def test_fans_in_different_frames_are_not_pooled(tmp_path, frames):
    moved = aaa_rows(fan(frames, origin=ORIGIN + np.array([3, 0]))[2])
    paths = [save(tmp_path / "a/it01.tsv", aaa_rows(fan()[2])), save(tmp_path / "b/it01.tsv", moved)]
    with pytest.raises(ta.InputError, match=r"different coordinate frames.*--separate"):
        read_contours(paths)
    dataset = read_contours(paths, separate=True)
    assert dataset["subject"].values.tolist() == ["a_it01", "b_it01"]
    assert dataset["speaker"].values.tolist() == ["it01", "it01"]
    with pytest.raises(ta.InputError, match="does not lie on the fan"):
        read_contours(paths[0], palate=paths[1])


@pytest.mark.parametrize(
    ("files", "subjects"),
    [
        (["01.csv", "02.csv"], ["01", "02"]),
        (["S1/a.csv", "S1/b.csv", "S2/c.csv"], ["S1", "S2"]),
        (["S1/x/a.csv", "S2/x/a.csv"], ["S1_x", "S2_x"]),
    ],
)
def test_subjects_of_files_that_name_none(tmp_path, files, subjects):
    for file in files:
        matrix(tmp_path / file)
    assert read_contours(tmp_path)["subject"].values.tolist() == subjects
    assert dict(read_contours(tmp_path, subject="me")["time"].sizes) == {
        "subject": 1,
        "frame": 3 * len(files),
    }


def test_cohort_table(tmp_path):
    for name in "abc":
        matrix(tmp_path / f"data/{name}.csv")
    save(tmp_path / "roof.txt", [[0, 30], [20, 25]])
    textgrid(tmp_path / "x.TextGrid", {"phones": [(0.05, 1, "a")]})
    rows = [
        ["Our study"],
        ["Subject", "File", "Speaker", "Age", "Session", "Frame rate", "Palate", "TextGrid"],
        ["007", "data\\a.csv", "Ann", "31,5", "pre", 10, "roof.txt", "x.TextGrid"],
        ["007", "data/b.csv", "Ann", "31,5", "post", 10],
        ["NA", "data/c.csv", "", "", "pre"],
    ]
    table = save(tmp_path / "cohort.csv", rows, ";", "utf-16")
    for dataset in (read_contours(table), read_contours(tmp_path)):
        assert dataset["subject"].values.tolist() == ["007", "NA"]
        assert dataset["speaker"].values.tolist() == ["Ann", "NA"]
        assert_allclose(dataset["age"], [31.5, np.nan])
        assert dataset["session"].values[0].tolist() == ["pre"] * 3 + ["post"] * 3
        assert dataset["label"].values[0].tolist() == ["", "a", "a", "", "", ""]
        assert dataset["palate"].values[0].tolist() == [[20, 25], [0, 30]]
    with pytest.raises(ta.InputError, match=r"line 6: .*d\.csv does not exist"):
        read_contours(save(table, [*rows, ["C", "d.csv"]], ";"))


def test_textgrids_label_the_right_recording(tmp_path):
    path = save(tmp_path / "a.tsv", aaa_rows(fan()[2]))
    (tmp_path / "grids").mkdir()
    grid = textgrid(tmp_path / "grids/29-11-2016 15-10-01.TextGrid", {"phones": [(0, 1.15, "t")]})
    assert read_contours(path, textgrid=grid.parent)["label"].values[0].tolist() == [*"aʃə", "", "t", "t"]
    with pytest.raises(ta.InputError, match="holds 2 recordings"):
        read_contours(path, textgrid=grid)
    with pytest.raises(ta.InputError, match="--frame-rate"):
        read_contours([matrix(tmp_path / "b.csv"), grid])


def test_mixed_point_counts_are_mended_as_the_message_says(tmp_path, cli):
    paths = [matrix(tmp_path / "a.csv", 12), matrix(tmp_path / "b.csv", 30)]
    status, text = cli("import", "contours", *paths, "-o", tmp_path / "s.zarr")
    assert status and "add --points 24" in text and "contours prepare STORE... --points 24" in text
    assert sorted(tmp_path.iterdir()) == paths
    assert cli("import", "contours", *paths, "-o", tmp_path / "s.zarr", "--points", 24)[0] == 0
    for path in paths:
        cli("import", "contours", path, "-o", path.with_suffix(".zarr"))
    stores = [path.with_suffix(".zarr") for path in paths]
    assert cli("contours", "prepare", *stores, "--points", 24, "-o", tmp_path / "p.zarr")[0] == 0
    imported, prepared = (ta.open_store(tmp_path / name)["contour"].values for name in ("s.zarr", "p.zarr"))
    assert_allclose(imported, prepared)
    assert_allclose(imported[0], imported[1], atol=0.4)


def test_the_remedy_for_mixed_counts_allows_for_frames_that_differ(tmp_path):
    moved = fan(lines=11)[2] + 50
    header = ["speaker", *(f"{axis}{point}" for point in range(11) for axis in "xy")]
    save(tmp_path / "a.tsv", aaa_rows(fan()[2]))
    save(tmp_path / "b.tsv", [header, *(["it01", *numbers(frame)] for frame in moved)])
    with pytest.raises(ta.InputError, match="add --points 24 --separate"):
        read_contours(tmp_path)
    assert read_contours(tmp_path, points=24, separate=True)["contour"].shape == (2, 6, 24, 2)


def test_curves_of_different_lengths_in_one_table(tmp_path):
    rows = [[f, 100 - x, x / 2] for f, count in enumerate([5, 9]) for x in np.linspace(0, 40, count)]
    path = save(tmp_path / "a.csv", [["frame", "x", "y"], *rows], ",")
    with pytest.raises(ta.InputError, match=r"5 to 9 points.*--points"):
        read_contours(path)
    assert_allclose(read_contours(path, points=3)["contour"][0], [[[100, 0], [80, 10], [60, 20]]] * 2)


def test_import_says_what_it_assumed_and_keeps_what_is_there(tmp_path, cli):
    arguments = (
        "import",
        "contours",
        save(tmp_path / "a.tsv", aaa_rows(fan()[2])),
        "-o",
        tmp_path / "s.zarr",
    )
    status, text = cli(*arguments)
    assert status == 0
    assert "it01: 6 frames in 2 recordings, 0% of points missing" in text
    assert "1 speaker, 2 time, 3 recording, 4 prompt, 5 label" in text
    assert cli(*arguments, "--subject", "other")[0] != 0
    store = ta.open_store(tmp_path / "s.zarr")
    assert_allclose(store["contour"].sel(subject="it01"), fan()[2])
    assert tmp_path.name not in str(store.attrs)


def test_resampling_on_import_keeps_a_root_that_is_seldom_traced(tmp_path):
    values = fan(8)[2]
    values[2:, 28:] = np.nan
    contour = read_contours(save(tmp_path / "a.tsv", aaa_rows(values)), points=24)["contour"].values[0]
    assert_allclose(contour[:2, [0, -1]], values[:2, [0, -1]])
    assert np.isnan(contour[2:, -1]).all()


def test_a_cohort_table_finds_a_name_in_another_unicode_form(tmp_path):
    matrix(tmp_path / "Jose\u0301/a.csv")
    table = save(tmp_path / "cohort.csv", [["subject", "file"], ["Jose\u0301", "José/a.csv"]], ",")
    assert read_contours(table)["subject"].item() == "José"


def test_filled_points_stay_marked_through_a_table(tmp_path):
    dataset = ta.io.contours_from_arrays(fan()[2])
    dataset["filled"] = dataset["contour"].sel(space="x", drop=True) > 50
    ta.io.write_csv(ta.io.long_table(dataset), tmp_path / "a.csv")
    assert read_contours(tmp_path / "a.csv")["filled"].equals(dataset["filled"])


@pytest.mark.parametrize("form", ["one table", "palate files", "cohort table"])
def test_sessions_keep_their_own_palates(tmp_path, form):
    header = ["speaker", "session", "type", "frame", "x", "y"]
    tongues = {"pre": fan(2, 5)[2], "post": fan(2, 5)[2] + 3}
    everything, cohort = [header], [["subject", "file", "session", "palate"]]
    for session, values in tongues.items():
        rows = [["ann", session, "tongue", n, *point] for n, curve in enumerate(values) for point in curve]
        roof = [["ann", session, "palate", 0, *point] for point in values[0] + [0, 9]]
        everything += rows + roof
        cohort.append(["ann", f"{session}.csv", session, f"ann_{session}_palate.csv"])
        save(tmp_path / "files" / f"{session}.csv", [header, *rows], ",")
        save(tmp_path / "files" / f"ann_{session}_palate.csv", [row[4:] for row in [header, *roof]], ",")
    if form == "one table":
        dataset = read_contours(save(tmp_path / "all.csv", everything, ","))
    else:
        dataset = read_contours(
            save(tmp_path / "files/c.csv", cohort) if form == "cohort table" else tmp_path / "files"
        )
    dataset = dataset.sel(subject=["ann_pre", "ann_post"])
    assert dataset["speaker"].values.tolist() == ["ann", "ann"]
    assert dataset["session"].values.tolist() == ["pre", "post"]
    assert_allclose(dataset["contour"], list(tongues.values()))
    assert_allclose(dataset["palate"], [values[0] + [0, 9] for values in tongues.values()])


def test_an_import_holds_neither_all_files_nor_padding(tmp_path):
    tracks = np.random.default_rng(0).normal(size=(3000, 10, 3)) + np.arange(10)[:, None] * [5, 0, 0]
    for number in range(40):
        (folder := tmp_path / "study" / f"s{max(number - 29, 0)}").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", tracks + number)
    ta.io.import_ema(tmp_path / "study/s1", tmp_path / "first.zarr")  # so that the libraries are loaded
    tracemalloc.start()
    dataset, _ = gather_ema(tmp_path / "study", Options(frame_rate=100), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * tracks.nbytes / 4
    assert_allclose(dataset["position"][0, -3000:], tracks + 29)
    assert dataset["recording"][1, 2999:3001].values.tolist() == ["30", ""]
    xr.testing.assert_equal(ta.open_store(tmp_path / "first.zarr"), ta.io.read_ema(tmp_path / "study/s1"))
