"""Take back the tiers and sound that ``tonguearray export`` writes beside a table of contours or EMA."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from tonguearray.io.speech.recording import Speech
from tonguearray.io.speech.sound import open_sound
from tonguearray.io.tables import read_table, to_numbers
from tonguearray.io.tidy import unescape

_OWNER = ["subject", "recording"]


def companions(path: Path) -> dict[str, Path]:
    """Find the tables of intervals and of sound that belong to a file, if it has any."""
    prefix = "" if path.stem in ("contours", "ema") else f"{path.stem}-"
    files = {title: path.parent / f"{prefix}{title}{path.suffix}" for title in ("intervals", "sound")}
    return {
        title: file for title, file in files.items() if path.suffix in (".csv", ".parquet") and file.is_file()
    }


def exported_speech(path: Path) -> dict[tuple[str, str], Speech]:
    """Read a file's companions, by subject and recording."""
    found: dict[tuple[str, str], Speech] = {}
    files = companions(path)
    if file := files.get("intervals"):
        table = _table(file, ["tier", "label"], ["start", "end"])
        for (subject, recording, tier), rows in table.groupby([*_OWNER, "tier"], sort=False):
            found.setdefault((subject, recording), Speech()).tiers[tier] = rows[["start", "end", "label"]]
    if file := files.get("sound"):
        for subject, recording, name, start in _table(file, ["file"], ["start"]).to_numpy():
            if (wav := file.parent / name).is_file():
                found.setdefault((subject, recording), Speech()).sound = replace(open_sound(wav), start=start)
    return found


def _table(path: Path, text: list[str], numbers: list[str]) -> pd.DataFrame:
    table = read_table(path, required=[*_OWNER, *text, *numbers])
    return table[[*_OWNER, *text]].map(unescape).assign(**{n: to_numbers(table[n], path) for n in numbers})
