import numpy as np
import pytest
from matplotlib.quiver import Quiver

import tonguearray as ta
from tests.stats import samples
from tonguearray.report.pages.contrast_curves import figures_of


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
    figures = [draw() for _, _, draw in figures_of(ta.stats.contrast(data, by="age"))]
    assert [len(figure.axes) for figure in figures] == [1, 1]
