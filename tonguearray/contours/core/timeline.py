"""Which frames follow which in time, and the repair of short dropouts from the frames around them."""

import numpy as np

from tonguearray import curves
from tonguearray.recordings import split_frames

DROPOUT = 0.06  # s of missing samples: a speech gesture lasts longer, so a spline can cross this much
_APART = 1000.0  # s that the running clock leaves between recordings
LONGEST_LAG = 12  # frames: those further apart tell little about each other


class Timeline:
    """The frames' ``order`` in time, and in that order one running ``clock`` in seconds.

    Recordings are laid end to end with a long pause between them, and after them the frames that have no
    time. ``step`` is the usual time from one frame to the next, or NaN if no frame follows another.
    """

    def __init__(self, time: np.ndarray, recording: np.ndarray) -> None:
        timed, since = np.flatnonzero(np.isfinite(time)), np.zeros(len(time))
        found = [timed[each.frames] for each in split_frames(time[timed], recording[timed])]
        for frames in found:
            since[frames[1:]] = np.diff(time[frames])
        self.order = np.concatenate([*found, np.flatnonzero(~np.isfinite(time))])
        self.clock = np.where(since > 0, since, _APART)[self.order].cumsum()
        self.step = np.quantile(since[since > 0], 0.35) if (since > 0).any() else np.nan

    def lags(self, used: np.ndarray) -> np.ndarray:
        """For each used frame, the whole steps since the one before; 0 if there is none close enough."""
        since = np.diff(self.clock[used], prepend=-_APART)
        lags = np.nan_to_num(np.maximum(np.rint(since / self.step), 1)) * (since < _APART / 2)
        return np.where(lags <= LONGEST_LAG, lags, 0).astype(np.int64)

    def dropouts(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unseen frames that lie in a short dropout, and the seen frames before and after each."""
        known, lost = np.flatnonzero(seen), np.flatnonzero(~seen)
        place = np.searchsorted(known, lost)
        inside = (place > 0) & (place < len(known))
        lost, before, after = lost[inside], known[place[inside] - 1], known[place[inside]]
        short = self.clock[after] - self.clock[before] <= DROPOUT + 1.01 * self.step
        return lost[short], before[short], after[short]


def bridge_dropouts(track: np.ndarray, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Fill the short dropouts of a ``(frame, space)`` track, in time order, and return their variance too.

    A cubic spline follows the movement, but magnifies noise. So dropouts of the same length are first tried
    where the track is known, to see how much of the spline's bulge over a straight line to keep.
    """
    seen, variance = np.isfinite(track[:, 0]), np.zeros(track.shape)
    lost, before, after = timeline.dropouts(seen)
    if len(lost) == 0:
        return track, variance
    clock, filled, lengths = timeline.clock, track.copy(), after - before - 1
    line, bulge = _line_and_bulge(track, clock, seen, lost)
    for length in np.unique(lengths):
        trial, these = seen & (np.arange(len(track)) % (length + 4) >= length), lengths == length
        tested = timeline.dropouts(trial)[0]
        tested = tested[seen[tested]]
        # With too little to try it on, the distance covered during the dropout stands for its error.
        share, squares = 1.0, (track[after[these]] - track[before[these]]) ** 2 + 0.1**2
        if len(tested) >= 4 * length:
            straight, curved = _line_and_bulge(track, clock, trial, tested)
            share = np.clip(((track[tested] - straight) * curved).sum() / max((curved**2).sum(), 1e-12), 0, 1)
            squares = (straight + share * curved - track[tested]) ** 2
        filled[lost[these]], variance[lost[these]] = line[these] + share * bulge[these], squares.mean(axis=0)
    return filled, variance


def _line_and_bulge(
    track: np.ndarray, clock: np.ndarray, seen: np.ndarray, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    known = np.flatnonzero(seen)
    lengths, before = np.diff(clock[known]), np.searchsorted(known, frames) - 1
    share, knots = (clock[frames] - clock[known[before]]) / lengths[before], track[known]
    line = knots[before] + share[:, None] * (knots[before + 1] - knots[before])
    return line, curves.spline(knots, np.where(lengths < _APART / 2, lengths, np.nan), before, share) - line
