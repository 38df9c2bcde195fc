"""Figures of an atlas's images, timing, variance and quality (Woo et al., Figures 2 and 4 to 6)."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tonguearray.atlas.core.registered import NOT_ALIGNED
from tonguearray.atlas.modes.synthesis import event_frames
from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import centre_of, planes_of, read_planes, window
from tonguearray.grid import grid_of
from tonguearray.report.cine_figures import covariates
from tonguearray.report.slice_figures import plane_grid, show
from tonguearray.report.style import (
    BLUE,
    COLOURS,
    GREY,
    MOST_LINES,
    RED,
    WIDTH,
    checked,
    legend,
    line_style,
    panels,
    plain,
    whole_ticks,
)
from tonguearray.schema import require
from tonguearray.schema.atlas import RELIABLE

MOST_POINTS, MOST_ROWS, MOST_EVENTS = 400, 30, 9


def moments(atlas: xr.Dataset, most: int = 4) -> dict[int, str]:
    """Return captions by position for a few frames: those of the events, or else evenly spaced ones."""
    numbers, named = atlas["frame"].values, {}
    if (events := event_frames(atlas)) is not None:
        falls = events.to_series()
        falls = falls[np.abs(falls.to_numpy()[:, None] - numbers).min(axis=1) < 1]  # a selection lacks some
        for event, frame in falls.iloc[evenly(len(falls), most)].items():
            position = int(np.abs(numbers - frame).argmin())
            named[position] = f"{event} (frame {numbers[position]})"
    steps = np.unique((len(numbers) * (np.arange(most) + 0.5) / most).astype(int)).tolist()
    return dict(sorted(named.items())) or {position: f"frame {numbers[position]}" for position in steps}


def key_frames(atlas: xr.Dataset) -> Figure:
    """Draw the atlas at up to five events or moments, in each plane, with its outlines.

    Parameters
    ----------
    atlas
        As built, labelled or published.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.key_frames(atlas).savefig("key-frames.pdf")
    """
    atlas = checked(atlas, "atlas", "comparison")
    captions, planes = moments(atlas, 5), planes_of(grid_of(atlas), centre_of(atlas))
    cuts = read_planes(atlas.isel(frame=list(captions)), planes)
    limits = window(cut["image"] for cut in cuts)
    figure, found = plane_grid(planes, len(captions))
    for row, plane, cut in zip(found, planes, cuts, strict=True):
        for number, axes in enumerate(row):
            show(axes, plane, {name: values[number] for name, values in cut.items()}, limits)
    for axes, caption in zip(found[0], captions.values(), strict=True):
        axes.set_title(plain(caption), size=11)
    return figure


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
    atlas = checked(atlas, "atlas", "comparison")
    require(atlas, "source_frame")
    frames, source = atlas["frame"].values, atlas["source_frame"].values
    # Where each atlas frame lies in the subject's recording, which starts and ends with the atlas.
    span = np.ptp(source, axis=1, keepdims=True).clip(1e-9)
    shares, even = (source - source[:, :1]) / span, np.linspace(0, 1, len(frames))
    signal, events = _has_signals(atlas, span), "event_frame" in atlas and "event_source_frame" in atlas
    figure, found = panels(1 + 4 * signal + events, columns=3, height=3.0)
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
    legend(figure, warps.lines[: len(names)], names)
    return figure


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
    for number, line in enumerate(values[evenly(len(values), MOST_LINES)]):
        axes.plot(frames[points], line[points], linewidth=1.1, **line_style(number))


def _band(axes: Axes, frames: np.ndarray, values: np.ndarray) -> None:
    table = pd.DataFrame(values, columns=frames).iloc[:, evenly(len(frames), MOST_POINTS)]
    mean, sd = table.mean(), table.std()
    axes.fill_between(table.columns, mean - sd, mean + sd, color=BLUE, alpha=0.25, linewidth=0)
    axes.plot(table.columns, mean, color=BLUE)
    axes.set_title("Mean ± SD" + (f" ({sd.mean():#.2g} on average)" if sd.notna().any() else ""))


def _events(axes: Axes, atlas: xr.Dataset, before: np.ndarray) -> None:
    events, subjects = evenly(atlas.sizes["event"], MOST_EVENTS), evenly(len(before), MOST_LINES)
    for values, shift, colour in ((before, -0.15, GREY), (atlas["event_frame"].values, 0.15, RED)):
        places = values[subjects][:, events]
        rows = np.broadcast_to(np.arange(len(events)) + shift, places.shape)
        axes.plot(places.ravel(), rows.ravel(), "o", color=colour, markersize=4, alpha=0.7, markeredgewidth=0)
    axes.set_yticks(range(len(events)), [plain(name, 12) for name in atlas["event"].values[events]])
    axes.set(title="Events: grey before, red after", ylim=(len(events) - 0.5, -0.5))


def explained_variance(atlas: xr.Dataset) -> Figure:
    """Draw each mode's share of the variance between subjects, on average and in each frame.

    Parameters
    ----------
    atlas
        An atlas with modes. A mode that does not stand above noise in most frames has a hollow bar.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.explained_variance(atlas).savefig("explained-variance.pdf")
    """
    atlas = checked(atlas, "atlas")
    require(atlas, "explained_variance")
    shares = atlas["explained_variance"].isel(frame=evenly(atlas.sizes["frame"], MOST_POINTS)).to_pandas()
    shares = shares.iloc[:, :50].rename(columns=lambda mode: mode + 1)
    figure, (bars, course) = panels(2, height=3.3)
    colours, noisy = np.r_[COLOURS[:5], [GREY] * 45][: shares.shape[1]], np.zeros(shares.shape[1], bool)
    if "mode_reliability" in atlas:
        noisy = (atlas["mode_reliability"].to_pandas().iloc[:, :50].median() < RELIABLE).to_numpy()
    bars.bar(shares.columns, shares.mean(), color=np.where(noisy, "none", colours), edgecolor=colours)
    (total,) = bars.plot(shares.columns, shares.mean().cumsum(), "o-", color="black", markersize=3)
    bars.set(
        xlabel="principal component", ylabel="share of variance", title="Mean over frames", ylim=(0, 1.02)
    )
    course.set_prop_cycle(color=COLOURS)
    lines = course.plot(shares.index, shares.iloc[:, :5], marker="." if len(shares) < 40 else "")
    course.set(xlabel="frame", title="In each frame", ylim=(0, None))
    for axes in (bars, course):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        whole_ticks(axes)
    keys: dict = {f"PC{mode}": line for mode, line in zip(shares.columns, lines, strict=False)} | {
        "running total": total
    }
    if noisy.any():
        keys["not above noise"] = Patch(facecolor="none", edgecolor=GREY)
    legend(figure, list(keys.values()), list(keys))
    return figure


def quality(atlas: xr.Dataset) -> Figure:
    """Draw how well each subject agrees with the atlas in each frame. A cross marks a frame left out.

    Parameters
    ----------
    atlas
        An atlas as it was built, or a comparison. The 30 worst subjects are drawn.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> atlas = ta.open_store("atlas.zarr")
    >>> ta.report.quality(atlas).savefig("quality.pdf")
    """
    atlas = checked(atlas, "atlas", "comparison")
    require(atlas, "similarity")
    worst = worst_first(atlas)[:MOST_ROWS]
    some = atlas.isel(subject=worst, frame=evenly(atlas.sizes["frame"], MOST_POINTS))
    values, frames = some["similarity"].to_pandas(), some["frame"].values
    figure = Figure(figsize=(WIDTH, 1.1 + 0.22 * max(len(values), 3)), layout="constrained")
    axes, ticks = figure.subplots(), range(0, len(frames), -(-len(frames) // 13))
    # The colours reach well down, so that small differences look small.
    limits = min(values.min().min(), 0.6 * values.max().max()), values.max().max()
    image = axes.imshow(
        values, clim=np.nan_to_num(limits), aspect="auto", interpolation="none", origin="upper"
    )
    if "included" in some:
        axes.plot(*np.nonzero(~some["included"].values)[::-1], "x", color=RED, markersize=4)
    axes.set_yticks(range(len(values)), [plain(name) for name in values.index])
    axes.set_xticks(ticks, map(str, frames[ticks]))
    axes.set_xlabel("frame")
    figure.colorbar(image, label="similarity", aspect=4 + len(values), pad=0.02)
    return figure


def quality_table(atlas: xr.Dataset) -> pd.DataFrame:
    """Return each subject's figures of quality, worst first."""
    measures = {
        "mean similarity": ("similarity", "mean"),
        "lowest similarity": ("similarity", "min"),
        "similarity to the reference": ("reference_similarity", "min"),
        "speech like the others' (r)": ("agreement", "min"),
        "frames counted": ("included", "sum"),
        "head movement (mm)": ("head_movement", "max"),
        "least Jacobian": ("least_jacobian", "min"),
        "inverse error (mm)": ("inverse_error", "max"),
    }
    table = pd.DataFrame({"subject": atlas["subject"].values})
    for title, (name, reduction) in measures.items():
        if name in atlas:
            table[title] = pd.DataFrame(atlas[name].values).agg(reduction, axis=1)
    if any(reasons := exclusions(atlas)):
        table.insert(1, "left out, as it", reasons)
    return table.assign(**covariates(atlas)).iloc[worst_first(atlas)]


def worst_first(atlas: xr.Dataset) -> np.ndarray:
    """Return the subjects' positions: those that were left out, and then the others by rising similarity."""
    names = [name for name in ("reference_similarity", "similarity", "included") if name in atlas]
    means = [pd.DataFrame(atlas[name].values).mean(axis=1).fillna(-1) for name in names]
    return np.lexsort([*means, [not reason for reason in exclusions(atlas)]])


def exclusions(atlas: xr.Dataset) -> list[str]:
    """Return why each subject was left out. The text follows "as it", and is empty for a member."""
    if "exclusion" in atlas:
        return atlas["exclusion"].values.tolist()
    weights = atlas["weight"].values if "weight" in atlas else np.ones(atlas.sizes["subject"])
    return [NOT_ALIGNED * bool(weight == 0) for weight in weights]


def is_selection(atlas: xr.Dataset) -> bool:
    """Return whether the dataset holds only some of the subjects that its mean was made from."""
    return "weight" in atlas and bool(atlas["weight"].sum() < 0.999)
