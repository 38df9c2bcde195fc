"""A subject's movie during a build: at any moment between its frames, and seen from the reference space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.own_motion import LINK, carried
from tonguearray.cine.motion.head import matrices_of
from tonguearray.cine.motion.speaker import SpeakerModel
from tonguearray.cine.movies import Movie
from tonguearray.cine.packing import unpacked
from tonguearray.grid import Grid
from tonguearray.registration.averages import blended, neighbours
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(Movie):
    """A movie from its first measured frame to its last, with its own motion. Artefacts are not ``measured``.

    The ``intensities`` become 0 and 1, and its noise has a ``variance`` on that scale. ``poses`` are the
    head's, the fields lie ``followed`` to a part, and ``activity`` is their size beyond what noise gives. The
    map from the reference ``space`` is the field in the part ``base``, then ``matrix``, and then the head's
    movement.
    """

    number: int
    intensities: np.ndarray
    variance: float
    artefact: np.ndarray
    poses: np.ndarray
    followed: int
    activity: float
    space: Space
    matrix: np.ndarray
    base: str | None = None

    def still(self, name: str) -> "Subject":
        """Return a movie of one frame: the sharp "mean" of this one, or its "reference" image."""
        one = {"measured": np.ones(1, bool), "labels": np.zeros((1, 1), bool), "poses": np.zeros((1, 6))}
        where = {"folder": f"still/{self.number}", "run": 2, "start": ("mean", "reference").index(name)}
        return replace(self, **one, **where)  # type: ignore[arg-type]

    def seen(self, at: ArrayLike) -> np.ndarray:
        """Return which of these fractional positions have an image."""
        return neighbours(np.asarray(at, float), self.measured)[:, 0] >= 0

    def images(self, at: ArrayLike = (0,)) -> Image:
        """Return the stack of images at fractional positions, on a scale of 0 to 1, and NaN if unmeasured."""
        frames, pairs, shares = _between(at, self.measured)
        return Image(blended(self.stack(frames).values, pairs, shares, self.intensities), self.working)

    def label_shares(self, at: ArrayLike, labels: Sequence[int]) -> Iterator[Image]:
        """Yield how much of each voxel has each label, NaN where untraced, or nothing if all are untraced."""
        frames, pairs, shares = _between(at, self.measured & self.labels.any(axis=1))
        if len(labels) and (pairs >= 0).any():
            masks = self.rows(frames, "mask")
            for label in labels:
                yield Image(blended(masks == label, pairs, shares), self.working)

    def head_motion(self, at: ArrayLike) -> np.ndarray:
        """Return the rigid maps from the head's mean position to its position at these moments."""
        seen = np.flatnonzero(self.measured)
        poses = np.stack([np.interp(np.asarray(at), seen, along) for along in self.poses[seen].T], axis=1)
        return matrices_of(poses, self.working)

    def base_field(self) -> Field | None:
        """Return the field of its one map (Woo et al., eq. 7), if it has one."""
        return Field(self.parts.load(self.base, "steps")["steps"], self.space.lattice) if self.base else None

    def warped(self, images: Image, at: ArrayLike, field: Field | None, onto: Grid | None = None) -> Image:
        """Return images of these moments in the reference space, through a field and the affine maps."""
        grid = onto or self.space.working
        return Image(resample(images, grid, self.head_motion(at) @ self.matrix, field), grid)

    def own_fields(self, at: np.ndarray) -> Field:
        """Return the speaker's own motion in the reference space. Without an image, a moment has none."""
        seen, fields = self.seen(at), Field.zero(self.space.lattice, len(at))
        if self.base and seen.any():
            frames, pairs, shares = _between(at[seen], self.measured)
            steps = self.derived(f"motion/{self.number}", self.followed).rows(frames, "steps")
            fields.steps[seen] = carried(blended(steps, pairs, shares), self.parts.load(self.base, *LINK))
        return fields


def model_of(movie: Movie, number: int) -> tuple[SpeakerModel, np.ndarray]:
    """Return what was learnt of a speaker, and the intensities that are 0 and 1 in it."""
    arrays = movie.parts.load(f"speaker/{number}")
    return unpacked(SpeakerModel, arrays), arrays["intensities"]


def labels_in(subjects: Sequence[Subject]) -> list[int]:
    """Return the labels that are traced in any of the subjects."""
    return np.flatnonzero(np.any([each.labels.any(axis=0) for each in subjects], axis=0)).tolist()


def _between(at: ArrayLike, present: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the frames around fractional positions, and the pairs and shares that `blended` mixes."""
    at = np.asarray(at, float)
    pairs = neighbours(at, present)
    frames = np.unique(pairs[pairs >= 0]) if (pairs >= 0).any() else np.zeros(1, int)
    return frames, np.where(pairs < 0, -1, np.searchsorted(frames, pairs)), at % 1
