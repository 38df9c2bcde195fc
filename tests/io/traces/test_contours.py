"""Each contour format, written from known contours, gives them back tip first, in mm, with y up."""

import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose

import tonguearray as ta
from tests.trace_files import ORIGIN, aaa_rows, fan, numbers, save
from tonguearray.io import read_contours

RADIUS, ANGLE, WHOLE = fan()
GAPPY = WHOLE.copy()
GAPPY[1, :5] = GAPPY[2, 20:23] = GAPPY[3, -4:] = np.nan
PIXELS = (WHOLE[:, ::-4] + [100, -100]) * [2, -2]  # 11 points of 0.5 mm, root first, y down
FROM_PIXELS = (WHOLE[:, ::-4] + [100, -100])[:, ::-1]


def check(dataset, truth):
    assert_allclose(dataset["contour"].values[0], truth, atol=1e-9)


def test_aaa_without_header(tmp_path):
    rows, truth = aaa_rows(GAPPY), GAPPY.copy()
    rows[0][6:], truth[0] = [""] * 84, np.nan
    dataset = read_contours(save(tmp_path / "a.tsv", rows))
    check(dataset, truth)
    frame = dataset.sel(subject="it01", frame=4)
    assert [frame[name].item() for name in ("time", "recording", "prompt", "label")] == rows[4][1:5]


@pytest.mark.parametrize("order", [[3, 2, 1, 0, 4, 5], [5, 4, 0, 3, 1, 2], [2, 0, 4, 3, 5, 1]])
def test_aaa_columns_in_any_order(tmp_path, order):
    rows = aaa_rows(GAPPY)
    shuffled = [[row[place] for place in order] + row[6:] for row in rows]
    usual, other = (read_contours(save(tmp_path / "a.tsv", each)) for each in (rows, shuffled))
    xr.testing.assert_equal(usual.rename(column_6=f"column_{order.index(5) + 1}"), other)


def test_aaa_columns_as_the_user_names_them(tmp_path):
    columns = ["-", "time", "speaker", "label", "prompt", "Velocity"]
    dataset = read_contours(save(tmp_path / "a.tsv", aaa_rows(GAPPY)), columns=columns)
    assert dataset.sizes["subject"] == 2
    assert dataset["prompt"].values[0].tolist() == list("aʃə")
    assert dataset["velocity"].values.tolist() == [-3.5, -3.5]


def test_aaa_with_only_numbers_before_the_spline(tmp_path):
    rows = [[7, i / 10, *numbers(frame)] for i, frame in enumerate(WHOLE)]
    check(dataset := read_contours(save(tmp_path / "a.tsv", rows)), WHOLE)
    assert dataset["time"].sel(subject="7", frame=2) == 0.2


def test_aaa_polar_without_header(tmp_path):
    radius = np.where(np.isnan(GAPPY[..., 0]), np.nan, RADIUS)
    rows = [["a", 0.5, *numbers(r), *numbers(a), *[50] * 42] for r, a in zip(radius, ANGLE, strict=True)]
    check(dataset := read_contours(save(tmp_path / "a.tsv", rows)), GAPPY - ORIGIN)
    assert (dataset["confidence"] == 0.5).all()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\t", ";").replace(".", ",").encode(),
        lambda text: ("Session 3\n\n" + text.replace("\n", "\r\n\r\n")).encode("utf-16"),
        lambda text: text.replace("\n", "\t\n").encode("utf-8-sig"),
        lambda text: text.replace("*", "").replace("\t", ",").encode(),
    ],
)
def test_aaa_saved_in_other_ways(tmp_path, resave):
    clean = read_contours(path := save(tmp_path / "a.tsv", aaa_rows(GAPPY)))
    path.write_bytes(resave(path.read_text("utf-8")))
    xr.testing.assert_identical(read_contours(path), clean)


@pytest.mark.parametrize("facing", [1, -1])
def test_aaa_with_named_columns(tmp_path, facing):
    splines = {"DLC_Hyoid": WHOLE[:, :2], "DLC_Tongue": WHOLE[:, ::-1], "Palate": WHOLE[:, :5] + [0, 9]}
    header = [f"{axis}{i} {name}" for name, s in splines.items() for i in range(s.shape[1]) for axis in "XY"]
    values = np.concatenate(list(splines.values()), axis=1) * [facing, 1]
    rows = [["S1", 0.1, 2.5, *numbers(frame)] for frame in values]
    leading = ["Client family name", "Time of sample in annot", "Time of sample in recording"]
    dataset = read_contours(path := save(tmp_path / "a.tsv", [leading + header, *rows]))
    check(dataset, WHOLE)
    assert_allclose(dataset["palate"].sel(subject="S1"), splines["Palate"][0])
    assert (dataset["time"] == 2.5).all()
    assert read_contours(path, spline="dlc_hyoid").sizes["point"] == 2


