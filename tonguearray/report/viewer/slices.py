"""Scenes of slices: images, with outlines, colours and arrows on them. ``slices.js`` draws them.

A scene has rows of layers. Where the page has room, a layer holds every frame's whole volume. Otherwise it
holds the three starting slices of each frame, and whole volumes for as many frames as fit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.cine.movies import evenly
from tonguearray.cine.planes import (
    LAYERS,
    MOST_LABELS,
    SMALL,
    centre_of,
    colour_of,
    grey_levels,
    in_blocks,
    plane_of,
    window,
)
from tonguearray.grid import AXES, Grid, grid_of, scaling
from tonguearray.report.style import Scale
from tonguearray.report.viewer.clips import Json, colour_key, colour_levels
from tonguearray.report.viewer.packing import Blob, pack_bytes, pack_numbers, pack_pictures

PAGE_BYTES = 9_500_000  # for all of a page's images
_READ_PER_BYTE = 100  # voxels that may be read for each of those bytes, which bounds the time
_QUALITIES = 92, 75

Layers = dict[str, Json]  # by variable


class View:
    """A grid as the viewer shows it, with starting slices through an LPS point."""

    def __init__(self, grid: Grid, through: np.ndarray) -> None:
        self.slices = plane_of(grid, "sagittal")
        self.grid = self.slices.grid
        self.home = np.rint(self.grid.to_index(through)).astype(int).clip(0, self.grid.size - 1).tolist()

    def scene(
        self, rows: Mapping[str, Sequence[Json]], places: Mapping[str, np.ndarray] | None = None
    ) -> Json:
        """Describe titled rows of layers, each starting with an image, and named LPS places to ring."""
        return {
            "note": max(layer.get("note", "") for layers in rows.values() for layer in layers),
            "type": "slices",
            "size": self.grid.size.tolist(),
            "spacing": self.grid.spacing.tolist(),
            "home": self.home,
            "places": [[text, self.grid.to_index(at).tolist()] for text, at in (places or {}).items()],
            "rows": [{"title": title, "layers": list(layers)} for title, layers in rows.items()],
        }

    def hold(
        self,
        movie: xr.Dataset,
        room: int,
        *,
        scales: Mapping[str, Scale] | None = None,
        first: Sequence[int] | np.ndarray = (),
        limits: tuple[float, float] | None = None,
    ) -> Layers:
        """Pack a movie's image, its outlines and the variables of ``scales`` into about ``room`` bytes.

        The frames at the positions ``first`` are the last to be left out. ``limits`` are the intensities to
        show as black and white, by default nearly the darkest and the brightest.
        """
        names = [name for name in ("image", *LAYERS, *(scales or {})) if name in movie]
        first, total = np.asarray(first, int), movie.sizes["frame"]
        movie = loaded(movie[[*names, *{"muscle_name"} & set(movie.variables)]])
        sample = movie.isel(frame=np.r_[first[:1], evenly(total, 3)]).compute()
        coders = {name: _coder(sample, name, (scales or {}).get(name), limits) for name in names}
        volumes = {
            name: self.slices.stack(levels(sample[name].values[0])) for name, (_, levels) in coders.items()
        }
        for quality in _QUALITIES:
            cost = sum(len(_packed(name, volume, quality)) for name, volume in volumes.items())
            if cost * total <= room:
                break
        readable = room * _READ_PER_BYTE // movie[names[0]][0].size
        most, most_whole, step = self._plan(total, cost, room, readable)
        frames = _chosen(total, most, first)
        whole = frames[_chosen(len(frames), most_whole, np.flatnonzero(np.isin(frames, first)))]
        sparse, numbers, layers = len(whole) < len(frames) or step > 1, movie["frame"].values, {}
        for name, (style, levels) in coders.items():
            cuts = self._read(movie[name], whole, levels, [np.s_[:, ::step, ::step, ::step]])
            if sparse:
                column, row, side = self.home
                starting = [np.s_[:, :, :, column], np.s_[:, :, row], np.s_[:, side]]
                cuts += self._read(movie[name], frames, levels, starting)
            volume, *planes = (_packed(name, cut, quality) for cut in cuts)
            layers[name] = style | {
                "volumes": volume,
                "volumeFrames": pack_numbers(numbers[whole], 1),
                "step": step,
                "planes": planes,
                "planeFrames": pack_numbers(numbers[frames], 1),
                "home": self.home,
                "still": total == 1,
                "note": _left_out(total, len(frames), len(whole), step),
            }
        return layers

    def field(self, steps: np.ndarray, nodes: np.ndarray) -> Json:
        """Describe ``(n, 3, z, y, x)`` LPS steps in mm, which lie on the nodes of the affine ``nodes``."""
        in_voxels = np.einsum("ij,nj...->ni...", self.grid.inverse[:3, :3].astype(np.float32), steps)
        return {
            "values": pack_numbers(in_voxels),
            "size": steps.shape[:1:-1],
            "toNodes": np.linalg.solve(nodes, self.grid.affine).tolist(),
        }

    def vectors(self, steps: xr.DataArray, nodes: np.ndarray, room: int, **style: object) -> Json:
        """Describe ``(frame, 3, z, y, x)`` steps as a layer of arrows or a grid, thinned to fit ``room``."""
        steps = steps.isel(frame=evenly(steps.sizes["frame"], room // 600))
        stride = stride_for(steps.shape[-3:], room // (4 * steps.sizes["frame"]))
        values = steps[..., ::stride, ::stride, ::stride].values
        return {
            "field": self.field(values, nodes @ scaling(stride)),
            "frames": pack_numbers(steps["frame"].values, 1),
            "gain": self.gain(values, nodes @ scaling(stride)),
            **style,
        }

    def gain(self, steps: np.ndarray, nodes: np.ndarray) -> int:
        """Choose how much to lengthen arrows of ``(n, 3, z, y, x)`` mm, to show those near the middle."""
        side = (self.grid.size * self.grid.spacing).max()
        away = np.linalg.norm(Grid(steps.shape[2:], nodes).points() - self.grid.to_world(self.home), axis=-1)
        lengths = np.linalg.norm(steps[..., away <= max(side / 5, away.min())], axis=1)
        long = np.percentile(np.nan_to_num(lengths), 98)
        return next((gain for gain in (20, 10, 5, 2) if gain * long < side / 12), 1)

    def _plan(self, total: int, cost: int, room: int, readable: int) -> tuple[int, int, int]:
        """Return how many frames to hold, how many of them whole, and the step between those voxels."""
        size, frames = self.grid.size, max(min(total, readable), 1)
        planes = cost * float((1 / size).sum())
        if cost * frames <= room or planes >= cost:
            return (frames := min(frames, max(room // cost, 1))), frames, 1
        frames = min(frames, max(int(0.7 * room / planes), 1))
        left = max(room - frames * planes, 0.3 * room)
        costs = ((step, cost * np.prod(-(-size // step) / size)) for step in count(1))
        step, each = next((step, each) for step, each in costs if each <= left or step == 8)
        return frames, int(np.clip(left // (each * (1 + 0.5 * (step > 1))), 1, frames)), step

    def _read(
        self, variable: xr.DataArray, positions: np.ndarray, levels: Callable, indices: list
    ) -> list[np.ndarray]:
        """Return each index's part of the frames at ``positions``, in 8 bits."""
        some = variable if len(positions) == len(variable) else variable.isel(frame=positions)
        blocks = [[levels(self.slices.stack(block)[index]) for index in indices] for block in in_blocks(some)]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def movie_scene(movie: xr.Dataset, room: int, **options: Any) -> Json:
    """Describe a movie by itself, with its outlines. ``room`` and ``options`` are those of `View.hold`."""
    view = View(grid_of(movie := loaded(movie)), centre_of(movie))
    return view.scene({"": [*view.hold(movie, room, **options).values()]})


