"""Choose the sensors on the tongue's midline, and refuse those that cannot be there."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from tonguearray.contours.core import checks
from tonguearray.curves import median_of
from tonguearray.errors import InputError
from tonguearray.sensors import ELSEWHERE, site_of

_SPACING = 5.0, 45.0  # mm between neighbouring sensors
_MOST = 7  # sensors in a row on one tongue
_SIDEWAYS = 12.0  # mm
# How much the distance between neighbours varies, over how much they move. In public EMA and microbeam data
# it is 0.1 to 0.5 on the tongue, and 0.6 to 1.3 between the tongue and the jaw, a lip or the velum.
_LOOSE = 0.58


def places_of(array: xr.DataArray, sensors: Sequence[str]) -> list[int]:
    """Return the positions of the named sensors, in that order, whatever their letter case."""
    names = [str(name) for name in array["point"].values]
    sensors = sensors.split(",") if isinstance(sensors, str) else sensors
    places = {name.casefold(): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names)}
    chosen = [places.get(str(sensor), places.get(str(sensor).casefold(), -1)) for sensor in sensors]
    if -1 in chosen or len(set(chosen)) < len(chosen):
        raise InputError(
            f"sensors {', '.join(map(str, sensors))} must be different ones among {', '.join(names)}: "
            "name the tongue's sensors with --sensors, front to back"
        )
    return chosen


def steady_frames(position: np.ndarray) -> np.ndarray:
    """Return the ``(frame, sensor, space)`` frames in which no sensor is missing or wildly out of place."""
    position = position[np.isfinite(position).all(axis=(1, 2))]
    if len(position) < 3:
        return position
    away = np.linalg.norm(position - median_of(position, axis=0), axis=-1)
    spacing = np.median(np.linalg.norm(np.diff(position, axis=1), axis=-1))
    return position[(away <= max(6 * np.median(away), 1.5 * spacing)).all(axis=1)]


def check_on_tongue(position: np.ndarray, names: tuple[str, ...]) -> None:
    """Refuse ``(frame, sensor, space)`` tracks that are not a row of sensors on the tongue's midline."""
    advice = "Name only those on the tongue's midline with --sensors, front to back"
    if len(names) > _MOST:
        raise InputError(
            f"the names do not tell which of the {len(names)} sensors are on the tongue. {advice}"
        )
    if others := [name for name in names if site_of(name) in ELSEWHERE]:
        raise InputError(
            f"by its name, {others[0]} is on the jaw, a lip or the head, not the tongue. {advice}"
        )
    position = position[np.isfinite(position).all(axis=(1, 2))]
    if len(names) < 2 or len(position) < 3:
        raise InputError(
            "adapting to EMA needs 2 or more sensors, and 3 or more frames that have them all; here are "
            f"{len(names)} and {len(position)}. {advice}"
        )
    checks.check_not_normalised(position)
    checks.check_row(position, names)
    position = steady_frames(position)
    movement = np.sqrt(position.var(axis=0).sum(axis=1))
    for (front, a), (back, b) in pairwise(enumerate(names)):
        step = position[:, back] - position[:, front]
        distance = np.linalg.norm(step, axis=-1)
        usual, varying = np.median(distance), distance.std()
        if not _SPACING[0] <= usual <= _SPACING[1]:
            raise InputError(
                f"{a} and {b} are {usual:.3g} mm apart, so the sensors are in the wrong units (cm, m or µm), "
                f"z-scored, or not all on the tongue. Give them in mm. {advice}"
            )
        if np.abs(np.median(step[:, 2:], axis=0)).sum() > _SIDEWAYS:
            raise InputError(f"{a} and {b} lie side by side, so one is not on the midline. {advice}")
        if varying > max(_LOOSE * np.hypot(movement[front], movement[back]) / np.sqrt(2), 1.2):
            raise InputError(
                f"{a} and {b} do not move together as neighbours on a tongue do, so one is probably on the "
                f"jaw or a lip, or has come off. {advice}"
            )
