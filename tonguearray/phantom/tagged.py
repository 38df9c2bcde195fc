"""A simulated speaker for tagged MRI, whose motion keeps volume exactly.

The motion is a chain of twists. A twist turns each ring around an axis by its own angle, so it keeps volume
and is undone by turning back. One twist lies wholly inside the tongue, where no surface shows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from tonguearray.errors import InputError
from tonguearray.phantom.cine import movies, stacks
from tonguearray.phantom.speaker import Speaker
from tonguearray.phantom.speech import EVENTS

# The axis, and the centre and radii along x, y and z in mm. The first twist is the hidden one.
_TWISTS = (
    (0, (0, 2, -11), (18, 23, 19)),
    (0, (0, 28, -4), (60, 50, 56)),
    (0, (0, -24, -6), (56, 50, 50)),
    (0, (0, 0, -34), (60, 62, 50)),
    (1, (15, -6, 0), (32, 56, 36)),
    (1, (-15, -6, 0), (32, 56, 36)),
    (2, (0, -18, -4), (44, 44, 44)),
)
# Radians at the centre of each twist: at rest, at the four events and at the end.
_ANGLES = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [-0.1, 0.08, -0.06, -0.05, 0, 0, 0],
        [0.3, -0.3, 0.25, 0, 0.1, -0.1, 0.05],
        [0.4, -0.1, -0.1, 0.42, 0.05, -0.05, 0.1],
        [-0.25, 0.1, -0.3, 0.15, -0.2, 0.2, 0.05],
        [-0.05, 0.03, -0.08, 0, -0.05, 0.05, 0],
    ]
)
_CHIN = (0, -40, -36)  # where genioglossus starts, in the common anatomy
_FADING = 0.85  # s: the T1 of muscle, in which tags fall to 37% of their depth


@dataclass(frozen=True)
class TaggedSpeaker(Speaker):
    """A `Speaker` whose tissue keeps its volume, and shears inside the tongue.

    It takes the same arguments, but its head is still and it has no lesion. `movies` gives its cine, and
    `tagged_stacks` its tagged movies.
    """

    def moved(self, points: ArrayLike, frame: float) -> np.ndarray:
        """Return where the tissue at ``(..., 3)`` LPS points of the first frame is in another frame."""
        return self._twisted(points, float(self.phase(frame)), 1)

    def strain(self, points: ArrayLike, frame: float) -> np.ndarray:
        """Return the true Green-Lagrange strain ``(..., 3, 3)`` of that tissue."""
        at = np.asarray(points, float)[..., None, :]
        rows = (self.moved(at + 1e-3 * np.eye(3), frame) - self.moved(at - 1e-3 * np.eye(3), frame)) / 2e-3
        return (rows @ rows.mT - np.eye(3)) / 2

    def to_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Return where in the common anatomy the tissue at ``(..., 3)`` scanner points belongs."""
        return super().to_tissue(self._twisted(points, phase, -1))

    def from_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Return where in the scanner ``(..., 3)`` points of the common anatomy are at this phase."""
        return self._twisted(super().from_tissue(points), phase, 1)

    def _tissue(self, frame: float) -> np.ndarray:
        return super().to_tissue(_origins(self, frame))

    def _twisted(self, points: ArrayLike, phase: float, way: int) -> np.ndarray:
        given = np.asarray(points)
        middle = super().from_tissue(np.array([_TWISTS[0][1]], float))[0] - _TWISTS[0][1]
        at = (given - middle).reshape(-1, 3).T.astype(np.result_type(given, np.float32), order="C")
        effort = self.motion * np.exp(
            0.1 * np.random.default_rng([self.seed, 7]).standard_normal(len(_TWISTS))
        )
        course = CubicSpline([0, *EVENTS.values(), 1], _ANGLES * effort, bc_type="natural")
        angles = course(phase / self.words).tolist()
        for (axis, centre, radii), angle in list(zip(_TWISTS, angles, strict=True))[::way]:
            if axis and self.shape[2] == 1:
                continue  # it would take tissue out of the midsagittal plane
            offset = np.stack([(at[n] - centre[n]) / radii[n] for n in range(3)])
            near = np.flatnonzero((offset**2).sum(axis=0) < 1)
            offset, a, b = offset[:, near], (axis + 1) % 3, (axis + 2) % 3
            turn = way * angle * (1 - (offset**2).sum(axis=0)) ** 3
            at[a, near] = centre[a] + radii[a] * (np.cos(turn) * offset[a] - np.sin(turn) * offset[b])
            at[b, near] = centre[b] + radii[b] * (np.sin(turn) * offset[a] + np.cos(turn) * offset[b])
        return (at.T + middle.astype(at.dtype)).reshape(given.shape)


def tagged_stacks(
    group: Sequence[TaggedSpeaker], *, spacing: float = 12.0, grid: bool = False, cspamm: bool = False
) -> dict[str, xr.Dataset]:
    """Simulate the speakers' tagged movies. The tags are laid in the first frame, and then fade.

    Parameters
    ----------
    group
        The speakers, who hold the truth. A volume is recorded as three stacks of 6 mm slices, two sagittal
        and one axial. A midsagittal speaker is recorded as two movies of one slice.
    spacing
        The distance from one tag to the next, in mm.
    grid
        Record a midsagittal speaker as one movie, with a grid of tags at 45 degrees.
    cspamm
        Record each movie twice, with opposite tags of full depth.

    Returns
    -------
    dict
        Lazy ``cine`` datasets, named after the axis that crosses their tags: ``"y"``, ``"z"`` and ``"x"``,
        or ``"grid"``. The second of a CSPAMM pair has ``"-opposite"`` added.

    Examples
    --------
    >>> list(ta.phantom.tagged_stacks([ta.phantom.TaggedSpeaker(1)]))
    ['y', 'z', 'x']
    """
    if not group or not all(isinstance(each, TaggedSpeaker) for each in group):
        raise InputError("Tagged movies need at least one speaker, and each must be a TaggedSpeaker.")
    flat, k = group[0].shape[2] == 1, 2 * np.pi / spacing
    if grid and not flat:
        raise InputError("A grid of tags needs midsagittal speakers, whose shape ends in 1.")
    lines = {"y": ((0, k, 0),), "z": ((0, 0, k),)} | ({} if flat else {"x": ((k, 0, 0),)})
    crossed = {"grid": ((0, k / 2**0.5, k / 2**0.5), (0, k / 2**0.5, -k / 2**0.5))}
    result: dict[str, xr.Dataset] = {}
    for name, waves in (crossed if grid else lines).items():
        for ending, depth in ({"": 1, "-opposite": -1} if cspamm else {"": 0.5}).items():
            scans = [_Scan(**vars(one), waves=waves, depth=depth, number=len(result)) for one in group]
            if flat:
                result[name + ending] = movies(scans).drop_vars(["mask", "has_mask"])
            else:
                result[name + ending] = stacks(scans)["axial" if name == "x" else "sagittal"]
    return result


def fibres(structure: xr.Dataset) -> xr.DataArray:
    """Return the direction of the muscles' fibres in a simulated `structural_atlas`.

    Genioglossus fans out from the chin, and transverse runs from side to side.

    Parameters
    ----------
    structure
        What `structural_atlas` gave.

    Returns
    -------
    xarray.DataArray
        LPS unit vectors ``(component, z, y, x)``, which are 0 outside the muscles.

    Examples
    --------
    >>> ta.phantom.fibres(ta.phantom.structural_atlas(shape=(24, 24, 16))).shape
    (3, 24, 24, 16)
    """
    muscles = structure.muscles
    fan = Speaker(2**31, shape=muscles.shape).grid.points() - Speaker(2**31).from_tissue([_CHIN])
    along = np.where(muscles.values[..., None] == 1, fan, (muscles.values[..., None] == 2) * (1.0, 0, 0))
    along /= np.linalg.norm(along, axis=-1, keepdims=True) + 1e-12
    return muscles.expand_dims(component=list("xyz")).copy(data=np.moveaxis(along, -1, 0).astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class _Scan(TaggedSpeaker):
    """A speaker as one tagged movie shows them. Each movie has its own ``number``, and so its own noise."""

    waves: tuple[tuple[float, ...], ...]
    depth: float
    number: int

    def signal(self, frame: float) -> np.ndarray:
        waves = np.cos(_origins(self, frame) @ np.array(self.waves, np.float32).T)
        tags = 1 - abs(self.depth) + self.depth * waves
        left = np.float32(np.exp(-frame * self.words / self.frames / _FADING))
        return super().signal(frame) * (1 - left + left * tags.prod(axis=-1))

    def with_noise(
        self, signal: np.ndarray, random: np.random.Generator, before: np.random.Generator | None = None
    ) -> np.ndarray:
        return super().with_noise(signal, random.spawn(self.number + 1)[-1])


@lru_cache(maxsize=2)
def _origins(speaker: TaggedSpeaker, frame: float) -> np.ndarray:
    """Return where the tissue at each voxel of a frame lay in the first frame."""
    return speaker._twisted(speaker.grid.points().astype(np.float32), float(speaker.phase(frame)), -1)
