"""Moved to `tonguearray.report.pages`."""

from tonguearray.report.pages.gestures import gesture_landmarks
from tonguearray.report.pages.measures import kymograph, measures_over_time, tract_zones

__all__ = ["gesture_landmarks", "kymograph", "measures_over_time", "tract_zones"]
