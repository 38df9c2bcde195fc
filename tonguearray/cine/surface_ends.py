"""Where the tongue's surface starts and ends. Curves are ``(point, 2)`` in mm forward and up, tip first."""

import numpy as np
from scipy import ndimage

from tonguearray.cine.regions import Midsagittal
from tonguearray.curves import at_places, resample
from tonguearray.errors import InputError

_REAR = 0.6  # the share of the surface's length, front to back, behind which an epiglottis can be
_DESCENT = 5.0  # mm by which the back of the tongue has dropped before it can meet the epiglottis
_RISE = 0.5  # mm by which the outline then rises again
_SHELF, _SHELF_SLOPE = 5.0, 0.35  # or the mm that it runs backwards, with no more than this slope
_POCKET = 8.0  # mm by which an outline dips below its start if that is on the lip, before the tongue
_STEADY_TIME = 0.1  # s: the SD of the window over which the root's height is averaged
_LEAP = 4.0  # mm by which a root may differ from its median over the frames around it
_SELDOM = 0.9  # the share of frames whose vallecula is to lie below the end of the surface
_DIP = 3.0  # mm by which the outline drops between the lip and a tongue that does not touch it
_BEYOND = 20.0, 50.0  # mm from the tongue's ends, where the face has ended and the spine has not


def check_facing(name: str, cut: Midsagittal, labels: list[int], image: np.ndarray, mask: np.ndarray) -> None:
    """Refuse a head that looks backwards. Before the tongue comes air, and behind it the neck."""
    forward, up = cut.to_mm(np.moveaxis(np.indices(cut.shape), 0, -1)).transpose(2, 0, 1)
    values, inside = np.nan_to_num(cut.of(image[None])[0]), cut.shares([labels], mask[None])[0, 0] > 0.5
    if not inside.any():
        return
    level = (up > np.median(up[inside])) & (up < up[inside].max())
    distances = forward - forward[inside].max(), forward[inside].min() - forward
    front, back = (
        values[level & (far > _BEYOND[0]) & (far < _BEYOND[1])] - values.min() for far in distances
    )
    air = np.median(values[inside] - values.min()) / 3
    if front.size and back.size and np.median(back) < min(np.median(front) / 1.15, air):
        raise InputError(
            f"The head of subject {name} looks backwards, so the tongue's tip would be taken for its root. "
            "Import the movie and its mask again, with the face looking left in the report."
        )


def under_roof(closed: np.ndarray, landmarks: np.ndarray) -> tuple[int, int]:
    """Return the tip's and the root's point on an outline of the lip, jaw and tongue.

    ``landmarks`` are those of the speaker's `Tract`. The tip is the corner behind the lip, and behind any
    dip that follows the lip.
    """
    front, lips, uvula, root = landmarks
    ahead = (front - uvula) / np.linalg.norm(front - uvula)
    forward, up = np.array([ahead, [-ahead[1], ahead[0]]]) @ (closed - lips).T
    start = int(np.linalg.norm(closed - front, axis=1).argmin())
    top = (start + np.arange(len(closed))) % len(closed)
    top = top[: max(np.argmax(forward[top] < (uvula - lips) @ ahead / 2), 1)]
    dips = np.minimum(np.maximum.accumulate(up[top]), np.maximum.accumulate(up[top][::-1])[::-1]) - up[top]
    dips *= (dips > _DIP) & (forward[top] > -np.linalg.norm(front - lips))
    top = top[max(dips.argmax(), np.argmax(forward[top] < 0)) :]
    return top[np.argmax(2 * forward[top] + up[top])], int(np.linalg.norm(closed - root, axis=1).argmin())


