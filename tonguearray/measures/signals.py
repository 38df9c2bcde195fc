"""Which sensor or measure makes each token's gesture, and which way it moves to do so."""

import re
from collections.abc import Collection

import numpy as np
import xarray as xr

from tonguearray.errors import InputError
from tonguearray.names import choose, listed
from tonguearray.recordings import FRAMES
from tonguearray.sensors import site_of

DIRECTIONS = {"up": (1, 1), "down": (1, -1), "forward": (0, 1), "back": (0, -1)}  # the axis, and the sign
# Each articulator's consonants in IPA, SAMPA and ARPAbet, and the signals that follow it, best first.
_ARTICULATORS = {
    "p b m f v ɸ β ɱ pf": ("lip_aperture", "lower lip"),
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
_NO_MOVEMENT = re.compile(r".*_sd|predicted_share|ninfl")


def signal_names(measures: xr.Dataset) -> list[str]:
    """The sensors, and the measures that have one value a frame."""
    sensors = measures["point"].values.tolist() if "position" in measures else []
    own = [str(name) for name, each in measures.items() if each.dims == FRAMES and each.dtype.kind == "f"]
    return sensors + [name for name in own if not _NO_MOVEMENT.fullmatch(name)]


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
    signals = np.vectorize(usual_signals({*said, *labels.flat}, names).get, otypes=[object])(labels)
    if not any(signals.flat):
        raise InputError(
            f"The labels do not say what moves. Name a sensor or measure as the signal: {listed(names, 20)}."
        )
    return signals


def closing_direction(name: str, is_sensor: bool, direction: str | None) -> tuple[int, int]:
    """The axis along which a signal closes, and the sign. Gaps narrow; sensors and other measures rise."""
    if direction is None:
        falls = site_of(name) == "upper lip" if is_sensor else name.endswith(("_degree", "_aperture"))
        direction = "down" if falls else "up"
    axis, sign = DIRECTIONS[choose(direction, list(DIRECTIONS), "direction")]
    return axis if is_sensor else 0, sign
