"""What the page of each kind of store shows. A section whose variables a store lacks is left out."""

from collections.abc import Iterator
from importlib import import_module

import xarray as xr

from tonguearray.errors import InputError
from tonguearray.report.pages.section import Section
from tonguearray.schema import validate

# Each kind's module and function. Only the one that is needed is imported, which keeps a small report quick.
PAGES = {
    "cine": ("cine", "cine_sections"),
    "reference": ("atlas", "reference_sections"),
    "atlas": ("atlas", "atlas_sections"),
    "comparison": ("comparison", "comparison_sections"),
    "contours": ("traces", "trace_sections"),
    "ema": ("traces", "trace_sections"),
    "contour-model": ("models", "model_sections"),
    "contour-evaluation": ("evaluation", "evaluation_sections"),
    "tokens": ("tokens", "token_sections"),
    "contrast": ("contrast", "contrast_sections"),
    "measures": ("measures", "measure_sections"),
    "gestures": ("gestures", "gesture_sections"),
    "components": ("components", "component_sections"),
    "tagged": ("tagged", "tagged_sections"),
}
WITH_SPEAKERS = ("atlas", "comparison")  # the kinds that can show their speakers' own movies


def sections_of(dataset: xr.Dataset, cine: xr.Dataset | None = None) -> Iterator[Section]:
    """Yield the sections of a validated dataset's page. ``cine`` holds the movies of its speakers."""
    module, function = PAGES[dataset.attrs["kind"]]
    sections = getattr(import_module(f"{__name__}.{module}"), function)
    if cine is None:
        return sections(dataset)
    if dataset.attrs["kind"] not in WITH_SPEAKERS:
        raise InputError("Only the report of an atlas or a comparison takes a cine store. Leave out --cine.")
    if "subject" not in dataset.coords:
        raise InputError(
            "This atlas holds nothing of any one speaker, and nor does its page. Leave out --cine."
        )
    if not dataset["subject"].isin(validate(cine, "cine")["subject"]).any():
        raise InputError(f"The cine store has none of this {dataset.attrs['kind']}'s subjects. Check --cine.")
    return sections(dataset, cine)
