import re
import shutil
import zipfile

import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from stores import freeze
from tests.store.cohorts import cine, contents, spoken, traces
from tonguearray.errors import TongueArrayWarning
from tonguearray.grid import grid_of
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, interval_table, speech_variables, takes
from tonguearray.io.speech.sound import sound_of
from tonguearray.store import copy, merge


def test_a_copy_through_a_zip_is_the_same_bytes(tmp_path, stored, cli):
    assert cli("copy", stored, "-o", tmp_path / "one.zip")[0] == 0
    assert cli("copy", tmp_path / "one.zip", tmp_path / "back.zarr")[0] == 0
    assert contents(tmp_path / "back.zarr") == contents(stored)


def test_a_folder_zipped_by_another_program_opens(tmp_path, stored):
    packed = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "cine.zarr")
    xr.testing.assert_identical(ta.open_store(packed).isel(frame=3), cine().isel(frame=3))


def test_damage_stops_a_copy_and_the_rerun_keeps_what_was_copied(tmp_path, stored):
    chunk = stored / "image/c/1/0/0/0/0"
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[::-1])
    with pytest.raises(ta.StoreError, match="image/c/1/0/0/0/0"):
        copy(stored, tmp_path / "copy.zarr")
    assert not (tmp_path / "copy.zarr").exists()
    kept = {path.stat().st_ino for path in tmp_path.glob("*.partial/*/store/**/*") if path.is_file()}
    chunk.write_bytes(sound)
    xr.testing.assert_identical(copy(stored, tmp_path / "copy.zarr"), cine())
    assert kept <= {path.stat().st_ino for path in (tmp_path / "copy.zarr").rglob("*")}


def test_chosen_subjects_carry_nothing_of_the_others(tmp_path):
    ours = cine(["ann"], frames=3, shape=(4, 4, 4)).assign_attrs(assumed=["ann: 25 frames a second"])
    theirs = cine(["secret"], seed=1).assign_attrs(assumed=["patient-secret.nii: 1 mm"])
    theirs = theirs.assign(event_time=(("subject", "event"), [[0.1]])).assign_coords(event=["seizure"])
    marks = {"mark_position": (("subject", "mark", "component"), np.ones((1, 1, 3)))}
    theirs = theirs.assign(marks).assign_coords(mark=["tumour"])
    both = merge([theirs, ours], tmp_path / "merged.zarr")
    assert len(both.attrs["assumed"]) == 2
    ta.write_store(both.assign(average=both.image.mean("subject")), tmp_path / "both.zarr")
    result = copy(tmp_path / "both.zarr", tmp_path / "ann.zarr", subjects=["ann"])
    assert result.sizes["event"] == result.sizes["mark"] == 0
    xr.testing.assert_identical(
        result.drop_dims(["event", "mark"]), ours.drop_attrs(deep=False).assign_attrs(kind="cine")
    )
    assert not any(b"secret" in content for content in contents(tmp_path / "ann.zarr").values())


def test_chosen_subjects_keep_no_room_for_the_stacks_and_tags_of_others(tmp_path):
    own = ta.open_store(freeze.FOLDER / "v2/tagged.zip").isel(subject=[0]).load()
    doubled = {dim: np.tile(np.arange(own.sizes[dim]), 2) for dim in ("stack", "tag")}
    other = own.isel(doubled).assign_coords(subject=["other"], tag=np.arange(len(doubled["tag"])))
    merge([own, other], tmp_path / "both.zarr")
    result = copy(tmp_path / "both.zarr", tmp_path / "own.zarr", subjects=own.subject.values.tolist())
    assert [result.sizes[dim] for dim in doubled] == [own.sizes[dim] for dim in doubled]


