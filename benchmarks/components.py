"""What components keep of articulation: ``python -m benchmarks.components [SENTENCE ...]``.

Each sentence's components are found on the next one's template. By default the sentences are 394 and 397,
which had no part in choosing the method.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tonguearray as ta
from benchmarks.articulation import pixel_gaps, with_regions
from benchmarks.common import cpu_time, table


def predicted(scores, gaps):
    """Return each speaker's correlation of a gap with what the other speakers' regression predicts."""
    known = [np.isfinite(own.sum(axis=1)) for own in scores]
    xs, ys = ([v[k] - v[k].mean(axis=0) for v, k in zip(each, known, strict=True)] for each in (scores, gaps))
    found = []
    for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
        slopes = np.linalg.lstsq(*(np.concatenate(each[:n] + each[n + 1 :]) for each in (xs, ys)))[0]
        found.append(np.corrcoef(x @ slopes, y)[0, 1])
    return found


def halves(template, cine, folder):
    """Return the correlations of the first four patterns, rank by rank, in separate runs on each half."""
    runs = (cine.isel(frame=slice(start, None, 2)) for start in (0, 1))
    even, odd = (
        ta.atlas.components(template, run, folder / f"half{n}").pattern.values for n, run in enumerate(runs)
    )
    return [abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) for a, b in zip(even[:4], odd[:4], strict=True)]


def row(traced, other, folder):
    cine, other = (
        ta.write_store(one.drop_vars(["mask", "has_mask"]), folder / str(n))
        for n, one in enumerate((traced, other))
    )
    template = ta.atlas.reference_space(other, folder / "template")
    result = {"halves, first four": " ".join(f"{r:.3f}" for r in halves(template, cine, folder))}
    found, seconds = cpu_time(partial(ta.atlas.components, template, cine, folder / "components"))
    masks = [
        own[:length, ..., 0] for own, length in zip(traced.mask.values, traced.length.values, strict=True)
    ]
    scores = [own[: len(mask)] for own, mask in zip(found.score.values, masks, strict=True)]
    gaps = [pixel_gaps(mask, mask) for mask in masks]
    for name in ("lips", "tip", "body"):
        own = [each[name] for each in gaps]
        r, by_chance = predicted(scores, own), predicted([each[::-1] for each in scores], own)
        result[f"{name}: median, mean, played backwards"] = (
            f"{np.median(r):.2f}, {np.mean(r):.2f}, {np.mean(by_chance):.2f}"
        )
    return result | {"CPU ms a frame": 1000 * seconds / int(cine.length.sum())}


def main(sentences=()):
    movies = {name: with_regions(name) for name in sentences or ("394", "397")}
    rows = []
    for name, other in zip(movies, np.roll(list(movies), -1), strict=True):
        with TemporaryDirectory() as folder:
            rows.append(
                {"sentence": name, "template": other} | row(movies[name], movies[other], Path(folder))
            )
    table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
