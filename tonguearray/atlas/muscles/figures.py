"""How far each muscle moves, from points of its tissue that are followed through the cine."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.cohort import per_block
from tonguearray.atlas.core.own_motion import whole_map
from tonguearray.atlas.core.reading import position_of, space_of
from tonguearray.atlas.core.variables import described
from tonguearray.blocks import piece
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import runs_of
from tonguearray.registration.transform import Transform
from tonguearray.tasks import compute, task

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


def measure_muscles(atlas: xr.Dataset, known: xr.DataArray | bool) -> xr.Dataset:
    """Return each muscle's mean step in a labelled atlas, and in each subject and frame that is ``known``."""
    space, labelled = space_of(atlas), position_of(atlas, atlas.labelled_frame.item())
    chosen = MusclePoints.of(space.grid, atlas.muscle.values, atlas.muscles[labelled].values)
    members = chosen.owner == np.arange(atlas.sizes["muscle"])[:, None]
    shares = members / np.where(members.any(axis=1), members.sum(axis=1), np.nan)[:, None]
    runs = runs_of(atlas.sizes["frame"], per_block(space.grid.shape))
    tasks = [task(_in_atlas, space, chosen.points, piece(atlas.motion, run)) for run in runs]
    points = np.concatenate(compute(tasks))
    centres = np.einsum("mp,fpc->fmc", shares, points)
    result = described(muscle_displacement=centres - centres[labelled])
    if not {"displacement", "reference_displacement", "to_scanner"} <= set(atlas):
        return result
    tasks = []
    for n, matrix in enumerate(atlas.to_scanner.values):
        for run in runs:
            fields = piece(atlas.reference_displacement, n), piece(atlas.displacement, (n, run))
            tasks.append(task(_centres, space, shares, points[run], matrix, *fields))
    own = np.concatenate(compute(tasks, label="Measuring muscles")).reshape(-1, *centres.shape)
    own[~np.broadcast_to(known, own.shape[:2])] = np.nan
    return result.assign(described(subject_muscle_displacement=own - own[:, [labelled]]))


def _in_atlas(space: Space, points: np.ndarray, motions: np.ndarray) -> np.ndarray:
    return np.array([Transform((space.field(each),)).map_points(points) for each in motions])


def _centres(
    space: Space,
    shares: np.ndarray,
    points: np.ndarray,
    matrix: np.ndarray,
    base: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Return each muscle's centre in a subject's scanner in a run of frames, or NaN if it has no voxel."""
    maps = (Transform((whole_map(space.field(step), space.field(base)), matrix)) for step in steps)
    return np.array([shares @ to.map_points(own) for to, own in zip(maps, points, strict=True)])
