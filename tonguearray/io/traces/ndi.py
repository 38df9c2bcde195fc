"""Read text exports of the NDI Wave."""

import re

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.tables import Sheet, column_name, is_number, to_numbers
from tonguearray.io.traces.base import Traces
from tonguearray.io.traces.columns import split_unit


def is_header(names: list[str]) -> bool:
    """Return whether a header has each sensor's quaternion."""
    return "q0" in names and "qx" in names


def read(sheet: Sheet, header: int) -> Traces:
    """Read the positions. Column names repeat, so a sensor is its X, Y and Z, and the id before them.

    WaveFront gives each sample a state in words, and only those that are OK were measured. Its numbers for a
    status say nothing of that.
    """
    cells, path = sheet.cells(), sheet.path
    names = [column_name(cell) for cell in cells.iloc[header]]
    plain = [split_unit(name)[0].removeprefix("t") for name in names]
    starts = [place for place in range(2, len(plain)) if plain[place : place + 3] == ["x", "y", "z"]]
    if not starts or len(starts) != plain.count("x"):
        raise InputError(f"{path} does not have X, Y and Z side by side for each sensor. Export it again.")
    rows = cells.iloc[header + 1 :]
    positions = rows.iloc[:, [start + axis for start in starts for axis in range(3)]].copy()
    failed = 0
    for sensor, (after, start) in enumerate(zip([0, *starts], starts, strict=False)):
        for place in (place for place in range(after, start) if re.search("stat(e|us)", names[place])):
            codes, states = rows[place].factorize()
            bad = np.array([state.lower() != "ok" and not is_number(state) for state in states], bool)[codes]
            positions.iloc[bad, 3 * sensor : 3 * sensor + 3], failed = "", failed + bad.sum()
    values = to_numbers(positions, path)
    values[values < -1e28] = float("nan")  # how NDI's own programs mark a missing value
    numbers = [re.search(r"(?<!q)\d+", " ".join(names[start - 2 : start])) for start in starts]
    sensors = [f"Sensor{number[0] if number else place + 1}" for place, number in enumerate(numbers)]
    clock = next((place for place, name in enumerate(names) if "time" in name), 0)
    frames = {"time": to_numbers(rows.iloc[:, clock], path)}
    notes = ["samples whose state is not OK are missing"] if failed else []
    return Traces(
        "NDI Wave", values.reshape(len(rows), len(starts), 3), frames=frames, names=sensors, notes=notes
    )
