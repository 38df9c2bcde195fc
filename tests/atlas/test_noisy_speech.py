"""The atlas on simulated speakers as hard as real-time MRI: noisy, shaded, and with uniform tongues."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tonguearray as ta
from benchmarks.speech import concentration, stillness
from tonguearray.atlas.reference.placement import place
from tonguearray.io.speech.recording import Speech, speech_variables
from tonguearray.phantom import LESION, Speaker

SIZE = {"shape": (48, 48, 1), "frames": 24, "realistic": True, "drift": 0, "nod": 0}


def movies(group):
    return ta.phantom.movies(group).drop_vars(["mask", "has_mask"]).compute()


@pytest.fixture(scope="module")
def group():
    return [Speaker(seed, **SIZE) for seed in range(8)]


@pytest.fixture(scope="module")
def cine(group):
    return movies(group)


@pytest.fixture(scope="module")
def atlas(cine, tmp_path_factory):
    return ta.atlas.build(cine, tmp_path_factory.mktemp("noisy") / "atlas").load()


def test_fields_are_signal_where_the_papers_are_noise(atlas, cine, tmp_path):
    few, timing = cine.isel(subject=slice(4)), atlas.source_frame[:, ::3]
    paper = ta.atlas.build(few, tmp_path / "a", reference=atlas, timing=timing, motion="independent").load()
    assert stillness(atlas) < 0.5 < stillness(paper)
    assert concentration(atlas) > 1.5 * concentration(paper)
    assert atlas.mode_reliability.isel(mode=0).median() > 0.5 > atlas.mode_reliability.isel(mode=-1).median()


def test_modes_of_speakers_who_do_not_differ_are_marked(group, tmp_path):
    repeats = movies(group[:1]).isel(subject=[0] * 5, frame=slice(0, None, 3))
    random = np.random.default_rng(0)
    images = [
        [group[0].with_noise(group[0].signal(f), random) for f in repeats.frame.values] for _ in range(5)
    ]
    repeats = repeats.assign(image=repeats.image.copy(data=np.float32(images))).assign_coords(
        subject=list("abcde")
    )
    atlas = ta.atlas.build(repeats, tmp_path / "a", timing="linear")
    assert atlas.mode_reliability.isel(mode=0).median() < 0.5


def test_weak_speakers_are_flagged_and_moving_heads_are_not(atlas, tmp_path):
    moves = [{}, {"drift": 8, "nod": 8}, {"jolt": 4}]
    group = [Speaker(seed, **SIZE | move) for seed in (20, 21, 22) for move in moves]
    group += [replace(group[0], motion=0), replace(group[0], tip=0)]
    names = ["same", "drift", "jolt", *"abcdef", "still", "frozen"]
    result = ta.atlas.compare(atlas, movies(group).assign_coords(subject=names), tmp_path / "c").load()
    assert (result.p_value < 0.05).values.tolist() == [False] * 9 + [True] * 2
    # A head that moves meets other noise, so one speaker's peak alone says little.
    same, *moved = result.peak_deviation.values[:9].reshape(3, 3).mean(axis=0)
    assert max(moved) < 1.2 * same
    assert result.head_movement[0].max() < 0.3
    assert result.head_movement.sel(subject="jolt").mean() == pytest.approx(2, abs=0.3)
    assert result.overall_range.sel(subject="still") < 0.3
    frozen = result.sel(subject="frozen")
    assert np.linalg.norm(frozen.least_range_position - LESION) < 15
    assert frozen.least_range < 0.5
    assert frozen.motion_deviation.min() < -3
    # The maps follow the head: a point of the forehead stays the same tissue.
    drifting, shown = group[1], result.source_frame.sel(subject="drift").values
    tissue = [
        drifting.to_tissue(
            ta.atlas.transform(result, "drift", frame).map_points([[0, -60, 60]]),
            drifting.phase(shown[frame]),
        )
        for frame in (0, 23)
    ]
    assert np.linalg.norm(tissue[0] - tissue[1]) < 1


def test_another_utterance_is_built_in_the_same_space(atlas, group, tmp_path):
    """Each head lies elsewhere than when the reference was made."""
    again = [replace(speaker, utterance=2, frames=8) for speaker in group[:4]]
    cine, shifts = movies(again), np.array([[0, 5, 0], [0, -5, 0], [0, 0, 5], [0, 0, -5]])
    cine["affine"].values[:, :3, 3] += shifts
    built = ta.atlas.build(cine, tmp_path / "a", reference=atlas).load()
    assert built.reference_image.equals(atlas.reference_image)
    skull = [[0, y, z] for y in range(-40, 41, 20) for z in (30, 50)]
    places = [
        ta.atlas.transform(each, name).map_points(skull).mean(axis=0)
        for each in (built, atlas)
        for name in built.subject.values
    ]
    np.testing.assert_allclose(np.subtract(places[:4], places[4:]), shifts, atol=1)
    steps = built.displacement.values
    assert steps.mean(axis=1).var(axis=0).sum() < 0.1 * steps.var(axis=0).mean(axis=0).sum()
    assert built.head_movement.max() < 0.5


def test_a_template_places_each_recording_by_its_images(atlas, cine):
    """The first head lies four pixels off, two names are swapped, and the last subject is a stranger."""
    names = cine.subject.values
    own = ta.atlas.transport(atlas, cine.isel(subject=slice(4), frame=slice(None, None, 3)))
    other = cine.isel(subject=[0, 2, 1, 3, 3], frame=slice(None, None, 3)).copy(deep=True)
    other["affine"].values[0, 1, 3] += 17
    other["image"].values[4] = np.random.default_rng(0).random(other.image.shape[1:])
    with pytest.warns(ta.atlas.AlignmentWarning, match="noise could not be aligned"):
        moved = ta.atlas.transport(atlas, other.assign_coords(subject=[*names[:3], "stranger", "noise"]))
    assert (moved.attrs["template"], moved.attrs["not_placed"]) == (own.attrs["template"], ["noise"])
    fits = [
        xr.corr(each.image.mean("frame").compute(), atlas.reference_image, ["z", "y"]).values
        for each in (own, moved)
    ]
    assert (fits[1] > fits[0][[0, 2, 1, 3]] - 0.02).all()


def test_a_speakers_recordings_share_one_deformation(atlas):
    """Otherwise a posture that is held in one recording would be aligned away."""
    held = movies([Speaker(30, **SIZE | {"frames": 6})]).isel(subject=[0, 0]).copy(deep=True)
    held["image"].values[1] = held.image.values[1, 2]
    held = held.assign_coords(subject=["moving", "held"])
    held["affine"].values[1, 1:3, 3] += [12, -5]
    assert not np.array_equal(*place(atlas, held).reference_displacement.values)
    maps = place(atlas, held.assign_coords(speaker=("subject", ["a", "a"])))
    assert np.array_equal(*maps.reference_displacement.values)
    np.testing.assert_allclose(np.diff(maps.to_scanner.values[:, :3, 3], axis=0), [[0, 12, -5]], atol=1)


def test_a_p_value_is_given_only_where_it_means_something(atlas, group, tmp_path):
    healthy = Speaker(20, **SIZE)
    new = movies([healthy, replace(healthy, utterance=2), group[3], replace(group[4], motion=0.9), healthy])
    images = new["image"].values
    images[2] *= 2
    images[4] += np.random.default_rng(0).normal(0, 0.12 * np.percentile(images[4], 99), images.shape[1:])
    new = new.assign_coords(subject=["S00", "other", "renamed", "S04", "noisy"])
    with pytest.warns(
        ta.atlas.AlignmentWarning, match="other .*something else.* renamed .*in the atlas.* S04 .*in the"
    ):
        result = ta.atlas.compare(atlas, new, tmp_path / "c")
    assert (result.p_value > 0.05).values.tolist() == [True, False, False, False, True]
    assert result.p_value[1:4].isnull().all()
    assert result.least_range[4] > 0.75 * result.least_range[0]


def test_labels_decide_the_words_and_anchor_the_timing(cine, tmp_path):
    few, labels = cine.isel(subject=slice(4)), []
    ends = few.time.values[:, -1:] * np.array([[0, 0.3, 0.8], [0, 0.5, 0.7], [0.1, 0.4, 0.9], [0, 0.4, 0.8]])
    for (start, middle, end), word, phone in zip(
        ends, ["Geese.", "geese", "geese", "goose"], "iiiu", strict=True
    ):
        tiers = {
            "words": [(start, end, word)],
            "phones": [(start, middle, "g"), (middle, end, phone), (end, end + 0.01, "sil")],
        }
        tables = {name: pd.DataFrame(rows, columns=["start", "end", "label"]) for name, rows in tiers.items()}
        labels.append({"": Speech(tiers=tables)})
    few = few.assign(speech_variables(labels))
    with pytest.warns(ta.atlas.AlignmentWarning, match='S03 .* says "goose", where the others say "geese"'):
        built = ta.atlas.build(few, tmp_path / "a", frames=70)
    falls = [
        np.interp(own[1:], time, built.frame)
        for own, time in zip(ends[:3], built.source_time.values, strict=False)
    ]
    assert built.phones.item() == "g i"
    assert np.ptp(falls, axis=0).max() < 1
    relabelled = few.isel(subject=[3]).assign_coords(subject=["new"])
    with pytest.warns(ta.atlas.AlignmentWarning, match='says "goose"'):
        assert ta.atlas.compare(built, relabelled, tmp_path / "c").p_value.isnull().all()


def test_a_repeated_syllable_is_not_taken_for_different_words(cine, tmp_path):
    there_and_back = [6, 12, 12, 6] * 6
    again = cine.isel(subject=slice(4), frame=there_and_back).assign_coords(
        frame=cine.frame, time=cine.time[:4]
    )
    built = ta.atlas.build(again, tmp_path / "a", frames=3)
    assert (built.repetitive.item(), built.included.all().item()) == (True, True)


def test_spoilt_recordings_are_named_and_left_out(cine, group, tmp_path):
    spoilt = movies([replace(group[0], utterance=1), replace(group[1], motion=0), *group[2:], group[7]])
    spoilt = spoilt.assign_coords(subject=[*cine.subject.values, "copy"])
    spoilt["image"].values[8] *= 3
    said = "S00.*something else.*S01.*hardly moves.*copy.*same recording as S07"
    with pytest.warns(ta.atlas.AlignmentWarning, match=said):
        atlas = ta.atlas.build(spoilt, tmp_path / "a", frames=4)
    assert atlas.included.all("frame").values.tolist() == [False] * 2 + [True] * 6 + [False]
    kept = ta.atlas.build(spoilt, tmp_path / "b", reference=atlas, frames=4, keep_all=True)
    assert kept.included.all()


def test_a_cohort_of_different_utterances_is_refused(tmp_path):
    size = SIZE | {"shape": (36, 36, 1), "words": 4, "frames": 60}
    with pytest.raises(ta.InputError, match=r"same utterance.*keep-all"):
        ta.atlas.build(movies([Speaker(n, utterance=n % 3, **size) for n in range(6)]), tmp_path / "a")
