"""How often a contrast errs, in studies of each design that are made of real speakers' residuals and gaps.

Run ``python -m benchmarks.designs``, or name some designs and ``--runs``. A study with no effect gives the
false alarms. The same study with a large effect added gives the band's coverage.
"""

import argparse
from functools import cache, partial
from unittest import mock

import numpy as np
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks import studies
from benchmarks.common import table


@cache
def residuals(kind):
    """Each real speaker's ``(token, place)`` deviations from their word's mean, with the real gaps."""
    if kind == "gaussian":  # no real speaker's, but a smooth curve's, with neither heavy tails nor gaps
        smooth = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=(50_000, 60)), 4)[:, 20:40]
        return [smooth / smooth.std()]
    if kind == "image":  # how each real frame differs from the next, in the middle of the view
        cine = studies.speech(391)
        movies = [
            own[: int(length), 18:50:2, 8:40:2]
            for own, length in zip(cine.image.values, cine.length, strict=True)
        ]
        return [np.diff(each / each.mean() * 5, axis=0) for each in movies]
    found, closures = [], studies.closures()
    for subject in closures["subject"].values:
        own = closures.sel(subject=subject).dropna("token", subset=["start"])
        left = own["contour"].groupby("prompt").map(lambda each: each - each.mean("token")).values
        usual = np.flatnonzero(np.isfinite(left[..., 0]).mean(axis=0) > 0.5)
        found.append(left[:, np.linspace(usual[0], usual[-1], 20).round().astype(int)].reshape(len(left), -1))
    return [each[:, 23:24] for each in found] if kind == "number" else found


def study(
    random,
    sizes=(8,),
    *,
    kind="contour",
    spread=1.0,
    words=0,
    tails=False,
    tokens=(6, 6),
    rate=False,
    slope=False,
    interaction=False,
    crossed=False,
):
    """Tokens of speakers in groups of these sizes, and each token's share of the effect.

    With one group, or an ``interaction``, speakers have both levels. The last group scatters ``spread``
    times as much. Speakers' and words' own effects are real tokens' deviations too.
    """
    pool, rows = residuals(kind), []
    paired = (len(sizes) == 1 and not slope) or interaction

    def draw(own, count):
        found = own[random.integers(len(own), size=count)]
        return found * random.choice([-1, 1], count).reshape(-1, *[1] * (own.ndim - 1))

    def effect():
        return np.nan_to_num(draw(pool[random.integers(len(pool))], 1)[0]) * 0.5

    of_words = np.array([[effect() * bool(words) for _ in range(words or 1)] for _ in range(2)])
    for speaker, group in enumerate(np.repeat(np.arange(len(sizes)), sizes)):
        own, size = pool[random.integers(len(pool))], spread if group == len(sizes) - 1 else 1
        size *= np.sqrt(3 / random.chisquare(3)) if tails else 1
        steepness, age = effect() + 1, random.uniform()
        for level in (0, 1) if paired else (group,):
            count = random.integers(tokens[0], tokens[1] + 1) * (words or 1)
            word, speed = np.arange(count) % (words or 1), random.normal(level, 1, count)
            values = size * (effect() + draw(own, count)) + of_words[level, word]
            values += np.multiply.outer(speed, steepness) * rate
            number = age + random.uniform(0, 0.003, count) if slope else np.full(count, level)
            rows.append(
                (
                    values,
                    np.full(count, speaker),
                    np.full(count, group),
                    number,
                    word + 99 * level * (not crossed),
                    speed,
                )
            )
    values, speaker, group, level, word, speed = map(np.concatenate, zip(*rows, strict=True))
    columns = {"speaker": speaker, "group": group, "condition": level, "word": word, "rate": speed}
    dims = ("token", "z", "y", "x") if kind == "image" else ("token", "place")
    data = xr.DataArray(values, {name: ("token", each) for name, each in columns.items()}, dims)
    return data, level * (group if interaction else 1)


def word_study(random, numbers, spread):
    """Twelve speakers who say each word once. A word has a number, and its own Gaussian effect of this SD."""
    (pool,), (speaker, word) = residuals("gaussian"), np.divmod(np.arange(12 * len(numbers)), len(numbers))
    values = (spread * random.choice(pool, len(numbers)))[word] + random.choice(pool, len(word))
    columns = {"speaker": speaker, "word": word, "condition": np.array(numbers)[word]}
    data = xr.DataArray(values, {name: ("token", each) for name, each in columns.items()}, ("token", "place"))
    return data, columns["condition"]


