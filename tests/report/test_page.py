import base64
import json
import re
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tonguearray.cine import planes
from tonguearray.cine.movies import own_movie
from tonguearray.cli.selection import selected
from tonguearray.grid import grid_of
from tonguearray.report.pages import PAGES
from tonguearray.report.viewer import slices
from tonguearray.schema import KINDS
from tonguearray.store.direct import direct


def headings(dataset, folder):
    """Also checks that every figure is well formed."""
    text = ta.report.write_page(dataset, folder / "page.html", overwrite=True).read_text("utf-8")
    for figure in re.findall("<svg .*?</svg>", text, re.DOTALL):
        ElementTree.fromstring(figure)
    return re.findall('<a href="#section-.*?>(.*?)<', text)


def viewers(folder):
    text = (folder / "page.html").read_text("utf-8")
    return [json.loads(each) for each in re.findall('<script type="application/json">(.*?)</script>', text)]


def least(dataset, kind):
    required = [name for name, variable in KINDS[kind].variables.items() if variable.required]
    kept = dataset.drop_vars([name for name in dataset.variables if name not in required])
    return kept.drop_attrs(deep=False).assign_attrs(kind=kind)


def test_every_kind_has_a_report():
    assert set(PAGES) == set(KINDS)


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("cine", "cine", ["Movies", "Subjects"]),
        ("atlas", "atlas", ["Movie", "Key frames"]),
        ("atlas", "reference", ["Reference image"]),
        ("comparison", "comparison", ["Finding", "Peaks", "Movie"]),
        ("ema", "ema", ["Recordings", "Traces", "Tracks", "Gaps"]),
        ("contours", "contours", ["Recordings", "Traces", "Gaps"]),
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
    clips = [clip for viewer in viewers(tmp_path) for clip in viewer["clips"]]
    assert [row["title"] for clip in clips for row in clip["scene"]["rows"]] == [""] * len(clips)
    assert not any(recording["sound"] for clip in clips for recording in clip["recordings"])
    with pytest.raises(ta.InputError, match="nothing of any one speaker"):
        ta.report.write_page(published, tmp_path / "other.html", cine=result("cine"))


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
    assert "could not be placed" in viewers(tmp_path)[0]["clips"][0]["finding"]
    assert "<td>no</td><td></td>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_model_leads_with_its_one_error(result, tmp_path):
    model = result("model")
    assert headings(model, tmp_path)[0] == "Error"
    headline = f"{model.attrs['held_out_error']:.2f} mm, the mean distance over predicted points"
    assert headline in (tmp_path / "page.html").read_text("utf-8")


def test_ema_with_one_direction(result, tmp_path):
    assert headings(result("ema").isel(subject=[0], space=[0]), tmp_path) == ["Recordings", "Tracks", "Gaps"]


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
    cine = ta.phantom.cohort(1, frames=1, shape=(256, 200, 1)).drop_vars(["mask", "has_mask"])
    cine = cine.isel(frame=[0] * 400).assign_coords(frame=range(400)).assign(length=("subject", [400]))
    noise = np.random.default_rng(0).random(cine["image"].shape, np.float32)
    page = ta.report.write_page(cine.assign(image=(cine["image"].dims, noise)), tmp_path / "page.html")
    assert 5e6 < page.stat().st_size < 11e6
    (note,) = viewers(tmp_path)[0]["clips"][0]["notes"]
    assert "of the 400 frames" in note and "--frames FIRST-LAST" in note


def test_a_volume_without_room_keeps_its_starting_slices_in_every_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(planes, "SMALL", 50_000)  # so that it is read in runs
    monkeypatch.setattr(slices, "SMALL", 50_000)
    cine = ta.write_store(ta.phantom.cohort(1, frames=6, shape=(32, 32, 24)), tmp_path / "cine.zarr")
    scene = slices.movie_scene(own_movie(direct(cine), 0), 15_000)
    assert scene["note"].startswith("The page holds the starting slices for every frame")
    held = json.loads(scene["rows"][0]["layers"][1]["planes"][2].text)["bytes"]
    movie = own_movie(cine, 0)
    sagittal = planes.planes_of(grid_of(movie), planes.centre_of(movie))[0]
    assert zlib.decompress(base64.b64decode(held)) == sagittal.cut(movie["mask"].values).tobytes()


def test_a_speakers_movies_come_only_on_request_and_from_the_cine_that_was_used(result, tmp_path):
    atlas = ta.write_store(result("built").isel(frame=[0, 1]), tmp_path / "atlas.zarr")
    cine = ta.write_store(result("cine"), tmp_path / "cine.zarr")
    for given, rows in ((None, ["atlas"]), (cine, ["speaker", "atlas"])):
        text = ta.report.write_page(atlas, tmp_path / "page.html", cine=given, overwrite=True).read_text(
            "utf-8"
        )
        assert [row["title"] for row in viewers(tmp_path)[1]["clips"][0]["scene"]["rows"]] == rows
        assert ("holds images of the people" in text.split("</header>")[0]) == (given is not None)
    with pytest.raises(ta.InputError, match="not those that the atlas was built from"):
        ta.report.write_page(atlas, tmp_path / "other.html", cine=cine.assign(affine=cine["affine"] * 2))
    with pytest.raises(ta.InputError, match="other values"):
        ta.report.write_page(atlas, tmp_path / "other.html", cine=cine.assign(image=cine["image"] + 1))


def test_one_speaker_is_ranked_among_all_and_the_mean_is_everyones(result, tmp_path, cli):
    atlas, page = result("slice"), tmp_path / "page.html"
    worst = atlas["similarity"].mean("frame").idxmin().item()
    assert cli("report", atlas.encoding["source"], "-o", page, "--subjects", worst, "--frames", "0-4")[0] == 0
    assert "1 of the atlas&#39;s subjects" in page.read_text("utf-8")
    assert "ranks 10 of 10" in viewers(tmp_path)[1]["clips"][0]["finding"]
    assert "has no subject 'X'" in cli("report", atlas.encoding["source"], "-o", page, "--subjects", "X")[1]


def test_a_recording_is_chosen_wherever_it_lies_in_each_subject(tmp_path):
    study = ta.phantom.voicing_study(2, repeats=1)
    wanted = [study["recording"].values[0, 0], study["recording"].values[1, 40]]
    headings(selected(study, "study", recordings=wanted), tmp_path)
    found = [[each["name"] for each in clip["recordings"]] for clip in viewers(tmp_path)[0]["clips"]]
    assert found == [[name] for name in wanted]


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
