import numpy as np
import pandas as pd
import pytest
import SimpleITK as itk
from PIL import Image, ImageSequence

import tonguearray as ta
from tests.results import MUSCLES, NAMES
from tonguearray.grid import grid_of
from tonguearray.io.tidy import unescape

pytestmark = pytest.mark.filterwarnings("ignore:A spreadsheet would run")  # the names are meant to be awkward


def table(path):
    return pd.read_csv(path, converters={"subject": unescape})


def test_an_atlas_as_itk_sees_it(result, tmp_path):
    atlas = result("atlas").isel(x=slice(2, None), y=slice(None, None, 2))
    paths = ta.export.write_files(atlas, tmp_path)
    assert set(paths) == {path for path in tmp_path.rglob("[!.]*") if path.is_file()}
    assert not any("warp" in path.name for path in paths)
    for name in ("image", "mask", "muscles"):
        image = itk.ReadImage(tmp_path / f"{name}.nii.gz")
        np.testing.assert_array_equal(itk.GetArrayFromImage(image), atlas[name].fillna(0))
        place = image.TransformIndexToPhysicalPoint((3, 5, 7, 5))
        np.testing.assert_allclose(place, [*grid_of(atlas).to_world([3, 5, 7]), atlas["time"][5]], atol=1e-3)
    with Image.open(tmp_path / "movie.gif") as movie:
        assert len({frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(movie)}) == 6
    assert {path.name for path in (tmp_path / "meshes").iterdir()} == {
        "mask-1",
        "muscles-1-_i_genio_i_",
        "muscles-2-_a_b_",
    }


def test_tidy_tables(result, tmp_path):
    atlas = result("atlas")
    for start, dims in (("", ("frame", "muscle")), ("subject_", ("subject", "frame", "muscle"))):
        values = np.random.default_rng(0).random([*map(atlas.sizes.get, dims), 3, 3])
        atlas[f"{start}muscle_strain"] = (*dims, "component", "along"), values
    # Without this, strain is what version 0.1.0 took from cine, which cannot see it.
    assert "strain_yz" not in ta.export.tables(atlas.drop_vars("muscle_readable", errors="ignore"))["strains"]
    for start in ("", "subject_"):
        atlas[f"{start}muscle_readable"] = atlas[f"{start}muscle_strain"].variable[..., 0, 0]
    ta.export.write_files(atlas, tmp_path, only=["tables"])
    scores = table(tmp_path / "scores.csv")
    assert list(scores["subject"].unique()) == NAMES and scores["group"][0] == "'=1+1"
    np.testing.assert_allclose(scores["scores"], atlas["scores"].values.ravel())
    np.testing.assert_allclose(
        table(tmp_path / "timings.csv")["source_frame"], atlas["source_frame"].values.ravel()
    )
    for name, start in (("strains", ""), ("subject-strains", "subject_")):
        strains = table(tmp_path / f"{name}.csv")
        assert list(strains["muscle_name"][:2]) == list(MUSCLES.values())
        np.testing.assert_allclose(
            strains["strain_yz"], atlas[f"{start}muscle_strain"].values[..., 1, 2].ravel()
        )
        np.testing.assert_allclose(
            strains["displacement_z"], atlas[f"{start}muscle_displacement"].values[..., 2].ravel()
        )


@pytest.mark.parametrize("name", ["atlas", "slice"])
def test_warps_take_itk_to_the_same_points(result, tmp_path, cli, name):
    atlas = result(name)
    ta.write_store(atlas, tmp_path / "a.zarr")
    subject = atlas["subject"].values[2]
    options = ["--only", "warps,tables", "--subjects", subject, "--frames", "1,3"]
    assert cli("export", tmp_path / "a.zarr", "-o", tmp_path / "out", *options)[0] == 0
    (folder,) = (
        tmp_path / "out" / name / "warps" for name in table(tmp_path / "out/subjects.csv")["export_folder"]
    )
    assert len(list(folder.iterdir())) == 6
    found = ta.atlas.transform(atlas, subject, 3)
    for end, expected in (("warp", found), ("inverse", found.inverse)):
        warp = itk.DisplacementFieldTransform(
            itk.ReadImage(folder / f"frame-003-{end}.nii.gz", itk.sitkVectorFloat64)
        )
        points = grid_of(expected.fixed).points().reshape(-1, 3)[::97]
        np.testing.assert_allclose(
            [warp.TransformPoint(p) for p in points], expected.map_points(points), atol=1e-3
        )


def test_a_cohort_comes_back_without_its_padding(result, tmp_path):
    cine = result("cine").compute().copy(deep=True)
    cine["extent"].values[1], cine["length"].values[1] = (30, 33, 20), 4
    ta.export.write_files(cine, tmp_path / "out", only=["images", "tables"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    folders = table(tmp_path / "out/subjects.csv")["export_folder"]
    back = ta.io.read_cine(tmp_path / "out" / folders[1] / "image.nii.gz")
    np.testing.assert_array_equal(back["image"][0], cine["image"][1, :4, :30, :33, :20])
    np.testing.assert_allclose(back["affine"][0], cine["affine"][1], atol=1e-4)
    assert len(table(tmp_path / "out/timings.csv")) == 3 * 6 + 4


def test_a_comparison_has_each_speakers_maps(result, tmp_path):
    comparison = result("comparison")
    ta.export.write_files(comparison, tmp_path, only=["images", "tables"])
    subjects = table(tmp_path / "subjects.csv")
    image = itk.ReadImage(tmp_path / subjects["export_folder"][1] / "overall_deviation.nii.gz")
    peak = image.TransformPhysicalPointToIndex(subjects.filter(like="peak_position").iloc[1].tolist())
    assert image[peak] == pytest.approx(subjects["peak_deviation"][1], rel=0.05)


def test_a_comparison_without_its_maps(result, tmp_path):
    copy = result("comparison").drop_vars(
        ["deviation", "overall_deviation", "motion_range", "motion_deviation"]
    )
    assert {path.parent for path in ta.export.write_files(copy, tmp_path, only=["images"])} == {tmp_path}


def test_nothing_is_written_if_anything_is_in_the_way(result, tmp_path):
    (mine := tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(ta.InputError, match=r"scores\.csv already exists"):
        ta.export.write_files(result("slice"), tmp_path)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
    (tmp_path / "notes.txt").write_text("mine")
    assert mine in ta.export.write_files(result("slice"), tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine" != mine.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "warps"], "nothing from which to make warps"),
        (["--subjects", "F1"], "has no subjects"),
        (["--frames", "9"], "frames run from 0 to 4"),
        (["-o", "atlas.nii.gz"], "Name a folder"),
    ],
)
def test_mistakes(result, tmp_path, cli, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    ta.write_store(result("slice").drop_dims(["subject", "mode", "feature"]), "a.zarr")
    status, printed = cli("export", "a.zarr", "-o", "out", *options)
    assert status == 1 and message in printed
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def test_a_reference_space(result, tmp_path):
    reference = result("slice").drop_dims(["frame", "feature"]).assign_attrs(kind="reference")
    assert [path.name for path in ta.export.write_files(reference, tmp_path)] == [
        "moving.nii.gz",
        "reference_image.nii.gz",
        "subjects.csv",
    ]
    warps = ta.export.write_files(reference.isel(subject=1), tmp_path, only=["warps"])
    assert warps == [tmp_path / f"S01/warps/reference-{end}.nii.gz" for end in ("warp", "inverse")]
