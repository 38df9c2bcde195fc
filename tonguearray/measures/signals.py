"""Which sensor or measure makes each token's gesture, and which way it moves to do so."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.names import choose, listed
from tonguearray.recordings import FRAMES
from tonguearray.sensors import site_of

DIRECTIONS = {"up": (1, 1), "down": (1, -1), "forward": (0, 1), "back": (0, -1)}  # the axis, and the sign
# Each articulator's consonants in IPA, SAMPA and ARPAbet, and the signals that follow it, best first.
_ARTICULATORS = {
    "p b m f v ɸ β ɱ pf": ("lip_aperture", "lower lip", "lips"),
    "t d n s z l θ ð ʃ ʒ ɾ ɫ ʈ ɖ ɳ ʂ ʐ ts dz tʃ dʒ ʧ ʤ th dh sh zh ch jh dx": (
        "tip_degree",
        "tip",
        "T1",
        "blade",
        "constriction_degree",
    ),
    "k g ɡ ŋ x ɣ ng": ("body_degree", "dorsum", "rear", "T4", "T3", "body", "constriction_degree"),
}
# SAMPA's other capitals share an articulator with their small letters. In ARPAbet, so do these.
_SAMPA = {"N": "ŋ", "V": "ʌ"}
_MODIFIERS = re.compile("[\u02b0-\u036f:]")  # aspiration, length, ties and other diacritics
_NO_MOVEMENT = re.compile(r".*_sd|predicted_share|ninfl|confidence|traced|trace_next")
# Variables that hold several signals: the dimension along which they lie, and how each is named.
_SEVERAL = {
    "position": ("point", "{}"),
    "brightness": ("region", "{}"),
    "score": ("component", "component_{}"),
}


class Signal(NamedTuple):
    """The ``columns`` of a variable that move, and that close along the one at ``axis`` towards ``sign``."""

    variable: str
    columns: tuple
    axis: int
    sign: int
    units: str


def signal_places(measures: xr.Dataset) -> dict[str, tuple[str, tuple[int, ...]]]:
    """For each sensor, region, component and measure, its variable and its place in a frame of that."""
    found: dict[str, tuple[str, tuple[int, ...]]] = {}
    for name, (dim, form) in _SEVERAL.items():
        if name in measures and dim in measures[name].dims:
            found |= {form.format(label): (name, (n,)) for n, label in enumerate(measures[dim].values)}
    own = [str(name) for name, each in measures.items() if each.dims == FRAMES and each.dtype.kind == "f"]
    return found | {name: (name, ()) for name in own if not _NO_MOVEMENT.fullmatch(name)}


def usual_signals(labels: Collection[str], names: list[str]) -> dict[str, str]:
    """Return for each of a tier's labels the signal of its articulator, or "" if it is no known consonant."""
    known = {site_of(name): name for name in sorted(names)} | {name: name for name in names}
    signals = {
        phone: next((known[each] for each in usual if each in known), "")
        for phones, usual in _ARTICULATORS.items()
        for phone in phones.split()
    }
    sampa = _SAMPA if any(len(label) == 1 and label in signals for label in labels) else {}
    found = {}
    for label in labels:
        phone = _MODIFIERS.sub("", label).strip()
        phone = phone[0] if len(phone) == 2 and phone[0] == phone[1] else phone  # a geminate
        found[label] = signals.get(sampa.get(phone, phone).casefold(), "")
    return found


def signals_of(labels: np.ndarray, said: set[str], names: list[str], signal: str | None) -> np.ndarray:
    """Return each token's signal: the one that was asked for, the only one, or that of its consonant.

    ``said`` holds all the labels of the phones, which tell the phonetic alphabet.
    """
    if signal is not None or len(names) == 1:
        return np.full(labels.shape, names[0] if signal is None else choose(signal, names, "signal"), object)
    signals = np.array([*map(usual_signals({*said, *labels}, names).get, labels)], object)
    if not any(signals):
        raise InputError(
            f"The labels do not say what moves. Name a sensor or measure as the signal: {listed(names, 20)}."
        )
    return signals


def signal_of(measures: xr.Dataset, name: str, direction: str | None, tangential: bool) -> Signal:
    """Say where a signal lies and which way it closes. Gaps narrow; sensors and other measures rise."""
    variable, place = signal_places(measures)[name]
    is_sensor, units = variable == "position", measures[variable].attrs.get("units", "")
    if direction is None:
        gap = not place and name.endswith(("_degree", "_aperture"))
        direction = "down" if gap or (is_sensor and site_of(name) == "upper lip") else "up"
    axis, sign = DIRECTIONS[choose(direction, list(DIRECTIONS), "direction")]
    if not is_sensor:
        return Signal(variable, (*place, None), 0, sign, units)
    axis = min(axis, measures.sizes["space"] - 1)  # a table may give one coordinate alone
    space = slice(None) if tangential else slice(axis, axis + 1)
    return Signal(variable, (*place, space), axis if tangential else 0, sign, units)
