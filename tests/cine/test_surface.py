import numpy as np
import pandas as pd
import pytest

import tonguearray as ta
from tonguearray.cine import surface
from tonguearray.cine.surface_ends import tongue_only
from tonguearray.curves import resample

TIP, DORSUM, ROOT = [0, -44, -4], [0, 2, 13.5], [0, 27, -26]


@pytest.fixture(scope="module")
def group():
    return ta.phantom.speakers(2, frames=6, shape=(80, 80, 1))


@pytest.fixture(scope="module")
def cine(group):
    return ta.phantom.movies(group).load()


@pytest.fixture(scope="module")
def with_neck(cine):
    """Masks that go on below the tongue, to the foot of the image."""
    return cine.assign(mask=cine.mask | ((cine.z < 30) & (cine.y > 34) & (cine.y < 46)))


def truth(group, tissue):
    """(subject, frame, point, 2): forward and up."""
    places = [[s.from_tissue(tissue, s.phase(f)) for f in range(s.frames)] for s in group]
    return np.array(places)[..., 1:] * [-1, 1]


def marks_of(speaker, frame=0):
    table = pd.DataFrame(speaker.from_tissue([TIP, ROOT], speaker.phase(frame)), columns=list("xyz"))
    return table.assign(subject=speaker.name, frame=frame, point=["Tip", "root"])


def miss(contour, point):
    return np.linalg.norm(contour - point, axis=-1).min(axis=-1)


def test_contours_run_from_the_tip_over_the_dorsum_in_even_steps(group, cine):
    sparse = cine.copy(deep=True)
    sparse.has_mask[1, 3] = False
    contours = ta.cine.surface_contours(sparse, points=80)
    contour = contours.contour.values
    assert np.argwhere(np.isnan(contour).any(axis=(2, 3))).tolist() == [[1, 3]]
    assert np.nanmax(miss(contour[:, :, :1], truth(group, [TIP]))) < 4
    assert np.nanmax(miss(contour, truth(group, [DORSUM]))) < 1.5
    steps = np.linalg.norm(np.diff(contour[0], axis=1), axis=-1)
    np.testing.assert_allclose(steps / steps.mean(axis=1, keepdims=True), 1, atol=0.1)
    np.testing.assert_array_equal(contours.time, cine.time)


def test_a_volume_gives_the_contour_of_its_midsagittal_plane():
    volume, flat = (
        ta.cine.surface_contours(ta.phantom.cohort(1, frames=2, shape=shape)).contour.values[0]
        for shape in ((48, 48, 32), (48, 48, 1))
    )
    assert np.linalg.norm(volume - flat, axis=-1).mean() < 2.5


def test_marks_on_one_frame_of_one_subject_are_carried_to_all(group, with_neck):
    contour = ta.cine.surface_contours(with_neck, marks=marks_of(group[0], 2)).contour.values
    errors = np.linalg.norm(contour[:, :, [0, -1]] - truth(group, [TIP, ROOT]), axis=-1)
    assert errors.mean() < 2
    assert errors.max() < 4


def test_marks_outlast_a_lost_image_but_are_not_carried_to_a_blank_movie(group, with_neck):
    cine, marks = with_neck.copy(deep=True), marks_of(group[0], 2)
    cine.image[0, 4] = np.nan
    ends = ta.cine.surface_contours(cine.isel(subject=[0]), marks=marks).contour.values[:, :, [0, -1]]
    assert np.linalg.norm(ends - truth(group[:1], [TIP, ROOT]), axis=-1).max() < 4
    cine.image[1] = 0
    with pytest.raises(ta.InputError, match="image of subject S01 is constant"):
        ta.cine.surface_contours(cine, marks=marks)