def test_chosen_subjects_give_later_steps_what_the_whole_store_does(tmp_path):
    tracks = ta.measures.measure(ta.phantom.gesture_study(2, repeats=1), cutoff=12)
    ta.write_store(tracks, tmp_path / "tracks.zarr")
    one = copy(tmp_path / "tracks.zarr", tmp_path / "one.zarr", subjects=["S00"])
    xr.testing.assert_allclose(ta.measures.gestures(one), ta.measures.gestures(tracks.isel(subject=[0])))
    contours = ta.phantom.contour_cohort(2, frames=5)
    tokens = ta.annotations.tokens(contours.assign_coords(point_name=contours.point.astype(str)))
    tokens.contour.attrs["affine"] = np.eye(4).tolist()
    ta.write_store(tokens.assign_attrs(template="abc"), tmp_path / "tokens.zarr")
    one = copy(tmp_path / "tokens.zarr", tmp_path / "few.zarr", subjects=["s01"])
    assert ("point_name" in one.coords, "affine" in one.contour.attrs, one.template) == (True, True, "abc")


def test_results_that_were_made_in_different_ways_are_not_merged_silently(tmp_path):
    ann, bob = (ta.phantom.gesture_study(2, repeats=1).isel(subject=[n]) for n in (0, 1))
    with pytest.raises(ta.InputError, match=r"'at' is 0.5 in dataset 0 and 0.1 in dataset 1"):
        merge([ta.annotations.tokens(ann), ta.annotations.tokens(bob, at=0.1)], tmp_path / "tokens.zarr")
    with pytest.warns(TongueArrayWarning, match="'cutoff' is 20"):
        merge([ta.measures.measure(ann), ta.measures.measure(bob, cutoff=8)], tmp_path / "tracks.zarr")
    earlier = ta.measures.gestures(ann).assign_attrs(tonguearray_version="0.1.0")
    del earlier.attrs["source_kind"]  # which 0.2.0 did not give its gestures
    with pytest.warns(TongueArrayWarning, match=r"'tonguearray_version' is 0.1.0"):
        assert merge([earlier, ta.measures.gestures(bob)], tmp_path / "both.zarr").sizes["subject"] == 2


@pytest.mark.parametrize(("one", "other"), [({"space": "x"}, {"space": "y"}), ({"point": 3}, {"point": 4})])
def test_tokens_of_one_axis_or_point_are_merged_only_with_their_like(tmp_path, one, other):
    tokens = ta.annotations.tokens(ta.phantom.voicing_study(2, repeats=1))[["contour", "start", "end"]]
    ann, bob = tokens.isel(subject=[0]), tokens.isel(subject=[1])
    both = merge([ann.sel(one), bob.sel(one)], tmp_path / "both.zarr")
    xr.testing.assert_equal(both["contour"], tokens["contour"].sel(one))
    with pytest.raises(ta.InputError, match="differ in"):
        merge([ann.sel(one), bob.sel(other)], tmp_path / "mixed.zarr")


def test_the_tokens_of_single_subjects_can_be_stored_and_merged(tmp_path):
    tokens = ta.annotations.tokens(ta.phantom.airway_study(2, frames=8, pixels=20))
    ta.write_store(tokens.isel(subject=0), tmp_path / "first.zarr")
    both = merge([tmp_path / "first.zarr", tokens.isel(subject=1)], tmp_path / "both.zarr")
    xr.testing.assert_equal(both[["image", "extent"]], tokens[["image", "extent"]])


def test_chosen_variables_leave_covariates_behind(tmp_path, stored, cli):
    assert (
        cli("copy", stored, "-o", tmp_path / "part.zarr", "--variables", "image", "--subjects", "cyd,ann")[0]
        == 0
    )
    expected = cine().sel(subject=["cyd", "ann"]).drop_vars(["mask", "has_mask", "age"])
    xr.testing.assert_identical(ta.open_store(tmp_path / "part.zarr"), expected)
    for option in ("--subjects", "--variables"):
        status, printed = cli("copy", stored, "-o", tmp_path / "none.zarr", option, "dan")
        assert status == 1
        assert "'dan'" in printed


def test_chosen_subjects_gestures_can_be_paired(tmp_path, cli):
    ta.write_store(ta.measures.gestures(ta.phantom.gesture_study(2)), tmp_path / "all.zarr")
    copy(tmp_path / "all.zarr", tmp_path / "one.zarr", subjects=["S00"])
    assert cli("coordination", tmp_path / "one.zarr", "-o", tmp_path / "pairs.zarr")[0] == 0


