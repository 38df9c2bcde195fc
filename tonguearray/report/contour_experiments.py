"""Moved to `tonguearray.report.pages.evaluation`."""

from tonguearray.report.pages.evaluation import FIGURES, against_contours

__all__ = ["FIGURES", "against_contours"]
