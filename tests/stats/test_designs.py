import numpy as np
import pytest
from scipy import stats

import tonguearray as ta
from tests.stats.samples import tokens

NOISE = np.random.default_rng(0).normal(size=(64, 6))


def test_a_paired_test_with_gaps_is_that_of_all_the_signs():
    values = NOISE[:26, :3].copy()
    values[1::2, 0] += 0.6
    values[3, 1] = np.nan
    data = tokens(values, speaker=np.arange(26) // 2, c="ab" * 13)
    found, own = ta.stats.contrast(data, by="c", permutations=50_000), values[1::2] - values[::2]
    signs = 1 - 2 * (np.arange(2**12)[:, None, None] >> np.arange(13)[:, None] & 1)
    t = np.nanmean(signs * own, 1) / np.nanstd(signs * own, 1, ddof=1) * np.sqrt(np.isfinite(own).sum(0))
    np.testing.assert_allclose(found["t"], t[0])
    t = np.abs(t).max(axis=1)
    assert found["overall_p"] == pytest.approx((t >= t[0]).mean(), abs=0.015)
    np.testing.assert_allclose(found["speaker_difference"], own)
    np.testing.assert_allclose(found["difference"], np.nanmean(own, axis=0))
    assert found["speakers"].values.tolist() == [13, 12, 13] and found.attrs["design"] == "paired"
    np.testing.assert_allclose(found["df"], [12, 11, 12])


def agrees(found, expected):
    row = ta.stats.tables(found)["differences"].iloc[0]
    figures = expected.statistic, expected.pvalue, expected.df, *expected.confidence_interval()
    np.testing.assert_allclose(row[["t", "p_value", "df", "low", "high"]].astype(float), figures, rtol=1e-6)


@pytest.mark.parametrize("speakers", [2, 3, 5, 20])
def test_one_number_gets_the_paired_t_test(speakers):
    first, second = NOISE[:speakers, 0], NOISE[:speakers, 1] + 3
    data = tokens(np.r_[first, second], speaker=[*range(speakers)] * 2, c="a" * speakers + "b" * speakers)
    agrees(ta.stats.contrast(data[:, 0], by="c"), stats.ttest_rel(second, first))


@pytest.mark.parametrize("sizes", [(5, 5), (4, 7)])
def test_groups_get_welchs_test_and_are_named_with_their_sizes(sizes):
    first, second = NOISE[: sizes[0], 0], 2 * NOISE[10 : 10 + sizes[1], 0] + 1
    data = tokens(np.r_[first, second], speaker=range(sum(sizes)), c="a" * sizes[0] + "b" * sizes[1])
    agrees(found := ta.stats.contrast(data, by="c"), stats.ttest_ind(second, first, equal_var=False))
    assert f"{sizes[0]} a, {sizes[1]} b" in found.attrs["summary"]
    assert f"(t({found['df'].item():.1f}) = {found['t'].item():.2f}, p = " in found.attrs["summary"]


def test_groups_are_compared_within_their_strata():
    sex, group = np.repeat([0, 1, 0, 1], [6, 2, 2, 6]), np.arange(16) // 8
    values = NOISE[:16, 0] + 50 * sex
    found = ta.stats.contrast(tokens(values, speaker=range(16), c=group, sex=sex), by="c", within="sex")
    cells = [values[(group == g) & (sex == s)] for g in (0, 1) for s in (0, 1)]
    squares = np.reshape([each.var() * len(each) for each in cells], (2, 2)).sum(axis=1)
    assert found["difference"] == pytest.approx(np.dot([-0.5, -0.5, 0.5, 0.5], [*map(np.mean, cells)]))
    assert found["se"] ** 2 == pytest.approx(squares.sum() / 6 * (1 / 6 + 1 / 2) / 4)


@pytest.mark.parametrize("speaker", [range(12), "A" * 12])
def test_matched_pairs_get_the_paired_test(speaker):
    values = NOISE[:12, 0] + 20 * (np.arange(12) // 2)
    data = tokens(values, speaker=speaker, c="ab" * 6, match=np.arange(12) // 2)
    agrees(ta.stats.contrast(data, by="c", within="match"), stats.ttest_rel(values[1::2], values[::2]))


@pytest.mark.parametrize(
    ("both", "design", "left"), [(3, "paired", "3, 4"), (2, "between speakers", "0, 1.")]
)
def test_pairing_wins_unless_the_smallest_group_has_more_speakers(both, design, left):
    speaker = [*np.repeat(range(both), 2), *range(both, both + 6)]
    found = ta.stats.contrast(tokens(NOISE[: len(speaker)], speaker=speaker, c="ab" * (both + 3)), by="c")
    assert found.attrs["design"] == design and f": {left}" in found.attrs["summary"]


@pytest.mark.parametrize("speakers", [1, 4])
def test_levels_are_compared_within_each_session(speakers):
    level, session = np.tile([[0, 0, 1, 0, 1, 0, 1, 0, 1, 1], [0] * 4 + [1] * 6], speakers)
    values = level + 30 * session + NOISE[: len(level), 0] / 100
    data = tokens(values, speaker=np.arange(len(level)) // 10, c=level, session=session)
    assert ta.stats.contrast(data, by="c")["difference"] == pytest.approx(1, abs=0.03)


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


def test_more_tokens_do_not_replace_speakers():
    level, speaker = np.arange(64) % 2, np.arange(64) // 16
    data = tokens(NOISE[:, 0] / 10 + level * np.array([9, 5, 1, -2])[speaker], speaker=speaker, c=level)
    found = ta.stats.contrast(data, by="c")
    assert found["df"] == pytest.approx(3) and found["overall_p"] > 0.2 and (found["speaker_p"] < 1e-6).all()
    assert "of 4 speakers" not in found.attrs["summary"]


def test_each_speaker_has_their_own_test_and_dissenters_are_named():
    level, speaker = np.arange(160) % 2, np.arange(160) // 16
    values = np.resize(NOISE, 160) + level * np.array([6] * 8 + [0, -4])[speaker]
    found = ta.stats.contrast(tokens(values, speaker=speaker, c=level), by="c")
    first, second = values.reshape(10, 8, 2).T
    expected = stats.ttest_ind(second, first, equal_var=False)
    np.testing.assert_allclose(ta.stats.tables(found)["speakers"]["peak_p"], expected.pvalue)
    assert (
        "8 of 10 speakers show it significantly there, and the opposite is significant in 9." in found.summary
    )
    against = np.flatnonzero(expected.statistic < 0)
    assert f"the other way in {', '.join(map(str, against))}." in found.summary


def test_a_speaker_has_the_p_value_that_they_would_have_alone():
    data = tokens(NOISE + 0.7 * (np.arange(64) % 2)[:, None], speaker=np.arange(64) // 16, c="ab" * 32)
    alone = ta.stats.contrast(data[16:32], by="c", permutations=500)
    assert ta.stats.contrast(data, by="c")["speaker_p"][1] == alone["overall_p"]


def test_ages_that_vary_by_a_week_within_each_child_do_not_hide_the_slope():
    speaker = np.arange(64) // 4
    age = 4 + speaker / 2 + 0.02 * NOISE[:, 1]
    found = ta.stats.contrast(tokens(2 * age + NOISE[:, 0], speaker=speaker, age=age), by="age")
    fit = stats.linregress(*(each.reshape(16, 4).mean(axis=1) for each in (age, 2 * age + NOISE[:, 0])))
    assert found.attrs["design"] == "between speakers"
    assert (found["difference"], found["se"]) == pytest.approx((fit.slope, fit.stderr))


@pytest.mark.parametrize(("ratio", "design"), [(9, "paired"), (11, "between speakers")])
def test_a_slope_is_taken_between_speakers_whose_numbers_vary_over_ten_times_as_much(ratio, design):
    speaker = np.arange(16) // 2
    age = speaker + np.resize([-1, 1], 16) * np.sqrt(speaker.var() / ratio / 2)
    assert ta.stats.contrast(tokens(NOISE[:16], speaker=speaker, age=age), by="age").attrs["design"] == design


def test_a_covariate_of_the_tokens_is_fitted_in_each_speaker():
    level, speaker = np.arange(64) % 2, np.arange(64) // 8
    rate = level + NOISE[:, 1]
    values = (3 + speaker / 8) * rate + NOISE[:, 0]
    values[5] = np.nan
    data, terms = tokens(values, speaker=speaker, c=level, rate=rate), np.c_[level, rate, np.ones(64)]
    rows = [(speaker == n) & np.isfinite(values) for n in range(8)]
    own = [np.linalg.lstsq(terms[each], values[each])[0][0] for each in rows]
    agrees(ta.stats.contrast(data, by="c", adjust_for="rate"), stats.ttest_1samp(own, 0))
    assert ta.stats.contrast(data, by="c")["overall_p"] < 0.01 < stats.ttest_1samp(own, 0).pvalue


@pytest.mark.parametrize("paired", [False, True])
def test_a_covariate_of_the_speakers_or_their_sessions_is_fitted_across_them(paired):
    level = np.arange(24) % 2
    age = 2 * level + NOISE[:24, 1]
    values = 3 * age + NOISE[:24, 0]
    data = tokens(values, speaker=np.arange(24) // (1 + paired), c=level, age=age)
    found = ta.stats.contrast(data, by="c", adjust_for="age")
    if paired:
        fit = stats.linregress(age[1::2] - age[::2], values[1::2] - values[::2])
        assert (found["difference"], found["se"]) == pytest.approx((fit.intercept, fit.intercept_stderr))
    else:
        assert found["difference"] == pytest.approx(
            np.linalg.lstsq(np.c_[level, age, 1 + 0 * age], values)[0][0]
        )
    assert found["overall_p"] > 0.05 > ta.stats.contrast(data, by="c")["overall_p"]


def test_an_interaction_with_a_group_compares_the_speakers_own_differences():
    level, speaker = np.arange(28) % 2, np.arange(28) // 2
    values = NOISE[:28, 0] + level * np.where(speaker < 6, 1, 5)
    data = tokens(values, speaker=speaker, c=level, language=np.where(speaker < 6, "it", "pl"))
    found, own = ta.stats.contrast(data, by="c", interaction="language"), values[1::2] - values[::2]
    agrees(found, stats.ttest_ind(own[6:], own[:6], equal_var=False))
    simple = ta.stats.tables(found)["simple-differences"].set_index("interaction_level")
    np.testing.assert_allclose(simple.loc["pl", ["difference", "se"]], [own[6:].mean(), stats.sem(own[6:])])
    assert "depends on language" in found.summary and f"language it: {own[:6].mean():.3g}" in found.summary


@pytest.mark.parametrize("design", ["both within", "by between", "both between", "slopes"])
def test_an_interaction_is_the_difference_of_differences_in_every_design(design):
    token = np.arange(64)
    level, other = token // 32, token % 2
    speaker = {"by between": token // 4, "both between": token}.get(design, token // 2 % 8)
    level = level + NOISE[:, 1] * (design == "slopes")
    data = tokens(level * (1 + 2 * other) + 7 * other + NOISE[:, 0] / 100, speaker=speaker, c=level, v=other)
    found = ta.stats.contrast(data, by="c", interaction="v")
    assert found["low"] < 2 < found["high"] < 2.05
    np.testing.assert_allclose(found["simple_difference"].squeeze(), [1, 3], atol=0.02)


def test_a_difference_may_change_with_a_number():
    level, age = np.arange(40) % 2, 20 + np.arange(40) // 2
    values = 0.1 * age * level + NOISE[:40, 0]
    found = ta.stats.contrast(tokens(values, speaker=age, c=level, age=age), by="c", interaction="age")
    fit = stats.linregress(age[::2], values[1::2] - values[::2])
    assert (found["difference"], found["se"]) == pytest.approx((fit.slope, fit.stderr))
    assert found["simple_difference"][0] == pytest.approx(
        fit.intercept + (age.mean() - age.std()) * fit.slope
    )


def test_words_add_the_variance_that_an_analysis_of_variance_gives_them():
    speaker, word = np.divmod(np.arange(64), 8)
    values = NOISE[:, 0] + 3 * NOISE[word, 1]
    data = tokens(values, speaker=speaker, c=word // 4, word=word)
    found, these = (ta.stats.contrast(data, by="c", items=items) for items in (None, False))
    table = values.reshape(8, 2, 4) - values.reshape(8, 2, 4).mean(axis=2, keepdims=True)
    by_word, left = 8 * (table.mean(axis=0) ** 2).sum() / 6, ((table - table.mean(axis=0)) ** 2).sum() / 42
    assert found["se"] ** 2 == pytest.approx(
        max(these["se"].item() ** 2, left / 16) + (by_word - left) / 16
    )  # no component of variance is negative
    assert "other words like these 8" in found.summary and "these words only" in these.summary
    # With one word a level in each category, nothing shows how words vary.
    data = data.assign_coords(vowel=("token", word % 4))
    assert "these words only" in ta.stats.contrast(data, by="c", within="vowel").summary


def test_a_slope_on_a_number_of_the_words_has_the_error_of_the_words_own_slope():
    speaker, word = np.divmod(np.arange(64), 8)
    frequency, own = NOISE[:8, 0], 5 * NOISE[:8, 1]
    data = tokens(own[word] + NOISE[:, 2] / 100, speaker=speaker, word=word, frequency=frequency[word])
    found, fit = ta.stats.contrast(data, by="frequency"), stats.linregress(frequency, own)
    assert found["se"] == pytest.approx(fit.stderr, rel=0.1) and found["df"] == pytest.approx(6, abs=0.01)


def test_many_words_lend_few_speakers_no_degrees_of_freedom():
    values = np.random.default_rng(0).normal(size=(3, 2, 30))
    values -= values.mean(axis=0) * 0.5  # so the words share less than chance would give
    speaker, level, word = np.indices(values.shape).reshape(3, -1)
    found = ta.stats.contrast(tokens(values.ravel(), speaker=speaker, c=level, word=word), by="c")
    assert found["df"] == pytest.approx(2)


def test_words_that_each_speaker_has_to_themselves_are_not_counted_twice():
    speaker, level = np.arange(64) // 8, np.arange(64) % 2
    values = NOISE + (level * speaker)[:, None]  # speakers differ by more than the noise, which bounds the SE
    data = tokens(values, speaker=speaker, c=level, word=range(64))
    np.testing.assert_allclose(
        *(ta.stats.contrast(data, by="c", items=each)["se"] for each in ("word", False))
    )


@pytest.mark.parametrize("paired", [True, False])
def test_words_that_both_levels_share_cancel_though_some_are_missing(paired):
    level, speaker, word = np.unravel_index(np.arange(96), (2, 8, 6))
    data = tokens(
        level + 20 * NOISE[word, 0] + np.resize(NOISE, 96) / 20,
        speaker=speaker + 8 * level * (not paired),
        c=level,
        word=word,
    )
    found = ta.stats.contrast(data[(np.arange(96) % 7 > 0) & (word + level < 6)], by="c")
    assert found["difference"] == pytest.approx(1, abs=0.05) and found["se"] < 0.05


def test_one_speakers_sessions_are_the_units_if_each_level_has_several():
    session = np.arange(60) // 12
    values = NOISE[:60, 0] + 3 * NOISE[session, 1]
    found = ta.stats.contrast(tokens(values, speaker="A" * 60, day=session, session=session), by="day")
    assert found["se"] == pytest.approx(stats.linregress(range(5), values.reshape(5, 12).mean(axis=1)).stderr)


def test_a_measure_that_never_changes_is_not_the_clearest_difference():
    values = np.c_[np.where(np.arange(16) % 2, 0.1 + 0.2, 0.3), NOISE[:16, 0]]
    found = ta.stats.contrast(tokens(values, speaker=np.arange(16) // 2, c="ab" * 8), by="c")
    assert found.attrs["peak"] == {"point": 1} and found["t"][0] == 0 and found["p_value"][0] == 1


def test_one_speakers_words_are_the_units():
    word = np.arange(64) % 8
    values = NOISE[:, 0] + 3 * NOISE[word, 1]
    found, means = (
        ta.stats.contrast(tokens(values, speaker="A" * 64, c=word % 2, word=word), by="c"),
        values.reshape(8, 8).mean(axis=0),
    )
    agrees(found, stats.ttest_ind(means[1::2], means[::2], equal_var=False))


def test_levels_that_follow_each_other_are_compared_by_blocks():
    values = NOISE[:60, 0] / 5 + np.repeat(NOISE[:6, 1], 10)
    data, blocks = tokens(values, speaker="A" * 60, c=np.arange(60) // 30), values.reshape(6, 10).mean(axis=1)
    agrees(ta.stats.contrast(data, by="c"), stats.ttest_ind(blocks[3:], blocks[:3], equal_var=False))
    plain = stats.ttest_ind(values[30:], values[:30], equal_var=False)
    agrees(ta.stats.contrast(data, by="c", blocks=False), plain)
    mixed = np.arange(60).reshape(2, 30).T.ravel()
    agrees(ta.stats.contrast(data[mixed], by="c"), plain)
    stamps = [f"29/11/2016 15:{n:02}:00" for n in mixed]  # which tell the order, however tokens are stored
    assert (
        "6 blocks"
        in ta.stats.contrast(data[mixed].assign_coords(recording=("token", stamps)), by="c").summary
    )


@pytest.mark.parametrize(("run", "units"), [(3, "tokens"), (5, "blocks")])
def test_levels_follow_each_other_if_they_change_half_as_often_as_by_chance(run, units):
    data = tokens(NOISE[:60], speaker="A" * 60, c=np.arange(60) // run % 2)
    assert ta.stats.contrast(data, by="c").attrs["settings"]["units"] == units


@pytest.mark.parametrize("sizes", [(3,), (15, 5)])
def test_few_or_scattered_speakers_give_a_false_alarm_in_one_study_of_twenty(sizes):
    """Each of the places is a study of its own, so the draws' largest t can be held against theirs."""
    random, count = np.random.default_rng(0), sum(sizes) * (3 - len(sizes))
    level = np.repeat([0, 1], sizes * (3 - len(sizes)))
    values = random.normal(size=(count, 20_000)) * (1 + 2 * level[:, None])
    data = tokens(values, speaker=np.arange(count) % sum(sizes), c=level)
    largest = np.abs(ta.stats.contrast(data, by="c", permutations=20)["t"].values).reshape(-1, 20).max(axis=1)
    found = [ta.stats.contrast(data[:, n : n + 20], by="c", permutations=2000) for n in range(0, 200, 20)]
    widths = [((each["high"] - each["difference"]) / each["se"])[0].item() for each in found]
    assert 0.03 < np.mean(largest > np.array(widths)[:, None]) < 0.07


@pytest.mark.parametrize(("number", "spread"), [([0] * 2 + [1] * 8, 1), (range(8), 0.4)])
def test_few_words_give_a_false_alarm_in_one_study_of_twenty(number, spread):
    """Each place is a study of its own, whose t-test has its own degrees of freedom."""
    random, (speaker, word) = np.random.default_rng(0), np.divmod(np.arange(12 * len(number)), len(number))
    values = spread * random.normal(size=(len(number), 6000))[word] + random.normal(size=(len(word), 6000))
    data = tokens(values, speaker=speaker, word=word, c=np.array(number)[word])
    found = ta.stats.contrast(data, by="c", permutations=20)
    assert 0.005 < np.mean(2 * stats.t.sf(abs(found["t"]), found["df"]) <= 0.01) < 0.015


def test_few_speakers_and_words_find_nothing_in_white_noise():
    random, (speaker, word) = np.random.default_rng(0), np.divmod(np.arange(36), 6)
    studies = (
        tokens(random.normal(size=(36, 40)), speaker=speaker, word=word, c=word // 3) for _ in range(60)
    )
    assert sum(ta.stats.contrast(each, by="c", permutations=200)["overall_p"] <= 0.05 for each in studies) < 5


def test_tokens_outside_every_word_are_named_and_not_counted_as_a_word():
    speaker, word = np.divmod(np.arange(64), 8)
    data = tokens(NOISE, speaker=speaker, c=word % 2, word=np.array(["", *"abcdefg"])[word])
    said = ta.stats.contrast(data, by="c").summary
    assert "like these 7 " in said and "Tokens with no word count together as one more: 8." in said


def test_groups_that_differ_in_a_covariate_get_the_band_of_students_t():
    level, random = np.arange(16) % 2, np.random.default_rng(0)
    data = tokens(random.normal(size=(16, 400)), speaker=range(16), c=level, age=level + 0.3 * NOISE[:16, 0])
    found = ta.stats.contrast(data, by="c", adjust_for="age")
    width = ((found["high"] - found["difference"]) / found["se"]).mean()
    assert width == pytest.approx(stats.t.isf((1 - 0.95 ** (1 / 400)) / 2, 13), rel=0.05)


def test_a_level_in_another_letter_case_and_uneven_gaps_are_told():
    values, level = NOISE.copy(), np.array(["voiced", "voiceless"] * 32, object)
    level[[1, 9]], values[2::4, 5], values[0] = "Voiceless", np.nan, np.nan
    data = tokens(values, speaker=np.arange(64) // 8, c=level)
    said = ta.stats.contrast(data, by="c", levels=["voiceless", "voiced"]).summary
    assert "'Voiceless' (2 tokens)" in said and "0 in voiceless, 1 in voiced" in said
    assert "commoner in voiced than in voiceless (53% against 0% of tokens, at point 5)" in said
    assert "Gaps" not in ta.stats.contrast(data[:, :5], by="c", levels=["voiceless", "voiced"]).summary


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
        ({"by": "voicing", "adjust_for": "phone"}, "cannot be told apart from that of phone"),
        ({"by": "voicing", "adjust_for": "pitch"}, "holds numbers, but also"),
        ({"by": "voicing", "interaction": "group"}, "'patient' has only one speaker"),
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
