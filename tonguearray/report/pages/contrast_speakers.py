"""Each speaker's own part in a contrast, at the place of the study's largest difference."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy import special

from tonguearray.errors import InputError
from tonguearray.report.pages.contrast_curves import at_peak, difference_label, value_label
from tonguearray.report.pages.section import Section
from tonguearray.report.style import BLUE, GREY, legend, panels, plain
from tonguearray.schema import validate
from tonguearray.stats.places import axis_names
from tonguearray.stats.rotation import ALPHA

_COLUMNS = {
    "speaker_peak_difference": "difference",
    "speaker_peak_se": "SE",
    "speaker_peak_t": "t",
    "speaker_peak_df": "df",
    "speaker_peak_p": "p at the peak",
    "speaker_p": "p of any difference",
}


def speaker_section(result: xr.Dataset) -> Iterator[Section]:
    """Yield each speaker's difference, or their mean if they have only one level."""
    if result.sizes.get("speaker", 1) > 1 and len((table := speaker_table(result)).columns) > 1:
        note = "At the study's peak, where differences run large because it was chosen from these speakers."
        note = note if result["difference"].size > 1 else ""
        if "simple_difference" in result:
            note += " A speaker with just one level of the interaction has their difference at that level."
        figure = partial(speaker_effects, result) if "difference" in table else None
        yield Section("Each speaker", note, figure, table.copy)


def speaker_table(result: xr.Dataset) -> pd.DataFrame:
    """Return each speaker's difference at the peak, their own tests if they have any, and their means."""
    one, table = at_peak(result, result["difference"].dims), {"speaker": result["speaker"].values}
    if one.attrs["design"] == "paired" and "speaker_difference" in one and "simple_difference" not in one:
        table["difference"] = one["speaker_difference"].values
    for name, title in _COLUMNS.items():
        if name in one:  # a speaker with too few tokens for a test keeps their plain difference
            table[title] = np.where(one[name].notnull(), one[name], table.get(title, np.nan))
    if "speaker_agrees" in one:
        table["goes"] = (
            one["speaker_agrees"].to_pandas().map({1: "with", -1: "against"}).fillna("").to_numpy()
        )
    if "speaker_mean" in one:
        table |= {
            f"mean, {level}": one["speaker_mean"].sel(level=level).values for level in one["level"].values
        }
    return pd.DataFrame(table).dropna(axis=1, how="all")


def speaker_effects(result: xr.Dataset) -> Figure:
    """Draw each speaker's own difference at the study's peak, with its 95% interval, under the study's.

    Parameters
    ----------
    result
        A result of `contrast`, in which each speaker is compared with themselves.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> result = ta.stats.contrast(ta.phantom.voicing_study(), by="voicing")
    >>> ta.report.speaker_effects(result).savefig("speakers.pdf")
    """
    result = validate(result, "contrast")
    if "difference" not in (table := speaker_table(result)):
        raise InputError("No speaker has a difference of their own here. Use ta.report.condition_means.")
    one = at_peak(result, result["difference"].dims)
    table = table.reindex(columns=["speaker", *_COLUMNS.values()])
    rows, reach = np.arange(len(table)), special.stdtrit(table["df"], 1 - ALPHA / 2) * table["SE"]
    figure, (axes,) = panels([", ".join(one.attrs["at"])], height=2 + 0.22 * len(table))
    axes.axvline(0, color="black", linewidth=0.6)
    axes.hlines(rows, table["difference"] - reach, table["difference"] + reach, color=GREY)
    axes.plot(table["difference"], rows, "o", color=GREY, label="each speaker")
    names, label = dict(enumerate(map(plain, table["speaker"]))), value_label(one, "the speaker's own effect")
    if "simple_difference" not in one:  # an interaction between speakers is not the mean of their effects
        study = [float(one[name]) for name in ("low", "difference", "high")]
        axes.plot(study, [-1] * 3, "D-", color=BLUE, markevery=[1], label="all, with the 95% band")
        names[-1], label = "all", difference_label(one)
    axes.set_yticks(list(names), list(names.values()))
    direction = axis_names(result, result.attrs["peak"])[1:]
    axes.set(xlabel=", ".join([label, *direction]), ylim=(len(table) - 0.4, min(names) - 0.6))
    return legend(figure)
