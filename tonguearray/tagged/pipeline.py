"""From cine stores of tagged movies to a store of motion and strain."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, assembled, padded, spans
from tonguearray.cine.movies import own_box, own_grid
from tonguearray.cine.packing import Arrays, packed, unpacked
from tonguearray.cine.stacks import Scan, copied, fingerprint_of, layout, stores_of
from tonguearray.errors import InputError
from tonguearray.grid import Grid, on_grid, scaling, transposed
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, working_order
from tonguearray.registration.transform import Transform
from tonguearray.schema import KINDS, validate
from tonguearray.store import provenance, staging
from tonguearray.store.parts import Parts
from tonguearray.tagged.agreement import Frames, Match, agreement
from tonguearray.tagged.following import follow, nodes_for
from tonguearray.tagged.inputs import match, tags_in
from tonguearray.tagged.pattern import Tags
from tonguearray.tagged.strain import axes_of, strain_of
from tonguearray.tasks import task

_VARIABLES = KINDS["tagged"].variables
_IMAGES = ("displacement", "strain", "principal_strain", "volume_change", "picture")


@dataclass(frozen=True, eq=False)
class _Survey:
    """What is found before a subject is tracked: each movie's tags and correction, and two grids.

    ``order`` puts the nodes' axes in that of the first movie's, and ``plane`` is its slice for pictures.
    """

    tags: list[list[Tags]]
    matches: list[Match]
    nodes: Grid
    order: tuple[int, ...]
    plane: Grid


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
        scans = copied(stage, stores, subjects.values())
        # Every subject's tags are checked before any is tracked, so that a wrong file is refused early.
        jobs = {f"tags/{n}": task(_survey, name, scans[n], correct) for n, name in enumerate(subjects)}
        stage.run("Finding the tags", jobs)
        surveys = [unpacked(_Survey, stage.parts.load(name)) for name in jobs]
        jobs = {f"motion/{n}": task(_follow, scans[n], survey) for n, survey in enumerate(surveys)}
        stage.run("Tracking", jobs)
        first = stores[0].isel(frame=slice(start, None))
        return stage.seal(_result(stage.parts, first, subjects, surveys).assign_attrs(attrs))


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


def _survey(name: str, scans: list[Scan], correct: bool) -> Arrays:
    """Return a subject's `_Survey`."""
    matches, start = [Match()] * len(scans), scans[0].frames[0]

    def looked() -> tuple[list[Frames], list[list[Tags]], Grid]:
        movies = _corrected(scans, matches)
        tags = tags_in(name, movies)
        return movies, tags, nodes_for([Image.of(values[0], grid) for values, grid in movies], tags, name)

    movies, tags, nodes = looked()
    if correct and len(scans) > 1:
        spacing = max(own.spacing for some in tags for own in some)
        for n in range(1, len(scans)):
            title = f"Movie {n + 1} of {name}"
            matches[n] = agreement(movies[0], movies[n], spacing, title)
            if (lacking := -(start + matches[n].lag)) > 0:
                raise InputError(
                    f"{title} runs {-matches[n].lag} frame(s) ahead of the first, so it lacks the moment "
                    f"from which motion counts. Move the start on by {lacking} with --start."
                )
        movies, tags, nodes = looked()
    order = tuple(np.argsort(working_order(scans[0].grid)))
    return packed(_Survey(tags, matches, nodes, order, _plane(scans[0].grid, tags[0], nodes.centre)))


def _corrected(scans: list[Scan], matches: list[Match]) -> list[Frames]:
    """Return each movie's images at the first one's frames, NaN past its end, and where they lie."""
    return [
        (scan.movie.read(scans[0].frames + own.lag), Grid(scan.grid.shape, own.matrix @ scan.grid.affine))
        for scan, own in zip(scans, matches, strict=True)
    ]


def _plane(grid: Grid, tags: list[Tags], centre: np.ndarray) -> Grid:
    """Return the slice through ``centre`` as it was acquired, or the sagittal one that shows the tags."""
    ways = grid.affine[:3, :3] / grid.spacing
    crossing = np.abs([each.direction @ ways for each in tags]).max(axis=0)
    merit = 9 * (grid.size == 1) + grid.spacing / grid.spacing.max() + np.abs(ways[0]) / 9 - crossing
    across = 2 - int(merit.argmax())
    turned = transposed(grid, (across, *(axis for axis in range(3) if axis != across)))
    at = np.clip(np.rint(turned.to_index(centre)[2]), 0, turned.shape[0] - 1)
    return Grid((1, *turned.shape[1:]), turned.affine @ scaling(1, (0, 0, at)))


