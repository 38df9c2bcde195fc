"""The other registration programs, on one core. ANTsPy pins an old NumPy, so they have their own venv."""

import json
import os
import subprocess
import venv
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK

from tonguearray.grid import grid_of, voxels
from tonguearray.registration import Transform, read_transform
from tonguearray.registration.transform import blank

PEERS = ("greedy", "DIPY", "ANTs")
_PACKAGES = ("antspyx", "dipy", "fdasrsf", "picsl-greedy", "SimpleITK")
_ONE_THREAD = dict.fromkeys(
    ("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
)
_SAGITTAL_TO_PLANE = np.eye(4)[[1, 2, 0, 3]]  # the peers take a single slice only as a 2D image


@cache
def python() -> Path:
    """The peers' interpreter. It is set up on first use, in ``$TONGUEARRAY_PEERS`` or beside this file."""
    folder = Path(os.environ.get("TONGUEARRAY_PEERS", Path(__file__).parent / ".peers"))
    interpreter = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
        (folder / "ready").touch()
    return interpreter


def register(peer: str, fixed, moving, *, affine: bool = True) -> tuple[Transform, float]:
    """A peer's transform between two volumes, and its CPU seconds without reading or writing."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        paths = _write(fixed, folder / "fixed.mha"), _write(moving, folder / "moving.mha")
        files, seconds = _run(peer, folder, fixed=paths[0], moving=paths[1], affine=affine)
        return Transform(_steps(files, fixed), blank(fixed), blank(moving)), seconds


def template(volumes) -> tuple[list[Transform], float]:
    """ANTsPy's maps from its template to each volume, and its CPU seconds."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        images = [_write(volume, folder / f"{n}.mha") for n, volume in enumerate(volumes)]
        chains, seconds = _run("template", folder, images=images)
        return [Transform(_steps(files, volumes[0])) for files in chains], seconds


def _run(name, folder, **job):
    job = json.dumps({"name": name, "folder": str(folder), **job})
    command = [python(), Path(__file__).with_name("peer_worker.py"), job]
    environment = os.environ | _ONE_THREAD | {"ANTS_RANDOM_SEED": "1", "TMPDIR": str(folder)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads((folder / "answer.json").read_text())


def _steps(files, fixed):
    steps = read_transform(files).steps
    return (_SAGITTAL_TO_PLANE, *steps, _SAGITTAL_TO_PLANE.T) if fixed.sizes["x"] == 1 else steps


def _write(volume, path):
    grid, values = grid_of(volume), np.nan_to_num(voxels(volume)).astype(np.float32)
    axes = [1, 2] if grid.shape[2] == 1 else [0, 1, 2]
    image = SimpleITK.GetImageFromArray(values.squeeze())
    image.SetSpacing(grid.spacing[axes].tolist())
    image.SetOrigin(grid.affine[axes, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing)[np.ix_(axes, axes)].ravel().tolist())
    SimpleITK.WriteImage(image, path)
    return str(path)
