"""Find what cannot be a measurement: codes for "missing", lost decimal points and misspelt speakers."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import speaker_key
from tonguearray.io.traces.base import Traces, measured, usual_places

_PAIR_CODES = (0, -1, -99, 999, 9999, 99999)  # written for both x and y
_LONE_CODES = (-999, -999.9, -9999, -99999)
_REACH = {False: 120.0, True: 200.0}  # mm from the middle of a contour, and from a sensor's usual place
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, in step with no number of points a curve
_SAMPLE = 200  # frames that are enough for a median


def drop_impossible(traces: Traces, mm_per_unit: float, path: Path, *, sensors: bool = False) -> None:
    """Make impossible points missing, and record them in ``traces.impossible``."""
    values = traces.values
    wrong = impossible_points(values, _REACH[sensors] / mm_per_unit, sensors=sensors)
    if not wrong.any():
        return
    traces.impossible = values[wrong]
    far = traces.impossible[~is_code(traces.impossible)]
    if len(far) > max(measured(values).sum() / 5, 2):
        raise InputError(
            f"{path}: {len(far):,} points, such as {shown(far[0])}, lie too far from the rest to be in one "
            "mouth. Give the right --units, or look for lost decimal points and mixed units."
        )
    values[wrong] = np.nan


def impossible_points(values: np.ndarray, reach: float, *, sensors: bool = False) -> np.ndarray:
    """Mark the ``(frame, point)`` that hold a code for "missing", or lie beyond ``reach`` of the others."""
    wrong = is_code(values)
    if wrong.any():
        wrong &= ~_is_real(values, wrong, sensors=sensors)
    step = 1 + len(values) // _SAMPLE
    sample = values[::step]
    sound = measured(sample) & ~wrong[::step]
    if not sound.any():
        return wrong
    if sensors:
        centre = usual_places(np.where(sound[..., None], sample, np.nan))
    else:
        chosen = np.flatnonzero(sound)
        chosen = (
            chosen[(np.arange(999) * _GOLDEN % 1 * len(chosen)).astype(int)] if sound.sum() > 999 else chosen
        )
        points = sample[np.unravel_index(chosen, sound.shape)].T.copy()
        centre = np.median(points, axis=1)
        reach = max(
            reach, 6 * np.median(np.abs(points - centre[:, None]).max(axis=0))
        )  # the units may be wrong
    far = np.zeros_like(wrong)
    for axis in range(values.shape[2]):
        far |= (values[..., axis] > centre[..., axis] + reach) | (
            values[..., axis] < centre[..., axis] - reach
        )
    far &= ~wrong
    if not sensors and far.any():  # a whole contour may lie elsewhere, as after the probe's origin was moved
        frames = np.flatnonzero(far.any(axis=1) & measured(values).any(axis=1))
        own = np.where(wrong[frames, :, None], np.nan, values[frames])
        middle = np.ma.median(np.ma.masked_invalid(own), axis=1, keepdims=True).filled(np.nan)
        far[frames] &= ~((np.abs(own - middle) <= reach) & (np.abs(middle - centre) < 4 * reach)).all(axis=2)
    return wrong | far


def shown(point: np.ndarray) -> str:
    """Return a point as it would be typed."""
    return f"({', '.join(f'{value:.7g}' for value in point)})"


def is_code(values: np.ndarray) -> np.ndarray:
    """Mark the points that look like a code for "missing", such as (0, 0) or -999."""
    code = np.zeros(values.shape[:-1], bool)
    if values.shape[-1] > 1 and (same := values[..., 0] == values[..., 1]).any():
        points = values[same]
        code[same] = (points[:, 0] == points[:, -1]) & np.isin(points[:, 0], _PAIR_CODES)
    if (values <= -999).any():
        code |= np.isin(values, _LONE_CODES).any(axis=-1)
    return code


def _is_real(values: np.ndarray, code: np.ndarray, *, sensors: bool) -> np.ndarray:
    """A point may truly be at (0, 0): if the origin was put on it, or if whole numbers pass there."""
    chain = np.where(code[..., None], np.nan, values)
    chain = chain.swapaxes(0, 1) if sensors else chain  # a sensor's neighbours are in time
    steps = np.linalg.norm(np.diff(chain[:: 1 + len(chain) // _SAMPLE], axis=1), axis=2)
    usual = np.nanmedian(steps) if np.isfinite(steps).any() else 0.0
    near, places = np.zeros_like(code), np.nonzero(code)
    row, place = places[::-1] if sensors else places
    for side in (-1, 1):
        neighbour = chain[row, (place + side).clip(0, chain.shape[1] - 1)]
        near[places] |= np.linalg.norm(neighbour - values[places], axis=1) <= 2.5 * usual
    always = (code | ~measured(values)).all(axis=0)
    if sensors:
        return near | (always & (values[..., 0] == 0))
    return near & (always | (not np.nan_to_num(chain[:: 1 + len(chain) // _SAMPLE] % 0.5).any()))


def mend_speakers(traces: Traces, lines: pd.Index, path: Path) -> None:
    """Give a rare spelling of a speaker's name to that speaker, and refuse what looks like another slip."""
    codes, names = pd.factorize(traces.frames["subject"])
    counts = Counter(dict(zip(names, np.bincount(codes), strict=True)))
    usual = {speaker_key(name): name for name, _ in reversed(counts.most_common())}
    for code, name in enumerate(names):
        if (meant := usual[speaker_key(name)]) == name:
            continue
        if counts[name] <= max(counts[meant] / 5, counts[meant] > 1):
            codes[codes == code] = names.tolist().index(meant)
            traces.notes.append(f"{name!r} is {meant!r}, in {counts[name]} of the frames")
        else:
            traces.notes.append(f"{name!r} and {meant!r} are two speakers")
    traces.frames["subject"], sizes = names[codes], np.bincount(codes)
    amid = (sizes[codes[1:-1]] == 1) & (codes[:-2] == codes[2:]) & (sizes[codes[2:]] >= 10)
    if amid.any() and np.count_nonzero(np.diff(codes)) < len(names) + amid.sum():
        frame = amid.argmax() + 1
        raise InputError(
            f"{path}, line {lines[frame]}: {names[codes[frame]]!r} has this one frame, amid those of "
            f"{names[codes[frame - 1]]!r}. Correct the name, or move the frame to the end if it is right."
        )
