"""Colours, sizes and helpers that all figures share. Figures are plain `Figure` objects, without pyplot."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from tonguearray.curves import band_edge
from tonguearray.schema import require, validate
from tonguearray.store.describing import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and three of Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A68D8", "#AA3377", "#999933")
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#888888"
WIDTH = 10.0  # inches
PALE: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}  # of bands
IN_MM, BARE = (0.72, 0.5), (0.05, 0.02)  # the margins of a panel with ticks in mm, and of an image
_TITLE, _LABEL, _GAP = 0.3, 0.22, 0.18  # inches above a panel, for an axis's name, and to the right
_DASHES = ("-", "--", ":", "-.", (0, (8, 2)), (0, (5, 1.5, 1, 1.5, 1, 1.5)), (0, (2, 4)))
MOST_PANELS, MOST_POINTS = 48, 400  # of a figure, and along a line
MOST_LINES = len(COLOURS) * len(_DASHES)
_KEY_COLUMNS, _CHARACTERS = 8, 11  # at most, and those that fit in an inch


@dataclass(frozen=True)
class Scale:
    """How values colour an image. ``ticks`` name rising values, which lie evenly along the colour map.

    Values between the two ends of ``clear`` are left uncoloured.
    """

    name: str
    colours: str
    ticks: Mapping[float, str]
    clear: tuple[float, float] = (0, 0)

    def share(self, values: np.ndarray) -> np.ndarray:
        """Return how far along the colour map each value lies, from 0 to 1."""
        return np.interp(np.nan_to_num(values), list(self.ticks), np.linspace(0, 1, len(self.ticks)))

    def shows(self, values: np.ndarray) -> np.ndarray:
        """Return whether each value is coloured."""
        return (values <= self.clear[0]) | (values >= self.clear[1])


def checked(dataset: xr.Dataset, *kinds: str, needs: str = "") -> xr.Dataset:
    """Refuse a dataset of another kind or without a variable, and put back any dimension that was dropped.

    A dataset that a user has put together has no kind, and is drawn as it is.
    """
    kind = dataset.attrs.get("kind") if isinstance(dataset, xr.Dataset) else kinds[0]
    dataset = dataset if kind is None else validate(dataset, kind if kind in kinds else kinds[0])
    require(dataset, *needs.split())
    return dataset


def signed_scale(name: str, most: float) -> Scale:
    """Return a scale from blue at ``-most`` to red at ``most``."""
    return Scale(name, "coolwarm", {-most: f"−{most:.2g}", 0: "0", most: f"+{most:.2g}"})


def panels(
    titles: int | Collection[object], *, columns: int = 0, height: float = 2.8, margins: Sequence[float] = ()
) -> tuple[Figure, list[Axes]]:
    """Return a figure with an axes for each title, or so many without one, in rows of ``height`` inches.

    Each panel's ticks and labels are measured, which takes a third of the time, unless ``margins`` gives
    the inches that they need to the left and below.
    """
    titles = [""] * titles if isinstance(titles, int) else titles
    columns = max(min(len(titles), columns or (3 if len(titles) < 10 else 4)), 1)
    rows = max(-(-len(titles) // columns), 1)
    width = WIDTH * (1 if columns > 1 else 0.7 if rows > 1 else 0.54)  # a lone panel fits a phone's screen
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    inside: Any = figure.subfigures(1, 1) if margins else figure  # what a key and a heading leave
    for number, title in enumerate(titles):
        if margins:
            (left, below), (row, column) = margins, divmod(number, columns)
            size = np.array([width / columns - left - _GAP, height - below - _TITLE])
            corner = column * width / columns + left, (rows - 1 - row) * height + below
            axes = inside.add_axes(np.r_[corner, size] / np.tile([width, rows * height], 2))
            axes.xaxis.set_label_coords(0.5, (_LABEL - below) / size[1])
            axes.yaxis.set_label_coords((_LABEL - left) / size[0], 0.5)
        else:
            axes = figure.add_subplot(rows, columns, number + 1)
        axes.set_title(plain(title, int(1.3 * _CHARACTERS * width / columns)), size=10)
        axes.spines[["top", "right"]].set_visible(False)
        if margins or len(titles) > 6:  # ticks take most of a large figure's time
            axes.locator_params(nbins=4)
    return figure, figure.axes


def from_the_side(axes: Axes) -> None:
    """Give the axes true proportions, and name them."""
    axes.set(xlabel="forward (mm)", ylabel="up (mm)", aspect="equal", adjustable="datalim")


def banded(axes: Axes, x: Any, middle: Any, edges: Sequence = (), colour: str = BLUE, **style: Any) -> Line2D:
    """Draw a curve in the band between two ``edges``, if it has any, or a lone value on its bar."""
    lone = len(x) == 1
    if len(edges):
        axes.fill_between(x + np.array([-0.1, 0.1]) if lone else x, *edges, color=colour, **PALE)
    return axes.plot(x, middle, "o" if lone else "-", color=colour, **style)[0]


def tongue(axes: Axes, contour: np.ndarray, reach: np.ndarray, colour: str = BLUE, **style: Any) -> None:
    """Draw a ``(point, 2)`` contour in a band that reaches so far across it. Gaps are left open."""
    axes.plot(*contour.T, color=colour, linewidth=1.3, **style)
    known = np.flatnonzero(np.isfinite(contour + reach).all(axis=1))
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        axes.fill(*band_edge(contour[run], reach[run]).T, color=colour, **PALE)


def colour_at(number: int) -> str:
    """Return the colour of the first, second or any later thing."""
    return COLOURS[number % len(COLOURS)]


def line_style(number: int) -> dict[str, Any]:
    """Return a colour and dashes that no other of the first `MOST_LINES` lines has.

    The opacity is all but 1, and its digits are the line's number. Unlike a name, it reaches both SVG and
    PDF, where ``figures.js`` finds the line by it.
    """
    turn, colour = divmod(number % MOST_LINES, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[turn], "alpha": float(f"0.99{number:03d}1")}


def named_lines(axes: Axes, x: ArrayLike, rows: ArrayLike, **style: Any) -> list[Line2D]:
    """Draw each row against ``x``, in the `line_style` of its number."""
    return [axes.plot(x, row, **line_style(n) | style)[0] for n, row in enumerate(np.asarray(rows))]


def over_frames(frames: ArrayLike, courses: Mapping[str, np.ndarray], names: ArrayLike) -> Figure:
    """Draw a panel for each labelled ``(name, frame)`` array, and a key of the names."""
    figure, found = panels(len(courses), height=3.0)
    for axes, (label, values) in zip(found, courses.items(), strict=True):
        lines = named_lines(axes, frames, values)
        axes.set(xlabel="frame", ylabel=label)
        whole_ticks(axes)
    return legend(figure, zip(np.asarray(names).tolist(), lines, strict=True))


def plain(text: object, most: int = 28) -> str:
    """Return a user's text on one short line, in a form that matplotlib will not read as mathematics."""
    text = printable(str(text))
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"
    return text.replace("$", r"\$")


