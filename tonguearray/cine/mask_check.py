"""Refuse masks that would give wrong numbers: off their images, with swapped labels, or facing backwards."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.optimize import linear_sum_assignment

from tonguearray.cine.scene import local_mean
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.pyramid import Image, blur, finest_side, typical_size

_MOST_VOXELS_ACROSS = 60  # finer images are averaged down, as a gross error needs no detail
_LEAST_SHIFT = 3.5  # voxels. Nearer than this, the mask is merely inexact
_CLEAR_FIT, _POOR_SHARE = 0.42, 0.42
_TURNED, _POOR_BESIDE_TURNED = "mirrored or turned", 0.7
_LEAST_AIR = 0.06  # a mask that covers less air lies within tissue, as a muscle does


class Placement(NamedTuple):
    """A way to lay a mask on an image.

    ``fit`` is how well its outline then follows the image's edges, up to 1. ``air`` is the share of it that
    lies on air, and ``cure`` says what was done to it.
    """

    fit: float
    air: float
    cure: str


def check_mask(image: np.ndarray, mask: np.ndarray, grid: Grid, name: str) -> None:
    """Raise `InputError` if the mask follows the image's edges far better once it is moved or mirrored.

    A mask that follows no edges anywhere, such as a box or a muscle, cannot be judged and is let through.

    Parameters
    ----------
    image, mask
        One frame and its labels, both ``(z, y, x)``.
    grid
        Their geometry.
    name
        What to call the frame in the message, such as ``"subject F1, frame 20"``.
    """
    given, best = placements(image, mask, grid)
    # Part of a right outline may cross uniform tissue, so a poor fit counts for more if it covers more air.
    poor = (_POOR_SHARE + min(given.air - best.air, 0.3)) * best.fit
    if best.cure == _TURNED:  # there are thousands of shifts, but too few turns for one to fit by chance
        poor = max(poor, _POOR_BESIDE_TURNED * best.fit)
    suspect = best.fit > _CLEAR_FIT and given.fit < poor and given.air > _LEAST_AIR
    if suspect and not _a_label_fits(image, mask, grid):
        raise InputError(
            f"The mask of {name} does not lie on its image: it fits much better when it is {best.cure}. "
            "Open both in a viewer, and save the mask again with the image's orientation and origin."
        )


def check_labels(masks: np.ndarray, names: Sequence[str]) -> None:
    """Raise `InputError` if some labels of a mask overlap the first mask's far better in another order."""
    size = int(masks.max()) + 1
    for mask, name in zip(masks, names, strict=True):
        pairs = mask.ravel().astype(np.intp) * size + masks[0].ravel()
        overlap = np.bincount(pairs, minlength=size * size).reshape(size, size)[1:, 1:]
        own, other = linear_sum_assignment(overlap, maximize=True)
        moved = (own != other) & (overlap[own, other] > overlap[own, own])
        gain = overlap[own, other][moved]
        if moved.any() and gain.sum() > 0.5 * np.isin(mask, own[moved] + 1).sum():
            n = np.flatnonzero(moved)[gain.argmax()]
            raise InputError(
                f"Label {own[n] + 1} in {name}, is the region that has label {other[n] + 1} in "
                f"{names[0]}. Give each region the same label in every tracing."
            )


def _a_label_fits(image: np.ndarray, mask: np.ndarray, grid: Grid) -> bool:
    """Return whether one of several labels fits best where it lies. Their joint outline may be faint."""
    labels, counts = np.unique(mask[mask > 0], return_counts=True)
    largest = labels[np.argsort(-counts)[: 4 if len(labels) > 1 else 0]]
    found = (placements(image, mask == label, grid) for label in largest)
    return any(given.fit > max(_CLEAR_FIT, best.fit) for given, best in found)


def placements(image: np.ndarray, mask: np.ndarray, grid: Grid) -> tuple[Placement, Placement]:
    """Return how the mask fits where it lies, and where it fits best among gross errors."""
    side = finest_side(grid) * max(typical_size(grid) / _MOST_VOXELS_ACROSS, 1)
    small, inside = Image.of(image, grid).normalised().at(side), Image.of(mask > 0, grid).at(side).values
    grid, shape, values = small.grid, small.grid.shape, np.nan_to_num(small.values)
    axes = [axis for axis in range(3) if shape[axis] > 3]
    inside = blur(inside, grid, 0.7 * finest_side(grid))
    outline = np.linalg.norm(_gradient(inside, grid, axes), axis=0).sum() + 1e-9
    level = local_mean(values, values**2 + 1e-4, grid, 4 * finest_side(grid))
    # The flux of the edges' directions through the outline equals the sum of their divergence inside it.
    edges = -_edge_divergence(values, grid, axes) / outline
    dark = blur(values, grid, 0.6 * finest_side(grid)) < np.maximum(0.45 * level, 0.04)
    air = dark / (inside.sum() + 1e-9)
    shifts = np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in shape), indexing="ij", sparse=True)
    distance = np.sqrt(sum((n * step) ** 2 for n, step in zip(shifts, grid.spacing[::-1], strict=True)))
    fits, airs = (fft.irfftn(fft.rfftn(each) * fft.rfftn(inside).conj(), shape) for each in (edges, air))
    near = np.argmax(np.abs(fits) * (distance <= 1.5 * finest_side(grid)))
    far = np.argmax(fits * (distance >= _LEAST_SHIFT * finest_side(grid)))
    others = [Placement(fits.flat[far], airs.flat[far], f"moved by {distance.flat[far]:.0f} mm")]
    turned = [np.flip(inside, some) for count in (1, 2) for some in combinations(axes, count)]
    for a, b in combinations(axes, 2):
        if shape[a] == shape[b]:
            turned += [np.swapaxes(inside, a, b), np.rot90(inside, 1, (a, b)), np.rot90(inside, 3, (a, b))]
    others += [Placement((edges * each).sum(), (air * each).sum(), _TURNED) for each in turned]
    return Placement(abs(fits.flat[near]), airs.flat[0], "left"), max(others)


def _gradient(values: np.ndarray, grid: Grid, axes: list[int]) -> np.ndarray:
    return np.array([np.gradient(values, grid.spacing[2 - axis], axis=axis) for axis in axes])


def _edge_divergence(image: np.ndarray, grid: Grid, axes: list[int]) -> np.ndarray:
    """Return the divergence of the gradient, scaled so that every clear edge has a length of nearly 1."""
    slope = _gradient(blur(image, grid, 0.7 * finest_side(grid)), grid, axes)
    faint = 0.1 * (np.abs(blur(image, grid, 3 * finest_side(grid))) + 0.1) / finest_side(grid)
    slope /= np.sqrt(np.square(slope).sum(axis=0) + faint**2)
    return np.sum([_gradient(slope[n], grid, [axis])[0] for n, axis in enumerate(axes)], axis=0)
