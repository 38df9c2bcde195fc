"""Whole corpora, from files to a finding: ``python -m benchmarks.corpora PART [--scale 0.1]``. Linux only.

clips     100 MRI clips and one 30 times as long, beside an even corpus with as many frames
many      the same with 1,000 clips
ema       2,000 EMA recordings with sound, 60% of them by one of 20 speakers, beside an even corpus
tenfold   100 clips against 1,000, and 200 EMA recordings against 2,000
realtime  300,000 frames of 84 x 84, and an estimate for 64 cores as in `benchmarks.scaling`
frame     the bytes that opening a store and reading one frame fetch from a folder, a zip and S3 on loopback

``--scale`` multiplies the number of recordings. Each command runs in a fork of this process, on two threads,
so its time leaves out the imports and its memory counts them. Clips repeat one real word, "apa", with noise.
"""

import argparse
import contextlib
import importlib
import io
import logging
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import av
import dask
import numpy as np
import pandas as pd
from praatio import textgrid
from scipy.io import wavfile

import tonguearray as ta
from benchmarks.common import DATA, table
from benchmarks.scaling import Graphs, replayed, scheduler_costs
from tonguearray.cli import run as command_line
from tonguearray.store.sources import StoreLocation

CLIP, FIRST, TRACED, RATE = 100, 140, 170, 83.28  # frames of the real video
PHONES = [(0.05, 0.66, "a"), (0.66, 0.92, "p"), (0.92, 1.15, "a")]  # in each 1.2 s
SENSORS = {"TT": (20, 0), "TB": (0, 14), "TD": (-20, 12), "UL": (42, 8), "LL": (40, -12), "JAW": (32, -18)}
EMA_SECONDS, EMA_RATE, SOUND_RATE = 3.6, 250, 16_000
DIFFERENT_TAKES = 16  # which then repeat, too far apart for compression to gain by it

IMPORTS = {"cine": f"cine {{0}}.csv --mm-per-pixel 2.4 --frame-rate {RATE}", "ema": "ema {0}"}
STEPS = [
    "merge rest.zarr last.zarr -o all.zarr",
    "segment all.zarr -o masks.zarr",
    "measure {data}.zarr -o measures.zarr",
    "gestures measures.zarr -o gestures.zarr",
    "tokens measures.zarr --match a,p -o tokens.zarr",
    "contrast tokens.zarr --by label --levels a,p --variable lip_aperture -o contrast.zarr",
    "report measures.zarr -o measures.html",
    "export measures.zarr -o measures.parquet",
]


def write_labels(path: Path, seconds: float) -> None:
    starts = np.arange(0, seconds, CLIP / RATE)
    phones = [(t + a, t + b, label) for t in starts for a, b, label in PHONES if t + b < seconds]
    labels = textgrid.Textgrid(0, seconds)
    labels.addTier(textgrid.IntervalTier("phones", phones, 0, seconds))
    labels.save(str(path), "long_textgrid", includeBlankSpaces=True)


def write_clips(folder: Path, lengths: list[int]) -> None:
    """Videos with a traced frame and labels, listed in rest.csv and last.csv."""
    with av.open(DATA / "mri/with-audio/sub001_2drt_01_vcv1_r1_video.mp4") as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)][FIRST:][:CLIP]
    random, names = np.random.default_rng(0), [f"S{number:05}" for number in range(len(lengths))]
    takes = [(length, number % DIFFERENT_TAKES) for number, length in enumerate(lengths)]
    for length, take in sorted(set(takes)):
        with av.open(folder / f"{length}-{take}.mp4", "w") as video:
            stream = video.add_stream("mpeg4", rate=83, width=84, height=84, bit_rate=3_000_000)
            for number in range(length):
                noisy = np.clip(frames[number % CLIP] + random.normal(0, 2, (84, 84)), 0, 255).astype(
                    np.uint8
                )
                video.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, format="gray")))
            video.mux(stream.encode())
        write_labels(folder / f"{length}-{take}.TextGrid", length / RATE)
    for name, (length, take) in zip(names, takes, strict=True):
        for suffix in ("mp4", "TextGrid"):
            os.link(folder / f"{length}-{take}.{suffix}", folder / f"{name}.{suffix}")
    mask = DATA / "mri/with-audio/sub001_frame170_regions.nii.gz"
    rows = pd.DataFrame({"subject": names, "image": [f"{name}.mp4" for name in names], "mask": mask})
    rows = rows.assign(mask_frame=TRACED - FIRST)
    rows[:-1].to_csv(folder / "rest.csv", index=False)
    rows[-1:].to_csv(folder / "last.csv", index=False)


