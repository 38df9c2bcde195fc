import numpy as np
import pytest

import tonguearray as ta
from tonguearray.atlas.comparison import frames
from tonguearray.atlas.comparison import pipeline as comparison
from tonguearray.atlas.comparison.chances import beyond
from tonguearray.atlas.comparison.norms import with_norms
from tonguearray.atlas.core.reading import space_of
from tonguearray.atlas.pipeline import scratch_stage
from tonguearray.atlas.reference import placement
from tonguearray.phantom import LESION


def test_patients_stand_out_at_the_lesion(new):
    chances = new.result.p_value.values
    assert chances[4:].max() < 0.05 < chances[:4].min()
    misses = []
    for speaker in new.group[4:]:
        one = new.result.sel(subject=speaker.name)
        assert one.overall_deviation.max().values == pytest.approx(one.peak_deviation.item())
        frame = int(one.peak_frame)
        seen = ta.atlas.transform(new.result, speaker.name, frame).map_points(one.peak_position.values[None])
        tissue = speaker.to_tissue(seen, speaker.phase(one.source_frame[frame].item()))
        misses.append(np.linalg.norm(tissue - LESION))
    assert (new.result.least_range[4:] < 0.75).all()
    assert np.linalg.norm(new.result.least_range_position[4:] - LESION, axis=1).max() < 18
    assert np.median(misses) < 10  # against so few, one patient's unusual dorsum peaks about as high


def test_normal_speakers_deviate_by_about_one(new):
    assert 0.7 < np.sqrt((new.result.deviation[:4] ** 2).mean().values) < 1.5


def test_time_is_aligned(study, new):
    usual = study.atlas.event_frame.mean("subject").values
    assert np.abs([speaker.event_frames - usual for speaker in new.group]).mean() > 0.4
    assert np.abs(new.result.event_frame.values - usual).mean() < 0.15


def test_a_member_is_placed_as_the_atlas_has_it(study, tmp_path):
    cine = study.cine.isel(subject=[1, 6]).assign_coords(weight=("subject", [77, 98]))
    with pytest.warns(ta.atlas.AlignmentWarning, match="S01 has no p-value, as it is in the atlas"):
        found = ta.atlas.compare(study.atlas, cine, tmp_path / "c")
    assert found.p_value.isnull().all()
    known = study.atlas.isel(subject=[1, 6])
    np.testing.assert_allclose(found.source_frame, known.source_frame, atol=0.35)
    points = ta.phantom.tongue_points() * [0, 1, 1]
    there, here = (ta.atlas.transform(each, "S06", 5).map_points(points) for each in (found, known))
    assert np.linalg.norm(there - here, axis=1).mean() < 0.7
    assert found.clinic.values.tolist() == ["Wexford"] * 2
    assert found.subject_weight.values.tolist() == [77, 98]
    fields, modes = found.displacement[:, 5].values.reshape(2, -1), known.modes[5].values.reshape(10, -1)
    np.testing.assert_allclose(found.scores[:, 5].T, np.linalg.lstsq(modes.T, fields.T)[0], atol=1e-3)


def test_noise_is_named_and_gaps_are_not_deviations(labelled, new, tmp_path, monkeypatch):
    monkeypatch.setattr("tonguearray.atlas.frames.task_size", lambda *_: (5, 2))  # as for large volumes
    cine = new.cine.isel(subject=[0, 1, 2]).copy(deep=True)
    cine.image[0] = np.random.default_rng(0).random(cine.image[0].shape)
    cine.image[1, 4:7] = np.nan
    with pytest.warns(ta.atlas.AlignmentWarning, match="^S1000 has no p-value, as it could not be aligned.$"):
        found = ta.atlas.compare(labelled, cine, tmp_path / "c", timing=new.result.source_frame)
    assert found.placed.values.tolist() == [False, True, True]
    for name in ("p_value", "scores", "deviation", "subject_muscle_displacement"):
        assert found[name][0].isnull().all()
    assert not ta.atlas.subject_muscles(found, cine)[0].any()
    missing = (found.source_frame[1] >= 4) & (found.source_frame[1] <= 6)
    assert missing.any()
    assert (found.deviation[1].isnull().all(["z", "y", "x"]) == missing).all()
    assert found.scores[1][missing].isnull().all()
    assert found.p_value[1] > 0.05
    assert found.p_value[2] == new.result.p_value[2]  # who else is compared changes nothing


