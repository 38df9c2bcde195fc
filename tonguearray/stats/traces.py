"""The frame of reference in which contours and EMA are compared. It follows from the design, by rule.

Within a session the probe's placement cancels, so speakers are only turned if they lie far askew. Contours of
different sessions are aligned by their palates, or else by their shapes. EMA is never moved unless asked.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tonguearray import placement
from tonguearray.curves import Pose, at_places, find_fan, present, procrustes
from tonguearray.names import listed
from tonguearray.stats.columns import Tokens
from tonguearray.stats.design import Design, follow_each_other
from tonguearray.stats.groups import combinations, means_by, one_of_each, over, sums
from tonguearray.stats.observations import Observations

_ASKEW = np.radians(30)  # a probe turned further would have its "forward" taken for another's "up"
_OTHER_LINES = 0.1  # share of a fan by which the tongues' ends must differ for its lines to be matched anew
_FRAMES_FOR_A_FAN = 200
_PALATE = ("subject", "palate_point", "space")


class Frame(NamedTuple):
    """How each session's curves, whose ``shape`` is ``(point, space)``, come into the common frame.

    They are taken at the places ``spread`` over its fan, moved by its ``pose``, and then taken where they
    pass the ``common`` curve's points, on its normals. A step that is None is skipped.
    """

    shape: tuple[int, ...] = ()
    spread: np.ndarray | None = None
    pose: Pose | None = None
    common: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def means(self, found: np.ndarray, session: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the ``(cell, place)`` sums and counts of these sessions into means and counts here."""
        if self.spread is self.pose is None:
            return over(*found), found[1]
        curves, counts = (each.reshape(-1, *self.shape) for each in (over(*found), found[1]))
        own = session.repeat(len(curves) // len(session))

        def taken(places: np.ndarray, smooth: bool) -> tuple[np.ndarray, np.ndarray]:
            nearest = places[own, :, None].round().astype(int)
            return at_places(curves, places[own], smooth=smooth), np.take_along_axis(counts, nearest, axis=1)

        if self.spread is not None:
            curves, counts = taken(self.spread, smooth=False)
        if self.pose:
            curves[..., :2] = placement.picked(self.pose, own)(curves[..., :2])
        if self.common:
            curves, counts = taken(self.common[0], smooth=True)
            tangents, points = (each[own] for each in self.common[1:])
            curves[..., :2] -= tangents * ((curves[..., :2] - points) * tangents).sum(axis=-1, keepdims=True)
        return curves.reshape(len(session), -1), counts.reshape(len(session), -1)


def are_traces(places: xr.DataArray) -> bool:
    """Tell whether the values are the positions of a contour's points or of sensors."""
    named = places.name in ("contour", "position") and places.dims[-2:] == ("point", "space")
    return named and places.sizes["space"] > 1


def find_frame(
    seen: Observations, design: Design, cell: np.ndarray, found: np.ndarray, align: bool | None
) -> Frame:
    """Choose the frame from the sums and counts of the tokens' cells, and say what is moved."""
    tokens, places, say = design.tokens, seen.places, seen.notes.append
    contours, shape = places.name == "contour", places.shape[-2:]
    if contours and align is None and not design.apart and follow_each_other(tokens):
        say(
            "The levels follow each other, and are taken to share one placement of the probe. If it was "
            "moved between them, say so in a column named session."
        )
    if not tokens.session.any():
        return Frame()
    if align is False or not (contours or align):
        if design.apart:
            say(
                "Positions are compared as recorded, so any difference in the placement of the "
                f"{'probe' if contours else 'sensors or of the bite plane'} between sessions counts too."
            )
        return Frame()
    speaker = combinations(tokens.speaker.values[one_of_each(tokens.session)])
    shapes = _usual_shapes(tokens, cell, found.reshape(2, found.shape[1], -1, *shape))
    spread = _spread(seen, tokens, speaker, sums(present(shapes), speaker) > 0) if contours else None
    shapes = (shapes if spread is None else at_places(shapes, spread))[..., :2]
    if not contours or shape[0] <= 3:
        shape_only = ", so the levels are compared in shape only" if design.apart else ""
        say(f"Each session was shifted onto the others{shape_only}.")
        _, pose = placement.lay_over(shapes, np.arange(len(shapes)), sliding=False, turn=False)
        return Frame(shape, spread, pose)
    if not design.apart:
        return Frame(shape, spread, _upright(seen, shapes, forced=bool(align)))

    knots = "point_name" in places.coords and all(places["point_name"].values)
    own, pose = _by_palates(seen, design, speaker) or placement.lay_over(shapes, speaker, sliding=not knots)
    if design.paired or design.alone:  # each speaker's sessions are laid over each other, and no more
        upright = _upright(seen, own(shapes)[one_of_each(speaker)], forced=bool(align))
        pose = placement.then(own, placement.picked(upright, speaker)) if upright else own
    if knots:
        return Frame(shape, spread, pose)
    shapes, family = pose(shapes), speaker * design.paired
    targets = np.stack([placement.joint_shape(shapes[family == n]) for n in range(family.max() + 1)])[family]
    say("A contour's points are no fleshpoints, so only differences across it count.")
    return Frame(shape, spread, pose, (*placement.across(shapes, targets), targets))


def _usual_shapes(tokens: Tokens, cell: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return each session's mean at the points that it usually shows, with all kinds of token alike."""
    one, words = one_of_each(cell), [tokens.word.values] if tokens.word else []
    kinds = combinations(tokens.session, tokens.by.codes, *tokens.strata, *words)
    means = means_by(means_by(over(*found.sum(axis=2)), kinds[one]), tokens.session[one_of_each(kinds)])
    shown = sums(found[1].sum(axis=1), tokens.session[one])
    return np.where(shown >= shown.max(axis=1, keepdims=True) / 2, means, np.nan)


def _upright(seen: Observations, shapes: np.ndarray, *, forced: bool) -> Pose | None:
    """Turn the tongues alike if any lies far askew. A difference within a session needs no more."""
    if not forced and procrustes(shapes, placement.joint_shape(shapes)).matrix[:, 0, 0].min() > np.cos(
        _ASKEW
    ):
        return None
    seen.notes.append("The speakers' frames were turned to match.")
    return placement.lay_over(shapes, np.arange(len(shapes)), sliding=False)[1]


def _by_palates(seen: Observations, design: Design, speaker: np.ndarray) -> tuple[Pose, Pose] | None:
    """Lay the sessions' palates over each other, if each has one, and say how they are aligned."""
    (subject, palates), why = _palates(seen, design.tokens), "there are no palates to align them by"
    if palates is not None and len(np.unique(subject)) == len(subject):
        if poses := placement.by_palates(palates, speaker):
            seen.notes.append(
                "The sessions share one trace of the palate, so the probe is taken not to have moved."
                if np.array_equal(palates, palates[[0] * len(palates)], equal_nan=True)
                else "The sessions were aligned by their palates, so any error in those traces counts too."
            )
            return poses
        lacking = seen.data["subject"].values[subject[present(palates).sum(axis=1) < 3]]
        why = f"there is no palate for {listed([*lacking])}"
    who = "The levels come from different sessions"
    remedy = "If the probe did not move, give them one session"
    if speaker.any() and not design.paired:
        who, remedy = "The probe lay otherwise for each speaker", "If they are in one frame, turn align off"
    seen.notes.append(
        f"{who}, and {why}. So the tongues were shifted and turned to match, and are compared in shape only. "
        f"{remedy}."
    )
    return None


def drawn_palates(seen: Observations, design: Design, frame: Frame) -> dict[str, Any]:
    """Return the palate of each speaker's first session, to draw their tongues under."""
    tokens = design.tokens
    if not (are_traces(seen.places) and design.of_speakers) or (palates := _palates(seen, tokens)[1]) is None:
        return {}
    if frame.pose:
        palates[..., :2] = frame.pose(palates[..., :2])
    first = one_of_each(combinations(tokens.speaker.values[one_of_each(tokens.session)]))
    return {"palate": (("speaker", "palate_point", "space"), palates[first], {"units": "mm"})}


def _palates(seen: Observations, tokens: Tokens) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the position of each session's first subject, and those subjects' palates if there are any."""
    subject = one_of_each(seen.of_rows(tokens, tokens.session).ravel()) // seen.token[0].size
    palate = seen.data.variables.get("palate")
    if palate is None or "subject" not in seen.rows or not set(_PALATE) <= set(palate.dims):
        return subject, None
    values = palate.transpose(*_PALATE, ...).values[subject]  # `where` repeats it for each token
    return subject, np.fmax.reduce(values.reshape(*values.shape[:3], -1), axis=-1)


def _spread(seen: Observations, tokens: Tokens, speaker: np.ndarray, usual: np.ndarray) -> np.ndarray | None:
    """Return each session's even places over the stretch of its speaker's fan that usually meets the tongue.

    It is None if the stretches agree already, or the splines lie on no fan.
    """
    spans, points = np.array([*map(_longest_run, usual)]), usual.shape[1]
    if np.ptp(spans, axis=0).max() <= _OTHER_LINES * points:
        return None
    sessions = seen.of_rows(tokens, tokens.session)
    for rows in (np.argwhere(sessions == number) for number in range(len(speaker))):
        some = tuple(rows[:: math.ceil(len(rows) / _FRAMES_FOR_A_FAN)].T)
        curves = np.asarray((seen.values.data.vindex if seen.values.chunks else seen.values.data)[some])
        if not find_fan(curves.reshape(-1, *curves.shape[-2:])):
            return None
    seen.notes.append("The fans differ, so the points were spread over each speaker's usual stretch.")
    return np.linspace(spans[speaker, 0], spans[speaker, 1], points, axis=1).round(6)


def _longest_run(usual: np.ndarray) -> tuple[int, int]:
    starts, stops = np.flatnonzero(np.diff(usual, prepend=False, append=False)).reshape(-1, 2).T
    longest = (stops - starts).argmax()
    return starts[longest], stops[longest] - 1
