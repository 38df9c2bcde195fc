"""How far each muscle moves, from points of its tissue that are followed through the cine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import dask
import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.posed import whole_map
from tonguearray.atlas.core.reading import copy_to_parts, position_of, space_of
from tonguearray.grid import Grid
from tonguearray.registration.transform import Transform
from tonguearray.schema.muscles import MEASURES
from tonguearray.store import Parts, Stage
from tonguearray.tasks import blocks_of

_MOST_POINTS = 1000  # in each muscle


@dataclass(frozen=True, eq=False)
class MusclePoints:
    """Voxels spread over the muscles: their ``(z, y, x)``, LPS points, and each one's muscle from 0."""

    voxels: np.ndarray
    points: np.ndarray
    owner: np.ndarray

    @staticmethod
    def of(grid: Grid, numbers: np.ndarray, labels: np.ndarray) -> "MusclePoints":
        """Choose them from a volume of labels."""
        chosen = []
        for number in numbers:
            inside = np.argwhere(labels == number)
            chosen.append(inside[np.linspace(0, len(inside) - 1, min(len(inside), _MOST_POINTS)).astype(int)])
        voxels, owner = np.concatenate(chosen), np.repeat(np.arange(len(numbers)), list(map(len, chosen)))
        return MusclePoints(voxels.T, grid.to_world(voxels[:, ::-1]), owner)


def gradients_at(transform: Transform, points: np.ndarray) -> np.ndarray:
    """Return ``(point, 3, 3)``: where a map takes a step of 1 mm along each LPS axis, as columns."""
    ahead, behind = (transform.map_points(points[:, None] + way * np.eye(3)) for way in (0.5, -0.5))
    return (ahead - behind).mT


def measure_muscles(stage: Stage, atlas: xr.Dataset, known: xr.DataArray | bool) -> xr.Dataset:
    """Return each muscle's mean step in a labelled atlas, and in each subject and frame that is ``known``."""
    space, labelled = space_of(atlas), position_of(atlas, atlas.labelled_frame.item())
    copy_to_parts(stage, "muscles/motion", atlas.motion, "frame")
    choose = dask.delayed(partial(_points, space.grid, atlas.muscle.values))
    stage.run("", {"muscles/points": choose(blocks_of(atlas.muscles[labelled]).item())})
    follower = _Follower(stage.parts, space, labelled, atlas.sizes["muscle"])
    run, frames = per_block(space.grid.shape), range(atlas.sizes["frame"])
    runs = [frames[start : start + run] for start in frames[::run]]

    def gathered(tasks: dict) -> np.ndarray:
        stage.run("Measuring muscles", tasks)
        return np.concatenate([stage.parts.load(name)["steps"] for name in tasks])

    dims = MEASURES["muscle_displacement"]
    found = gathered({f"muscles/atlas/{some[0]}": partial(follower.of_atlas, some) for some in runs})
    result = xr.Dataset({"muscle_displacement": (dims, found)})
    if not {"displacement", "reference_displacement", "to_scanner"} <= set(atlas):
        return result
    usable = np.broadcast_to(known, atlas.displacement.shape[:2])
    bases = blocks_of(atlas.reference_displacement, subject=1)
    firsts = blocks_of(atlas.displacement[:, labelled], subject=1)
    steps, tasks = blocks_of(atlas.displacement, subject=1, frame=run), {}
    for n, matrix in enumerate(atlas.to_scanner.values):
        for some, block in zip(runs, steps[n], strict=True):
            task = dask.delayed(partial(follower.of_subject, matrix, some))
            tasks[f"muscles/subjects/{n}/{some[0]}"] = task(bases[n], firsts[n], block)
    own = gathered(tasks).reshape(-1, *found.shape)
    own[~(usable & usable[:, [labelled]])] = np.nan
    return result.assign(subject_muscle_displacement=(("subject", *dims), own))


def _points(grid: Grid, numbers: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    return vars(MusclePoints.of(grid, numbers, labels))


@dataclass(frozen=True, eq=False)
class _Follower:
    """Moves the points of the part "muscles/points" by the parts "muscles/motion/FRAME"."""

    parts: Parts
    space: Space
    labelled: int
    muscles: int

    def in_atlas(self, frame: int) -> np.ndarray:
        """Return the points in an atlas frame."""
        motion = self.space.field(self.parts.load(f"muscles/motion/{frame}")["values"])
        return Transform((motion,)).map_points(self.parts.load("muscles/points", "points")["points"])

    def in_subject(self, frame: int, matrix: np.ndarray, base: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the same points in a subject's scanner."""
        field = whole_map(self.space.field(step), self.space.field(base))
        return Transform((field, matrix)).map_points(self.in_atlas(frame))

    def of_atlas(self, frames: Sequence[int]) -> dict[str, np.ndarray]:
        return self._means(self.in_atlas(self.labelled), [self.in_atlas(frame) for frame in frames])

    def of_subject(
        self,
        matrix: np.ndarray,
        frames: Sequence[int],
        base: np.ndarray,
        first: np.ndarray,
        steps: np.ndarray,
    ) -> dict[str, np.ndarray]:
        moved = [self.in_subject(f, matrix, base[0], step) for f, step in zip(frames, steps[0], strict=True)]
        return self._means(self.in_subject(self.labelled, matrix, base[0], first[0]), moved)

    def _means(self, start: np.ndarray, moved: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Return each muscle's mean step in each frame, or NaN if it has no voxel."""
        members = self.parts.load("muscles/points", "owner")["owner"] == np.arange(self.muscles)[:, None]
        shares = members / np.where(members.any(axis=1), members.sum(axis=1), np.nan)[:, None]
        return {"steps": np.einsum("mp,fpc->fmc", shares, np.array(moved) - start)}
