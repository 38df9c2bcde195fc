"""How the atlas scales: ``python -m benchmarks.scaling cohort|long|mean|cores``. Linux only.

cohort  time and a worker's peak memory for 220 subjects against 22
long    time, memory and the use of two cores for ten speakers of 750 and 3,000 frames
mean    a lazy group mean over three times the workers' memory
cores   an estimate for 16, 64 and 256 cores, from the measured tasks of a real build
"""

import argparse
import heapq
import logging
import re
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import psutil
import xarray as xr
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from scipy import ndimage

import tonguearray as ta
from benchmarks.atlas import study_cohort, timed_build
from benchmarks.common import DATA, table
from tonguearray.cluster import connect
from tonguearray.tasks import compute

FRAMES = 26
FULL, SMALL = (96, 96, 64), (24, 24, 16)
WORKER_BYTES = 700_000_000


def repeated(dataset: xr.Dataset, subjects: int, url: Path) -> xr.Dataset:
    """A store of the same speakers again and again under new names. Simulating each would take longest."""
    names = [f"S{number:04}" for number in range(subjects)]
    chosen = dataset.isel(subject=np.arange(subjects) % dataset.sizes["subject"])
    return ta.write_store(chosen.drop_vars("speaker", errors="ignore").assign_coords(subject=names), url)


def simulated(subjects: int, shape: tuple[int, int, int], folder: Path) -> xr.Dataset:
    return ta.write_store(ta.phantom.cohort(subjects, frames=FRAMES, shape=shape), folder / "simulated.zarr")


def megabytes(process: int, field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


def cohort(folder: Path) -> None:
    """Each size gets a new worker process, warmed up by a tiny build."""
    base, rows = simulated(22, SMALL, folder), []
    for subjects in (22, 220):
        cine = repeated(base, subjects, folder / f"{subjects}.zarr")
        with connect(1) as client:
            ta.atlas.build(base.isel(subject=slice(3), frame=slice(4)), folder / "warm.zarr", overwrite=True)
            worker = psutil.Process(client.cluster.workers[0].pid)
            Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # forget the peak so far
            resting = megabytes(worker.pid, "VmRSS")
            start = time.process_time() + sum(worker.cpu_times()[:2])
            ta.atlas.build(cine, folder / f"atlas-{subjects}.zarr", keep_all=True)
            seconds = time.process_time() + sum(worker.cpu_times()[:2]) - start
            peak = megabytes(worker.pid, "VmHWM")
        rows.append({"subjects": subjects, "CPU s": seconds, "worker's peak MB": peak, "at rest MB": resting})
    table([*rows, {"subjects": "ratio"} | {key: rows[1][key] / rows[0][key] for key in list(rows[0])[1:3]}])


def long(folder: Path) -> None:
    """Each real speaker's five sentences follow one another again and again, on 84 x 84 pixels."""
    sentences = [
        ta.io.read_cine(DATA / f"mri/speech/{n}/cohort.csv").load() for n in (391, 392, 393, 394, 397)
    ]
    random, rows = np.random.default_rng(0), []
    for frames in (750, 3000):
        order, movies = random.integers(5, size=frames // 90), {}
        for name in sentences[0].subject.values:
            own = [each.sel(subject=name) for each in sentences]
            movie = np.concatenate([own[n].image.values[: int(own[n].length), :, :, 0] for n in order])
            movie = ndimage.zoom(
                movie[np.linspace(0, len(movie) - 1, frames).astype(int)], (1, 84 / 68, 84 / 68), order=1
            )
            movies[name] = (movie + random.normal(0, 2, movie.shape)).astype(np.float32)[:, ::-1]
        url = folder / f"{frames}.zarr"
        ta.write_store(ta.io.cine_from_arrays(movies, spacing=2.38, frame_rate=23.18), url)
        atlas, cpu, wall, peak = timed_build(url, 2)
        found = {"seconds": wall, "CPU s": cpu, "peak MB": peak / 1e6}
        rows.append({"frames": frames, **found, "speakers kept": int((atlas.weight > 0).sum())})
    table(rows)


def mean(folder: Path) -> None:
    pair = simulated(2, FULL, folder)
    atlas = ta.atlas.build(pair, folder / "pair.zarr")
    one = ta.atlas.aligned(atlas, pair)
    subjects = 2 * int(np.ceil(3 * 2 * WORKER_BYTES / one.nbytes))
    aligned = ta.atlas.aligned(
        repeated(atlas, subjects, folder / "atlas.zarr"),
        repeated(pair.drop_vars("mask"), subjects, folder / "cine.zarr"),
    )
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, **options) as cluster,
        Client(cluster),
    ):
        workers = [nanny.pid for nanny in cluster.workers.values()]
        result = aligned.mean("subject").values
        assert workers == [nanny.pid for nanny in cluster.workers.values()], "a worker was restarted"
        peak = max(megabytes(worker, "VmHWM") for worker in workers)
    error = np.nanmax(np.abs(result - one.mean("subject").values)) / np.nanmax(result)
    sizes = {"aligned MB": aligned.nbytes / 1e6, "workers' limits MB": 2 * WORKER_BYTES / 1e6}
    table([{"subjects": subjects} | sizes | {"a worker's peak MB": peak, "relative error": float(error)}])