def test_a_longer_recording_beside_a_speaker_changes_nothing(study, new, tmp_path, monkeypatch):
    monkeypatch.setattr("tonguearray.atlas.core.cohort.BLOCK_BYTES", 8 * 4 * 64 * 64)  # eight frames a task
    alone = new.cine.isel(subject=[0])
    alone = alone.assign_coords(time=alone.time / 4)  # so fast that the fields are smoothed over time
    found = [
        ta.atlas.compare(study.atlas, each, tmp_path / str(n)).displacement
        for n, each in enumerate([alone, alone.reindex(frame=range(16))])
    ]
    np.testing.assert_array_equal(*found)


def test_an_interrupted_comparison_goes_on(labelled, new, tmp_path, monkeypatch):
    cine = new.cine.isel(subject=[4])
    with monkeypatch.context() as patch:
        patch.setattr(comparison, "_deviation", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ta.atlas.compare(labelled, cine, tmp_path / "c")
    monkeypatch.setattr(placement, "register", lambda *_: 1 / 0)
    monkeypatch.setattr(frames, "whole_map", None)
    found = ta.atlas.compare(labelled, cine, tmp_path / "c")
    np.testing.assert_array_equal(found.deviation[0], new.result.deviation[4])


@pytest.mark.parametrize("timing", ["events", "linear", "deformation"])
def test_time_is_aligned_as_in_the_atlas(study, new, tmp_path, timing):
    atlas = ta.atlas.build(
        study.cine.isel(subject=[0, 1]), tmp_path / "a", reference=study.atlas, timing=timing
    )
    found = ta.atlas.compare(atlas, new.cine.isel(subject=[0]), tmp_path / "c")
    if timing == "events":
        assert np.abs(found.event_frame - atlas.event_frame.mean("subject")).max() < 0.25
    assert np.allclose(found.source_frame[0], np.arange(12)) == (timing == "linear")
    assert found.p_value.isnull().all()  # one of two speakers cannot be left out


def test_repetitions_are_left_out_with_their_speaker(study):
    twice = study.atlas.isel(subject=[*range(12), *range(12)])
    twice = twice.assign_coords(speaker=("subject", twice.subject.values), subject=list(map(str, range(24))))
    found = []
    for atlas in (study.atlas, twice):
        with scratch_stage(None) as stage:
            found.append(with_norms(stage, atlas, space_of(atlas)))
    assert found[1].normal_speakers == 12
    assert found[1].normal_peak[0].item() == pytest.approx(found[0].normal_peak[0].item(), abs=0.01)


def test_chances_allow_for_a_small_group():
    maxima = np.random.default_rng(1).gumbel(size=(3000, 9))
    scores = (maxima[:, 0] - maxima[:, 1:].mean(axis=1)) / maxima[:, 1:].std(axis=1, ddof=1)
    assert np.mean(beyond(scores, 8) < 0.05) == pytest.approx(0.05, abs=0.012)


def test_what_cannot_be_compared_is_refused(study, new, tmp_path):
    by_events = study.atlas.assign_attrs(settings={"timing": "events"})
    for atlas, cine, message in [
        (study.atlas.isel(y=slice(40)), new.cine, "cropped"),
        (study.atlas.drop_vars("mean_motion"), new.cine, "Rebuild"),
        (study.atlas.drop_vars("displacement"), new.cine, "displacement"),
        (study.atlas, ta.phantom.cohort(1, shape=(16, 16, 12), frames=2), "single slice"),
        (by_events, new.cine.drop_dims("event"), "events"),
    ]:
        with pytest.raises(ta.InputError, match=message):
            ta.atlas.compare(atlas, cine, tmp_path / "c")