def legend(figure: Figure, named: Iterable[tuple[object, Artist]] = ()) -> Figure:
    """Add a key below the axes, of the ``named`` artists and then of those that were drawn with a label.

    The figure grows taller if the key needs several rows.
    """
    labelled: dict[str, Artist] = {}
    for axes in figure.axes:
        labelled |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    if not (entries := [*named, *labelled.items()]):
        return figure
    texts, handles = [plain(name, 44) for name, _ in entries], [handle for _, handle in entries]
    fitting = figure.get_figwidth() / (0.7 + np.mean(sorted(map(len, texts))[-3:]) / _CHARACTERS)
    columns = int(np.clip(fitting, 1, min(len(handles), _KEY_COLUMNS)))
    rows = -(-len(handles) // columns)
    columns = -(-len(handles) // rows)  # so that the last row is as full as can be
    figure.set_figheight(figure.get_figheight() + 0.21 * (rows - 1))
    options: dict = {"loc": "outside lower center", "ncols": columns, "frameon": False, "handlelength": 2.6}
    key = figure.legend(handles, ["label"] * len(handles), **options)
    for entry, text in zip(key.get_texts(), texts, strict=True):
        entry.set_text(text)  # only now, as matplotlib would hide a label that starts with "_"
    return figure


def whole_ticks(axes: Axes) -> None:
    """Number the x axis with whole numbers."""
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def left_out(figure: Figure, shown: float, count: float, things: str, remedy: str = "") -> Figure:
    """Say above a figure how many ``things`` it draws, unless that is all, and how to draw the others."""
    if shown < count:
        remedy = remedy or f"For others, select them first, as with .sel({things.split(',')[0][:-1]}=...)."
        said = f"Drawn: {shown:,.6g} of the {count:,.6g} {things}. {remedy}"
        said = textwrap.fill(said, int(1.2 * _CHARACTERS * figure.get_figwidth()))
        figure.suptitle(f"{figure.get_suptitle()}\n{said}".strip(), fontsize="medium")
        figure.set_figheight(figure.get_figheight() + 0.2 * (1 + said.count("\n")))
    return figure
