"""Taking the data at given moments of each token."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr

from tonguearray.annotations.selection import TOKENS, TOUCHING, Pattern, Token, describing, select
from tonguearray.annotations.tiers import shift, with_frames
from tonguearray.errors import InputError
from tonguearray.io.speech.stimuli import Table, joined
from tonguearray.recordings import FRAMES
from tonguearray.schema import validate
from tonguearray.store import provenance

Moment = float | str
_MOMENTS = {"onset": 0.0, "start": 0.0, "middle": 0.5, "mid": 0.5, "midpoint": 0.5, "offset": 1.0, "end": 1.0}
_MAX_STEPS = 10_000
_BLOCK_BYTES = 16 << 20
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
    table
        A stimulus table to `join` to the tokens.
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
    described, chosen = select(data, **options)
    time, places = _places(chosen, np.atleast_1d(shares), described["start"].shape)
    sampled = {
        name: _sampled(each.variable.transpose(*FRAMES, ...), places)
        for name, each in data.items()
        if set(FRAMES) <= set(each.dims) and name not in {*describing(data), *described.coords, "time"}
    }
    if "filled" in sampled:  # a point between two frames is predicted if it is in either
        marks = data["filled"].variable.astype(np.float32)
        sampled["filled"] = _sampled(marks, places) > 0
    kept = data.drop_dims(_NOT_KEPT, errors="ignore").drop_vars(list(described.coords), errors="ignore")
    result = kept.assign_coords(described.coords).assign(sampled)
    result = result.assign_coords(step=np.atleast_1d(shares), time=((*TOKENS, "step"), time, {"units": "s"}))
    settings = options | {"at": shares, "time_offset": time_offset}
    result.attrs = {
        **data.attrs,
        **described.attrs,
        **provenance(settings, data.attrs.get("inputs", "")),
        "kind": "tokens",
        "source_kind": data.attrs.get("kind", ""),
    }
    result = validate(result if shares.ndim else result.isel(step=0, drop=True))
    return result if table is None else joined(result, table, whole=data)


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


def _places(chosen: list[Token], shares: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, _Places]:
    """The time of each ``(subject, token, step)``, and where that lies among the frames."""
    shape = (*shape, len(shares))
    time, places = (
        np.full(shape, np.nan),
        _Places(np.zeros(shape, int), np.zeros(shape, int), np.full(shape, np.nan)),
    )
    by_recording: dict[Any, list[Token]] = {}
    for token in chosen:
        by_recording.setdefault(token.recording, []).append(token)
    for each, own in by_recording.items():
        _, numbers, start, end, place = map(np.array, zip(*own, strict=True))
        moments = np.outer(start, 1 - shares) + np.outer(end, shares)
        if each.picked:  # a moment takes the nearest frame within its token, as it is
            first = each.time.searchsorted(start - TOUCHING)
            last = each.time.searchsorted(end + TOUCHING, "right") - 1
            nearest = np.searchsorted((each.time[1:] + each.time[:-1]) / 2, moments)
            moments = each.time[nearest.clip(first[:, None], last[:, None])]
        position = np.interp(moments, each.time, np.arange(len(each.time))).round(6)
        position[place >= 0] = place[place >= 0, None]  # two labelled frames may have one time
        before, nearest = position.astype(int), position.round().astype(int)
        # Beside a gap, or beyond the ends, a frame stands for the time within one step of it.
        between = each.joined[before] & (moments > each.time[0])
        near = np.abs(moments - each.time[nearest]) <= each.step + 1e-9
        position = np.where(between, position, nearest)
        here = (each.subject, numbers)
        places.before[here] = each.frames[np.floor(position).astype(int)]
        places.after[here] = each.frames[np.ceil(position).astype(int)]
        places.share[here] = np.where(between | near, position % 1, np.nan)
        time[here] = moments if each.timed else np.nan
    return time, places


def _sampled(variable: xr.Variable, places: _Places) -> xr.Variable:
    rows = [_Places(*own) for own in zip(*places, strict=True)]
    if variable.chunks:
        values = _lazily(variable.data, rows)
    else:
        values = np.stack([_between(*pair) for pair in zip(variable.values, rows, strict=True)])
    return xr.Variable((*TOKENS, "step", *variable.dims[2:]), values, variable.attrs)


def _lazily(source: Any, rows: list[_Places]) -> Any:
    """A task for each subject's run of tokens, which is handed only the frames that it needs."""
    count, steps = rows[0].share.shape
    frame_bytes = math.prod(source.shape[2:]) * source.dtype.itemsize
    run = max(_BLOCK_BYTES // (frame_bytes * steps), 1)
    subjects = []
    for subject, own in enumerate(rows):
        blocks = []
        for start in range(0, count, run):
            before, after, share = (each[start : start + run] for each in own)
            shape, real = (*share.shape, *source.shape[2:]), np.isfinite(share)
            used = np.unique([before[real], after[real]]) if real.any() else np.zeros(1, int)
            if (np.ptp(used) + 1) * frame_bytes <= 2 * _BLOCK_BYTES:
                frames, used = source[subject, used[0] : used[-1] + 1], np.arange(used[0], used[-1] + 1)
            else:
                frames = source[subject][used]
            local = _Places(used.searchsorted(before) * real, used.searchsorted(after) * real, share)
            block = frames.rechunk(-1).to_delayed(optimize_graph=False).item()
            call = dask.delayed(partial(_between, places=local))(block)
            blocks.append(da.from_delayed(call, shape, meta=np.empty((0,) * len(shape), source.dtype)))
        subjects.append(da.concatenate(blocks))
    return da.stack(subjects)


def _between(frames: np.ndarray, places: _Places) -> np.ndarray:
    share = places.share.reshape(places.share.shape + (1,) * (frames.ndim - 1))
    before, after = frames[places.before], frames[places.after]
    if frames.dtype.kind == "f":
        return before + share.astype(frames.dtype) * (after - before)
    return np.where(np.isnan(share), np.zeros((), frames.dtype), np.where(share > 0.5, after, before))
