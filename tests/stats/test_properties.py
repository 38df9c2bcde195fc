"""What holds for any design: a planted difference comes back, and the order of tokens does not matter."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tonguearray as ta
from tests.stats.samples import tokens


@settings(max_examples=60)
@given(st.integers(0, 999), st.sampled_from([1, 5, 14]), st.lists(st.booleans(), min_size=8, max_size=8))
def test_a_planted_difference_adds_itself_to_the_estimate_and_nothing_to_its_error(seed, speakers, switches):
    by_inner, other_inner, by_number, other_number, interaction, within, adjust, words = switches
    random, count = np.random.default_rng(seed), 150
    speaker = random.integers(speakers, size=count)

    def column(inner, number):
        draw = (
            (lambda size: random.normal(size=size)) if number else (lambda size: random.permutation(size) % 2)
        )
        return draw(count) if inner or speakers == 1 else draw(speakers)[speaker]

    c, v, vowel, rate = (
        column(by_inner, by_number),
        column(other_inner, other_number),
        column(1, 0),
        column(seed % 2, 1),
    )
    columns = {"speaker": speaker, "c": c, "v": v, "vowel": vowel, "rate": rate}
    columns |= {"word": 10 * vowel + random.integers(3, size=count)} if words else {}
    options = {
        "interaction": "v" if interaction else None,
        "within": ["vowel"] * within,
        "adjust_for": ["rate"] * adjust,
    }
    noise = random.normal(size=(count, 3))
    noise[:, 1:][random.random((count, 2)) < 0.2] = np.nan
    planted = 3 * c * (v if interaction else 1) + 5 * rate * adjust + 7 * vowel * within
    try:
        plain = ta.stats.contrast(tokens(noise, **columns), by="c", permutations=20, **options)
    except ta.InputError as error:
        assert speakers > 1, error  # few speakers cannot answer every question
        return
    order = random.permutation(count)
    found = ta.stats.contrast(
        tokens(noise + planted[:, None], **columns)[order], by="c", permutations=20, **options
    )
    np.testing.assert_allclose(found["difference"], plain["difference"] + 3, atol=1e-4)
    if not (words and adjust):  # a covariate that is fitted across speakers stays in the words' scatter
        np.testing.assert_allclose(found["se"], plain["se"], atol=1e-4)
