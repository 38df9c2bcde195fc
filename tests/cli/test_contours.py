import numpy as np
import pytest
import xarray as xr

import tonguearray as ta


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = ta.phantom.contour_cohort(2, frames=100, share=0.2, keep=[1, 8, 18])
    ta.write_store(made, "c.zarr")
    return made


FIT = ("contours", "fit", "c.zarr", "--subject", "s01", "--landmarks", "1,8,18")


def test_fit_adapt_predict_and_fill(cli, cohort):
    status, text = cli(*FIT, "-o", "m.zarr")
    assert status == 0
    assert "Used 100 of 100 frames" in text
    assert cli("contours", "adapt", "m.zarr", "c.zarr", "--subject", "s02", "-o", "a.zarr")[0] == 0
    for command, bound in (("predict", 0.4), ("fill", 0.2)):
        assert (
            cli("contours", command, "a.zarr", "c.zarr", "--subject", "s02", "-o", f"{command}.zarr")[0] == 0
        )
        result = ta.open_store(f"{command}.zarr", kind="contours")
        assert np.linalg.norm(result.contour[0] - cohort.truth[1], axis=-1).mean() < bound
        np.testing.assert_array_equal(result.recording[0], cohort.recording[1])
    assert "Best landmarks: " in cli("contours", "place", "c.zarr", "--count", "2", "--among", "1-12")[1]


def test_from_ema_to_contours(cli, cohort):
    ta.write_store(ta.phantom.contour_sensors(cohort).isel(subject=[1]), "e.zarr")
    cli(*FIT, "-o", "m.zarr")
    status, text = cli("contours", "predict", "m.zarr", "e.zarr", "-o", "p.zarr")
    assert status == 1
    assert "e.zarr" in text
    assert "adapt the model" in text
    assert (
        "under the palate"
        in cli("contours", "adapt", "m.zarr", "e.zarr", "--sensors", "TT,TB,TD", "-o", "a.zarr")[1]
    )
    assert cli("contours", "predict", "a.zarr", "e.zarr", "-o", "p.zarr")[0] == 0
    assert ta.open_store("p.zarr").contour.notnull().all()
    status, text = cli("contours", "from-ema", "e.zarr", "-o", "one.zarr")
    assert status == 0 and "s02: sensors TT,TB,TD" in text and "Coretta" in text
    assert ta.open_store("one.zarr").contour.notnull().all()


def test_worker_processes_give_the_same_model(cli, cohort):
    assert cli(*FIT, "-o", "threads.zarr")[0] == cli(*FIT, "-o", "workers.zarr", "--cluster", "1")[0] == 0
    xr.testing.assert_identical(ta.open_store("threads.zarr"), ta.open_store("workers.zarr"))


def test_evaluate_saves_its_result_and_figures(cli, cohort, tmp_path):
    arguments = "contours", "evaluate", "c.zarr", "--subject", "s01", "--contours", "6", "--repeats", "1"
    status, text = cli(*arguments, "-o", "e.zarr")
    assert status == 0
    assert "retraining after spline imputation" in text
    assert ta.open_store("e.zarr").error.sel(approach="baseline").notnull().all()
    assert sorted(path.name for path in (tmp_path / "e-figures").iterdir()) == [
        f"figure{n}.png" for n in "345"
    ]
    assert "figure3.png already exists" in cli(*arguments, "-o", "f.zarr", "--figures", "e-figures")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "c.zarr", "--landmarks", "tip"), "not a whole number"),
        (("fit", "c.zarr", "--landmarks", "1,8,18-10"), "18-10 runs backwards"),
        (("fit", "c.zarr", "--method", "cubic"), "'rbf', 'linear', 'paper'"),
        (("fit", "c.zarr", "--landmarks", "1,99"), "c.zarr: landmarks must be"),
        (("fit", "c.zarr", "--subject", "nobody"), "It has s01, s02"),
        (("predict", "c.zarr", "c.zarr"), "contour-model"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(cli, cohort, tmp_path, arguments, message):
    status, text = cli("contours", *arguments, "-o", "out.zarr")
    assert status
    assert message in text
    assert [path.name for path in tmp_path.iterdir()] == ["c.zarr"]