def test_a_contour_stops_short_of_the_epiglottis(cine):
    z, y = np.indices((80, 80))
    tongue = np.hypot(z - 40, y - 35) < 14
    epiglottis = (z > 29) & ((y > 52) & (y < 56) & (z < 42) | (y > 35) & (y < 56) & (z < 33))
    one = cine.isel(subject=[0], frame=[0]).copy(deep=True)
    one.mask[:] = (tongue | epiglottis)[..., None]
    contour = ta.cine.surface_contours(one).contour.values[0, 0]
    assert (np.diff(contour[12:, 1]) < 0.1).all()
    assert contour[-1, 1] == pytest.approx((32.5 - 39.5) * 2.16, abs=1)


def test_the_root_is_steady_though_masks_take_in_the_epiglottis_now_and_then(monkeypatch):
    z, y = np.indices((80, 80))
    tongue = np.hypot(z - 40, y - 35) < 14
    epiglottis = (z > 25) & ((y > 52) & (y < 56) & (z < 42) | (y > 35) & (y < 56) & (z < 35))
    bridged = (z > 25) & (z < 42) & (y > 35) & (y < 56)
    masks = np.uint8([tongue | (bridged if frame in (3, 7, 8) else epiglottis) for frame in range(12)])
    cine = ta.phantom.cohort(1, frames=12, shape=(80, 80, 1)).isel(frame=[0] * 12).load()
    cine = cine.assign_coords(frame=np.arange(12), time=(cine.time.dims, [np.arange(12) / 25]))
    cine["mask"] = cine.mask.dims, masks[None, ..., None]

    def longest_step(cine):
        roots = ta.cine.surface_contours(cine).contour.values[0, :, -1]
        return np.linalg.norm(np.diff(roots, axis=0), axis=1).max()

    assert longest_step(cine) < 5
    monkeypatch.setattr(
        surface, "steadied", lambda surfaces, roots, times, points: resample(surfaces, points)
    )
    assert longest_step(cine) > 10


def test_an_outline_that_starts_on_the_lip_is_cut_to_the_tongue():
    corners = np.array([[50, 0], [48, -25], [44, -25], [44, 0], [10, 12], [-20, -5], [-25, -30.0]])
    kept = tongue_only(resample(corners[None], 200, smooth=False)[0])
    np.testing.assert_allclose(kept[[0, -1]], corners[[3, -1]], atol=1.5)


def test_the_command_makes_a_store_that_a_model_can_be_fitted_to(tmp_path, cli):
    group = ta.phantom.speakers(2, frames=13, shape=(48, 48, 1))
    ta.write_store(ta.phantom.movies(group), tmp_path / "cine.zarr")
    marks_of(group[0]).to_csv(tmp_path / "marks.csv", sep=";", decimal=",", index=False)
    arguments = tmp_path / "cine.zarr", "--marks", tmp_path / "marks.csv", "-o", tmp_path / "contours.zarr"
    status, printed = cli("surface", *arguments)
    assert status == 0
    assert "contours of 24 points in 26 frames" in printed
    assert cli("contours", "fit", tmp_path / "contours.zarr", "-o", tmp_path / "model.zarr")[0] == 0
    assert cli("surface", *arguments)[0] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda marks: None, "more than the tongue"),
        (lambda marks: marks.assign(y=-marks.y), "from RAS"),
        (lambda marks: marks[:1], 'one "root"'),
        (lambda marks: marks.assign(frame=99), "frame 99"),
        (lambda marks: marks.assign(subject="nobody"), "none of the subjects"),
        (lambda marks: marks.drop(columns="z"), "column 'z'"),
    ],
)
def test_missing_or_wrong_marks_are_refused(group, with_neck, change, cause):
    with pytest.raises(ta.InputError, match=cause):
        ta.cine.surface_contours(with_neck, marks=change(marks_of(group[0])))


def test_a_label_picks_the_tongue_out(cine, with_neck):
    both = cine.assign(mask=with_neck.mask + cine.mask)
    assert ta.cine.surface_contours(both, label=2).contour.equals(ta.cine.surface_contours(cine).contour)
    with pytest.raises(ta.InputError, match="label 3"):
        ta.cine.surface_contours(both, label=3)
