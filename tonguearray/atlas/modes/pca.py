"""Principal modes of each frame's deformations (Woo et al., eq. 15-18), through the subjects' Gram matrix."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.atlas.core.axis_order import in_files
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage

SLAB_BYTES = 48 << 20
_OUTLINE = 20_000

Load = Callable[[int], np.ndarray]  # gives a subject's displacements in mm, with one axis in front for frames
Fields = Callable[[range, int], np.ndarray]  # the same for some frames


def find_modes(
    stage: Stage,
    fields: Fields,
    runs: Sequence[range],
    covered: np.ndarray,
    weights: np.ndarray,
    count: int,
    noise: float | None,
) -> xr.Dataset:
    """Return each frame's modes, scores and shares of variance, for ``(frame, subject)`` weights.

    ``fields`` gives ``(frame, component, node)`` displacements at the ``covered`` nodes, and a task takes one
    of the ``runs``. ``noise`` is the variance of the strongest mode that noise alone gives, if that is known.
    """
    frames = len(weights)
    count = min(count, (weights > 0).sum(axis=1).max() - 1)
    size = 3 * int(covered.sum())
    tasks = {
        f"modes/{run.start}": partial(_with_outlines, partial(fields, run), size, weights[run], count)
        for run in runs
    }
    found = stage.run("Modes of variation", tasks, keep=("scores", "shares", "variances"))
    scores, shares, variances = (np.concatenate([part[key] for part in found]) for key in found[0])
    signs = _signs(stage.parts.load(name, "outlines")["outlines"] for name in tasks)[:, None]
    scores *= signs
    mix = partial(_modes, fields, covered, stage.parts, len(runs[0]), signs.astype(np.int8))
    result = xr.Dataset(
        {
            "modes": in_files("modes", mix, (frames, count), (3, *covered.shape)),
            "scores": (("subject", "frame", "mode"), scores.swapaxes(0, 1)),
            "explained_variance": (("frame", "mode"), shares),
        },
        {"mode": np.arange(count)},
    )
    if noise is None:
        return result
    reliability = (variances - noise).clip(0) / np.where(variances > 0, variances, 1)
    return result.assign(mode_reliability=(("frame", "mode"), reliability))


def _signs(runs: Iterable[np.ndarray]) -> np.ndarray:
    """Return the ``(frame, mode)`` signs with which each mode points as it did in the frame before."""
    turns, last = [], None
    for outlines in runs:
        before = np.concatenate([outlines[:1] if last is None else last, outlines[:-1]])
        turns.append(np.einsum("fmv,fmv->fm", before, outlines) < 0)
        last = outlines[-1:]
    return np.where(np.concatenate(turns), -1, 1).cumprod(axis=0)


def _with_outlines(load: Load, size: int, weights: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Return some frames' decompositions, with enough values of each mode to tell which way it points."""
    step, samples = -(-size // _OUTLINE), {}

    def sampling(subject: int) -> np.ndarray:
        fields = load(subject)
        samples[subject] = fields.reshape(len(weights), -1)[:, ::step].copy()
        return fields

    found = decompose(sampling, size, weights, count)
    return found | {
        "outlines": found["mixtures"].mT.astype(np.float32) @ np.stack(list(samples.values()), axis=1)
    }


def decompose(load: Load, size: int, weights: np.ndarray, count: int) -> dict[str, np.ndarray]:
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


def _modes(
    fields: Fields,
    covered: np.ndarray,
    parts: Parts,
    run: int,
    signs: np.ndarray,
    frames: range,
    modes: range,
) -> np.ndarray:
    result = np.zeros((len(frames), len(modes), 3, *covered.shape), np.float32)
    starts = range(frames.start - frames.start % run, frames.stop, run)
    mixtures = np.concatenate([parts.load(f"modes/{start}", "mixtures")["mixtures"] for start in starts])
    shares = (mixtures[np.subtract(frames, starts[0])] * signs[frames]).astype("f4")[..., modes, None, None]
    result[..., covered] = sum(
        share * fields(frames, n)[:, None] for n, share in enumerate(shares.swapaxes(0, 1))
    )
    return result
