"""A contrast's finding in plain sentences: whether, where, when, how much, in whom, and for what it holds."""

from typing import Any

import numpy as np
import xarray as xr

from tonguearray.names import listed
from tonguearray.stats.columns import Column
from tonguearray.stats.design import Design, has_several_sessions
from tonguearray.stats.groups import combinations, is_steady, one_of_each
from tonguearray.stats.places import direction, largest, place_name, vector_dims
from tonguearray.stats.rotation import ALPHA
from tonguearray.stats.tidy import simple
from tonguearray.stats.variables import image_dims, is_ordered

_MOST_LINES = 12
_SMALLEST_TOLD = 0.0001
_NAMED = np.sin(np.radians(22.5))  # share of a movement from which a direction is named, as on a compass
_MORE_GAPS, _CLEARLY = 0.1, 3  # gaps are told if they differ by this share of the tokens, and so many SE


def summary(result: xr.Dataset, design: Design, peak: dict[str, int], notes: list[str]) -> str:
    """Return the finding, a sentence or two to a line."""
    overall, interaction = float(result["overall_p"]), design.tokens.factors[1:]
    found, what = overall <= ALPHA, "interaction" if interaction else "difference"
    verdict = f"The difference depends on {interaction[0].name}" if interaction else "There is a difference"
    size = f"p = {overall:.2g}" if overall >= _SMALLEST_TOLD else f"p < {_SMALLEST_TOLD}"
    if result["t"].size == 1 and result["t"].item():
        size = f"t({result['df'].item():.1f}) = {result['t'].item():.2f}, {size}".replace(".0)", ")")
    which = "" if not peak else "largest " if found and "measure" not in peak else "clearest "
    lines = [
        _question(result, design),
        f"{verdict if found else f'No {what} was found'} ({size}).",
        f"The {which}{what} is {_amount(result, peak, design.tokens.factors)}{_where(result, peak)}.",
    ]
    if found:
        lines[-1] += _agreement(result, design, peak)
    if interaction:
        lines += _at_each_level(result, design, peak)
    lines += _own_tests(result, design, peak) if found and "speaker_p" in result else []
    if found and result["difference"].ndim:
        lines += ["It is significant, with correction for all places:", *_stretches(result)]
    return "\n".join([*lines, _scope(design), *notes])


def _question(result: xr.Dataset, design: Design) -> str:
    settings, tokens = result.attrs["settings"], design.tokens
    by, levels = tokens.by.name, settings["levels"]
    if tokens.by.numeric:
        what = f"the slope on {by}, which runs from {levels[0]} to {levels[1]}"
    else:
        what = f"every pair of {by} {listed(levels)}" if levels[2:] else f"{by} {levels[1]} minus {levels[0]}"
    for name, _, labels in tokens.factors[1:]:
        what += f", as it differs with {name}"
        if labels:
            what += (
                f" (every pair of {listed(labels)})" if labels[2:] else f" ({labels[1]} minus {labels[0]})"
            )
    for words, names in {"within": settings["within"], "at equal": settings["adjust_for"]}.items():
        what += f", {words} {' and '.join(names)}" if names else ""
    what += "".join(f", for {name} {' or '.join(each)}" for name, each in settings["where"].items())
    count, number = int(design.unit.max()) + 1, len(tokens)
    way = "paired in" if design.paired else "across" if tokens.by.numeric else "between"
    who = f"{way} {count:,} {design.units}"
    if design.alone:
        who = "in one speaker" if design.units == "tokens" else f"in one speaker, {who}"
    if design.alone or number > count * (len(levels) if design.paired else 1):
        who += f" ({number:,} tokens)"
    groups = [_groups(each, design) for each in design.outer if each.labels]
    return f"Compared {settings['variable']}: {what}, {who}{': ' if groups else ''}{'; '.join(groups)}."


def _groups(column: Column, design: Design) -> str:
    sizes = np.bincount(column.values[one_of_each(design.unit)])
    return listed([f"{size:,} {label}" for size, label in zip(sizes, column.labels or (), strict=False)])


