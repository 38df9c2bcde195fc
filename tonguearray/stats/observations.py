"""Any kind of data as one array of rows by places, with a table of the tokens that the rows belong to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.annotations.recordings import FRAMES, as_label, choose, recordings, spread, with_subject
from tonguearray.errors import InputError
from tonguearray.schema import KINDS, validate
from tonguearray.stats import atlas_motion
from tonguearray.stats.design import combinations
from tonguearray.stats.variables import Names, as_list, chosen_values, image_dims
from tonguearray.tasks import compute

_SPEAKERS = ("speaker", "subject", "participant")
_REPEATS = ("token", "trial", "repetition", "recording")


@dataclass(frozen=True, eq=False)
class Observations:
    """``values`` has the dimensions ``rows`` and then the places. ``token`` numbers each row, or is -1.

    ``tokens`` has each token's ``speaker``, ``session`` and ``value``, and ``within`` its other columns.
    """

    data: xr.Dataset
    values: xr.DataArray
    rows: tuple[str, ...]
    token: np.ndarray
    tokens: pd.DataFrame
    by: str
    within: pd.DataFrame
    notes: list[str]

    @cached_property
    def places(self) -> xr.DataArray:
        """One row, for its dimensions and coordinates."""
        return self.values.isel(dict.fromkeys(self.rows, 0), drop=True)

    @property
    def weights(self) -> np.ndarray:
        """Each row's share of its token, so that a token counts once however long it is."""
        real = self.token >= 0
        return real / np.bincount(self.token[real])[self.token]

    def of_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Give each row its token's number, or -1 if it has no token."""
        return np.where(self.token >= 0, numbers[self.token], -1)


def observe(
    data: xr.Dataset | xr.DataArray,
    by: str,
    within: Names,
    variable: Names,
    where: Mapping[str, Any],
    *,
    predicted: bool,
) -> Observations:
    """Choose the variable to compare, and find which of its dimensions are repetitions."""
    notes: list[str] = []
    data, variable = _as_dataset(data, variable, notes)
    by, factors = _named(data, by), [_named(data, name) for name in as_list(within)]
    where = {_named(data, name): wanted for name, wanted in where.items()}
    if by in factors:
        raise InputError(f"{by} cannot be compared within itself. Leave it out of within.")
    speaker = _speaker_column(data)
    described = {dim for name in (by, speaker, *factors, *where) for dim in data.variables[name].dims}
    described |= {*_REPEATS, "subject", *["frame"] * _frames_are_repeats(data)}
    values = chosen_values(data, variable, {by, *factors}, described, predicted, notes)
    rows = tuple(sorted((str(dim) for dim in values.dims if dim in described), key="subject".__ne__))
    _check_columns(data, [by, speaker, *factors, *where], values, rows)
    values = values.transpose(*rows, ...)
    table = pd.DataFrame({"value": _column(data, by, rows), **_speakers(data, speaker, values, rows)})
    others = pd.DataFrame({name: _column(data, name, rows) for name in factors}, table.index)
    token = _token_numbers(data, rows, table, others, _wanted(data, where, rows))
    token = _with_values(token, values, rows)
    numbers, first = np.unique(token, return_index=True)
    first = first[numbers >= 0]
    if not len(first):
        raise InputError(f"No token has both a {by} and a measured {values.name}. Check the selection.")
    if len(first) < (token >= 0).sum():
        notes.append("Each token's frames were averaged. To compare moments or time courses, take tokens.")
    table, others = (each.iloc[first].reset_index(drop=True) for each in (table, others))
    return Observations(
        data, values, rows, token.reshape(values.shape[: len(rows)]), table, by, others, notes
    )


def _as_dataset(
    data: xr.Dataset | xr.DataArray, variable: Names, notes: list[str]
) -> tuple[xr.Dataset, Names]:
    if isinstance(data, xr.DataArray):
        name = str(data.name if data.name and data.name not in data.coords else "value")
        data, variable = data.to_dataset(name=name), name
    if not isinstance(data, xr.Dataset) or data.attrs.get("kind") in KINDS:
        data = with_subject(data) if isinstance(data, xr.Dataset) else validate(data)
        of_atlas = data.attrs["kind"] in atlas_motion.ATLASES
        return atlas_motion.aligned_subjects(data, notes) if of_atlas else data, variable
    unnamed = {name: data[name] for name in _SPEAKERS if name in data.dims and name not in data.coords}
    lone = [name for name in _SPEAKERS if name in data.coords and not data[name].dims]
    return (data.assign_coords(unnamed).expand_dims(lone[-1:]) if unnamed or lone else data), variable


def _named(data: xr.Dataset, name: str) -> str:
    """Return the column's own name, whatever letter case the user gave."""
    known = [str(each) for each, own in data.variables.items() if 0 < own.ndim <= 2 or each in data.coords]
    if name not in known and "interval_tier" in data and name in data["interval_tier"].values:
        raise InputError(f"{name} is a tier, and no column. Take tokens from it, and compare their label.")
    return choose(name, [each for each in known if not each.startswith(("interval_", "audio"))], "column")


def _speaker_column(data: xr.Dataset) -> str:
    folded = {str(name).casefold(): str(name) for name, each in data.variables.items() if each.dims}
    if not (found := [folded[name] for name in _SPEAKERS if name in folded]):
        raise InputError(
            'The data does not say who is speaking. Give it a coordinate named "speaker" or "subject", which '
            "may be the same throughout."
        )
    return found[0]


