"""Refusals of landmarks that cannot be what a model expects: other units, normalised, or out of order."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tonguearray.contours.core.geometry import radius
from tonguearray.errors import InputError

SPEAKER_SCALE = 3.0  # no two tongues, or stretches of tongue in view, differ in size by more


def complete_frames(landmarks: np.ndarray) -> np.ndarray:
    """Pick a few hundred frames that have every landmark, which is enough for a median."""
    whole = np.flatnonzero(np.isfinite(landmarks).all(axis=(1, 2)))
    return landmarks[whole[:: max(len(whole) // 256, 1)]]


def check_not_normalised(landmarks: np.ndarray) -> None:
    """Refuse complete ``(frame, point, space)`` landmarks that have each had their mean taken away."""
    if radius(np.median(landmarks, axis=0)) < 0.4 * np.median(radius(landmarks)):
        raise InputError(
            "the points all have about the same mean position, so they look z-scored or centred one by one: "
            "give the positions as measured, in mm"
        )


def check_units(landmarks: np.ndarray, expected: float, tolerance: float = SPEAKER_SCALE) -> None:
    """Refuse complete landmarks whose spread is far from the expected radius."""
    check_not_normalised(landmarks)
    spread = np.median(radius(landmarks))
    if not 1 / tolerance < spread / expected < tolerance:
        raise InputError(
            f"the points' spacing implies a scale of {spread / expected:.3g} times the model's, so they "
            "are in the wrong units (cm, m, µm or pixels), z-scored, or other points of the tongue: give "
            "the model's landmarks in mm, or adapt the model to named sensors"
        )


def check_order(landmarks: np.ndarray, expected: np.ndarray, names: list[str]) -> None:
    """Refuse complete landmarks that fit the expected shape well in another order, and badly in their own."""
    a, b = (
        (shape - shape.mean(axis=0)) / radius(shape) for shape in (np.median(landmarks, axis=0), expected)
    )
    cost = ((a[:, None] - b) ** 2).sum(axis=-1)
    rows, best = linear_sum_assignment(cost)
    if cost[rows, best].mean() < min(0.2 * cost.diagonal().mean(), 0.15) and (rows != best).any():
        moved = " and ".join(f"{names[i]} lies where {names[j]} should" for i, j in enumerate(best) if i != j)
        raise InputError(
            f"sensors or landmarks seem swapped, or x points backwards: {moved}. "
            f"Give them in the order {', '.join(names)}, with x forward"
        )


def check_row(position: np.ndarray, names: tuple[str, ...]) -> None:
    """Refuse complete sensor positions that do not usually run from front to back."""
    usual = np.median(position, axis=0)
    if (np.diff(usual[:, 0]) >= 0).any() or (np.diff(np.linalg.norm(usual - usual[0], axis=1)) <= 0).any():
        found = ",".join(names[sensor] for sensor in np.argsort(-usual[:, 0]))
        raise InputError(
            f"sensors {','.join(names)} do not lie in a row from front to back (by x, the order is "
            f"{found}): some are swapped or not on the tongue, or x points backwards. Name the tongue's "
            "with --sensors"
        )
