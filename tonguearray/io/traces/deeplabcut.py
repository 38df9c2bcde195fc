"""Read DeepLabCut's tables of labelled or predicted body parts."""

import re
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.file_names import composed, grouped
from tonguearray.io.options import Options
from tonguearray.io.tables import Sheet, column_name, to_numbers
from tonguearray.io.traces.base import Traces, choose_curve
from tonguearray.io.traces.columns import confidences, pairs
from tonguearray.io.traces.named_points import is_off_tongue


def is_header(names: list[str]) -> bool:
    """Return whether this is the last of the header rows."""
    return "coords" in names and "x" in names


def read(sheet: Sheet, header: int, options: Options) -> Traces:
    """Read every body part of the individual that has the tongue."""
    cells, path = sheet.cells(), sheet.path
    head = cells.iloc[: header + 1].map(column_name)
    levels = {row.iloc[list(head.iloc[-1]).index("coords")]: row.to_numpy() for _, row in head.iterrows()}
    if "bodyparts" not in levels:
        raise InputError(f"{path} has no header row 'bodyparts'. Export it again from DeepLabCut.")
    parts, coords, rows = levels["bodyparts"], levels["coords"], cells.iloc[header + 1 :]
    wanted = np.isin(coords, ["x", "y", "likelihood"])
    if "individuals" in levels:
        individuals = levels["individuals"]
        having = list(pd.unique(individuals[wanted & ~np.array([*map(is_off_tongue, parts)])]))
        others = [name for name in having if name != "single"]  # its name for the parts that belong to nobody
        if having:
            wanted &= np.isin(
                individuals, [choose_curve(others or having, options, path, "individual"), "single"]
            )
    names = list(pd.unique(parts[wanted]))
    columns = grouped(np.flatnonzero(wanted), lambda i: (parts[i], coords[i]))
    if any(len(columns.get((name, axis), ())) != 1 for name in names for axis in "xy"):
        raise InputError(f"{path} does not have one x and one y for each body part. Export it again.")
    positions = rows.iloc[:, [columns[name, axis][0] for name in names for axis in "xy"]]
    traces = Traces("DeepLabCut", pairs(positions, path), "px", up="-y")
    traces.values[(traces.values == -1).all(axis=2)] = np.nan  # its mark for no detection
    if all((name, "likelihood") in columns for name in names):
        likelihood = to_numbers(rows.iloc[:, [columns[name, "likelihood"][0] for name in names]], path)
        traces.values[likelihood < 0] = likelihood[likelihood < 0] = np.nan
        traces.points["confidence"] = confidences(likelihood, rows.index, None, options, path)
    typed = {column_name(cell): composed(cell) for cell in cells.iloc[: header + 1].to_numpy().flat}
    traces.names = [typed[name] for name in names]
    traces.frames = _frames(
        ["/".join(row).strip("/") for row in rows.loc[:, np.isin(coords, ["coords", ""])].to_numpy()]
    )
    return traces


def _frames(index: list[str]) -> dict[str, np.ndarray]:
    """A row is named by a video's frame number, or by the path of an image in its video's folder."""
    if all(map(str.isdecimal, index)):
        return {"file_frame": np.array(index, float)}
    images = [PureWindowsPath(name) for name in index]
    frames = {"recording": np.array([composed(image.parent.name) for image in images], object)}
    numbers = [re.search(r"\d+$", image.stem) for image in images]
    return frames | {"file_frame": np.array([float(number[0]) if number else np.nan for number in numbers])}
