"""The rules that tell a comparison's design from its columns. None of them looks at what was measured.

A *unit* is what counts as one independent observation. A factor is *inner* if it varies within units, so
that each unit gives its own difference, and *outer* if it sorts the units into groups.
"""

from dataclasses import dataclass, replace

import numpy as np

from tonguearray.errors import InputError
from tonguearray.names import listed
from tonguearray.stats.columns import Column, Tokens
from tonguearray.stats.groups import combinations, distinct, is_steady, means_by, one_of_each

# Speakers are taken to vary this many times as much as one speaker's tokens, which is about three times
# their standard deviation. It settles whether a slope is better told within speakers or between them.
SPEAKER_VARIANCE = 10
BLOCKS = 3  # for each level. With more, a session's slow drift comes out as a finding


@dataclass(frozen=True, eq=False)
class Design:
    """The ``tokens`` that take part, with sessions numbered anew, each one's ``unit``, and what those are.

    ``inner`` says which of the factors are inner. ``strata`` are the categories that count alike.
    ``apart`` is true if the levels were recorded in different sessions, and ``new_words`` if the words'
    own variation counts.
    """

    tokens: Tokens
    unit: np.ndarray
    units: str
    inner: list[bool]
    strata: list[np.ndarray]
    apart: bool
    new_words: bool
    notes: list[str]

    @property
    def paired(self) -> bool:
        """Whether each unit is compared with itself."""
        return self.inner[0]

    @property
    def outer(self) -> list[Column]:
        """The factors that sort the units into groups, or that are numbers of whole units."""
        return [each for each, inner in zip(self.tokens.factors, self.inner, strict=True) if not inner]

    @property
    def alone(self) -> bool:
        """Whether there is only one speaker."""
        return bool(np.ptp(self.tokens.speaker.values) == 0)

    @property
    def of_speakers(self) -> bool:
        """Whether the result has a row for each speaker, and not for each matched set of them."""
        return self.alone or self.units == "speakers"

    @property
    def name(self) -> str:
        return "one speaker" if self.alone else "paired" if self.paired else "between speakers"


def find_design(tokens: Tokens, blocks: bool | None = None) -> Design:
    """Choose the units and the tokens that take part, and name what is left out."""
    notes: list[str] = []
    everyone = tokens.take(tokens.by.known).speakers
    tokens = _described(tokens, notes)
    paired = True
    if len(tokens.speakers) > 1:
        paired, kept = _pairing(tokens.by, combinations(tokens.speaker.values))
        tokens = tokens.take(kept)
    apart = not (paired and _in_sessions(tokens))
    tokens = _in_full_strata(tokens, paired, apart, notes)
    if left := [name for name in everyone if name not in tokens.speakers]:
        why = "lacking a level" if paired else "not fitting a group"
        notes.append(f"Left out for {why}: {listed(left)}.")
    tokens = replace(tokens, session=combinations(tokens.session))
    strata = [each.codes for each in tokens.within] + ([] if apart else [tokens.session])
    speaker = combinations(tokens.speaker.values)
    design = Design(tokens, speaker, "speakers", [paired], strata, apart, _has_several_words(tokens), notes)
    if design.alone:
        design = _of_one_speaker(design, blocks)
    design = _matched(design)
    others = [varies_within(each, design.unit) for each in design.tokens.factors[1:]]
    return replace(design, inner=[design.paired, *others])


def varies_within(column: Column, unit: np.ndarray) -> bool:
    """Tell whether a column's information lies within units, and not between them."""
    if not column.numeric:
        return not is_steady(column.values, unit)
    # A value counts once however many tokens share it, as those of one visit share its chance variation.
    one = one_of_each(combinations(unit, column.values))
    values, owner = column.values[one], unit[one]
    within = np.bincount(owner, (values - means_by(values, owner)[owner]) ** 2)
    return bool(SPEAKER_VARIANCE * within.mean() > means_by(column.values, unit).var())


