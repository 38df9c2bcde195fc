import numpy as np
import pytest

import tonguearray as ta
from stores import freeze, specify
from tonguearray.schema import KINDS
from tonguearray.store.manifest import FORMAT_VERSION

SAMPLES = {f"v{FORMAT_VERSION}/{kind}.zip" for kind in KINDS} | {
    path.relative_to(freeze.FOLDER).as_posix() for path in freeze.FOLDER.glob("v*/*.zip")
}


def test_the_specification_is_current():
    assert specify.PAGE.read_text(encoding="utf-8") == specify.page(), "run: python -m stores.specify"


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_every_kind_has_a_frozen_sample_that_still_reads(name):
    path = freeze.FOLDER / name
    assert path.exists(), "run: python -m stores.freeze"
    assert ta.store.verify(path) == {}
    for variable in ta.open_store(path, kind=path.stem).variables.values():
        np.testing.assert_array_equal(variable.values, freeze.counting(variable.shape, variable.dtype.name))
    assert path.stem in ta.store.summary(path)
