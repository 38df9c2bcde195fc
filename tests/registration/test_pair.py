import itertools

import numpy as np
import pandas as pd
import pytest

import tonguearray as ta
from benchmarks.scoring import dice, landmarks_at
from tonguearray.grid import Grid, apply_affine, grid_of, on_grid, scaling
from tonguearray.registration import Transform, register


def miss(transform, start, end):
    return np.linalg.norm(transform.map_points(start) - end, axis=1).mean()


def assert_meet(found, start, end, most):
    """The points meet, and clearly better than under the affine alone: so the field must have helped."""
    assert miss(found, start, end) < min(most, 0.6 * miss(Transform(found.steps[1:]), start, end))


def test_two_speakers_meet_within_half_a_voxel(heads, found):
    (_, start), (_, end) = heads
    assert np.linalg.norm(start - end, axis=1).mean() > 4
    assert_meet(found, start, end, 1.4)
    assert found.jacobian().min() > 0
    everywhere = grid_of(heads[0][0]).points() * 1.5
    assert np.abs(found.inverse.map_points(found.map_points(everywhere)) - everywhere).max() < 0.01


def test_swapping_the_images_gives_the_inverse(heads, found):
    (first, start), (second, _) = heads
    assert_meet(register(second, first), found.map_points(start), start, 0.9)


@pytest.mark.parametrize("degrees", [(20, 0, 0), (0, -14, 14), (-12, 12, 12)])
def test_heads_far_apart_are_found(heads, carried, degrees):
    (first, start), (second, end) = heads
    second, matrix = carried(second, degrees, (60, -60, 55))
    assert_meet(register(first, second), start, apply_affine(matrix, end), 1.5)


def test_a_head_off_centre_in_a_wide_field_of_view_is_found(heads):
    (first, start), (second, end) = heads
    padded = np.pad(second.values, [(0, 55), (55, 0), (0, 0)])
    grid = Grid(padded.shape, grid_of(second).affine @ scaling(1, (0, -55, 0)))
    assert_meet(register(first, on_grid(padded, grid)), start, end, 1.5)


def test_thick_slices_and_flipped_axes(heads):
    (first, start), (second, end) = heads
    first, second = (
        volume.rolling(x=3, center=True).mean().isel(x=slice(1, 29, 3)) for volume in (first, second)
    )
    assert_meet(register(first, second.isel(z=slice(None, None, -1))), start, end, 2.2)


def test_clean_images_settle_on_the_answer(carried):
    speaker = ta.phantom.speakers(1, shape=(72, 72, 1))[0]
    clean, points = (
        on_grid(speaker.signal(0), speaker.grid),
        speaker.grid.points()[20:50, 20:50, 0].reshape(-1, 3),
    )
    shifted, matrix = carried(clean, shift=(0, 1, 0.7))
    assert miss(register(clean, shifted, affine=False), points, apply_affine(matrix, points)) < 0.03


def test_single_slices_in_different_planes(carried):
    speakers = ta.phantom.speakers(2, shape=(72, 72, 1), seed=4)
    tissue = ta.phantom.tongue_points()
    start, end = (s.from_tissue(tissue[tissue[:, 0] == 0], s.phase(0)) for s in speakers)
    second, matrix = carried(speakers[1].image(0), (20, 5, -8), (30, 70, -70))
    found = register(speakers[0].image(0), second)
    assert_meet(found, start, apply_affine(matrix, end), 1.6)
    assert found.resample(second).notnull().mean() > 0.7


@pytest.mark.parametrize("metric", ["mi", "ssd"])
def test_the_other_metrics(heads, metric):
    (first, start), (second, end) = heads
    assert_meet(register(first, second, metric=metric), start, end, 2.5)


def test_mutual_information_matches_unlike_contrasts(heads):
    (first, start), (second, end) = heads
    other = np.cos(4 * second / second.max())
    assert_meet(register(first, other, metric="mi"), start, end, 2.5)


