"""Simulated speakers as the datasets that a study would have."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy import ndimage

from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, scaling
from tonguearray.phantom.lattice import Lattice, smooth_noise
from tonguearray.phantom.speaker import Speaker
from tonguearray.phantom.speech import EVENTS

_ORIENTATIONS = {"sagittal": 0, "coronal": 1, "axial": 2}
_GAINS = (1.0, 1.25, 0.8)
_THICKNESS = 6.0


def speakers(subjects: int = 22, *, seed: int = 0, **options: Any) -> list[Speaker]:
    """Return the speakers of the `cohort` with the same arguments. They hold its truth.

    Parameters
    ----------
    subjects
        How many speakers to make.
    seed
        Cohorts of up to 1,000 with different seeds share nobody.
    **options
        Any option of `Speaker`, such as ``frames``, ``shape``, ``patient`` or ``realistic``.

    Returns
    -------
    list of Speaker

    Examples
    --------
    >>> [speaker.name for speaker in ta.phantom.speakers(2, realistic=True)]
    ['S00', 'S01']
    """
    return [Speaker(1000 * seed + number, **options) for number in range(subjects)]


def cohort(subjects: int = 22, *, seed: int = 0, **options: Any) -> xr.Dataset:
    """Simulate the movies of speakers who say "a geese".

    Parameters
    ----------
    subjects, seed, **options
        As for `speakers`.

    Returns
    -------
    xarray.Dataset
        A lazy ``cine`` dataset with tongue masks and event times.

    Examples
    --------
    >>> ta.phantom.cohort(3, frames=12, shape=(60, 60, 1), realistic=True).image.shape
    (3, 12, 60, 60, 1)
    """
    return movies(speakers(subjects, seed=seed, **options))


def movies(group: Sequence[Speaker]) -> xr.Dataset:
    """Simulate the movies of any speakers, such as healthy ones together with a patient.

    Parameters
    ----------
    group
        The speakers. They must have one shape and one number of frames.

    Returns
    -------
    xarray.Dataset
        A lazy ``cine`` dataset with tongue masks and event times.

    Examples
    --------
    >>> ta.phantom.movies([ta.phantom.Speaker(0), ta.phantom.Speaker(1, patient=True)]).subject.values
    array(['S00', 'P01'], dtype=object)
    """
    grid = _shared_grid(group)
    cine = _dataset(group, grid, grid.spacing[0], Speaker.image)
    cine["mask"] = cine.image.dims, _lazy(group, grid, Speaker.mask, np.uint8)
    cine["has_mask"] = ("subject", "frame"), np.ones(cine.time.shape, bool)
    return cine


def stacks(
    group: Sequence[Speaker], *, distortion: float = 0.0, lag: float = 0.0, variation: float = 0.0
) -> dict[str, xr.Dataset]:
    """Record the speakers as a scanner does, in three stacks of 6 mm slices with unequal gains.

    Parameters
    ----------
    group
        The speakers. `Speaker.signal` is the volume that a perfect reconstruction would give.
    distortion
        Root mean square in mm of a smooth distortion of the coronal and axial stacks, fixed over time.
    lag, variation
        Each stack is a repetition of the utterance. The coronal one is ``lag`` frames later than the sagittal
        one, and its motion is larger by the share ``variation``. The axial one differs the other way.

    Returns
    -------
    dict
        Lazy ``cine`` datasets under ``"sagittal"``, ``"coronal"`` and ``"axial"``.

    Examples
    --------
    >>> list(ta.phantom.stacks(ta.phantom.speakers(1), lag=1, variation=0.15))
    ['sagittal', 'coronal', 'axial']
    """
    grid, render = _shared_grid(group), partial(_stack, distortion=distortion, lag=lag, variation=variation)
    return {
        name: _dataset(group, _thick(grid, axis), _THICKNESS, partial(render, axis=axis))
        for name, axis in _ORIENTATIONS.items()
    }


def structural_atlas(*, shape: tuple[int, int, int] = (128, 128, 86)) -> xr.Dataset:
    """Simulate a labelled structural atlas: a resting speaker who is in no cohort, on a finer grid.

    Parameters
    ----------
    shape
        Voxels along z, y and x.

    Returns
    -------
    xarray.Dataset
        ``image``, the tongue's ``mask`` and the ``muscles``. Each is a volume that carries its geometry.

    Examples
    --------
    >>> ta.phantom.structural_atlas(shape=(24, 24, 16)).muscles.shape
    (24, 24, 16)
    """
    speaker = Speaker(2**31, shape=shape, noise=0.01)
    volumes = {"image": speaker.image(0), "mask": speaker.mask(0), "muscles": speaker.muscles(0)}
    return xr.Dataset({**volumes, "affine": (("row", "column"), speaker.grid.affine)})


def _shared_grid(group: Sequence[Speaker]) -> Grid:
    if len({(speaker.shape, speaker.frames) for speaker in group}) != 1:
        raise InputError("A simulated cohort needs at least one speaker, and all of one shape and length.")
    return group[0].grid


def _dataset(group: Sequence[Speaker], grid: Grid, thickness: float, render: Callable) -> xr.Dataset:
    count, frames = len(group), group[0].frames
    return xr.Dataset(
        {
            "image": (("subject", "frame", *AXES), _lazy(group, grid, render, np.float32)),
            "affine": (("subject", "row", "column"), np.tile(grid.affine, (count, 1, 1))),
            "extent": (("subject", "axis"), np.tile(grid.shape, (count, 1))),
            "length": ("subject", np.full(count, frames)),
            "slice_thickness": ("subject", np.full(count, thickness)),
            "event_time": (("subject", "event"), [one.event_frames * one.words / frames for one in group]),
        },
        coords={
            "subject": np.array([speaker.name for speaker in group], dtype=object),
            "frame": np.arange(frames),
            "event": np.array(list(EVENTS), dtype=object),
            "time": (("subject", "frame"), [np.arange(frames) * one.words / frames for one in group]),
            **{axis: np.arange(size) for axis, size in zip(AXES, grid.shape, strict=True)},
        },
        attrs={"kind": "cine"},
    )


def _lazy(group: Sequence[Speaker], grid: Grid, render: Callable, dtype: type) -> da.Array:
    chunks = ((1,) * len(group), (1,) * group[0].frames, *((size,) for size in grid.shape))

    def block(block_id: tuple[int, ...] = ()) -> np.ndarray:
        return np.asarray(render(group[block_id[0]], block_id[1]))[None, None]

    return da.map_blocks(block, chunks=chunks, dtype=dtype, meta=np.empty((0,) * 5, dtype))


def _thick(grid: Grid, axis: int) -> Grid:
    """Return the same box in thick slices across world axis x (0), y (1) or z (2)."""
    size, spacing = grid.size.copy(), grid.spacing.copy()
    size[axis], spacing[axis] = max(size[axis] * spacing[axis] // _THICKNESS, 1), _THICKNESS
    return Grid(tuple(size[::-1].tolist()), scaling(spacing, -spacing * (size - 1) / 2))


def _stack(
    speaker: Speaker, frame: int, *, axis: int, distortion: float, lag: float, variation: float
) -> np.ndarray:
    grid, way = speaker.grid, (0, 1, -1)[axis]
    repeated = replace(speaker, motion=speaker.motion * (1 + way * variation))
    volume = repeated.signal(min(max(frame - way * lag, 0), speaker.frames - 1))
    sigma = _THICKNESS / 2.355 / grid.spacing[axis]  # the slice profile's FWHM is its thickness
    blurred = ndimage.gaussian_filter1d(volume, sigma, axis=2 - axis, mode="nearest")
    points = _thick(grid, axis).points()
    if axis and distortion:
        field = smooth_noise(np.random.default_rng([speaker.seed, 2, axis]), (19, 19, 13, 3), 2.5)
        points = Lattice(field * distortion / np.sqrt(3), 10).displace(points)
    index = np.moveaxis(grid.to_index(points), -1, 0)[::-1]
    signal = _GAINS[axis] * ndimage.map_coordinates(blurred, index, order=1, mode="nearest")
    return speaker.with_noise(signal, np.random.default_rng([speaker.seed, 3, axis, frame]))
