import pytest

import tonguearray as ta
from tests.store.cohorts import cine


@pytest.fixture
def stored(tmp_path):
    """The path of a store that holds ``cine()``."""
    ta.write_store(cine(), tmp_path / "cine.zarr")
    return tmp_path / "cine.zarr"
