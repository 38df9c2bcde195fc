"""Tell from an EMA sensor's name where it was glued."""

import re
from collections.abc import Iterable

# Usual names, in lower case and with "-" for any separator. TB is the tongue's body, but its back where there
# is a TM or TC, so it comes after those.
_TONGUE = {
    "tip": "t-?t|t(ongue)?-?tip",
    "blade": r"t-?(f|bl)|t(ongue)?-?(blade|front)-?\d?",
    "middle": r"(t-?[mc]|t(ongue)?-?(mid|middle|center|centre))-?\d?",
    "body": r"(t-?bo?|t(ongue)?-?body)-?\d?",
    "dorsum": r"(t-?d|t(ongue)?-?(dorsum|back))-?\d?",
    "rear": r"(t-?r|t(ongue)?-?(rear|root))-?\d?",
    **{f"T{number}": f"t(ongue)?-?{number}" for number in range(10)},
}
_ELSEWHERE = {
    "upper lip": "u(pper)?-?l(ip)?|lip-?u(pper)?",
    "lower lip": "l(ower)?-?l(ip)?|lip-?l(ower)?",
    "upper teeth": "u-?i|upper-?incisors?",
    "jaw": "l-?i|j|jaw|ma?ni|lower-?incisors?",
    "other": "m[lr]|ma?nm|v|bn|.*(jaw|lip|mandib|incisor|nose|velum|mastoid|ref|chin).*",
}
TONGUE, ELSEWHERE = tuple(_TONGUE), tuple(_ELSEWHERE)


def site_of(name: str) -> str:
    """Return the one of ``TONGUE`` or ``ELSEWHERE`` that a name stands for, or "" if it does not tell."""
    plain = re.sub(r"[\W_]+", "-", name.casefold()).strip("-")
    return next((site for site, names in (_TONGUE | _ELSEWHERE).items() if re.fullmatch(names, plain)), "")


def on_tongue(names: Iterable[str]) -> list[str]:
    """Return the sensors that are named like the tongue's, from front to back."""
    found = [name for name in sorted(names) if site_of(name) in TONGUE]
    return sorted(found, key=lambda name: TONGUE.index(site_of(name)))
