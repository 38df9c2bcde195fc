import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tonguearray as ta
from tonguearray.atlas.muscles.surfaces import match_surfaces
from tonguearray.grid import grid_of
from tonguearray.phantom import Speaker


def dice(found, truth, number):
    return (
        2
        * ((found == number) & (truth == number)).sum()
        / ((found == number).sum() + (truth == number).sum())
    )


def test_muscles_reach_each_speakers_own_frames(study, labelled, new):
    for atlas, cine, speaker in (labelled, study.cine, study.group[5]), (new.result, new.cine, new.group[0]):
        found = ta.atlas.subject_muscles(atlas, cine.sel(subject=speaker.name, frame=[0, 4, 5, 9])).values[0]
        truth = [speaker.muscles(frame).values for frame in (0, 4, 5, 9)]
        assert min(dice(*pair, number) for pair in zip(found, truth, strict=True) for number in (1, 2)) > 0.8


def test_muscles_are_right_in_every_atlas_frame(study, labelled):
    truth = [[speaker.muscles(frame).values for frame in range(12)] for speaker in study.group]
    warped = ta.atlas.aligned(
        labelled, study.cine.assign(truth=(study.cine.image.dims, truth)), name="truth"
    ).values
    usual = np.argmax([(warped == number).sum(axis=0) for number in range(3)], axis=0)
    found = labelled.muscles.values
    assert min(dice(*pair, number) for pair in zip(found, usual, strict=True) for number in (1, 2)) >= 0.85
    assert min(dice(found[0], frame, 2) for frame in usual) < 0.8  # so standing still would not have passed


def test_a_speakers_muscles_move_as_the_tissue_does(study, labelled):
    speaker, own = study.group[2], labelled.isel(subject=2)
    start = speaker.grid.points()[speaker.muscles(0).values == 2]
    truth = [
        speaker.from_tissue(speaker.to_tissue(start), speaker.phase(f)) - start
        for f in own.source_frame.values
    ]
    truth, found = np.mean(truth, axis=1), own.subject_muscle_displacement.sel(muscle=2).values
    assert np.abs(truth).max() > 4
    assert np.linalg.norm(found - truth) < 0.4 * np.linalg.norm(truth)


def test_cine_gives_displacement_and_no_strain(labelled):
    start = grid_of(labelled).points()[labelled.muscles[0].values == 2]
    expected = (ta.atlas.motion(labelled, 4).map_points(start) - start).mean(axis=0)
    np.testing.assert_allclose(labelled.muscle_displacement.sel(muscle=2, frame=4), expected, atol=1e-3)
    assert not [name for name in labelled if "strain" in name or "volume" in name]


def test_surfaces_meet_whatever_the_place_size_and_tilt(structure):
    pose = np.eye(4)
    pose[:3] = np.c_[1.3 * Rotation.from_euler("x", 18, degrees=True).as_matrix(), [200, -90, 40]]
    moved = {
        name: structure[name].assign_attrs(affine=pose @ structure[name].affine)
        for name in ("mask", "muscles")
    }
    speaker = Speaker(3, shape=(64, 64, 43))
    found = match_surfaces(speaker.mask(0), moved["mask"]).resample(
        moved["muscles"], labels=True, onto=speaker.mask(0)
    )
    assert min(dice(found.values, speaker.muscles(0).values, number) for number in (1, 2)) > 0.8


def test_a_speakers_steps_count_from_the_labelled_frame(study, structure, tmp_path):
    some = study.atlas.isel(subject=[0], frame=[0, 5])
    steps = ta.atlas.label(
        some, structure.muscles, structure["mask"], tmp_path / "a", frame=5
    ).subject_muscle_displacement
    assert steps.sel(frame=0).values.any() and not steps.sel(frame=5).values.any()


def test_an_atlas_without_masks_takes_a_traced_tongue(study, labelled, structure, tmp_path):
    bare, given = labelled.drop_dims("subject").drop_vars("mask"), (structure.muscles * 7, structure["mask"])
    with pytest.raises(ta.InputError, match="no tongue mask in frame 0"):
        ta.atlas.label(bare, *given, tmp_path / "a")
    tongue = ta.volume(study.atlas.sel(frame=11), "mask")
    again = ta.atlas.label(bare, *given, tmp_path / "a", frame=11, tongue=tongue)
    assert again.muscle_name.values.tolist() == ["muscle 7", "muscle 14"]
    assert not again.muscle_displacement.sel(frame=11).values.any()
    assert dice(again.muscles.values // 7, labelled.muscles.values, 1) > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: (s.image, s["mask"]), "whole numbers"),
        (lambda s: (s.muscles * 0, s["mask"]), "all 0"),
        (lambda s: (s.muscles, s.image), "shows no surface"),
        (lambda s: (s.muscles, s["mask"].roll(z=30)), "No muscle lies within"),
    ],
)
def test_wrong_files_are_refused(study, structure, tmp_path, change, message):
    with pytest.raises(ta.InputError, match=message):
        ta.atlas.label(study.atlas, *change(structure), tmp_path / "a")
    assert not list(tmp_path.iterdir())