class Graphs(Callback):
    """For each graph that is computed: every task's CPU seconds, and the tasks that it needs.

    ``seconds`` also counts Dask's local scheduler, for which a replay charges a cluster's.
    """

    def __init__(self) -> None:
        self.graphs: list[dict] = []
        self.seconds = 0.0

    def _start(self, graph):
        self.graphs.append({})
        self.seconds -= time.process_time()

    def _finish(self, graph, state, failed):
        self.seconds += time.process_time()

    def _pretask(self, key, graph, state):
        self.began = time.process_time()

    def _posttask(self, key, result, graph, state, worker):
        needs = [other for other in state["dependencies"][key] if other in self.graphs[-1]]
        self.graphs[-1][key] = time.process_time() - self.began, needs


def makespan(graph: dict, cores: int) -> float:
    """Seconds for a graph if each task starts as soon as its inputs and a core are ready."""
    users, waiting = defaultdict(list), {key: len(needs) for key, (_, needs) in graph.items()}
    for key, (_, needs) in graph.items():
        for need in needs:
            users[need].append(key)
    order = {key: number for number, key in enumerate(graph)}
    ready = [(0.0, order[key], key) for key in graph if not waiting[key]]
    free, ends = [0.0] * cores, {}
    while ready:
        since, _, key = heapq.heappop(ready)
        ends[key] = max(since, heapq.heappop(free)) + graph[key][0]
        heapq.heappush(free, ends[key])
        for user in users[key]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (max(ends[need] for need in graph[user][1]), order[user], user))
    return max(ends.values(), default=0.0)


def scheduler_costs() -> tuple[float, float]:
    """The driver's CPU seconds for one graph, and for each task in it, on a real cluster."""
    with connect(1):
        seconds = []
        for tasks, graphs in ((1, 1), (1, 20), (1000, 1)):
            calls = [[dask.delayed(abs)(number) for number in range(tasks)] for _ in range(graphs)]
            start = time.process_time()
            for graph in calls:
                compute(graph)
            seconds.append((time.process_time() - start) / graphs / tasks)
    return seconds[1], seconds[2]


def replayed(graphs: list[dict], cores: int, per_graph: float, per_task: float) -> float:
    """Seconds for graphs in turn, each of which waits for its workers or for the scheduler."""
    return sum(per_graph + max(makespan(graph, cores), per_task * len(graph)) for graph in graphs)


def cores(folder: Path, subjects: int) -> None:
    """The driver and the scheduler are serial. Disks, the network and the queue are taken to cost nothing."""
    cine = base = study_cohort(subjects, folder)
    ta.atlas.build(base.isel(subject=slice(2), frame=slice(4)), folder / "warm.zarr")
    with dask.config.set(scheduler="sync"), Graphs() as measured:
        start = time.process_time()
        ta.atlas.build(cine, folder / "atlas.zarr")
        total = time.process_time() - start
    per_graph, per_task = scheduler_costs()
    work = [sum(seconds for seconds, _ in graph.values()) for graph in measured.graphs]
    driver, widest = total - measured.seconds, len(measured.graphs[int(np.argmax(work))])
    counts = {"graphs": len(work), "tasks": sum(map(len, measured.graphs)), "tasks in the costliest": widest}
    table(
        [
            {"subjects": subjects, "CPU s": total, "in the driver": driver, "ms a task": 1e3 * per_task}
            | counts
        ]
    )
    rows = []
    for count in (16, 64, 256):
        seconds = driver + replayed(measured.graphs, count, per_graph, per_task)
        rows.append({"cores": count, "estimated s": seconds, "estimated speed-up": total / seconds})
    table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", default="cohort", choices=["cohort", "long", "mean", "cores"])
    parser.add_argument("--subjects", type=int, default=22, help="for `cores`")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if arguments.part == "cores":
            cores(Path(scratch), arguments.subjects)
        else:
            {"cohort": cohort, "long": long, "mean": mean}[arguments.part](Path(scratch))
