"""DeepLabCut's tables of labelled or predicted body parts."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from tonguearray.errors import InputError
from tonguearray.io.tables import column_name, to_numbers
from tonguearray.io.traces.base import Options, Traces, choose
from tonguearray.io.traces.columns import pairs

_TONGUE = re.compile("tongue|vallecula")
_OFF_CONTOUR = re.compile("hyoid|mandible|tendon")


def is_header(names: list[str]) -> bool:
    """Whether this is the last of the header rows."""
    return "coords" in names and "x" in names


def read(cells: pd.DataFrame, header: int, path: Path, options: Options) -> Traces:
    """Read the body parts that lie on the tongue's contour."""
    head = cells.iloc[: header + 1].map(column_name)
    levels = {row.iloc[list(head.iloc[-1]).index("coords")]: row.to_numpy() for _, row in head.iterrows()}
    if "bodyparts" not in levels:
        raise InputError(f"{path} has no header row 'bodyparts'. Export it again from DeepLabCut.")
    parts, coords, rows = levels["bodyparts"], levels["coords"], cells.iloc[header + 1 :]
    numeric = np.isin(coords, ["x", "y", "likelihood"])
    wanted = numeric & np.array([not _OFF_CONTOUR.search(part) for part in parts])
    if (tongue := wanted & np.array([bool(_TONGUE.search(part)) for part in parts])).sum() > 3:
        wanted = tongue
    if "individuals" in levels:
        individuals = levels["individuals"]
        wanted &= individuals == choose(list(pd.unique(individuals[wanted])), options, path, "individual")
    names = list(pd.unique(parts[wanted]))

    def columns(*kinds: str) -> list[np.intp]:
        return [
            i
            for name in names
            for k in kinds
            for i in np.flatnonzero(wanted & (parts == name) & (coords == k))
        ]

    traces = Traces("DeepLabCut", pairs(rows.iloc[:, columns("x", "y")], path), "px", up="-y")
    if len(columns("likelihood")) == len(names):
        traces.points["confidence"] = to_numbers(rows.iloc[:, columns("likelihood")], path)
    if names and ("tip" in names[0]) != ("tip" in names[-1]):
        traces.tip = 0 if "tip" in names[0] else -1
    if left_out := [part for part in pd.unique(parts[numeric]) if part not in names]:
        traces.notes.append(f"not on the contour: {', '.join(left_out)}")
    traces.frames = _frames(
        ["/".join(row).strip("/") for row in rows.loc[:, np.isin(coords, ["coords", ""])].to_numpy()]
    )
    return traces


def _frames(index: list[str]) -> dict[str, np.ndarray]:
    """A row is named by a video's frame number, or by the path of an image in its video's folder."""
    if all(map(str.isdecimal, index)):
        return {"file_frame": np.array(index, float)}
    images = [PureWindowsPath(name) for name in index]
    frames = {"recording": np.array([image.parent.name for image in images], object)}
    numbers = [re.search(r"\d+$", image.stem) for image in images]
    return frames | {"file_frame": np.array([float(number[0]) if number else np.nan for number in numbers])}
