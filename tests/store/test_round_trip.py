import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import tensorstore
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tonguearray as ta
from tests.store.cohorts import MOVIE, cine, contents, traces
from tonguearray.store import fingerprint, layout
from tonguearray.store.sources import StoreLocation


def with_extras():
    dataset = cine().assign_coords(
        group=("subject", np.array(["søren ɕ", "", "x" * 300], object)),
        scanned=("subject", pd.to_datetime(["2020-01-02", None, "2021-03-04"])),
    )
    return dataset.assign(gain=1.5, flow=((*MOVIE, "component"), np.ones((*dataset.image.shape, 3), "f2")))


@pytest.mark.parametrize("name", ["out.zarr", "a b/é#1.zip"])
def test_everything_comes_back(tmp_path, name):
    dataset = with_extras().assign(empty=("nothing", np.zeros(0))).assign_attrs(note={"a": [1, "b"]})
    odd = ["kg/m2", "..", "CON", "Age", "50% done", "zarr.json"]
    dataset = dataset.assign_coords({key: ("subject", np.arange(3) + i) for i, key in enumerate(odd)})
    opened = ta.write_store(dataset, tmp_path / name)
    xr.testing.assert_identical(opened, dataset)
    assert {key: v.dtype for key, v in opened.variables.items()} == {
        key: v.dtype for key, v in dataset.variables.items()
    }
    assert list((tmp_path / name).parent.iterdir()) == [tmp_path / name]


def test_plain_xarray_and_tensorstore_read_it(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1000)  # several shards, the last of them not full
    monkeypatch.setattr(layout, "CHUNK_BYTES", 100)
    dataset = with_extras()
    ta.write_store(dataset, tmp_path / "out.zarr")
    with xr.open_zarr(tmp_path / "out.zarr") as plain:
        xr.testing.assert_equal(plain, dataset)
        assert plain.mask.dtype == np.uint8
    for name in ("image", "mask", "affine", "has_mask", "gain"):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path / "out.zarr" / name)}}
        array = tensorstore.open(spec).result()
        assert array.domain.labels == dataset[name].dims
        np.testing.assert_array_equal(array.read().result(), dataset[name])


def test_bytes_and_fingerprint_depend_on_content_alone(tmp_path, stored):
    again = ta.open_store(stored).chunk(frame=2, z=4)
    again.image.encoding = {"dtype": "int8", "scale_factor": 10}
    ta.write_store(again, tmp_path / "again.zarr")
    assert contents(tmp_path / "again.zarr") == contents(stored)
    opened = ta.open_store(stored)
    assert fingerprint(again) == fingerprint(opened) == fingerprint(cine())
    changed = [
        opened.isel(frame=slice(4)),
        opened.isel(subject=[1, 0, 2]),
        opened.assign(image=opened.image + 1),
    ]
    assert len({fingerprint(dataset) for dataset in [opened, *changed]}) == 4


def test_gaps_in_covariates_and_attributes(tmp_path):
    dataset = cine().assign_coords(
        sex=("subject", np.array(["f", np.nan, None], object)),
        dose=("subject", np.array([1, None, 2.5], object)),
    )
    opened = ta.write_store(dataset.assign_attrs(limit=np.nan, sizes=np.arange(2)), tmp_path / "out.zarr")
    assert opened.sex.values.tolist() == ["f", "", ""]
    np.testing.assert_array_equal(opened.dose, [1, np.nan, 2.5])
    assert opened.attrs == {"kind": "cine", "limit": None, "sizes": [0, 1]}


def test_contours_are_lazy_across_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_BYTES", 200)
    dataset = traces("contours", ["a", "b"], np.arange(3), frames=31)
    opened = ta.write_store(dataset, tmp_path / "out.zarr")
    assert opened.contour.data.npartitions > 10
    xr.testing.assert_identical(opened.isel(frame=slice(28, 2, -3)), dataset.isel(frame=slice(28, 2, -3)))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "SHARD_BYTES", 2000)
        patch.setattr(layout, "CHUNK_BYTES", 1000)
        return ta.write_store(cine(frames=8), tmp_path_factory.mktemp("sharded") / "out.zarr")


