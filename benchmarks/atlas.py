"""Whole atlases, from store to store: the paper's study on phantoms, real speech, and ANTsPy's templates.

python -m benchmarks.atlas [study|speech|heart|template ...]
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import pandas as pd

import tonguearray as ta
from benchmarks import peers, scoring
from benchmarks.common import DATA, cpu_time, table

# The command, which then says its peak memory. The system's own figure would include this process's.
_COMMAND = """
from tonguearray.cli import run
try:
    run()
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def timed_build(cine: Path, threads: int):
    """Run the command, as a user would. Gives the atlas, and CPU seconds, seconds and peak bytes."""
    output = cine.with_name(f"atlas-{threads}-{cine.name}")
    command = [sys.executable, "-c", _COMMAND, "atlas", "build", cine, "-o", output]
    os.sync()  # or the disk would still be busy with the input
    before, settings = os.times(), os.environ | {"DASK_NUM_WORKERS": str(threads)}
    said = subprocess.run(command, check=True, capture_output=True, env=settings).stdout
    spent = np.subtract(os.times(), before)
    return ta.open_store(output), float(spent[2:4].sum()), float(spent[4]), 1024 * int(said.split()[-1])


def recipe_seconds(cine, atlas, samples):
    """greedy's CPU time for the paper's 4 x subjects x (frames + 1) registrations, from a sample of them.

    It is spared the affine stage: each sample registers an aligned frame to the atlas's.
    """
    aligned, seconds = ta.atlas.aligned(atlas, cine, normalise=True), []
    subjects, frames = aligned.shape[:2]
    for n in range(samples):
        frame = (2 * n + 1) * frames // (2 * samples)
        pair = ta.volume(atlas.isel(frame=frame)), aligned[n % subjects, frame].compute()
        seconds.append(peers.register("greedy", *pair, affine=False)[1])
    return 4 * subjects * (frames + 1) * float(np.mean(seconds))


def study_cohort(subjects, folder):
    """Return the paper's study. Simulating it takes minutes, so $TONGUEARRAY_STUDY may name a saved copy."""
    url = folder / "study.zarr"
    if saved := os.environ.get("TONGUEARRAY_STUDY"):
        return ta.write_store(ta.open_store(saved).isel(subject=slice(subjects)), url)
    return ta.write_store(ta.phantom.cohort(subjects, seed=21), url)


def study(folder):
    group = ta.phantom.speakers(22, seed=21)
    cine = study_cohort(22, folder)
    ta.atlas.build(cine.isel(subject=[0, 1], frame=slice(4)), folder / "compiles.zarr")
    runs = {threads: timed_build(folder / "study.zarr", threads) for threads in (1, 2)}
    atlas = runs[1][0]
    greedy, errors = (
        recipe_seconds(cine, atlas, 5),
        ta.phantom.atlas_errors(atlas, group, frames=range(0, 26, 2)),
    )
    table(
        [
            {
                "cores": cores,
                "seconds": wall,
                "CPU s": cpu,
                "greedy's CPU s": greedy,
                "ratio": greedy / cpu,
                "peak GB": peak / 1e9,
            }
            for cores, (_, cpu, wall, peak) in runs.items()
        ]
    )
    spreads = {
        "before": (errors.tissue_spread_before, errors.event_sd_before),
        "after": (errors.tissue_spread, errors.event_sd),
    }
    table(
        [
            {"": when, "tissue, mm": mm} | {f"SD of /{e}/": sd for e, sd in events.items()}
            for when, (mm, events) in spreads.items()
        ]
    )
    table(
        [
            {
                "least Jacobian": atlas.least_jacobian.min().item(),
                "there and back, mm": atlas.inverse_error.max().item(),
                "page, MB": ta.report.write_page(atlas, folder / "page.html", cine=cine).stat().st_size / 1e6,
                "same on 1 and 2": atlas.equals(runs[2][0]),
            }
        ]
    )