def tongue_only(surface: np.ndarray) -> np.ndarray:
    """Return an evenly spaced piece of outline without any lip before the tongue or epiglottis behind it."""
    bottom = int(surface[: len(surface) // 3, 1].argmin())
    across, down = surface[0] - surface[bottom]
    beyond = surface[bottom : len(surface) // 2]
    # No blade drops as steeply, and then rises again.
    if down > max(_POCKET, abs(across)) and beyond[:, 1].max() - surface[bottom, 1] > _POCKET:
        surface = surface[bottom + np.linalg.norm(beyond - surface[0], axis=1).argmin() :]
    return surface[: _vallecula(surface) + 1]


def steadied(surfaces: np.ndarray, roots: np.ndarray, times: np.ndarray, points: int) -> np.ndarray:
    """End one speaker's ``(frame, point, 2)`` surfaces at a height that changes slowly, and resample them.

    ``roots`` are the heights at which the frames would end if there were no epiglottis. A mask shows the
    vallecula in some frames and bridges it in others, so all of them stop above where it usually is.
    """
    result, frames = np.full((len(surfaces), points, 2), np.nan), np.flatnonzero(np.isfinite(roots))
    if not frames.size:
        return result
    frames = frames[np.argsort(times[frames], kind="stable")]
    surfaces, roots, times = surfaces[frames], roots[frames], times[frames]
    step = np.median(np.diff(times)) if len(times) > 1 else np.inf
    heights = ndimage.gaussian_filter(roots, _STEADY_TIME / step if step > 0 else 0, mode="nearest")
    heights += max(np.quantile(surfaces[:, -1, 1] - roots, _SELDOM), 0)
    up, steps = surfaces[..., 1], np.arange(surfaces.shape[1])
    last = np.where(up >= heights[:, None], steps, 0).max(axis=1)
    last = np.where(last > steps[-1] // 2, last, steps[-1])  # a root that is no lower than the rest stays
    above, below = np.take_along_axis(up, np.c_[last, (last + 1).clip(max=steps[-1])], axis=1).T
    ends = last + ((above - heights) / np.maximum(above - below, 1e-9)).clip(0, 1)
    cut = at_places(surfaces, np.linspace(0, ends.clip(max=steps[-1]), len(steps)).T)
    result[frames] = resample(_without_jumps(cut, times), points, smooth=False)
    return result


def _without_jumps(surfaces: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Draw in a root that leaps out for a frame or two, as it does when a mask takes in the epiglottis."""
    frames, roots = np.arange(len(times))[:, None], surfaces[:, -1]
    around = (frames + np.arange(-2, 3)).clip(0, len(times) - 1)
    around = np.where(np.abs(times[around] - times[frames]) <= _STEADY_TIME, around, frames)
    back = np.median(roots[around], axis=1) - roots
    back *= 1 - _LEAP / np.maximum(np.linalg.norm(back, axis=1, keepdims=True), _LEAP)
    rear = np.linspace(-2, 1, surfaces.shape[1]).clip(0)
    return surfaces + rear[:, None] * back[:, None]


def _vallecula(surface: np.ndarray) -> int:
    """Return where the back of the tongue, which only descends, meets the epiglottis; or the last point."""
    forward, up = surface.T
    rear = int(np.argmax(forward <= forward[0] - _REAR * (forward[0] - forward.min())))
    dropped = np.flatnonzero(np.maximum.accumulate(up[rear:]) - up[rear:] > _DESCENT)
    if not dropped.size:
        return len(surface) - 1
    start = rear + dropped[0]
    forward, up = forward[start:], up[start:]
    ends = [len(up) - 1]
    if (risen := up - np.minimum.accumulate(up) > _RISE).any():
        ends.append(up[: risen.argmax()].argmin())
    reach = max(round(_SHELF / (np.linalg.norm(surface[1] - surface[0]) + 1e-9)), 1)
    back, down = (along[:-reach] - along[reach:] for along in (forward, up))
    after_steep = np.maximum.accumulate(down > 2 * np.abs(back))
    if (shelf := after_steep & (down < _SHELF_SLOPE * back)).any():
        ends.append(shelf.argmax() + reach // 2)
    return int(start + min(ends))
