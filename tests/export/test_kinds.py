"""Sound, intervals, tokens and the other kinds of result, as other programs read them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as itk
from scipy.io import wavfile

import tonguearray as ta
from tests.store.cohorts import cine, spoken, traces
from tonguearray.schema import KINDS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "data", [cine(["ann", "bob"]), traces("ema", ["ann", "bob"], ["TT"])], ids=["cine", "ema"]
)
def test_sound_and_intervals(tmp_path, data):
    ta.export.write_files(spoken(data), tmp_path, only=["tables", "sound"])
    take = pd.read_csv(tmp_path / "sound.csv").iloc[1]
    rate, samples = wavfile.read(tmp_path / take["file"])
    assert (take["subject"], take["start"], rate, samples.tolist()) == ("bob", 0.1, 8000, [*range(0, 202, 2)])
    intervals = pd.read_csv(tmp_path / "intervals.csv")[["subject", "label", "end"]]
    assert intervals.values.tolist() == [["ann", "@", 0.04], ["bob", "@", 0.04], ["bob", "t", 0.08]]


def test_tokens_of_contours_are_a_long_table_without_padding(tmp_path):
    data = spoken(traces("contours", ["ann", "bob"], [0, 1, 2])).assign_coords(age=("subject", [30, 40]))
    paths = ta.export.write_files(ta.annotations.tokens(data, tier="phones", steps=2), tmp_path / "t.csv")
    assert [path.name for path in paths] == ["t.csv", "t-tokens.csv"]
    long, tokens = map(pd.read_csv, paths)
    assert tokens[["subject", "age", "label"]].values.tolist() == [
        ["ann", 30, "@"],
        ["bob", 40, "@"],
        ["bob", 40, "t"],
    ]
    last = long.query("label == 't' and step == 1")
    assert len(long) == 3 * 2 * 3 and last["time"].tolist() == [0.08] * 3
    np.testing.assert_allclose(last[["x", "y"]], data["contour"][1, 2])


def test_tokens_of_cine_are_volumes_in_the_order_of_their_table(tmp_path):
    data = spoken(cine(["ann", "bob"]))
    ta.export.write_files(ta.annotations.tokens(data, tier="phones", at="onset"), tmp_path)
    for n, name in enumerate(["ann", "bob"]):
        image = itk.ReadImage(tmp_path / name / "image.nii.gz")
        np.testing.assert_array_equal(
            itk.GetArrayFromImage(image).squeeze(), data["image"][n, : n + 1].squeeze()
        )
        np.testing.assert_allclose(image.GetOrigin()[:3], data["affine"][n, :3, 3], atol=1e-5)
    assert pd.read_csv(tmp_path / "tokens.csv")["token"].tolist() == [0, 0, 1]


def test_head_motion_exclusions_and_unreliable_modes(result, tmp_path):
    atlas = result("slice")
    nod = np.tile(np.eye(4), (10, 5, 1, 1))
    nod[3, 2, 1:3] = [[0, 0, -1, 7], [0, 1, 0, 0]]  # a quarter turn from y to z, and a shift to the back
    reliability = np.where(atlas["mode"] == 0, 0.9, 0.3) * np.ones((5, 1))
    atlas = atlas.assign(
        head_motion=(("subject", "frame", "row", "column"), nod),
        exclusion=("subject", ["", "it did not align", *[""] * 8]),
        mode_reliability=(("frame", "mode"), reliability),
        artefact=(atlas["subject"] == "S04") & (atlas["own_frame_number"] == 1),
    )
    found = ta.export.tables(atlas)
    assert found["artefacts"].values.tolist() == [["S04", 1]]
    ends = []
    for name, each in (("nod", atlas), ("still", atlas.drop_vars("head_motion"))):
        ta.export.write_files(each.isel(subject=[3], frame=[2]), tmp_path / name, only=["warps"])
        warp = itk.ReadImage(tmp_path / name / "S03/warps/frame-002-warp.nii.gz")
        ends.append(np.add(warp.TransformIndexToPhysicalPoint((0, 20, 20)), warp[0, 20, 20]))
    np.testing.assert_allclose(ends[0], (nod[3, 2] @ [*ends[1], 1])[:3], atol=1e-3)
    moved = found["timings"].query("head_rotation_x != 0")[
        ["subject", "frame", "head_rotation_x", "head_shift_y"]
    ]
    assert moved.values.tolist() == [["S03", 2, pytest.approx(90), 7]]
    assert found["subjects"]["exclusion"][1] == "it did not align"
    for name in ("scores", "explained-variance"):
        assert found[name]["reliable"].tolist() == (found[name]["mode"] == 0).tolist()


def test_one_recording_leaves_with_no_label_or_sound_of_another(tmp_path, cli):
    data = spoken(traces("ema", ["ann", "bob"], ["TT", "TB"]))
    ta.write_store(data, tmp_path / "ema.zarr")
    assert cli("export", tmp_path / "ema.zarr", "-o", tmp_path / "out", "--recording", "bob-take")[0] == 0
    assert not any(b"ann" in path.read_bytes() for path in tmp_path.glob("out/*.csv"))
    assert [path.name for path in tmp_path.rglob("*.wav")] == ["bob-take.wav"]
    options = ["--subject", "bob", "--speed", 0.5]
    assert cli("export", tmp_path / "ema.zarr", "-o", tmp_path / "bob.gif", *options)[0] == 0
    assert (tmp_path / "bob.gif").read_bytes().startswith(b"GIF")
    two = data.isel(subject=[1]).assign_coords(recording=(("subject", "frame"), [["other"] * 4]))
    assert ta.export.write_files(two, tmp_path / "other") == [tmp_path / "other/ema.csv"]


def test_tagged_motion_as_images_a_table_and_warps(tmp_path):
    movies = cine(["ann"], frames=2).drop_vars(["image", "mask", "has_mask", "slice_thickness"])
    sizes = {
        "component": 3,
        "along": 3,
        "principal": 3,
        "tag": 3,
        "picture_z": 1,
        "picture_y": 2,
        "picture_x": 2,
    }
    rng = np.random.default_rng(0)
    for name, spec in KINDS["tagged"].variables.items():
        if spec.required and name not in movies.variables:
            shape = [(sizes | dict(movies.sizes))[dim] for dim in spec.dims]
            movies[name] = spec.dims, np.arange(3) if name == "tag" else rng.random(shape, np.float32) / 9
    movies["volume_change"][0, 1, 0] = np.nan
    ta.export.write_files(movies.assign_attrs(kind="tagged"), tmp_path, only=["images", "tables", "warps"])
    strain = itk.ReadImage(tmp_path / "ann/strain_yz.nii.gz")
    np.testing.assert_array_equal(itk.GetArrayFromImage(strain), movies["strain"][0, :, 1, 2])
    table = pd.read_csv(tmp_path / "motion.csv")
    assert len(table) == 2 * 120 - 20
    last, place = table.iloc[-1], strain.TransformIndexToPhysicalPoint((3, 4, 5, 0))[:3]
    np.testing.assert_allclose(last[["x", "y", "z"]].tolist(), place, atol=1e-3)
    warp = itk.ReadImage(tmp_path / "ann/warps/frame-001-warp.nii.gz")
    for step in (last.filter(like="displacement").tolist(), warp[3, 4, 5]):
        np.testing.assert_allclose(step, movies["displacement"][0, 1, :, 5, 4, 3], atol=1e-4)


def test_measures_have_a_row_a_frame_and_a_table_for_each_further_dimension(tmp_path):
    data = ta.phantom.contour_cohort(2, frames=3, points=12)
    measures = ta.measures.measure(
        ta.store.merge([data.isel(subject=[0]), data.isel(subject=[1], frame=[0])], tmp_path / "c")
    )
    ta.export.write_files(measures, tmp_path / "m.parquet")
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "m.parquet")["mci"], measures["mci"].values.flat[:4]
    )
    curvature = pd.read_parquet(tmp_path / "m-curvature.parquet").query("frame == 2")
    np.testing.assert_array_equal(curvature["curvature"], measures["curvature"][0, 2])


def test_points_beside_the_contour_have_a_table():
    hyoid = np.arange(8.0).reshape(1, 4, 1, 2)
    data = traces("contours", ["ann"], [0, 1]).assign_coords(marker=["hyoid"])
    data["marker_position"] = ("subject", "frame", "marker", "space"), hyoid
    table = ta.export.tables(data)["markers"]
    assert table[["marker", "marker_position_y"]].values.tolist() == [["hyoid", y] for y in (1, 3, 5, 7)]


@pytest.mark.parametrize(
    "name", ["cine", "atlas", "comparison", "contours", "ema", "model", "measures", "tokens"]
)
def test_tables_are_the_data_frames_that_the_manual_lists(result, name):
    ema = spoken(traces("ema", ["ann"], ["TT", "TB"]))
    makers = {
        "measures": lambda: ta.measures.measure(result("contours").isel(frame=[0])),
        "tokens": lambda: ta.annotations.tokens(ema, tier="phones", steps=2),
    }
    dataset = makers[name]() if name in makers else result(name)
    rows = (
        (ROOT / "docs/reports.md")
        .read_text("utf-8")
        .split("| kind | tables")[1]
        .split("\n\n")[0]
        .splitlines()
    )
    (row,) = (row.split("|")[2] for row in rows[2:] if f"`{dataset.attrs['kind']}`" in row.split("|")[1])
    found = ta.export.tables(dataset)
    assert all(isinstance(table, pd.DataFrame) for table in found.values())
    assert found and set(found) <= set(re.findall("`(.*?)`", row))
