"""The Examples in the docstrings of the functions that users call run, and print what they say."""

import doctest
import inspect
import re
import shutil

import pytest

import tonguearray as ta

FOLDERS = [ta, *(each for name in dir(ta) if inspect.ismodule(each := getattr(ta, name)))]
PUBLIC = {
    f"{each.__module__}.{each.__name__}": each
    for folder in FOLDERS
    for name in getattr(folder, "__all__", dir(folder))
    if inspect.isfunction(each := getattr(folder, name)) and ">>>" in (each.__doc__ or "")
}
del PUBLIC["tonguearray.phantom.demo.run_demo"]  # test_docs runs its example, and uses the files

SIZE = {"frames": 4, "shape": (40, 40, 1)}


def _labelled(get, url):
    structure = ta.phantom.structural_atlas(shape=(40, 40, 28))
    return ta.atlas.label(get("atlas"), structure.muscles, structure["mask"], url)


def _tracked(get, url):
    speaker = ta.phantom.TaggedSpeaker(0, frames=4, shape=(72, 72, 1))
    return ta.tagged.track(ta.phantom.tagged_stacks([speaker], grid=True), url)


# The stores that an example may open without making them.
STORES = {
    "cine": lambda get, url: ta.write_store(ta.phantom.cohort(3, **SIZE), url),
    "atlas": lambda get, url: ta.atlas.build(get("cine"), url),
    "labelled": _labelled,
    "tracked": _tracked,
    "comparison": lambda get, url: ta.atlas.compare(get("atlas"), ta.phantom.cohort(1, seed=1, **SIZE), url),
    "contours": lambda get, url: ta.write_store(ta.phantom.contour_cohort(1, frames=60), url),
    "model": lambda get, url: ta.write_store(ta.contours.fit(get("contours"), landmarks=[1, 8, 18]), url),
    "predicted": lambda get, url: ta.write_store(ta.contours.predict(get("model"), get("contours")), url),
    "airway": lambda get, url: ta.write_store(ta.measures.measure(ta.phantom.airway_study(1, frames=6)), url),
    "gestures": lambda get, url: ta.write_store(
        ta.measures.gestures(ta.phantom.voicing_study(1, repeats=1), signal="root_advancement", match="d"),
        url,
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")

    def path_of(store):
        if not (folder / store).exists():
            STORES[store](lambda other: ta.open_store(path_of(other)), folder / store)
        return folder / store

    return path_of


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_the_example_runs(name, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PUBLIC[name].__doc__
    for store in set(re.findall(r'open_store\("(\w+)\.zarr', text)) & set(STORES):
        if text.index(f'"{store}.zarr') > text.index(f'open_store("{store}') > text.index(">>>"):
            shutil.copytree(saved(store), f"{store}.zarr")
    example = doctest.DocTestParser().get_doctest(text, {"ta": ta}, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(example).failed == 0