def _amount(result: xr.Dataset, peak: dict[str, int], factors: list[Column]) -> str:
    """Say how large a difference is. That of a point is one movement, with a band for each of its parts."""
    units = result["units"].values[peak["measure"]] if "measure" in peak and "units" in result.coords else ""
    units = f" {units or result['difference'].attrs.get('units', '')}".rstrip()
    rate = "".join(f" per unit of {each.name}" for each in factors if each.numeric)
    others = [peak | {dim: n} for dim in vector_dims(result) for n in range(result.sizes[dim])]
    parts: list[Any] = [
        (*(_at(result, name, at) for name in ("difference", "low", "high")), at) for at in others or [peak]
    ]
    if not others:
        return "{:.3g}{units}{rate} (95% band {:.3g} to {:.3g})".format(*parts[0], units=units, rate=rate)
    parts = sorted((each for each in parts if np.isfinite(each[1])), key=lambda each: -abs(each[0]))
    size = np.linalg.norm([each[0] for each in parts])
    ways = [direction(result, at, value) for value, *_, at in parts if abs(value) >= _NAMED * size]
    bands = [
        "{} {:.3g}, 95% band {:.3g} to {:.3g}".format(
            direction(result, at, value), abs(value), *sorted([low, high] if value > 0 else [-low, -high])
        )
        for value, low, high, at in parts
    ]
    return f"{size:.3g}{units} {' and '.join(ways)}{rate} ({'; '.join(bands)})"


def _at(result: xr.Dataset, name: str, index: dict[str, int]) -> np.ndarray:
    variable = result.variables[name]
    return np.asarray(variable.data[tuple(index.get(str(dim), slice(None)) for dim in variable.dims)])[()]


def _where(result: xr.Dataset, peak: dict[str, int]) -> str:
    unnamed = (*image_dims(result["difference"]), *vector_dims(result))
    where = [place_name(result, dim, [n]) for dim, n in peak.items() if dim not in unnamed]
    if "peak_position" in result:
        where.append("LPS ({:.0f}, {:.0f}, {:.0f}) mm".format(*result["peak_position"].values + 0))
    return f", at {', '.join(where)}" if where else ""


def _agreement(result: xr.Dataset, design: Design, peak: dict[str, int]) -> str:
    """Count the speakers who go with a significant difference, and name those who go against it."""
    if design.alone or any(each.numeric for each in design.outer):
        return ""
    counts = f"{_at(result, 'agreeing', peak)} of {_at(result, 'speakers', peak)} {design.units}"
    way, other = f"It goes that way in {counts}.", "It goes the other way in"
    if design.outer:
        way, other = f"{counts} differ from the other group's mean as their group does.", "The rest are"
    against = result["speaker"].values[result["speaker_agrees"].values < 0]
    return f" {way} {other} {listed([*against], 20)}." if len(against) else f" {way}"


def _at_each_level(result: xr.Dataset, design: Design, peak: dict[str, int]) -> list[str]:
    each, (by, other) = simple(result), design.tokens.factors
    place, lines = {dim: n for dim, n in peak.items() if dim != "pair"}, []
    for index in np.ndindex(each.sizes.get("pair", 1), each.sizes["interaction_level"]):
        at = place | {"pair": index[0], "interaction_level": index[1]}
        name = f"{other.name} {each['interaction_level'].values[index[1]]}"
        name += f", {each['pair'].values[index[0]]}" if "pair" in each.dims else ""
        lines.append(f"  {name}: {_amount(each, at, [by])}")
    return [f"The difference by {by.name} {'there ' if place else ''}is:", *_few(lines, "simple_difference")]


def _own_tests(result: xr.Dataset, design: Design, peak: dict[str, int]) -> list[str]:
    """Say how many speakers show the effect in their own tokens."""
    p_value, names = result["speaker_peak_p"].values, result["speaker"].values
    tested, own = np.isfinite(p_value), result["speaker_peak_difference"].values
    if not tested.any() or not all(design.inner):
        return []
    same = own * _at(result, "difference", peak) > 0
    some = "" if tested.all() else " who have enough"
    shown = (same & (p_value <= ALPHA)).sum()
    text = f"In their own tokens, {shown} of {tested.sum()} speakers{some} show it significantly there"
    if opposite := [*names[~same & (p_value <= ALPHA)]]:
        text += f", and the opposite is significant in {listed(opposite, 20)}"
    return [f"{text}."]