@pytest.mark.parametrize("polar", [True, False])
def test_aaa_with_a_group_header(tmp_path, polar):
    confidence = np.full((6, 42), 80)
    confidence[0, :2] = [0, 255]
    groups = ["Number of points", "R mm values", "Angle values"] if polar else ["X,Y values"]
    header = [
        "Client Surname, given names",
        *(f'{g} of spline "Tongue"' for g in [*groups, "Confidence values"]),
    ]
    values = np.c_[[42] * 6, RADIUS, ANGLE] if polar else (WHOLE - ORIGIN).reshape(6, -1)
    rows = [["P1, ", *numbers(v), *c] for v, c in zip(values, confidence, strict=True)]
    dataset, truth = read_contours(save(tmp_path / "a.csv", [header, *rows])), WHOLE - ORIGIN
    truth[0, 0] = np.nan
    check(dataset, truth)
    assert dataset["confidence"].sel(subject="P1")[0, :3].values.tolist() == [0, 1, 0.8]


@pytest.mark.parametrize("individuals", [False, True])
def test_deeplabcut(tmp_path, individuals):
    parts = np.repeat(["vallecula", *(f"tongue{i}" for i in range(9)), "tongueTip2", "hyoid"], 3)
    header = [["scorer", *["net"] * 36], ["bodyparts", *parts], ["coords", *["x", "y", "likelihood"] * 12]]
    header[1:1] = [["individuals", *["a"] * 36]] * individuals
    values = np.pad(PIXELS, ((0, 0), (0, 1), (0, 1)), constant_values=0.9)
    values[0] = np.nan
    path = save(tmp_path / "a.csv", header + [[10 + i, *numbers(v, "")] for i, v in enumerate(values)], ",")
    dataset = read_contours(path, mm_per_pixel=0.5, frame_rate=50)
    check(dataset, np.r_[np.full((1, 11, 2), np.nan), FROM_PIXELS[1:]])
    assert_allclose(dataset["time"][0], np.arange(10, 16) / 50)
    assert (dataset["confidence"][0, 1:] == 0.9).all()
    with pytest.raises(ta.InputError, match="--mm-per-pixel"):
        read_contours(path)


def test_edgetrak_with_a_curve_drawn_the_other_way(tmp_path):
    pixels = PIXELS.copy()
    pixels[2] = pixels[2, ::-1]
    path = save(tmp_path / "a.con", [[*numbers(point), ""] for point in pixels.swapaxes(0, 1)])
    check(read_contours(path, mm_per_pixel=0.5), FROM_PIXELS)
    check(read_contours(path, mm_per_pixel=0.5, forward="-x"), FROM_PIXELS[:, ::-1] * [-1, 1])


@pytest.mark.parametrize("with_mm", [False, True])
def test_getcontours(tmp_path, with_mm):
    rows = [["FRAME", "TIME", "NOTE", "POINT", "X", "Y", "mmX", "mmY"]]
    for f, p in np.ndindex(6, 11):
        rows.append([f + 1, f / 30, "ka" * (f == 2), p + 1, *PIXELS[f, p], *FROM_PIXELS[f, -1 - p]])
    path = save(tmp_path / "a.tsv", [row[: 8 if with_mm else 6] for row in rows])
    check(dataset := read_contours(path, mm_per_pixel=None if with_mm else 0.5), FROM_PIXELS)
    assert dataset["label"].values[0].tolist() == ["", "", "ka", "", "", ""]
    assert_allclose(dataset["time"][0], np.arange(6) / 30)


def test_long_table_with_absent_rows_in_any_order(tmp_path):
    rows = [
        [f, p + 1, "front" if p < 20 else "back", *GAPPY[f, p] / 10]
        for f, p in np.argwhere(GAPPY[..., 0] > -99)
    ]
    rows = [[*rows[i], i] for i in np.random.default_rng(0).permutation(len(rows))]
    header = ["Frame", "fan_line", "region", "X (cm)", "Y (cm)", "row"]
    check(read_contours(save(tmp_path / "a.csv", [header, *rows], ",")), GAPPY)


