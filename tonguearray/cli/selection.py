"""The options that choose some of a store's subjects, recordings and frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from tonguearray.cli.parsing import Option, comma_list, whole_numbers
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
    from tonguearray.store.selecting import select

    with about(store):
        return select(
            dataset,
            subjects=_names(dataset.coords.get("subject"), subjects),
            recordings=_names(dataset.coords.get("recording"), recordings),
            frames=[whole_numbers(text) for text in comma_list(frames)],
        )


def chosen(names: "xr.DataArray", given: list[str], store: str) -> list[str]:
    """Return those of a store's names that an option gives, in its order."""
    from tonguearray.store.selecting import check_names

    with about(store):
        check_names(names, wanted := _names(names, given))
    return wanted


@contextmanager
def about(store: str) -> Iterator[None]:
    """Put a store's name on what the library refuses."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{store}: {error}") from error


def _names(known: "xr.DataArray | None", given: list[str] | None) -> list[str]:
    """Split an option's values at their commas, unless a value is itself a name that holds one."""
    whole = set(known.values.flat) if given and known is not None else set()
    lists = ([text] if text in whole else comma_list(text) or [text] for text in given or ())
    return list(dict.fromkeys(name for names in lists for name in names))
