"""A schematic vocal tract whose gaps are known exactly.

Its roof runs straight back from the lips, turns through a quarter circle and goes down as the rear wall.
"""

import numpy as np
import xarray as xr

from tonguearray.io.images.arrays import cine_from_arrays
from tonguearray.phantom.anatomy import ramp

_FRONT, _RADIUS, _WIDEST = 55.0, 45.0, 12.0  # mm
_FIELD, _RATE, _FINE = 200.0, 25.0, 3  # mm across the image, frames a second, and samples across a pixel
# Each constriction's place along the roof, and how far it reaches to either side, in mm.
_GAPS = {"lip_aperture": (3, 12), "tip_degree": (31, 12), "body_degree": (70, 22), "root_degree": (133, 17)}


def airway_study(subjects: int = 2, *, frames: int = 24, pixels: int = 68, seed: int = 0) -> xr.Dataset:
    """Simulate midsagittal movies of a schematic vocal tract, with masks of its three regions.

    Parameters
    ----------
    subjects, frames
        How many speakers, who differ in size and tilt, and how many frames each has.
    pixels
        Pixels across the images, which are 200 mm wide.
    seed
        Fixes the speakers and their movements.

    Returns
    -------
    xarray.Dataset
        Of kind ``cine``. The labels are 1 for the upper region, 2 for the lower and 3 for the rear wall.
        ``true_lip_aperture``, ``true_tip_degree``, ``true_body_degree``, ``true_root_degree`` and
        ``true_velum_opening`` are the gaps in mm.

    Examples
    --------
    >>> ta.phantom.airway_study(1, frames=3)["true_tip_degree"].shape
    (1, 3)
    """
    random, names = np.random.default_rng(seed), [*_GAPS, "velum_opening"]
    cycles = np.arange(frames)[:, None] / _RATE * random.uniform(1.5, 3, (subjects, 1, len(names)))
    gaps = (4.5 + 5.5 * np.sin(2 * np.pi * (cycles + random.uniform(size=len(names))))).clip(0)
    along = (np.arange(pixels * _FINE) + 0.5) * _FIELD / (pixels * _FINE) - _FIELD / 2
    sizes = random.uniform(0.9, 1.1, subjects)
    shares = []
    for own, size, tilt in zip(gaps, sizes, random.uniform(-0.15, 0.15, subjects), strict=True):
        points = ((-along - 1j * along[:, None]) * np.exp(1j * tilt) / size).astype(np.complex64)
        shares.append(_shares(points.real, points.imag, own / size))
    regions = np.array(shares)
    tissue = regions.sum(axis=2)
    images = np.einsum("sfryx,r->sfyx", regions, [0.8, 1.0, 0.6]) + random.normal(0, 0.02, tissue.shape)
    masks = np.where(tissue >= 0.5, regions.argmax(axis=2) + 1, 0)
    cine = cine_from_arrays(
        list(images), masks=list(masks), spacing=_FIELD / pixels, frame_rate=_RATE
    ).compute()
    cine["tissue"] = cine["mask"].dims, np.rint(255 * tissue[:, :, ::-1, :, None]).astype(np.uint8)
    return cine.assign({f"true_{name}": (("subject", "frame"), gaps[..., n]) for n, name in enumerate(names)})


def _shares(forward: np.ndarray, up: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return ``(frame, region, row, column)``: how much of each pixel the regions cover."""
    ahead, below = forward.clip(0), (-up).clip(0)
    place = _FRONT - ahead + _RADIUS * np.arctan2(ahead - forward, up + below) + below
    depth = _RADIUS - np.hypot(forward - ahead, up + below)
    bumps = np.array([1 - ramp(abs(place - middle), reach / 3, reach) for middle, reach in _GAPS.values()])
    face, step = forward < _FRONT, np.hypot(forward[0, 1] - forward[0, 0], up[0, 1] - up[0, 0])
    shares, pixels = [], len(up) // _FINE
    for *own, port in gaps:
        gap = _WIDEST + np.tensordot(np.float32(own) - _WIDEST, bumps, 1)
        upper = np.minimum(-depth, forward + _RADIUS - port)
        inside = np.array([upper, depth - gap, -_RADIUS - forward], np.float32) / step + 0.5
        inside = inside.clip(0, 1) * [face & (up > 12) & (up < 80), face & (up > -85), up > -85]
        shares.append(
            inside.reshape(3, pixels, _FINE, -1).sum(axis=2).reshape(3, pixels, pixels, -1).sum(axis=3)
        )
    return np.array(shares) / _FINE**2
