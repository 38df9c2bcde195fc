"""What the subjects' own labels say: their words and phones, and when those start and end."""

from collections.abc import Sequence
from statistics import multimode
from typing import NamedTuple

import numpy as np
import xarray as xr

from tonguearray.annotations.selection import PAUSES
from tonguearray.annotations.tiers import own_intervals
from tonguearray.atlas.core.subject import Subject
from tonguearray.io.speech.labels import tier_parts
from tonguearray.recordings import recordings


class Said(NamedTuple):
    """A recording's labels in a row, without pauses. ``boundaries`` are each phone's start and end in s."""

    words: str = ""
    phones: str = ""
    boundaries: Sequence[float] = ()

    def matches(self, other: "Said") -> bool | None:
        """Return whether both say the same, or None if the labels cannot tell. Phones vary within a word."""
        if self.phones and self.phones == other.phones:
            return True
        return self.words == other.words if self.words and other.words else None


def labels_of(cine: xr.Dataset, subjects: Sequence[Subject]) -> list[Said]:
    """Return what each subject says in its frames, less the margin with which it may have been cut."""
    if "interval_label" not in cine:
        return [Said()] * len(subjects)
    table, margin = own_intervals(cine, recordings(cine)), cine.attrs.get("settings", {}).get("margin", 0)
    table = table[~table["other"] & ~table["label"].str.lower().isin(PAUSES)].sort_values("start")
    tiers = dict(list(table.groupby(["owner", table["role"].map(lambda role: tier_parts(role)[1])])))
    said = []
    for n, each in enumerate(subjects):
        step = np.ptp(each.times) / max(len(each.times) - 1, 1)
        first, last = each.times[0] + margin, each.times[-1] - margin
        words, phones = (
            own[(own["start"] + own["end"]).div(2).between(first - step, last + step)]
            for own in (tiers.get((n, level), table[:0]) for level in ("words", "phones"))
        )
        text = " ".join(words["label"].str.casefold().str.replace(r"[^\w\s]", "", regex=True))
        said.append(
            Said(" ".join(text.split()), " ".join(phones["label"]), phones[["start", "end"]].stack().tolist())
        )
    return said


def commonest(said: Sequence[Said]) -> Said:
    """Return the words and the phones that most of the labelled subjects have."""
    words, phones = (
        min(multimode(filter(None, texts)), default="") for texts in list(zip(*said, strict=True))[:2]
    )
    return Said(words, phones)
