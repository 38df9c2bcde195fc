"""The real jobs on tiny inputs, and a driver for them that meets every kind of fault.

``python -m tests.cluster.jobs INPUTS WORK [DISK]`` prints what happened as JSON. One process serves all the
tests and forks for each run, since a fresh one would spend most of its time on imports and loading kernels.
"""

import gc
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask

import tonguearray as ta
from tonguearray.io.images.cine_import import import_cine
from tonguearray.store import parts, writing

PLANES = ("sagittal", "coronal", "axial")


def make_inputs(folder):
    group = ta.phantom.speakers(3, frames=4, shape=(24, 24, 16))
    cine = ta.write_store(ta.phantom.movies(group), folder / "cine.zarr")
    ta.write_store(ta.phantom.contour_cohort(1, frames=120), folder / "contours.zarr")
    for plane, stack in ta.phantom.stacks(group[:2]).items():
        ta.write_store(stack.isel(frame=slice(2)), folder / f"{plane}.zarr")
    traced = (cine.frame == 1) & (cine.subject != cine.subject[0])
    seeds = cine.assign(mask=cine.mask.where(traced, 0), has_mask=traced)
    ta.write_store(seeds, folder / "seeds.zarr")
    (folder / "files").mkdir()
    for name in cine.subject.values:
        ta.io.write_volume(ta.volume(cine.sel(subject=name, frame=0)), folder / "files" / f"{name}.nii.gz")


JOBS = {
    "import": lambda inputs, url: import_cine(inputs / "files", url),
    "reconstruct": lambda inputs, url: ta.cine.reconstruct(
        [ta.open_store(inputs / f"{p}.zarr") for p in PLANES], url
    ),
    "segment": lambda inputs, url: ta.cine.segment(ta.open_store(inputs / "seeds.zarr"), url),
    "atlas": lambda inputs, url: ta.atlas.build(ta.open_store(inputs / "cine.zarr"), url),
    "fit": lambda inputs, url: ta.write_store(
        ta.contours.fit(ta.open_store(inputs / "contours.zarr").contour), url
    ),
}


def stage_of(name):
    """A part's name without its numbers, or the variable that a file of the store belongs to."""
    words = name.partition("+")[0].split("/")
    return "/".join(words[:2] if words[0] == "store" else [word for word in words if not word.isdecimal()])


@contextmanager
def watching_writes(listener):
    """Tell ``listener`` the name of each part or file that is about to be written."""

    def write_whole(folder, path, pieces, write=parts.write_whole):
        listener(path.relative_to(folder).as_posix())
        write(folder, path, pieces)

    with (
        mock.patch.object(parts, "write_whole", write_whole),
        mock.patch.object(writing, "write_whole", write_whole),
    ):
        yield


def killed_in_each_stage(job, inputs, work):
    """Run the job whole. Then run it over and over, with kill -9 halfway through each stage in turn."""
    whole, log, doomed = [], work / "written.log", None

    def listener(name):
        if doomed is None:
            whole.append(name)
        elif name == doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        else:
            with log.open("a") as file:
                print(name, file=file)

    work.mkdir()
    with watching_writes(listener):
        JOBS[job](inputs, work / "whole.zarr")
        stages = {}
        for name in whole:
            if name.startswith(("parts/", "store/image/c", "store/manifest")):
                stages.setdefault(stage_of(name), []).append(name)
        # In the order of writing, since a file that an earlier run has written cannot bring the kill.
        middles, ends = sorted((names[len(names) // 2] for names in stages.values()), key=whole.index), []
        for doomed in [*middles, "no file"]:  # noqa: B007
            if not (child := os.fork()):
                JOBS[job](inputs, work / "killed.zarr")
                os._exit(0)
            ends.append([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (work / "killed.zarr").exists()])
    return {"stages": list(stages), "ends": ends, "whole": whole, "written": log.read_text().split()}


def refusal(job, *arguments, **options):
    try:
        job(*arguments, **options)
    except ta.TongueArrayError as error:
        return str(error)
    return ""


def two_writers(inputs, url):
    """Write while another process holds the place, and again once that one is killed."""
    ready, tell = os.pipe()
    if not (child := os.fork()):
        with ta.store.staging(url):
            os.write(tell, b"!")
            signal.pause()
    os.read(ready, 1)
    while_alive = refusal(ta.store.copy, inputs / "cine.zarr", url)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return [while_alive, refusal(ta.store.copy, inputs / "cine.zarr", url)]


def full_disk(inputs, disk):
    """Build and export on a file system that is too small, and build again once it has room."""
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", disk], check=True)
    said = [
        refusal(ta.export.write_files, ta.open_store(inputs / "cine.zarr"), disk / "files", only="images")
    ]
    subprocess.run(["mount", "-o", "remount,size=1m", disk], check=True)
    said.append(refusal(JOBS["atlas"], inputs, disk / "atlas.zarr"))
    left = [path.name for path in disk.iterdir()]
    subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
    JOBS["atlas"](inputs, disk / "atlas.zarr")
    ta.store.copy(disk / "atlas.zarr", disk.parent / "with-room.zarr")
    return {"said": said, "left": left}


if __name__ == "__main__":
    gc.disable()  # in a fork, a collection would copy every page of memory
    inputs, work, *disk = map(Path, sys.argv[1:])
    with dask.config.set(scheduler="sync"):
        found = {job: killed_in_each_stage(job, inputs, work / job) for job in JOBS if job != "fit"}
        found["writers"] = two_writers(inputs, work / "copy.zarr")
        print(json.dumps(found | {"disk": full_disk(inputs, *disk) if disk else None}), flush=True)