def write_sweeps(folder: Path, counts: list[int]) -> None:
    """A folder of EMA recordings for each speaker, in rest/ and last/. The lips close in each /p/."""
    random, times = np.random.default_rng(0), np.arange(int(EMA_SECONDS * EMA_RATE)) / EMA_RATE
    closure = np.exp(-(((times % (CLIP / RATE) - 0.79) / 0.12) ** 2))
    for speaker, count in enumerate(counts):
        own = folder / ("last" if speaker >= len(counts) - 2 else "rest") / f"speaker{speaker:02}"
        own.mkdir(parents=True)
        for number in range(min(count, DIFFERENT_TAKES)):
            columns = {"time": times}
            for name, (x, y) in SENSORS.items():
                for axis, place in zip("xyz", (x, y + 12 * closure * (name == "LL"), 0), strict=True):
                    columns[f"{name}_{axis}"] = place + random.normal(0, 0.1, times.size)
            pd.DataFrame(columns).to_csv(own / f"take{number}.csv", index=False, float_format="%.4f")
            sound = random.normal(0, 300, int(EMA_SECONDS * SOUND_RATE)).astype(np.int16)
            wavfile.write(own / f"take{number}.wav", SOUND_RATE, sound)
            write_labels(own / f"take{number}.TextGrid", EMA_SECONDS)
        for number in range(DIFFERENT_TAKES, count):
            for suffix in ("csv", "wav", "TextGrid"):
                os.link(own / f"take{number % DIFFERENT_TAKES}.{suffix}", own / f"take{number}.{suffix}")


def run(folder: Path, command: str, replay: bool = False) -> dict:
    """Run one command in a fork. Return its CPU seconds, peak memory and output's size, and any graphs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        found = pool.submit(_run, folder, command, replay).result()
    output = folder / command.split()[-1]
    files = [path for path in (output, *output.rglob("*")) if path.is_file()]
    return found | {"disk MB": sum(path.stat().st_size for path in files) / 1e6}


def _run(folder: Path, command: str, replay: bool) -> dict:
    os.chdir(folder)
    sys.argv, graphs, said = ["tonguearray", *command.split()], Graphs(), io.StringIO()
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set({"scheduler": "sync"} if replay else {"num_workers": 2}))
        for context in (
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
            *[graphs] * replay,
        ):
            stack.enter_context(context)
        start = time.process_time()
        try:
            command_line()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"{command}: {stop.code} {said.getvalue()}") from None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    seconds = time.process_time() - start
    return {"CPU s": seconds, "peak MB": peak, "graphs": graphs.graphs, "driver": seconds - graphs.seconds}


def study(kind: str, sizes: list[int], replay: bool = False) -> dict[str, dict]:
    """Write a corpus, and take it through every command."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (write_clips if kind == "cine" else write_sweeps)(folder, sizes)
        rest, last = (
            run(folder, f"import {IMPORTS[kind].format(name)} -o {name}.zarr", replay)
            for name in ("rest", "last")
        )
        found = {"import": {key: rest[key] + last[key] for key in rest}}
        found["import"]["peak MB"] = max(rest["peak MB"], last["peak MB"])
        for step in STEPS:
            if kind == "cine" or not step.startswith("segment"):
                found[step.split()[0]] = run(
                    folder, step.format(data="masks" if kind == "cine" else "all"), replay
                )
    return found


