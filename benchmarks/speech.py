"""Is an atlas's statistical model signal? Checks on real speech that need no labels.

python -m benchmarks.speech [model|head|template|patients|screening ...] [--sentences 394 397]
"""

import argparse
import warnings
from functools import partial
from itertools import count, permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage
from scipy.stats import mannwhitneyu

import tonguearray as ta
from benchmarks import planting, scoring
from benchmarks.common import DATA, table
from tonguearray.grid import grid_of


def cohort(sentence):
    return ta.io.read_cine(DATA / f"mri/speech/{sentence}/cohort.csv").load()


class Builder:
    """Builds atlases and comparisons in a folder, and loads them."""

    def __init__(self, folder, **options):
        self.names, self.options = (Path(folder, str(n)) for n in count()), options

    def __call__(self, cine, **options):
        return ta.atlas.build(cine, next(self.names), **self.options | options).load()

    def compare(self, atlas, cine):
        return ta.atlas.compare(atlas, cine, next(self.names)).load()


def moving_fifth(atlas):
    """Return the fifth of a midsagittal atlas's pixels that change most over time."""
    change = np.nan_to_num(atlas.image.values[..., 0].std(axis=0))
    return change > np.percentile(change, 80)


def paths(atlas, name, points):
    """Return ``(frame, point, 3)``: where the atlas puts these points in a subject's scanner."""
    return np.array(
        [ta.atlas.transform(atlas, name, frame).map_points(points) for frame in atlas.frame.values]
    )


def at_points(atlas, fields, points):
    """Return ``(..., component, point)`` values of fields on the atlas's nodes."""
    index = (np.c_[points, np.ones(len(points))] @ np.linalg.inv(atlas.node_affine.values).T)[:, 2::-1].T
    flat = fields.reshape(-1, *fields.shape[-3:])
    values = [ndimage.map_coordinates(each, index, order=1, mode="nearest") for each in flat]
    return np.reshape(values, (*fields.shape[:-3], len(points)))


def stillness(atlas):
    """Return how far, in mm, the maps move bright tissue that lies over 12 mm from the moving fifth."""
    grid, image = grid_of(atlas), np.nan_to_num(atlas.image.values[..., 0].mean(axis=0))
    far = ndimage.distance_transform_edt(~moving_fifth(atlas), grid.spacing[:0:-1]) > 12
    points = grid.points()[:, :, 0][far & (image > np.percentile(image, 50))]
    moved = np.array([paths(atlas, name, points) for name in atlas.subject.values])
    return float(np.sqrt(moved.var(axis=1).sum(axis=-1)).mean())


def concentration(atlas):
    """Return the share of mode 1's energy that lies in the moving fifth."""
    energy = (at_points(atlas, atlas.modes.values[:, 0], grid_of(atlas).points().reshape(-1, 3)) ** 2).sum(
        axis=1
    )
    return float(np.mean(energy[:, moving_fifth(atlas).ravel()].sum(axis=1) / energy.sum(axis=1)))


def split_halves(cine, build):
    """Return how the fields, and the first modes, correlate between atlases of even and of odd frames."""
    frames = int(cine.length.median()) // 2
    halves = [build(cine.isel(frame=slice(start, None, 2)), frames=frames) for start in (0, 1)]
    points = grid_of(halves[0]).points()[:, :, 0][moving_fifth(halves[0])]
    fields = [at_points(each, each.displacement.values, points) for each in halves]
    fields = [(each - each.mean(axis=1, keepdims=True)).ravel() for each in fields]
    modes = [at_points(each, each.modes.values[:, 0], points).reshape(frames, -1) for each in halves]
    return np.corrcoef(*fields)[0, 1], np.mean(
        [abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(*modes, strict=True)]
    )