def test_chosen_masks_still_say_which_were_traced(tmp_path):
    whole = cine().assign(traced=lambda data: data.has_mask & (data.frame == 0))
    ta.write_store(whole, tmp_path / "all.zarr")
    part = copy(tmp_path / "all.zarr", tmp_path / "part.zarr", variables=["mask"])
    np.testing.assert_array_equal(part.traced, whole.traced)


@pytest.mark.parametrize(("kind", "name"), [("gestures", "amplitude"), ("contrast", "overall_p")])
def test_a_report_names_the_variables_that_a_copy_left_behind(tmp_path, cli, kind, name):
    copy(freeze.FOLDER / f"v2/{kind}.zip", tmp_path / "part.zarr", variables=[name])
    status, printed = cli("report", tmp_path / "part.zarr")
    assert status == 1 and "which it lacks" in printed


def test_merging_pads_and_marks_what_a_lab_lacks(tmp_path, stored, cli):
    other = cine(["dan"], frames=7, shape=(3, 8, 4), seed=1).drop_vars(["mask", "has_mask", "age"])
    ta.write_store(other.assign_coords(speaker=("subject", ["D"])), tmp_path / "other.zip")
    assert cli("merge", stored, tmp_path / "other.zip", "-o", tmp_path / "all.zarr")[0] == 0
    merged = ta.open_store(tmp_path / "all.zarr").load()
    assert merged.image.shape == (4, 7, 6, 8, 4)
    np.testing.assert_array_equal(merged.image[:3, :5, :, :5], cine().image)
    np.testing.assert_array_equal(merged.image[3:, :, :3], other.image)
    np.testing.assert_array_equal(merged.mask[:3, :5, :, :5], cine().mask, strict=True)
    assert merged.image.count() == cine().image.size + other.image.size
    assert merged.has_mask.sum("frame").values.tolist() == [5, 5, 5, 0]
    assert merged.length.values.tolist() == [5, 5, 5, 7]
    assert merged.speaker.values.tolist() == ["ann", "bob", "cyd", "D"]
    np.testing.assert_array_equal(merged.age, [20, 21, 22, np.nan])


def test_merging_a_strided_selection_keeps_its_place_in_the_scanner(tmp_path):
    strided = cine(["dan"], seed=1).isel(z=slice(1, None, 2), y=slice(None, None, -1), frame=slice(2, None))
    dan = merge([cine(), strided], tmp_path / "all.zarr").sel(subject="dan").isel(z=slice(3), frame=slice(3))
    assert grid_of(dan).matches(grid_of(strided.isel(subject=0)))
    np.testing.assert_array_equal(dan.image, strided.image[0])
    assert (dan.length, dan.extent.values.tolist()) == (3, [3, 5, 4])


def test_merging_matches_sensors_by_name(tmp_path):
    first, second = (
        traces("ema", ["a"], ["TT", "TB"]),
        traces("ema", ["b"], ["UL", "TB", "TT"], frames=6, seed=1),
    )
    merged = merge([first.chunk(), second.chunk()], tmp_path / "all.zarr")
    for part in (first, second):
        xr.testing.assert_equal(merged.sel(subject=part.subject, frame=part.frame, point=part.point), part)
    xr.testing.assert_equal(copy(tmp_path / "all.zarr", tmp_path / "a.zarr", subjects=["a"]), first)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([cine(), cine(["dan", "bob"])], "Duplicate subject 'bob'"),
        ([cine(), traces("ema", ["a"], ["TT"])], "one kind"),
        ([traces("contours", ["a"], [0, 1]), traces("contours", ["b"], [0, 1, 2])], "differ in point"),
        ([cine().assign(gain=1), cine(["dan"]).assign(gain=2)], "gain belongs to no subject"),
    ],
)
def test_what_cannot_be_merged_is_refused(tmp_path, parts, message):
    with pytest.raises(ta.InputError, match=message):
        merge(parts, tmp_path / "all.zarr")
    assert not any(tmp_path.iterdir())


def test_a_zip_with_backslashes_opens(tmp_path, stored):
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as archive:
        for name, content in contents(stored).items():
            archive.writestr(f"cine.zarr/{name}".replace("/", "\\"), content)
    xr.testing.assert_identical(ta.open_store(tmp_path / "sent.zip"), cine())