def _described(tokens: Tokens, notes: list[str]) -> Tokens:
    tokens = tokens.take(tokens.by.known)
    for column in (*tokens.factors[1:], *tokens.within, *tokens.covariates):
        if lacking := int((~column.known).sum()):
            notes.append(f"{lacking:,} tokens are left out, as they have no {column.name}.")
    others = [*tokens.factors, *tokens.within, *tokens.covariates]
    tokens = tokens.take(np.all([each.known for each in others], axis=0))
    for name, values, labels in tokens.factors:
        if len(np.unique(values)) < (2 if labels is None else len(labels)):
            needed = " and ".join(["a measurement", *(each.name for each in others if each.name != name)])
            raise InputError(f"Some levels of {name} have no tokens with {needed}.")
    return tokens


def _pairing(by: Column, unit: np.ndarray) -> tuple[bool, np.ndarray]:
    """Tell whether units are compared with themselves, and which tokens then take part.

    Of units with several levels and groups with one, the comparison that has more to go on is made.
    """
    varies = distinct(by.values, unit) > 1
    if by.labels is None:
        paired = varies_within(by, unit) and varies.sum() >= (~varies).sum()
        return bool(paired), varies[unit] | (not paired)
    groups = np.bincount(by.values[one_of_each(unit)][~varies], minlength=len(by.labels))
    paired = varies.any() and varies.sum() >= groups.min()
    return bool(paired), varies[unit] == paired


def _in_sessions(tokens: Tokens) -> bool:
    """Tell whether most tokens come from a session that has the whole comparison."""
    by, speaker, session = tokens.by, combinations(tokens.speaker.values), combinations(tokens.session)
    if by.numeric:
        return varies_within(Column("", by.values - means_by(by.values, speaker)[speaker]), session)
    return bool(np.mean(distinct(by.values, session)[session] == distinct(by.values, speaker)[speaker]) > 0.5)


def _in_full_strata(tokens: Tokens, paired: bool, apart: bool, notes: list[str]) -> Tokens:
    """Leave out the tokens of categories, or sessions, in which the levels cannot be compared."""
    by, speaker = tokens.by, combinations(tokens.speaker.values)
    owner = speaker * paired
    stratum = combinations(owner if apart else tokens.session, *tokens.strata)
    needed = 2 if by.numeric else distinct(by.values, owner)[owner]
    kept = distinct(by.values, stratum)[stratum] >= needed
    names = " and ".join(each.name for each in (*tokens.factors[1:], *tokens.within))
    for each in tokens.within if kept.mean() < 0.5 else ():
        labels = each.labels or []
        if all(label.replace(".", "", 1).isdigit() for label in labels) and "." in "".join(labels):
            raise InputError(
                f"within balances categories, but {each.name} is a measurement with hardly two values alike. "
                "Give it as adjust_for."
            )
    if not kept.any():
        raise InputError(
            f"{by.name} is confounded with {names}: no value of {names} comes with "
            f"{'two values' if by.numeric else 'all the levels'} of {by.name}"
            f"{' in one speaker' if paired else ''}. Leave it out of within, or compare other levels."
        )
    if lost := int((~kept).sum()):
        notes.append(
            f"{lost:,} tokens are left out, as their {names or 'session'} lacks a level of {by.name}."
        )
    tokens, speaker = tokens.take(kept), combinations(speaker[kept])
    for each in tokens.within if paired else ():
        fewer = distinct(each.values, speaker) < len(np.unique(each.values))
        if fewer.any() and not is_steady(each.values, speaker):
            who = listed(tokens.take(fewer[speaker]).speakers)
            notes.append(
                f"Some speakers lack a value of {each.name}, and count with those that they have: {who}."
            )
    return tokens


