"""The mean brightness in regions of interest. Tissue is bright, so it rises as a constriction forms there."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.blocks import lengths, piece, spans
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.cine.regions import Regions
from tonguearray.cine.speakers import speakers_of
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.io.tables import read_table, to_numbers
from tonguearray.registration.pyramid import finest_side
from tonguearray.tasks import compute, inside, task

DISC = ["x", "y", "z", "radius"]


def read_discs(path: str | os.PathLike) -> pd.DataFrame:
    """Read a table of discs."""
    table = read_table(path, required=["region", *DISC])
    return table.filter(["subject", "region"]).assign(
        **dict(zip(DISC, to_numbers(table[DISC], path).T, strict=True))
    )


def measure_brightness(cine: xr.Dataset, regions: Regions | pd.DataFrame) -> tuple[list[str], dict]:
    """Return the regions' names, and each run of frames' measures. A subject that lacks a region has NaN."""
    names, weights = (_discs if isinstance(regions, pd.DataFrame) else _labels)(cine, regions)
    image = cine["image"]
    runs = spans(lengths(cine), image)
    tasks = [task(_means, piece(image, (n, slice(a, b), *own_box(cine, n))), weights[n]) for n, a, b in runs]
    found = dict(zip(runs, compute(tasks, label="Measuring brightness"), strict=True))
    for n, name in enumerate(names):
        if all(np.isnan(own["brightness"][:, n]).all() for own in found.values()):
            raise InputError(
                f"The region {name} covers no voxel. Give a label that is traced, or a disc's centre in LPS "
                "mm: from RAS, change the signs of x and y."
            )
    return names, found


def _discs(cine: xr.Dataset, table: Any) -> tuple[list[str], list]:
    """A row serves the subject or speaker that it names, or else all."""
    if absent := {"region", *DISC} - set(table):
        raise InputError(f"The discs lack the column {min(absent)!r}. Give region, x, y, z and radius.")
    if not (np.isfinite(table[DISC].to_numpy(float)).all() and (table["radius"] > 0).all() and len(table)):
        raise InputError("Each disc needs x, y and z in LPS mm, and a radius above 0.")
    table = table.assign(subject=table.get("subject", "")).fillna({"subject": ""})
    rows = {
        (str(row.subject), str(row.region)): [row.x, row.y, row.z, row.radius] for row in table.itertuples()
    }
    names, whose = [*dict.fromkeys(region for _, region in rows)], np.c_[cine["subject"], speakers_of(cine)]
    if len(rows) < len(table):
        raise InputError("A region is listed twice for one subject. Give each disc a name of its own.")
    weights = []
    for n, own in enumerate(whose):
        fitting = ([rows[who, name] for who in (*own, "") if (who, name) in rows] for name in names)
        discs = [each[0] if each else [np.nan] * 4 for each in fitting]
        weights.append(inside(task(_in_discs, own_grid(cine, n), discs)))
    return names, weights


def _in_discs(grid: Grid, discs: list[list[float]]) -> np.ndarray:
    """Return each voxel's share in each disc. A disc is a ball in a volume, and lies in a single slice."""
    shares = []
    for *centre, radius in discs:
        middle = grid.to_world(grid.to_index(centre) * (grid.size > 1))
        shares.append((radius - np.linalg.norm(grid.points() - middle, axis=-1)) / finest_side(grid) + 0.5)
    return np.nan_to_num(shares).clip(0, 1)


def _labels(cine: xr.Dataset, regions: Any) -> tuple[list[str], list]:
    """The regions stay where they are in the subject's first traced frame."""
    if "mask" not in cine or not regions:
        raise InputError("Regions that are named by their labels need a mask. Import one, or give discs.")
    given = cine["has_mask"].values.astype(int) + np.asarray(cine.get("traced", False))
    groups = [np.atleast_1d(labels) for labels in regions.values()]
    masks = (piece(cine["mask"], (n, own.argmax(), *own_box(cine, n))) for n, own in enumerate(given))
    return [*map(str, regions)], [inside(task(_in_labels, mask, groups)) for mask in masks]


def _in_labels(mask: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    return np.array([np.isin(mask, group) for group in groups])


def _means(images: np.ndarray, shares: np.ndarray) -> dict[str, np.ndarray]:
    """Return ``(frame, region)`` means over the measured voxels, and the same over the whole frame's mean."""
    weights = np.array([*shares, np.ones(images.shape[1:])], np.float32).reshape(len(shares) + 1, -1).T
    values = images.reshape(len(images), -1)
    seen = np.isfinite(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.where(seen, values, 0) @ weights / (seen @ weights)
        return {"brightness": means[:, :-1], "relative_brightness": means[:, :-1] / means[:, -1:]}