@given(st.data())
def test_any_chain_of_selections_reads_what_numpy_would(sharded, data):
    opened, truth = sharded.image, cine(frames=8).image
    for _ in range(3):
        key = {}
        for dim, size in truth.sizes.items():
            if size:
                position = st.integers(-size, size - 1)
                choices = (
                    st.just(slice(None))
                    | position
                    | st.slices(size)
                    | st.lists(position, min_size=1, max_size=2)
                )
                key[dim] = data.draw(choices)
        opened, truth = opened.isel(key), truth.isel(key)
        np.testing.assert_array_equal(opened.values, truth.values, strict=True)
        if truth.size and truth.ndim:
            blocks = {dim: data.draw(st.sampled_from([-1, 2, 5])) for dim in truth.dims[:2]}
            assert opened.chunk(blocks).chunks == truth.chunk(opened.chunksizes).chunk(blocks).chunks
            np.testing.assert_array_equal(opened.chunk(blocks).values, truth.values)


@pytest.mark.parametrize(
    "use",
    [
        lambda d: d.assign(image=d.image * 2),
        lambda d: d.assign(mask=d.mask.isel(frame=[0, 1, 2, 4, 3]).sortby("frame")),
        lambda d: (d.image + 1 - d.image > d.mask) & (d.mask <= d.image * 2),
        lambda d: np.hypot(d.image * 2, d.image).where(d.mask),
        lambda d: xr.concat([d.image, -d.image], "sign"),
        lambda d: xr.apply_ufunc(np.subtract, -d.image, d.mask, dask="parallelized"),
        lambda d: xr.dot(d.mask, d.mask.astype(int)),
        lambda d: xr.unify_chunks(d.image, d.mask.chunk(z=2))[0],
        lambda d: d.image.groupby(d.age > 20).max(),
        lambda d: d.image.isel(subject=xr.DataArray([2, 0]), frame=xr.DataArray([1, 3])),
        lambda d: pickle.loads(pickle.dumps(d)).assign(mask=d.mask).copy(deep=True),
    ],
)
def test_stored_arrays_mix_with_other_lazy_arrays(sharded, use):
    xr.testing.assert_equal(
        use(sharded.isel(frame=slice(5))).compute(), use(cine(frames=8).isel(frame=slice(5)))
    )


def test_assigned_values_are_not_bypassed(stored):
    values = ta.open_store(stored).image.data
    values[0] = 7
    assert (values[0, 1].compute() == 7).all()


@pytest.mark.parametrize(("frames", "shape", "sharing"), [(9, (64, 64, 33), 1), (140, (84, 84, 1), 32)])
def test_one_frame_fetches_one_chunk_and_opening_fetches_none(tmp_path, monkeypatch, frames, shape, sharing):
    ta.write_store(cine(frames=frames, shape=shape), tmp_path / "out.zarr")
    fetched, read = [], StoreLocation.read

    def counting(self, name, *args, **kwargs):
        content = read(self, name, *args, **kwargs)
        fetched.append(len(content) * name.startswith(("image/c", "mask/c")))
        return content

    monkeypatch.setattr(StoreLocation, "read", counting)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        opened = ta.open_store(tmp_path / "out.zarr")
    assert sum(fetched) == 0
    for frame in (
        opened.sel(subject="bob").isel(frame=slice(5, 130)).isel(frame=3),
        opened.isel(subject=[1], frame=[3]),
    ):
        fetched.clear()
        frame.image.load()
        assert 3000 < sum(fetched) < min(1.25 * sharing * np.prod(shape) * 4, layout.CHUNK_BYTES)


def test_small_frames_share_a_task_and_large_ones_have_one_each(tmp_path):
    small = ta.write_store(cine(frames=40, shape=(32, 32, 1)), tmp_path / "small.zarr")
    assert small.image.sel(subject="bob").data.npartitions == 1
    dataset = cine(["ann"], frames=3, shape=(64, 64, 33))
    opened = ta.write_store(dataset, tmp_path / "out.zarr")
    assert opened.image.chunksizes["frame"] == (1, 1, 1)
    xr.testing.assert_identical(opened.isel(frame=slice(None, None, -2)), dataset.isel(frame=[2, 0]))
