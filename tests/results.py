"""A small store of every kind, each made once a process, for the tests of reports and exports."""

from functools import cache

import pytest

import tonguearray as ta

NAMES = ["</script><b>x", "$\\frac{$ 1$", "=../_舌\n", "CON"]
MUSCLES = {1: "<i>genio</i>", 2: "_a/$b$"}
SIZE = {"frames": 6, "shape": (36, 36, 24)}


@pytest.fixture
def result(tmp_path_factory):
    """Gives the store of a name below, opened."""
    return lambda name: _stored(tmp_path_factory.getbasetemp() / "results", name)


@cache
def _stored(folder, name):
    url = folder / f"{name}.zarr"
    made = _MAKERS[name](lambda other: _stored(folder, other), url)
    return made if url.exists() else ta.write_store(made, url)


def _cine(get, url):
    cine = ta.phantom.cohort(4, **SIZE).assign_coords(subject=NAMES, event=["$ə$", "<g>", "i", "s"])
    return cine.assign_coords(group=("subject", ["=1+1", "<hr>", "a", "b"]))


def _atlas(get, url):
    structure = ta.phantom.structural_atlas(shape=(48, 48, 32))
    return ta.atlas.label(get("built"), structure["muscles"], structure["mask"], url, names=MUSCLES)


def _contours(get, url):
    contours = ta.phantom.contour_cohort(3, frames=100, points=12, share=0.3, keep=[1, 5, 9])
    return contours.assign_coords(subject=NAMES[:3])


_MAKERS = {
    "cine": _cine,
    "built": lambda get, url: ta.atlas.build(get("cine"), url),
    "atlas": _atlas,
    "comparison": lambda get, url: ta.atlas.compare(
        get("atlas"), ta.phantom.cohort(2, seed=1, patient=True, **SIZE).assign_coords(subject=NAMES[:2]), url
    ),
    "slice": lambda get, url: ta.atlas.build(
        ta.phantom.cohort(10, frames=5, shape=(40, 40, 1)).drop_vars(["event_time", "event"]), url
    ),
    "contours": _contours,
    "ema": lambda get, url: ta.phantom.contour_sensors(get("contours").compute()).assign_coords(
        point=NAMES[:3]
    ),
    "model": lambda get, url: ta.contours.fit(get("contours").isel(subject=[0]), landmarks=[1, 5, 9]),
    "predicted": lambda get, url: ta.contours.predict(get("model"), get("contours").isel(subject=[0])),
}
