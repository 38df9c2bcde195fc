"""Contrasts on real data: findings, false alarms, sessions, a planted difference in MRI, speed and memory.

Name the parts to run, as in ``python -m benchmarks.contrasts shuffles halves``. "speed" needs mne and nilearn
(``pip install mne nilearn``), and leaves out those that it lacks.
"""

import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import pandas as pd
import xarray as xr

import tonguearray as ta
from benchmarks import studies
from benchmarks.common import DATA, cpu_time, table
from benchmarks.designs import without_own_tests
from tonguearray.tasks import one_thread

RUNS = 1000
NEEDED = ("displacement", "included", "weight", "moving", "image", "reference_image", "affine", "node_affine")
WORDS = {"by": "word", "levels": ["tent", "tenth"]}


def findings(folder):
    """The three public studies, each beside a plainer analysis or a peer's."""
    found = ta.stats.contrast(studies.wieling(studies.wieling_table()), **WORDS)
    peer = pd.read_csv(DATA / "ema/wieling/tenth_minus_tent_mgcv.csv")["difference"].max()
    since = found["time"].values[np.flatnonzero(found["low"] <= 0)[-1] + 1 :]
    peak = float(found["difference"].max())
    table([{"Wieling: significant from": since[0], "to": since[-1], "largest": peak, "mgcv's": peer}])

    knots, rows = studies.knots(), []
    for name, data in {"whole words": knots, "their middles": ta.annotations.tokens(knots)}.items():
        found = ta.stats.contrast(data, by="place", levels=["coronal", "velar"], within="vowel")
        points = data["contour"].to_dataframe().reset_index().query("place != ''")
        cells = points.groupby(["point", "space", "subject", "vowel", "place"])["contour"].mean().unstack()
        own = (cells["velar"] - cells["coronal"]).groupby(["point", "space", "subject"]).mean()
        miss = abs(found["difference"] - own.groupby(["point", "space"]).mean().to_xarray()).max()
        figures = {
            "largest": abs(found["difference"]).max(),
            "from plain means": miss,
            "p": found["overall_p"],
        }
        rows.append({"velar minus coronal, mm": name} | {key: float(each) for key, each in figures.items()})
    table(rows)

    voicing = {"by": "voicing", "levels": ["voiceless", "voiced"], "within": ["vowel", "place"]}
    found = ta.stats.contrast(studies.closures(), **voicing)
    root = {"point": slice(-8, None), "space": 0}  # the back fifth of each speaker's usual stretch
    alone = ta.stats.contrast(found["speaker_mean"][root].mean("point"), by="level", levels=voicing["levels"])
    peak = found.isel(root).isel(point=int(found["difference"][root].argmax("point")))
    table(
        [
            {"voiced minus voiceless, mm forward": name}
            | {key: float(one[key]) for key in ("difference", "low", "high", "p_value")}
            | {"speakers": f"{int(one['agreeing'])} of {int(one['speakers'])}"}
            for name, one in {"the root's mean": alone, "its peak, corrected for all places": peak}.items()
        ]
    )


def shuffles(folder):
    """How often real data comes out significant once its labels mean nothing."""
    fans, knots = studies.closures(), ta.annotations.tokens(studies.knots())
    fans, knots = (
        each["contour"].reset_coords(drop=True).assign_coords(c=each["voicing"].variable)
        for each in (fans, knots)
    )
    ema = studies.wieling(studies.wieling_table()).rename(word="c")
    cases = [("fan splines", fans, "token"), ("DeepLabCut knots", knots, "speaker")]
    table([_false_alarms(*case) for case in [*cases, ("EMA", ema, "token"), ("EMA", ema, "speaker")]])


