from contextlib import nullcontext

import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import make_interp_spline

import tonguearray as ta
from tonguearray import curves
from tonguearray.contours.adaptation import anchoring


@pytest.fixture(scope="module")
def ema(speakers):
    return ta.phantom.contour_sensors(speakers)


@pytest.mark.parametrize("subject", [1, 2, 3])
def test_sensors_alone_give_the_tongues_outline_at_its_true_size(speakers, reference, ema, subject):
    own = ema.isel(subject=subject)
    model = ta.contours.adapt(reference, own)
    contour = ta.contours.predict(model, own).contour
    np.testing.assert_array_equal(contour.sel(point=model.landmarks), own.position)
    curve = make_interp_spline(np.arange(24), contour[::20], k=1, axis=1)(np.linspace(0, 23, 300))
    gap = np.linalg.norm(speakers.truth.values[subject, ::20, :, None] - curve[:, None], axis=-1).min(axis=2)
    assert gap[:, :13].mean() < 0.8
    assert gap.mean() < 3
    chords = curves.nearest(own.position.values[::20], speakers.truth.values[subject, ::20, 2:13])[1]
    assert gap[:, 2:13].mean() < 0.7 * np.linalg.norm(chords, axis=-1).mean()  # joining the sensors by lines


def flat_fronted(start, end=110, frames=40):
    """Contours from ``start`` to ``end`` mm behind the tip of a tongue that runs flat and then bends down."""
    random, along = np.random.default_rng(0), np.arange(-20.0, 130)
    angle = np.pi + np.radians(100) * ((along - 34) / 40).clip(0, 1) + random.normal(0, 0.05, (frames, 1))
    path = np.exp(1j * angle).cumsum(axis=1)[:, np.linspace(start + 20, end + 20, 24).round().astype(int)]
    values = np.stack([path.real, path.imag], axis=-1) + random.normal(0, 2, (frames, 1, 2))
    return xr.DataArray(values, dims=("frame", "point", "space"))


@pytest.mark.parametrize("start", [-15, 15])
def test_a_reference_need_not_start_at_the_tip(start, monkeypatch):
    tongue = flat_fronted(0, 92)  # a point every 4 mm
    ema = tongue[:, [2, 6, 9]].assign_coords(point=["T1", "T2", "T3"])
    model = ta.contours.fit(flat_fronted(start), method="linear")

    def miss():
        contour = ta.contours.predict(ta.contours.adapt(model, ema, tip_offset=8), ema).contour.values
        return np.linalg.norm(curves.nearest(contour, tongue.values[:, 10:17])[1], axis=-1).mean()

    anchored = miss()
    monkeypatch.setattr(anchoring, "_FLAT", -1)  # takes the first point for the tip
    assert anchored < min(2, 0.6 * miss())


@pytest.mark.parametrize(
    ("stretch", "reason"),
    [((0, 30), "shows 30 mm"), ((-20, 34), "nearly straight"), ((40, 100), "flat front")],
)
def test_a_reference_of_too_little_tongue_is_refused_with_the_reason(ema, stretch, reason):
    with pytest.raises(ta.InputError, match=reason):
        ta.contours.adapt(ta.contours.fit(flat_fronted(*stretch), method="linear"), ema.position[1])


def test_four_sensors_report_the_error_at_a_hidden_one(speakers, reference):
    four = speakers.truth[1][:, [2, 5, 9, 12]].assign_coords(point=["T1", "T2", "T3", "T4"])
    model, without = (ta.contours.adapt(reference, given) for given in (four, four[:, :3]))
    offset = curves.nearest(ta.contours.predict(without, four).contour.values, four.values[:, 3:])[1]
    assert model.sensor_error[3] == pytest.approx(np.linalg.norm(offset, axis=-1).mean())
    assert model.attrs["held_out_error"] == pytest.approx(model.sensor_error.mean())
    assert "sensor_error" not in without


def test_jaw_and_lip_sensors_are_refused_by_name_and_by_movement(reference, ema):
    own = ema.position[1]
    opening = np.random.default_rng(0).normal(size=(400, 1)) * [0.5, 3]
    jaw = own.copy()
    jaw[:, 0] = own[:, 0].mean("frame").values + opening
    with pytest.raises(ta.InputError, match="TT and TB do not move together"):
        ta.contours.adapt(reference, jaw)
    with pytest.raises(ta.InputError, match="LL is on the jaw, a lip"):
        ta.contours.adapt(reference, own.assign_coords(point=["LL", "TT", "TB"]), sensors=["LL", "TT", "TB"])


