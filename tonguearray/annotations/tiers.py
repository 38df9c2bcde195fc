"""The labelled intervals of a dataset, as one table, and moving them in time."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.recordings import (
    FRAMES,
    Recording,
    choose,
    columns,
    recordings,
    spread,
    with_subject,
)
from tonguearray.errors import InputError
from tonguearray.io.speech.labels import labels_at
from tonguearray.io.speech.recording import Speech, interval_table, speech_variables
from tonguearray.schema import validate

_OWNER = ["subject", "recording"]
_COLUMNS = ["owner", "tier", "label", "start", "end"]


def intervals(data: xr.Dataset) -> pd.DataFrame:
    """List every labelled interval of every tier.

    Parameters
    ----------
    data
        Contours, EMA, cine or measures. If it has no tiers, runs of frames that have one ``label`` make up
        a tier named "label".

    Returns
    -------
    pandas.DataFrame
        A row for each interval: ``subject``, ``recording``, ``tier``, ``label``, ``start`` and ``end`` in s.

    Examples
    --------
    >>> study = ta.phantom.voicing_study(2)
    >>> ta.annotations.intervals(study)["tier"].unique().tolist()
    ['words', 'phones']
    """
    data = with_frames(data)
    found = recordings(data)
    table = all_intervals(data, found)
    owners = [found[n] for n in table.pop("owner")]
    table.insert(0, "recording", [each.name for each in owners])
    table.insert(0, "subject", data["subject"].values[[each.subject for each in owners]])
    return table


def shift(data: xr.Dataset, time_offset: float | str) -> xr.Dataset:
    """Move the annotations and the sound in time, to mend a lag between them and the frames.

    Parameters
    ----------
    data
        Contours, EMA, cine or measures.
    time_offset
        Seconds to add to every interval's times. Or the name of a column that holds them for each subject
        or recording, as after `join`.

    Returns
    -------
    xarray.Dataset
        The same frames at the same times, with the intervals moved and each frame's ``label`` renewed.

    Examples
    --------
    >>> later = ta.annotations.shift(ta.phantom.voicing_study(2), 0.05)
    >>> float(later["interval_start"].min())
    0.05
    """
    data = with_frames(data)
    found = recordings(data)
    offsets = _offsets(data, found, time_offset)
    table = all_intervals(data, found)
    if table.empty:
        raise InputError("The data has no labels to move in time. Import it with its TextGrids.")
    moved = table.assign(**{end: table[end] + offsets[table["owner"]] for end in ("start", "end")})
    result = data.drop_dims("interval", errors="ignore").assign(_as_variables(data, moved, found))
    if "label" in data.variables:
        # The frames' labels came from one of the tiers: the one that gives them again.
        shape, labels = data["label"].shape, data["label"].values
        tiers = dict(list(table.groupby("tier", sort=False)))
        tier = max(tiers, key=lambda name: (_frame_labels(tiers[name], found, shape) == labels).sum())
        result = result.assign_coords(label=(FRAMES, _frame_labels(moved[moved.tier == tier], found, shape)))
    if "audio_start" in data:
        of = {(each.subject, each.name): seconds for each, seconds in zip(found, offsets, strict=True)}
        takes = data["audio_recording"].values
        result["audio_start"] = data["audio_start"].copy(
            data=data["audio_start"].values
            + [[of.get((subject, name), 0) for name in names] for subject, names in enumerate(takes)]
        )
    return result


def with_frames(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """The data as a dataset of subjects' frames, or an error that says what is needed."""
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "value")
    data = with_subject(data) if isinstance(data, xr.Dataset) else validate(data)
    if data.attrs.get("kind") in ("atlas", "comparison") or not set(FRAMES) <= set(data.dims):
        raise InputError(
            f"Annotations belong to recordings, but this is of kind {data.attrs.get('kind')}. Give contours, "
            "EMA, cine or measures. For images in an atlas's space, give ta.atlas.transport(atlas, cine)."
        )
    return data


def all_intervals(data: xr.Dataset, found: list[Recording]) -> pd.DataFrame:
    """The tiers' intervals, or else the runs of ``label``. ``owner`` is a position in ``found``."""
    table = interval_table(data)
    if table.empty:
        return runs(data, found, "label")
    subjects = data["subject"].values
    owners = pd.DataFrame([(subjects[each.subject], each.name) for each in found], columns=_OWNER)
    return table.merge(owners.reset_index(names="owner"), on=_OWNER)[_COLUMNS]


def runs(data: xr.Dataset, found: list[Recording], column: str) -> pd.DataFrame:
    """Runs of frames with one value of a column, as intervals that end halfway to the frames beside them.

    Frames at irregular times were picked one by one, as at a closure or a peak, so each is a point.
    """
    labels = spread(data, column, FRAMES)
    rows = []
    for owner, each in enumerate(found):
        own, steps = labels[each.subject, each.frames], np.diff(each.time)
        regular = len(steps) > 0 and np.mean(np.abs(steps - each.step) < each.step / 4) > 0.6
        joined = each.joined[:-1] & regular
        half = np.where(joined, steps, each.step * regular) / 2
        starts = each.time - np.insert(half, 0, each.step * regular / 2)
        ends = each.time + np.append(half, each.step * regular / 2)
        first = np.flatnonzero(np.insert(~joined | (own[1:] != own[:-1]), 0, True))
        last = np.append(first[1:], len(own)) - 1
        rows += [
            (owner, column, str(own[a]), starts[a], ends[b])
            for a, b in zip(first, last, strict=True)
            if own[a] != ""
        ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _offsets(data: xr.Dataset, found: list[Recording], offset: float | str) -> np.ndarray:
    """The offset of each recording."""
    if isinstance(offset, str):
        values = spread(data, choose(offset, columns(data, FRAMES), "column"), FRAMES)
        offsets = np.array([values[each.subject, each.frames[0]] for each in found])
    else:
        offsets = np.full(len(found), offset)
    if offsets.dtype.kind not in "iuf" or not np.isfinite(offsets).all():
        raise InputError(f"The time offset {offset!r} must be a number of seconds for every recording.")
    if not all(each.timed for each in found):
        raise InputError("Some frames have no times, so a time offset cannot be applied to them.")
    return offsets


def _as_variables(data: xr.Dataset, table: pd.DataFrame, found: list[Recording]) -> dict:
    subjects: list[dict[str, Speech]] = [{} for _ in data["subject"]]
    for (owner, tier), rows in table.groupby(["owner", "tier"], sort=False):
        speech = subjects[found[owner].subject].setdefault(found[owner].name, Speech({}))
        speech.tiers[tier] = rows[["start", "end", "label"]]
    return speech_variables(subjects)


def padded(values: np.ndarray, place: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    """An array with ``values`` at ``place``, and empty text or NaN elsewhere."""
    text = values.dtype.kind not in "iuf"
    result = np.full(shape, "" if text else np.nan, object if text else float)
    result[place] = values.astype(str) if text and values.dtype.kind != "O" else values
    return result


def _frame_labels(tier: pd.DataFrame, found: list[Recording], shape: tuple[int, ...]) -> np.ndarray:
    labels = np.full(shape, "", object)
    for owner, entries in tier.groupby("owner"):
        each = found[owner]
        labels[each.subject, each.frames] = labels_at(entries, each.time)
    return labels
