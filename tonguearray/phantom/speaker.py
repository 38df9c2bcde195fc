"""One simulated speaker: pose, anatomy, articulation and timing, and the images that follow from them."""

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from tonguearray.errors import InputError
from tonguearray.grid import Grid, apply_affine, on_grid, scaling
from tonguearray.phantom import anatomy, speech
from tonguearray.phantom.lattice import Lattice, smooth_noise

_FIELD_OF_VIEW = np.array([115.2, 172.8, 172.8])
_SLICE = 6.0  # mm: the thickness of a midsagittal movie
_HABITS = np.array([1.5, 1.5, 1.5, 1.5, 0.5, 0.8, 0.6])  # SD in mm of a realistic speaker's own targets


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
        The default is 0.04, or 0.1 in the tongue of a realistic speaker.
    realistic
        Make the movie as hard as real-time MRI. The tongue is nearly uniform, the signal fades towards the
        spine, the head drifts a little, and speakers differ more in how they articulate. The noise grows
        with the signal and is shared between neighbouring voxels and frames.
    uniform_tongue
        Make the tongue nearly uniform, and change nothing else.
    drift, nod
        How far the head slides in mm, and nods in degrees, from the first frame to the last. By default a
        realistic head does about 1 of each, and any other is still.
    jolt
        How far the head jumps in mm, halfway through the movie.
    motion
        The share of normal articulation that the speaker has. With 0, only the head can move.
    tip
        The share of that motion within 15 mm of `LESION`. With 0, the tip is frozen.
    utterance
        What is said. Number 0 starts with "a geese", and every other number is another string of sounds.
    words
        The length of the utterance. Each word has five targets and lasts a second.

    Examples
    --------
    >>> speaker = ta.phantom.Speaker(3, shape=(60, 60, 1), realistic=True, jolt=4)
    >>> speaker.image(10).shape
    (60, 60, 1)
    """

    seed: int = 0
    frames: int = 26
    shape: tuple[int, int, int] = (96, 96, 64)
    patient: bool = False
    noise: float | None = None
    _: KW_ONLY
    realistic: bool = False
    uniform_tongue: bool = False
    drift: float | None = None
    nod: float | None = None
    jolt: float = 0.0
    motion: float = 1.0
    tip: float = 1.0
    utterance: int = 0
    words: int = 1

    def __post_init__(self) -> None:
        if self.seed < 0 or self.frames < 1 or len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"A speaker needs a seed of 0 or more, a frame and a (z, y, x) shape: {self}.")
        if self.utterance < 0 or self.words < 1:
            raise InputError(f"A speaker needs an utterance of 0 or more, with at least one word: {self}.")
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
        """The fractional frames of the four `EVENTS`, which are the first word's first four targets."""
        return self._traits.times[1:5] * (self.frames - 1)

    def phase(self, frame: ArrayLike) -> np.ndarray:
        """Return how far through the utterance the speaker is at a frame, from 0 to ``words``."""
        time = np.divide(frame, max(self.frames - 1, 1))
        return PchipInterpolator(self._traits.times, speech.phases(self.words))(time)

    def head_motion(self, phase: float) -> np.ndarray:
        """Return the rigid 4 x 4 map in the scanner from the head at rest to the head at this phase."""
        traits = self._traits
        time = np.interp(phase, speech.phases(self.words), traits.times)
        drift = traits.drift if self.drift is None else self.drift
        nod = traits.nod if self.nod is None else self.nod
        head = np.eye(4)
        head[:3, :3] = Rotation.from_rotvec((time * nod, 0, 0), degrees=True).as_matrix()
        head[:3, 3] = (time * drift + (time > 0.5) * self.jolt) * traits.head_direction
        return head

    def to_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Map ``(..., 3)`` scanner points (LPS mm) at this phase to their place in the common anatomy."""
        common = self._to_common(points, self.head_motion(phase))
        return self._motion(phase, common).displace(common)

    def from_tissue(self, points: ArrayLike, phase: float = 0.0) -> np.ndarray:
        """Map ``(..., 3)`` points of the common anatomy to the scanner (LPS mm) at this phase."""
        moved = self._motion(phase, points).undo(np.asarray(points))
        return apply_affine(self.head_motion(phase) @ self._traits.pose, self._traits.anatomy.undo(moved))

    def image(self, frame: float) -> xr.DataArray:
        """Return the frame as a float32 volume."""
        now, before = (
            np.random.default_rng([self.seed, 1, round(1000 * at) % 2**32]) for at in (frame, frame - 1)
        )
        return on_grid(self.with_noise(self.signal(frame), now, before), self.grid, "image")

    def mask(self, frame: float) -> xr.DataArray:
        """Return the tongue's mask as a uint8 volume."""
        inside = anatomy.regions()[0](self._tissue(frame))[..., 0] < 0
        return on_grid(inside.astype(np.uint8), self.grid, "mask")

    def muscles(self, frame: float) -> xr.DataArray:
        """Return the `MUSCLES` as a uint8 volume: 1 is genioglossus and 2 is transverse."""
        inside = anatomy.regions()[1](self._tissue(frame)) < 0
        return on_grid(np.where(inside[..., 0], 1, 2 * inside[..., 1]).astype(np.uint8), self.grid, "muscles")

    def signal(self, frame: float) -> np.ndarray:
        """Return the frame's ``(z, y, x)`` values before noise."""
        tissue = self._tissue(frame)
        uniform, texture = self.uniform_tongue or self.realistic, self._traits.texture(tissue)
        if uniform:
            texture = 1 + (texture - 1) * anatomy.texture_share(anatomy.regions()[0](tissue))
        shared = anatomy.brightness(tuple(self.grid.spacing), uniform)(tissue)
        return (shared * texture)[..., 0] * _still(self)[1]

    def with_noise(
        self, signal: np.ndarray, random: np.random.Generator, before: np.random.Generator | None = None
    ) -> np.ndarray:
        """Add complex noise and return the magnitude. ``before`` draws the previous frame's noise."""
        parts = random.standard_normal((2, *signal.shape), dtype=np.float32)
        if self.realistic:
            # In USC-TIMIT, noise correlates at 0.4 between frames and 0.6 between pixels, and air has a
            # third of the tongue's.
            if before is not None:
                parts += 0.5 * before.standard_normal(parts.shape, dtype=np.float32)
            parts = ndimage.gaussian_filter(parts, (0, 0.7, 0.7, 0.7), mode="wrap")
            parts *= (0.33 + 0.67 * signal / (anatomy.TONGUE_BRIGHTNESS * self._traits.gain)) / parts.std()
        usual = 0.1 if self.realistic else 0.04
        parts *= (usual if self.noise is None else self.noise) * self._traits.gain
        parts[0] += signal
        return np.sqrt(parts[0] ** 2 + parts[1] ** 2)

    @property
    def _traits(self) -> "_Traits":
        return _drawn(self.seed, self.shape[2] == 1, self.realistic, self.words)

    def _to_common(self, points: ArrayLike, head: np.ndarray) -> np.ndarray:
        return self._traits.anatomy.displace(apply_affine(np.linalg.inv(head @ self._traits.pose), points))

    def _motion(self, phase: float, points: ArrayLike) -> Lattice:
        traits = self._traits
        score = speech.score(self.utterance, self.words, traits.effort, traits.style) + traits.habits
        tip, midline = self.tip * (0.5 if self.patient else 1), np.abs(np.asarray(points)[..., 0]) < 1e-3
        return speech.displacement(float(phase), self.motion * score, tip, bool(midline.all()))

    def _tissue(self, frame: float) -> np.ndarray:
        phase = float(self.phase(frame))
        if np.array_equal(self.head_motion(phase), np.eye(4)):
            return self._motion(phase, _still(self)[0]).displace(_still(self)[0])
        return self.to_tissue(self.grid.points(), phase)


