"""Label files that are documents of tiers: Praat's TextGrids, aligners' JSON, and ELAN's own files."""

import json
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from praatio.utilities import errors, textgrid_io

from tonguearray.errors import InputError

Entry = tuple[float, float, str]  # start, end and label
Named = list[tuple[str, list[Entry]]]  # each tier's name and entries, in the file's order

# The names in Praat's long form. praatio drops minus signs and refuses exponents there, but not in the
# short form, which is the same without these. Quoted text is matched first, and kept.
_NAMES = re.compile(r'("[^"]*")|^[ \t]*\w+ ?\[\d*\]:?[ \t]*\n|^[^"\n=]*= *', re.MULTILINE)
_SIZES = re.compile(r'"(?:Interval|Text)Tier"\s+".*"\s+\S+\s+\S+\s+(\d+)')


def parse_textgrid(text: str, path: Path) -> Named:
    """Read a TextGrid in the long or the short text form."""
    text = _NAMES.sub(r"\1", text.lstrip() + "\n").replace("ooTextFile", "ooTextFile short", 1)
    try:
        tiers = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        # praatio stops quietly at an entry that it cannot read, so count them.
        if [len(tier["entries"]) for tier in tiers] != [*map(int, _SIZES.findall(text))]:
            raise ValueError("entries are missing")
        return [
            (tier["name"], [(float(e[0]), float(e[-2]), e[-1]) for e in tier["entries"]]) for tier in tiers
        ]
    except (ValueError, LookupError, AttributeError, errors.PraatioException) as error:
        raise InputError(f"{path} is not a whole TextGrid. In Praat, use 'Save as text file'.") from error


def parse_json(text: str, path: Path) -> Named:
    """Read the JSON of the Montreal Forced Aligner."""
    try:
        tiers = json.loads(text)["tiers"].items()
        return [
            (name, [(float(e[0]), float(e[-2]), e[-1] + "") for e in tier["entries"]]) for name, tier in tiers
        ]
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError, OverflowError) as error:
        raise InputError(f"{path} is not a whole alignment in JSON, with tiers and their entries.") from error


def parse_eaf(text: str, path: Path, notes: list[str]) -> Named:
    """Read an ELAN file. Annotations without times share their parent's evenly, as in ELAN."""
    try:
        root = ElementTree.fromstring(text.strip())
        slots = {
            e.get("TIME_SLOT_ID"): float(e.get("TIME_VALUE", "nan")) / 1000 for e in root.iter("TIME_SLOT")
        }
        tiers = {tier.attrib["TIER_ID"]: tier.findall("ANNOTATION/*") for tier in root.iter("TIER")}
        spans: dict[str | None, tuple[float, float]] = {}
        children, divided = defaultdict(list), set()
        for name, own in tiers.items():
            ends = {e.get("ANNOTATION_ID"): [e.get(f"TIME_SLOT_REF{n}") for n in "12"] for e in own}
            times = pd.Series(
                {slot: slots[slot] for pair in ends.values() for slot in pair if slot}, dtype=float
            )
            divided |= {name} if times.isna().any() else set()
            slots |= times.interpolate(limit_area="inside").to_dict()
            spans |= {key: (slots[a], slots[b]) for key, (a, b) in ends.items() if a}
            for each in (each for each in own if each.get("ANNOTATION_REF")):
                children[each.get("ANNOTATION_REF"), name].append(each.get("ANNOTATION_ID"))
        for _ in tiers:  # a tier may come before its parent
            for parent, name in [key for key in children if key[0] in spans]:
                keys, (start, end) = children.pop((parent, name)), spans[parent]
                step, divided = (end - start) / len(keys), divided | ({name} if len(keys) > 1 else set())
                spans |= {key: (start + n * step, start + (n + 1) * step) for n, key in enumerate(keys)}
        notes += [
            f"the tier {name!r} lacks times, so its labels share their time evenly"
            for name in sorted(divided)
        ]
        return [
            (name, [(*spans[e.get("ANNOTATION_ID")], e.findtext("ANNOTATION_VALUE", "")) for e in own])
            for name, own in tiers.items()
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a whole ELAN file. Open it in ELAN, and save it again.") from error
