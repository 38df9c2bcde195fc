"""The options that choose some of a store's subjects, recordings and frames."""

import re
from typing import TYPE_CHECKING, Annotated

from tonguearray.cli.parsing import Option
from tonguearray.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

Subjects = Annotated[
    list[str] | None, Option("--subjects", "--subject", help="Only these subjects, such as F1,F2.")
]
Recordings = Annotated[
    list[str] | None, Option("--recordings", "--recording", help="Only these recordings, by name.")
]
Frames = Annotated[
    list[str] | None,
    Option("--frames", "--frame", help="Only these frames, such as 0,7,15 or 100-399."),
]


def selected(
    dataset: "xr.Dataset",
    store: str,
    *,
    subjects: list[str] | None = None,
    recordings: list[str] | None = None,
    frames: list[str] | None = None,
) -> "xr.Dataset":
    """Return the part of a dataset that the options name. ``store`` is its name in messages."""
    for name, given in (("subject", subjects), ("recording", recordings), ("frame", frames)):
        if given and name not in dataset.coords:
            raise InputError(f"{store} has no {name}s. Leave out --{name}s.")
    if subjects:
        dataset = dataset.isel(subject=_named(dataset["subject"], subjects, store).values)
    if recordings:
        dataset = _only_recordings(dataset, _named(dataset["recording"], recordings, store))
    if frames:
        dataset = dataset.isel(frame=_numbered(dataset["frame"], frames, store).values)
    return dataset


def with_commas(given: str | list[str] | None) -> list[str] | None:
    """Return the names in an option that is repeated, or has commas between them."""
    texts = [given] if isinstance(given, str) else given
    return [name for name in map(str.strip, ",".join(texts).split(",")) if name] if texts else None


def chosen(names: "xr.DataArray", given: list[str], store: str) -> list[str]:
    """Return those of a store's names that an option gives, in its order. A name may hold a comma itself."""
    known = dict.fromkeys(filter(None, names.values.ravel().tolist()))
    wanted = [name for text in given for name in ([text] if text in known else with_commas(text) or [text])]
    if unknown := [name for name in wanted if name not in known]:
        listed = ", ".join(list(known)[:20]) + ", ..." * (len(known) > 20)
        raise InputError(f"{store} has no {names.name} {unknown[0]!r}. It has {listed}.")
    return list(dict.fromkeys(wanted))


def _named(names: "xr.DataArray", given: list[str], store: str) -> "xr.DataArray":
    names = names.compute()
    return names.astype(object).isin(chosen(names, given, store))


def _only_recordings(dataset: "xr.Dataset", wanted: "xr.DataArray") -> "xr.Dataset":
    """Keep the frames of the wanted recordings, which may lie at other numbers in each subject."""
    kept = {dim: wanted.any([other for other in wanted.dims if other != dim]).values for dim in wanted.dims}
    dataset, wanted = dataset.isel(kept), wanted.isel(kept)
    if wanted.all():
        return dataset
    blank = {"f": float("nan"), "b": False, "i": 0, "u": 0}
    return dataset.assign(
        {
            name: variable.where(wanted.variable, blank.get(variable.dtype.kind, ""))
            for name, variable in dataset.variables.items()
            if set(wanted.dims) <= set(variable.dims)
        }
    )


def _numbered(numbers: "xr.DataArray", given: list[str], store: str) -> "xr.DataArray":
    wanted = numbers.isin([])
    for text in map(str.strip, ",".join(given).split(",")):
        ends = re.fullmatch(r"(\d{1,18})(?: *- *(\d{1,18}))?", text)
        inside = (numbers >= int(ends[1])) & (numbers <= int(ends[2] or ends[1])) if ends else None
        if inside is None or not inside.any():
            raise InputError(
                f"{store} has no frame {text!r}. Its frames run from {int(numbers[0])} to {int(numbers[-1])}."
            )
        wanted |= inside
    return wanted
