"""Taking the data at given moments of each token."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tonguearray.annotations.selection import TOKENS, TOUCHING, Pattern, Tokens, describing, select
from tonguearray.annotations.tiers import shift, with_frames
from tonguearray.blocks import assembled, piece, spans
from tonguearray.errors import InputError
from tonguearray.io.speech.stimuli import On, Table, joined
from tonguearray.recordings import FRAMES, by_subject, gathered
from tonguearray.schema import validate
from tonguearray.store import provenance
from tonguearray.tasks import task

Moment = float | str
_MOMENTS = {"onset": 0.0, "start": 0.0, "middle": 0.5, "mid": 0.5, "midpoint": 0.5, "offset": 1.0, "end": 1.0}
_STEPS = (*TOKENS, "step")
_MAX_STEPS = 10_000
_NOT_KEPT = ("frame", "interval", "take", "audio_sample", "event")


class _Places(NamedTuple):
    """Each moment lies ``share`` of the way from frame ``before`` to ``after``. NaN means no data."""

    before: np.ndarray
    after: np.ndarray
    share: np.ndarray


def tokens(
    data: xr.Dataset | xr.DataArray,
    *,
    tier: str | None = None,
    match: Pattern = None,
    previous: Pattern = None,
    following: Pattern = None,
    at: Moment | Sequence[Moment] | None = None,
    steps: int | None = None,
    table: Table | None = None,
    on: On = None,
    time_offset: float | str = 0.0,
) -> xr.Dataset:
    """Take labelled intervals, or whole recordings, at chosen moments or in normalised time.

    Values between frames are interpolated linearly, but never across a gap. Masks take the nearest frame.
    Frames that were exported one by one, as at each vowel's middle, are each a token, unchanged.

    Parameters
    ----------
    data
        Contours, EMA, cine or measures.
    tier
        A tier, or a column of the frames whose runs serve as one. With a pattern, the default is the tier
        chosen for each speaker at import, or else another that has such labels.
        With neither, each whole recording is a token.
    match, previous, following
        Which labels to take, and which must come just before and after. Each is a label, a list of labels,
        or a regular expression for the whole label, such as ``"[ptk]"``.
    at
        "onset", "middle" (the default), "offset", or a share of the token from 0 to 1; or several of these.
    steps
        Instead of ``at``, this many evenly spaced moments from onset to offset.
    table, on
        A stimulus table to `join` to the tokens, and the columns to match it by.
    time_offset
        Seconds to add to the annotations' times, as in `shift`.

    Returns
    -------
    xarray.Dataset
        Of kind ``tokens``, and lazy if the data is. ``frame`` has become ``token``, followed by ``step`` if
        there are several moments. Each token has its ``label``, ``start``, ``end``, ``duration``,
        ``previous``, ``following``, the ``parent`` label on the tier above, and its frames' columns.

    Examples
    --------
    >>> study = ta.phantom.voicing_study(2)
    >>> stops = ta.annotations.tokens(study, tier="phones", match="[td]", steps=5)
    >>> stops["contour"].dims
    ('subject', 'token', 'step', 'point', 'space')
    """
    shares = _shares(at, steps)
    data = with_frames(data)
    data = shift(data, time_offset) if time_offset else data
    options: dict[str, Any] = {"tier": tier, "match": match, "previous": previous, "following": following}
    chosen = select(data, **options, courses=shares.size > 1)
    described, counts = chosen.described, chosen.counts
    time, places = _places(chosen, np.atleast_1d(shares))
    if not shares.ndim:
        time, places = time[:, 0], _Places(*(each[:, 0] for each in places))
    sampled = {  # a point between two frames is `filled` if it is in either
        name: _sampled(each.variable.transpose(*FRAMES, ...), places, counts, either=name == "filled")
        for name, each in data.items()
        if set(FRAMES) <= set(each.dims) and name not in {*describing(data), *described.coords, "time"}
    }
    kept = data.drop_dims(_NOT_KEPT, errors="ignore").drop_vars(list(described.coords), errors="ignore")
    result = kept.assign_coords(described.coords).assign(sampled)
    result = result.assign_coords(time=(_STEPS[: time.ndim + 1], by_subject(time, counts), {"units": "s"}))
    result = result.assign_coords(step=shares) if shares.ndim else result
    settings = options | {"at": shares, "time_offset": time_offset}
    result.attrs = {
        **data.attrs,
        **described.attrs,
        **provenance(settings, data.attrs.get("inputs", "")),
        "kind": "tokens",
        "source_kind": data.attrs.get("kind", ""),
    }
    result = validate(result)
    return result if table is None else joined(result, table, on, whole=data)


def _shares(at: Moment | Sequence[Moment] | None, steps: int | None) -> np.ndarray:
    if steps is not None:
        if at is not None:
            raise InputError("Give either the moments (at) or a number of steps, but not both.")
        if not (isinstance(steps, int | np.integer) and 2 <= steps <= _MAX_STEPS):
            raise InputError(f"The steps must be a whole number from 2 to {_MAX_STEPS:,}, not {steps!r}.")
        return np.linspace(0, 1, steps)
    given = np.array(0.5 if at is None else at, object)
    try:
        shares = np.array([_MOMENTS.get(str(each).lower(), each) for each in given.flat], float)
    except (TypeError, ValueError):
        shares = np.array([np.nan])
    if not (0 < len(shares) == len(set(shares)) and ((shares >= 0) & (shares <= 1)).all()):
        raise InputError(
            f"A moment is onset, middle, offset or a share of the token from 0 to 1, each once; not {at!r}."
        )
    return shares.reshape(given.shape)


def _places(chosen: Tokens, shares: np.ndarray) -> tuple[np.ndarray, _Places]:
    """The time of each ``(token, step)``, and where that lies among its subject's frames."""
    start, end, place = (chosen.table[name].to_numpy()[:, None] for name in ("start", "end", "place"))
    time = start * (1 - shares) + end * shares
    places = _Places(np.zeros(time.shape, int), np.zeros(time.shape, int), np.zeros(time.shape))
    for each, rows in chosen.by_recording():
        moments = time[rows]
        if each.picked:  # a moment takes the nearest frame within its token, as it is
            first = each.time.searchsorted(start[rows] - TOUCHING)
            last = each.time.searchsorted(end[rows] + TOUCHING, "right") - 1
            moments = each.time[each.nearest(moments).clip(first, last)]
        position = np.interp(moments, each.time, np.arange(len(each.time))).round(6)
        position = np.where(place[rows] < 0, position, place[rows])  # two labelled frames may have one time
        before, nearest = position.astype(int), position.round().astype(int)
        # Beside a gap, or beyond the ends, a frame stands for the time within one step of it.
        between = each.joined[before] & (moments > each.time[0])
        near = np.abs(moments - each.time[nearest]) <= each.step + 1e-9
        position = np.where(between, position, nearest)
        places.before[rows] = each.frames[np.floor(position).astype(int)]
        places.after[rows] = each.frames[np.ceil(position).astype(int)]
        places.share[rows] = np.where(between | near, position % 1, np.nan)
        time[rows] = moments if each.timed else np.nan
    return time, places


