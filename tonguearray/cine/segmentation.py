"""Masks for every frame, from the few that are traced."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from tonguearray.blocks import Span, assembled, lengths, piece, spans
from tonguearray.cine.added import Tracing, with_tracings
from tonguearray.cine.carrying import Study
from tonguearray.cine.doubts import worth_tracing
from tonguearray.cine.mask_check import check_mask
from tonguearray.cine.movies import Movie, evenly, movies_of
from tonguearray.cine.packing import Arrays, packed, unpacked
from tonguearray.cine.regions import UNTRACED
from tonguearray.cine.speakers import speakers_of
from tonguearray.cine.tracings import gathered, in_template, lent
from tonguearray.errors import InputError
from tonguearray.registration.pair import check_alike, check_grid
from tonguearray.registration.pyramid import working_order
from tonguearray.schema import validate
from tonguearray.store import fingerprint, provenance, staging
from tonguearray.store.parts import Parts
from tonguearray.store.stage import Stage
from tonguearray.tasks import Piece

_MOST_LENDERS, _MOST_TRACINGS = 5, 16  # recordings whose tracings one recording uses, and tracings of each
_RUNS = 4  # of frames in one task, so that it far outlasts the work of scheduling it
_SAMPLE_FRAMES, _SAMPLE_BYTES = (8, 64), 100 << 20  # how much of a movie stands for all of it


def segment(
    cine: xr.Dataset,
    url: str | os.PathLike,
    *,
    add: Mapping[tuple[str, int], Tracing] | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Give every frame a mask, from one traced frame a speaker.

    The speaker's motion is followed, which carries the labels to every frame. Their edges are then fitted to
    the frame's own edges between tissue and air. Subjects with the same ``speaker`` share their tracings. A
    speaker who has none borrows from up to five others.

    Parameters
    ----------
    cine
        A ``cine`` dataset, or any selection of one, with at least one traced frame. Any labels may be used.
        A mask that does not lie on its image is refused, and so are labels that are swapped between frames.
    url
        Where to write the store. After an interruption, the same call does only the rest.
    add
        Further tracings by subject and frame, such as ``{("F1", 20): "tracing.nii.gz"}``. If ``cine`` is an
        earlier result, only these subjects' speakers are done again.
    overwrite
        Replace an earlier store, once the new one is whole.

    Returns
    -------
    xarray.Dataset
        The ``cine`` store, opened, with a ``mask`` in every frame that has an image. ``tissue`` is the share
        of each voxel in and beside it that is not air, from 0 to 255. ``traced`` frames keep their masks
        exactly. The others have a ``confidence`` from 0 to 1, and ``trace_next`` marks those that are most
        worth tracing. ``borrowed`` marks the subjects whose speaker has no tracing.

    Examples
    --------
    >>> cine = ta.phantom.cohort(1, frames=3, shape=(48, 48, 1)).load()
    >>> cine.has_mask[:, 1:] = False
    >>> ta.cine.segment(cine, "masks.zarr").has_mask.values
    array([[ True,  True,  True]])
    """
    cine = validate(cine, "cine").copy()
    speakers, todo = speakers_of(cine), np.ones(cine.sizes["subject"], bool)
    if add:
        cine = with_tracings(cine, add)
        if "confidence" in cine and cine["confidence"].notnull().any("frame").all():
            todo = np.isin(speakers, speakers[np.isin(cine["subject"], [name for name, _ in add])])
    if "mask" not in cine:
        raise InputError(UNTRACED)
    with staging(url, overwrite=overwrite) as stage:
        attrs = provenance({}, fingerprint(cine))
        stage.resume(attrs)
        some = cine if todo.all() else cine.isel(subject=todo)
        blocks, found = _segmented(stage, some, speakers[todo], np.flatnonzero(todo))
        kept = spans(lengths(cine) * ~todo, cine["image"])
        for name in ("mask", "tissue"):
            parts = {span: piece(cine[name], span) for span in kept}
            parts |= {span: partial(_load, movie, part, name) for span, (movie, part) in blocks.items()}
            cine[name] = cine["image"].dims, assembled(cine["image"].shape, np.uint8, parts)
        for name, values in found.items():
            whole = values if todo.all() else cine[name].values.copy()
            whole[todo] = values
            cine[name] = ("subject", "frame")[: values.ndim], whole
        return stage.seal(cine.assign_attrs(attrs))


