"""The benchmark's measures on public data, held to their targets."""

import numpy as np
import pytest

import tonguearray as ta
from benchmarks import contours as measured
from benchmarks import contours_ema, contours_tracings

pytestmark = [pytest.mark.realdata, pytest.mark.usefixtures("realdata")]


def test_submillimetre_error_on_the_papers_speaker():
    errors = [row["rbf"] for row in measured.fitting(["rbf"])]
    assert np.less(errors, [0.37, 0.39, 0.24]).all()


def test_real_gaps():
    assert all(row["well-seen points"] < 2 for row in measured.real_gaps(["it01", "pl04"]))
    with pytest.raises(ta.InputError, match="mostly absent"):
        ta.contours.fit(measured.fans("it01"), landmarks=measured.LANDMARKS)


def test_adaptation_error_bars_and_filling():
    speakers = ["it01", "pl04"]
    mean = measured.adaptation(speakers, draws=2, methods=["regularised"])[-1]
    assert mean["regularised, 10"] < 0.5
    assert mean["regularised, 30"] < 0.25
    for row in measured.error_bars(speakers[1:]):
        assert all(82 < value < 99.5 for name, value in row.items() if name.endswith("%"))
        assert all(value > 0.2 for name, value in row.items() if name.endswith(": r"))
    (row,) = measured.filling(speakers[1:])
    assert row["interior"] < 0.8
    assert max(row["tip, mm"], row["root, mm"]) < 3


def test_prepare_keeps_what_was_traced_and_time_helps_to_fill_it():
    (row,) = contours_tracings.kept(["pl03"])
    assert row["usual span, %"] < 75 and row["default, %"] > 90
    row = contours_tracings.in_time(["it01"], tracked=False)[0]
    assert row["1 frame"] < 0.67 * row["1, without time"]


def test_the_filter_for_slips_keeps_real_contours():
    rows = contours_tracings.clean_contours(["it09"], draws=8, tracked=False)
    assert all(row["worst"] < 1.1 and row["points left out"] < 3 for row in rows)


def test_the_hidden_microbeam_pellet_is_found():
    (row,) = contours_ema.hidden_sensor({"built-in": [ta.contours.reference_model()]})
    assert row["worst T4, mm"] < 3.5 and row["least T4 in band, %"] > 80


def test_microbeam_pellets_give_a_tongue_under_the_palate(realdata):
    ema = ta.io.read_ema(realdata / "formats/xrmb/jw11.mat", palate=realdata / "formats/xrmb/jw11_pal.dat")
    ema = ema.isel(frame=slice(0, 2000))
    model = ta.contours.adapt(measured.reference(), ema, sensors=["T1", "T2", "T3", "T4"])
    contour = ta.contours.predict(model, ema).contour[0]
    assert 80 < np.median(np.linalg.norm(contour.diff("point"), axis=-1).sum(axis=1)) < 120
    x, y = contour.drop_sel(point=model.landmarks.values).values.T
    assert (y <= np.interp(x, *ema.palate.values[0, ::-1].T, np.inf, np.inf) + 1e-9).all()
