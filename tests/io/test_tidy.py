import csv
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tonguearray as ta
from tests.trace_files import aaa_rows, fan, save
from tonguearray.io.long_tables import tables_of
from tonguearray.io.tidy import GuardedTextWarning, unescape, write_csv


@given(st.lists(st.text("=+-@' \t\r\n\",;aʃ1", max_size=5), min_size=1), st.floats(allow_nan=False))
def test_text_stays_text_and_numbers_stay_numbers(tmp_path_factory, texts, number):
    table = pd.DataFrame({"=name": pd.Series(texts, dtype=object), "value": number, "gap": np.nan})
    with pytest.warns(GuardedTextWarning):
        path = write_csv(table, tmp_path_factory.getbasetemp() / "tidy.csv", overwrite=True)
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value", "gap"]
    assert not any(re.match(r"\s*[=+-].*a", row[0]) for row in rows)
    assert [(unescape(text), float(value), gap) for text, value, gap in rows] == [
        (t, number, "") for t in texts
    ]


PLAIN = ["@", "@U", "@:", "@`", "-", "+", "=", "--", "-1", "+0.5", "n=", "r\\", "'a", "a-b"]
RUN = ["=1+1", " =A1", "+voice", "-2+3", "@SUM(A1)", "@cmd|' /C calc'!A0", "\t=1", "＝1", "-\n1+1"]


def test_only_what_a_spreadsheet_would_run_is_guarded_and_parquet_is_exact(tmp_path, cli):
    labels = PLAIN + RUN
    contours = ta.phantom.contour_cohort(1, frames=len(labels), points=4)
    ta.write_store(contours.assign_coords(label=(("subject", "frame"), [labels])), tmp_path / "c.zarr")
    status, printed = cli("export", tmp_path / "c.zarr", "-o", tmp_path / "c.csv")
    assert status == 0 and "warning: A spreadsheet would run" in printed and "--format parquet" in printed
    assert pd.read_csv(tmp_path / "c.csv")["label"][::4].tolist() == PLAIN + ["'" + text for text in RUN]
    status, printed = cli("export", tmp_path / "c.zarr", "-o", tmp_path / "c.parquet")
    exact = pd.read_parquet(tmp_path / "c.parquet")
    assert status == 0 and "warning" not in printed and exact["label"][::4].tolist() == labels
    np.testing.assert_array_equal(exact[["x", "y"]], contours["contour"].values.reshape(-1, 2))


def test_nothing_is_lost_to_an_existing_file_or_a_failure(tmp_path):
    def blocks():
        yield pd.DataFrame({"a": [2]})
        raise OSError("disk full")

    path = write_csv(pd.DataFrame({"a": [1]}), tmp_path / "a.csv")
    with pytest.raises(ta.InputError, match="--overwrite"):
        write_csv(pd.DataFrame({"a": [2]}), path)
    with pytest.raises(ta.TongueArrayError, match="disk full"):
        write_csv(blocks(), path, overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "a\n1\n")]


@pytest.mark.parametrize("kind", ["contours", "ema"])
def test_an_export_reads_back_as_it_was(tmp_path, cli, kind):
    values = fan()[2]
    values[1] = values[2, :4] = np.nan
    rows = aaa_rows(values, "=007") + aaa_rows(values[:3], "NA")
    rows[0][4] = "@"
    dataset = ta.io.read_contours(save(tmp_path / "a.tsv", rows)).assign_coords(
        age=("subject", [31.0, np.nan])
    )
    dataset["palate"] = (
        dataset["contour"][:, 0].drop_vars("point").reset_coords(drop=True).rename(point="palate_point")
    )
    if kind == "ema":
        dataset = dataset.isel(point=[3, 9]).assign_coords(point=["TT", "TB"]).rename(contour="position")
    else:
        dataset["sd"] = abs(dataset["contour"]) / 7
    ta.write_store(dataset.assign_attrs(kind=kind), tmp_path / "s.zarr")
    assert cli("export", tmp_path / "s.zarr", "-o", tmp_path / "out/long.csv")[0] == 0
    assert len(pd.read_csv(tmp_path / "out/long.csv")) == 9 * dataset.sizes["point"]
    xr.testing.assert_equal(getattr(ta.io, f"read_{kind}")(tmp_path / "out"), dataset)
    (tmp_path / "out/long.csv").unlink()
    assert (
        "long-palate.csv already exists"
        in cli("export", tmp_path / "s.zarr", "-o", tmp_path / "out/long.csv")[1]
    )
    assert not (tmp_path / "out/long.csv").exists()


def test_a_models_tables(tmp_path, cli):
    contour = xr.DataArray(fan(60, 10)[2], {"space": ["x", "y"]}, ("frame", "point", "space"))
    model = ta.write_store(ta.contours.fit(contour, landmarks=[1, 4, 8]), tmp_path / "m.zarr")
    assert cli("export", tmp_path / "m.zarr", "-o", tmp_path / "out")[0] == 0
    points = pd.read_csv(tmp_path / "out/points.csv")
    assert points["point"][points["landmark"]].tolist() == [1, 4, 8]
    np.testing.assert_allclose(points[["x", "y"]], model["mean_contour"])
    errors = pd.read_csv(tmp_path / "out/cross-validation.csv")
    np.testing.assert_allclose(errors["error"], model["cv_error"].values.ravel())


def test_an_evaluations_table_has_the_trials_that_were_run():
    cases = {"contours": [5, 10], "landmark_count": [3, 3], "gaps": ["random", "runs"], "missing": [0.6, 0.0]}
    coords = {"subject": ["A"], "repeat": [0], "case": [0, 1], "approach": ["adapted", "retrained"]}
    error = (list(coords), [[[[1.0, np.nan], [2.0, 3.0]]]])
    coords |= {name: ("case", values) for name, values in cases.items()}
    table = tables_of(xr.Dataset({"error": error}, coords, {"kind": "contour-evaluation"}))["errors"]
    rows = table[["contours", "approach", "error"]].to_numpy().tolist()
    assert rows == [[5, "adapted", 1], [10, "adapted", 2], [10, "retrained", 3]]
