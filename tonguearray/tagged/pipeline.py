"""From cine stores of tagged movies to a store of motion and strain."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, assembled, padded, spans
from tonguearray.cine.movies import Movie, movies_of, own_box, own_grid
from tonguearray.cine.stacks import Scan, fingerprint_of, stores_of
from tonguearray.errors import InputError
from tonguearray.grid import AXES, Grid, on_grid, scaling, transposed
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, working_order
from tonguearray.registration.transform import Transform
from tonguearray.schema import KINDS, validate
from tonguearray.store import provenance, staging
from tonguearray.store.parts import Parts
from tonguearray.tagged.agreement import agreement
from tonguearray.tagged.following import follow, nodes_for
from tonguearray.tagged.inputs import match, tags_in
from tonguearray.tagged.pattern import Tags
from tonguearray.tagged.strain import axes_of, strain_of
from tonguearray.tasks import task

_VARIABLES = KINDS["tagged"].variables
_IMAGES = ("displacement", "strain", "principal_strain", "volume_change", "picture")


def track(
    stacks: xr.Dataset | Iterable[xr.Dataset] | Mapping[str, xr.Dataset],
    url: str | os.PathLike[str],
    *,
    start: int = 0,
    frames: int | None = None,
    correct: bool = True,
    overwrite: bool = False,
) -> xr.Dataset:
    """Measure each subject's motion and strain from tagged MRI.

    The tags' spacing and direction are found from the images. In a volume, the tissue keeps its volume.
    Each movie is first moved, and put in step, to match the first. One of another speaker is refused.

    Parameters
    ----------
    stacks
        ``cine`` datasets of tagged movies with one frame rate: three stacks with a direction of tags
        each, or one slice with a grid of tags or with two directions. Give both movies of a CSPAMM pair.
        The first dataset gives the axes, times and covariates.
    url
        Where to write the store. After an interruption, the same call does only the remaining subjects.
    start
        Measure from this frame, if the tags were laid only after the first, or if a movie runs ahead.
    frames
        Use only this many frames, as when the movies differ in length.
    correct
        False trusts the movies' positions and frame numbers, and does not compare their anatomy.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``tagged`` store, opened. ``displacement`` (LPS mm), ``strain``, ``principal_strain`` and
        ``volume_change`` describe the tissue that lies at each voxel in the first frame. Strain is NaN
        where the tags cannot be read. ``stack_shift`` and ``stack_lag`` say how each movie was corrected.

    Examples
    --------
    >>> speaker = ta.phantom.TaggedSpeaker(1, frames=2, shape=(72, 72, 1))
    >>> result = ta.tagged.track(ta.phantom.tagged_stacks([speaker], grid=True), "tracked.zarr")
    >>> result.tag_spacing.values.round().tolist()
    [[12.0, 12.0]]
    """
    if not (stores := stores_of(stacks)):
        raise InputError("There is nothing to track. Give a cine store for each direction of tags.")
    if start < 0 or (frames is not None and frames < 2):
        raise InputError(f"start must be 0 or more and frames 2 or more, but they are {start} and {frames}.")
    with staging(url, overwrite=overwrite, kind="tagged") as stage:
        subjects = match(stores, slice(start, frames and start + frames))
        settings = {"start": start, "frames": frames, "correct": correct}
        attrs = {"kind": "tagged"} | provenance(settings, fingerprint_of(stores))
        stage.resume(attrs)
        movies = [movies_of(store, stage, f"stack{n}") for n, store in enumerate(stores)]
        inputs = [([movies[s.store][s.row] for s in scans], scans[0].frames) for scans in subjects.values()]
        # Every subject's tags are checked before any is tracked, so that a wrong file is refused early.
        jobs = {f"tags/{n}": task(_find, name, *inputs[n], correct) for n, name in enumerate(subjects)}
        stage.run("Finding the tags", jobs)
        stage.run(
            "Tracking", {f"motion/{n}": task(_follow, stage.parts, n, *own) for n, own in enumerate(inputs)}
        )
        first = stores[0].isel(frame=slice(start, None))
        return stage.seal(_result(stage.parts, first, subjects).assign_attrs(attrs))


def transform(result: xr.Dataset, subject: str, frame: int) -> Transform:
    """Return the map that takes a subject's tissue from the first frame to another.

    Parameters
    ----------
    result
        What `track` gave.
    subject
        The subject's name.
    frame
        The frame's number.

    Returns
    -------
    Transform
        Between points in the scanner's LPS mm. Where strain is NaN, it only carries on from nearby tissue.

    Examples
    --------
    >>> speaker = ta.phantom.TaggedSpeaker(1, frames=2, shape=(72, 72, 1))
    >>> result = ta.tagged.track(ta.phantom.tagged_stacks([speaker], grid=True), "tracked.zarr")
    >>> ta.tagged.transform(result, "S01", 1).map_points([[0, -10, -5]]).shape
    (1, 3)
    """
    result = validate(result, "tagged")
    names = result.subject.values.tolist()
    if subject not in names:
        raise InputError(f"There is no subject {subject!r}. The subjects are {', '.join(names[:12])}.")
    row, numbers = names.index(subject), result.frame.values
    own = numbers[np.isfinite(result.time.values[row])].tolist()
    if frame not in own:
        span = f"Its frames run from {own[0]} to {own[-1]}." if own else "Widen the selection."
        raise InputError(f"{subject} has no frame {frame!r}. {span}")
    grid = own_grid(result, row)
    steps = result.displacement[row, numbers.tolist().index(frame)].values[:, *own_box(result, row)]
    like = on_grid(np.broadcast_to(np.float32(0), grid.shape), grid)
    return Transform((Field.from_mm(steps, grid), np.eye(4)), like, like)


def _find(name: str, movies: Sequence[Movie], frames: np.ndarray, correct: bool) -> dict[str, np.ndarray]:
    """Return a subject's tags as a table, the grid for tracking, and each movie's correction."""
    uncorrected: dict[str, Any] = {"matrix": np.eye(4), "shift": 0.0, "lag": 0, "likeness": np.nan}
    each = [uncorrected] * len(movies)

    def survey() -> tuple[list[np.ndarray], list[Grid], list[list[Tags]], Grid]:
        images, grids = _corrected(movies, frames, *([own[key] for own in each] for key in ("matrix", "lag")))
        tags = tags_in(name, grids, images)
        firsts = [Image.of(values[0], grid) for values, grid in zip(images, grids, strict=True)]
        return images, grids, tags, nodes_for(firsts, tags, name)

    images, grids, tags, nodes = survey()
    if correct and len(movies) > 1:
        spacing = max(own.spacing for some in tags for own in some)
        for n in range(1, len(movies)):
            title = f"Movie {n + 1} of {name}"
            each[n] = agreement((images[0], grids[0]), (images[n], grids[n]), spacing, title)
            if (lacking := -(frames[0] + each[n]["lag"])) > 0:
                raise InputError(
                    f"{title} runs {-each[n]['lag']} frame(s) ahead of the first, so it lacks the moment "
                    f"from which motion counts. Move the start on by {lacking} with --start."
                )
        tags, nodes = survey()[2:]
    rows = [(n, *each.wave, each.phase, each.folded) for n, some in enumerate(tags) for each in some]
    found = {"tags": np.array(rows), "shape": np.array(nodes.shape), "affine": nodes.affine}
    return found | {key: np.array([own[key] for own in each]) for key in each[0]}


def _corrected(
    movies: Sequence[Movie], frames: np.ndarray, matrices: Iterable[np.ndarray], lags: Iterable[int]
) -> tuple[list[np.ndarray], list[Grid]]:
    """Return each movie's images at the first one's ``frames``, NaN past its end, and where they lie."""
    images = []
    for movie, lag in zip(movies, lags, strict=True):
        own = movie.read(frames[frames + lag < len(movie.frames)] + lag)
        images.append(padded([own], (len(frames), *movie.grid.shape))[0])
    return images, [
        Grid(one.grid.shape, to @ one.grid.affine) for one, to in zip(movies, matrices, strict=True)
    ]


def _found(parts: Parts, number: int) -> tuple[list[list[Tags]], Grid]:
    part = parts.load(f"tags/{number}")
    tags: list[list[Tags]] = [[] for _ in np.unique(part["tags"][:, 0])]
    for movie, *wave, phase, folded in part["tags"].tolist():
        tags[int(movie)].append(Tags(np.array(wave), phase, bool(folded)))
    return tags, Grid(tuple(part["shape"].tolist()), part["affine"])


def _follow(parts: Parts, number: int, movies: Sequence[Movie], frames: np.ndarray) -> dict[str, np.ndarray]:
    """Track a subject. Each frame's arrays have their own keys, so that they can be read alone."""
    tags, nodes = _found(parts, number)
    images, grids = _corrected(movies, frames, *parts.load(f"tags/{number}", "matrix", "lag").values())
    moments = (list(map(Image.of, moment, grids)) for moment in zip(*images, strict=True))
    pictures, plane = _pictures(images[0], grids[0], tags[0], nodes.centre)
    part, counts = {"picture_affine": plane.affine, "picture_shape": np.array(plane.shape)}, []
    for n, (motion, readable) in enumerate(follow(moments, tags, nodes)):
        part |= {f"steps/{n}": motion.steps, f"readable/{n}": readable, f"picture/{n}": pictures[n]}
        counts.append(readable.sum())
    return part | {"readable": np.minimum(np.array(counts) / max(counts[0], 1), 1)}


