import numpy as np
import pytest
import xarray as xr
from matplotlib.quiver import Quiver
from scipy import stats

import tonguearray as ta
from tests.report.test_statements import Page
from tests.stats import samples


def drawn(axes, values):
    return any(np.array_equal(line.get_ydata(), values, equal_nan=True) for line in axes.lines)


def test_tongues_and_their_difference_are_drawn_as_they_are():
    stops = ta.annotations.tokens(ta.phantom.voicing_study(6, repeats=1), match="[td]")
    result = ta.stats.contrast(stops, by="voicing", within="vowel")
    second = ta.report.condition_means(result.isel(speaker=[0, 1])).axes[2]
    assert second.get_title() == "s02" and drawn(second, result["palate"][1, :, 1])
    assert drawn(second, result["speaker_mean"][1, 0, :, 1])
    forward = ta.report.difference(result).axes[0]
    significant = result["difference"].where(result["p_value"] <= 0.05)[:, 0]
    assert significant.count() and drawn(forward, significant) and forward.get_title() == "forward"


def test_the_longest_arrow_is_at_the_planted_place_and_points_down():
    (axes,) = ta.report.difference_map(ta.stats.contrast(samples.atlas(), by="group")).axes
    arrows = next(each for each in axes.collections if isinstance(each, Quiver))
    longest = np.hypot(arrows.U, arrows.V).argmax()
    assert arrows.V[longest] < -2 and abs(arrows.U[longest]) < 1
    np.testing.assert_allclose([arrows.X[longest], arrows.Y[longest]], [10.5, 15 - 6.5], atol=1)


@pytest.mark.parametrize("shape", [(), (4, 3)])
def test_any_array_has_its_figures(shape):
    data = samples.tokens(np.random.default_rng(0).random((8, 12)), speaker=range(8), age=range(8))
    data = data.coarsen(point=3).construct(point=("step", "point")) if shape else data[:, 0]
    figures = ta.report.figures(ta.stats.contrast(data, by="age")).values()
    assert [len(figure.axes) for figure in figures] == [1, 1]


def test_each_speaker_has_their_effect_in_a_table_and_a_figure(tmp_path):
    random, speaker, level = np.random.default_rng(0), np.repeat(np.arange(17), 12), np.tile([0, 1], 102)
    values = random.normal(size=204) + level * np.where(speaker == 3, -4, 4)
    data = samples.tokens(values, speaker=[f"s{n:02d}" for n in speaker], sound=np.array(["d", "t"])[level])
    result = ta.stats.contrast(data[:, 0], by="sound")
    own = [stats.ttest_ind(*(values[(speaker == n) & (level == k)] for k in (1, 0))) for n in range(17)]
    table = Page(result, tmp_path).table("Each speaker")
    assert table["t"].astype(float).tolist() == pytest.approx([each.statistic for each in own], rel=0.01)
    assert table.index[table["goes"] == "against"].tolist() == ["s03"]
    (axes,) = ta.report.speaker_effects(result).axes
    intervals = np.array(axes.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(intervals, [each.confidence_interval() for each in own], atol=0.15)


def test_an_interaction_shows_each_levels_difference_and_claims_no_band_for_the_means():
    speaker, level = np.repeat(np.arange(12), 2), np.tile([0, 1], 12)
    values = np.random.default_rng(0).normal(0, 0.1, (24, 3)) + (level * (1 + 2 * (speaker % 2)))[:, None]
    columns = {"sound": np.array(["d", "t"])[level], "language": np.array(["en", "nl"])[speaker % 2]}
    result = ta.stats.contrast(
        samples.tokens(values, speaker=speaker, **columns), by="sound", interaction="language"
    )
    figures = ta.report.figures(result)
    assert [line.get_ydata().mean() for line in figures["Interaction"].axes[0].lines[1:]] == pytest.approx(
        [1, 3], abs=0.1
    )
    assert [text.get_text() for text in figures["Interaction"].legends[0].texts] == [
        "language en",
        "language nl",
    ]
    assert figures["Difference"].axes[0].get_ylabel() == "difference of differences"
    assert not figures["Conditions"].axes[0].collections


def test_twenty_measures_have_twenty_panels():
    data = samples.tokens(np.random.default_rng(0).random((8, 20)), speaker=range(8), age=range(8))
    figure = ta.report.difference(
        ta.stats.contrast(data.assign_coords(point=[f"m{n}" for n in range(20)]), by="age")
    )
    assert len(figure.axes) == 20 and not figure.get_suptitle()


def test_the_map_of_a_contrast_counts_the_significant_places_in_each_frame(tmp_path):
    result = ta.stats.contrast(samples.atlas(), by="group")
    (clip,) = (page := Page(result, tmp_path)).clips("Every slice and frame")
    significant = (result["p_value"] <= 0.05).any("component").transpose("frame", ...).values
    counts = significant.reshape(len(significant), -1).sum(axis=1)
    assert counts.any() and page.numbers(clip["curves"][0]["lines"][0]["values"]) == pytest.approx(
        counts, abs=0.1
    )


def test_a_speakers_mean_image_leaves_only_on_request(tmp_path):
    noise = np.random.default_rng(0).random((6, 8, 8, 1))
    images = xr.DataArray(
        noise, {"age": ("subject", range(6))}, ("subject", "z", "y", "x"), "image", {"affine": np.eye(4)}
    )
    result = ta.stats.contrast(images, by="age", speaker_images=True, align=False)
    assert not any("speaker_" in path.name for path in ta.export.write_files(result, tmp_path / "a"))
    own = ta.export.write_files(result, tmp_path / "b", only=["speaker-images"])
    assert any(path.name.startswith("speaker_mean") for path in own)
