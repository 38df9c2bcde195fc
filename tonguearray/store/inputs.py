"""Remember which stores a command has opened, so that its result cannot replace one by mistake."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Count each store that is opened or fingerprinted in this block as an input of what it writes."""
    token = _opened.set(set(_opened.get() or ()))
    try:
        yield
    finally:
        _opened.reset(token)


def note_opened(url: str | None) -> None:
    """Remember a store, if a command is running."""
    if url and (opened := _opened.get()) is not None:
        opened.add(url)


def is_input(url: str) -> bool:
    """Return whether the running command has opened ``url``, under any name."""
    return Path(url).exists() and any(Path(p).exists() and Path(p).samefile(url) for p in _opened.get() or ())
