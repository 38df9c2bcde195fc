"""`coordination`: the timing of each gesture relative to the next."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.selection import TOKENS, TOUCHING, Pattern, narrowed
from tonguearray.errors import InputError
from tonguearray.recordings import as_column, by_subject, columns
from tonguearray.schema import require, validate
from tonguearray.schema.gestures import LANDMARKS
from tonguearray.store import fingerprint, provenance

_LAGS = {f"{name}_lag": name for name in ("onset", "target", "release", "offset")}
_LAGS["constriction_lag"] = "greatest_constriction"


def coordination(
    gestures: xr.Dataset | Sequence[xr.Dataset], *, first: Pattern = None, second: Pattern = None
) -> xr.Dataset:
    """Measure how each gesture is timed with the next one in its recording.

    Parameters
    ----------
    gestures
        The result of `gestures`. Or several results from the same recordings, such as one of consonants and
        one of vowels, whose tokens are then taken together in order of time.
    first, second
        Take only the pairs whose first and second token have these labels. Each is a label, a list of
        labels, or a regular expression for the whole label.

    Returns
    -------
    xarray.Dataset
        Of kind ``tokens``, with a token for each pair. Its ``label`` is like "s-p" if the two sounds touch,
        and like "p..t" if something lies between them. Lags are the second's time minus the first's, in
        seconds: ``onset_lag``, ``target_lag``, ``constriction_lag``, ``release_lag`` and ``offset_lag``.
        ``plateau_lag`` runs from the first's release to the second's target, and ``overlap`` is the share of
        the pair's time in which both move. ``c_centre_lag`` and ``left_edge_lag`` run from the ``cluster``
        that ends with the first to the second's target. A pair is NaN if it lacks a gesture, or if both are
        one movement; ``attrs["without_gesture"]`` and ``attrs["one_movement"]`` count these.

    Examples
    --------
    >>> pairs = ta.measures.coordination(ta.measures.gestures(ta.phantom.gesture_study(1)))
    >>> pairs["label"].values[0, :3].tolist()
    ['t..k', 'k..p', 'p..t']
    """
    given = [
        validate(each, "gestures") for each in ([gestures] if isinstance(gestures, xr.Dataset) else gestures)
    ]
    if not given or any(set(each["subject"].values) - set(given[0]["subject"].values) for each in given):
        raise InputError("Give gestures that come from the same recordings, with the same subjects.")
    table = pd.concat(map(_table, given)).sort_values(["take", "start"], kind="stable", ignore_index=True)
    pairs = _pairs(table)
    if pairs.empty:
        raise InputError("No recording has two tokens. Find the gestures of all the sounds to be compared.")
    pairs = narrowed(narrowed(pairs, "first", first), "second", second)
    subjects = given[0].indexes["subject"].get_indexer(pairs.pop("subject"))
    pairs = pairs.iloc[subjects.argsort(kind="stable")]
    sizes = np.bincount(subjects, minlength=given[0].sizes["subject"])
    counts = {name: int(pairs.pop(name).sum()) for name in ("without_gesture", "one_movement")}
    result = given[0].drop_dims(["token", "step"]).assign_coords(token=np.arange(sizes.max()))
    for name, column in pairs.items():
        values = TOKENS, by_subject(as_column(column.to_numpy()), sizes)
        if str(name).endswith("_lag") or name == "overlap":
            result[name] = *values, {"units": "" if name == "overlap" else "s"}
        else:
            result.coords[name] = values
    made = provenance({"first": first, "second": second}, " ".join(map(fingerprint, given)))
    return validate(result.assign_attrs(made | counts, kind="tokens", source_kind="gestures"))


def _table(gestures: xr.Dataset) -> pd.DataFrame:
    """A row for each token, with its columns and landmarks. ``take`` tells the recordings apart."""
    require(gestures, *LANDMARKS)
    gestures = gestures.transpose(*TOKENS, ...).sortby("token")
    real = np.nonzero(gestures["start"].notnull().values)
    own = [name for name in columns(gestures, TOKENS) if name in gestures.coords and gestures[name].ndim == 2]
    table = pd.DataFrame({name: gestures[name].values[real] for name in (*own, *LANDMARKS)})
    table["subject"] = gestures["subject"].values[real[0]]
    owners = [table["subject"], table["recording"]]
    again = (table["start"].groupby(owners).diff() < 0).groupby(owners).cumsum()  # of recordings with no name
    return table.assign(take=list(zip(*owners, again, strict=True))).drop(columns="cutoff")


def _pairs(table: pd.DataFrame) -> pd.DataFrame:
    """Set each token beside the next. A pair has its first token's columns."""
    a, b = table, table.shift(-1)
    paired = a["take"] == b["take"]
    touching = paired & (b["start"] - a["end"] < TOUCHING)
    same = (
        paired & (a["signal"] == b["signal"]) & (b["target"] <= a["release"]) & (a["target"] <= b["release"])
    )
    # A cluster is a run of touching tokens within one word. A movement that they share counts once.
    continued = touching & (a["parent"] == b["parent"] if "parent" in table else True)
    cluster = (~continued.shift(fill_value=False)).cumsum()
    middles = ((a["target"] + a["release"]) / 2).mask(same & continued)
    whole = a["target"].notna().groupby(cluster).transform("all")
    centre = middles.groupby(cluster).transform("mean").where(whole)
    left = a["target"].groupby(cluster).transform("min").where(whole)
    both = np.minimum(a["offset"], b["offset"]) - np.maximum(a["onset"], b["onset"])
    lags = pd.DataFrame(
        {name: b[mark] - a[mark] for name, mark in _LAGS.items()}
        | {
            "plateau_lag": b["target"] - a["release"],
            "overlap": both / (np.maximum(a["offset"], b["offset"]) - np.minimum(a["onset"], b["onset"])),
            "c_centre_lag": (b["target"] - centre).mask(continued),
            "left_edge_lag": (b["target"] - left).mask(continued),
        }
    )
    joint, end = np.where(touching, "-", ".."), np.maximum(a["end"], b["end"])
    described = a.drop(columns=["take", "shared", *LANDMARKS], errors="ignore").assign(
        first=a["label"],
        second=b["label"],
        label=a["label"] + joint + b["label"],
        signal=a["signal"] + joint + b["signal"],
        end=end,
        duration=end - a["start"],
        cluster=cluster.map(a["label"].groupby(cluster).agg("-".join)),
        cluster_size=cluster.map(cluster.value_counts()),
        c_centre=centre,
        without_gesture=lags["onset_lag"].isna(),
        one_movement=same,
        **({"following": b["following"]} if "following" in b else {}),
    )
    texts = {name: "" for name, column in described.items() if column.dtype.kind == "O"}
    return described.fillna(texts).assign(**lags.mask(same, axis=0))[paired]
