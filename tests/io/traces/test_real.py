"""Public files, against readings by NumPy and SciPy alone."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import tonguearray as ta

pytestmark = pytest.mark.realdata


def table(path, **options):
    return np.genfromtxt(path, encoding="utf-8", comments=None, **options)


def test_contours(realdata):
    def read(name, **options):
        return ta.io.read_contours(realdata / name, **options)["contour"].values[0]

    def pairs(values):
        return values.reshape(len(values), -1, 2)

    name = "contours/qin/tongue.mat"
    assert_allclose(read(name), pairs(scipy.io.loadmat(realdata / name)["Y"]) * [1, -1])
    name = "contours/coretta/it01-tongue-cart.tsv"
    assert_allclose(read(name), pairs(table(realdata / name, delimiter="\t")[:, -84:]))
    name = "formats/aaa/it01-dlc.tsv"
    assert_allclose(read(name), pairs(table(realdata / name, delimiter="\t")[1:, 6:28])[:, ::-1])
    name = "formats/deeplabcut/CollectedData_AW.csv"
    assert_allclose(
        read(name, mm_per_pixel=1), pairs(table(realdata / name, delimiter=",")[3:, 1:23])[:, ::-1] * [1, -1]
    )
    name = "formats/edgetrak/foo.con"
    assert_allclose(read(name, mm_per_pixel=1), pairs(table(realdata / name))[::-1].swapaxes(0, 1) * [1, -1])


def test_polar_table_loses_no_point(realdata):
    dataset = ta.io.read_contours(realdata / "formats/long/all-polar-data.txt")
    assert (dataset["recording"] != "").sum() == 552  # 556 curves, of which 4 are palates
    assert dataset["contour"].count() == 2 * 14641


@pytest.mark.parametrize("speaker", ["it01", "it02", "it04", "it09", "pl02", "pl03", "pl04", "pl07"])
def test_only_files_in_one_frame_are_pooled(realdata, speaker):
    paths = sorted((realdata / "contours/coretta").glob(f"{speaker}*"))
    if speaker in ("it02", "it09"):
        with pytest.raises(ta.InputError, match="different coordinate frames"):
            ta.io.read_contours(paths)
    else:
        assert ta.io.read_contours(paths).sizes["subject"] == 1


@pytest.mark.parametrize(
    ("name", "back_to_front", "low_high"),
    [
        ("carstens/0023.pos", "Ch5 Ch6 Ch7 Ch8", "Ch4 Ch3"),
        ("carstens/0025.pos", "Ch3 Ch4 Ch5 Ch12", "Ch7 Ch9"),
        ("carstens/sf2_0005.txt", "Ch3 Ch2 Ch1 Ch6", "Ch4 Ch14"),
        ("mview", "TR TB TT UL", "LL UL"),
        ("mocha", "TD TB TT UL", "LL UL"),
        ("xrmb", "T3 T2 T1 UL", "LL UL"),
    ],
)
def test_sensors_lie_where_a_mouth_has_them(realdata, name, back_to_front, low_high):
    places = ta.io.read_ema(realdata / "formats" / name)["position"][0]
    steps = places.sel(point=back_to_front.split(), space="x").mean("frame").diff("point")
    assert ((steps > 5) & (steps < 40)).all()
    assert places.sel(point=low_high.split(), space="y").mean("frame").diff("point") > 15
