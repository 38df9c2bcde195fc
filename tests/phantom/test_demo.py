import re

import numpy as np
import pytest

import tonguearray as ta
from tests.results import result  # noqa: F401
from tonguearray.outputs import renewing
from tonguearray.phantom import demo


def make(folder, text):
    with renewing(folder, ["a", "b.txt"]) as work:
        (work / "a").mkdir()
        for name in (f"a/{text}.txt", "b.txt"):
            (work / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.txt")}


def test_the_demo_on_a_smaller_cohort(tmp_path, cli, monkeypatch):
    for name, value in {"SUBJECTS": 3, "FRAMES": 10, "SHAPE": (36, 36, 24)}.items():
        monkeypatch.setattr(demo, name, value)
    status, printed = cli("demo", tmp_path)
    assert status == 0
    truth, found, *errors = map(float, re.findall(r"([\d.]+) mm", printed))
    assert found == pytest.approx(truth, abs=0.4) and "8 of 8 speakers" in printed
    spread, unaligned, contours, mean_shape, adapted = errors
    assert spread < unaligned / 3 and max(contours, adapted) < mean_shape / 5
    assert all((tmp_path / name).exists() and name in printed for name in [*demo.MADE, "atlas.html"])
    inputs = tmp_path / "inputs"
    assert ta.io.read_cine(inputs / "patients.csv", events=inputs / "events.csv")["event_time"].shape == (
        1,
        4,
    )
    assert ta.io.read_ema(inputs / "ema.csv")["point"].values.tolist() == ["TT", "TB", "TD"]
    assert np.unique(ta.io.read_volume(inputs / "structural/muscles.nii.gz")).tolist() == [0, 1, 2]


def test_a_second_run_replaces_only_the_first(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    make(tmp_path, "one")
    make(tmp_path, "two")
    assert contents(tmp_path) == {"notes.txt": "mine", "a/two.txt": "two", "b.txt": "two"}


@pytest.mark.parametrize("name", ["b.txt", "a/added.txt"])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_users_file_or_edit_stops_it(tmp_path, name, earlier):
    make(tmp_path, "one") if earlier else (tmp_path / "a").mkdir()
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ta.InputError, match="is in the way"):
        make(tmp_path, "two")
    assert contents(tmp_path) == before


def test_a_failure_leaves_the_earlier_results(tmp_path):
    make(tmp_path, "one")
    with pytest.raises(KeyboardInterrupt), renewing(tmp_path, ["b.txt"]) as work:
        (work / "b.txt").write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a/one.txt": "one", "b.txt": "one"}


def test_the_measures_see_a_known_misalignment(result):  # noqa: F811
    atlas, group = result("slice").compute(), ta.phantom.speakers(3, frames=5, shape=(40, 40, 1))
    evenly = atlas.assign(source_frame=0 * atlas["source_frame"] + atlas["frame"])
    unmoved = evenly.assign({name: 0 * atlas[name] for name in ("displacement", "reference_displacement")})
    errors = ta.phantom.atlas_errors(unmoved.assign(to_scanner=0 * atlas["to_scanner"] + np.eye(4)), group)
    assert errors.tissue_spread == pytest.approx(errors.tissue_spread_before)
    assert errors.event_sd["g"] == pytest.approx(np.std([each.event_frames[1] for each in group], ddof=1))
    assert ta.phantom.atlas_errors(atlas, group).tissue_spread < errors.tissue_spread / 3
