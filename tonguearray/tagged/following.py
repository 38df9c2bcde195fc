"""Follow one subject's tissue through its tagged movies, frame by frame.

Each frame starts from a guess that carries on from the frames before, so that no tag is taken for its
neighbour. The guess is then matched to the first frame, so that errors do not add up.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.errors import InputError
from tonguearray.grid import Grid, scaling
from tonguearray.registration import syn
from tonguearray.registration.field import Field, resample
from tonguearray.registration.pyramid import Image, blur, finest_side
from tonguearray.tagged.pattern import Tags, usual_brightness
from tonguearray.tagged.solver import DataTerm, Tissue
from tonguearray.tagged.strain import axes_of, cofactors, deformation_gradient, spanned
from tonguearray.tagged.views import TaggedView

MOST_NODES = 160**3
_MOMENTUM = float32(0.8)  # the share of its last step that tissue is expected to take again
_RETAINED = float32(0.5)  # the share of the last frame's bends that costs nothing
_BENDING, _ROUGH_BENDING, _FIRMNESS = float32(130), float32(300), 1500.0  # in units of the noise's variance
_SLIDING = 0.05  # the bend, in nodes, beyond which tissue is taken to slide
_USUAL_NODES = 3.2  # to a tag, for which those weights are given
_RIPPLES = 0.25  # tag spacings: finer motion could not be told from fading, so the data term is blurred
_REFINEMENTS = 2
_MARGIN = 1.6  # a registration counts where it lowers the misfit by this factor. Less may be noise


def nodes_for(firsts: Sequence[Image], tags: Sequence[Sequence[Tags]], name: str) -> Grid:
    """Return a grid with about three nodes to a tag, around the tissue that all first frames show."""
    grid, spacing = firsts[0].grid, min(each.spacing for some in tags for each in some)
    side = np.clip(2 * finest_side(grid), spacing / 3.5, spacing / 2.1)
    factors = np.where(grid.size > 1, side / grid.spacing, 1)
    size = np.ceil(grid.size / factors - 0.01).astype(int)
    if size.prod() > MOST_NODES:
        raise InputError(f"{name} needs {size.prod():,} nodes, over the limit of 160³. Crop it on import.")
    whole = Grid(tuple(size[::-1].tolist()), grid.affine @ scaling(factors, (factors - 1) / 2))
    seen = [
        resample(Image(blur(np.abs(one.values), one.grid, spacing / 2), one.grid), whole) for one in firsts
    ]
    shared = spanned(tags, [each > 0.2 * usual_brightness(each) for each in seen], whole)
    (box,) = ndimage.find_objects(shared.view(np.uint8)) or [(slice(0, 0),) * 3]
    low, high = np.array([(along.start, along.stop) for along in box[::-1]]).T
    if (high - low < 3)[grid.size > 1].any():
        raise InputError(
            f"The tagged movies of {name} have too little tissue in common in scanner space. Check that "
            "they are from one session, and that a conversion has kept their positions."
        )
    low, high = np.maximum(low - 1, 0), np.minimum(high + 1, size)
    return Grid(tuple((high - low)[::-1].tolist()), whole.affine @ scaling(1, low))


def follow(
    frames: Iterator[Sequence[Image]], tags: Sequence[Sequence[Tags]], nodes: Grid
) -> Iterator[tuple[Field, np.ndarray]]:
    """Yield each frame's motion since the first, and the nodes at which its tags can be read.

    ``frames`` yields one image of each movie, and ``tags`` holds each movie's tags.
    """
    views = [TaggedView(first, own, nodes) for first, own in zip(next(frames), tags, strict=True)]
    solid = np.any([view.tagged for view in views], axis=0)
    tissue, chain = Tissue(solid), _Chain(views)
    density = min(view.spacing for view in views) / finest_side(nodes) / _USUAL_NODES
    steps = before = Field.zero(nodes).steps
    yield Field(steps, nodes), spanned(tags, [view.tagged for view in views], nodes)
    for images in frames:
        for view, image in zip(views, images, strict=True):
            view.show(image)
        before, steps = steps, chain.guess(steps, steps + _MOMENTUM * (steps - before))
        bending = tissue.loosened(before, _SLIDING / density) * float32(density ** (4 - tissue.axes))
        data = reduce(add, [view.phase_term() for view in _looking(views, steps)])
        steps = tissue.step(steps, before, data, _ROUGH_BENDING * bending, _FIRMNESS / 10)
        for attempt in range(_REFINEMENTS):
            for view in _looking(views, steps):
                if not attempt:
                    view.expect()
            data = reduce(add, [view.intensity_term() for view in views])
            data = DataTerm(*(views[0].smoothed(each, _RIPPLES) for each in (data.descent, data.hessian)))
            steps = tissue.step(steps, _RETAINED * before, data, _BENDING * bending, _FIRMNESS)
        readable = spanned(tags, [view.readable() for view in _looking(views, steps)], nodes)
        for view in views:
            view.remember()
        yield Field(steps, nodes), readable & (cofactors(deformation_gradient(steps))[1] > 0.2)


def _looking(views: Sequence[TaggedView], steps: np.ndarray) -> Sequence[TaggedView]:
    for view in views:
        view.look(Field(steps, view.nodes))
    return views


class _Chain:
    """Registers each frame to the one before it, whose anatomy tells a sudden move from a slip of a tag."""

    def __init__(self, views: Sequence[TaggedView]) -> None:
        # The opposite tags of a CSPAMM pair would cancel, so each direction is taken once.
        self.views: list[TaggedView] = []
        for view in views:
            if all(abs(view.tags[0].direction @ other.tags[0].direction) < 0.9 for other in self.views):
                self.views.append(view)
        self.nodes, self.flat = views[0].nodes, axes_of(views[0].nodes.shape) == 2
        self.grid = views[0].voxels if self.flat else self.nodes
        self.gains = [1 / usual_brightness(view.first) / len(self.views) for view in self.views]
        self.last = self._mixture()

    def guess(self, steps: np.ndarray, onward: np.ndarray) -> np.ndarray:
        """Return the steps ``onward`` from the last frame's, or the registration's where far better."""
        then, now, view = self.last, self._mixture(), self.views[0]
        self.last = now
        if any(each.doubled() for each in self.views):
            return onward  # lines so close together would mislead the registration's coarse levels
        move = syn.deform(then, now, np.eye(4), (0.5, 1), smoothness=1.4, same_anatomy=True)
        chained = Field(steps, self.nodes).then(move.on(self.nodes)).steps
        wanted, misses = resample(then, self.grid, None, Field(steps, self.nodes)), []
        for each in (onward, chained):
            miss = np.nan_to_num(resample(now, self.grid, None, Field(each, self.nodes)) - wanted) ** 2
            misses.append(view.smoothed(view.pooled(miss) if self.flat else miss, 0.7) + float32(1e-4))
        share = np.clip(2 * (misses[0] / misses[1] - _MARGIN), 0, 1)
        return onward + view.smoothed(share * (chained - onward), _RIPPLES)

    def _mixture(self) -> Image:
        frames = [resample(view.frame, self.grid) for view in self.views]
        parts = [gain * frame for gain, frame in zip(self.gains, frames, strict=True)]
        return Image(np.sum(parts, axis=0), self.grid)