def loaded(movie: xr.Dataset) -> xr.Dataset:
    """Load the volumes that are small, which is quicker than reading them again and again."""
    small = [name for name, each in movie.variables.items() if each.dims[-3:] == AXES and each.size <= SMALL]
    return movie.assign({name: movie.variables[name].compute() for name in small})


def still(volumes: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """Return volumes that do not change as a movie of one frame."""
    return xr.Dataset(volumes).expand_dims(frame=[0])


def as_guide(layers: Layers, name: str) -> Json:
    """Return a white outline to lay over another image: that of the mask, or else the image's edges."""
    layer = layers.get("mask") or layers["image"] | {"edges": True}
    return layer | {"role": "outline", "guide": True, "colours": ["#FFFFFF"], "key": [["#FFFFFF", name]]}


def stride_for(shape: tuple[int, ...], most: int) -> int:
    """Return the least step between voxels that leaves at most ``most`` of them."""
    return next(n for n in count(1) if np.prod(-(-np.array(shape) // n)) <= max(most, 1))


def _coder(
    sample: xr.Dataset, name: str, scale: Scale | None, limits: tuple[float, float] | None
) -> tuple[Json, Callable]:
    """Return how a variable is drawn, and the function that turns its values into 8 bits."""
    if scale:
        return {"role": "colour", **colour_key(scale)}, partial(colour_levels, scale)
    if name not in LAYERS:
        limits = limits or window([sample[name].values])
        tissue = float(grey_levels(sample[name].values[0], limits).mean())
        return {"role": "image", "level": tissue}, partial(grey_levels, limits=limits)
    labels = np.flatnonzero(np.bincount(sample[name].values.ravel())[1:])[:MOST_LABELS] + 1
    names = {label: f"mask {label}" if len(labels) > 1 else "mask" for label in labels}
    if name == "muscles":
        known = sample["muscle_name"].to_series() if "muscle_name" in sample.coords else {}
        names = {label: known.get(label, f"muscle {label}") for label in labels}
    key = [[colour_of(name, label), text] for label, text in names.items()]
    return {"role": "outline", "colours": LAYERS[name], "key": key}, np.array


def _packed(name: str, values: np.ndarray, quality: int) -> Blob:
    return pack_pictures(values, quality) if name == "image" else pack_bytes(values)


def _chosen(total: int, most: int, first: np.ndarray) -> np.ndarray:
    """Return at most ``most`` positions: some or all of ``first``, and the rest evenly."""
    if most >= total:
        return np.arange(total)
    first = first[evenly(len(first), -(-most // 2))]
    return np.union1d(first, evenly(total, most - len(first))) if most > len(first) else first


def _left_out(total: int, frames: int, whole: int, step: int) -> str:
    parts = [f"{frames:,} of the {total:,} frames"] if frames < total else []
    if whole < frames or step > 1:
        detail = " in less detail" if step > 1 else ""
        parts.append(f"the other slices{detail} for {whole:,} frame{'s' * (whole > 1)}")
        parts[:-1] = parts[:-1] or ["every frame"]
        parts[0] = f"the starting slices for {parts[0]}"
    return f"The page holds {', and '.join(parts)}." if parts else ""
