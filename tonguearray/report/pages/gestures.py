"""The page of each token's gesture, and a figure of their landmarks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from tonguearray.cine.movies import evenly
from tonguearray.measures.tables import summary
from tonguearray.report.pages.measures import title
from tonguearray.report.pages.section import Section
from tonguearray.report.pages.tokens import as_frames, token_table
from tonguearray.report.pages.traces import PAGE_VALUES
from tonguearray.report.style import COLOURS, GREY, MOST_PANELS, left_out, legend, panels
from tonguearray.report.viewer.clips import Json, clip, curve, each_subject
from tonguearray.schema import require, validate
from tonguearray.schema.gestures import GESTURE, LANDMARKS

_PHASES = {"closing": ("onset", "target"), "plateau": ("target", "release"), "release": ("release", "offset")}
_MARKERS = "o^s*svo"


def gesture_sections(gestures: xr.Dataset) -> Iterator[Section]:
    """Yield each gesture with its phases, all of them together, and their numbers."""
    require(gestures, *LANDMARKS)
    gestures = gestures.compute()
    table = token_table(gestures, GESTURE)
    finding = f"{int(table['found'].sum()):,} of the {len(table):,} tokens have a clear gesture."
    shown = "movement" in gestures and "speed" in gestures
    playable = partial(each_subject, gestures, _gesture_clip) if shown and len(table) else None
    note = (
        "A gesture is shown from its onset to its offset, and a token without one from its start to its end."
    )
    yield Section("Gestures", note, viewer=playable, finding=finding)
    if shown:
        note = "Each line is a token from onset to offset, with its landmarks."
        yield Section("Landmarks", note, partial(gesture_landmarks, gestures))
    yield Section("Summary", table=partial(summary, gestures))
    yield Section("List", table=table.copy)


def _gesture_clip(own: xr.Dataset, among: int) -> Json:
    count, most = own.sizes["token"], PAGE_VALUES // among // 6 // own.sizes["step"]
    own = own.isel(token=slice(most))
    start, end = (
        own[mark].where(own["found"], own[edge]) for mark, edge in (("onset", "start"), ("offset", "end"))
    )
    own = own.assign_coords(
        time=start + (end - start) * own["step"], gesture=xr.where(own["found"], "", "none found")
    )
    own["movement"] = own["movement"].where(own["found"], own.get("token_movement", np.nan))
    frames = as_frames(own[["movement", "speed"]])
    names = frames["recording"].values[:: own.sizes["step"]]
    columns = {
        "recording": np.tile(names, len(_PHASES)),
        "tier": np.repeat("phase", len(_PHASES) * len(names)),
        "label": np.repeat(list(_PHASES), len(names)),
        "start": np.concatenate([own[start].values for start, _ in _PHASES.values()]),
        "end": np.concatenate([own[end].values for _, end in _PHASES.values()]),
    }
    frames = frames.assign({f"interval_{name}": ("interval", values) for name, values in columns.items()})
    curves = [curve(title(own[name]), {"": frames[name].values}) for name in ("movement", "speed")]
    note = f"The page holds the first {most:,} of this speaker's {count:,} tokens." if count > most else ""
    return clip(own["subject"].item(), frames, None, among=among, notes=[note], curves=curves)


def gesture_landmarks(gestures: xr.Dataset) -> Figure:
    """Draw up to 30 gestures of each signal with their landmarks, and their speeds.

    Parameters
    ----------
    gestures
        The result of ``ta.measures.gestures``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> ta.report.gesture_landmarks(ta.open_store("gestures.zarr")).savefig("figure.pdf")
    """
    gestures = validate(gestures, "gestures").compute()
    found, signals = gestures["found"].values, gestures["signal"].values
    names, drawn = list(dict.fromkeys(signals[found]))[: MOST_PANELS // 2], 0
    titles = np.repeat(names, 2) if names else ["No token has a clear gesture"]
    figure, cells = panels(titles, columns=2, height=2.4)
    for name, moves, speeds in zip(names, cells[::2], cells[1::2], strict=False):
        every = np.argwhere(found & (signals == name))
        some = tuple(every[evenly(len(every), 30)].T)
        own = {key: gestures[key].values[some] for key in (*LANDMARKS, "movement", "speed")}
        marks = 1000 * (np.array([own[mark] for mark in LANDMARKS]) - own["greatest_constriction"])
        times, drawn = marks[0] + np.outer(gestures["step"], marks[-1] - marks[0]), drawn + marks.shape[1]
        for axes, values in (moves, own["movement"] - own["movement"][:, :1]), (speeds, own["speed"]):
            heights = np.transpose([*map(np.interp, marks.T, times.T, values)])
            for x, y, marker, colour in zip(marks, heights, _MARKERS, COLOURS, strict=False):
                axes.plot(x, y, marker, color=colour, markersize=4, zorder=3)
            axes.plot(times, values.T, color=GREY, linewidth=0.7)
        for axes, label in (moves, "since the onset (mm)"), (speeds, "speed (mm/s)"):
            axes.set(xlabel="from the greatest constriction (ms)", ylabel=label)
    words = [f"{n}. {name.removesuffix('_time').replace('_', ' ')}" for n, name in enumerate(LANDMARKS, 1)]
    legend(figure, zip(words, cells[0].lines, strict=False))
    return left_out(figure, drawn, found.sum(), "gestures", "For others, select subjects or tokens first.")
