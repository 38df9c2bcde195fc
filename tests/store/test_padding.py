"""An uneven cohort costs its data, and a study grows without decoding what it has."""

import json

import dask
import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from stores import freeze
from tests.store.cohorts import cine, contents, traces
from tonguearray.blocks import lengths, piece
from tonguearray.schema import validate
from tonguearray.store import arrays, coding, fingerprint, layout, merging
from tonguearray.store.merging import joined
from tonguearray.tasks import compute


@pytest.fixture
def small_files(monkeypatch):
    """Two frames of `cine()` to a chunk, and two chunks to a file."""
    monkeypatch.setattr(layout, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(layout, "SHARD_BYTES", 2000)
    monkeypatch.setattr(merging, "EAGER_BYTES", 2000)
    monkeypatch.setattr(layout, "EAGER_BYTES", 2000)


@pytest.fixture
def labs(tmp_path, small_files):
    given = cine(frames=5), cine(["dan"], frames=23, seed=1)
    return [ta.write_store(each, tmp_path / f"{n}.zarr") for n, each in enumerate(given)]


def files_of(store, name):
    return sorted(file for file in contents(store) if file.startswith(f"{name}/c/"))


def test_padding_has_no_files_and_reads_as_nan_in_plain_xarray_too(tmp_path, labs):
    merged = ta.store.merge(labs, tmp_path / "all.zarr")
    assert len(files_of(tmp_path / "all.zarr", "image")) == 3 * 2 + 6
    truth = xr.concat([each.image.load() for each in labs], "subject", join="outer", coords="all")
    np.testing.assert_array_equal(merged.image, truth)
    with xr.open_zarr(tmp_path / "all.zarr") as plain:
        np.testing.assert_array_equal(plain.image, truth)
    assert ta.store.verify(tmp_path / "all.zarr") == {}
    (tmp_path / "all.zarr/image/c/0/1/0/0/0").unlink()
    with pytest.raises(ta.StoreError, match="image/c/0/1/0/0/0 is missing"):
        merged.image.load()


def test_merging_decodes_no_image_and_gives_the_bytes_of_writing_it_whole(tmp_path, labs, monkeypatch):
    decoded, read = [], arrays.StoredArray.read
    monkeypatch.setattr(arrays.StoredArray, "read", lambda s, *a: decoded.append(s.folder) or read(s, *a))
    ta.store.merge([tmp_path / "0.zarr", labs[1]], tmp_path / "0.zarr", overwrite=True)
    assert "time" in decoded and not {"image", "mask"} & set(decoded)
    merged = ta.open_store(tmp_path / "0.zarr")
    whole = merged.compute()
    ta.write_store(whole, tmp_path / "whole.zarr")
    assert contents(tmp_path / "whole.zarr") == contents(tmp_path / "0.zarr")
    decoded.clear()
    assert fingerprint(merged) == fingerprint(whole) == fingerprint(whole.chunk(frame=3))
    assert not decoded


@pytest.mark.parametrize("given", ["memory", "dask", "store"])
def test_long_tables_of_many_subjects_are_joined_and_stored_without_padding(tmp_path, given, small_files):
    parts = [
        traces("ema", [f"s{n}" for n in range(70)], ["TT", "TB"], frames=7),
        traces("ema", ["long"], ["UL", "TB", "TT"], frames=90, seed=1),
    ]
    make = {"memory": xr.Dataset.copy, "dask": xr.Dataset.chunk}.get(given)
    sources = [make(p) if make else ta.write_store(p, tmp_path / f"{n}.zip") for n, p in enumerate(parts)]
    merged = ta.store.merge(sources, tmp_path / "all.zarr")
    assert len(files_of(tmp_path / "all.zarr", "position")) == 35 + 12
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert lengths(merged).tolist() == [7] * 70 + [90]
    rows = compute([piece(merged.position, (n, slice(7), slice(2))) for n in range(70)])
    np.testing.assert_array_equal(rows, parts[0].position)
    xr.testing.assert_equal(joined(sources).compute(), merged := merged.compute())
    for part in parts:
        xr.testing.assert_equal(merged.sel(subject=part.subject, frame=part.frame, point=part.point), part)


def test_a_hole_in_a_shard_is_not_taken_for_padding(tmp_path, labs):
    name, plan = "image/c/0/0/0/0/0", layout.plan(labs[0].image.dims, labs[0].image.shape, np.dtype("f4"))
    path = tmp_path / "0.zarr" / name
    holed = coding.encode(labs[0].image.values[:1, :2], plan)
    index = 16 * 2 + 4
    path.write_bytes(path.read_bytes()[:-index] + holed[-index:])
    assert coding.entry_of(path.read_bytes(), plan, (0,) * 5).filled == "2"
    assert (
        json.loads((tmp_path / "0.zarr/manifest.json").read_text())["files"][name]["crc32c"].count("-") == 0
    )
    with pytest.raises(ta.StoreError, match="not the file that was sealed"):
        labs[0].image[0, 2].load()


@pytest.mark.parametrize("kind", ["cine", "ema", "atlas"])
def test_a_store_of_format_1_is_written_anew_with_the_same_values(tmp_path, kind):
    old = ta.open_store(freeze.FOLDER / f"v1/{kind}.zip")
    new = ta.write_store(old, tmp_path / "new.zarr")
    xr.testing.assert_identical(new, old)
    assert fingerprint(new) == fingerprint(old)
    ta.write_store(old.compute(), tmp_path / "whole.zarr")  # format 1 pads with zeros, so no file is copied
    assert contents(tmp_path / "new.zarr") == contents(tmp_path / "whole.zarr")
    assert "format 2" in ta.store.summary(tmp_path / "new.zarr")


@pytest.mark.parametrize("chosen", [["dan", "bob"], slice("bob", None), "bob"])
def test_a_selection_of_subjects_keeps_its_files_and_knows_its_padding(tmp_path, labs, monkeypatch, chosen):
    some = ta.store.merge(labs, tmp_path / "all.zarr").sel(subject=chosen)
    ta.write_store(some.compute(), tmp_path / "truth.zarr")
    filled = ta.write_store(some.assign(image=some.image.fillna(2)), tmp_path / "filled.zarr")
    assert (filled.image.sel(subject="bob", frame=22) == 2).all()
    renamed = validate(some).assign_coords(subject=lambda d: d.subject.values[::-1])
    np.testing.assert_array_equal(validate(renamed).image.squeeze(), some.image)
    decoded, read = [], arrays.StoredArray.read
    monkeypatch.setattr(arrays.StoredArray, "read", lambda s, *a: decoded.append(s.folder) or read(s, *a))
    assert fingerprint(validate(some)) == fingerprint(ta.write_store(some, tmp_path / "some.zarr"))
    assert "image" not in decoded
    assert contents(tmp_path / "some.zarr") == contents(tmp_path / "truth.zarr")


def test_renaming_selected_subjects_leaves_their_images_in_place(tmp_path):
    some = ta.write_store(cine(list("abcde")), tmp_path / "all.zarr").isel(subject=slice(4))
    renamed = some.assign_coords(subject=list("acbd"))
    np.testing.assert_array_equal(validate(renamed).image, some.image)
