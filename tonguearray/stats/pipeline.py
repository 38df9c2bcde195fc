"""`contrast`, from any data to a result with its band, p-values and summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Box
from tonguearray.curves import Pose
from tonguearray.errors import InputError
from tonguearray.grid import AXES, apply_affine
from tonguearray.schema import validate
from tonguearray.stats import atlas_motion, averages, engine, speakers, traces, variables, words
from tonguearray.stats.columns import combinations, one_of_each
from tonguearray.stats.design import Design, find_design
from tonguearray.stats.observations import Observations, Question, observe
from tonguearray.stats.regression import sums
from tonguearray.stats.rotation import Draws
from tonguearray.stats.stages import Stages, set_up
from tonguearray.stats.variables import Names, affine_name, as_list, image_dims
from tonguearray.store import provenance
from tonguearray.store.identity import digest
from tonguearray.tasks import inside, task

_DRAWS = (20, 1_000_000)
_LEADING = {
    "level_mean": ("level",),
    "speaker_mean": ("speaker", "level"),
    "speaker_difference": ("speaker", "pair"),
}
_UNITLESS = ("p_value", "speakers", "agreeing", "t", "df")


def contrast(
    data: xr.Dataset | xr.DataArray,
    *,
    by: str,
    levels: Sequence[object] | None = None,
    within: Names = None,
    adjust_for: Names = None,
    interaction: str | None = None,
    items: str | bool | None = None,
    where: Mapping[str, Any] | None = None,
    variable: Names = None,
    permutations: int = 5000,
    seed: int = 0,
    align: bool | None = None,
    blocks: bool | None = None,
    predicted: bool = False,
    speaker_images: bool = False,
) -> xr.Dataset:
    """Test whether the data differs between conditions or groups, and find where, when and by how much.

    The test is paired if speakers have both levels, and between groups otherwise. As in a mixed model, both
    speakers and words count as samples. Gaps are left out.

    Parameters
    ----------
    data
        Tokens, contours, EMA, measures, gestures, an atlas, or any DataArray with a coordinate ``speaker`` or
        ``subject``. The frames of a recording are averaged, so take `tokens` to compare time courses.
    by
        The column that holds the conditions, or a number such as age.
    levels
        Which conditions, in order: the difference is the second minus the first. By default all, sorted.
    within
        Columns to balance, such as the vowel. Their values count alike, if they come with every level.
    adjust_for
        Numbers of the tokens or the speakers, such as speech rate or age. The levels are compared at equal
        values of them.
    interaction
        Test how the difference itself differs between this column's levels, or changes with this number.
    items
        The column that names the words, so that the result holds for new words too. By default it is
        ``word``, or else the parent word or the prompt. With False, the result holds for these words only.
    where
        Use only the tokens with these values, as in ``{"vowel": ["a", "i"]}``.
    variable
        What to compare, if not the data's main variable or all its measures. For an atlas: "position" (the
        default), "range" of motion, "timing", or a muscle figure such as "muscle_fibre_strain".
    permutations, seed
        How many random draws to judge the data against, and which.
    align
        By default, different ultrasound sessions are aligned by their palates, or else compared in shape
        only, and EMA is compared as recorded. True lays EMA sessions over each other too. False says that
        all data is in one frame already.
    blocks
        Whether to compare one speaker's tokens in blocks of time, as a session drifts. By default this is
        done if the levels follow each other. Give False if the tokens were only sorted after recording.
    predicted
        Also use the points of contours that were predicted and not measured.
    speaker_images
        Keep each speaker's own mean images and their difference, which show that person's face.

    Returns
    -------
    xarray.Dataset
        Of kind ``contrast``. ``difference``, its simultaneous 95% band from ``low`` to ``high``, the
        corrected ``p_value``, ``t``, ``se`` and ``df`` have the data's own dimensions, after ``pair`` if
        there are over two levels. For a number, ``difference`` is the slope. Also ``overall_p``,
        ``level_mean``, ``speaker_difference``, each speaker's own ``speaker_p``, the finding in words as
        ``attrs["summary"]``, for an interaction ``simple_difference`` at each of its levels, and for an atlas
        ``peak_position`` and ``peak_frame``.

    Examples
    --------
    >>> stops = ta.annotations.tokens(ta.phantom.voicing_study(), match="[td]")
    >>> result = ta.stats.contrast(stops, by="voicing", levels=["voiceless", "voiced"], within="vowel")
    >>> round(float(result["difference"].sel(point=15, space="x"))), float(result["overall_p"]) < 0.01
    (2, True)
    """
    draws = _draws(permutations, seed)
    asked = Question(by, levels, as_list(within), as_list(adjust_for), interaction, items, where or {})
    seen = observe(data, asked, variable, predicted=predicted)
    stages = set_up(design := find_design(seen.tokens, blocks))
    if align is not False and not design.alone:
        variables.check_template(seen.values, seen.data)
    if align is not False and design.apart:
        seen = replace(seen, values=variables.across_sessions(seen.values, seen.data, seen.notes))
    settings = _settings(seen, stages, asked) | {"permutations": draws.size, "seed": draws.seed}
    settings |= {"align": align, "blocks": blocks, "predicted": predicted, "speaker_images": speaker_images}

    grid = averages.boxes(seen.places.shape, averages.BLOCK_VALUES // len(stages.model.owner))
    frame, means_in = _cell_means(seen, stages, grid, align)
    own = speaker_images or not (image_dims(seen.places) == AXES and seen.places.name in ("image", "mask"))
    result = _compared(seen, engine.Job(stages, draws), grid, means_in, speakers=own)
    result.attrs |= provenance(settings, result.attrs["inputs"])
    peak = words.peak_of(result)
    at_peak = speakers.each_speaker(seen, design, frame, peak, draws, blocks) | _peak_place(
        result, peak, seen
    )
    result = result.assign(at_peak | _agreeing(seen, stages, peak, means_in) | _palates(seen, design, frame))
    notes = [*design.notes, *seen.notes, *_about_gaps(result, seen, stages, grid, means_in)]
    summary = words.summary(result, design, peak, notes)
    return validate(result.assign_attrs(kind="contrast", design=design.name, peak=peak, summary=summary))


def _draws(permutations: int, seed: int) -> Draws:
    if not (isinstance(permutations, int | np.integer) and _DRAWS[0] <= permutations <= _DRAWS[1]):
        raise InputError(f"Give from {_DRAWS[0]} to {_DRAWS[1]:,} permutations, not {permutations}.")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
    return Draws(int(permutations), int(seed))


def _settings(seen: Observations, stages: Stages, asked: Question) -> dict[str, Any]:
    design, tokens = stages.design, stages.design.tokens
    return {
        "by": tokens.by.name,
        "levels": stages.levels[0],
        "numeric": tokens.by.numeric,
        "within": [each.name for each in tokens.within],
        "adjust_for": [each.name for each in tokens.covariates],
        "interaction": tokens.factors[1].name if tokens.factors[1:] else None,
        "items": tokens.word.name if tokens.word and design.new_words else None,
        "units": design.units,
        "variable": seen.places.name,
        "where": {name: [*map(str, np.atleast_1d(each))] for name, each in asked.where.items()},
    }


def _cell_means(
    seen: Observations, stages: Stages, grid: np.ndarray, align: bool | None
) -> tuple[traces.Frame, Callable[[Box], Any]]:
    """Return the common frame, and a function that gives the cells' means in a box, or a task for them."""
    tokens, shape = stages.design.tokens, seen.places.shape
    frame, session = traces.Frame(np.unique(tokens.session)), tokens.session[one_of_each(stages.cell)]
    if grid.size > 1 and not traces.are_traces(seen.places):
        return frame, lambda box: task(frame.means, inside(seen.sums(tokens, stages.cell, box)), session, ())
    (found,) = averages.run([seen.sums(tokens, stages.cell)], "Averaging")
    if traces.are_traces(seen.places):
        frame = traces.find_frame(seen, stages.design, stages.cell, found, align)
    whole = [each.reshape(-1, *shape) for each in frame.means(found, session, shape)]
    return frame, lambda box: tuple(each[:, *box].reshape(len(each), -1) for each in whole)


