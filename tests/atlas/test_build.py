"""The atlas against the phantom's truth, and against the faults that users report in other tools."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA

import tonguearray as ta
from tonguearray.grid import apply_affine, grid_of, scaling

FIELDS = "displacement", "reference_displacement"


@pytest.fixture(scope="module")
def group():
    return ta.phantom.speakers(5, frames=14, shape=(64, 64, 1), seed=2)


@pytest.fixture(scope="module")
def cine(group):
    return ta.phantom.movies(group).load().assign_coords(age=("subject", [21, 34, 45, 28, 60]))


@pytest.fixture(scope="module")
def atlas(cine, tmp_path_factory):
    return ta.atlas.build(cine, tmp_path_factory.mktemp("built") / "atlas.zarr").load()


@pytest.fixture(scope="module")
def short(cine):
    """For faults that do not concern time."""
    return cine.isel(frame=[2, 7])


@pytest.fixture(scope="module")
def still(short, tmp_path_factory):
    return ta.atlas.build(short, tmp_path_factory.mktemp("built") / "still.zarr").load()


@pytest.fixture
def build(tmp_path):
    return lambda cine, **options: ta.atlas.build(
        cine, tmp_path / "atlas.zarr", overwrite=True, **options
    ).load()


def differ(first, second):
    return float(np.nanmean(np.abs(first.values - second.values)))


def tissue_spread(atlas, group, **options):
    """How closely tissue meets. The frames' fields and the reference's must each be needed for that."""
    found, *without = (
        ta.phantom.atlas_errors(each, group, **options).tissue_spread
        for each in [atlas, *(atlas.assign({name: 0 * atlas[name]}) for name in FIELDS)]
    )
    assert found < 0.9 * min(without), (found, without)
    return found


def test_tissue_and_events_meet(atlas, group):
    tissue_spread(atlas, group, frames=[3, 8])
    errors = ta.phantom.atlas_errors(atlas, group)
    assert errors.tissue_spread < 0.9 < errors.tissue_spread_before / 3
    assert max(errors.event_sd.values()) < 0.25
    np.testing.assert_allclose(
        atlas.event_frame.std("subject", ddof=1), list(errors.event_sd.values()), atol=1e-3
    )
    assert (atlas.source_frame.diff("frame") >= 0).all()
    assert atlas.included.all()
    assert atlas.least_jacobian.min() > 0
    assert atlas.inverse_error.max() < 0.01
    assert list(atlas.age) == [21, 34, 45, 28, 60]


def test_volumes_on_different_grids(build, tmp_path):
    shapes, lengths = [(40, 40, 28), (40, 40, 28), (48, 44, 20)], [6, 5, 8]
    group = [ta.phantom.Speaker(n, lengths[n], shapes[n], motion=0.7 + 0.3 * n) for n in range(3)]
    for speaker in group:
        movie = xr.concat([speaker.image(frame) for frame in range(speaker.frames)], "frame")
        ta.io.write_volume(movie, tmp_path / f"{speaker.name}.nii")
    atlas = build(ta.io.read_cine(sorted(tmp_path.glob("*.nii"))))
    assert atlas.image.shape == (6, 40, 40, 28)
    assert tissue_spread(atlas, group, frames=[0, 3]) < 2.1  # half a voxel


@pytest.mark.parametrize("grouped", [False, True])
def test_neither_the_source_of_the_frames_nor_the_groups_change_the_atlas(
    short, build, tmp_path, monkeypatch, grouped
):
    spoilt = short.copy(deep=True)
    spoilt.image[1, 0, 20, 20] = np.inf
    stored = ta.write_store(spoilt, tmp_path / "cine.zarr").isel(y=slice(None, 2, -1))
    expected = build(stored.compute())
    if grouped:
        monkeypatch.setattr("tonguearray.atlas.frames.task_size", lambda *_: (1, 2))
    xr.testing.assert_allclose(build(stored), expected, atol=1e-5 * grouped, rtol=1e-5 * grouped)


def test_no_subject_is_favoured(atlas):
    tongue = grid_of(atlas).points()[atlas.mask.values[5] > 0]
    mapped = [ta.atlas.transform(atlas, name, 5).map_points(tongue) for name in atlas.subject.values]
    assert np.abs(np.mean(mapped, axis=0) - tongue).max() < 0.5
    assert np.abs(atlas.displacement.mean("subject")).max() < 0.3


def test_the_saved_maps_lead_to_that_very_template(atlas, cine):
    aligned = ta.atlas.aligned(atlas, cine, normalise=True)
    assert aligned.chunks
    assert differ(aligned.mean("subject"), atlas.image) < 1e-4
    own = cine.sel(subject=cine.subject[1].item())
    between = own.interp(frame=atlas.source_frame[1, 6].item())
    warped = ta.atlas.transform(atlas, own.subject.item(), 6).resample(ta.volume(between))
    assert differ(warped, ta.atlas.aligned(atlas, cine)[1, 6]) < 1e-4 * own.image.max()
    masks = ta.atlas.aligned(atlas, cine, name="mask")
    assert 2 * (masks * atlas.mask).sum() / (masks + atlas.mask).sum() > 0.95


def test_aligned_takes_selections(atlas, cine):
    whole = ta.atlas.aligned(atlas, cine)
    some = ta.atlas.aligned(
        atlas.isel(frame=[3, 9], z=slice(11, 50)), cine.isel(subject=[3, 1], y=slice(None, None, -1))
    )
    expected = whole.isel(subject=[1, 3], frame=[3, 9], z=slice(11, 50))
    xr.testing.assert_allclose(some.fillna(0), expected.fillna(0), atol=2e-3 * cine.image.max().item())


def test_aligned_refuses_other_images(atlas, cine):
    swapped = cine.assign(image=cine.image.copy(data=cine.image.values[::-1]))
    moved = cine.assign(affine=cine.affine.copy(data=scaling(1.1) @ cine.affine.values))
    for other in (swapped, moved):
        with pytest.raises(ta.InputError, match="not those that the atlas was built from"):
            ta.atlas.aligned(atlas, other)
    assert ta.atlas.aligned(atlas, cine.assign(mine=swapped.image), name="mine").shape[0] == 5


def test_modes_are_those_of_scikit_learn(atlas):
    frame = atlas.isel(frame=7)
    covered = frame.modes.values.any(axis=(0, 1))
    assert 0.1 < covered.mean() < 0.4
    assert atlas.moving.values[atlas.mask.values[7] > 0].mean() > 0.8
    fields = (frame.displacement.values * covered).reshape(5, -1).astype(float)
    expected = PCA(4).fit(fields)
    np.testing.assert_allclose(frame.explained_variance, expected.explained_variance_ratio_, atol=1e-5)
    modes = frame.modes.values.reshape(4, -1)
    np.testing.assert_allclose(
        np.abs(modes), np.abs(expected.components_.T * expected.explained_variance_**0.5).T, atol=1e-3
    )
    np.testing.assert_allclose(frame.scores.values @ modes, fields - fields.mean(axis=0), atol=1e-3)


def test_modes_keep_their_sign(atlas):
    modes = atlas.modes.values.reshape(14, 4, -1)
    assert ((modes[1:] * modes[:-1]).sum(axis=-1) >= 0).all()


def test_far_origins_in_any_order_give_the_same_atlas(still, short, build):
    shifts = np.array([[0, 300, 0], [40, -500, 90], [0, 0, 0], [-40, 100, 400], [0, 100, -490]])
    moved = short.assign(
        affine=short.affine.copy(data=np.stack([scaling(1, s) for s in shifts]) @ short.affine.values)
    )
    atlas = build(moved.isel(subject=[3, 0, 4, 2, 1]))
    np.testing.assert_allclose(atlas.affine, still.affine, atol=0.05)
    assert differ(atlas.image, still.image) < 2e-3


def test_scaled_spacings_give_the_same_atlas_scaled(still, short, build):
    atlas = build(short.assign(affine=short.affine.copy(data=scaling(0.03) @ short.affine.values)))
    np.testing.assert_allclose(atlas.affine[:3] / 0.03, still.affine[:3], atol=0.05)
    assert differ(atlas.image, still.image) < 2e-3


@pytest.mark.parametrize("factor", [1.4, 3])
def test_a_wrong_pixel_size_or_frame_time_does_not_stretch_the_atlas(still, short, build, factor):
    wrong = short.copy(deep=True)
    wrong["affine"].values[1] = scaling(factor) @ wrong.affine.values[1]
    with warnings.catch_warnings(action="ignore", category=ta.atlas.AlignmentWarning):
        atlas = build(wrong.assign_coords(time=wrong.time * xr.DataArray([20, 1, 1, 1, 1], dims="subject")))
    np.testing.assert_allclose(atlas.time, still.time)
    assert atlas["mask"].values.mean() == pytest.approx(still["mask"].values.mean(), rel=0.06)
    assert atlas.image.shape == still.image.shape


def test_a_missing_quarter_leaves_no_shadow(still, short, build):
    atlas = build(short.assign(image=short.image.where((short.subject != short.subject[0]) | (short.y < 48))))
    assert atlas.included.all()
    ratio = atlas.image.sum(("frame", "z", "x")) / still.image.sum(("frame", "z", "x"))
    assert np.abs(ratio[30:56] - 1).max() < 0.06  # counting the gap as 0 would darken it by a fifth
    assert abs(ratio[48:].mean() - 1) < 0.03


def test_a_subject_on_its_side_is_found_on_a_second_try(short, group, build):
    turn = np.eye(4)[[0, 2, 1, 3]] * [[1], [-1], [1], [1]]
    affines = short.affine.values.copy()
    affines[2] = turn @ affines[2]
    atlas = build(short.assign(affine=short.affine.copy(data=affines)))
    assert atlas.included.all()
    tissue = ta.phantom.tongue_points()
    first, turned = (s.from_tissue(tissue[tissue[:, 0] == 0], s.phase(2)) for s in (group[0], group[2]))
    back = [ta.atlas.transform(atlas, group[n].name, 0).inverse for n in (0, 2)]
    assert (
        np.linalg.norm(
            back[0].map_points(first) - back[1].map_points(apply_affine(turn, turned)), axis=1
        ).mean()
        < 2
    )


@pytest.mark.parametrize("blur", [0, 2])
def test_a_subject_that_cannot_be_aligned_is_named_and_left_out(short, build, blur):
    spoilt = short.copy(deep=True)
    spoilt.image[4] = gaussian_filter(np.random.default_rng(0).random(spoilt.image[4].shape), blur)
    with pytest.warns(ta.atlas.AlignmentWarning, match=short.subject[4].item()):
        atlas = build(spoilt)
    assert atlas.included.all("frame").values.tolist() == [True] * 4 + [False]
    assert differ(ta.atlas.aligned(atlas, short, normalise=True)[:4].mean("subject"), atlas.image) < 1e-4


def test_a_ruined_frame_is_left_out_of_that_frame_alone(cine, build):
    spoilt = cine.isel(frame=slice(0, 6)).copy(deep=True)
    spoilt.image[1, 3] = np.random.default_rng(0).permuted(spoilt.image[1, 3].values)
    spoilt.image[2, 2] = np.nan
    spoilt.image[3, 0] *= 20
    with pytest.warns(ta.atlas.AlignmentWarning, match="S2001 are artefacts.*: 3.*1 of 6 frames"):
        atlas = build(spoilt, timing="linear")
    assert np.argwhere(~atlas.included.values).tolist() == [[1, 3], [2, 2], [3, 0]]
    assert differ(ta.atlas.aligned(atlas, spoilt, normalise=True).mean("subject"), atlas.image) < 1e-4


def test_repetitions_share_their_speakers_weight(short, build):
    atlas = build(short.assign_coords(speaker=("subject", ["a", "a", "a", "b", "c"])))
    np.testing.assert_allclose(atlas.weight, [1 / 9] * 3 + [1 / 3] * 2)
    assert (
        differ(
            ta.atlas.aligned(atlas, short, normalise=True).weighted(atlas.weight).mean("subject"), atlas.image
        )
        < 1e-4
    )


def test_selections_keep_their_geometry_and_frame_numbers(cine, group, build):
    atlas = build(
        cine.isel(frame=slice(3, 12, 2), z=slice(6, 56), y=slice(None, 2, -1)).drop_vars(
            ["mask", "has_mask"]
        ),
        frames=4,
    )
    assert "mask" not in atlas
    assert atlas.source_frame[:, [0, -1]].values.tolist() == [[3, 11]] * 5
    assert tissue_spread(atlas, group) < 1.3


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "mi"},
        {"metric": "ssd"},
        {"reference": "first"},
        {"reference": 7},
        {"roi": "mask"},
        {"motion": "independent"},
    ],
)
def test_other_settings(short, group, still, build, options):
    atlas = build(short, **options)
    assert tissue_spread(atlas, group) < 1.8
    assert (atlas.sizes["z"] < 50) == ("roi" in options)
    assert not atlas.image.equals(still.image)


def test_alignment_sharpens_the_mean(atlas, cine):
    plain = ta.volume(
        cine.isel(frame=5).pipe(lambda c: c.assign(image=c.image / c.image.max(("z", "y")))).mean("subject")
    )
    m1, m2 = ta.atlas.sharpness(ta.volume(atlas.isel(frame=5)))
    np.testing.assert_allclose([m1, m2], [atlas.intensity_variance[5], atlas.gradient_energy[5]], rtol=1e-5)
    assert m1 > ta.atlas.sharpness(plain)[0]
    assert m2 > 2 * ta.atlas.sharpness(plain)[1]


def test_each_step_runs_alone_and_can_be_replaced(short, still, build, tmp_path):
    reference = ta.atlas.reference_space(short, tmp_path / "reference.zarr")
    timing = ta.atlas.align_time(reference, short)
    xr.testing.assert_equal(build(short, reference=reference, timing=timing.source_frame).image, still.image)
    moved = ta.write_store(ta.atlas.transport(reference, short), tmp_path / "moved.zarr")
    moved.to_netcdf(tmp_path / "moved.nc")
    name = short.subject[3].item()
    expected = ta.atlas.transform(reference, name).resample(ta.volume(short.sel(subject=name, frame=7)))
    xr.testing.assert_allclose(ta.volume(moved.sel(subject=name, frame=7)), expected, rtol=1e-4)
    assert moved.mask.astype(float).var("subject").sum() < short.mask.astype(float).var("subject").sum() / 2


def test_the_timing_features_are_compared(atlas, cine):
    spread = ta.atlas.compare_timing(atlas, cine).sd.mean("event").to_series()
    assert list(spread.index) == ["linear", "scores", "fourier", "deformation", "lipschitz"]
    assert spread["scores"] < spread["fourier"] < spread["linear"] / 2
    assert (
        ta.atlas.align_time(atlas, cine, timing="events", frames=60).event_frame.std("subject").max() < 0.15
    )


def test_the_deformation_features_follow_the_true_motion(atlas, cine, group):
    tissue, speaker = ta.phantom.tongue_points(), group[0]
    places = np.array([speaker.from_tissue(tissue[tissue[:, 0] == 0], speaker.phase(n)) for n in range(14)])
    moved = np.linalg.norm(places - places[0], axis=-1).mean(axis=1)
    for feature, rest in (("deformation", 0), ("lipschitz", 1)):
        signal = ta.atlas.align_time(atlas, cine.isel(subject=[0, 1]), timing=feature).timing_signal[0, :, 0]
        assert signal[0] == pytest.approx(rest, abs=0.01)
        assert np.corrcoef(signal, moved)[0, 1] > 0.6


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda c: c.isel(subject=0), {}, "at least two subjects"),
        (lambda c: c.isel(z=slice(3)), {}, "too small"),
        (lambda c: c.isel(z=[0, 1, 5, 6, 7, 8, 9]), {}, "evenly spaced"),
        (lambda c: c.assign(image=c.image * (c.age != 45)), {}, "constant or NaN"),
        (lambda c: c.drop_vars("mask"), {"timing": "fourier"}, "need masks"),
        (lambda c: c, {"reference": 3}, "has no frame 3"),
        (
            lambda c: c.assign(mask=c["mask"].copy(data=c["mask"].values[:, :, ::-1])),
            {},
            "not lie on its image",
        ),
        (lambda c: c.isel(subject=[0, 0]).assign_coords(subject=["a", "b"]), {}, "same recording as a"),
        (
            lambda c: c.assign(event_time=(c.time[:, 0] + 0.01 * c.event_time * (c.age - 22)).variable),
            {"timing": "events"},
            "No event falls within the frames of S2000",
        ),
        (
            lambda c: c.assign(event_time=(0.2 + c.event_time * np.sign(c.age - 22) / 20).variable),
            {"timing": "events"},
            "events of S2000 come in another order",
        ),
        (lambda c: c, {"timing": "best"}, "Unknown timing"),
        (lambda c: c, {"roi": (0, 1, 900, 901, 0, 1)}, "region of interest"),
    ],
)
def test_bad_input_gets_a_message_and_no_atlas(short, tmp_path, spoil, options, message):
    with pytest.raises(ta.InputError, match=message):
        ta.atlas.build(spoil(short), tmp_path / "atlas.zarr", **options)
    assert not list(tmp_path.iterdir())


def test_the_commands(short, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ta.write_store(short, "cine.zarr")
    status, said = cli("atlas", "build", "cine.zarr", "--dry-run")
    assert (status, "Memory a worker" in said, (tmp_path / "atlas.zarr").exists()) == (0, True, False)
    assert "5 subjects, 3 frames" in cli("atlas", "build", "cine.zarr", "-o", "atlas.zarr", "--frames", 3)[1]
    status, said = cli("atlas", "build", "cine.zarr", "-o", "atlas.zarr")
    assert (status, "exists" in said, ta.open_store("atlas.zarr").sizes["frame"]) == (1, True, 3)
    assert "template of 5" in cli("atlas", "reference", "cine.zarr", "-o", "space.zarr")[1]
    assert cli("atlas", "build", "cine.zarr", "-o", "in.zarr", "--reference", "space.zarr")[0] == 0
    assert ta.open_store("in.zarr").reference_image.equals(ta.open_store("space.zarr").reference_image)
    assert "mean, first" in cli("atlas", "build", "cine.zarr", "-o", "no.zarr", "--reference", "frist")[1]
    assert "lipschitz" in cli("atlas", "timing", "atlas.zarr", "cine.zarr")[1]


@pytest.mark.realdata
def test_real_speakers_landmarks_meet(realdata, build):
    from benchmarks.scoring import landmark_spread
    from benchmarks.speech import concentration, lip_scatter, stillness

    folder = realdata / "mri/speech/359"
    atlas = build(ta.io.read_cine(folder / "cohort.csv"))
    spread, correlation = landmark_spread(atlas, pd.read_csv(folder / "landmarks.csv"))
    assert spread < 4
    assert correlation > 0.5
    assert lip_scatter(atlas) < 1.7 < lip_scatter(atlas.assign(displacement=0 * atlas.displacement))
    assert stillness(atlas) < 0.5
    assert concentration(atlas) > 0.7


@pytest.mark.realdata
@pytest.mark.parametrize(("sentence", "start"), [(393, 0), (394, 1)])
def test_every_other_frame_of_a_sentence_loses_no_speaker(realdata, build, sentence, start):
    cine = ta.io.read_cine(realdata / f"mri/speech/{sentence}/cohort.csv").isel(frame=slice(start, None, 2))
    assert build(cine.drop_vars(["mask", "has_mask"]), frames=3).included.all()


def test_one_speaker_alone_gives_a_template_for_anyone(cine, tmp_path):
    space = ta.atlas.reference_space(cine.isel(subject=[0]), tmp_path / "space.zarr")
    assert np.abs(space.reference_displacement).max() < 0.1
    means = ta.atlas.transport(space, cine.isel(subject=[0, 1])).image.mean("frame").compute()
    assert (xr.corr(means, space.reference_image, ["z", "y", "x"]) > [0.98, 0.95]).all()
