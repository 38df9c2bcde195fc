"""Masks from one traced frame, beside copying it and greedy: ``python -m benchmarks.segment``."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks import peers
from benchmarks.common import DATA, cpu_time, table
from tonguearray.cine.movies import own_box
from tonguearray.grid import AXES, grid_of

Case = tuple[str, xr.Dataset, np.ndarray, int]  # name, all masks, which are given, stride of greedy's frames


def cases() -> Iterator[Case]:
    phantom = ta.phantom.cohort(2).load()
    yield "phantom, from frame 0", phantom, first_frames(phantom), 25
    yield "phantom, from one subject", phantom, first_frames(phantom, subjects=1), 0
    if not DATA.is_dir():
        return
    for sentence in ("391", "393", "397"):
        speech = ta.io.read_cine(DATA / "mri" / "speech" / sentence / "cohort.csv").load()
        yield f"speech {sentence}, from frame 0", speech, first_frames(speech), 80
    yield "speech 397, from one subject", speech, first_frames(speech, subjects=1), 0
    with TemporaryDirectory() as folder:
        images = sorted((DATA / "mri" / "heart").resolve().glob("*_cine.nii.gz"))
        rows = [(path.name[:10], path, str(path).replace("_cine", "_labels")) for path in images]
        pd.DataFrame(rows, columns=["subject", "image", "mask"]).to_csv(Path(folder, "a.csv"), index=False)
        heart = ta.io.read_cine(Path(folder, "a.csv")).load()
    heart["mask"] = (heart.mask == 1).astype(np.uint8)  # the cavity: the wall is traced at one phase only
    diastole = heart.mask.sum(AXES).argmax("frame").values
    yield "heart, diastole to systole", heart, np.arange(heart.sizes["frame"]) == diastole[:, None], 1


def first_frames(cine: xr.Dataset, subjects: int | None = None) -> np.ndarray:
    given = np.zeros(cine.has_mask.shape, bool)
    given[:subjects, 0] = True
    return given


def scores(found: np.ndarray, truth: xr.DataArray) -> tuple[float, float]:
    """Dice, and the mean distance in mm from each boundary's voxels to the other boundary."""
    spacing = grid_of(truth).spacing[::-1][np.array(truth.shape) > 1]
    masks = [np.squeeze(mask) > 0 for mask in (found, truth.values)]
    box = ndimage.find_objects((masks[0] | masks[1]).astype(int))[0]
    edges = [(mask & ~ndimage.binary_erosion(mask, border_value=1))[box] for mask in masks]
    gaps = [ndimage.distance_transform_edt(~a, spacing)[b] for a, b in (edges, edges[::-1])]
    return 2 * (masks[0] & masks[1]).sum() / np.sum(masks), np.concatenate(gaps).mean()


def volume(cine: xr.Dataset, subject: int, frame: int, name: str = "mask") -> xr.DataArray:
    box = dict(zip(AXES, own_box(cine, subject), strict=True))
    return ta.volume(cine.isel(subject=subject, frame=frame, **box), name)


def compare(name: str, cine: xr.Dataset, given: np.ndarray, stride: int) -> Iterator[dict]:
    sparse = cine.assign(mask=cine.mask * given[..., None, None, None], has_mask=cine.has_mask & given)
    with TemporaryDirectory() as folder:
        result, seconds = cpu_time(partial(ta.cine.segment, sparse, Path(folder, "masks.zarr")))
        result = result.load()
    seconds /= int(result.has_mask.sum()) - given.sum()
    scored = np.argwhere(cine.has_mask.values & ~given)

    def row(method: str, frames: np.ndarray, masks: list, seconds: float | str = "") -> dict:
        each = [scores(m.values, volume(cine, *at)) for m, at in zip(masks, frames, strict=True)]
        dice, distance = np.mean(each, axis=0)
        figures = {"Dice": f"{dice:.3f}", "boundary (mm)": f"{distance:.2f}", "CPU s a frame": seconds}
        return {"data": name, "method": method, "frames": len(frames)} | figures

    yield row("tonguearray", scored, [volume(result, *at) for at in scored], seconds)
    if not stride:
        return
    yield row("copy", scored, [volume(cine, s, given[s].argmax()) for s, _ in scored])
    few, masks, times = scored[stride // 2 :: stride], [], []
    for subject, frame in few:
        traced = given[subject].argmax()
        images = (volume(cine, subject, at, "image") for at in (frame, traced))
        transform, spent = peers.register("greedy", *images, affine=False)
        masks.append(transform.resample(mask := volume(cine, subject, traced), labels=True, onto=mask))
        times.append(spent)
    yield row("greedy", few, masks, float(np.mean(times)))
    if stride > 1:
        yield row("tonguearray, greedy's frames", few, [volume(result, *at) for at in few])


def main() -> None:
    tiny = ta.phantom.cohort(2, frames=2, shape=(32, 32, 24)).load()
    list(compare("", tiny, first_frames(tiny, subjects=1), 0))  # compile before the clock starts
    for case in cases():
        table(list(compare(*case)))


if __name__ == "__main__":
    main()