def _has_several_words(tokens: Tokens) -> bool:
    """Tell whether, in every level, a speaker mostly says several words in like circumstances."""
    if tokens.word is None:
        return False
    sets = combinations(tokens.speaker.values, tokens.by.codes, *tokens.strata)
    # Two words with a number each, such as their frequency, show its slope and nothing of their own scatter.
    least = 3 if tokens.by.numeric and is_steady(tokens.by.values, combinations(tokens.word.values)) else 2
    several = (distinct(tokens.word.values, sets) >= least)[sets]
    level = combinations(*(each.codes for each in tokens.factors))
    return bool((means_by(several, level) >= 0.5).all())


def _of_one_speaker(design: Design, blocks: bool | None) -> Design:
    """Take the largest things that recur as the units: sessions, stretches of time, words or tokens."""
    tokens, session = design.tokens, design.tokens.session
    blocked = design.apart or follow_each_other(tokens) if blocks is None else blocks
    if blocks is not False and design.apart and has_several_sessions(tokens):
        design = replace(design, unit=combinations(session, tokens.by.codes), units="sessions", inner=[False])
    elif blocked and (block := _blocks(tokens)).max() + 1 < len(tokens):
        design = replace(design, unit=block, units="blocks", inner=[False])
    else:
        design = replace(design, unit=np.arange(len(tokens)), units="tokens", inner=[False])
    # Words are the larger things if each of those holds just one, as a recording of one word does.
    if tokens.word is None or not design.new_words or not is_steady(tokens.word.values, design.unit):
        return design
    word = combinations(tokens.word.values)
    if _pairing(tokens.by, word)[0]:
        return replace(design, unit=word, units="words", inner=[True])
    return replace(design, unit=combinations(word, tokens.by.codes), units="words", inner=[False])


def has_several_sessions(tokens: Tokens) -> bool:
    """Tell whether each level has several sessions, or a slope more than two."""
    by, session = tokens.by, tokens.session
    return bool((session.max() if by.numeric else distinct(session, by.values).min()) > 1)


def follow_each_other(tokens: Tokens) -> bool:
    """Tell whether speakers change level at most half as often as they would in a random order."""
    order = np.lexsort((tokens.order, tokens.speaker.values))
    speaker = combinations(tokens.speaker.values)
    kind = combinations(speaker, _levels(tokens))
    shares = np.bincount(kind)[kind] / np.bincount(speaker)[speaker]
    by_chance = len(kind) + speaker.max() + 1 - shares.sum()
    return bool(np.count_nonzero(np.diff(kind[order])) + 1 <= by_chance / 2)


def _levels(tokens: Tokens) -> np.ndarray:
    by = tokens.by
    return (by.values > np.median(by.values) if by.numeric else by.values).astype(int)


def _blocks(tokens: Tokens) -> np.ndarray:
    """Number each token's block: a run of one level in one session, or a part of it if there are few."""
    order = np.argsort(tokens.order, kind="stable")
    level, session = _levels(tokens)[order], tokens.session[order]
    run = np.cumsum(np.diff(combinations(level, session), prepend=-1) != 0) - 1
    pieces, sizes = -(-BLOCKS // distinct(run, level))[level], np.bincount(run)
    place = np.arange(len(run)) - (np.cumsum(sizes) - sizes)[run]
    return combinations(run, place * pieces // sizes[run])[np.argsort(order)]


def _matched(design: Design) -> Design:
    """Where a level has just one unit in each category, as in matched pairs, the categories are the units."""
    tokens, unit = design.tokens, design.unit
    steady = [each for each in design.strata if is_steady(each, unit)]
    if design.paired or tokens.by.numeric or not steady:
        return design
    stratum = combinations(*steady)
    sets = combinations(stratum, tokens.by.values)
    repeated = np.bincount(tokens.by.values, distinct(unit, sets)[sets] > 1)
    if repeated.all() or not stratum.any():
        return design
    return replace(design, unit=stratum, units="matched sets", inner=[True])
