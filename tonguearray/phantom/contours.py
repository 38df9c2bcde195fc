"""Simulated ultrasound contours and EMA of speakers who differ in shape, pose and scale."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from tonguearray.contours.core.gaps import hide
from tonguearray.curves import resample

_RAYS = np.radians(np.linspace(20, 175, 160))  # from forward towards up, about a centre inside the tongue
_ALONG = np.linspace(0, 1, len(_RAYS))
_FRAMES_A_RECORDING, _RATE = 25, 50.0
_PALATE = slice(4, 100, 4)


def contour_cohort(
    subjects: int = 3,
    *,
    frames: int = 600,
    points: int = 24,
    gaps: str = "random",
    share: float = 0.0,
    keep: Sequence[int] = (),
    noise: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate midsagittal tongue contours of several speakers, with their exact truth.

    Parameters
    ----------
    subjects, frames, points
        Sizes. Points lie at equal arc length, tip first. A recording is 25 frames.
    gaps, share
        ``"random"`` hides each point with probability ``share``; ``"runs"`` hides 8 neighbours a frame.
    keep
        Points that are never hidden, such as the landmarks.
    noise
        Standard deviation of the tracing error, in mm.
    seed
        The same seed gives the same speakers.

    Returns
    -------
    xarray.Dataset
        Of kind ``contours``: ``contour`` and ``truth`` (subject, frame, point, space) in mm, and ``palate``.

    Examples
    --------
    >>> ta.phantom.contour_cohort(2, frames=50).contour.shape
    (2, 50, 24, 2)
    """
    streams = [np.random.default_rng([seed, number]) for number in range(subjects)]
    truths, palates = zip(*(_speaker(random, frames, points) for random in streams), strict=True)
    traced = [
        hide(truth + random.normal(0, noise, truth.shape), gaps, share, keep, random)
        for truth, random in zip(truths, streams, strict=True)
    ]
    recording, tick = np.divmod(np.tile(np.arange(frames), (subjects, 1)), _FRAMES_A_RECORDING)
    dims, mm = ("subject", "frame", "point", "space"), {"units": "mm"}
    return xr.Dataset(
        {
            "contour": (dims, np.stack(traced), mm),
            "truth": (dims, np.stack(truths), mm),
            "palate": (("subject", "palate_point", "space"), np.stack(palates), mm),
        },
        {
            "subject": [f"s{number + 1:02}" for number in range(subjects)],
            "frame": np.arange(frames),
            "point": np.arange(points),
            "space": ["x", "y"],
            "time": (dims[:2], tick / _RATE),
            "recording": (dims[:2], np.char.mod("take%03d", recording + 1)),
        },
        {"kind": "contours"},
    )


def contour_sensors(cohort: xr.Dataset) -> xr.Dataset:
    """Simulate EMA sensors TT, TB and TD, glued about 10, 30 and 50 mm behind the tip.

    Parameters
    ----------
    cohort
        Speakers from ``contour_cohort``.

    Returns
    -------
    xarray.Dataset
        Of kind ``ema``: ``position`` (subject, frame, point, space) in mm, and ``palate``.

    Examples
    --------
    >>> ta.phantom.contour_sensors(ta.phantom.contour_cohort(1, frames=50)).point.values.tolist()
    ['TT', 'TB', 'TD']
    """
    points = np.rint(np.array([0.1, 0.3, 0.5]) * (cohort.sizes["point"] - 1)).astype(int)
    position = cohort.truth.isel(point=points).assign_coords(point=["TT", "TB", "TD"])
    return xr.Dataset({"position": position, "palate": cohort.palate}, attrs={"kind": "ema"})


def _speaker(random: np.random.Generator, frames: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    waves = np.cos(np.pi * np.arange(1, 5)[:, None] * _ALONG)
    rest = 37 + 5 * bump(0, 0.15) + random.normal(0, [1.5, 1.5, 0.9, 0.5]) @ waves
    roof = rest + 5 + 3 * bump(0.35, 0.2)
    gestures = np.stack(
        [
            3.5 * (bump(0.3, 0.17) - bump(0.8, 0.2)),  # body forwards, root advancing with it
            3.0 * bump(0.52, 0.17) - 1.0,  # dorsum up
            3.5 * bump(0.0, 0.13),  # tip up
            2.0 * bump(0.15, 0.35),  # jaw
            0.9 * bump(1.0, 0.2),  # root alone
            0.3 * np.cos(5 * np.pi * _ALONG),  # detail that landmarks cannot tell
        ]
    )
    gestures *= random.uniform(0.8, 1.2, (len(gestures), 1)) * (1 + 0.1 * random.normal(size=4) @ waves)
    drive = gaussian_filter1d(random.normal(size=(frames, len(gestures))), 2.0, axis=0) * 2.66  # unit SD
    radius = roof - np.logaddexp(0, roof - rest - drive @ gestures)  # the tongue flattens against the roof
    angle = _RAYS - 0.06 * (drive[:, :1] + 0.5 * drive[:, 2:3]) * (1 - _ALONG)  # and its tip advances
    pose = random.uniform(0.85, 1.15) * np.exp(1j * np.radians(random.uniform(-15, 15)))
    shift, shapes = random.normal(0, 10, 2), (radius * np.exp(1j * angle), roof * np.exp(1j * _RAYS))
    tongue, palate = (np.stack([(z * pose).real, (z * pose).imag], axis=-1) + shift for z in shapes)
    return resample(tongue, points, smooth=False), palate[_PALATE]


def bump(place: float, width: float, where: np.ndarray = _ALONG) -> np.ndarray:
    """Return a Gaussian of height 1, by default along the tongue from 0 at its tip to 1 at its root."""
    return np.exp(-0.5 * ((where - place) / width) ** 2)
