"""Pairs of images: ours beside greedy, DIPY, ANTs, elastix and DIS flow, on one core each.

python -m benchmarks.registration [phantoms|hippocampus|speech|frames|heart ...] [--peers greedy DIS ...]
"""

import argparse
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

import tonguearray as ta
from benchmarks import peers
from benchmarks.common import DATA, cpu_time, table
from benchmarks.scoring import dice, landmarks_at
from tonguearray.grid import grid_of
from tonguearray.tasks import one_thread

_PHANTOMS = {(48, 48, 48): 3, (96, 96, 64): 2, (128, 128, 128): 1, (192, 192, 192): 1}  # pairs of each shape
_MOST_FOR_ANTS = 96 * 96 * 64  # voxels: beyond this a pair takes ANTs from a quarter of an hour up


def miss(start, end, transform):
    return np.linalg.norm(transform.map_points(start) - end, axis=1).mean()


def overlap(fixed, moving, labels, transform):
    return dice(fixed, transform.resample(moving, labels=True), labels)


def phantoms():
    tissue = ta.phantom.tongue_points()
    for shape, count in _PHANTOMS.items():
        group = ta.phantom.speakers(2 * count, shape=shape, seed=11)
        seen = [(each.image(12), each.from_tissue(tissue, each.phase(12))) for each in group]
        pairs = [(a, b, partial(miss, p, q)) for (a, p), (b, q) in zip(seen[::2], seen[1::2], strict=True)]
        yield f"phantom {'×'.join(map(str, shape))}", "error, mm", pairs


def hippocampus():
    folder, read = DATA / "mri/hippocampus", ta.io.read_volume
    cases = [
        (read(path), read(folder / "labels" / path.name)) for path in sorted(folder.glob("images/*.nii.gz"))
    ]
    pairs = [
        (a, b, partial(overlap, p, q, (1, 2))) for (a, p), (b, q) in zip(cases[::2], cases[1::2], strict=True)
    ]
    yield "hippocampus", "Dice", pairs


def speech():
    def means(sentence):
        cine = ta.io.read_cine(DATA / f"mri/speech/{sentence}/cohort.csv").load()
        return {name: ta.volume(cine.sel(subject=name).mean("frame")) for name in cine.subject.values}

    marks, images = pd.read_csv(DATA / "mri/speech/359/landmarks.csv"), means(359)
    points = {
        name: landmarks_at(marks, name, marks[marks.subject == name].frame.unique()).mean(axis=0)
        for name in images
    }
    pairs = [(images[a], images[b], partial(miss, points[a], points[b])) for a, b in combinations(images, 2)]
    yield "speech 359", "landmarks, mm", pairs

    images, regions = means(393), {}
    for name, image in images.items():
        traced = ta.io.read_cine([DATA / f"mri/speech/393/{name}_regions.nii.gz"]).image.values[0]
        regions[name] = image.copy(
            data=np.argmax([(traced == label).sum(axis=0) for label in range(4)], axis=0)
        )
    pairs = [
        (images[a], images[b], partial(overlap, regions[a], regions[b], (1, 2)))
        for a, b in combinations(images, 2)
    ]
    yield "speech 393", "Dice", pairs


def frames():
    """Single frames are noisier than means, and show the speakers in unlike postures."""
    for sentence in (391, 392, 393, 394, 397):
        folder, moments = DATA / f"mri/speech/{sentence}", []
        cine = ta.io.read_cine(folder / "cohort.csv").load()
        for name, length in zip(cine.subject.values, cine.length.values, strict=True):
            traced = ta.io.read_cine([folder / f"{name}_regions.nii.gz"]).image.values[0]
            chosen = np.linspace(0, length - 1, 4).round().astype(int)
            images = {frame: ta.volume(cine.sel(subject=name, frame=frame)) for frame in chosen}
            moments.append([(image, image.copy(data=traced[frame])) for frame, image in images.items()])
        pairs = [
            (a, b, partial(overlap, p, q, (1, 2)))
            for speakers in zip(*moments, strict=True)
            for (a, p), (b, q) in combinations(speakers, 2)
        ]
        yield f"frames of {sentence}", "Dice", pairs


def heart():
    cases = []
    for path in sorted((DATA / "mri/heart").glob("*_cine.nii.gz")):
        labels = path.with_name(path.name.replace("cine", "labels"))
        fullest = int((ta.io.read_cine([labels]).image[0] == 1).sum(("z", "y", "x")).values.argmax())
        cases.append([ta.io.read_volume(each, frame=fullest) for each in (path, labels)])
    pairs = [
        (a, b, partial(overlap, p, q, (1,)))
        for (a, p), (b, q) in zip(cases, cases[1:] + cases[:1], strict=True)
    ]
    yield "heart", "Dice", pairs


def ours(fixed, moving):
    with one_thread():
        return cpu_time(lambda: list(map(ta.registration.register, fixed, moving)))


def soundness(transform, fixed):
    """The smallest Jacobian, and the largest miss in voxels on the way there and back."""
    grid = grid_of(fixed)
    points = grid.points()[::2, ::2, ::2]
    back = transform.inverse.map_points(transform.map_points(points))
    return float(transform.jacobian().min()), np.abs(grid.to_index(back) - grid.to_index(points)).max()


def compare(name, measure, pairs, others):
    fixed, moving, _ = zip(*pairs, strict=True)
    ours(fixed[:1], moving[:1])  # loads the compiled kernels
    rows = []
    for method in ("tonguearray", *others):
        if method == "ANTs" and pairs[0][0].size > _MOST_FOR_ANTS:
            continue
        if method in peers.FLAT_PEERS and min(pairs[0][0].shape) > 1:
            continue
        run = ours if method == "tonguearray" else partial(peers.register_all, method)
        found, seconds = run(fixed, moving)
        scores = [score(transform) for transform, (*_, score) in zip(found, pairs, strict=True)]
        seconds /= len(pairs)
        row = {"data": f"{name} ({len(pairs)})", "method": method, "CPU s": seconds}
        row["times ours"] = seconds / rows[0]["CPU s"] if rows else 1
        row |= {
            "measure": measure,
            "mean": float(np.mean(scores)),
            "worst": float((min if measure == "Dice" else max)(scores)),
        }
        if not rows:
            figures = np.array(list(map(soundness, found, fixed)))
            row |= {"least Jacobian": figures[:, 0].min(), "there and back, voxels": figures[:, 1].max()}
        rows.append(row)
    table(rows)


def main(arguments=None):
    sets = {each.__name__: each for each in (phantoms, hippocampus, speech, frames, heart)}
    known = peers.PEERS + peers.FLAT_PEERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(sets))
    parser.add_argument("--peers", nargs="*", default=known, choices=known)
    chosen = parser.parse_args(arguments)
    for name in chosen.sets:
        for case in sets[name]():
            compare(*case, chosen.peers)


if __name__ == "__main__":
    main()
