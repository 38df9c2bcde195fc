"""Carry traced labels through a recording, by way of its template: the speaker in the mean posture.

The speaker is followed as for an atlas (`motion.speaker`). That gives one smooth field a frame, in which the
tongue drags the palate along. So each label moves by the mean of the field over its own interior instead,
and regions can meet, part and slide.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.cine.motion.head import matrices_of
from tonguearray.cine.motion.speaker import SpeakerModel, learn
from tonguearray.cine.packing import Arrays
from tonguearray.cine.scene import SOLID, Carried, Scene, local_mean, unit_of
from tonguearray.grid import Grid
from tonguearray.registration import Transform
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pair import find
from tonguearray.registration.pyramid import Image, blur, finest_side, grid_at, intensity_range

FREE, PINNED, HELD = range(3)
_OWN_MOTION, _DEEPEST = 1.0, 5.0  # units: the window of a label's own motion, and the depth that weighs most
_UNLIKE = 0.2  # the RMS difference in fullness between two frames of speech, where tissue moves
_STILL = 0.15  # nodes: the SD of a field where nothing moves


@dataclass(frozen=True, eq=False)
class Study:
    """What is learnt from one recording before it is labelled.

    ``template`` fills the whole grid. ``levels`` are the intensity of air, and the mean above that which
    puts bright tissue at 1. ``variety`` is the variance of the field at each of the model's nodes.
    """

    model: SpeakerModel
    scene: Scene
    template: np.ndarray
    levels: np.ndarray
    variety: np.ndarray

    @staticmethod
    def of(sample: Image) -> "Study":
        """Learn from frames that are spread over the movie."""
        dark, bright = intensity_range(sample.values)
        levels = np.array([dark, np.median(_means(sample.values - dark)) / (bright - dark)], float32)
        frames = _levelled(sample, levels)
        # Distrust and a warm start each let a uniform tongue drag the palate's label along where they meet.
        model = learn(frames, distrust=0, warm=False)
        found = model.follow(frames, np.zeros(len(frames)))
        posed = resample(frames, frames.grid, matrices_of(found.poses, frames.grid))
        template = found.sums[0] / np.maximum(found.sums[1], 1)
        return Study(model, Scene.of(Image(posed, frames.grid)), template, levels, found.steps.var(0).sum(0))

    def onto(self, other: "Study") -> tuple[np.ndarray, Field]:
        """Return the affine and the field that take points of this template to another recording's."""
        return find(*(Image(each.template, each.scene.grid).normalised() for each in (self, other)))

    def gaits_of(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how the labels with these ``(label, z, y, x)`` shares move: weights at the nodes, and holds.

        The weights grow with the depth inside a label. One of several that is mostly still, as the palate's
        is, is `PINNED` wherever the brightness never changes. The rearmost of three or more is then `HELD`
        everywhere: it is the rear wall, which tracking would draw out to a velum that meets it.
        """
        grid, nodes, sizes = self.scene.grid, self.model.nodes, shares.sum(axis=(1, 2, 3)) + 1e-9
        depths = [
            ndimage.distance_transform_edt(each > 0.5, grid.spacing[::-1] / unit_of(grid)) for each in shares
        ]
        weights = np.square(np.clip(depths, 0, _DEEPEST), dtype=float32) + float32(1e-6)
        moving = np.tensordot(shares, resample(Image(self.variety, nodes), grid) > _STILL**2, 3) / sizes
        holds = np.where(moving < min(0.5, moving.max()), PINNED, FREE)
        rear = np.argmax(np.tensordot(shares, grid.points()[..., 1], 3) / sizes - 1e6 * (sizes < 1))
        if len(shares) > 2 and holds[rear] == PINNED:
            holds[rear] = HELD
        return Image(weights, grid).at(finest_side(nodes)).values, holds

    def follow(self, frames: Image, times: np.ndarray) -> "Motion":
        """Find the motion in frames at these times. Frames that do not follow each other take equal times."""
        frames = _levelled(frames, self.levels)
        found = self.model.follow(frames, times)
        heads = matrices_of(found.poses, frames.grid)
        return Motion(frames, heads, Field(found.steps, self.model.nodes), found.spoilt)

    def looks(self, motion: "Motion") -> np.ndarray:
        """Return where the frames have tissue, with the head still and the noise smoothed."""
        posed = self.scene.fullness(resample(motion.frames, self.scene.grid, motion.heads))
        return blur(posed.clip(0, SOLID), self.scene.grid, 0.7 * unit_of(self.scene.grid))

    def labelled(self, motion: "Motion", tracings: Arrays) -> Arrays:
        """Return the frames' ``mask``, ``tissue`` and ``confidence``, from the result of `gathered`."""
        scene, looks = self.scene, self.looks(motion)
        weights = np.square(scene.freedom) + float32(1e-6)
        unlike = [np.tensordot(np.square(looks - own), weights, 3) for own in tracings["looks"]]
        unlike = np.transpose(unlike) / weights.sum()
        # The tracings that have a label are averaged, and those that look most like the frame weigh most.
        votes = (unlike + 1e-6)[..., None] ** -2 * tracings["shares"].any(axis=(2, 3, 4))
        votes = (votes / votes.sum(axis=1, keepdims=True).clip(1e-30) / 255).astype(float32)
        freedom, fullness = motion.to_frames(scene.freedom, None), scene.fullness(motion.frames.values)

        def carried() -> Iterator[Carried]:
            for n, number in enumerate(tracings["numbers"].tolist()):
                carry = partial(motion.to_frames, np.tensordot(votes[..., n], tracings["shares"][:, n], 1))
                shares = held(carry, tracings["weights"][n], tracings["holds"][n], freedom)
                yield number, shares, tracings["fixed"][n]

        mask = scene.fitted(fullness, carried(), freedom, float(tracings["edge"]))
        mask *= np.isfinite(motion.frames.values)
        # Errors grow with how far the edges lie from a tracing's, and with how unlike its image the frame is.
        shifts = [np.count_nonzero(mask != own, axis=(1, 2, 3)) / _outline(own) for own in tracings["masks"]]
        doubt = (np.transpose(shifts) * np.sqrt(unlike) / _UNLIKE).min(axis=1)
        confidence = ~motion.spoilt * tracings["trust"] / (1 + doubt)
        return {"mask": mask, "tissue": scene.tissue(fullness, mask), "confidence": confidence}


@dataclass(frozen=True, eq=False)
class Motion:
    """Levelled frames, with the template's ``p`` at ``head @ field(p)``. Artefacts are ``spoilt``."""

    frames: Image
    heads: np.ndarray
    field: Field
    spoilt: np.ndarray

    @cached_property
    def nodes(self) -> Grid:
        """The field's nodes, extended over the whole grid."""
        return grid_at(self.frames.grid, finest_side(self.field.grid))

    @cached_property
    def backwards(self) -> Field:
        """The inverse field at the frames' nodes. The head turns too little to turn its steps as well."""
        return self._on_nodes(self.field.inverted(), np.linalg.inv(self.heads))

    def transform(self, frame: int) -> Transform:
        """Return the map from the template to one of the frames."""
        return Transform((self.field[frame], self.heads[frame]))

    def to_template(self, shares: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Carry a label's shares from each frame: by its own motion, or without weights by the head's."""
        field = None if weights is None else self._own(self._on_nodes(self.field, None), weights)
        grid = self.frames.grid
        return np.nan_to_num(resample(Image(shares.astype(float32), grid), grid, self.heads, field))

    def to_frames(self, shares: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Carry a label's shares from the template to each frame, in the same way."""
        if weights is None:
            return self._moved(shares, self.frames.grid, None)
        there = self._moved(weights, self.nodes, self.backwards)[:, None]
        return self._moved(shares, self.frames.grid, self._own(self.backwards, there))

    def _moved(self, values: np.ndarray, grid: Grid, field: Field | None) -> np.ndarray:
        """Return a volume of the template, or one for each frame, moved by an inverse field and the head."""
        out = np.empty((len(self.heads), *grid.shape), float32)
        resample(Image(values, grid), grid, np.linalg.inv(self.heads), field, out=out)
        out[np.isnan(out)] = 0
        return out

    def _own(self, field: Field, weights: np.ndarray) -> Field:
        if self.nodes.shape[0] > 1:  # a volume has the texture to be tracked right up to each edge
            return field
        sigma = _OWN_MOTION * unit_of(self.frames.grid)
        return Field(local_mean(field.steps, weights, self.nodes, sigma), self.nodes)

    def _on_nodes(self, field: Field, matrices: np.ndarray | None) -> Field:
        components = Image(np.ascontiguousarray(field.steps.swapaxes(0, 1)), field.grid)
        steps = np.ascontiguousarray(resample(components, self.nodes, matrices).swapaxes(0, 1))
        steps[np.isnan(steps)] = 0
        steps *= (field.grid.spacing / self.nodes.spacing).astype(float32)[:, None, None, None]
        return Field(steps, self.nodes)


def held(carry: Callable[..., np.ndarray], weights: np.ndarray, hold: int, freedom: np.ndarray) -> np.ndarray:
    """Return a label's shares as ``carry`` moves them, except where its ``hold`` keeps it with the head."""
    if hold == PINNED:
        still = carry(None)
        return still + freedom * (carry(weights) - still)
    return carry(weights if hold == FREE else None)


def _outline(mask: np.ndarray) -> int:
    """Count the pairs of neighbouring voxels that differ in label."""
    return 1 + sum(int(np.count_nonzero(np.diff(mask, axis=axis))) for axis in range(3))


def _means(frames: np.ndarray) -> np.ndarray:
    return np.nanmean(frames, axis=(1, 2, 3), keepdims=True)


def _levelled(frames: Image, levels: np.ndarray) -> Image:
    """Return the frames at one brightness. The first second of a scan is up to three times as bright."""
    values = frames.values - levels[0]
    return Image(values * (levels[1] / _means(values).clip(1e-20)), frames.grid)
