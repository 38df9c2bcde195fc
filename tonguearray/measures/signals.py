"""Which sensor or measure makes each token's gesture, and which way it moves to do so."""

import re

import numpy as np
import xarray as xr

from tonguearray.annotations.recordings import FRAMES, choose, listed
from tonguearray.errors import InputError
from tonguearray.sensors import site_of

DIRECTIONS = {"up": (1, 1), "down": (1, -1), "forward": (0, 1), "back": (0, -1)}  # the axis, and the sign
# Each articulator's consonants in IPA and ARPAbet, and the measures or sensors that follow it, best first.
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
_MODIFIERS = re.compile("[\u02b0-\u036f:]")  # aspiration, length, ties and other diacritics
_NO_MOVEMENT = re.compile(r".*_sd|predicted_share|ninfl")


def signal_names(measures: xr.Dataset) -> list[str]:
    """The sensors, and the measures that have one value a frame."""
    sensors = measures["point"].values.tolist() if "position" in measures else []
    own = [str(name) for name, each in measures.items() if each.dims == FRAMES and each.dtype.kind == "f"]
    return sensors + [name for name in own if not _NO_MOVEMENT.fullmatch(name)]


def usual_signal(label: str, names: list[str]) -> str:
    """The signal of a consonant's articulator, or nothing if there is none."""
    phone = _MODIFIERS.sub("", label).strip().casefold()
    phone = phone[0] if len(phone) == 2 and phone[0] == phone[1] else phone
    known = {site_of(name): name for name in sorted(names)} | {name: name for name in names}
    for phones, signals in _ARTICULATORS.items():
        if phone in phones.split():
            return next((known[each] for each in signals if each in known), "")
    return ""


def signals_of(labels: np.ndarray, names: list[str], signal: str | None) -> np.ndarray:
    """Each token's signal: the one that was asked for, or the only one, or that of the token's consonant."""
    if signal is not None or len(names) == 1:
        return np.full(labels.shape, names[0] if signal is None else choose(signal, names, "signal"), object)
    usual = {label: usual_signal(label, names) for label in set(labels.flat)}
    if not any(usual.values()):
        raise InputError(
            f"The labels do not say what moves. Name a sensor or measure as the signal: {listed(names, 20)}."
        )
    return np.vectorize(usual.get, otypes=[object])(labels)


def closing_direction(name: str, is_sensor: bool, direction: str | None) -> tuple[int, int]:
    """The axis along which a signal closes, and the sign. Gaps narrow; sensors and other measures rise."""
    if direction is None:
        falls = site_of(name) == "upper lip" if is_sensor else name.endswith(("_degree", "_aperture"))
        direction = "down" if falls else "up"
    axis, sign = DIRECTIONS[choose(direction, list(DIRECTIONS), "direction")]
    return axis if is_sensor else 0, sign
