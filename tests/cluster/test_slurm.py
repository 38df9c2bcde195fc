"""A real SLURM. `.ci/with-slurm make test` starts a private one, so no site's queue is ever used."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

import tonguearray as ta
from tests.cluster.jobs import JOBS
from tests.store.cohorts import contents
from tonguearray.cluster import connect
from tonguearray.tasks import compute, reporting, task

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("TONGUEARRAY_TEST_SLURM" not in os.environ, reason="run it under .ci/with-slurm"),
]
DEPLOY = Path(__file__).parents[2] / "deploy"


def profile(folder, most=2, patience="30s", **settings):
    """The example profile, made small. Its jobs are named after the test's folder."""
    document = yaml.safe_load((DEPLOY / "slurm.yaml").read_text())
    places = {"log-directory": str(folder), "shared-temp-directory": str(folder)}
    size = {"cores": 2, "processes": 2, "memory": "4GB", "name": folder.name}
    document["jobqueue"]["slurm"] |= places | size | settings
    document["distributed"] = {"adaptive": {"maximum": most}, "deploy": {"lost-worker-timeout": "1s"}}
    document["distributed"]["comm"] = {"timeouts": {"tcp": patience}}
    (folder / "slurm.yaml").write_text(yaml.safe_dump(document))
    return folder / "slurm.yaml"


def jobs_of(folder):
    command = ["squeue", "--noheader", "--format=%i", "--states=PENDING,RUNNING", f"--name={folder.name}"]
    return subprocess.check_output(command, text=True).split()


def test_both_main_jobs_give_the_same_bytes_though_a_job_is_cancelled(inputs, on_threads, tmp_path):
    cancelled = []

    def cancel(label, done, total):
        if label.startswith("Atlas frames") and not cancelled:
            cancelled.extend(jobs_of(tmp_path))
            subprocess.run(["scancel", *cancelled], check=True)
            while client.nthreads():
                time.sleep(0.05)

    with connect(profile(tmp_path)) as client, reporting(cancel):
        for job in on_threads:
            JOBS[job](inputs, tmp_path / job)
        assert len(cancelled) == len(jobs_of(tmp_path)) == 1
        assert jobs_of(tmp_path) != cancelled
    assert jobs_of(tmp_path) == []
    assert {job: contents(tmp_path / job) for job in on_threads} == on_threads


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"queue": "absent"}, "Invalid partition"),
        ({"job-script-prologue": ["exit 1"]}, "end before they connect"),
    ],
)
def test_jobs_that_cannot_work_are_an_error_and_not_a_wait(tmp_path, settings, message):
    with pytest.raises(ta.TongueArrayError, match=message), connect(profile(tmp_path, **settings)):
        compute([task(abs, 1)])


def test_the_driver_script_runs_a_command_that_submits_its_own_workers(inputs, tmp_path):
    command = [
        "copy",
        inputs / "cine.zarr",
        "-o",
        "a b.zarr",
        "--cluster",
        profile(tmp_path, cores=1, processes=1, most=1),
    ]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    submit = ["sbatch", f"--job-name={tmp_path.name}", DEPLOY / "driver.sbatch", *command]
    subprocess.run(submit, cwd=tmp_path, env=environment, check=True)
    deadline = time.monotonic() + 120
    while jobs_of(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert contents(tmp_path / "a b.zarr") == contents(inputs / "cine.zarr")
    assert jobs_of(tmp_path) == []


def test_the_cluster_grows_onto_both_nodes_and_a_build_survives_one_being_cut_off(
    inputs, on_threads, tmp_path
):
    """Last, as SLURM is slow to trust the node again. 11 s is the least patience that Dask allows."""

    def wait_for_company():
        (tmp_path / f"{socket.gethostname()}.node").touch()
        deadline = time.monotonic() + 90
        while len(list(tmp_path.glob("*.node"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)

    def tasks_done():
        counts = client.run(lambda dask_worker: (socket.gethostname(), dask_worker.state.executed_count))
        return dict(counts.values())

    def cut_off(label, done, total):
        if not cut and all(count >= before[node] + 3 for node, count in tasks_done().items()):
            cut.append(label)
            subprocess.run(["ip", "link", "set", "node2", "down"], check=True)

    cut, exclusive = [], {"job-extra-directives": ["--exclusive"]}
    try:
        with connect(profile(tmp_path, patience="11s", cores=1, processes=1, **exclusive)) as client:
            compute([task(wait_for_company) for _ in range(100)])
            assert len(jobs_of(tmp_path)) == 2
            before = tasks_done()
            with reporting(cut_off):
                JOBS["atlas"](inputs, tmp_path / "atlas")
            assert list(client.run(socket.gethostname).values()) == ["node1"]
    finally:
        subprocess.run(["ip", "link", "set", "node2", "up"], check=True)
    assert cut and sorted(before) == ["node1", "node2"]
    assert contents(tmp_path / "atlas") == on_threads["atlas"]
    assert jobs_of(tmp_path) == []
