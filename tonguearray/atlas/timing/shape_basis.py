"""A few numbers a frame that follow the shape of the vocal tract, for aligning speakers in time."""

from collections.abc import Callable, Iterable

import numpy as np

from tonguearray.cine.motion.images import mean_and_variance
from tonguearray.registration.kernels import filters
from tonguearray.registration.pyramid import gaussian

COMPONENTS = 8
_OWN = 2 * COMPONENTS  # directions that each speaker brings
# Blur, as a share of the longest side. A blurred edge changes intensity in proportion to how far it moves;
# with a sharp one, a larger gesture passes for an earlier one.
_BLUR = 0.023
_WHITENING = 0.3  # lifts small articulators, such as the lips, without lifting noise to the tongue's level
_MANY_VOXELS = 20_000


def own_directions(frames: np.ndarray) -> np.ndarray:
    """Return the principal directions in which one speaker's frames move, scaled alike for all speakers.

    The frames are ``(frame, z, y, x)`` in the reference space, with NaN where not measured. About 40
    near-cubic voxels along the longest side are enough.
    """
    motion = _motion(frames, mean_and_variance(frames)[0])
    size = np.sqrt(_energy(motion)) or 1
    return np.tensordot(_leading(_thinned(motion), _OWN) / np.float32(size), motion, 1)


def shape_basis(load: Callable[[int], np.ndarray], subjects: int) -> np.ndarray:
    """Return a cohort's ``(component, z, y, x)`` principal directions. ``load`` gives `own_directions`."""
    thinned = [_thinned(load(subject)) for subject in range(subjects)]
    mixtures = _leading(np.concatenate(thinned), COMPONENTS)
    shares = np.split(mixtures, np.cumsum(list(map(len, thinned)))[:-1], axis=1)
    basis = np.asarray(sum(np.tensordot(share, load(subject), 1) for subject, share in enumerate(shares)))
    sizes = np.sqrt(np.square(basis).sum(axis=(1, 2, 3), keepdims=True))
    sizes = np.maximum(sizes, 1e-3 * sizes.max() or 1)  # what is smaller is rounding error
    return basis / sizes ** (1 + _WHITENING)


def shape_scores(sample: np.ndarray, basis: np.ndarray, runs: Iterable[np.ndarray] = ()) -> np.ndarray:
    """Return one speaker's ``(frame, component)`` scores, whether or not it helped to make the basis.

    They depend neither on the mean image nor on the intensity scale of the ``sample`` of its frames. That is
    scored itself, unless the whole movie is given in ``runs``. An unmeasured frame has NaN.
    """
    mean, scores, energy = mean_and_variance(sample)[0], [], 0.0
    for frames in runs or [sample]:
        motion = _motion(frames, mean)
        energy += _energy(motion)
        scores.append(np.tensordot(motion, basis, ((1, 2, 3), (1, 2, 3))).astype(float))
        scores[-1][np.isnan(frames).all(axis=(1, 2, 3))] = np.nan
    return np.concatenate(scores) / (np.sqrt(energy / sum(map(len, scores))) or 1)


def _motion(frames: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the blurred departures from the speaker's mean image. Gaps are still."""
    motion = np.subtract(frames, mean, dtype=np.float32, order="C")
    np.copyto(motion, 0, where=np.isnan(motion))
    filters.smooth(motion, *(gaussian(_BLUR * max(mean.shape) * (size > 1)) for size in mean.shape[::-1]))
    return motion


def _energy(motion: np.ndarray) -> float:
    return float(np.einsum("fzyx,fzyx->fz", motion, motion).sum(dtype=float))


def _thinned(images: np.ndarray) -> np.ndarray:
    """Return blurred images as rows, with only as many voxels as it takes to compare them."""
    step = 1 + (images[0].size > _MANY_VOXELS)
    return images[:, ::step, ::step, ::step].reshape(len(images), -1)


def _leading(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the ``count`` mixtures of these rows that keep most of their scatter, largest first."""
    return np.linalg.eigh((rows @ rows.T).astype(float)).eigenvectors[:, ::-1][:, :count].T.astype(np.float32)