def recovery(cine, atlas, build, width=12):
    """Return the share of a 3 mm, 0.3 s lowering of the dorsum that comes back in the maps.

    Half the speakers lower it and half raise it, so that the atlas itself does not follow.
    """
    signs = np.resize([1, -1], cine.sizes["subject"])
    middle = atlas.source_frame.values[:, atlas.sizes["frame"] // 2]
    planted, truths = planting.gesture(cine, middle, 3 * signs, width)
    changed, grid = build(planted), grid_of(atlas)
    found, expected = [], []
    for name, truth in zip(cine.subject.values, truths, strict=True):
        points = grid.points()[:, :, 0][moving_fifth(atlas)]
        before, after = paths(atlas, name, points), paths(changed, name, points)
        true = np.array(
            [truth(*each) for each in zip(changed.source_frame.sel(subject=name).values, before, strict=True)]
        )
        for values, kept in ((after - before, found), (true, expected)):
            kept.append((values - values.mean(axis=0)).ravel())
    found, expected = np.concatenate(found), np.concatenate(expected)
    return float(found @ expected / (expected @ expected))


def lip_scatter(atlas):
    """Return the lower lip landmark's scatter in mm, less each frame's mean and then each speaker's."""
    lips = scoring.landmarks_in(atlas, pd.read_csv(DATA / "mri/speech/359/landmarks.csv"))[:, :, 1]
    lips -= lips.mean(axis=0)
    return float(np.linalg.norm(lips - lips.mean(axis=1, keepdims=True), axis=-1).mean())


def model(sentences, build):
    rows = []
    for sentence in sentences:
        cine = cohort(sentence)
        atlas = build(cine)
        row = {
            "sentence": sentence,
            "still tissue, mm": stillness(atlas),
            "mode 1 in the moving fifth": concentration(atlas),
        }
        row["halves: fields"], row["halves: mode 1"] = split_halves(cine, build)
        same_timing = partial(build, timing=atlas.source_frame)
        row |= {f"planted, SD {mm} mm": recovery(cine, atlas, same_timing, mm) for mm in (12, 8)}
        rows.append(row | {"timed afresh": recovery(cine, atlas, build)})
    table(rows)
    print(f"Lower lip in sentence 359: {lip_scatter(build(cohort(359))):.2f} mm.\n")


def head(sentences, build):
    """One speaker drifts by 8 mm and 8 degrees: in the atlas, and against an atlas of the others."""
    rows = []
    for n, sentence in enumerate(sentences):
        cine = cohort(sentence)
        others = build(cine.drop_isel(subject=n))
        for name, movies in {"as recorded": cine, "drifting": planting.drifting(cine, n, 8, 8)}.items():
            atlas, result = build(movies), build.compare(others, movies.isel(subject=[n]))
            squares = atlas.scores.isel(mode=0) ** 2
            rows.append(
                {
                    "sentence": sentence,
                    "speaker": name,
                    "its share of mode 1": float((squares[n] / squares.sum("subject")).mean()),
                    "peak deviation": result.peak_deviation.item(),
                    "head, mm": atlas.head_movement[n].max().item(),
                }
            )
    table(rows)


def mixed(*cines):
    cines = [each.drop_vars(["mask", "has_mask"], errors="ignore") for each in cines]
    return xr.concat(cines, "subject", data_vars="minimal", join="outer", fill_value=np.nan)


def template(sentences, build):
    """Each sentence on the next one's template: as recorded, moved, under other names, and of strangers."""
    rows = []
    for sentence, other in zip(sentences, np.roll(sentences, -1), strict=True):
        cine, space, five = (
            cohort(sentence),
            build(cohort(other)),
            build(cohort(other).isel(subject=slice(5))),
        )
        names, row = cine.subject.values, {"sentence": sentence}
        for name, (reference, movies) in {
            "r": (space, cine),
            "4 pixels off": (space, cine.assign(image=cine.image.shift(y=4))),
            "other names": (space, cine.assign_coords(subject=np.roll(names, 1))),
            "strangers": (five, cine.isel(subject=slice(5, None))),
        }.items():
            means = ta.atlas.transport(reference, movies).image.compute().mean("frame")
            row[name] = xr.corr(means, reference.reference_image, ["z", "y"]).mean().item()
        for name, atlas in {"own": build(cine), "other": build(cine, reference=space)}.items():
            steps = at_points(atlas, atlas.displacement.values, grid_of(atlas).points()[atlas.moving.values])
            row[f"constant, {name}"] = (
                steps.mean(axis=1).var(axis=0).sum() / steps.var(axis=0).mean(axis=0).sum()
            )
            masks = ta.atlas.aligned(atlas, cine, name="mask").values
            row[f"Dice, {name}"] = np.mean([scoring.dice(own, atlas["mask"]) for own in masks])
        rows.append(row)
    table(rows)


def patients(sentences, build):
    """Each speaker against the other nine: as recorded, noisier, with less motion, and misused."""
    chances = []
    for sentence, other in zip(sentences, np.roll(sentences, -1), strict=True):
        cine = cohort(sentence)
        count = cine.sizes["subject"]
        changed = {"healthy": cine} | {f"{n}% noise": planting.noisier(cine, n / 100) for n in (4, 10)}
        changed |= {how: planting.weakened(cine, how) for how in ("frozen", "halved", "faded", "motionless")}
        changed |= {"another sentence": cohort(other), "a member": cine.roll(subject=1)}
        noisy = planting.noisier(cine, 0.08)
        for n in range(count):
            new = mixed(
                *(each.isel(subject=[n]).assign_coords(subject=[name]) for name, each in changed.items())
            )
            usual, rough = (build(mixed(each.drop_isel(subject=n))) for each in (cine, noisy))
            chances.append(build.compare(usual, new).p_value.to_series())
            chances[-1]["a noisier norm"] = build.compare(rough, new.isel(subject=[0])).p_value.item()
    chances = pd.DataFrame(chances)
    table(
        [
            {
                "speaker": name,
                "AUC": float(
                    mannwhitneyu(chances.healthy.fillna(1), own.fillna(1)).statistic / len(own) ** 2
                ),
                "flagged at 5%": f"{(own < 0.05).sum()} of {len(own)}",
                "no p-value": own.isna().sum(),
            }
            for name, own in chances.items()
        ]
    )


def screening(sentences, build, turns=3):
    """In every pair of five sentences, some speakers in turn say the other. Then come other faults."""
    cohorts = {sentence: cohort(sentence) for sentence in (391, 392, 393, 394, 397)}

    def outcome(*cines):
        try:
            return build(mixed(*cines), frames=3).exclusion.to_series()
        except ta.InputError:
            return None

    caught, lost, rows = [], [], []
    for first, (cine, other) in enumerate(permutations(cohorts.values(), 2)):
        for name in cine.subject.values.take(range(turns * first, turns * (first + 1)), mode="wrap"):
            out = outcome(cine.drop_sel(subject=name), other.sel(subject=[name]))
            caught.append(out is not None and bool(out[name]))
            lost.extend([True] * 9 if out is None else out.drop(name) != "")
    for sentence in sentences:
        cine, others = cohorts[sentence], [own for key, own in cohorts.items() if key != sentence]
        still = planting.weakened(cine, "motionless").isel(subject=[9])
        three = (own.isel(subject=slice(n, None, 3)) for n, own in enumerate([cine, *others[-2:]]))
        rows.append(
            {
                "sentence": sentence,
                "motionless": outcome(cine.isel(subject=slice(9)), still).iloc[9],
                "copy": outcome(cine, cine.isel(subject=[0]).assign_coords(subject=["copy"]))["copy"],
                "three sentences": "refused" if outcome(*three) is None else "built",
            }
        )
    print(
        f"Wrong sentences left out: {sum(caught)} of {len(caught)}. Right ones: {sum(lost)} of {len(lost)}."
    )
    table(rows)


def main(arguments=None):
    jobs = {each.__name__: each for each in (model, head, template, patients, screening)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(jobs))
    parser.add_argument("--sentences", nargs="+", type=int, default=[394, 397])
    parser.add_argument("--motion")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", ta.atlas.AlignmentWarning)
    for name in options.names:
        with TemporaryDirectory() as folder:
            jobs[name](
                options.sentences, Builder(folder, **({"motion": options.motion} if options.motion else {}))
            )


if __name__ == "__main__":
    main()
