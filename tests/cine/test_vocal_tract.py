"""From one traced frame to the vocal tract's measures, and the loop of checking and mending."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks.articulation import stop_gaps
from benchmarks.measures import GAPS
from tests.cine.test_segmentation import dice, traced_at
from tonguearray.cine import segmentation

ORAL = ["lip_aperture", "tip_degree", "body_degree"]


@pytest.fixture(scope="module")
def study():
    return ta.phantom.airway_study(2, frames=16, pixels=56).drop_vars("tissue")


@pytest.fixture(scope="module")
def open_frame(study):
    return int(np.min([study[f"true_{gap}"][0] for gap in GAPS], axis=0).argmax())


@pytest.fixture(scope="module")
def borrowing(study, open_frame, tmp_path_factory):
    return ta.cine.segment(traced_at(study, (0, open_frame)), tmp_path_factory.mktemp("tract") / "a.zarr")


def errors(measures, cine, gaps=GAPS):
    return np.abs([measures[gap].values - cine[f"true_{gap}"].values for gap in gaps])


def test_gaps_follow_the_images_despite_a_tight_tracing_and_a_saturated_start(study, open_frame, tmp_path):
    cine = traced_at(study.isel(subject=[0]), (0, open_frame)).copy(deep=True)
    cine["image"] = (cine.image * (1 + 1.5 * np.exp(-cine.frame / 2))).clip(max=1.6)
    mask = cine.mask.values[0, open_frame, ..., 0]
    mask[(mask == 1) & ndimage.binary_dilation(mask == 0)] = 0
    result = ta.cine.segment(cine, tmp_path / "a.zarr")
    assert errors(ta.measures.measure(result), cine, ORAL).max() < 1.8  # half a pixel
    assert errors(ta.measures.measure(result.drop_vars("tissue")), cine, ORAL).max() > 2.5


def test_a_speakers_recordings_share_the_tracing_and_the_zones_wherever_the_head_lies(
    study, open_frame, tmp_path
):
    def turned(values, order):
        turned = ndimage.rotate(values, 8, (2, 3), reshape=False, order=order, mode="nearest")
        return ndimage.shift(turned, (0, 0, -2, 3, 0), order=0, mode="nearest")

    first = study.isel(subject=[0])
    second = first.assign_coords(subject=["again"]).assign(
        {name: (first.image.dims, turned(first[name].values, n)) for n, name in enumerate(["mask", "image"])}
    )
    cine = xr.concat([first, second], "subject").assign_coords(speaker=("subject", ["ann", "ann"]))
    result = ta.cine.segment(traced_at(cine, (0, open_frame)), tmp_path / "a.zarr")
    assert not result.borrowed.any()
    assert dice(result.mask[1], cine.mask[1]).min() > 0.9
    found = ta.measures.measure(result.assign_attrs(template="mine"))
    assert (found.speaker.values.tolist(), found.template) == (["ann", "ann"], "mine")
    np.testing.assert_array_equal(*found.zone_start.values)
    before, after = ((roof @ [1, 1j])[5:50] for roof in found.roof.values)
    middle, shift = np.array([-1 + 1j, -3 - 2j]) * [27.5, 1] * 200 / 56
    assert np.abs((before - middle) * np.exp(1j * np.radians(8)) + middle + shift - after).mean() < 1.5
    assert errors(found, cine, ORAL).mean(axis=2).max() < 1
    assert errors(found, cine).mean(axis=2).max() < 1.8  # the dim rear wall is placed to half a pixel


def test_a_borrowed_tracing_gives_no_velum_or_root_and_says_whom_to_trace(study, borrowing):
    found = ta.measures.measure(borrowing)
    assert found.borrowed.values.tolist() == [False, True]
    for name in ("velum_opening", "root_degree", "root_place"):
        assert found[name].count("frame").values.tolist() == [16, 0]
    assert errors(found, study, ORAL).mean(axis=2).max() < 1
    assert found.confidence[1].max() <= 0.5
    assert ta.cine.advice(found)[0].startswith("Trace a frame of S01.")


def test_an_added_tracing_redoes_only_its_speaker(study, borrowing, tmp_path, cli, monkeypatch):
    ta.io.write_volume(ta.volume(study.sel(subject="S01", frame=3), "mask"), tmp_path / "new.nii.gz")
    studied, seen = segmentation._studied, []
    monkeypatch.setattr(
        segmentation, "_studied", lambda movie, *a: seen.append(movie.name) or studied(movie, *a)
    )
    source, added = borrowing.encoding["source"], ("--add", "S01", 3, tmp_path / "new.nii.gz")
    status, printed = cli("segment", source, *added, "-o", tmp_path / "b.zarr")
    assert (status, seen, "Trace a frame of" in printed) == (0, ["S01"], False), printed
    result = ta.open_store(tmp_path / "b.zarr")
    xr.testing.assert_equal(result.isel(subject=0), borrowing.isel(subject=0))
    assert np.flatnonzero(result.traced[1]).tolist() == [3]
    np.testing.assert_array_equal(result.mask[1, 3], study.mask[1, 3])
    assert errors(ta.measures.measure(result), study).mean(axis=2).max() < 1
    with pytest.raises(ta.InputError, match="no frame 99"):
        ta.cine.segment(borrowing, tmp_path / "c.zarr", add={("S01", 99): tmp_path / "new.nii.gz"})


def test_a_frame_that_is_unlike_the_tracing_is_the_one_to_trace_next(study, open_frame, tmp_path):
    cine, odd = traced_at(study.isel(subject=[0]), (0, open_frame)).copy(deep=True), (open_frame + 2) % 16
    cine.image[0, odd, 30:40, 15:35] = 0
    result = ta.cine.segment(cine, tmp_path / "a.zarr").load()
    assert (result.confidence[0].argmin("frame"), result.confidence[0, open_frame]) == (odd, 1)
    assert f"S00 {odd} (confidence" in ta.cine.advice(result, frames=True)[1]


def test_labels_that_are_swapped_between_frames_are_refused(study, tmp_path):
    cine = traced_at(study.isel(subject=[0]), (0, 1), (0, 9)).copy(deep=True)
    cine.mask[0, 9] = np.uint8([0, 2, 1, 3])[cine.mask.values[0, 9]]
    for step in (lambda: ta.cine.segment(cine, tmp_path / "a.zarr"), lambda: ta.measures.measure(cine)):
        with pytest.raises(ta.InputError, match=r"in subject S00, frame 9, is the region .* frame 1\."):
            step()


def test_a_tongue_that_faces_right_is_refused():
    cine = ta.phantom.cohort(1, frames=2, shape=(64, 64, 1)).load()
    mirrored = cine.assign(
        {name: (cine.image.dims, cine[name].values[:, :, :, ::-1]) for name in ("image", "mask")}
    )
    with pytest.raises(ta.InputError, match="head of subject S00 looks backwards"):
        ta.measures.measure(mirrored)


def test_the_surface_of_three_regions_needs_no_marks(study):
    contours, found = ta.cine.surface_contours(study, points=80).contour.values, ta.measures.measure(study)
    lips = found.roof.values[:, None, 2]
    assert (np.linalg.norm(contours[:, :, 0] - lips, axis=-1) > 8).all()
    assert (np.linalg.norm(contours[:, :, 0] - lips, axis=-1) < 30).all()
    assert (contours[:, :, -1, 0] < lips[..., 0] - 70).all()


def test_brightness_is_the_mean_in_discs_or_labels(study, tmp_path, cli):
    _, y, z = study.affine.values[0, :3] @ [0, 20, 36, 1]
    discs = pd.DataFrame({"region": ["one", "off"], "x": 5.0, "y": [y, -500], "z": z, "radius": 1.5})
    plain = study.drop_vars(["mask", "has_mask"])
    with pytest.raises(ta.InputError, match="region off covers no voxel"):
        ta.measures.measure(plain, regions=discs)
    discs[:1].to_csv(tmp_path / "discs.csv", sep=";", decimal=",", index=False)
    ta.write_store(plain, tmp_path / "cine.zarr")
    status, printed = cli(
        "measure", tmp_path / "cine.zarr", "--discs", tmp_path / "discs.csv", "-o", tmp_path / "a"
    )
    assert (status, "one brightness" in printed) == (0, True), printed
    np.testing.assert_allclose(ta.open_store(tmp_path / "a").brightness, study.image[:, :, 36, 20], atol=1e-5)
    found = ta.measures.measure(study, regions={"tongue": 2}).sel(region="tongue")
    mean = study.image.where(study.mask[:, 0].drop_vars("time") == 2).mean(["z", "y", "x"])
    np.testing.assert_allclose(found.brightness, mean, rtol=1e-4)
    np.testing.assert_allclose(found.relative_brightness, mean / study.image.mean(["z", "y", "x"]), rtol=1e-4)


@pytest.mark.realdata
def test_a_real_stop_closes_and_its_vowels_stay_open(realdata, tmp_path):
    folder = realdata / "mri/with-audio"
    cine = ta.io.read_cine(folder / "sub001_2drt_01_vcv1_r1_video.mp4", mm_per_pixel=2.4).isel(
        frame=slice(0, 240, 2)
    )
    name, tracing = cine.subject.item(), folder / "sub001_frame170_regions.nii.gz"
    found = ta.measures.measure(ta.cine.segment(cine, tmp_path / "a.zarr", add={(name, 170): tracing}))
    lips = found.lip_aperture[0].swap_dims(frame="time")
    assert lips.sel(time=slice(0, 1)).max() < 1.2  # at rest, in the scan's bright first second
    assert lips.sel(time=slice(2.3, 2.5)).min() < 1.2
    assert lips.sel(time=[2.1, 2.7], method="nearest").min() > 15
    assert (lips < 26).all()  # the lowered lip is never missed for the tongue behind it
    assert found.velum_opening.notnull().all()


@pytest.mark.realdata
def test_real_stops_are_narrower_than_the_typical_gap_of_their_voiced_vowels(realdata, tmp_path):
    folder = realdata / "mri/with-audio"
    cine = ta.io.read_cine(folder / "sub001_2drt_01_vcv1_r1_video.mp4", mm_per_pixel=2.4)
    cine = cine.isel(frame=slice(0, 1680, 2))
    add = {(cine.subject.item(), 170): folder / "sub001_frame170_regions.nii.gz"}
    found = ta.measures.measure(ta.cine.segment(cine, tmp_path / "a.zarr", add=add))
    gaps = stop_gaps(cine, found, pd.read_csv(folder / "sub001_stops.csv")[:9])
    assert (gaps.stop < 1.2).all()
    assert (gaps.vowel - gaps.stop > 1).all(), gaps
    assert (gaps.vowel[["apa", "ata", "aka"]] > 4).all()
