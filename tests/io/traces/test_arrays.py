import numpy as np
import pytest
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import fan
from tonguearray.io import contours_from_arrays, ema_from_arrays

TRUTH = fan(4, 12)[2]


def test_contours_by_subject_and_recording(tmp_path):
    pixels = TRUTH[:, ::-1] * [2, -2]
    given = {"ann": {"tap": pixels[:3], "cap": pixels[3:]}, "bob": pixels[:2]}
    columns = {"age": {"ann": 31, "bob": 40}, "phone": {"ann": {"tap": list("tap"), "cap": "k"}, "bob": "a"}}
    dataset = contours_from_arrays(
        given, frame_rate={"ann": 10, "bob": 20}, mm_per_pixel=0.5, columns=columns, palate={"bob": pixels[0]}
    )
    dataset = ta.write_store(dataset, tmp_path / "s.zarr")
    assert_allclose(dataset["contour"][0], TRUTH)
    assert_allclose(dataset["time"], [[0, 0.1, 0.2, 0], [0, 0.05, np.nan, np.nan]])
    assert_allclose(dataset["palate"][1], TRUTH[0])
    assert dataset["recording"].values[0].tolist() == ["tap", "tap", "tap", "cap"]
    assert dataset["phone"].values[0].tolist() == list("tapk")
    assert dataset["age"].values.tolist() == [31, 40]


def test_lists_and_the_callers_array():
    given = TRUTH[:, ::-1].copy()
    assert_allclose(contours_from_arrays(given)["contour"], [TRUTH])
    assert_allclose(given, TRUTH[:, ::-1])
    assert contours_from_arrays([TRUTH, TRUTH[:2]])["subject"].values.tolist() == ["S00", "S01"]
    lines = [np.linspace([60, 5], [10, 15], count) for count in (4, 9)]
    assert_allclose(contours_from_arrays(lines, points=3)["contour"][0, :, 1], [[35, 10]] * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: contours_from_arrays(TRUTH.reshape(4, -1)), "reshape"),
        (lambda: contours_from_arrays("a.csv"), "must be numbers"),
        (lambda: contours_from_arrays(TRUTH, columns={"word": ["a"]}), "1 values for S00, who has 4 frames"),
        (lambda: contours_from_arrays({"a": TRUTH}, frame_rate={"b": 1}), "frame_rate has no value for 'a'"),
        (lambda: ema_from_arrays(TRUTH, sensors=["TT"]), "12 sensors, but 1 are named"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ta.InputError, match=message):
        call()


def test_a_frame_rate_that_would_overflow_the_times_is_refused():
    with pytest.raises(ta.InputError, match="--frame-rate cannot be"):
        ta.io.contours_from_arrays(np.zeros((3, 8, 2)), frame_rate=6e-319)