def noise_study(random):
    """Six speakers who say three words a level, with nothing but white noise at each place."""
    speaker, word = np.divmod(np.arange(36), 6)
    columns = {"speaker": ("token", speaker), "word": ("token", word), "condition": ("token", word // 3)}
    return xr.DataArray(random.normal(size=(36, 40)), columns, ("token", "place")), word // 3


def scattered(*sizes, spread):
    return partial(study, sizes=sizes, spread=spread)


DESIGNS = {
    "3 paired": partial(study, sizes=(3,)),
    "4 paired": partial(study, sizes=(4,)),
    "5 paired": partial(study, sizes=(5,)),
    "8 paired": study,
    "20 paired": partial(study, sizes=(20,)),
    "3 paired, one number": partial(study, sizes=(3,), kind="number"),
    "8 paired, heavy tails": partial(study, tails=True),
    "8 paired, 2 to 30 tokens": partial(study, tokens=(2, 30)),
    "10 paired, images": partial(study, sizes=(10,), kind="image"),
    "6 against 9, images": partial(study, sizes=(6, 9), kind="image"),
    "8 against 8": partial(study, sizes=(8, 8)),
    "15 against 5 with 3 times the SD": scattered(15, 5, spread=3),
    "20 against 3 with twice the SD": scattered(20, 3, spread=2),
    "15 against 5 with 3 times the SD, one number": partial(scattered(15, 5, spread=3), kind="number"),
    "12 paired, 3 words a level": partial(study, sizes=(12,), words=3, tokens=(2, 2)),
    "4 paired, 12 words a level": partial(study, sizes=(4,), words=12, tokens=(1, 1)),
    "24 paired, 6 words a level": partial(study, sizes=(24,), words=6, tokens=(1, 1)),
    "12 paired, 3 words a level, one number": partial(
        study, sizes=(12,), words=3, tokens=(2, 2), kind="number"
    ),
    "8 against 8, the same 6 words": partial(study, sizes=(8, 8), words=6, tokens=(1, 1), crossed=True),
    "8 paired, rate differs by 1 SD": partial(study, rate=True, tokens=(10, 10)),
    "8 against 8, rate differs by 1 SD": partial(study, sizes=(8, 8), rate=True),
    "interaction, 8 against 6": partial(study, sizes=(8, 6), interaction=True),
    "slope on age, 15 speakers": partial(study, sizes=(15,), slope=True),
    "Gaussian, 20 against 3 with twice the SD": partial(scattered(20, 3, spread=2), kind="gaussian"),
    "Gaussian, 2 words against 8": partial(word_study, numbers=[0] * 2 + [1] * 8, spread=1),
    "Gaussian, 2 words against 8, with twice the SD": partial(
        word_study, numbers=[0] * 2 + [1] * 8, spread=np.array([[2]] * 2 + [[1]] * 8)
    ),
    "Gaussian, slope on a number of 8 words": partial(word_study, numbers=range(8), spread=0.4),
    "Gaussian, 6 paired, 3 words a level, noise alone": noise_study,
}


def without_own_tests():
    """Skip each speaker's own test, which takes most of the time and has no part in the study's p-value."""
    return mock.patch("tonguearray.stats.speakers.each_speaker", return_value={})


def errors(name, runs):
    """The share of studies with no effect that are significant, and that of bands that hold a large one."""
    random, alarms, held, make = np.random.default_rng(1), 0, 0, DESIGNS[name]
    keywords = getattr(make, "keywords", {})
    options = {"by": "condition", "permutations": 1000}
    options |= {"adjust_for": "rate"} if keywords.get("rate") else {}
    options |= {"interaction": "group"} if keywords.get("interaction") else {}
    for seed in range(runs):
        data, share = make(random)
        alarms += ta.stats.contrast(data, seed=seed, **options)["overall_p"].item() <= 0.05
        along = np.linspace(0, 1, data[0].size).reshape(data.shape[1:])
        truth = 5 * np.exp(-(((along - 0.2) / 0.3) ** 2))
        found = ta.stats.contrast(data + np.multiply.outer(share, truth), seed=seed, **options)
        held += not ((found["low"].values > truth) | (found["high"].values < truth)).any()
    return {"design": name, "false alarms, %": 100 * alarms / runs, "band holds, %": 100 * held / runs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=[*DESIGNS])
    parser.add_argument("--runs", type=int, default=1000)
    given = parser.parse_args()
    with without_own_tests():
        table([errors(name, given.runs) for name in given.designs])
