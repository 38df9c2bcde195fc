import numpy as np
import pandas as pd
import pytest

import tonguearray as ta
from benchmarks.measures import GAPS
from tonguearray.errors import InputError


@pytest.fixture(scope="module")
def cine():
    return ta.phantom.airway_study(2, frames=14)


@pytest.fixture(scope="module")
def measures(cine):
    return ta.measures.measure(cine)


def worst_error(found, cine):
    return max(np.abs(found[gap].values - cine[f"true_{gap}"].values).max() for gap in GAPS)


def mark_on(measures, point, millimetres):
    own = measures.isel(subject=0)
    forward, up = own["roof"].sel(along=millimetres / own["tract_length"].item(), method="nearest").values
    return pd.DataFrame([{"subject": "S00", "frame": 0, "point": point, "x": 0, "y": -forward, "z": up}])


def test_gaps_are_found_to_a_sixth_of_a_pixel(cine, measures):
    assert worst_error(measures, cine) < 0.5
    narrow = cine["true_tip_degree"] < 5
    assert 25 < measures["tip_place"].where(narrow).min() < measures["tip_place"].where(narrow).max() < 36


def test_whole_pixels_still_give_gaps_to_under_a_pixel(cine):
    assert worst_error(ta.measures.measure(cine.drop_vars("tissue")), cine) < 2.9


def test_a_speck_of_tongue_on_the_palate_is_not_contact(cine):
    specked, frame = (
        cine.drop_vars("tissue").copy(deep=True),
        cine["true_body_degree"][0].argmax("frame").item(),
    )
    mask = specked["mask"].values[0, frame, ..., 0]
    clean = ta.measures.measure(specked)["body_degree"][0, frame].item()
    roof = (mask[:, 38] == 1).argmax()
    mask[roof : roof + 2, 38:40] = 2
    assert ta.measures.measure(specked)["body_degree"][0, frame] == pytest.approx(clean, abs=1)


def test_dark_bone_behind_the_palates_surface_is_no_gap(cine):
    frame = cine["true_tip_degree"][0].argmin("frame").item()
    boned = cine.isel(subject=[0]).copy(deep=True)
    mask, tissue = (boned[name].values[0, frame, :, 20:34, 0] for name in ("mask", "tissue"))
    tissue[(mask == 1).argmax(axis=0) + 1, np.arange(mask.shape[1])] = 0
    assert ta.measures.measure(boned)["tip_degree"][0, frame] < 0.5


def test_traced_masks_that_were_merged_with_segmented_ones_are_measured_by_their_pixels(cine):
    merged = ta.measures.measure(cine.assign(tissue=cine["tissue"] * (cine["subject"] == "S00")))
    alone = ta.measures.measure(cine.drop_vars("tissue"))
    np.testing.assert_array_equal(merged["airway"][1], alone["airway"][1])


def test_any_labels_serve_and_more_than_three_can_be_grouped(cine, measures):
    mask = np.array([0, 7, 9, 2], np.uint8)[cine["mask"].values]
    renumbered = cine.assign(mask=(cine["mask"].dims, mask))
    np.testing.assert_array_equal(ta.measures.measure(renumbered)["airway"], measures["airway"])
    mask[:, :, :, :20][mask[:, :, :, :20] == 9] = 4
    with pytest.raises(InputError, match=r"labels \[2, 4, 7, 9\]"):
        ta.measures.measure(renumbered)
    grouped = ta.measures.measure(renumbered, regions={"lower": [4, 9], "upper": 7, "rear": 2})
    np.testing.assert_array_equal(grouped["airway"], measures["airway"])


def test_untraced_frames_regions_and_subjects_are_nan(cine):
    partly = cine.drop_vars("tissue").copy(deep=True)
    partly["has_mask"][1], partly["has_mask"][0, 0] = False, False
    partly["mask"][0, 1] *= partly["mask"][0, 1] != 3
    found = ta.measures.measure(partly)
    assert found["airway"][1].isnull().all()
    assert found["lip_aperture"][0, :3].notnull().values.tolist() == [False, True, True]
    for name in ("root_degree", "velum_opening"):
        assert found[name][0, :3].notnull().values.tolist() == [False, False, True]


def test_a_mark_on_one_speaker_moves_the_zone_of_all(cine, measures):
    moved = ta.measures.measure(cine, marks=mark_on(measures, "Body", 52))
    middles = (moved["zone_start"] + moved["zone_end"]).sel(zone="body") / 2
    lengths = measures["tract_length"].values
    assert middles.values == pytest.approx(52 * lengths / lengths[0], abs=2)
    with pytest.raises(InputError, match="mm from the airway"):
        ta.measures.measure(cine, marks=mark_on(measures, "tip", 30).assign(y=-70))


def test_a_volume_is_measured_in_its_midsagittal_plane(cine):
    one = cine.isel(subject=[0], frame=slice(4))
    narrower = np.exp(-0.5 * (np.arange(-4, 5) / 2) ** 2)
    masks = one["mask"].values[0] * (narrower > 0.5)
    volume = ta.io.cine_from_arrays(
        one["image"].values[0] * narrower, masks=masks, spacing=200 / 68, frame_rate=25
    )
    found, flat = ta.measures.measure(volume), ta.measures.measure(one.drop_vars("tissue"))
    assert max(np.abs(found[gap].values - flat[gap].values).max() for gap in GAPS) < 1


def test_a_face_that_looks_backwards_is_refused(cine):
    mirrored = cine.drop_vars("tissue").assign(mask=(cine["mask"].dims, cine["mask"].values[:, :, :, ::-1]))
    with pytest.raises(InputError, match="No airway runs between the regions of subject S00"):
        ta.measures.measure(mirrored.isel(subject=[0]))


def test_masks_of_the_tongue_alone_give_its_contours_measures():
    cine = ta.phantom.cohort(1, frames=6, shape=(64, 64, 1)).compute()
    found = ta.measures.measure(cine)
    heights = ta.cine.surface_contours(cine)["contour"].sel(space="y").max("point")
    assert found["highest_y"].values == pytest.approx(heights.values, abs=1)


def test_the_figures_show_the_measures(measures):
    drawn = ta.report.kymograph(measures, subject="S01").axes[0].collections[0].get_array()
    np.testing.assert_array_equal(drawn.filled(np.nan), measures["airway"][1].T)
    assert [axes.get_title() for axes in ta.report.tract_zones(measures).axes] == ["S00", "S01"]
