"""Moved to `tonguearray.report.pages.tagged`."""

from tonguearray.report.pages.tagged import grid_lines

__all__ = ["grid_lines"]
