"""Who speaks in each recording, and one vocal tract for each speaker, wherever the head lies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours

from tonguearray.blocks import Span
from tonguearray.cine.gridlines import Tract, find_tract
from tonguearray.cine.movies import evenly
from tonguearray.cine.regions import Masks, Midsagittal, Regions, label_groups
from tonguearray.curves import Pose, procrustes
from tonguearray.recordings import spread
from tonguearray.tasks import compute, task

_MOST_RUNS, _MOST_FRAMES = 8, 64  # runs, and frames of each, that stand for a speaker's usual posture
_UNMOVED = Pose(np.eye(2), np.zeros(2))


class Speaker(NamedTuple):
    """``groups`` has the labels of the lower, the upper and the rear region.

    A speaker with several recordings has a ``skull``: points on the outlines of the upper and rear region.
    """

    groups: list[list[int]]
    tract: Tract
    skull: np.ndarray | None

    def pose(self, cut: Midsagittal, shares: np.ndarray) -> Pose:
        """Return the pose that takes the tract to a recording with these `Midsagittal.shares`."""
        return _UNMOVED if self.skull is None else _aligned(self.skull, _skull(cut, _mean(shares)))


def speakers_of(cine: xr.Dataset) -> np.ndarray:
    """Return each subject's ``speaker``. Where that is absent or empty, the subject is its own."""
    named = spread(cine, "speaker", ("subject",))
    return np.where((named == "") | (named != named), cine["subject"].values, named).astype(str)


def find_speakers(masks: Masks, regions: Regions | None) -> dict[int, Speaker]:
    """Return the speaker of each subject that has masks."""
    names, groups = speakers_of(masks.cine), label_groups(regions, masks.labels)
    runs: dict[str, list[Span]] = {}
    for n in sorted(masks.movies, key=lambda n: masks.movies[n].name):
        runs.setdefault(names[n], []).extend(masks.spans[n])
    tasks = []
    for own in runs.values():
        some = [own[n] for n in evenly(len(own), _MOST_RUNS)]
        sample = [(masks.cuts[span.subject], masks.read(span)) for span in some]
        several = some[0].subject != some[-1].subject
        tasks.append(
            task(_speaker, masks.movies[some[0].subject].name, groups, regions is None, several, sample)
        )
    found = dict(zip(runs, compute(tasks, label="Finding the airway"), strict=True))
    return {n: found[names[n]] for n in masks.movies}


def _mean(shares: np.ndarray) -> np.ndarray:
    """Return each region's mean over the frames that have it."""
    return shares.sum(axis=1) / np.maximum(shares.any(axis=(2, 3)).sum(axis=1), 1)[:, None, None]


def _speaker(
    name: str,
    groups: list[list[int]],
    unnamed: bool,
    several: bool,
    sample: Sequence[tuple[Midsagittal, np.ndarray]],
) -> Speaker:
    first, total, weight, skull = sample[0][0], 0.0, 0.0, None
    places = first.to_mm(np.moveaxis(np.indices(first.shape), 0, -1))
    for number, (cut, masks) in enumerate(sample):
        shares = cut.shares(groups, masks[evenly(len(masks), _MOST_FRAMES)])
        mean, counts = _mean(shares), shares.any(axis=(2, 3)).sum(axis=1)[:, None, None]
        if number == 0 and unnamed and counts.all():
            order = _in_order(mean, cut)
            groups, mean, counts = [groups[n] for n in order], mean[order], counts[order]
        if several:
            skull = _skull(cut, mean) if skull is None else skull
            pixels = np.moveaxis(cut.to_pixels(_aligned(skull, _skull(cut, mean))(places)), -1, 0)
            mean = np.array([ndimage.map_coordinates(each, pixels, order=1, mode="nearest") for each in mean])
        total, weight = total + counts * mean, weight + counts
    return Speaker(groups, find_tract(total / np.maximum(weight, 1), first, name), skull)


def _in_order(mean: np.ndarray, cut: Midsagittal) -> list[int]:
    """Which of three regions' mean shares are the lower, the upper and the rear one."""
    forward, up = cut.to_mm(np.array([ndimage.center_of_mass(share) for share in mean])).T
    rear = int(forward.argmin())
    return [*sorted({0, 1, 2} - {rear}, key=up.__getitem__), rear]


def _skull(cut: Midsagittal, mean: np.ndarray) -> np.ndarray:
    """Return points on two regions' outlines, closer than the pixels so that the outlines can slide."""
    lines = [*find_contours(mean[1], 0.5), *find_contours(mean[2], 0.5)]
    points = (np.linspace(line[:-1], line[1:], 4, endpoint=False, axis=1).reshape(-1, 2) for line in lines)
    return cut.to_mm(np.vstack([np.empty((0, 2)), *points]))


def _aligned(source: np.ndarray, target: np.ndarray) -> Pose:
    """Lay one set of points on another by iterative closest points. Far ones, as on a velum, weigh little."""
    if not (len(source) and len(target)):
        return _UNMOVED
    source = source[::4]
    tree, pose = KDTree(target), Pose(np.eye(2), target.mean(axis=0) - source.mean(axis=0))
    for tolerance in np.geomspace(10, 1, 40):  # mm
        distances, nearest = tree.query(pose(source))
        pose = procrustes(source, target[nearest], 1 / (distances**2 + tolerance**2))
    return pose