def test_tiers_and_sound_follow_their_subjects(tmp_path):
    def spoken(name, count):
        tiers = tiers_of([("phones", [(n, n + 1, f"{name}{n}") for n in range(count)])])
        return {"": Speech(tiers, sound_of(np.full(count * 100, count, np.int16), 100))}

    ours = cine(["ann", "bob"]).assign(speech_variables([spoken("a", 2), spoken("b", 5)]))
    theirs = cine(["dee"]).assign(speech_variables([spoken("d", 7)]))
    both = ta.store.merge([ours, cine(["cyd"]), theirs], tmp_path / "both.zarr")
    assert [(name, take.size, set(take.values)) for name, _, take in takes(both)] == [
        ("ann", 200, {2}),
        ("bob", 500, {5}),
        ("dee", 700, {7}),
    ]
    assert "phones (14)" in (summary := ta.store.summary(tmp_path / "both.zarr")) and "14.0 s" in summary
    ann = ta.store.copy(tmp_path / "both.zarr", tmp_path / "ann.zarr", subjects=["ann"])
    assert ann.interval_label.values.tolist() == [["a0", "a1"]] and ann.audio.shape == (1, 200)
    cyd = ta.store.copy(tmp_path / "both.zarr", tmp_path / "cyd.zarr", subjects=["cyd"])
    assert not {"take", "interval", "audio_sample"} & set(cyd.dims)
    silent = ta.store.copy(tmp_path / "both.zarr", tmp_path / "silent.zarr", variables=["interval_label"])
    assert "audio" not in silent and len(interval_table(silent)) == 14


@pytest.mark.parametrize(
    "data", [cine(), traces("contours", ["ann", "bob", "cyd"], [0, 1])], ids=["cine", "xy"]
)
def test_tokens_can_be_split_by_subject_and_merged_again(tmp_path, data):
    tokens = ta.write_store(ta.annotations.tokens(spoken(data), tier="phones", steps=2), tmp_path / "t.zarr")
    first = ta.store.copy(tmp_path / "t.zarr", tmp_path / "a.zarr", subjects=["ann"])
    assert first.sizes["token"] == 1 and first.attrs["source_kind"] == data.attrs["kind"]
    merged = ta.store.merge([first, tokens.isel(subject=[1, 2])], tmp_path / "m.zarr")
    xr.testing.assert_equal(merged, tokens)
    assert {name: each.dtype for name, each in merged.items()} == {
        name: each.dtype for name, each in tokens.items()
    }
    assert re.search(r"tokens +6\n", ta.store.summary(tmp_path / "m.zarr"))
    other = ta.annotations.tokens(spoken(data), tier="phones", steps=3).isel(subject=[1])
    with pytest.raises(ta.InputError, match="differ in step"):
        ta.store.merge([first, other], tmp_path / "never.zarr")


def test_positions_that_were_aligned_in_separate_calls_are_not_merged(tmp_path, cli):
    traced = ta.phantom.contour_cohort(3, frames=4)
    ours = ta.measures.measure(traced.isel(subject=[0, 1]))
    ours = ours.assign(highest_x_aligned=ours.highest_x)
    again = merge([ours.isel(subject=[0]), ours.isel(subject=[1])], tmp_path / "ours.zarr")
    assert "highest_x_aligned" in again
    ta.write_store(ta.measures.measure(traced.isel(subject=[2])), tmp_path / "new.zarr")
    sources = tmp_path / "ours.zarr", tmp_path / "new.zarr"
    status, printed = cli("merge", *sources, "-o", sources[0], "--overwrite")
    assert status == 0 and "Left out highest_x_aligned" in printed
    assert "highest_x_aligned" not in ta.open_store(sources[0])


def test_a_copy_of_format_1_stays_as_it_was(tmp_path):
    copy(freeze.FOLDER / "v1/cine.zip", tmp_path / "copy.zarr")
    with zipfile.ZipFile(freeze.FOLDER / "v1/cine.zip") as archive:
        assert contents(tmp_path / "copy.zarr") == {name: archive.read(name) for name in archive.namelist()}
