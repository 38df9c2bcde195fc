"""Marks of the tongue's tip and root, carried from one frame to all frames and speakers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tonguearray.cine.carrying import Study
from tonguearray.cine.marks import checked_marks
from tonguearray.cine.midsagittal import in_plane, outline
from tonguearray.cine.regions import Masks, Midsagittal
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration import Transform
from tonguearray.registration.pair import check_contrast
from tonguearray.registration.pyramid import Image, working_grid
from tonguearray.tasks import task

OUTLINE_POINTS = 600
_FURTHEST_MARK = 10.0  # mm from the outline
_TURN = 4.0  # mm of distance that weigh as much as a unit of difference in the outline's direction
_TO_LPS = np.array([[0.0, -1, 0], [0, 0, 1]])  # puts (forward, up) in the plane x = 0


class Anchor(NamedTuple):
    """A subject's tip and root in its midsagittal template, and the outline's directions there."""

    study: Study
    ends: np.ndarray
    directions: np.ndarray

    def ends_in(self, cut: Midsagittal, images: np.ndarray) -> list[np.ndarray]:
        """Return where the tip and root lie in each of these frames, in mm forward and up."""
        motion = self.study.follow(_flat(cut, images), np.zeros(len(images)))
        return [motion.transform(n).map_points(self.ends) @ _TO_LPS.T for n in range(len(images))]

    def nearest(self, closed: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the outline's points that are nearest to a frame's tip and root.

        Direction counts too: the back of the lip may be as near as the tip, but it runs the other way.
        """
        turns = np.linalg.norm(_directions(closed)[:, None] - self.directions, axis=-1)
        return (np.linalg.norm(closed[:, None] - ends, axis=-1) + _TURN * turns).argmin(axis=0)


def anchors_of(masks: Masks, marks: pd.DataFrame, labels: list[int]) -> dict[int, Any]:
    """Return a task for each subject's `Anchor`. Subjects with no marks get theirs from those with some."""
    subjects, frames, anchors = masks.cine.subject.values.tolist(), masks.cine.frame.values.tolist(), {}
    studies = {
        n: task(
            _studied, movie.name, masks.cuts[n], [masks.frame(n, position)[0] for position in movie.sample]
        )
        for n, movie in masks.movies.items()
    }
    for name, rows in checked_marks(marks, "frame", subjects=subjects).groupby("subject"):
        n, frame = subjects.index(name), rows["frame"].iloc[0]
        if sorted(rows["point"]) != ["root", "tip"] or rows["frame"].nunique() != 1:
            raise InputError(f'Subject {name} needs one "tip" and one "root", both on one frame.')
        if frame not in frames or n not in masks.movies or frames.index(frame) not in masks.movies[n].traced:
            raise InputError(f"Subject {name} is marked on frame {frame}, which has no mask. Count from 0.")
        ends = rows.sort_values("point", ascending=False)[["x", "y", "z"]].to_numpy(float)
        marked = masks.frame(n, frames.index(frame))
        anchors[n] = task(_marked, name, ends, masks.cuts[n], labels, studies[n], *marked)
    return {n: task(_carried, own, [*anchors.values()]) for n, own in studies.items()} | anchors


def _marked(
    name: str, ends: np.ndarray, cut: Midsagittal, labels: list[int], study: Study, *frame: np.ndarray
) -> Anchor:
    flat = in_plane(ends, cut.plane)
    closed = outline(cut.shares([labels], frame[1][None])[0, 0], cut.plane, points=OUTLINE_POINTS)
    gaps = np.linalg.norm(closed[:, None] - flat, axis=-1)
    if not (distances := gaps.min(axis=0)).max() <= _FURTHEST_MARK:
        raise InputError(
            f"The {('tip', 'root')[distances.argmax()]} of subject {name} is {distances.max():.0f} mm "
            "from the outline of its mask. Give LPS mm: from RAS, change the signs of x and y."
        )
    to_frame = study.follow(_flat(cut, frame[:1]), np.zeros(1)).transform(0)
    return Anchor(
        study, to_frame.inverse.map_points(flat @ _TO_LPS), _directions(closed)[gaps.argmin(axis=0)]
    )


def _carried(study: Study, donors: Sequence[Anchor]) -> Anchor:
    ends = [Transform(each.study.onto(study)[::-1]).map_points(each.ends) for each in donors]
    return Anchor(study, np.median(ends, axis=0), np.mean([each.directions for each in donors], axis=0))


def _studied(name: str, cut: Midsagittal, frames: ArrayLike) -> Study:
    sample = _flat(cut, frames)
    check_contrast(sample.values, f"The image of subject {name}")
    return Study.of(sample)


def _flat(cut: Midsagittal, frames: ArrayLike) -> Image:
    """Return the frames' midsagittal images, at x = 0 so that any two can be registered as slices."""
    affine = np.eye(4)
    affine[:3, 1:] = (np.vstack([cut.axes[::-1], cut.to_mm(np.zeros(2))]) @ _TO_LPS).T
    return Image(
        np.nan_to_num(cut.of(np.array(frames)))[:, None], working_grid(Grid(cut.plane.shape, affine))
    )


def _directions(closed: np.ndarray) -> np.ndarray:
    chords = np.roll(closed, -3, axis=0) - np.roll(closed, 3, axis=0)
    return chords / np.linalg.norm(chords, axis=1, keepdims=True)
