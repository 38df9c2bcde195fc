import json

import dask
import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from stores import freeze
from tests.store.cohorts import cine, traces
from tonguearray.schema import KINDS, validate


def test_dimensions_selected_away_come_back():
    one = validate(cine().sel(subject="bob", frame=2, x=1))
    assert one.identical(cine().sel(subject=["bob"], frame=[2], x=[1]))


def test_order_and_types_are_conformed_without_computing():
    original = cine()
    odd = original.assign(mask=original.mask.astype(float)).transpose(..., "subject").chunk(subject=1)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        result = validate(odd)
    assert result.mask.dtype == np.uint8
    assert result.compute().identical(original)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.drop_vars("affine"), "needs affine"),
        (lambda d: d.drop_attrs(), "must be one of"),
        (lambda d: d.image, "whole dataset"),
        (lambda d: d.isel(subject=[0, 0]), "Duplicate subject 'ann'"),
        (lambda d: d.isel(frame=slice(0)), "no frame left"),
        (lambda d: d.assign(image=d.image.mean("frame")), "image must have the dimensions"),
        (lambda d: d.assign(image=d.image.astype(str)), "must hold numbers"),
        (lambda d: d.assign(mask=d.mask + 0.5), "mask must fit uint8"),
        (lambda d: d.assign(mask=d.mask.chunk().astype(int) + 256), "mask must fit uint8"),
    ],
)
def test_faults_are_named(spoil, message):
    with pytest.raises(ta.InputError, match=message):
        validate(spoil(cine())).compute()


def test_another_kind_is_refused():
    with pytest.raises(ta.InputError, match="kind contours, but this one is of kind cine"):
        validate(cine(), "contours")


def test_axes_are_taken_by_label_but_stored_as_they_are(tmp_path):
    data = traces("contours", ["ann"], [0, 1, 2])
    stored = ta.write_store(data.sel(space=["y", "x"]), tmp_path / "yx.zarr")
    assert stored.space.values.tolist() == ["y", "x"]
    xr.testing.assert_identical(validate(stored), data)
    with pytest.raises(ta.InputError, match="needs the axes x, y along space, but has y"):
        validate(ta.write_store(data.sel(space="y"), tmp_path / "y.zarr"))
    assert validate(traces("ema", ["ann"], ["TT"]).sel(space="x")).sizes["space"] == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda d: d.where(d.time < 0.1),
        lambda d: d.where(d.age > 20),
        lambda d: xr.concat([d, cine(["dan"], frames=7)], "subject", join="outer"),
    ],
)
def test_what_where_and_concat_spoil_comes_with_a_remedy(spoil):
    with pytest.raises(ta.InputError, match=r"data.assign\(.*ta.store.merge"):
        validate(spoil(cine()))


def test_where_and_concat_over_whole_subjects_work():
    data = cine()
    assert validate(data.where(data.age > 20, drop=True)).identical(data.isel(subject=[1, 2]))
    assert validate(xr.concat([data.isel(subject=[0]), data.isel(subject=[1, 2])], "subject")).identical(data)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_goes_through_netcdf_and_back(tmp_path, kind):
    settings = {"by": "ə", "levels": [1, None]}
    stored = ta.write_store(
        freeze.sample(kind).assign_attrs(settings=settings, assumed=["é"], not_placed=["ann"], unmatched=[]),
        tmp_path / "s",
    )
    stored.to_netcdf(tmp_path / "s.nc")
    back = validate(xr.load_dataset(tmp_path / "s.nc", decode_timedelta=False))
    xr.testing.assert_identical(back, stored)
    assert (back.attrs["not_placed"], back.attrs["unmatched"]) == (["ann"], [])
    assert json.loads(json.dumps(back.attrs["settings"])) == settings


def test_a_dict_among_the_attributes_indexes_an_array_and_can_be_changed(tmp_path):
    stored = ta.write_store(cine().assign_attrs(peak={"subject": 1, "frame": 2}), tmp_path / "s")
    stored.attrs["peak"]["frame"] = 3
    xr.testing.assert_identical(stored.image[stored.attrs["peak"]], cine().image[1, 3])
    stored.to_netcdf(tmp_path / "s.nc")
    assert json.loads(xr.load_dataset(tmp_path / "s.nc").attrs["peak"]) == {"subject": 1, "frame": 3}
