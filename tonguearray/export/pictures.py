"""Drawing the frames of a movie for a talk: slices or traces, above the labels and the time."""

from collections.abc import Iterator
from functools import cache

import matplotlib
import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from tonguearray.annotations.playback import Playable, side_view
from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import (
    MUSCLE_COLOURS,
    Plane,
    centre_of,
    cut_frames,
    grey_levels,
    outlines,
    planes_of,
    window,
)
from tonguearray.curves import band_edge, bounds
from tonguearray.grid import grid_of

CONTOUR, BAND, CURSOR, SHADE, LIT = "#38B6FF", "#123A52", "#FF7F50", "#262626", "#606060"
_FINER = 2  # traces are drawn this many times as large and then reduced, which smooths their edges
_MOST_TIERS, _STRIP_SECONDS = 3, 1.2


def slice_pictures(movie: xr.Dataset, positions: np.ndarray, side: int) -> Iterator[Image.Image]:
    """Yield the frames at ``positions`` in up to three planes with outlines, each at most ``side`` pixels."""
    planes = planes_of(grid_of(movie), centre_of(movie))
    some = movie["image"][evenly(movie.sizes["frame"], 4)].values
    limits, sizes = window(plane.cut(some) for plane in planes), np.array([plane.mm for plane in planes])
    sizes = (sizes * side / sizes.max()).round().astype(int).clip(1)
    for cuts in cut_frames(movie.isel(frame=positions), planes):
        picture, left = Image.new("RGB", (sizes[:, 0].sum(), sizes[:, 1].max())), 0
        for plane, layers, size in zip(planes, cuts, sizes.tolist(), strict=True):
            picture.paste(_slice(plane, layers, limits, size), (left, (picture.height - size[1]) // 2))
            left += size[0]
        yield picture


def _slice(
    plane: Plane, layers: dict[str, np.ndarray], limits: tuple[float, float], size: list[int]
) -> Image.Image:
    grey = Image.fromarray(grey_levels(layers["image"], limits)).resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(panel := grey.convert("RGB"))
    for colour, loop in outlines(layers):
        points = (loop + 0.5) * size / plane.grid.size[:2]
        pen.line(points.ravel().tolist(), fill=colour, width=max(size) // 300 + 1)
    for place, letter in (((12, size[1] // 2), plane.sides[0]), ((size[0] // 2, 12), plane.sides[2])):
        pen.text(place, letter, "white", _font(15), "mm")
    return panel


def trace_pictures(own: xr.Dataset, positions: np.ndarray, side: int) -> Iterator[Image.Image]:
    """Yield the contour or sensors at ``positions`` under the palate, facing right, ``side`` pixels high."""
    some = own.isel(frame=positions)
    points = side_view(some["contour" if "contour" in own else "position"])
    palate = side_view(own["palate"]) if "palate" in own else None
    spreads = side_view(some["sd"]) if "sd" in own else None
    low, high = bounds(points, palate)
    size = _FINER * np.array([side * 3 // 2, side])
    scale = (0.94 * size / (high - low)).min()

    def placed(mm: np.ndarray) -> np.ndarray:
        return size / 2 + (mm - (low + high) / 2) * scale * (1, -1)

    pen = ImageDraw.Draw(backdrop := Image.new("RGB", tuple(size)))
    pen.line([40, size[1] - 30, 40 + 10 * scale, size[1] - 30], "white", 2 * _FINER)
    pen.text((40, size[1] - 42), "10 mm", "white", _font(15 * _FINER), "ls")
    if palate is not None:
        _line(pen, placed(palate), "white")
    for frame, mm in enumerate(points):
        pen = ImageDraw.Draw(picture := backdrop.copy())
        if spreads is not None and len(edge := band_edge(mm, 2 * spreads[frame])) > 2:
            pen.polygon(placed(edge).ravel().tolist(), BAND)
        if "contour" in own:
            _line(pen, placed(mm), CONTOUR)
        else:
            _sensors(pen, placed(mm), own["point"].values)
        yield picture.reduce(_FINER)


def _line(pen: ImageDraw.ImageDraw, points: np.ndarray, colour: str) -> None:
    """Draw a line through points, and leave it open wherever one is missing."""
    for piece in np.split(points, np.flatnonzero(np.isnan(points).any(axis=1))):
        piece = piece[np.isfinite(piece).all(axis=1)]
        if len(piece) > 1:
            pen.line(piece.ravel().tolist(), colour, 4 * _FINER, joint="curve")
        elif len(piece):
            _dot(pen, piece[0], 3 * _FINER, colour)


def _sensors(pen: ImageDraw.ImageDraw, points: np.ndarray, names: np.ndarray) -> None:
    for number in np.flatnonzero(np.isfinite(points).all(axis=1)):
        x, y = points[number]
        _dot(pen, points[number], 8 * _FINER, MUSCLE_COLOURS[number % len(MUSCLE_COLOURS)])
        pen.text((x, y + 20 * _FINER), _short(names[number], 10), "white", _font(15 * _FINER), "mm")


def _dot(pen: ImageDraw.ImageDraw, point: np.ndarray, radius: int, colour: str) -> None:
    pen.ellipse([*(point - radius), *(point + radius)], colour)


def captioned(picture: Image.Image, recording: Playable, time: float, caption: str) -> Image.Image:
    """Return a picture above a caption and the tiers around ``time``. Its sides are even, as video needs."""
    tiers, row = list(recording.tiers.values())[:_MOST_TIERS], max(picture.height // 15, 24)
    width, height = max(picture.width, 15 * row), picture.height + row * (len(tiers) + 1)
    pen = ImageDraw.Draw(whole := Image.new("RGB", (width + width % 2, height + height % 2)))
    whole.paste(picture, ((width - picture.width) // 2, 0))
    first, top = recording.times[0], picture.height
    seconds = min(recording.end - first, _STRIP_SECONDS)
    start = min(max(time - seconds / 2, first), recording.end - seconds)
    for intervals in tiers:
        for begins, ends, label in intervals:
            if label and ends >= start and begins <= start + seconds:
                left, right = np.clip((np.array([begins, ends]) - start) * width / seconds, 0, width)
                _interval(pen, (left, top + 2, right, top + row - 2), label, begins <= time < ends)
        top += row
    if tiers:
        x = (time - start) * width / seconds
        pen.line([x, picture.height, x, top], CURSOR, 2)
    pen.text((8, top + row / 2), _short(caption, int(width / row * 3.6)), "white", _font(row // 2), "lm")
    return whole


def _interval(pen: ImageDraw.ImageDraw, box: tuple[float, ...], label: str, current: bool) -> None:
    left, top, right, bottom = box
    font, point = _font(int(0.6 * (bottom - top))), left == right
    pen.rectangle(
        [left + 1, top, max(right - 1, left + 2), bottom], "white" if point else LIT if current else SHADE
    )
    text = _short(label, 12 if point else max(int((right - left) / font.size * 1.8), 1))
    pen.text(
        ((left + right) / 2 + 6 * point, (top + bottom) / 2), text, "white", font, "lm" if point else "mm"
    )


def _short(text: object, most: int) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= most else line[: most - 1] + "…" * (most > 1) or line[0]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return the font that comes with matplotlib, which has the letters of the IPA."""
    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)