def _compared(
    seen: Observations, job: engine.Job, grid: np.ndarray, means_in: Callable[[Box], Any], *, speakers: bool
) -> xr.Dataset:
    """Test every place, and label the result."""
    places, stages = seen.places, job.stages
    wanted = np.broadcast_to(True, places.shape)
    if "tested" in places.coords:
        wanted = places["tested"].variable.set_dims(places.sizes).values
    if image_dims(places):
        job = engine.with_floors(job, grid, means_in, wanted)
    dtype = np.float32 if image_dims(places) else np.result_type(places.dtype, np.float32)
    arrays, digests = engine.over_blocks(job, grid, means_in, wanted, dtype, speakers=speakers)
    if np.isnan(arrays["p_value"]).all():
        raise InputError(
            f"No place is measured in every level in enough {stages.design.units} to be compared. Check the "
            "data for gaps."
        )
    found: dict[str, Any] = {"overall_p": float(np.nanmin(arrays["p_value"])), "smallest_p": 0.0}
    coords: dict[Any, Any] = {
        n: each.variable for n, each in places.coords.items() if n != "tested" and each.dims
    }
    coords |= {"level": stages.levels[0], "speaker": _unit_names(stages.design), "pair": stages.pairs[0]}
    if stages.levels[1:]:
        coords |= {"interaction_level": stages.levels[1], "simple_pair": stages.pairs[1]}
    lone = [dim for dim in ("pair", "simple_pair") if len(coords.get(dim, ())) == 1]
    for name, values in arrays.items():
        dims = (
            ("simple_pair", "interaction_level")
            if name.startswith("simple_")
            else _LEADING.get(name, ("pair",))
        )
        dims = tuple(dim for dim in dims if dim not in lone)
        units = (
            {}
            if name.removeprefix("simple_") in _UNITLESS or "units" not in places.attrs
            else {"units": places.attrs["units"]}
        )
        found[name] = (
            (*dims, *places.dims),
            values.reshape((*(len(coords[dim]) for dim in dims), *places.shape)),
            units,
        )
    coords = {
        name: each.compute() if isinstance(each, xr.Variable) else each
        for name, each in coords.items()
        if name not in lone
    }
    return xr.Dataset(found, coords, {"inputs": digest(digests)})


