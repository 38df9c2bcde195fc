import dask
import numpy as np
import pytest

import tonguearray as ta
from tests.store.cohorts import cine
from tonguearray.schema import validate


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