def _scope(design: Design) -> str:
    """Say what the result holds for."""
    tokens, word = design.tokens, design.tokens.word
    whom = f"{tokens.speakers[0]} alone" if design.alone else "speakers like these"
    text = f"The result holds for {whom}"
    if word and word.name != tokens.by.name and design.new_words:
        count = len(np.unique(word.values[word.known]))
        text += f", and for other words like these {count:,} (by {word.name})"
        if design.paired and is_steady(tokens.by.values, combinations(word.values)):
            text += ". If they come in minimal pairs, name the column of pairs as items"
    elif word or tokens.by.labels:
        text += ", and for these words only"
    if design.units == "blocks":
        text += ". The levels follow each other in time, and sessions drift, so blocks of tokens are compared"
    if design.alone and design.apart and not has_several_sessions(tokens):
        text += ". A level has only one session, so whatever else differed between the sessions counts too"
    return text + "."


def about_gaps(result: xr.Dataset, by: Column, counts: np.ndarray, unmeasured: Column) -> list[str]:
    """Say which tokens have no value, and where gaps are clearly commoner in one level.

    ``counts`` are the ``(level, place)`` tokens that were measured.
    """
    lost = np.bincount(unmeasured.codes[unmeasured.known], minlength=len(counts))
    each = listed([f"{count:,} in {label}" for count, label in zip(lost, by.labels or (), strict=False)])
    notes = (
        [f"Tokens in which nothing was measured are left out: {each or lost.sum()}."] if lost.any() else []
    )
    if not by.labels:
        return notes
    totals = (np.bincount(by.values) + lost)[:, None]
    shares, common = 1 - counts / totals, 1 - counts.sum(axis=0) / totals.sum()
    extremes = 1 / totals[shares.argmax(0), 0] + 1 / totals[shares.argmin(0), 0]
    error = np.sqrt((common * (1 - common)).clip(0) * extremes)
    tested = result["p_value"].variable.notnull().any({"pair"} & set(result.dims))
    excess = np.ptp(shares, axis=0)
    excess *= tested.values.ravel() & (excess > np.maximum(_MORE_GAPS, _CLEARLY * error))
    if excess.any():
        own, place = shares[:, excess.argmax()], largest(excess.reshape(tested.shape), tested.dims)
        notes.append(
            f"Gaps are commoner in {by.labels[own.argmax()]} than in {by.labels[own.argmin()]} "
            f"({own.max():.0%} against {own.min():.0%} of tokens{_where(result, place)}). "
            "If they fall where the tongue differs most, they bias the difference."
        )
    return notes


def _few(lines: list[str], name: str) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + ([f"  and {rest} more, which {name} shows"] if rest > 0 else [])


def _stretches(result: xr.Dataset) -> list[str]:
    """A line for each sensor, measure or pair, and each direction, that has significant places."""
    difference, p_value = result["difference"].variable, result["p_value"].variable
    dims, images, parts = [*map(str, difference.dims)], image_dims(result["difference"]), vector_dims(result)
    apart = [dim for dim in dims if not is_ordered(result["difference"], dim)]
    along = [dim for dim in dims if dim not in (*apart, *images)]
    significant, lines = p_value <= ALPHA, []
    for position in np.argwhere(significant.any([*along, *images]).values):
        index = dict(zip(apart, position, strict=True))
        names = [place_name(result, dim, [n]) for dim, n in index.items() if dim not in parts]
        for sign, word in {1: "more", -1: "less"}.items():
            if not (own := significant[index] & (difference[index] * sign > 0)).any():
                continue
            where = [place_name(result, dim, np.flatnonzero(own.any({*own.dims} - {dim}))) for dim in along]
            if images:
                share = float(own.any(along).sum() / p_value[index].notnull().any(along).sum())
                where.append(f"{100 * share:.2g}% of the tissue that was tested")
            what = ", ".join([*names, direction(result, index, sign) or word])
            lines.append(f"  {what}: {'; '.join(where)}" if where else f"  {what}")
    return _few(lines, "p_value")
