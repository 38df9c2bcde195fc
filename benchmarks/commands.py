"""Every command on a small input and a large one, in a warm interpreter, and on the small as a process.

The large inputs hold ten times the data: 2 x 20,000 contours, and 10 speakers at 52 x 52 x 32. "Start" is
all that a process takes beyond the call: Python itself, the imports, loading compiled kernels, and ending.
It is the least of three runs, as is the call, and the package's bytecode is compiled first, as pip does.
Give ``small`` or ``large`` to run only that size.
"""

import compileall
import contextlib
import gc
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr

import tonguearray as ta
from benchmarks.common import cpu_time, table
from tonguearray.cli.app import app

SIZES = {"small": (2_000, 4, (32, 32, 20)), "large": (20_000, 10, (52, 52, 32))}
COMMANDS = """
--help
import contours contours.csv -o contours.zarr
import ema ema.csv -o ema.zarr
contours prepare contours.zarr -o prepared.zarr
contours fit contours.zarr --subject s01 --landmarks 1,8,18 -o model.zarr
contours predict model.zarr contours.zarr --subject s01 -o predicted.zarr
contours fill model.zarr contours.zarr --subject s01 -o filled.zarr
contours adapt model.zarr contours.zarr --subject s02 -o adapted.zarr
contours adapt model.zarr ema.zarr --sensors TT,TB,TD -o sensors.zarr
contours from-ema ema.zarr -o from-ema.zarr
contours place contours.zarr --subject s01 --count 3
contours evaluate contours.zarr --subject s01 --contours 10,30 --repeats 1 -o errors.zarr
export contours.zarr -o long.csv
report predicted.zarr -o predicted.html
measure voicing.zarr -o shape.zarr
tokens voicing.zarr --match t,d -o stops.zarr
cut voicing.zarr --tier words --match ata,ada -o words.zarr
contrast stops.zarr --by voicing --within vowel -o finding.zarr
report finding.zarr -o finding.html
export shape.zarr -o shape.parquet
export voicing.zarr --subject s01 --recording s01_ata_1 -o talk.mp4
measure closures.zarr -o tracks.zarr
gestures tracks.zarr -o gestures.zarr
coordination gestures.zarr -o pairs.zarr
measure airway.zarr -o tract.zarr
import cine cohort.csv --events events.csv -o cine.zarr
register fixed.nii moving.nii -o warp.nii.gz
reconstruct sagittal.zarr coronal.zarr axial.zarr -o volumes.zarr
segment traced.zarr -o segmented.zarr
surface cine.zarr -o surfaces.zarr
atlas build cine.zarr -o atlas.zarr
atlas timing atlas.zarr cine.zarr
atlas components atlas.zarr cine.zarr --count 4 -o components.zarr
atlas trace atlas.zarr tracing.nii --frame 0 -o atlas-traced.zarr
atlas label atlas.zarr muscles.nii mask.nii -o labelled.zarr
track tags-x.zarr tags-y.zarr tags-z.zarr -o tracked.zarr
atlas strain labelled.zarr tracked.zarr -o strain.zarr
atlas muscles labelled.zarr cine.zarr -o muscles.zarr
atlas modes labelled.zarr
atlas synthesise labelled.zarr --frame 3 --scores 3,-1 -o shape
atlas compare labelled.zarr new.zarr -o comparison.zarr
atlas publish crowd.zarr -o published.zarr
report labelled.zarr -o atlas.html
export labelled.zarr -o exported
info labelled.zarr
verify labelled.zarr
copy labelled.zarr -o labelled.zip
merge cine.zarr new.zarr -o merged.zarr
""".strip().splitlines()


def write_inputs(frames, subjects, shape):
    cohort = ta.phantom.contour_cohort(2, frames=frames, share=0.3, keep=[1, 8, 18])
    ta.io.write_csv(ta.io.long_table(cohort), "contours.csv")
    ta.io.write_csv(ta.io.long_table(ta.phantom.contour_sensors(cohort).isel(subject=[1])), "ema.csv")
    ta.write_store(ta.phantom.voicing_study(repeats=frames // 1000), "voicing.zarr")
    ta.write_store(ta.phantom.gesture_study(repeats=frames // 1000), "closures.zarr")
    ta.write_store(ta.phantom.airway_study(frames=frames // 80), "airway.zarr")
    ta.atlas.build(ta.phantom.cohort(12, frames=8, shape=(*shape[:2], 1)), "crowd.zarr")
    group = ta.phantom.speakers(subjects + 1, frames=8, shape=shape)
    for axis, stack in ta.phantom.tagged_stacks([ta.phantom.TaggedSpeaker(0, 8, shape)]).items():
        ta.write_store(stack, f"tags-{axis}.zarr")
    cine, rows = ta.phantom.movies(group[:-1]).load(), []
    for speaker in group[:-1]:
        rows.append(
            {"subject": speaker.name} | {kind: f"{speaker.name}-{kind}.nii.gz" for kind in ("image", "mask")}
        )
        for kind in ("image", "mask"):
            movie = cine[kind].sel(subject=speaker.name).assign_attrs(affine=speaker.grid.affine)
            ta.io.write_volume(movie, rows[-1][kind])
    pd.DataFrame(rows).to_csv("cohort.csv", index=False)
    cine["event_time"].to_series().rename("time").to_csv("events.csv")
    first = xr.DataArray(np.arange(8) == 0, dims="frame")
    ta.write_store(cine.assign(mask=cine.mask * first, has_mask=cine.has_mask & first), "traced.zarr")
    ta.write_store(ta.phantom.movies(group[-1:]), "new.zarr")
    for name, stack in ta.phantom.stacks(group[:-1]).items():
        ta.write_store(stack, f"{name}.zarr")
    structure = ta.phantom.structural_atlas(shape=shape)
    volumes = {
        "fixed": group[0].image(0),
        "moving": group[1].image(0),
        "muscles": structure.muscles,
        "mask": structure.mask,
    }
    for name, volume in volumes.items():
        ta.io.write_volume(volume, f"{name}.nii")


def write_tracing():
    """Take the mask of the atlas's first frame as a user's tracing of it."""
    ta.io.write_volume(ta.volume(ta.open_store("atlas.zarr").sel(frame=0), "mask"), "tracing.nii")


def as_process(arguments):
    before = os.times()
    subprocess.run([sys.executable, "-m", "tonguearray", *arguments], check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def as_call(arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return cpu_time(lambda: app(arguments, standalone_mode=False))[1]


def main(sizes=tuple(SIZES)):
    compileall.compile_dir(Path(ta.__file__).parent, quiet=1)
    gc.set_threshold(50_000)  # or calls would pay for all libraries, and starts would look shorter
    rows = {line: {"command": line.split(" -o")[0].replace(".zarr", "")} for line in COMMANDS}
    for size in sizes:
        with TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
            write_inputs(*SIZES[size])
            for line, row in rows.items():
                arguments = shlex.split(line) + ["--overwrite"] * ("-o" in line.split())
                if "tracing.nii" in arguments:
                    write_tracing()
                if size == sizes[0]:
                    as_call(arguments)  # imports, and compiles if need be
                if size == "small":
                    call, process = np.min([[as_call(arguments), as_process(arguments)] for _ in range(3)], 0)
                    row |= {"small call, CPU s": call, "start, CPU s": process - call}
                else:
                    row["large call, CPU s"] = as_call(arguments)
    table(list(rows.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SIZES))
