"""Principal modes of each frame's deformations (Woo et al., eq. 15-18), through the subjects' Gram matrix."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.core.cohort import gathered
from tonguearray.atlas.core.passes import Pass
from tonguearray.atlas.core.variables import described, lazily
from tonguearray.cine.motion.speaker import NOISE_DRAWS
from tonguearray.cine.packing import Arrays
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

SLAB_BYTES = 48 << 20

Load = Callable[[int], np.ndarray]  # gives a subject's displacements in mm, with one axis in front for frames


def find_modes(
    stage: Stage, fields: Pass, covered: np.ndarray, count: int, noise: float | None = None
) -> xr.Dataset:
    """Return each frame's modes, scores and shares of variance, from the displacements at ``covered`` nodes.

    ``noise`` is the variance of the strongest mode that noise alone gives, if that is known.
    """
    count = min(count, (fields.load("weight") > 0).sum(axis=1).max() - 1)
    found = replace(fields, name="modes")
    tasks = {found.part(run.start): partial(_of_frames, fields, covered, count, run) for run in found.runs}
    stage.run("Modes of variation", tasks)
    scores, shares, variances = map(found.load, ("scores", "shares", "variances"))
    signs = _signs(found.load("modes", run) for run in found.runs)
    modes = lazily(
        "modes", partial(_modes, found, covered, signs), found.space, frame=found.frames, mode=count
    )
    result = described(
        mode=np.arange(count), modes=modes, scores=scores.swapaxes(0, 1) * signs, explained_variance=shares
    )
    if noise is None:
        return result
    reliability = (variances - noise).clip(0) / np.where(variances > 0, variances, 1)
    return result.assign(described(mode_reliability=reliability))


def noise_mode(stage: Stage, covered: np.ndarray, weights: np.ndarray) -> float:
    """Return the variance of the strongest mode that the speakers' image noise alone would give."""
    load, weights = partial(_noise, stage.parts, covered), np.tile(weights, (NOISE_DRAWS, 1))
    tasks = {"modes/noise": partial(decompose, load, 3 * covered.sum(), weights, 1)}
    return float(gathered(stage, "", tasks, "variances")[0].mean())


def _noise(parts: Parts, covered: np.ndarray, subject: int) -> np.ndarray:
    return parts.load(f"base/{subject}", "noise")["noise"][..., covered]


def _of_frames(fields: Pass, covered: np.ndarray, count: int, frames: range) -> Arrays:
    """Return some frames' decompositions, with the "modes" as ``(frame, mode, component * node)``."""
    picked = np.flatnonzero(np.broadcast_to(covered, (3, *covered.shape)))

    def load(subject: int) -> np.ndarray:
        return fields.load("displacement", frames, subject).reshape(len(frames), -1).take(picked, axis=1)

    found = decompose(load, len(picked), fields.load("weight", frames), count)
    shares = found["mixtures"].astype(np.float32)
    modes = sum(shares[:, n, :, None] * load(n)[:, None] for n in range(fields.subjects))
    return found | {"modes": np.asarray(modes)}


def _signs(runs: Iterable[np.ndarray]) -> np.ndarray:
    """Return the ``(frame, mode)`` signs with which each mode points as it did in the frame before."""
    turns, last = [], None
    for modes in runs:
        before = np.concatenate([modes[:1] if last is None else last, modes[:-1]])
        turns.append(np.einsum("fmv,fmv->fm", before, modes) < 0)
        last = modes[-1:]
    return np.where(np.concatenate(turns), -1, 1).cumprod(axis=0, dtype=np.int8)


def _modes(found: Pass, covered: np.ndarray, signs: np.ndarray, frames: range) -> np.ndarray:
    result = np.zeros((*signs[frames].shape, 3, *covered.shape), np.float32)
    values = found.load("modes", frames) * signs[frames, :, None]
    result[..., covered] = values.reshape(*result.shape[:3], -1)
    return result


def decompose(load: Load, size: int, weights: np.ndarray, count: int) -> Arrays:
    """Return each frame's scores, variances and their shares, and the mixtures of subjects that are modes.

    ``weights`` are ``(frame, subject)``, and a subject has ``size`` values in each frame.
    """
    frames, subjects = weights.shape
    gram, width = np.zeros((frames, subjects, subjects)), max(SLAB_BYTES // (4 * weights.size), 1)
    for start in range(0, size, width):
        slab = np.empty((frames, subjects, min(width, size - start)), np.float32)
        for subject in range(subjects):
            slab[:, subject] = load(subject).reshape(frames, -1)[:, start : start + width]
        for columns in np.array_split(slab, 1 + slab.nbytes // (1 << 21), axis=2):
            precise = columns.astype(float)
            gram += precise @ precise.mT
    centring = np.eye(subjects) - weights[:, None]
    gram = centring @ gram @ centring.mT
    # With equal weights, this is 1 / (n - 1) as in eq. 18.
    roots = np.sqrt(weights / (1 - np.square(weights).sum(axis=1, keepdims=True)).clip(1e-12))[..., None]
    variances, vectors = np.linalg.eigh(roots * gram * roots.mT)
    total = variances.sum(axis=1, keepdims=True)
    variances, vectors = variances[:, ::-1][:, :count].clip(0), vectors[..., ::-1][..., :count]
    real = variances > 1e-9 * total
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), 1)
    mixtures = roots * vectors * real[:, None] * np.sign(largest)
    return {
        "scores": gram @ mixtures / np.where(real, variances, 1)[:, None],
        "mixtures": centring.mT @ mixtures,
        "variances": variances * real,
        "shares": variances / np.where(total == 0, 1, total),
    }
