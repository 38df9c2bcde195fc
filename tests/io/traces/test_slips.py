"""A slip in a table becomes a counted gap or a message, and never a measurement."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import aaa_rows, fan, save
from tonguearray.io import contours_from_arrays, ema_from_arrays, read_contours

TRUTH = fan(12)[2].round(3)


def long(path, values, speakers=("s01",) * 12, point=True):
    rows = [[speakers[f], f, *values[f, p], p] for f, p in np.ndindex(values.shape[:2])]
    return save(path, [row[: 4 + point] for row in [["speaker", "frame", "x", "y", "point"], *rows]], ",")


WRITERS = {
    "long": long,
    "long without points": lambda path, values: long(path, values, point=False),
    "AAA": lambda path, values: save(path, aaa_rows(values)),
}


@pytest.mark.parametrize("form", WRITERS)
def test_impossible_points_are_missing_and_counted(tmp_path, form):
    values = TRUTH.copy()
    values[0, 3, 0] *= 1000
    values[1, 0, 0] *= 10
    values[2, 20] = values[3, -3:] = 0
    values[4, 5, 1] = values[5, :30] = -999
    dataset = read_contours(WRITERS[form](tmp_path / "a.csv", values))
    assert_allclose(dataset["contour"][0], np.where((values != TRUTH).any(2, keepdims=True), np.nan, TRUTH))
    assert "37 impossible points are missing, such as (" in dataset.attrs["assumed"][-1]


def test_odd_but_possible_points_stay():
    from_tip, moved = TRUTH - TRUTH[:, :1], TRUTH.copy()
    moved[:2] += [150, 0]
    for values in (from_tip, moved, (TRUTH - TRUTH[3, 7]).round()):
        assert_allclose(contours_from_arrays(values)["contour"][0], values)


def test_impossible_sensor_positions():
    tracks = np.sin(np.arange(40) / 5)[:, None, None] * [1, 2] + [[0, 0], [-20, 9], [-90, 0]]
    tracks = np.concatenate([tracks, np.zeros((40, 1, 2))], axis=1)  # the origin was put on a reference
    spoilt = tracks.copy()
    spoilt[5:9, 1], spoilt[20, 2, 0], spoilt[:30, 2, 1] = 0, -90421, -999
    truth = np.where((spoilt != tracks).any(2, keepdims=True), np.nan, tracks)
    assert_allclose(ema_from_arrays(spoilt)["position"][0], truth)
    with pytest.raises(ta.InputError, match=r"mm apart.*--units"):
        ema_from_arrays(tracks / 20)


def test_a_table_in_cm_is_not_taken_for_mm(tmp_path):
    with pytest.raises(ta.InputError, match=r"too short for a tongue.*--units cm"):
        read_contours(path := long(tmp_path / "a.csv", TRUTH / 10))
    assert_allclose(read_contours(path, units="cm")["contour"][0], TRUTH)
    assert_allclose(read_contours(path, units="mm")["contour"][0], TRUTH / 10)


@pytest.mark.parametrize(("slip", "frames"), [("s1", [4]), ("S01", [11]), ("s_01", [3, 4, 5]), ("s0l", [4])])
def test_a_slip_in_a_speakers_name_is_refused_by_line(tmp_path, slip, frames):
    rows = aaa_rows(TRUTH, "s01")
    for frame in frames:
        rows[frame][0] = slip
    paths = long(tmp_path / "a.csv", TRUTH, [row[0] for row in rows]), save(tmp_path / "a.tsv", rows)
    for path, line in zip(paths, (2 + 42 * frames[0], 1 + frames[0]), strict=True):
        with pytest.raises(ta.InputError, match=f"line {line}: the speaker '{slip}' .* of 's01'"):
            read_contours(path)


def test_speakers_whose_names_are_alike_are_never_merged(tmp_path):
    dataset = read_contours(long(tmp_path / "a.csv", TRUTH, ["s01"] * 10 + ["s1"] * 2))
    assert dataset["subject"].values.tolist() == ["s01", "s1"]
    assert "'s1' and 's01' are two speakers" in dataset.attrs["assumed"]