def test_a_wild_sample_does_not_move_the_model(reference, ema):
    spoilt = ema.position[1].copy()
    spoilt[7, 1, 0] *= 1000
    clean, model = (ta.contours.adapt(reference, given) for given in (ema.position[1], spoilt))
    np.testing.assert_allclose(model.mean_contour, clean.mean_contour, atol=0.1)


def test_the_built_in_reference_gives_every_speaker_contours_with_its_credit(speakers, ema):
    result = ta.contours.from_ema(ema.isel(subject=[1, 2], frame=slice(100)))
    assert "Coretta" in result.attrs["credit"]
    assert result.sensors.values.tolist() == ["TT,TB,TD"] * 2
    for own, truth in zip(result.contour.values, speakers.truth.values[1:3, :100, 2:13], strict=True):
        assert np.linalg.norm(curves.nearest(own, truth)[1], axis=-1).mean() < 0.8


def test_contours_stay_under_the_palate(reference, ema, tmp_path):
    own = ema.isel(subject=1)
    low = own.palate.values - [0, 1.5]
    tops = []
    for model in (ta.contours.adapt(reference, own.position, palate=p) for p in (None, low)):
        stored = ta.write_store(model, tmp_path / "model.zarr", overwrite=True)
        x, y = ta.contours.predict(stored, own).contour.drop_sel(point=model.landmarks.values).values.T
        tops.append((y - np.interp(x, *low[::-1].T, left=np.inf, right=np.inf)).max())
    assert tops[0] > 0.5
    assert tops[1] <= 0


def test_sensors_are_found_by_name_among_others_and_in_3d(reference, ema):
    own = ema.position[1]
    lip = own[:, :1].assign_coords(point=["UL"]) + 20
    more = xr.concat([lip, own[:, ::-1]], "point").reindex(space=["x", "y", "z"], fill_value=3.0)
    model = ta.contours.adapt(reference, more, sensors=["tt", "tb", "td"])
    expected = ta.contours.predict(ta.contours.adapt(reference, own), own)
    xr.testing.assert_allclose(ta.contours.predict(model, more), expected)


def test_the_tip_offset_moves_the_sensors_back(reference, ema):
    near, far = (ta.contours.adapt(reference, ema.position[1], tip_offset=mm) for mm in (5, 20))
    assert (far.landmarks >= near.landmarks + 3).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x / 10, "wrong units"),
        (lambda x: x * 1000, "wrong units"),
        (lambda x: (x - x.mean("frame")) / x.std("frame"), "z-scored"),
        (lambda x: x.assign_coords(point=["TB", "TT", "TD"]).sel(point=["TT", "TB", "TD"]), "swapped"),
        (lambda x: x.copy(data=x.values[:, [0, 2, 1]]), "swapped"),
        (lambda x: x * [-1, 1], "x points backwards"),
    ],
)
def test_faulty_ema_gets_its_cause_and_no_contour(reference, ema, change, message):
    model = ta.contours.adapt(reference, ema.position[1])
    for job, first in ((ta.contours.adapt, reference), (ta.contours.predict, model)):
        with pytest.raises(ta.InputError, match=message):
            job(first, change(ema.position[1]))


def test_a_prediction_records_its_sensors_so_that_a_rerun_with_others_starts_afresh(reference, ema):
    own = ema.position[1, :30]
    model, more = ta.contours.adapt(reference, own), own[:, [0, 1, 2, 2]].assign_coords(point=[*"ABCD"])
    one, other = (ta.contours.predict(model, more, sensors=[*names]).attrs for names in ("ABC", "ABD"))
    assert one["settings"] != other["settings"]


@pytest.mark.parametrize(("sideways", "refused"), [(11.0, False), (13.0, True)])
def test_a_sensor_beside_the_midline_is_refused(reference, ema, sideways, refused):
    own = ema.position[1].reindex(space=[*"xyz"], fill_value=0.0)
    own[:, 2, 2] = sideways
    with pytest.raises(ta.InputError, match="TB and TD lie side by side") if refused else nullcontext():
        assert ta.contours.adapt(reference, own).sizes["space"] == 2


def test_a_palate_in_other_units_or_an_unknown_sensor_is_refused(reference, ema):
    with pytest.raises(ta.InputError, match="palate does not lie above"):
        ta.contours.adapt(reference, ema.position[1], palate=ema.palate[1] * 1000)
    with pytest.raises(ta.InputError, match="among TT, TB, TD"):
        ta.contours.adapt(reference, ema.position[1], sensors=["TT", "T2"])
