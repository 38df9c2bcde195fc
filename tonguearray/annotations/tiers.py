"""The labelled intervals of a dataset, as one table, and moving them in time."""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.io.file_names import name_key
from tonguearray.io.speech.labels import labels_at, talkers, tier_parts
from tonguearray.io.speech.recording import Speech, interval_table, speech_variables
from tonguearray.names import as_label, choose
from tonguearray.recordings import FRAMES, Recording, columns, recordings, spread, values_in, with_subject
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
    table = all_intervals(data, found)[_COLUMNS]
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
    table = own_intervals(data, found)
    if table.empty:
        raise InputError("The data has no labels to move in time. Import it with its TextGrids.")
    table[["start", "end"]] += offsets[table["owner"], None]
    subjects: list[dict[str, Speech]] = [{} for _ in data["subject"]]
    labels = spread(data, "label", FRAMES).copy()
    for (owner, tier, imported), rows in table.groupby(["owner", "tier", "imported"], sort=False):
        each = found[owner]
        subjects[each.subject].setdefault(each.name, Speech()).tiers[tier] = rows[["start", "end", "label"]]
        if imported:
            labels[each.subject, each.frames] = labels_at(rows, each.time)
    result = data.drop_dims("interval", errors="ignore").assign(speech_variables(subjects))
    if "audio_start" in data:
        of = {(each.subject, each.name): seconds for each, seconds in zip(found, offsets, strict=True)}
        moves = [
            [of.get((n, name), 0) for name in own] for n, own in enumerate(data["audio_recording"].values)
        ]
        result["audio_start"] = data["audio_start"].copy(data=data["audio_start"].values + moves)
    return result.assign_coords(label=(FRAMES, labels)) if "label" in data.variables else result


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
    by = _OWNER if table["recording"].any() else _OWNER[:1]  # a cine subject is one recording
    return table.merge(owners.reset_index(names="owner"), on=by)[_COLUMNS].assign(place=-1)


def own_intervals(data: xr.Dataset, found: list[Recording]) -> pd.DataFrame:
    """As `all_intervals`, with three more columns that say which tiers belong together across files.

    ``role`` is one name for the subjects' own tiers of one level, however each is spelt. ``imported`` marks
    the tier that was chosen at import, and ``other`` the tiers of another talker, such as an interviewer.
    """
    table = all_intervals(data, found)
    imported, subjects = _imported(data, found, table), data["subject"].values
    spelling = {
        level: name
        for name in table["tier"].value_counts().index[::-1]
        for talker, level in [tier_parts(name)]
        if not talker
    }
    rows = []
    for owner, own in table.drop_duplicates(["owner", "tier"]).groupby("owner")["tier"].agg(list).items():
        chosen = next((name for name in own if name_key(name) == name_key(imported[owner])), None)
        talker, others = talkers(own, chosen, subjects[found[owner].subject])
        parts = [*map(tier_parts, own)]
        for name, (who, level) in zip(own, parts, strict=True):
            shared = who == talker and (name == chosen or parts.count((who, level)) == 1)
            rows.append(
                (owner, name, spelling.get(level, level) if shared else name, name == chosen, who in others)
            )
    roles = pd.DataFrame(rows, columns=["owner", "tier", "role", "imported", "other"])
    return table.merge(roles.astype({"imported": bool, "other": bool}), on=["owner", "tier"])


def _imported(data: xr.Dataset, found: list[Recording], table: pd.DataFrame) -> np.ndarray:
    """The tier that was chosen for each recording when it was imported, or "" if none was.

    A cine names it in its column ``tier``. In other data it is the tier that the frames' labels came from.
    """
    if "label" not in data.variables:
        return np.array([names[0] for names in values_in(data, "tier", found)], object)
    seen, rows = np.empty(len(table), object), table.groupby("owner").indices
    middles = (table["start"] + table["end"]).to_numpy(float) / 2
    for owner, labels in enumerate(values_in(data, "label", found)):
        if owner in rows:
            seen[rows[owner]] = labels[found[owner].nearest(middles[rows[owner]])]
    hits = (
        table[table["label"].to_numpy() == seen].groupby(["owner", "tier"]).size().reset_index(name="count")
    )
    hits["phones"] = [tier_parts(name)[1] == "phones" for name in hits["tier"]]
    best = hits.sort_values(["count", "phones"], kind="stable").groupby("owner")["tier"].last()
    return best.reindex(range(len(found)), fill_value="").to_numpy(object)


def runs(data: xr.Dataset, found: list[Recording], column: str) -> pd.DataFrame:
    """Runs of frames with one value of a column, as intervals that end halfway to the frames beside them.

    A frame that was picked or labelled on its own is a point, and ``place`` says which of the recording's
    frames it is. That holds for a run of one frame, unless it lies amid a movie that has longer runs.
    """
    rows = []
    for owner, (each, own) in enumerate(zip(found, values_in(data, column, found), strict=True)):
        before, after = np.roll(each.joined, 1), each.joined
        half = np.where(after[:-1], np.diff(each.time), each.step) / 2
        starts = each.time - np.append(each.step / 2, half)
        ends = each.time + np.append(half, each.step / 2)
        first = np.flatnonzero(~before | (own != np.roll(own, 1)))
        spans = [(a, b) for a, b in zip(first, [*first[1:] - 1, len(own) - 1], strict=True) if own[a] != ""]
        has_runs = any(a < b for a, b in spans)
        for a, b in spans:
            lasts = a < b or (has_runs and before[a] and after[a])
            span = (starts[a], ends[b], -1) if lasts else (each.time[a], each.time[a], a)
            rows.append((owner, column, as_label(own[a]), *span))
    return pd.DataFrame(rows, columns=[*_COLUMNS, "place"])


def _offsets(data: xr.Dataset, found: list[Recording], offset: float | str) -> np.ndarray:
    """The offset of each recording."""
    if isinstance(offset, str):
        name = choose(offset, columns(data, FRAMES), "column")
        offsets = np.array([values[0] for values in values_in(data, name, found)])
    else:
        offsets = np.full(len(found), offset)
    if offsets.dtype.kind not in "iuf" or not np.isfinite(offsets).all():
        raise InputError(f"The time offset {offset!r} must be a number of seconds for every recording.")
    if not all(each.timed for each in found):
        raise InputError("Some frames have no times, so a time offset cannot be applied to them.")
    return offsets
