import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import tonguearray as ta
from tests.store.cohorts import cine, spoken
from tonguearray.store import direct


def places(size):
    place = st.integers(0, size - 1)
    runs = st.builds(slice, place, st.none(), st.sampled_from([1, 2, -1]))
    return place | runs | st.lists(place, min_size=1, max_size=4)


def test_any_selection_reads_what_dask_reads(tmp_path, monkeypatch):
    movies = spoken(cine(["ann", "bob"], frames=5)).assign(length=("subject", [5, 3]))
    movies["image"] = movies["image"].copy(data=np.random.default_rng(0).random(movies["image"].shape))
    store = ta.write_store(movies, tmp_path / "cine.zarr")
    monkeypatch.setattr(direct, "_RUN_BYTES", 2 * store["image"][0, 0].nbytes)
    whole, view = store.compute(), direct.direct(store)
    assert store["image"].chunks and not view["image"].chunks

    @settings(max_examples=30, deadline=None, derandomize=True)
    @given(st.fixed_dictionaries({dim: places(store.sizes[dim]) for dim in ("subject", "frame", "y")}))
    def check(selection):
        xr.testing.assert_identical(view.isel(selection).compute(), whole.isel(selection))

    check()
