"""Moved to `tonguearray.outputs`."""

from pathlib import Path

from tonguearray.outputs import check_free, writing

__all__ = ["check_outside_stores", "writing"]


def check_outside_stores(path: Path) -> None:
    """Refuse to write a file into a store."""
    check_free(path, overwrite=True)
