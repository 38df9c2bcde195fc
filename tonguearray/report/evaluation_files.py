"""What an evaluation of contour models leaves beside its store: the paper's figures, and a table."""

from pathlib import Path

import pandas as pd
import xarray as xr

from tonguearray.outputs import check_free, writing
from tonguearray.report.pages.evaluation import FIGURES, against_contours


def figure_paths(folder: Path) -> list[Path]:
    """Return the files that `write_figures` makes."""
    return [folder / f"{name}.png" for name in FIGURES]


def write_figures(evaluation: xr.Dataset, folder: Path, *, overwrite: bool = False) -> None:
    """Save the contour paper's Figures 3 to 5, drawn from a ``contour-evaluation``, as PNG files."""
    check_free(*figure_paths(folder), overwrite=overwrite)
    for path, draw in zip(figure_paths(folder), FIGURES.values(), strict=True):
        with writing(path, overwrite=overwrite) as scratch:
            draw(evaluation).savefig(scratch, dpi=150)


def error_table(evaluation: xr.Dataset) -> tuple[float, pd.DataFrame]:
    """Return the largest share of points hidden at random, and with it each approach's mean error in mm."""
    share = float(evaluation["missing"].where(evaluation["gaps"] == "random").max())
    error = against_contours(evaluation, "random", share).mean(["subject", "repeat"])
    return share, pd.DataFrame(error.dropna("approach", how="all").T.to_pandas())
