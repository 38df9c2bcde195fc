"""Adaptation from EMA or microbeam alone, for a speaker of whom there is no contour.

The sensors are placed along the reference by their distances from the tip, which `anchoring` finds. The
contour is then the Gaussian conditional on them, under the reference's movements and speakers' differences.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray import curves
from tonguearray.contours.adaptation.anchoring import Outline, outline_of, upright
from tonguearray.contours.core.geometry import columns, regress, resolution, speaker_covariance
from tonguearray.contours.core.inputs import read_sample
from tonguearray.contours.core.sensors import check_on_tongue, places_of, steady_frames
from tonguearray.contours.model.dataset import ContourModel, from_network, to_dataset
from tonguearray.contours.model.network import Network
from tonguearray.contours.model.strangers import sources_of
from tonguearray.errors import InputError
from tonguearray.sensors import on_tongue
from tonguearray.store import fingerprint, provenance

_HABITS = 0.3  # variance by which a speaker's movements differ from the reference's, against their anatomy
# Standard deviations in mm of a slide along the contour: of the sensors' mean place, which is only estimated,
# and of flesh under a contour that keeps its shape, which ultrasound does not see.
_MISPLACED, _SLIDING = 7.0, 3.0
_FRAMES, _TESTED_FRAMES = 20_000, 1000


def adapt_to_sensors(
    reference: ContourModel, ema: xr.DataArray, sensors: Sequence[str] | None, tip_offset: float, palate: Any
) -> xr.Dataset:
    """Return a linear model whose landmarks are the tongue's sensors, from one subject's positions."""
    if sensors is None:  # in a store of many speakers, this one may lack some
        used = ema.notnull().any(["subject", "frame", "space"]).values
        known = [str(name) for name in ema["point"].values[used]]
        sensors = on_tongue(known) if len(on_tongue(known)) > 1 else known
    ema, space = ema.isel(point=places_of(ema, sensors)), slice(reference.mean.shape[1])
    names = tuple(map(str, ema["point"].values))
    sample, totals = read_sample(ema, _FRAMES)
    check_on_tongue(sample.contour, names)  # with any third axis, which tells a sensor off the midline
    position, outline = steady_frames(sample.contour[..., space]), outline_of(reference)
    spacing = np.median(np.linalg.norm(np.diff(position, axis=1), axis=-1), axis=0)
    places = tip_offset + np.append(0, spacing.cumsum())
    if not 0 <= tip_offset <= tip_offset + outline.end - places[-1]:
        raise InputError(
            f"the sensors lie from {tip_offset:g} to {places[-1]:.0f} mm behind the tip, and the model's "
            f"contour from 0 to {outline.end:.0f} mm: check --tip-offset, or use a longer model"
        )
    model = _through(reference, outline, position, places)
    model = replace(model, sensors=names, palate=_roof(palate, position), sources=sources_of(ema))
    settings = {"reference": reference.digest(), "sensors": names, "tip_offset": tip_offset}
    facts = provenance(settings, fingerprint(ema.isel(space=space))) | reference.credit
    facts |= {"frames_given": int(totals.sum()), "frames_used": len(position)}
    facts["sensor_distances"] = places.round(1).tolist()
    hidden = range(len(names)) if len(names) >= 4 else ()
    if errors := [_hidden_error(reference, outline, position, places, one) for one in hidden]:
        facts["held_out_error"] = float(np.mean(errors))
    return to_dataset(model, np.arange(len(model.mean)), facts, sensor_error=np.array(errors))


def _through(
    reference: ContourModel, outline: Outline, position: np.ndarray, places: np.ndarray
) -> ContourModel:
    """Return the model of a contour from the tip backwards, with the sensors at ``places`` mm along it."""
    centre, space = position.mean(axis=0), position.shape[2]
    landmarks, along = _points(places, outline.end, len(reference.mean))
    shape, given = outline.at(along), columns(landmarks, space)
    turn = _orientation(shape, landmarks, centre)
    shape = shape @ turn
    shape += (centre - shape[landmarks]).mean(axis=0)

    anatomy, carry = speaker_covariance(shape), np.kron(outline.blend(along).T, turn)
    tangent = ((outline.at(along + 4) - outline.at(along - 4)) @ turn / 8).ravel()
    slide = np.outer(tangent, tangent)
    bend, unknown = regress(anatomy + _MISPLACED**2 * slide + _rigid(shape, 10.0, 0.3), given)
    mean = shape.ravel() + (centre - shape[landmarks]).ravel() @ bend
    movements = carry.T @ reference.covariance @ carry + _HABITS * anatomy + _SLIDING**2 * slide
    slopes, error = regress(movements + _rigid(shape, 2.0, 0.05), given)

    spread = np.cov(position.reshape(len(position), -1).T) + 100 * resolution(shape) * np.eye(len(given))
    size, none = np.sqrt(np.trace(spread)), np.empty((0, len(given)))
    weights = np.vstack([mean, slopes * size])
    network = Network(centre.ravel(), np.eye(len(given)) / size, none, np.empty(0), weights)
    return from_network(network, landmarks, centre.ravel(), spread, error + unknown)


def _hidden_error(
    reference: ContourModel, outline: Outline, position: np.ndarray, places: np.ndarray, hidden: int
) -> float:
    """Return the mean distance from one sensor to the contour that the others give."""
    position = position[:: 1 + len(position) // _TESTED_FRAMES]
    rest = np.delete(position, hidden, axis=1)
    network = _through(reference, outline, rest, np.delete(places, hidden)).network
    contour = network(rest.reshape(len(rest), -1)).reshape(len(rest), *reference.mean.shape)
    offset = curves.nearest(contour, position[:, [hidden]])[1]
    return float(np.linalg.norm(offset, axis=-1).mean())


def _points(places: np.ndarray, length: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the point at each sensor; and every point's distance from the tip, as even as those allow."""
    landmarks = np.rint(places / length * (count - 1)).astype(int)
    if len(set(landmarks)) < len(landmarks):
        raise InputError(
            "two sensors fall on one point of the contour: use a model of more points, or fewer sensors"
        )
    knots = {0: 0.0, count - 1: length} | dict(zip(landmarks.tolist(), places, strict=True))
    return landmarks, np.interp(np.arange(count), *np.array(sorted(knots.items())).T)


