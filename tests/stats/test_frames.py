"""The rules for frames of reference: what is aligned with what, and what never is."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import tonguearray as ta

RAYS = np.linspace(0.5, 2.6, 30)


def radius(angle):
    return 55 + 6 * np.sin(3 * angle) + 2 * np.cos(7 * angle)


def points(values):
    return np.stack([values.real, values.imag], axis=-1)


def sessions(speakers=1, *, degrees=3, lift=0.0, bump=0.0, palates=True):
    """Fan splines of two sessions a speaker. In the second the probe is turned, and the palate cut short."""
    random, turn, roof = np.random.default_rng(0), np.radians(degrees), np.linspace(0.7, 2.1, 40)
    contours, traces = [], []
    for second in [0, 1] * speakers:
        seen = RAYS - turn * second
        lengths = radius(seen) + second * (lift + bump * np.exp(-(((seen - 1.5) / 0.2) ** 2)))
        contours.append(points((lengths + random.normal(0, 0.3, (24, 30))) * np.exp(1j * RAYS)))
        traces.append(points((15 + radius(roof + 1)) * np.exp(1j * (roof + turn * second))))
        traces[-1][: 6 * second] = np.nan
    names = [f"{n // 2}{'ab'[n % 2]}" for n in range(2 * speakers)]
    columns = {"speaker": [name[0] for name in names], "when": [name[1] for name in names]}
    coords = {"subject": names, "space": ["x", "y"], "point": range(30), "frame": range(24)}
    data = xr.Dataset(
        {"contour": (("subject", "frame", "point", "space"), np.array(contours))},
        coords | {name: ("subject", each) for name, each in columns.items()},
        {"kind": "contours"},
    )
    return data.assign(palate=(("subject", "palate_point", "space"), np.array(traces))) if palates else data


def size(found):
    return np.hypot(*found["difference"].values.T)


@pytest.mark.parametrize("palates", [True, False])
@pytest.mark.parametrize(("speakers", "degrees"), [(1, 3), (1, 15), (6, 3)])
def test_a_turned_probe_is_no_finding(speakers, degrees, palates):
    data = sessions(speakers, degrees=degrees, palates=palates)
    found = ta.stats.contrast(data, by="when")
    assert found["overall_p"] > 0.05 and np.nanmax(size(found)) < 0.3
    assert ("by their palates" if palates else "in shape only") in found.summary
    assert ta.stats.contrast(data, by="when", align=False)["overall_p"] < 0.01


def test_recordings_of_different_days_are_different_sessions():
    two = sessions(palates=False)["contour"]
    stamps = [f"{day:02}/11/2016 15:{minute:02}:00" for day in (1, 8) for minute in range(24)]
    columns = {"speaker": ["ann"] * 48, "when": [*"a" * 24, *"b" * 24], "recording": stamps}
    coords = {name: ("token", each) for name, each in columns.items()} | {"space": ["x", "y"]}
    data = xr.DataArray(two.values.reshape(48, 30, 2), coords, ("token", "point", "space"), "contour")
    assert ta.stats.contrast(data, by="when")["overall_p"] > 0.05
    unknown = ta.stats.contrast(data.drop_vars("recording"), by="when")
    assert unknown["overall_p"] < 0.01 and "taken to share one placement" in unknown.summary


def test_stretches_of_one_movie_are_one_session():
    data = sessions(palates=False).assign_coords(cut_from=("subject", ["ann", "ann"]))
    found = ta.stats.contrast(data, by="when")
    assert found["overall_p"] < 0.01 and "in shape only" not in found.summary


def test_sessions_of_one_word_each_are_compared_as_words():
    values, word = np.random.default_rng(0).normal(size=12), np.arange(12) % 6
    columns = {"speaker": ["ann"] * 12, "session": range(12), "word": word, "c": word % 2}
    data = xr.DataArray(values, {name: ("token", list(each)) for name, each in columns.items()}, "token")
    found, means = ta.stats.contrast(data, by="c"), values.reshape(2, 6).mean(axis=0)
    assert found["t"] == pytest.approx(stats.ttest_ind(means[1::2], means[::2], equal_var=False).statistic)
    assert "6 words" in found.summary and "only one session" not in found.summary


def test_groups_whose_probes_lay_otherwise_do_not_differ():
    data = sessions(6, palates=False).drop_vars("speaker")
    assert np.nanmax(size(ta.stats.contrast(data, by="when"))) < 0.3
    assert np.nanmax(size(ta.stats.contrast(data, by="when", align=False))) > 1


def test_palates_keep_a_change_of_place_and_shape_alone_keeps_a_bump():
    raised = ta.stats.contrast(sessions(lift=3), by="when")
    assert raised["overall_p"] < 0.01 and np.nanmedian(size(raised)) == pytest.approx(3, abs=0.25)
    bumped = ta.stats.contrast(sessions(bump=4, palates=False), by="when")
    assert bumped["overall_p"] < 0.01 and 3 < np.nanmax(size(bumped)) < 4.2


def test_a_whole_tongue_that_moves_within_a_session_is_not_aligned_away():
    data = sessions(4, degrees=0, palates=False)
    data["contour"][1::2, ..., 1] += 12
    data = data.assign_coords(session=("subject", ["one"] * 8))
    np.testing.assert_allclose(ta.stats.contrast(data, by="when")["difference"], [[0, 12]] * 30, atol=0.2)


@pytest.mark.parametrize(("degrees", "turned"), [(25, False), (35, True)])
def test_speakers_are_turned_only_if_their_probes_lie_far_askew(degrees, turned):
    data = sessions(2, degrees=0, palates=False).assign_coords(session=("subject", ["one"] * 4))
    turns = np.exp(1j * np.radians([degrees, degrees, -degrees, -degrees]))[:, None, None]
    data["contour"].values = points(data["contour"].values @ [1, 1j] * turns)
    assert ("turned to match" in ta.stats.contrast(data, by="when").summary) == turned


@pytest.mark.parametrize("lower", [9, 10, 30])
def test_ema_is_aligned_only_if_asked(lower):
    values = np.random.default_rng(0).normal(size=(12, 3, 2)) + np.array([[40, 0], [20, 8], [0, 5]])
    values[6:, :, 1] -= lower
    coords = {"group": ("speaker", [*"aaaaaabbbbbb"]), "point": ["TT", "TB", "TD"], "space": ["x", "y"]}
    data = xr.DataArray(values, coords, ("speaker", "point", "space"), "position")
    found = ta.stats.contrast(data, by="group")
    assert found["overall_p"] < 0.001 and found["difference"][:, 1].mean() == pytest.approx(-lower, abs=0.7)
    assert ta.stats.contrast(data, by="group", align=True)["overall_p"] > 0.05


@pytest.mark.parametrize(("lines", "spread"), [(3, False), (4, True)])
def test_points_are_spread_anew_only_if_the_fans_differ_by_over_a_tenth(lines, spread):
    data = sessions(2, degrees=0, palates=False).assign_coords(session=("subject", ["one"] * 4))
    data["contour"][2:, :, :lines] = np.nan
    assert ("The fans differ" in ta.stats.contrast(data, by="when").summary) == spread


def test_measures_that_move_with_the_probe_need_palates():
    measures = ta.measures.measure(sessions(palates=False))
    found = ta.stats.contrast(measures, by="when")
    assert "highest_x" not in found["measure"] and "mci" in found["measure"] and "Only shape" in found.summary
    with pytest.raises(ta.InputError, match="root_advancement depends on where the probe lay"):
        ta.stats.contrast(measures, by="when", variable="root_advancement")
    assert "highest_x" in ta.stats.contrast(measures, by="when", align=False)["measure"]


def test_measures_are_compared_where_the_palates_meet(tmp_path):
    asked = {"by": "when", "variable": ["highest_x", "highest_y", "root_advancement"]}
    stores = (ta.write_store(ta.measures.measure(sessions(lift=mm)), tmp_path / f"{mm}") for mm in (0, 3))
    same, raised = (ta.stats.contrast(each, **asked) for each in stores)
    assert same["overall_p"] > 0.05 and abs(same["difference"]).max() < 1 and "palates" in same.summary
    assert raised["difference"].sel(measure="highest_y") == pytest.approx(3, abs=0.6)