def compare(title: str, first: dict[str, dict], second: dict[str, dict]) -> None:
    """Print the second corpus's figures, each with its ratio to the first's."""
    for found in (first, second):
        total = {key: sum(row[key] for row in found.values()) for key in ("CPU s", "disk MB")}
        found["all"] = total | {"peak MB": max(row["peak MB"] for row in found.values())}
    rows = []
    for step, own in second.items():
        cells = {
            key: f"{own[key]:.3g} ({own[key] / first[step][key]:.2f})"
            for key in ("CPU s", "disk MB", "peak MB")
        }
        rows.append({title: step} | cells)
    table(rows)


def clips(count: int) -> None:
    uneven = [CLIP] * count + [30 * CLIP]
    even = [round(np.mean(uneven))] * len(uneven)
    compare(f"{count} clips and a long one", study("cine", even), study("cine", uneven))


def ema(count: int) -> None:
    uneven = [max(round(0.4 * count / 19), 1)] * 19 + [round(0.6 * count)]
    even = [len(share) for share in np.array_split(range(sum(uneven)), 20)]
    compare(f"{sum(uneven)} EMA recordings", study("ema", even), study("ema", uneven))


def tenfold(scale: float) -> None:
    count, each = max(round(100 * scale), 6), max(round(10 * scale), 1)
    compare(f"{10 * count} clips", study("cine", [CLIP] * count), study("cine", [CLIP] * 10 * count))
    compare(f"{200 * each} EMA recordings", study("ema", [each] * 20), study("ema", [10 * each] * 20))


def realtime(count: int) -> None:
    found = study("cine", [30 * CLIP] * count, replay=True)
    costs, rows = scheduler_costs(), []
    for step in ("import", "segment", "measure", "tokens", "contrast"):
        seconds, graphs, driver = (found[step][key] for key in ("CPU s", "graphs", "driver"))
        rows.append(
            {
                "step": step,
                "CPU s": seconds,
                "in the driver": driver,
                "tasks": sum(map(len, graphs)),
                "s on 64 cores": driver + replayed(graphs, 64, *costs),
            }
        )
    rows.append({"step": "all"} | {key: sum(row[key] for row in rows) for key in list(rows[0])[1:]})
    for row in rows:
        row |= {
            "ms a frame": 1e3 * row["CPU s"] / (30 * CLIP * count),
            "speed-up": row["CPU s"] / row["s on 64 cores"],
        }
    table(rows)


def frame(count: int) -> None:
    import fsspec
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    keys = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    keys |= {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "DEFAULT_REGION": "us-east-1",
    }
    os.environ.update({f"AWS_{name}": value for name, value in keys.items()} | {"no_proxy": "127.0.0.1"})
    fsspec.filesystem("s3").mkdir("corpus")
    fetched, rows = [], []

    def counting(*arguments, read=StoreLocation.read, **options):
        fetched.append(len(content := read(*arguments, **options)))
        return content

    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_clips(Path(scratch), [30 * CLIP] + [CLIP] * count)
        ta.write_store(ta.io.read_cine("rest.csv", mm_per_pixel=2.4, frame_rate=RATE), "cine.zarr")
        for url in ("cine.zarr", "cine.zip", "s3://corpus/cine.zarr"):
            if url != "cine.zarr":
                ta.store.copy("cine.zarr", url)
            fetched.clear()
            with mock.patch.object(StoreLocation, "read", counting):
                ta.open_store(url).image.sel(subject="S00000").isel(frame=1234).load()
            rows.append({"store": url, "requests": len(fetched), "MB": sum(fetched) / 1e6})
    server.stop()
    table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["clips", "many", "ema", "tenfold", "realtime", "frame"])
    parser.add_argument("--scale", type=float, default=1.0)
    given = parser.parse_args()
    for package in ("io", "store", "cine", "measures", "annotations", "stats", "report", "export"):
        module = importlib.import_module(f"tonguearray.{package}")
        for name in module.__all__:  # imported here, once, so that no command's time includes it
            getattr(module, name)
    counts = {"clips": 100, "many": 1000, "ema": 2000, "realtime": 100, "frame": 100}
    parts = {"clips": clips, "many": clips, "ema": ema, "realtime": realtime, "frame": frame}
    if given.part == "tenfold":
        tenfold(given.scale)
    else:
        parts[given.part](max(round(counts[given.part] * given.scale), 2))
