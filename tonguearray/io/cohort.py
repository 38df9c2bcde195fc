"""Cohort tables, whose rows each name a subject, its files and the options for reading them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, expand
from tonguearray.io.options import Options
from tonguearray.io.tables import is_missing, to_numbers

_NUMBERS = {"mask_frame", "frame_rate", "mm_per_pixel", "slice_thickness", "time_offset"}
_PATHS = {"palate", "events", "textgrid", "audio"}


def cohort_rows(
    table: pd.DataFrame, path: Path, files: list[str], settings: Collection[str], options: Options
) -> Iterator[tuple[dict[str, list[Path]], Options]]:
    """Yield each row's paths from the columns ``files``, and the options with the row's own among them.

    Every row must fill in the subject and the first of ``files``. Its ``settings`` win over the options.
    """
    if table.empty:
        raise InputError(f"{path} lists no subjects. Add a row for each, under the header.")
    numbers = {name: to_numbers(table[name], path) for name in _NUMBERS.intersection(table, settings)}
    for place, (line, row) in enumerate(table.to_dict("index").items()):
        if empty := [name for name in ("subject", files[0]) if not row[name]]:
            raise InputError(f"{path}, line {line}: the {empty[0]} is empty. Fill it in, or delete the row.")
        given = [files[0], *(name for name in (*files[1:], *settings) if not is_missing(row.get(name, "")))]
        own: dict[str, Any] = {name: row[name] for name in given if name not in numbers}
        own |= {name: float(column[place]) for name, column in numbers.items() if pd.notna(column[place])}
        try:
            for name in own.keys() & {*files, *_PATHS}:
                found = expand(path.parent / Path(own[name].replace("\\", "/")).expanduser())
                own[name] = found if name in files else found[0]
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error} Paths start at the table's folder.") from None
        paths = {name: own.pop(name) for name in files if name in own}
        own |= {} if options.audio else {"audio": False}
        yield paths, replace(options, subject=composed(row["subject"]), **own)
