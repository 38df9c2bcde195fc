"""What contours and EMA need before they are compared: a common frame, and each speaker's own precision."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.stats import averages, common_frame
from tonguearray.stats.averages import group_mean
from tonguearray.stats.design import Design, combinations
from tonguearray.stats.observations import Observations
from tonguearray.tasks import compute

_FRAMES_FOR_A_FAN = 200
_PALATE = ("subject", "palate_point", "space")


def are_traces(places: xr.DataArray) -> bool:
    """Whether the values are the positions of a contour's points or of sensors."""
    named = places.name in ("contour", "position") and places.dims[-2:] == ("point", "space")
    return named and places.sizes["space"] > 1


def cell_means(
    seen: Observations, design: Design, cells: np.ndarray, align: bool | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """The ``(cell, ..., point, space)`` means in one frame, and the variables that figures draw with them."""
    places, speaker = seen.places, design.unit * (not design.by_token)
    sums, squares = _sums(seen, cells)
    means, counts = (each.reshape(-1, *places.shape) for each in (averages.mean_of(sums), sums[1]))
    radius = _radius(sums, squares, design).reshape(-1, *places.shape).sum(axis=-1, keepdims=True) ** 0.5
    palate, contours = _palates(seen, design), places.name == "contour"
    seen.notes.extend(_about_sessions(seen, design, cells))
    if align is not False and not design.by_token:
        share = (counts.T / np.bincount(cells[cells >= 0])).T
        frames_of = partial(_some_frames, seen, seen.of_rows(np.where(cells < 0, -1, speaker[cells])))
        if contours and (spans := common_frame.usual_stretches(share, speaker, frames_of)) is not None:
            means = common_frame.spread_over(spans, means, speaker)
            radius = common_frame.spread_over(spans, radius, np.arange(len(radius)) // len(design.levels))
            seen.notes.append("The fans differ, so the points were spread over each speaker's usual stretch.")
        options = {"paired": design.paired, "may_turn": contours and places.sizes["point"] > 3}
        if poses := common_frame.find_poses(means, speaker, forced=bool(align), **options):
            means = poses.apply(means, speaker)
            palate = None if palate is None else poses.apply(palate, np.arange(len(palate)))
            seen.notes.extend(_about_poses(design, turned=bool((poses.turn != 1).any())))
    radius = radius.reshape(len(design.speakers), len(design.levels), *places.shape[:-1])
    drawn = {"speaker_radius": (("speaker", "level", *places.dims[:-1]), radius, {"units": "mm"})}
    if palate is not None:
        drawn["palate"] = (("speaker", "palate_point", "space"), palate, {"units": "mm"})
    return means, drawn


def _sums(seen: Observations, cells: np.ndarray) -> list[np.ndarray]:
    """For each cell, the sums of its tokens' means and of their squares, each with its counts."""
    whole = tuple(slice(0, size) for size in seen.places.shape)
    values, rows = seen.values.data, seen.of_rows(cells)
    if len(cells) < (seen.token >= 0).sum():  # a token's frames are not independent, so average them first
        used = np.where(cells < 0, -1, np.cumsum(cells >= 0) - 1)
        sums = compute([averages.cell_sums(values, seen.of_rows(used), seen.weights, whole)])[0]
        values, rows = averages.mean_of(sums).reshape(-1, *seen.places.shape), cells[cells >= 0]
    tasks = [averages.cell_sums(values, rows, np.ones(rows.shape), whole, power) for power in (1, 2)]
    return compute(tasks, label="Averaging")


def _radius(sums: np.ndarray, squares: np.ndarray, design: Design) -> np.ndarray:
    """The square of the 95% error of each speaker's mean at each level, from how their tokens scatter."""
    from scipy.special import stdtrit

    count, owners = np.where(sums[1] > 0, sums[1], np.nan), len(design.speakers) * len(design.levels)
    if design.numeric:
        return np.full((owners, count.shape[1]), np.nan)
    scatter, owner = squares[0] - sums[0] ** 2 / count, design.level + len(design.levels) * design.unit
    if design.by_token:  # each cell is one token, so the scatter is between cells
        owner, sets = design.level, design.level + len(design.levels) * design.tests[0].strata[design.unit]
        scatter = (sums[0] / count - group_mean(sums[0] / count, sets)[sets]) ** 2
        free = 1 - 1 / np.bincount(sets)[sets, None] + 0 * count
    else:
        free = count - 1
    cells = group_mean(np.isfinite(count), owner, owners) * np.bincount(owner, minlength=owners)[:, None]
    scatter, free, inverse = (group_mean(each, owner, owners) for each in (scatter, free, 1 / count))
    free = np.where(free > 0, free, np.nan)
    return stdtrit(free * cells, 0.975) ** 2 * (scatter / free).clip(0) * inverse / cells


def _about_poses(design: Design, *, turned: bool) -> list[str]:
    """What a reader must know if the speakers were laid over each other."""
    if design.paired:
        return ["The speakers' frames were turned to match."] * turned
    return [
        f"The speakers were in different frames, so their tongues were shifted{' and turned' * turned} to "
        "match. The groups are compared in shape, and not in place."
    ]


def _some_frames(seen: Observations, speakers: np.ndarray, speaker: int) -> np.ndarray:
    """A sample of one speaker's contours."""
    rows = np.argwhere(speakers == speaker)
    rows = rows[:: math.ceil(len(rows) / _FRAMES_FOR_A_FAN)]
    chosen = seen.values.variable[tuple(xr.Variable("row", index) for index in rows.T)]
    return chosen.values.reshape(-1, *chosen.shape[-2:])


def _palates(seen: Observations, design: Design) -> np.ndarray | None:
    """The palate of each speaker's first session."""
    if "palate" not in seen.data or not set(_PALATE) <= set(seen.data["palate"].dims):
        return None
    sessions = seen.tokens.drop_duplicates("speaker").set_index("speaker")["session"]
    palates = seen.data["palate"].sel(subject=[sessions[name] for name in design.speakers])
    values = palates.transpose(*_PALATE, ...).values  # xarray's where() repeats a palate for every token
    return np.fmax.reduce(values.reshape(*values.shape[:3], -1), axis=-1)


def _about_sessions(seen: Observations, design: Design, cells: np.ndarray) -> list[str]:
    used = seen.tokens[cells >= 0]
    sessions, levels = (combinations(used["session"], *more).max() for more in ([], [used["value"]]))
    apart = (design.paired or design.by_token) and sessions == levels
    return [
        "Each level is another session, so any change in the probe's or sensors' placement counts too."
    ] * bool(apart)
