"""Moved to `documents`."""

from tonguearray.io.speech.documents import Entry

__all__ = ["Entry"]
