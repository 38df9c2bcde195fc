"""What 3D Slicer adds to a NRRD header: the times of a sequence, and the layers of a segmentation."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from tonguearray.io.images.movie import frame_times

_SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "min": 60.0}

Header = dict[str, str]
Segment = tuple[int, int | None, int]  # its layer, its value there (None for any but 0), and its label


def read_header(path: Path) -> Header:
    """Read a NRRD header's fields. ITK leaves out the name and unit of the frames' axis."""
    with path.open("rb") as file:
        lines = [line.decode("utf-8", "replace") for line in takewhile(bytes.strip, file)]
    return {m[1]: m[2].strip() for line in lines if (m := re.match(r"([^:#]+):[= ](.*)", line))}


def index_values(header: Header, length: int) -> np.ndarray | None:
    """Return the numbers that a sequence or multi-volume gives its frames, if they rise."""
    keys = ("axis 0 index values", "axis 3 index values", "MultiVolume.FrameLabels")
    text = next((header[key] for key in keys if key in header), "")
    try:
        values = np.array(text.replace(",", " ").split(), float)
    except ValueError:  # frames may have names instead
        return None
    return values if values.size == length and (np.diff(values) > 0).all() else None


def sequence_times(header: Header, values: np.ndarray) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Return the frames' times in seconds if the index values are times, and what was assumed."""
    axis = 3 if "axis 3 index values" in header else 0
    name, unit = (
        [*re.findall(r'"([^"]*)"', header.get(key, "")), *[""] * 4][axis] for key in ("labels", "units")
    )
    name = header.get("MultiVolume.FrameIdentifyingDICOMTagName", name).lower()
    unit = header.get("MultiVolume.FrameIdentifyingDICOMTagUnits", unit).lower()
    timed = "time" in name and not re.search("echo|repetition|inversion", name)
    if values.size < 2 or not (timed or (not name and unit in _SECONDS)) or unit not in (*_SECONDS, ""):
        return None, ()
    seconds = values * _SECONDS.get(unit, 1)
    if re.search("acquisition|content|series", name):  # the time of day
        seconds = seconds - seconds[0]
    step = float(np.median(np.diff(seconds)))
    even, assumed = frame_times(2, step)
    return None if even is None else (seconds * even[1] / step).round(9), assumed


def segments(header: Header) -> list[Segment]:
    """List a segmentation's segments. Their labels are their values or, if two share one, their numbers."""
    numbers = sorted({int(m[1]) for key in header if (m := re.match(r"Segment(\d+)_", key))})
    layers = [int(header.get(f"Segment{n}_Layer", n)) for n in numbers]  # old files have a layer for each
    values = [int(header.get(f"Segment{n}_LabelValue", 0)) or None for n in numbers]
    distinct = len(set(values)) == len(values)
    return [
        (layer, value, value if distinct and value else n + 1)
        for n, layer, value in zip(numbers, layers, values, strict=True)
    ]
