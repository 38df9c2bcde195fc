"""Colours, sizes and helpers that all figures share. Figures are plain `Figure` objects, without pyplot."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from tonguearray.schema import require, validate
from tonguearray.store.describing import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and three of Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A68D8", "#AA3377", "#999933")
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#888888"
WIDTH = 10.0  # inches
_DASHES = ("-", "--", ":", "-.", (0, (8, 2)), (0, (5, 1.5, 1, 1.5, 1, 1.5)), (0, (2, 4)))
MOST_PANELS, MOST_POINTS = 48, 400  # of a figure, and along a line
MOST_LINES = len(COLOURS) * len(_DASHES)
_KEY_COLUMNS, _KEY_CHARACTERS = 8, 11  # at most, and those that fit in an inch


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


def panels(count: int, *, columns: int = 4, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    """Return a figure and its ``count`` axes, in rows of ``height`` inches."""
    columns = max(min(count, columns), 1)
    rows = max(-(-count // columns), 1)
    width = WIDTH * (1 if columns > 1 else 0.7 if rows > 1 else 0.54)  # a lone panel fits a phone's screen
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    found = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in found:
        axes.spines[["top", "right"]].set_visible(False)
        if count > 6:  # ticks take most of a large figure's time
            axes.locator_params(nbins=4)
    return figure, found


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
    figure, found = panels(len(courses), columns=3, height=3.0)
    for axes, (label, values) in zip(found, courses.items(), strict=True):
        lines = named_lines(axes, frames, values)
        axes.set(xlabel="frame", ylabel=label)
        whole_ticks(axes)
    legend(figure, lines, np.asarray(names).tolist())
    return figure


def plain(text: object, most: int = 28) -> str:
    """Return a user's text on one short line, in a form that matplotlib will not read as mathematics."""
    text = printable(str(text))
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"
    return text.replace("$", r"\$")


def legend(figure: Figure, handles: Sequence, labels: Sequence[object]) -> None:
    """Add a key below the axes, and make the figure taller if the key needs several rows."""
    if not handles:
        return
    texts = [plain(label, 44) for label in labels]
    fitting = figure.get_figwidth() / (0.7 + np.mean(sorted(map(len, texts))[-3:]) / _KEY_CHARACTERS)
    columns = int(np.clip(fitting, 1, min(len(handles), _KEY_COLUMNS)))
    rows = -(-len(handles) // columns)
    columns = -(-len(handles) // rows)  # so that the last row is as full as can be
    figure.set_figheight(figure.get_figheight() + 0.21 * (rows - 1))
    options: dict = {"loc": "outside lower center", "ncols": columns, "frameon": False, "handlelength": 2.6}
    key = figure.legend(handles, ["label"] * len(handles), **options)
    for entry, text in zip(key.get_texts(), texts, strict=True):
        entry.set_text(text)  # only now, as matplotlib would hide a label that starts with "_"


def whole_ticks(axes: Axes) -> None:
    """Number the x axis with whole numbers."""
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def left_out(figure: Figure, shown: float, count: float, things: str, remedy: str = "") -> Figure:
    """Say above a figure how many ``things`` it draws, unless that is all, and how to draw the others."""
    if shown < count:
        remedy = remedy or f"For others, select them first, as with .sel({things.split(',')[0][:-1]}=...)."
        said = f"Drawn: {shown:,.6g} of the {count:,.6g} {things}. {remedy}"
        said = textwrap.fill(said, int(1.2 * _KEY_CHARACTERS * figure.get_figwidth()))
        figure.suptitle(f"{figure.get_suptitle()}\n{said}".strip(), fontsize="medium")
        figure.set_figheight(figure.get_figheight() + 0.2 * (1 + said.count("\n")))
    return figure
