"""A table of stimuli or speakers joins the data here as it does at import."""

from tonguearray.io.speech.stimuli import UnmatchedWarning, join

__all__ = ["UnmatchedWarning", "join"]
