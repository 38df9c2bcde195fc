"""One small midsagittal study, made once: twelve normal speakers, their atlas, and some new speakers."""

from types import SimpleNamespace

import pytest

import tonguearray as ta
from tonguearray import phantom

SIZE = {"shape": (64, 64, 1), "frames": 12}


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder, group = tmp_path_factory.mktemp("study"), phantom.speakers(12, **SIZE)
    cine = phantom.movies(group).compute().assign_coords(clinic=("subject", ["Wexford"] * 12))
    return SimpleNamespace(
        folder=folder, group=group, cine=cine, atlas=ta.atlas.build(cine, folder / "atlas")
    )


@pytest.fixture(scope="session")
def structure():
    return phantom.structural_atlas(shape=(64, 64, 43))


@pytest.fixture(scope="session")
def labelled(study, structure):
    url = study.folder / "labelled"
    return ta.atlas.label(study.atlas, structure.muscles, structure["mask"], url, names=phantom.MUSCLES)


@pytest.fixture(scope="session")
def new(study, labelled):
    """Four normal speakers and then three patients, with no masks, and their comparison."""
    group = phantom.speakers(4, seed=1, **SIZE) + phantom.speakers(3, seed=2, patient=True, **SIZE)
    cine = phantom.movies(group).drop_vars(["mask", "has_mask"]).compute()
    return SimpleNamespace(
        group=group, cine=cine, result=ta.atlas.compare(labelled, cine, study.folder / "new")
    )