def _frames_are_repeats(data: xr.Dataset) -> bool:
    """Whether frames are those of each subject's own recordings, and not the common frames of an atlas."""
    if "atlas" in (data.attrs.get("kind"), data.attrs.get("source_kind")):
        return False
    own = "recording" in data.coords and "frame" in data["recording"].dims
    return own or data.attrs.get("kind") in ("contours", "ema", "cine", "measures")


def _check_columns(data: xr.Dataset, names: list[str], values: xr.DataArray, rows: tuple[str, ...]) -> None:
    for name in names:
        if not ((dims := data.variables[name].dims) and set(dims) <= set(rows)):
            raise InputError(
                f"{name} has the dimensions {dims}, so it does not describe parts of {values.name}, which "
                f"has {values.dims}. Choose a column of the subjects, tokens or frames."
            )
    if not values.size:
        raise InputError(f"There is no {values.name} to compare. Check the selection.")


def _column(data: xr.Dataset, name: str, rows: tuple[str, ...]) -> pd.Series:
    """A column's value in every row. Text is made a category before it is spread, which is far quicker."""
    if data.variables[name].dtype.kind in "iuf":
        return pd.Series(spread(data, name, rows).ravel())
    own = tuple(map(str, data.variables[name].dims))
    values = spread(data, name, own)
    codes, known = pd.factorize(values.ravel(), sort=True)
    codes = xr.Variable(own, codes.reshape(values.shape)).set_dims({dim: data.sizes[dim] for dim in rows})
    return pd.Series(pd.Categorical.from_codes(codes.values.ravel(), pd.Index(map(str, known), dtype=object)))


def _speakers(data: xr.Dataset, speaker: str, values: xr.DataArray, rows: tuple[str, ...]) -> dict[str, Any]:
    """Each row's speaker, and for traces the session, whose placement of probe or sensors it shares."""
    names = _column(data, speaker, rows)
    sessions = _column(data, "subject", rows) if "subject" in rows and speaker != "subject" else names
    if (unnamed := names.isna() | (names == "")).any():
        names = names.astype(object).mask(unnamed, sessions.astype(object))
    return {"speaker": names, "session": names if image_dims(values) else sessions}


def _wanted(data: xr.Dataset, where: Mapping[str, Any], rows: tuple[str, ...]) -> np.ndarray:
    """Whether each row is no padding, and has one of the wanted values in each column of ``where``."""
    kept = np.ones([data.sizes[dim] for dim in rows], bool).ravel()
    if rows == ("subject", "token") and "start" in data.coords:
        kept &= np.isfinite(spread(data, "start", rows).ravel())
    for name, wanted in where.items():
        codes, known = pd.factorize(_column(data, name, rows))
        names = [*map(as_label, known)]
        chosen = [choose(as_label(each), [*filter(None, names)], name) for each in np.atleast_1d(wanted)]
        kept &= np.isin(codes, [*map(names.index, chosen)])
    return kept


def _token_numbers(
    data: xr.Dataset, rows: tuple[str, ...], table: pd.DataFrame, within: pd.DataFrame, wanted: np.ndarray
) -> np.ndarray:
    """Number the rows' tokens, with -1 for rows that are left out.

    A token is a run of a recording's frames that the columns describe alike. Without recordings, it is the
    rows that share a column such as ``trial``, or else each row.
    """
    kept = wanted & (table["value"].notna() & (table["value"] != "")).to_numpy()
    folded = {str(name).casefold(): str(name) for name in data.variables}
    repeats = [folded[name] for name in _REPEATS if name in folded and not set(_REPEATS) & set(rows)]
    marks = [_column(data, name, rows) for name in repeats if set(data[name].dims) <= set(rows)]
    marks = [each for each in marks if (each[kept] != "").any()]
    found = recordings(data) if rows == FRAMES and {"time", "recording"} & set(data.coords) else []
    if not marks and all(len(each.frames) == 1 for each in found):
        return np.where(kept, np.cumsum(kept) - 1, -1)
    alike = combinations(kept, table["session"], table["value"], *(within[name] for name in within), *marks)
    if any(each.name or len(each.frames) > 1 for each in found):
        order = np.concatenate([each.frames + each.subject * data.sizes["frame"] for each in found])
        begins = np.diff(alike[order], prepend=-1) != 0
        begins[np.cumsum([len(each.frames) for each in found[:-1]], dtype=int)] = True
        alike = np.full(len(kept), -1)
        alike[order] = np.cumsum(begins)
    return _renumbered(alike, kept & (alike >= 0))


def _with_values(token: np.ndarray, values: xr.DataArray, rows: tuple[str, ...]) -> np.ndarray:
    """Leave out the rows in which nothing was measured. Images are too large to be read for this alone."""
    if image_dims(values) or values.dtype.kind != "f":
        return token
    measured = np.isfinite(values.data).any(axis=tuple(range(len(rows), values.ndim)))
    measured = compute([measured])[0] if values.chunks else measured
    return _renumbered(token, measured.ravel() & (token >= 0))


def _renumbered(numbers: np.ndarray, kept: np.ndarray) -> np.ndarray:
    result = np.full(len(numbers), -1)
    result[kept] = pd.factorize(numbers[kept])[0]
    return result