@pytest.mark.parametrize("angle", [ANGLE, 90 - np.degrees(ANGLE)])
def test_long_polar_table_with_a_palate_and_no_point_column(tmp_path, angle):
    seen = np.argwhere(GAPPY[..., 0] > -99)
    rows = [["A", "ab"[f % 2], f // 2, angle[f, p], RADIUS[f, p]] for f, p in seen]
    rows += [["A", "Palate 1", 0, angle[0, p], 80] for p in range(10, 20)]
    dataset = read_contours(save(tmp_path / "a.txt", [["Speaker", "Task", "Token", "T", "R"], *rows]))
    check(dataset, GAPPY - ORIGIN)
    assert dataset["task"].values[0].tolist() == list("ababab")
    assert_allclose(np.linalg.norm(dataset["palate"][0], axis=1), [80] * 10)


def test_long_table_whose_curves_agree_in_every_column(tmp_path):
    rows = [["point", "t", "x", "y"], *([p, 0.5, *WHOLE[f, p]] for f, p in np.ndindex(6, 42))]
    check(read_contours(save(tmp_path / "a.csv", rows, ",")), WHOLE)
    with pytest.raises(ta.InputError, match=r"line 44: the points leap back.*--columns frame="):
        read_contours(save(tmp_path / "a.csv", [row[1:] for row in rows], ","))
    gap = np.r_[WHOLE[0, :5], WHOLE[0, 35:]]
    check(read_contours(save(tmp_path / "a.csv", [["x", "y"], *gap], ",")), gap[None])


def test_long_table_with_names_of_its_own(tmp_path):
    rows = [[p + 1, *GAPPY[f, p], f"take{f}"] for f, p in np.argwhere(GAPPY[..., 0] > -99)]
    check(read_contours(save(tmp_path / "a.csv", [["n", "x_coord", "y_coord", "item"], *rows], ",")), GAPPY)


@pytest.mark.parametrize("order", [1, -1])
def test_cartesian_long_table_finds_its_fan_lines(tmp_path, order):
    rows = [[f, *GAPPY[f, p].round(3)] for f, p in np.argwhere(GAPPY[..., 0] > -99)[::order]]
    check(read_contours(save(tmp_path / "a.csv", [["frame", "x", "y"], *rows], ",")), GAPPY.round(3))


def test_long_table_in_pixels_is_not_taken_for_mm(tmp_path):
    rows = [
        ["", "x", "y", "uniqueframe"],
        *([11 * f + p, *2 * PIXELS[f, p], f] for f, p in np.ndindex(6, 11)),
    ]
    check(read_contours(path := save(tmp_path / "a.csv", rows, ","), mm_per_pixel=0.25), FROM_PIXELS)
    with pytest.raises(ta.InputError, match=r"too long for a tongue.*--mm-per-pixel"):
        read_contours(path)


@pytest.mark.parametrize("up", [1, -1])
@pytest.mark.parametrize("name", ["a.mat", "a.npy", "a.npz", "a.txt"])
def test_matrices_with_y_up_or_down(tmp_path, name, up):
    matrix = (GAPPY[:, ::-1][:, :24] * [1, up]).reshape(6, -1)
    scipy.io.savemat(tmp_path / "a.mat", {"Y": matrix, "rate": 100.0})
    np.save(tmp_path / "a.npy", matrix.reshape(6, -1, 2))
    np.savez(tmp_path / "a.npz", contours=matrix)
    np.savetxt(tmp_path / "a.txt", matrix, header="x1 y1 and so on")
    check(read_contours(tmp_path / name), GAPPY[:, -24:])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", "not MATLAB's", "damaged"),
        ("a.npy", "not NumPy's", "damaged"),
        ("a.csv", "tipx,tipy,rootx,rooty\n1,2,3,4\n", "no known contour format"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "x,y,frame\nNA,NA,1\n", "no measured point"),
        ("a.csv", "x,y,point\n1,2,1\n3,4,900000000\n", "over 5,000 points"),
        ("a.csv", "speaker,x1,y1,x2,y2\nA,1,2,3,4\n,1,2,3,4\n", "line 3: the speaker is missing"),
        ("a.tsv", "X0 A\tY0 A\tX0 B\tY0 B\n1\t2\t3\t4\n", "a, b. Name one of them with --spline"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ta.InputError, match=f"{name}.*{message}"):
        read_contours(tmp_path / name)


def test_a_cut_or_shifted_export_is_refused(tmp_path):
    rows = aaa_rows(GAPPY)
    with pytest.raises(ta.InputError, match="stops in the middle of line 6"):
        read_contours(save(tmp_path / "a.tsv", [*rows[:-1], rows[-1][:40]]))
    with pytest.raises(ta.InputError, match="only one of x and y"):
        read_contours(save(tmp_path / "a.tsv", [[*row, 1.5] for row in rows]))


def test_aaa_without_header_loses_no_column(tmp_path):
    dataset = read_contours(save(tmp_path / "a.tsv", aaa_rows(GAPPY)), columns="speaker,-")
    assert (dataset["column_4"].item(), dataset["column_6"].item()) == ("Dico pata", -3.5)
    assert "column_2" not in dataset.coords
    assert "column_3, column_4" in str(dataset.attrs["assumed"])
    for lines in (50, 100):
        check(read_contours(save(tmp_path / "a.tsv", aaa_rows(fan(6, lines)[2]))), fan(6, lines)[2])
    path = save(tmp_path / "a.tsv", aaa_rows(np.concatenate([GAPPY, WHOLE + 9], axis=1)))
    with pytest.raises(ta.InputError, match=r"splines: 1, 2.*--spline"):
        read_contours(path)
    check(read_contours(path, spline="1"), GAPPY)


PARTS = ["vallecula", *(f"tongue{p}{n}" for p in ("Root", "Body", "Dorsum", "Blade", "Tip") for n in (1, 2))]


def deeplabcut(path, tracks):
    names = np.repeat(list(tracks), 3)
    header = [
        ["scorer", *["net"] * len(names)],
        ["bodyparts", *names],
        ["coords", *["x", "y", "likelihood"] * len(tracks)],
    ]
    values = np.stack([np.c_[xy, np.where(xy[:, 0] < 0, -1, 0.9)] for xy in tracks.values()], axis=1)
    return save(path, header + [[i, *numbers(frame)] for i, frame in enumerate(values)], ",")


def test_deeplabcuts_points_are_matched_by_name(tmp_path):
    tracks = dict(zip(PARTS, PIXELS.swapaxes(0, 1), strict=True))
    others = {
        "hyoid": PIXELS[:, 0] + [0, 40],
        "leftLip": PIXELS[:, -1] + 30,
        "topmidinner": PIXELS[:, -1] + 35,
    }
    deeplabcut(tmp_path / "a.csv", tracks | others)
    deeplabcut(tmp_path / "b.csv", dict(sorted(tracks.items())))
    deeplabcut(tmp_path / "c.csv", {name: tracks[name] for name in PARTS[:3] + PARTS[4:]})
    lips = deeplabcut(tmp_path / "lips.csv", others)
    dataset = ta.write_store(read_contours(tmp_path, mm_per_pixel=0.5), tmp_path / "s.zarr")
    lacking = np.where(np.arange(11)[:, None] == 7, np.nan, FROM_PIXELS)
    assert_allclose(dataset["contour"], [FROM_PIXELS, FROM_PIXELS, lacking])
    assert dataset["point_name"].values.tolist() == PARTS[::-1]
    assert_allclose(dataset["marker_position"].sel(subject="a", marker="hyoid"), FROM_PIXELS[:, -1] - [0, 20])
    check(read_contours(tmp_path / "b.csv", mm_per_pixel=0.5), FROM_PIXELS)
    with pytest.raises(ta.InputError, match="has no tongue contour"):
        read_contours(lips, mm_per_pixel=0.5)


def test_deeplabcuts_minus_one_is_no_detection(tmp_path):
    pixels, truth = PIXELS.copy(), FROM_PIXELS.copy()
    pixels[2], pixels[3, 0], truth[2], truth[3, -1] = -1, -1, np.nan, np.nan
    path = deeplabcut(tmp_path / "a.csv", dict(zip(PARTS, pixels.swapaxes(0, 1), strict=True)))
    check(dataset := read_contours(path, mm_per_pixel=0.5), truth)
    assert dataset["confidence"].min() == 0.9


def test_a_matrix_with_two_columns_for_each_contour(tmp_path):
    save(tmp_path / "a.csv", map(numbers, PIXELS.swapaxes(0, 1)), ",")
    save(tmp_path / "b.csv", PIXELS[0], ",")
    check(read_contours(tmp_path, subject="s", mm_per_pixel=0.5), np.r_[FROM_PIXELS, FROM_PIXELS[:1]])


def test_a_body_part_can_be_renamed(tmp_path):
    path = deeplabcut(tmp_path / "a.csv", dict(zip(PARTS, PIXELS.swapaxes(0, 1), strict=True)))
    assert read_contours(path, mm_per_pixel=0.5, columns="root=vallecula")["point_name"][-1] == "root"