def _segmented(
    stage: Stage, cine: xr.Dataset, speakers: np.ndarray, places: np.ndarray
) -> tuple[dict[Span, tuple[Movie, str]], Arrays]:
    """Run all steps. Return the parts that hold the masks of the subjects at ``places``, and the rest."""
    movies = movies_of(cine, stage)
    has_mask = np.array([movie.labels.any(axis=1) for movie in movies])
    measured = np.array([movie.measured for movie in movies])
    traced = has_mask & np.asarray(cine.get("traced", True))
    borrowed = ~np.isin(speakers, speakers[(traced & measured).any(axis=1)])
    # Masks that nobody traced are an earlier result, or else were carried here from an atlas.
    earlier = borrowed & (has_mask >= measured).all(axis=1) & ~borrowed.all()
    sources = np.where(borrowed[:, None], has_mask & ~earlier[:, None], traced) & measured
    lenders = _lenders(movies, sources.any(axis=1), speakers, borrowed)
    studies, tracings, blocks, tasks = {}, {}, {}, {}
    for n, movie in enumerate(movies):
        sample = movie.spread(np.clip(_SAMPLE_BYTES // (4 * math.prod(movie.grid.shape)), *_SAMPLE_FRAMES))
        studying = _studied, movie, sample, np.flatnonzero(sources[n]), not borrowed[n]
        studies[f"study/{movie.folder}"] = _sized(movie, len(sample), *studying)
        placing = _placed, stage.parts, movie.folder, lenders[n], movie.name, borrowed[n]
        tracings[f"tracings/{movie.folder}"] = _sized(movie, len(sample), *placing)
    stage.run("Learning speakers", studies)
    stage.run("Placing tracings", tracings)
    for span in spans(lengths(cine), cine["image"], most=_RUNS * movies[0].run):
        # A task carries only its own frames' tables. Those of a long movie would outweigh the images.
        movie, part = movies[span.subject].during(span.frames), f"masks/{span.subject}/{span.start}"
        tasks[part] = _sized(movie, movie.length, _labelled, movie, traced[span.subject, span.frames])
        blocks[span] = movie, part
    confidence = np.full(traced.shape, np.nan, np.float32)
    for span, own in zip(blocks, stage.run("Segmenting", tasks, keep=["confidence"]), strict=True):
        confidence[span.subject, span.frames] = own["confidence"]
    found = {"has_mask": traced | measured, "traced": traced, "confidence": confidence, "borrowed": borrowed}
    found["trace_next"] = worth_tracing(np.where(traced, np.nan, confidence), cine["time"].values, speakers)
    return {span._replace(subject=int(places[span.subject])): each for span, each in blocks.items()}, found


def _lenders(
    movies: list[Movie], has: np.ndarray, speakers: np.ndarray, borrowed: np.ndarray
) -> list[list[str]]:
    """Return the folders of the recordings whose tracings each one uses: its speaker's, or else others'."""
    if not has.any():
        raise InputError(UNTRACED)
    own: dict[str, list[int]] = {}
    for n in sorted(np.flatnonzero(has).tolist(), key=lambda n: (borrowed[n], speakers[n], movies[n].name)):
        own.setdefault(speakers[n], []).append(n)
    others, lenders = [first for first, *_ in own.values()][:_MOST_LENDERS], []
    for n, movie in enumerate(movies):
        check_grid(movie.grid, f"Subject {movie.name}")
        if not movie.measured.any():
            raise InputError(f"Subject {movie.name} is constant or NaN in every frame. Leave it out.")
        chosen = [*dict.fromkeys(([n] if has[n] else []) + own.get(speakers[n], others)[:_MOST_LENDERS])]
        check_alike({f"Subject {movies[k].name}": movies[k].grid for k in (n, *chosen)})
        lenders.append([movies[k].folder for k in chosen])
    return lenders


def _sized(movie: Movie, frames: int, function: Callable[..., Arrays], *arguments: object) -> Piece:
    """Return a task that works on so many of a movie's frames. By that, small ones are run together."""
    return Piece(partial(function, *arguments), 4 * frames * math.prod(movie.grid.shape))


def _studied(movie: Movie, sample: np.ndarray, sources: np.ndarray, traced: bool) -> Arrays:
    """Study a recording, and carry its own tracings to its template."""
    study = Study.of(movie.stack(sample))
    if not sources.size:
        return packed(study)
    firsts = movie.labels[sources].argmax(axis=0)  # a label may be traced in one frame only
    chosen = sources[np.union1d(evenly(len(sources), min(_MOST_TRACINGS, len(sample))), firsts)]
    names = [f"subject {movie.name}, frame {number}" for number in movie.frames[chosen]]
    for n, name in zip(chosen, names if traced else (), strict=False):
        check_mask(movie.read([n])[0], movie.read([n], "mask")[0], movie.grid, f"{name},")
    masks = movie.stack(chosen, "mask").values.astype(np.uint8)
    return packed(study) | in_template(study, movie.stack(chosen), masks, names)


def _placed(parts: Parts, folder: str, lenders: Sequence[str], name: str, borrowed: bool) -> Arrays:
    """Return all the tracings that label a recording, in its template."""
    saved = {each: parts.load(f"study/{each}") for each in {folder, *lenders}}
    study = unpacked(Study, saved[folder])
    tracings = [saved[each] if each == folder else lent(study, saved[each]) for each in lenders]
    return gathered(study, tracings, name, borrowed)


def _labelled(movie: Movie, traced: np.ndarray) -> Arrays:
    """Return the ``mask``, ``tissue`` and ``confidence`` of a few runs of frames."""
    mask = movie.read(np.arange(movie.length), "mask") * traced[:, None, None, None]
    found = {"mask": mask, "tissue": np.uint8(255) * (mask > 0), "confidence": np.where(traced, 1, np.nan)}
    study = unpacked(Study, movie.parts.load(f"study/{movie.folder}"))
    tracings, order = movie.parts.load(f"tracings/{movie.folder}"), (0, *np.add(working_order(movie.grid), 1))
    measured = np.flatnonzero(movie.measured)
    for run in np.unique(measured // movie.run):
        seen = measured[measured // movie.run == run]
        own, new = study.labelled(study.follow(movie.stack(seen), movie.times[seen]), tracings), ~traced[seen]
        found["tissue"].transpose(order)[seen] = own["tissue"]
        mask.transpose(order)[seen[new]] = own["mask"][new]
        found["confidence"][seen[new]] = own["confidence"][new]
    return found


def _load(movie: Movie, part: str, name: str) -> np.ndarray:
    """Return a part's voxels at their place in the dataset, whose padding may come first."""
    values = movie.parts.load(part, name)[name]
    return np.pad(values, [(0, 0), *((along.start, 0) for along in movie.box)])