def _false_alarms(name, data, unit):
    """Shuffle the labels ``c`` among each speaker's tokens, or put the speakers in two groups at random."""
    random, significant, labels = np.random.default_rng(0), 0, data["c"].values.ravel()
    speakers = data["speaker" if "speaker" in data.coords else "subject"].broadcast_like(data["c"])
    owner, real = pd.factorize(speakers.values.ravel())[0], np.flatnonzero(labels != "")
    for seed in range(RUNS):
        if unit == "token":
            drawn, mixed = labels.copy(), np.lexsort((random.random(len(real)), owner[real]))
            drawn[real[np.argsort(owner[real])]] = labels[real[mixed]]
        else:
            drawn = (random.permutation(owner.max() + 1) % 2)[owner]
        shuffled = data.assign_coords(c=(data["c"].dims, drawn.reshape(data["c"].shape)))
        with without_own_tests():
            significant += (
                ta.stats.contrast(shuffled, by="c", seed=seed, permutations=1000)["overall_p"].item() <= 0.05
            )
    return {"data": name, "shuffled by": unit, "significant, %": 100 * significant / RUNS}


def atlas_shuffles(folder):
    """The same for an atlas, of two recordings a speaker. Every fourth frame is used, to save time."""
    cine = studies.speech(391)
    places = pd.DataFrame(0.0, cine["subject"].values, ["frame", "x", "y", "z"])
    atlas = ta.atlas.build(studies.halves(cine, places, lowered=0), folder / "halves.zarr")
    atlas = (
        atlas[[name for name in NEEDED if name in atlas]]
        .rename(half="c")
        .isel(frame=slice(2, None, 4))
        .load()
    )
    table([_false_alarms("atlas", atlas, unit) for unit in ("token", "speaker")])


def _each_session():
    """Each real session's tokens in order of time, and the points that it usually shows."""
    for study in (studies.closures().load(), ta.annotations.tokens(studies.knots()).load()):
        for name in study["subject"].values:
            own = study.sel(subject=[name]).dropna("token", subset=["start"])
            yield own, np.flatnonzero(np.isfinite(own["contour"].values[0, ..., 0]).mean(axis=0) > 0.5)


def halves(folder):
    """The first against the second half of each session, as it is and with the tip raised by 5 mm."""
    found = {(blocks, mm): [] for blocks in (None, False) for mm in (0, 5)}
    for own, usual in _each_session():
        late = (own["token"] >= own.sizes["token"] / 2).rename("half")
        tip = np.exp(-0.5 * ((own["point"] - usual[0]) / (0.15 * len(usual))) ** 2) * (own["space"] == "y")
        for (blocks, mm), each in found.items():
            data = own.assign(contour=own["contour"] + mm * tip * late).assign_coords(half=late)
            each.append(ta.stats.contrast(data, by="half", blocks=blocks)["overall_p"].item() <= 0.05)
    table(
        [
            {
                "units": "blocks" if blocks is None else "tokens",
                "mm": mm,
                "significant": sum(each),
                "of": len(each),
            }
            for (blocks, mm), each in found.items()
        ]
    )


def sessions(folder):
    """Each session's even against its odd repetitions, as two sessions with the probe turned by 3°."""
    palate = ta.io.read_contours(DATA / "formats/aaa/it01.tsv", palate=DATA / "formats/aaa/it01-palate.tsv")[
        "palate"
    ].values[0]
    cos, sin = np.cos(np.radians(3)), np.sin(np.radians(3))
    turn, found = np.array([[cos, sin], [-sin, cos]]), {"palates": [], "shape": [], "not aligned": []}
    for own, _ in _each_session():
        words = own["word" if "word" in own.coords else "prompt"].values[0]
        odd = pd.Series(words).groupby(words).cumcount().to_numpy() % 2 == 1
        both = xr.concat(
            [
                own.isel(token=part).drop_vars("token")
                for part in (~odd, odd)
                for part in [np.flatnonzero(part)[: odd.sum()]]
            ],
            "subject",
        )
        both = both.assign_coords(
            subject=["a", "b"], speaker=("subject", ["one"] * 2), token=range(odd.sum())
        )
        probe = np.nanmean(own["contour"].values, axis=(0, 1, 2)) - (0, 50)
        both["contour"][1] = (both["contour"].values[1] - probe) @ turn + probe
        both = both.drop_dims("palate_point", errors="ignore").assign_coords(when=("subject", [1, 2]))
        traced = both.assign(
            palate=(("subject", "palate_point", "space"), [palate, (palate - probe) @ turn + probe])
        )
        for name, data, align in zip(found, (traced, both, both), (None, None, False), strict=True):
            found[name].append(ta.stats.contrast(data, by="when", align=align)["overall_p"].item() <= 0.05)
    table([{"by": name, "significant": sum(each), "of": len(each)} for name, each in found.items()])