class _Traits:
    """All that a speaker's seed decides."""

    def __init__(self, seed: int, symmetric: bool, realistic: bool, words: int) -> None:
        random = np.random.default_rng([seed, 0])

        def normal(size: int | tuple[int, int]) -> np.ndarray:
            return np.clip(random.standard_normal(size), -2.2, 2.2)

        sideways = 0.0 if symmetric else 1.0
        turn = Rotation.from_rotvec(normal(3) * (5, 2 * sideways, 2 * sideways), degrees=True).as_matrix()
        size = np.exp(0.045 * normal(1) + 0.03 * normal(3))
        self.pose = scaling(size, normal(3) * (2 * sideways, 3.5, 3.5))
        self.pose[:3, :3] = turn @ self.pose[:3, :3]
        tempo = normal(5)
        self.effort = np.exp(0.08 * normal(1) + 0.08 * normal(speech.GESTURES))
        self.style = normal(speech.STYLES)
        self.gain, self.coil = 400 * np.exp(0.3 * normal(1)[0]), (0, -0.0045, -0.001) + 0.001 * normal(3)
        shape = (41, 41, 29, 3)
        velocity = 2.4 * smooth_noise(random, shape, 4.0) + 0.9 * smooth_noise(random, shape, 1.8)
        mirrored = velocity[:, :, ::-1] * np.array([-1, 1, 1], np.float32)
        velocity = 0.6 * (velocity + mirrored) + 0.25 * sideways * (velocity - mirrored)
        self.anatomy = Lattice(velocity, 5).flow()
        self.texture = Lattice(1 + 0.06 * smooth_noise(random, (67, 67, 45, 1), 0.7), 3)
        direction = normal(3) * (0.5 * sideways, 1, 1)
        self.head_direction = direction / np.linalg.norm(direction)
        self.drift, self.nod = realistic * normal(2)
        self.effort *= np.exp(realistic * 0.12 * normal(speech.GESTURES))
        durations = np.diff(speech.phases(words)) * np.exp(0.33 * np.r_[tempo, normal(5 * words - 5)])
        self.times = np.r_[0, np.cumsum(durations)] / durations.sum()
        # Millimetres added to each gesture at each target.
        self.habits = np.pad(realistic * normal((5 * words, speech.GESTURES)) * _HABITS, ((1, 0), (0, 0)))


_drawn = lru_cache(maxsize=32)(_Traits)


@lru_cache(maxsize=4)
def _still(speaker: Speaker) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's place in the common anatomy with the head at rest, and the coil's sensitivity."""
    points = speaker.grid.points()
    sensitivity = speaker._traits.gain * np.exp(points @ speaker._traits.coil)
    if speaker.realistic:  # a coil at the chin leaves the pharynx wall a third of the tongue's signal
        sensitivity *= 1.35 / (1 + (np.linalg.norm(points - (0, -70, -10), axis=-1) / 100) ** 4)
    return speaker._to_common(points, np.eye(4)).astype(np.float32), sensitivity.astype(np.float32)
