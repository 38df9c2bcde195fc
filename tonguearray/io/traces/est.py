"""Read Edinburgh Speech Tools tracks, as in MOCHA-TIMIT and mngu0."""

import re
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.table_files import check_file, read_text
from tonguearray.io.traces.base import Traces

MOCHA_CHANNELS = [
    f"{sensor}_{axis}"
    for five in ("ui li ul ll tt", "tb td v **** bn")
    for axis in "xy"
    for sensor in five.split()
]


def is_track(path: Path) -> bool:
    """Return whether a file starts with the header of a track."""
    check_file(path)
    with path.open("rb") as file:
        return b"EST_File" in file.read(32).replace(b"\0", b"")


def read(path: Path) -> Traces:
    """Read a binary or ASCII track with its header."""
    content = path.read_bytes()
    if not re.search(rb"DataType\s+binary", content[:1000]):
        content = read_text(path).encode()
    header, *body = re.split(rb"EST_Header_End\r?\n", content, maxsplit=1)
    fields = dict(re.findall(r"^(\w+)[ \t]+(\S+)", header.decode("latin-1"), re.MULTILINE))
    try:
        channels = [fields[f"Channel_{number}"] for number in range(int(fields["NumChannels"]))]
        if fields.get("DataType") == "binary":
            numbers = np.frombuffer(body[0], ">f4" if fields.get("ByteOrder") == "10" else "<f4")
        else:
            numbers = np.array(body[0].split(), float)
        flagged = fields.get("BreaksPresent", "true") == "true"
        with np.errstate(invalid="ignore"):  # an unplugged channel may hold any bits
            rows = numbers.astype(float).reshape(int(fields["NumFrames"]), 1 + flagged + len(channels))
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path}: its data do not match its header, or its channels have no names. Copy it again."
        ) from error
    return from_rows(rows if flagged else np.insert(rows, 1, 1, axis=1), channels, path)


def from_rows(rows: np.ndarray, channels: list[str], path: Path) -> Traces:
    """Make traces of rows that hold a time, a flag for "present", and these channels."""
    places: dict[str, dict[str, int]] = {}
    for place, name in enumerate(channels, start=2):
        if match := re.fullmatch(r"(\w+)_(p?[xyz])", name):
            places.setdefault(match[1], {})[match[2]] = place
    mngu0 = any("py" in axes for axes in places.values())
    wanted = ["px", "py", "pz"] if mngu0 else ["x", "y"]
    places = {sensor: axes for sensor, axes in places.items() if axes.keys() >= set(wanted)}
    if not places:
        raise InputError(
            f"{path} has no channels like tt_x, tt_y or T1_px, T1_py, T1_pz. Import the raw EMA track."
        )
    values = rows[:, [[axes[axis] for axis in wanted] for axes in places.values()]]
    values[rows[:, 1] == 0] = np.nan
    frames = {"time": rows[:, 0].copy()}
    if mngu0:
        return Traces("mngu0", values, "cm", "-y", "+z", frames, names=list(places))
    return Traces("MOCHA", values, "0.01 mm", "-x", "+y", frames, names=[name.upper() for name in places])