def planted(folder, sentences=(391, 392, 393, 394, 397)):
    """Even against odd frames of real MRI, with the dorsum lowered halfway through the odd ones."""
    rows = []
    for sentence in sentences:
        cine = studies.speech(sentence)
        places = studies.dorsum(ta.atlas.build(cine, folder / f"{sentence}.zarr"), 0.5)
        atlas = ta.atlas.build(studies.halves(cine, places), folder / f"{sentence}-halves.zarr")
        rows.append({"sentence": sentence} | score(atlas, places, ta.stats.contrast(atlas, by="half")))
    table(rows)


def score(atlas, places, found):
    """A finding's p and size, and its mean distance from where and when each speaker's was planted."""
    frames, points = [], []
    for name, (frame, *centre) in places.iterrows():
        own = atlas["source_frame"].sel(subject=f"{name}_odd").values
        frames.append(np.interp((frame - 1) / 2, own, atlas["frame"]))
        points.append(ta.atlas.transform(atlas, f"{name}_odd", round(frames[-1])).inverse.map_points(centre))
    return {
        "p": float(found["overall_p"]),
        "mm off": float(np.linalg.norm(found["peak_position"].values - np.mean(points, axis=0))),
        "frames off": float(abs(found["peak_frame"] - np.mean(frames))),
        "difference, mm": float(found["difference"].isel(found.attrs["peak"])),
    }


def speed(folder):
    """CPU seconds on one core. Ours start from the tokens; mne and nilearn get each speaker's difference."""
    words = studies.wieling_table()
    noise = np.random.default_rng(0).standard_normal((22, 2, 20_000), np.float32)
    noise[:, 1, :50] += 2
    fields = xr.DataArray(
        noise, {"word": ["tent", "tenth"], "speaker": range(22)}, ("speaker", "word", "place")
    )
    cases = {"Wieling, 41 × 101": (studies.wieling(words), 5000), "22 × 20,000": (fields, 2000)}
    rows = []
    for name, (data, count) in cases.items():
        ours = partial(ta.stats.contrast, data, **WORDS, permutations=count)
        own = ours()["speaker_difference"].values
        jobs = {"tonguearray": ours} | {peer: partial(run, own, count) for peer, run in _peers().items()}
        repeats = 5 if own.size < 10_000 else 1
        with dask.config.set(num_workers=1), one_thread():
            took = {peer: min(cpu_time(job)[1] for _ in range(repeats)) for peer, job in jobs.items()}
        rows.append({"speakers × places": name, "permutations": count} | took)
    table(rows)


def _peers():
    peers = {}
    if importlib.util.find_spec("mne"):
        from mne.stats import permutation_t_test

        peers["mne"] = partial(permutation_t_test, verbose=False)
    if importlib.util.find_spec("nilearn"):
        from nilearn.mass_univariate import permuted_ols

        peers["nilearn"] = lambda own, count: permuted_ols(
            np.ones((len(own), 1)), own, model_intercept=False, n_perm=count, verbose=0
        )
    return peers


def memory(folder):
    """The command, on the atlas paper's study size, with 5,000 permutations on two threads."""
    maker = (
        "import sys, tonguearray as ta, benchmarks.studies as s; ta.write_store(s.large_atlas(), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", maker, folder / "atlas.zarr"], check=True)
    command = ["contrast", folder / "atlas.zarr", "--by", "group", "-o", folder / "found.zarr"]
    job = subprocess.Popen(
        [sys.executable, "-m", "tonguearray", *command], env=os.environ | {"DASK_NUM_WORKERS": "2"}
    )
    used = os.wait4(job.pid, 0)[2]
    table([{"22 × 26 × 96×96×64: CPU s": used.ru_utime + used.ru_stime, "peak MB": used.ru_maxrss / 1024}])


PARTS = {
    each.__name__: each
    for each in (findings, shuffles, atlas_shuffles, halves, sessions, planted, speed, memory)
}

if __name__ == "__main__":
    # Memory comes first, as a child's peak includes that of its parent.
    for part in sys.argv[1:] or ["memory", "findings", "speed"]:
        with TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))
