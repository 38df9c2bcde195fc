"""One subject's movie during a build. It holds only the names of saved parts, so tasks can carry it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tonguearray.cine.motion.head import matrices_of
from tonguearray.grid import Grid
from tonguearray.registration.averages import blended, neighbours
from tonguearray.registration.pyramid import Image
from tonguearray.store import Parts


@dataclass(frozen=True, eq=False)
class Saved:
    """Where a subject's frames lie: ``run`` of them to a part, unless ``readers`` fetch them from the store.

    ``grid`` and the frames that come back are in the kernels' axis ``order``.
    """

    parts: Parts
    number: int
    grid: Grid
    order: tuple[int, ...]
    run: int
    readers: Mapping[str, Callable[[int, int], np.ndarray]]

    def rows(self, folder: str, key: str, frames: np.ndarray) -> np.ndarray:
        """Return one of the arrays for these frames, which must be in order."""
        breaks = np.flatnonzero((np.diff(frames) > 1) | (np.diff(frames // self.run) > 0)) + 1
        pieces = [self._span(folder, key, int(some[0]), len(some)) for some in np.split(frames, breaks)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _span(self, folder: str, key: str, start: int, count: int) -> np.ndarray:
        if folder != "frames" or key not in self.readers:
            run, start = divmod(start, self.run)
            return self.parts.rows(f"{folder}/{self.number}/{run}", key, start, start + count)
        values = np.ascontiguousarray(
            self.readers[key](start, start + count).transpose(0, *np.add(self.order, 1))
        )
        if key == "image":
            np.copyto(values, np.nan, where=np.isinf(values))
        return values


@dataclass(frozen=True, eq=False)
class Moments:
    """One subject at some moments, each a ``share`` of the way between two saved frames.

    ``measured`` and ``traced`` name those frames, as `neighbours` does. The ``folder`` holds their images.
    """

    saved: Saved
    range: tuple[float, float]
    folder: str
    measured: np.ndarray
    traced: np.ndarray
    shares: np.ndarray

    def __getitem__(self, some: slice) -> "Moments":
        return replace(self, measured=self.measured[some], traced=self.traced[some], shares=self.shares[some])

    @property
    def seen(self) -> np.ndarray:
        """Which moments have an image."""
        return self.measured[:, 0] >= 0

    def images(self) -> Image:
        """Return the stack of images, with the subject's intensity range at 0 to 1, and NaN if unmeasured."""
        grid = self.saved.grid
        if not self.seen.any():
            return Image(np.full((len(self.shares), *grid.shape), np.nan, np.float32), grid)
        return Image(
            blended(*self._loaded(self.folder, "image", self.measured), self.shares, self.range), grid
        )

    def label_shares(self, labels: tuple[int, ...]) -> Iterator[Image]:
        """Yield how much of each voxel has each label, NaN where untraced, or nothing if all are untraced."""
        if labels and (self.traced >= 0).any():
            masks, pairs = self._loaded(self.folder, "mask", self.traced)
            for label in labels:
                yield Image(blended(masks == label, pairs, self.shares), self.saved.grid)

    def own_steps(self) -> np.ndarray:
        """Return the steps of the speaker's own field at the moments that are `seen`. There must be some."""
        return blended(*self._loaded("motion", "steps", self.measured[self.seen]), self.shares[self.seen])

    def _loaded(self, folder: str, key: str, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames that the pairs name, and the pairs as places among those."""
        frames = np.unique(pairs[pairs >= 0])
        return self.saved.rows(folder, key, frames), np.where(pairs < 0, -1, np.searchsorted(frames, pairs))


@dataclass(frozen=True, eq=False)
class Recording:
    """One subject, from its first measured frame to its last. Positions count from that first frame.

    That is frame ``start`` of those ``saved``. ``probes`` are each frame's values at ``probe_points``, and
    ``activity`` is the size of its own motion beyond what noise gives.
    """

    name: str
    saved: Saved
    scanner: Grid
    range: tuple[float, float]
    start: int
    frames: np.ndarray
    times: np.ndarray
    measured: np.ndarray
    traced: np.ndarray
    artefact: np.ndarray
    labels: tuple[int, ...]
    mask_corners: np.ndarray
    probe_points: np.ndarray
    probes: np.ndarray
    poses: np.ndarray
    activity: float
    stills: int

    @property
    def mean(self) -> Moments:
        """The sharp mean of its frames."""
        return self._still(0)

    @property
    def reference(self) -> Moments:
        """The image from which its map is learnt: the mean, or one frame that is saved after it."""
        return self._still(self.stills - 1)

    def _still(self, row: int) -> Moments:
        pair = np.full((1, 2), row)
        return Moments(
            replace(self.saved, run=2), self.range, "still", pair, np.full((1, 2), -1), np.zeros(1)
        )

    def at(self, positions: ArrayLike) -> Moments:
        """Return the subject at fractional positions."""
        at = np.asarray(positions, float)
        measured, traced = (
            np.where(pairs < 0, -1, pairs + self.start)
            for pairs in (neighbours(at, self.measured), neighbours(at, self.traced))
        )
        return Moments(self.saved, self.range, "frames", measured, traced, at % 1)

    def head_motion(self, positions: ArrayLike) -> np.ndarray:
        """Return the rigid maps from the head's mean position to its position at these moments."""
        seen, at = np.flatnonzero(self.measured), np.asarray(positions, float)
        poses = np.stack([np.interp(at, seen, along) for along in self.poses[seen].T], axis=1)
        return matrices_of(poses, self.saved.grid)

    def position(self, frames: np.ndarray) -> np.ndarray:
        """Return the positions of fractional values of the ``frame`` coordinate."""
        return np.interp(frames, self.frames, np.arange(len(self.frames)))

    def ranged(self, dark: float, bright: float) -> "Recording":
        """Return the same subject with another intensity range."""
        return replace(self, range=(float(dark), float(bright)))
