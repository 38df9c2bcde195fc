"""Strain from tagged MRI, carried into an atlas's space and time, and summed up for each muscle."""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage

from tonguearray.atlas.core.axis_order import Space
from tonguearray.atlas.core.reading import position_of, space_of
from tonguearray.atlas.core.variables import described, lazily
from tonguearray.atlas.maps import transform
from tonguearray.atlas.muscles.figures import MusclePoints, gradients_at
from tonguearray.blocks import piece
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.cine.packing import Arrays
from tonguearray.errors import InputError
from tonguearray.grid import Grid
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image
from tonguearray.registration.transform import Transform
from tonguearray.schema import muscles, require, validate
from tonguearray.store import fingerprint, provenance, staging
from tonguearray.store.parts import Parts
from tonguearray.tagged.strain import (
    axes_of,
    cofactors,
    gradient_in_mm,
    green_lagrange,
    own_axes,
    principal,
    turned,
)
from tonguearray.tasks import task

_IN_PLANE = 0.9  # the share of a fibre's length that must lie in a slice, for the slice to show its strain


def strain(
    atlas: xr.Dataset,
    tracked: xr.Dataset,
    url: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> xr.Dataset:
    """Give an atlas its subjects' strain, as measured from tagged MRI.

    Strain counts from the atlas's ``labelled_frame``, or from its first frame if it has no muscles. It is
    stored where the tissue lies in that frame, and each tensor is turned into the atlas's axes.

    Parameters
    ----------
    atlas
        An atlas or a comparison, best with muscles from `label`.
    tracked
        What `tonguearray.tagged.track` gave for some or all of its subjects. Each subject's tagged movies
        must share its cine's scanner space, and start at the same moment of the utterance.
    url
        Where to store the result.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The atlas with ``strain``, and with ``muscle_strain``, ``muscle_principal_strain``,
        ``muscle_volume_change``, ``muscle_readable`` and, if it has fibres, ``muscle_fibre_strain``. These
        are means over the speakers. Each subject's own has ``subject_`` before its name.

    Examples
    --------
    >>> labelled, tracked = ta.open_store("labelled.zarr"), ta.open_store("tracked.zarr")
    >>> "muscle_strain" in ta.atlas.strain(labelled, tracked, "strain.zarr")
    True
    """
    atlas, tracked = without_strain(validate(atlas)), validate(tracked, "tagged")
    require(atlas, "subject", "source_frame", "displacement")
    space, names = space_of(atlas), atlas.subject.values.tolist()
    if unknown := sorted(set(tracked.subject.values) - set(names)):
        raise InputError(
            f"The atlas does not know {', '.join(unknown[:8])}. Import the tagged movies under the subjects' "
            f"names in the atlas, such as {names[0]}, or place new speakers with `atlas compare`."
        )
    if tracked.sizes["principal"] < axes_of(space.grid.shape):
        raise InputError(
            "The tags were tracked in one slice, but the atlas is a volume. Use a midsagittal one."
        )
    start = position_of(atlas, atlas.labelled_frame.item()) if "muscles" in atlas else 0
    moments = _moments(atlas, tracked)
    moments[np.isnan(moments[:, start])] = np.nan
    with staging(url, overwrite=overwrite, kind=atlas.attrs["kind"]) as stage:
        made = provenance({"tracked": fingerprint(tracked), "frames": moments.round(6)}, fingerprint(atlas))
        stage.resume(made)
        stage.run("", {"points": partial(dict, _points(atlas, space, start))})
        count, tasks = atlas.sizes.get("muscle", 0), {}
        for row, name in enumerate(tracked.subject.values):
            if np.isfinite(own := moments[names.index(name)]).any():
                there = Transform(transform(atlas, name, atlas.frame.values[start]).steps)
                subject = _Subject(there, own_grid(tracked, row), own_box(tracked, row), own, start)
                movie = (piece(tracked[key], row) for key in ("displacement", "volume_change"))
                tasks[f"subject/{names.index(name)}"] = task(subject.measured, stage.parts, count, *movie)
        stage.run("Carrying strain into the atlas", tasks)
        result = _gathered(stage.parts, atlas, space)
        return stage.seal(atlas.assign(result).assign_coords(along=list("xyz")).assign_attrs(strain=made))


def without_strain(atlas: xr.Dataset) -> xr.Dataset:
    """Return an atlas without its strain."""
    result = atlas.drop_vars(muscles.FROM_TAGS, errors="ignore")
    result.attrs = {key: value for key, value in atlas.attrs.items() if key != "strain"}
    return result


def _moments(atlas: xr.Dataset, tracked: xr.Dataset) -> np.ndarray:
    """Return the fractional position in each subject's tracked frames that each atlas frame shows."""
    shown, names = atlas.source_frame.values, atlas.subject.values.tolist()
    moments, times = np.full(shown.shape, np.nan), atlas.get("source_time", atlas.source_frame).values
    for name, time in zip(tracked.subject.values, tracked.time.values, strict=True):
        row, own = names.index(name), np.flatnonzero(np.isfinite(time))
        wanted, seconds = shown[row], times[row]
        if len(own) < 2 or np.isnan(wanted).all():
            continue
        clock = tracked.frame.values[own]
        step = np.ptp(time[own]) / np.ptp(clock)
        # A file with no timing has its frames 1 s apart.
        if not np.isclose(step, 1) and np.nanmax(seconds - wanted) - np.nanmin(seconds - wanted) > 1e-6:
            clock, wanted = time[own] - time[own[0]] + clock[0] * step, seconds
        elif abs(np.nanmax(wanted) - clock[-1]) > 0.99:
            raise InputError(
                f"The tags of {name} end at frame {clock[-1]}, but its cine at {np.nanmax(wanted):.0f}, and "
                "their times are not both known. Import each with its --frame-rate, and use those."
            )
        reach = (clock[-1] - clock[0]) / (len(own) - 1) / 2
        within = (wanted >= clock[0] - reach) & (wanted <= clock[-1] + reach)
        moments[row] = np.where(within, np.interp(wanted, clock, own), np.nan)
    usable = atlas.get("included", atlas.get("placed", xr.DataArray(True)))
    return np.where(usable.broadcast_like(atlas.source_frame).values, moments, np.nan)


def _points(atlas: xr.Dataset, space: Space, start: int) -> Arrays:
    """Return the atlas's nodes and then points in its muscles, with each one's muscle (or -1) and fibre."""
    points = space.nodes.points().reshape(-1, 3)
    part = {"points": points, "owner": np.full(len(points), -1), "fibres": np.full(points.shape, np.nan)}
    if "muscles" in atlas:
        chosen = MusclePoints.of(space.grid, atlas.muscle.values, atlas.muscles[start].values)
        fibres = atlas.fibres.values[:, *chosen.voxels].T if "fibres" in atlas else chosen.points * np.nan
        more = {"points": chosen.points, "owner": chosen.owner, "fibres": fibres}
        part = {name: np.concatenate([values, more[name]]) for name, values in part.items()}
    return part


@dataclass(frozen=True, eq=False)
class _Subject:
    """The map from the atlas's frame ``start`` to a subject, and where and when its tags were tracked."""

    there: Transform
    grid: Grid
    box: tuple[slice, ...]
    moments: np.ndarray
    start: int

    def measured(self, parts: Parts, count: int, steps: np.ndarray, known: np.ndarray) -> Arrays:
        """Return the strain at the atlas's nodes in each frame, and the means of its ``count`` muscles."""
        points, owner, fibres = parts.load("points", "points", "owner", "fibres").values()
        movie = steps[:, :, *self.box], np.isfinite(known[:, *self.box])
        first = self._motion(movie, self.moments[self.start])
        grid = first[0].grid
        index = grid.to_index(Transform((first[0],)).inverse.map_points(self.there.map_points(points)))
        inside = (np.abs(index - (grid.size - 1) / 2) <= grid.size / 2).all(axis=1)
        used = np.flatnonzero(inside & (_at(first[1], index) >= 0.5))
        index, on_nodes = index[used], owner[used] < 0
        slopes, determinants = cofactors(_sampled(*first, index))
        undo = slopes.swapaxes(0, 1) / determinants
        # Tensors turn with the map, but do not stretch with it: strain has no size.
        own, stretch = own_axes(grid), gradients_at(self.there, points[used])
        left, _, right = np.linalg.svd(stretch)
        to_atlas = np.einsum("nji,jk->ikn", left @ right, own)
        ways = np.einsum("nij,nj->in", stretch, fibres[used])
        seen = own.T @ (ways / np.linalg.norm(ways, axis=0))
        ways = seen / np.where((size := np.linalg.norm(seen, axis=0)) > _IN_PLANE, size, np.nan)
        members = owner[used][~on_nodes] == np.arange(count)[:, None]
        part, rows = {"nodes": used[on_nodes]}, []
        for frame, moment in enumerate(self.moments):
            now = undo * np.nan if np.isnan(moment) else _sampled(*self._motion(movie, moment), index)
            gradient = np.einsum("ij...,jk...->ik...", now, undo)
            tensors = green_lagrange(gradient)
            in_atlas = turned(tensors, to_atlas, to_atlas)
            part[f"strain/{frame}"] = in_atlas[..., on_nodes].astype(np.float32)
            values = {
                "volume_change": cofactors(gradient[..., ~on_nodes])[1] - 1,
                "strain": in_atlas[..., ~on_nodes],
                "principal_strain": principal(tensors[..., ~on_nodes]),
                "fibre_strain": np.einsum("in,ijn,jn->n", ways, tensors, ways)[~on_nodes],
            }
            row = _means(values, members, np.bincount(owner[owner >= 0], minlength=count))
            rows.append(row | {"has_strain": np.isfinite(part[f"strain/{frame}"]).any()})
        return part | {key: np.array([row[key] for row in rows]) for key in rows[0]}

    def _motion(self, movie: tuple[np.ndarray, np.ndarray], moment: float) -> tuple[Field, np.ndarray]:
        """Return the motion at a fractional frame, and where the tags can be read on both sides of it."""
        (steps, known), early, late = movie, int(moment), int(np.ceil(moment))
        mixed = steps[early] + np.float32(moment - early) * (steps[late] - steps[early])
        return Field.from_mm(mixed, self.grid), Image.of(known[early] & known[late], self.grid).values > 0


def _at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return a volume's values at fractional ``(x, y, z)`` positions."""
    return ndimage.map_coordinates(values, index.T[::-1], float, order=1, mode="nearest")


def _sampled(motion: Field, readable: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the deformation gradient at some positions. NaN where most nodes around cannot be read."""
    known, share = gradient_in_mm(motion, readable), _at(readable, index)
    gradient = np.zeros((*known.shape[:2], *readable.shape), np.float32)
    gradient[..., readable] = known
    values = np.array([[_at(each, index) for each in row] for row in gradient])
    return values / np.where(share > 0.499, share, np.nan)


def _means(values: Arrays, members: np.ndarray, sizes: np.ndarray) -> Arrays:
    """Return each muscle's means over its points, or NaN if under half of it can be read."""
    result = {}
    for name, each in values.items():
        known = members & np.isfinite(each).all(axis=tuple(range(each.ndim - 1)))
        count = known.sum(axis=1)
        enough = (count > 0) & (2 * count >= sizes)
        result[name] = np.einsum("mn,...n->m...", known / np.maximum(count, 1)[:, None], np.nan_to_num(each))
        result[name][~enough] = np.nan
        if name == "strain":
            result["readable"] = count / np.maximum(sizes, 1)
    return {f"muscle_{name}": each for name, each in result.items()}


def _gathered(parts: Parts, atlas: xr.Dataset, space: Space) -> xr.Dataset:
    """Return the new variables: each subject's own, and in an atlas their means."""
    subjects, frames = atlas.source_frame.shape
    done = [n for n in range(subjects) if parts.has(f"subject/{n}")]

    def table(name: str, empty: float) -> np.ndarray:
        rows = np.array([parts.load(f"subject/{n}", name)[name] for n in done])
        whole = np.full((subjects, *rows.shape[1:]), empty)
        whole[done] = rows
        return whole

    if not done or not (has_strain := table("has_strain", False)).any():
        raise InputError(
            "No tracked tissue lies in the atlas at its first or labelled frame. Check that each subject's "
            "tagged movies and cine are from one session, and that the tags were laid by then."
        )
    names = {name for name in muscles.MEASURES if name in muscles.FROM_TAGS and "muscles" in atlas}
    names -= set() if "fibres" in atlas else {"muscle_fibre_strain"}
    maps = lazily("subject_strain", partial(_maps, parts, space), space, subject=subjects, frame=frames)
    own = described(subject_strain=maps, **{f"subject_{name}": table(name, np.nan) for name in sorted(names)})
    result = own.assign(described(has_strain=has_strain))
    if atlas.attrs["kind"] != "atlas":
        return result
    own, weights = own.isel(subject=done), (result.has_strain * atlas.weight.variable)[done]
    # Where under half of the speakers have a value, there is no mean.
    means = (
        own.weighted(weights).mean("subject").where(own.notnull().weighted(weights).mean("subject") > 0.499)
    )
    return result.assign({str(name).removeprefix("subject_"): each for name, each in means.items()})


def _maps(parts: Parts, space: Space, subject: int, frames: range) -> np.ndarray:
    result = np.full((len(frames), 3, 3, space.nodes.size.prod()), np.nan, np.float32)
    if parts.has(name := f"subject/{subject}"):
        nodes, *values = parts.load(name, "nodes", *(f"strain/{frame}" for frame in frames)).values()
        result[..., nodes] = values
    return result.reshape(len(frames), 3, 3, *space.nodes.shape)
