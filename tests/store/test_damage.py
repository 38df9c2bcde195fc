"""Stores that were damaged by accident, or made to harm their reader."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tests.store.cohorts import cine, contents
from tonguearray.store import coding, layout, manifest, seal, verify
from tonguearray.store.sources import StoreLocation


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]


@pytest.mark.parametrize("harm", ["lost", "cut", "emptied", "grown", "flipped", "flipped at the end"])
def test_harm_to_any_file_is_an_error_that_names_it(stored, harm):
    for name, content in contents(stored).items():
        if harm == "lost":
            (stored / name).unlink()
        else:
            versions = {"cut": content[:-1], "emptied": b"", "grown": content + b" "}
            position = len(content) // 2 if harm == "flipped" else len(content) - 6
            (stored / name).write_bytes(versions.get(harm, flipped(content, position)))
        with pytest.raises(ta.StoreError, match=name):
            ta.open_store(stored).load(scheduler="sync")
        (stored / name).write_bytes(content)


def test_a_sound_file_in_the_wrong_place_is_noticed(stored):
    first, second = (stored / f"image/c/{subject}/0/0/0/0" for subject in (0, 1))
    shutil.copy(first, second)
    with pytest.raises(ta.StoreError, match="image/c/1"):
        ta.open_store(stored).image[1, 2].load()


def test_files_of_one_size_that_changed_places_are_noticed(tmp_path):
    data = cine()
    data["mask"] = (data.mask * 0 + data.age).astype(np.uint8)
    opened = ta.write_store(data, tmp_path / "cine.zarr")
    first, second = (tmp_path / f"cine.zarr/mask/c/{subject}/0/0/0/0" for subject in (0, 1))
    assert first.stat().st_size == second.stat().st_size
    shutil.copy(first, second)
    with pytest.raises(ta.StoreError, match="not the file that was sealed"):
        opened.mask[1, 2].load()


def test_a_dataset_opened_before_an_overwrite_does_not_read_the_new_store(stored):
    earlier = ta.open_store(stored)
    ta.write_store(cine(seed=1), stored, overwrite=True)
    with pytest.raises(ta.StoreError):
        earlier.image.load()


def test_verify_names_every_fault(stored, cli):
    assert cli("verify", stored)[0] == 0
    (stored / "zarr.json").unlink()
    chunk = stored / "mask/c/2/0/0/0/0"
    chunk.write_bytes(flipped(chunk.read_bytes(), 30))
    assert verify(stored) == {"zarr.json": "missing", "mask/c/2/0/0/0/0": "damaged, as its checksum is wrong"}
    status, printed = cli("verify", stored)
    assert status == 1
    assert "mask/c/2/0/0/0/0: damaged" in printed


def test_what_is_no_store_is_explained(tmp_path, stored):
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    xr.Dataset({"a": 1}).to_zarr(tmp_path / "plain.zarr", consolidated=False)
    cases = {
        "absent": "No store",
        "absent.zip": "No store",
        "notes.txt": "No store",
        "cut.zip": "not a whole zip",
    }
    for name, message in (cases | {"plain.zarr": "not a sealed store"}).items():
        with pytest.raises(ta.StoreError, match=message):
            ta.open_store(tmp_path / name)
    with pytest.raises(ta.InputError, match="kind cine, but contours or ema is needed"):
        ta.open_store(stored, kind=("contours", "ema"))


def test_a_newer_format_is_refused_as_such(stored):
    root = json.loads((stored / "zarr.json").read_text())
    root["attributes"]["format_version"] += 1
    (stored / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ta.StoreError, match="newer"):
        ta.open_store(stored)


def forge(store, edit):
    """Change a store and seal it again, as its maker could."""
    _, files, coordinates = manifest.read_listing(StoreLocation(str(store)))
    root = json.loads((store / "zarr.json").read_text())
    edit(root["consolidated_metadata"]["metadata"], files)
    (store / "zarr.json").write_bytes(manifest.to_json(root))
    files["zarr.json"] = seal.describe(manifest.to_json(root))
    (store / "manifest.json").write_bytes(manifest.manifest_bytes(files, coordinates))


def one_huge_chunk(arrays, files):
    arrays["frame"]["shape"] = arrays["frame"]["chunk_grid"]["configuration"]["chunk_shape"] = [10**12]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a, f: a["age"]["codecs"].insert(0, {"name": "numcodecs.pickle"}), "not part of the format"),
        (lambda a, f: a["age"].update(data_type="object"), "not part of the format"),
        (lambda a, f: a["frame"].update(shape=[10**15]), "declares more of frame"),
        (lambda a, f: a["frame"].update(shape=[-1]), "impossible"),
        (lambda a, f: a["affine"].update(shape=[0, 10**15, 10**15]), "declares more of affine"),
        (lambda a, f: a["age"].update(shape=[2]), "not a valid store"),
        (lambda a, f: a.update({"../age": a["age"]}), "declares more"),
        (lambda a, f: a.update(age=None), "does not follow the format"),
        (one_huge_chunk, "one file would hold over"),
        (lambda a, f: f.update({"../outside": f["zarr.json"]}), "lead out of the store"),
        (lambda a, f: f.update({"/outside": f["zarr.json"]}), "lead out of the store"),
        (lambda a, f: f.update({"C:\\outside": f["zarr.json"]}), "lead out of the store"),
        (lambda a, f: f.update({"age/c/0": seal.Entry(10**12, "")}), "impossible size"),
    ],
)
def test_forged_metadata_is_refused(stored, edit, message):
    forge(stored, edit)
    with pytest.raises(ta.StoreError, match=message):
        ta.open_store(stored)


@pytest.mark.parametrize(
    ("name", "values"), [("age", np.ones(10**6, int)), ("subject", np.full(10**5, "a", object))]
)
def test_a_chunk_cannot_unpack_to_more_than_was_declared(stored, name, values):
    plan = layout.Layout(("subject",), values.shape, values.dtype, values.shape, values.shape, image=False)
    content = coding.encode(values, plan)
    (stored / name / "c/0").write_bytes(content)
    forge(stored, lambda _, files: files.update({f"{name}/c/0": seal.describe(content, plan)}))
    with pytest.raises(ta.StoreError, match="wrong size"):
        ta.open_store(stored)


def test_opening_has_a_memory_limit(stored, monkeypatch):
    monkeypatch.setattr("tonguearray.store.reading.MAX_OPEN_BYTES", 500)
    with pytest.raises(ta.StoreError, match="size limit"):
        ta.open_store(stored)


def test_text_counts_towards_that_limit(tmp_path, monkeypatch):
    ta.write_store(cine(["a" * 10**6, "b"]), tmp_path / "long.zarr")
    monkeypatch.setattr("tonguearray.store.reading.MAX_OPEN_BYTES", 10**5)
    with pytest.raises(ta.StoreError, match="subject takes it over the size limit"):
        ta.open_store(tmp_path / "long.zarr")


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_and_pipes_are_not_followed(stored, tmp_path):
    (stored / "image/c/0").rename(tmp_path / "outside")
    (stored / "image/c/0").symlink_to(tmp_path / "outside")
    (stored / "age/c/0").unlink()
    os.mkfifo(stored / "age/c/0")
    faults = verify(stored)
    assert "link" in faults["image/c/0/0/0/0/0"]
    assert "not a plain file" in faults["age/c/0"]


def test_a_zip_bomb_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_JSON_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zarr.json", bytes(8 << 20))
    with pytest.raises(ta.StoreError, match="over the limit"):
        ta.open_store(tmp_path / "bomb.zip")
