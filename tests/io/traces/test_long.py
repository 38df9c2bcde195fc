"""Long tables are read by rules. Where their values are odd, the message names the line."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import fan
from tonguearray.io import read_contours

TRUTH = fan(8, 11)[2].round(3)
NAMES = ["tip", "blade1", "blade2", "front", "mid", "dorsum", "back", "rear", "root1", "root2", "vallecula"]


def table():
    frame, point = np.indices((8, 11)).reshape(2, -1)
    columns = {"speaker": "Zoé", "word": np.where(frame < 4, "tap", "total"), "age": 31, "frame": frame}
    columns |= {"time": frame / 20, "point": point, "x": TRUTH[frame, point, 0], "y": TRUTH[frame, point, 1]}
    return pd.DataFrame(columns).astype(object)


def read(rows, tmp_path, **options):
    rows.to_csv(tmp_path / "a.csv", index=False)
    return read_contours(tmp_path / "a.csv", **options)


def check(dataset):
    assert_allclose(dataset["contour"].sel(subject=["Zoé"]), TRUTH[None])
    assert dataset["word"].values.tolist() == [["tap"] * 4 + ["total"] * 4]
    assert dataset["age"].item() == 31


LAYOUTS = {
    "all": lambda rows: rows,
    "no frame": lambda rows: rows.drop(columns="frame"),
    "no point": lambda rows: rows.drop(columns="point"),
    "by point": lambda rows: rows.sort_values("point", kind="stable"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_contour_with_two_words_is_refused_by_line(tmp_path, layout):
    rows = table()
    rows.loc[22:25, "word"], rows.loc[27, "note"], rows.loc[40, "speaker"] = (
        "dab",
        "near the palate",
        "Zoe\u0301",
    )
    with pytest.raises(ta.InputError, match=r"line (28|36): its word is 'tap', but line .* 'dab'.*-=word"):
        read(LAYOUTS[layout](rows), tmp_path)
    dataset = read_contours(tmp_path / "a.csv", columns="-=word")
    assert_allclose(dataset["contour"], TRUTH[None])
    assert "word" not in dataset.coords and dataset["label"][0, 2] == "near the palate"


@pytest.mark.parametrize(
    ("column", "others", "value", "palates"),
    [
        ("type", "plain", "pal", 0),
        ("item", "tongue", "roof", 0),
        ("condition", "bare", "palate", 0),
        ("type", "tongue", "pal", 1),
        ("what", "Tongue 1", "Roof", 1),
        ("type", "trace", "Palate", 1),
    ],
)
def test_which_rows_are_palates(tmp_path, column, others, value, palates):
    dataset = read(table().assign(**{column: [others] * 77 + [value] * 11}), tmp_path)
    assert_allclose(dataset["contour"][0], TRUTH[: 8 - palates])
    if not palates:
        dataset = read_contours(tmp_path / "a.csv", columns=f"palate={column}")
    assert_allclose(dataset["palate"][0], TRUTH[7])


def test_confidence_has_the_scale_that_is_stated(tmp_path):
    sure = np.r_[1.0000001, np.full(87, 0.8)]
    assert_allclose(read(table().assign(likelihood=sure), tmp_path)["confidence"].values.ravel(), sure, 1e-6)
    with pytest.raises(ta.InputError, match=r"line 2: a confidence is 80.*--confidence-max 100"):
        read(table().assign(confidence=80), tmp_path)
    assert (read_contours(tmp_path / "a.csv", confidence_max=100)["confidence"] == 0.8).all()
    assert (read(table().assign(**{"confidence (%)": 1}), tmp_path)["confidence"] == 0.01).all()


def test_one_odd_time_starts_no_recording(tmp_path):
    rows = pd.concat([table().assign(frame=lambda t, n=n: t.frame + 8 * n) for n in range(3)])
    rows["time"] = np.where(rows["frame"] == 9, 0, rows["frame"] / 20)
    assert set(read(rows, tmp_path)["recording"].values.flat) == {"a"}


@pytest.mark.parametrize(
    ("name", "without"), [("knot_label", []), ("part", ["point"]), ("part", ["point", "frame", "time"])]
)
def test_columns_that_name_or_describe_points_cut_no_curve(tmp_path, name, without):
    rows = table().assign(region=(["front"] * 5 + ["back"] * 6) * 8)
    rows = rows.assign(segment=rows["region"], item=np.repeat(list("abcdefgh"), 11), **{name: NAMES * 8})
    check(dataset := read(rows.drop(columns=without), tmp_path))
    assert dataset["point_name"].values.tolist() == NAMES
    assert "region" not in dataset.coords and "region, segment" in str(dataset.attrs["assumed"])


def test_named_points_in_the_order_of_the_alphabet(tmp_path):
    rows = table().assign(point=NAMES * 8)
    hyoid = rows[::11].assign(point="hyoid", x=0.5, y=-40.0)
    check(dataset := read(pd.concat([rows, hyoid]).sort_values(["frame", "point"]), tmp_path))
    assert dataset["point_name"].values.tolist() == NAMES
    assert dataset["marker_position"].sel(marker="hyoid").values[0, 3].tolist() == [0.5, -40]


def test_cells_that_are_filled_in_on_each_curves_first_row_only(tmp_path):
    rows = table()
    rows.loc[rows["point"] > 0, ["speaker", "word", "age", "frame", "time"]] = ""
    check(read(rows, tmp_path))


def test_a_curve_of_one_point_stays_a_frame(tmp_path):
    rows = table().drop(columns="time")
    seen = ~(((rows["frame"] == 2) & (rows["point"] > 6)) | ((rows["frame"] == 3) & (rows["point"] != 10)))
    truth = np.where(seen.to_numpy().reshape(8, 11, 1), TRUTH, np.nan)
    assert_allclose(read(rows[seen], tmp_path)["contour"][0], truth)


@pytest.mark.parametrize(
    ("value", "message"),
    [(4, "has a point twice"), (55, "no other contour"), ("5a", "no other"), ("", "not named")],
)
def test_a_mistyped_point_is_refused_by_line(tmp_path, value, message):
    rows = table()
    rows.loc[27, "point"] = value
    with pytest.raises(ta.InputError, match=f"line 29: .*{message}"):
        read(rows, tmp_path)


def test_a_row_that_stands_twice_counts_once(tmp_path):
    check(read(pd.concat([table(), table()[27:28]]), tmp_path))


@pytest.mark.parametrize(
    ("name", "columns", "scale"),
    [("time_rec", [], 1), ("clock", "time=Clock", 1), ("t0 (ms)", ["time=t0 (ms)"], 1e-3)],
)
def test_time_under_another_name(tmp_path, name, columns, scale):
    dataset = read(table().rename(columns={"time": name}), tmp_path, columns=columns)
    assert_allclose(dataset["time"][0], np.arange(8) / 20 * scale)
    with pytest.raises(ta.InputError, match="has no column 'tick'"):
        read_contours(tmp_path / "a.csv", columns="time=tick")


def test_renamed_columns_are_needed_in_all_data_but_not_in_palates_or_stimuli(tmp_path):
    table().rename(columns={"time": "clock"}).to_csv(tmp_path / "a.csv")
    (tmp_path / "palate.csv").write_text("x,y\n50,9\n10,20\n")
    (tmp_path / "words.csv").write_text("word,vowel\ntap,a\n")
    assert read_contours(tmp_path, columns="time=clock")["palate"].values.tolist() == [[[50, 9], [10, 20]]]
    table().to_csv(tmp_path / "b.csv")
    with pytest.raises(ta.InputError, match=r"b\.csv has no column 'clock'"):
        read_contours(tmp_path, columns="time=clock")


def test_each_token_is_a_recording_where_time_starts_again(tmp_path):
    rows = table().drop(columns="frame")
    rows["rep"], rows["time"] = np.arange(88) // 22 % 2 + 1, np.arange(88) // 11 % 2 / 20
    check(dataset := read(rows, tmp_path))
    assert dataset["recording"].values[0, ::2].tolist() == ["a_1_tap", "a_2_tap", "a_1_total", "a_2_total"]
    assert (
        len(
            set(
                read(pd.concat([table()] * 2).assign(word="a", frame=np.arange(176) // 11), tmp_path)[
                    "recording"
                ].values.flat
            )
        )
        == 2
    )
    assert set(read(table().assign(rep=rows["rep"]), tmp_path)["recording"].values.flat) == {"a"}


SAVERS = {
    "a.csv.gz": lambda rows, path: rows.to_csv(path, index=False),
    "a.xlsx": lambda rows, path: rows.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda rows, path: rows.to_parquet(path),
    "a.txt": lambda rows, path: rows.to_csv(path, sep=" ", index_label=False),
    "a.tsv": lambda rows, path: rows.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n\r\n"),
    "a.csv": lambda rows, path: rows.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_other_ways_to_save_it(tmp_path, name):
    clean = read(table(), tmp_path)
    SAVERS[name](table().infer_objects(), tmp_path / name)
    xr.testing.assert_identical(read_contours(tmp_path / name), clean)


def test_a_large_table_needs_under_four_times_its_size(tmp_path):
    rows = ta.io.long_table(ta.io.contours_from_arrays({"Zoé": fan(1500, 24)[2].round(4)}, frame_rate=100))
    rows.assign(filled=rows["point"] == 3).to_csv(path := tmp_path / "a.csv", index=False)
    assert read_contours(path)["filled"].sum() == 1500
    rows.to_csv(path, index=False)
    tracemalloc.start()
    dataset, peak = read_contours(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * path.stat().st_size
    assert_allclose(dataset["contour"][0], fan(1500, 24)[2].round(4))
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes(), 1)[:-999])
    with pytest.raises(ta.InputError, match="damaged or cut short"):
        read_contours(path.with_suffix(".csv.gz"))


def test_a_spline_column_chooses_the_curves(tmp_path):
    other = table().assign(spline="Lip", y=lambda rows: rows["y"] + 9)
    check(read(pd.concat([other, table().assign(spline="Tongue")]), tmp_path))
    assert_allclose(read_contours(tmp_path / "a.csv", spline="lip")["contour"][0], TRUTH + np.array([0, 9]))