def _follow(scans: list[Scan], survey: _Survey) -> Arrays:
    """Track a subject. Each frame's arrays have their own keys, so that they can be read alone."""
    images, grids = zip(*_corrected(scans, survey.matches), strict=True)
    moments = (list(map(Image.of, moment, grids)) for moment in zip(*images, strict=True))
    x, y, z = np.moveaxis(np.rint(grids[0].to_index(survey.plane.points())).astype(int), -1, 0)
    part, counts = Arrays(), []
    for n, (motion, readable) in enumerate(follow(moments, survey.tags, survey.nodes)):
        part |= {f"steps/{n}": motion.steps, f"readable/{n}": readable, f"picture/{n}": images[0][n, z, y, x]}
        counts.append(readable.sum())
    return part | {"readable": np.minimum(np.array(counts) / max(counts[0], 1), 1)}


def _result(
    parts: Parts, first: xr.Dataset, subjects: dict[str, list[Scan]], surveys: list[_Survey]
) -> xr.Dataset:
    """Return the whole dataset. Its images are worked out from the parts while it is written."""
    listed = [[(n, each) for n, some in enumerate(own.tags) for each in some] for own in surveys]
    tables: dict[str, list] = {
        "picture_affine": [own.plane.affine for own in surveys],
        "readable": [parts.load(f"motion/{n}", "readable")["readable"] for n in range(len(surveys))],
        "tag_stack": [[n for n, _ in own] for own in listed],
        "tag_spacing": [[each.spacing for _, each in own] for own in listed],
        "tag_direction": [[each.direction for _, each in own] for own in listed],
    }
    for key in ("shift", "lag", "likeness"):
        tables[f"stack_{key}"] = [[getattr(each, key) for each in own.matches] for own in surveys]
    result = layout(subjects, [transposed(own.nodes, own.order) for own in surveys])
    result = result.assign(
        {name: (_VARIABLES[name].dims, padded(rows, dtype=float)) for name, rows in tables.items()}
    )
    axes = np.array(list("xyz"), object)
    result = result.assign_coords(tag=np.arange(result.sizes["tag"]), component=axes, along=axes)
    widest = np.max([own.plane.shape for own in surveys], axis=0)
    sizes = {**result.sizes, "principal": axes_of(surveys[0].nodes.shape)}
    sizes |= dict(zip(_VARIABLES["picture"].dims[2:], widest, strict=True))
    for name in _IMAGES:
        shape = [sizes[dim] for dim in _VARIABLES[name].dims]
        runs = spans(result.length.values, np.broadcast_to(np.float32(0), shape))
        blocks = {run: task(_block, parts, name, run, surveys[run.subject]) for run in runs}
        result[name] = _VARIABLES[name].dims, assembled(shape, np.float32, blocks)
    # Frames, times, events, tiers and covariates are those of the first store.
    covariates = [name for name, each in first.coords.items() if each.dims == ("subject",)]
    kept = [name for name in _VARIABLES if name in first and name not in result]
    return result.merge(first.isel(frame=slice(sizes["frame"]))[[*kept, *covariates]].drop_vars("subject"))


def _block(parts: Parts, name: str, run: Span, survey: _Survey) -> np.ndarray:
    """Return a run of frames of an image variable, with its axes in the order of the input's."""
    part, numbers, frames = f"motion/{run.subject}", range(run.start, run.stop), []
    if name == "picture":
        return np.stack(list(parts.load(part, *(f"picture/{n}" for n in numbers)).values()))
    for n in numbers:
        steps, readable = parts.load(part, f"steps/{n}", f"readable/{n}").values()
        motion = Field(steps, survey.nodes)
        frames.append(motion.to_mm() if name == "displacement" else strain_of(motion, readable, name))
    return np.moveaxis(np.stack(frames), np.array(survey.order) - 3, (-3, -2, -1))
