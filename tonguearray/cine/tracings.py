"""The tracings that label a recording, in its template: its own, and those that other recordings lend it.

They travel as named arrays. ``shares`` is ``(tracing, label, z, y, x)``, from 0 to 255, for the labels in
``numbers``. Each tracing has its frame's ``masks`` and ``looks``, and ``names`` for messages. ``edge`` is the
fullness at which they were drawn.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy import float32
from scipy import ndimage

from tonguearray.cine.carrying import FREE, HELD, Study, held
from tonguearray.cine.mask_check import check_labels
from tonguearray.cine.packing import Arrays, unpacked
from tonguearray.errors import InputError
from tonguearray.registration.field import resample
from tonguearray.registration.pyramid import Image


def in_template(study: Study, frames: Image, masks: np.ndarray, names: Sequence[str]) -> Arrays:
    """Carry traced frames to their template."""
    motion, numbers = study.follow(frames, np.zeros(len(frames))), np.unique(masks[masks > 0])

    def carried(weights: np.ndarray, holds: np.ndarray) -> np.ndarray:
        carriers, freedom = [partial(motion.to_template, masks == n) for n in numbers], study.scene.freedom
        shares = (held(carry, weights[n], holds[n], freedom) for n, carry in enumerate(carriers))
        return np.stack([np.rint(255 * each).astype(np.uint8) for each in shares], axis=1)

    rough = carried(np.ones((len(numbers), *motion.nodes.shape), float32), np.full(len(numbers), FREE))
    return {
        "shares": carried(*study.gaits_of(_mean(rough))),
        "numbers": numbers,
        "masks": masks,
        "looks": study.looks(motion),
        "names": np.array(names),
        "edge": np.array(study.scene.edge_of(motion.frames.values, masks > 0)),
    }


def lent(study: Study, tracings: Arrays) -> Arrays:
    """Return the tracings that come with another recording's `Study` in this one's template."""
    lender = unpacked(Study, tracings)
    onto = study.scene.grid, *study.onto(lender)
    shares, looks = (
        np.nan_to_num(resample(Image(tracings[key].astype(float32), lender.scene.grid), *onto))
        for key in ("shares", "looks")
    )
    shares = np.rint(shares).astype(np.uint8)
    return tracings | {"shares": shares, "looks": looks, "masks": _labels(shares, tracings["numbers"])}


def gathered(study: Study, parts: Sequence[Arrays], name: str, borrowed: bool) -> Arrays:
    """Join a recording's tracings, and add what `Study.labelled` needs to know of each label.

    Label 0 is the tissue that nobody traced. ``borrowed`` tracings show another person's anatomy, so they
    become one, whose every edge with air is fitted to the template, and which earns half the ``trust``.
    """
    scene, grid = study.scene, study.scene.grid
    numbers = np.unique(np.concatenate([np.zeros(1, np.uint8), *(part["numbers"] for part in parts)]))
    masks, looks, names = (
        np.concatenate([part[key] for part in parts]) for key in ("masks", "looks", "names")
    )
    shares = np.zeros((len(looks), len(numbers), *grid.shape), np.uint8)
    rows = ((own, part["numbers"]) for part in parts for own in part["shares"])
    for row, (own, present) in zip(shares, rows, strict=True):
        row[numbers.searchsorted(present)] = own
    if not shares.any():
        raise InputError(f"The traced region falls outside the images of subject {name}. Trace one of them.")
    check_labels(_labels(shares, numbers), names.tolist())
    mean, fullness = _mean(shares), scene.fullness(study.template)
    # A sliver of tissue beside a region is only the tracing's own inaccuracy.
    untraced = (mean.sum(axis=0) < 0.5) & (fullness > 0.5)
    mean[0] = ndimage.binary_opening(untraced, np.ones(np.minimum(grid.shape, 2), bool))
    shares[:, 0] = 255 * mean[0]
    weights, holds = map(np.concatenate, zip(study.gaits_of(mean[:1]), study.gaits_of(mean[1:]), strict=True))
    edge = float(np.mean([part["edge"] for part in parts]))
    # The rear wall stays as it was traced, and a dark label, such as an airway, as it is carried.
    fixed = (holds == HELD) | (np.tensordot(mean, fullness - edge, 3) < 0)
    if borrowed:
        by_air = ndimage.minimum_filter(fullness, 3) < edge
        masks = scene.fitted(
            fullness[None], zip(numbers.tolist(), mean[:, None], fixed, strict=True), by_air, edge
        )
        inside = masks == numbers[1:, None, None, None]
        mean[1:] = np.where(inside == (mean[1:] > 0.5), mean[1:], inside)
        shares, looks = (255 * mean[None]).astype(np.uint8), looks.mean(axis=0, keepdims=True)
    found = {"shares": shares, "numbers": numbers, "masks": masks, "looks": looks, "edge": np.array(edge)}
    return found | {
        "weights": weights,
        "holds": holds,
        "fixed": fixed,
        "trust": np.array(0.5 if borrowed else 1),
    }


def _mean(shares: np.ndarray) -> np.ndarray:
    """Return each label's mean share, from 0 to 1, over the tracings that have it."""
    counts = shares.any(axis=(2, 3, 4), keepdims=True).sum(axis=0, dtype=float32)
    return shares.sum(axis=0, dtype=float32) / (255 * np.maximum(counts, 1))


def _labels(shares: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.array([numbers[own.argmax(axis=0)] * (own.max(axis=0) > 127) for own in shares])
