"""An export takes the place of an earlier one whole, and of nothing else."""

import errno

import numpy as np
import pytest

import tonguearray as ta
from tests.store.cohorts import cine, traces
from tonguearray.outputs import RECORD

PARTS = ["images", "tables"]


def everything(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


@pytest.fixture
def exported(tmp_path):
    ta.export.write_files(cine(), tmp_path, only=PARTS)
    return tmp_path


def test_no_name_or_file_of_the_earlier_export_is_left(exported):
    (exported / "notes.csv").write_text("mine")
    (exported / "bob/.DS_Store").touch()
    assert b"bob" not in (exported / RECORD).read_bytes()
    ta.export.write_files(cine(["dee"]), exported, only=["images"], overwrite=True)
    assert set(everything(exported)) == {RECORD, "notes.csv", "dee", "dee/image.nii.gz", "dee/mask.nii.gz"}


def test_more_of_the_same_store_may_join_it_but_another_store_may_not(tmp_path):
    first, second = (ta.write_store(cine([name]), tmp_path / f"{name}.zarr") for name in ("ann", "dee"))
    earlier = ta.export.write_files(first, tmp_path / "out", only=["tables"])
    with pytest.raises(ta.InputError, match="export of another cine store"):
        ta.export.write_files(second, tmp_path / "out", only=["images"])
    earlier += ta.export.write_files(first.isel(frame=[0]), tmp_path / "out", only=["images"])
    assert all(path.exists() for path in earlier)
    ta.export.write_files(second, tmp_path / "out", only=["images"], overwrite=True)
    assert not any(path.exists() for path in earlier)


def test_an_edited_file_is_neither_removed_nor_left(exported):
    (exported / "timings.csv").write_text("edited")
    before = everything(exported)
    with pytest.raises(ta.InputError, match="changed since"):
        ta.export.write_files(cine(["dee"]), exported, only=["images"], overwrite=True)
    assert everything(exported) == before
    ta.export.write_files(cine(), exported, only=PARTS, overwrite=True)


def test_a_tables_earlier_companions_go_and_other_tables_stay(tmp_path):
    plain = traces("contours", ["ann"], [0, 1, 2])
    roofed = plain.assign(palate=(("subject", "palate_point", "space"), np.ones((1, 2, 2))))
    for name in ("a.csv", "b.csv"):
        ta.export.write_files(roofed, tmp_path / name)
    ta.export.write_files(plain.drop_vars("palate", errors="ignore"), tmp_path / "a.csv", overwrite=True)
    assert set(everything(tmp_path)) == {RECORD, "a.csv", "b.csv", "b-palate.csv"}


def test_a_full_disk_leaves_the_earlier_export_as_it_was(exported, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = everything(exported)
    monkeypatch.setattr("tonguearray.io.images.volume.write_nifti", full)
    with pytest.raises(ta.TongueArrayError, match=r"No space left on device\. Check the free space"):
        ta.export.write_files(cine(["dee"]), exported, only=PARTS, overwrite=True)
    assert everything(exported) == before