def test_masks_and_gaps_keep_a_misleading_region_out(heads):
    volume, tongue = heads[0]
    front = (volume.y < 24) & (volume > -1)
    misleading = volume.where(~front, volume.roll(z=2))
    ahead = tongue[grid_of(volume).to_index(tongue)[:, 1] < 20]
    assert miss(register(volume, misleading, affine=False), ahead, ahead) > 4
    assert miss(register(volume, misleading.where(~front), affine=False), ahead, ahead) < 0.3
    keep = volume.copy(data=~front.transpose(*volume.dims).values)
    assert miss(register(volume, misleading, affine=False, fixed_mask=keep), ahead, ahead) < 0.3
    assert miss(register(volume, misleading, affine=False, moving_mask=keep), ahead, ahead) < 0.3


def test_scaled_spacings_and_intensities_give_the_same_map_scaled(heads, found, carried):
    (first, start), (second, _) = heads
    small = register(carried(first * 1000 + 5, scale=0.01)[0], carried(second / 1000, scale=0.01)[0])
    assert miss(small, start / 100, found.map_points(start) / 100) < 0.05 / 100


def test_a_warm_start_holds_its_ground(heads, found):
    (first, start), (second, end) = heads
    assert_meet(register(first, second, initial=found), start, end, 1.4)


@pytest.mark.parametrize("shape", [(6, 6, 6), (7, 13, 2), (1, 9, 31), (33, 1, 17), (3, 40, 7), (6, 6, 200)])
def test_tiny_and_odd_images_register_to_themselves(shape):
    volume = on_grid(np.random.default_rng(0).random(shape), Grid(shape, np.diag([1.0, 2, 1.5, 1])))
    points = grid_of(volume).points().reshape(-1, 3)
    assert miss(register(volume, volume), points, points) < 0.3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda v: v * 0 + 3, "constant"),
        (lambda v: v * np.nan, "all NaN"),
        (lambda v: v[:3, :3], "too small"),
        (lambda v: v.isel(x=[16]), "single slice"),
        (lambda v: v.assign_attrs(affine=scaling(1000) @ v.affine), "voxels of 3.6 mm. Check the units"),
        (lambda v: v.drop_attrs(), "no geometry"),
        (lambda v: v.expand_dims(frame=2), "also has frame"),
    ],
)
def test_unusable_images_get_a_message(heads, spoil, message):
    with pytest.raises(ta.InputError, match=message):
        register(heads[0][0], spoil(heads[1][0]))


def test_points_that_were_not_measured_stay_so(found):
    points = [[np.nan, 0, 0], [0, 0, 0], [0, np.nan, 5], [1, 2, 3]]
    for transform in (found, found.inverse):
        assert np.isnan(transform.map_points(points)).all(axis=1).tolist() == [True, False, True, False]


def test_images_that_do_not_overlap_get_a_message(heads, carried):
    with pytest.raises(ta.InputError, match="nothing in common"):
        register(heads[0][0], carried(heads[1][0], shift=(500, 0, 0))[0], affine=False)


@pytest.mark.realdata
def test_real_speakers_landmarks_meet(realdata):
    folder = realdata / "mri/speech/359"
    cine = ta.io.read_cine(folder / "cohort.csv").load()
    means = {name: ta.volume(cine.sel(subject=name).mean("frame")) for name in cine.subject.values}
    marks = pd.read_csv(folder / "landmarks.csv")
    points = {
        name: landmarks_at(marks, name, marks[marks.subject == name].frame.unique()).mean(axis=0)
        for name in means
    }
    errors = []
    for a, b in itertools.combinations(means, 2):
        found = register(means[a], means[b])
        errors.append([miss(each, points[a], points[b]) for each in (found, Transform(found.steps[1:]))])
    whole, affine = np.transpose(errors)
    assert whole.mean() < min(3.5, 0.75 * affine.mean())
    assert whole.max() < 7


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("sentence", "names", "share"), [(392, ("F1", "M5"), 0.4), (393, ("F1", "F5"), 1), (391, ("M5", "F1"), 0)]
)
def test_a_small_head_and_a_large_one_are_not_lost(realdata, sentence, names, share):
    def frame(name):
        path = realdata / f"mri/speech/{sentence}/{name}.nii.gz"
        return ta.io.read_volume(path, frame=round(share * (ta.io.read_cine([path]).length.item() - 1)))

    fixed, moving = map(frame, names)
    first, second = (frame(f"{name}_regions") for name in names)
    assert dice(first, register(fixed, moving).resample(second, labels=True), (1, 2)) > 0.8
