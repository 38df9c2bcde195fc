"""Cohort tables: a row for each subject, with its files, options and covariates."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed
from tonguearray.io.images.sources import SubjectFiles, expand, image_files
from tonguearray.io.tables import is_missing, read_table, to_numbers, typed
from tonguearray.schema.cine import KINDS

_NUMERIC_OPTIONS = ("mask_frame", "frame_rate", "mm_per_pixel", "slice_thickness", "time_offset")
_TEXT_OPTIONS = ("series", "facing")
_FILES = ("image", "mask", "events", "textgrid", "audio")
_TAKEN = {name for key, variable in KINDS["cine"].variables.items() for name in (key, *variable.dims)}


def read_cohort(path: Path) -> tuple[list[SubjectFiles], dict[str, np.ndarray]]:
    """Read a cohort table's subjects, and as covariates all columns that mean nothing else."""
    table = read_table(path, required=("subject", "image"))
    names = pd.Index([re.sub(r"\W+", "_", name).strip("_") for name in table.columns])
    for given, name, repeated in zip(table.columns, names, names.duplicated(), strict=True):
        if repeated or not name or name in _TAKEN - {"subject", *_FILES, *_NUMERIC_OPTIONS}:
            raise InputError(f"{path}: a store cannot hold a covariate named {given!r}. Rename the column.")
    table = table.set_axis(names, axis=1)
    if table.empty:
        raise InputError(f"{path} lists no subjects. Add a row for each, under the header.")
    table["subject"] = table["subject"].map(composed)
    _check_subjects(table, path)
    for name in names.intersection(_NUMERIC_OPTIONS):
        table[name] = to_numbers(table[name], path)
    sources = [_source(row, path, line) for line, row in table.to_dict("index").items()]
    if "speaker" in table:
        table["speaker"] = table["speaker"].where(table["speaker"] != "", table["subject"])
    others = names.drop(["subject", *_FILES, *_NUMERIC_OPTIONS, *_TEXT_OPTIONS], errors="ignore")
    return sources, {
        name: table[name].to_numpy(object) if name == "speaker" else typed(table[name], path)
        for name in others
    }


def _check_subjects(table: pd.DataFrame, path: Path) -> None:
    for column in ("subject", "image"):
        if (empty := table.index[table[column] == ""]).size:
            raise InputError(
                f"{path}, line {empty[0]}: the {column} is empty. Fill it in, or delete the row."
            )
    if (repeated := table["subject"][table["subject"].duplicated()]).size:
        lines = table.index[table["subject"] == repeated.iloc[0]]
        raise InputError(
            f"{path}, lines {lines[0]} and {lines[1]}: duplicate subject {repeated.iloc[0]!r}. Give each row "
            "its own name; repetitions by one person share a value in a column named speaker."
        )


def _source(row: dict[str, Any], table: Path, line: int) -> SubjectFiles:
    given = {name: row[name] for name in _FILES if not is_missing(row.get(name, ""))}
    paths = {name: table.parent / Path(cell.replace("\\", "/")).expanduser() for name, cell in given.items()}
    options = {name: row[name] for name in _TEXT_OPTIONS if row.get(name)}
    options |= {name: row[name] for name in _NUMERIC_OPTIONS if not np.isnan(row.get(name, np.nan))}
    try:
        options |= {name: expand(paths[name])[0] for name in _FILES[2:] if name in paths}
        mask = image_files(paths["mask"], masks=True) if "mask" in paths else []
        return SubjectFiles(
            image_files(paths.get("image", table.parent / row["image"])), row["subject"], mask, options
        )
    except InputError as error:
        raise InputError(f"{table}, line {line}: {error} Paths start from the table's folder.") from None
