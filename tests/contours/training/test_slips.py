import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tonguearray.contours.training import fitting, slips

L = [1, 8, 18]


def spoilt(contour, kind):
    values = contour.values.copy()
    if kind == "decimal point":
        values[3, 8, 0] *= 1000
    elif kind == "0 at the root":
        values[::5, -4:] = 0
    else:
        values[np.random.default_rng(0).random(values.shape[:2]) < 0.02] = kind
    return contour.copy(data=values)


@pytest.mark.parametrize("kind", ["decimal point", 0.0, -999.0, "0 at the root"])
def test_slips_spoil_neither_a_fit_nor_an_adaptation(speakers, reference, miss, monkeypatch, kind):
    def errors(change):
        own = ta.contours.fit(change(speakers.contour[0, :200]), landmarks=L, method="linear")
        adapted = ta.contours.adapt(reference, change(speakers.contour[1, :300:20]))
        return np.array([miss(own, speakers.truth[0, 300:310]), miss(adapted, speakers.truth[1, 300:310])])

    clean = errors(lambda contour: contour)
    assert (errors(lambda contour: spoilt(contour, kind)) < 1.1 * clean).all()
    monkeypatch.setattr(slips, "without_slips", lambda contour: contour)
    own = ta.contours.fit(spoilt(speakers.contour[0, :200], kind), landmarks=L, method="linear")
    assert own.attrs["held_out_error"] > 2 * clean[0]


def test_slips_are_counted_and_clean_contours_lose_nothing(speakers, reference):
    model = ta.contours.fit(spoilt(speakers.contour[0, :50], "decimal point"), method="linear")
    assert (reference.attrs["outliers"], model.attrs["outliers"]) == (0, 1)
    assert [model[f"outlier_{dim}"].item() for dim in ("subject", "frame", "point")] == ["s01", 3, 8]


def test_slips_beyond_the_sample_are_named_too(speakers, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE", 50)
    monkeypatch.setattr(fitting, "_BATCH", 64)
    contour = speakers.contour[0, 100:300].copy()
    contour[101, 5], contour[128:192] = 0, np.nan  # one block is empty
    model = ta.contours.fit(contour, landmarks=L, method="linear")
    assert (model["outlier_frame"].item(), model["outlier_point"].item()) == (201, 5)


def test_a_huge_slip_among_three_contours_is_the_only_point_lost(speakers):
    few = speakers.contour.values[0, :300:100].copy()
    few[1, 8, 0] *= 1e6
    assert np.argwhere(np.isnan(slips.without_slips(few)[..., 0])).tolist() == [[1, 8]]


def test_unusual_contours_are_kept(speakers, reference):
    few = speakers.contour[1, :300:30].copy()
    usual = few.mean("frame")
    few[:3] = 4 * (few[:3] - usual) + usual + np.array([15, -20])
    model = ta.contours.adapt(reference, few)
    assert (model.attrs["frames_used"], model.attrs["outliers"]) == (10, 0)


def test_a_mistyped_name_makes_no_second_speaker(speakers):
    own = speakers.contour[[0], :100]
    both = xr.concat([own, own.where(own.frame == 7).assign_coords(subject=["s1"])], "subject")
    clean, model = (ta.contours.fit(contour, method="linear") for contour in (own, both))
    assert model.attrs["subjects_left_out"] == ["s1"]
    np.testing.assert_allclose(model.variance, clean.variance, rtol=0.05, atol=1e-9)
