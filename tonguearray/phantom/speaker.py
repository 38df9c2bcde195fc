"""One simulated speaker: pose, anatomy, articulation and timing, and the images that follow from them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine, on_grid, scaling
from tonguearray.phantom import anatomy, speech
from tonguearray.phantom.lattice import Lattice, smooth_noise

_FIELD_OF_VIEW = np.array([115.2, 172.8, 172.8])
_SLICE = 6.0  # mm: the thickness of a midsagittal movie
_PHASES = np.array([0, *speech.EVENTS.values(), 1])


@dataclass(frozen=True)
class Speaker:
    """A speaker who says "a geese" in one second, with exact maps to the anatomy that all speakers share.

    Parameters
    ----------
    seed
        Decides who the speaker is, whatever the shape and the number of frames.
    frames
        Frames in the movie. The first is at rest.
    shape
        Voxels along z, y and x, in a field of view of 173 x 173 x 115 mm. With one x slice the movie is
        midsagittal, and the speaker is symmetric so that tissue stays in the plane.
    patient
        Whether motion is halved within 15 mm of `LESION`.
    noise
        SD of the Rician noise, as a fraction of the brightness of fat. The tongue has about 0.65.
    """

    seed: int = 0
    frames: int = 26
    shape: tuple[int, int, int] = (96, 96, 64)
    patient: bool = False
    noise: float = 0.04

    def __post_init__(self) -> None:
        if self.seed < 0 or self.frames < 1 or len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"A speaker needs a seed of 0 or more, a frame and a (z, y, x) shape: {self}.")
        object.__setattr__(self, "shape", tuple(self.shape))  # a list could not key the caches

    @property
    def name(self) -> str:
        """The speaker's ``subject`` in a cohort."""
        return f"{'P' if self.patient else 'S'}{self.seed:02d}"

    @property
    def grid(self) -> Grid:
        """The scanner's voxels."""
        size = np.array(self.shape[::-1])
        spacing = np.where(size > 1, _FIELD_OF_VIEW / size, _SLICE)
        return Grid(self.shape, scaling(spacing, -spacing * (size - 1) / 2))

    @property
    def event_frames(self) -> np.ndarray:
        """The fractional frames of the four `EVENTS`."""
        return self._traits.times[1:-1] * (self.frames - 1)

    def phase(self, frame: ArrayLike) -> np.ndarray:
        """How far through the word the speaker is at a (fractional) frame, from 0 to 1."""
        return PchipInterpolator(self._traits.times, _PHASES)(np.divide(frame, max(self.frames - 1, 1)))

    def to_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Where in the common anatomy the tissue at ``(..., 3)`` scanner points (LPS mm) belongs."""
        return self._motion(phase).displace(self._to_common(points))

    def from_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Where in the scanner (LPS mm) ``(..., 3)`` points of the common anatomy are at this phase."""
        moved = self._motion(phase).undo(np.asarray(points))
        return apply_affine(self._traits.pose, self._traits.anatomy.undo(moved))

    def image(self, frame: float) -> xr.DataArray:
        """The frame, as a float32 volume."""
        random = np.random.default_rng([self.seed, 1, round(1000 * frame)])
        return on_grid(self.with_noise(self.signal(frame), random), self.grid, "image")

    def mask(self, frame: float) -> xr.DataArray:
        """The tongue, as a uint8 volume."""
        inside = anatomy.regions()[0](self._tissue(frame))[..., 0] < 0
        return on_grid(inside.astype(np.uint8), self.grid, "mask")

    def muscles(self, frame: float) -> xr.DataArray:
        """The `MUSCLES`, as a uint8 volume: 1 is genioglossus and 2 is transverse."""
        inside = anatomy.regions()[1](self._tissue(frame)) < 0
        return on_grid(np.where(inside[..., 0], 1, 2 * inside[..., 1]).astype(np.uint8), self.grid, "muscles")

    def signal(self, frame: float) -> np.ndarray:
        """The frame's ``(z, y, x)`` values before noise."""
        tissue = self._tissue(frame)
        shared = anatomy.brightness(tuple(self.grid.spacing))(tissue)
        return (shared * self._traits.texture(tissue))[..., 0] * _still(self)[1]

    def with_noise(self, signal: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The magnitude of a signal with complex noise."""
        parts = random.standard_normal((2, *signal.shape), dtype=np.float32)
        parts *= self.noise * self._traits.gain
        parts[0] += signal
        return np.sqrt(parts[0] ** 2 + parts[1] ** 2)

    @property
    def _traits(self) -> "_Traits":
        return _draw(self.seed, self.shape[2] == 1)

    def _to_common(self, points: ArrayLike) -> np.ndarray:
        return self._traits.anatomy.displace(apply_affine(np.linalg.inv(self._traits.pose), points))

    def _motion(self, phase: float) -> Lattice:
        return speech.motion(float(phase), self._traits.effort, self._traits.style, self.patient)

    def _tissue(self, frame: float) -> np.ndarray:
        return self._motion(float(self.phase(frame))).displace(_still(self)[0])


@dataclass(frozen=True)
class _Traits:
    pose: np.ndarray
    anatomy: Lattice
    texture: Lattice
    effort: np.ndarray
    style: np.ndarray
    times: np.ndarray
    gain: float
    coil: np.ndarray


@lru_cache(maxsize=32)
def _draw(seed: int, symmetric: bool) -> _Traits:
    random = np.random.default_rng([seed, 0])

    def normal(size: int) -> np.ndarray:
        return np.clip(random.standard_normal(size), -2.2, 2.2)

    sideways = 0.0 if symmetric else 1.0
    turn = Rotation.from_rotvec(normal(3) * (5, 2 * sideways, 2 * sideways), degrees=True).as_matrix()
    pose = scaling(np.exp(0.045 * normal(1) + 0.03 * normal(3)), normal(3) * (2 * sideways, 3.5, 3.5))
    pose[:3, :3] = turn @ pose[:3, :3]
    durations = np.diff(_PHASES) * np.exp(0.33 * normal(5))
    effort, style = np.exp(0.08 * normal(1) + 0.08 * normal(speech.GESTURES)), normal(speech.STYLES)
    gain, coil = 400 * np.exp(0.3 * normal(1)[0]), (0, -0.0045, -0.001) + 0.001 * normal(3)
    shape = (41, 41, 29, 3)
    velocity = 2.4 * smooth_noise(random, shape, 4.0) + 0.9 * smooth_noise(random, shape, 1.8)
    mirrored = velocity[:, :, ::-1] * np.array([-1, 1, 1], np.float32)
    velocity = 0.6 * (velocity + mirrored) + 0.25 * sideways * (velocity - mirrored)
    texture = 1 + 0.06 * smooth_noise(random, (67, 67, 45, 1), 0.7)
    times = np.r_[0, np.cumsum(durations)] / durations.sum()
    return _Traits(pose, Lattice(velocity, 5).flow(), Lattice(texture, 3), effort, style, times, gain, coil)


@lru_cache(maxsize=4)
def _still(speaker: Speaker) -> tuple[np.ndarray, np.ndarray]:
    """What all frames share: each voxel's place in the common anatomy, and the coil's sensitivity there."""
    points = speaker.grid.points()
    sensitivity = speaker._traits.gain * np.exp(points @ speaker._traits.coil)
    return speaker._to_common(points).astype(np.float32), sensitivity.astype(np.float32)