def _unit_names(design: Design) -> list[str]:
    """Name the speakers, or each set of them that was matched."""
    if design.alone or design.units == "speakers":
        return design.tokens.speakers
    return [" and ".join(design.tokens.take(design.unit == n).speakers) for n in range(design.unit.max() + 1)]


def _agreeing(
    seen: Observations, stages: Stages, peak: dict[str, int], means_in: Callable[[Box], Any]
) -> dict[str, Any]:
    """Say whether each speaker goes with the difference at the peak, as 1, or against it, as -1."""
    if stages.design.alone:
        return {}
    box = tuple(slice(peak[str(dim)], peak[str(dim)] + 1) for dim in seen.places.dims)
    (sides,) = averages.run([task(engine.sides, stages, peak.get("pair", 0), inside(means_in(box)))], "")
    return {"speaker_agrees": ("speaker", sides)}


def _palates(seen: Observations, design: Design, frame: traces.Frame) -> dict[str, Any]:
    """Return the palate of each speaker's first session, to draw their tongues under."""
    if not traces.are_traces(seen.places) or not (design.alone or design.units == "speakers"):
        return {}
    session = frame.sessions.searchsorted(design.tokens.session)
    first = np.unique(combinations(design.tokens.speaker.values[one_of_each(session)]), return_index=True)[1]
    if (palates := traces.palates_of(seen, traces.subjects_of(seen, design, session)[first])) is None:
        return {}
    if frame.pose:
        palates[..., :2] = Pose(frame.pose.matrix[first], frame.pose.shift[first])(palates[..., :2])
    return {"palate": (("speaker", "palate_point", "space"), palates, {"units": "mm"})}


def _about_gaps(
    result: xr.Dataset, seen: Observations, stages: Stages, grid: np.ndarray, means_in: Callable[[Box], Any]
) -> list[str]:
    """Tell of the gaps. Those of an image lie at the edge of the scanner's view, and are left untold."""
    if image_dims(seen.places):
        return []
    by = stages.design.tokens.by
    level = by.codes[one_of_each(stages.cell)]
    found = averages.run([task(_level_counts, level, inside(means_in(box))) for box in grid.flat], "")
    return words.about_gaps(result, by, np.hstack(found), seen.unmeasured)  # boxes follow the places' order


def _level_counts(level: np.ndarray, means: engine.Means) -> np.ndarray:
    return sums(means[1] * np.isfinite(means[0]), level)


def _peak_place(result: xr.Dataset, peak: dict[str, int], seen: Observations) -> dict[str, Any]:
    """Where and when the peak is, with the geometry and the image that a map of it needs."""
    places = seen.places
    found: dict[str, Any] = {}
    if "frame" in peak and result["frame"].dtype.kind in "iu":
        found["peak_frame"] = result["frame"].values[peak["frame"]]
    if image_dims(places) and "affine" in places.attrs and places.sizes.get("component", 3) == 3:
        affine = np.asarray(places.attrs["affine"], float)
        voxel = [result[dim].values[peak[dim]] for dim in reversed(image_dims(places))]
        found |= {
            affine_name(places): (("row", "column"), affine),
            "peak_position": ("component", apply_affine(affine, voxel)),
        }
        if seen.data.attrs.get("kind") in atlas_motion.ATLASES and affine_name(places) != "affine":
            found |= atlas_motion.mean_image(seen.data, peak.get("frame"))
    return found
