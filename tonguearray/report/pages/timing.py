"""How an atlas's or a comparison's speakers were aligned in time (Woo et al., Figure 2)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tonguearray.cine.movies import evenly
from tonguearray.report.pages.section import Section
from tonguearray.report.style import (
    GREY,
    MOST_LINES,
    MOST_POINTS,
    RED,
    banded,
    checked,
    left_out,
    legend,
    named_lines,
    panels,
    plain,
    whole_ticks,
)

MOST_EVENTS = 9


def timing_section(atlas: xr.Dataset) -> Iterator[Section]:
    """Yield the subjects' time warps, if the dataset has them."""
    if "source_frame" in atlas and atlas.sizes["frame"] > 1:
        note = "A line for each subject. Where a time warp is above the diagonal, that subject is late."
        if "timing_signal" in atlas:
            note += " The timing signal sums up the images' changes, so its peaks should line up afterwards."
        yield Section("Timing", note, partial(timing, atlas))


def timing(atlas: xr.Dataset, *, feature: int = 0) -> Figure:
    """Draw each subject's time warp, and a timing signal and the events before and after alignment.

    Parameters
    ----------
    atlas
        An atlas as it was built, or a comparison. Up to 63 subjects are drawn.
    feature
        Which of the signals that were aligned together, from 0.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.timing(atlas).savefig("timing.pdf")
    """
    atlas = checked(atlas, "atlas", "comparison", needs="source_frame")
    frames, source = atlas["frame"].values, atlas["source_frame"].values
    # Where each atlas frame lies in the subject's recording, which starts and ends with the atlas.
    span = np.ptp(source, axis=1, keepdims=True).clip(1e-9)
    shares, even = (source - source[:, :1]) / span, np.linspace(0, 1, len(frames))
    signal, events = _has_signals(atlas, span), "event_frame" in atlas and "event_source_frame" in atlas
    figure, found = panels(1 + 4 * signal + events, height=3.0)
    warps, last = found[2 if signal else 0], found[-1]
    _lines(warps, frames, frames[0] + shares * np.ptp(frames))
    warps.plot(frames[[0, -1]], frames[[0, -1]], ":", color="black", linewidth=1)
    warps.set(title="Time warps", ylabel="frame before alignment")
    warps.locator_params(axis="y", integer=True, steps=[1, 2, 5, 10])
    if signal:
        signals = atlas["timing_signal"].isel(feature=feature).values
        before, after = _sampled(signals, np.broadcast_to(even, shares.shape)), _sampled(signals, shares)
        for column, (title, values) in enumerate((("Before", before), ("After", after))):
            _lines(found[column], frames, values)
            _band(found[3 + column], frames, values)
            found[column].set(title=f"{title} alignment", ylabel=f"timing signal {feature + 1}")
        for axes in (found[1], *found[3:5]):
            axes.sharey(found[0])
    if events:
        own = (atlas["event_source_frame"].values - source[:, :1]) / span
        _events(last, atlas, frames[0] + own * np.ptp(frames))
    for axes in found:
        axes.set_xlabel("frame")
        whole_ticks(axes)
    names = atlas["subject"].values[evenly(len(source), MOST_LINES)].tolist()
    legend(figure, zip(names, warps.lines, strict=False))
    left_out(figure, MOST_EVENTS, atlas.sizes["event"] if events else 0, "events")
    return left_out(figure, len(names), len(source), "subjects")


def _has_signals(atlas: xr.Dataset, span: np.ndarray) -> bool:
    """Return whether the signals can be drawn. They cover whole recordings, so not for a cut atlas."""
    if "timing_signal" not in atlas:
        return False
    seen = np.isfinite(atlas["timing_signal"].values).any(axis=-1)
    strides = span[:, 0] / (seen * np.arange(seen.shape[1])).max(axis=1).clip(1)
    return bool(np.median(np.abs(strides - strides.round().clip(1))) < 1e-6)


def _sampled(signals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    result = np.full(shares.shape, np.nan)
    for row, signal, at in zip(result, signals, shares, strict=True):
        if (seen := np.flatnonzero(np.isfinite(signal))).size:
            row[:] = np.interp(at * seen[-1], seen, signal[seen])
    return result


def _lines(axes: Axes, frames: np.ndarray, values: np.ndarray) -> None:
    points = evenly(len(frames), MOST_POINTS)
    named_lines(axes, frames[points], values[evenly(len(values), MOST_LINES)][:, points], linewidth=1.1)


def _band(axes: Axes, frames: np.ndarray, values: np.ndarray) -> None:
    table = pd.DataFrame(values, columns=frames).iloc[:, evenly(len(frames), MOST_POINTS)]
    mean, sd = table.mean(), table.std()
    banded(axes, table.columns, mean, [mean - sd, mean + sd])
    axes.set_title("Mean ± SD" + (f" ({sd.mean():#.2g} on average)" if sd.notna().any() else ""))


def _events(axes: Axes, atlas: xr.Dataset, before: np.ndarray) -> None:
    events, subjects = evenly(atlas.sizes["event"], MOST_EVENTS), evenly(len(before), MOST_LINES)
    for values, shift, colour in ((before, -0.15, GREY), (atlas["event_frame"].values, 0.15, RED)):
        places = values[subjects][:, events]
        rows = np.broadcast_to(np.arange(len(events)) + shift, places.shape)
        axes.plot(places.ravel(), rows.ravel(), "o", color=colour, markersize=4, alpha=0.7, markeredgewidth=0)
    axes.set_yticks(range(len(events)), [plain(name, 12) for name in atlas["event"].values[events]])
    axes.set(title="Events: grey before, red after", ylim=(len(events) - 0.5, -0.5))
