import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import tonguearray as ta
from tests.stats import samples

VOICING = {"by": "voicing", "levels": ["voiceless", "voiced"], "within": "vowel"}


@pytest.fixture(scope="module")
def stops():
    return ta.annotations.tokens(ta.phantom.voicing_study(), match="[td]")


def test_the_planted_advance_of_the_root_is_found_and_told(stops):
    found = ta.stats.contrast(stops, **VOICING)
    root = found.sel(point=15, space="x")
    assert root["low"] < 2 < root["high"] and (found["p_value"].sel(point=slice(8)) > 0.05).all()
    assert ((found["low"] > 0) | (found["high"] < 0)).equals(found["p_value"] <= 0.05)
    assert all(said in found.attrs["summary"] for said in ("mm forward", "point 15", "8 of 8 speakers"))
    assert f"is {np.hypot(*found['difference'].sel(point=15)):.3g} mm forward (forward" in found.summary
    table = ta.stats.tables(found)["speaker-differences"].query("point == 15 and space == 'x'")
    assert table["speaker_difference"].mean() == pytest.approx(float(root["difference"]))


@pytest.mark.parametrize("speakers", [1, 2])
def test_a_speakers_own_band_is_that_of_students_t(stops, speakers):
    found = ta.stats.contrast(stops.isel(subject=slice(speakers)), by="voicing")
    own = stops["contour"].values[0, stops["voicing"].values[0] == "voiced"]
    expected = stats.t.ppf(0.975, len(own) - 1) * np.hypot(*stats.sem(own).T)
    np.testing.assert_allclose(found["speaker_radius"][0, 0], expected)


def test_a_token_counts_once_however_many_frames_it_has():
    study = ta.phantom.voicing_study(1)
    longer = study.isel(frame=[*range(16)] * 5 + [*range(16, 192)]).assign_coords(frame=range(256))
    plain, repeated = (ta.stats.contrast(each, by="voicing") for each in (study, longer))
    xr.testing.assert_allclose(plain, repeated)
    assert "(12 tokens)" in repeated.summary