def _rigid(shape: np.ndarray, shift: float, angle: float) -> np.ndarray:
    """Return the covariance of shifts and midsagittal turns of these sizes, in mm and radians."""
    turning = np.zeros(shape.shape)
    turning[:, :2] = (shape - shape.mean(axis=0))[:, 1::-1] * [-angle, angle]
    return np.kron(np.full((len(shape),) * 2, shift**2), np.eye(shape.shape[1])) + np.outer(turning, turning)


def _orientation(shape: np.ndarray, landmarks: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """Return the midsagittal turn that lays the landmarks along the sensors, with the arch upwards."""
    pose = curves.procrustes(shape[landmarks, :2] @ upright(shape), sensors[:, :2])
    turn = np.eye(shape.shape[1])
    turn[:2, :2] = upright(shape) @ pose.matrix
    return turn


def _roof(palate: Any, position: np.ndarray) -> np.ndarray | None:
    """The palate as a height over increasing x, less any part that doubles back, such as the pharynx."""
    if palate is None:
        return None
    trace = np.asarray(palate, dtype=float)
    trace = trace.reshape(-1, trace.shape[-1])[:, :2]
    trace = trace[np.isfinite(trace).all(axis=1)]
    if len(trace) < 2:
        return None
    trace = trace if trace[0, 0] > trace[-1, 0] else trace[::-1]
    trace = trace[np.append(True, np.diff(np.minimum.accumulate(trace[:, 0])) < 0)][::-1]
    above = np.interp(position[..., 0], trace[:, 0], trace[:, 1], left=np.nan, right=np.nan)
    clearance = (above - position[..., 1])[np.isfinite(above)]
    if len(clearance) == 0 or not -2 < np.median(clearance) < 40:
        raise InputError(
            "the palate does not lie above the sensors: give it in mm, in the sensors' own frame"
        )
    return np.pad(trace, [(0, 0), (0, position.shape[2] - 2)])