def _sampled(variable: xr.Variable, places: _Places, counts: np.ndarray, either: bool) -> xr.Variable:
    """A task for each run of a subject's tokens, which reads only the frames that it needs."""
    shape = (len(counts), counts.max(), *places.share.shape[1:], *variable.shape[2:])
    blocks, starts = {}, counts.cumsum() - counts
    for span in spans(counts, np.broadcast_to(np.zeros((), variable.dtype), (1, 1, 2, *shape[2:]))):
        before, after, share = (each[starts[span.subject] :][span.frames] for each in places)
        frames = gathered(variable, span.subject, np.stack([before, after]).ravel())
        blocks[span] = task(_between, frames, share, either)
    values = assembled(shape, variable.dtype, blocks)
    values = values if variable.chunks else piece(values).read()
    dims = (*_STEPS[: places.share.ndim + 1], *variable.dims[2:])
    return xr.Variable(dims, values, variable.attrs)


def _between(frames: np.ndarray, share: np.ndarray, either: bool) -> np.ndarray:
    before, after = frames.reshape(2, *share.shape, *frames.shape[1:])
    share = share.reshape(share.shape + (1,) * (frames.ndim - 1))
    if frames.dtype.kind == "f":
        return before + share.astype(frames.dtype) * (after - before)
    values = np.maximum(before, after) if either else np.where(share > 0.5, after, before)
    return np.where(np.isnan(share), np.zeros((), frames.dtype), values)