def test_rows_of_one_trial_are_one_token():
    rows = np.arange(80)
    data = samples.tokens(rows // 10 % 2 + rows / 99, speaker="A" * 80, c=rows // 10 % 2, trial=rows // 10)
    assert "(8 tokens)" in ta.stats.contrast(data.rename(token="row"), by="c").summary


def test_a_selection_by_where_is_that_by_xarray(stops):
    ours = ta.stats.contrast(stops, by="voicing", where={"vowel": ["a", "i"]})
    theirs = ta.stats.contrast(stops.where(stops["vowel"] != "u"), by="voicing")
    xr.testing.assert_allclose(ours, theirs)
    assert all("(64 tokens)" in each.attrs["summary"] for each in (ours, theirs))


def test_measures_are_compared_together_and_keep_their_units():
    measures = ta.measures.measure(ta.phantom.voicing_study(repeats=1))
    found = ta.stats.contrast(ta.annotations.tokens(measures, match="[td]"), **VOICING)
    root = found.sel(measure="root_advancement")
    assert (
        float(root["difference"]) == pytest.approx(2, abs=0.6)
        and root["units"] == "mm"
        and root["p_value"] < 0.05
    )


def test_the_placement_of_the_probe_cancels(stops):
    turn = np.exp(1j * np.radians([70, -70, 0, 0, 70, -70, 0, 0]))[:, None, None]
    placed = (stops["contour"].values @ [1, 1j]) * turn + 30 * np.arange(8)[:, None, None]
    moved = stops.assign(contour=stops["contour"].copy(data=np.stack([placed.real, placed.imag], axis=-1)))
    found, expected = (ta.stats.contrast(each, **VOICING)["difference"] for each in (moved, stops))
    assert abs(found - expected).max() < 0.15
    assert abs(ta.stats.contrast(moved, **VOICING, align=False)["difference"] - expected).max() > 0.3


def test_fans_that_meet_the_tongue_elsewhere_are_pooled_along_the_tongue():
    radius = 60 + np.random.default_rng(0).normal(0, 0.3, (8, 20, 30))
    for subject, first in enumerate([0, 4, 8, 10] * 2):
        radius[subject, 1::2, first + 19] -= 2
        radius[subject, :, np.r_[:first, first + 20 : 30]] = np.nan
    angle = np.linspace(0.5, 2.6, 30)
    contour = radius[..., None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    coords = {"subject": [*"abcdefgh"], "c": ("token", [*"ab" * 10]), "space": ["x", "y"]}
    data = xr.DataArray(contour, coords, ("subject", "token", "point", "space"), "contour")
    root = ta.stats.contrast(data, by="c").isel(point=-1)
    assert np.hypot(*root["difference"]) == pytest.approx(2, abs=0.15) and (root["speakers"] == 8).all()


def test_predicted_points_are_left_out_unless_asked_for(stops):
    filled = (stops["token"] >= 6) & (stops["point"] > 10) & stops["contour"].notnull()
    guessed = stops.assign(contour=stops["contour"].where(~filled, 0), filled=filled.any("space"))
    root = [
        ta.stats.contrast(guessed, **VOICING, predicted=use)["difference"][15, 0] for use in (False, True)
    ]
    assert root[0] == pytest.approx(2, abs=0.3) and root[1] == pytest.approx(root[0] / 2)


def test_an_atlas_says_where_and_when_within_the_moving_tissue():
    found = ta.stats.contrast(samples.atlas(), by="group")
    assert found["overall_p"] < 0.01 and found["peak_frame"] == 2 and "mm down" in found.attrs["summary"]
    np.testing.assert_allclose(found["peak_position"], samples.PLANTED)
    row = ta.stats.tables(found)["differences"].sort_values("difference").iloc[0]
    np.testing.assert_allclose(row[["lps_x", "lps_y", "lps_z"]].astype(float), samples.PLANTED)
    assert row["low"] < -3 < row["high"]


def test_a_negligible_but_steady_difference_does_not_hide_one_in_an_image():
    values = np.random.default_rng(0).normal(size=(10, 2, 40, 40, 1))
    values[:, 1, 5, 5] += 4
    steady = 1e-3 * np.random.default_rng(1).choice([-1, 1], (10, 20, 40, 1))
    values[:, 0, 20:], values[:, 1, 20:] = 0, steady
    data = xr.DataArray(values, {"speaker": range(10), "c": ["a", "b"]}, ("speaker", "c", "z", "y", "x"))
    found = ta.stats.contrast(data, by="c")
    assert np.argwhere(found["p_value"].values <= 0.05).tolist() == [[5, 5, 0]]


def test_the_band_of_an_image_is_as_wide_as_its_known_noise_needs():
    values = np.random.default_rng(0).normal(size=(10, 2, 6, 6, 1))
    values[:, 0], values[:, 1] = 0, values[:, 1] + 30
    data = xr.DataArray(values, {"speaker": range(10), "c": ["a", "b"]}, ("speaker", "c", "z", "y", "x"))
    found = ta.stats.contrast(data, by="c")
    needed = stats.norm.isf((1 - 0.95 ** (1 / 36)) / 2) * values[:, 1].std() / np.sqrt(10)
    assert needed < (found["high"] - found["difference"]).mean() < 1.2 * needed


def test_residuals_are_scaled_up_to_the_size_of_errors():
    errors = np.outer([1, -1], [0.4, 0.9, 1.1, 1.7, 2.0]).ravel()
    values = np.multiply.outer(np.outer(30 + errors, [0, 1]), np.ones((2, 2, 1)))
    data = xr.DataArray(values, {"speaker": range(10), "c": ["a", "b"]}, ("speaker", "c", "z", "y", "x"))
    found = ta.stats.contrast(data, by="c", permutations=50_000)
    signs = 1 - 2 * (np.arange(2**10)[:, None] >> np.arange(10) & 1)
    flipped, variance = signs * errors * np.sqrt(10 / 9), stats.sem(errors) ** 2
    t = np.abs(flipped.mean(axis=1)) / np.sqrt(stats.sem(flipped, axis=1) ** 2 + variance)
    np.testing.assert_allclose(found["high"] - 30, np.quantile(t, 0.95) * np.sqrt(2 * variance), rtol=0.015)


def test_anatomy_is_tested_in_tissue_only():
    atlas = samples.atlas()
    atlas["reference_image"] = (atlas["moving"] * 0.8 + 0.02).astype(np.float32)
    atlas["reference_displacement"] = atlas["displacement"].isel(frame=[1, 2]).sum("frame")
    found = ta.stats.contrast(atlas, by="group", variable="reference_displacement")
    np.testing.assert_allclose(found["peak_position"], samples.PLANTED)
    assert found["p_value"][1, 7, 0, 0].isnull() and found["difference"][1, 7, 0, 0] > 8


def test_images_of_different_heads_need_a_template_and_keep_no_face():
    cine = ta.phantom.cohort(4, frames=4, shape=(24, 24, 1))
    cine = cine.assign_coords(c=(("subject", "frame"), np.tile([*"aabb"], (4, 1))))
    for data in (cine, cine["image"]):
        with pytest.raises(ta.InputError, match="different heads"):
            ta.stats.contrast(data, by="c")
    placed = cine.assign(affine=cine["affine"] * 0 + cine["affine"][0].variable).assign_attrs(template="one")
    assert not {"speaker_mean", "speaker_difference"} & set(ta.stats.contrast(placed, by="c"))
    assert "speaker_mean" in ta.stats.contrast(placed, by="c", speaker_images=True)


def test_an_atlas_compares_range_and_timing_without_those_who_failed_to_align():
    atlas = samples.atlas()
    atlas["weight"][0], atlas["source_time"][0], atlas["displacement"][0, 0] = 0, 99, 99
    reach, timing = (ta.stats.contrast(atlas, by="group", variable=name) for name in ("range", "timing"))
    np.testing.assert_allclose(reach["peak_position"], samples.PLANTED)
    assert reach["overall_p"] < 0.01 and reach["difference"][3, 5] == pytest.approx(0.9, abs=0.2)
    assert timing["peak_frame"] == 3 and timing["difference"][3] == pytest.approx(0.2, abs=0.02)
    assert "could not use them: s0" in timing.attrs["summary"]


def test_blocks_and_workers_do_not_change_the_result(tmp_path, monkeypatch):
    atlas = samples.atlas()
    whole = ta.stats.contrast(atlas, by="group", permutations=100, seed=3)
    monkeypatch.setattr("tonguearray.stats.averages.BLOCK_VALUES", 12 * 192)
    monkeypatch.setattr("tonguearray.stats.engine._KEPT_VALUES", 0)
    results = []
    for workers in (1, 3):
        with dask.config.set(num_workers=workers):
            results.append(ta.stats.contrast(atlas.chunk(subject=5), by="group", permutations=100, seed=3))
    assert results[0]["speaker_difference"].chunks
    xr.testing.assert_identical(*results)
    xr.testing.assert_allclose(results[0], whole.drop_vars("speaker_mean"), atol=1e-5)
