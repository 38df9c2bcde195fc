import pytest

from tests.cluster.jobs import JOBS, make_inputs
from tests.store.cohorts import contents


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs(folder)
    return folder


@pytest.fixture(scope="session")
def on_threads(inputs, tmp_path_factory):
    """The files that each main job writes by default."""
    folder = tmp_path_factory.mktemp("threads")
    for job in ("atlas", "fit"):
        JOBS[job](inputs, folder / job)
    return {job: contents(folder / job) for job in ("atlas", "fit")}
