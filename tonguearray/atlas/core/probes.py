"""A few voxels of every frame, by which a recording is recognised again."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import xarray as xr

from tonguearray.atlas.core.subject import Subject
from tonguearray.atlas.core.variables import described
from tonguearray.blocks import padded, piece
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import Image, working_order
from tonguearray.tasks import compute, task

_PROBES = 0.2 + 0.6 * np.random.default_rng(0).random((64, 3))  # shares of the way along z, y and x
_STORED, _IDENTICAL = 16, 0.9999  # probes that an atlas keeps, and a correlation that noise does not allow
_QUERIES, _SAME = 6, 0.8  # frames of one movie that are looked for in the others, and a match's correlation


def probed(frames: Image, grid: Grid) -> np.ndarray:
    """Return the ``(frame, probe)`` values in a stack of a subject whose own voxels are the ``grid``."""
    return frames.values[:, *_voxels(grid).T[list(working_order(grid))]]


def record_of(subjects: Sequence[Subject], reference: xr.Dataset, positions: np.ndarray) -> xr.Dataset:
    """Return what an atlas keeps of its subjects' own frames, and their heads' motion at these positions."""
    heads = np.stack([each.head_motion(at) for each, at in zip(subjects, positions, strict=True)])
    offsets = [each.matrix for each in subjects] @ np.linalg.inv(reference.to_scanner.values)
    points = np.stack([each.grid.to_world(_voxels(each.grid)[:, ::-1]) for each in subjects])
    shifts = points[:, None] @ heads[..., :3, :3].mT + heads[..., None, :3, 3] - points[:, None]
    return described(
        own_frame_number=padded([each.frames for each in subjects], dtype=float),
        artefact=padded([each.artefact for each in subjects]),
        probe_position=points[:, :_STORED],
        probe_value=padded([_values(each)[:, :_STORED] for each in subjects], dtype=np.float32),
        head_motion=heads @ offsets[:, None],
        head_movement=np.sqrt(np.square(shifts).sum(axis=-1).mean(axis=-1)),
    )


def _voxels(grid: Grid) -> np.ndarray:
    return (_PROBES * grid.shape).astype(int)


def _values(subject: Subject) -> np.ndarray:
    """Return the probes that were saved with a subject's motion. They are NaN in a blank frame."""
    return subject.parts.load(f"still/{subject.number}/0", "probes")["probes"].astype(float)


def artefact_frames(atlas: xr.Dataset, subject: int) -> np.ndarray:
    """Return the numbers of a subject's own frames that the atlas left out as artefacts."""
    if "artefact" not in atlas:
        return np.empty(0, int)
    return atlas.own_frame_number.values[subject, atlas.artefact.values[subject]].astype(int)


def originals(subjects: Sequence[Subject]) -> list[int]:
    """Return the first subject that has each subject's recording, even if rescaled or trimmed differently.

    What changes from one frame to the next is partly noise, which no other recording repeats.
    """
    rows = [_changes(_values(each)[each.measured]) for each in subjects]
    everyone, starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    first = list(range(len(rows)))
    for n, own in enumerate(rows[1:], 1):
        queries = own[np.linspace(0, len(own) - 1, _QUERIES).astype(int)]
        best = np.maximum.reduceat(queries @ everyone[: starts[n]].T, starts[:n], axis=1)
        if (same := np.flatnonzero(2 * (best > _SAME).sum(axis=0) >= _QUERIES)).size:
            first[n] = first[same[0]]
    return first


def among(subjects: Sequence[Subject], atlas: xr.Dataset) -> np.ndarray:
    """Return which recordings count in an atlas, under any name, even if rescaled or trimmed differently."""
    known = atlas.probe_value.values[atlas.weight.values > 0].reshape(-1, _STORED).astype(float)
    middles = np.array([_values(each)[each.spread(3)[-2:][0], :_STORED] for each in subjects])
    rows = [
        np.nan_to_num(each - np.nanmean(each, axis=1, keepdims=True))
        for each in (middles, known[np.isfinite(known).any(axis=1)])
    ]
    own, members = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-30) for each in rows)
    return np.array([(members @ row).max() > _IDENTICAL for row in own])


def _changes(probes: np.ndarray) -> np.ndarray:
    """Return unit rows of the signs of the changes. Signs keep a few bright voxels from deciding."""
    moving = np.nan_to_num(np.diff(probes, axis=0))
    moving = moving[moving.any(axis=1)]
    # Without any change, only the values themselves can be compared, by their order.
    rows = np.sign(
        moving if len(moving) else np.nan_to_num(np.diff(probes[:1], axis=1, append=probes[:1, :1]))
    )
    return rows / np.sqrt(np.maximum(np.abs(rows).sum(axis=1, keepdims=True), rows.shape[1] / 3))


def check_same_movies(atlas: xr.Dataset, cine: xr.Dataset) -> None:
    """Refuse a cohort whose images are not those of the atlas's subjects. This reads two frames of each."""
    if "probe_value" not in atlas:
        return
    wanted, found, numbers = [], [], atlas.own_frame_number.values
    values, positions = atlas.probe_value.values, atlas.probe_position.values
    counted = np.broadcast_to(atlas.get("weight", 1), atlas.sizes["subject"]) > 0
    for n, name in compress(enumerate(atlas.subject.values), counted):
        grid = own_grid(cine, n)
        on_lattice = np.linalg.solve(atlas.scanner_affine.values[n], grid.affine)
        if not np.allclose(on_lattice, on_lattice.round(), atol=0.01):
            raise _other_images(name, "lie on other voxels")
        index = grid.to_index(positions[n])
        held = (np.abs(index - index.round().clip(0, grid.size - 1)) < 0.01).all(axis=1)
        frames = np.flatnonzero(np.isin(numbers[n], cine.frame.values) & np.isfinite(values[n]).any(axis=1))
        frames = frames[[len(frames) // 3, 2 * len(frames) // 3]] if len(frames) else frames
        voxels = index[held].round().astype(int)[:, ::-1] + [along.start for along in own_box(cine, n)]
        for frame in frames:
            image = piece(cine.image, (n, cine.indexes["frame"].get_loc(int(numbers[n, frame]))))
            wanted.append((name, values[n, frame, held]))
            found.append(task(np.take, image, np.ravel_multi_index(voxels.T, cine.image.shape[2:])))
    for (name, expected), actual in zip(wanted, compute(found), strict=True):
        both = np.isfinite(expected + actual)
        if not np.allclose(actual[both], expected[both], rtol=1e-4, atol=0):
            raise _other_images(name, "have other values")


def _other_images(name: str, difference: str) -> InputError:
    return InputError(
        f"The images of {name} are not those that the atlas was built from: they {difference}. Give the same "
        "cine store. To align images that you have processed, add them to it under another name."
    )
