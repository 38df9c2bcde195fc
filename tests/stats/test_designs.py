import numpy as np
import pytest
from scipy import stats

import tonguearray as ta
from tests.stats.samples import tokens

NOISE = np.random.default_rng(0).normal(size=(64, 6))


def test_a_paired_test_with_gaps_is_the_exact_one():
    values = NOISE[:26, :3].copy()
    values[1::2, 0] += 0.6
    values[3, 1] = np.nan
    found = ta.stats.contrast(tokens(values, speaker=np.arange(26) // 2, c="ab" * 13), by="c")
    own = values[1::2] - values[::2]
    signs = 1 - 2 * (np.arange(2**12)[:, None, None] >> np.arange(13)[:, None] & 1)
    t = np.nanmean(signs * own, 1) / np.nanstd(signs * own, 1, ddof=1) * np.sqrt(np.isfinite(own).sum(0))
    t = np.abs(t).max(axis=1)
    assert found["overall_p"] == (t >= t[0]).mean() and found.attrs["design"] == "paired"
    np.testing.assert_allclose(found["speaker_difference"], own)
    np.testing.assert_allclose(found["difference"], np.nanmean(own, axis=0))
    assert found["speakers"].values.tolist() == [13, 12, 13]


@pytest.mark.parametrize("sizes", [(5, 5), (4, 7)])
def test_groups_get_scipys_exact_test_of_welchs_t(sizes):
    first, second = NOISE[: sizes[0], 0], 2 * NOISE[10 : 10 + sizes[1], 0] + 1
    data = tokens(np.r_[first, second], speaker=range(sum(sizes)), c="a" * sizes[0] + "b" * sizes[1])
    expected = stats.permutation_test(
        (first, second),
        lambda a, b, axis: np.abs(stats.ttest_ind(a, b, axis=axis, equal_var=False).statistic),
        alternative="greater",
    )
    found = ta.stats.contrast(data, by="c")
    assert found["overall_p"] == pytest.approx(expected.pvalue)
    assert found["difference"] == pytest.approx(second.mean() - first.mean())


def test_a_number_gets_the_slope_of_least_squares():
    age = np.linspace(20, 70, 40)
    values = 0.02 * age + NOISE[:40, 0]
    found = ta.stats.contrast(tokens(values, speaker=range(40), age=age), by="age")
    fit = stats.linregress(age, values)
    assert found["difference"] == pytest.approx(fit.slope) and found["overall_p"] == pytest.approx(
        fit.pvalue, abs=0.01
    )
    assert (found["high"] - found["low"]) / 2 == pytest.approx(2.024 * fit.stderr, rel=0.05)


def test_a_number_that_varies_within_speakers_is_not_confused_with_who_they_are():
    speaker = np.arange(64) // 8
    rate = speaker + NOISE[:, 1]
    found = ta.stats.contrast(tokens(2 * rate - 9 * speaker, speaker=speaker, rate=rate), by="rate")
    assert found["difference"] == pytest.approx(2)


@pytest.mark.parametrize("speakers", [1, 6])
def test_within_takes_out_an_unbalanced_factor(speakers):
    level, vowel = np.tile([[0, 0, 0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1, 2]], 6)
    data = tokens(level + 10 * vowel, speaker=np.arange(54) * speakers // 54, c=level, vowel=vowel)
    found = ta.stats.contrast(data, by="c", within="vowel")
    assert found["difference"] == pytest.approx(1) and "6 tokens are left out" in found.attrs["summary"]
    assert ("alone" in found.attrs["summary"]) == (speakers == 1)
    assert ta.stats.contrast(data, by="c")["difference"] > 5


def test_groups_who_said_different_vowels_are_compared_on_equal_terms():
    speaker, vowel = np.divmod([0, 1, 2, 3, 4, 6, 7, 9, 10, 11], 2)
    data = tokens((speaker > 2) + 10 * vowel, speaker=speaker, c=speaker > 2, vowel=vowel)
    assert ta.stats.contrast(data, by="c", within="vowel")["difference"] == pytest.approx(1, abs=1e-3)


def test_several_levels_give_every_pair_and_keep_a_speaker_who_lacks_one():
    level = np.arange(1, 24) % 3
    data = tokens(
        NOISE[:23] / 10 + (level == 2)[:, None], speaker=np.arange(1, 24) // 3, c=np.array([*"xyz"])[level]
    )
    found = ta.stats.contrast(data, by="c")
    assert found["pair"].values.tolist() == ["y - x", "z - x", "z - y"]
    assert (found["low"] > 0).all("point").values.tolist() == [False, True, True]
    assert found["speakers"][:, 0].values.tolist() == [7, 7, 8]


def test_many_tokens_of_few_speakers_prove_nothing():
    data = tokens(NOISE[:, 0] + 50 * (np.arange(64) % 2), speaker=np.arange(64) // 16, c="ab" * 32)
    found = ta.stats.contrast(data, by="c")
    assert found["overall_p"] == 1 / 8 and "too few speakers" in found.attrs["summary"]


def test_few_speakers_borrow_variance_from_neighbouring_points():
    values = np.random.default_rng(0).normal(size=(14, 40))
    found = ta.stats.contrast(tokens(values, speaker=np.arange(14) // 2, c="ab" * 7), by="c")
    unpooled = stats.variation(stats.sem(values[1::2] - values[::2]))
    assert stats.variation((found["high"] - found["low"]).values) < 0.7 * unpooled


@pytest.mark.parametrize("paired", [True, False])
def test_the_band_holds_a_large_true_difference_as_often_as_it_should(paired):
    random, level = np.random.default_rng(1), np.arange(28) % 2
    data = tokens(
        30 * level[:, None] + random.normal(size=(28, 20)), speaker=np.arange(28) // (1 + paired), c=level
    )
    found = ta.stats.contrast(data, by="c")
    first, second = data.values[::2], data.values[1::2]
    error = stats.sem(second - first) if paired else np.hypot(stats.sem(first), stats.sem(second))
    # At 20 independent places, Šidák's width is exact.
    width = stats.t.isf((1 - 0.95 ** (1 / 20)) / 2, 13 if paired else 26)
    np.testing.assert_allclose(found["high"] - found["difference"], width * error, rtol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "voicng"}, "Did you mean 'voicing'"),
        ({"by": "voicing", "levels": ["voiced", "voicless"]}, "Did you mean 'voiceless'"),
        ({"by": "voicing", "levels": ["voiced"]}, "two different levels"),
        ({"by": "voicing", "within": "phone"}, "voicing is confounded with phone"),
        ({"by": "voicing", "within": "voicing"}, "within itself"),
        ({"by": "group"}, "'patient' has only one speaker"),
        ({"by": "pitch"}, "holds numbers, but also '?1o5"),
        ({"by": "voicing", "permutations": 5}, "from 20 to"),
    ],
)
def test_a_design_that_cannot_answer_names_the_cause(options, message):
    columns = {
        "voicing": ["voiced", "voiceless"] * 4,
        "phone": "dt" * 4,
        "pitch": ["110", "95", "1o5", "120", "130", "140", "150", "160"],
        "group": ["control"] * 6 + ["patient"] * 2,
    }
    with pytest.raises(ta.InputError, match=message):
        ta.stats.contrast(tokens(NOISE[:8], speaker=np.arange(8) // 2, **columns), **options)