def _pictures(movie: np.ndarray, grid: Grid, tags: list[Tags], centre: np.ndarray) -> tuple[np.ndarray, Grid]:
    """Return the slice through ``centre`` as it was acquired, or the sagittal one that shows the tags."""
    ways = grid.affine[:3, :3] / grid.spacing
    crossing = np.abs([each.direction @ ways for each in tags]).max(axis=0)
    across = int(
        np.argmax(9 * (grid.size == 1) + grid.spacing / grid.spacing.max() + np.abs(ways[0]) / 9 - crossing)
    )
    at = int(np.clip(np.rint(grid.to_index(centre)[across]), 0, grid.size[across] - 1))
    order = (2 - across, *(axis for axis in range(3) if axis != 2 - across))
    turned = transposed(grid, order)
    plane = Grid((1, *turned.shape[1:]), turned.affine @ scaling(1, (0, 0, at)))
    return np.take(movie, at, axis=3 - across)[:, None], plane


def _result(parts: Parts, first: xr.Dataset, subjects: dict[str, list[Scan]]) -> xr.Dataset:
    """Return the whole dataset. Its images are worked out from the parts while it is written."""
    found = [_found(parts, n) for n in range(len(subjects))]
    small = [
        parts.load(f"motion/{n}", "picture_affine", "picture_shape", "readable") for n in range(len(found))
    ]
    orders = [np.argsort(working_order(scans[0].grid)).tolist() for scans in subjects.values()]
    grids = [transposed(nodes, order) for (_, nodes), order in zip(found, orders, strict=True)]
    listed = [[(n, each) for n, some in enumerate(tags) for each in some] for tags, _ in found]
    lengths = [len(scans[0].frames) for scans in subjects.values()]
    tables = {
        "affine": np.array([grid.affine for grid in grids]),
        "extent": np.array([grid.shape for grid in grids]),
        "length": np.array(lengths),
        "picture_affine": np.array([each["picture_affine"] for each in small]),
        "readable": padded([each["readable"] for each in small]),
        "tag_stack": padded([[n for n, _ in own] for own in listed], dtype=float),
        "tag_spacing": padded([[each.spacing for _, each in own] for own in listed]),
        "tag_direction": padded([[each.direction for _, each in own] for own in listed]),
    }
    for key in ("shift", "lag", "likeness"):
        tables[f"stack_{key}"] = np.array(
            [parts.load(f"tags/{n}", key)[key] for n in range(len(found))], float
        )
    sizes = dict(zip(AXES, tables["extent"].max(axis=0).tolist(), strict=True))
    sizes |= {"subject": len(found), "frame": max(lengths), "tag": tables["tag_stack"].shape[1]}
    coords = {dim: np.arange(size) for dim, size in sizes.items()}
    coords |= {"subject": np.array(list(subjects), object), "frame": first.frame.values[: max(lengths)]}
    coords |= dict.fromkeys(("component", "along"), np.array(list("xyz"), object))
    widest = np.max([each["picture_shape"] for each in small], axis=0).tolist()
    sizes |= {f"picture_{axis}": size for axis, size in zip(AXES, widest, strict=True)}
    sizes |= {"component": 3, "along": 3, "principal": axes_of(grids[0].shape)}
    images = {name: _lazy(parts, name, sizes, lengths, orders) for name in _IMAGES}
    variables = {name: (_VARIABLES[name].dims, values) for name, values in (tables | images).items()}
    # Times, events, tiers and covariates are those of the first store.
    covariates = [name for name, each in first.coords.items() if each.dims == ("subject",)]
    kept = [name for name in _VARIABLES if name in first and name not in (*variables, *coords)]
    table = first.isel(frame=slice(max(lengths)))[[*kept, *covariates]].drop_vars("subject")
    return xr.Dataset(variables, coords).merge(table)


def _lazy(parts: Parts, name: str, sizes: dict[str, int], lengths: list[int], orders: list) -> object:
    shape = tuple(sizes[dim] for dim in _VARIABLES[name].dims)
    runs = spans(lengths, np.broadcast_to(np.float32(0), shape))
    return assembled(
        shape, np.float32, {run: task(_block, parts, name, run, orders[run.subject]) for run in runs}
    )


def _block(parts: Parts, name: str, run: Span, order: list[int]) -> np.ndarray:
    """Return a run of frames of an image variable, with its axes in the ``order`` of the input's."""
    part, numbers = f"motion/{run.subject}", range(run.start, run.stop)
    if name == "picture":
        return np.stack(list(parts.load(part, *(f"picture/{n}" for n in numbers)).values()))
    nodes, frames = _found(parts, run.subject)[1], []
    for n in numbers:
        steps, readable = parts.load(part, f"steps/{n}", f"readable/{n}").values()
        motion = Field(steps, nodes)
        frames.append(motion.to_mm() if name == "displacement" else strain_of(motion, readable, name))
    return np.moveaxis(np.stack(frames), np.array(order) - 3, (-3, -2, -1))
