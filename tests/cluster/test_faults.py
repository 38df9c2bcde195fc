"""Real processes that are killed, or that run out of disk."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.store.cohorts import contents

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    ("job", "least_stages"), [("import", 2), ("reconstruct", 3), ("segment", 4), ("atlas", 12)]
)
def test_a_driver_killed_in_each_stage_repeats_nothing_and_ends_with_the_same_bytes(
    job, least_stages, inputs, tmp_path
):
    command = [sys.executable, "-m", "tests.cluster.jobs", job, inputs, tmp_path]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert len(report["stages"]) >= least_stages
    assert report["ends"] == [[-9, False]] * len(report["stages"]) + [[0, True]]
    assert Counter(report["written"]) == Counter(report["whole"])
    assert contents(tmp_path / "killed.zarr") == contents(tmp_path / "whole.zarr")
    assert not list(tmp_path.glob("*.partial"))


def test_a_live_writer_blocks_a_second_and_a_dead_one_does_not(inputs, tmp_path, cli):
    script = "import sys, tonguearray as ta\nwith ta.store.staging(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", script, tmp_path / "out.zarr"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        status, printed = cli("copy", inputs / "cine.zarr", "-o", tmp_path / "out.zarr")
        writer.kill()
    assert status == 1
    assert "Another process is writing" in printed
    assert cli("copy", inputs / "cine.zarr", "-o", tmp_path / "out.zarr")[0] == 0


FILL_THE_DISK = """
import subprocess, sys, pathlib, tonguearray as ta
from tests.cluster.jobs import JOBS
inputs, disk = map(pathlib.Path, sys.argv[1:])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
try:
    JOBS["atlas"](inputs, disk / "atlas.zarr")
except ta.StoreError as error:
    print(error, [path.name for path in disk.iterdir()])
subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
JOBS["atlas"](inputs, disk / "atlas.zarr")
ta.store.copy(disk / "atlas.zarr", disk.parent / "atlas.zarr")
"""


def test_a_full_disk_is_a_clear_error_and_a_rerun_with_room_finishes(inputs, on_threads, tmp_path):
    private = ["unshare", "--mount"] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["unshare", "-mr"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace, for a small file system of its own")
    (tmp_path / "disk").mkdir()
    command = [*private, sys.executable, "-c", FILL_THE_DISK, inputs, tmp_path / "disk"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "No space left on device. Check the free space" in printed
    assert "['atlas.zarr.partial']" in printed
    assert contents(tmp_path / "atlas.zarr") == on_threads["atlas"]