def speech(folder):
    rows = []
    for sentence in (359, 391, 393, 397):
        source, store = DATA / f"mri/speech/{sentence}", folder / f"{sentence}.zarr"
        cine = ta.write_store(ta.io.read_cine(source / "cohort.csv"), store)
        if not rows:
            ta.atlas.build(cine.isel(subject=[0, 1], frame=slice(4)), folder / "loads.zarr")
        with dask.config.set(num_workers=1):
            atlas, cpu = cpu_time(partial(ta.atlas.build, cine, store.with_suffix(".atlas")))
        atlas.load()
        row = {
            "sentence": sentence,
            "speakers": cine.sizes["subject"],
            "frames": atlas.sizes["frame"],
            "CPU s": cpu,
        }
        row["greedy's recipe, times ours"] = recipe_seconds(cine, atlas, 10) / cpu
        if "mask" in cine:
            row["mask Dice"] = float(
                np.mean(
                    [
                        scoring.dice(own, atlas.mask)
                        for own in ta.atlas.aligned(atlas, cine, name="mask").values
                    ]
                )
            )
        else:
            marks = pd.read_csv(source / "landmarks.csv")
            row["landmarks, mm"], row["lip correlation"] = scoring.landmark_spread(atlas, marks)
            ends = zip(cine.subject.values, cine.length.values - 1, strict=True)
            evenly = [
                scoring.landmarks_at(marks, name, np.linspace(0, end, row["frames"])) for name, end in ends
            ]
            row["with even time"] = scoring.lip_correlation(evenly)
        rows.append(row)
    table(rows)


def heart(folder):
    files = sorted((DATA / "mri/heart").glob("*_cine.nii.gz"))
    rows = pd.DataFrame(
        {
            "subject": [p.name[:10] for p in files],
            "image": files,
            "mask": [str(p).replace("_cine", "_labels") for p in files],
        }
    )
    rows.to_csv(folder / "hearts.csv", index=False)
    cine = ta.write_store(ta.io.read_cine(folder / "hearts.csv"), folder / "hearts.zarr")
    atlas, cpu = cpu_time(lambda: ta.atlas.build(cine, folder / "heart.zarr"))
    table(
        [
            {
                "hearts": len(files),
                "included": int(atlas.included.all("frame").sum()),
                "CPU s": cpu,
                "least Jacobian": atlas.least_jacobian.min().item(),
            }
        ]
    )


def template(folder):
    """One template from each subject's single image, by us and by ANTsPy's ``build_template``."""
    group, tissue = ta.phantom.speakers(4, shape=(32, 32, 32), seed=21), ta.phantom.tongue_points()
    speech = ta.io.read_cine(DATA / "mri/speech/359/cohort.csv").isel(frame=[30]).load()
    marks = pd.read_csv(DATA / "mri/speech/359/landmarks.csv")
    cohorts = {
        "phantom 32×32×32 (4)": (
            ta.phantom.movies(group).isel(frame=[0]).load(),
            [s.from_tissue(tissue, s.phase(0)) for s in group],
        ),
        "speech 359, frame 30 (5)": (
            speech,
            [scoring.landmarks_at(marks, name, [30])[0] for name in speech.subject.values],
        ),
    }
    rows = []
    for name, (cine, points) in cohorts.items():
        for _ in range(2):  # the first loads the compiled kernels
            build = partial(ta.atlas.reference_space, cine, folder / "space.zarr", overwrite=True)
            space, cpu = cpu_time(build)
        ours = [ta.atlas.transform(space, subject) for subject in cine.subject.values]
        theirs = peers.template([ta.volume(cine.isel(subject=n, frame=0)) for n in range(len(points))])
        for method, (maps, seconds) in {"tonguearray": (ours, cpu), "ANTsPy": theirs}.items():
            placed = [each.inverse.map_points(own) for each, own in zip(maps, points, strict=True)]
            rows.append(
                {"data": name, "method": method, "CPU s": seconds, "spread, mm": scoring.spread(placed)}
            )
    table(rows)


def main(names=()):
    jobs = {each.__name__: each for each in (study, speech, heart, template)}
    for name in names or jobs:
        with TemporaryDirectory() as folder:
            jobs[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
