"""Follow traced regions through one speaker's frames: carry them by registration, then fit their edges."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from tonguearray.cine.edges import Tracing, fit_edges
from tonguearray.cine.fusion import Voter, bounding_box, fuse
from tonguearray.cine.matching import between_frames
from tonguearray.cine.movies import Frame
from tonguearray.cine.scene import Scene
from tonguearray.grid import Grid, scaling, transposed
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image, finest_side, working_order

_LEAST_MARGIN = 12  # voxels around the traced region that are registered with it
_STATISTICS = [field.name for field in fields(Scene) if field.name != "grid"]


@dataclass(frozen=True, eq=False)
class Window:
    """The box of a subject's voxels within which the traced regions can move. The rest is left alone."""

    whole: Grid
    box: tuple[slice, ...]

    @staticmethod
    def around(inside: np.ndarray, grid: Grid) -> "Window":
        """Return the window around the true voxels."""
        spacing = grid.spacing[::-1]
        longest = np.multiply(inside[bounding_box(inside, np.zeros(3, int))].shape, spacing).max()
        margin = max(0.3 * longest, _LEAST_MARGIN * finest_side(grid))
        box = bounding_box(inside, np.ceil(margin / spacing).astype(int))
        return Window(grid, tuple(slice(*s.indices(n)[:2]) for s, n in zip(box, grid.shape, strict=True)))

    @property
    def grid(self) -> Grid:
        """The window's voxels, in the kernels' working order."""
        shape, corner = tuple(s.stop - s.start for s in self.box), [s.start for s in self.box[::-1]]
        return transposed(Grid(shape, self.whole.affine @ scaling(1, corner)), working_order(self.whole))

    def of(self, frames: np.ndarray) -> np.ndarray:
        """Return a view of the window in ``(frame, z, y, x)`` values, in working order."""
        return frames[:, *self.box].transpose(0, *(1 + np.array(working_order(self.whole))))


def study_scene(window: Window, samples: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the window and the `Scene` of sampled frames, as arrays that `follow` takes."""
    scene = Scene.of(np.concatenate(samples), window.grid)
    box = np.array([(along.start, along.stop) for along in window.box])
    return {name: getattr(scene, name) for name in _STATISTICS} | {"box": box}


def follow(
    grid: Grid,
    plans: Sequence[list[int] | None],
    guessed: bool,
    block: Frame,
    sources: dict[int, Frame],
    studied: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Return the ``mask`` and ``tissue`` of a run of frames.

    A frame's plan lists the ``sources`` to carry labels from, the nearest last. It is None for a frame that
    keeps its own mask, and empty for one that gets none. ``guessed`` sources have their edges fitted first.
    """
    window = Window(grid, tuple(slice(*along) for along in studied["box"].tolist()))
    scene = Scene(window.grid, *(studied[name] for name in _STATISTICS))
    traced = {
        n: _source(scene, window.of(image[None])[0], window.of(mask[None])[0], guessed)
        for n, (image, mask) in sources.items()
    }
    distinct = {tuple(plan) for plan in plans if plan}
    tracings = {plan: _joint_tracing(scene, [traced[n] for n in plan]) for plan in distinct}
    keeps = np.array([plan is None for plan in plans])
    masks = block[1] * keeps[:, None, None, None]
    tissue = np.uint8(255) * (masks > 0)
    for plan, image, mask, share in zip(plans, *map(window.of, (block[0], masks, tissue)), strict=True):
        if plan is None and np.isfinite(image).any():
            share[:] = np.rint(255 * fit_edges(scene, Tracing.of(scene, image, mask), image, mask)[1])
        elif plan:
            target = _prepared(image, scene.grid)
            voters = [
                Voter(a, b, None, between_frames(target, a)) for _, a, b in map(traced.__getitem__, plan)
            ]
            nearest = Image(scene.fullness(traced[plan[-1]][0]), scene.grid)
            expected = resample(nearest, scene.grid, None, voters[-1].field)
            mask[:], covered = fit_edges(scene, tracings[tuple(plan)], image, fuse(target, voters), expected)
            share[:] = np.rint(255 * covered)
    return {"mask": masks, "tissue": tissue}


def _prepared(image: np.ndarray, grid: Grid) -> Image:
    return Image(np.ascontiguousarray(image), grid).normalised()


def _source(
    scene: Scene, image: np.ndarray, mask: np.ndarray, guessed: bool
) -> tuple[np.ndarray, Image, Image]:
    """Return a traced frame's intensities, the same prepared for registration, and its labels."""
    if guessed:
        mask = fit_edges(scene, Tracing.of(scene, image, mask, guessed=True), image, mask, guessed=True)[0]
    return image, _prepared(image, scene.grid), Image(np.ascontiguousarray(mask, np.float32), scene.grid)


def _joint_tracing(scene: Scene, sources: Sequence[tuple[np.ndarray, Image, Image]]) -> Tracing:
    """Return the tracing of the last source, with any labels that it lacks taken from the others."""
    labels = np.zeros(scene.grid.shape, np.uint8)
    for *_, mask in sources:
        own = mask.values.astype(np.uint8)
        labels = np.where((own > 0) | np.isin(labels, own), own, labels)
    return Tracing.of(scene, sources[-1][0], labels)
