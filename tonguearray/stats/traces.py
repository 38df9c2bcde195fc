"""The frame of reference in which contours and EMA are compared. It follows from the design, by rule.

Within a session the probe's placement cancels, so speakers are only turned if they lie far askew. Contours of
different sessions are aligned by their palates, or else by their shapes. EMA is never moved unless asked.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray import placement
from tonguearray.curves import Pose, at_places, find_fan, present, procrustes
from tonguearray.names import listed
from tonguearray.stats.averages import group_mean, mean_of
from tonguearray.stats.columns import Tokens, combinations, one_of_each
from tonguearray.stats.design import Design, follow_each_other
from tonguearray.stats.observations import Observations
from tonguearray.stats.regression import sums

_ASKEW = np.radians(30)  # a probe turned further would have its "forward" taken for another's "up"
_OTHER_LINES = 0.1  # share of a fan by which the tongues' ends must differ for its lines to be matched anew
_FRAMES_FOR_A_FAN = 200
_PALATE = ("subject", "palate_point", "space")


@dataclass(frozen=True, eq=False)
class Frame:
    """How the points of each of the ``sessions`` come into the common frame.

    They are taken at the places ``spread`` over its fan, moved by its ``pose``, and then taken where they
    pass the ``common`` curve's points, on its normals. A step that is None is skipped.
    """

    sessions: np.ndarray
    spread: np.ndarray | None = None
    pose: Pose | None = None
    common: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def place(self, values: np.ndarray, session: np.ndarray) -> np.ndarray:
        """Move ``(row, ..., point, space)`` values, given each row's session."""
        curves = values.reshape(-1, *values.shape[-2:])
        own = np.repeat(self.sessions.searchsorted(session), len(curves) // len(values))
        curves = curves.copy() if self.spread is None else at_places(curves, self.spread[own])
        if self.pose:
            curves[..., :2] = Pose(self.pose.matrix[own], self.pose.shift[own])(curves[..., :2])
        if self.common:
            places, tangents, points = (each[own] for each in self.common)
            curves = at_places(curves, places, smooth=True)
            curves[..., :2] -= tangents * ((curves[..., :2] - points) * tangents).sum(axis=-1, keepdims=True)
        return curves.reshape(values.shape)

    def means(
        self, found: np.ndarray, session: np.ndarray, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn the sums and counts of cells, whose places have this shape, into means and counts."""
        means, counts = mean_of(found), found[1]
        if self.spread is self.pose is None:
            return means, counts
        own = self.sessions.searchsorted(session)
        for places in (each for each in (self.spread, self.common and self.common[0]) if each is not None):
            at = places.round().astype(int)[own, None, :, None]
            counts = np.take_along_axis(counts.reshape(len(own), -1, *shape[-2:]), at, axis=2)
        return self.place(means.reshape(-1, *shape), session).reshape(means.shape), counts.reshape(
            means.shape
        )


def are_traces(places: xr.DataArray) -> bool:
    """Tell whether the values are the positions of a contour's points or of sensors."""
    named = places.name in ("contour", "position") and places.dims[-2:] == ("point", "space")
    return named and places.sizes["space"] > 1


def find_frame(
    seen: Observations, design: Design, cell: np.ndarray, found: np.ndarray, align: bool | None
) -> Frame:
    """Choose the frame from the sums and counts of the tokens' cells, and say what is moved."""
    tokens, places = design.tokens, seen.places
    frame, contours = Frame(np.unique(tokens.session)), places.name == "contour"
    if contours and align is None and not design.apart and follow_each_other(tokens):
        seen.notes.append(
            "The levels follow each other, and are taken to share one placement of the probe. If it was "
            "moved between them, say so in a column named session."
        )
    if len(frame.sessions) == 1:
        return frame
    if align is False or not (contours or align):
        if design.apart:
            seen.notes.append(
                "Positions are compared as recorded, so any difference in the placement of the "
                f"{'probe' if contours else 'sensors or of the bite plane'} between sessions counts too."
            )
        return frame
    session = frame.sessions.searchsorted(tokens.session)
    speaker = combinations(tokens.speaker.values[one_of_each(session)])
    shapes = _usual_shapes(tokens, cell, found.reshape(2, found.shape[1], -1, *places.shape[-2:]))
    if (
        contours
        and (spread := _spread(seen, design, session, sums(present(shapes), speaker) > 0)) is not None
    ):
        frame = replace(frame, spread=spread[speaker])
    shapes = frame.place(shapes, frame.sessions)[..., :2]
    if not contours or places.sizes["point"] <= 3:
        shape_only = ", so the levels are compared in shape only" if design.apart else ""
        seen.notes.append(f"Each session was shifted onto the others{shape_only}.")
        _, pose = placement.lay_over(shapes, np.arange(len(shapes)), sliding=False, turn=False)
        return replace(frame, pose=pose)
    if not design.apart:
        return replace(frame, pose=_upright(seen, shapes, forced=bool(align)))

    knots = "point_name" in places.coords and all(places["point_name"].values)
    poses = _by_palates(seen, design, session, speaker)
    own, pose = poses or placement.lay_over(shapes, speaker, sliding=not knots)
    if design.paired or design.alone:  # each speaker's sessions are laid over each other, and no more
        upright = _upright(seen, own(shapes)[one_of_each(speaker)], forced=bool(align))
        pose = placement.then(own, Pose(upright.matrix[speaker], upright.shift[speaker])) if upright else own
    if knots:
        return replace(frame, pose=pose)
    shapes, family = pose(shapes), speaker * design.paired
    targets = np.stack([placement.mean_shape(shapes[family == n]) for n in range(family.max() + 1)])[family]
    seen.notes.append("A contour's points are no fleshpoints, so only differences across it count.")
    return replace(frame, pose=pose, common=(*placement.across(shapes, targets), targets))


def _usual_shapes(tokens: Tokens, cell: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return each session's mean at the points that it usually shows, with all kinds of token alike."""
    one, session = one_of_each(cell), combinations(tokens.session)
    words = [tokens.word.values] if tokens.word else []
    kinds = combinations(session, tokens.by.codes, *tokens.strata, *words)
    means = group_mean(group_mean(mean_of(found.sum(axis=2)), kinds[one]), session[one_of_each(kinds)])
    shown = sums(found[1].sum(axis=1), session[one])
    return np.where(shown >= shown.max(axis=1, keepdims=True) / 2, means, np.nan)


def _upright(seen: Observations, shapes: np.ndarray, *, forced: bool) -> Pose | None:
    """Turn the tongues alike if any lies far askew. A difference within a session needs no more."""
    if not forced:
        mean = placement.mean_shape(shapes)
        turns = procrustes(shapes, mean).matrix
        if turns[:, 0, 0].min() > np.cos(_ASKEW):
            return None
    seen.notes.append("The speakers' frames were turned to match.")
    return placement.lay_over(shapes, np.arange(len(shapes)), sliding=False)[1]


def _by_palates(
    seen: Observations, design: Design, session: np.ndarray, speaker: np.ndarray
) -> tuple[Pose, Pose] | None:
    """Lay the sessions' palates over each other, if each has one, and say how they are aligned."""
    subject = _subjects_of(seen, design, session)
    palates = None if len(np.unique(subject)) < len(subject) else _palates_of(seen, subject)
    if palates is not None and (poses := placement.by_palates(palates, speaker)):
        seen.notes.append(
            "The sessions share one trace of the palate, so the probe is taken not to have moved."
            if np.array_equal(palates, palates[[0] * len(palates)], equal_nan=True)
            else "The sessions were aligned by their palates, so any error in those traces counts too."
        )
        return poses
    why = "there are no palates to align them by"
    if palates is not None:
        lacking = seen.data["subject"].values[subject[present(palates).sum(axis=1) < 3]]
        why = f"there is no palate for {listed([*lacking])}"
    who, remedy = (
        "The levels come from different sessions",
        "If the probe did not move, give them one session",
    )
    if speaker.any() and not design.paired:
        who, remedy = "The probe lay otherwise for each speaker", "If they are in one frame, turn align off"
    seen.notes.append(
        f"{who}, and {why}. So the tongues were shifted and turned to match, and are compared in shape only. "
        f"{remedy}."
    )
    return None


def drawn_palates(seen: Observations, design: Design, frame: Frame) -> dict[str, Any]:
    """Return the palate of each speaker's first session, to draw their tongues under."""
    if not are_traces(seen.places) or not (design.alone or design.units == "speakers"):
        return {}
    session = frame.sessions.searchsorted(design.tokens.session)
    first = np.unique(design.tokens.speaker.values[one_of_each(session)], return_index=True)[1]
    if (palates := _palates_of(seen, _subjects_of(seen, design, session)[first])) is None:
        return {}
    if frame.pose:
        palates[..., :2] = Pose(frame.pose.matrix[first], frame.pose.shift[first])(palates[..., :2])
    return {"palate": (("speaker", "palate_point", "space"), palates, {"units": "mm"})}


def _subjects_of(seen: Observations, design: Design, groups: np.ndarray) -> np.ndarray:
    """Return the position of a subject of each group of tokens, along the first dimension of the rows."""
    own = seen.of_rows(design.tokens, groups).reshape(len(seen.token), -1)
    numbers, first = np.unique(own, return_index=True)
    return first[numbers >= 0] // own.shape[1]


def _palates_of(seen: Observations, subject: np.ndarray) -> np.ndarray | None:
    """Return these subjects' palates, if the data has any."""
    if (
        "palate" not in seen.data
        or "subject" not in seen.rows
        or not set(_PALATE) <= set(seen.data["palate"].dims)
    ):
        return None
    values = seen.data.variables["palate"].transpose(*_PALATE, ...).values[subject]
    return np.fmax.reduce(values.reshape(*values.shape[:3], -1), axis=-1)  # `where` repeats it for each token


def _spread(seen: Observations, design: Design, session: np.ndarray, usual: np.ndarray) -> np.ndarray | None:
    """Return even places over the stretch of each speaker's fan that usually meets the tongue.

    It is None if the stretches agree already, or the splines lie on no fan.
    """
    spans, points = np.array([*map(_longest_run, usual)]), usual.shape[1]
    if np.ptp(spans, axis=0).max() <= _OTHER_LINES * points:
        return None
    sessions = seen.of_rows(design.tokens, session)
    for number in range(session.max() + 1):
        rows = np.argwhere(sessions == number)
        some = tuple(rows[:: math.ceil(len(rows) / _FRAMES_FOR_A_FAN)].T)
        curves = np.asarray((seen.values.data.vindex if seen.values.chunks else seen.values.data)[some])
        if not find_fan(curves.reshape(-1, *curves.shape[-2:])):
            return None
    seen.notes.append("The fans differ, so the points were spread over each speaker's usual stretch.")
    return np.linspace(spans[:, 0], spans[:, 1], points, axis=1).round(6)


def _longest_run(usual: np.ndarray) -> tuple[int, int]:
    starts, stops = np.flatnonzero(np.diff(usual, prepend=False, append=False)).reshape(-1, 2).T
    longest = (stops - starts).argmax()
    return starts[longest], stops[longest] - 1
