"""Comparing the names that users type with those in their data, and listing names in messages."""

from collections.abc import Sequence
from difflib import get_close_matches
from unicodedata import normalize

from tonguearray.errors import InputError


def plain(text: object) -> str:
    """Text in one Unicode form and without outer spaces, so that equal labels compare as equal."""
    return normalize("NFC", str(text)).strip()


def as_label(value: object) -> str:
    """Return a cell of a column as text, with no ".0" after a whole number."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def choose(wanted: object, known: Sequence[str], what: str, where: object = "") -> str:
    """The one of ``known`` that is meant, whatever its letter case, or an error that lists them."""
    for fold in (str, plain, lambda text: plain(text).casefold()):
        if len(found := [name for name in known if fold(name) == fold(wanted)]) == 1:
            return found[0]
    close = get_close_matches(str(wanted), known, 1)
    raise InputError(
        (f"{where} has no {what} {wanted!r}. " if where else f"There is no {what} {wanted!r}. ")
        + (f"Did you mean {close[0]!r}? " if close else "")
        + (f"The {what}s are: {listed(known, 20)}." if known else f"The data has no {what}s.")
    )


def listed(items: Sequence, most: int = 8) -> str:
    """A few items in a sentence, with a count of the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
