"""Moved to `tonguearray.recordings` and `tonguearray.names`."""

from tonguearray.names import as_label, choose, listed, plain
from tonguearray.recordings import FRAMES, Recording, columns, recordings, split_by, spread, with_subject

__all__ = ["FRAMES", "Recording", "as_label", "choose", "columns", "listed", "plain", "recordings"]
__all__ += ["split_by", "spread", "with_subject"]
