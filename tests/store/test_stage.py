from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tests.store.cohorts import cine, contents
from tonguearray.store import staging


class Stop(Exception):
    pass


def test_an_existing_store_is_replaced_only_on_request_even_by_itself(stored):
    with pytest.raises(ta.StoreError, match="already exists"):
        ta.write_store(cine(seed=1), stored)
    opened = ta.open_store(stored)
    result = ta.write_store(opened.assign(image=opened.image * 2), stored, overwrite=True)
    np.testing.assert_array_equal(result.image, cine().image * 2)
    assert list(stored.parent.iterdir()) == [stored]


@pytest.mark.parametrize(
    ("kept", "output"),
    [
        ("thesis/draft.txt", "thesis"),
        ("draft.zip", "draft.zip"),
        ("cine.zarr/notes.txt", "cine.zarr"),
        ("new.zarr.partial/draft.txt", "new.zarr"),
        ("unrelated.txt", "cine.zarr/inner.zarr"),
    ],
)
def test_other_files_are_never_harmed(tmp_path, stored, kept, output):
    (tmp_path / kept).parent.mkdir(exist_ok=True)
    (tmp_path / kept).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ta.StoreError):
        ta.write_store(cine(), tmp_path / output, overwrite=True)
    assert contents(tmp_path) == before


def test_a_failed_overwrite_leaves_the_old_store_and_bad_input_leaves_nothing(tmp_path, stored):
    before = contents(tmp_path)
    bad = cine().assign(mask=cine().mask.chunk(subject=1) + 0.5)
    with pytest.raises(ta.InputError, match="mask must fit"):
        ta.write_store(bad, stored, overwrite=True)
    assert contents(tmp_path) == before


def test_a_death_between_the_two_renames_loses_nothing(tmp_path, stored):
    folder = tmp_path / "cine.zarr.partial"
    folder.mkdir()
    (folder / "tonguearray.lock").touch()
    stored.rename(folder / "replaced")
    with pytest.raises(ta.StoreError, match="already exists"):
        ta.write_store(cine(seed=1), stored)
    xr.testing.assert_identical(ta.open_store(stored), cine())


def test_a_second_writer_is_refused_and_does_no_harm(tmp_path):
    with staging(tmp_path / "out.zarr") as stage:
        stage.run("", {"a": lambda: {"value": 1}})
        with pytest.raises(ta.StoreError, match="Another process is writing"):
            ta.write_store(cine(), tmp_path / "out.zarr")
        assert stage.parts.load("a") == {"value": 1}


def test_parts_are_reused_only_for_the_same_recipe_and_only_if_sound(tmp_path):
    def attempt(recipe):
        ran = []

        def task(number):
            ran.append(number)
            return {"square": np.full((2, 3), number**2).T, "name": "text"}

        with staging(tmp_path / "out.zarr") as stage:
            stage.resume(recipe)
            stage.run("", {"a/0": partial(task, 0), "a/1": dask.delayed(task)(1), "a/../2": partial(task, 2)})
            assert stage.parts.load("a/../2", "square")["square"].tolist() == [[4, 4]] * 3
            return sorted(ran), stage.parts

    assert attempt({"setting": 1})[0] == [0, 1, 2]
    ran, parts = attempt({"setting": 1})
    assert ran == []
    (file,) = parts.under("a/1")
    assert np.load(file)["square"].tolist() == [[1, 1]] * 3
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    with pytest.raises(ta.StoreError, match="damaged"):
        parts.load("a/1")
    assert attempt({"setting": 1})[0] == [1]
    assert attempt({"setting": 2})[0] == [0, 1, 2]
    with pytest.raises(ta.StoreError, match="Cannot write"):  # as a worker left over from the first run would
        parts.save("a/0", {"square": 0})


def test_discard_takes_whole_words_of_a_name(tmp_path):
    names = ["ref/1", "ref/1/a", "ref/10/a"]
    with staging(tmp_path / "out.zarr") as stage:
        stage.run("", dict.fromkeys(names, dict))
        stage.discard("ref/1")
        assert [stage.parts.has(name) for name in names] == [False, False, True]


@pytest.mark.parametrize("recipe", [{"setting": 1}, None])
def test_an_interrupted_write_is_finished_without_stale_shards(tmp_path, stored, recipe):
    def attempt(dataset, stop_at=None):
        computed = []

        def block(values):
            if len(computed) == stop_at:
                raise Stop
            computed.append(1)
            return values

        image = dataset.image.chunk(subject=1).data
        lazy = dataset.assign(image=dataset.image.copy(data=image.map_blocks(block, meta=image._meta)))
        with dask.config.set(scheduler="sync"), staging(tmp_path / "out.zarr") as stage:
            if recipe:
                stage.resume(recipe)
            stage.seal(lazy)
        return len(computed)

    with pytest.raises(Stop):
        attempt(cine() if recipe else cine(seed=1), stop_at=2)
    with pytest.raises(ta.StoreError, match="No store"):
        ta.open_store(tmp_path / "out.zarr")
    assert attempt(cine()) == (1 if recipe else 3)
    assert contents(tmp_path / "out.zarr") == contents(stored)
