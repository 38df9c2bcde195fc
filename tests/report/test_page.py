import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tonguearray.report.sections import SECTIONS
from tonguearray.schema import KINDS


def headings(dataset, folder):
    """Also checks that every figure is well formed."""
    text = ta.report.write_page(dataset, folder / "page.html", overwrite=True).read_text("utf-8")
    for figure in re.findall('svg\\+xml;base64,([^"]*)', text):
        ElementTree.fromstring(base64.b64decode(figure))
    return re.findall('<a href="#section-.*?>(.*?)<', text)


def least(dataset, kind):
    required = [name for name, variable in KINDS[kind].variables.items() if variable.required]
    kept = dataset.drop_vars([name for name in dataset.variables if name not in required])
    return kept.drop_attrs(deep=False).assign_attrs(kind=kind)


def test_every_kind_has_a_report():
    assert set(SECTIONS) == set(KINDS)


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("cine", "cine", ["Movies", "Subjects"]),
        ("atlas", "atlas", ["Movie", "Key frames"]),
        ("atlas", "reference", ["Reference image"]),
        ("comparison", "comparison", ["Peaks", "Movie"]),
        ("ema", "ema", ["Traces", "Tracks", "Gaps"]),
        ("contours", "contours", ["Traces", "Gaps"]),
        ("model", "contour-model", ["Error along the tongue"]),
    ],
)
def test_a_copy_with_nothing_optional(result, tmp_path, name, kind, expected):
    assert headings(least(result(name), kind), tmp_path) == expected


def test_one_subject_and_one_frame(result, tmp_path):
    assert "Quality" in headings(result("slice").isel(subject=0, frame=2), tmp_path)
    assert "Predictions" in headings(result("predicted").isel(frame=3), tmp_path)


def test_a_published_atlas_has_modes_and_no_subjects(result, tmp_path):
    published = ta.atlas.publish(result("slice"), tmp_path / "published.zarr")
    assert headings(published, tmp_path) == ["Movie", "Key frames", "Modes", "Explained variance"]
    assert "S00" not in re.sub(r"[\w+/=]{80,}", "", (tmp_path / "page.html").read_text("utf-8"))


def test_nothing_measured(result, tmp_path):
    cine, predicted = result("cine").isel(subject=[0], frame=[0, 1]), result("predicted")
    assert headings(cine.assign(image=cine["image"] * np.nan, mask=0 * cine["mask"]), tmp_path)
    assert headings(
        predicted.assign(contour=predicted["contour"] * np.nan, sd=predicted["sd"] * np.nan), tmp_path
    )


def test_a_speaker_who_could_not_be_placed(result, tmp_path):
    one = result("comparison").isel(subject=[0], frame=[0, 1])
    lost = ["deviation", "overall_deviation", "peak_deviation", "peak_position", "peak_frame", "p_value"]
    lost += ["threshold", "similarity", "source_frame", "event_frame"]
    assert headings(
        one.assign({name: np.nan * one[name] for name in lost} | {"placed": ~one["placed"]}), tmp_path
    )
    assert "<td>no</td><td></td><td></td><td></td>" in (tmp_path / "page.html").read_text("utf-8")


def test_an_evaluation(tmp_path):
    cases = {"contours": [5, 10], "landmark_count": [3, 3], "gaps": ["runs"] * 2, "missing": [0.0, 0.0]}
    coords = {"subject": ["A"], "repeat": [0], "case": [0, 1], "approach": ["adaptation"]}
    error = (list(coords), [[[[1.25], [0.625]]]])
    coords |= {name: ("case", values) for name, values in cases.items()}
    assert headings(xr.Dataset({"error": error}, coords, {"kind": "contour-evaluation"}), tmp_path) == [
        "Errors"
    ]
    assert "<td>10</td><td>0.625</td>" in (tmp_path / "page.html").read_text("utf-8")


def test_the_size_is_bounded_for_a_movie_that_does_not_compress(tmp_path):
    cine = ta.phantom.cohort(1, frames=400, shape=(300, 200, 1)).drop_vars(["mask", "has_mask"])
    noise = np.random.default_rng(0).random(cine["image"].shape, np.float32)
    page = ta.report.write_page(cine.assign(image=(cine["image"].dims, noise)), tmp_path / "page.html")
    assert 5e6 < page.stat().st_size < 9e6


def test_the_command_writes_beside_the_store_and_over_nothing(result, tmp_path, cli):
    ta.write_store(result("ema").isel(subject=[0]), store := tmp_path / "v1.2.zarr")
    (page := tmp_path / "v1.2.html").write_text("mine")
    status, message = cli("report", store)
    assert (status, page.read_text()) == (1, "mine") and "--overwrite" in message
    assert ".html" in cli("report", store, "-o", tmp_path / "a.zarr")[1]
    assert "sealed" in cli("report", store, "-o", store / "a.html")[1]
    assert cli("report", store, "--overwrite")[0] == 0
    assert "<h1>v1.2</h1>" in page.read_text("utf-8") and str(tmp_path) not in page.read_text("utf-8")
    assert sorted(tmp_path.iterdir()) == [page, store]
