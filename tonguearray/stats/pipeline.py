"""`contrast`, from any data to a result with its band, p-values and summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from tonguearray.blocks import Box
from tonguearray.errors import InputError
from tonguearray.grid import AXES
from tonguearray.schema import validate
from tonguearray.stats import averages, engine, speakers, traces, variables, words
from tonguearray.stats.design import find_design
from tonguearray.stats.groups import one_of_each
from tonguearray.stats.observations import Observations, Question, observe
from tonguearray.stats.result import labelled, peak_of, peak_place
from tonguearray.stats.rotation import Draws
from tonguearray.stats.stages import Stages
from tonguearray.stats.variables import Names, as_list, image_dims
from tonguearray.store import provenance
from tonguearray.store.identity import digest
from tonguearray.tasks import inside, task

_DRAWS = (20, 1_000_000)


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
    if not (isinstance(permutations, int | np.integer) and _DRAWS[0] <= permutations <= _DRAWS[1]):
        raise InputError(f"Give from {_DRAWS[0]} to {_DRAWS[1]:,} permutations, not {permutations}.")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
    draws = Draws(int(permutations), int(seed))
    asked = Question(by, levels, as_list(within), as_list(adjust_for), interaction, items, where or {})
    seen = observe(data, asked, variable, predicted=predicted)
    stages = Stages(design := find_design(seen.tokens, blocks))
    if align is not False and not design.alone:
        variables.check_template(seen.values, seen.data)
    if align is not False and design.apart:
        seen = replace(seen, values=variables.across_sessions(seen.values, seen.data, seen.notes))
    settings = _settings(seen, stages, asked) | {"permutations": draws.size, "seed": draws.seed}
    settings |= {"align": align, "blocks": blocks, "predicted": predicted, "speaker_images": speaker_images}

    places = seen.places
    grid = averages.boxes(places.shape, averages.BLOCK_VALUES // len(stages.model.owner))
    frame, means_in = _cell_means(seen, stages, grid, align)
    faces = image_dims(places) == AXES and places.name in ("image", "mask")
    arrays, digests = engine.compare(seen, stages, draws, grid, means_in, own=speaker_images or not faces)
    counts, notes = arrays.pop("counts", None), [*design.notes, *seen.notes]
    result = labelled(arrays, places, stages).assign_attrs(provenance(settings, digest(digests)))

    peak = peak_of(result)
    found = speakers.each_speaker(seen, design, frame, peak, draws, blocks)
    if not design.alone:
        means = inside(means_in(tuple(slice(peak[str(dim)], peak[str(dim)] + 1) for dim in places.dims)))
        found["speaker_agrees"] = (
            "speaker",
            seen.run([task(engine.sides, stages, peak.get("pair", 0), means)])[0],
        )
    result = result.assign(found | peak_place(result, peak, seen) | traces.drawn_palates(seen, design, frame))
    notes += [] if counts is None else words.about_gaps(result, design.tokens.by, counts, seen.unmeasured)
    summary = words.summary(result, design, peak, notes)
    return validate(result.assign_attrs(kind="contrast", design=design.name, peak=peak, summary=summary))


def _settings(seen: Observations, stages: Stages, asked: Question) -> dict[str, Any]:
    design, tokens = stages.design, stages.design.tokens
    return {
        "by": tokens.by.name,
        "levels": stages.labels["level"],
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
    tokens, frame = stages.design.tokens, traces.Frame()
    session = tokens.session[one_of_each(stages.cell)]
    if grid.size > 1 and not traces.are_traces(seen.places):
        return frame, lambda box: task(frame.means, inside(seen.sums(tokens, stages.cell, box)), session)
    (found,) = seen.run([seen.sums(tokens, stages.cell)], "Averaging")
    if traces.are_traces(seen.places):
        frame = traces.find_frame(seen, stages.design, stages.cell, found, align)
    whole = [each.reshape(-1, *seen.places.shape) for each in frame.means(found, session)]
    return frame, lambda box: tuple(each[:, *box].reshape(len(each), -1) for each in whole)
